//! Random RC requests in both directions, over a link that drops, duplicates, delays and reorders.
//! It also marks packets, so that senders are being paced.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use cxemu_emu::{FunctionId, Scenario};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::observer::Observer;
use crate::support::*;

const MAX_REQUESTS: usize = 40;
/// Each request has this much memory to itself at each end.
const SLOT: usize = 6000;
/// An endpoint's memory: the word for the peer's atomics, its own slots, then the peer's.
const MEMORY: usize = (1 + 2 * MAX_REQUESTS) * SLOT;

/// What the observer works out. Only a timer inside the card explains the others.
const OBSERVED: [&str; 14] = [
    "rx_write_requests",
    "rx_read_requests",
    "rx_atomic_requests",
    "out_of_buffer",
    "out_of_sequence",
    "duplicate_request",
    "rnr_nak_retry_err",
    "packet_seq_err",
    "np_cnp_sent",
    "np_ecn_marked_roce_packets",
    "transmitted_ib_unicast.packets",
    "transmitted_ib_unicast.octets",
    "received_ib_unicast.packets",
    "received_ib_unicast.octets",
];
const CAUSES_OF_REWINDS: [&str; 5] = [
    "packet_seq_err",
    "rnr_nak_retry_err",
    "implied_nak_seq_err",
    "roce_adp_retrans",
    "local_ack_timeout_err",
];

type Observers = Rc<RefCell<[Observer; 2]>>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verb {
    Send,
    Write,
    WriteImmediate,
    Read,
    FetchAdd,
    CompareSwap,
}

#[derive(Clone, Copy, Debug)]
struct Request {
    verb: Verb,
    len: usize,
    fenced: bool,
}

impl Request {
    fn is_atomic(&self) -> bool {
        matches!(self.verb, Verb::FetchAdd | Verb::CompareSwap)
    }

    fn consumes_receive(&self) -> bool {
        matches!(self.verb, Verb::Send | Verb::WriteImmediate)
    }
}

#[derive(Clone, Debug)]
struct Case {
    seed: u64,
    connection: Connection,
    rules: Vec<String>,
    /// How long the receives are posted after the requests.
    receives_after: Duration,
    requests: [Vec<Request>; 2],
}

fn requests() -> impl Strategy<Value = Vec<Request>> {
    use Verb::*;
    let verb = select(vec![Send, Write, WriteImmediate, Read, FetchAdd, CompareSwap]);
    let len = prop_oneof![0..300usize, 0..=SLOT, (0..5usize).prop_map(|n| n * 1024)];
    let request = (verb, len, prop::bool::weighted(0.1));
    let request = request.prop_map(|(verb, len, fenced)| Request { verb, len, fenced });
    // Like requests in a row travel as one run.
    vec((request, select(vec![1, 1, 1, 6])), 0..=MAX_REQUESTS).prop_map(|streaks| {
        let repeated = streaks.into_iter().flat_map(|(request, times)| vec![request; times]);
        repeated.take(MAX_REQUESTS).collect()
    })
}

/// Each fault strikes a packet with at most this many chances in a hundred.
fn case(percent: u32, retry_count: Range<u8>) -> impl Strategy<Value = Case> {
    let rules = (vec(0..=percent, 5), 1..30_000u32);
    let rules = rules.prop_map(|(chances, delay)| {
        let actions = ["drop", "duplicate", "reorder", "ecn", &format!("delay us={delay}")];
        let rule = |(chance, action)| {
            format!("packet probability={} do={action}", f64::from(chance) / 100.0)
        };
        chances.into_iter().zip(actions).filter(|&(chance, _)| chance > 0).map(rule).collect()
    });
    // Most runs cross the end of the PSN space.
    let connection =
        (select(vec![256, 1024, 4096]), select(vec![1, 4, 16]), 0..100u32, retry_count).prop_map(
            |(mtu, reads, before_wrap, retry_count)| Connection {
                mtu,
                reads,
                psn: 0xff_ffff - before_wrap,
                retry_count,
                ..Default::default()
            },
        );
    let late = select(vec![0, 0, 3, 50]).prop_map(Duration::from_millis);
    (any::<u64>(), connection, rules, late, [requests(), requests()]).prop_map(
        |(seed, connection, rules, receives_after, requests)| Case {
            seed,
            connection,
            rules,
            receives_after,
            requests,
        },
    )
}

