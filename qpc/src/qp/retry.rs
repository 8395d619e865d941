//! When the requester sends again, and when it gives up.

use std::time::Duration;

use cxemu_counters::QCounter;
use cxemu_net::Time;

use super::Qp;
use crate::DataPath;
use crate::failure::Failure;

/// The unit of the ACK timeout.
const TICK_NANOS: u64 = 4096;
/// The firmware treats a smaller ACK timeout as this one.
const MIN_ACK_TIMEOUT: u8 = 16;
/// The waits before each early retransmission, in 1024 ticks, as measured on a ConnectX-6.
/// A QP goes through those that do not exceed its ACK timeout.
const EARLY_WAITS: [u64; 11] = [3, 2, 4, 8, 16, 24, 48, 128, 192, 512, 1024];
/// The `rnr_retry` that means no limit.
const RNR_RETRY_FOREVER: u8 = 7;
/// How long an expired timer waits for an ACK that the host's own delay has held up.
const GRACE: Duration = Duration::from_micros(1);

/// The state of recovery. Any progress starts it afresh.
#[derive(Debug)]
pub(super) struct Retry {
    /// When the ACK timer expires.
    pub deadline: Time,
    /// The end of the wait that an RNR NAK asked for.
    pub not_before: Time,
    pub used: u8,
    pub rnr_used: u8,
    /// Expiries of the ACK timer.
    expiries: usize,
    in_grace: bool,
    /// Whether the requester has gone back, so that gaps in responses are no news.
    recovering: bool,
}

impl Default for Retry {
    #[inline]
    fn default() -> Self {
        Self {
            deadline: Time::NEVER,
            not_before: Time(0),
            used: 0,
            rnr_used: 0,
            expiries: 0,
            in_grace: false,
            recovering: false,
        }
    }
}

/// The wait that an RNR NAK's code stands for: 0.01 ms for 1, up to 655.36 ms for 0.
fn rnr_wait(code: u8) -> Duration {
    let code = if code & 31 == 0 { 32 } else { code & 31 };
    let steps = match code {
        1 => 1,
        _ => (2 + u64::from(code % 2)) << (code / 2 - 1),
    };
    Duration::from_micros(10 * steps)
}

impl Qp {
    /// The ACK timeout in ticks, unless the QP waits for ever.
    #[inline]
    fn ack_timeout(&self, path: &DataPath) -> Option<u64> {
        let exponent = self.context.primary_address_path().ack_timeout();
        let floor = if path.plain_ack_timer { 0 } else { MIN_ACK_TIMEOUT };
        (exponent > 0).then(|| 1 << exponent.max(floor))
    }

    /// Starts the ACK timer if it is not running and an answer is owed.
    #[inline]
    pub(super) fn start_ack_timer(&mut self, path: &DataPath) {
        if !self.is_reliable() || !self.requester.awaits_answer() {
            return;
        }
        let Some(timeout) = self.ack_timeout(path) else { return };
        let retry = &mut self.requester.retry;
        if retry.deadline == Time::NEVER {
            let early = EARLY_WAITS.get(retry.expiries).map_or(u64::MAX, |wait| wait * 1024);
            let ticks = match (path.plain_ack_timer, retry.expiries) {
                (false, _) => early.min(2 * timeout),
                // A ConnectX-6's first expiry came after 0.51 to 1.16 timeouts.
                (true, 0) => timeout * 9 / 16,
                (true, _) => timeout,
            };
            retry.deadline = path.now + Duration::from_nanos(ticks * TICK_NANOS);
        }
    }

    #[inline]
    pub(super) fn made_progress(&mut self, path: &DataPath) {
        self.requester.retry = Retry::default();
        self.start_ack_timer(path);
    }

    #[inline]
    pub(super) fn check_ack_timer(&mut self, path: &mut DataPath) {
        let retry = &mut self.requester.retry;
        if retry.deadline > path.now {
            return;
        }
        retry.in_grace = !retry.in_grace;
        if retry.in_grace {
            retry.deadline = path.now + GRACE;
        } else if path.plain_ack_timer {
            self.plain_timer_expired(path);
        } else {
            self.ack_timer_expired(path);
        }
    }

