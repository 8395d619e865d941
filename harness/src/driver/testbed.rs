//! Cards, their hosts and the virtual clock.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;

use cxemu_emu::{Emulator, FunctionId, Scenario};
use cxemu_net::Time;

use super::{Device, Error, Memory, Pci, Result};

/// The rounds of work after which a wait gives up. A 1 GiB message takes far fewer.
const PATIENCE: u32 = 4_000_000;

/// Cards on one switch, each in a host of its own. Clones are handles to the same cards.
///
/// The cards work only inside the calls that wait. Work takes no virtual time: the clock moves
/// when everything is waiting for a timer.
#[derive(Clone)]
pub struct Testbed(Rc<Machines>);

struct Machines {
    emulator: RefCell<Emulator>,
    now: Cell<Time>,
    memories: Vec<Memory>,
}

impl Testbed {
    /// Powers on `cards` cards with the default settings.
    pub fn new(cards: u8) -> Result<Self> {
        Self::with_scenario(&Scenario { cards, ..Scenario::default() })
    }

    /// Powers on the cards of a scenario.
    pub fn with_scenario(scenario: &Scenario) -> Result<Self> {
        let mut emulator = Emulator::new(scenario).map_err(anyhow::Error::from)?;
        let memories = (0..scenario.cards).map(|_| Memory::new()).collect::<Result<Vec<_>>>()?;
        for id in emulator.functions() {
            emulator.set_memory(id, memories[usize::from(id.card_index())].guest().clone());
        }
        let emulator = RefCell::new(emulator);
        Ok(Self(Rc::new(Machines { emulator, now: Cell::default(), memories })))
    }

    /// A card's first function as the bus shows it, with no driver.
    pub fn pci(&self, card: u8) -> Result<Pci> {
        self.function(FunctionId::card(card))
    }

    /// Any function as the bus shows it, with no driver.
    pub fn function(&self, id: FunctionId) -> Result<Pci> {
        if !self.emulator().functions().any(|function| function == id) {
            return Err(Error::Invalid("no such function"));
        }
        Ok(Pci::new(self.clone(), id, self.0.memories[usize::from(id.card_index())].clone()))
    }

    /// Binds the driver to a card and brings its port up.
    pub fn probe(&self, card: u8) -> Result<Device> {
        Device::probe(self.pci(card)?)
    }

    /// The emulator, for fault rules and observers. Let go of it before any other call.
    pub fn emulator(&self) -> RefMut<'_, Emulator> {
        self.0.emulator.borrow_mut()
    }

    /// The virtual time.
    pub fn now(&self) -> Time {
        self.0.now.get()
    }

    /// Gives every card one bounded round of work, and returns when the next is due.
    pub fn step(&self) -> Time {
        self.emulator().step(self.now())
    }

    /// Runs until `check` gives a value. `goal` names it in errors, as in "a command ended".
    pub fn run_until<T>(
        &self,
        goal: &'static str,
        mut check: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut due = self.now();
        for _ in 0..PATIENCE {
            if let Some(value) = check()? {
                return Ok(value);
            }
            if due == Time::NEVER {
                return Err(Error::Stalled(goal));
            }
            self.advance_to(due);
            due = self.step();
        }
        Err(Error::Timeout(goal))
    }

    /// Runs until no card has work or a timer left, but for at most two minutes of virtual time:
    /// a QP in error never stops looking for receives to flush.
    pub fn run_until_idle(&self) -> Result<()> {
        self.run_through(self.now() + Duration::from_secs(120))
    }

    /// Runs for a span of virtual time. With zero, it does all the work that is due now.
    pub fn run_for(&self, span: Duration) -> Result<()> {
        let end = self.now() + span;
        self.run_through(end)?;
        self.advance_to(end);
        // Nothing is due, but counters of time go on to the end.
        self.step();
        Ok(())
    }

    /// Moves the clock on, and does no work.
    pub fn skip(&self, span: Duration) {
        self.advance_to(self.now() + span);
    }

    fn run_through(&self, end: Time) -> Result<()> {
        for _ in 0..PATIENCE {
            match self.step() {
                due if due > end => return Ok(()),
                due => self.advance_to(due),
            }
        }
        Err(Error::Timeout("the cards ran out of work"))
    }

    fn advance_to(&self, time: Time) {
        self.0.now.set(self.now().max(time));
    }
}
