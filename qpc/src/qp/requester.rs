//! The requester's sending half: turns WQEs into packets.

use std::collections::VecDeque;

use cxemu_ifc::{AddressVector, QpState};
use cxemu_net::{Operation, Particulars, Position, Psn, Remote, RoceHeader, Time};

use super::Qp;
use super::paging::{PageFault, Paging};
use super::retry::Retry;
use super::work::{Work, Wqe};
use crate::burst::{Gathered, Packets};
use crate::failure::Failure;
use crate::keys::{Access, KeyError};
use crate::{Burst, DataPath};

/// How many packets may be unacknowledged: 32 MiB at the largest MTU.
const WINDOW: u32 = 8192;
/// A long message asks for an ACK after this many packets, as the driver configures a real card.
const ACK_INTERVAL: u32 = 256;
/// The most WQEs that are read ahead.
const FETCHED_TOGETHER: usize = 32;
/// Fence modes from this one up wait for earlier READs and atomics.
const FULL_FENCE: u8 = 2;

/// In PSN order: `unacknowledged` <= `next` <= `highest` <= `unassigned`.
#[derive(Debug, Default)]
pub(super) struct Requester {
    /// Fetched and not yet completed, oldest first.
    pub wqes: VecDeque<Wqe>,
    /// The place in `wqes` of the WQE that holds `next`.
    pub cursor: usize,
    pub unacknowledged: Psn,
    /// The next PSN to send.
    pub next: Psn,
    /// The PSN after the last that was ever sent.
    pub highest: Psn,
    /// The PSN after the last that asked for an answer since the requester last went back.
    asked: Psn,
    /// The first PSN of the next WQE to be fetched.
    pub unassigned: Psn,
    /// READs and atomics that await their data.
    pub reads: u8,
    /// False while only a doorbell or an acknowledgement can let more be sent.
    pub runnable: bool,
    pub retry: Retry,
    pub paging: Paging,
    /// Where the last WQE of a DC initiator goes.
    pub dc_target: Option<Box<AddressVector>>,
}

impl Requester {
    /// Starts with nothing in flight.
    pub fn start(&mut self, psn: Psn) {
        let runnable = true;
        *self = Self {
            unacknowledged: psn,
            next: psn,
            highest: psn,
            asked: psn,
            unassigned: psn,
            runnable,
            ..Self::default()
        };
    }

    /// Resends from the oldest unacknowledged packet.
    pub fn go_back(&mut self) {
        (self.cursor, self.next, self.runnable) = (0, self.unacknowledged, true);
        self.asked = self.unacknowledged;
    }

    /// Whether the peer owes an answer. Only then can silence mean loss, and not that the QP is
    /// slow or waits for its turn.
    #[inline]
    pub fn awaits_answer(&self) -> bool {
        self.unacknowledged.is_before(self.asked)
    }

    #[inline]
    fn advance(&mut self, psns: u32) {
        self.next = self.next.plus(psns);
        if self.highest.is_before(self.next) {
            self.highest = self.next;
        }
    }

    #[inline]
    fn can_send(&self) -> bool {
        self.runnable && self.paging != Paging::Waiting
    }

    #[inline]
    pub fn next_turn(&self, paced: Time) -> Time {
        let sending = if self.can_send() { paced.max(self.retry.not_before) } else { Time::NEVER };
        sending.min(self.retry.deadline)
    }
}

/// What came of an attempt to send from a WQE.
enum Progress {
    Made,
    /// The WQE waits for an acknowledgement.
    Stalled,
    /// The WQE waits for its priority, or for a page.
    Paused,
}

impl Qp {
    pub(super) fn send_requests(&mut self, path: &mut DataPath, burst: &mut Burst) {
        if !self.is_reliable() {
            // The last turn's packets have been copied, so their buffers may be reused.
            self.retire(path, self.requester.highest);
        }
        self.check_ack_timer(path);
        let before = self.requester.next;
        let ahead = if path.sites.is_watching() { 1 } else { FETCHED_TOGETHER };
        while self.state() == QpState::RTS
            && self.requester.can_send()
            && burst.room() > 0
            && self.congestion.next_send().max(self.requester.retry.not_before) <= path.now
        {
            let fetched =
                self.requester.cursor < self.requester.wqes.len() || self.fetch(path, burst, ahead);
            match if fetched { self.send_next(path, burst) } else { Progress::Stalled } {
                Progress::Made => {}
                Progress::Stalled => self.requester.runnable = false,
                Progress::Paused => break,
            }
        }
        self.requester.runnable |= !self.is_reliable() && self.requester.next != before;
        self.start_ack_timer(path);
        // WQEs that need no packet may have reached the front.
        self.retire(path, self.requester.unacknowledged);
    }

