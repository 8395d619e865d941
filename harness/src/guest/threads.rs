//! Work that is spread over threads.

use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::Result;

/// What a joined thread returned. Its panic becomes ours.
pub(crate) fn or_panic<T>(joined: thread::Result<T>) -> T {
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Gives each worker a thread, on which it takes the next task until none is left. An error
/// leaves none for the others either. The results come in no particular order.
pub(crate) fn share_out<W: Send, T: Send, R: Send>(
    workers: impl Iterator<Item = W>,
    tasks: Vec<T>,
    work: impl Fn(&mut W, T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let workers = workers.take(tasks.len());
    let waiting = Mutex::new(tasks.into_iter());
    let next = || waiting.lock().unwrap_or_else(PoisonError::into_inner).next();
    let run = &|mut worker: W| {
        let done = std::iter::from_fn(next).map(|task| work(&mut worker, task));
        done.collect::<Result<Vec<_>>>().inspect_err(|_| std::iter::from_fn(next).for_each(drop))
    };
    thread::scope(|scope| {
        let threads: Vec<_> = workers.map(|worker| scope.spawn(move || run(worker))).collect();
        let mut done = Vec::new();
        for thread in threads {
            done.extend(or_panic(thread.join())?);
        }
        Ok(done)
    })
}
