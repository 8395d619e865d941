//! Fault rules: a site, a match, a trigger and an action. `docs/faults.md` has the grammar.

#![expect(clippy::indexing_slicing, reason = "the index holds only places of rules")]

mod action;
mod active;
mod command;
mod index;
mod moment;
mod packet;
mod queue;
mod rule;
mod trigger;
mod words;

use std::cell::RefCell;
use std::rc::Rc;

use cxemu_fw::{DmaPurpose, FaultSites, Function, Sites, StartupStage, WqeFault, WqeSite};
use cxemu_ifc::Qpn;
use cxemu_net::{Packet, Time};

pub(crate) use active::MAX_RULES;
use active::{ActiveRules, Place, Waiting};
pub use active::{RuleId, RuleReport};
pub(crate) use command::CommandEffects;
use index::{Heading, Label};
pub use packet::Direction;
pub(crate) use packet::PacketEffects;
pub use rule::Rule;
use rule::Site;
pub use words::RuleError;

use crate::trace::{Record, Trace};
use crate::{Error, FunctionId};

/// A place on the packet path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PacketSite {
    pub function: FunctionId,
    pub direction: Direction,
}

/// The active rules, as each site sees them.
pub(crate) struct Faults {
    /// Shared with the sites inside the functions' data paths.
    active: Rc<RefCell<ActiveRules>>,
    seed: u64,
}

impl Faults {
    pub fn new(seed: u64) -> Self {
        Self { active: Rc::default(), seed }
    }

    pub fn add(&mut self, rule: Rule) -> Result<RuleId, Error> {
        self.active.borrow_mut().add(rule, self.seed)
    }

    /// Removes the rules whose ids are `unwanted`, and says how many there were.
    pub fn remove(&mut self, unwanted: impl Fn(RuleId) -> bool) -> usize {
        self.active.borrow_mut().remove(unwanted)
    }

    #[inline]
    fn has_any(&self, headings: &[Heading]) -> bool {
        self.active.borrow().index.has_any(headings)
    }

    pub fn reports(&self) -> Vec<RuleReport> {
        self.active.borrow().reports()
    }

    /// The rules that never fired, removed ones too.
    pub fn unfired(&self) -> Vec<RuleReport> {
        self.active.borrow().unfired()
    }

    /// Shows a command to every rule.
    pub fn on_command(&mut self, function: FunctionId, input: &[u8]) -> CommandEffects {
        let mut effects = CommandEffects::default();
        if !self.has_any(&[Heading::Command]) {
            return effects;
        }
        self.active.borrow_mut().pull(
            Place { function, qp: command::qp_of(input) },
            [(Heading::Command, 0)],
            |site| if let Site::Command(rule) = site { rule.action_on(input) } else { None },
            |id, action| effects.add(id, action),
        );
        effects
    }

    /// The place in `packet` of the first frame that any rule matches. `qp` is the card's own.
    #[inline]
    pub fn first_match(&self, site: PacketSite, qp: Qpn, packet: &Packet) -> Option<u32> {
        if !self.has_any(&packet::HEADINGS) {
            return None;
        }
        let active = self.active.borrow();
        let mut first = None;
        packet::labels(qp, packet).for_each(|label| {
            for &rule in active.index.under(label) {
                if let Some(Site::Packet(rule)) = active.rules[rule].site_on(site.function) {
                    first =
                        first.into_iter().chain(rule.first_match(site.direction, qp, packet)).min();
                }
            }
        });
        first
    }

    /// Shows a single frame to every rule.
    pub fn on_packet(&mut self, at: PacketSite, qp: Qpn, packet: &Packet) -> PacketEffects {
        let mut effects = PacketEffects::default();
        self.active.borrow_mut().pull(
            Place { function: at.function, qp },
            packet::labels(qp, packet),
            |site| match site {
                Site::Packet(rule) => {
                    rule.first_match(at.direction, qp, packet).and(Some(rule.action))
                }
                _ => None,
            },
            |_, action| action.into_iter().for_each(|action| effects.add(action)),
        );
        effects
    }

    /// Shows a start of the firmware to every rule, and says when it ends.
    pub fn on_startup(&mut self, now: Time, function: FunctionId, stage: StartupStage) -> Time {
        let mut ready_at = now;
        self.active.borrow_mut().pull(
            Place { function, qp: Qpn(0) },
            [(Heading::Startup, 0)],
            |site| match site {
                Site::Startup(rule) if rule.stage == stage => Some(rule.action),
                _ => None,
            },
            |_, action| {
                let end = action.map(|busy| busy.map_or(Time::NEVER, |delay| now + delay));
                ready_at = ready_at.max(end.unwrap_or(now));
            },
        );
        ready_at
    }

    /// The sites for a function's data path, which has none while no rule needs them.
    pub fn sites(&self, function: FunctionId) -> Sites {
        match self.has_any(&[Heading::AnyQueue, Heading::Queue]) {
            true => Sites::new(Rc::new(QueueSites { function, active: self.active.clone() })),
            false => Sites::default(),
        }
    }

    /// Fires the timers that are due, and returns when the next is.
    #[inline]
    pub fn tick(&mut self, now: Time, functions: impl Iterator<Item = FunctionId>) -> Time {
        if !self.has_any(&[Heading::Timer]) {
            return Time::NEVER;
        }
        self.active.borrow_mut().tick(now, &functions.collect::<Vec<_>>())
    }

    /// Lets a function's incidents that are due happen.
    pub fn strike(
        &mut self,
        now: Time,
        id: FunctionId,
        function: &mut Function,
        trace: &mut Trace,
    ) {
        // Taken first, since an incident can lead to a site.
        let due = self.active.borrow_mut().take_due(now, id);
        for Waiting { rule, incident, .. } in due {
            trace.record(now, id, || Record::incident(rule, incident));
            function.suffer(now, incident);
        }
    }

    /// When [`Self::strike`] next has something to do.
    pub fn next_incident(&self, now: Time) -> Time {
        self.active.borrow().next_incident(now)
    }
}

struct QueueSites {
    function: FunctionId,
    active: Rc<RefCell<ActiveRules>>,
}

fn of_queue(qp: Qpn) -> [Label; 2] {
    [(Heading::AnyQueue, 0), (Heading::Queue, qp.0)]
}

impl FaultSites for QueueSites {
    fn watches(&self, qp: Qpn) -> bool {
        let active = self.active.borrow();
        let is_live = |rule: &usize| active.rules[*rule].site_on(self.function).is_some();
        of_queue(qp).into_iter().any(|label| active.index.under(label).iter().any(is_live))
    }

    fn on_wqe(&self, wqe: WqeSite) -> Option<WqeFault> {
        let mut first = None;
        self.active.borrow_mut().pull(
            Place { function: self.function, qp: wqe.qpn },
            of_queue(wqe.qpn),
            |site| match site {
                Site::Wqe(rule) if rule.matches(wqe) => Some(rule.action),
                _ => None,
            },
            |_, fault| first = first.or(fault),
        );
        first
    }

    fn dma_fails(&self, qp: Qpn, purpose: DmaPurpose) -> bool {
        let mut fails = false;
        self.active.borrow_mut().pull(
            Place { function: self.function, qp },
            of_queue(qp),
            |site| match site {
                Site::Dma(rule) if rule.matches(qp, purpose) => Some(rule.action),
                _ => None,
            },
            |_, abort| fails |= abort.is_some(),
        );
        fails
    }
}

#[cfg(test)]
mod tests;
