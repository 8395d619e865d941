//! Starts `cxemu`, and looks at what it leaves behind.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use crate::common::command;
pub use crate::common::{Background, CXEMU, send, text};

pub fn cxemu(arguments: &[&str]) -> Command {
    let mut command = command(arguments);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Runs `script` in a guest. It has no card and one CPU, which makes it boot sooner.
pub fn guest(options: &[&str], script: &str) -> Command {
    let mut command = cxemu(&["run", "--cards", "0", "--cpus", "1"]);
    command.args(options).args(["--", "bash", "-euc", script]);
    command
}

/// Checks the exit status, and that standard error names each cause.
#[track_caller]
pub fn assert_ends(output: &Output, status: i32, causes: &[&str]) {
    let stderr = text(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    for cause in causes {
        assert!(stderr.contains(cause), "no `{cause}` in: {stderr}");
    }
}

/// Starts the command, and returns once it has printed its first line.
pub fn start(mut command: Command) -> (Child, String) {
    let mut child = command.spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    if line.is_empty() {
        panic!("it ended early: {}", text(&child.wait_with_output().unwrap().stderr));
    }
    (child, line)
}

pub fn descendants(pid: u32) -> Vec<u32> {
    let ids = list(Path::new("/proc"));
    let ids = ids.iter().filter_map(|path| path.file_name()?.to_str()?.parse().ok());
    ids.filter(|&id| status_field(id, "PPid") == Some(pid.to_string()))
        .flat_map(|child| [vec![child], descendants(child)].concat())
        .collect()
}

/// The QEMU that `cxemu` has started for its guest.
pub fn qemu_of(cxemu: &Child) -> Option<u32> {
    let arguments = |pid| text(&fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default());
    descendants(cxemu.id()).into_iter().find(|&pid| arguments(pid).contains("-initrd"))
}

fn status_field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(name)?[1..].trim().to_owned()))
}

/// Waits for the processes to end. A zombie has, though a container may never reap it.
#[track_caller]
pub fn assert_gone(processes: &[u32]) {
    let lives = |&pid: &u32| status_field(pid, "State").is_some_and(|s| !s.starts_with('Z'));
    let start = Instant::now();
    while let Some(pid) = processes.iter().find(|pid| lives(pid)) {
        assert!(start.elapsed() < Duration::from_secs(30), "process {pid} lives on");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn list(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}
