//! The switch in virtual time, with real ports as its stations.

#![allow(clippy::restriction, clippy::pedantic)]

mod common;

use std::time::Duration;

use common::*;
use cxemu_counters::Counters;
use cxemu_net::*;
use cxemu_pcie::{DmaAddress, GuestMemory};
use proptest::prelude::*;

/// With headers, FCS, preamble and gap this makes 1,250 bytes: a microsecond at 10 Gb/s.
const DATA: [u8; 1168] = [0; _];
/// What such a frame takes in a queue.
const QUEUED: u64 = 1230;

struct Network {
    switch: Switch,
    ports: Vec<Port>,
    counters: Counters,
    now: Time,
    /// What each station's port let in.
    arrived: Vec<(Time, usize, OwnedPacket)>,
}

impl Network {
    /// Four stations that the switch has not heard from.
    fn new(settings: &str) -> Self {
        let settings: LinkSettings = toml::from_str(settings).unwrap();
        let mut counters = Counters::default();
        let mut port = Port::new(settings.rate_mbps().unwrap_or(100_000));
        port.set_link(true, &mut counters);
        port.pause.pfc_rx = 0xff;
        let switch = Switch::new(4, settings, 1);
        Self { switch, ports: vec![port; 4], counters, now: Time(0), arrived: Vec::new() }
    }

    /// At 100 us, idle, and knowing where station 0 is.
    fn at_10_gbps(settings: &str) -> Self {
        let mut network = Self::new(&format!("rate = '10 Gb/s'\n{settings}"));
        network.send(0, Packet::Frame(&frame(mac(0), mac(0), 60)));
        network.run_until(micros(100));
        network
    }

    fn step(&mut self, sent: Option<(usize, Packet)>) {
        let Self { switch, ports, counters, now, arrived } = self;
        let deliver = |to: PortId, packet: Packet| {
            if ports[to.0].receive(*now, &packet, counters) {
                arrived.push((*now, to.0, OwnedPacket::new(&packet).unwrap()));
            }
        };
        match sent {
            Some((from, packet)) => switch.send(*now, PortId(from), packet, deliver),
            None => switch.advance(*now, deliver),
        }
    }

    fn send(&mut self, from: usize, packet: Packet) {
        self.step(Some((from, packet)));
    }

    fn run_until(&mut self, end: Time) {
        while self.switch.next_deadline() <= end {
            self.now = self.switch.next_deadline();
            self.step(None);
        }
        self.now = end;
    }

    fn drain(&mut self) {
        self.run_until(self.now + Duration::from_secs(10));
        assert_eq!(self.switch.next_deadline(), Time::NEVER);
    }

    fn receivers(&mut self, from: usize, source: Mac, destination: Mac) -> Vec<usize> {
        self.send(from, Packet::Frame(&frame(source, destination, 60)));
        self.drain();
        let mut ports: Vec<_> = self.arrived.drain(..).map(|(_, to, _)| to).collect();
        ports.sort_unstable();
        ports
    }

    /// Stations 1 to 3 each send `frames` to station 0, as fast as their links and ports allow.
    fn incast(&mut self, frames: u32, change: impl Fn(&mut RoceHeader)) {
        let mut sent = [frames, 0, 0, 0];
        while sent != [frames; 4] {
            for (from, sent) in sent.iter_mut().enumerate().filter(|(_, sent)| **sent < frames) {
                let mut header = RoceHeader { psn: Psn::new(*sent), ..header(from, 0) };
                change(&mut header);
                let paused = self.ports[from].paused(self.now) >> header.route.priority & 1 != 0;
                if !paused && self.switch.ready_at(PortId(from)) <= self.now {
                    self.send(from, train(header, 1, &DATA));
                    *sent += 1;
                }
            }
            self.run_until(self.now + Duration::from_micros(1));
        }
        self.drain();
    }

