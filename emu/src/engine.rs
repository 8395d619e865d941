//! The thread that owns the model, and the queue by which other threads reach it.

use std::convert::Infallible;
use std::fs::File;
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};
use cxemu_net::Time;
use cxemu_pcie::{ClientError, Device, DeviceGone, GuestMemory, Interrupts, Loan, Space};
use smallvec::SmallVec;

use crate::loans::Loans;
use crate::{Emulator, Error, Failure, FunctionId, Result, Scenario};

/// Messages that may wait before a socket thread must.
const QUEUE_LENGTH: usize = 4096;
/// The most messages between two rounds of the model.
const MESSAGES_PER_ROUND: usize = 64;
/// How long an engine with no work looks for more before it sleeps. A doorbell often follows a
/// completion within this time, and a sleep this short would overshoot.
const SPIN: Duration = Duration::from_micros(50);

/// For so much of that time it keeps its core: a guest CPU that polls would not give it back soon.
const UNYIELDING: Duration = Duration::from_micros(20);
/// The least that the clock may advance in a round, so that endless work does not stop it.
const SHORTEST_ROUND: Duration = Duration::from_micros(1);

enum Message {
    /// The one frequent access: nothing is allocated, and nobody waits.
    Write {
        function: FunctionId,
        space: Space,
        offset: u64,
        data: SmallVec<[u8; 8]>,
    },
    /// A frame from a back end, whose buffer goes back to `home`.
    Frame {
        back_end: usize,
        frame: Vec<u8>,
        home: Sender<Vec<u8>>,
    },
    Call(Box<dyn FnOnce(&mut Engine) + Send>),
    Stop,
}

/// The model in real time.
pub(crate) struct Engine {
    pub emulator: Emulator,
    /// Those of each card's PCI functions.
    interrupts: Vec<Vec<Interrupts>>,
    loans: Loans,
    started: Instant,
    throttled: bool,
    /// The model's clock waits here for a late engine, so that throttled links keep their rate.
    horizon: Time,
}

/// Reaches the engine from another thread. Messages take effect in the order sent.
#[derive(Clone)]
pub(crate) struct Handle {
    messages: Sender<Message>,
    failures: Sender<Failure>,
    /// Disconnects when the engine's thread ends; the queue keeps unanswered calls even then.
    ended: Receiver<Infallible>,
}

impl Handle {
    /// Runs `action` on the engine's thread and waits for its result.
    pub fn call<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> Result<T, DeviceGone> {
        let (reply, result) = channel::bounded(1);
        self.post(Message::Call(Box::new(move |engine| drop(reply.send(action(engine))))))?;
        channel::select_biased! {
            recv(result) -> result => result.map_err(|_| DeviceGone),
            recv(self.ended) -> _ => Err(DeviceGone),
        }
    }

    /// Hands over a frame from a back end, and has its buffer sent `home` afterwards.
    pub fn post_frame(
        &self,
        back_end: usize,
        frame: Vec<u8>,
        home: Sender<Vec<u8>>,
    ) -> Result<(), DeviceGone> {
        self.post(Message::Frame { back_end, frame, home })
    }

    /// Disconnects when the engine has ended.
    pub fn ended(&self) -> &Receiver<Infallible> {
        &self.ended
    }

    fn post(&self, message: Message) -> Result<(), DeviceGone> {
        self.messages.send(message).map_err(|_| DeviceGone)
    }

    /// Tells the server's owner, unless it has left many failures unread.
    pub fn report(&self, failure: Failure) {
        let _ = self.failures.try_send(failure);
    }

    /// Ends the engine's thread, if it still runs.
    pub fn stop(&self) {
        let _ = self.post(Message::Stop);
    }
}

impl Engine {
    /// Powers on the cards in a new thread.
    pub fn spawn(
        scenario: Scenario,
        failures: Sender<Failure>,
    ) -> Result<(Handle, JoinHandle<()>)> {
        let (messages, queue) = channel::bounded(QUEUE_LENGTH);
        let (running, ended) = channel::bounded(0);
        let handle = Handle { messages, failures, ended };
        let own = handle.clone();
        let (refusal, refused) = channel::bounded(1);
        let thread = thread::Builder::new().name("engine".into()).spawn(move || {
            let _running = running;
            cxemu_pcie::ask_for_short_slices();
            let emulator = match Emulator::new(&scenario) {
                Ok(emulator) => emulator,
                Err(error) => return drop(refusal.send(error)),
            };
            drop(refusal);
            let of_card =
                |_| (0..scenario.pci_functions()).map(|_| Interrupts::default()).collect();
            let interrupts = (0..scenario.cards).map(of_card).collect();
            let (started, throttled) = (Instant::now(), scenario.link.rate_mbps().is_some());
            Self {
                emulator,
                interrupts,
                loans: Loans::default(),
                started,
                throttled,
                horizon: Time::NEVER,
            }
            .run(&queue, &own);
        });
        let thread = thread.map_err(Error::Thread)?;
        refused.recv().map_or(Ok((handle, thread)), Err)
    }

    fn run(mut self, queue: &Receiver<Message>, own: &Handle) {
        let rounds = AssertUnwindSafe(|| while self.round(queue, own).is_continue() {});
        if let Err(cause) = panic::catch_unwind(rounds) {
            let text = cause.downcast_ref::<String>().map(String::as_str);
            let text = text.or(cause.downcast_ref::<&str>().copied()).unwrap_or_default();
            own.report(Failure::Crash(text.into()));
        }
        self.emulator.flush_files();
        self.report_failures(own);
    }

