//! Q counter sets, flow counters, and the queries of the function's own counters.

use cxemu_counters::{FlowCounterError, Reply, SetError};
use cxemu_ifc::*;

use crate::Function;
use crate::capabilities::{FLOW_COUNTER_BULK_UNIT, LOG_FLOW_COUNTER_BULK};
use crate::error::{CommandError, Result, require};
use crate::request::{Request, WithTail};

impl From<SetError> for CommandError {
    fn from(error: SetError) -> Self {
        match error {
            SetError::Exhausted => Self::EXHAUSTED,
            SetError::NotAllocated => Self::NO_SUCH_OBJECT,
            SetError::NotOwner => Self::BAD_REFERENCE,
        }
    }
}

impl From<FlowCounterError> for CommandError {
    fn from(error: FlowCounterError) -> Self {
        match error {
            FlowCounterError::BadSize => Self::UNSUPPORTED,
            FlowCounterError::Exhausted => Self::EXHAUSTED,
            FlowCounterError::NotAllocated => Self::NO_SUCH_OBJECT,
            FlowCounterError::InUse => Self::IN_USE,
        }
    }
}

pub(super) fn alloc_set(
    function: &mut Function,
    request: Request<AllocQCounterIn>,
) -> Result<AllocQCounterOut> {
    let id = function.path.counters.sets.allocate(request.uid)?;
    Ok(AllocQCounterOut::default().with_counter_set_id(id))
}

pub(super) fn query_set(
    function: &mut Function,
    request: Request<QueryQCounterIn>,
) -> Result<QueryQCounterOut> {
    require(!request.other_vport(), CommandError::NO_SUCH_PORT)?;
    require(!request.aggregate(), CommandError::UNSUPPORTED)?;
    let counters = &mut function.path.counters;
    let set = counters.sets.reference_for(request.counter_set_id(), request.uid)?;
    let out = counters.report_set(set);
    if request.clear() {
        counters.sets.clear(set);
    }
    Ok(out)
}

pub(super) fn dealloc_set(
    function: &mut Function,
    request: Request<DeallocQCounterIn>,
) -> Result<ReplyHeader> {
    function.path.counters.sets.free(request.counter_set_id(), request.uid)?;
    Ok(ReplyHeader::default())
}

fn report<O: Layout>(function: &mut Function, reply: Reply, clear: bool) -> O {
    let mut out = O::default();
    function.path.counters.report(reply, 0, clear, out.as_mut_bytes());
    out
}

pub(super) fn query_vport(
    function: &mut Function,
    request: Request<QueryVportCounterIn>,
) -> Result<QueryVportCounterOut> {
    require(!request.other_vport(), CommandError::NO_SUCH_PORT)?;
    Ok(report(function, Reply::Vport, request.clear()))
}

pub(super) fn query_vnic(
    function: &mut Function,
    request: Request<QueryVnicEnvIn>,
) -> Result<QueryVnicEnvOut> {
    require(!request.other_vport(), CommandError::NO_SUCH_PORT)?;
    Ok(report(function, Reply::VnicEnv, false))
}

pub(super) fn query_congestion(
    function: &mut Function,
    request: Request<QueryCongStatisticsIn>,
) -> Result<QueryCongStatisticsOut> {
    Ok(report(function, Reply::Congestion, request.clear()))
}

pub(super) fn alloc_flow(
    function: &mut Function,
    request: Request<AllocFlowCounterIn>,
) -> Result<AllocFlowCounterOut> {
    let len = match (request.flow_counter_bulk_log_size(), request.flow_counter_bulk()) {
        (log_len, 0) => 1 << log_len,
        (0, units) => FLOW_COUNTER_BULK_UNIT * u32::from(units),
        _ => return Err(CommandError::UNSUPPORTED),
    };
    require(len <= 1 << LOG_FLOW_COUNTER_BULK, CommandError::OUT_OF_RANGE)?;
    let first = function.path.counters.flows.allocate(len)?;
    Ok(AllocFlowCounterOut::default().with_flow_counter_id(first))
}

pub(super) fn query_flow(
    function: &mut Function,
    request: Request<QueryFlowCounterIn>,
) -> Result<WithTail<QueryFlowCounterOut>> {
    let flows = &mut function.path.counters.flows;
    let (first, len) = (request.flow_counter_id(), request.num_of_counters().max(1));
    if request.num_of_counters() == 0 {
        require(flows.contains(first), CommandError::NO_SUCH_OBJECT)?;
    } else {
        // The driver reads whole runs of ids, whether or not each is allocated.
        require(first.0.is_multiple_of(4), CommandError::UNSUPPORTED)?;
        require(len <= 1 << LOG_FLOW_COUNTER_BULK, CommandError::OUT_OF_RANGE)?;
    }
    let end = first.0.checked_add(len.into()).ok_or(CommandError::OUT_OF_RANGE)?;
    let needed = QueryFlowCounterOut::SIZE + usize::from(len) * TrafficCounter::SIZE;
    require(request.output_len >= needed, CommandError::SHORT_OUTPUT)?;
    let statistics = (first.0..end).map(FlowCounterId).flat_map(|id| {
        let tally = flows.tally(id);
        if request.clear() {
            flows.clear(id);
        }
        TrafficCounter::default().with_packets(tally.packets).with_octets(tally.bytes).0
    });
    Ok(WithTail(QueryFlowCounterOut::default(), statistics.collect()))
}

pub(super) fn dealloc_flow(
    function: &mut Function,
    request: Request<DeallocFlowCounterIn>,
) -> Result<ReplyHeader> {
    function.path.counters.flows.free(request.flow_counter_id())?;
    Ok(ReplyHeader::default())
}
