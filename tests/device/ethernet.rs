//! Ethernet receive queues in the ways that the netdev does not use them.

use cxemu_ifc::*;
use cxemu_net::{Packet, wire};

use crate::support::{BAD_LKEY, Buffer, Failure, pair, pattern, settle};
use crate::support::{Command, Device, FlowAction, Paging, Region, Result, Work};

const ANY: FteMatchParam = FteMatchParam([0; _]);
const STRIDE: usize = 256;
const WQE_BYTES: usize = 8 * STRIDE;
/// Where the receiver's page holds its ring and its records, after the CQ.
const RING: usize = 4096;
const RECORDS: usize = RING + 1024;

/// A cyclic queue of two WQEs with eight strides each, which gets all of a card's RoCE packets.
struct Receiver {
    queues: Buffer,
    data: Region,
}

impl Receiver {
    fn new(device: &Device) -> Result<Self> {
        let (pd, queues) = (device.alloc_pd()?, device.memory().buffer(8192, Paging::Scattered)?);
        let data = pd.alloc_region(2 * WQE_BYTES)?;
        let page = |offset| queues.bus_address(offset).0.to_be_bytes();
        let records = queues.bus_address(RECORDS).0;
        for index in 0..2 {
            let buffer = DataSegment::default().with_length(WQE_BYTES as u32);
            let sge = data.sge(index * WQE_BYTES..(index + 1) * WQE_BYTES);
            queues.store(RING + 32 * index + 16, buffer.with_lkey(sge.key).with_addr(sge.address));
        }
        queues.store(RECORDS, 2u32.to_be_bytes());

        let cq = device.create_cq(Default::default())?.query()?;
        let cq = CreateCqIn::default()
            .with_cq_context(cq.with_log_cq_size(6).with_dbr_addr(records + 8));
        let cq: CreateCqOut = device.query(&Command::new(Opcode::CREATE_CQ, cq).tail(&page(0)))?;
        let wq = Wq::default().with_wq_type(3).with_pd(pd.number()).with_dbr_addr(records);
        let wq = wq.with_log_wq_sz(1).with_log_wq_stride(5).with_two_byte_shift_en(true);
        let wq = wq.with_log_wqe_num_of_strides(10).with_log_wqe_stride_size(2);
        let rq = CreateRqIn::default().with_ctx(Rqc::default().with_cqn(cq.cqn()).with_wq(wq));
        let rq: CreateRqOut =
            device.query(&Command::new(Opcode::CREATE_RQ, rq).tail(&page(RING)))?;
        let ready = ModifyRqIn::default().with_ctx(Rqc::default().with_state(WqState::READY));
        device.run(&Command::new(Opcode::MODIFY_RQ, ready.with_rqn(rq.rqn())))?;

        let domain: AllocTransportDomainOut =
            device.query(&Command::bare(Opcode::ALLOC_TRANSPORT_DOMAIN))?;
        let tir = Tirc::default().with_transport_domain(domain.transport_domain());
        let tir = CreateTirIn::default().with_ctx(tir.with_inline_rqn(rq.rqn()));
        let tir: CreateTirOut = device.query(&Command::new(Opcode::CREATE_TIR, tir))?;
        let table = device.create_flow_table(FlowTableType::NIC_RX, 0, 0)?;
        table.create_group(0..1, ANY)?.add_rule(0, ANY, FlowAction::Deliver(tir.tirn()), None)?;
        table.set_root(true)?;

        let kind = FlowTableType::RDMA_RX;
        let context = FlowTableContext::default().with_table_miss_action(MissAction::SWITCH_DOMAIN);
        let table =
            CreateFlowTableIn::default().with_table_type(kind).with_flow_table_context(context);
        let table: CreateFlowTableOut =
            device.query(&Command::new(Opcode::CREATE_FLOW_TABLE, table))?;
        let root =
            SetFlowTableRootIn::default().with_table_type(kind).with_table_id(table.table_id());
        device.run(&Command::new(Opcode::SET_FLOW_TABLE_ROOT, root))?;
        Ok(Self { queues, data })
    }

    fn completions(&self) -> Vec<Cqe> {
        let entries = (0..64).map(|index| self.queues.load(index * Cqe::SIZE));
        entries.take_while(|cqe| *cqe != Cqe::default()).collect()
    }
}

/// Ethernet, IPv4, UDP, BTH, RETH and ICRC.
const WRITE_HEADERS: usize = 14 + 20 + 8 + 12 + 16 + 4;

#[test]
fn roce_that_is_steered_to_a_tir_arrives_as_frames_and_not_at_its_qp() -> Result<()> {
    let (a, b) = pair()?;
    let receiver = Receiver::new(&b.device)?;
    a.qp.post(Work::write(a.region.sge(0..100), b.region.remote(0)))?;
    settle(&a.device)?;

    let [cqe] = receiver.completions()[..] else { panic!("expected one frame") };
    assert_eq!(cqe.byte_cnt() & 0xffff, (WRITE_HEADERS + 100) as u32);
    let frame = receiver.data.buffer().read(2..2 + WRITE_HEADERS + 100);
    let Ok(Packet::Roce(train)) = wire::decode(&frame) else { panic!("not RoCE: {frame:x?}") };
    assert_eq!(train.header.destination, b.qp.number());
    assert_eq!(frame[WRITE_HEADERS - 4..][..100], pattern(a.region.buffer().len(), 1)[..100]);
    assert_eq!(b.region.buffer().read(0..100), [0; 100]);
    Ok(())
}

#[test]
fn frames_take_whole_strides_and_a_filler_closes_a_wqe() -> Result<()> {
    let (a, b) = pair()?;
    let receiver = Receiver::new(&b.device)?;
    // With the two bytes of shift, 254 bytes fill a stride. The last frame finds no WQE.
    for len in [254, 258, 1002, 258, 1002, 510, 102] {
        a.qp.post(Work::write(a.region.sge(0..len - WRITE_HEADERS), b.region.remote(0)))?;
    }
    settle(&a.device)?;
    let place = |cqe: &Cqe| (cqe.wqe_id(), cqe.wqe_counter(), cqe.strides(), cqe.filler());
    let places: Vec<_> = receiver.completions().iter().map(place).collect();
    let first = [(0, 0, 1, false), (0, 1, 2, false), (0, 3, 4, false), (0, 7, 1, true)];
    let second = [(1, 0, 2, false), (1, 2, 4, false), (1, 6, 2, false)];
    assert_eq!(places, [&first[..], &second].concat());
    Ok(())
}

#[test]
fn a_bad_key_fails_the_queue_once() -> Result<()> {
    let (a, b) = pair()?;
    let receiver = Receiver::new(&b.device)?;
    receiver.data.destroy()?;
    for _ in 0..2 {
        a.qp.post(Work::write(a.region.sge(0..100), b.region.remote(0)))?;
    }
    settle(&a.device)?;
    let [cqe] = receiver.completions()[..] else { panic!("expected one completion") };
    let error = ErrorCqe(cqe.0);
    assert_eq!(cqe.opcode(), CqeOpcode::RESPONDER_ERROR);
    assert_eq!(Failure { syndrome: error.syndrome(), vendor: error.vendor_err_synd() }, BAD_LKEY);
    Ok(())
}
