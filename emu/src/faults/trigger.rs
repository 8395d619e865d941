//! On which of its matches a rule fires.

use rand::RngExt;

use super::words::{RuleError, Words};

pub(super) const KEYS: &[&str] = &["after", "nth", "every", "probability", "count"];

#[derive(Clone, Copy, Debug)]
pub(super) struct Trigger {
    after: u64,
    /// `nth=N` is `every=N` with one chance.
    every: u64,
    last_match: u64,
    probability: Option<f64>,
    count: u64,
}

/// What a rule has done so far.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub matched: u64,
    pub fired: u64,
}

impl Trigger {
    pub fn parse(words: &mut Words) -> Result<Self, RuleError> {
        let after: u64 = words.number("after", 0..=u64::MAX)?.unwrap_or(0);
        let nth = words.number("nth", 1..=u64::MAX)?;
        let every = match (words.take("every"), nth) {
            (Some(word), Some(_)) => return Err(word.error("does not go with `nth=`")),
            (Some(word), None) => word.number(1..=u64::MAX)?,
            (None, nth) => nth.unwrap_or(1),
        };
        let probability = words.take("probability").map(|word| {
            let chance = word.value.parse().ok().filter(|chance| (0.0..=1.0).contains(chance));
            chance.ok_or_else(|| word.error("expected a number from 0 to 1"))
        });
        Ok(Self {
            after,
            every,
            last_match: nth.map_or(u64::MAX, |nth| after.saturating_add(nth)),
            probability: probability.transpose()?,
            count: words.number("count", 1..=u64::MAX)?.unwrap_or(u64::MAX),
        })
    }

    /// Whether the rule can never fire again.
    pub fn is_spent(&self, tally: Tally) -> bool {
        tally.matched >= self.last_match || tally.fired >= self.count
    }

    /// Counts a match of a rule that is not spent, and says whether it fires.
    pub fn pull(&self, tally: &mut Tally, random: &mut impl RngExt) -> bool {
        tally.matched += 1;
        let fires = tally.matched > self.after
            && (tally.matched - self.after).is_multiple_of(self.every)
            && self.probability.is_none_or(|chance| random.random_bool(chance));
        tally.fired += u64::from(fires);
        fires
    }
}
