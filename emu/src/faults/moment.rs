//! The `startup` and `timer` sites: the firmware's start, and the passing of time.

use std::convert::Infallible;
use std::time::Duration;

use cxemu_fw::StartupStage;

use super::action::{Action, Parser};
use super::words::{RuleError, Words};

#[derive(Clone, Debug)]
pub(super) struct StartupRule {
    pub stage: StartupStage,
    /// How long the firmware stays busy; `None` is for ever.
    pub action: Action<Option<Duration>>,
}

impl StartupRule {
    pub fn parse(words: &mut Words) -> Result<Self, RuleError> {
        const STAGES: &[(&str, StartupStage)] =
            &[("boot", StartupStage::Boot), ("queue", StartupStage::Queue)];
        const ACTIONS: &[(&str, Parser<Option<Duration>>)] =
            &[("delay", |words| words.required_duration().map(Some)), ("hang", |_| Ok(None))];
        words.only(&["stage"])?;
        Ok(Self {
            stage: words.name("stage", STAGES)?.unwrap_or(StartupStage::Boot),
            action: Action::parse_from(words, ACTIONS)?.without_qp()?,
        })
    }
}

#[derive(Clone, Debug)]
pub(super) struct TimerRule {
    /// With none, the rule matches once, at once.
    pub period: Option<Duration>,
    pub action: Action<Infallible>,
}

impl TimerRule {
    pub fn parse(words: &mut Words) -> Result<Self, RuleError> {
        words.only(&["period_ms"])?;
        Ok(Self {
            period: words.number("period_ms", 1..=u32::MAX.into())?.map(Duration::from_millis),
            action: Action::parse_from(words, &[])?.without_qp()?,
        })
    }
}
