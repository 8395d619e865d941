//! Findings: the mistakes of a kernel driver that the device has seen.

mod ledger;
mod object_map;
pub(crate) mod roles;

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use ledger::{Ledger, Outcome};

/// Further findings are dropped.
const MAX_FINDINGS: usize = 1000;

/// What the driver did wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FindingKind {
    /// An object was still alive at teardown.
    Leak,
    /// The driver left pages with the firmware.
    PageLeak,
    /// A command named an object that had been freed.
    UseAfterFree,
    /// An object was freed a second time.
    DoubleFree,
    /// A queue went on counting into a Q counter set that had been freed.
    FreedCounterSet,
    /// The driver gave an address at which the guest has no memory.
    StrayDma,
}

/// A firmware object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ObjectName {
    pub kind: String,
    pub id: u32,
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.id)
    }
}

/// A command, by its `number` in the trace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CommandName {
    pub op: String,
    pub number: u64,
}

impl fmt::Display for CommandName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} #{}", self.op, self.number)
    }
}

/// One mistake of a driver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub card: u8,
    pub function: u8,
    pub object: Option<ObjectName>,
    pub created_by: Option<CommandName>,
    pub freed_by: Option<CommandName>,
    /// All of the above, and what else there is to know, in a sentence.
    pub message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "card {}", self.card)?;
        if self.function > 0 {
            write!(f, " function {}", self.function)?;
        }
        write!(f, ": {}: {}", self.kind, self.message)
    }
}

/// A mistake that is made again with the same object is one finding.
type Identity = (FindingKind, u8, u8, Option<CommandName>);

impl Finding {
    fn identity(&self) -> Identity {
        (self.kind, self.card, self.function, self.created_by.clone())
    }
}

/// The findings of all cards, oldest first.
#[derive(Default)]
pub(crate) struct Findings {
    pub list: Vec<Finding>,
    /// Those of the list.
    seen: HashSet<Identity>,
}

impl Findings {
    fn add(&mut self, finding: Finding) {
        if self.list.len() < MAX_FINDINGS && self.seen.insert(finding.identity()) {
            self.list.push(finding);
        }
    }

    /// Says whether the finding was in the list.
    fn withdraw(&mut self, finding: &Finding) -> bool {
        let Some(place) = self.list.iter().position(|other| other == finding) else { return false };
        self.seen.remove(&self.list.remove(place).identity())
    }
}
