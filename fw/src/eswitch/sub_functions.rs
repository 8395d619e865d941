//! Sub-functions, which share their parent's PCI function: its BAR2, memory and interrupts.

use cxemu_ifc::{Eqe, EventType, VhcaState};
use cxemu_net::Time;
use cxemu_pcie::GuestMemory;

use crate::function::Phase;
use crate::identity::BAR0_SIZE;
use crate::{Card, Function, Place, Role};

/// A parent's record of a sub-function.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SubFunction {
    pub allocated: bool,
    /// Whether the parent lets a driver use it.
    pub enabled: bool,
    /// The user's `sfnum`.
    pub number: u32,
    pub state: VhcaState,
    /// Whether the parent waits for an event.
    pub armed: bool,
    /// Whether the state has changed since the last event.
    changed: bool,
}

impl SubFunction {
    fn update(&mut self, has_driver: bool) {
        let state = match (self.allocated, self.enabled, has_driver) {
            (false, ..) => VhcaState::INVALID,
            (true, false, false) => VhcaState::ALLOCATED,
            (true, true, false) => VhcaState::ACTIVE,
            (true, true, true) => VhcaState::IN_USE,
            (true, false, true) => VhcaState::TEARDOWN_REQUEST,
        };
        self.changed |= std::mem::replace(&mut self.state, state) != state;
    }
}

impl Function {
    /// Follows the state of one of the function's sub-functions, and lends it the bus or stops it.
    pub(super) fn supervise(&mut self, child: &mut Function) {
        let (vport, path) = (child.path.vport.number, &mut self.path);
        let mut runs = false;
        if let Some(record) = self.session.eswitch.sub_functions.get_mut(&vport) {
            record.update(child.session.phase != Phase::Disabled);
            runs = record.state >= VhcaState::ACTIVE;
            if record.armed && record.changed {
                (record.armed, record.changed) = (false, false);
                let event = Eqe::default().with_event_type(EventType::VHCA_STATE_CHANGE);
                path.events.announce(&path.memory, event.with_function_id(vport.0));
            }
        }
        if !runs && child.session.phase != Phase::Disabled {
            child.disable();
        }
        child.borrows_bus = runs && self.is_running();
    }
}

impl Card {
    /// A PCI function, and the sub-functions that share it.
    fn sharing(&mut self, index: u8) -> impl Iterator<Item = &mut Function> {
        let (pci, subs) = self.functions.split_at_mut(self.roster.pci_functions().into());
        let children = subs.iter_mut().filter(move |child| child.place.port == index);
        pci.get_mut(usize::from(index)).into_iter().chain(children)
    }

    /// Gives a PCI function the guest memory that its DMA reaches from now on.
    pub fn set_memory(&mut self, index: u8, memory: &GuestMemory) {
        self.sharing(index).for_each(|function| function.set_memory(memory.clone()));
    }

    /// The MSI-X vectors of a PCI function that were raised since the last call, as bits.
    #[inline]
    pub fn take_interrupts(&mut self, index: u8) -> u64 {
        self.sharing(index).fold(0, |raised, function| raised | function.take_interrupts())
    }

    /// The sub-function of a port to which the user gave this `sfnum`.
    pub fn sub_function(&self, port: u8, number: u32) -> Option<Place> {
        let parent = self.functions.get(usize::from(port))?;
        let mut records = parent.session.eswitch.sub_functions.iter();
        let (vport, _) = records.find(|(_, sf)| sf.allocated && sf.number == number)?;
        parent.behind(*vport).ok()
    }

    /// The sub-function whose BAR0 lies at this offset of a physical function's BAR2.
    fn window(&mut self, port: u8, offset: u64) -> Option<&mut Function> {
        let role = Role::Sf(u8::try_from(offset / BAR0_SIZE).ok()?);
        self.functions.get_mut(usize::from(self.roster.index(Place { port, role })?))
    }

    /// Reads the BAR2 of a port's physical function.
    pub fn bar2_read(&mut self, now: Time, port: u8, offset: u64, data: &mut [u8]) {
        match self.window(port, offset) {
            Some(function) => function.bar_read(now, offset % BAR0_SIZE, data),
            None => data.fill(0),
        }
    }

    /// Writes the BAR2 of a port's physical function.
    pub fn bar2_write(&mut self, now: Time, port: u8, offset: u64, data: &[u8]) {
        if let Some(function) = self.window(port, offset) {
            function.bar_write(now, offset % BAR0_SIZE, data);
        }
    }
}
