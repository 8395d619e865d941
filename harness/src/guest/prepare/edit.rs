//! Small changes to C source that find their place by name, and so fit several kernels.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

/// Replaces a few words in one definition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    /// The file, from the root of the kernel's source.
    pub file: PathBuf,
    /// The function or initialised variable that holds the words.
    pub within: String,
    /// The words. Any run of white space matches any other.
    pub find: String,
    /// Which occurrence, counted from 1. With none, there must be exactly one.
    pub nth: Option<usize>,
    /// What takes their place.
    pub replace: String,
}

impl Edit {
    /// The file's text after the edit.
    pub(super) fn apply(&self, text: &str) -> Result<String> {
        let Self { within, find, .. } = self;
        let body = definition(text, within).with_context(|| format!("`{within}` is not there"))?;
        let found: Vec<_> = (body.clone())
            .filter_map(|start| Some(start..start + matched(text.get(start..body.end)?, find)?))
            .collect();
        let count = found.len();
        ensure!(self.nth.is_some() || count < 2, "`{within}` has `{find}` {count} times: give nth");
        let place = self.nth.unwrap_or(1).checked_sub(1).and_then(|index| found.get(index));
        let place = place.with_context(|| format!("`{within}` has `{find}` {count} times"))?;
        Ok([&text[..place.start], &self.replace, &text[place.end..]].concat())
    }
}

/// From `name` to the closing brace, which the kernel's style puts at the start of a line.
fn definition(text: &str, name: &str) -> Option<Range<usize>> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.match_indices(name).find_map(|(start, _)| {
        let (before, after) = (&text[..start], &text[start + name.len()..]);
        let line = &text[before.rfind('\n').map_or(0, |end| end + 1)..];
        let is_named =
            !before.ends_with(is_word) && after.trim_start().starts_with(['(', '[', '=']);
        let has_body = after[after.find(['{', ';'])?..].starts_with('{');
        let end = start + name.len() + after.find("\n}")?;
        (line.starts_with(is_word) && is_named && has_body).then_some(start..end)
    })
}

/// The length of `words` at the start of `text`, if they are there.
fn matched(text: &str, words: &str) -> Option<usize> {
    let mut words = words.split_whitespace();
    let first = text.strip_prefix(words.next()?)?;
    let rest = words.try_fold(first, |rest, word| rest.trim_start().strip_prefix(word))?;
    Some(text.len() - rest.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "static int count(int a);
/*
 * count() {
 */
int recount(void)
{
\treturn count(1) + 1;
}
static int
count(int a)
{
\tif (a &&
\t    a > 1)
\t\treturn 1;
\treturn 1;
}
static const int table[] = {
\t1,
};
";

    fn edit(within: &str, find: &str, nth: Option<usize>) -> Result<String, String> {
        let (within, find) = (within.into(), find.into());
        let edit = Edit { file: "x.c".into(), within, find, nth, replace: "X".into() };
        edit.apply(SOURCE).map_err(|error| error.to_string())
    }

    #[test]
    fn only_the_named_definition_changes() {
        for (within, find, nth, old, new) in [
            ("count", "a && a > 1", None, "a &&\n\t    a > 1", "X"),
            ("count", "return 1", Some(2), "return 1;\n}", "X;\n}"),
            ("recount", "+ 1", None, "+ 1", "X"),
            ("table", "1", None, "\t1,", "\tX,"),
        ] {
            assert_eq!(edit(within, find, nth).unwrap(), SOURCE.replace(old, new));
        }
    }

    #[test]
    fn an_edit_without_one_place_is_refused() {
        for (within, find, nth, message) in [
            ("coun", "a", None, "`coun` is not there"),
            ("count", "+ 1", None, "`count` has `+ 1` 0 times"),
            ("count", " ", None, "`count` has ` ` 0 times"),
            ("count", "return", None, "`count` has `return` 2 times: give nth"),
            ("count", "return", Some(0), "`count` has `return` 2 times"),
            ("count", "return", Some(3), "`count` has `return` 2 times"),
        ] {
            assert_eq!(edit(within, find, nth).unwrap_err(), message);
        }
    }
}
