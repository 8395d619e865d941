//! The opcodes of the base transport header.

use crate::Transport;

const TRANSPORT_BITS: u8 = 0xe0;
const CNP: u8 = 0x81;

/// The name of each operation, with its opcode on RC. A CNP has a transport of its own.
pub const OPERATION_NAMES: &[(&str, u8)] = &[
    ("SEND_FIRST", 0x00),
    ("SEND_MIDDLE", 0x01),
    ("SEND_LAST", 0x02),
    ("SEND_LAST_WITH_IMMEDIATE", 0x03),
    ("SEND_ONLY", 0x04),
    ("SEND_ONLY_WITH_IMMEDIATE", 0x05),
    ("RDMA_WRITE_FIRST", 0x06),
    ("RDMA_WRITE_MIDDLE", 0x07),
    ("RDMA_WRITE_LAST", 0x08),
    ("RDMA_WRITE_LAST_WITH_IMMEDIATE", 0x09),
    ("RDMA_WRITE_ONLY", 0x0a),
    ("RDMA_WRITE_ONLY_WITH_IMMEDIATE", 0x0b),
    ("RDMA_READ_REQUEST", 0x0c),
    ("RDMA_READ_RESPONSE_FIRST", 0x0d),
    ("RDMA_READ_RESPONSE_MIDDLE", 0x0e),
    ("RDMA_READ_RESPONSE_LAST", 0x0f),
    ("RDMA_READ_RESPONSE_ONLY", 0x10),
    ("ACKNOWLEDGE", 0x11),
    ("ATOMIC_ACKNOWLEDGE", 0x12),
    ("COMPARE_SWAP", 0x13),
    ("FETCH_ADD", 0x14),
    ("SEND_LAST_WITH_INVALIDATE", 0x16),
    ("SEND_ONLY_WITH_INVALIDATE", 0x17),
    ("DC_CONNECT", 0x18),
    ("CNP", CNP),
];

/// The transport of an opcode that the card implements, and the operation's code in
/// [`OPERATION_NAMES`].
pub(super) fn split(opcode: u8) -> Option<(Transport, u8)> {
    let operation = opcode & !TRANSPORT_BITS;
    let transport = match (opcode & TRANSPORT_BITS, operation) {
        _ if opcode == CNP => return Some((Transport::Cnp, CNP)),
        (0x00, 0x00..=0x14 | 0x16 | 0x17) => Transport::Rc,
        (0x20, 0x00..=0x0b) => Transport::Uc,
        (0x60, 0x04 | 0x05) => Transport::Ud,
        (0xa0, 0x00..=0x14 | 0x16 | 0x17) => Transport::Xrc,
        (0xc0, 0x00..=0x14 | 0x16..=0x18) => Transport::Dc,
        _ => return None,
    };
    Some((transport, operation))
}
