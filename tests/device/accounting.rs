//! The identities of real cards' counters, under random traffic between three cards.

use cxemu_emu::{FunctionId, Scenario, Target};
use cxemu_net::{Mac, Packet, Pause, Quanta};
use cxemu_qpc::Origin;
use proptest::prelude::*;

use crate::support::*;

const CARDS: u8 = 3;
const FCS: u64 = 4;
const LINKS: [&str; 3] = [
    "",
    "rate = '10 Gb/s'\nqueue = '32 KiB'",
    "rate = '10 Gb/s'\necn = { min = '4 KiB', max = '32 KiB', probability = 0.5 }",
];
/// The first two lose frames where no card or switch sees them go.
const FAULTS: [&str; 5] = [
    "packet dir=tx probability=0.02 do=drop",
    "packet dir=rx probability=0.02 do=drop",
    "packet dir=rx every=47 do=damage",
    "packet probability=0.02 do=corrupt",
    "packet probability=0.05 do=ecn",
];

/// 39,063 quanta of 512 bits last 100.001 µs at 200 Gb/s.
#[test]
fn paused_time_is_counted_with_no_traffic_and_up_to_a_pulled_cable() -> Result<()> {
    let device = card()?;
    let (testbed, at) = (device.testbed(), Target::card(0));
    let frame = Pause::Global(Quanta(39_063)).frame(Mac([2; 6]));
    let pause = || {
        testbed.emulator().card(device.id()).receive(
            testbed.now(),
            0,
            Packet::Frame(&frame),
            Origin::Wire,
        )
    };
    let counted = || {
        ["duration", "transition"].map(|it| counter(testbed, at, &format!("rx_prio0_pause_{it}")))
    };
    pause();
    testbed.run_until_idle()?;
    assert_eq!(counted(), [100, 1]);

    pause();
    testbed.run_for(Duration::from_micros(30))?;
    control(testbed, cxemu_emu::control::Request::Link { at, up: false });
    testbed.run_until_idle()?;
    assert_eq!(counted()[0], 130);
    Ok(())
}

/// A sender, whether it reads, and a length. Card 0 is the peer of both senders.
type Request = (usize, bool, usize);

fn run(link: &str, seed: u64, requests: &[Request]) -> Result<Testbed> {
    let link = toml::from_str(link).unwrap();
    let scenario = Scenario { cards: CARDS, link, seed: Some(seed), ..Scenario::default() };
    let testbed = Testbed::with_scenario(&scenario)?;
    let hub = testbed.probe(0)?;
    let connect = |card| Endpoint::pair(&testbed.probe(card)?, &hub, LEN, &Connection::default());
    let pairs = [connect(1)?, connect(2)?];
    FAULTS.iter().for_each(|rule| inject(&hub, rule));
    for &(sender, reads, len) in requests {
        let (from, to) = &pairs[sender];
        let verb = if reads { Work::read } else { Work::write };
        from.qp.post(verb(from.region.sge(0..len), to.region.remote(0)))?;
    }
    testbed.run_until_idle()?;
    Ok(testbed)
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn the_identities_hold_and_every_frame_is_accounted_for_once(
        link in prop::sample::select(&LINKS[..]),
        seed: u64,
        requests in prop::collection::vec((0..2usize, any::<bool>(), 0..100_000usize), 1..24),
    ) {
        let testbed = run(link, seed, &requests)?;
        let mut emulator = testbed.emulator();
        let (mut sent, mut arrived) = (0, 0);
        for card in 0..CARDS {
            let counters = emulator.function(FunctionId::card(card)).counters().snapshot();
            let sum = |start: &str, end: &str| -> u64 {
                let named = counters.iter().filter(|(name, _)| name.starts_with(start) && name.ends_with(end));
                named.map(|(_, value)| value).sum()
            };
            let value = |wanted: &str| counters.iter().find(|(name, _)| name == wanted).unwrap().1;
            let (tx, rx) = (value("tx_packets_phy"), value("rx_packets_phy"));

            prop_assert_eq!(tx, sum("tx_vport_", "_packets"));
            prop_assert_eq!(value("tx_bytes_phy"), sum("tx_vport_", "_bytes") + FCS * tx);
            prop_assert_eq!(value("port_xmit_data"), sum("tx_vport_rdma_", "_bytes") / 4);
            prop_assert_eq!(value("port_rcv_data"), sum("rx_vport_rdma_", "_bytes") / 4);
            prop_assert_eq!((sum("tx_prio", "_packets"), sum("rx_prio", "_packets")), (tx, rx));
            prop_assert_eq!(sum("rx_prio", "_bytes"), value("rx_bytes_phy"));
            prop_assert_eq!(sum("rx_", "_bytes_phy") - value("rx_bytes_phy"), rx, "the histogram");
            prop_assert_eq!(value("tx_prio6_packets"), value("np_cnp_sent"));
            prop_assert_eq!(value("tx_prio6_bytes"), 78 * value("np_cnp_sent"));
            sent += tx;
            arrived += rx + value("rx_crc_errors_phy");
        }

        let ports = emulator.switch_statistics().iter();
        let (copies, dropped) = ports.fold((0, 0), |(copies, dropped), port| (copies + port.copies, dropped + port.dropped()));
        let lost: u64 = emulator.faults()[..2].iter().map(|rule| rule.fired).sum();
        prop_assert!(sent > 0);
        prop_assert_eq!(sent + copies, arrived + dropped + lost);
    }
}
