//! Completion queues.

use std::cell::RefCell;
use std::rc::Rc;

use cxemu_ifc::*;

use super::error::require;
use super::memory::{Record, log_size};
use super::probe::Started;
use super::{Buffer, Command, Error, Hca, Paging, Result};

const CONSUMER_WORD: u64 = 0;
const ARM_WORD: u64 = 1;
const RESIZE: u16 = 1;
const PERIOD_AND_COUNT: u32 = 0b11;
const SIZE_OFFSET_AND_PAGE: u32 = 0b111;

/// The shape of a completion queue.
#[derive(Clone, Copy, Debug)]
pub struct CqOptions {
    /// The size of the ring, rounded up to a power of two.
    pub entries: usize,
    /// Whether entries take 128 bytes and not 64.
    pub wide: bool,
}

impl Default for CqOptions {
    fn default() -> Self {
        Self { entries: 1024, wide: false }
    }
}

/// Why a work request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a work request failed with {syndrome}, vendor syndrome {vendor:#x}")]
pub struct Failure {
    pub syndrome: CqeSyndrome,
    pub vendor: u8,
}

/// The end of a work request.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    /// The id that the request was posted with.
    pub id: u64,
    /// The entry as the card wrote it.
    pub cqe: Cqe,
}

impl Completion {
    /// Whether the request succeeded.
    #[inline]
    pub fn status(&self) -> std::result::Result<(), Failure> {
        if !matches!(self.cqe.opcode(), CqeOpcode::REQUESTER_ERROR | CqeOpcode::RESPONDER_ERROR) {
            return Ok(());
        }
        let error = ErrorCqe(self.cqe.0);
        Err(Failure { syndrome: error.syndrome(), vendor: error.vendor_err_synd() })
    }

    /// Whether the request came from a send queue.
    #[inline]
    pub fn is_send(&self) -> bool {
        matches!(self.cqe.opcode(), CqeOpcode::REQUESTER | CqeOpcode::REQUESTER_ERROR)
    }

    /// The bytes received or read. Those of a datagram include 40 bytes of headers.
    pub fn byte_count(&self) -> usize {
        self.cqe.byte_cnt() as usize
    }

    /// The immediate data of a received message.
    pub fn immediate(&self) -> Option<u32> {
        matches!(self.cqe.opcode(), CqeOpcode::SEND_IMMEDIATE | CqeOpcode::WRITE_IMMEDIATE)
            .then(|| self.cqe.immediate())
    }

    /// The key that a received message invalidated.
    pub fn invalidated(&self) -> Option<MemoryKey> {
        (self.cqe.opcode() == CqeOpcode::SEND_INVALIDATE).then(|| MemoryKey(self.cqe.immediate()))
    }

    /// The card's clock when the request ended.
    pub fn timestamp(&self) -> u64 {
        u64::from(self.cqe.timestamp_h()) << 32 | u64::from(self.cqe.timestamp_l())
    }
}

struct Ring {
    buffer: Buffer,
    entries: u32,
    stride: usize,
}

impl Ring {
    fn new(hca: &Hca, options: CqOptions) -> Result<Self> {
        let entries = options.entries.next_power_of_two();
        let stride = Cqe::SIZE << u8::from(options.wide);
        let buffer = hca.memory().buffer(entries.saturating_mul(stride), Paging::Scattered)?;
        let invalid = Cqe::default().with_opcode(CqeOpcode::INVALID);
        buffer.write(0, &invalid.0.repeat(buffer.len() / Cqe::SIZE));
        Ok(Self { buffer, entries: entries as u32, stride })
    }

    fn context(&self) -> Cqc {
        let log_size = log_size(self.entries as usize);
        Cqc::default().with_log_cq_size(log_size).with_cqe_sz((self.stride > Cqe::SIZE).into())
    }

    #[inline]
    fn offset(&self, index: u32) -> usize {
        ((index & (self.entries - 1)) as usize + 1) * self.stride - Cqe::SIZE
    }

    /// The entry at `index`, if the card has handed it over.
    #[inline]
    fn get(&self, index: u32) -> Option<Cqe> {
        let cqe: Cqe = self.buffer.load(self.offset(index));
        let handed_over = cqe.owner() == (index & self.entries != 0);
        (handed_over && cqe.opcode() != CqeOpcode::INVALID).then_some(cqe)
    }

    fn put(&self, index: u32, cqe: Cqe) {
        self.buffer.store(self.offset(index), cqe.with_owner(index & self.entries != 0));
    }
}

struct State {
    ring: Ring,
    record: Record,
    consumed: u32,
    /// Counts completion events, and tells the card one arming from the next.
    arm_sequence: u32,
}

/// A completion queue. Clones are handles to the same queue.
#[derive(Clone)]
pub struct Cq {
    hca: Hca,
    number: Cqn,
    uar: UarPage,
    state: Rc<RefCell<State>>,
}

