//! Registers of the function as a whole.

use cxemu_ifc::SetNodeIn;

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

pub(super) fn node_description(
    function: &mut Function,
    access: Access<SetNodeIn>,
) -> Result<SetNodeIn> {
    if access.write {
        function.session.node_description = access.node_description();
    }
    Ok(SetNodeIn::default().with_node_description(function.session.node_description))
}
