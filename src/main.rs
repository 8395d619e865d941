//! The `cxemu` command: parsing and printing only.

mod campaign;
mod ctl;
mod examples;
mod gallery;
mod host;
mod options;
mod run;
mod serve;
mod signals;
mod top;
mod trace;

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use cxemu_harness::guest::{EXIT_FAILED, Monitor};

use signals::Signals;

#[derive(Parser)]
#[command(version, about, after_help = examples::ALL)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Boot a guest with the card, run a command in it as root, and shut down
    #[command(after_help = examples::RUN)]
    Run(run::Args),
    /// Fetch and build all that `run` needs with these options, and boot nothing
    Prepare(run::Options),
    /// Control a running device, from inside the guest or from the host
    #[command(after_help = examples::CTL)]
    Ctl(ctl::Args),
    /// Serve the card to your own QEMU, and print the arguments that it needs
    #[command(after_help = examples::SERVE)]
    Serve(serve::Args),
    /// Boot a guest, send RDMA WRITEs through the card, and check its counters
    Demo(run::Options),
    /// Run a workload under many faults
    #[command(subcommand, after_help = examples::CAMPAIGN)]
    Campaign(campaign::Command),
    /// Check for known driver bugs, on the stock driver and with each bug put back
    Gallery(gallery::Args),
    /// Watch the ports, counter sets, QPs and faults of a running device
    #[command(after_help = examples::TOP)]
    Top(top::Args),
    /// Show or filter a trace, or make a timeline of it
    #[command(after_help = examples::TRACE)]
    Trace(trace::Args),
    /// Tell what this host has and lacks, and how to mend it
    Doctor(host::DoctorArgs),
    /// List, clean or pin what has been fetched and built
    #[command(subcommand)]
    Cache(host::CacheCommand),
    /// Print a script that completes cxemu's arguments in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Man { folder: PathBuf },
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

/// For commands that only print: a reader such as `head` may have had enough.
fn until_closed(result: Result<u8>) -> Result<u8> {
    match result.as_ref().err().and_then(|error| error.downcast_ref::<io::Error>()) {
        Some(error) if error.kind() == ErrorKind::BrokenPipe => Ok(0),
        _ => result,
    }
}

fn completions(shell: clap_complete::Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "cxemu", &mut script);
    io::stdout().write_all(&script)?;
    Ok(0)
}

fn execute(command: Command, monitor: &Monitor) -> Result<u8> {
    match command {
        Command::Campaign(command) => {
            Signals::catch(monitor)?.pass_on(campaign::execute(command, monitor))
        }
        Command::Ctl(args) => until_closed(ctl::execute(args)),
        Command::Top(args) => until_closed(top::execute(args)),
        Command::Trace(args) => until_closed(trace::execute(&args)),
        Command::Doctor(args) => host::doctor(&args, monitor),
        Command::Cache(command) => until_closed(host::cache(command, monitor)),
        Command::Completions { shell } => until_closed(completions(shell)),
        Command::Man { folder } => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
            .with_context(|| format!("cannot write into {}", folder.display()))
            .map(|()| 0),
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
