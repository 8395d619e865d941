//! `cxemu serve`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cxemu_emu::{Server, Sockets};
use cxemu_harness::guest::{Monitor, attachment_arguments, function_sockets};

use crate::options::{DeviceOptions, memory_size};
use crate::run::{report_findings, report_unused};

const SIGNAL_POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// The vfio-user socket of card 0; further cards get PATH.1, PATH.2 and so on, and a
    /// card's further functions add .f1, .f2 and so on to its name
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// Share the cards equally among this many guests, and print a line of arguments for each
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    guests: u8,
    /// The size of guest memory in the printed arguments [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = memory_size)]
    memory: Option<u64>,
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn execute(args: Args, monitor: &Monitor) -> Result<u8> {
    let scenario = args.device.scenario()?.context("there is no card to serve")?;
    let (guests, memory) =
        (args.guests, args.memory.unwrap_or(args.device.guest(Some(&scenario))?.memory));
    ensure!(
        scenario.cards.is_multiple_of(guests),
        "--guests {guests} needs --cards to be a multiple of {guests}"
    );
    let first = std::path::absolute(&args.socket)?;
    let of_card =
        |card| function_sockets(socket_of(&first, card)).take(scenario.pci_functions().into());
    let cards: Vec<Vec<_>> = (0..scenario.cards).map(|card| of_card(card).collect()).collect();
    let mut lines = String::new();
    for sockets in cards.chunks((scenario.cards / guests).into()) {
        lines +=
            &shlex::try_join(attachment_arguments(sockets, memory)?.iter().map(String::as_str))?;
        lines.push('\n');
    }
    let control = args.device.control.into_iter().collect();
    let server = Server::start(&scenario, Sockets { functions: cards.concat(), control })?;

    let seed = server.seed();
    monitor.say(format_args!("serving until Ctrl-C, with --seed {seed}. Add to QEMU's arguments:"));
    io::stdout().write_all(lines.as_bytes())?;

    while !monitor.interrupted.load(Ordering::Relaxed) {
        match server.failures().recv_timeout(SIGNAL_POLL) {
            Ok(failure) if failure.concerns_only_client() => monitor.say(failure),
            Ok(failure) => return Err(failure.into()),
            Err(silence) if silence.is_timeout() => {}
            Err(_ended) => break,
        }
    }
    report_findings(&server.findings(), monitor);
    report_unused(&server.unfired_faults(), &server.unused_back_ends(), monitor);
    server.stop()?;
    monitor.say("stopped");
    Ok(0)
}

fn socket_of(first: &Path, card: u8) -> PathBuf {
    if card == 0 { first.to_owned() } else { first.with_added_extension(card.to_string()) }
}
