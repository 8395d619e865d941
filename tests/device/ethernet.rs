//! Ethernet queues: the send offloads, and receiving in ways that the kernel's netdev does not.

use cxemu_ifc::*;
use cxemu_net::{Packet, wire};

use crate::support::{BAD_LKEY, Buffer, Completion, cards, pair, pattern, settle};
use crate::support::{Command, Device, Frame, Netdev, Paging, Region, Result, Striding, Work};

const STRIDING: Striding = Striding { strides: 8, stride: 256, shifted: true };
const WQE_BYTES: usize = STRIDING.strides * STRIDING.stride;
/// Where the receiver has its CQ's record, after the CQ's 64 entries.
const RECORD: usize = 64 * Cqe::SIZE;

/// A cyclic queue of two WQEs with eight strides each, which gets all of a card's RoCE packets.
struct Receiver {
    cq: Buffer,
    data: Region,
}

impl Receiver {
    fn new(device: &Device) -> Result<Self> {
        let (pd, cq) = (device.alloc_pd()?, device.memory().buffer(8192, Paging::Scattered)?);
        let context = device.create_cq(Default::default())?.query()?;
        let context = context.with_log_cq_size(6).with_dbr_addr(cq.bus_address(RECORD).0);
        let create =
            Command::new(Opcode::CREATE_CQ, CreateCqIn::default().with_cq_context(context));
        let cqn =
            device.query::<CreateCqOut>(&create.tail(&cq.bus_address(0).0.to_be_bytes()))?.cqn();

        let data = pd.alloc_region(2 * WQE_BYTES)?;
        let buffers = [data.sge(0..WQE_BYTES), data.sge(WQE_BYTES..2 * WQE_BYTES)];
        let rqn = pd.create_striding_rq(cqn, STRIDING, &buffers)?;
        let domain = device.alloc_transport_domain()?;
        device.deliver_all(device.create_tir(domain, &[rqn], Tirc::default())?)?;

        let kind = FlowTableType::RDMA_RX;
        let context = FlowTableContext::default().with_table_miss_action(MissAction::SWITCH_DOMAIN);
        let table =
            CreateFlowTableIn::default().with_table_type(kind).with_flow_table_context(context);
        let table: CreateFlowTableOut =
            device.query(&Command::new(Opcode::CREATE_FLOW_TABLE, table))?;
        let root =
            SetFlowTableRootIn::default().with_table_type(kind).with_table_id(table.table_id());
        device.run(&Command::new(Opcode::SET_FLOW_TABLE_ROOT, root))?;
        Ok(Self { cq, data })
    }

    fn completions(&self) -> Vec<Cqe> {
        let entries = (0..64).map(|index| self.cq.load(index * Cqe::SIZE));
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
    assert_eq!(cqe.opcode(), CqeOpcode::RESPONDER_ERROR);
    assert_eq!(Completion { id: 0, cqe }.status(), Err(BAD_LKEY));
    Ok(())
}

#[test]
fn a_batch_of_tcp_frames_is_checksummed_and_cut_as_each_asks() -> Result<()> {
    const HEADERS: usize = 14 + 20 + 20;
    const ROOM: usize = 4096;
    let (left, right) = cards()?;
    let (a, b) = (Netdev::new(&left, 8, ROOM)?, Netdev::new(&right, 8, 8 * ROOM)?);
    let payload = pattern(2500, 1);
    let [high, low] = (40 + payload.len() as u16).to_be_bytes();
    let ip = [0x45, 0, high, low, 0, 0, 0x40, 0, 64, 6, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2];
    let tcp = [0, 1, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0x50, 0x10, 1, 0, 0, 0, 0, 0];
    let whole = [&right.mac().0[..], &left.mac().0, &[8, 0], &ip, &tcp, &payload].concat();
    a.region.buffer().write(0, &whole);
    (0..8).try_for_each(|n| b.rq.post(n as u64, b.region.sge(n * ROOM..(n + 1) * ROOM)))?;

    let frame = Frame::new(a.region.sge(0..whole.len()));
    a.sq.post_all([
        frame.id(1),
        frame.checksummed().signalled(false),
        frame.segmented(1000).id(3),
    ])?;
    assert_eq!([a.cq.wait_ok()?.id, a.cq.wait_ok()?.id], [1, 3]);
    let parts = [0..2500, 0..2500, 0..1000, 1000..2000, 2000..2500];
    for (n, part) in parts.into_iter().enumerate() {
        let received = b.cq.wait_ok()?;
        assert_eq!((received.id, received.cqe.l3_ok() && received.cqe.l4_ok()), (n as u64, n > 0));
        let data = b.region.buffer().read(n * ROOM + HEADERS..n * ROOM + received.byte_count());
        assert_eq!(data, payload[part], "frame {n}");
    }
    Ok(())
}
