//! Ethernet send and receive queues.

use cxemu_counters::SetRole;
use cxemu_ifc::*;
use cxemu_qpc::{Order, QueueKind, ReceiveQueue, Rq, Sq, Strides};

use super::counters::named_set;
use super::queues::{with_rq, with_sq};
use super::rings;
use crate::Function;
use crate::error::{CommandError, Result, require};
use crate::references::Reference;
use crate::request::Request;

/// Values of `wq_type`.
const CYCLIC: u8 = 1;
const LINKED_STRIDING: u8 = 2;
const CYCLIC_STRIDING: u8 = 3;
/// The `mem_rq_type` of a queue that takes its WQEs from an SRQ.
const FROM_SRQ: u8 = 1;

fn check_transition(current: WqState, stated: WqState, next: WqState) -> Result<()> {
    let legal = matches!(
        (current, next),
        (WqState::RESET, WqState::READY | WqState::RESET)
            | (WqState::READY, WqState::READY | WqState::ERROR | WqState::RESET)
            | (WqState::ERROR, WqState::ERROR | WqState::RESET)
    );
    require(current == stated && legal, CommandError::WRONG_STATE)
}

fn sq_references(context: &Sqc) -> Vec<Reference> {
    // The driver's internal queues send no frames and have no TIS.
    let tis = (context.tis_lst_sz() > 0).then(|| Reference::Tis(context.tis_num_0()));
    [Reference::Pd(context.wq().pd()), Reference::Cq(context.cqn())]
        .into_iter()
        .chain(tis)
        .collect()
}

pub(super) fn create_sq(
    function: &mut Function,
    request: Request<CreateSqIn>,
) -> Result<CreateSqOut> {
    let (context, wq) = (request.ctx(), request.ctx().wq());
    require(context.state() == WqState::RESET, CommandError::WRONG_STATE)?;
    require(wq.wq_type() == CYCLIC && context.tis_lst_sz() <= 1, CommandError::UNSUPPORTED)?;
    function.check_uar(wq.uar_page())?;
    let (mut buffer, records) = rings::locate(function, &wq, request.tail)?;
    let wqes = rings::send(function, &mut buffer, wq.log_wq_sz(), records)?;
    let sqn = function.referring_to(&sq_references(&context), |function| {
        Ok(function
            .path
            .queues
            .insert_with(|sqn| QueueKind::Sq(Sq::new(sqn, context, wqes)).into())?)
    })?;
    Ok(CreateSqOut::default().with_sqn(sqn))
}

pub(super) fn modify_sq(
    function: &mut Function,
    request: Request<ModifySqIn>,
) -> Result<ReplyHeader> {
    require(request.modify_bitmask() == 0, CommandError::UNSUPPORTED)?;
    with_sq(function, request.sqn(), |sq, _| {
        check_transition(sq.query().state(), request.sq_state(), request.ctx().state())?;
        sq.set_state(request.now, request.ctx().state());
        Ok(ReplyHeader::default())
    })?
}

pub(super) fn query_sq(function: &mut Function, request: Request<QuerySqIn>) -> Result<QuerySqOut> {
    Ok(QuerySqOut::default().with_sq_context(with_sq(function, request.sqn(), |sq, _| sq.query())?))
}

pub(super) fn destroy_sq(
    function: &mut Function,
    request: Request<DestroySqIn>,
) -> Result<ReplyHeader> {
    let context = with_sq(function, request.sqn(), |sq, _| sq.query())?;
    function.path.remove_queue(request.sqn())?;
    function.release(&sq_references(&context));
    Ok(ReplyHeader::default())
}

fn rq_references(context: &Rqc) -> Vec<Reference> {
    let source = match (context.mem_rq_type(), context.wq().pd()) {
        (FROM_SRQ, _) => Some(Reference::Srq(context.rmpn())),
        // The queue that drops frames while the netdev is down has no buffers, and names no PD.
        (_, Pdn(0)) => None,
        (_, pd) => Some(Reference::Pd(pd)),
    };
    source.into_iter().chain([Reference::Cq(context.cqn())]).collect()
}

pub(super) fn create_rq(
    function: &mut Function,
    request: Request<CreateRqIn>,
) -> Result<CreateRqOut> {
    let (context, wq) = (request.ctx(), request.ctx().wq());
    require(context.state() == WqState::RESET, CommandError::WRONG_STATE)?;
    let mut own = |order| {
        Result::Ok(ReceiveQueue::Own(
            rings::receive_of(function, &wq, request.tail)?.in_order(order),
        ))
    };
    let strides = || Strides::new(&wq).ok_or(CommandError::OUT_OF_RANGE);
    let (wqes, strides) = match (context.mem_rq_type(), wq.wq_type()) {
        (FROM_SRQ, _) => (ReceiveQueue::Shared(context.rmpn()), None),
        (0, CYCLIC) => (own(Order::Cyclic)?, None),
        (0, LINKED_STRIDING) => (own(Order::Linked)?, Some(strides()?)),
        (0, CYCLIC_STRIDING) => (own(Order::CyclicWithLinks)?, Some(strides()?)),
        _ => return Err(CommandError::UNSUPPORTED),
    };
    let set = named_set(function, context.counter_set_id(), request.uid)?;
    let rqn = function.referring_to(&rq_references(&context), |function| {
        Ok(function
            .path
            .queues
            .insert_with(|rqn| QueueKind::Rq(Rq::new(rqn, context, set, wqes, strides)).into())?)
    })?;
    // The netdev's queue for the time that it is down has the smallest ring, and never fills it.
    let role = if wq.log_wq_sz() == 0 { SetRole::DropQueue } else { SetRole::Ethernet };
    function.path.counters.sets.note_role(set, role);
    Ok(CreateRqOut::default().with_rqn(rqn))
}

pub(super) fn modify_rq(
    function: &mut Function,
    request: Request<ModifyRqIn>,
) -> Result<ReplyHeader> {
    const VLAN_STRIPPING: u64 = 1 << 1;
    const COUNTER_SET: u64 = 1 << 3;
    let (selected, given) = (request.modify_bitmask(), request.ctx());
    require(selected & !(VLAN_STRIPPING | COUNTER_SET) == 0, CommandError::UNSUPPORTED)?;
    let new_set = (selected & COUNTER_SET != 0)
        .then(|| named_set(function, given.counter_set_id(), request.uid))
        .transpose()?;
    with_rq(function, request.rqn(), |rq, _| {
        check_transition(rq.context.state(), request.rq_state(), given.state())?;
        if selected & VLAN_STRIPPING != 0 {
            rq.context.set_vsd(given.vsd());
        }
        if let Some(set) = new_set {
            rq.counter_set = set;
            rq.context.set_counter_set_id(set.id());
        }
        rq.set_state(request.now, given.state());
        Result::Ok(())
    })??;
    // The netdev names its set when it creates a queue; a raw packet QP names one later.
    if let Some(set) = new_set {
        function.path.counters.sets.note_role(set, SetRole::Rdma);
    }
    Ok(ReplyHeader::default())
}

pub(super) fn query_rq(function: &mut Function, request: Request<QueryRqIn>) -> Result<QueryRqOut> {
    Ok(QueryRqOut::default().with_rq_context(with_rq(function, request.rqn(), |rq, _| rq.query())?))
}

pub(super) fn destroy_rq(
    function: &mut Function,
    request: Request<DestroyRqIn>,
) -> Result<ReplyHeader> {
    let context = with_rq(function, request.rqn(), |rq, _| rq.query())?;
    function.path.remove_queue(request.rqn())?;
    function.release(&rq_references(&context));
    Ok(ReplyHeader::default())
}
