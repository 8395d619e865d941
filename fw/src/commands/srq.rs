//! Shared receive queues. A plain one is an RMP; both kinds share one space of numbers.

use az::SaturatingAs;
use cxemu_ifc::*;
use cxemu_qpc::{Buffer, Srq, XrcTarget};

use super::rings;
use crate::Function;
use crate::error::{CommandError, Result, require};
use crate::references::Reference;
use crate::request::Request;

fn references(srq: &Srq) -> Vec<Reference> {
    let xrc = srq.xrc.iter().flat_map(|xrc| [Reference::Xrcd(xrc.xrcd), Reference::Cq(xrc.cqn)]);
    xrc.chain([Reference::Pd(srq.pd)]).collect()
}

fn insert(function: &mut Function, srq: Srq) -> Result<Srqn> {
    function.referring_to(&references(&srq), |function| Ok(function.path.srqs.insert(srq)?))
}

fn find(function: &mut Function, srqn: Srqn, xrc: bool) -> Result<&mut Srq> {
    let srq = function.path.srqs.get_mut(srqn).filter(|srq| srq.xrc.is_some() == xrc);
    srq.ok_or(CommandError::NO_SUCH_OBJECT)
}

fn arm(srq: &mut Srq, limit: u16) -> Result<ReplyHeader> {
    require(u32::from(limit) <= srq.ring().entries(), CommandError::OUT_OF_RANGE)?;
    srq.limit = limit;
    Ok(ReplyHeader::default())
}

/// The base-two logarithms of the number of WQEs and of their size.
fn shape(srq: &Srq) -> (u8, u8) {
    (
        srq.ring().entries().ilog2().saturating_as::<u8>(),
        srq.ring().stride().ilog2().saturating_as::<u8>(),
    )
}

fn remove(function: &mut Function, srqn: Srqn, xrc: bool) -> Result<ReplyHeader> {
    find(function, srqn, xrc)?;
    let srq = function.path.srqs.remove(srqn)?;
    function.release(&references(&srq));
    Ok(ReplyHeader::default())
}

pub(super) fn create(
    function: &mut Function,
    request: Request<CreateRmpIn>,
) -> Result<CreateRmpOut> {
    let wq = request.ctx().wq();
    let srq = Srq::new(rings::receive_of(function, &wq, request.tail)?, wq.pd(), None, wq.lwm());
    Ok(CreateRmpOut::default().with_rmpn(insert(function, srq)?))
}

pub(super) fn modify(
    function: &mut Function,
    request: Request<ModifyRmpIn>,
) -> Result<ReplyHeader> {
    let srq = find(function, request.rmpn(), false)?;
    let stays_ready =
        request.rmp_state() == WqState::READY && request.ctx().state() == WqState::READY;
    require(stays_ready, CommandError::WRONG_STATE)?;
    arm(srq, if request.bitmask().lwm() { request.ctx().wq().lwm() } else { srq.limit })
}

pub(super) fn query(function: &mut Function, request: Request<QueryRmpIn>) -> Result<QueryRmpOut> {
    let srq = find(function, request.rmpn(), false)?;
    let (log_size, log_stride) = shape(srq);
    let wq = Wq::default().with_log_wq_sz(log_size).with_log_wq_stride(log_stride);
    let context =
        Rmpc::default().with_state(WqState::READY).with_wq(wq.with_pd(srq.pd).with_lwm(srq.limit));
    Ok(QueryRmpOut::default().with_rmp_context(context))
}

pub(super) fn destroy(
    function: &mut Function,
    request: Request<DestroyRmpIn>,
) -> Result<ReplyHeader> {
    remove(function, request.rmpn(), false)
}

pub(super) fn create_xrc(
    function: &mut Function,
    request: Request<CreateXrcSrqIn>,
) -> Result<CreateXrcSrqOut> {
    require(!request.xrc_srq_umem_valid(), CommandError::UNSUPPORTED)?;
    let context = request.xrc_srq_context_entry();
    let record =
        u64::from(context.db_record_addr_h()) << 32 | u64::from(context.db_record_addr_l()) << 2;
    let mut buffer = Buffer::new(request.tail, context.log_page_size(), context.page_offset());
    let wqes = rings::receive(
        function,
        &mut buffer,
        context.log_xrc_srq_size(),
        4 + context.log_rq_stride(),
        record,
    )?;
    let target =
        XrcTarget { xrcd: context.xrcd(), cqn: context.cqn(), user_index: context.user_index() };
    let srq = Srq::new(wqes, context.pd(), Some(target), context.lwm());
    Ok(CreateXrcSrqOut::default().with_xrc_srqn(insert(function, srq)?))
}

pub(super) fn arm_xrc(
    function: &mut Function,
    request: Request<ArmXrcSrqIn>,
) -> Result<ReplyHeader> {
    arm(find(function, request.xrc_srqn(), true)?, request.lwm())
}

pub(super) fn query_xrc(
    function: &mut Function,
    request: Request<QueryXrcSrqIn>,
) -> Result<QueryXrcSrqOut> {
    let srq = find(function, request.xrc_srqn(), true)?;
    let (log_size, log_stride) = shape(srq);
    let target = srq.xrc.ok_or(CommandError::NO_SUCH_OBJECT)?;
    let context = XrcSrqc::default()
        .with_log_xrc_srq_size(log_size)
        .with_log_rq_stride(log_stride - 4)
        .with_pd(srq.pd)
        .with_lwm(srq.limit)
        .with_xrcd(target.xrcd)
        .with_cqn(target.cqn)
        .with_user_index(target.user_index);
    Ok(QueryXrcSrqOut::default().with_xrc_srq_context_entry(context))
}

pub(super) fn destroy_xrc(
    function: &mut Function,
    request: Request<DestroyXrcSrqIn>,
) -> Result<ReplyHeader> {
    remove(function, request.xrc_srqn(), true)
}
