//! A PCI function: the state that the driver builds up in it, and what resets that state.

use std::collections::BTreeSet;

use az::SaturatingAs;
use cxemu_counters::Counters;
use cxemu_ifc::{Eqe, Eqn, EventType, Tdn, UAR_SIZE, UarPage, Xrcdn};
use cxemu_net::{Mac, Packet, Port, Time};
use cxemu_pcie::{ConfigSpace, DmaAddress, GuestMemory};
use cxemu_qpc::{
    Burst, DataPath, Events, Holds, Mistake, Origin, Paused, RocePort, Sites, Table, congestion,
    limits,
};

use crate::capabilities::Choices;
use crate::command_queue::CommandQueue;
use crate::commands::{Lag, Vport};
use crate::contexts::Contexts;
use crate::device_memory::{self, DeviceMemory};
use crate::eswitch::Eswitch;
use crate::health::Health;
use crate::identity::{Nameplate, identity};
use crate::registers::StallLimits;
use crate::{CardSettings, Place, Role, StartupStage};

/// The pages of BAR0 before this hold the init segment and the MSI-X table.
const FIRST_UAR: u32 = 4;

/// Something that the function's host should know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// An asynchronous event went to the driver.
    Event { eqn: Eqn, eqe: Eqe },
    /// The driver rang for its first command, and guest memory does not show that command.
    UnsharedMemory,
    /// The driver is about to wait for the firmware, until [`Function::finish_startup_at`].
    Starting(StartupStage),
    /// The driver has done something wrong.
    Mistake(Mistake),
}

/// How far the driver has brought the function up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Disabled,
    Enabled,
    Initialised,
}

/// The firmware's record of one driver, apart from the data path.
pub(crate) struct Session {
    pub phase: Phase,
    pub choices: Choices,
    /// Pages on loan from the driver.
    pub pages: BTreeSet<DmaAddress>,
    pub uars: Table<UarPage, ()>,
    pub xrcds: Table<Xrcdn, ()>,
    pub transport_domains: Table<Tdn, ()>,
    pub contexts: Contexts,
    pub device_memory: DeviceMemory,
    pub vport: Vport,
    /// Whether the function has lent its port to the master of a dual-port device.
    pub affiliated: bool,
    pub lag: Option<Lag>,
    pub eswitch: Eswitch,
    /// Whether the driver wants the link up.
    pub port_enabled: bool,
    pub stall_limits: StallLimits,
    pub node_description: [u8; 64],
}

impl Default for Session {
    fn default() -> Self {
        Self {
            phase: Phase::Disabled,
            choices: Choices::default(),
            pages: BTreeSet::new(),
            uars: Table::new(
                FIRST_UAR..(device_memory::PLACE.start / UAR_SIZE).saturating_as::<u32>(),
            ),
            xrcds: Table::new(1..1 << limits::LOG_DOMAINS),
            transport_domains: Table::new(1..1 << limits::LOG_DOMAINS),
            contexts: Contexts::default(),
            device_memory: DeviceMemory::default(),
            vport: Vport::default(),
            affiliated: false,
            lag: None,
            eswitch: Eswitch::default(),
            port_enabled: false,
            stall_limits: StallLimits::default(),
            node_description: [0; _],
        }
    }
}

/// A function. A physical one has the port; to any other, its vport looks like one.
pub struct Function {
    pub(crate) settings: CardSettings,
    pub(crate) place: Place,
    pub(crate) nameplate: Nameplate,
    config: ConfigSpace,
    /// Whether a sub-function may do DMA in its parent's name.
    pub(crate) borrows_bus: bool,
    pub(crate) commands: CommandQueue,
    pub(crate) session: Session,
    pub(crate) path: DataPath,
    /// What `path.memory` is without the device memory.
    pub(crate) guest_memory: GuestMemory,
    pub(crate) cable: bool,
    pub(crate) health: Health,
    /// How often all objects have been discarded.
    sessions: u64,
    pub(crate) notices: Vec<Notice>,
}

