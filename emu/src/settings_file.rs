//! A TOML file of the user's, whose mistakes are told with their line.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use toml::Spanned;

use crate::{Error, Result, UnknownName};

const MAX_FILE_SIZE: u64 = 1 << 20;

/// A file that has been read.
pub struct SettingsFile<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> SettingsFile<'a> {
    /// Reads a file of at most 1 MiB.
    pub fn read(path: &'a Path) -> Result<Self> {
        let text = read_text(path).map_err(|cause| Error::ScenarioFile(path.into(), cause))?;
        Ok(Self { path, text })
    }

    /// What `parse` makes of the text.
    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, Complaint>) -> Result<T> {
        parse(&self.text).map_err(|Complaint(span, problem)| {
            let line = 1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
            let mut chars = self.text.lines().nth(line - 1).unwrap_or_default().chars();
            let problem = match chars.find(|&c| looks_like_ascii(c)) {
                Some(c) => format!(
                    "{problem} (the line has U+{:04X}, which is no plain space or quote)",
                    u32::from(c)
                ),
                None => problem,
            };
            Error::Scenario { path: self.path.into(), line, problem }
        })
    }
}

/// What word processors and web pages put in the place of spaces and quotes.
fn looks_like_ascii(c: char) -> bool {
    !c.is_ascii() && (c.is_whitespace() || "\u{200b}‘’“”".contains(c))
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?.take(MAX_FILE_SIZE + 1);
    let text = io::read_to_string(&mut file)?;
    if file.limit() == 0 {
        return Err(io::Error::other("a scenario can have at most 1 MiB"));
    }
    Ok(text)
}

/// What is wrong, and with which bytes of the file.
pub struct Complaint(Range<usize>, String);

impl Complaint {
    /// A complaint about a value of the file.
    pub fn about<T>(value: &Spanned<T>, problem: impl ToString) -> Self {
        Self(value.span(), problem.to_string())
    }
}

impl From<toml::de::Error> for Complaint {
    fn from(error: toml::de::Error) -> Self {
        let unknown = unknown_key(error.message()).map(|unknown| unknown.to_string());
        Self(error.span().unwrap_or_default(), unknown.unwrap_or_else(|| error.message().into()))
    }
}

/// Reads serde's message, which is the only place where it tells a table's valid keys.
fn unknown_key(message: &str) -> Option<UnknownName> {
    let (key, valid) = message.strip_prefix("unknown field `")?.rsplit_once("`, expected")?;
    Some(UnknownName::new("key", key, valid.split('`').skip(1).step_by(2)))
}
