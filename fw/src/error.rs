//! Why a command failed: a status, and a syndrome that tells the cause.

use cxemu_ifc::{Opcode, ReplyHeader, Status};
use cxemu_qpc::{RingError, TableError};

pub(crate) type Result<T> = std::result::Result<T, CommandError>;

/// A command's failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommandError {
    pub status: Status,
    pub syndrome: u32,
}

/// Where a real card's syndrome is known, the handler gives it. These, from 0xce0001, are ours.
impl CommandError {
    pub(crate) const UNKNOWN_OPCODE: Self = Self::new(Status::BAD_OPERATION, 0xce_0001);
    pub(crate) const UNKNOWN_OP_MOD: Self = Self::new(Status::BAD_OPERATION, 0xce_0002);
    pub(crate) const UNKNOWN_REGISTER: Self = Self::new(Status::BAD_PARAMETER, 0xce_0003);
    pub(crate) const SHORT_INPUT: Self = Self::new(Status::BAD_INPUT_LENGTH, 0xce_0004);
    pub(crate) const SHORT_OUTPUT: Self = Self::new(Status::BAD_OUTPUT_LENGTH, 0xce_0005);
    /// The function has not come far enough in its start-up, or too far.
    pub(crate) const WRONG_PHASE: Self = Self::new(Status::BAD_SYSTEM_STATE, 0xce_0006);
    /// The command names a port, vport or function that does not exist.
    pub(crate) const NO_SUCH_PORT: Self = Self::new(Status::BAD_PARAMETER, 0xce_0007);
    /// A field asks for something that the capabilities do not advertise.
    pub(crate) const UNSUPPORTED: Self = Self::new(Status::BAD_PARAMETER, 0xce_0008);
    /// A size or index is beyond what the capabilities advertise.
    pub(crate) const OUT_OF_RANGE: Self = Self::new(Status::BAD_PARAMETER, 0xce_0009);
    /// The page list does not cover the queue.
    pub(crate) const TOO_FEW_PAGES: Self = Self::new(Status::BAD_INPUT_LENGTH, 0xce_000a);
    /// The object that the command is about does not exist.
    pub(crate) const NO_SUCH_OBJECT: Self = Self::new(Status::BAD_RESOURCE_STATE, 0xce_000b);
    /// An object that the context refers to does not exist.
    pub(crate) const BAD_REFERENCE: Self = Self::new(Status::BAD_RESOURCE, 0xce_000c);
    pub(crate) const IN_USE: Self = Self::new(Status::BAD_RESOURCE_STATE, 0xce_000d);
    pub(crate) const EXHAUSTED: Self = Self::new(Status::LIMITS_EXCEEDED, 0xce_000e);
    pub(crate) const WRONG_STATE: Self = Self::new(Status::BAD_RESOURCE_STATE, 0xce_000f);
    pub(crate) const WRONG_QP_STATE: Self = Self::new(Status::BAD_QP_STATE, 0xce_0010);
    pub(crate) const NO_SUCH_GID: Self = Self::new(Status::BAD_PARAMETER, 0xce_0011);
    pub(crate) const CQ_TOO_SMALL: Self = Self::new(Status::BAD_SIZE, 0xce_0012);
    pub(crate) const PAGES_OWED: Self = Self::new(Status::NO_RESOURCES, 0xce_0013);
    /// A page is not aligned, or has been given before.
    pub(crate) const BAD_PAGE: Self = Self::new(Status::BAD_PARAMETER, 0xce_0014);
    pub(crate) const READ_ONLY: Self = Self::new(Status::BAD_OPERATION, 0xce_0015);
    pub(crate) const NO_SUCH_CONTEXT: Self = Self::new(Status::BAD_PARAMETER, 0xce_0016);
    /// The command names an object of another user context.
    pub(crate) const NOT_OWNER: Self = Self::new(Status::BAD_RESOURCE, 0xce_0017);
    /// Another allocation has this device memory.
    pub(crate) const TAKEN: Self = Self::new(Status::NO_RESOURCES, 0xce_0018);

    /// The failure with this status and syndrome.
    pub const fn new(status: Status, syndrome: u32) -> Self {
        Self { status, syndrome }
    }

    /// How a command that creates an object fails when there can be no more of them.
    pub const fn exhausted(opcode: Opcode) -> Self {
        match opcode {
            Opcode::CREATE_QP => Self::new(Status::BAD_RESOURCE, 0x65_b500),
            Opcode::CREATE_MKEY => Self::new(Status::LIMITS_EXCEEDED, 0x1_8af6),
            Opcode::ALLOC_UAR => Self::new(Status::LIMITS_EXCEEDED, 0x5a_7939),
            _ => Self::EXHAUSTED,
        }
    }

    /// The output of a command that fails so.
    pub fn output(self) -> Vec<u8> {
        ReplyHeader::default().with_status(self.status).with_syndrome(self.syndrome).0.to_vec()
    }

    /// This failure, with a real card's `syndrome` if it is `cause`.
    pub(crate) fn on_card(self, cause: Self, syndrome: u32) -> Self {
        if self == cause { Self { syndrome, ..self } } else { self }
    }
}

impl From<TableError> for CommandError {
    fn from(error: TableError) -> Self {
        match error {
            TableError::Full => Self::EXHAUSTED,
            TableError::Missing => Self::NO_SUCH_OBJECT,
            TableError::InUse => Self::IN_USE,
        }
    }
}

impl From<RingError> for CommandError {
    fn from(error: RingError) -> Self {
        match error {
            RingError::TooFewPages => Self::TOO_FEW_PAGES,
            RingError::Exhausted => Self::EXHAUSTED,
        }
    }
}

/// Fails with `error` unless `condition` holds.
pub(crate) fn require(condition: bool, error: CommandError) -> Result<()> {
    if condition { Ok(()) } else { Err(error) }
}
