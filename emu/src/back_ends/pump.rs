//! The bounded queues between the engine and a back end's threads.
//!
//! The engine never waits: a frame that finds its queue full is lost. The reader does wait for the
//! engine, and so holds its peer back.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use crossbeam::channel::{self, Receiver, Sender};
use cxemu_pcie::DeviceGone;

use crate::engine::Handle;
use crate::{Cable, CableState};

/// The frames that may wait for the peer: 16 MiB of RoCE payload at the largest MTU.
const OUTGOING_FRAMES: usize = 4096;
/// The frames that may wait for the engine. Register accesses queue behind them.
const INCOMING_FRAMES: usize = 256;
/// The longest frame that a switch port takes, without its FCS.
pub(super) const MAX_FRAME: usize = 10 * 1024 - 4;

/// The live form of a [`CableState`].
#[derive(Default)]
struct Books {
    up: AtomicBool,
    connections: AtomicU64,
    lost_link_down: AtomicU64,
    lost_stalled: AtomicU64,
    lost_oversize: AtomicU64,
}

/// The engine's end.
struct Queue {
    frames: Sender<Vec<u8>>,
    spare: Receiver<Vec<u8>>,
    books: Arc<Books>,
}

impl Cable for Queue {
    fn send(&mut self, frame: &[u8]) {
        let loss = if !self.books.up.load(Acquire) {
            &self.books.lost_link_down
        } else if self.frames.is_full() {
            &self.books.lost_stalled
        } else {
            let mut copy = self.spare.try_recv().unwrap_or_default();
            frame.clone_into(&mut copy);
            match self.frames.try_send(copy) {
                Ok(()) => return,
                Err(_) => &self.books.lost_link_down,
            }
        };
        loss.fetch_add(1, Relaxed);
    }

    fn state(&self) -> CableState {
        CableState {
            up: self.books.up.load(Acquire),
            connections: self.books.connections.load(Relaxed),
            lost_link_down: self.books.lost_link_down.load(Relaxed),
            lost_stalled: self.books.lost_stalled.load(Relaxed),
            lost_oversize: self.books.lost_oversize.load(Relaxed),
        }
    }
}

/// The back end's end.
pub(crate) struct Pump {
    back_end: usize,
    engine: Handle,
    outgoing: Receiver<Vec<u8>>,
    spare: Sender<Vec<u8>>,
    /// The buffers for incoming frames that the engine does not hold.
    free: (Sender<Vec<u8>>, Receiver<Vec<u8>>),
    books: Arc<Books>,
}

impl Pump {
    /// Cables the port of the scenario's back end with this index.
    pub fn plug(engine: &Handle, back_end: usize) -> Result<Self, DeviceGone> {
        let (frames, outgoing) = channel::bounded(OUTGOING_FRAMES);
        let (returned, spare) = channel::bounded(OUTGOING_FRAMES);
        let books = Arc::<Books>::default();
        let queue = Queue { frames, spare, books: Arc::clone(&books) };
        engine.call(move |engine| engine.emulator.plug(back_end, Box::new(queue)))?;
        let free = channel::bounded(INCOMING_FRAMES);
        while free.0.try_send(Vec::new()).is_ok() {}
        Ok(Self { back_end, engine: engine.clone(), outgoing, spare: returned, free, books })
    }

    /// Keeps the link up until `read` or `write` fails or the engine ends.
    ///
    /// `read` waits for a frame. `write` is told whether more frames follow at once. `hang_up`
    /// must make both fail.
    pub(super) fn run(
        &self,
        read: impl FnMut(&mut Vec<u8>) -> io::Result<()> + Send,
        write: impl FnMut(&[u8], bool) -> io::Result<()> + Send,
        hang_up: impl FnOnce(),
    ) {
        self.books.connections.fetch_add(1, Relaxed);
        self.books.up.store(true, Release);
        let (reading, read_ended) = channel::bounded::<Infallible>(0);
        let (writing, write_ended) = channel::bounded::<Infallible>(0);
        thread::scope(|scope| {
            scope.spawn(|| {
                let _reading = reading;
                self.read_all(read)
            });
            scope.spawn(|| {
                let _writing = writing;
                self.write_all(write, &read_ended);
            });
            channel::select! {
                recv(read_ended) -> _ => {}
                recv(write_ended) -> _ => {}
                recv(self.engine.ended()) -> _ => {}
            }
            self.books.up.store(false, Release);
            hang_up();
        });
        self.outgoing.try_iter().for_each(|_| self.count_link_down());
    }

    fn read_all(&self, mut read: impl FnMut(&mut Vec<u8>) -> io::Result<()>) -> Option<()> {
        let mut frame = Vec::new();
        loop {
            read(&mut frame).ok()?;
            if frame.len() > MAX_FRAME {
                self.count_oversize();
                continue;
            }
            let mut copy = channel::select_biased! {
                recv(self.free.1) -> buffer => buffer.ok()?,
                recv(self.engine.ended()) -> _ => return None,
            };
            copy.clone_from(&frame);
            self.engine.post_frame(self.back_end, copy, self.free.0.clone()).ok()?;
        }
    }

    fn write_all(
        &self,
        mut write: impl FnMut(&[u8], bool) -> io::Result<()>,
        stop: &Receiver<Infallible>,
    ) {
        while let Some(frame) = channel::select_biased! {
            recv(self.outgoing) -> frame => frame.ok(),
            recv(stop) -> _ => None,
        } {
            if write(&frame, !self.outgoing.is_empty()).is_err() {
                return self.count_link_down();
            }
            let _ = self.spare.try_send(frame);
        }
    }

    /// Waits so long, and says whether the engine still runs.
    pub(super) fn pause(&self, time: Duration) -> bool {
        self.engine.ended().recv_timeout(time).is_err_and(|error| error.is_timeout())
    }

    pub(super) fn count_link_down(&self) {
        self.books.lost_link_down.fetch_add(1, Relaxed);
    }

    pub(super) fn count_oversize(&self) {
        self.books.lost_oversize.fetch_add(1, Relaxed);
    }
}