    fn headers(&self) -> impl Iterator<Item = RoceHeader> {
        self.arrived.iter().map(|(_, _, owned)| match owned.packet() {
            Packet::Roce(train) => train.header,
            Packet::Frame(_) => panic!("a plain frame"),
        })
    }

    fn total(&self, of: impl Fn(&PortStatistics) -> u64) -> u64 {
        self.switch.statistics().iter().map(of).sum()
    }
}

#[test]
fn addresses_are_learned_and_the_rest_is_flooded() {
    for settings in ["", "rate = '1 Gb/s'"] {
        let mut network = Network::new(settings);
        let group = Mac([1, 0, 0x5e, 0, 0, 1]);
        assert_eq!(network.receivers(1, mac(1), mac(2)), [0, 2, 3]);
        assert_eq!(network.receivers(2, mac(2), mac(1)), [1]);
        assert_eq!(network.receivers(1, mac(1), mac(2)), [2]);
        assert_eq!(network.receivers(2, mac(2), Mac::BROADCAST), [0, 1, 3]);
        assert_eq!(network.receivers(1, mac(9), mac(1)), [0; 0], "never back to the source");
        assert_eq!(network.receivers(3, mac(1), mac(2)), [2]);
        assert_eq!(network.receivers(2, mac(2), mac(1)), [3], "the station moved");
        assert_eq!(network.receivers(3, group, mac(2)), [2]);
        assert_eq!(network.receivers(2, mac(2), group), [0, 1, 3], "groups are not learned");
    }
}

#[test]
fn a_full_table_forgets_and_learns_again() {
    let mut network = Network::new("");
    network.receivers(1, mac(1), mac(2));
    for station in 10..5000 {
        network.receivers(3, mac(station), mac(station));
    }
    assert_eq!(network.receivers(2, mac(2), mac(1)), [0, 1, 3]);
    assert_eq!(network.receivers(1, mac(1), mac(2)), [2]);
}

#[test]
fn an_unthrottled_link_hands_over_the_senders_own_bytes() {
    let mut switch = Switch::new(2, LinkSettings::default(), 0);
    let (data, mut seen) = ([0; 4096], Vec::new());
    switch.send(Time(5), PortId(0), train(header(0, 1), 4, &data), |to, packet| {
        if let Packet::Roce(Train { count, payload: Payload::Bytes(bytes), .. }) = packet {
            seen.push((to, count, bytes.as_ptr()));
        }
    });
    assert_eq!(seen, [(PortId(1), 4, data.as_ptr())]);
    assert!(switch.ready_at(PortId(0)) <= Time(5));
}

#[test]
fn a_frame_crosses_two_links() {
    let mut network = Network::at_10_gbps("delay = '5 us'");
    network.send(1, train(header(1, 0), 3, &DATA.repeat(3)));
    assert_eq!(network.switch.ready_at(PortId(1)), micros(103));
    network.drain();
    let times: Vec<_> = network.arrived.iter().map(|(time, ..)| *time).collect();
    assert_eq!(times, [112, 113, 114].map(micros));
    assert!(network.headers().map(|header| header.psn.number()).eq(0..3));
}

#[test]
fn a_full_queue_drops_what_the_link_cannot_carry_from_all_senders() {
    let mut network = Network::at_10_gbps(&format!("queue = {}", 100 * QUEUED));
    network.incast(3000, |_| {});
    // One frame leaves in each of 3,000 microseconds, and then those still queued.
    let statistics = network.switch.statistics()[0];
    assert!((3099..=3100).contains(&statistics.forwarded), "{statistics:?}");
    assert_eq!(statistics.dropped_queue_full, 9000 - statistics.forwarded);
    for from in 1..4 {
        let share = network.headers().filter(|each| each.route.source_mac == mac(from)).count();
        assert!((900..1170).contains(&share), "station {from} got {share} through");
    }
}

#[test]
fn a_higher_priority_passes_a_queue() {
    let mut network = Network::at_10_gbps("");
    network.incast(100, |header| {
        header.route.priority = if header.route.source_mac == mac(2) { 6 } else { 0 };
    });
    assert_eq!(network.headers().take(101).filter(|each| each.route.priority == 6).count(), 100);
}