/// The requests of one direction, and what has come of them.
struct Flow<'a> {
    from: &'a Endpoint,
    to: &'a Endpoint,
    requests: &'a [Request],
    /// Tells this flow's data from the other's.
    salt: u64,
    completed: usize,
    received: usize,
    failed: bool,
}

impl Flow<'_> {
    fn local(&self, n: usize) -> Range<usize> {
        let len = if self.requests[n].is_atomic() { 8 } else { self.requests[n].len };
        (1 + n) * SLOT..(1 + n) * SLOT + len
    }

    fn remote(&self, n: usize) -> Range<usize> {
        let start = (1 + MAX_REQUESTS + n) * SLOT;
        start..start + self.requests[n].len
    }

    fn data(&self, n: usize) -> Vec<u8> {
        pattern(self.requests[n].len, self.salt + n as u64)
    }

    /// Each atomic adds one, so this is also what the word holds before request `n`.
    fn atomics_before(&self, n: usize) -> u64 {
        self.requests[..n].iter().filter(|request| request.is_atomic()).count() as u64
    }

    fn consumers(&self) -> impl Iterator<Item = usize> {
        (0..self.requests.len()).filter(|&n| self.requests[n].consumes_receive())
    }

    fn post_requests(&self) -> Result<()> {
        for (n, request) in self.requests.iter().enumerate() {
            let local = self.from.region.sge(self.local(n));
            let (remote, word) =
                (self.to.region.remote(self.remote(n).start), self.to.region.remote(0));
            if request.verb == Verb::Read {
                self.to.region.buffer().write(self.remote(n).start, &self.data(n));
            } else {
                self.from.region.buffer().write(self.local(n).start, &self.data(n));
            }
            let old = self.atomics_before(n);
            let work = match request.verb {
                Verb::Send => Work::send(local).immediate(n as u32),
                Verb::Write => Work::write(local, remote),
                Verb::WriteImmediate => Work::write(local, remote).immediate(n as u32),
                Verb::Read => Work::read(local, remote),
                Verb::FetchAdd => Work::fetch_add(local, word, 1),
                Verb::CompareSwap => Work::compare_swap(local, word, old, old + 1),
            };
            self.from.qp.post(if request.fenced { work.fenced() } else { work }.id(n as u64))?;
        }
        Ok(())
    }

    fn post_receives(&self) -> Result<()> {
        let room = |n| self.to.region.sge(self.remote(n).start..self.remote(n).start + SLOT);
        self.consumers().try_for_each(|n| self.to.qp.post_receive(n as u64, &[room(n)]))
    }

    /// Checks the data, then wipes it, so that a second delivery shows at the end.
    fn take(&self, end: &Endpoint, place: Range<usize>, n: usize) {
        assert_bytes(&bytes(end, place.clone()), &self.data(n), (n, self.requests[n]));
        end.region.buffer().write(place.start, &vec![0; place.len()]);
    }

    fn on_send_completion(&mut self, completion: &Completion) {
        let n = self.completed;
        assert_eq!(completion.id, n as u64, "requests complete in order");
        self.completed += 1;
        if self.failed || completion.status().is_err() {
            let expected = if self.failed { FLUSHED } else { RETRIES_EXCEEDED };
            assert_eq!(completion.status(), Err(expected));
            self.failed = true;
            return;
        }
        match self.requests[n].verb {
            Verb::Write => self.take(self.to, self.remote(n), n),
            Verb::Read => self.take(self.from, self.local(n), n),
            Verb::FetchAdd | Verb::CompareSwap => {
                let old: u64 = self.from.region.buffer().load(self.local(n).start);
                assert_eq!(old, self.atomics_before(n));
            }
            Verb::Send | Verb::WriteImmediate => {}
        }
    }

    fn on_receive_completion(&mut self, completion: &Completion) {
        if completion.status() == Err(FLUSHED) {
            return;
        }
        let n = self.consumers().nth(self.received).expect("no more messages than were sent");
        assert_eq!((completion.status(), completion.id), (Ok(()), n as u64));
        assert_eq!(completion.immediate(), Some(n as u32));
        assert_eq!(completion.byte_count(), self.requests[n].len);
        self.take(self.to, self.remote(n), n);
        self.received += 1;
    }

    /// Checks the requests that succeeded, once the link is quiet.
    fn assert_once(&self, succeeded: usize) {
        assert!(self.received >= self.consumers().filter(|&n| n < succeeded).count());
        let word: u64 = self.to.region.buffer().load(0);
        let all = self.atomics_before(self.requests.len());
        assert!((self.atomics_before(succeeded)..=all).contains(&word));
        for n in (0..succeeded).filter(|&n| !self.requests[n].is_atomic()) {
            let wiped = match self.requests[n].verb {
                Verb::Read => bytes(self.from, self.local(n)),
                _ => bytes(self.to, self.remote(n)),
            };
            assert!(wiped.iter().all(|&byte| byte == 0), "request {n} was delivered again");
        }
    }
}

