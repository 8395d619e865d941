//! Child processes that never outlive cxemu.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

use super::Monitor;

const KEPT_LINES: usize = 200;
const LONGEST_LINE: u64 = 4096;

/// A program and its descendants, killed when this is dropped or when cxemu dies in any way.
pub(super) struct Process {
    name: String,
    child: Child,
    watchdog: Child,
    output: Option<JoinHandle<Vec<String>>>,
}

impl Process {
    /// Starts `command`. `on_line` sees each line of its standard output and error.
    pub fn spawn(
        name: &str,
        mut command: Command,
        mut on_line: impl FnMut(&str) + Send + 'static,
    ) -> Result<Self> {
        let (reader, writer) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        // The watchdog's input ends when we do, even by SIGKILL, and it then kills its whole
        // group. A parent-death signal would miss grandchildren, such as mmdebstrap's apt.
        let mut watchdog = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start /bin/sh")?;
        let child = match command.process_group(Pid::from_child(&watchdog).as_raw_pid()).spawn() {
            Ok(child) => child,
            Err(error) => {
                watchdog.wait()?;
                return Err(error).with_context(|| format!("cannot start {name}"));
            }
        };
        let output = thread::spawn(move || {
            let mut tail = VecDeque::new();
            for line in lines(reader) {
                on_line(&line);
                if tail.len() == KEPT_LINES {
                    tail.pop_front();
                }
                tail.push_back(line);
            }
            tail.into()
        });
        Ok(Self { name: name.to_owned(), child, watchdog, output: Some(output) })
    }

    /// The exit status, once the program has ended.
    pub fn status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// Waits for success, and returns the last lines of output.
    pub fn finish(mut self, monitor: &Monitor) -> Result<Vec<String>> {
        let status = monitor.wait_for(|| self.status())?;
        let output = self.kill();
        ensure!(status.success(), "{} failed ({status}):\n{}", self.name, output.join("\n"));
        Ok(output)
    }

    /// Ends whatever still runs, and returns the last lines of output.
    pub fn kill(&mut self) -> Vec<String> {
        let Some(output) = self.output.take() else { return Vec::new() };
        // The watchdog is not reaped yet, so the group's id is still ours. These calls fail only
        // for what is gone already.
        let _ = kill_process_group(Pid::from_child(&self.watchdog), Signal::KILL);
        let _ = self.child.wait();
        let _ = self.watchdog.wait();
        // The output ends when the last descendant has.
        output.join().unwrap_or_default()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Runs `command` to success, and returns the last lines of its output.
pub(super) fn run(name: &str, command: Command, monitor: &Monitor) -> Result<Vec<String>> {
    Process::spawn(name, command, |_| ())?.finish(monitor)
}

/// The lines of an untrusted stream. An overlong line comes in pieces.
pub(super) fn lines(stream: impl Read) -> impl Iterator<Item = String> {
    let mut stream = BufReader::new(stream);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        let length = stream.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).ok()?;
        (length > 0).then(|| String::from_utf8_lossy(&line).trim_end().to_owned())
    })
}
