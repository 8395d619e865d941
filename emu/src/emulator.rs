//! A scenario's cards, with no threads and no clock.

use cxemu_fw::{Card, CardSettings, Function, Notice};
use cxemu_net::{PortStatistics, Switch, Time, wire};
use cxemu_pcie::GuestMemory;

use crate::capture::Capture;
use crate::commands::{Commands, Oversight};
use crate::faults::Faults;
use crate::findings::Findings;
use crate::function_id::Shape;
use crate::network::{Network, Stations};
use crate::trace::{Record, Trace};
use crate::{
    Cable, Error, Failure, Finding, FunctionId, Observation, PortReport, Result, Rule, RuleId,
    RuleReport, Scenario, StationReport, Target,
};

/// What a port reports when the scenario gives its link no rate.
const UNTHROTTLED_RATE_MBPS: u32 = 200_000;

/// Cards on a switch. Equal inputs give equal results.
pub struct Emulator {
    network: Network,
    /// In the order of [`Self::functions`].
    commands: Vec<Commands>,
    oversight: Oversight,
    /// The last that was not taken.
    failure: Option<Failure>,
    shape: Shape,
    port_names: Vec<String>,
}

impl Emulator {
    /// Powers on the cards and creates the trace and capture files.
    pub fn new(scenario: &Scenario) -> Result<Self> {
        scenario.validate()?;
        let seed = scenario.seed.unwrap_or_default();
        let mut faults = Faults::new(seed);
        for rule in &scenario.faults {
            faults.add(rule.clone())?;
        }
        let card = |index: u8| {
            Card::new(&CardSettings {
                index: scenario.first_card + index,
                ports: scenario.port_mode(),
                eswitch: scenario.roster().eswitch,
                q_counter_sets: scenario.q_counter_sets,
                line_rate_mbps: scenario.link.rate_mbps().unwrap_or(UNTHROTTLED_RATE_MBPS),
                pause: scenario.link.pause_settings(),
                timeouts: scenario.timeouts,
            })
        };
        let mut cards: Vec<_> = (0..scenario.cards).map(card).collect();
        scenario.restrictions.check(FunctionId::card(0).select(&mut cards))?;
        let (shape, port_names) = (scenario.shape(), scenario.port_names());
        let capture = scenario.pcap.as_deref().map(|path| Capture::create(path, &port_names));
        let capture = capture.transpose()?.unwrap_or_default();
        let mut emulator = Self {
            network: Network::new(
                Stations::new(cards, shape.ports, scenario.back_ends.len(), faults, capture),
                Switch::new(port_names.len(), scenario.link, seed),
            ),
            commands: FunctionId::all(shape.cards, shape.functions).map(Commands::new).collect(),
            oversight: Oversight {
                trace: scenario
                    .trace
                    .as_deref()
                    .map(|path| Trace::create(path, scenario.trace_bytes))
                    .transpose()?
                    .unwrap_or_default(),
                findings: Findings::default(),
                restrictions: scenario.restrictions.clone(),
                patience: scenario.timeouts.for_commands(),
            },
            failure: None,
            shape,
            port_names,
        };
        emulator.install_sites();
        Ok(emulator)
    }

    /// Every function, card by card.
    pub fn functions(&self) -> impl Iterator<Item = FunctionId> + use<> {
        FunctionId::all(self.shape.cards, self.shape.functions)
    }

    /// A function. Panics if the scenario has no such function.
    #[inline]
    pub fn function(&mut self, id: FunctionId) -> &mut Function {
        self.network.stations.function(id)
    }

    /// The card that has a function.
    #[inline]
    pub fn card(&mut self, id: FunctionId) -> &mut Card {
        id.select_card(&mut self.network.stations.cards)
    }

    /// The function that a user named.
    pub(crate) fn target(&mut self, target: Target) -> Result<&mut Function> {
        let id = self.shape.find(target)?;
        let card = self.card(id);
        let index = target.behind(card, id.index())?;
        Ok(card.function(index))
    }

    /// Replaces a function's DMA map, and lets go of the old one everywhere.
    pub fn set_memory(&mut self, id: FunctionId, memory: GuestMemory) {
        self.network.burst.clear();
        self.card(id).set_memory(id.index(), &memory);
    }

    /// Does one bounded round of commands and packets on every card.
    ///
    /// Returns the next deadline: at most `now` while there is work, [`Time::NEVER`] when idle.
    pub fn step(&mut self, now: Time) -> Time {
        self.network.stations.cards.iter_mut().for_each(Card::settle);
        self.network.advance(now);
        let functions = self.functions();
        let mut deadline = self.network.stations.faults.tick(now, functions);
        for (id, commands) in self.functions().zip(&mut self.commands) {
            let Stations { cards, faults, .. } = &mut self.network.stations;
            let caller = &mut id.select_card(cards).caller(id.index());
            caller.count_paused_time(now);
            faults.strike(now, id, caller, &mut self.oversight.trace);
            deadline = deadline.min(commands.step(now, caller, faults, &mut self.oversight));
        }
        for card in 0..self.shape.cards {
            self.network.transmit(now, card);
        }
        self.network.stations.cards.iter_mut().for_each(Card::settle);
        // Only now, since one card's turn gives work to others.
        for (place, id) in self.functions().enumerate() {
            self.take_notices(now, id, place);
            deadline = deadline.min(self.network.turn_at(now, id));
        }
        let incident = self.network.stations.faults.next_incident(now);
        deadline.min(incident).min(self.network.next_deadline())
    }

