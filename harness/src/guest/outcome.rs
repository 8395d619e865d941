//! How a run ended, and the exit status that says so.

use std::fmt::Write;
use std::time::Duration;

use cxemu_emu::Finding;

use super::{CardReport, KernelLog, Trouble};

/// The exit status for an oops, `WARN`, panic or finding.
pub const EXIT_KERNEL: u8 = 123;
/// The exit status for a timeout or a hang.
pub const EXIT_TIMEOUT: u8 = 124;
/// The exit status when cxemu itself failed.
pub const EXIT_FAILED: u8 = 125;

/// Why the guest stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The command ended with this status.
    Exited(u8),
    /// The run reached its time limit.
    TimedOut(Duration),
    /// The command had not started after this long.
    HungInBoot(Duration),
    /// The guest gave no sign of life for this long.
    Hung(Duration),
    /// The guest panicked, rebooted or powered off before the command ended.
    Stopped,
}

/// The result of a run that cxemu itself carried out correctly.
#[derive(Debug)]
pub struct Outcome {
    /// Why the guest stopped.
    pub ending: Ending,
    /// What the kernel printed.
    pub kernel_log: KernelLog,
    /// What the cards have to tell, if there were any.
    pub cards: Option<CardReport>,
}

impl Outcome {
    /// The exit status of `cxemu run`.
    pub fn status(&self) -> u8 {
        let troubled = self.kernel_log.trouble().is_some() || !self.findings().is_empty();
        match (&self.ending, troubled) {
            (&Ending::Exited(status @ 1..), _) | (&Ending::Exited(status), false) => status,
            (_, true) => EXIT_KERNEL,
            (Ending::Stopped, false) => EXIT_FAILED,
            (Ending::TimedOut(_) | Ending::HungInBoot(_) | Ending::Hung(_), false) => EXIT_TIMEOUT,
        }
    }

    /// The driver's mistakes that the cards saw.
    pub fn findings(&self) -> &[Finding] {
        self.cards.as_ref().map_or(&[], |cards| &cards.findings)
    }

    /// The cause and the kernel's log, unless the command's own status says it all.
    pub fn explanation(&self) -> Option<String> {
        let trouble = self.kernel_log.trouble();
        let ending = match self.ending {
            Ending::Exited(_) => None,
            Ending::Stopped if trouble > Some(Trouble::Warning) => None,
            Ending::Stopped => {
                Some("the guest powered off or rebooted before the command ended".to_owned())
            }
            Ending::TimedOut(limit) => Some(format!("timed out after {limit:?} (--timeout)")),
            Ending::HungInBoot(limit) => Some(format!(
                "the guest hung while booting: the command had not started after {limit:?} \
                 (--boot-timeout)"
            )),
            Ending::Hung(limit) => {
                Some(format!("the guest hung: no sign of life for {limit:?} (--hang-timeout)"))
            }
        };
        let causes: Vec<String> = trouble.iter().map(ToString::to_string).chain(ending).collect();
        if causes.is_empty() {
            return None;
        }
        let mut text = causes.join("; ");
        for (index, line) in self.kernel_log.lines().enumerate() {
            let heading = if index == 0 { "\nThe kernel's log:" } else { "" };
            write!(text, "{heading}\n  {line}").ok()?;
        }
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernel_trouble_replaces_every_status_but_the_commands_own_failure() {
        let second = Duration::from_secs(1);
        for (ending, healthy, troubled) in [
            (Ending::Exited(0), 0, 123),
            (Ending::Exited(7), 7, 7),
            (Ending::TimedOut(second), 124, 123),
            (Ending::HungInBoot(second), 124, 123),
            (Ending::Hung(second), 124, 123),
            (Ending::Stopped, 125, 123),
        ] {
            let mut outcome = Outcome { ending, kernel_log: KernelLog::default(), cards: None };
            assert_eq!(outcome.status(), healthy);
            outcome.kernel_log.note_taint(1 << 9);
            assert_eq!(outcome.status(), troubled);
            assert!(outcome.explanation().unwrap().contains("WARN"));
        }
    }
}
