//! Q counter sets and flow counters: ids, owners, wrap, and the totals that the kernel shows.

#![allow(clippy::restriction, clippy::pedantic)]

use cxemu_counters::QCounter::{OutOfBuffer, RxWriteRequests};
use cxemu_counters::SHARED_UID;
use cxemu_counters::{Counters, FlowCounterError, NameError, SetError, SetRef, SetRole, Tally};
use cxemu_ifc::{CounterSetId, FlowCounterId};
use proptest::prelude::*;

fn set_for(counters: &mut Counters, uid: u16, role: SetRole) -> SetRef {
    let id = counters.sets.allocate(uid).unwrap();
    let set = counters.sets.reference(id).unwrap();
    counters.sets.note_role(set, role);
    set
}

#[test]
fn set_ids_run_from_one_to_the_limit() {
    for (limit, last) in [(0, 0), (3, 3), (128, 128), (1000, 255)] {
        let mut counters = Counters::new(limit);
        for id in 1..=last {
            assert_eq!(counters.sets.allocate(0), Ok(CounterSetId(id)));
        }
        assert_eq!(counters.sets.allocate(0), Err(SetError::Exhausted));
        assert_eq!(counters.sets.reference(CounterSetId(0)), None);
        assert_eq!(counters.sets.reference(CounterSetId(257)), None);
    }
}

#[test]
fn a_reused_id_starts_at_zero_and_gets_nothing_from_its_former_qps() {
    let mut counters = Counters::default();
    let old = set_for(&mut counters, 0, SetRole::Rdma);
    counters.sets.add(old, RxWriteRequests, 1);
    counters.sets.free(old.id(), 0).unwrap();
    assert_eq!(counters.sets.free(old.id(), 0), Err(SetError::NotAllocated));

    let new = set_for(&mut counters, 0, SetRole::Rdma);
    counters.sets.add(old, RxWriteRequests, 1);
    counters.sets.add(SetRef::default(), RxWriteRequests, 1);
    assert_eq!((new.id(), counters.value("rx_write_requests")), (old.id(), Ok(0)));

    counters.release_all();
    let newest = set_for(&mut counters, 0, SetRole::Rdma);
    counters.sets.add(new, RxWriteRequests, 1);
    assert_eq!((newest.id(), counters.value("rx_write_requests")), (old.id(), Ok(0)));
}

#[test]
fn a_user_context_reaches_only_its_own_and_shared_sets() {
    let mut counters = Counters::default();
    let [kernel, shared, own] = [0, SHARED_UID, 7].map(|uid| counters.sets.allocate(uid).unwrap());
    let reaches =
        |uid| [kernel, shared, own].map(|id| counters.sets.reference_for(id, uid).is_ok());
    assert_eq!(reaches(0), [true, true, true]);
    assert_eq!(reaches(7), [false, true, true]);
    assert_eq!(reaches(8), [false, true, false]);
    assert_eq!(counters.sets.free(shared, 7), Err(SetError::NotOwner));
    assert_eq!(counters.sets.free(own, 7), Ok(()));
    assert_eq!(counters.sets.free(shared, 0), Ok(()));
}

#[test]
fn the_port_total_is_default_plus_bound_plus_freed_sets() {
    let mut counters = Counters::default();
    let roles = [SetRole::Ethernet, SetRole::DropQueue, SetRole::Rdma];
    let [channels, drop_queue, default] = roles.map(|role| set_for(&mut counters, 0, role));
    let [bound, private] = [SHARED_UID, 7].map(|uid| set_for(&mut counters, uid, SetRole::Rdma));
    for (set, count) in [(channels, 1), (drop_queue, 2), (default, 4), (bound, 8), (private, 16)] {
        assert!((0..count).all(|_| counters.sets.add(set, OutOfBuffer, 1)));
    }
    let shown = |counters: &Counters| {
        ["rx_out_of_buffer", "rx_if_down_packets", "out_of_buffer"]
            .map(|name| counters.value(name).unwrap())
    };
    assert_eq!(shown(&counters), [1, 2, 12]);
    counters.sets.free(bound.id(), 0).unwrap();
    counters.sets.free(private.id(), 0).unwrap();
    assert_eq!(shown(&counters), [1, 2, 12]);

    counters.preset("out_of_buffer", u32::MAX.into()).unwrap();
    assert_eq!(shown(&counters), [1, 2, (1 << 32) + 7]);
    counters.sets.add(default, OutOfBuffer, 1);
    assert_eq!(shown(&counters), [1, 2, 8]);

    // Unloading the RDMA driver frees its default set and forgets the freed ones.
    counters.sets.free(default.id(), 0).unwrap();
    assert_eq!(shown(&counters), [1, 2, 0]);
}

