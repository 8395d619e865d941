//! Fault rules: a site, a match, a trigger and an action. `docs/faults.md` has the grammar.

mod command;
mod packet;
mod trigger;
mod words;

use std::fmt;
use std::str::FromStr;

use cxemu_ifc::Qpn;
use cxemu_net::Packet;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};

pub(crate) use command::CommandEffects;
use command::CommandRule;
pub use packet::Direction;
pub(crate) use packet::PacketEffects;
use packet::PacketRule;
use trigger::{Tally, Trigger};
pub use words::RuleError;
use words::Words;

use crate::function_id::Shape;
use crate::{Error, FunctionId, Target};

/// The most rules that can be active at once.
pub(crate) const MAX_RULES: usize = 1024;

/// A fault rule, parsed from its text.
#[derive(Clone, Debug)]
pub struct Rule {
    text: String,
    card: Option<u8>,
    function: Option<u8>,
    trigger: Trigger,
    site: Site,
}

#[derive(Clone, Debug)]
enum Site {
    Command(CommandRule),
    Packet(PacketRule),
}

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        type Parser = fn(&mut Words, &[&str]) -> Result<Site, RuleError>;
        const SITES: &[(&str, Parser)] = &[
            ("cmd", |words, keys| CommandRule::parse(words, keys).map(Site::Command)),
            ("packet", |words, keys| PacketRule::parse(words, keys).map(Site::Packet)),
        ];
        let (site, mut words) = Words::split(text)?;
        let parse_site = site.name("site", SITES)?;
        let card = words.number("card", 0..=u8::MAX.into())?;
        let function = words.number("function", 0..=u8::MAX.into())?;
        let trigger = Trigger::parse(&mut words)?;
        let site = parse_site(&mut words, &[&["card", "function"], trigger::KEYS].concat())?;
        words.finish()?;
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(Self { text, card, function, trigger, site })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Rule {
    /// Like `str::parse`, with an error that quotes the rule.
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        text.parse().map_err(|problem| Error::Rule { rule: text.into(), problem })
    }

    /// Refuses a rule for a card or a function that does not exist.
    pub(crate) fn check_target(&self, shape: Shape) -> Result<(), Error> {
        let target = Target { function: self.function, ..Target::card(self.card.unwrap_or(0)) };
        let refusal =
            |problem| Error::RuleTarget { rule: self.text.clone(), problem: Box::new(problem) };
        shape.find(target).map(drop).map_err(refusal)
    }
}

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

/// A place on the packet path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PacketSite {
    pub function: FunctionId,
    pub direction: Direction,
}

struct ActiveRule {
    id: RuleId,
    rule: Rule,
    tally: Tally,
    /// Its own, so that its choices do not depend on what other rules draw.
    random: Xoshiro256PlusPlus,
}

impl ActiveRule {
    /// The rule's site, if the rule can still fire on `function`.
    fn site_on(&self, function: FunctionId) -> Option<&Site> {
        let applies = self.rule.card.is_none_or(|card| card == function.card_index())
            && self.rule.function.is_none_or(|index| index == function.index());
        (applies && !self.rule.trigger.is_spent(self.tally)).then_some(&self.rule.site)
    }

    fn first_match(&self, site: PacketSite, qp: Qpn, packet: &Packet) -> Option<u32> {
        let Site::Packet(rule) = self.site_on(site.function)? else { return None };
        rule.first_match(site.direction, qp, packet)
    }

    fn fires(&mut self) -> bool {
        self.rule.trigger.pull(&mut self.tally, &mut self.random)
    }

    fn report(&self) -> RuleReport {
        let Tally { matched, fired } = self.tally;
        RuleReport { id: self.id, rule: self.rule.text.clone(), matched, fired }
    }
}

/// The active rules.
pub(crate) struct Faults {
    rules: Vec<ActiveRule>,
    cleared_unfired: Vec<RuleReport>,
    last_id: RuleId,
    seeds: Xoshiro256PlusPlus,
}

impl Faults {
    pub fn new(seed: u64) -> Self {
        Self {
            rules: Vec::new(),
            cleared_unfired: Vec::new(),
            last_id: RuleId::default(),
            seeds: SeedableRng::seed_from_u64(seed),
        }
    }

    pub fn add(&mut self, rule: Rule) -> Result<RuleId, Error> {
        if self.rules.len() >= MAX_RULES {
            return Err(Error::TooManyRules);
        }
        self.last_id.0 += 1;
        let random = SeedableRng::seed_from_u64(rand::Rng::next_u64(&mut self.seeds));
        self.rules.push(ActiveRule { id: self.last_id, rule, tally: Tally::default(), random });
        Ok(self.last_id)
    }

    pub fn clear(&mut self) {
        self.cleared_unfired = self.unfired();
        self.cleared_unfired.truncate(MAX_RULES);
        self.rules.clear();
    }

    pub fn reports(&self) -> Vec<RuleReport> {
        self.rules.iter().map(ActiveRule::report).collect()
    }

    /// The rules that never fired, cleared ones too.
    pub fn unfired(&self) -> Vec<RuleReport> {
        let all = self.cleared_unfired.iter().cloned().chain(self.reports());
        all.filter(|report| report.fired == 0).collect()
    }

    /// Shows a command to every rule.
    pub fn on_command(&mut self, function: FunctionId, input: &[u8]) -> CommandEffects {
        let mut effects = CommandEffects::default();
        for active in &mut self.rules {
            if matches!(active.site_on(function), Some(Site::Command(rule)) if rule.matches(input))
                && active.fires()
                && let Site::Command(rule) = &active.rule.site
            {
                rule.apply(&mut effects);
                effects.fired.push(active.id);
            }
        }
        effects
    }

    /// The place in `packet` of the first frame that any rule matches. `qp` is the card's own.
    #[inline]
    pub fn first_match(&self, site: PacketSite, qp: Qpn, packet: &Packet) -> Option<u32> {
        self.rules.iter().filter_map(|active| active.first_match(site, qp, packet)).min()
    }

    /// Shows a single frame to every rule.
    pub fn on_packet(&mut self, site: PacketSite, qp: Qpn, packet: &Packet) -> PacketEffects {
        let mut effects = PacketEffects::default();
        for active in &mut self.rules {
            if active.first_match(site, qp, packet).is_some()
                && active.fires()
                && let Site::Packet(rule) = &active.rule.site
            {
                rule.apply(&mut effects);
            }
        }
        effects
    }
}

#[cfg(test)]
mod tests;