impl Function {
    pub(crate) fn new(settings: CardSettings, place: Place) -> Self {
        let nameplate = Nameplate::new(settings.index, place);
        Self {
            settings,
            place,
            nameplate,
            config: ConfigSpace::new(&identity(settings.roster(), place)),
            borrows_bus: false,
            commands: CommandQueue::default(),
            session: Session::default(),
            path: Self::empty_path(settings, place, nameplate.mac),
            guest_memory: GuestMemory::default(),
            cable: true,
            health: Health::default(),
            sessions: 0,
            notices: Vec::new(),
        }
    }

    fn empty_path(settings: CardSettings, place: Place, mac: Mac) -> DataPath {
        let line_rate_mbps = settings.line_rate_mbps;
        let mut port = Port::new(line_rate_mbps);
        port.pause = settings.pause;
        let mut path = DataPath::new(
            mac,
            settings.roster().vport(place),
            port,
            Counters::new(settings.q_counter_sets),
            congestion::Parameters { line_rate_mbps, ..Default::default() },
        );
        path.second_port = settings.is_dual_master(place).then(Default::default);
        path
    }

    /// Discards all that a driver has made. The port's counters belong to the card, and go on.
    pub(crate) fn end_session(&mut self) {
        self.session = Session::default();
        self.sessions += 1;
        // The driver is not told, since its queues may be gone.
        self.path.events = Events::default();
        self.update_link();
        let empty = Self::empty_path(self.settings, self.place, self.nameplate.mac);
        let old = std::mem::replace(&mut self.path, empty);
        (self.path.memory, self.path.counters) = (self.guest_memory.clone(), old.counters);
        self.path.sites = old.sites;
        self.path.counters.release_all();
    }

    /// A number that changes whenever all objects are discarded.
    pub fn session_number(&self) -> u64 {
        self.sessions
    }

    /// How many pages the driver has lent and not taken back.
    pub fn pages_held(&self) -> usize {
        self.session.pages.len()
    }

    /// Lets `sites` decide what fails in the data path.
    pub fn set_sites(&mut self, sites: Sites) {
        self.path.sites = sites;
    }

    /// Stops the command interface as well, as a function-level reset does.
    pub(crate) fn disable(&mut self) {
        self.commands.stop();
        self.health.restart();
        self.end_session();
    }

    /// Returns the function to its state at power-on, but for its memory and its cable.
    pub fn reset(&mut self) {
        self.config.reset();
        self.nameplate = Nameplate::new(self.settings.index, self.place);
        self.health = Health::default();
        self.disable();
        self.path.counters = Counters::new(self.settings.q_counter_sets);
    }

    /// Reads configuration space.
    pub fn config_read(&self, offset: u64, data: &mut [u8]) {
        if self.health.absent { data.fill(0xff) } else { self.config.read(offset, data) }
    }

    /// Writes configuration space.
    pub fn config_write(&mut self, offset: u64, data: &[u8]) {
        if self.health.absent {
            return;
        }
        let was_master = self.config.bus_master();
        if self.config.write(offset, data).is_some() {
            self.disable();
        } else if self.config.bus_master() && !was_master {
            self.begin_startup(StartupStage::Boot);
        }
    }

    /// Gives the function the guest memory that its DMA reaches from now on.
    pub fn set_memory(&mut self, memory: GuestMemory) {
        // With no guest memory, the map stays empty to say so.
        let own = &self.session.device_memory.bytes;
        self.path.memory = if memory.is_empty() { memory.clone() } else { memory.with(own) };
        self.guest_memory = memory;
    }

    /// The guest memory that the function's DMA reaches.
    pub fn memory(&self) -> &GuestMemory {
        &self.path.memory
    }

    /// Plugs the cable in or pulls it.
    pub fn set_cable(&mut self, plugged: bool) {
        self.cable = plugged;
        self.update_link();
    }

