//! The sockets from which the engine reads doorbells itself, for as long as they keep coming.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use crossbeam::channel::Sender;
use cxemu_pcie::{Found, Loan, Space};

use crate::FunctionId;

/// How often the sockets are read. Each look takes the lock that their sender needs.
const INTERVAL: Duration = Duration::from_micros(12);
/// A loan ends after this long with no write, and after this long in all: the write that began it
/// may be waiting for a reply.
const SILENCE: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(20);

struct Held {
    function: FunctionId,
    loan: Loan,
    since: Instant,
    last_write: Instant,
    /// Its socket's thread goes on when this is dropped.
    _lender: Sender<Infallible>,
}

#[derive(Default)]
pub(crate) struct Loans {
    held: Vec<Held>,
    last_look: Option<Instant>,
}

impl Loans {
    pub fn hold(&mut self, function: FunctionId, loan: Loan, lender: Sender<Infallible>) {
        let since = Instant::now();
        self.held.push(Held { function, loan, since, last_write: since, _lender: lender });
    }

    pub fn end_all(&mut self) {
        self.held.clear();
    }

    /// Visits the writes that have arrived, and says whether there were any.
    pub fn take_writes(&mut self, mut visit: impl FnMut(FunctionId, Space, u64, &[u8])) -> bool {
        if self.held.is_empty() || self.last_look.is_some_and(|last| last.elapsed() < INTERVAL) {
            return false;
        }
        let (now, mut any) = (*self.last_look.insert(Instant::now()), false);
        self.held.retain_mut(|Held { function, loan, since, last_write, .. }| {
            let found = loan.take_writes(|space, offset, data| {
                (any, *last_write) = (true, now);
                visit(*function, space, offset, data);
            });
            found != Found::Other && now - *last_write < SILENCE && now - *since < LONGEST
        });
        any
    }
}