    /// The first expiry is counted but resends nothing, and each later one uses a retry.
    fn plain_timer_expired(&mut self, path: &mut DataPath) {
        self.count(path, QCounter::LocalAckTimeoutErr);
        let retry = &mut self.requester.retry;
        retry.expiries += 1;
        if retry.expiries == 1 {
            retry.deadline = Time::NEVER;
            self.start_ack_timer(path);
        } else if retry.used < self.context.retry_count() {
            retry.used += 1;
            self.restart_slowly(path);
        } else {
            self.give_up(path);
        }
    }

    /// The early retransmissions together use one retry, and each later expiry uses one more.
    fn ack_timer_expired(&mut self, path: &mut DataPath) {
        let timeout = self.ack_timeout(path).unwrap_or(0);
        let early = EARLY_WAITS.iter().take_while(|wait| **wait * 1024 <= timeout).count();
        let retry = &mut self.requester.retry;
        retry.expiries += 1;
        retry.used += u8::from(retry.expiries >= early);
        let (is_early, used) = (retry.expiries <= early, retry.used);
        self.count(
            path,
            if is_early { QCounter::RoceAdpRetrans } else { QCounter::LocalAckTimeoutErr },
        );
        // A real card with a retry count of 0 also goes on to a first full timeout.
        let allowed = if self.context.retry_count() == 0 { 2 } else { self.context.retry_count() };
        if used >= allowed {
            return self.give_up(path);
        }
        self.restart_slowly(path);
    }

    fn restart_slowly(&mut self, path: &mut DataPath) {
        self.count(path, QCounter::RoceSlowRestartCnps);
        self.slow_down(path);
        self.go_back();
    }

    pub(super) fn go_back(&mut self) {
        let retry = &mut self.requester.retry;
        (retry.deadline, retry.in_grace, retry.recovering) = (Time::NEVER, false, true);
        self.requester.go_back();
    }

    fn give_up(&mut self, path: &mut DataPath) {
        self.count(path, QCounter::ReqTransportRetriesExceeded);
        self.fail_oldest(path, Failure::RETRIES_EXCEEDED);
    }

    /// The peer lacks the oldest unacknowledged packet.
    pub(super) fn resend_after_nak(&mut self, path: &mut DataPath) {
        if self.requester.retry.used >= self.context.retry_count() {
            return self.give_up(path);
        }
        self.requester.retry.used += 1;
        self.go_back();
    }

    /// A response came that lies beyond one still awaited.
    pub(super) fn missed_response(&mut self, path: &mut DataPath) {
        if !self.requester.retry.recovering {
            self.count(path, QCounter::ImpliedNakSeqErr);
            self.resend_after_nak(path);
        }
    }

    /// The peer had no receive WQE for the oldest unacknowledged packet.
    pub(super) fn peer_not_ready(&mut self, path: &mut DataPath, wait_code: u8) {
        let (allowed, retry) = (self.context.rnr_retry(), &self.requester.retry);
        if retry.not_before > path.now {
            return;
        }
        if allowed != RNR_RETRY_FOREVER && retry.rnr_used >= allowed {
            self.count(path, QCounter::ReqRnrRetriesExceeded);
            return self.fail_oldest(path, Failure::RNR_RETRIES_EXCEEDED);
        }
        // The peer has answered, so the transport's retries start afresh.
        let rnr_used = retry.rnr_used + u8::from(allowed != RNR_RETRY_FOREVER);
        let not_before = path.now + rnr_wait(wait_code);
        self.requester.retry = Retry { rnr_used, not_before, ..Retry::default() };
        self.go_back();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_waits_are_those_of_the_verbs_manual() {
        let micros = [(0, 655_360), (1, 10), (2, 20), (3, 30), (5, 60), (12, 640), (31, 491_520)];
        for (code, wait) in micros {
            assert_eq!(rnr_wait(code), Duration::from_micros(wait), "code {code}");
        }
    }
}