    /// Whether the link is up.
    #[inline]
    pub fn has_link(&self) -> bool {
        self.path.port.is_up()
    }

    /// Brings the link to the state that the cable and the driver allow, and tells the driver.
    pub(crate) fn update_link(&mut self) {
        const DOWN: u8 = 1;
        const ACTIVE: u8 = 4;
        let (up, path) = (self.cable && self.session.port_enabled, &mut self.path);
        if up != path.port.is_up() {
            path.port.set_link(up, &mut path.counters);
            let event = Eqe::default().with_event_type(EventType::PORT_CHANGE).with_port(1);
            path.events.announce(&path.memory, event.with_sub_type(if up { ACTIVE } else { DOWN }));
        }
    }

    /// Brings the port's paused time up to `now`.
    #[inline]
    pub fn count_paused_time(&mut self, now: Time) {
        self.path.port.count_paused_time(now, &mut self.path.counters);
    }

    /// The MSI-X vectors raised since the last call, as bits.
    pub fn take_interrupts(&mut self) -> u64 {
        self.path.events.take_interrupts()
    }

    /// Does `action`, whose events are written but whose interrupts are lost.
    pub fn without_interrupts(&mut self, action: impl FnOnce(&mut Self)) {
        let earlier = self.take_interrupts();
        action(self);
        self.take_interrupts();
        self.path.events.restore_interrupts(earlier);
    }

    /// What has happened since the last call.
    pub fn take_notices(&mut self) -> impl Iterator<Item = Notice> {
        let DataPath { events, mistakes, .. } = &mut self.path;
        self.notices.extend(mistakes.take().chain(events.mistakes.take()).map(Notice::Mistake));
        let events = events.take_recent().map(|(eqn, eqe)| Notice::Event { eqn, eqe });
        self.notices.drain(..).chain(events)
    }

    /// Fills `burst` with about `budget` bytes, all of which must be delivered or copied before
    /// the next call.
    #[inline]
    pub(crate) fn transmit(&mut self, now: Time, budget: usize, paused: Paused, burst: &mut Burst) {
        if self.is_running() {
            self.path.transmit(now, budget, paused, burst);
        } else {
            burst.clear();
        }
    }

    /// The port by which the function reaches the wire, from 0.
    #[inline]
    pub fn port(&self) -> u8 {
        self.place.port
    }

    /// Takes a packet.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        now: Time,
        packet: Packet<'_>,
        origin: Origin,
        port: RocePort,
    ) {
        if self.is_running() {
            self.path.receive(now, packet, origin, port);
        }
    }

    /// Looks for work whose doorbell is still on its way, and says whether it found any.
    #[inline]
    pub fn poll_records(&mut self, now: Time) -> bool {
        self.is_running() && self.path.poll_records(now)
    }

    /// Takes a frame whose FCS is wrong.
    pub fn receive_damaged(&mut self) {
        self.path.port.receive_damaged(&mut self.path.counters);
    }

    /// When the function next has something to do: by `now` if it has work.
    pub(crate) fn next_deadline(&self, now: Time, holds: Holds) -> Time {
        let work = match self.is_running() {
            false => Time::NEVER,
            true if self.commands.has_waiting() => now,
            true => self.path.next_deadline(now, holds),
        };
        // The end of a pause moves counters, even with nothing to send.
        work.min(self.path.port.resume_at(now))
    }

    /// Whether the function works and may reach guest memory.
    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        let is_master = match self.place.role {
            Role::Sf(_) => self.borrows_bus,
            _ => self.config.bus_master(),
        };
        is_master && self.health.is_alive()
    }

    /// The counters of the function and its port.
    pub fn counters(&self) -> &Counters {
        &self.path.counters
    }

    /// The counters, for presetting.
    pub fn counters_mut(&mut self) -> &mut Counters {
        &mut self.path.counters
    }
}
