//! Watches a running guest until its command ends or something goes wrong.
//!
//! The guest's init writes the lines of [`Report`] to the status port. The host writes
//! `close STREAM` when nobody reads an output any more, and `resize ROWS COLUMNS`.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use crossbeam::channel::{Receiver, RecvTimeoutError, bounded};
use fs_err::File;

use super::machine::Lines;
use super::monitor::POLL;
use super::process::{Process, lines};
use super::streams::{self, Relay};
use super::terminal::{self, RawMode};
use super::threads::or_panic;
use super::{Ending, Guest, KernelLog, Monitor, Streams};

/// How long output may still take to drain after the guest was stopped.
const LAST_OUTPUT: Duration = Duration::from_secs(2);
/// A longer gap between two looks at the guest means that this process was suspended.
const LONGEST_TICK: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
enum Report {
    /// Sent each second.
    Alive,
    /// A line for the user about a card that did not come up.
    Warning(String),
    Started,
    Exit(u8),
    /// The last report: the kernel's taint bits, and the length of each output.
    Done {
        taint: u64,
        lengths: [u64; 2],
    },
}

impl Report {
    fn parse(line: &str) -> Option<Self> {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        let mut numbers = rest.split(' ').map(str::parse);
        let mut number = || numbers.next()?.ok();
        match word {
            "alive" => Some(Self::Alive),
            "warning" => Some(Self::Warning(rest.to_owned())),
            "started" => Some(Self::Started),
            "exit" => rest.parse().ok().map(Self::Exit),
            "done" => Some(Self::Done { taint: number()?, lengths: [number()?, number()?] }),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Booting,
    Running,
    /// The command has ended, and the guest is killing what it left behind.
    Exited(u8),
    /// Only output is still on its way.
    Draining {
        status: u8,
        lengths: [u64; 2],
    },
}

pub(super) struct Session<'a> {
    guest: &'a Guest,
    monitor: &'a Monitor,
    qemu: Process,
    /// Kept open, since QEMU drops the unread data of a socket that hangs up.
    _stdin: UnixStream,
    requests: UnixStream,
    reports: Receiver<Report>,
    console: JoinHandle<io::Result<KernelLog>>,
    outputs: [Relay; 2],
    /// The size that the guest's terminal has, if it has one.
    terminal: Option<(u16, u16)>,
    raw_mode: Option<RawMode>,
    phase: Phase,
    /// The time since the guest last made progress.
    silence: Duration,
    taint: u64,
}

impl<'a> Session<'a> {
    pub fn new(
        guest: &'a Guest,
        monitor: &'a Monitor,
        qemu: Process,
        serial: Lines,
        streams: Streams,
        log_file: Option<File>,
    ) -> Result<Self> {
        let (sender, reports) = bounded(64);
        let status = serial.status.try_clone()?;
        thread::spawn(move || {
            lines(status).filter_map(|line| Report::parse(&line)).try_for_each(|r| sender.send(r))
        });
        serial.status.set_write_timeout(Some(POLL))?;
        streams::feed(streams.stdin, serial.stdin.try_clone()?);
        Ok(Self {
            guest,
            monitor,
            qemu,
            _stdin: serial.stdin,
            requests: serial.status,
            reports,
            console: thread::spawn(move || read_console(serial.console, log_file)),
            outputs: [
                Relay::start("stdout", serial.stdout, streams.stdout),
                Relay::start("stderr", serial.stderr, streams.stderr),
            ],
            terminal: streams.terminal.then_some((0, 0)),
            raw_mode: None,
            phase: Phase::Booting,
            silence: Duration::ZERO,
            taint: 0,
        })
    }

    /// Runs the guest to its end. `check_device` fails when the cards have.
    pub fn finish(mut self, check_device: impl Fn() -> Result<()>) -> Result<(Ending, KernelLog)> {
        let ending = self.watch(&check_device);
        self.qemu.kill();
        let stopped = Instant::now();
        while !self.outputs.iter().all(Relay::has_ended) && stopped.elapsed() < LAST_OUTPUT {
            thread::sleep(POLL / 10);
        }
        let ending = ending?;
        let console = or_panic(self.console.join());
        let mut kernel_log = console.context("cannot write the kernel's log")?;
        kernel_log.note_taint(self.taint);
        Ok((ending, kernel_log))
    }