#[test]
fn marks_follow_the_queue_length() {
    // The queue grows by two frames a microsecond to 2,000 and then shrinks by one, so 1.5
    // frames leave at each length: 1,500 above the maximum, and 750 on the slope, where the
    // average chance is 0.2.
    let (min, max) = (500 * QUEUED, 1000 * QUEUED);
    let settings =
        format!("queue = '4 MiB'\necn = {{ min = {min}, max = {max}, probability = 0.4 }}");
    let mut network = Network::at_10_gbps(&settings);
    network.incast(1000, |_| {});
    let marks: Vec<_> = network.headers().map(|header| header.route.is_marked()).collect();
    let count = marks.iter().filter(|&&marked| marked).count() as u64;
    assert_eq!(count, network.total(|port| port.marked));
    assert!((1610..1690).contains(&count), "{count} marks");
    assert!(!marks[..249].contains(&true) && !marks[2501..].contains(&true));
    assert!(!marks[502..1998].contains(&false));

    let mut network = Network::at_10_gbps(&settings);
    network.incast(1000, |header| header.route.traffic_class = 0);
    assert_eq!(network.total(|port| port.marked), 0);
    assert!(network.headers().all(|header| header.route.traffic_class == 0));
}

const PFC: &str = "queue = '64 KiB'\ndelay = '10 us'\npfc = { priorities = [3], xoff = '32 KiB' }";

#[test]
fn pfc_loses_nothing_and_keeps_the_link_full() {
    let mut network = Network::at_10_gbps(PFC);
    network.incast(2000, |header| header.route.priority = 3);
    for from in 1..4 {
        let own = network.headers().filter(|header| header.route.source_mac == mac(from));
        assert!(own.map(|header| header.psn.number()).eq(0..2000));
        assert!(network.switch.statistics()[from].pauses >= 2);
    }
    assert_eq!(network.switch.statistics()[0].pauses, 0);
    assert!(network.arrived.last().unwrap().0 < micros(100 + 6000 + 100));
}

#[test]
fn pfc_protects_only_its_priorities_and_stations_that_obey() {
    let mut network = Network::at_10_gbps(PFC);
    network.incast(2000, |header| header.route.priority = 2);
    assert!(network.total(|port| port.dropped_queue_full) > 3900);
    assert_eq!(network.total(|port| port.pauses), 0);

    let mut network = Network::at_10_gbps(PFC);
    network.ports[1].pause.pfc_rx = 0;
    network.incast(9000, |header| header.route.priority = 3);
    let dropped = network.switch.statistics().iter().map(|port| port.dropped_pause_ignored > 0);
    assert!(dropped.eq([false, true, false, false]));
}

#[test]
fn a_pause_is_renewed_for_as_long_as_the_queue_stands() {
    // Station 2 starves priority 3 for 20 ms. The longest pause is 3.4 ms at this rate.
    let mut network = Network::at_10_gbps(PFC);
    let (mut lossless, mut urgent) = (header(1, 0), header(2, 0));
    (lossless.route.priority, urgent.route.priority) = (3, 7);
    network.send(1, train(lossless, 100, &DATA.repeat(100)));
    for time in 100..20_100 {
        network.send(2, train(urgent, 1, &DATA));
        network.run_until(micros(time + 1));
        assert!(time < 200 || network.ports[1].paused(network.now) == 1 << 3, "at {time} us");
    }
    network.run_until(micros(20_300));
    assert_eq!(network.ports[1].paused(network.now), 0);
}

