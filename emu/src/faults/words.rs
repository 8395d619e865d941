//! A rule's `key=value` words.

use std::ops::RangeInclusive;
use std::time::Duration;

use cxemu_ifc::Qpn;

use super::{action, trigger};
use crate::spelling::{UnknownName, look_up, parse_number};

/// The highest PSN, and the highest number of a queue.
pub(super) const MAX_24_BITS: u64 = 0xff_ffff;

/// What is wrong with a rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    /// `place` counts the rule's words from 1.
    #[error("word {place} ({word}): {problem}")]
    Word { place: usize, word: String, problem: String },
    #[error("the rule needs {0}")]
    Missing(&'static str),
    #[error("the rule needs `do=` with one of {0}")]
    NoAction(String),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Word<'a> {
    place: usize,
    text: &'a str,
    pub key: &'a str,
    pub value: &'a str,
}

impl<'a> Word<'a> {
    /// This word, to read a part of its value.
    pub fn with_value(self, value: &'a str) -> Self {
        Self { value, ..self }
    }

    pub fn error(self, problem: impl ToString) -> RuleError {
        RuleError::Word { place: self.place, word: self.text.into(), problem: problem.to_string() }
    }

    pub fn number<T: TryFrom<u64>>(self, range: RangeInclusive<u64>) -> Result<T, RuleError> {
        let number = parse_number(self.value).filter(|number| range.contains(number));
        number.and_then(|number| number.try_into().ok()).ok_or_else(|| match range.into_inner() {
            (least, u64::MAX) => self.error(format!("expected a whole number, {least} or more")),
            (least, most) => self.error(format!("expected a whole number from {least} to {most}")),
        })
    }

    pub fn name<T: Copy>(
        self,
        what: &'static str,
        table: &[(impl AsRef<str>, T)],
    ) -> Result<T, RuleError> {
        look_up(what, self.value, table).map_err(|unknown| self.error(unknown))
    }

    /// A name from `table`, or a number up to `max`.
    pub fn code<N: TryFrom<u64>, T: Copy>(
        self,
        what: &'static str,
        table: &[(&str, T)],
        max: u64,
        from_number: fn(N) -> T,
    ) -> Result<T, RuleError> {
        match parse_number(self.value) {
            Some(_) => self.number(0..=max).map(from_number),
            None => self.name(what, table),
        }
    }
}

/// The words that the parser has not yet taken.
pub(super) struct Words<'a>(Vec<Word<'a>>);

impl<'a> Words<'a> {
    /// Splits a rule into its site and the rest.
    pub fn split(rule: &'a str) -> Result<(Word<'a>, Self), RuleError> {
        let bare = |(text, place)| Word { place, text, key: "", value: text };
        let mut all = rule.split_whitespace().zip(1..).map(bare);
        let site = all.next().ok_or(RuleError::Missing("a site, such as `cmd` or `packet`"))?;
        let mut words: Vec<Word> = Vec::new();
        for word in all {
            let (key, value) =
                word.text.split_once('=').ok_or_else(|| word.error("expected key=value"))?;
            match words.iter().find(|earlier| earlier.key.eq_ignore_ascii_case(key)) {
                None => words.push(Word { key, value, ..word }),
                Some(earlier) if earlier.value == value => {}
                Some(earlier) => return Err(word.error(format!("contradicts {}", earlier.text))),
            }
        }
        Ok((site, Self(words)))
    }

    pub fn take(&mut self, key: &str) -> Option<Word<'a>> {
        let place = self.0.iter().position(|word| word.key.eq_ignore_ascii_case(key))?;
        Some(self.0.remove(place))
    }

    pub fn number<T: TryFrom<u64>>(
        &mut self,
        key: &str,
        range: RangeInclusive<u64>,
    ) -> Result<Option<T>, RuleError> {
        self.take(key).map(|word| word.number(range)).transpose()
    }

    pub fn name<T: Copy>(
        &mut self,
        key: &'static str,
        table: &[(&str, T)],
    ) -> Result<Option<T>, RuleError> {
        self.take(key).map(|word| word.name(key, table)).transpose()
    }

    pub fn qp(&mut self) -> Result<Option<Qpn>, RuleError> {
        Ok(self.number("qp", 0..=MAX_24_BITS)?.map(Qpn))
    }

    /// The sum of `ms=` and `us=`.
    pub fn duration(&mut self) -> Result<Option<Duration>, RuleError> {
        let millis = self.number("ms", 0..=u32::MAX.into())?.map(Duration::from_millis);
        let micros = self.number("us", 0..=u32::MAX.into())?.map(Duration::from_micros);
        Ok(millis.into_iter().chain(micros).reduce(|sum, part| sum + part))
    }

    pub fn required_duration(&mut self) -> Result<Duration, RuleError> {
        self.duration()?.ok_or(RuleError::Missing("`ms=` or `us=` for `do=delay`"))
    }

    /// The first word whose key is neither the site's `own` nor one of every site's, with the
    /// nearest valid key.
    pub fn unknown(&self, own: &[&str]) -> Option<(Word<'a>, UnknownName)> {
        let keys = [own, &["card", "function"], trigger::KEYS, action::KEYS].concat();
        let known = |word: &Word| keys.iter().any(|key| key.eq_ignore_ascii_case(word.key));
        let word = *self.0.iter().find(|word| !known(word))?;
        Some((word, UnknownName::new("key", word.key, keys)))
    }

    /// Refuses an [`unknown`](Self::unknown) key.
    pub fn only(&self, own: &[&str]) -> Result<(), RuleError> {
        self.unknown(own).map_or(Ok(()), |(word, unknown)| Err(word.error(unknown)))
    }

    /// Refuses a word that is left over, which can only be another action's setting.
    pub fn finish(self) -> Result<(), RuleError> {
        self.0.first().map_or(Ok(()), |word| Err(word.error("does not go with this rule's `do=`")))
    }
}
