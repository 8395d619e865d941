//! Ethernet send and receive queues, and the objects that lead frames to them.

use cxemu_ifc::*;

use super::memory::{Record, log_size};
use super::rings::{QpRings, Ring, Rings, Sender, SharedRing};
use super::{Buffer, Command, Cq, CqOptions, Device, Error, FlowAction, Hca, Paging, Pd};
use super::{Region, Result, Sge};

/// Values of `wq_type`.
const CYCLIC: u8 = 1;
const CYCLIC_STRIDING: u8 = 3;
/// The `disp_type` of a TIR that leads to a table of queues.
const INDIRECT: u8 = 1;

/// A request to send a frame. It is signalled unless told otherwise.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Frame {
    id: u64,
    control: ControlSegment,
    offloads: EthernetSegment,
    data: Sge,
}

impl Frame {
    /// The frame in `data`, from its Ethernet header on and without an FCS.
    #[inline]
    pub fn new(data: Sge) -> Self {
        let control = ControlSegment::default().with_opcode(WqeOpcode::SEND).with_segments(3);
        Self { id: 0, control: control.with_signalled(true), offloads: Default::default(), data }
    }

    /// Sets the id that the completion will carry.
    #[inline]
    pub fn id(self, id: u64) -> Self {
        Self { id, ..self }
    }

    /// Chooses whether success gives a completion.
    #[inline]
    pub fn signalled(self, signalled: bool) -> Self {
        Self { control: self.control.with_signalled(signalled), ..self }
    }

    /// Has the card fill in the checksums of IPv4 and of TCP or UDP.
    #[inline]
    pub fn checksummed(self) -> Self {
        Self { offloads: self.offloads.with_l3_checksum(true).with_l4_checksum(true), ..self }
    }

    /// Has the card cut the TCP or UDP payload into checksummed frames of `mss` bytes of it.
    #[inline]
    pub fn segmented(self, mss: u16) -> Self {
        let control = self.control.with_opcode(WqeOpcode::LSO);
        Self { control, offloads: self.offloads.with_mss(mss), ..self }.checksummed()
    }
}

/// An Ethernet send queue. Clones are handles to the same queue.
#[derive(Clone)]
pub struct EthernetSq {
    device: Device,
    number: Qpn,
    user_index: u32,
}

impl EthernetSq {
    /// Posts frames and rings the doorbell once. If one fails, those before it stay posted.
    #[inline]
    pub fn post_all(&self, batch: impl IntoIterator<Item = Frame>) -> Result<()> {
        self.sender().post_all(batch, |frame, wqe| {
            let segments = [frame.control.0, frame.offloads.0, frame.data.segment().0];
            wqe.push(segments.as_flattened()).map(|()| frame.id)
        })
    }

    /// Posts any bytes as a WQE. Only the queue and index of its control segment are filled in.
    pub fn post_raw(&self, id: u64, bytes: &[u8]) -> Result<()> {
        self.sender().post_raw(id, bytes)
    }

    #[inline]
    fn sender(&self) -> Sender<'_> {
        let Self { ref device, number, user_index } = *self;
        Sender { hca: device, number, user_index, uar: device.uar() }
    }
}

/// An Ethernet receive queue whose buffers take one frame each. Clones are handles to it.
#[derive(Clone)]
pub struct EthernetRq {
    hca: Hca,
    number: Qpn,
    user_index: u32,
}

impl EthernetRq {
    /// The queue's number.
    pub fn number(&self) -> Qpn {
        self.number
    }

    /// Posts a buffer.
    #[inline]
    pub fn post(&self, id: u64, buffer: Sge) -> Result<()> {
        self.hca.own_rings(self.user_index).post_receive(id, &[buffer])
    }
}

/// How the buffers of a striding receive queue are divided.
#[derive(Clone, Copy, Debug)]
pub struct Striding {
    /// The strides in a buffer: a power of two from 8 to 65,536.
    pub strides: usize,
    /// The bytes of a stride: a power of two from 64 to 8192.
    pub stride: usize,
    /// Whether two bytes are left free before each frame, which aligns its IP header.
    pub shifted: bool,
}

