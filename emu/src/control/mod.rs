//! The control protocol: one JSON object a line, each reply with its request's `id`.
//!
//! A guest may speak it, so no request names a file or can take unbounded memory. A guest's serial
//! port is one connection that its programs use in turn, so a line may be cut short, and a reply
//! may be meant for a program that has died.

mod client;
mod listener;

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use cxemu_counters::{Counters, NameError};
use cxemu_fw::{Function, HealthError, ObjectInfo};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use client::{ClientError, GUEST_PORT, request};
pub(crate) use listener::serve;

use crate::{Emulator, Error, Result, RuleId, Target, UnknownName};

/// The longest request, in bytes.
const MAX_REQUEST: usize = 4096;

/// These are listed even when empty, so that a script can count them.
pub(crate) const OBJECT_KINDS: &[&str] = &[
    "cq",
    "dct",
    "device_memory",
    "eq",
    "flow_counter",
    "flow_table",
    "mkey",
    "modify_header",
    "multicast_group",
    "packet_reformat",
    "pd",
    "q_counter",
    "qp",
    "rq",
    "rqt",
    "sf",
    "sq",
    "srq",
    "tir",
    "tis",
    "transport_domain",
    "uar",
    "uctx",
    "umem",
    "xrcd",
];

/// What a client can ask.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    /// Answered by an object of names and values.
    Counters {
        #[serde(flatten)]
        at: Target,
    },
    CountersSet {
        #[serde(flatten)]
        at: Target,
        name: String,
        value: u64,
    },
    /// Answered by an object that maps each kind to a list.
    Objects {
        #[serde(flatten)]
        at: Target,
    },
    /// Answered by `{"id": N}`.
    FaultAdd {
        rule: String,
    },
    /// Answered by a list of [`RuleReport`](crate::RuleReport).
    FaultList {},
    FaultRemove {
        rule: RuleId,
    },
    FaultClear {},
    /// Answered by a list of [`Finding`](crate::Finding).
    Findings {},
    FindingsClear {},
    Health {
        #[serde(flatten)]
        at: Target,
        syndrome: u8,
        #[serde(default)]
        ext: u16,
        #[serde(default)]
        fatal: bool,
    },
    /// Answered by a list of [`PortReport`](crate::PortReport).
    Ports {},
    Link {
        #[serde(flatten)]
        at: Target,
        up: bool,
    },
}

#[derive(Serialize, Deserialize)]
struct Reply {
    id: Value,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Ok(Value),
    Error(String),
}

impl Emulator {
    /// Does what a control client asks.
    pub fn control(&mut self, request: Request) -> Result<Value> {
        Ok(match request {
            Request::Counters { at } => {
                self.target(at)?.counters().snapshot().into_iter().collect()
            }
            Request::CountersSet { at, name, value } => {
                preset(self.target(at)?.counters_mut(), &name, value)?;
                Value::Null
            }
            Request::Objects { at } => objects(self.target(at)?),
            Request::FaultAdd { rule } => json!({ "id": self.add_fault(&rule)? }),
            Request::FaultList {} => json!(self.faults()),
            Request::FaultClear {} => {
                self.clear_faults();
                Value::Null
            }
            Request::FaultRemove { rule } => {
                self.remove_fault(rule)?;
                Value::Null
            }
            Request::Findings {} => json!(self.findings()),
            Request::FindingsClear {} => {
                self.clear_findings();
                Value::Null
            }
            Request::Health { syndrome: 0, fatal: true, .. } => {
                return Err(Error::FatalWithoutSyndrome);
            }
            Request::Health { at, syndrome, ext, fatal } => {
                self.target(at)?.report_health(HealthError { syndrome, extension: ext, fatal });
                Value::Null
            }
            Request::Ports {} => json!(self.ports()),
            Request::Link { at, up } => {
                let port = self.target(at)?.port();
                self.target(Target::port(at.card, port + 1))?.set_cable(up);
                Value::Null
            }
        })
    }
}

fn preset(counters: &mut Counters, name: &str, value: u64) -> Result<()> {
    counters.preset(name, value).map_err(|error| match error {
        NameError::Unknown(_) => {
            let names = counters.snapshot().into_iter().map(|(name, _)| name);
            UnknownName::new("counter", name, names).into()
        }
        other => Error::Counter(other),
    })
}

fn objects(function: &Function) -> Value {
    let mut kinds: BTreeMap<_, _> = OBJECT_KINDS.iter().map(|kind| (*kind, Vec::new())).collect();
    for ObjectInfo { kind, id, details } in function.objects() {
        let details = details.into_iter().map(|(name, detail)| (name, json!(detail)));
        let object: Value = std::iter::once(("id", json!(id))).chain(details).collect();
        kinds.entry(kind).or_default().push(object);
    }
    kinds.into_iter().collect()
}

enum Line {
    Whole(Vec<u8>),
    TooLong,
    End,
}

/// Reads a line of at most `limit` bytes, or skips a longer one.
fn read_line(input: &mut impl BufRead, limit: usize) -> io::Result<Line> {
    let mut line = Vec::new();
    input.take(limit as u64 + 1).read_until(b'\n', &mut line)?;
    if line.len() > limit && !line.ends_with(b"\n") {
        input.skip_until(b'\n')?;
        return Ok(Line::TooLong);
    }
    Ok(if line.is_empty() { Line::End } else { Line::Whole(line) })
}
