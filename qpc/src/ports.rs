//! What lets a function's queues use either port of their card.

use cxemu_counters::Counter;
use cxemu_net::{PRIORITIES, Time};

use crate::{DataPath, congestion};

/// A port of an RDMA device. Only the master of a dual-port device has a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RocePort {
    First,
    Second,
}

impl RocePort {
    /// The number that the driver gives it.
    #[inline]
    pub fn number(self) -> u8 {
        self as u8 + 1
    }
}

/// The port that a queue asks for. The card decides which it gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Affinity {
    /// Its function's own, even in a LAG.
    Strict,
    First,
    Second,
}

impl Affinity {
    /// All, in the order of their values.
    pub const ALL: [Self; 3] = [Self::Strict, Self::First, Self::Second];

    /// For a port's number, or for 0 where the driver names none.
    #[inline]
    pub(crate) fn numbered(number: u8) -> Self {
        if number == 2 { Self::Second } else { Self::First }
    }
}

/// For each affinity, the priorities that may not send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Paused(pub [u8; Affinity::ALL.len()]);

impl Paused {
    #[inline]
    #[expect(clippy::indexing_slicing, reason = "the array has a place for each variant")]
    pub(crate) fn stops(self, affinity: Affinity, priority: u8) -> bool {
        self.0[affinity as usize] >> (usize::from(priority) % PRIORITIES) & 1 != 0
    }
}

/// What the ports hold back, and when that next changes.
#[derive(Clone, Copy, Debug)]
pub struct Holds {
    pub paused: Paused,
    pub until: Time,
}

/// A dual-port device's second port, as its master's QPs see it. It is another function's.
#[derive(Debug, Default)]
pub struct SecondPort {
    /// A copy of that function's.
    pub congestion: congestion::Parameters,
    /// What the card has yet to add to that function's counts.
    pub events: Vec<(Counter, u64)>,
    pub q_key_violations: u16,
}

impl DataPath {
    /// The port with this number, if the function has it.
    pub fn roce_port(&self, number: u8) -> Option<RocePort> {
        match number {
            1 => Some(RocePort::First),
            2 if self.second_port.is_some() => Some(RocePort::Second),
            _ => None,
        }
    }

    #[inline]
    fn second_port_if(&mut self, port: RocePort) -> Option<&mut SecondPort> {
        self.second_port.as_mut().filter(|_| port == RocePort::Second)
    }

    /// Counts events that belong to a port, whichever function's QP they concern.
    #[inline]
    pub(crate) fn count_on(&mut self, port: RocePort, counter: Counter, count: u64) {
        match self.second_port_if(port) {
            Some(second) => second.events.push((counter, count)),
            None => self.counters.add(counter, count),
        }
    }

    pub(crate) fn count_q_key_violation(&mut self, port: RocePort) {
        let violations = match self.second_port_if(port) {
            Some(second) => &mut second.q_key_violations,
            None => &mut self.q_key_violations,
        };
        *violations = violations.saturating_add(1);
    }

    #[inline]
    pub(crate) fn congestion_on(&self, port: RocePort) -> &congestion::Parameters {
        match (&self.second_port, port) {
            (Some(second), RocePort::Second) => &second.congestion,
            _ => &self.congestion,
        }
    }
}