    /// Looks for work whose doorbell is still on its way, and says whether it found any.
    pub(crate) fn poll_records(&mut self, now: Time) -> bool {
        self.functions().fold(false, |found, id| self.function(id).poll_records(now) | found)
    }

    #[expect(
        clippy::indexing_slicing,
        reason = "the scenario fixes the cards, functions and ports"
    )]
    fn take_notices(&mut self, now: Time, id: FunctionId, place: usize) {
        let Stations { cards, faults, .. } = &mut self.network.stations;
        let (function, Oversight { trace, findings, .. }) = (id.select(cards), &mut self.oversight);
        let (card, has_memory) = (id.card_index(), !function.memory().is_empty());
        let mut ready_at = None;
        for notice in function.take_notices() {
            match notice {
                Notice::Event { eqn, eqe } => trace.record(now, id, || Record::event(eqn, &eqe)),
                Notice::Starting(stage) => {
                    ready_at = ready_at.max(Some(faults.on_startup(now, id, stage)))
                }
                Notice::Mistake(mistake) => self.commands[place].note(mistake, findings),
                Notice::UnsharedMemory if has_memory => {
                    self.failure = Some(Failure::UnsharedMemory { card });
                }
                Notice::UnsharedMemory => self.failure = Some(Failure::MemoryWithoutFile { card }),
            }
        }
        ready_at.into_iter().for_each(|time| function.finish_startup_at(time));
    }

    /// Adds a fault rule.
    pub fn add_fault(&mut self, rule: &str) -> Result<RuleId> {
        let rule = Rule::parse(rule)?;
        rule.check_target(self.shape)?;
        let id = self.network.stations.faults.add(rule)?;
        self.install_sites();
        Ok(id)
    }

    /// Removes a fault rule. What it has delayed or set off goes on.
    pub fn remove_fault(&mut self, id: RuleId) -> Result<()> {
        let removed = self.network.stations.faults.remove(|other| other == id);
        self.install_sites();
        if removed == 0 { Err(Error::NoSuchRule(id.0)) } else { Ok(()) }
    }

    /// Removes every fault rule. What they have delayed or set off goes on.
    pub fn clear_faults(&mut self) {
        self.network.stations.faults.remove(|_| true);
        self.install_sites();
    }

    fn install_sites(&mut self) {
        for id in self.functions() {
            let sites = self.network.stations.faults.sites(id);
            self.function(id).set_sites(sites);
        }
    }

    /// The mistakes of all cards' drivers so far, oldest first.
    pub fn findings(&self) -> &[Finding] {
        &self.oversight.findings.list
    }

    /// Forgets the findings so far.
    pub fn clear_findings(&mut self) {
        self.oversight.findings = Findings::default();
    }

    /// The active rules, and what each has done.
    pub fn faults(&self) -> Vec<RuleReport> {
        self.network.stations.faults.reports()
    }

    /// The rules that never fired, cleared ones too.
    pub fn unfired_faults(&self) -> Vec<RuleReport> {
        self.network.stations.faults.unfired()
    }

    /// Shows `observer` every packet from now on, as sent and as delivered.
    pub fn observe(&mut self, observer: Box<dyn FnMut(&Observation)>) {
        self.network.stations.observers.push(observer);
    }

    /// What has passed each port of the switch.
    pub fn switch_statistics(&self) -> &[PortStatistics] {
        self.network.switch.statistics()
    }

    /// Every port of the switch: the cards', then the back ends'.
    pub fn ports(&self) -> Vec<PortReport> {
        let Stations { malformed, outlets, .. } = &self.network.stations;
        let cards = malformed.iter().map(|&malformed| StationReport::Card { malformed });
        let back_ends = outlets.iter().map(|outlet| StationReport::BackEnd(outlet.state()));
        let ports = self.port_names.iter().cloned().zip(self.switch_statistics());
        (ports.zip(cards.chain(back_ends)))
            .map(|((name, &frames), station)| PortReport { name, frames, station })
            .collect()
    }

    /// Gives the frames for one of the scenario's back ends to `cable`. Panics if there is none
    /// with this index.
    #[expect(
        clippy::indexing_slicing,
        reason = "the scenario fixes the cards, functions and ports"
    )]
    pub fn plug(&mut self, back_end: usize, cable: Box<dyn Cable>) {
        self.network.stations.outlets[back_end].cable = Some(cable);
    }

    /// Takes a frame from one of the scenario's back ends, and pads it if it is short but whole.
    pub fn receive(&mut self, now: Time, back_end: usize, frame: &mut Vec<u8>) {
        wire::pad(frame);
        self.network.receive(now, back_end, frame);
    }

    /// Writes out the buffers of the trace and the capture.
    pub fn flush_files(&mut self) {
        self.oversight.trace.flush();
        self.network.stations.capture.flush();
    }

    /// A failure since the last call.
    pub fn take_failure(&mut self) -> Option<Failure> {
        let failure = self.failure.take().or_else(|| self.oversight.trace.take_failure());
        failure.or_else(|| self.network.stations.capture.take_failure())
    }
}
