//! Frames and bytes through the port and the vport.

#![expect(
    clippy::indexing_slicing,
    reason = "the indices are variants, bins, and priorities modulo their number"
)]

use std::time::Duration;

/// The number of IEEE 802.1p priorities.
pub const PRIORITIES: usize = 8;
/// The bytes of the check sequence that ends a frame on the cable.
pub const FCS_LEN: usize = 4;
/// The shortest frame on a cable, with its FCS. Every MAC control frame is this long.
pub(crate) const MIN_CABLE_LEN: usize = 64;
/// The longest frame, with its FCS, in each bin of the size histogram but the last.
const BIN_ENDS: [usize; 9] = [64, 127, 255, 511, 1023, 1518, 2047, 4095, 8191];

/// Whom a frame's destination address names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cast {
    #[default]
    Unicast,
    Multicast,
    Broadcast,
}

/// A run of frames that count alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frames {
    pub count: u32,
    /// The length of each, without its FCS.
    pub len: usize,
    pub cast: Cast,
    /// From 0 to 7.
    pub priority: u8,
    /// Whether they belong to the RoCE transport.
    pub rdma: bool,
}

impl Frames {
    /// The length of each on the cable: padded, and with its FCS.
    #[inline]
    fn cable_len(self) -> usize {
        (self.len + FCS_LEN).max(MIN_CABLE_LEN)
    }
}

/// Packets and their bytes. Both wrap at 64 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub packets: u64,
    pub bytes: u64,
}

impl Tally {
    #[inline]
    pub(crate) fn add(&mut self, packets: u64, bytes: u64) {
        self.packets = self.packets.wrapping_add(packets);
        self.bytes = self.bytes.wrapping_add(bytes);
    }

    pub(crate) fn sum<'a>(tallies: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        tallies.into_iter().for_each(|tally| sum.add(tally.packets, tally.bytes));
        sum
    }

    #[inline]
    fn add_frames(&mut self, count: u32, len: usize) {
        self.add(count.into(), u64::from(count).wrapping_mul(len as u64));
    }
}

/// What pause frames did to one priority.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pauses {
    pub frames: u64,
    pub duration: Duration,
    pub resumptions: u64,
}

/// Frames on the cable. Tallies are by priority, then by cast.
#[derive(Clone, Debug, Default)]
pub(crate) struct PortTraffic {
    pub sent: [[Tally; 3]; PRIORITIES],
    pub received: [[Tally; 3]; PRIORITIES],
    pub received_by_size: [u64; BIN_ENDS.len() + 1],
    pub pause_frames: u64,
    pub pauses: [Pauses; PRIORITIES],
}

impl PortTraffic {
    #[inline]
    pub fn send(&mut self, frames: Frames) {
        self.sent[usize::from(frames.priority) % PRIORITIES][frames.cast as usize]
            .add_frames(frames.count, frames.cable_len());
    }

    #[inline]
    pub fn receive(&mut self, frames: Frames) {
        let len = frames.cable_len();
        self.received[usize::from(frames.priority) % PRIORITIES][frames.cast as usize]
            .add_frames(frames.count, len);
        let bin = BIN_ENDS.iter().filter(|&&end| len > end).count();
        self.received_by_size[bin] += u64::from(frames.count);
    }

    pub fn receive_pause(&mut self, priorities: u8) {
        self.pause_frames += 1;
        for (priority, pauses) in self.pauses.iter_mut().enumerate() {
            pauses.frames += u64::from(priorities >> priority & 1);
        }
    }

    pub fn hold(&mut self, priority: u8, duration: Duration, resumed: bool) {
        let pauses = &mut self.pauses[usize::from(priority) % PRIORITIES];
        pauses.duration = pauses.duration.saturating_add(duration);
        pauses.resumptions += u64::from(resumed);
    }
}

/// What the vport counts apart.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Class {
    Unicast,
    Multicast,
    Broadcast,
    RdmaUnicast,
    RdmaMulticast,
}

impl Class {
    #[inline]
    fn of(frames: Frames) -> Self {
        match (frames.rdma, frames.cast) {
            (false, Cast::Unicast) => Self::Unicast,
            (false, Cast::Multicast) => Self::Multicast,
            (false, Cast::Broadcast) => Self::Broadcast,
            (true, Cast::Unicast) => Self::RdmaUnicast,
            (true, _) => Self::RdmaMulticast,
        }
    }
}

/// Frames of the function, by [`Class`].
#[derive(Clone, Debug, Default)]
pub(crate) struct VportTraffic {
    pub sent: [Tally; 5],
    pub received: [Tally; 5],
    pub looped: Tally,
}

impl VportTraffic {
    #[inline]
    pub fn send(&mut self, frames: Frames) {
        self.sent[Class::of(frames) as usize]
            .add_frames(frames.count, frames.cable_len() - FCS_LEN);
    }

    #[inline]
    pub fn receive(&mut self, frames: Frames) {
        // Real cards count the FCS here for Ethernet, and nowhere else at the vport.
        let len = frames.cable_len() - if frames.rdma { FCS_LEN } else { 0 };
        self.received[Class::of(frames) as usize].add_frames(frames.count, len);
    }

    #[inline]
    pub fn loop_back(&mut self, frames: Frames) {
        self.looped.add_frames(frames.count, frames.cable_len() - FCS_LEN);
    }
}
