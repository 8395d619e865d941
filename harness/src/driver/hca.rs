//! Commands, registers and interrupts: the driver's channel to the firmware.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::HashMap;
use std::ops::Deref;
use std::rc::Rc;

use cxemu_ifc::*;

use super::command::CommandQueue;
use super::eq::Eq;
use super::rings::{QpRings, Rings};
use super::{Command, Event, Pci, Result, Ticket};

/// A card with a command queue. Clones are handles to the same card.
///
/// A [`Device`](super::Device) is one of these that has been probed.
#[derive(Clone)]
pub struct Hca(Rc<Channel>);

struct Channel {
    pci: Pci,
    commands: RefCell<CommandQueue>,
    /// The user context in whose name commands go.
    acting: Cell<Option<u16>>,
    eqs: RefCell<Vec<Eq>>,
    events: RefCell<Vec<Event>>,
    completion_events: RefCell<HashMap<Cqn, u32>>,
    /// The rings of each queue that completes, by the user index that its CQEs carry.
    rings: RefCell<Vec<Rings>>,
}

impl Deref for Hca {
    type Target = Pci;

    #[inline]
    fn deref(&self) -> &Pci {
        &self.0.pci
    }
}

impl Hca {
    /// Enables the card on the bus and gives it a command queue, but sends no command.
    pub fn attach(pci: Pci) -> Result<Self> {
        pci.enable()?;
        Ok(Self(Rc::new(Channel {
            commands: RefCell::new(CommandQueue::new(&pci)?),
            pci,
            acting: Cell::default(),
            eqs: RefCell::default(),
            events: RefCell::default(),
            completion_events: RefCell::default(),
            rings: RefCell::default(),
        })))
    }

    /// Gives the card a command without waiting for it. Up to 31 can be under way.
    pub fn submit(&self, command: &Command, output_len: usize) -> Result<Ticket> {
        let stamped = self.acting().get().map(|uid| command.clone().uid(uid));
        self.0.commands.borrow_mut().submit(self, stamped.as_ref().unwrap_or(command), output_len)
    }

    pub(super) fn acting(&self) -> &Cell<Option<u16>> {
        &self.0.acting
    }

    /// Waits for a submitted command and returns its output.
    pub fn collect(&self, ticket: Ticket) -> Result<Vec<u8>> {
        self.testbed().run_until("a command ended", || {
            self.handle_interrupts()?;
            self.0.commands.borrow_mut().collect(&ticket)
        })
    }

    /// Runs a command and returns `output_len` bytes of output.
    pub fn query_bytes(&self, command: &Command, output_len: usize) -> Result<Vec<u8>> {
        self.collect(self.submit(command, output_len)?)
    }

    /// Runs a command and returns its output.
    pub fn query<Out: Layout>(&self, command: &Command) -> Result<Out> {
        Ok(Out::from_prefix(&self.query_bytes(command, Out::SIZE)?))
    }

    /// Runs a command whose output is only a status.
    pub fn run(&self, command: &Command) -> Result<()> {
        self.query::<ReplyHeader>(command).map(drop)
    }

    /// Reads a register; `selector` holds its index fields, such as the port.
    pub fn read_register<R: Layout>(&self, id: RegisterId, selector: R) -> Result<R> {
        self.access_register(id, selector, 1)
    }

    /// Writes a register.
    pub fn write_register<R: Layout>(&self, id: RegisterId, value: R) -> Result<()> {
        self.access_register(id, value, 0).map(drop)
    }

    fn access_register<R: Layout>(&self, id: RegisterId, value: R, op_mod: u16) -> Result<R> {
        let input = AccessRegisterIn::default().with_register_id(id);
        let command = Command::new(Opcode::ACCESS_REG, input).op_mod(op_mod).tail(value.as_bytes());
        let output = self.query_bytes(&command, ReplyHeader::SIZE + R::SIZE)?;
        Ok(R::from_prefix(&output[ReplyHeader::SIZE..]))
    }

    /// The current values of a block of capabilities.
    pub fn capabilities<Block: Layout>(&self, kind: CapabilityType) -> Result<Block> {
        let command = Command::bare(Opcode::QUERY_HCA_CAP).op_mod(kind.0 << 1 | 1);
        Ok(Block::from_prefix(&self.query::<QueryHcaCapOut>(&command)?.capability()))
    }

    /// The asynchronous events that have arrived since the last call.
    pub fn take_events(&self) -> Result<Vec<Event>> {
        self.handle_interrupts()?;
        Ok(self.0.events.take())
    }

    /// How many completion events a CQ has raised since the last call.
    pub(super) fn take_completion_events(&self, cqn: Cqn) -> Result<u32> {
        self.handle_interrupts()?;
        Ok(self.0.completion_events.borrow_mut().remove(&cqn).unwrap_or(0))
    }

    /// Reads only the queues whose vector fired, so an event with no interrupt goes unseen.
    fn handle_interrupts(&self) -> Result<()> {
        let raised = self.take_interrupts();
        for eq in self.0.eqs.borrow_mut().iter_mut().filter(|eq| raised >> eq.vector & 1 != 0) {
            while let Some(eqe) = eq.next() {
                match eqe.event_type() {
                    EventType::COMMAND => {
                        self.0.commands.borrow_mut().announce(eqe.command_slots())?;
                    }
                    EventType::COMPLETION => {
                        *self.0.completion_events.borrow_mut().entry(eqe.cqn()).or_default() += 1;
                    }
                    _ => self.0.events.borrow_mut().push(eqe.into()),
                }
            }
            eq.arm(self);
        }
        Ok(())
    }

    /// Starts to serve an event queue. The first must be the one for commands.
    pub(super) fn add_eq(&self, eq: Eq) -> Eqn {
        let number = eq.number;
        self.0.eqs.borrow_mut().push(eq);
        self.0.commands.borrow_mut().uses_events = true;
        number
    }

    /// Destroys the event queues, last first.
    pub(super) fn destroy_eqs(&self) -> Result<()> {
        loop {
            let Some(eq) = self.0.eqs.borrow_mut().pop() else { return Ok(()) };
            self.0.commands.borrow_mut().uses_events = !self.0.eqs.borrow().is_empty();
            let input = DestroyEqIn::default().with_eq_number(eq.number);
            self.run(&Command::new(Opcode::DESTROY_EQ, input))?;
        }
    }

    #[inline]
    pub(super) fn rings(&self) -> &RefCell<Vec<Rings>> {
        &self.0.rings
    }

    /// The rings of the QP or Ethernet queue that has this user index.
    #[inline]
    pub(super) fn own_rings(&self, user_index: u32) -> RefMut<'_, QpRings> {
        RefMut::map(self.0.rings.borrow_mut(), |all| match &mut all[user_index as usize] {
            Rings::Qp(rings) => &mut **rings,
            Rings::Shared(_) => unreachable!("a queue's user index stays its own"),
        })
    }

    /// Keeps the rings of a new queue, and returns their user index.
    pub(super) fn add_rings(&self, rings: Rings) -> u32 {
        let mut all = self.0.rings.borrow_mut();
        all.push(rings);
        all.len() as u32 - 1
    }
}
