//! Frames from the wire, and the same frames through the offloads of a send queue.

use cxemu_harness::driver::{Connection, Result, Work};
use cxemu_ifc::{ControlSegment, DataSegment, EthernetSegment, Qpn, WqeOpcode};
use cxemu_net::{Packet, Psn, Transport, wire};

use crate::world::World;

/// An Ethernet WQE for the first `len` bytes of the region. `flags` picks its offloads.
pub fn send_request(world: &World, opcode: WqeOpcode, flags: u32, len: usize) -> Vec<u8> {
    let (sge, flag) = (world.region.sge(0..len), |bit: u32| flags >> bit & 1 != 0);
    let control =
        ControlSegment::default().with_opcode(opcode).with_segments(3).with_signalled(true);
    let offloads = EthernetSegment::default().with_l3_checksum(flag(0)).with_l4_checksum(flag(1));
    let offloads = offloads.with_insert_vlan(flag(2)).with_mss((flags >> 3) as u16);
    let data =
        DataSegment::default().with_length(len as u32).with_lkey(sge.key).with_addr(sge.address);
    [control.0, offloads.0, data.0].concat()
}

/// Makes a RoCE frame one that a QP here expects, with a right ICRC.
fn addressed(world: &World, frame: &[u8], psn_offset: u8) -> Option<Vec<u8>> {
    let Ok(Packet::Roce(mut train)) = wire::decode(frame) else { return None };
    let header = &mut train.header;
    let kinds = [Transport::Rc, Transport::Uc, Transport::Ud, Transport::Xrc];
    let qp = &world.qps[kinds.iter().position(|kind| *kind == header.transport).unwrap_or(0)];
    header.destination = if psn_offset < 0xf0 { qp.number() } else { Qpn(1) };
    header.psn = Psn::new(Connection::default().psn).plus(u32::from(psn_offset % 8));
    (header.route.destination_mac, header.xrc_srq) = (world.device.mac(), world.srq.number());
    let mut sealed = Vec::new();
    wire::Encoder::default().encode(&Packet::Roce(train), |frame| sealed = frame.into()).ok()?;
    Some(sealed)
}

/// Each frame follows an action, an argument and a big-endian length.
pub fn frames(whole: &[u8]) -> Result<()> {
    let (world, mut input) = (World::new()?, whole);
    let testbed = world.device.testbed();
    let arrive = |mut frame| testbed.emulator().receive(testbed.now(), 0, &mut frame);
    while let Some((&[action, argument, high, low], rest)) = input.split_first_chunk() {
        let len = usize::from(u16::from_be_bytes([high, low]) % 16384).min(rest.len());
        let frame;
        (frame, input) = rest.split_at(len);
        match action % 8 {
            0 | 1 => arrive(frame.into()),
            2 | 3 => addressed(&world, frame, argument).into_iter().for_each(arrive),
            4 | 5 => {
                let opcode = if action % 2 == 0 { WqeOpcode::SEND } else { WqeOpcode::LSO };
                world.region.buffer().write(0, frame);
                world.ethernet.post(&send_request(&world, opcode, argument.into(), len));
                world.work();
            }
            // A request that is lost, so that the frames can be its answers.
            6 => {
                let (local, remote) = (world.region.sge(0..len), world.region.remote(0));
                let work = [Work::read(local, remote), Work::write(local, remote)];
                let _ = testbed.emulator().add_fault("packet count=8 do=drop");
                let _ = world.qps[0].post(work[usize::from(argument % 2)]);
                testbed.step();
            }
            _ => world.work(),
        }
    }
    world.finish(whole)
}
