//! A running server, as QEMU and control clients meet it.

#![allow(clippy::restriction, clippy::pedantic)]

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use cxemu_emu::control::{self, Request};
use cxemu_emu::{Error, Failure, Scenario, Server, Sockets, Target};
use cxemu_ifc::{CommandHeader, CommandSlot, Opcode, ReplyHeader, Status};
use serde_json::{Value, json};
use vfio_user::Client;

const PATIENCE: Duration = Duration::from_secs(30);
const BAR0: u32 = 0;
const CONFIG: u32 = 7;
const RAM: u64 = 0x10_0000;

struct Bench {
    server: Server,
    folder: tempfile::TempDir,
}

impl Bench {
    fn new(rules: &[&str]) -> Self {
        Self::with_trace(rules, "trace")
    }

    fn with_trace(rules: &[&str], trace: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        let faults = rules.iter().map(|rule| rule.parse().unwrap()).collect();
        let scenario = Scenario { faults, trace: Some(path(trace)), ..Scenario::default() };
        let sockets = Sockets { functions: vec![path("card")], control: vec![path("control")] };
        Self { server: Server::start(&scenario, sockets).unwrap(), folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn ask(&self, request: Request) -> Result<Value, String> {
        control::request(&self.path("control"), &request).map_err(|error| error.to_string())
    }

    /// A client that has set up the command queue, with its memory mapped or not.
    fn guest(&self, mapped: bool) -> Guest {
        let mut client = Client::new(&self.path("card")).unwrap();
        let ram = tempfile::tempfile().unwrap();
        ram.set_len(4096).unwrap();
        if mapped {
            client.dma_map(0, RAM, 4096, ram.as_raw_fd()).unwrap();
        }
        client.region_write(CONFIG, 0x04, &[0x06, 0]).unwrap();
        client.region_write(BAR0, 0x10, &[0; 4]).unwrap();
        client.region_write(BAR0, 0x14, &(RAM as u32).to_be_bytes()).unwrap();
        Guest { client, ram }
    }

    fn finish_trace(self) -> Vec<Value> {
        let path = self.path("trace");
        self.server.stop().unwrap();
        let text = std::fs::read_to_string(path).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

struct Guest {
    client: Client,
    ram: File,
}

impl Guest {
    fn ring(&mut self, slot: u64) {
        self.client.region_write(BAR0, 0x18, &(1_u32 << slot).to_be_bytes()).unwrap();
    }

    fn post(&mut self, slot: u64, opcode: Opcode) {
        let entry = CommandSlot::default().with_transport(7).with_inlen(16).with_outlen(16);
        let entry = entry.with_input(CommandHeader::default().with_opcode(opcode).0);
        self.ram.write_all_at(&entry.with_device_owns(true).0, slot * 64).unwrap();
        self.ring(slot);
    }

    fn reply(&self, slot: u64) -> Option<ReplyHeader> {
        let mut entry = CommandSlot::default();
        self.ram.read_exact_at(&mut entry.0[63..], slot * 64 + 63).unwrap();
        self.ram.read_exact_at(&mut entry.0[..63], slot * 64).unwrap();
        (!entry.device_owns()).then(|| ReplyHeader(entry.output()))
    }

    fn run(&mut self, slot: u64, opcode: Opcode) -> ReplyHeader {
        self.post(slot, opcode);
        eventually(|| self.reply(slot))
    }
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn commands_meet_the_rules_and_are_traced() {
    let bench = Bench::new(&[
        "cmd op=ENABLE_HCA nth=1 do=fail status=NO_RESOURCES syndrome=0x5a7939",
        "cmd op=QUERY_PAGES do=delay ms=1",
        "cmd op=NOP do=hang",
        "cmd op=INIT_HCA do=hang",
    ]);
    let mut guest = bench.guest(true);
    let failed = guest.run(0, Opcode::ENABLE_HCA);
    assert_eq!((failed.status(), failed.syndrome()), (Status(0x0f), 0x5a7939));
    assert_eq!(guest.run(0, Opcode::ENABLE_HCA).status(), Status::OK);
    guest.post(1, Opcode::NOP);
    assert_eq!(guest.run(2, Opcode(0x7ff)).status(), Status::BAD_OPERATION);
    assert_eq!(guest.reply(1), None);

    let unfired = bench.server.unfired_faults();
    assert_eq!(unfired.iter().map(|rule| rule.id.0).collect::<Vec<_>>(), [2, 4]);
    let summary = |line: &Value| json!([line["op"], line["status"], line["faults"]]);
    let trace = bench.finish_trace();
    assert_eq!(
        trace.iter().map(summary).collect::<Value>(),
        json!([
            ["ENABLE_HCA", "NO_RESOURCES", [1]],
            ["ENABLE_HCA", "OK", null],
            ["NOP", null, [3]],
            ["0x7ff", "BAD_OPERATION", null],
        ])
    );
    assert_eq!(trace[0]["syndrome"], "0x5a7939");
}

#[test]
fn the_trace_is_written_while_the_engine_idles() {
    let bench = Bench::new(&[]);
    bench.guest(true).run(0, Opcode::ENABLE_HCA);
    eventually(|| std::fs::read_to_string(bench.path("trace")).ok()?.find("ENABLE_HCA"));
}

#[test]
fn a_trace_that_cannot_be_written_is_a_failure() {
    let bench = Bench::with_trace(&[], "/dev/full");
    bench.guest(true).run(0, Opcode::ENABLE_HCA);
    assert!(matches!(bench.server.stop(), Err(Error::Failure(Failure::Trace(..)))));
}

#[test]
fn unshared_memory_is_reported_for_each_client_with_its_cause() {
    let bench = Bench::new(&[]);
    // With `share=off` the file never shows what the guest wrote.
    for (mapped, cause) in [(true, "lacks `share=on`"), (false, "plain `-m`")] {
        let mut guest = bench.guest(mapped);
        guest.ring(0);
        let message = bench.server.failures().recv_timeout(PATIENCE).unwrap().to_string();
        assert!(message.contains(cause) && message.contains("memory-backend-memfd"), "{message}");
    }
    assert_eq!(bench.guest(true).run(0, Opcode::ENABLE_HCA).status(), Status::OK);
    bench.server.stop().unwrap();
}

#[test]
fn stopping_removes_the_sockets_and_drops_the_client() {
    let bench = Bench::new(&[]);
    let mut guest = bench.guest(true);
    let sockets = [bench.path("card"), bench.path("control")];
    bench.server.stop().unwrap();
    assert!(!sockets.iter().any(|socket| socket.exists()));
    assert!(guest.client.region_read(BAR0, 0, &mut [0; 4]).is_err());
}

#[test]
fn control_clients_change_rules_and_counters() {
    let bench = Bench::new(&[]);
    let add = |rule: &str| bench.ask(Request::FaultAdd { rule: rule.into() });
    assert_eq!(add("cmd   do=fail"), Ok(json!({ "id": 1 })));
    assert!(add("cmd card=1 do=fail").unwrap_err().contains("no card 1"));
    // It stays to the end, since its leaving resets the counters.
    let mut guest = bench.guest(true);
    assert_eq!(guest.run(0, Opcode::ENABLE_HCA).status(), Status::INTERNAL_ERROR);
    let listed = json!([{ "id": 1, "rule": "cmd do=fail", "matched": 1, "fired": 1 }]);
    assert_eq!(bench.ask(Request::FaultList {}), Ok(listed));
    bench.ask(Request::FaultClear {}).unwrap();
    assert_eq!(bench.ask(Request::FaultList {}), Ok(json!([])));

    let set = |name: &str| {
        bench.ask(Request::CountersSet { at: Target::card(0), name: name.into(), value: !0 })
    };
    set("tx_packets_phy").unwrap();
    assert_eq!(
        bench.ask(Request::Counters { at: Target::card(0) }).unwrap()["tx_packets_phy"],
        u64::MAX
    );
    assert!(set("tx_packet_phy").unwrap_err().contains("the nearest is `tx_packets_phy`"));
    assert!(bench.ask(Request::Objects { at: Target::card(1) }).unwrap_err().contains("no card 1"));
    assert_eq!(bench.ask(Request::Objects { at: Target::card(0) }).unwrap()["qp"], json!([]));
}

#[test]
fn one_connection_survives_broken_lines_and_holds_up_no_other() {
    let bench = Bench::new(&[]);
    let mut port = UnixStream::connect(bench.path("control")).unwrap();
    port.write_all(br#"{"id":1,"command":"fault_cl"#).unwrap();
    assert_eq!(bench.ask(Request::FaultList {}), Ok(json!([])));
    port.write_all(&[&b"\n\n\xff\n"[..], &[b'x'; 20_000], b"\n"].concat()).unwrap();
    port.write_all(b"{\"id\":2,\"command\":\"fault_list\",\"path\":\"x\"}\n").unwrap();
    port.write_all(b"{\"id\":3,\"command\":\"fault_list\"}\r\n").unwrap();
    let replies = BufReader::new(port).lines().take(5).map(|line| {
        let reply: Value = serde_json::from_str(&line.unwrap()).unwrap();
        json!([reply["id"], reply["error"].is_string()])
    });
    let expected = json!([[null, true], [null, true], [null, true], [2, true], [3, false]]);
    assert_eq!(replies.collect::<Value>(), expected);
}

#[test]
fn a_client_skips_what_was_meant_for_a_killed_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("port");
    let listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
    let device = std::thread::spawn(move || {
        let (mut port, _) = listener.accept().unwrap();
        port.write_all(b"ail\":7}}\n{\"id\":\"dead\",\"ok\":1}\n").unwrap();
        let mut first = [0];
        port.read_exact(&mut first).unwrap();
        let line = BufReader::new(&port).lines().next().unwrap().unwrap();
        let id = &serde_json::from_str::<Value>(&line).unwrap()["id"];
        writeln!(port, "{}", json!({ "id": id, "ok": 2 })).unwrap();
        first
    });
    assert_eq!(control::request(&path, &Request::FaultList {}).unwrap(), 2);
    assert_eq!(&device.join().unwrap(), b"\n");
}
