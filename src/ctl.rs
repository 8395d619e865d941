//! `cxemu ctl`.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use cxemu_emu::control::{self, Request};
use cxemu_emu::{Finding, MAX_PORTS, RuleId, RuleReport, Target, parse_number};
use serde_json::Value;

use crate::options::ControlOption;
use crate::trace::plain;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    control: ControlOption,
    #[command(flatten)]
    place: Place,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Args, Default, PartialEq)]
struct Place {
    /// The card to act on [default: 0]
    #[arg(long, global = true, value_name = "N")]
    card: Option<u8>,
    /// The port to act on [default: 1]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_PORTS)))]
    port: Option<u8>,
    /// The function to act on, in place of a port's own
    #[arg(long, global = true, value_name = "N", conflicts_with = "port")]
    function: Option<u8>,
    /// The port's VF to act on, from 0
    #[arg(long, global = true, value_name = "N", conflicts_with = "function")]
    vf: Option<u16>,
    /// The port's sub-function to act on, by its sfnum
    #[arg(long, global = true, value_name = "N", conflicts_with_all = ["function", "vf"])]
    sf: Option<u32>,
}

#[derive(Subcommand)]
enum Command {
    /// Print the device's own counters, read without the driver
    Counters {
        #[command(subcommand)]
        change: Option<CounterChange>,
    },
    /// List the live firmware objects
    Objects,
    /// List the mistakes that the drivers of all cards have made
    Findings {
        #[command(subcommand)]
        change: Option<FindingsChange>,
    },
    /// Report a firmware error in the health buffer
    Health {
        /// 1 is a firmware error, 8 a hardware error and 0x10 heat; 0 withdraws an error
        #[arg(long, value_name = "N", value_parser = number::<u8>)]
        syndrome: u8,
        /// The extended syndrome
        #[arg(long, value_name = "N", value_parser = number::<u16>, default_value_t = 0)]
        ext: u16,
        /// Stop the firmware, and ask the driver for a reset
        #[arg(long)]
        fatal: bool,
    },
    /// Print what has passed each port of the switch
    Ports,
    /// Change or list the fault rules
    #[command(subcommand)]
    Fault(Fault),
    /// Pull or plug the cable
    #[command(subcommand)]
    Link(Link),
}

#[derive(Subcommand)]
enum CounterChange {
    /// Preset a counter, which counts on from there
    Set {
        /// A name that `cxemu ctl counters` prints
        name: String,
        /// A decimal number, or a hexadecimal one after 0x
        #[arg(value_parser = number::<u64>)]
        value: u64,
    },
}

#[derive(Subcommand)]
enum FindingsChange {
    /// Forget them, so that they do not fail the run
    Clear,
}

#[derive(Subcommand)]
enum Fault {
    /// Add a rule, such as `packet opcode=SEND_ONLY nth=5 do=drop`
    Add {
        /// The rule, as one argument or several
        #[arg(required = true)]
        rule: Vec<String>,
    },
    /// List the rules of all cards, and how often each has fired
    List,
    /// Remove one rule
    Remove {
        /// Its id in the list
        id: u64,
    },
    /// Remove the rules of all cards
    Clear,
}

#[derive(Subcommand)]
enum Link {
    /// Pull the cable
    Down,
    /// Plug it in
    Up,
}

fn number<T: TryFrom<u64>>(text: &str) -> Result<T> {
    let number = parse_number(text).and_then(|number| number.try_into().ok());
    number.with_context(|| format!("not a whole number of at most {} bits", 8 * size_of::<T>()))
}

pub fn execute(args: Args) -> Result<u8> {
    let request = request(args.command, args.place)?;
    let result = control::request(&args.control.path()?, &request)?;
    print(&request, result, args.json).context("cannot print the result").map(|()| 0)
}

fn request(command: Command, place: Place) -> Result<Request> {
    let Place { card, port, function, vf, sf } = place;
    let at = Target { card: card.unwrap_or(0), port, function, vf, sf };
    ensure!(
        (vf, sf) == (None, None) || matches!(command, Command::Counters { .. } | Command::Objects),
        "only `counters` and `objects` take --vf and --sf; a fault rule takes --function"
    );
    Ok(match command {
        Command::Counters { change: None } => Request::Counters { at },
        Command::Counters { change: Some(CounterChange::Set { name, value }) } => {
            Request::CountersSet { at, name, value }
        }
        Command::Objects => Request::Objects { at },
        Command::Findings { change: None } => Request::Findings {},
        Command::Findings { change: Some(FindingsChange::Clear) } => Request::FindingsClear {},
        Command::Health { syndrome, ext, fatal } => Request::Health { at, syndrome, ext, fatal },
        Command::Fault(Fault::Remove { id }) => Request::FaultRemove { rule: RuleId(id) },
        Command::Ports => Request::Ports {},
        Command::Fault(Fault::Add { mut rule }) => {
            let function = place.port.map(|port| port - 1).or(place.function);
            rule.extend(place.card.map(|card| format!("card={card}")));
            rule.extend(function.map(|function| format!("function={function}")));
            Request::FaultAdd { rule: rule.join(" ") }
        }
        Command::Fault(Fault::List) => Request::FaultList {},
        Command::Fault(Fault::Clear) => {
            ensure!(
                place == Place::default(),
                "`fault clear` acts on all cards, and takes no --card, --port or --function"
            );
            Request::FaultClear {}
        }
        Command::Link(link) => Request::Link { at, up: matches!(link, Link::Up) },
    })
}

fn print(request: &Request, result: Value, json: bool) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match request {
        _ if result.is_null() => {}
        _ if json => writeln!(out, "{result:#}")?,
        Request::Counters { .. } => {
            members(&result).try_for_each(|(name, value)| writeln!(out, "{name} {value}"))?;
        }
        Request::Objects { .. } => print_objects(&mut out, &result)?,
        Request::Findings {} => {
            let findings: Vec<Finding> = serde_json::from_value(result)?;
            findings.iter().try_for_each(|finding| writeln!(out, "{finding}"))?;
        }
        Request::Ports {} => print_ports(&mut out, &result)?,
        Request::FaultList {} => print_rules(&mut out, serde_json::from_value(result)?)?,
        _ => {}
    }
    out.flush()
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn print_objects(out: &mut impl Write, kinds: &Value) -> io::Result<()> {
    for (kind, objects) in members(kinds) {
        for object in objects.as_array().into_iter().flatten() {
            write!(out, "{kind}")?;
            print_members(out, object)?;
        }
    }
    Ok(())
}

fn print_ports(out: &mut impl Write, ports: &Value) -> io::Result<()> {
    ports.as_array().into_iter().flatten().enumerate().try_for_each(|(number, port)| {
        write!(out, "port {number}")?;
        print_members(out, port)
    })
}

/// Ends a line with `name=value` words.
fn print_members(out: &mut impl Write, object: &Value) -> io::Result<()> {
    for (name, value) in members(object) {
        write!(out, " {name}={}", plain(value))?;
    }
    writeln!(out)
}

fn print_rules(out: &mut impl Write, rules: Vec<RuleReport>) -> io::Result<()> {
    writeln!(out, "{:>3} {:>9} {:>9}  rule", "id", "matched", "fired")?;
    rules.into_iter().try_for_each(|RuleReport { id, rule, matched, fired }| {
        writeln!(out, "{:>3} {matched:>9} {fired:>9}  {rule}", id.0)
    })
}
