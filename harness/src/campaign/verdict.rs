//! How a case went, and the short cause by which equal failures are known.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use cxemu_emu::Finding;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::bench::Step;
use crate::guest::{EXIT_KERNEL, EXIT_TIMEOUT, Trouble};

/// The kinds of failure, the gravest first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    /// The kernel had an oops or panicked.
    Oops,
    /// The kernel hit a `WARN`.
    Warn,
    /// A step did not end, or the guest froze.
    Hang,
    /// The device saw a mistake of the driver's.
    Finding,
    /// The check failed, or the set-up did.
    CheckFailed,
    /// None of those.
    Passed,
}

impl Verdict {
    /// The exit status of `cxemu run` for a single case.
    pub fn status(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::CheckFailed => 1,
            Self::Hang => EXIT_TIMEOUT,
            Self::Oops | Self::Warn | Self::Finding => EXIT_KERNEL,
        }
    }
}

/// A verdict and its cause, which has nothing that differs between runs.
pub(super) type Judgement = (Verdict, String);

/// A frame of a stack that is no leftover: the function, and its module if that is an RDMA one.
static FRAME: LazyLock<Regex> = LazyLock::new(|| {
    let frame = r"(?:\] +|RIP: 0010:)(\w+)[.\w]*\+0x\w+/0x\w+( \[(?:mlx5|ib|rdma)_\w+\])?";
    Regex::new(frame).expect("a valid pattern")
});

/// The innermost function of a stack, and the innermost that is a driver's if that is another.
fn place<'a>(stack: impl Iterator<Item = &'a str>) -> String {
    let mut frames = stack.filter_map(|line| FRAME.captures(line)).peekable();
    let first = frames.peek().map(|frame| frame[1].to_owned());
    match (first, frames.find(|frame| frame.get(2).is_some())) {
        (Some(first), Some(driver)) if first != driver[1] => {
            format!(" in {first}, under {}", &driver[1])
        }
        (Some(first), _) => format!(" in {first}"),
        (None, _) => String::new(),
    }
}

pub(super) fn kernel(trouble: Trouble, log: &[&str]) -> Judgement {
    let (verdict, name, markers): (_, _, &[&str]) = match trouble {
        Trouble::Warning => (Verdict::Warn, "WARN", &["] WARNING: "]),
        Trouble::Oops => (Verdict::Oops, "oops", &["] BUG: ", "] Oops: ", "] kernel BUG at "]),
        Trouble::Panic => (Verdict::Oops, "panic", &["] Kernel panic - "]),
    };
    let report = log.iter().skip_while(|line| !markers.iter().any(|marker| line.contains(marker)));
    let stack = report.take_while(|line| !line.contains("</TASK>")).copied();
    (verdict, format!("{name}{}", place(stack)))
}

/// `output` ends with the stacks of the tasks that are blocked.
pub(super) fn hang(step: Step, output: &str) -> Judgement {
    let drivers = output.split("\nblocked: ").filter_map(|task| {
        task.lines().filter_map(|line| FRAME.captures(line)).find(|frame| frame.get(2).is_some())
    });
    let functions: BTreeSet<_> = drivers.map(|frame| format!(", in {}", &frame[1])).collect();
    (Verdict::Hang, format!("hang of the {step}{}", String::from_iter(functions)))
}

pub(super) fn findings(findings: &[Finding]) -> Judgement {
    let name = |finding: &Finding| match &finding.object {
        Some(object) => format!("{} of {}", finding.kind, object.kind),
        None => finding.kind.to_string(),
    };
    let names: BTreeSet<_> = findings.iter().map(name).collect();
    (Verdict::Finding, Vec::from_iter(names).join(", "))
}

pub(super) fn failed_step(step: Step, status: u8, output: &str) -> Judgement {
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b(0x[0-9a-fA-F]+|[0-9]+)\b").expect("a valid pattern"));
    let last = output.lines().map(str::trim).rfind(|line| !line.is_empty());
    let last = last.map(|line| format!(": {}", NUMBER.replace_all(line, "N"))).unwrap_or_default();
    let cause = format!("the {step} ended with status {status}{last}");
    (Verdict::CheckFailed, cause.chars().filter(|c| !c.is_control()).take(200).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oops_is_known_by_its_place_and_not_by_an_earlier_warning() {
        let log = [
            "[ 1.0] WARNING: CPU: 0 PID: 1 at a.c:1 early+0x1/0x2 [mlx5_core]",
            "[ 1.0] RIP: 0010:early+0x1/0x2 [mlx5_core]",
            "[ 1.0]  </TASK>",
            "[ 2.0] BUG: kernel NULL pointer dereference, address: 0000000000000008",
            "[ 2.0] RIP: 0010:mutex_lock+0x1c/0x30",
            "[ 2.0]  ? stale+0x1/0x9 [mlx5_ib]",
            "[ 2.0]  query.isra.0+0x2a/0x60 [mlx5_ib]",
            "[ 2.0]  outer+0x2a/0x60 [ib_core]",
        ];
        assert_eq!(
            kernel(Trouble::Oops, &log),
            (Verdict::Oops, "oops in mutex_lock, under query".into())
        );
        assert_eq!(kernel(Trouble::Warning, &log), (Verdict::Warn, "WARN in early".into()));
    }

    #[test]
    fn a_hang_is_known_by_where_drivers_wait() {
        let output = "text\nblocked: 7 (a)\n[<0>] wait+0x1/0x2\n[<0>] post+0x1/0x2 [mlx5_ib]\n\
                      [<0>] verb+0x1/0x2 [ib_uverbs]\nblocked: 8 (b)\n[<0>] other+0x1/0x2\n";
        assert_eq!(hang(Step::Workload, output).1, "hang of the workload, in post");
    }

    #[test]
    fn numbers_do_not_tell_failed_checks_apart() {
        let cause = failed_step(Step::Check, 3, "first\nQP 0x1f of mlx5_0 lost 12 writes\n\n").1;
        assert_eq!(cause, "the check ended with status 3: QP N of mlx5_0 lost N writes");
    }
}
