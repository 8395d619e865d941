//! Event queues.

use az::SaturatingAs;
use cxemu_ifc::*;
use cxemu_qpc::{Buffer, Eq, limits};

use crate::Function;
use crate::error::{CommandError, Result, require};
use crate::request::Request;

pub(super) fn create(function: &mut Function, request: Request<CreateEqIn>) -> Result<CreateEqOut> {
    let context = request.eq_context_entry();
    let in_range =
        context.log_eq_size() <= limits::LOG_EQ_ENTRIES && context.intr() < limits::VECTORS;
    require(in_range, CommandError::OUT_OF_RANGE)?;
    function.check_uar(context.uar_page())?;
    let ring = Buffer::new(request.tail, context.log_page_size(), context.page_offset())
        .take_ring(
            context.log_eq_size(),
            Eqe::SIZE.ilog2().saturating_as::<u8>(),
            &function.path.ring_pages,
        )?;
    // Every event that the model raises is in the mask's first word.
    let subscribed = u64::read(&request.event_bitmask(), 0, 64);
    let eqn = function.path.events.queues.insert(Eq::new(context, ring, subscribed))?;
    Ok(CreateEqOut::default().with_eq_number(eqn))
}

pub(super) fn query(function: &mut Function, request: Request<QueryEqIn>) -> Result<QueryEqOut> {
    let eq =
        function.path.events.queues.get(request.eq_number()).ok_or(CommandError::NO_SUCH_OBJECT)?;
    Ok(QueryEqOut::default().with_eq_context_entry(eq.query()))
}

pub(super) fn destroy(
    function: &mut Function,
    request: Request<DestroyEqIn>,
) -> Result<ReplyHeader> {
    function.path.events.queues.remove(request.eq_number())?;
    Ok(ReplyHeader::default())
}
