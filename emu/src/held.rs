//! Packets that a fault rule holds back.

use std::collections::BTreeMap;

use cxemu_net::{OwnedPacket, Time};

use crate::faults::PacketSite;
use crate::network::Hop;

/// With this many bytes held, senders wait.
const FULL: usize = 64 << 20;

/// When a packet is due, and a serial number that keeps equal times in order.
type Key = (Time, u64);

#[derive(Default)]
pub(crate) struct Held {
    packets: BTreeMap<Key, (Hop, OwnedPacket)>,
    /// Those that go as soon as another packet has passed their site; one at most for each site.
    overtakable: Vec<(PacketSite, Key)>,
    serial: u64,
    bytes: usize,
}

fn size(packet: &OwnedPacket) -> usize {
    size_of::<(Key, Hop, OwnedPacket)>() + packet.packet().frame_len()
}

impl Held {
    pub fn hold(&mut self, until: Time, hop: Hop, packet: OwnedPacket) {
        self.serial += 1;
        self.bytes += size(&packet);
        self.packets.insert((until, self.serial), (hop, packet));
    }

    pub fn hold_until_overtaken(&mut self, at_most_until: Time, hop: Hop, packet: OwnedPacket) {
        self.hold(at_most_until, hop, packet);
        self.overtakable.push((hop.site, (at_most_until, self.serial)));
    }

    /// Whether a packet waits at `site` to be overtaken.
    #[inline]
    pub fn waits_at(&self, site: PacketSite) -> bool {
        self.overtakable.iter().any(|(at, _)| *at == site)
    }

    pub fn take_overtaken(&mut self, site: PacketSite) -> Option<(Hop, OwnedPacket)> {
        let (_, key) = *self.overtakable.iter().find(|(at, _)| *at == site)?;
        self.take(key)
    }

    #[inline]
    pub fn take_due(&mut self, now: Time) -> Option<(Hop, OwnedPacket)> {
        let key = *self.packets.keys().next().filter(|(due, _)| *due <= now)?;
        self.take(key)
    }

    fn take(&mut self, key: Key) -> Option<(Hop, OwnedPacket)> {
        self.overtakable.retain(|(_, waiting)| *waiting != key);
        self.packets.remove(&key).inspect(|(_, packet)| self.bytes -= size(packet))
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.packets.keys().next().map_or(Time::NEVER, |(due, _)| *due)
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes >= FULL
    }

    /// When senders may next be able to go on.
    #[inline]
    pub fn room_at(&self) -> Time {
        if self.is_full() { self.next_deadline() } else { Time(0) }
    }
}
