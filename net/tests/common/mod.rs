//! Packets for the tests to send.
#![allow(dead_code)]

use std::net::Ipv4Addr;

use cxemu_ifc::{Qpn, Srqn};
use cxemu_net::*;
use proptest::test_runner::{Config, RngSeed};

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn micros(count: u64) -> Time {
    Time(count * 1000)
}

pub fn mac(station: usize) -> Mac {
    Mac::from_halves(0x0200, station as u32)
}

/// The middle of an RC SEND over IPv4: 58 bytes besides its payload.
pub fn header(from: usize, to: usize) -> RoceHeader {
    let gid = |station| Ipv4Addr::new(192, 0, 2, station as u8).to_ipv6_mapped();
    RoceHeader {
        route: Route {
            destination_mac: mac(to),
            source_mac: mac(from),
            vlan_tci: None,
            source: gid(from),
            destination: gid(to),
            traffic_class: ecn::CAPABLE,
            hop_limit: 64,
            flow_label: 0,
            source_port: 0xc000,
            priority: 0,
        },
        transport: Transport::Rc,
        operation: Operation::Send { position: Position::Middle, trailer: Trailer::None },
        destination: Qpn(0x11),
        psn: Psn::new(0),
        ack_request: false,
        solicited: false,
        xrc_srq: Srqn(0),
        initiator: Qpn(0),
        corrupt: false,
    }
}

pub fn train(header: RoceHeader, count: u32, payload: &[u8]) -> Packet<'_> {
    Packet::Roce(Train::new(header, count, Payload::Bytes(payload)))
}

pub fn frame(from: Mac, to: Mac, len: usize) -> Vec<u8> {
    let mut frame = [&to.0[..], &from.0, &[0x88, 0xb5]].concat();
    frame.resize(len, 0);
    frame
}