    fn round(&mut self, queue: &Receiver<Message>, own: &Handle) -> ControlFlow<()> {
        let now = self.now();
        let deadline = self.emulator.step(now);
        if self.throttled {
            self.horizon = deadline.max(now + SHORTEST_ROUND);
        }
        for (card, of_card) in (0..).zip(&mut self.interrupts) {
            for (index, interrupts) in (0..).zip(of_card) {
                interrupts.raise(self.emulator.card(FunctionId::card(card)).take_interrupts(index));
            }
        }
        self.report_failures(own);
        let first = if self.take_lent_writes() || deadline <= now {
            None
        } else {
            self.wait(queue, own, deadline)
        };
        for message in first.into_iter().chain(queue.try_iter()).take(MESSAGES_PER_ROUND) {
            match message {
                Message::Write { function, space, offset, data } => {
                    self.write(function, space, offset, &data);
                }
                Message::Frame { back_end, mut frame, home } => {
                    self.emulator.receive(self.now(), back_end, &mut frame);
                    let _ = home.try_send(frame);
                }
                Message::Call(action) => action(self),
                Message::Stop => return ControlFlow::Break(()),
            }
        }
        ControlFlow::Continue(())
    }

    /// The next message, unless `deadline` or other work comes first.
    fn wait(&mut self, queue: &Receiver<Message>, own: &Handle, deadline: Time) -> Option<Message> {
        if self.now() >= deadline {
            return None;
        }
        let (spin_until, yield_from) = (deadline.min(self.now() + SPIN), self.now() + UNYIELDING);
        while self.now() < spin_until {
            if let Ok(message) = queue.try_recv() {
                return Some(message);
            }
            if self.emulator.poll_records(self.now()) || self.take_lent_writes() {
                return None;
            }
            // The socket thread that brings the message may need this core.
            if self.now() >= yield_from {
                thread::yield_now();
            }
        }
        if self.now() >= deadline {
            return None;
        }
        self.loans.end_all();
        self.emulator.flush_files();
        self.report_failures(own);
        match queue.recv_timeout(deadline - self.now()) {
            Ok(message) => Some(message),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Message::Stop),
        }
    }

    fn write(&mut self, id: FunctionId, space: Space, offset: u64, data: &[u8]) {
        let now = self.now();
        self.emulator.card(id).write(now, id.index(), space, offset, data);
    }

    fn take_lent_writes(&mut self) -> bool {
        let (now, emulator) = (self.now(), &mut self.emulator);
        self.loans.take_writes(|id, space, offset, data| {
            emulator.card(id).write(now, id.index(), space, offset, data);
        })
    }

    #[expect(
        clippy::indexing_slicing,
        reason = "the scenario fixes the cards, functions and ports"
    )]
    fn interrupts(&mut self, id: FunctionId) -> &mut Interrupts {
        &mut self.interrupts[usize::from(id.card_index())][usize::from(id.index())]
    }

    fn report_failures(&mut self, own: &Handle) {
        std::iter::from_fn(|| self.emulator.take_failure()).for_each(|failure| own.report(failure));
    }

    fn now(&self) -> Time {
        self.horizon.min(Time(0) + self.started.elapsed())
    }
}

/// One function, as its socket's thread sees it.
pub(crate) struct RemoteFunction {
    pub engine: Handle,
    pub id: FunctionId,
}

impl Device for RemoteFunction {
    fn read(&mut self, space: Space, offset: u64, data: &mut [u8]) -> Result<(), DeviceGone> {
        let (id, mut bytes) = (self.id, data.to_vec());
        data.copy_from_slice(&self.engine.call(move |engine| {
            let now = engine.now();
            engine.emulator.card(id).read(now, id.index(), space, offset, &mut bytes);
            bytes
        })?);
        Ok(())
    }

    fn write(&mut self, space: Space, offset: u64, data: &[u8]) -> Result<(), DeviceGone> {
        let (function, data) = (self.id, SmallVec::from_slice(data));
        match space {
            Space::Bar0 | Space::Bar2 => {
                self.engine.post(Message::Write { function, space, offset, data })
            }
            // Not posted: once a guest has turned DMA off, it reuses the memory.
            Space::Config => {
                self.engine.call(move |engine| engine.write(function, space, offset, &data))
            }
        }
    }

    fn lend(&mut self, loan: Loan) -> Result<(), DeviceGone> {
        let (id, (lender, returned)) = (self.id, channel::bounded(0));
        self.engine
            .post(Message::Call(Box::new(move |engine| engine.loans.hold(id, loan, lender))))?;
        channel::select_biased! {
            recv(self.engine.ended) -> _ => Err(DeviceGone),
            recv(returned) -> _ => Ok(()),
        }
    }

    fn set_memory(&mut self, memory: GuestMemory) -> Result<(), DeviceGone> {
        let id = self.id;
        self.engine.call(move |engine| engine.emulator.set_memory(id, memory))
    }

    fn set_eventfd(&mut self, vector: u16, eventfd: Option<File>) -> Result<(), DeviceGone> {
        let id = self.id;
        self.engine.call(move |engine| engine.interrupts(id).set_eventfd(vector, eventfd))
    }

    fn reset(&mut self) -> Result<(), DeviceGone> {
        let id = self.id;
        self.engine.call(move |engine| {
            engine.emulator.function(id).reset();
            engine.interrupts(id).clear_pending();
        })
    }

    fn report(&mut self, cause: ClientError) {
        self.engine.report(Failure::Client { card: self.id.card_index(), cause });
    }
}
