//! Throttled links: a frame crosses its sender's cable, waits in a queue, and crosses another.

use std::collections::VecDeque;
use std::time::Duration;

use cxemu_counters::FCS_LEN;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::settings::{Pfc, Throttle};
use super::{Forwarding, PortId, PortStatistics};
use crate::{Mac, OwnedPacket, PRIORITIES, Packet, Pause, Quanta, Time};

/// The preamble and the gap between frames, which take time on a link but no room in a queue.
const GAP_LEN: usize = 20;
/// How long a station's turn occupies its link.
const TURN: Duration = Duration::from_micros(4);
/// How far a turn may overshoot: a station finishes the WQE that it has begun to segment.
const TURN_OVERSHOOT: usize = 512 * 1024;
/// The source of pause frames.
const SWITCH_MAC: Mac = Mac([0x02, 0, 0, 0xff, 0xff, 0xff]);

/// One direction of a link.
#[derive(Debug, Default)]
struct Cable {
    /// When the last frame has left the near end.
    free_at: Time,
    /// Each frame with the time at which it has reached the far end.
    frames: VecDeque<(Time, OwnedPacket)>,
}

impl Cable {
    fn put(&mut self, now: Time, frame: OwnedPacket, link: &Throttle) {
        self.free_at = self.free_at.max(now) + link.rate.time_for(size(&frame) + GAP_LEN);
        self.frames.push_back((self.free_at + link.delay, frame));
    }

    fn next_arrival(&self) -> Time {
        self.frames.front().map_or(Time::NEVER, |(arrival, _)| *arrival)
    }
}

fn size(frame: &OwnedPacket) -> usize {
    frame.packet().frame_len() + FCS_LEN
}

/// The frames of one priority that wait for one port, each with the port by which it came.
#[derive(Debug, Default)]
struct Queue {
    frames: VecDeque<(PortId, OwnedPacket)>,
    bytes: usize,
}

/// What one station has in the switch on one lossless priority.
#[derive(Clone, Copy, Debug, Default)]
struct Account {
    bytes: usize,
    /// While the station is paused: when to tell it again.
    renew_at: Option<Time>,
}

#[derive(Debug, Default)]
struct Link {
    up: Cable,
    down: Cable,
    queues: [Queue; PRIORITIES],
    accounts: [Account; PRIORITIES],
    /// The PFC frame to send ahead of anything queued.
    pause: Option<[Option<Quanta>; PRIORITIES]>,
}

#[derive(Clone, Copy, Debug)]
enum Event {
    ReachStation,
    LeaveSwitch,
    ReachSwitch,
    RenewPause,
}

impl Link {
    fn next_event(&self) -> (Time, Event) {
        let waiting = self.pause.is_some() || self.queues.iter().any(|queue| queue.bytes > 0);
        let renewal = self.accounts.iter().filter_map(|account| account.renew_at).min();
        [
            (self.down.next_arrival(), Event::ReachStation),
            (if waiting { self.down.free_at } else { Time::NEVER }, Event::LeaveSwitch),
            (self.up.next_arrival(), Event::ReachSwitch),
            (renewal.unwrap_or(Time::NEVER), Event::RenewPause),
        ]
        .into_iter()
        .min_by_key(|(time, _)| *time)
        .unwrap_or((Time::NEVER, Event::RenewPause))
    }

    /// Notes that something is to be sent, which an idle cable cannot start before `now`.
    fn wake(&mut self, now: Time) {
        self.down.free_at = self.down.free_at.max(now);
    }

    fn ask(&mut self, now: Time, priority: usize, time: Quanta, link: &Throttle) {
        self.accounts[priority].renew_at =
            (time != Quanta::RESUME).then(|| now + time.duration(link.rate) / 2);
        self.pause.get_or_insert_default()[priority] = Some(time);
        self.wake(now);
    }
}

/// The links of a throttled switch and the queues between them.
#[derive(Debug)]
pub(super) struct QueuedLinks {
    settings: Throttle,
    links: Vec<Link>,
    random: Xoshiro256PlusPlus,
    /// Buffers of frames that have left, so that a steady flow allocates nothing.
    spare: Vec<OwnedPacket>,
}

impl QueuedLinks {
    pub fn new(ports: usize, settings: Throttle, seed: u64) -> Self {
        let links = std::iter::repeat_with(Link::default).take(ports).collect();
        Self { settings, links, random: Xoshiro256PlusPlus::seed_from_u64(seed), spare: Vec::new() }
    }

    pub fn burst_bytes(&self) -> usize {
        self.settings.rate.bytes_in(TURN).max(1)
    }

    pub fn ready_at(&self, port: PortId) -> Time {
        self.links[port.0].up.free_at
    }

    pub fn next_deadline(&self) -> Time {
        self.links.iter().map(|link| link.next_event().0).min().unwrap_or(Time::NEVER)
    }

    /// The most that a station which waits for its link has handed over and not yet sent.
    fn backlog_limit(&self) -> usize {
        self.burst_bytes() + TURN_OVERSHOOT
    }

    /// The most that can arrive from a station after the switch has decided to pause it.
    fn headroom(&self) -> usize {
        2 * (self.settings.rate.bytes_in(self.settings.delay) + self.backlog_limit())
    }

    fn pfc(&self, priority: usize) -> Option<Pfc> {
        self.settings.pfc.filter(|pfc| pfc.priorities[priority])
    }

    fn copy(&mut self, packet: &Packet) -> Option<OwnedPacket> {
        self.spare.pop().unwrap_or_default().reuse_for(packet).ok()
    }

