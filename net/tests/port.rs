//! A card's port: what it lets through, what it counts, and how pause frames stop it.

#![allow(clippy::restriction, clippy::pedantic)]

mod common;

use common::*;
use cxemu_counters::Counters;
use cxemu_net::*;

/// A quantum of 512 bits lasts a microsecond at this rate.
const RATE_MBPS: u32 = 512;

fn port_up() -> (Port, Counters) {
    let (mut port, mut counters) = (Port::new(RATE_MBPS), Counters::default());
    port.set_link(true, &mut counters);
    (port, counters)
}

/// A MAC control frame, from its opcode on, as IEEE 802.3 annexes 31B and 31D lay it out.
fn control(fields: &str) -> Vec<u8> {
    let text = format!("0180c2000001 020000000001 8808 {fields}").replace(' ', "");
    let mut frame = hex::decode(text).unwrap();
    frame.resize(60, 0);
    frame
}

#[track_caller]
fn assert_counts(counters: &Counters, expected: &[(&str, u64)]) {
    for &(name, value) in expected {
        assert_eq!(counters.value(name).unwrap(), value, "{name}");
    }
}

#[test]
fn the_mtu_counts_the_fcs_in_both_directions() {
    let (mut port, mut counters) = port_up();
    port.set_mtu(1086);
    for (payload, fits) in [(1024, true), (1028, false)] {
        let data = vec![0; 3 * payload];
        let packets = train(header(1, 2), 3, &data);
        assert_eq!(port.send(&packets, &mut counters), fits);
        assert_eq!(port.receive(Time(0), &packets, &mut counters), fits);
    }
    let broadcast = frame(mac(1), Mac::BROADCAST, 60);
    assert!(port.receive(Time(0), &Packet::Frame(&broadcast), &mut counters));
    assert!(!port.receive(Time(0), &Packet::Frame(&broadcast[..59]), &mut counters));
    assert_counts(
        &counters,
        &[
            ("tx_bytes_phy", 3 * 1086),
            ("tx_errors_phy", 3),
            ("rx_bytes_phy", 3 * 1086 + 64),
            ("rx_oversize_pkts_phy", 3),
            ("rx_undersize_pkts_phy", 1),
            ("rx_broadcast_phy", 1),
        ],
    );
}

#[test]
fn a_link_that_is_down_carries_nothing_and_forgets_its_pause() {
    let (mut port, mut counters) = port_up();
    port.receive(Time(0), &Packet::Frame(&control("0001 ffff")), &mut counters);
    port.set_link(false, &mut counters);
    port.set_link(false, &mut counters);
    let packets = train(header(1, 2), 2, &[0; 8]);
    assert!(!port.send(&packets, &mut counters));
    assert!(!port.receive(Time(0), &packets, &mut counters));
    assert_eq!(port.paused(Time(0)), 0);
    assert_counts(
        &counters,
        &[("link_down_events_phy", 1), ("tx_discards_phy", 2), ("rx_packets_phy", 1)],
    );
}

#[test]
fn a_global_pause_stops_every_priority_until_it_runs_out() {
    let (mut port, mut counters) = port_up();
    let frame = control("0001 0064");
    assert_eq!(frame, Pause::Global(Quanta(100)).frame(mac(1)));
    assert!(!port.receive(micros(10), &Packet::Frame(&frame), &mut counters));
    assert_eq!((port.paused(micros(109)), port.resume_at(micros(109))), (0xff, micros(110)));
    assert_eq!((port.paused(micros(110)), port.resume_at(micros(110))), (0, Time::NEVER));
    port.count_paused_time(micros(50), &mut counters);
    assert_counts(&counters, &[("rx_prio0_pause_duration", 40), ("rx_prio0_pause_transition", 0)]);
    port.count_paused_time(micros(500), &mut counters);
    assert_counts(&counters, &[("rx_prio0_pause_duration", 100), ("rx_prio0_pause_transition", 1)]);

    port.pause.global_rx = false;
    port.receive(micros(600), &Packet::Frame(&frame), &mut counters);
    assert_eq!(port.paused(micros(600)), 0);
    assert_counts(&counters, &[("rx_pause_ctrl_phy", 2), ("rx_prio0_pause", 1)]);
}

#[test]
fn pfc_stops_the_priorities_that_it_names_and_the_port_enables() {
    let (mut port, mut counters) = port_up();
    port.pause.pfc_rx = 0b1011;
    let stop = control("0101 000e 0064 00c8 0064 0064");
    let mut times = [None; 8];
    times[3] = Some(Quanta::RESUME);
    let resume = control("0101 0008");
    assert_eq!(resume, Pause::Priorities(times).frame(mac(1)));

    port.receive(micros(0), &Packet::Frame(&stop), &mut counters);
    port.receive(micros(80), &Packet::Frame(&stop), &mut counters);
    assert_eq!((port.paused(micros(120)), port.resume_at(micros(120))), (0b1010, micros(180)));
    port.receive(micros(130), &Packet::Frame(&resume), &mut counters);
    assert_eq!((port.paused(micros(130)), port.resume_at(micros(130))), (0b0010, micros(280)));
    assert_counts(
        &counters,
        &[
            ("rx_pause_ctrl_phy", 3),
            ("rx_prio3_pause", 3),
            ("rx_prio3_pause_duration", 130),
            ("rx_prio3_pause_transition", 1),
            ("rx_prio1_pause_transition", 0),
            ("rx_prio2_pause", 0),
        ],
    );
}

#[test]
fn other_control_frames_are_counted_and_go_no_further() {
    let (mut port, mut counters) = port_up();
    assert!(!port.receive(Time(0), &Packet::Frame(&control("0002 ffff")), &mut counters));
    assert_eq!(port.paused(Time(0)), 0);
    assert_counts(&counters, &[("rx_unsupported_op_phy", 1), ("rx_pause_ctrl_phy", 0)]);
}
