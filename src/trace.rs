//! `cxemu trace`: a trace for people to read, or for Perfetto.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use cxemu_emu::parse_number;
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// Room for the largest command with its bytes in hex.
const LONGEST_LINE: u64 = 1 << 28;

#[derive(clap::Args)]
pub struct Args {
    /// What --trace has written, or - for standard input
    file: PathBuf,
    /// Only commands, registers, events and incidents with this in their names; repeatable
    #[arg(long = "op", value_name = "TEXT")]
    names: Vec<String>,
    /// Only lines with this value in a field, such as qpn=0x104 or card=1; repeatable
    #[arg(long = "where", value_name = "FIELD=VALUE", value_parser = condition)]
    conditions: Vec<(String, String)>,
    /// Only commands that failed or hung, and all that a fault rule did
    #[arg(long)]
    failed: bool,
    /// Also show fields that are zero
    #[arg(long)]
    zeros: bool,
    /// Write a timeline in Perfetto's JSON format, and print nothing
    #[arg(long, value_name = "FILE")]
    perfetto: Option<PathBuf>,
}

fn condition(text: &str) -> Result<(String, String)> {
    let (field, value) = text.split_once('=').context("expected FIELD=VALUE")?;
    Ok((field.trim().to_lowercase(), value.trim().into()))
}

#[derive(Deserialize)]
struct Line {
    time_ns: u64,
    card: u8,
    #[serde(default)]
    function: u8,
    r#type: String,
    #[serde(alias = "event", alias = "incident")]
    op: String,
    reg: Option<String>,
    status: Option<String>,
    #[serde(default)]
    faults: Vec<u64>,
    #[serde(default)]
    r#in: Map<String, Value>,
    #[serde(default)]
    out: Map<String, Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Each field, with the names of nested ones joined by dots.
fn flatten<'a>(prefix: &str, fields: &'a Map<String, Value>, all: &mut Vec<(String, &'a Value)>) {
    for (name, value) in fields {
        match value {
            Value::Object(inner) => flatten(&format!("{prefix}{name}."), inner, all),
            _ => all.push((format!("{prefix}{name}"), value)),
        }
    }
}

/// A value as text, with no quotes around a string.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Line {
    fn name(&self) -> String {
        self.reg.as_ref().map_or(self.op.clone(), |register| format!("{} {register}", self.op))
    }

