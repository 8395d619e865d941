//! The command's standard streams, carried between the host and the guest's serial lines.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use rustix::{process, termios};

use super::threads::or_panic;

/// Where a command's input comes from and its output goes.
pub struct Streams {
    /// Its standard input.
    pub stdin: Box<dyn Read + Send>,
    /// Its standard output.
    pub stdout: Box<dyn Write + Send>,
    /// Its standard error.
    pub stderr: Box<dyn Write + Send>,
    /// Gives the command a terminal that stands for this process's own.
    pub terminal: bool,
}

impl Streams {
    /// This process's own streams, unbuffered.
    pub fn inherit() -> Result<Self> {
        let stdin = io::stdin();
        // Reading the terminal from the background, as under timeout(1), would stop us.
        let in_background = stdin.is_terminal()
            && termios::tcgetpgrp(&stdin).is_ok_and(|group| group != process::getpgrp());
        Ok(Self {
            stdin: if in_background { Box::new(io::empty()) } else { Box::new(stdin) },
            stdout: Box::new(File::from(io::stdout().as_fd().try_clone_to_owned()?)),
            stderr: Box::new(File::from(io::stderr().as_fd().try_clone_to_owned()?)),
            terminal: false,
        })
    }
}

/// Feeds the guest, then tells it that the input has ended.
///
/// The thread is left to itself, since nothing can interrupt its read.
pub(super) fn feed(mut source: Box<dyn Read + Send>, mut line: UnixStream) {
    thread::spawn(move || {
        // As with a pipe, an input that fails has ended, and a command need not read it all.
        let _ = io::copy(&mut source, &mut line);
        let _ = line.shutdown(Shutdown::Write);
    });
}

/// Copies one of the command's outputs.
pub(super) struct Relay {
    pub name: &'static str,
    counts: Arc<Counts>,
    thread: Option<JoinHandle<io::Result<()>>>,
    /// Nobody reads the output any more.
    closed: bool,
}

#[derive(Default)]
struct Counts {
    received: AtomicU64,
    delivered: AtomicU64,
}

impl Relay {
    pub fn start(name: &'static str, line: UnixStream, mut sink: Box<dyn Write + Send>) -> Self {
        let counts = Arc::<Counts>::default();
        let shared = Arc::clone(&counts);
        let thread = thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            loop {
                let length = match (&line).read(&mut buffer) {
                    Ok(0) => return Ok(()),
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    result => result?,
                };
                shared.received.fetch_add(length as u64, Ordering::Relaxed);
                sink.write_all(&buffer[..length])?;
                shared.delivered.fetch_add(length as u64, Ordering::Release);
            }
        });
        Self { name, counts, thread: Some(thread), closed: false }
    }

    /// Whether the output's reader has gone since the last call. Other failures are errors.
    pub fn lost_reader(&mut self) -> Result<bool> {
        let Some(thread) = self.thread.take_if(|thread| thread.is_finished()) else {
            return Ok(false);
        };
        match or_panic(thread.join()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.closed = true,
            result => {
                result.with_context(|| format!("cannot write the command's {}", self.name))?
            }
        }
        Ok(self.closed)
    }

    /// Whether nothing more will be delivered.
    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Whether the output's reader has yet to take what the guest sent.
    pub fn is_busy(&self) -> bool {
        !self.closed && self.counts.received.load(Ordering::Relaxed) > self.delivered()
    }

    pub fn delivered(&self) -> u64 {
        self.counts.delivered.load(Ordering::Acquire)
    }

    /// Whether all `total` bytes have gone to whoever still wants them.
    pub fn has_delivered(&self, total: u64) -> bool {
        self.closed || self.delivered() >= total
    }
}
