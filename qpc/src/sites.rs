//! The places in the data path at which its host may cause a failure.

use std::cell::Cell;
use std::rc::Rc;

use cxemu_ifc::{CqeSyndrome, Cqn, Eqe, EventType, Qpn, ServiceType, WqeOpcode};

use crate::failure::Failure;
use crate::{CqError, DataPath, QueueKind};

/// A WQE that the device has just taken.
#[derive(Clone, Copy, Debug)]
pub struct WqeSite {
    pub qpn: Qpn,
    /// `None` for an Ethernet queue.
    pub service: Option<ServiceType>,
    /// `None` for a receive.
    pub opcode: Option<WqeOpcode>,
}

/// What becomes of a WQE instead of its being carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WqeFault {
    /// It completes with this syndrome and vendor syndrome.
    Fail(CqeSyndrome, u8),
    /// It holds up its send queue until the driver stops the queue.
    Hang,
}

impl WqeFault {
    pub(crate) fn failure(self) -> Option<Failure> {
        match self {
            Self::Fail(syndrome, vendor) => Some(Failure::new(syndrome, vendor)),
            Self::Hang => None,
        }
    }
}

/// What a queue's DMA is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DmaPurpose {
    FetchWqe,
    ReadData,
    WriteData,
    WriteCqe,
}

/// Decides what fails.
pub trait FaultSites {
    /// Whether anything of this queue's may fail. The other methods are not called if not.
    fn watches(&self, qpn: Qpn) -> bool;
    fn on_wqe(&self, wqe: WqeSite) -> Option<WqeFault>;
    fn dma_fails(&self, qpn: Qpn, purpose: DmaPurpose) -> bool;
}

/// A function's [`FaultSites`], if it has any.
#[derive(Default)]
pub struct Sites {
    host: Option<Rc<dyn FaultSites>>,
    /// Whether they watch the queue in hand.
    watching: bool,
    /// Whether they have failed an access to its data, which fails the card's retries as well.
    aborted: Cell<bool>,
}

impl Sites {
    /// Sites at which `host` decides.
    pub fn new(host: Rc<dyn FaultSites>) -> Self {
        Self { host: Some(host), ..Self::default() }
    }

    /// Takes a queue in hand.
    #[inline]
    pub(crate) fn turn_to(&mut self, qpn: Qpn) {
        self.watching = self.host.as_ref().is_some_and(|host| host.watches(qpn));
        self.forget_abort();
    }

    /// Whether a rule may strike the queue in hand, which then takes its WQEs one by one.
    #[inline]
    pub(crate) fn is_watching(&self) -> bool {
        self.watching
    }

    #[inline]
    pub(crate) fn forget_abort(&self) {
        self.aborted.set(false);
    }

    #[inline]
    fn watcher(&self) -> Option<&dyn FaultSites> {
        if self.watching { self.host.as_deref() } else { None }
    }

    #[inline]
    pub(crate) fn on_wqe(&self, wqe: WqeSite) -> Option<WqeFault> {
        self.watcher()?.on_wqe(wqe)
    }

    #[inline]
    pub(crate) fn dma_fails(&self, qpn: Qpn, purpose: DmaPurpose) -> bool {
        self.watcher().is_some_and(|host| host.dma_fails(qpn, purpose))
    }

    /// Like [`Self::dma_fails`], for accesses that the card would try again.
    #[inline]
    pub(crate) fn data_dma_fails(&self, qpn: Qpn, purpose: DmaPurpose) -> bool {
        self.watching && {
            self.aborted.set(self.aborted.get() || self.dma_fails(qpn, purpose));
            self.aborted.get()
        }
    }
}

impl DataPath {
    /// Raises an asynchronous event about the QP, SRQ or CQ with this number. An event that
    /// reports a QP's or CQ's failure also makes it fail.
    pub fn provoke(&mut self, event: EventType, number: u32) {
        if event == EventType::CQ_ERROR {
            return self.fail_cq(Cqn(number), CqError::Overrun);
        }
        let broke = self.with_queue(Qpn(number), |queue, path| match queue {
            QueueKind::Qp(qp) => qp.break_down(path, event),
            _ => false,
        });
        if broke != Some(true) {
            let eqe = Eqe::default().with_event_type(event).with_queue(number);
            self.events.announce(&self.memory, eqe);
        }
    }
}