#[test]
fn a_plain_preset_goes_to_the_default_set_even_if_a_bound_one_has_a_lower_id() {
    let mut counters = Counters::default();
    let first = counters.sets.allocate(0).unwrap();
    set_for(&mut counters, 0, SetRole::Rdma);
    counters.sets.free(first, 0).unwrap();
    set_for(&mut counters, SHARED_UID, SetRole::Rdma);
    counters.preset("RX_Write_Requests", 5).unwrap();
    counters.preset("q_counter.1.rx_write_requests", 30).unwrap();
    assert_eq!(counters.value("q_counter.2.rx_write_requests"), Ok(5));
    assert_eq!(counters.value("rx_write_requests"), Ok(35));
}

#[test]
fn a_bad_preset_names_its_cause_and_changes_nothing() {
    let mut counters = Counters::default();
    assert!(matches!(counters.preset("rx_write_requests", 1), Err(NameError::NoSet(_))));
    set_for(&mut counters, 0, SetRole::Rdma);
    let before = counters.snapshot();
    for (name, value, cause) in [
        ("rx_write_requests", 1 << 32, "at most 4294967295"),
        ("q_counter.1.rx_write_requests", 1 << 32, "at most 4294967295"),
        ("link_downed", 256, "at most 255"),
        ("port_xmit_data", 1 << 62, "at most 4611686018427387903"),
        ("q_counter.2.rx_write_requests", 0, "q_counter.2 is not allocated"),
        ("flow_counter.9.bytes", 0, "flow_counter.9 is not allocated"),
        ("q_counter.1.np_cnp_sent", 0, "no counter is named"),
        ("rx_prio8_bytes", 0, "no counter is named"),
        ("", 0, "no counter is named"),
        ("cc_rx_ce_pkts", 0, "flow_counter.ID"),
        ("module_unplug", 0, "counted by the driver"),
    ] {
        let message = counters.preset(name, value).unwrap_err().to_string();
        assert!(message.contains(cause), "{name}: {message}");
    }
    assert_eq!(counters.snapshot(), before);
}

#[test]
fn a_flow_counter_is_freed_only_whole_and_unused() {
    let mut flows = Counters::default().flows;
    let first = flows.allocate(128).unwrap();
    let [last, beyond] = [127, 128].map(|offset| FlowCounterId(first.0 + offset));
    flows.add(last, 2, 120);
    flows.add(beyond, 1, 60);
    assert_eq!(flows.tally(last), Tally { packets: 2, bytes: 120 });
    assert_eq!(flows.tally(beyond), Tally::default());

    flows.hold(last);
    assert_eq!(flows.free(first), Err(FlowCounterError::InUse));
    flows.release(last);
    assert_eq!(flows.free(last), Err(FlowCounterError::NotAllocated));
    assert_eq!(flows.free(first), Ok(()));
    assert_eq!(flows.allocate(128), Ok(first));
    assert_eq!(flows.tally(last), Tally::default());
}

#[test]
fn flow_counters_run_out() {
    let mut flows = Counters::default().flows;
    assert_eq!(flows.allocate(0), Err(FlowCounterError::BadSize));
    assert_eq!(flows.allocate(384), Err(FlowCounterError::BadSize));
    assert_eq!(flows.allocate(1 << 31), Err(FlowCounterError::Exhausted));
    flows.allocate(1 << 23).unwrap();
    assert_eq!(flows.allocate(2), Err(FlowCounterError::Exhausted));
    assert_eq!(std::iter::from_fn(|| flows.allocate(1).ok()).count(), 65_535);
    flows.free(FlowCounterId(77)).unwrap();
    assert_eq!(flows.allocate(1), Ok(FlowCounterId(77)));
}

#[test]
fn a_snapshot_lists_the_flow_counters_that_are_single_or_have_counted() {
    let mut counters = Counters::default();
    counters.flows.allocate(1).unwrap();
    let member = counters.flows.allocate(1024).unwrap().0 + 5;
    let packets = format!("flow_counter.{member}.packets");
    counters.preset(&packets, u64::MAX).unwrap();
    counters.flows.add(FlowCounterId(member), 3, 180);
    let mut listed = counters.snapshot();
    listed.retain(|(name, _)| name.starts_with("flow_counter."));
    let bytes = format!("flow_counter.{member}.bytes");
    let single = ["packets", "bytes"].map(|unit| (format!("flow_counter.1.{unit}"), 0));
    assert_eq!(listed, [single, [(packets, 2), (bytes, 180)]].concat());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn flow_counter_allocations_are_aligned_and_never_overlap(
        steps in prop::collection::vec((0..12u32, any::<Option<prop::sample::Index>>()), 1..60),
    ) {
        let mut flows = Counters::default().flows;
        let mut live: Vec<std::ops::Range<u32>> = Vec::new();
        for (log_len, freed) in steps {
            let len = 1 << log_len;
            let first = flows.allocate(len).unwrap().0;
            prop_assert!(first != 0 && first.is_multiple_of(len));
            prop_assert!(live.iter().all(|ids| ids.end <= first || first + len <= ids.start));
            live.push(first..first + len);
            if let Some(freed) = freed {
                let ids = live.swap_remove(freed.index(live.len()));
                flows.free(FlowCounterId(ids.start)).unwrap();
                prop_assert!(!flows.contains(FlowCounterId(ids.end - 1)));
            }
        }
    }
}
