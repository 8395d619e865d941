//! The kernel's console, and what it says about the kernel's health.

use std::collections::VecDeque;
use std::fmt;

/// How the line starts, and what else it has, when something has gone wrong in the kernel.
const MARKERS: &[(&str, &str, Trouble)] = &[
    ("------------[ cut here ]------------", "", Trouble::Warning),
    ("WARNING: CPU: ", "", Trouble::Warning),
    ("WARNING: ", ", CPU#", Trouble::Warning),
    ("BUG: ", "", Trouble::Oops),
    ("kernel BUG at ", "", Trouble::Oops),
    ("Oops: ", "", Trouble::Oops),
    ("Kernel panic - ", "", Trouble::Panic),
];

/// Bits of `/proc/sys/kernel/tainted`, which tell even when the console was silenced.
const TAINTS: &[(u64, Trouble)] =
    &[(1 << 5, Trouble::Oops), (1 << 7, Trouble::Oops), (1 << 9, Trouble::Warning)];

const LINES_BEFORE: usize = 40;
const LINES_AFTER: usize = 160;

/// A failure of the kernel, from the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    /// A `WARN`.
    Warning,
    /// A panic that no oops caused.
    Panic,
    /// An oops or `BUG`.
    Oops,
}

impl Trouble {
    /// The gravest that the kernel's taint bits tell of.
    pub(crate) fn of_taint(taint: u64) -> Option<Self> {
        TAINTS.iter().filter(|(bit, _)| taint & bit != 0).map(|(_, trouble)| *trouble).max()
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Warning => "the guest's kernel hit a WARN",
            Self::Panic => "the guest's kernel panicked",
            Self::Oops => "the guest's kernel had an oops",
        })
    }
}

/// The lines around the gravest trouble, or else the last lines.
#[derive(Debug, Default)]
pub struct KernelLog {
    trouble: Option<Trouble>,
    excerpt: Vec<String>,
    /// How many more lines belong in the excerpt.
    wanted: usize,
    recent: VecDeque<String>,
}

impl KernelLog {
    /// The gravest trouble seen.
    pub fn trouble(&self) -> Option<Trouble> {
        self.trouble
    }

    pub(super) fn push(&mut self, line: String) {
        let message = line.split_once("] ").map_or(&*line, |(_time, message)| message);
        let marker = MARKERS
            .iter()
            .find(|(start, more, _)| message.starts_with(start) && message.contains(more));
        if let Some(&(.., trouble)) = marker {
            self.note(trouble);
        }
        if self.wanted > 0 {
            self.wanted -= 1;
            self.excerpt.push(line);
        } else {
            if self.recent.len() == LINES_BEFORE {
                self.recent.pop_front();
            }
            self.recent.push_back(line);
        }
    }

    pub(super) fn note_taint(&mut self, taint: u64) {
        if let Some(trouble) = Trouble::of_taint(taint) {
            self.note(trouble);
        }
    }

    fn note(&mut self, trouble: Trouble) {
        if Some(trouble) > self.trouble {
            self.trouble = Some(trouble);
            self.excerpt.extend(self.recent.drain(..));
            self.wanted = LINES_AFTER;
        }
    }

    /// The lines worth showing.
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        let recent = self.recent.iter().filter(|_| self.trouble.is_none());
        self.excerpt.iter().chain(recent).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log(lines: &[&str]) -> KernelLog {
        let mut log = KernelLog::default();
        lines.iter().for_each(|line| log.push(format!("[    1.500000] {line}")));
        log
    }

    #[test]
    fn an_oops_outranks_the_panic_that_it_causes() {
        let log = log(&[
            "------------[ cut here ]------------",
            "kernel BUG at mm/slub.c:553!",
            "Kernel panic - not syncing: Fatal exception",
        ]);
        assert_eq!(log.trouble(), Some(Trouble::Oops));
    }

    #[test]
    fn a_warn_is_known_in_the_words_of_either_kernel() {
        for line in [
            "WARNING: CPU: 0 PID: 1 at x.c:1 f+0x1/0x2",
            "WARNING: x.c:1 at f+0x1/0x2, CPU#0: sh/1",
        ] {
            assert_eq!(log(&[line]).trouble(), Some(Trouble::Warning));
        }
    }

    #[test]
    fn ordinary_messages_are_no_trouble() {
        let mut log =
            log(&["mlx5_core: DEBUG: x", "TSC: [Firmware Bug]: y", "RETBleed: WARNING: z"]);
        log.note_taint(1 << 12 | 1 << 13);
        assert_eq!(log.trouble(), None);
    }

    #[test]
    fn a_flood_neither_hides_the_trouble_nor_grows_the_log() {
        let noise = ["noise"; 5000];
        let log = log(&[&noise[..], &["WARNING: CPU: 0 PID: 1 at x.c:1"], &noise[..]].concat());
        assert_eq!(log.trouble(), Some(Trouble::Warning));
        assert!(log.lines().any(|line| line.ends_with("x.c:1")));
        assert_eq!(log.lines().count(), LINES_BEFORE + LINES_AFTER);
    }
}
