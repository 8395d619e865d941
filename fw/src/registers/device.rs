//! Registers of the function as a whole.

use az::WrappingAs;
use cxemu_ifc::{DtorReg, SetNodeIn};

use super::Access;
use crate::Function;
use crate::error::{CommandError, Result, require};

/// The host's byte order, in which atomics act. Its first byte is 0 for little-endian.
pub(super) fn host_endianness(_: &mut Function, access: Access<[u8; 16]>) -> Result<[u8; 16]> {
    let mut value = [0; 16];
    value[0] = if cfg!(target_endian = "big") { 0x80 } else { 0 };
    require(!access.write || access.value[0] == value[0], CommandError::UNSUPPORTED)?;
    Ok(value)
}

pub(super) fn timeouts(function: &mut Function, access: Access<DtorReg>) -> Result<DtorReg> {
    require(!access.write, CommandError::READ_ONLY)?;
    Ok(function.settings.timeouts.register())
}

pub(super) fn node_description(
    function: &mut Function,
    access: Access<SetNodeIn>,
) -> Result<SetNodeIn> {
    if access.write {
        function.session.node_description = access.node_description();
    }
    Ok(SetNodeIn::default().with_node_description(function.session.node_description))
}

/// `ROCE_ACCL`, which only vendor tools use. Its first word selects fields and its second holds
/// them, bit for bit. The vendor documents bit 0; the others are taken in the order of its listing.
pub(super) fn roce_acceleration(
    function: &mut Function,
    access: Access<[u8; 8]>,
) -> Result<[u8; 8]> {
    const ADAPTIVE_RETRANSMISSION: u32 = 1 << 0;
    const SLOW_RESTART: u32 = 1 << 2;
    const NO_MIN_ACK_TIMEOUT: u32 = 1 << 4;
    let words = u64::from_be_bytes(access.value);
    let (selected, fields) = ((words >> 32) as u32, words.wrapping_as::<u32>());
    let plain = &mut function.path.plain_ack_timer;
    if access.write && selected != 0 {
        require(selected == NO_MIN_ACK_TIMEOUT, CommandError::UNSUPPORTED)?;
        *plain = fields & NO_MIN_ACK_TIMEOUT != 0;
    }
    let fields =
        ADAPTIVE_RETRANSMISSION | SLOW_RESTART | if *plain { NO_MIN_ACK_TIMEOUT } else { 0 };
    Ok((u64::from(NO_MIN_ACK_TIMEOUT) << 32 | u64::from(fields)).to_be_bytes())
}
