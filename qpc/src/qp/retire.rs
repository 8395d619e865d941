//! The requester's receiving half: responses complete WQEs, in order.

use az::SaturatingAs;
use cxemu_counters::QCounter;
use cxemu_ifc::{ControlSegment, CqeOpcode, QpState};
use cxemu_net::{Acknowledgement, Operation, Payload, Position, Psn, Train};

use super::Qp;
use super::paging::PageFault;
use super::requester::Requester;
use super::work::{Work, Wqe};
use crate::failure::Failure;
use crate::flush::Flush;
use crate::keys::{Access, KeyError};
use crate::send_queue::send_completion;
use crate::{Burst, DataPath};

impl Requester {
    /// Lets go of the oldest SENDs and WRITEs that end by `through` and need no completion.
    /// Returns where the last one ends.
    #[inline]
    fn drop_unsignalled(&mut self, through: Psn) -> Option<Psn> {
        let is_done = |wqe: &&Wqe| {
            matches!(wqe.work, Work::Send(_) | Work::Write(..))
                && !wqe.control.signalled()
                && !through.is_before(wqe.end())
        };
        let count = self.wqes.iter().take_while(is_done).count();
        let end = self.wqes.get(count.checked_sub(1)?)?.end();
        self.wqes.drain(..count);
        (self.cursor, self.runnable) = (self.cursor.saturating_sub(count), true);
        Some(end)
    }
}

impl Qp {
    #[inline]
    pub(super) fn receive_response(&mut self, path: &mut DataPath, train: &Train<'_>) {
        use Acknowledgement::*;
        if self.state() != QpState::RTS || !self.is_reliable() {
            return;
        }
        let (psn, operation) = (train.header.psn, train.header.operation);
        let kind =
            if let Operation::Acknowledge { kind, .. } = operation { Some(kind) } else { None };
        match kind {
            Some(NotReady(_)) => self.count(path, QCounter::RnrNakRetryErr),
            Some(SequenceError) => self.count(path, QCounter::PacketSeqErr),
            _ => {}
        }
        let oldest = self.requester.unacknowledged;
        if psn.is_before(oldest) {
            let (_stale, fresh) = train.split(oldest.since(psn));
            return fresh.iter().for_each(|fresh| self.receive_response(path, fresh));
        }
        if psn.since(oldest) >= self.requester.highest.since(oldest) {
            return;
        }

        // Every response acknowledges all that precedes it.
        let through = if kind == Some(Ack) { psn.plus(1) } else { psn };
        self.retire(path, through);
        if self.state() != QpState::RTS {
            return;
        }
        if self.requester.unacknowledged != through {
            return self.missed_response(path);
        }
        match operation {
            Operation::Acknowledge { kind: Ack, .. } => {}
            Operation::Acknowledge { kind: NotReady(wait), .. } => self.peer_not_ready(path, wait),
            Operation::Acknowledge { kind: SequenceError, .. } => self.resend_after_nak(path),
            Operation::Acknowledge { kind: InvalidRequest, .. } => {
                self.count(path, QCounter::ReqRemoteInvalidRequest);
                self.fail_oldest(path, Failure::REMOTE_INVALID_REQUEST);
            }
            Operation::Acknowledge { kind: AccessError, .. } => {
                self.count(path, QCounter::ReqRemoteAccessErrors);
                self.fail_oldest(path, Failure::REMOTE_ACCESS);
            }
            Operation::Acknowledge { .. } => self.fail_oldest(path, Failure::REMOTE_OPERATION),
            _ => self.receive_data(path, train),
        }
    }

    /// Takes a READ or atomic response, which belongs to the oldest WQE.
    fn receive_data(&mut self, path: &mut DataPath, train: &Train<'_>) {
        let Some(wqe) = self.requester.wqes.front() else { return };
        let (index, end) = (train.header.psn.since(wqe.psn), train.header.psn.plus(train.count));
        let offset = (index as usize) << self.log_mtu();
        let ends = end == wqe.end();
        let result;
        let payload = match (&wqe.work, train.header.operation) {
            (Work::Read(_), Operation::ReadResponse { position, .. })
                if position.ends() == ends
                    && (train.count == 1 || position == Position::Middle) =>
            {
                train.payload
            }
            (Work::Atomic(..), Operation::AtomicAcknowledge { original, .. }) => {
                result = original.to_ne_bytes();
                Payload::Bytes(&result)
            }
            _ => return self.fail_oldest(path, Failure::BAD_RESPONSE),
        };
        let expected =
            if ends { wqe.data.len() - offset } else { (train.count as usize) << self.log_mtu() };
        if payload.len() != expected || index + train.count > wqe.packets {
            return self.fail_oldest(path, Failure::BAD_RESPONSE);
        }
        if let Err(error) = wqe.data.scatter(path, self.using(Access::LocalWrite), offset, payload)
        {
            let fault = PageFault::Send { index: wqe.control.index(), writes: true };
            // The response is lost, and is asked for again once the page is there.
            if error == KeyError::NotPresent && self.page_fault(path, fault) {
                return self.go_back();
            }
            return self.fail_oldest(path, error.into());
        }
        if ends {
            self.requester.reads -= 1;
            self.complete_oldest(path);
        }
        self.advance(path, end);
        self.retire(path, end);
    }

