//! Congestion control across cards, in virtual time: marks, CNPs, DCQCN, PFC and `cc_params`.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use cxemu_emu::{Direction, FunctionId, Scenario};
use cxemu_harness::driver::{
    Command, Connection, Device, Endpoint, Error, GidIndex, Result, Testbed, Work,
};
use cxemu_ifc::*;
use cxemu_net::{Packet, PortStatistics, RoceHeader, Time, Transport};

const MESSAGE: usize = 64 * 1024;
/// The WRITEs that each sender keeps outstanding.
const DEPTH: usize = 32;
/// The priority of the senders' traffic.
const PRIORITY: u8 = 3;
/// What a message takes on a link: 16 packets with 82 bytes of framing each, and one RETH.
const MESSAGE_ON_LINK: f64 = (MESSAGE + 16 * 82 + 16) as f64;

const LINK: &str = "rate = '10 Gb/s'\nqueue = '1 MiB'";
const ECN: &str = "ecn = { min = '20 KiB', max = '200 KiB', probability = 0.2 }";
const PFC: &str = "pfc = { priorities = [3], xoff = '128 KiB' }";

const REACTION_POINT: u8 = 1;
const NOTIFICATION_POINT: u8 = 2;

/// Each field of `cc_params`: its side, its bit in `field_select`, a real card's default, and
/// another value that is allowed.
const FIELDS: &[(&str, u8, u32, u64, u64)] = &[
    ("clamp_tgt_rate", REACTION_POINT, 1, 0, 1),
    ("clamp_tgt_rate_after_time_inc", REACTION_POINT, 2, 1, 0),
    ("rpg_time_reset", REACTION_POINT, 3, 300, 131_071),
    ("rpg_byte_reset", REACTION_POINT, 4, 32_767, 0),
    ("rpg_threshold", REACTION_POINT, 5, 1, 31),
    ("rpg_max_rate", REACTION_POINT, 6, 0, 9000),
    ("rpg_ai_rate", REACTION_POINT, 7, 5, 40),
    ("rpg_hai_rate", REACTION_POINT, 8, 50, 400),
    ("rpg_min_dec_fac", REACTION_POINT, 9, 50, 100),
    ("rpg_min_rate", REACTION_POINT, 10, 1, 100),
    ("rate_to_set_on_first_cnp", REACTION_POINT, 11, 0, 3000),
    ("dce_tcp_g", REACTION_POINT, 12, 1019, 1000),
    ("dce_tcp_rtt", REACTION_POINT, 13, 1, 55),
    ("rate_reduce_monitor_period", REACTION_POINT, 14, 4, 0xffff_ffff),
    ("initial_alpha_value", REACTION_POINT, 15, 1023, 512),
    ("rpg_gd", REACTION_POINT, 16, 11, 10),
    ("min_time_between_cnps", NOTIFICATION_POINT, 2, 4, 50),
    ("cnp_dscp", NOTIFICATION_POINT, 3, 48, 26),
    ("cnp_802p_prio", NOTIFICATION_POINT, 4, 6, 5),
    ("cnp_prio_mode", NOTIFICATION_POINT, 4, 0, 1),
];

fn field(name: &str) -> (u8, u32, &'static Field) {
    let &(_, side, bit, ..) = FIELDS.iter().find(|field| field.0 == name).unwrap();
    let layout = match side {
        REACTION_POINT => CongControlRRoceEcnRp::DESCRIPTION,
        _ => CongControlRRoceEcnNp::DESCRIPTION,
    };
    (side, bit, layout.fields.iter().find(|field| field.name == name).unwrap())
}

fn get(device: &Device, name: &str) -> u64 {
    let (side, _, field) = field(name);
    let input = QueryCongParamsIn::default().with_cong_protocol(side);
    let output: QueryCongParamsOut =
        device.query(&Command::new(Opcode::QUERY_CONG_PARAMS, input)).unwrap();
    field.number(&output.congestion_parameters()).unwrap()
}

/// Sets fields of one side in one command.
fn set(device: &Device, values: &[(&str, u64)]) -> Result<()> {
    let (mut input, mut block) = (ModifyCongParamsIn::default(), [0; _]);
    for &(name, value) in values {
        let (side, bit, field) = field(name);
        field.store(&mut block, value);
        input = input.with_cong_protocol(side).with_field_select(input.field_select() | 1 << bit);
    }
    device.run(&Command::new(Opcode::MODIFY_CONG_PARAMS, input.with_congestion_parameters(block)))
}

