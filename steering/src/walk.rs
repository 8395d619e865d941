//! A packet's way through the tables.

use cxemu_counters::{Counter, Counters, FCS_LEN};
use cxemu_ifc::{FlowActions, FlowTableId, FlowTableType, Tirn, VportNumber};
use cxemu_net::Packet;
use cxemu_net::offload::{FieldChange, Tunnel};
use smallvec::SmallVec;

use crate::key::Key;
use crate::{Miss, Rewrite, Source, Steering, Target, VportAddress};

/// What the tables decide for a packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// There is no root, or the last table had no entry for the packet.
    Miss,
    Allow,
    Drop,
    /// Each TIR gets a copy, whatever later tables did with the packet. For `RDMA_RX` this means
    /// that the packet was passed to `NIC_RX`, and is no longer for its QP.
    Forward {
        tirs: SmallVec<[Tirn; 4]>,
        flow_tag: u32,
    },
    /// Each of these vports gets a copy.
    Switch(SmallVec<[VportAddress; 4]>),
}

/// The bytes that a flow counter counts for each frame. As in the vport counters, only received
/// Ethernet frames include their FCS.
fn counted_len(kind: FlowTableType, packet: &Packet) -> u64 {
    (packet.frame_len() + if kind == FlowTableType::NIC_RX { FCS_LEN } else { 0 }) as u64
}

/// Changes a packet, and the key by which later tables match it. RoCE packets keep their headers.
#[inline(never)]
fn apply(
    rewrite: &Rewrite,
    packet: &Packet,
    source: &mut Source,
    frame: &mut Vec<u8>,
    key: &mut Key,
) {
    match (rewrite, packet) {
        (Rewrite::Metadata { mask, value }, _) => {
            source.metadata = source.metadata & !mask | value;
            return key.metadata = source.metadata;
        }
        (_, Packet::Roce(_)) => return,
        (Rewrite::Fields(changes), Packet::Frame(original)) => {
            FieldChange::apply_all(changes, changeable(original, frame));
        }
        (Rewrite::Tunnel(tunnel), Packet::Frame(original)) => {
            tunnel.apply(changeable(original, frame));
        }
    }
    *key = Key::default();
    key.fill(&Packet::Frame(frame), source);
}

/// The frame as changed so far, which starts as a copy of `original`.
fn changeable<'a>(original: &[u8], frame: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
    if frame.is_empty() {
        frame.extend_from_slice(original);
    }
    frame
}

impl Steering {
    /// Walks the tables of type `kind`, counting the packet in each entry that it matches.
    #[inline]
    pub fn steer(
        &self,
        kind: FlowTableType,
        packet: &Packet,
        source: Source,
        counters: &mut Counters,
    ) -> Verdict {
        self.steer_and_rewrite(kind, packet, source, counters, &mut Vec::new())
    }

    /// Like [`Self::steer`], and fills the empty `rewritten` if entries change an Ethernet frame.
    #[inline]
    pub fn steer_and_rewrite(
        &self,
        kind: FlowTableType,
        packet: &Packet,
        mut source: Source,
        counters: &mut Counters,
        rewritten: &mut Vec<u8>,
    ) -> Verdict {
        match self.root(kind) {
            Some(root) => self.walk(root, packet, &mut source, counters, rewritten),
            None => Verdict::Miss,
        }
    }

    /// Walks a vport's ACL of type `kind`, which may change the metadata of `source`.
    #[inline]
    pub fn filter(
        &self,
        kind: FlowTableType,
        vport: VportNumber,
        packet: &Packet,
        source: &mut Source,
        counters: &mut Counters,
    ) -> Verdict {
        match self.acl_root(kind, vport) {
            Some(root) => self.walk(root, packet, source, counters, &mut Vec::new()),
            None => Verdict::Miss,
        }
    }

    #[expect(clippy::indexing_slicing, reason = "a rewrite stays while an entry applies it")]
    fn walk(
        &self,
        root: FlowTableId,
        packet: &Packet,
        source: &mut Source,
        counters: &mut Counters,
        rewritten: &mut Vec<u8>,
    ) -> Verdict {
        let mut key = Key::default();
        key.fill(packet, source);
        let (mut tirs, mut vports, mut flow_tag) = (SmallVec::new(), SmallVec::new(), 0);
        let (mut verdict, mut left_rdma) = (Verdict::Miss, false);
        let mut next = Some(root);
        while let Some(table) = next.take().and_then(|id| self.get(id)) {
            let Some(rule) = table.groups.iter().find_map(|group| group.find(key.words())) else {
                next = match table.miss {
                    Miss::Default => None,
                    Miss::Table(id) => Some(id),
                    Miss::Ethernet => {
                        left_rdma = true;
                        self.root(FlowTableType::NIC_RX)
                    }
                };
                continue;
            };
            let rule = self.rules.get(rule);
            let len = counted_len(table.kind, &packet.or_rewritten(rewritten));
            if rule.actions.contains(FlowActions::DECAPSULATE) {
                let unwrap = Rewrite::Tunnel(Tunnel::Unwrap(Vec::new()));
                apply(&unwrap, packet, source, rewritten, &mut key);
            }
            for &target in &rule.targets {
                match target {
                    Target::Tir(tir) => tirs.push(tir),
                    Target::Table(id) => next = Some(id),
                    Target::Vport(vport) => vports.push(vport),
                    Target::Rewrite(id) => {
                        apply(&self.rewrites[id.0 as usize], packet, source, rewritten, &mut key);
                    }
                    Target::Counter(id) => {
                        let frames = u64::from(packet.count());
                        counters.flows.add(id, frames, frames * len);
                    }
                }
            }
            if rule.flow_tag != 0 {
                flow_tag = rule.flow_tag;
            }
            if rule.actions.contains(FlowActions::ALLOW) {
                verdict = Verdict::Allow;
            } else if rule.actions.contains(FlowActions::DROP) {
                verdict = Verdict::Drop;
            }
        }
        if !tirs.is_empty() {
            return Verdict::Forward { tirs, flow_tag };
        }
        if !vports.is_empty() {
            return Verdict::Switch(vports);
        }
        if left_rdma && verdict != Verdict::Drop {
            counters.add(Counter::RxSteerMissedPackets, packet.count().into());
            return Verdict::Drop;
        }
        verdict
    }
}
