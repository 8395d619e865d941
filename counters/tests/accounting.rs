//! What traffic does to the named counters, and where the replies carry them.

#![allow(clippy::restriction, clippy::pedantic)]

use cxemu_counters::table::{Source, Trigger, entries};
use cxemu_counters::{Cast, Counter, Counters, Frames, Reply, SetRole};
use cxemu_ifc::PortCounterGroup as Group;
use proptest::prelude::*;
use std::collections::BTreeSet;
use std::time::Duration;
use strum::VariantArray;

const CASTS: [Cast; 3] = [Cast::Unicast, Cast::Multicast, Cast::Broadcast];

fn unicast(count: u32, len: usize, rdma: bool) -> Frames {
    Frames { count, len, cast: Cast::Unicast, priority: 0, rdma }
}

fn send(counters: &mut Counters, frames: Frames) {
    counters.vport_sent(frames);
    counters.port_sent(frames);
}

fn receive(counters: &mut Counters, frames: Frames) {
    counters.port_received(frames);
    counters.vport_received(frames);
}

fn value(counters: &Counters, name: &str) -> u64 {
    counters.value(name).unwrap()
}

/// The sum of the counters whose names start and end so.
fn total(counters: &Counters, start: &str, end: &str) -> u64 {
    let matches = |name: &str| name.starts_with(start) && name.ends_with(end);
    counters.snapshot().iter().filter(|(name, _)| matches(name)).map(|(_, value)| value).sum()
}

fn moved(counters: &Counters) -> BTreeSet<String> {
    counters.snapshot().into_iter().filter(|&(_, value)| value != 0).map(|(name, _)| name).collect()
}

/// The big-endian number at `offset` in a reply.
fn reported(
    counters: &mut Counters,
    reply: Reply,
    priority: u8,
    clear: bool,
    offset: usize,
) -> u64 {
    let mut out = [0; 0x210];
    counters.report(reply, priority, clear, &mut out);
    u64::from_be_bytes(out[offset..][..8].try_into().unwrap())
}

#[test]
fn five_thousand_writes_of_64_kib() {
    // Each packet has 58 bytes of headers and ICRC, and the first of a message 16 more.
    let mut counters = Counters::default();
    send(&mut counters, unicast(5_000, 4096 + 58 + 16, true));
    send(&mut counters, unicast(75_000, 4096 + 58, true));
    assert_eq!(value(&counters, "port_xmit_packets"), 80_000);
    assert_eq!(value(&counters, "port_xmit_data"), 83_100_000);
    assert_eq!(value(&counters, "tx_vport_rdma_unicast_bytes"), 332_400_000);
    assert_eq!(value(&counters, "tx_bytes_phy"), 332_720_000);
    assert_eq!(value(&counters, "tx_vport_unicast_packets"), 0);
}

#[test]
fn port_data_rounds_down_as_on_a_real_card() {
    let mut counters = Counters::default();
    counters.preset("tx_vport_rdma_unicast_bytes", 347_569_976_614).unwrap();
    assert_eq!(value(&counters, "port_xmit_data"), 86_892_494_153);
}

#[test]
fn each_length_falls_in_the_bin_that_names_it() {
    let bins = entries().iter().filter_map(|entry| {
        let range = entry.name.strip_prefix("rx_")?.strip_suffix("_bytes_phy")?;
        let (low, high) = range.split_once("_to_").unwrap_or((range, range));
        Some((&entry.name, [low, high].map(|len| len.parse::<usize>().unwrap())))
    });
    assert_eq!(bins.clone().count(), 10);
    for (name, ends) in bins {
        let mut counters = Counters::default();
        ends.into_iter().for_each(|len| counters.port_received(unicast(1, len - 4, false)));
        assert_eq!(value(&counters, name), 2, "{name}");
    }
}

#[test]
fn a_damaged_frame_counts_only_as_errors() {
    let mut counters = Counters::default();
    counters.add(Counter::RxCrcErrorsPhy, 1);
    let expected = "port_rcv_errors rx_crc_errors_phy rx_pcs_symbol_err_phy rx_symbol_err_phy \
                    symbol_error";
    assert_eq!(moved(&counters), expected.split(' ').map(String::from).collect());
}

#[test]
fn the_table_says_truly_which_counters_can_move() {
    let mut counters = Counters::default();
    Counter::VARIANTS.iter().for_each(|&counter| counters.add(counter, 1));
    counters.pause_received(0xff);
    for priority in 0..8 {
        counters.paused(priority, Duration::from_micros(1), true);
        for (index, len) in (60..9000).enumerate() {
            let frames = Frames { count: 1, len, cast: CASTS[index % 3], priority, rdma: len > 99 };
            send(&mut counters, frames);
            receive(&mut counters, frames);
            counters.vport_looped(frames);
        }
    }
    let moved = moved(&counters);
    for entry in entries() {
        if matches!(entry.row.source, Source::Field { .. } | Source::Sum { .. }) {
            let can_move = matches!(entry.row.trigger, Trigger::By(_));
            assert_eq!(moved.contains(&entry.name), can_move, "{}", entry.name);
        }
    }
}

