//! The requester's sending half: turns WQEs into packets.

use std::collections::VecDeque;

use cxemu_ifc::{AddressVector, Layout, QpState, ServiceType};
use cxemu_net::{Operation, Position, Psn, Remote, RoceHeader, Time, Trailer};

use super::paging::{PageFault, Paging};
use super::retry::Retry;
use super::work::{Work, Wqe};
use super::{Qp, packets_for};
use crate::failure::{Breakdown, Failure};
use crate::keys::{Access, KeyError};
use crate::{Burst, DataPath, SendQueue, WqeSite};

/// How many packets may be unacknowledged: 32 MiB at the largest MTU.
const WINDOW: u32 = 8192;
/// A long message asks for an ACK after this many packets, as the driver configures a real card.
const ACK_INTERVAL: u32 = 256;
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
        while self.state() == QpState::RTS
            && self.requester.can_send()
            && burst.room() > 0
            && self.congestion.next_send().max(self.requester.retry.not_before) <= path.now
        {
            let fetched =
                self.requester.cursor < self.requester.wqes.len() || self.fetch(path, burst);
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

    /// Appends the next posted WQE to those in hand, if there is one.
    #[inline]
    pub(super) fn fetch(&mut self, path: &mut DataPath, burst: &mut Burst) -> bool {
        let (in_hand, log_mtu) = (self.requester.wqes.len(), self.log_mtu());
        let eager = !path.awaits_doorbells || self.flush.is_some();
        // Each WQE of a DC initiator may come with a connection.
        let is_dc = self.context.st() == ServiceType::DCI;
        let can_fetch = |sq: &&mut SendQueue| {
            in_hand < sq.capacity() << u8::from(is_dc) && (eager || sq.is_rung())
        };
        let Some(sq) = self.sq.as_mut().filter(can_fetch) else { return false };
        let reader = match sq.fetch(path, self.qpn, &mut burst.wqe) {
            Ok(Some(reader)) => reader,
            Ok(None) => return false,
            Err(_) => {
                self.enter_error(path, Some(Breakdown::UNREACHABLE_MEMORY));
                return false;
            }
        };
        let Requester { wqes, unassigned, .. } = &mut self.requester;
        let wqe = wqes.push_back_mut(Wqe::new(reader.control, *unassigned));
        let target = is_dc.then(|| AddressVector::from_prefix(reader.rest().unwrap_or_default()));
        wqe.parse(reader, &self.context);
        burst.charge(0);
        let (service, opcode) = (Some(self.context.st()), Some(wqe.control.opcode()));
        if self.flush.is_none()
            && let Some(fault) = path.sites.on_wqe(WqeSite { qpn: self.qpn, service, opcode })
        {
            wqe.work = fault.failure().map_or(Work::Stuck, Work::Failed);
        }

        if !matches!(wqe.work, Work::Umr(_) | Work::Done | Work::Failed(_) | Work::Stuck) {
            wqe.packets = packets_for(wqe.data.len(), log_mtu);
        }
        *unassigned = wqe.end();
        if let Some(target) = target.filter(|_| wqe.packets > 0) {
            self.connect_first(path, target);
        }
        true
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
    #[inline]
    fn send_next(&mut self, path: &mut DataPath, burst: &mut Burst) -> Progress {
        let Requester { cursor, next, highest, unacknowledged, .. } = self.requester;
        let Some(wqe) = self.requester.wqes.get(cursor) else { return Progress::Stalled };
        if self.must_wait(wqe) || next.since(unacknowledged) >= WINDOW {
            return Progress::Stalled;
        }
        let user = self.using(Access::LocalRead);
        let header = match &wqe.work {
            Work::Failed(_) | Work::Stuck => return Progress::Stalled,
            Work::Done => {
                self.requester.cursor += 1;
                return Progress::Made;
            }
            Work::Umr(umr) => {
                let result = umr.execute(path, user, &wqe.data);
                burst.charge(wqe.data.len());
                return self.settle(result.map_or_else(Work::Failed, |()| Work::Done));
            }
            Work::Datagram(vector, immediate) => {
                self.datagram_header(path, wqe, vector, *immediate)
            }
            Work::Connect(target, _) => {
                self.route = self.route_of(path, target);
                self.context.set_remote_qpn(target.qpn());
                let Some(header) = self.request_header(wqe) else {
                    self.fail_oldest(path, Failure::MALFORMED_SEND);
                    return Progress::Stalled;
                };
                Some(header)
            }
            _ => self.request_header(wqe),
        };
        let Some(header) = header else {
            // A datagram whose source GID is gone is lost like any other.
            self.sent(wqe.end(), 1);
            return Progress::Made;
        };
        if !burst.admits(header.route.priority) {
            return Progress::Paused;
        }

        let index = next.since(wqe.psn);
        let offset = (index as usize) << self.log_mtu();
        let longest = self.longest_run(burst);
        let mut push = |count: u32, len| {
            burst.push_train(path, user, &header, count, &wqe.data, offset..offset + len)
        };
        let outcome = if wqe.work.awaits_data() {
            // One request stands for all the PSNs of its response.
            push(1, 0).map(|size| (wqe.packets - index, size))
        } else {
            let before_ack = ACK_INTERVAL - 1 - index % ACK_INTERVAL;
            let middles = if index == 0 { 0 } else { (wqe.packets - index - 1).min(before_ack) };
            let mut attempt = |count: u32| {
                let len = (wqe.data.len() - offset).min((count as usize) << self.log_mtu());
                push(count, len).map(|size| (count, size))
            };
            // If part of a run cannot be read, the packets before that part still go.
            attempt(middles.clamp(1, longest)).or_else(|_| attempt(1))
        };
        match outcome {
            Ok((psns, size)) => {
                let (end, first_read) = (wqe.end(), wqe.work.awaits_data() && next == highest);
                self.requester.reads += u8::from(first_read);
                self.congestion.sent(path, self.port(), size);
                self.sent(end, psns);
                if header.ack_request {
                    self.requester.asked = self.requester.next;
                }
                Progress::Made
            }
            Err(error) => {
                let fault = PageFault::Send { index: wqe.control.index(), writes: false };
                if error == KeyError::NotPresent && self.page_fault(path, fault) {
                    return Progress::Paused;
                }
                self.settle(Work::Failed(error.into()))
            }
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
        let requester = &mut self.requester;
        requester.next = requester.next.plus(psns);
        if requester.highest.is_before(requester.next) {
            requester.highest = requester.next;
        }
        requester.cursor += usize::from(requester.next == end);
    }

    /// The headers of the packet of `wqe` that is to be sent next.
    #[inline(always)]
    fn request_header(&self, wqe: &Wqe) -> Option<RoceHeader> {
        let psn = self.requester.next;
        let index = psn.since(wqe.psn);
        let ends = index + 1 == wqe.packets || wqe.work.awaits_data();
        let position = Position::new(index == 0, ends);
        let at_end = |trailer| if ends { trailer } else { Trailer::None };
        let operation = match wqe.work {
            Work::Send(trailer) => Operation::Send { position, trailer: at_end(trailer) },
            Work::Write(remote, trailer) => {
                Operation::Write { position, remote, trailer: at_end(trailer) }
            }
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
            _ => return None,
        };
        Some(RoceHeader {
            ack_request: self.is_reliable() && (ends || (index + 1).is_multiple_of(ACK_INTERVAL)),
            solicited: ends && wqe.control.solicited(),
            xrc_srq: wqe.xrc_srq,
            ..self.header(self.route?, operation, psn)
        })
    }
}
