//! Every counter of the card, with its width, wrap and clearing.
//!
//! The data path records each event once. Everything that a user reads is derived from that record,
//! as [`table`] declares.

#![cfg_attr(test, allow(clippy::restriction, clippy::pedantic))]

mod flows;
mod names;
mod replies;
mod sets;
pub mod table;
mod traffic;
mod values;

pub use cxemu_ifc::SHARED_UID;
pub use flows::{FlowCounterError, FlowCounters};
pub use names::NameError;
pub use replies::Reply;
pub use sets::{QCounter, QCounterSets, SetError, SetInfo, SetRef, SetRole};
pub use traffic::{Cast, FCS_LEN, Frames, PRIORITIES, Tally};

use std::time::Duration;
use traffic::{PortTraffic, VportTraffic};

/// How many Q counter sets a function has unless a scenario says otherwise.
pub const DEFAULT_SET_LIMIT: usize = 128;

/// An event of the function or its port, named after the counter that shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount, strum::VariantArray)]
pub enum Counter {
    NpCnpSent,
    NpEcnMarkedRocePackets,
    RpCnpHandled,
    RpCnpIgnored,
    RxIcrcEncapsulated,
    RxSteerMissedPackets,
    RxOversizePktsBuffer,
    LinkDownEventsPhy,
    TxDiscardsPhy,
    TxErrorsPhy,
    RxOversizePktsPhy,
    RxUndersizePktsPhy,
    /// A frame damaged on the cable. It shows as a CRC, a symbol and a PCS symbol error.
    RxCrcErrorsPhy,
    /// A MAC control frame that is no pause frame. The frame itself is counted by this too.
    RxUnsupportedOpPhy,
}

/// The counters of one function and its port.
#[derive(Clone, Debug)]
pub struct Counters {
    pub sets: QCounterSets,
    pub flows: FlowCounters,
    events: [u64; <Counter as strum::EnumCount>::COUNT],
    port: PortTraffic,
    vport: VportTraffic,
    /// What clearing and presetting have added to each of [`table::entries`], modulo 2^64.
    adjustments: Vec<u64>,
}

impl Default for Counters {
    fn default() -> Self {
        Self::new(DEFAULT_SET_LIMIT)
    }
}

#[expect(clippy::indexing_slicing, reason = "the array has a place for each variant")]
impl Counters {
    /// Counters at zero, with room for `set_limit` Q counter sets (255 at most).
    pub fn new(set_limit: usize) -> Self {
        Self {
            sets: QCounterSets::new(set_limit),
            flows: FlowCounters::default(),
            events: [0; _],
            port: PortTraffic::default(),
            vport: VportTraffic::default(),
            adjustments: vec![0; table::entries().len()],
        }
    }

    /// Frees what a driver allocated. The port's and the vport's counters outlive the driver.
    pub fn release_all(&mut self) {
        self.sets.release_all();
        self.flows = FlowCounters::default();
    }

    /// Counts `count` events.
    #[inline]
    pub fn add(&mut self, counter: Counter, count: u64) {
        self.events[counter as usize] = self.events(counter).wrapping_add(count);
    }

    /// How many such events there have been, whatever was cleared or preset.
    #[inline]
    pub fn events(&self, counter: Counter) -> u64 {
        self.events[counter as usize]
    }

    /// Counts frames that left on the cable.
    #[inline]
    pub fn port_sent(&mut self, frames: Frames) {
        self.port.send(frames);
    }

    /// Counts good frames that came in on the cable, other than MAC control frames.
    #[inline]
    pub fn port_received(&mut self, frames: Frames) {
        self.port.receive(frames);
    }

    /// Counts one pause frame that came in. Bit N of `priorities` is set if the port obeys it on
    /// priority N; a global pause is counted as priority 0, where the driver looks for it.
    pub fn pause_received(&mut self, priorities: u8) {
        self.port.receive_pause(priorities);
    }

    /// Counts time for which a pause held `priority` back, and whether it now sends again.
    pub fn paused(&mut self, priority: u8, duration: Duration, resumed: bool) {
        self.port.hold(priority, duration, resumed);
    }

    /// Counts frames that the function sent, to the cable or to itself.
    #[inline]
    pub fn vport_sent(&mut self, frames: Frames) {
        self.vport.send(frames);
    }

    /// Counts frames that reached the function, from the cable or from itself.
    #[inline]
    pub fn vport_received(&mut self, frames: Frames) {
        self.vport.receive(frames);
    }

    /// Counts frames that the function sent to itself. They are also sent and received.
    #[inline]
    pub fn vport_looped(&mut self, frames: Frames) {
        self.vport.loop_back(frames);
    }
}
