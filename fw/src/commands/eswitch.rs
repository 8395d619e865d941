//! What a manager asks and tells its e-switch, apart from the flow tables.

use cxemu_ifc::*;

use crate::error::{CommandError, Result, require};
use crate::eswitch::capabilities::REGISTER_C0;
use crate::function::Phase;
use crate::request::Request;
use crate::{Caller, EswitchSettings, Function, Role};

/// The `op_mod` of the vport state commands for the e-switch's side of a vport.
pub(super) const ESWITCH_SIDE: u16 = 1;

fn managed(function: &Function) -> Result<EswitchSettings> {
    function.managed().ok_or(CommandError::UNKNOWN_OPCODE)
}

pub(super) fn query_functions(
    caller: &mut Caller,
    _: Request<CommandHeader>,
) -> Result<QueryEswFunctionsOut> {
    let vfs = managed(caller)?.vfs;
    let host = caller.subject(true, VportNumber::HOST_PF)?;
    let context = HostParamsContext::default()
        .with_host_pf_disabled(host.session.phase == Phase::Disabled)
        .with_host_num_of_vfs(vfs)
        .with_host_total_vfs(vfs);
    Ok(QueryEswFunctionsOut::default().with_host_params_context(context))
}

/// `ENABLE_HCA` or `DISABLE_HCA` for another function: the host's PF, or a sub-function.
pub(super) fn enable_other(caller: &mut Caller, id: VportNumber, enabled: bool) -> Result<()> {
    match caller.behind(id)?.role {
        Role::HostPf => {
            let phase = if enabled { Phase::Enabled } else { Phase::Disabled };
            caller.subject(true, id)?.session.phase = phase;
        }
        Role::Sf(_) => super::sub_functions::allocated(caller, id)?.enabled = enabled,
        Role::Physical | Role::Vf(_) => return Err(CommandError::NO_SUCH_PORT),
    }
    Ok(())
}

pub(super) fn modify_state(
    function: &mut Function,
    request: Request<ModifyVportStateIn>,
) -> Result<ReplyHeader> {
    managed(function)?;
    require(request.op_mod == ESWITCH_SIDE, CommandError::UNKNOWN_OP_MOD)?;
    let (vport, state) = (request.vport_number(), request.admin_state());
    let is_other = request.other_vport() && function.behind(vport)?.role != Role::Physical;
    require(is_other, CommandError::NO_SUCH_PORT)?;
    let connects = request.ingress_connect_valid() || request.egress_connect_valid();
    require(state.name().is_some() && !connects, CommandError::UNSUPPORTED)?;
    function.session.eswitch.admin_states.insert(vport, state);
    Ok(ReplyHeader::default())
}

pub(super) fn query_context(
    caller: &mut Caller,
    request: Request<QueryEswVportContextIn>,
) -> Result<QueryEswVportContextOut> {
    managed(caller)?;
    let path = &caller.subject(request.other_vport(), request.vport_number())?.path;
    let registers = if path.takes_metadata { REGISTER_C0 } else { 0 };
    let context = EswVportContext::default().with_fdb_to_vport_reg_c_id(registers);
    Ok(QueryEswVportContextOut::default().with_esw_vport_context(context))
}

pub(super) fn modify_context(
    caller: &mut Caller,
    request: Request<ModifyEswVportContextIn>,
) -> Result<ReplyHeader> {
    managed(caller)?;
    let path = &mut caller.subject(request.other_vport(), request.vport_number())?.path;
    let selected = request.field_select();
    let registers = request.esw_vport_context().fdb_to_vport_reg_c_id();
    let others = selected.with_fdb_to_vport_reg_c_id(false);
    require(others == Default::default() && registers <= REGISTER_C0, CommandError::UNSUPPORTED)?;
    if selected.fdb_to_vport_reg_c_id() {
        path.takes_metadata = registers == REGISTER_C0;
    }
    Ok(ReplyHeader::default())
}
