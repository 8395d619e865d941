//! Queue pairs: their creation, and posting to them.

use std::cell::RefMut;
use std::net::IpAddr;

use cxemu_ifc::*;

use super::memory::log_size;
use super::rings::{QpRings, Ring, Rings, Sender};
use super::{Command, Cq, Hca, Paging, Result, Sge, Srq, Work, port};

/// The only state of path migration that RoCE has.
const MIGRATED: u8 = 3;

/// The kind and shape of a QP. Sizes are rounded up to a power of two.
#[derive(Clone, Copy)]
pub struct QpOptions<'a> {
    pub service: ServiceType,
    pub send_cq: &'a Cq,
    pub receive_cq: &'a Cq,
    /// The send queue's blocks of 64 bytes. A WRITE of up to two buffers takes one.
    pub send_blocks: usize,
    /// The receives that the QP's own queue holds.
    pub receives: usize,
    /// The buffers that one receive holds.
    pub receive_sges: usize,
    /// Takes the place of the QP's own receive queue.
    pub srq: Option<&'a Srq>,
    /// Makes an XRC QP the receiving end, for the SRQs of this domain.
    pub xrcd: Option<Xrcdn>,
    /// Keeps the QP from receiving its own multicasts.
    pub block_multicast_loopback: bool,
}

impl<'a> QpOptions<'a> {
    /// A QP of moderate size whose two queues complete on `cq`.
    pub fn new(service: ServiceType, cq: &'a Cq) -> Self {
        Self {
            service,
            send_cq: cq,
            receive_cq: cq,
            send_blocks: 256,
            receives: 256,
            receive_sges: 4,
            srq: None,
            xrcd: None,
            block_multicast_loopback: false,
        }
    }
}

/// What the driver, and not its user, chooses for a QP.
pub(super) struct Site<'a> {
    pub pdn: Pdn,
    pub uar: UarPage,
    pub set: CounterSetId,
    /// Stand-ins for an XRC QP that uses no domain or SRQ.
    pub xrcd: Xrcdn,
    pub srq: &'a Srq,
}

/// A queue pair. Clones are handles to the same QP.
#[derive(Clone)]
pub struct Qp {
    pub(super) hca: Hca,
    number: Qpn,
    user_index: u32,
    uar: UarPage,
    pub(super) service: ServiceType,
    pub(super) default_set: CounterSetId,
    pdn: Pdn,
    cqns: (Cqn, Cqn),
}

impl Qp {
    pub(super) fn create(hca: &Hca, site: &Site, options: &QpOptions) -> Result<Self> {
        let xrc = options.service == ServiceType::XRC;
        let srq = if xrc { Some(site.srq) } else { options.srq };
        let log_stride = log_size(options.receive_sges.max(1) * SEGMENT_SIZE);
        let (rq_type, rq_len) = match (srq, options.receives) {
            (Some(_), _) => (RqType::SHARED, 0),
            (None, 0) => (RqType::NONE, 0),
            (None, count) => {
                (RqType::OWN, (count.next_power_of_two() << log_stride).max(WQEBB_SIZE))
            }
        };
        let no_sq = options.xrcd.is_some() || options.send_blocks == 0;
        let sq_len = if no_sq { 0 } else { options.send_blocks.next_power_of_two() * WQEBB_SIZE };
        let buffer = hca.memory().buffer(rq_len + sq_len, Paging::Scattered)?;
        let record = hca.memory().record()?;
        let record_address = record.address();
        let user_index = hca.add_rings(Rings::Qp(Box::new(QpRings {
            receive: Ring::new(buffer.slice(0..rq_len), 1 << log_stride),
            send: Ring::new(buffer.slice(rq_len..rq_len + sq_len), WQEBB_SIZE),
            shared: options.srq.map(|srq| srq.ring.clone()),
            record,
        })));
        let unused_cq = site.srq.cqn.filter(|_| xrc);
        let mut qp = Self {
            hca: hca.clone(),
            number: Qpn(0),
            user_index,
            uar: site.uar,
            service: options.service,
            default_set: site.set,
            pdn: site.pdn,
            cqns: (
                unused_cq.filter(|_| no_sq).unwrap_or(options.send_cq.number()),
                unused_cq.unwrap_or(options.receive_cq.number()),
            ),
        };
        let context = qp
            .context()
            .with_uar_page(site.uar)
            .with_user_index(user_index)
            .with_dbr_addr(record_address)
            .with_block_lb_mc(options.block_multicast_loopback)
            .with_no_sq(no_sq)
            .with_log_sq_size(log_size(sq_len / WQEBB_SIZE))
            .with_rq_type(rq_type)
            .with_log_rq_size(log_size(rq_len >> log_stride))
            .with_log_rq_stride(if rq_len == 0 { 0 } else { log_stride - 4 })
            .with_srqn_rmpn_xrqn(srq.map(Srq::number).unwrap_or_default())
            .with_xrcd(options.xrcd.unwrap_or(site.xrcd));
        let create = Command::new(Opcode::CREATE_QP, CreateQpIn::default().with_qpc(context));
        qp.number = hca.query::<CreateQpOut>(&create.tail(&buffer.page_list(0)))?.qpn();
        Ok(qp)
    }

