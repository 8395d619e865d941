//! Starts `cxemu`, and looks at what it leaves behind.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use cxemu_harness::guest::{Cache, Entry, Monitor};
use tempfile::TempDir;

use crate::common::command;
pub use crate::common::{Background, CXEMU, send, text};

pub const SOURCE: &str = env!("CARGO_MANIFEST_DIR");

pub const DEMO_RESULTS: [&str; 2] =
    ["the bound set counted exactly 5000", "the port counted exactly 6000"];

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

/// Runs a script in an empty folder, with cxemu on the PATH and the source as `$0`. Returns the
/// folder and the output.
pub fn script(script: &str) -> (TempDir, String) {
    let (folder, mut bash) = (TempDir::new().unwrap(), Command::new("bash"));
    let script = format!("PATH=${{1%/*}}:$PATH\n{script}");
    bash.args(["-euxo", "pipefail", "-c", &script, SOURCE, CXEMU]).env_remove("CARGO_TARGET_DIR");
    let output = bash.current_dir(&folder).stdin(Stdio::null()).output().unwrap();
    print!("{}", text(&output.stdout));
    assert_ends(&output, 0, &[]);
    (folder, text(&output.stdout))
}

/// Another cache, with links to what a guest on the latest kernel needs.
pub fn small_cache() -> TempDir {
    assert_ends(&cxemu(&["prepare"]).output().unwrap(), 0, &[]);
    let cache = Cache::from_env(Monitor::default()).unwrap();
    let small = TempDir::new_in(cache.path()).unwrap();
    fs::create_dir(small.path().join("entries")).unwrap();
    for Entry { name, path } in cache.entries().unwrap() {
        if ["qemu", "tools", "image", "kernel-latest"].contains(&name.as_str()) {
            let mut copy = Command::new("cp");
            copy.arg("-al").arg(path).arg(small.path().join("entries"));
            assert!(copy.status().unwrap().success());
        }
    }
    small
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
