//! Q counter sets, flow counters, and the queries of the function's own counters.

use cxemu_counters::{FlowCounterError, Reply, SetError, SetRef};
use cxemu_ifc::*;

use crate::capabilities::{FLOW_COUNTER_BULK_UNIT, LOG_FLOW_COUNTER_BULK};
use crate::error::{CommandError, Result, require};
use crate::request::{Request, WithTail};
use crate::{Caller, Function};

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

/// The set that a queue of context `uid` names, where zero is none.
pub(super) fn named_set(function: &Function, id: CounterSetId, uid: u16) -> Result<SetRef> {
    function.path.counters.sets.named_by_queue(id, uid).or(Err(CommandError::BAD_REFERENCE))
}

pub(super) fn alloc_set(
    function: &mut Function,
    request: Request<AllocQCounterIn>,
) -> Result<AllocQCounterOut> {
    let id = function.path.counters.sets.allocate(request.uid)?;
    Ok(AllocQCounterOut::default().with_counter_set_id(id))
}

pub(super) fn query_set(
    caller: &mut Caller,
    request: Request<QueryQCounterIn>,
) -> Result<QueryQCounterOut> {
    let represents = caller.managed().is_some_and(|eswitch| eswitch.representor_counters);
    require(!request.other_vport() || represents, CommandError::NO_SUCH_PORT)?;
    let function = caller.subject(request.other_vport(), request.vport_number())?;
    let counters = &mut function.path.counters;
    if request.aggregate() {
        require(represents && !request.clear(), CommandError::UNSUPPORTED)?;
        return Ok(counters.report_all_sets());
    }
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
    caller: &mut Caller,
    request: Request<QueryVportCounterIn>,
) -> Result<QueryVportCounterOut> {
    let function = caller.subject(request.other_vport(), request.vport_number())?;
    Ok(report(function, Reply::Vport, request.clear()))
}

pub(super) fn query_vnic(
    caller: &mut Caller,
    request: Request<QueryVnicEnvIn>,
) -> Result<QueryVnicEnvOut> {
    let function = caller.subject(request.other_vport(), request.vport_number())?;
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

#[cfg(test)]
mod tests {
    use cxemu_counters::QCounter;
    use cxemu_net::Time;

    use super::*;
    use crate::{Card, CardSettings};

    fn card() -> Card {
        Card::new(&CardSettings {
            index: 0,
            ports: crate::Ports::One,
            q_counter_sets: 1,
            line_rate_mbps: 200_000,
            pause: Default::default(),
            eswitch: None,
            timeouts: Default::default(),
        })
    }

    fn request<I>(input: I) -> Request<'static, I> {
        Request { input, tail: &[], op_mod: 0, uid: 0, output_len: 256, now: Time::default() }
    }

    fn status<T>(result: Result<T>) -> Option<Status> {
        result.err().map(|error| error.status)
    }

    #[test]
    fn a_set_is_read_cleared_and_freed() {
        let mut card = card();
        let function = &mut card.caller(0);
        let id = alloc_set(function, request(Default::default())).unwrap().counter_set_id();
        let refused = alloc_set(function, request(Default::default()));
        assert_eq!(status(refused), Some(Status::LIMITS_EXCEEDED));
        let sets = &mut function.path.counters.sets;
        sets.add(sets.reference(id).unwrap(), QCounter::RxReadRequests, 1);

        let query = QueryQCounterIn::default().with_counter_set_id(id);
        let reads = [false, true, false].map(|clear| {
            query_set(function, request(query.with_clear(clear))).unwrap().rx_read_requests()
        });
        assert_eq!(reads, [1, 1, 0]);

        dealloc_set(function, request(DeallocQCounterIn::default().with_counter_set_id(id)))
            .unwrap();
        assert_eq!(status(query_set(function, request(query))), Some(Status::BAD_RESOURCE_STATE));
    }

    #[test]
    fn a_bulk_query_spans_ids_that_are_not_allocated() {
        let mut card = card();
        let function = &mut card.caller(0);
        let id = alloc_flow(function, request(Default::default())).unwrap().flow_counter_id();
        function.path.counters.flows.add(id, 2, 0x100);
        let query = QueryFlowCounterIn::default().with_num_of_counters(4).with_clear(true);
        let mut expected = [0; 64];
        (expected[16 + 7], expected[16 + 14]) = (2, 1);
        assert_eq!(query_flow(function, request(query)).unwrap().1, expected);
        assert_eq!(query_flow(function, request(query)).unwrap().1, [0; 64]);
    }

    #[test]
    fn bad_flow_counter_commands_are_refused() {
        let mut card = card();
        let function = &mut card.caller(0);
        for (log_len, units) in [(0, 3), (16, 0), (31, 0), (1, 1)] {
            let input = AllocFlowCounterIn::default()
                .with_flow_counter_bulk_log_size(log_len)
                .with_flow_counter_bulk(units);
            assert_eq!(status(alloc_flow(function, request(input))), Some(Status::BAD_PARAMETER));
        }
        for (first, len, expected) in [
            (1, 0, Status::BAD_RESOURCE_STATE),
            (1, 4, Status::BAD_PARAMETER),
            (0, 0x8004, Status::BAD_PARAMETER),
            (0xffff_fffc, 8, Status::BAD_PARAMETER),
            (0, 16, Status::BAD_OUTPUT_LENGTH),
        ] {
            let input = QueryFlowCounterIn::default()
                .with_flow_counter_id(FlowCounterId(first))
                .with_num_of_counters(len);
            assert_eq!(
                status(query_flow(function, request(input))),
                Some(expected),
                "{first} {len}"
            );
        }
    }
}
