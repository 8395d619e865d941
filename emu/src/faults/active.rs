//! The rules in force, and the incidents that they have set off.

use std::time::Duration;

use cxemu_fw::Incident;
use cxemu_ifc::Qpn;
use cxemu_net::Time;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::action::Action;
use super::index::{Index, Label};
use super::rule::{Rule, Site};
use super::trigger::Tally;
use crate::{Error, FunctionId};

/// The most rules that can be active at once.
pub(crate) const MAX_RULES: usize = 1024;
/// The most incidents that can wait. Equal ones count once.
const MAX_WAITING: usize = 4096;

/// A rule's number, from 1 in the order in which rules were added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleId(pub u64);

/// What a rule has done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleReport {
    pub id: RuleId,
    pub rule: String,
    /// Its matches, until it could fire no more.
    pub matched: u64,
    pub fired: u64,
}

pub(super) struct ActiveRule {
    id: RuleId,
    pub rule: Rule,
    tally: Tally,
    /// Its own, so that its choices do not depend on what other rules draw.
    random: Xoshiro256PlusPlus,
    /// When a timer next matches; unknown until it has seen the clock.
    next_tick: Option<Time>,
}

impl ActiveRule {
    /// The rule's site, if the rule can still fire on `function`.
    #[inline]
    pub fn site_on(&self, function: FunctionId) -> Option<&Site> {
        (self.rule.concerns(function) && !self.is_spent()).then_some(&self.rule.site)
    }

    #[inline]
    fn is_spent(&self) -> bool {
        self.rule.trigger.is_spent(self.tally)
    }

    /// Counts a match of `action`'s rule. If it fires, an incident joins those that wait.
    fn pull<A>(
        &mut self,
        action: Action<A>,
        at: Place,
        waiting: &mut Vec<Waiting>,
    ) -> Option<Option<A>> {
        if !self.rule.trigger.pull(&mut self.tally, &mut self.random) {
            return None;
        }
        let strike = match action {
            Action::Own(own) => return Some(Some(own)),
            Action::Strike(strike) => strike,
        };
        for (delay, incident) in strike.incidents(at.qp).into_iter().flatten() {
            waiting.retain(|other| (other.function, other.incident) != (at.function, incident));
            if waiting.len() < MAX_WAITING {
                let due = Due::After(delay);
                waiting.push(Waiting { function: at.function, rule: self.id, incident, due });
            }
        }
        Some(None)
    }

    fn report(&self) -> RuleReport {
        let Tally { matched, fired } = self.tally;
        RuleReport { id: self.id, rule: self.rule.to_string(), matched, fired }
    }
}

/// Who has reached a site.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub function: FunctionId,
    /// Zero at a site with no QP.
    pub qp: Qpn,
}

#[derive(Clone, Copy, PartialEq)]
enum Due {
    /// Sites have no clock, so this counts from the next look at the incidents.
    After(Duration),
    At(Time),
}

/// An incident that has yet to happen.
pub(crate) struct Waiting {
    pub function: FunctionId,
    pub rule: RuleId,
    pub incident: Incident,
    due: Due,
}

#[derive(Default)]
pub(super) struct ActiveRules {
    pub rules: Vec<ActiveRule>,
    pub index: Index,
    /// How many of the rules have each fingerprint.
    twins: FxHashMap<u32, u32>,
    removed_unfired: Vec<RuleReport>,
    last_id: RuleId,
    waiting: Vec<Waiting>,
}

impl ActiveRules {
    pub fn add(&mut self, rule: Rule, seed: u64) -> Result<RuleId, Error> {
        if self.rules.len() >= MAX_RULES {
            return Err(Error::TooManyRules);
        }
        self.last_id.0 += 1;
        // By its words and not its place, so that a rule draws the same when others come or go.
        let earlier_twins = self.twins.get(&rule.fingerprint()).copied().unwrap_or(0);
        let identity = u64::from(rule.fingerprint()) << 32 | u64::from(earlier_twins);
        let random = SeedableRng::seed_from_u64(seed ^ identity.rotate_left(16));
        let (id, tally) = (self.last_id, Tally::default());
        self.append(ActiveRule { id, rule, tally, random, next_tick: None });
        Ok(id)
    }