#[test]
fn every_listed_counter_has_a_name_of_its_own_and_can_be_preset() {
    let mut counters = Counters::default();
    for role in [SetRole::Ethernet, SetRole::DropQueue, SetRole::Rdma] {
        let id = counters.sets.allocate(0).unwrap();
        counters.sets.note_role(counters.sets.reference(id).unwrap(), role);
    }
    receive(&mut counters, Frames { cast: Cast::Multicast, ..unicast(99, 999, true) });
    let names: Vec<_> = counters.snapshot().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names.iter().collect::<BTreeSet<_>>().len(), names.len());
    for name in names {
        let mut counters = counters.clone();
        counters.preset(&name, 13).unwrap();
        assert_eq!(value(&counters, &name), 13, "{name}");
    }
}

#[test]
fn counters_wrap_at_their_width_but_infiniband_error_counters_stop() {
    let mut counters = Counters::default();
    counters.preset("link_down_events_phy", u32::MAX.into()).unwrap();
    counters.preset("link_downed", 254).unwrap();
    counters.preset("np_cnp_sent", u64::MAX).unwrap();
    counters.add(Counter::LinkDownEventsPhy, 3);
    counters.add(Counter::NpCnpSent, 3);
    let names = ["link_down_events_phy", "link_downed", "np_cnp_sent"];
    assert_eq!(names.map(|name| value(&counters, name)), [2, 255, 2]);
}

#[test]
fn replies_carry_counters_where_the_driver_reads_them() {
    let mut counters = Counters::default();
    let id = counters.sets.allocate(0).unwrap();
    let set = counters.sets.reference(id).unwrap();
    for (name, offset) in [
        ("rx_write_requests", 0x10),
        ("out_of_buffer", 0x30),
        ("local_ack_timeout_err", 0x60),
        ("req_rnr_retries_exceeded", 0x70),
        ("req_cqe_flush_error", 0xc0),
        ("roce_slow_restart_trans", 0xd8),
    ] {
        counters.sets.clear(set);
        counters.preset(&format!("q_counter.1.{name}"), 0x0102_0304).unwrap();
        let mut expected = [0; 256];
        expected[offset..][..4].copy_from_slice(&[1, 2, 3, 4]);
        assert_eq!(counters.report_set(set).0, expected, "{name}");
    }
    for (name, reply, priority, offset) in [
        ("rp_cnp_handled", Reply::Congestion, 0, 0x20),
        ("np_cnp_sent", Reply::Congestion, 0, 0x5c),
        ("tx_vport_rdma_unicast_bytes", Reply::Vport, 0, 0x48),
        ("rx_packets_phy", Reply::Port(Group::IEEE_802_3), 3, 0x8),
        ("rx_prio5_bytes", Reply::Port(Group::PER_PRIORITY), 5, 0),
    ] {
        counters.preset(name, 0x1_0000_0002).unwrap();
        assert_eq!(
            reported(&mut counters, reply, priority, false, offset),
            0x1_0000_0002,
            "{name}"
        );
    }
}

#[test]
fn clearing_returns_the_old_values_and_touches_one_reply() {
    let mut counters = Counters::default();
    let on = |priority| Frames { priority, ..unicast(1, 96, false) };
    [on(2), on(3)].into_iter().for_each(|frames| receive(&mut counters, frames));
    assert_eq!(reported(&mut counters, Reply::Port(Group::PER_PRIORITY), 3, true, 0), 100);
    let names = ["rx_prio2_bytes", "rx_prio3_bytes", "rx_bytes_phy", "rx_vport_unicast_bytes"];
    assert_eq!(names.map(|name| value(&counters, name)), [100, 0, 200, 200]);
    receive(&mut counters, on(3));
    assert_eq!(names.map(|name| value(&counters, name)), [100, 100, 300, 300]);
}

fn frames() -> impl Strategy<Value = Frames> {
    (1..1000u32, 60..10_000usize, prop::sample::select(&CASTS), 0..8u8, any::<bool>())
        .prop_map(|(count, len, cast, priority, rdma)| Frames { count, len, cast, priority, rdma })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_identities_of_real_cards_hold(
        runs in prop::collection::vec(frames(), 0..40),
        pauses in 0..5u64,
    ) {
        let mut counters = Counters::default();
        for &frames in &runs {
            send(&mut counters, frames);
            receive(&mut counters, frames);
        }
        (0..pauses).for_each(|_| counters.pause_received(0b1001));
        let count: u64 = runs.iter().map(|run| u64::from(run.count)).sum();
        let bytes: u64 = runs.iter().map(|run| u64::from(run.count) * run.len as u64).sum();
        let value = |name| value(&counters, name);
        let total = |start, end| total(&counters, start, end);

        prop_assert_eq!(total("tx_vport_", "_bytes"), bytes);
        prop_assert_eq!(value("tx_bytes_phy"), bytes + 4 * count);
        prop_assert_eq!(total("tx_prio", "_bytes"), bytes + 4 * count);
        prop_assert_eq!(value("tx_packets_phy"), count);

        prop_assert_eq!(total("rx_vport_", "_packets"), count);
        prop_assert_eq!(total("rx_prio", "_packets"), count);
        prop_assert_eq!(value("rx_packets_phy"), count + pauses);
        prop_assert_eq!(value("rx_bytes_phy"), bytes + 4 * count + 64 * pauses);
        prop_assert_eq!(total("rx_prio", "_pause"), 2 * pauses);
        prop_assert_eq!(
            total("rx_vport_", "_bytes") + 4 * value("port_rcv_packets"),
            bytes + 4 * count
        );
        prop_assert_eq!(total("rx_", "_bytes_phy") - value("rx_bytes_phy"), count + pauses);
        prop_assert_eq!(value("port_rcv_data"), total("rx_vport_rdma", "_bytes") / 4);
    }
}
