//! Why a WQE or a QP failed, as a completion or an event reports it.

use cxemu_ifc::{Cqe, CqeErrorSyndrome, CqeOpcode, CqeSyndrome, ErrorCqe, EventType};

use crate::keys::KeyError;

/// A completion's syndrome and vendor syndrome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    syndrome: CqeSyndrome,
    vendor: u8,
    /// Whether the driver may yet bring the page that is missing.
    is_page_fault: bool,
}

impl Failure {
    // Vendor syndromes seen on real cards.
    pub const BAD_KEY: Self = Self::new(CqeSyndrome::LOCAL_PROTECTION, 0x52);
    pub const OUT_OF_BOUNDS: Self = Self::new(CqeSyndrome::LOCAL_PROTECTION, 0x53);
    pub const NOT_PERMITTED: Self = Self::new(CqeSyndrome::LOCAL_PROTECTION, 0x33);
    pub const UNREACHABLE_MEMORY: Self = Self::new(CqeSyndrome::LOCAL_PROTECTION, 0x51);
    pub const STOPPED_BY_SOFTWARE: Self = Self::new(CqeSyndrome::FLUSHED, 0xf5);
    pub const FLUSHED: Self = Self::new(CqeSyndrome::FLUSHED, 0xf9);
    pub const REMOTE_INVALID_REQUEST: Self = Self::new(CqeSyndrome::REMOTE_INVALID_REQUEST, 0x8a);
    pub const REMOTE_ACCESS: Self = Self::new(CqeSyndrome::REMOTE_ACCESS, 0x88);
    pub const REMOTE_OPERATION: Self = Self::new(CqeSyndrome::REMOTE_OPERATION, 0x89);
    pub const RETRIES_EXCEEDED: Self = Self::new(CqeSyndrome::RETRIES_EXCEEDED, 0x81);
    pub const RNR_RETRIES_EXCEEDED: Self = Self::new(CqeSyndrome::RNR_RETRIES_EXCEEDED, 0x87);
    pub const MALFORMED_RECEIVE: Self = Self::new(CqeSyndrome::LOCAL_QP_OPERATION, 0xd6);

    // No card's vendor syndrome is published for these, so they carry none.
    pub const MALFORMED_SEND: Self = Self::new(CqeSyndrome::LOCAL_QP_OPERATION, 0);
    pub const TOO_LONG: Self = Self::new(CqeSyndrome::LOCAL_LENGTH, 0);
    pub const BAD_BIND: Self = Self::new(CqeSyndrome::WINDOW_BIND, 0);
    pub const BAD_RESPONSE: Self = Self::new(CqeSyndrome::BAD_RESPONSE, 0);
    pub const LOCAL_ACCESS: Self = Self::new(CqeSyndrome::LOCAL_ACCESS, 0);
    pub const NOT_PRESENT: Self =
        Self { is_page_fault: true, ..Self::new(CqeSyndrome::LOCAL_PROTECTION, 0) };

    pub const fn new(syndrome: CqeSyndrome, vendor: u8) -> Self {
        Self { syndrome, vendor, is_page_fault: false }
    }

    /// Turns `cqe` into an error completion.
    pub fn report(self, cqe: Cqe, opcode: CqeOpcode) -> Cqe {
        let error = ErrorCqe(cqe.with_opcode(opcode).0);
        Cqe(error.with_syndrome(self.syndrome).with_vendor_err_synd(self.vendor).0)
    }
}

impl From<KeyError> for Failure {
    fn from(error: KeyError) -> Self {
        match error {
            KeyError::BadKey => Self::BAD_KEY,
            KeyError::OutOfBounds => Self::OUT_OF_BOUNDS,
            KeyError::NotPermitted => Self::NOT_PERMITTED,
            KeyError::NotPresent => Self::NOT_PRESENT,
            KeyError::Dma(_) => Self::UNREACHABLE_MEMORY,
        }
    }
}

/// A QP's failure that no completion of its own need report: an event, and what `QUERY_QP` adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Breakdown {
    pub event: EventType,
    cause: Failure,
}

impl Breakdown {
    pub const BAD_PACKET_LENGTH: Self =
        Self::new(EventType::WQ_ACCESS_ERROR, Failure::new(CqeSyndrome::LOCAL_LENGTH, 0x8e));
    pub const CQ_FAILED: Self =
        Self::new(EventType::WQ_FATAL, Failure::new(CqeSyndrome::LOCAL_QP_OPERATION, 0x41));
    pub const ACCESS_REFUSED: Self = Self::new(EventType::WQ_ACCESS_ERROR, Failure::LOCAL_ACCESS);
    pub const INVALID_REQUEST: Self =
        Self::new(EventType::WQ_INVALID_REQUEST, Failure::REMOTE_INVALID_REQUEST);
    pub const UNREACHABLE_MEMORY: Self =
        Self::new(EventType::WQ_FATAL, Failure::UNREACHABLE_MEMORY);

    const fn new(event: EventType, cause: Failure) -> Self {
        Self { event, cause }
    }

    /// The usual cause of an event that reports a QP's failure.
    pub fn reported_by(event: EventType) -> Option<Self> {
        let usual = [Self::UNREACHABLE_MEMORY, Self::ACCESS_REFUSED, Self::INVALID_REQUEST];
        usual.into_iter().find(|breakdown| breakdown.event == event)
    }

    pub fn syndromes(self) -> CqeErrorSyndrome {
        let Failure { syndrome, vendor, .. } = self.cause;
        CqeErrorSyndrome::default().with_syndrome(syndrome).with_vendor_error_syndrome(vendor)
    }
}
