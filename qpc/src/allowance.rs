//! Bounds on the host's memory that a guest's page lists take.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The bytes that are left for lists of one kind.
#[derive(Clone, Debug)]
pub struct Allowance(Arc<AtomicUsize>);

/// An allowance has too little left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exhausted;

/// One object's part of an allowance, which returns when it is dropped.
#[derive(Debug)]
pub struct Share {
    of: Allowance,
    bytes: usize,
}

impl Allowance {
    /// An allowance of so many bytes.
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(bytes.into()))
    }

    /// A share of no bytes yet.
    pub(crate) fn empty_share(&self) -> Share {
        Share { of: self.clone(), bytes: 0 }
    }

    /// A share that covers `list`.
    pub fn share_for<T>(&self, list: &[T]) -> Result<Share, Exhausted> {
        let mut share = self.empty_share();
        share.grow(size_of_val(list)).map(|()| share)
    }
}

impl Share {
    pub(crate) fn grow(&mut self, bytes: usize) -> Result<(), Exhausted> {
        self.of
            .0
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes))
            .or(Err(Exhausted))?;
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.of.0.fetch_add(self.bytes, Relaxed);
    }
}
