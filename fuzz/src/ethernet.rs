//! An Ethernet send queue, and two receive queues behind RSS and LRO: one plain, and one that
//! strides and compresses its completions.

use cxemu_harness::driver::{
    Command, Cq, Device, EthernetSq, Paging, Pd, Region, Result, Striding,
};
use cxemu_ifc::{Cqn, CreateCqIn, CreateCqOut, Opcode, RxHashFieldSelect, Tirc};

const SENDS: usize = 256;
const RECEIVES: usize = 8;
const STRIDING: Striding = Striding { strides: 64, stride: 256, shifted: false };

/// A CQ of one page that nobody reads, and that is otherwise like `model`.
fn compressing(device: &Device, model: &Cq) -> Result<Cqn> {
    let page = device.memory().buffer(4096, Paging::Contiguous)?.bus_address(0);
    let context = model.query()?.with_log_cq_size(6).with_cqe_comp_en(true);
    let create = Command::new(Opcode::CREATE_CQ, CreateCqIn::default().with_cq_context(context));
    Ok(device.query::<CreateCqOut>(&create.tail(&page.0.to_be_bytes()))?.cqn())
}

pub struct Ethernet(EthernetSq);

impl Ethernet {
    pub fn new(pd: &Pd, cq: &Cq, region: &Region) -> Result<Self> {
        let (device, buffer) = (pd.device(), region.sge(0..STRIDING.strides * STRIDING.stride));
        let domain = device.alloc_transport_domain()?;
        let sq = pd.create_ethernet_sq(domain, cq, SENDS)?;
        let plain = pd.create_ethernet_rq(cq, RECEIVES)?;
        (0..RECEIVES).try_for_each(|_| plain.post(0, buffer))?;
        let striding =
            pd.create_striding_rq(compressing(device, cq)?, STRIDING, &[buffer; RECEIVES])?;
        let spreading = Tirc::default()
            .with_rx_hash_fn(2)
            .with_rx_hash_toeplitz_key([0x6d; 40])
            .with_rx_hash_field_selector_outer(
                RxHashFieldSelect::default().with_selected_fields(0xf),
            )
            .with_packet_merge_mask(3)
            .with_lro_max_ip_payload_size(255)
            .with_lro_timeout_period_usecs(32);
        device.deliver_all(device.create_tir(domain, &[plain.number(), striding], spreading)?)?;
        Ok(Self(sq))
    }

    /// Posts a WQE, unless the input has filled the queue.
    pub fn post(&self, wqe: &[u8]) {
        let _ = self.0.post_raw(0, wqe);
    }
}
