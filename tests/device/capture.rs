//! The capture file, as Wireshark reads it.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use cxemu_emu::Scenario;
use tempfile::NamedTempFile;

use crate::support::*;

const LONG: usize = 9001;

fn testbed(file: &Path) -> Result<Testbed> {
    Testbed::with_scenario(&Scenario { cards: 2, pcap: Some(file.into()), ..Scenario::default() })
}

/// These fields of each frame.
fn tshark(testbed: &Testbed, file: &Path, fields: &[&str]) -> Vec<Vec<String>> {
    testbed.emulator().flush_files();
    let mut tshark = Command::new("tshark");
    tshark.args(["-n", "-o", "ip.check_checksum:TRUE", "-T", "fields", "-r"]).arg(file);
    // RoCE v2 has no UDP checksum, even over IPv6.
    tshark.args(["-o", "udp.ignore_ipv6_zero_checksum:TRUE"]);
    tshark.args(fields.iter().flat_map(|field| ["-e", field]));
    let output = tshark.output().expect("tshark, which scripts/test installs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines().map(|line| line.split('\t').map(str::to_owned).collect()).collect()
}

/// Every request that `service` has, of one packet and of three.
fn converse(left: &Device, right: &Device, service: ServiceType, how: &Connection) -> Result<()> {
    let (a, b) = (Endpoint::new(left, service, LEN)?, Endpoint::new(right, ServiceType::RC, LEN)?);
    // Wireshark guesses at a protocol in each payload, and zeros look like several.
    a.region.buffer().write(0, &[0x55; LONG]);
    let xrcd = right.alloc_xrcd()?;
    let srq = b.pd.create_xrc_srq(xrcd, &b.cq, SrqOptions::default())?;
    let xrcd = (service == ServiceType::XRC).then_some(xrcd);
    let qp = b.pd.create_qp(&QpOptions { xrcd, ..QpOptions::new(service, &b.cq) })?;
    a.qp.connect(&qp, how)?;
    let run = |work: Work| a.run(work.via(srq.number())).map(drop);
    let answered = |work: Work| {
        let buffer = [b.region.sge(0..LONG)];
        if xrcd.is_some() { srq.post(0, &buffer) } else { qp.post_receive(0, &buffer) }?;
        run(work)
    };
    let (word, remote) = (a.region.sge(LONG..LONG + 8), b.region.remote(0));
    for data in [a.region.sge(0..101), a.region.sge(0..LONG)] {
        answered(Work::send(data))?;
        answered(Work::send(data).immediate(1))?;
        run(Work::write(data, remote))?;
        answered(Work::write(data, remote).immediate(1))?;
        if service != ServiceType::UC {
            run(Work::read(data, remote))?;
            let mut key = b.pd.create_fast_key(64)?;
            let helper = b.pd.create_qp(&QpOptions::new(ServiceType::RC, &b.cq))?;
            helper.connect_one_way(&helper, how)?;
            helper.post(Work::umr(&key.fast_register(b.region.buffer(), Access::all())?))?;
            settle(right)?;
            answered(Work::send(data).invalidate(key.value()))?;
            run(Work::fetch_add(word, remote, 1))?;
            run(Work::compare_swap(word, remote, 1, 2))?;
        }
    }
    Ok(())
}

#[test]
fn wireshark_decodes_every_opcode_and_finds_no_fault() -> Result<()> {
    let file = NamedTempFile::new().unwrap();
    let testbed = testbed(file.path())?;
    let (left, right) = (testbed.probe(0)?, testbed.probe(1)?);
    for gid in [GidIndex::IPV4, GidIndex::IPV6] {
        let how = Connection { gid, ..Connection::default() };
        inject(&left, "packet card=0 count=1 do=ecn");
        for service in [ServiceType::RC, ServiceType::UC, ServiceType::XRC] {
            converse(&left, &right, service, &how)?;
        }
        let end = Endpoint::new(&left, ServiceType::UD, LEN)?;
        end.qp.activate(&how)?;
        end.region.buffer().write(0, &[0x55; 101]);
        let to_itself = end.qp.destination(&how)?;
        let datagram = Work::send(end.region.sge(0..101)).to(&to_itself);
        end.run(datagram)?;
        end.run(datagram.immediate(1))?;
    }

    let fields = ["infiniband.bth.opcode", "ip.version", "_ws.malformed", "_ws.expert.message"];
    let frames = tshark(&testbed, file.path(), &fields);
    let faulty: Vec<_> = frames.iter().filter(|frame| frame[2..] != ["", ""]).collect();
    assert_eq!(faulty, [&[""; 4]; 0]);
    let reliable = || (0x00..=0x14).chain([0x16, 0x17]);
    let (uc, ud, cnp, xrc) = (0x20..=0x2b, 0x64..=0x65, 0x81, reliable().map(|code| 0xa0 | code));
    let expected: BTreeSet<u8> = reliable().chain(uc).chain(ud).chain([cnp]).chain(xrc).collect();
    for version in ["4", "6"] {
        let frames = frames.iter().filter(|frame| frame[1] == version);
        let opcodes: BTreeSet<u8> = frames.map(|frame| frame[0].parse().unwrap()).collect();
        assert_eq!(opcodes, expected, "IPv{version}");
    }
    Ok(())
}

#[test]
fn a_frame_shows_on_each_cable_that_it_crosses_and_loopback_shows_once() -> Result<()> {
    const IN: &str = "0x00000001";
    const OUT: &str = "0x00000002";
    let file = NamedTempFile::new().unwrap();
    let testbed = testbed(file.path())?;
    let (left, right) = (testbed.probe(0)?, testbed.probe(1)?);
    let (across, far) = Endpoint::pair(&left, &right, LEN, &Connection::default())?;
    let (within, near) = Endpoint::pair(&right, &right, LEN, &Connection::default())?;
    across.run(Work::write(across.region.sge(0..64), far.region.remote(0)))?;
    testbed.run_for(Duration::from_nanos(1_000_000_007))?;
    within.run(Work::write(within.region.sge(0..64), near.region.remote(0)))?;

    let fields = [
        "frame.interface_name",
        "frame.packet_flags_direction",
        "frame.len",
        "infiniband.bth.psn",
        "frame.time_relative",
    ];
    let psn = Connection::default().psn.to_string();
    // The lengths are those of a real card's WRITE of 64 bytes, and of its ACK.
    let expected = [
        ["card0", OUT, "138", &psn, "0.000000000"],
        ["card1", IN, "138", &psn, "0.000000000"],
        ["card1", OUT, "62", &psn, "0.000000000"],
        ["card0", IN, "62", &psn, "0.000000000"],
        ["card1", OUT, "138", &psn, "1.000000007"],
        ["card1", OUT, "62", &psn, "1.000000007"],
    ];
    assert_eq!(tshark(&testbed, file.path(), &fields), expected);
    Ok(())
}

#[test]
fn a_write_error_is_a_failure_with_its_cause() -> Result<()> {
    let testbed = testbed(Path::new("/dev/full"))?;
    let card = testbed.probe(0)?;
    let (a, b) = Endpoint::pair(&card, &card, LEN, &Connection::default())?;
    a.run(Work::write(a.region.sge(0..LEN), b.region.remote(0)))?;
    let failure = testbed.emulator().take_failure().unwrap();
    assert!(failure.to_string().starts_with("cannot write the capture to /dev/full: No space"));
    assert!(!failure.concerns_only_client());
    Ok(())
}
