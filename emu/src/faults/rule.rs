//! A rule as a whole: its site, whom it concerns and its trigger.

use std::fmt;
use std::str::FromStr;

use cxemu_ifc::Qpn;

use super::command::CommandRule;
use super::index::{Heading, Label};
use super::moment::{StartupRule, TimerRule};
use super::packet::PacketRule;
use super::queue::{DmaRule, WqeRule};
use super::trigger::Trigger;
use super::words::{RuleError, Words};
use crate::function_id::Shape;
use crate::{Error, FunctionId, Target};

/// A fault rule, parsed from its text.
#[derive(Clone, Debug)]
pub struct Rule {
    text: String,
    card: Option<u8>,
    function: Option<u8>,
    pub(super) trigger: Trigger,
    pub(super) site: Site,
}

#[derive(Clone, Debug)]
pub(super) enum Site {
    Command(CommandRule),
    Packet(PacketRule),
    Wqe(WqeRule),
    Dma(DmaRule),
    Startup(StartupRule),
    Timer(TimerRule),
}

impl Site {
    pub(super) fn label(&self) -> Label {
        let queue =
            |qp: Option<Qpn>| qp.map_or((Heading::AnyQueue, 0), |qp| (Heading::Queue, qp.0));
        match self {
            Self::Command(_) => (Heading::Command, 0),
            Self::Packet(rule) => rule.label(),
            Self::Wqe(rule) => queue(rule.qp),
            Self::Dma(rule) => queue(rule.qp),
            Self::Startup(_) => (Heading::Startup, 0),
            Self::Timer(_) => (Heading::Timer, 0),
        }
    }
}

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        type Parser = fn(&mut Words) -> Result<Site, RuleError>;
        const SITES: &[(&str, Parser)] = &[
            ("cmd", |words| CommandRule::parse(words).map(Site::Command)),
            ("packet", |words| PacketRule::parse(words).map(Site::Packet)),
            ("wqe", |words| WqeRule::parse(words).map(Site::Wqe)),
            ("dma", |words| DmaRule::parse(words).map(Site::Dma)),
            ("startup", |words| StartupRule::parse(words).map(Site::Startup)),
            ("timer", |words| TimerRule::parse(words).map(Site::Timer)),
        ];
        let (site, mut words) = Words::split(text)?;
        let parse_site = site.name("site", SITES)?;
        let card = words.number("card", 0..=u8::MAX.into())?;
        let function = words.number("function", 0..=u8::MAX.into())?;
        let trigger = Trigger::parse(&mut words)?;
        let site = parse_site(&mut words)?;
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
    pub fn parse(text: &str) -> Result<Self, Error> {
        text.parse().map_err(|problem| Error::Rule { rule: text.into(), problem })
    }

    /// The rule's words, with single spaces between them.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// A number that stands for the rule's words, and is the same in every run.
    pub(super) fn fingerprint(&self) -> u32 {
        crc32fast::hash(self.text.as_bytes())
    }

    #[inline]
    pub(super) fn concerns(&self, function: FunctionId) -> bool {
        self.card.is_none_or(|card| card == function.card_index())
            && self.function.is_none_or(|index| index == function.index())
    }

    /// Refuses a rule for a card or a function that does not exist.
    pub(crate) fn check_target(&self, shape: Shape) -> Result<(), Error> {
        let target = Target { function: self.function, ..Target::card(self.card.unwrap_or(0)) };
        let refusal =
            |problem| Error::RuleTarget { rule: self.text.clone(), problem: Box::new(problem) };
        shape.find(target).map(drop).map_err(refusal)
    }
}