    /// Whether a WQE that has not begun must wait for earlier ones.
    #[inline]
    fn must_wait(&self, wqe: &Wqe) -> bool {
        let Requester { reads, unacknowledged, next, highest, .. } = self.requester;
        let fence = wqe.control.fence();
        match wqe.work {
            // An earlier WQE may have to be resent through the key that this one changes.
            Work::Umr(_) => fence > 0 && unacknowledged != highest,
            // One connection ends before the next begins.
            Work::Connect(..) => self.requester.cursor > 0,
            _ if next != highest || next != wqe.psn => false,
            _ => {
                (fence >= FULL_FENCE && reads > 0)
                    || (wqe.work.awaits_data() && reads >> self.context.log_sra_max() > 0)
            }
        }
    }

    /// Sends the next packet, or run of packets, of the WQE at the cursor.
    #[inline(always)]
    fn send_next(&mut self, path: &mut DataPath, burst: &mut Burst) -> Progress {
        let Requester { cursor, next, highest, unacknowledged, .. } = self.requester;
        let Some(wqe) = self.requester.wqes.get(cursor) else { return Progress::Stalled };
        if self.must_wait(wqe) || next.since(unacknowledged) >= WINDOW {
            return Progress::Stalled;
        }
        let Some(own) = self.particulars(wqe, next.since(wqe.psn)) else {
            return self.work_locally(path, burst);
        };
        let datagram_route;
        let (route, destination) = match &wqe.work {
            Work::Datagram(vector, _) => {
                datagram_route = self.route_of(path, vector);
                datagram_route.iter().for_each(|route| burst.head_for(route, vector.qpn()));
                (&datagram_route, vector.qpn())
            }
            Work::Connect(target, _) => {
                self.route = self.route_of(path, target);
                self.context.set_remote_qpn(target.qpn());
                burst.change_sender(self.affinity(path));
                if self.route.is_none() {
                    self.fail_oldest(path, Failure::MALFORMED_SEND);
                    return Progress::Stalled;
                }
                (&self.route, target.qpn())
            }
            _ => (&self.route, self.context.remote_qpn()),
        };
        let Some(route) = route else {
            // A datagram whose source GID is gone is lost like any other.
            self.sent(wqe.end(), 1);
            return Progress::Made;
        };
        if !burst.admits(route.priority) {
            return Progress::Paused;
        }
        let (payload, count) = match self.gather(path, burst, wqe) {
            Ok(gathered) => gathered,
            Err(error) => return self.cannot_read(path, wqe.control.index(), error),
        };
        let packets = Packets { own, psn: next, xrc_srq: wqe.xrc_srq, count };
        let header = || RoceHeader { destination, ..self.header(*route, own.operation, next) };
        let size = burst.push_train(self.qpn, packets, payload, header);
        let (end, awaits_data) = (wqe.end(), wqe.work.awaits_data());
        self.requester.reads += u8::from(awaits_data && next == highest);
        self.congestion.sent(path, self.port(), size);
        // One request stands for all the PSNs of its response.
        self.sent(end, if awaits_data { end.since(next) } else { count });
        if self.requester.cursor > cursor && !self.congestion.is_paced() {
            self.send_alike(path, burst);
        }
        if own.ack_request {
            self.requester.asked = self.requester.next;
        }
        Progress::Made
    }

    /// Adds to the train of a short SEND or WRITE those that follow it and are like it.
    #[inline(never)]
    fn send_alike(&mut self, path: &DataPath, burst: &mut Burst) {
        let Requester { ref wqes, cursor, next, unacknowledged, .. } = self.requester;
        let mut later = wqes.range(cursor - 1..);
        let Some(first) = later.next().filter(|wqe| wqe.is_short_message()) else { return };
        let (user, len) = (self.using(Access::LocalRead), first.data.len());
        let (mut count, ack_request) = (0, self.is_reliable());
        for wqe in later.take(WINDOW.saturating_sub(next.since(unacknowledged)) as usize) {
            if burst.room() == 0 || !wqe.is_like(first) {
                break;
            }
            let Some(operation) = wqe.message_part(Position::Only) else { break };
            // One that cannot be read meets its fate when it is tried alone.
            let Ok(payload) = burst.gather(path, user, &wqe.data, 0..len) else { break };
            burst.join(
                Particulars { operation, ack_request, solicited: wqe.control.solicited() },
                payload,
            );
            count += 1;
        }
        self.requester.cursor += count as usize;
        self.requester.advance(count);
    }

