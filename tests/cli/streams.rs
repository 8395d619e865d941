//! Standard streams that are slow, closed, full or a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::{CXEMU, assert_ends, guest, start, text};

#[test]
fn a_slow_reader_loses_nothing_and_a_closed_one_stops_the_writer() {
    let script = "head -c 300000 /dev/zero >&2 & yes || status=$?; wait; exit $status";
    let (mut child, line) = start(guest(&[], script));
    assert_eq!(line, "y\n");
    drop(child.stdout.take());
    // The command ends meanwhile, with part of its output still on the way.
    std::thread::sleep(std::time::Duration::from_secs(3));
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(128 + 13), "SIGPIPE should end `yes`");
    assert_eq!(output.stderr.iter().filter(|&&byte| byte == 0).count(), 300_000);
}

#[test]
fn a_full_disk_is_an_error() {
    let output = guest(&[], "echo lost").stdout(File::create("/dev/full").unwrap()).output();
    assert_ends(&output.unwrap(), 125, &["stdout", "No space left"]);
}

#[test]
fn a_terminal_gets_an_interactive_shell() {
    // script(1) gives cxemu a terminal, and passes on what we type.
    let session = r#"stty rows 31 cols 97; before=$(stty -g)
        { until [ -e resize ]; do sleep 0.1; done; stty cols 120 < /dev/tty; } &
        "$CXEMU" run --cards 0 --cpus 1 --timeout 200; status=$?
        [ "$before" = "$(stty -g)" ] && echo "restored after $status""#;
    let mut script = Command::new("script");
    script.args(["--quiet", "--command", session, "/dev/null"]);
    let folder = TempDir::new().unwrap();
    script.current_dir(&folder).envs([("CXEMU", CXEMU), ("SHELL", "/bin/sh")]);
    let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut keyboard, mut screen) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let mut exchange = |keys: &str, answer: &str| {
        keyboard.write_all(keys.as_bytes()).unwrap();
        let mut seen = Vec::new();
        while !seen.ends_with(answer.as_bytes()) {
            let mut byte = [0];
            let ended = screen.read(&mut byte).unwrap() == 0;
            assert!(!ended, "no `{answer}` in: {}", text(&seen));
            seen.extend(byte);
        }
    };
    exchange("", "root@cxemu:");
    exchange("stty size\r", "31 97");
    exchange("touch resize; until stty size | grep 120; do sleep 0.1; done\r", "31 120");
    exchange("sh -c 'echo $((6 * 7))asleep; exec sleep 1000'\r", "42asleep");
    exchange("\x03", "root@cxemu:");
    exchange("exit $?\r", "restored after 130");
    assert!(child.wait().unwrap().success());
}