/// Cards 1 and up write to card 0.
struct Incast {
    testbed: Testbed,
    receiver: Device,
    /// Each sender with its peer on the receiver.
    flows: Vec<(Endpoint, Endpoint)>,
    outstanding: Vec<usize>,
    /// Every CNP as it was sent.
    cnps: Rc<RefCell<Vec<(Time, RoceHeader)>>>,
}

impl Incast {
    fn new(senders: u8, link: &[&str], seed: u64) -> Self {
        let link = toml::from_str(&link.join("\n")).unwrap();
        let scenario =
            Scenario { cards: senders + 1, link, seed: Some(seed), ..Scenario::default() };
        let testbed = Testbed::with_scenario(&scenario).unwrap();
        let receiver = testbed.probe(0).unwrap();
        let senders: Vec<_> = (1..=senders).map(|card| testbed.probe(card).unwrap()).collect();
        let flows: Vec<_> =
            senders.iter().map(|sender| Self::connect(sender, &receiver).unwrap()).collect();
        let cnps = Rc::<RefCell<Vec<_>>>::default();
        let seen = cnps.clone();
        testbed.emulator().observe(Box::new(move |observed| {
            if let (Direction::Tx, Packet::Roce(train)) = (observed.direction, observed.packet)
                && train.header.transport == Transport::Cnp
            {
                seen.borrow_mut().push((observed.time, train.header));
            }
        }));
        Self { testbed, receiver, outstanding: vec![0; flows.len()], flows, cnps }
    }

    fn connect(sender: &Device, receiver: &Device) -> Result<(Endpoint, Endpoint)> {
        let connection = Connection::default();
        let from = Endpoint::new(sender, ServiceType::RC, MESSAGE)?;
        let to = Endpoint::new(receiver, ServiceType::RC, MESSAGE)?;
        let mut path = receiver.path(GidIndex::IPV4)?;
        path.priority = PRIORITY;
        from.qp.connect_along(&path, to.qp.number(), &connection)?;
        to.qp.connect_one_way(&from.qp, &connection)?;
        // So that the switch knows both ends, and floods nothing more.
        from.run(Work::write(from.region.sge(0..1), to.region.remote(0)))?;
        Ok((from, to))
    }

    fn sender(&self, index: usize) -> &Device {
        &self.flows[index].0.device
    }

    /// Keeps every sender busy, and returns the Mb/s of the link that each put to good use.
    fn run(&mut self, millis: u32) -> Vec<f64> {
        let mut completed = vec![0; self.flows.len()];
        for _ in 0..10 * millis {
            for ((from, to), outstanding) in self.flows.iter().zip(&mut self.outstanding) {
                let write = || Work::write(from.region.sge(0..MESSAGE), to.region.remote(0));
                from.qp.post_all((*outstanding..DEPTH).map(|_| write())).unwrap();
                *outstanding = DEPTH;
            }
            self.testbed.run_for(Duration::from_micros(100)).unwrap();
            for (index, (from, _)) in self.flows.iter().enumerate() {
                for completion in from.cq.drain().unwrap() {
                    completion.status().unwrap();
                    completed[index] += 1;
                    self.outstanding[index] -= 1;
                }
            }
        }
        let mbps = |count| f64::from(count) * MESSAGE_ON_LINK * 8.0 / f64::from(1000 * millis);
        completed.into_iter().map(mbps).collect()
    }

    /// Lets the traffic end, checks that no frame is unaccounted for, and returns the drops.
    fn finish(&self) -> u64 {
        self.testbed.run_until_idle().unwrap();
        let ports = self.testbed.emulator().switch_statistics().to_vec();
        for (card, port) in (0..).zip(&ports) {
            assert_eq!(self.counter(card, "tx_packets_phy"), port.received);
            assert_eq!(self.counter(card, "rx_packets_phy"), port.forwarded + port.pauses);
            assert_eq!(self.counter(card, "rx_pause_ctrl_phy"), port.pauses);
        }
        let total = |of: fn(&PortStatistics) -> u64| ports.iter().map(of).sum::<u64>();
        let dropped = total(PortStatistics::dropped);
        assert_eq!(
            total(|port| port.received + port.copies),
            total(|port| port.forwarded) + dropped
        );
        dropped
    }

    fn counter(&self, card: u8, name: &str) -> u64 {
        self.testbed.emulator().function(FunctionId::card(card)).counters().value(name).unwrap()
    }

