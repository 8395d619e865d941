//! The pace at which a queue in error flushes its WQEs.

use std::time::Duration;

use cxemu_net::Time;

/// A real card's first flush follows the error by this long, and the rest by `SPACING`.
const FIRST: Duration = Duration::from_micros(60);
const SPACING: Duration = Duration::from_nanos(9350);
/// Receives have no doorbell, so a queue in error looks for new ones, ever less often.
const SLOWEST_LOOK: Duration = Duration::from_millis(100);
const FLUSHES_PER_TURN: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Flush {
    pub next: Time,
    last_found: Time,
    /// Whether the last look found nothing.
    idle: bool,
}

impl Flush {
    /// The schedule of a queue that entered the error state at `now`.
    pub fn new(now: Time) -> Self {
        Self { next: now + FIRST, last_found: now, idle: false }
    }

    /// A doorbell says that there is more to flush.
    pub fn ring(&mut self, now: Time) {
        if self.idle {
            self.next = now;
        }
    }

    /// Calls `flush_one` for each flush that is due; it returns whether it found a WQE.
    pub fn run(&mut self, now: Time, mut flush_one: impl FnMut() -> bool) {
        for _ in 0..FLUSHES_PER_TURN {
            if self.next > now {
                return;
            }
            if std::mem::take(&mut self.idle) {
                self.next = now;
            }
            if !flush_one() {
                self.idle = true;
                self.next = now + ((now - self.last_found) / 8).clamp(FIRST, SLOWEST_LOOK);
                return;
            }
            self.last_found = now;
            self.next = self.next + SPACING;
        }
    }
}
