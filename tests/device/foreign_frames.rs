//! Frames that cross a back end as bytes, sound and otherwise.

use std::cell::RefCell;
use std::rc::Rc;

use cxemu_emu::{BackEnd, Cable, CableState, FunctionId, Scenario, StationReport};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::support::*;

/// Ethernet, IPv4 and UDP.
const UDP_END: usize = 14 + 20 + 8;

#[derive(Clone, Default)]
struct Recorder(Rc<RefCell<Vec<Vec<u8>>>>);

impl Cable for Recorder {
    fn send(&mut self, frame: &[u8]) {
        self.0.borrow_mut().push(frame.into());
    }

    fn state(&self) -> CableState {
        CableState::default()
    }
}

/// A card on a switch of its own, whose back end the test holds.
struct Side {
    end: Endpoint,
    sent: Recorder,
}

impl Side {
    fn new(first_card: u8) -> Result<Self> {
        let back_ends = vec![BackEnd::Tap("unopened".into())];
        let testbed =
            Testbed::with_scenario(&Scenario { first_card, back_ends, ..Scenario::default() })?;
        let sent = Recorder::default();
        testbed.emulator().plug(0, Box::new(sent.clone()));
        Ok(Self { end: Endpoint::new(&testbed.probe(0)?, ServiceType::RC, LEN)?, sent })
    }

    fn take_frames(&self) -> Result<Vec<Vec<u8>>> {
        settle(&self.end.device)?;
        Ok(self.sent.0.take())
    }

    fn receive(&self, frame: &[u8]) {
        let testbed = self.end.device.testbed();
        testbed.emulator().receive(testbed.now(), 0, &mut frame.into());
    }

    fn counter(&self, name: &str) -> u64 {
        let mut emulator = self.end.device.testbed().emulator();
        emulator.function(FunctionId::card(0)).counters().value(name).unwrap()
    }

    fn malformed(&self) -> u64 {
        match self.end.device.testbed().emulator().ports()[0].station {
            StationReport::Card { malformed } => malformed,
            other => panic!("{other:?}"),
        }
    }
}

/// Two connected sides, and the frames of a WRITE that has not been delivered.
fn writing(len: usize) -> Result<(Side, Side, Vec<Vec<u8>>)> {
    let (a, b) = (Side::new(0)?, Side::new(1)?);
    a.end.qp.connect(&b.end.qp, &Connection::default())?;
    fill(a.end.region.buffer(), 1);
    a.end.qp.post(Work::write(a.end.region.sge(0..len), b.end.region.remote(0)))?;
    let frames = a.take_frames()?;
    Ok((a, b, frames))
}

#[test]
fn a_write_crosses_as_bytes_between_cards_of_different_numbers() -> Result<()> {
    let (a, b, frames) = writing(10_001)?;
    assert_eq!(frames.len(), 3);
    assert_eq!(frames[0][..12], [2, 2, 0xc9, 0, 1, 1, 2, 2, 0xc9, 0, 0, 1]);
    frames.iter().for_each(|frame| b.receive(frame));
    b.take_frames()?.iter().for_each(|frame| a.receive(frame));
    a.end.cq.wait_ok()?;
    assert_bytes(&bytes(&b.end, 0..10_001), &bytes(&a.end, 0..10_001), "WRITE");
    Ok(())
}

#[test]
fn a_changed_byte_is_a_bad_icrc_and_reaches_no_qp() -> Result<()> {
    let (_, b, frames) = writing(64)?;
    // The ICRC leaves out the BTH's congestion bits.
    let covered: Vec<_> = (UDP_END..138).filter(|&at| at != UDP_END + 4).collect();
    for &at in &covered {
        let mut frame = frames[0].clone();
        frame[at] ^= 0x10;
        b.receive(&frame);
    }
    let count = covered.len() as u64;
    assert_eq!(b.counter("rx_icrc_encapsulated"), count);
    assert_eq!(b.counter("rx_bytes_phy"), count * (138 + 4));
    assert_eq!((b.take_frames()?.len(), bytes(&b.end, 0..64)), (0, vec![0; 64]));
    Ok(())
}

#[test]
fn truncated_and_oversized_frames_are_dropped_and_counted() -> Result<()> {
    let (_, b, frames) = writing(64)?;
    // Within the IP header, nothing tells a frame that was cut from one that lacks its padding.
    (12..14).chain(34..138).for_each(|len| b.receive(&frames[0][..len]));
    assert_eq!((b.counter("rx_undersize_pkts_phy"), b.malformed()), (2 + 60 - 34, 138 - 60));
    b.receive(&[&frames[0][..12], &[0x88; 10_200]].concat());
    assert_eq!((b.counter("rx_oversize_pkts_phy"), b.counter("rx_packets_phy")), (1, 0));
    assert_eq!((b.take_frames()?.len(), bytes(&b.end, 0..64)), (0, vec![0; 64]));
    Ok(())
}

#[test]
fn each_random_frame_is_counted_once_and_the_connection_lives_on() -> Result<()> {
    const FRAMES: u64 = 5000;
    let (a, b, frames) = writing(64)?;
    let mut random = SmallRng::seed_from_u64(1);
    for seed in 0..FRAMES {
        let mut frame = pattern(138, seed);
        let sound = random.random_range(0..100);
        frame[..sound].copy_from_slice(&frames[0][..sound]);
        frame.truncate(random.random_range(0..400));
        b.receive(&frame);
    }
    let filtered = b.end.device.testbed().emulator().ports()[1].frames.dropped_filtered;
    let fates = [b.counter("rx_undersize_pkts_phy"), b.counter("rx_packets_phy"), b.malformed()];
    assert_eq!(fates.iter().sum::<u64>() + filtered, FRAMES);
    assert!(!fates.contains(&0) && b.counter("rx_icrc_encapsulated") > 0);
    assert_eq!((b.take_frames()?.len(), bytes(&b.end, 0..64)), (0, vec![0; 64]));

    b.receive(&frames[0]);
    assert_eq!(bytes(&b.end, 0..64), bytes(&a.end, 0..64));
    Ok(())
}

#[test]
fn a_delay_rule_holds_a_bounded_part_of_a_flood() -> Result<()> {
    let side = Side::new(0)?;
    inject(&side.end.device, "packet dir=rx do=delay ms=1000");
    let frame = [&[0xff; 6][..], &[2; 8186]].concat();
    (0..10_000).for_each(|_| side.receive(&frame));
    let ports = side.end.device.testbed().emulator().ports();
    let held = ports[0].frames.forwarded;
    assert!(held * 8192 <= 64 << 20);
    assert_eq!(ports[1].frames.dropped_overrun, 10_000 - held);
    Ok(())
}
