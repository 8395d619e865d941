//! Commands and events, decoded, as JSON Lines.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use cxemu_fw::Incident;
use cxemu_ifc::{Eqe, Eqn, EventType, Layout, ReplyHeader, Status};
use cxemu_net::Time;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::faults::{CommandEffects, RuleId};
use crate::fields::{CommandKind, Fields};
use crate::output_file::OutputFile;
use crate::{Error, Failure, FunctionId};

/// What a line says.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "a record is written at once, and never stored")]
pub(crate) enum Record {
    Command {
        number: u64,
        op: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        reg: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        delivery: Option<String>,
        /// Absent if the command hangs or is not delivered.
        #[serde(skip_serializing_if = "Option::is_none")]
        status: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        syndrome: Option<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        faults: Vec<RuleId>,
        r#in: Map<String, Value>,
        #[serde(skip_serializing_if = "Option::is_none")]
        out: Option<Map<String, Value>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        in_bytes: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        out_bytes: Option<String>,
    },
    Event {
        event: String,
        eqn: u32,
        #[serde(flatten)]
        data: Map<String, Value>,
    },
    Incident {
        incident: &'static str,
        faults: [RuleId; 1],
    },
}

impl Record {
    /// A command, with its output unless it hangs, and the rules that fired on it.
    pub fn command(
        number: u64,
        input: &[u8],
        output: Option<&[u8]>,
        effects: &CommandEffects,
        with_bytes: bool,
    ) -> Self {
        let kind = CommandKind::of(input);
        let reply = output.map(ReplyHeader::from_prefix);
        let failure = reply.filter(|reply| reply.status() != Status::OK);
        Self::Command {
            number,
            delivery: effects.rejection.map(|status| status.to_string()),
            op: kind.opcode.to_string(),
            reg: kind.register.map(|register| register.to_string()),
            status: reply.map(|reply| reply.status().to_string()),
            syndrome: failure.map(|reply| format!("{:#x}", reply.syndrome())),
            faults: effects.fired.clone(),
            r#in: kind.input().decode(input),
            out: output.filter(|_| failure.is_none()).map(|bytes| kind.output().decode(bytes)),
            in_bytes: with_bytes.then(|| hex::encode(input)),
            out_bytes: output.filter(|_| with_bytes).map(hex::encode),
        }
    }

    pub fn incident(rule: RuleId, incident: Incident) -> Self {
        let incident = match incident {
            Incident::Cable { plugged: true } => "link_up",
            Incident::Cable { plugged: false } => "link_down",
            Incident::Health(_) => "health",
            Incident::Counter { frozen: true } => "freeze",
            Incident::Counter { frozen: false } => "thaw",
            Incident::Reset => "reset",
            Incident::Bus { present: true } => "return",
            Incident::Bus { present: false } => "remove",
            Incident::Event(..) => "event",
            Incident::Pages(..0) => "return_pages",
            Incident::Pages(_) => "request_pages",
        };
        Self::Incident { incident, faults: [rule] }
    }

    pub fn event(eqn: Eqn, eqe: &Eqe) -> Self {
        // An EQE's fields overlap; its type says which have a meaning.
        let meaningful: &[&str] = match eqe.event_type() {
            EventType::PORT_CHANGE => &["sub_type", "port"],
            EventType::CQ_ERROR => &["failed_cqn", "cq_syndrome"],
            EventType::COMMAND => &["command_slots"],
            EventType::COMPLETION => &["cqn"],
            EventType::PAGE_REQUEST => &["num_pages"],
            EventType::PAGE_FAULT if eqe.sub_type() == 0 => &["fault_type", "queue", "fault_wqe"],
            EventType::PAGE_FAULT => {
                &["fault_type", "queue", "fault_key", "fault_address", "fault_length"]
            }
            _ => &["queue_type", "queue"],
        };
        let mut data = Fields::at(0, Eqe::DESCRIPTION).decode(&eqe.0);
        data.retain(|name, _| meaningful.contains(&name.as_str()));
        Self::Event { event: eqe.event_type().to_string(), eqn: eqn.0, data }
    }
}

#[derive(Serialize)]
struct Line {
    time_ns: u64,
    card: u8,
    function: u8,
    #[serde(flatten)]
    record: Record,
}

/// The trace file, if there is one.
#[derive(Default)]
pub(crate) struct Trace {
    file: OutputFile<BufWriter<File>>,
    /// Whether commands are also shown undecoded.
    pub with_bytes: bool,
}

impl Trace {
    pub fn create(path: &Path, with_bytes: bool) -> Result<Self, Error> {
        let file = File::create(path).map_err(|cause| Failure::Trace(path.into(), cause))?;
        Ok(Self { file: OutputFile::new(path, BufWriter::new(file)), with_bytes })
    }

    pub fn record(&mut self, now: Time, function: FunctionId, record: impl FnOnce() -> Record) {
        self.file.attempt(|file| {
            let (card, function) = (function.card_index(), function.index());
            let line = Line { time_ns: now.0, card, function, record: record() };
            let mut text = serde_json::to_vec(&line)?;
            text.push(b'\n');
            // In one piece, so that a reader never finds half a line.
            file.write_all(&text)
        });
    }

    pub fn flush(&mut self) {
        self.file.attempt(BufWriter::flush);
    }

    pub fn take_failure(&mut self) -> Option<Failure> {
        self.file.take_failure().map(|(path, cause)| Failure::Trace(path, cause))
    }
}
