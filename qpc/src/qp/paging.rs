//! Page faults: a QP asks the driver for a page that is not there, and waits for its answer.

use cxemu_ifc::{Eqe, EventType};
use cxemu_net::Remote;

use super::Qp;
use crate::DataPath;
use crate::receive_queue::Receive;

/// The bits of a fault's type.
const REQUESTER: u8 = 1;
const WRITE: u8 = 2;
const RDMA: u8 = 4;

/// What one half of a QP has asked of the driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Paging {
    #[default]
    Idle,
    Waiting,
    /// The driver has no such page, so the access fails when it is tried again.
    Refused,
}

/// An access that found no page.
#[derive(Clone, Copy, Debug)]
pub(super) enum PageFault {
    /// To the buffers of the send WQE at `index`.
    Send {
        index: u16,
        writes: bool,
    },
    /// To those of a receive WQE, in the QP's own queue or in this shared one.
    Receive {
        index: u16,
        srq: Option<u32>,
    },
    Remote {
        remote: Remote,
        writes: bool,
    },
}

impl PageFault {
    pub fn of_receive(wqe: &Receive) -> Self {
        Self::Receive { index: wqe.index, srq: wqe.srq.map(|srqn| srqn.0) }
    }
}

impl Qp {
    /// Tells the driver, unless it knows. Returns whether the access is to be tried again.
    #[cold]
    pub(super) fn page_fault(&mut self, path: &mut DataPath, fault: PageFault) -> bool {
        let token = self.qpn.0;
        let of_wqe = |kind, queue, index| {
            let event = Eqe::default().with_fault_type(kind).with_queue(queue);
            event.with_fault_wqe(index).with_fault_token(token)
        };
        let if_writes = |writes| if writes { WRITE } else { 0 };
        let event = match fault {
            PageFault::Send { index, writes } => {
                of_wqe(REQUESTER | if_writes(writes), token, index)
            }
            PageFault::Receive { index, srq: None } => of_wqe(WRITE, token, index),
            PageFault::Receive { index, srq: Some(srqn) } => of_wqe(0, srqn, index),
            PageFault::Remote { remote, writes } => Eqe::default()
                .with_sub_type(1)
                .with_fault_type(RDMA | if_writes(writes))
                .with_queue(token)
                .with_fault_key(remote.key)
                .with_fault_address(remote.address)
                .with_fault_length(remote.len),
        };
        let paging = self.paging(event.fault_type());
        match *paging {
            Paging::Idle if path.events.subscriber(EventType::PAGE_FAULT).is_some() => {
                path.events.announce(&path.memory, event.with_event_type(EventType::PAGE_FAULT));
                *paging = Paging::Waiting;
            }
            Paging::Idle | Paging::Refused => *paging = Paging::Idle,
            Paging::Waiting => {}
        }
        *paging == Paging::Waiting
    }

    /// Takes the driver's answer to a fault of this type.
    pub fn resume(&mut self, fault_type: u8, refused: bool) {
        let paging = self.paging(fault_type);
        if *paging == Paging::Waiting {
            *paging = if refused { Paging::Refused } else { Paging::Idle };
        }
    }

    fn paging(&mut self, fault_type: u8) -> &mut Paging {
        match fault_type & REQUESTER {
            0 => &mut self.responder.paging,
            _ => &mut self.requester.paging,
        }
    }
}
