//! What a rule does: an action of its site, or an incident, which any site can set off.

use std::time::Duration;

use cxemu_fw::{HealthError, Incident};
use cxemu_ifc::{EventType, Qpn};

use super::words::{MAX_24_BITS, RuleError, Words};

/// The keys of the incidents' settings.
pub(super) const KEYS: &[&str] =
    &["do", "ms", "us", "syndrome", "ext", "fatal", "type", "id", "pages"];

/// 256 MiB.
const MOST_PAGES: u64 = 1 << 16;

const QP_EVENTS: &[EventType] = &[
    EventType::PATH_MIGRATED,
    EventType::COMMUNICATION_ESTABLISHED,
    EventType::SQ_DRAINED,
    EventType::WQ_FATAL,
    EventType::WQ_INVALID_REQUEST,
    EventType::WQ_ACCESS_ERROR,
    EventType::SRQ_LAST_WQE,
];
const OTHER_EVENTS: &[EventType] =
    &[EventType::CQ_ERROR, EventType::SRQ_FATAL, EventType::SRQ_LIMIT];

pub(super) type Parser<A> = fn(&mut Words) -> Result<A, RuleError>;

#[derive(Clone, Copy, Debug)]
pub(super) enum Action<A> {
    Own(A),
    Strike(Strike),
}

/// An incident as a rule describes it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Strike {
    Lasting(Incident),
    /// After the time, the second incident undoes the first.
    Passing(Incident, Duration, Incident),
    /// An event about the QP at the rule's site.
    OwnQpEvent(EventType),
}

impl Strike {
    /// The incidents, each with its delay, for a site that `qp` has reached.
    pub fn incidents(self, qp: Qpn) -> [Option<(Duration, Incident)>; 2] {
        let at_once = |incident| Some((Duration::ZERO, incident));
        match self {
            Self::Lasting(incident) => [at_once(incident), None],
            Self::Passing(incident, time, undoing) => [at_once(incident), Some((time, undoing))],
            Self::OwnQpEvent(event) => [at_once(Incident::Event(event, qp.0)), None],
        }
    }
}

const STRIKES: &[(&str, Parser<Strike>)] = &[
    ("link_down", |words| passing(words, |over| Incident::Cable { plugged: over })),
    ("link_up", |_| Ok(Strike::Lasting(Incident::Cable { plugged: true }))),
    ("health", health),
    ("freeze", |words| passing(words, |over| Incident::Counter { frozen: !over })),
    ("reset", |_| Ok(Strike::Lasting(Incident::Reset))),
    ("remove", |words| passing(words, |over| Incident::Bus { present: over })),
    ("event", event),
    ("request_pages", |words| Ok(Strike::Lasting(Incident::Pages(pages(words)?)))),
    ("return_pages", |words| Ok(Strike::Lasting(Incident::Pages(-pages(words)?)))),
];

fn passing(words: &mut Words, incident: fn(bool) -> Incident) -> Result<Strike, RuleError> {
    Ok(match words.duration()? {
        Some(time) => Strike::Passing(incident(false), time, incident(true)),
        None => Strike::Lasting(incident(false)),
    })
}

fn health(words: &mut Words) -> Result<Strike, RuleError> {
    const FIRMWARE_ERROR: u8 = 1;
    let fatal = words.number::<u8>("fatal", 0..=1)? == Some(1);
    Ok(Strike::Lasting(Incident::Health(HealthError {
        // The driver overlooks a fatal error that has no syndrome.
        syndrome: words.number("syndrome", fatal.into()..=0xff)?.unwrap_or(FIRMWARE_ERROR),
        extension: words.number("ext", 0..=0xffff)?.unwrap_or(0),
        fatal,
    })))
}

fn event(words: &mut Words) -> Result<Strike, RuleError> {
    let names = QP_EVENTS.iter().chain(OTHER_EVENTS).map(|event| (event.to_string(), *event));
    let word = words.take("type").ok_or(RuleError::Missing("`type=` for `do=event`"))?;
    let event = word.name("event", &names.collect::<Vec<_>>())?;
    match words.number("id", 0..=MAX_24_BITS)? {
        Some(id) => Ok(Strike::Lasting(Incident::Event(event, id))),
        None if QP_EVENTS.contains(&event) => Ok(Strike::OwnQpEvent(event)),
        None => Err(RuleError::Missing("`id=`, the number of the CQ or SRQ")),
    }
}

fn pages(words: &mut Words) -> Result<i32, RuleError> {
    words.number("pages", 1..=MOST_PAGES)?.ok_or(RuleError::Missing("`pages=`"))
}

impl<A> Action<A> {
    /// Reads `do=`, which is an incident or one of `own`, and that action's settings.
    pub fn parse<P: Copy>(
        words: &mut Words,
        own: &[(&str, P)],
        parse_own: impl FnOnce(P, &mut Words) -> Result<A, RuleError>,
    ) -> Result<Self, RuleError> {
        let own = own.iter().map(|&(name, parser)| (name, Ok(parser)));
        let all: Vec<_> =
            own.chain(STRIKES.iter().map(|&(name, parser)| (name, Err(parser)))).collect();
        let Some(word) = words.take("do") else {
            let names: Vec<_> = all.iter().map(|(name, _)| *name).collect();
            return Err(RuleError::NoAction(names.join(", ")));
        };
        match word.name("action", &all)? {
            Ok(parser) => parse_own(parser, words).map(Self::Own),
            Err(parser) => parser(words).map(Self::Strike),
        }
    }

    /// Like [`Self::parse`], where the site's actions need nothing but words.
    pub fn parse_from(words: &mut Words, own: &[(&str, Parser<A>)]) -> Result<Self, RuleError> {
        Self::parse(words, own, |parser, words| parser(words))
    }

    /// Whether the action needs its site to have a QP.
    pub fn needs_qp(&self) -> bool {
        matches!(self, Self::Strike(Strike::OwnQpEvent(_)))
    }

    /// Refuses an action that needs a QP.
    pub fn without_qp(self) -> Result<Self, RuleError> {
        if self.needs_qp() {
            Err(RuleError::Missing("`id=`, the number of the QP"))
        } else {
            Ok(self)
        }
    }
}