impl Cq {
    pub(super) fn create(hca: &Hca, started: &Started, options: CqOptions) -> Result<Self> {
        let (ring, record) = (Ring::new(hca, options)?, hca.memory().record()?);
        let context = ring
            .context()
            .with_uar_page(started.uar)
            .with_c_eqn_or_apu_element(started.completion_eq)
            .with_dbr_addr(record.address());
        let create =
            Command::new(Opcode::CREATE_CQ, CreateCqIn::default().with_cq_context(context));
        let number = hca.query::<CreateCqOut>(&create.tail(&ring.buffer.page_list(0)))?.cqn();
        let state = Rc::new(RefCell::new(State { ring, record, consumed: 0, arm_sequence: 0 }));
        Ok(Self { hca: hca.clone(), number, uar: started.uar, state })
    }

    /// The queue's number.
    pub fn number(&self) -> Cqn {
        self.number
    }

    /// Takes the next completion if there is one. This does not let the cards work.
    #[inline]
    pub fn poll(&self) -> Result<Option<Completion>> {
        let state = &mut *self.state.borrow_mut();
        let Some(cqe) = state.ring.get(state.consumed) else { return Ok(None) };
        state.consumed = state.consumed.wrapping_add(1);
        state.record.set(CONSUMER_WORD, state.consumed & 0xff_ffff);
        let mut completion = Completion { id: 0, cqe };
        let mut rings = self.hca.rings().borrow_mut();
        let rings = rings.get_mut(cqe.user_index() as usize);
        completion.id = rings
            .and_then(|rings| rings.complete(completion.is_send(), cqe.wqe_counter()))
            .ok_or(Error::Contract("a CQE names no WQE that is outstanding"))?;
        Ok(Some(completion))
    }

    /// Takes every completion that is there.
    pub fn drain(&self) -> Result<Vec<Completion>> {
        std::iter::from_fn(|| self.poll().transpose()).collect()
    }

    /// Runs the cards until there is a completion, good or bad.
    #[inline]
    pub fn wait(&self) -> Result<Completion> {
        self.hca.testbed().run_until("a completion arrived", || self.poll())
    }

    /// Like [`wait`](Self::wait), but a failed request is an error.
    #[inline]
    pub fn wait_ok(&self) -> Result<Completion> {
        let completion = self.wait()?;
        completion.status()?;
        Ok(completion)
    }

    /// Asks for one event, at the next completion.
    pub fn arm(&self) {
        self.ring_doorbell(false);
    }

    /// Asks for one event, at the next solicited or failed completion.
    pub fn arm_solicited(&self) {
        self.ring_doorbell(true);
    }

    fn ring_doorbell(&self, solicited_only: bool) {
        let state = self.state.borrow();
        let doorbell = CqDoorbell::new(self.number, state.consumed, solicited_only).0
            | u64::from(state.arm_sequence & 3) << 60;
        state.record.set(ARM_WORD, (doorbell >> 32) as u32);
        self.hca.ring(self.uar, uar::CQ_ARM, &doorbell.to_be_bytes());
    }

    /// How many events the queue has raised since the last call.
    pub fn take_events(&self) -> Result<u32> {
        let events = self.hca.take_completion_events(self.number)?;
        let mut state = self.state.borrow_mut();
        state.arm_sequence = state.arm_sequence.wrapping_add(events);
        Ok(events)
    }

    /// Holds an event back until there are `count` completions or the first has waited so long.
    pub fn moderate(&self, count: u16, microseconds: u16) -> Result<()> {
        let context = Cqc::default().with_cq_max_count(count).with_cq_period(microseconds);
        self.hca.run(&self.modify(PERIOD_AND_COUNT, context))
    }

    /// Moves the queue to a ring of another size, with the completions that are in it.
    pub fn resize(&self, entries: usize) -> Result<()> {
        let state = &mut *self.state.borrow_mut();
        let ring =
            Ring::new(&self.hca, CqOptions { entries, wide: state.ring.stride > Cqe::SIZE })?;
        let resize = self.modify(SIZE_OFFSET_AND_PAGE, ring.context()).op_mod(RESIZE);
        self.hca.run(&resize.tail(&ring.buffer.page_list(0)))?;
        // The card ends the old ring with a marker. What precedes it moves up into its place.
        let mut marked = false;
        for index in (0..state.ring.entries).map(|ahead| state.consumed.wrapping_add(ahead)) {
            let Some(cqe) = state.ring.get(index) else { break };
            marked = cqe.opcode() == CqeOpcode::RESIZE;
            if marked {
                break;
            }
            ring.put(index.wrapping_add(1), cqe);
        }
        require(marked, "a resized CQ's old ring has no end marker")?;
        state.consumed = state.consumed.wrapping_add(1);
        state.ring = ring;
        Ok(())
    }

    fn modify(&self, fields: u32, context: Cqc) -> Command {
        let input = ModifyCqIn::default()
            .with_cqn(self.number)
            .with_modify_field_select_resize_field_select(fields)
            .with_cq_context(context);
        Command::new(Opcode::MODIFY_CQ, input)
    }

    /// The queue's context as the card has it.
    pub fn query(&self) -> Result<Cqc> {
        let query = Command::new(Opcode::QUERY_CQ, QueryCqIn::default().with_cqn(self.number));
        Ok(self.hca.query::<QueryCqOut>(&query)?.cq_context())
    }

    /// Destroys the queue.
    pub fn destroy(&self) -> Result<()> {
        let input = DestroyCqIn::default().with_cqn(self.number);
        self.hca.run(&Command::new(Opcode::DESTROY_CQ, input))
    }
}
