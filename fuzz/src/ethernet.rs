//! An Ethernet send queue, and two receive queues behind RSS and LRO: one plain and one striding.

use std::cell::Cell;

use cxemu_harness::driver::*;
use cxemu_ifc::*;

const PAGE: usize = 4096;
const LOG_RECEIVES: u8 = 3;
/// Each queue has a page for its ring, and the fourth has their doorbell records.
const RECORDS: usize = 3 * PAGE;

pub struct Ethernet {
    device: Device,
    pages: Buffer,
    sqn: Qpn,
    posted: Cell<u16>,
}

impl Ethernet {
    pub fn new(pd: &Pd, cq: &Cq, region: &Region) -> Result<Self> {
        let device = pd.device().clone();
        let pages = device.memory().buffer(4 * PAGE, Paging::Contiguous)?;
        let page = |queue: usize| pages.bus_address(queue * PAGE).0.to_be_bytes();
        let wq = |queue: usize| {
            let wq = Wq::default().with_wq_type(1).with_pd(pd.number()).with_uar_page(device.uar());
            wq.with_dbr_addr(pages.bus_address(RECORDS + 8 * queue).0)
        };
        let domain: AllocTransportDomainOut =
            device.query(&Command::bare(Opcode::ALLOC_TRANSPORT_DOMAIN))?;
        let domain = domain.transport_domain();

        let tis = CreateTisIn::default().with_ctx(Tisc::default().with_transport_domain(domain));
        let tis: CreateTisOut = device.query(&Command::new(Opcode::CREATE_TIS, tis))?;
        let sq =
            Sqc::default().with_cqn(cq.number()).with_reg_umr(true).with_flush_in_error_en(true);
        let sq = sq.with_tis_lst_sz(1).with_tis_num_0(tis.tisn()).with_wq(wq(0).with_log_wq_sz(6));
        let create = Command::new(Opcode::CREATE_SQ, CreateSqIn::default().with_ctx(sq));
        let sqn = device.query::<CreateSqOut>(&create.tail(&page(0)))?.sqn();
        let ready = ModifySqIn::default().with_ctx(Sqc::default().with_state(WqState::READY));
        device.run(&Command::new(Opcode::MODIFY_SQ, ready.with_sqn(sqn)))?;

        let striding =
            wq(2).with_wq_type(3).with_log_wqe_num_of_strides(13).with_log_wqe_stride_size(2);
        let (sge, mut list) = (region.sge(0..16384), Vec::new());
        let buffer =
            DataSegment::default().with_length(16384).with_lkey(sge.key).with_addr(sge.address);
        for (queue, wq, skip) in [(1, wq(1), 0), (2, striding, 16)] {
            (0..1 << LOG_RECEIVES).for_each(|n| pages.store(queue * PAGE + 32 * n + skip, buffer));
            pages.store(RECORDS + 8 * queue, (1u32 << LOG_RECEIVES).to_be_bytes());
            let wq = wq.with_log_wq_sz(LOG_RECEIVES).with_log_wq_stride(5);
            let rq =
                CreateRqIn::default().with_ctx(Rqc::default().with_cqn(cq.number()).with_wq(wq));
            let create = Command::new(Opcode::CREATE_RQ, rq).tail(&page(queue));
            let rqn = device.query::<CreateRqOut>(&create)?.rqn();
            let ready = ModifyRqIn::default().with_ctx(Rqc::default().with_state(WqState::READY));
            device.run(&Command::new(Opcode::MODIFY_RQ, ready.with_rqn(rqn)))?;
            list.extend(rqn.0.to_be_bytes());
        }
        steer(&device, domain, &list)?;
        Ok(Self { device, pages, sqn, posted: Cell::new(0) })
    }

    /// Posts a WQE, after filling in its queue and its place.
    pub fn post(&self, wqe: &[u8]) {
        let (index, mut wqe) = (self.posted.get(), wqe.to_vec());
        let control = ControlSegment::from_prefix(&wqe).with_qpn(self.sqn).with_index(index);
        wqe.resize(wqe.len().max(1).next_multiple_of(WQEBB_SIZE), 0);
        wqe[..ControlSegment::SIZE].copy_from_slice(&control.0);
        for block in wqe.chunks(WQEBB_SIZE) {
            let place = self.posted.replace(self.posted.get().wrapping_add(1));
            self.pages.write(usize::from(place) * WQEBB_SIZE % PAGE, block);
        }
        self.pages.store(RECORDS + 4, u32::from(self.posted.get()).to_be_bytes());
        self.device.ring(self.device.uar(), uar::SEND, &control.0[..8]);
    }
}

/// Spreads every frame over the queues in `list`.
fn steer(device: &Device, domain: Tdn, list: &[u8]) -> Result<()> {
    let rqt = Rqtc::default().with_rqt_max_size(2).with_rqt_actual_size(2);
    let create = Command::new(Opcode::CREATE_RQT, CreateRqtIn::default().with_rqt_context(rqt));
    let rqtn = device.query::<CreateRqtOut>(&create.tail(list))?.rqtn();
    let tir =
        Tirc::default().with_transport_domain(domain).with_disp_type(1).with_indirect_table(rqtn);
    let tir = tir.with_rx_hash_fn(2).with_rx_hash_toeplitz_key([0x6d; 40]);
    let tir = tir
        .with_rx_hash_field_selector_outer(RxHashFieldSelect::default().with_selected_fields(0xf));
    let tir = tir
        .with_packet_merge_mask(3)
        .with_lro_max_ip_payload_size(255)
        .with_lro_timeout_period_usecs(32);
    let create = Command::new(Opcode::CREATE_TIR, CreateTirIn::default().with_ctx(tir));
    let deliver = FlowAction::Deliver(device.query::<CreateTirOut>(&create)?.tirn());
    let (table, any) =
        (device.create_flow_table(FlowTableType::NIC_RX, 0, 0)?, FteMatchParam::default());
    table.create_group(0..1, any)?.add_rule(0, any, deliver, None)?;
    table.set_root(true)
}