    /// The fields that creation and every transition carry.
    pub fn context(&self) -> Qpc {
        let context = Qpc::default().with_st(self.service).with_pm_state(MIGRATED);
        context.with_pd(self.pdn).with_cqn_snd(self.cqns.0).with_cqn_rcv(self.cqns.1)
    }

    /// The QP's number.
    pub fn number(&self) -> Qpn {
        self.number
    }

    #[inline]
    pub(super) fn rings(&self) -> RefMut<'_, QpRings> {
        self.hca.own_rings(self.user_index)
    }

    #[inline]
    fn sender(&self) -> Sender<'_> {
        Sender { hca: &self.hca, number: self.number, user_index: self.user_index, uar: self.uar }
    }

    /// Posts one request and rings the doorbell.
    #[inline]
    pub fn post(&self, work: Work) -> Result<()> {
        self.post_all([work])
    }

    /// Posts requests and rings the doorbell once. If one fails, those before it stay posted.
    #[inline]
    pub fn post_all<'a>(&self, batch: impl IntoIterator<Item = Work<'a>>) -> Result<()> {
        self.sender().post_all(batch, |work, wqe| work.encode(self.service, wqe).map(|()| work.id))
    }

    /// Posts any bytes as a WQE. Only the QP and index of its control segment are filled in.
    pub fn post_raw(&self, id: u64, bytes: &[u8]) -> Result<()> {
        self.sender().post_raw(id, bytes)
    }

    /// Posts a receive.
    #[inline]
    pub fn post_receive(&self, id: u64, buffers: &[Sge]) -> Result<()> {
        self.rings().post_receive(id, buffers)
    }

    /// Joins a multicast group.
    pub fn attach(&self, group: IpAddr) -> Result<()> {
        let input = AttachToMcgIn::default().with_qpn(self.number);
        let input = input.with_multicast_gid(port::gid(group).octets());
        self.hca.run(&Command::new(Opcode::ATTACH_TO_MCG, input))
    }

    /// Leaves a multicast group.
    pub fn detach(&self, group: IpAddr) -> Result<()> {
        let input = DetachFromMcgIn::default().with_qpn(self.number);
        let input = input.with_multicast_gid(port::gid(group).octets());
        self.hca.run(&Command::new(Opcode::DETACH_FROM_MCG, input))
    }

    /// The QP's context as the card has it.
    pub fn query(&self) -> Result<Qpc> {
        let query = Command::new(Opcode::QUERY_QP, QueryQpIn::default().with_qpn(self.number));
        Ok(self.hca.query::<QueryQpOut>(&query)?.qpc())
    }

    /// The syndromes behind the QP's error event, which the kernel logs.
    pub fn error_syndrome(&self) -> Result<CqeErrorSyndrome> {
        let input = QueryQpIn::default().with_qpn(self.number).with_qpc_ext(true);
        Ok(self.hca.query::<QueryQpOut>(&Command::new(Opcode::QUERY_QP, input))?.error_syndrome())
    }

    /// The QP's state as the card has it.
    pub fn state(&self) -> Result<QpState> {
        Ok(self.query()?.state())
    }

    /// Destroys the QP.
    pub fn destroy(&self) -> Result<()> {
        let input = DestroyQpIn::default().with_qpn(self.number);
        self.hca.run(&Command::new(Opcode::DESTROY_QP, input))
    }
}
