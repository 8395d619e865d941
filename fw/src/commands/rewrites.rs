//! The changes that flow tables' entries make to packets.

use cxemu_ifc::*;
use cxemu_net::offload::{FieldChange, HeaderField, Tunnel};
use cxemu_steering::Rewrite;

use crate::Function;
use crate::error::{CommandError, Result, require};
use crate::request::Request;

/// The most changes in a list.
pub(crate) const MOST_CHANGES: u8 = 16;
/// The most bytes of a tunnel's headers.
pub(crate) const LONGEST_TUNNEL: u16 = 128;
const SET: u8 = 1;
const ADD: u8 = 2;
const METADATA_REGISTER_C0: u16 = 0x51;

/// The bits of a field of `width` bits that an action sets, and their values.
fn bits_set(action: &SetActionIn, width: u8) -> Result<(u32, u32)> {
    // A length of zero means all of 32 bits.
    let len = if action.length() == 0 { width } else { action.length() };
    require(action.offset() + len <= width, CommandError::OUT_OF_RANGE)?;
    let mask = u32::MAX >> (u32::BITS - u32::from(len)) << action.offset();
    Ok((mask, action.data() << action.offset() & mask))
}

fn field_change(action: &SetActionIn) -> Result<FieldChange> {
    let field = HeaderField::numbered(action.field()).ok_or(CommandError::UNSUPPORTED)?;
    let (replaced, added) = match action.action_type() {
        SET => bits_set(action, field.width)?,
        ADD => (0, action.data()),
        _ => return Err(CommandError::UNSUPPORTED),
    };
    Ok(FieldChange { field, kept: !replaced, added })
}

pub(super) fn alloc_changes(
    function: &mut Function,
    request: Request<AllocModifyHeaderContextIn>,
) -> Result<AllocModifyHeaderContextOut> {
    let (kind, count) = (request.table_type(), request.num_of_actions());
    let marks = kind == FlowTableType::INGRESS_ACL && function.managed().is_some();
    require(
        (1..=if marks { 1 } else { MOST_CHANGES }).contains(&count),
        CommandError::OUT_OF_RANGE,
    )?;
    let actions =
        request.tail.as_chunks().0.get(..count.into()).ok_or(CommandError::SHORT_INPUT)?;
    let actions: Vec<_> = actions.iter().copied().map(SetActionIn).collect();
    let rewrite = match actions.as_slice() {
        [action]
            if marks && (action.action_type(), action.field()) == (SET, METADATA_REGISTER_C0) =>
        {
            let (mask, value) = bits_set(action, 32)?;
            Rewrite::Metadata { mask, value }
        }
        _ => Rewrite::Fields(actions.iter().map(field_change).collect::<Result<_>>()?),
    };
    require(rewrite.suits(kind), CommandError::UNSUPPORTED)?;
    let id = function.path.steering.create_rewrite(rewrite)?;
    Ok(AllocModifyHeaderContextOut::default().with_modify_header_id(id))
}

pub(super) fn dealloc_changes(
    function: &mut Function,
    request: Request<DeallocModifyHeaderContextIn>,
) -> Result<ReplyHeader> {
    function
        .path
        .steering
        .destroy_rewrite(request.modify_header_id(), FlowActions::MODIFY_HEADER)?;
    Ok(ReplyHeader::default())
}

/// Tunnels and lists of changes share one space of numbers.
pub(super) fn as_rewrite(id: ReformatId) -> ModifyHeaderId {
    ModifyHeaderId(id.0)
}

pub(super) fn alloc_tunnel(
    function: &mut Function,
    request: Request<AllocPacketReformatContextIn>,
) -> Result<AllocPacketReformatContextOut> {
    let context = request.packet_reformat_context();
    let len = context.reformat_data_size();
    require((14..=LONGEST_TUNNEL).contains(&len), CommandError::OUT_OF_RANGE)?;
    let rest = request.tail.get(..usize::from(len) - 2).ok_or(CommandError::SHORT_INPUT)?;
    let headers = [&context.reformat_data(), rest].concat();
    let tunnel = match context.reformat_type() {
        // VXLAN, NVGRE, and any other tunnel of whole frames.
        0..=2 => Tunnel::WrapFrame(headers),
        3 => Tunnel::Unwrap(headers),
        4 => Tunnel::WrapPacket(headers),
        _ => return Err(CommandError::UNSUPPORTED),
    };
    let id = function.path.steering.create_rewrite(Rewrite::Tunnel(tunnel))?;
    Ok(AllocPacketReformatContextOut::default().with_packet_reformat_id(ReformatId(id.0)))
}

pub(super) fn dealloc_tunnel(
    function: &mut Function,
    request: Request<DeallocPacketReformatContextIn>,
) -> Result<ReplyHeader> {
    function
        .path
        .steering
        .destroy_rewrite(as_rewrite(request.packet_reformat_id()), FlowActions::REFORMAT)?;
    Ok(ReplyHeader::default())
}
