//! Making sub-functions, and following their state.

use cxemu_ifc::*;

use crate::error::{CommandError, Result, require};
use crate::eswitch::SubFunction;
use crate::request::Request;
use crate::{Caller, Function, Role};

fn record(parent: &mut Function, id: VportNumber) -> Result<&mut SubFunction> {
    require(matches!(parent.behind(id)?.role, Role::Sf(_)), CommandError::NO_SUCH_PORT)?;
    Ok(parent.session.eswitch.sub_functions.entry(id).or_default())
}

pub(super) fn allocated(parent: &mut Function, id: VportNumber) -> Result<&mut SubFunction> {
    Some(record(parent, id)?).filter(|record| record.allocated).ok_or(CommandError::NO_SUCH_OBJECT)
}

pub(super) fn alloc(caller: &mut Caller, request: Request<AllocSfIn>) -> Result<ReplyHeader> {
    let record = record(caller, request.function_id())?;
    require(!record.allocated, CommandError::WRONG_STATE)?;
    (record.allocated, record.number) = (true, 0);
    // Nothing of an earlier sub-function with this id remains.
    caller.subject(true, request.function_id())?.reset();
    Ok(ReplyHeader::default())
}

pub(super) fn dealloc(caller: &mut Caller, request: Request<DeallocSfIn>) -> Result<ReplyHeader> {
    caller.card.settle();
    let record = allocated(caller, request.function_id())?;
    require(record.state == VhcaState::ALLOCATED, CommandError::IN_USE)?;
    record.allocated = false;
    Ok(ReplyHeader::default())
}

pub(super) fn query_state(
    caller: &mut Caller,
    request: Request<QueryVhcaStateIn>,
) -> Result<QueryVhcaStateOut> {
    caller.card.settle();
    let record = record(caller, request.function_id())?;
    let context = VhcaStateContext::default()
        .with_arm_change_event(record.armed)
        .with_vhca_state(record.state)
        .with_sw_function_id(record.number);
    Ok(QueryVhcaStateOut::default().with_vhca_state_context(context))
}

pub(super) fn modify_state(
    function: &mut Function,
    request: Request<ModifyVhcaStateIn>,
) -> Result<ReplyHeader> {
    let record = record(function, request.function_id())?;
    let (selected, given) = (request.vhca_state_field_select(), request.vhca_state_context());
    if selected.sw_function_id() {
        record.number = given.sw_function_id();
    }
    if selected.arm_change_event() {
        record.armed = given.arm_change_event();
    }
    Ok(ReplyHeader::default())
}