impl Pd {
    /// Creates a send queue for so many frames, rounded up to a power of two. It takes UMRs too.
    pub fn create_ethernet_sq(&self, domain: Tdn, cq: &Cq, frames: usize) -> Result<EthernetSq> {
        let device = self.device();
        let tis = CreateTisIn::default().with_ctx(Tisc::default().with_transport_domain(domain));
        let tisn = device.query::<CreateTisOut>(&Command::new(Opcode::CREATE_TIS, tis))?.tisn();
        let (wq, pages, user_index) = self.cyclic_ring(frames, WQEBB_SIZE)?;
        let context = Sqc::default()
            .with_user_index(user_index)
            .with_cqn(cq.number())
            .with_reg_umr(true)
            .with_flush_in_error_en(true)
            .with_tis_lst_sz(1)
            .with_tis_num_0(tisn)
            .with_wq(wq.with_uar_page(device.uar()));
        let create = Command::new(Opcode::CREATE_SQ, CreateSqIn::default().with_ctx(context));
        let number = device.query::<CreateSqOut>(&create.tail(&pages))?.sqn();
        let ready = ModifySqIn::default().with_ctx(Sqc::default().with_state(WqState::READY));
        device.run(&Command::new(Opcode::MODIFY_SQ, ready.with_sqn(number)))?;
        Ok(EthernetSq { device: device.clone(), number, user_index })
    }

    /// Creates a receive queue for so many buffers, rounded up to a power of two. It gets no frame
    /// until a TIR leads to it.
    pub fn create_ethernet_rq(&self, cq: &Cq, buffers: usize) -> Result<EthernetRq> {
        let (wq, pages, user_index) = self.cyclic_ring(buffers, SEGMENT_SIZE)?;
        let context = Rqc::default().with_user_index(user_index).with_cqn(cq.number());
        let number = start_rq(self.device(), context.with_wq(wq), &pages)?;
        Ok(EthernetRq { hca: Hca::clone(self.device()), number, user_index })
    }

    /// Creates a receive queue that fills `buffers` with many frames each, and returns its number.
    ///
    /// Its completions count strides and not WQEs, so [`Cq::poll`] cannot read them.
    pub fn create_striding_rq(&self, cqn: Cqn, how: Striding, buffers: &[Sge]) -> Result<Qpn> {
        const WQE: usize = SrqLink::SIZE + SEGMENT_SIZE;
        if !(8..=65_536).contains(&how.strides) || !(64..=8192).contains(&how.stride) {
            return Err(Error::Invalid("a buffer has 8 to 65,536 strides of 64 to 8192 bytes"));
        }
        // The WQEs are laid out as an SRQ's, whose ring keeps one back.
        let (wq, buffer, record) = self.work_queue(CYCLIC_STRIDING, buffers.len() + 1, WQE)?;
        let wq = wq
            .with_log_wqe_num_of_strides(log_size(how.strides).wrapping_sub(9) & 0xf)
            .with_log_wqe_stride_size(log_size(how.stride) - 6)
            .with_two_byte_shift_en(how.shifted);
        let pages = buffer.page_list(0);
        let mut ring = SharedRing::new(buffer, WQE, record);
        buffers.iter().try_for_each(|&buffer| ring.post(0, &[buffer]))?;
        start_rq(self.device(), Rqc::default().with_cqn(cqn).with_wq(wq), &pages)
    }

    /// The context of a new ring, its entries and its doorbell record.
    fn work_queue(&self, kind: u8, entries: usize, stride: usize) -> Result<(Wq, Buffer, Record)> {
        let (memory, log_entries) = (self.device().memory(), log_size(entries));
        let (buffer, record) =
            (memory.buffer(stride << log_entries, Paging::Scattered)?, memory.record()?);
        let wq = Wq::default()
            .with_wq_type(kind)
            .with_pd(self.number())
            .with_dbr_addr(record.address())
            .with_log_wq_sz(log_entries)
            .with_log_wq_stride(log_size(stride));
        Ok((wq, buffer, record))
    }