    /// Completes the WQEs that end by `through`. A READ or atomic that lacks its data stops this.
    #[inline]
    pub(super) fn retire(&mut self, path: &mut DataPath, through: Psn) {
        let mut reached = self.requester.unacknowledged;
        while self.state() == QpState::RTS {
            reached = self.requester.drop_unsignalled(through).unwrap_or(reached);
            let Some(wqe) = self.requester.wqes.front() else { break };
            match wqe.work {
                Work::Failed(failure)
                    if self.is_reliable() || through == self.requester.highest =>
                {
                    return self.fail_oldest(path, failure);
                }
                Work::Failed(_) | Work::Stuck | Work::Umr(_) | Work::Read(_) | Work::Atomic(..) => {
                    break;
                }
                _ if through.is_before(wqe.end()) => {
                    reached = through;
                    break;
                }
                _ => reached = wqe.end(),
            }
            self.complete_oldest(path);
        }
        self.advance(path, reached);
    }

    /// Records that everything before `psn` has been acknowledged.
    #[inline]
    fn advance(&mut self, path: &DataPath, psn: Psn) {
        let requester = &mut self.requester;
        if psn == requester.unacknowledged {
            return;
        }
        (requester.unacknowledged, requester.runnable) = (psn, true);
        if requester.next.is_before(psn) {
            requester.next = psn;
        }
        self.made_progress(path);
    }

    /// Lets go of the oldest WQE, and returns its control segment and its length.
    #[inline(always)]
    fn pop_oldest(&mut self) -> Option<(ControlSegment, usize)> {
        self.requester.cursor = self.requester.cursor.saturating_sub(1);
        self.requester.wqes.pop_front().map(|wqe| (wqe.control, wqe.data.len()))
    }

    #[inline(always)]
    fn complete_oldest(&mut self, path: &mut DataPath) {
        self.requester.runnable = true;
        if let Some((control, len)) = self.pop_oldest().filter(|(control, _)| control.signalled()) {
            let cqe = send_completion(control, self.qpn, self.context.user_index());
            self.complete(path, self.context.cqn_snd(), cqe.with_byte_cnt(len.saturating_as()));
        }
    }

    /// Completes the oldest WQE in error, signalled or not, if there is one.
    fn report_oldest(&mut self, path: &mut DataPath, failure: Failure) -> bool {
        // A connection's failure is that of the WQE that needs it.
        if let Some(Wqe { work: Work::Connect(..), .. }) = self.requester.wqes.front() {
            self.pop_oldest();
        }
        let Some((control, _)) = self.pop_oldest() else { return false };
        self.count(path, QCounter::ReqCqeError);
        if failure == Failure::FLUSHED {
            self.count(path, QCounter::ReqCqeFlushError);
        }
        let cqe = send_completion(control, self.qpn, self.context.user_index());
        self.complete(
            path,
            self.context.cqn_snd(),
            failure.report(cqe, CqeOpcode::REQUESTER_ERROR),
        );
        true
    }

    /// Fails the oldest WQE, which stops a reliable QP, or the send queue of any other.
    pub(super) fn fail_oldest(&mut self, path: &mut DataPath, failure: Failure) {
        self.report_oldest(path, failure);
        if self.is_reliable() {
            self.enter_error(path, None);
        } else if self.state() == QpState::RTS {
            self.context.set_state(QpState::SQ_ERROR);
            self.flush = Some(Flush::new(path.now));
        }
    }

    /// Flushes one send WQE, if there is one.
    pub(super) fn flush_send(&mut self, path: &mut DataPath, burst: &mut Burst) -> bool {
        if self.requester.wqes.is_empty() {
            self.fetch(path, burst, 1);
        }
        let first = std::mem::take(&mut self.stopped_by_software);
        self.report_oldest(
            path,
            if first { Failure::STOPPED_BY_SOFTWARE } else { Failure::FLUSHED },
        )
    }

    /// Leaves the send queue's error state. What was posted until now is flushed, not sent.
    pub(super) fn resume_sending(&mut self, path: &mut DataPath) {
        let mut unsent = Burst::default();
        let capacity = self.sq.as_ref().map_or(0, |sq| sq.capacity());
        for _ in 0..capacity {
            if !self.flush_send(path, &mut unsent) {
                break;
            }
        }
        self.flush.take_if(|_| self.context.state() == QpState::RTS);
        self.requester.start(self.requester.highest);
    }
}