    fn watch(&mut self, check_device: &impl Fn() -> Result<()>) -> Result<Ending> {
        let start = Instant::now();
        let mut last_look = start;
        loop {
            let delivered = self.outputs.each_ref().map(Relay::delivered);
            let report = self.reports.recv_timeout(POLL);
            self.monitor.check()?;
            check_device()?;
            match report {
                Ok(report) => self.take(report)?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.qemu_ended(),
            }
            self.send_requests()?;

            let now = Instant::now();
            self.silence += (now - last_look).min(LONGEST_TICK);
            last_look = now;
            if self.outputs.iter().any(Relay::is_busy)
                || delivered != self.outputs.each_ref().map(Relay::delivered)
            {
                self.silence = Duration::ZERO;
            }
            if let Some(ending) = self.ending(now - start) {
                return Ok(ending);
            }
        }
    }

    fn take(&mut self, report: Report) -> Result<()> {
        self.phase = match (report, self.phase) {
            (Report::Alive, Phase::Running) => Phase::Running,
            (Report::Started, Phase::Booting) => {
                self.raw_mode = self.terminal.map(|_| RawMode::enter()).transpose()?;
                Phase::Running
            }
            (Report::Exit(status), Phase::Running) => Phase::Exited(status),
            (Report::Done { taint, lengths }, Phase::Exited(status)) => {
                self.taint = taint;
                Phase::Draining { status, lengths }
            }
            (Report::Warning(text), Phase::Booting) => {
                self.monitor.say(text);
                return Ok(());
            }
            // A heartbeat is no progress for a guest that is stuck before or after the command.
            _ => return Ok(()),
        };
        self.silence = Duration::ZERO;
        Ok(())
    }

    fn send_requests(&mut self) -> Result<()> {
        let mut requests = String::new();
        for output in &mut self.outputs {
            if output.lost_reader()? {
                requests += &format!("close {}\n", output.name);
            }
        }
        if let (Some(size), Phase::Running) = (&mut self.terminal, self.phase)
            && *size != terminal::size()
        {
            *size = terminal::size();
            requests += &format!("resize {} {}\n", size.0, size.1);
        }
        // A guest that does not listen is dead or hung, which the other checks report.
        let _ = self.requests.write_all(requests.as_bytes());
        Ok(())
    }

    fn ending(&self, elapsed: Duration) -> Option<Ending> {
        if let Phase::Draining { status, lengths } = self.phase
            && self.outputs.iter().zip(lengths).all(|(output, total)| output.has_delivered(total))
        {
            return Some(Ending::Exited(status));
        }
        if let Some(limit) = self.guest.timeout.filter(|&limit| elapsed >= limit) {
            return Some(Ending::TimedOut(limit));
        }
        let Guest { boot_timeout, hang_timeout, .. } = *self.guest;
        match self.phase {
            Phase::Booting if self.silence >= boot_timeout => {
                Some(Ending::HungInBoot(boot_timeout))
            }
            Phase::Booting => None,
            _ => (self.silence >= hang_timeout).then_some(Ending::Hung(hang_timeout)),
        }
    }

    fn qemu_ended(&mut self) -> Result<Ending> {
        let status = self.monitor.wait_for(|| self.qemu.status())?;
        if !status.success() {
            bail!("QEMU failed ({status}):\n{}", self.qemu.kill().join("\n"));
        }
        Ok(match self.phase {
            Phase::Exited(status @ 1..) => Ending::Exited(status),
            _ => Ending::Stopped,
        })
    }
}

/// Reads to the end even if the file fails, so that the guest never waits for its console.
fn read_console(console: UnixStream, mut file: Option<File>) -> io::Result<KernelLog> {
    let mut log = KernelLog::default();
    let mut written = Ok(());
    for line in lines(console) {
        if let (Some(file), Ok(())) = (&mut file, &written) {
            written = file.write_all(format!("{line}\n").as_bytes());
        }
        log.push(line);
    }
    written.map(|()| log)
}
