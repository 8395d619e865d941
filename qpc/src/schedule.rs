//! Gives each queue with work a bounded turn, and wakes those that wait for a time.

use std::collections::{BTreeSet, VecDeque};
use std::net::Ipv6Addr;

use cxemu_ifc::{Cqn, IdSpace, Qpn};
use cxemu_net::{Operation, Psn, RoceHeader, Time};

use crate::{Affinity, Burst, DataPath, Dct, Holds, Paused, Qp, Rq, Sq};

/// How many acknowledgements and CNPs may wait for the port. More are dropped, as on a lossy wire.
const OUTBOX: usize = 1 << 16;

/// The fewest bytes to which a turn is cut, and what a turn costs even if it sends nothing.
const SHORTEST_TURN: usize = 32 << 10;
const TURN_COST: usize = 64;

/// What waits for a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sleeper {
    Queue(Qpn),
    Cq(Cqn),
}

/// What a QP number names.
#[derive(Debug)]
pub enum QueueKind {
    Qp(Qp),
    Dct(Dct),
    Sq(Sq),
    Rq(Rq),
}

/// A queue and its place in the schedule.
#[derive(Debug)]
pub struct Queue {
    pub kind: QueueKind,
    in_line: bool,
    alarm: Time,
}

impl From<QueueKind> for Queue {
    fn from(kind: QueueKind) -> Self {
        Self { kind, in_line: false, alarm: Time::NEVER }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Schedule {
    line: VecDeque<Qpn>,
    alarms: BTreeSet<(Time, Sleeper)>,
    /// Packets that go ahead of all queues, and that outlive the QP that sent them.
    outbox: Vec<(Qpn, Affinity, RoceHeader)>,
    /// Queues that wait for a paused priority, and the priorities that were paused then.
    parked: Vec<Qpn>,
    parked_under: Paused,
    /// CQs that hold completions back until the next turn, to compress them.
    pub compressing: Vec<Cqn>,
}

impl Schedule {
    /// Moves a sleeper's `alarm` to `time`.
    pub fn set_alarm(&mut self, sleeper: Sleeper, alarm: &mut Time, time: Time) {
        if *alarm != Time::NEVER {
            self.alarms.remove(&(*alarm, sleeper));
        }
        if time != Time::NEVER {
            self.alarms.insert((time, sleeper));
        }
        *alarm = time;
    }

    /// Lets an ACK take the place of its QP's previous one to the same peer, if that is the last packet to wait.
    #[inline]
    pub fn merge_ack(
        &mut self,
        source: Qpn,
        to: (Ipv6Addr, Qpn),
        psn: Psn,
        operation: Operation,
    ) -> bool {
        let Some((last_source, _, last)) = self.outbox.last_mut() else { return false };
        let merges = *last_source == source
            && (last.route.destination, last.destination) == to
            && last.operation.is_ack()
            && operation.is_ack();
        if merges && last.psn.is_before(psn) {
            (last.psn, last.operation) = (psn, operation);
        }
        merges
    }

    /// Queues a packet with no payload.
    #[inline]
    pub fn send_first(&mut self, source: Qpn, affinity: Affinity, header: RoceHeader) {
        if self.outbox.len() < OUTBOX {
            self.outbox.push((source, affinity, header));
        }
    }
}

impl DataPath {
    /// Lets `act` work on a queue, and then schedules whatever the queue has to do next.
    #[inline]
    pub fn with_queue<R>(
        &mut self,
        qpn: Qpn,
        act: impl FnOnce(&mut QueueKind, &mut Self) -> R,
    ) -> Option<R> {
        let mut queue = self.queues.take(qpn)?;
        self.sites.turn_to(qpn);
        let result = act(&mut queue.kind, self);
        self.mistakes.blame(&self.memory, IdSpace::Qpn, qpn.0);
        if !queue.in_line {
            let next = match &queue.kind {
                QueueKind::Qp(qp) => qp.next_turn(),
                QueueKind::Dct(dct) => dct.next_turn(),
                QueueKind::Sq(sq) => sq.next_turn(),
                QueueKind::Rq(rq) => rq.next_turn(),
            };
            if next <= self.now {
                queue.in_line = true;
                self.schedule.line.push_back(qpn);
            } else if next < queue.alarm {
                // An alarm that is too early stays: a needless turn costs less than moving it.
                self.schedule.set_alarm(Sleeper::Queue(qpn), &mut queue.alarm, next);
            }
        }
        self.queues.put_back(qpn, queue);
        Some(result)
    }

    /// Removes a queue that nothing refers to.
    pub fn remove_queue(&mut self, qpn: Qpn) -> Result<QueueKind, crate::TableError> {
        let mut queue = self.queues.remove(qpn)?;
        self.watched.forget(qpn);
        self.schedule.set_alarm(Sleeper::Queue(qpn), &mut queue.alarm, Time::NEVER);
        if queue.in_line {
            self.schedule.line.retain(|waiting| *waiting != qpn);
            self.schedule.parked.retain(|waiting| *waiting != qpn);
        }
        Ok(queue.kind)
    }

    /// Takes the send doorbell of the WQE at `index`, or with none a sign that one is on its way.
    pub fn ring_send(&mut self, now: Time, qpn: Qpn, index: Option<u16>) {
        self.now = now;
        self.with_queue(qpn, |queue, path| match queue {
            QueueKind::Qp(qp) => {
                qp.ring(path.now, index);
                qp.send_record().into_iter().for_each(|record| path.watch(qpn, record));
            }
            QueueKind::Sq(sq) => sq.ring(path.now),
            QueueKind::Rq(_) | QueueKind::Dct(_) => {}
        });
    }

    /// Fills `burst` with about `budget` bytes. No queue gets two turns in one call, so a queue
    /// can take the packets of its previous turn as delivered.
    pub fn transmit(&mut self, now: Time, budget: usize, paused: Paused, burst: &mut Burst) {
        self.now = now;
        burst.start(&self.memory, paused);
        self.schedule.outbox.retain(|(source, affinity, header)| {
            burst.change_sender(*affinity);
            let admitted = burst.admits(header.route.priority);
            if admitted {
                burst.push_header(*source, *header);
            }
            !admitted
        });
        if std::mem::replace(&mut self.schedule.parked_under, paused) != paused {
            self.schedule.line.extend(self.schedule.parked.drain(..));
        }
        while let Some(cqn) = self.schedule.compressing.pop() {
            // A CQ that fails raises its own event.
            let _ = self.end_run(cqn);
        }
        self.ring_alarms();
        // Short turns for many queues, so that no peer waits long enough to think a packet lost.
        let waiting = self.schedule.line.len();
        let (share, mut left) = ((budget / waiting.max(1)).max(SHORTEST_TURN), budget);
        for _ in 0..waiting {
            let Some(qpn) = self.schedule.line.pop_front_if(|_| left > 0) else { break };
            let granted = share.min(left);
            burst.grant(granted);
            self.take_turn(qpn, burst);
            left = left.saturating_sub((granted - burst.room()).max(TURN_COST));
        }
    }

    fn take_turn(&mut self, qpn: Qpn, burst: &mut Burst) {
        self.with_queue(qpn, |queue, path| match queue {
            QueueKind::Qp(qp) => qp.take_turn(path, burst),
            QueueKind::Dct(dct) => dct.take_turn(path, burst),
            QueueKind::Sq(sq) => sq.take_turn(path, burst),
            QueueKind::Rq(rq) => rq.take_turn(path),
        });
        if burst.blocked {
            self.schedule.parked.push(qpn);
        } else if let Some(queue) = self.queues.get_mut(qpn) {
            queue.in_line = false;
            self.with_queue(qpn, |_, _| ());
        }
    }

    fn ring_alarms(&mut self) {
        while let Some(&(time, sleeper)) = self.schedule.alarms.first()
            && time <= self.now
        {
            self.schedule.alarms.pop_first();
            match sleeper {
                Sleeper::Cq(cqn) => self.raise_cq_event(cqn),
                Sleeper::Queue(qpn) => {
                    if let Some(queue) = self.queues.get_mut(qpn) {
                        queue.alarm = Time::NEVER;
                    }
                    self.with_queue(qpn, |_, _| ());
                }
            }
        }
    }

    /// When [`transmit`](Self::transmit) next has something to do.
    pub fn next_deadline(&self, now: Time, Holds { paused, until }: Holds) -> Time {
        let Schedule { line, alarms, outbox, parked, parked_under, compressing } = &self.schedule;
        if !(line.is_empty() && compressing.is_empty()) {
            return now;
        }
        let alarm = alarms.first().map_or(Time::NEVER, |(time, _)| *time);
        if outbox.is_empty() && parked.is_empty() {
            return alarm;
        }
        let sendable = outbox
            .iter()
            .any(|(_, affinity, header)| !paused.stops(*affinity, header.route.priority));
        if sendable || paused != *parked_under { now } else { alarm.min(until) }
    }
}