    fn outcome(&self) -> &str {
        self.status.as_deref().unwrap_or(if self.r#type == "command" { "NO REPLY" } else { "" })
    }

    fn has(&self, field: &str, wanted: &str) -> bool {
        let (card, function, status) = (json!(self.card), json!(self.function), json!(self.status));
        let mut all = vec![
            ("card".into(), &card),
            ("function".into(), &function),
            ("status".into(), &status),
        ];
        [&self.rest, &self.r#in, &self.out].iter().for_each(|part| flatten("", part, &mut all));
        let number = parse_number(wanted);
        all.iter().any(|(name, value)| {
            let named = name == field || name.ends_with(&format!(".{field}"));
            let value = plain(value);
            named
                && (value.eq_ignore_ascii_case(wanted)
                    || number.is_some() && parse_number(&value) == number)
        })
    }

    fn is_selected(&self, args: &Args) -> bool {
        let name = self.name().to_lowercase();
        (args.names.is_empty() || args.names.iter().any(|part| name.contains(&part.to_lowercase())))
            && args.conditions.iter().all(|(field, value)| self.has(field, value))
            && (!args.failed || !self.faults.is_empty() || !matches!(self.outcome(), "OK" | ""))
    }

    fn text(&self, zeros: bool) -> String {
        let words = |fields| {
            let mut all = Vec::new();
            flatten("", fields, &mut all);
            all.retain(|(name, value)| {
                !["number", "opcode", "in_bytes", "out_bytes"].contains(&name.as_str())
                    && (zeros
                        || !plain(value)
                            .trim_start_matches("0x")
                            .bytes()
                            .all(|digit| digit == b'0'))
            });
            String::from_iter(all.iter().map(|(name, value)| format!(" {name}={}", plain(value))))
        };
        let (seconds, Self { card, function, .. }) = (self.time_ns as f64 / 1e9, self);
        let kind =
            self.rest.get("number").map_or(self.r#type.clone(), |number| format!("#{number}"));
        let mut text = format!(
            "{seconds:11.6} {card}.{function} {kind:8} {}{}",
            self.name(),
            words(&self.r#in)
        );
        if !self.outcome().is_empty() {
            let _ = write!(text, " -> {}", self.outcome());
        }
        text += &(words(&self.rest) + &words(&self.out));
        text.extend(self.faults.iter().map(|rule| format!(" [fault {rule}]")));
        text.replace(char::is_control, "\u{fffd}")
    }

    /// An instant, on a track for its card, its function and its type.
    fn perfetto(&self, tracks: &mut Vec<(u8, String)>) -> Vec<Value> {
        let pid = u32::from(self.card) + 1;
        let track = (self.card, format!("function {} {}s", self.function, self.r#type));
        let known = tracks.iter().position(|other| *other == track);
        let tid = 1000 + known.unwrap_or(tracks.len());
        let label = |what, name| json!({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}});
        let mut events = Vec::new();
        if known.is_none() {
            events.push(label("process_name", format!("card {}", self.card)));
            events.push(label("thread_name", track.1.clone()));
            tracks.push(track);
        }
        let name = match self.outcome() {
            "OK" | "" => self.name(),
            outcome => format!("{}: {outcome}", self.name()),
        };
        let args =
            json!({"in": self.r#in, "out": self.out, "faults": self.faults, "more": self.rest});
        let ts = self.time_ns as f64 / 1e3;
        events.push(json!({"ph": "i", "s": "t", "name": name, "cat": self.r#type, "ts": ts, "pid": pid, "tid": tid, "args": args}));
        events
    }
}

/// Visits the selected lines as they come. A last one that is cut short is left out.
fn read(args: &Args, mut visit: impl FnMut(&Line) -> Result<()>) -> Result<()> {
    let name = args.file.display();
    let mut input: Box<dyn BufRead> = match args.file.to_str() {
        Some("-") => Box::new(io::stdin().lock()),
        _ => Box::new(BufReader::new(
            File::open(&args.file).with_context(|| format!("cannot read {name}"))?,
        )),
    };
    for number in 1u64.. {
        let (mut text, place) =
            (String::new(), || format!("{name}:{number}: not a line of a trace"));
        if input.by_ref().take(LONGEST_LINE).read_line(&mut text).with_context(place)? == 0 {
            break;
        }
        match serde_json::from_str::<Line>(text.trim_start_matches('\u{feff}')) {
            Ok(line) if line.is_selected(args) => visit(&line)?,
            Err(error) if !text.trim().is_empty() && (text.ends_with('\n') || !error.is_eof()) => {
                return Err(error).with_context(place);
            }
            _ => {}
        }
    }
    Ok(())
}

pub fn execute(args: &Args) -> Result<u8> {
    let Some(path) = &args.perfetto else {
        let mut out = io::stdout().lock();
        return read(args, |line| Ok(writeln!(out, "{}", line.text(args.zeros))?)).map(|()| 0);
    };
    let same =
        path.canonicalize().is_ok_and(|path| args.file.canonicalize().is_ok_and(|it| it == path));
    ensure!(!same, "--perfetto would overwrite the trace");
    let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
    let (mut out, mut tracks, mut separator) = (BufWriter::new(file), Vec::new(), "");
    let failure = || format!("cannot write {}", path.display());
    write!(out, r#"{{"traceEvents":["#).with_context(failure)?;
    read(args, |line| {
        line.perfetto(&mut tracks).iter().try_for_each(|event| {
            writeln!(out, "{}{event}", std::mem::replace(&mut separator, ",")).with_context(failure)
        })
    })?;
    writeln!(out, "]}}").and_then(|()| out.flush()).with_context(failure)?;
    Ok(0)
}
