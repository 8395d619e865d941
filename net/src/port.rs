//! A card's MAC: link state, MTU, flow control and the physical port's counters.

#![expect(clippy::indexing_slicing, reason = "the bits of a `u8` are as many as the priorities")]

use az::SaturatingAs;
use cxemu_counters::{Cast, Counter, Counters, FCS_LEN, Frames};

use crate::headers::MIN_FRAME_LEN;
use crate::{Mac, PRIORITIES, Packet, Pause, Quanta, Rate, Time};

impl Packet<'_> {
    /// The packet as counters see it.
    #[inline]
    pub fn frames(&self) -> Frames {
        let cast = match self.destination() {
            Mac::BROADCAST => Cast::Broadcast,
            group if group.is_group() => Cast::Multicast,
            _ => Cast::Unicast,
        };
        Frames {
            count: self.count(),
            len: self.frame_len(),
            cast,
            priority: self.priority(),
            rdma: matches!(self, Self::Roce(_)),
        }
    }
}

/// Which pause frames a port obeys (`rx`) and may send (`tx`). PFC has a bit for each priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PauseSettings {
    pub global_rx: bool,
    pub global_tx: bool,
    pub pfc_rx: u8,
    pub pfc_tx: u8,
}

impl Default for PauseSettings {
    /// Global pause in both directions and no PFC, as a real card starts.
    fn default() -> Self {
        Self { global_rx: true, global_tx: true, pfc_rx: 0, pfc_tx: 0 }
    }
}

/// A pause in force.
#[derive(Clone, Copy, Debug, Default)]
struct Hold {
    /// The priorities that it stops.
    priorities: u8,
    /// How much of it the counters already show.
    counted_to: Time,
    until: Time,
}

/// A card's physical port. It starts with its link down.
///
/// A card takes each frame at once, so its port obeys pause frames but has no cause to send any.
#[derive(Clone, Debug)]
pub struct Port {
    pub pause: PauseSettings,
    rate: Rate,
    up: bool,
    mtu: u16,
    /// By the priority under which they are counted, which is 0 for a global pause.
    holds: [Hold; PRIORITIES],
    /// A bit for each entry of `holds` whose end has not been counted.
    held: u8,
}

impl Port {
    /// A port of this speed, which sets how long a pause frame stops it.
    pub fn new(rate_mbps: u32) -> Self {
        Self {
            pause: PauseSettings::default(),
            rate: Rate::from_mbps(rate_mbps),
            up: false,
            mtu: 1522,
            holds: Default::default(),
            held: 0,
        }
    }

    /// Brings the link up or takes it down, which ends every pause.
    pub fn set_link(&mut self, up: bool, counters: &mut Counters) {
        if self.up && !up {
            counters.add(Counter::LinkDownEventsPhy, 1);
            self.held = 0;
        }
        self.up = up;
    }

    /// Whether the link is up.
    #[inline]
    pub fn is_up(&self) -> bool {
        self.up
    }

    /// Sets the longest frame, FCS included.
    pub fn set_mtu(&mut self, mtu: u16) {
        self.mtu = mtu;
    }

    /// The longest frame, FCS included.
    #[inline]
    pub fn mtu(&self) -> u16 {
        self.mtu
    }

    #[inline]
    fn fits(&self, frames: &Frames) -> bool {
        frames.len + FCS_LEN <= usize::from(self.mtu)
    }

    /// Counts a packet on its way out, and says whether it goes on the cable.
    #[inline]
    pub fn send(&self, packet: &Packet, counters: &mut Counters) -> bool {
        let frames = packet.frames();
        let cause = if !self.up {
            Counter::TxDiscardsPhy
        } else if !self.fits(&frames) {
            Counter::TxErrorsPhy
        } else {
            counters.port_sent(frames);
            return true;
        };
        counters.add(cause, frames.count.into());
        false
    }

    /// Counts a packet from the cable, and says whether it goes on into the card.
    #[inline]
    pub fn receive(&mut self, now: Time, packet: &Packet, counters: &mut Counters) -> bool {
        let frames = packet.frames();
        if !self.up {
            return false;
        }
        self.count_paused_time(now, counters);
        // The shortest RoCE packets have 58 bytes, and are padded on the cable.
        let cause = if frames.len < MIN_FRAME_LEN && !frames.rdma {
            Counter::RxUndersizePktsPhy
        } else if !self.fits(&frames) {
            Counter::RxOversizePktsPhy
        } else if let Some(frame) = packet.mac_control() {
            if let Some(pause) = Pause::parse(frame) {
                self.obey(now, pause, counters);
                return false;
            }
            Counter::RxUnsupportedOpPhy
        } else {
            counters.port_received(frames);
            return true;
        };
        counters.add(cause, frames.count.into());
        false
    }

    /// Counts a frame from the cable whose FCS is wrong.
    pub fn receive_damaged(&mut self, counters: &mut Counters) {
        if self.up {
            counters.add(Counter::RxCrcErrorsPhy, 1);
        }
    }

    fn obey(&mut self, now: Time, pause: Pause, counters: &mut Counters) {
        let mut obeyed = 0;
        let mut hold = |index: usize, priorities, time: Quanta| {
            let until = now + time.duration(self.rate);
            self.holds[index] = Hold { priorities, counted_to: now, until };
            self.held |= u8::from(time != Quanta::RESUME) << index;
            obeyed |= 1 << index;
        };
        match pause {
            Pause::Global(time) if self.pause.global_rx => hold(0, u8::MAX, time),
            Pause::Global(_) => {}
            Pause::Priorities(times) => {
                for priority in bits(self.pause.pfc_rx) {
                    if let Some(time) = times[priority] {
                        hold(priority, 1 << priority, time);
                    }
                }
            }
        }
        counters.pause_received(obeyed);
        self.count_paused_time(now, counters);
    }

    /// Brings the counters of paused time up to `now`. Every frame that arrives does so too.
    #[inline]
    pub fn count_paused_time(&mut self, now: Time, counters: &mut Counters) {
        for index in bits(self.held) {
            let hold = &mut self.holds[index];
            let (end, over) = (hold.until.min(now), hold.until <= now);
            counters.paused(index.saturating_as::<u8>(), end - hold.counted_to, over);
            hold.counted_to = end;
            self.held &= !(u8::from(over) << index);
        }
    }

    #[inline]
    fn holds_at(&self, now: Time) -> impl Iterator<Item = &Hold> {
        bits(self.held).map(|index| &self.holds[index]).filter(move |hold| hold.until > now)
    }

    /// The priorities that may not send, a bit for each.
    #[inline]
    pub fn paused(&self, now: Time) -> u8 {
        self.holds_at(now).fold(0, |priorities, hold| priorities | hold.priorities)
    }

    /// When the next pause runs out; never if there is none.
    #[inline]
    pub fn resume_at(&self, now: Time) -> Time {
        self.holds_at(now).map(|hold| hold.until).min().unwrap_or(Time::NEVER)
    }
}

/// The positions of the bits that are set.
#[inline]
fn bits(mut mask: u8) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = mask.trailing_zeros() as usize;
        mask &= mask.checked_sub(1)?;
        Some(lowest)
    })
}