/// Runs a case and checks every delivery. Returns the endpoints, with what each one's link showed.
fn run(case: &Case) -> Result<([Endpoint; 2], Observers)> {
    let testbed = Testbed::with_scenario(&Scenario {
        cards: 2,
        seed: Some(case.seed),
        ..Default::default()
    })?;
    let (a, b) = Endpoint::pair(&testbed.probe(0)?, &testbed.probe(1)?, MEMORY, &case.connection)?;
    let observer = || Observer::new(case.connection.mtu, case.connection.psn);
    let observers = Rc::new(RefCell::new([observer(), observer()]));
    let shared = observers.clone();
    testbed.emulator().observe(Box::new(move |seen| {
        shared.borrow_mut()[usize::from(seen.function != FunctionId::card(0))].see(seen);
    }));
    case.rules.iter().for_each(|rule| inject(&a.device, rule));

    let ends = [a, b];
    let mut flows = [0, 1].map(|side| Flow {
        from: &ends[side],
        to: &ends[1 - side],
        requests: &case.requests[side],
        salt: 1000 * side as u64,
        completed: 0,
        received: 0,
        failed: false,
    });
    flows.iter().try_for_each(Flow::post_requests)?;
    if !case.receives_after.is_zero() {
        testbed.run_for(case.receives_after)?;
    }
    for (side, flow) in flows.iter().enumerate() {
        flow.post_receives()?;
        observers.borrow_mut()[1 - side].receives = flow.consumers().count() as u64;
    }

    let mut succeeded = [0; 2];
    let mut collect = || -> Result<Option<()>> {
        for (side, end) in ends.iter().enumerate() {
            for completion in end.cq.drain()? {
                if completion.is_send() {
                    flows[side].on_send_completion(&completion);
                    succeeded[side] += usize::from(completion.status().is_ok());
                } else {
                    flows[1 - side].on_receive_completion(&completion);
                }
            }
        }
        Ok(flows.iter().all(|flow| flow.completed == flow.requests.len()).then_some(()))
    };
    testbed.run_until("every request completed", &mut collect)?;
    testbed.run_until_idle()?;
    collect()?;
    flows.iter().zip(succeeded).for_each(|(flow, succeeded)| flow.assert_once(succeeded));
    Ok((ends, observers))
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn on_a_poor_link_everything_arrives_and_the_counters_match_the_wire(case in case(8, 7..8)) {
        let (ends, observers) = run(&case)?;
        for (side, end) in ends.iter().enumerate() {
            prop_assert_eq!(end.qp.state()?, QpState::RTS);
            let (transport, vport) = (end.device.counters()?, end.device.vport_counters()?);
            let observer = &observers.borrow()[side];
            for name in OBSERVED {
                let counted = if name.contains('.') { vport[name] } else { transport[name] };
                prop_assert_eq!(counted, observer.counters.get(name).copied().unwrap_or(0), "{}", name);
            }
            prop_assert_eq!(transport["rp_cnp_handled"], observer.cnps + transport["roce_slow_restart_cnps"]);
            let causes: u64 = CAUSES_OF_REWINDS.iter().map(|&name| transport[name]).sum();
            prop_assert!(observer.rewinds <= causes, "a retransmission that no counter explains");
        }
    }

    #[test]
    fn on_a_terrible_link_each_request_arrives_once_or_is_reported(case in case(60, 1..3)) {
        let (ends, _) = run(&case)?;
        for end in ends {
            let failed = u64::from(end.qp.state()? == QpState::ERROR);
            prop_assert_eq!(end.device.counters()?["req_transport_retries_exceeded"], failed);
        }
    }
}