    /// Marks the first sender's packets, within the `limit` of a fault rule.
    fn mark(&self, limit: &str) {
        self.testbed.emulator().add_fault(&format!("packet card=1 do=ecn {limit}")).unwrap();
    }
}

#[track_caller]
fn assert_near(rates: &[f64], expected: f64, tolerance: f64) {
    let near = |rate: &f64| (rate / expected - 1.0).abs() <= tolerance;
    assert!(rates.iter().all(near), "{rates:.0?} against {expected:.0}");
}

#[test]
fn dcqcn_shares_a_link_and_every_card_agrees_on_the_marks_and_cnps() {
    for (link, seed) in [(&[LINK, ECN][..], 1), (&[LINK, ECN], 2), (&[LINK, ECN, PFC], 3)] {
        let mut incast = Incast::new(3, link, seed);
        incast.run(50);
        assert_near(&incast.run(50), 10_000.0 / 3.0, 0.2);
        assert_eq!(incast.finish(), 0);

        let marked = incast.testbed.emulator().switch_statistics()[0].marked;
        let on_wire = incast.cnps.borrow().len() as u64;
        let receiver = incast.receiver.congestion_counters().unwrap();
        assert_eq!(receiver["np_ecn_marked_roce_packets"], marked);
        assert_eq!(receiver["np_cnp_sent"], on_wire);
        assert!((1..=marked).contains(&on_wire));
        assert_eq!(incast.counter(0, "tx_prio6_bytes"), 78 * on_wire);
        for (from, _) in &incast.flows {
            let cnps = incast.cnps.borrow();
            let own = cnps.iter().filter(|(_, cnp)| cnp.route.destination_mac == from.device.mac());
            let sender = from.device.counters().unwrap();
            assert_eq!(sender["rp_cnp_handled"], own.count() as u64);
            assert_eq!(sender["rp_cnp_ignored"], 0);
        }
    }
}

#[test]
fn pfc_alone_loses_nothing_where_a_plain_queue_overflows() {
    let mut lossy = Incast::new(3, &[LINK], 1);
    lossy.run(10);
    assert!(lossy.finish() > 0);
    assert!(lossy.counter(0, "out_of_sequence") > 0);

    let mut lossless = Incast::new(3, &[LINK, PFC], 1);
    assert_near(&lossless.run(30), 10_000.0 / 3.0, 0.05);
    // A sender that gets a third of its link is paused for the other two.
    let paused = [1, 2, 3].map(|card| lossless.counter(card, "rx_prio3_pause_duration") as f64);
    assert_near(&paused, 20_000.0, 0.05);
    assert_eq!(lossless.finish(), 0);
    assert_eq!(lossless.counter(0, "out_of_sequence"), 0);
    for card in 1..=3 {
        let transitions = lossless.counter(card, "rx_prio3_pause_transition");
        assert_eq!(lossless.counter(card, "rx_prio3_pause"), 2 * transitions);
    }
}

#[test]
fn senders_that_may_not_slow_down_overflow_the_queue() {
    let mut incast = Incast::new(3, &[LINK, ECN], 1);
    for sender in 0..3 {
        set(incast.sender(sender), &[("rpg_min_dec_fac", 100)]).unwrap();
    }
    incast.run(10);
    assert!(incast.finish() > 0);
}

#[test]
fn the_rate_after_one_cnp_follows_the_senders_parameters() {
    assert_near(&Incast::new(1, &[LINK], 1).run(20), 10_000.0, 0.01);
    let uncut = ("rpg_min_dec_fac", 100);
    for (values, expected) in [
        (&[uncut][..], 4000.0),
        (&[uncut, ("rate_to_set_on_first_cnp", 0)], 8500.0),
        (&[("rpg_min_dec_fac", 75)], 3000.0),
        (&[("rpg_min_rate", 3500)], 3500.0),
        (&[("initial_alpha_value", 512)], 3000.0),
        (&[("initial_alpha_value", 512), ("rpg_gd", 10)], 2000.0),
        // From the third millisecond on, each is 100 Mb/s faster than the one before.
        (&[uncut, ("rpg_time_reset", 1000), ("rpg_ai_rate", 100)], 4000.0 + 15_300.0 / 20.0),
    ] {
        let mut incast = Incast::new(1, &[LINK], 1);
        let steady = [
            ("rate_to_set_on_first_cnp", 4000),
            ("rpg_time_reset", 131_071),
            ("rpg_byte_reset", 0),
        ];
        set(incast.sender(0), &[&steady, values].concat()).unwrap();
        incast.mark("count=1");
        assert_near(&incast.run(20), expected, 0.03);
    }
}