    /// Finds the payload of as many of the next packets of `wqe` as can go together.
    #[inline(always)]
    fn gather(
        &self,
        path: &DataPath,
        burst: &mut Burst,
        wqe: &Wqe,
    ) -> Result<(Gathered, u32), KeyError> {
        if wqe.work.awaits_data() {
            return Ok((Gathered::default(), 1));
        }
        let (index, log_mtu) = (self.requester.next.since(wqe.psn), self.log_mtu());
        let mut count = match index {
            0 => 1,
            _ => {
                let before_ack = ACK_INTERVAL - 1 - index % ACK_INTERVAL;
                (wqe.packets - index - 1).min(before_ack).clamp(1, self.longest_run(burst))
            }
        };
        loop {
            let end = wqe.data.len().min(((index + count) as usize) << log_mtu);
            let bytes = (index as usize) << log_mtu..end;
            match burst.gather(path, self.using(Access::LocalRead), &wqe.data, bytes) {
                // If part of a run cannot be read, the packets before that part still go.
                Err(_) if count > 1 => count = 1,
                outcome => return outcome.map(|payload| (payload, count)),
            }
        }
    }

    /// Waits for a page of the WQE at the cursor, which has this `index`, or fails it.
    #[cold]
    fn cannot_read(&mut self, path: &mut DataPath, index: u16, error: KeyError) -> Progress {
        let fault = PageFault::Send { index, writes: false };
        if error == KeyError::NotPresent && self.page_fault(path, fault) {
            return Progress::Paused;
        }
        self.settle(Work::Failed(error.into()))
    }

    /// Carries out the WQE at the cursor, which needs no packet.
    #[inline(never)]
    fn work_locally(&mut self, path: &mut DataPath, burst: &mut Burst) -> Progress {
        match self.requester.wqes.get(self.requester.cursor) {
            Some(Wqe { work: Work::Done, .. }) => {
                self.requester.cursor += 1;
                Progress::Made
            }
            Some(Wqe { work: Work::Umr(umr), data, .. }) => {
                let result = umr.execute(path, self.using(Access::LocalRead), data);
                burst.charge(1, data.len());
                self.settle(result.map_or_else(Work::Failed, |()| Work::Done))
            }
            _ => Progress::Stalled,
        }
    }

    /// Replaces the work of the WQE at the cursor by its outcome.
    fn settle(&mut self, outcome: Work) -> Progress {
        if let Some(wqe) = self.requester.wqes.get_mut(self.requester.cursor) {
            wqe.work = outcome;
        }
        Progress::Made
    }

    /// Moves past `psns` PSNs of the WQE at the cursor, which ends at `end`.
    #[inline]
    fn sent(&mut self, end: Psn, psns: u32) {
        self.requester.advance(psns);
        self.requester.cursor += usize::from(self.requester.next == end);
    }

    /// What the packet at `index` in `wqe` asks for, if the WQE has packets.
    #[inline(always)]
    fn particulars(&self, wqe: &Wqe, index: u32) -> Option<Particulars> {
        let ends = index + 1 == wqe.packets || wqe.work.awaits_data();
        let operation = match wqe.work {
            Work::Send(_) | Work::Write(..) => wqe.message_part(Position::new(index == 0, ends))?,
            Work::Atomic(remote, atomic) => Operation::Atomic { remote, atomic },
            Work::Connect(target, serial) => Operation::Connect { key: target.dc_key(), serial },
            Work::Read(Remote { address, key, len }) => {
                // A repeated READ asks only for what is still missing.
                let done = index << self.log_mtu();
                Operation::Read(Remote {
                    address: address.wrapping_add(done.into()),
                    key,
                    len: len - done,
                })
            }
            Work::Datagram(ref vector, immediate) => self.datagram(vector, immediate),
            Work::Umr(_) | Work::Done | Work::Failed(_) | Work::Stuck => return None,
        };
        Some(Particulars {
            operation,
            ack_request: self.is_reliable() && (ends || (index + 1).is_multiple_of(ACK_INTERVAL)),
            solicited: ends && wqe.control.solicited(),
        })
    }
}