    fn append(&mut self, active: ActiveRule) {
        self.index.add(active.rule.site.label(), self.rules.len());
        *self.twins.entry(active.rule.fingerprint()).or_default() += 1;
        self.rules.push(active);
    }

    /// Removes the rules whose ids are `unwanted`, and says how many there were.
    pub fn remove(&mut self, unwanted: impl Fn(RuleId) -> bool) -> usize {
        let (removed, kept): (Vec<_>, Vec<_>) =
            self.rules.drain(..).partition(|active| unwanted(active.id));
        (self.index, self.twins) = Default::default();
        kept.into_iter().for_each(|active| self.append(active));
        let unfired = removed.iter().map(ActiveRule::report).filter(|report| report.fired == 0);
        self.removed_unfired.extend(unfired);
        self.removed_unfired.truncate(MAX_RULES);
        removed.len()
    }

    pub fn reports(&self) -> Vec<RuleReport> {
        self.rules.iter().map(ActiveRule::report).collect()
    }

    pub fn unfired(&self) -> Vec<RuleReport> {
        let active = self.reports().into_iter().filter(|report| report.fired == 0);
        self.removed_unfired.iter().cloned().chain(active).collect()
    }

    /// Counts a match for each rule whose action `select` gives, and shows `fired` those that
    /// fire, with their actions unless those are incidents.
    #[expect(clippy::indexing_slicing, reason = "the index holds only places of rules")]
    pub fn pull<A>(
        &mut self,
        at: Place,
        labels: impl IntoIterator<Item = Label>,
        select: impl Fn(&Site) -> Option<Action<A>>,
        mut fired: impl FnMut(RuleId, Option<A>),
    ) {
        for place in self.index.find(labels) {
            let active = &mut self.rules[place];
            if let Some(action) = active.site_on(at.function).and_then(&select)
                && let Some(own) = active.pull(action, at, &mut self.waiting)
            {
                fired(active.id, own);
            }
        }
    }

    /// Lets the timers that are due match once on each function. Returns when the next is due.
    pub fn tick(&mut self, now: Time, functions: &[FunctionId]) -> Time {
        let mut next = Time::NEVER;
        for active in self.rules.iter_mut().filter(|active| !active.is_spent()) {
            let Site::Timer(timer) = &active.rule.site else { continue };
            let (period, action) = (timer.period, timer.action);
            let mut due = active.next_tick.unwrap_or(now + period.unwrap_or_default());
            if due <= now {
                for &function in functions {
                    if active.site_on(function).is_some() {
                        active.pull(action, Place { function, qp: Qpn(0) }, &mut self.waiting);
                    }
                }
                // A late engine skips the ticks that it has missed.
                due = period.map_or(Time::NEVER, |period| now + period);
            }
            active.next_tick = Some(due);
            next = next.min(due);
        }
        next
    }

    /// Takes a function's incidents that are due, in the order in which they were set off.
    pub fn take_due(&mut self, now: Time, function: FunctionId) -> Vec<Waiting> {
        let is_due = |waiting: &mut Waiting| {
            let time = match waiting.due {
                Due::After(delay) => now + delay,
                Due::At(time) => time,
            };
            waiting.due = Due::At(time);
            waiting.function == function && time <= now
        };
        self.waiting.extract_if(.., is_due).collect()
    }

    /// When the next incident is due.
    pub fn next_incident(&self, now: Time) -> Time {
        let time = |waiting: &Waiting| if let Due::At(time) = waiting.due { time } else { now };
        self.waiting.iter().map(time).min().unwrap_or(Time::NEVER)
    }
}
