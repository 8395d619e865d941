//! Stream sockets on a running switch, with peers that behave and peers that do not.

#![allow(clippy::restriction, clippy::pedantic)]

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};

use cxemu_emu::control::{self, Request};
use cxemu_emu::{BackEnd, Scenario, Server, Sockets};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(30);
const LISTENING: usize = 1;
const CONNECTING: usize = 2;

/// A switch with an idle card and a back end of each kind.
struct Bench {
    server: Server,
    folder: TempDir,
}

fn start(folder: &Path, back_ends: Vec<BackEnd>) -> cxemu_emu::Result<Server> {
    let sockets =
        Sockets { functions: vec![folder.join("card")], control: vec![folder.join("control")] };
    Server::start(&Scenario { back_ends, ..Scenario::default() }, sockets)
}

impl Bench {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let path = |name| folder.path().join(name);
        let back_ends = vec![BackEnd::Listen(path("ours")), BackEnd::Connect(path("theirs"))];
        Self { server: start(folder.path(), back_ends).unwrap(), folder }
    }

    fn get(&self, port: usize, name: &str) -> serde_json::Value {
        let ports = control::request(&self.folder.path().join("control"), &Request::Ports {});
        ports.unwrap()[port][name].clone()
    }

    #[track_caller]
    fn wait_for(&self, port: usize, name: &str, value: impl Into<serde_json::Value>) {
        let (start, value) = (Instant::now(), value.into());
        while self.get(port, name) != value {
            assert!(start.elapsed() < PATIENCE, "{name} is {}", self.get(port, name));
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn peer(&self, port: usize) -> UnixStream {
        let stream = if port == LISTENING {
            UnixStream::connect(self.folder.path().join("ours")).unwrap()
        } else {
            let path = self.folder.path().join("theirs");
            let (stream, _) = UnixListener::bind(&path).unwrap().accept().unwrap();
            std::fs::remove_file(path).unwrap();
            stream
        };
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        self.wait_for(port, "up", true);
        stream
    }
}

/// A broadcast of `len` bytes, behind its length.
fn message(len: usize, fill: u8) -> Vec<u8> {
    let header = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 2, 0, 0, 0, 0, 1, 0x88, 0xb5];
    [&(len as u32).to_be_bytes()[..], &header, &vec![fill; len - header.len()]].concat()
}

#[track_caller]
fn expect(mut stream: &UnixStream, bytes: &[u8]) {
    let mut received = vec![0; bytes.len()];
    stream.read_exact(&mut received).unwrap();
    assert!(received == bytes);
}

#[test]
fn frames_cross_whole_and_in_order_however_the_stream_is_cut() {
    let bench = Bench::new();
    assert_eq!(bench.server.unused_back_ends(), ["listen:ours", "connect:theirs"]);
    let (a, b) = (bench.peer(LISTENING), bench.peer(CONNECTING));
    let messages = [message(60, 1), message(9014, 2), message(61, 3)].concat();
    for (mut from, to) in [(&a, &b), (&b, &a)] {
        messages.chunks(7).for_each(|piece| from.write_all(piece).unwrap());
        expect(to, &messages);
        from.write_all(&message(42, 0)).unwrap();
        expect(to, &message(60, 0));
    }
    assert_eq!(bench.server.unused_back_ends(), [""; 0]);

    bench.server.stop().unwrap();
    assert_eq!([a, b].map(|mut peer| peer.read(&mut [0]).unwrap()), [0, 0]);
}

#[test]
fn a_peer_that_leaves_takes_the_link_down_until_the_next_comes() {
    for (leaving, staying) in [(LISTENING, CONNECTING), (CONNECTING, LISTENING)] {
        let bench = Bench::new();
        let mut sender = bench.peer(staying);
        bench.peer(leaving).write_all(&message(100, 1)[..50]).unwrap();
        bench.wait_for(leaving, "up", false);
        sender.write_all(&message(100, 2).repeat(3)).unwrap();
        bench.wait_for(leaving, "lost_link_down", 3);

        let next = bench.peer(leaving);
        sender.write_all(&message(100, 3)).unwrap();
        expect(&next, &message(100, 3));
        assert_eq!(bench.get(leaving, "received"), 0);
    }
}

#[test]
fn an_oversized_frame_is_skipped_and_an_absurd_length_ends_the_connection() {
    let bench = Bench::new();
    let (mut sender, receiver) = (bench.peer(LISTENING), bench.peer(CONNECTING));
    sender.write_all(&[message(10_237, 1), message(10_236, 2)].concat()).unwrap();
    expect(&receiver, &message(10_236, 2));
    sender.write_all(b"GET ").unwrap();
    assert_eq!(sender.read(&mut [0]).unwrap(), 0);
    assert_eq!(bench.get(LISTENING, "lost_oversize"), 2);
    assert_eq!(bench.get(LISTENING, "up"), false);
}

#[test]
fn a_peer_that_reads_nothing_loses_frames_and_holds_nobody_up() {
    const SENT: u64 = 30_000;
    let bench = Bench::new();
    let (mut sender, stalled) = (bench.peer(LISTENING), bench.peer(CONNECTING));
    let frame = message(4096, 1);
    (0..SENT).for_each(|_| sender.write_all(&frame).unwrap());
    bench.wait_for(CONNECTING, "forwarded", SENT);

    // The queue holds 4096 frames, and the socket's buffers a few more.
    let kept = SENT - bench.get(CONNECTING, "lost_stalled").as_u64().unwrap();
    assert!((4096..6000).contains(&kept), "{kept}");
    (0..kept).for_each(|_| expect(&stalled, &frame));
    sender.write_all(&message(60, 2)).unwrap();
    expect(&stalled, &message(60, 2));

    (0..1000).for_each(|_| sender.write_all(&frame).unwrap());
    bench.server.stop().unwrap();
}

#[test]
fn a_back_end_that_cannot_work_is_refused_by_cause() {
    let folder = TempDir::new().unwrap();
    for (back_end, cause) in [
        (BackEnd::Listen(folder.path().join("card")), "another process is listening"),
        (BackEnd::Connect(folder.path().join("s".repeat(108))), "path must be shorter"),
        (BackEnd::Tap("longer than any name".into()), "there is no such device"),
    ] {
        let error = start(folder.path(), vec![back_end]).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
