//! The `cxemu` command: parsing and printing only.

mod campaign;
mod ctl;
mod gallery;
mod options;
mod run;
mod serve;
mod signals;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use cxemu_harness::guest::{EXIT_FAILED, Monitor};

use signals::Signals;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Boot a guest with the card, run a command in it as root, and shut down
    Run(run::Args),
    /// Fetch and build all that `run` needs with these options, and boot nothing
    Prepare(run::Options),
    /// Control a running device, from inside the guest or from the host
    Ctl(ctl::Args),
    /// Serve the card to your own QEMU, and print the arguments that it needs
    Serve(serve::Args),
    /// Boot a guest, send RDMA WRITEs through the card, and check its counters
    Demo(run::Options),
    /// Run a workload under many faults
    #[command(subcommand)]
    Campaign(campaign::Command),
    /// Check for known driver bugs, on the stock driver and with each bug put back
    Gallery(gallery::Args),
}

fn main() -> ExitCode {
    let monitor = Monitor::default();
    let status = match Cli::try_parse() {
        Ok(cli) => execute(cli.command, &monitor).unwrap_or_else(|error| {
            monitor.say(format_args!("{error:#}"));
            EXIT_FAILED
        }),
        // clap's own status of 2 could be taken for the guest command's.
        Err(message) if message.print().is_err() || message.use_stderr() => EXIT_FAILED,
        Err(_help) => 0,
    };
    ExitCode::from(status)
}

fn execute(command: Command, monitor: &Monitor) -> Result<u8> {
    match command {
        Command::Campaign(command) => {
            Signals::catch(monitor)?.pass_on(campaign::execute(command, monitor))
        }
        Command::Ctl(args) => ctl::execute(args),
        Command::Run(args) => Signals::catch(monitor)?.pass_on(run::execute(args, monitor)),
        Command::Prepare(options) => {
            Signals::catch(monitor)?.pass_on(run::prepare(options, monitor))
        }
        Command::Demo(options) => Signals::catch(monitor)?.pass_on(run::demo(options, monitor)),
        Command::Gallery(args) => Signals::catch(monitor)?.pass_on(gallery::execute(args, monitor)),
        // A signal is how a server is meant to end.
        Command::Serve(args) => Signals::catch(monitor).and_then(|_| serve::execute(args, monitor)),
    }
}
