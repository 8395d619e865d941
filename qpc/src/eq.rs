//! Event queues and the interrupts that they raise.

use std::collections::VecDeque;

use cxemu_ifc::{Eqc, Eqe, Eqn, EventType, IdSpace};
use cxemu_pcie::GuestMemory;

use crate::{Mistakes, Ring, Table, limits};

const COUNTER_MASK: u32 = 0xff_ffff;
/// Doorbells arrive late, so a queue can look full when it is not. This many events wait.
const BACKLOG: usize = 1 << 16;
/// How many events are kept for a trace that is not collecting them.
const RECENT: usize = 1024;

/// An event queue.
#[derive(Debug)]
pub struct Eq {
    context: Eqc,
    ring: Ring,
    /// The asynchronous event types that come here, as bits.
    subscribed: u64,
    producer: u32,
    consumer: u32,
    armed: bool,
    backlog: VecDeque<Eqe>,
}

impl Eq {
    /// An empty queue that takes the event types whose bits are set in `subscribed`.
    pub fn new(context: Eqc, ring: Ring, subscribed: u64) -> Self {
        let backlog = VecDeque::new();
        Self { context, ring, subscribed, producer: 0, consumer: 0, armed: true, backlog }
    }

    /// The context, with its live counters.
    pub fn query(&self) -> Eqc {
        self.context.with_producer_counter(self.producer).with_consumer_counter(self.consumer)
    }

    fn takes(&self, event: EventType) -> bool {
        self.subscribed.checked_shr(event.0.into()).is_some_and(|bits| bits & 1 != 0)
    }

    fn unconsumed(&self) -> u32 {
        self.producer.wrapping_sub(self.consumer) & COUNTER_MASK
    }

    /// Writes waiting events while there is room. Returns whether the ring was in reach.
    fn write_backlog(&mut self, memory: &GuestMemory) -> bool {
        let mut reached = true;
        while self.unconsumed() < self.ring.entries()
            && let Some(eqe) = self.backlog.pop_front()
        {
            let entry = eqe.with_owner_bit(self.ring.owner(self.producer));
            match memory.publish(self.ring.span(self.producer, 0).address, &entry) {
                Ok(()) => self.producer = self.producer.wrapping_add(1),
                Err(_) => reached = false,
            }
        }
        reached
    }

    /// The vector to raise, as a bit.
    fn take_interrupt(&mut self) -> u64 {
        if !self.armed || self.unconsumed() == 0 {
            return 0;
        }
        self.armed = false;
        1u64.checked_shl(self.context.intr().into()).unwrap_or(0)
    }
}

/// A function's event queues.
#[derive(Debug)]
pub struct Events {
    pub queues: Table<Eqn, Eq>,
    pub mistakes: Mistakes,
    raised: u64,
    recent: VecDeque<(Eqn, Eqe)>,
}

impl Default for Events {
    fn default() -> Self {
        Self {
            queues: Table::new(1..1 << limits::LOG_EQS),
            mistakes: Mistakes::default(),
            raised: 0,
            recent: VecDeque::new(),
        }
    }
}

impl Events {
    /// The queue that takes events of this type.
    pub fn subscriber(&self, event: EventType) -> Option<Eqn> {
        self.queues.iter().find(|(_, eq)| eq.takes(event)).map(|(eqn, _)| eqn)
    }

    /// Posts an event to one queue.
    pub fn post(&mut self, memory: &GuestMemory, eqn: Eqn, eqe: Eqe) {
        if let Some(eq) = self.queues.get_mut(eqn).filter(|eq| eq.backlog.len() < BACKLOG) {
            eq.backlog.push_back(eqe);
            self.drain(memory, eqn);
        }
    }

    fn drain(&mut self, memory: &GuestMemory, eqn: Eqn) {
        let Some(eq) = self.queues.get_mut(eqn) else { return };
        if !eq.write_backlog(memory) {
            self.mistakes.blame(memory, IdSpace::Eqn, eqn.0);
        }
        self.raised |= eq.take_interrupt();
    }

    /// Posts an asynchronous event to the queue that subscribes to it, if any does.
    pub fn announce(&mut self, memory: &GuestMemory, eqe: Eqe) {
        let Some(eqn) = self.subscriber(eqe.event_type()) else { return };
        self.post(memory, eqn, eqe);
        if self.recent.len() < RECENT {
            self.recent.push_back((eqn, eqe));
        }
    }

    /// Takes a doorbell: the queue in the top byte and its consumer index below.
    pub fn ring(&mut self, memory: &GuestMemory, doorbell: u32, arm: bool) {
        if let Some(eq) = self.queues.get_mut(Eqn(doorbell >> 24)) {
            eq.consumer = doorbell & COUNTER_MASK;
            eq.armed |= arm;
            self.drain(memory, Eqn(doorbell >> 24));
        }
    }

    /// The MSI-X vectors raised since the last call, as bits.
    pub fn take_interrupts(&mut self) -> u64 {
        std::mem::take(&mut self.raised)
    }

    /// Raises again the vectors that [`Self::take_interrupts`] took.
    pub fn restore_interrupts(&mut self, vectors: u64) {
        self.raised |= vectors;
    }

    /// The asynchronous events announced since the last call.
    pub fn take_recent(&mut self) -> impl Iterator<Item = (Eqn, Eqe)> {
        self.recent.drain(..)
    }
}
