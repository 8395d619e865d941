//! Event queues.

use cxemu_ifc::*;

use super::memory::log_size;
use super::{Buffer, Command, Hca, PageFault, Paging, Pci, Result};

/// An asynchronous event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Something happened to a QP.
    Qp(EventType, Qpn),
    /// Something happened to an SRQ.
    Srq(EventType, Srqn),
    /// A CQ failed; syndrome 1 is an overrun.
    CqError { cqn: Cqn, syndrome: u8 },
    /// A QP waits for a page.
    PageFault(PageFault),
    /// The link came up.
    PortUp,
    /// The link went down.
    PortDown,
    /// Any other event.
    Other(Eqe),
}

impl From<Eqe> for Event {
    fn from(eqe: Eqe) -> Self {
        const PORT_DOWN: u8 = 1;
        const PORT_ACTIVE: u8 = 4;
        match eqe.event_type() {
            EventType::PORT_CHANGE if (eqe.port(), eqe.sub_type()) == (1, PORT_DOWN) => {
                Self::PortDown
            }
            EventType::PORT_CHANGE if (eqe.port(), eqe.sub_type()) == (1, PORT_ACTIVE) => {
                Self::PortUp
            }
            EventType::PAGE_FAULT => Self::PageFault(PageFault(eqe)),
            EventType::CQ_ERROR => {
                Self::CqError { cqn: eqe.failed_cqn(), syndrome: eqe.cq_syndrome() }
            }
            kind @ (EventType::SRQ_LIMIT | EventType::SRQ_FATAL) => {
                Self::Srq(kind, Srqn(eqe.queue()))
            }
            kind @ (EventType::PATH_MIGRATED
            | EventType::COMMUNICATION_ESTABLISHED
            | EventType::SQ_DRAINED
            | EventType::WQ_FATAL
            | EventType::WQ_INVALID_REQUEST
            | EventType::WQ_ACCESS_ERROR
            | EventType::SRQ_LAST_WQE)
                if eqe.queue_type() == 0 =>
            {
                Self::Qp(kind, Qpn(eqe.queue()))
            }
            _ => Self::Other(eqe),
        }
    }
}

pub(super) struct Eq {
    pub number: Eqn,
    pub vector: u16,
    uar: UarPage,
    ring: Buffer,
    entries: u32,
    consumed: u32,
}

impl Eq {
    /// Creates and arms a queue for the given types of event; completions need no type.
    pub fn create(
        hca: &Hca,
        uar: UarPage,
        vector: u16,
        entries: usize,
        types: &[EventType],
    ) -> Result<Self> {
        let ring = hca.memory().buffer(entries * Eqe::SIZE, Paging::Scattered)?;
        ring.write(0, &Eqe::default().with_owner_bit(true).0.repeat(entries));
        let mut mask = [0; 32];
        let low_word = types.iter().fold(0u64, |word, kind| word | 1 << kind.0);
        mask[..8].copy_from_slice(&low_word.to_be_bytes());
        let context =
            Eqc::default().with_log_eq_size(log_size(entries)).with_uar_page(uar).with_intr(vector);
        let input = CreateEqIn::default().with_eq_context_entry(context).with_event_bitmask(mask);
        let created: CreateEqOut =
            hca.query(&Command::new(Opcode::CREATE_EQ, input).tail(&ring.page_list(0)))?;
        let number = created.eq_number();
        let eq = Self { number, vector, uar, ring, entries: entries as u32, consumed: 0 };
        eq.arm(hca);
        Ok(eq)
    }

    pub fn next(&mut self) -> Option<Eqe> {
        let eqe: Eqe = self.ring.load((self.consumed % self.entries) as usize * Eqe::SIZE);
        (eqe.owner_bit() == (self.consumed & self.entries != 0)).then(|| {
            self.consumed = self.consumed.wrapping_add(1);
            eqe
        })
    }

    pub fn arm(&self, pci: &Pci) {
        let doorbell = self.number.0 << 24 | self.consumed & 0xff_ffff;
        pci.ring(self.uar, uar::EQ_ARM, &doorbell.to_be_bytes());
    }
}
