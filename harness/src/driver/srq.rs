//! Shared receive queues, plain and XRC.

use std::cell::RefCell;
use std::rc::Rc;

use cxemu_ifc::*;

use super::memory::log_size;
use super::rings::{Rings, SharedRing};
use super::{Command, Cq, Hca, Paging, Result, Sge};

const ARM_XRC_SRQ: u16 = 1;

/// The shape of a shared receive queue.
#[derive(Clone, Copy, Debug)]
pub struct SrqOptions {
    /// The receives that it must hold.
    pub entries: usize,
    /// The buffers that one receive must hold.
    pub sges: usize,
}

impl Default for SrqOptions {
    fn default() -> Self {
        Self { entries: 255, sges: 3 }
    }
}

/// A shared receive queue. Clones are handles to the same queue.
#[derive(Clone)]
pub struct Srq {
    hca: Hca,
    number: Srqn,
    /// The CQ of an XRC SRQ.
    pub(super) cqn: Option<Cqn>,
    pub(super) ring: Rc<RefCell<SharedRing>>,
}

impl Srq {
    pub(super) fn create(
        hca: &Hca,
        pdn: Pdn,
        options: SrqOptions,
        xrc: Option<(Xrcdn, &Cq)>,
    ) -> Result<Self> {
        let log_entries = log_size(options.entries + 1);
        let log_stride = log_size(SrqLink::SIZE + options.sges.max(1) * SEGMENT_SIZE);
        let buffer = hca.memory().buffer(1 << (log_entries + log_stride), Paging::Scattered)?;
        let (pages, record) = (buffer.page_list(0), hca.memory().record()?);
        let record_address = record.address();
        let ring = Rc::new(RefCell::new(SharedRing::new(buffer, 1 << log_stride, record)));
        let number = if let Some((xrcd, cq)) = xrc {
            let context = XrcSrqc::default()
                .with_log_xrc_srq_size(log_entries)
                .with_log_rq_stride(log_stride - 4)
                .with_xrcd(xrcd)
                .with_cqn(cq.number())
                .with_pd(pdn)
                .with_user_index(hca.add_rings(Rings::Shared(ring.clone())))
                .with_db_record_addr_h((record_address >> 32) as u32)
                .with_db_record_addr_l(record_address as u32 >> 2);
            let input = CreateXrcSrqIn::default().with_xrc_srq_context_entry(context);
            let create = Command::new(Opcode::CREATE_XRC_SRQ, input).tail(&pages);
            hca.query::<CreateXrcSrqOut>(&create)?.xrc_srqn()
        } else {
            let wq = Wq::default()
                .with_log_wq_sz(log_entries)
                .with_log_wq_stride(log_stride)
                .with_pd(pdn)
                .with_dbr_addr(record_address);
            let context = Rmpc::default().with_state(WqState::READY).with_wq(wq);
            let create = Command::new(Opcode::CREATE_RMP, CreateRmpIn::default().with_ctx(context));
            hca.query::<CreateRmpOut>(&create.tail(&pages))?.rmpn()
        };
        Ok(Self { hca: hca.clone(), number, cqn: xrc.map(|(_, cq)| cq.number()), ring })
    }

    /// The queue's number.
    pub fn number(&self) -> Srqn {
        self.number
    }

    /// Posts a receive.
    #[inline]
    pub fn post(&self, id: u64, buffers: &[Sge]) -> Result<()> {
        self.ring.borrow_mut().post(id, buffers)
    }

    /// Asks for one event, when fewer than `limit` receives are left.
    pub fn arm(&self, limit: u16) -> Result<()> {
        self.hca.run(&if self.cqn.is_some() {
            let input = ArmXrcSrqIn::default().with_xrc_srqn(self.number).with_lwm(limit);
            Command::new(Opcode::ARM_XRC_SRQ, input).op_mod(ARM_XRC_SRQ)
        } else {
            let wq = Wq::default().with_lwm(limit);
            let input = ModifyRmpIn::default()
                .with_rmp_state(WqState::READY)
                .with_rmpn(self.number)
                .with_bitmask(RmpBitmask::default().with_lwm(true))
                .with_ctx(Rmpc::default().with_state(WqState::READY).with_wq(wq));
            Command::new(Opcode::MODIFY_RMP, input)
        })
    }

    /// The limit that the queue is armed with, or zero.
    pub fn limit(&self) -> Result<u16> {
        Ok(if self.cqn.is_some() {
            let input = QueryXrcSrqIn::default().with_xrc_srqn(self.number);
            let query = Command::new(Opcode::QUERY_XRC_SRQ, input);
            self.hca.query::<QueryXrcSrqOut>(&query)?.xrc_srq_context_entry().lwm()
        } else {
            let query =
                Command::new(Opcode::QUERY_RMP, QueryRmpIn::default().with_rmpn(self.number));
            self.hca.query::<QueryRmpOut>(&query)?.rmp_context().wq().lwm()
        })
    }

    /// Destroys the queue.
    pub fn destroy(&self) -> Result<()> {
        self.hca.run(&if self.cqn.is_some() {
            let input = DestroyXrcSrqIn::default().with_xrc_srqn(self.number);
            Command::new(Opcode::DESTROY_XRC_SRQ, input)
        } else {
            Command::new(Opcode::DESTROY_RMP, DestroyRmpIn::default().with_rmpn(self.number))
        })
    }
}
