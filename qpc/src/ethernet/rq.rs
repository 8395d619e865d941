//! An Ethernet receive queue.

use cxemu_counters::{Counter, QCounter, SetRef};
use cxemu_ifc::{Cqe, CqeOpcode, Qpn, Rqc, WqState};
use cxemu_net::offload::{self, Inspection, L3, L4};
use cxemu_net::{Payload, Time};

use crate::failure::Failure;
use crate::flush::Flush;
use crate::receive_queue::Receive;
use crate::{DataPath, Owner, ReceiveQueue};

const MAC_BYTES: usize = 12;
const TAG_BYTES: usize = 4;
const ETHERTYPE_BYTES: usize = 2;

/// An Ethernet receive queue.
#[derive(Debug)]
pub struct Rq {
    rqn: Qpn,
    pub context: Rqc,
    pub counter_set: SetRef,
    wqes: ReceiveQueue,
    flush: Option<Flush>,
}

/// A frame on its way to a receive queue.
#[derive(Clone, Copy)]
pub(super) struct Arrival<'a> {
    pub frame: &'a [u8],
    pub headers: &'a Inspection<'a>,
    /// The completion's fields that steering and RSS fill in.
    pub cqe: Cqe,
}

impl Rq {
    /// A queue in the state that its context gives.
    pub fn new(rqn: Qpn, context: Rqc, counter_set: SetRef, wqes: ReceiveQueue) -> Self {
        Self { rqn, context, counter_set, wqes, flush: None }
    }

    /// The context, with its live state and counters.
    pub fn query(&self) -> Rqc {
        let (taken, posted) = self.wqes.counters();
        let wq = self.context.wq().with_hw_counter(taken.into()).with_sw_counter(posted.into());
        self.context.with_wq(wq)
    }

    /// Changes the state. A reset starts the ring again at 0.
    pub fn set_state(&mut self, now: Time, state: WqState) {
        if state == WqState::RESET {
            self.wqes.restart();
        }
        self.context.set_state(state);
        let own = matches!(self.wqes, ReceiveQueue::Own(_));
        let flushes = state == WqState::ERROR && self.context.flush_in_error_en() && own;
        self.flush = flushes.then(|| Flush::new(now));
    }

    pub(crate) fn next_turn(&self) -> Time {
        self.flush.map_or(Time::NEVER, |flush| flush.next)
    }

    pub(crate) fn take_turn(&mut self, path: &mut DataPath) {
        if let Some(mut flush) = self.flush {
            flush.run(path.now, || {
                let wqe = self.take(path);
                wqe.inspect(|wqe| self.report(path, wqe, Failure::FLUSHED)).is_some()
            });
            self.flush = Some(flush);
        }
    }

    fn take(&mut self, path: &mut DataPath) -> Option<Receive> {
        let context = &self.context;
        let owner =
            Owner { pd: context.wq().pd(), cqn: context.cqn(), user_index: context.user_index() };
        self.wqes.take(path, owner)
    }

    fn report(&self, path: &mut DataPath, wqe: &Receive, failure: Failure) {
        let cqe = failure.report(wqe.completion(self.rqn), CqeOpcode::RESPONDER_ERROR);
        // A CQ that fails raises its own event, and the queue is in error either way.
        let _ = path.complete(wqe.owner.cqn, cqe);
    }

    pub(super) fn receive(&mut self, path: &mut DataPath, arrival: Arrival<'_>) {
        let Arrival { frame, headers, cqe } = arrival;
        let wqe = if self.context.state() == WqState::READY { self.take(path) } else { None };
        let Some(wqe) = wqe else {
            return path.counters.sets.add(self.counter_set, QCounter::OutOfBuffer);
        };
        let stripped = headers.vlan_tci.filter(|_| !self.context.vsd());
        let Some((macs, rest)) = frame.split_at_checked(MAC_BYTES) else { return };
        let rest = rest.get(stripped.map_or(0, |_| TAG_BYTES)..).unwrap_or_default();
        let len = macs.len() + rest.len();
        if len > wqe.capacity() && self.wqes.give_back() {
            return path.counters.add(Counter::RxOversizePktsBuffer, 1);
        }
        let placed = wqe.place(path, self.rqn, MAC_BYTES, Payload::Bytes(rest));
        if let Err(failure) =
            placed.and_then(|()| wqe.place(path, self.rqn, 0, Payload::Bytes(macs)))
        {
            self.report(path, &wqe, failure);
            return self.set_state(path.now, WqState::ERROR);
        }

        // The sum starts at the network header; the driver adds any tag that stays in the frame.
        let network = MAC_BYTES + headers.vlan_tci.map_or(0, |_| TAG_BYTES) + ETHERTYPE_BYTES;
        let cqe = cqe
            .with_opcode(CqeOpcode::SEND)
            .with_wqe_counter(wqe.index)
            .with_user_index(wqe.owner.user_index)
            .with_byte_cnt(len as u32)
            .with_check_sum(offload::checksum(frame.get(network..).unwrap_or_default()))
            .with_l2_ok(true)
            .with_l3_ok(headers.l3_ok)
            .with_l4_ok(headers.l4_ok)
            .with_l3_type(headers.l3.map_or(0, |l3| if l3 == L3::Ipv6 { 1 } else { 2 }))
            .with_l4_type(headers.l4.map_or(0, |l4| if l4 == L4::Tcp { 1 } else { 2 }))
            .with_vlan_stripped(stripped.is_some())
            .with_vlan_info(stripped.unwrap_or(0));
        if path.complete(wqe.owner.cqn, cqe).is_err() {
            self.set_state(path.now, WqState::ERROR);
        }
    }
}
