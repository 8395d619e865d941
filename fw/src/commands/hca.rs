//! Starting, describing and stopping a function.

use cxemu_ifc::*;

use super::eswitch;
use crate::error::{CommandError, Result, require};
use crate::function::Phase;
use crate::identity::{BOARD_ID, IEEE_VENDOR};
use crate::request::{Request, WithTail};
use crate::{Caller, Function};

/// The version of the command set; version 0 has other SRQ commands.
const ISSI: u16 = 1;

pub(super) fn nop(_: &mut Function, _: Request<CommandHeader>) -> Result<ReplyHeader> {
    Ok(ReplyHeader::default())
}

/// The function that a command names, unless that is the caller. To an embedded CPU's function,
/// 0 is its host's PF unless the command says `embedded`.
fn other(function: &Function, id: u16, embedded: bool) -> Option<VportNumber> {
    (id != 0 || (function.is_embedded() && !embedded)).then_some(VportNumber(id))
}

pub(super) fn enable(caller: &mut Caller, request: Request<EnableHcaIn>) -> Result<ReplyHeader> {
    if let Some(id) = other(caller, request.function_id(), request.embedded_cpu_function()) {
        eswitch::enable_other(caller, id, true)?;
    } else {
        // After a fatal error the driver starts again without having destroyed anything.
        caller.end_session();
        caller.session.phase = Phase::Enabled;
    }
    Ok(ReplyHeader::default())
}

pub(super) fn disable(caller: &mut Caller, request: Request<DisableHcaIn>) -> Result<ReplyHeader> {
    match other(caller, request.function_id(), request.embedded_cpu_function()) {
        Some(id) => eswitch::enable_other(caller, id, false)?,
        None => caller.end_session(),
    }
    Ok(ReplyHeader::default())
}

pub(super) fn query_issi(_: &mut Function, _: Request<CommandHeader>) -> Result<QueryIssiOut> {
    Ok(QueryIssiOut::default().with_current_issi(ISSI).with_supported_issi_dw0(1 << ISSI))
}

pub(super) fn set_issi(_: &mut Function, request: Request<SetIssiIn>) -> Result<ReplyHeader> {
    require(request.current_issi() == ISSI, CommandError::UNSUPPORTED)?;
    Ok(ReplyHeader::default())
}

pub(super) fn query_capabilities(
    caller: &mut Caller,
    request: Request<QueryHcaCapIn>,
) -> Result<WithTail<ReplyHeader>> {
    require(!request.other_function() || caller.managed().is_some(), CommandError::NO_SUCH_PORT)?;
    let function = caller.subject(request.other_function(), VportNumber(request.function_id()))?;
    let (block, current) = (CapabilityType(request.op_mod >> 1), request.op_mod & 1 != 0);
    Ok(WithTail(ReplyHeader::default(), function.capabilities(block, current)?))
}

pub(super) fn set_capabilities(
    function: &mut Function,
    request: Request<SetHcaCapIn>,
) -> Result<ReplyHeader> {
    require(!request.other_function(), CommandError::NO_SUCH_PORT)?;
    require(function.session.phase == Phase::Enabled, CommandError::WRONG_PHASE)?;
    function.choose_capabilities(CapabilityType(request.op_mod >> 1), &request.capability())?;
    Ok(ReplyHeader::default())
}

pub(super) fn query_adapter(
    _: &mut Function,
    _: Request<CommandHeader>,
) -> Result<QueryAdapterOut> {
    let adapter = QueryAdapterParamBlock::default()
        .with_ieee_vendor_id(IEEE_VENDOR)
        .with_vsd_contd_psid(BOARD_ID);
    Ok(QueryAdapterOut::default().with_query_adapter_struct(adapter))
}

pub(super) fn init(function: &mut Function, _: Request<CommandHeader>) -> Result<ReplyHeader> {
    require(function.session.phase == Phase::Enabled, CommandError::WRONG_PHASE)?;
    require(function.session.pages.len() >= super::pages::TO_RUN, CommandError::PAGES_OWED)?;
    function.session.phase = Phase::Initialised;
    Ok(ReplyHeader::default())
}

pub(super) fn teardown(
    function: &mut Function,
    request: Request<TeardownHcaIn>,
) -> Result<ReplyHeader> {
    const GRACEFUL: u16 = 0;
    require(request.profile() == GRACEFUL, CommandError::UNSUPPORTED)?;
    let pages = std::mem::take(&mut function.session.pages);
    function.end_session();
    (function.session.phase, function.session.pages) = (Phase::Enabled, pages);
    Ok(ReplyHeader::default())
}
