//! A learning switch, with links that are either instant or have a rate, a delay and queues.

#![expect(
    clippy::indexing_slicing,
    reason = "ports are numbered by the caller, and priorities taken modulo their number"
)]

mod queued;
mod settings;

use std::ops::Range;

use rustc_hash::FxHashMap;

use self::queued::QueuedLinks;
pub use self::settings::LinkSettings;
use crate::{Mac, Packet, Time};

/// The most addresses that the switch remembers.
const TABLE_SIZE: usize = 4096;
/// A turn on an unthrottled link: long enough to hide its cost, short enough to stay in cache.
const UNTHROTTLED_BURST: usize = 256 * 1024;

/// A port of the switch, numbered from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortId(pub usize);

/// The frames that passed one port of the switch.
///
/// Summed over the ports of an idle switch, `received + copies = forwarded + dropped()`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct PortStatistics {
    /// Sent by the station.
    pub received: u64,
    /// Made by flooding the station's frames, beyond the first of each.
    pub copies: u64,
    /// Delivered to the station, not counting pause frames.
    pub forwarded: u64,
    /// Marked as congested on their way to the station.
    pub marked: u64,
    /// From the station, with no other port to go to; and its MAC control frames.
    pub dropped_filtered: u64,
    /// From a station that sent far faster than its link, or that could not be made to wait.
    pub dropped_overrun: u64,
    /// From the station, with a payload outside its memory.
    pub dropped_unreadable: u64,
    /// From a station that kept sending on a paused priority.
    pub dropped_pause_ignored: u64,
    /// For the station, when its queue was full.
    pub dropped_queue_full: u64,
    /// PFC frames sent to the station, to pause or to resume it.
    pub pauses: u64,
}

impl PortStatistics {
    /// The frames dropped for any cause.
    pub fn dropped(&self) -> u64 {
        self.dropped_filtered
            + self.dropped_overrun
            + self.dropped_unreadable
            + self.dropped_pause_ignored
            + self.dropped_queue_full
    }
}

/// Decides where frames go, and keeps the books.
#[derive(Debug)]
struct Forwarding {
    stations: FxHashMap<Mac, PortId>,
    statistics: Vec<PortStatistics>,
}

impl Forwarding {
    /// Learns the packet's source, and returns the ports by which it leaves.
    #[inline]
    fn route(&mut self, from: PortId, packet: &Packet) -> impl Iterator<Item = PortId> + use<> {
        let candidates = self.candidates(from, packet);
        let outputs = (candidates.len() - usize::from(candidates.contains(&from.0))) as u64;
        let statistics = &mut self.statistics[from.0];
        match outputs.checked_sub(1) {
            Some(copies) => statistics.copies += copies * u64::from(packet.count()),
            None => statistics.dropped_filtered += u64::from(packet.count()),
        }
        candidates.map(PortId).filter(move |&port| port != from)
    }

    #[inline]
    fn candidates(&mut self, from: PortId, packet: &Packet) -> Range<usize> {
        if packet.mac_control().is_some() {
            return 0..0;
        }
        let source = packet.source();
        if !source.is_group() && self.stations.get(&source) != Some(&from) {
            // Forgetting costs only some flooding, and no station can keep another out.
            if self.stations.len() == TABLE_SIZE {
                self.stations.clear();
            }
            self.stations.insert(source, from);
        }
        match self.stations.get(&packet.destination()) {
            Some(port) => port.0..port.0 + 1,
            None => 0..self.statistics.len(),
        }
    }
}

/// An Ethernet switch with one station on each port. It does no I/O and reads no clock.
///
/// Its methods panic on a [`PortId`] that it does not have.
#[derive(Debug)]
pub struct Switch {
    forwarding: Forwarding,
    /// None if the links are unthrottled.
    links: Option<QueuedLinks>,
}

impl Switch {
    /// A switch whose random choices follow from `seed`.
    pub fn new(ports: usize, settings: LinkSettings, seed: u64) -> Self {
        let statistics = vec![PortStatistics::default(); ports];
        Self {
            forwarding: Forwarding { stations: FxHashMap::default(), statistics },
            links: settings.0.map(|throttle| QueuedLinks::new(ports, throttle, seed)),
        }
    }

    /// Takes a packet from a station.
    ///
    /// Unthrottled links deliver it at once, whole and by reference. Throttled ones copy each
    /// frame and deliver it from [`Self::advance`].
    #[inline]
    pub fn send(
        &mut self,
        now: Time,
        from: PortId,
        packet: Packet,
        mut deliver: impl FnMut(PortId, Packet),
    ) {
        let frames = u64::from(packet.count());
        let statistics = &mut self.forwarding.statistics[from.0];
        statistics.received += frames;
        match &mut self.links {
            Some(links) => links.send(now, from, packet, statistics),
            None => {
                for to in self.forwarding.route(from, &packet) {
                    self.forwarding.statistics[to.0].forwarded += frames;
                    deliver(to, packet);
                }
            }
        }
    }

    /// Forgets the addresses behind a port, as a switch does when the link there goes down.
    pub fn forget(&mut self, port: PortId) {
        self.forwarding.stations.retain(|_, at| *at != port);
    }

    /// Counts a frame from a station that could not be made to wait.
    pub fn refuse(&mut self, from: PortId) {
        let statistics = &mut self.forwarding.statistics[from.0];
        statistics.received += 1;
        statistics.dropped_overrun += 1;
    }

    /// Does everything that is due by `now`. Call it before the stations take their turns.
    #[inline]
    pub fn advance(&mut self, now: Time, mut deliver: impl FnMut(PortId, Packet)) {
        if let Some(links) = &mut self.links {
            links.advance(now, &mut self.forwarding, &mut deliver);
        }
    }

    /// When [`Self::advance`] next has something to do.
    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.links.as_ref().map_or(Time::NEVER, QueuedLinks::next_deadline)
    }

    /// When the station's link has carried what it was given. A station waits for this.
    #[inline]
    pub fn ready_at(&self, port: PortId) -> Time {
        self.links.as_ref().map_or(Time(0), |links| links.ready_at(port))
    }

    /// How much a station should send in one turn.
    #[inline]
    pub fn burst_bytes(&self) -> usize {
        self.links.as_ref().map_or(UNTHROTTLED_BURST, QueuedLinks::burst_bytes)
    }

    /// The statistics of every port, in order.
    pub fn statistics(&self) -> &[PortStatistics] {
        &self.forwarding.statistics
    }
}