    /// The context, page list and user index of a ring that either sends or receives.
    fn cyclic_ring(&self, entries: usize, stride: usize) -> Result<(Wq, Vec<u8>, u32)> {
        let (wq, buffer, record) = self.work_queue(CYCLIC, entries, stride)?;
        let ring = || Ring::new(buffer.clone(), stride);
        let rings = QpRings { send: ring(), receive: ring(), shared: None, record };
        Ok((wq, buffer.page_list(0), self.device().add_rings(Rings::Qp(Box::new(rings)))))
    }
}

fn start_rq(hca: &Hca, context: Rqc, pages: &[u8]) -> Result<Qpn> {
    let create = Command::new(Opcode::CREATE_RQ, CreateRqIn::default().with_ctx(context));
    let rqn = hca.query::<CreateRqOut>(&create.tail(pages))?.rqn();
    let ready = ModifyRqIn::default().with_ctx(Rqc::default().with_state(WqState::READY));
    hca.run(&Command::new(Opcode::MODIFY_RQ, ready.with_rqn(rqn)))?;
    Ok(rqn)
}

impl Hca {
    /// Allocates a transport domain, whose TIRs do not get the frames of its own send queues.
    pub fn alloc_transport_domain(&self) -> Result<Tdn> {
        let alloc = Command::bare(Opcode::ALLOC_TRANSPORT_DOMAIN);
        Ok(self.query::<AllocTransportDomainOut>(&alloc)?.transport_domain())
    }

    /// Creates a TIR that spreads frames over `queues`. `context` has its hash and LRO, if any.
    pub fn create_tir(&self, domain: Tdn, queues: &[Qpn], context: Tirc) -> Result<Tirn> {
        let context = if let [only] = *queues {
            context.with_inline_rqn(only)
        } else {
            context.with_disp_type(INDIRECT).with_indirect_table(self.create_rqt(queues)?)
        };
        let input = CreateTirIn::default().with_ctx(context.with_transport_domain(domain));
        Ok(self.query::<CreateTirOut>(&Command::new(Opcode::CREATE_TIR, input))?.tirn())
    }

    fn create_rqt(&self, queues: &[Qpn]) -> Result<Rqtn> {
        let count = queues.len() as u16;
        let context = Rqtc::default().with_rqt_max_size(count.max(1)).with_rqt_actual_size(count);
        let input = CreateRqtIn::default().with_rqt_context(context);
        let list: Vec<u8> = queues.iter().flat_map(|rqn| rqn.0.to_be_bytes()).collect();
        Ok(self.query::<CreateRqtOut>(&Command::new(Opcode::CREATE_RQT, input).tail(&list))?.rqtn())
    }

    /// Steers every Ethernet frame that arrives to `tirn`, by a new root table.
    pub fn deliver_all(&self, tirn: Tirn) -> Result<()> {
        let (table, any) =
            (self.create_flow_table(FlowTableType::NIC_RX, 0, 0)?, Default::default());
        table.create_group(0..1, any)?.add_rule(0, any, FlowAction::Deliver(tirn), None)?;
        table.set_root(true)
    }
}

/// A send queue, and a receive queue that gets all of a card's frames, with memory of their own.
#[derive(Clone)]
pub struct Netdev {
    /// Takes the completions of both queues.
    pub cq: Cq,
    pub sq: EthernetSq,
    pub rq: EthernetRq,
    pub region: Region,
}

impl Netdev {
    /// Queues of `depth` entries each, and `len` bytes of memory. No buffer is posted yet.
    pub fn new(device: &Device, depth: usize, len: usize) -> Result<Self> {
        let (pd, domain) = (device.alloc_pd()?, device.alloc_transport_domain()?);
        let cq = device.create_cq(CqOptions { entries: 2 * depth, ..CqOptions::default() })?;
        let sq = pd.create_ethernet_sq(domain, &cq, depth)?;
        let rq = pd.create_ethernet_rq(&cq, depth)?;
        device.deliver_all(device.create_tir(domain, &[rq.number()], Tirc::default())?)?;
        Ok(Self { cq, sq, rq, region: pd.alloc_region(len)? })
    }
}
