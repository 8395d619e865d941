//! DC targets.

use cxemu_counters::SetRole;
use cxemu_ifc::*;
use cxemu_qpc::{Dct, QueueKind, RocePort, limits};

use super::counters::named_set;
use super::queues::with_dct;
use crate::Function;
use crate::error::{CommandError, Result, require};
use crate::references::Reference;
use crate::request::Request;

fn references(context: &Dctc) -> [Reference; 3] {
    [Reference::Pd(context.pd()), Reference::Cq(context.cqn()), Reference::Srq(context.srqn_xrqn())]
}

pub(super) fn create(
    function: &mut Function,
    request: Request<CreateDctIn>,
) -> Result<CreateDctOut> {
    let context = request.dct_context_entry();
    require(limits::MTUS.contains(&context.mtu()), CommandError::OUT_OF_RANGE)?;
    // In a LAG the number is only an affinity.
    let port = function.path.roce_port(context.port()).unwrap_or(RocePort::First);
    let set = named_set(function, context.counter_set_id(), request.uid)?;
    let dctn = function.referring_to(&references(&context), |function| {
        let make = |dctn| QueueKind::Dct(Dct::new(dctn, context, set, port)).into();
        Ok(function.path.queues.insert_with(make)?)
    })?;
    function.path.counters.sets.note_role(set, SetRole::Rdma);
    Ok(CreateDctOut::default().with_dctn(dctn))
}

pub(super) fn query(function: &mut Function, request: Request<QueryDctIn>) -> Result<QueryDctOut> {
    with_dct(function, request.dctn(), |dct, _| {
        QueryDctOut::default().with_dct_context_entry(dct.context)
    })
}

pub(super) fn drain(function: &mut Function, request: Request<DrainDctIn>) -> Result<ReplyHeader> {
    with_dct(function, request.dctn(), Dct::drain)?;
    Ok(ReplyHeader::default())
}

pub(super) fn destroy(
    function: &mut Function,
    request: Request<DestroyDctIn>,
) -> Result<ReplyHeader> {
    let context = with_dct(function, request.dctn(), |dct, _| dct.context)?;
    function.path.remove_queue(request.dctn())?;
    function.release(&references(&context));
    Ok(ReplyHeader::default())
}