#[test]
fn a_station_cannot_make_the_switch_hold_more_than_its_bound() {
    let mut network = Network::at_10_gbps("");
    for _ in 0..1000 {
        network.send(1, train(header(1, 0), 1, &DATA));
    }
    // 512 KiB and one turn of 5,000 bytes is 423 frames, and one more is being sent.
    assert_eq!(network.switch.statistics()[1].dropped_overrun, 1000 - 424);

    let (memory, spans) = (GuestMemory::default(), [Span { address: DmaAddress(0), len: 8 }]);
    let payload = Payload::Guest { memory: &memory, spans: &spans, skip: 0, len: 8 };
    network.send(2, Packet::Roce(Train::new(header(2, 0), 2, payload)));
    assert_eq!(network.switch.statistics()[2].dropped_unreadable, 2);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..seeded() })]

    #[test]
    fn each_frame_is_delivered_or_dropped_exactly_once(
        settings in prop::sample::select(&[
            "",
            "rate = '1 Gb/s'\nqueue = '10 KiB'",
            "rate = '40 Gb/s'\nqueue = '20 KiB'\npfc = { priorities = [0, 1], xoff = '2 KiB' }",
        ][..]),
        traffic in prop::collection::vec((0..4usize, 0..5usize, 1..60u32, 0..3u8, 0..9u64), 1..150),
    ) {
        let mut network = Network::new(settings);
        let mut sent = 0;
        for (from, to, count, priority, pause) in traffic {
            let mut header = RoceHeader { psn: Psn::new(sent), ..header(from, to) };
            header.route.priority = priority;
            network.send(from, train(header, count, &DATA.repeat(count as usize)));
            sent += count;
            network.run_until(network.now + Duration::from_micros(pause));
        }
        network.drain();

        let mut delivered = std::collections::BTreeSet::new();
        for ((_, to, owned), header) in network.arrived.iter().zip(network.headers()) {
            prop_assert_ne!(header.route.source_mac, mac(*to));
            for index in 0..owned.packet().count() {
                prop_assert!(delivered.insert((*to, header.psn.number() + index)));
            }
        }
        prop_assert_eq!(network.total(|port| port.received), u64::from(sent));
        prop_assert_eq!(network.total(|port| port.forwarded), delivered.len() as u64);
        prop_assert_eq!(
            network.total(|port| port.received + port.copies),
            network.total(|port| port.forwarded + port.dropped())
        );
    }
}

#[test]
fn rates_are_read_in_any_spelling() {
    for (text, mbps) in [("25 Gb/s", 25_000), ("2.5gbps", 2500), (" 100 Mbit/s ", 100)] {
        let settings: LinkSettings = toml::from_str(&format!("rate = '{text}'")).unwrap();
        assert_eq!(settings.rate_mbps(), Some(mbps));
    }
    assert_eq!(toml::from_str::<LinkSettings>("").unwrap().rate_mbps(), None);
}

#[test]
fn bad_settings_name_their_fault() {
    let with_rate = |rest| format!("rate = '100 Gb/s'\n{rest}");
    for (settings, complaint) in [
        ("rate = '25'".to_owned(), "not a rate"),
        ("rate = 'NaN Gb/s'".to_owned(), "not a rate"),
        ("rate = '25 GB/s'".to_owned(), "reads as bytes"),
        ("rate = '0 Gb/s'".to_owned(), "between 1 Mb/s"),
        ("delay = '1 us'".to_owned(), "need a rate"),
        (with_rate("speed = 1"), "unknown field"),
        (with_rate("delay = '5'"), "unit"),
        (with_rate("delay = '500000000000 years'"), "rate times delay"),
        (with_rate("queue = '1 KiB'"), "at least 10 KiB"),
        (with_rate("queue = '1 TiB'"), "at most 256"),
        (with_rate("ecn = { min = 2, max = 1, probability = 1 }"), "ecn.min"),
        (with_rate("ecn = { min = 1, max = 2, probability = nan }"), "ecn.probability"),
        (with_rate("pfc = { priorities = [8] }"), "0 to 7"),
        (with_rate("pfc = { priorities = [3], xon = '1 MiB' }"), "pfc.xon"),
    ] {
        let error = toml::from_str::<LinkSettings>(&settings).unwrap_err();
        assert!(error.message().contains(complaint), "{settings}: {error}");
    }
}
