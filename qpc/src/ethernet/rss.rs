//! From steering's choice of TIRs to a receive queue.

use std::time::Duration;

use cxemu_counters::Counter;
use cxemu_ifc::{Cqe, FlowTableType, Qpn, Tirc, Tirn};
use cxemu_net::offload::{self, Inspection, L3, L4, Run};
use cxemu_net::{Mac, Packet, Time};
use cxemu_steering::Verdict;

use super::delivery::Arrival;
use super::strides::Lro;
use crate::{DataPath, Origin, QueueKind, RocePort};

/// `disp_type` of a TIR that leads to a table of queues.
const INDIRECT: u8 = 1;
const TOEPLITZ: u8 = 2;

/// A table of receive queues, among which a hash chooses.
#[derive(Debug)]
pub struct Rqt {
    pub capacity: u16,
    pub queues: Vec<Qpn>,
}

/// The hash of the fields that a TIR selects, and the completion's code for those fields.
#[expect(clippy::indexing_slicing, reason = "the four fields make two pairs, of 36 bytes at most")]
fn hash(tir: &Tirc, headers: &Inspection<'_>) -> (u32, u8) {
    let selector = tir.rx_hash_field_selector_outer();
    let l3 = if selector.l3_prot_type() { L3::Ipv6 } else { L3::Ipv4 };
    let l4 = if selector.l4_prot_type() { L4::Udp } else { L4::Tcp };
    let addresses = if headers.l3 == Some(l3) { headers.addresses } else { &[] };
    let ports = if headers.l4 == Some(l4) { headers.ports } else { &[] };
    let (source, destination) = addresses.split_at(addresses.len() / 2);
    let (source_port, destination_port) = ports.split_at(ports.len() / 2);
    let mut fields = [source, destination, source_port, destination_port];
    for (bit, field) in fields.iter_mut().enumerate() {
        if selector.selected_fields() >> bit & 1 == 0 {
            *field = &[];
        }
    }
    let l3_code =
        if fields[0].is_empty() && fields[1].is_empty() { 0 } else { 1 + u8::from(l3 == L3::Ipv6) };
    let l4_code =
        if fields[2].is_empty() && fields[3].is_empty() { 0 } else { 1 + u8::from(l4 == L4::Udp) };
    // A symmetric hash takes the OR of the two ends, and then their XOR.
    let (mut input, mut len) = ([0; 36], 0);
    for (place, field) in fields.iter().enumerate() {
        let own = &mut input[len..][..field.len()];
        own.copy_from_slice(field);
        for (byte, other) in
            own.iter_mut().zip(fields[place ^ 1]).filter(|_| tir.rx_hash_symmetric())
        {
            *byte = if place % 2 == 0 { *byte | other } else { *byte ^ other };
        }
        len += field.len();
    }
    let input = input[..len].iter().copied();
    let value = match tir.rx_hash_fn() {
        0 => return (0, 0),
        TOEPLITZ => offload::toeplitz(&tir.rx_hash_toeplitz_key(), input),
        _ => input.fold(0, |sum, byte| sum ^ byte).reverse_bits().into(),
    };
    (value, l4_code << 6 | l3_code << 2)
}

/// The terms on which a TIR merges a frame with others, if it does.
fn lro(tir: &Tirc, frame: &[u8], headers: &Inspection<'_>) -> Option<Lro> {
    let version = if headers.l3? == L3::Ipv4 { 0b01 } else { 0b10 };
    if tir.packet_merge_mask() & version == 0 {
        return None;
    }
    Some(Lro {
        run: Run::of(frame, headers)?,
        most_ip_payload: usize::from(tir.lro_max_ip_payload_size()) * 256,
        patience: Duration::from_micros(tir.lro_timeout_period_usecs().into()),
    })
}

impl DataPath {
    /// Whether `tir` takes a frame to `to` that this function's queue `source` sent.
    fn takes_looped(&self, tir: &Tirc, source: Qpn, to: Mac) -> bool {
        let tis = match self.queues.get(source).map(|queue| &queue.kind) {
            Some(QueueKind::Sq(sq)) => self.tises.get(sq.tisn()),
            _ => None,
        };
        // Despite the field's name, the drivers set a bit to allow a domain its own frames.
        let allowed = tir.self_lb_block() >> u8::from(to.is_group()) & 1 != 0;
        allowed || tis.is_none_or(|tis| tis.transport_domain() != tir.transport_domain())
    }

    /// Whether any TIR would take a frame that this function sends.
    pub(crate) fn loops_frames_back(&self, source: Qpn, to: Mac) -> bool {
        self.tirs.iter().any(|(_, tir)| self.takes_looped(tir, source, to))
    }

    /// Steers and delivers a packet as Ethernet frames, even if it is RoCE.
    pub fn receive_ethernet(&mut self, now: Time, packet: &Packet<'_>, origin: Origin) {
        self.now = now;
        let source = self.source(origin, RocePort::First);
        let (table, mut rewritten) = (FlowTableType::NIC_RX, Vec::new());
        match self.steering.steer_and_rewrite(
            table,
            packet,
            source,
            &mut self.counters,
            &mut rewritten,
        ) {
            Verdict::Forward { tirs, flow_tag } => match packet.or_rewritten(&rewritten) {
                Packet::Frame(frame) => self.spread(frame, origin, &tirs, flow_tag),
                Packet::Roce(_) => self.receive_as_frames(packet, origin, &tirs, flow_tag),
            },
            Verdict::Drop | Verdict::Switch(_) => {}
            Verdict::Miss | Verdict::Allow => {
                self.counters.add(Counter::RxSteerMissedPackets, packet.count().into());
            }
        }
    }

    /// Gives RoCE packets to TIRs, in place of their QP.
    pub(crate) fn receive_as_frames(
        &mut self,
        packet: &Packet<'_>,
        origin: Origin,
        tirs: &[Tirn],
        flow_tag: u32,
    ) {
        let mut encoder = std::mem::take(&mut self.encoder);
        // Encoding cannot fail: the sender checked the payload against the memory that it holds.
        let _ = encoder.encode(packet, |frame| self.spread(frame, origin, tirs, flow_tag));
        self.encoder = encoder;
    }

    /// Gives a copy of a frame to the queue that each TIR chooses.
    fn spread(&mut self, frame: &[u8], origin: Origin, tirs: &[Tirn], flow_tag: u32) {
        let headers = offload::inspect(frame);
        for &tirn in tirs {
            let Some(tir) = self.tirs.get(tirn) else { continue };
            if let Origin::Loopback(source) = origin
                && !self.takes_looped(tir, source, Packet::Frame(frame).destination())
            {
                continue;
            }
            let (hash, hash_type) = hash(tir, &headers);
            let rqn = match tir.disp_type() {
                INDIRECT => {
                    self.rqts.get(tir.indirect_table()).and_then(|Rqt { queues, .. }| {
                        queues.get((hash as usize).checked_rem(queues.len())?).copied()
                    })
                }
                _ => Some(tir.inline_rqn()),
            };
            let cqe = Cqe::default().with_rss_hash_result(hash).with_rss_hash_type(hash_type);
            let (cqe, lro) = (cqe.with_flow_tag(flow_tag), lro(tir, frame, &headers));
            let arrival = Arrival { frame, headers: &headers, cqe, lro };
            let Some(rqn) = rqn else { continue };
            self.with_queue(rqn, |queue, path| {
                if let QueueKind::Rq(rq) = queue {
                    rq.receive(path, arrival);
                }
            });
        }
    }
}