#[test]
fn cnps_follow_the_receivers_parameters() {
    for (follow, priority) in [(0, 5), (1, PRIORITY)] {
        let mut incast = Incast::new(1, &[LINK], 1);
        set(incast.sender(0), &[("rpg_min_dec_fac", 100)]).unwrap();
        let values = [
            ("min_time_between_cnps", 100),
            ("cnp_dscp", 26),
            ("cnp_802p_prio", 5),
            ("cnp_prio_mode", follow),
        ];
        set(&incast.receiver, &values).unwrap();
        incast.mark("");
        incast.run(2);
        let cnps = incast.cnps.borrow();
        // A marked packet comes every 4 us.
        let gaps = cnps.array_windows().map(|[earlier, later]| (later.0 - earlier.0).as_micros());
        assert_eq!(gaps.filter(|gap| (100..104).contains(gap)).count(), 19);
        for (_, cnp) in cnps.iter() {
            assert_eq!((cnp.route.traffic_class >> 2, cnp.route.priority), (26, priority));
        }
    }
}

#[test]
fn each_parameter_starts_as_on_a_real_card_and_changes_alone() {
    let device = Testbed::new(1).unwrap().probe(0).unwrap();
    let read_all =
        || FIELDS.iter().map(|field| (field.0, get(&device, field.0))).collect::<Vec<_>>();
    let mut expected: Vec<_> = FIELDS.iter().map(|field| (field.0, field.3)).collect();
    assert_eq!(read_all(), expected);
    for (index, &(name, .., other)) in FIELDS.iter().enumerate() {
        set(&device, &[(name, other)]).unwrap();
        expected[index].1 = other;
        if name == "cnp_prio_mode" {
            // The mode and the priority share their bit.
            expected[index - 1].1 = 0;
        }
        assert_eq!(read_all(), expected);
    }
}

#[test]
fn a_bad_request_is_refused_and_changes_nothing() {
    let device = Testbed::new(1).unwrap().probe(0).unwrap();
    let refused = |result: Result<()>| {
        matches!(result, Err(Error::Command { status: Status::BAD_PARAMETER, .. }))
    };
    for bad in [
        ("rpg_time_reset", 0),
        ("rpg_byte_reset", 32_768),
        ("rpg_threshold", 32),
        ("rpg_min_dec_fac", 101),
        ("rpg_min_rate", 0),
        ("rate_to_set_on_first_cnp", 200_001),
        ("dce_tcp_g", 1024),
        ("dce_tcp_rtt", 131_072),
        ("rate_reduce_monitor_period", 0),
        ("initial_alpha_value", 1024),
        ("rpg_gd", 9),
    ] {
        assert!(refused(set(&device, &[("clamp_tgt_rate", 1), bad])), "{bad:?}");
        assert_eq!(get(&device, "clamp_tgt_rate"), 0);
    }
    for (side, select) in [(REACTION_POINT, 1 << 17), (NOTIFICATION_POINT, 1), (3, 1)] {
        let input =
            ModifyCongParamsIn::default().with_cong_protocol(side).with_field_select(select);
        assert!(refused(device.run(&Command::new(Opcode::MODIFY_CONG_PARAMS, input))));
    }
    assert!(refused(device.run(&Command::bare(Opcode::QUERY_CONG_PARAMS))));
}

#[test]
fn a_slow_sender_is_acknowledged_before_its_timer_expires() {
    // Either way a MiB takes 84 ms, and the first retransmission would come after 13.
    let held =
        [("rate_to_set_on_first_cnp", 100), ("rpg_min_dec_fac", 100), ("rpg_time_reset", 131_071)];
    for (link, marks) in [("rate = '100 Mb/s'", false), (LINK, true)] {
        let incast = Incast::new(1, &[link], 1);
        let (from, to) = &incast.flows[0];
        if marks {
            set(&from.device, &held).unwrap();
            incast.mark("count=1");
        }
        let [source, target] = [from, to].map(|end| end.pd.alloc_region(1 << 20).unwrap());
        from.run(Work::write(source.sge(0..1 << 20), target.remote(0))).unwrap();
        assert_eq!(from.device.counters().unwrap()["roce_adp_retrans"], 0, "{link}");
    }
}
