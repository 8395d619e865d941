//! Finds what a user meant by a name.

/// A name that is not among the valid ones.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown {what} {word:?}{}", hint(.nearest))]
pub struct UnknownName {
    /// The kind of name that was wanted.
    pub what: &'static str,
    pub word: String,
    /// The valid name most like it.
    pub nearest: Option<String>,
}

fn hint(nearest: &Option<String>) -> String {
    nearest.as_ref().map(|name| format!("; the nearest is `{name}`")).unwrap_or_default()
}

impl UnknownName {
    /// A dotted name is also as near as its last part.
    pub(crate) fn new(
        what: &'static str,
        word: &str,
        valid: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let typed: String = word.to_lowercase().chars().take(100).collect();
        let likeness = |name: &str| {
            let name = name.to_lowercase();
            let last = name.rsplit('.').next().unwrap_or_default();
            let score = |name| {
                strsim::normalized_damerau_levenshtein(&typed, name) + strsim::jaro(&typed, name)
            };
            score(&name).max(score(last))
        };
        let scored = valid.into_iter().map(|name| (likeness(name.as_ref()), name));
        let nearest = scored.min_by(|(first, _), (second, _)| second.total_cmp(first));
        Self { what, word: word.into(), nearest: nearest.map(|(_, name)| name.as_ref().into()) }
    }
}

/// The value that `word` names in `table`, in any letter case.
pub fn look_up<T: Copy>(
    what: &'static str,
    word: &str,
    table: &[(impl AsRef<str>, T)],
) -> Result<T, UnknownName> {
    let found = table.iter().find(|(name, _)| name.as_ref().eq_ignore_ascii_case(word));
    let names = table.iter().map(|(name, _)| name);
    found.map(|(_, value)| *value).ok_or_else(|| UnknownName::new(what, word, names))
}

/// A decimal number, or a hexadecimal one after `0x`.
pub fn parse_number(text: &str) -> Option<u64> {
    match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}
