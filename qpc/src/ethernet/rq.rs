//! An Ethernet receive queue.

use cxemu_counters::{Counter, QCounter, SetRef};
use cxemu_ifc::{Qpn, Rqc, WqState};
use cxemu_net::Time;

use super::Strides;
use super::delivery::{Arrival, Buffers, Delivery, Loss};
use crate::failure::Failure;
use crate::flush::Flush;
use crate::{DataPath, Owner, ReceiveQueue};

/// An Ethernet receive queue.
#[derive(Debug)]
pub struct Rq {
    pub context: Rqc,
    pub counter_set: SetRef,
    buffers: Buffers,
    /// `None` if each WQE takes one frame.
    strides: Option<Strides>,
    flush: Option<Flush>,
}

impl Rq {
    /// A queue in the state that its context gives.
    pub fn new(
        rqn: Qpn,
        context: Rqc,
        counter_set: SetRef,
        wqes: ReceiveQueue,
        strides: Option<Strides>,
    ) -> Self {
        let owner =
            Owner { pd: context.wq().pd(), cqn: context.cqn(), user_index: context.user_index() };
        Self { context, counter_set, buffers: Buffers { rqn, owner, wqes }, strides, flush: None }
    }

    /// The context, with its live state and counters.
    pub fn query(&self) -> Rqc {
        let (taken, posted) = self.buffers.wqes.counters();
        let wq = self.context.wq().with_hw_counter(taken.into()).with_sw_counter(posted.into());
        self.context.with_wq(wq)
    }

    /// Changes the state. A reset starts the ring again at 0.
    pub fn set_state(&mut self, now: Time, state: WqState) {
        if state == WqState::RESET {
            self.buffers.wqes.restart();
            self.strides.as_mut().and_then(Strides::abandon);
        }
        self.context.set_state(state);
        let own = matches!(self.buffers.wqes, ReceiveQueue::Own(_));
        let flushes = state == WqState::ERROR && self.context.flush_in_error_en() && own;
        self.flush = flushes.then(|| Flush::new(now));
    }

    fn is_ready(&self) -> bool {
        self.context.state() == WqState::READY
    }

    pub(crate) fn next_turn(&self) -> Time {
        match (&self.flush, &self.strides) {
            (Some(flush), _) => flush.next,
            (None, Some(strides)) if self.is_ready() => strides.due(),
            _ => Time::NEVER,
        }
    }

    pub(crate) fn take_turn(&mut self, path: &mut DataPath) {
        let due = self.next_turn() <= path.now;
        let Self { buffers, strides, flush, .. } = self;
        if let Some(flush) = flush {
            flush.run(path.now, || {
                let wqe = strides.as_mut().and_then(Strides::abandon);
                let wqe = wqe.or_else(|| buffers.take_to_flush(path));
                wqe.inspect(|wqe| buffers.report(path, wqe, Failure::FLUSHED)).is_some()
            });
        } else if let Some(strides) = strides.as_mut().filter(|_| due)
            && strides.finish_merge(path, buffers).is_err()
        {
            self.set_state(path.now, WqState::ERROR);
        }
    }

    pub(super) fn receive(&mut self, path: &mut DataPath, arrival: Arrival<'_>) {
        let (delivery, ready) = (Delivery::new(arrival, !self.context.vsd()), self.is_ready());
        let received = match &mut self.strides {
            _ if !ready => Err(Loss::NoBuffer),
            Some(strides) => strides.receive(path, &mut self.buffers, &delivery),
            None => self.fill_one_wqe(path, &delivery),
        };
        match received {
            Ok(()) => {}
            Err(Loss::NoBuffer) => {
                path.count(self.buffers.rqn, self.counter_set, QCounter::OutOfBuffer, 1)
            }
            Err(Loss::TooLong) => path.counters.add(Counter::RxOversizePktsBuffer, 1),
            Err(Loss::QueueFailed) => self.set_state(path.now, WqState::ERROR),
        }
    }

    fn fill_one_wqe(&mut self, path: &mut DataPath, delivery: &Delivery<'_>) -> Result<(), Loss> {
        let wqe = self.buffers.take(path).ok_or(Loss::NoBuffer)?;
        if delivery.len() > wqe.capacity() && self.buffers.wqes.give_back() {
            return Err(Loss::TooLong);
        }
        self.buffers.place(path, &wqe, 0, &delivery.parts)?;
        self.buffers.complete(path, &wqe, delivery.cqe.with_wqe_counter(wqe.index))
    }
}
