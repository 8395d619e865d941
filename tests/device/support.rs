//! Fixtures and assertions that several topics use.

use std::collections::BTreeMap;
use std::fmt::Debug;
pub use std::time::Duration;

use cxemu_emu::Target;
use cxemu_emu::control::Request;
pub use cxemu_harness::driver::*;
pub use cxemu_ifc::{
    CqeOpcode, CqeSyndrome, EventType, MemoryKey, Opcode, QpState, Qpn, ServiceType, Status,
};
use cxemu_ifc::{FteMatchParam, FteMatchSetMisc, VportNumber};
use proptest::test_runner::{Config, RngSeed};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;

/// The bytes of each endpoint's region.
pub const LEN: usize = 256 << 10;

/// The mask and the value of a flow rule that matches every packet.
pub const ANY: FteMatchParam = FteMatchParam([0; _]);

const fn failure(syndrome: u8, vendor: u8) -> Failure {
    Failure { syndrome: CqeSyndrome(syndrome), vendor }
}

// Syndromes and vendor syndromes as real ConnectX cards report them.
pub const BAD_LKEY: Failure = failure(0x04, 0x52);
pub const PAST_REGION: Failure = failure(0x04, 0x53);
pub const NO_LOCAL_WRITE: Failure = failure(0x04, 0x33);
pub const UNREADABLE_MEMORY: Failure = failure(0x04, 0x51);
pub const FIRST_FLUSHED: Failure = failure(0x05, 0xf5);
pub const FLUSHED: Failure = failure(0x05, 0xf9);
pub const INVALID_REQUEST: Failure = failure(0x12, 0x8a);
pub const REMOTE_ACCESS: Failure = failure(0x13, 0x88);
pub const REMOTE_OPERATION: Failure = failure(0x14, 0x89);
pub const RETRIES_EXCEEDED: Failure = failure(0x15, 0x81);
pub const RNR_RETRIES_EXCEEDED: Failure = failure(0x16, 0x87);
pub const MALFORMED_RECEIVE: Failure = failure(0x02, 0xd6);

/// One probed card.
pub fn card() -> Result<Device> {
    Testbed::new(1)?.probe(0)
}

/// Two probed cards on one switch.
pub fn cards() -> Result<(Device, Device)> {
    let testbed = Testbed::new(2)?;
    Ok((testbed.probe(0)?, testbed.probe(1)?))
}

/// Connected RC endpoints on two cards. The first one's memory holds a pattern.
pub fn pair() -> Result<(Endpoint, Endpoint)> {
    pair_with(&Connection::default())
}

pub fn pair_with(connection: &Connection) -> Result<(Endpoint, Endpoint)> {
    let (left, right) = cards()?;
    let (a, b) = Endpoint::pair(&left, &right, LEN, connection)?;
    fill(a.region.buffer(), 1);
    Ok((a, b))
}

/// Endpoints in RESET on two cards.
pub fn unconnected(service: ServiceType) -> Result<(Endpoint, Endpoint)> {
    let (left, right) = cards()?;
    Ok((Endpoint::new(&left, service, LEN)?, Endpoint::new(&right, service, LEN)?))
}

/// The mask or value of a flow rule for packets from a vport.
pub fn from_vport(vport: VportNumber) -> FteMatchParam {
    ANY.with_misc_parameters(FteMatchSetMisc::default().with_source_port(vport))
}

pub fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    SmallRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

/// Fills a buffer with a pattern, which it returns.
pub fn fill(buffer: &Buffer, seed: u64) -> Vec<u8> {
    let bytes = pattern(buffer.len(), seed);
    buffer.write(0, &bytes);
    bytes
}

/// Some bytes of an endpoint's memory.
pub fn bytes(end: &Endpoint, range: std::ops::Range<usize>) -> Vec<u8> {
    end.region.buffer().read(range)
}

/// Does all the work that needs no timer.
pub fn settle(device: &Hca) -> Result<()> {
    device.testbed().run_for(Duration::ZERO)
}

/// The id and status of every completion that there is once the cards are idle.
pub fn outcomes(end: &Endpoint) -> Result<Vec<(u64, std::result::Result<(), Failure>)>> {
    end.device.testbed().run_until_idle()?;
    Ok(end.cq.drain()?.iter().map(|completion| (completion.id, completion.status())).collect())
}

/// Posts a request that must fail, and returns why it did.
#[track_caller]
pub fn failure_of(end: &Endpoint, work: Work) -> Failure {
    match end.run(work) {
        Err(Error::Work(failure)) => failure,
        other => panic!("expected an error completion, got {other:?}"),
    }
}

/// The status and syndrome of a command that must fail.
#[track_caller]
pub fn refusal<T>(result: Result<T>) -> (Status, u32) {
    let Err(error) = result else { panic!("the command succeeded") };
    error.refusal().unwrap_or_else(|| panic!("expected a status, got: {error}"))
}

/// Compares bytes without printing them all.
#[track_caller]
pub fn assert_bytes(actual: &[u8], expected: &[u8], case: impl Debug) {
    assert_eq!(actual.len(), expected.len(), "{case:?}");
    let difference = actual.iter().zip(expected).position(|(a, b)| a != b);
    assert_eq!(difference, None, "the first byte that differs, for {case:?}");
}

/// Sends a WRITE of three packets with a new pattern, and checks its bytes if it completes.
pub fn write_pattern(from: &Endpoint, to: &Endpoint, seed: u64) -> Result<()> {
    const SIZE: usize = 3 * 4096;
    let sent = fill(from.region.buffer(), seed);
    from.run(Work::write(from.region.sge(0..SIZE), to.region.remote(0)))?;
    assert_bytes(&bytes(to, 0..SIZE), &sent[..SIZE], seed);
    Ok(())
}

/// Checks that a new connection between two devices, which may be the same, carries data.
pub fn assert_works(left: &Device, right: &Device) -> Result<()> {
    let (a, b) = Endpoint::pair(left, right, LEN, &Connection::default())?;
    write_pattern(&a, &b, 1)
}

/// Checks that exactly these counters are not zero.
#[track_caller]
pub fn assert_moved(readings: &Readings, expected: &[(&str, u64)]) {
    let expected: BTreeMap<_, _> = expected.iter().copied().filter(|&(_, by)| by != 0).collect();
    assert_eq!(readings.moved().collect::<BTreeMap<_, _>>(), expected);
}

/// Runs a property on so many cases, the same ones every time.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Adds a fault rule to the testbed of `device`.
#[track_caller]
pub fn inject(device: &Device, rule: &str) {
    device.testbed().emulator().add_fault(rule).expect("a valid rule");
}

/// The reply to a control request that must succeed.
#[track_caller]
pub fn control(testbed: &Testbed, request: Request) -> Value {
    testbed.emulator().control(request).expect("a valid request")
}

/// The card's own value of a counter, read without the driver.
#[track_caller]
pub fn counter(testbed: &Testbed, at: Target, name: &str) -> u64 {
    control(testbed, Request::Counters { at })[name].as_u64().expect("a counter's name")
}

/// How many objects of a kind card 0 holds.
#[track_caller]
pub fn count_objects(testbed: &Testbed, kind: &str) -> usize {
    let objects = control(testbed, Request::Objects { at: Target::card(0) });
    objects[kind].as_array().expect("a kind of object").len()
}