    pub fn send(&mut self, now: Time, from: PortId, packet: Packet, books: &mut PortStatistics) {
        let mut send_frame = |frame: Packet| {
            if self.settings.rate.bytes_in(self.ready_at(from) - now) > self.backlog_limit() {
                books.dropped_overrun += 1;
            } else if let Some(frame) = self.copy(&frame) {
                self.links[from.0].up.put(now, frame, &self.settings);
            } else {
                books.dropped_unreadable += 1;
            }
        };
        match packet {
            Packet::Roce(train) => train.singles().map(Packet::Roce).for_each(send_frame),
            Packet::Frame(_) => send_frame(packet),
        }
    }

    /// Handles each event at its own time, however late `now` is.
    pub fn advance(
        &mut self,
        now: Time,
        forwarding: &mut Forwarding,
        deliver: &mut dyn FnMut(PortId, Packet),
    ) {
        while let Some((port, time, event)) = self.due_event(now) {
            let link = &mut self.links[port.0];
            match event {
                Event::ReachSwitch => {
                    let Some((_, frame)) = link.up.frames.pop_front() else { continue };
                    self.forward(time, port, frame, forwarding);
                }
                Event::LeaveSwitch => self.dequeue(time, port, &mut forwarding.statistics[port.0]),
                Event::ReachStation => {
                    let Some((_, frame)) = link.down.frames.pop_front() else { continue };
                    let packet = frame.packet();
                    let books = &mut forwarding.statistics[port.0];
                    match packet.mac_control() {
                        Some(_) => books.pauses += 1,
                        None => books.forwarded += 1,
                    }
                    deliver(port, packet);
                    self.spare.push(frame);
                }
                Event::RenewPause => {
                    for priority in 0..PRIORITIES {
                        if link.accounts[priority].renew_at == Some(time) {
                            link.ask(time, priority, Quanta::MAX, &self.settings);
                        }
                    }
                }
            }
        }
    }

    /// The earliest event, if it is due.
    ///
    /// Chance breaks ties. Stations in step would otherwise find a full queue in a fixed order.
    fn due_event(&mut self, now: Time) -> Option<(PortId, Time, Event)> {
        let mut earliest = None;
        let (mut limit, mut ties) = (now, 0);
        for (port, link) in self.links.iter().enumerate() {
            let (time, event) = link.next_event();
            if time > limit || time == Time::NEVER {
                continue;
            }
            ties = if time < limit { 1 } else { ties + 1 };
            limit = time;
            if ties == 1 || self.random.random_ratio(1, ties) {
                earliest = Some((PortId(port), time, event));
            }
        }
        earliest
    }

    fn forward(
        &mut self,
        now: Time,
        from: PortId,
        frame: OwnedPacket,
        forwarding: &mut Forwarding,
    ) {
        let mut outputs = forwarding.route(from, &frame.packet());
        let Some(first) = outputs.next() else { return self.spare.push(frame) };
        for to in outputs {
            let Some(copy) = self.copy(&frame.packet()) else { continue };
            self.enqueue(now, from, to, copy, &mut forwarding.statistics);
        }
        self.enqueue(now, from, first, frame, &mut forwarding.statistics);
    }

    /// A lossless priority is limited by what its sender holds, and any other by its queue.
    fn enqueue(
        &mut self,
        now: Time,
        from: PortId,
        to: PortId,
        frame: OwnedPacket,
        books: &mut [PortStatistics],
    ) {
        let priority = usize::from(frame.packet().priority()) % PRIORITIES;
        let bytes = size(&frame);
        if let Some(pfc) = self.pfc(priority) {
            let limit = pfc.xoff + self.headroom();
            let sender = &mut self.links[from.0];
            let account = &mut sender.accounts[priority];
            if account.bytes + bytes > limit {
                books[from.0].dropped_pause_ignored += 1;
                return self.spare.push(frame);
            }
            account.bytes += bytes;
            if account.bytes > pfc.xoff && account.renew_at.is_none() {
                sender.ask(now, priority, Quanta::MAX, &self.settings);
            }
        } else if self.links[to.0].queues[priority].bytes + bytes > self.settings.queue {
            books[to.0].dropped_queue_full += 1;
            return self.spare.push(frame);
        }
        let link = &mut self.links[to.0];
        link.queues[priority].bytes += bytes;
        link.queues[priority].frames.push_back((from, frame));
        link.wake(now);
    }

    /// Sends a pause frame if one is wanted, or else the first frame of the highest priority.
    fn dequeue(&mut self, now: Time, port: PortId, books: &mut PortStatistics) {
        if let Some(times) = self.links[port.0].pause.take() {
            let frame = self.copy(&Packet::Frame(&Pause::Priorities(times).frame(SWITCH_MAC)));
            let Some(frame) = frame else { return };
            return self.links[port.0].down.put(now, frame, &self.settings);
        }
        let link = &mut self.links[port.0];
        let mut queues = link.queues.iter_mut().enumerate();
        let Some((priority, queue)) = queues.rfind(|(_, queue)| queue.bytes > 0) else { return };
        let Some((from, mut frame)) = queue.frames.pop_front() else { return };
        let bytes = size(&frame);
        queue.bytes -= bytes;
        if let Some(ecn) = self.settings.ecn
            && self.random.random::<f64>() < ecn.chance(queue.bytes)
            && frame.mark_congestion()
        {
            books.marked += 1;
        }
        link.down.put(now, frame, &self.settings);

        if let Some(pfc) = self.pfc(priority) {
            let sender = &mut self.links[from.0];
            let account = &mut sender.accounts[priority];
            account.bytes -= bytes;
            if account.bytes <= pfc.xon && account.renew_at.is_some() {
                sender.ask(now, priority, Quanta::RESUME, &self.settings);
            }
        }
    }
}
