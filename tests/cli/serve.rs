//! `cxemu serve`, with a QEMU that the test starts.

use std::io::{Write, read_to_string};
use std::process::Stdio;

use cxemu_harness::guest::{Cache, Monitor, Qemu};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::{Background, assert_ends, cxemu, list, send, text};

/// The devices of a paused QEMU with these arguments.
fn devices(arguments: &[String]) -> String {
    let cache = Cache::from_env(Monitor::default()).unwrap();
    let mut qemu = Qemu::find(&cache, None).unwrap().command();
    qemu.args(["-S", "-nodefaults", "-display", "none", "-monitor", "stdio"]).args(arguments);
    qemu.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut qemu = qemu.spawn().unwrap();
    qemu.stdin.as_ref().unwrap().write_all(b"info qtree\nquit\n").unwrap();
    let _input = qemu.stdin.take();
    let output = qemu.wait_with_output().unwrap();
    assert_ends(&output, 0, &[]);
    text(&output.stdout)
}

#[test]
fn the_printed_arguments_attach_the_cards_to_one_qemu_after_another() {
    for signal in [Signal::INT, Signal::TERM] {
        let folder = TempDir::with_prefix("a, 'b' ").unwrap();
        let serve = || {
            let mut serve = cxemu(&["serve", "--cards=2", "--socket=card", "--control=control"]);
            serve.current_dir(&folder);
            serve
        };
        let mut server = Background::start(&mut serve());
        let line = server.lines().next().unwrap();
        assert_ends(&serve().output().unwrap(), 125, &["card"]);

        for _ in 0..2 {
            let devices = devices(&shlex::split(&line).unwrap());
            assert_eq!(devices.matches("pci id 15b3:101d").count(), 2);
        }
        assert_eq!(list(folder.path()).len(), 3);
        send(server.0.id(), signal);
        let messages = read_to_string(server.0.stderr.take().unwrap()).unwrap();
        assert!(server.0.wait().unwrap().success() && messages.contains("stopped"), "{messages}");
        assert_eq!(list(folder.path()).len(), 0);
    }
}

#[test]
fn a_capture_or_a_share_of_cards_that_cannot_work_ends_with_its_cause() {
    let folder = TempDir::new().unwrap();
    for (arguments, cause) in [
        ("serve --socket=card --pcap=/dev/full", "capture to /dev/full: No space left"),
        ("serve --socket=card --pcap=absent/file", "capture to absent/file: No such file"),
        ("serve --socket=card --guests=2 --cards=3", "a multiple of 2"),
        ("serve --socket=card --first-card=65", "must be from 0 to 64"),
        ("run --attach=card --pcap=file", "give the device options to `cxemu serve`"),
        ("run --cards=0 --plain-nic", "--plain-nic needs a card"),
    ] {
        let mut command = cxemu(&arguments.split(' ').collect::<Vec<_>>());
        assert_ends(&command.current_dir(&folder).output().unwrap(), 125, &[cause]);
        assert_eq!(list(folder.path()).len(), 0);
    }
}
