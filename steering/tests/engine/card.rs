//! Tables, counters and packets for tests and benchmarks.

use std::net::Ipv4Addr;

use cxemu_counters::Counters;
use cxemu_ifc::*;
use cxemu_net::*;
use cxemu_steering::{Miss, Result, Rule, Source, Steering, TableRef, Target, Verdict, limits};

pub const ANY: FteMatchParam = FteMatchParam([0; _]);
pub const ALL_QPS: u32 = 0xff_ffff;

pub struct Card {
    pub steering: Steering,
    pub counters: Counters,
}

impl Card {
    pub fn new() -> Self {
        Self { steering: Steering::default(), counters: Counters::new(1) }
    }

    pub fn counter(&mut self) -> FlowCounterId {
        self.counters.flows.allocate(1).unwrap()
    }

    pub fn table(&mut self, kind: FlowTableType, level: u8, miss: Option<TableRef>) -> TableRef {
        let miss = miss.map_or(Miss::Default, |table| Miss::Table(table.id));
        self.steering.create_table(kind, level, limits::LOG_TABLE_SIZE, miss).unwrap()
    }

    pub fn root(&mut self, kind: FlowTableType, level: u8, miss: Option<TableRef>) -> TableRef {
        let table = self.table(kind, level, miss);
        self.steering.set_root(kind, Some(table.id)).unwrap();
        table
    }

    /// Makes a group, enabling the sections that the driver would.
    pub fn group(
        &mut self,
        table: TableRef,
        indices: std::ops::RangeInclusive<u32>,
        mask: &FteMatchParam,
    ) -> Result<FlowGroupId> {
        let outer = mask.outer_headers() != Default::default();
        let misc = mask.misc_parameters() != Default::default();
        let metadata = mask.misc_parameters_2() != ANY.misc_parameters_2();
        let sections = u8::from(outer) | u8::from(misc) << 1 | u8::from(metadata) << 3;
        self.steering.create_group(table, indices, sections, mask)
    }

    pub fn add(
        &mut self,
        table: TableRef,
        group: FlowGroupId,
        index: u32,
        value: &FteMatchParam,
        rule: &Rule,
    ) -> Result<()> {
        self.steering.add_entry(table, group, index, value, rule, &mut self.counters.flows)
    }

    /// Adds an entry in a group of its own.
    pub fn rule(
        &mut self,
        table: TableRef,
        index: u32,
        (mask, value): (FteMatchParam, FteMatchParam),
        rule: &Rule,
    ) -> FlowGroupId {
        let group = self.group(table, index..=index, &mask).unwrap();
        self.add(table, group, index, &value, rule).unwrap();
        group
    }

    pub fn steer(&mut self, kind: FlowTableType, packet: &Packet) -> Verdict {
        self.steering.steer(kind, packet, Source::default(), &mut self.counters)
    }

    /// The tables of `rdma statistic`'s six receive counters: per QP first, then per port.
    /// Gives the counters of marked packets, CNPs and the rest, for `qp` and then for the port.
    pub fn optional_counters(&mut self, qp: u32) -> [FlowCounterId; 6] {
        let ip = |version| outer(|h| h.with_ip_ecn(3).with_ip_version(version));
        let opcode = |opcode| misc(|m| m.with_bth_opcode(opcode));
        let matches = [(ip(0xf), ip(4)), (opcode(0xff), opcode(0x81)), (ANY, ANY)];
        let counters = std::array::from_fn(|_| self.counter());
        let mut next = None;
        for level in (0..6).rev() {
            let table = self.root(FlowTableType::RDMA_RX, level as u8, next);
            let (mut mask, mut value) = matches[level % 3];
            if level < 3 {
                mask.set_misc_parameters(mask.misc_parameters().with_bth_dst_qp(Qpn(ALL_QPS)));
                value.set_misc_parameters(value.misc_parameters().with_bth_dst_qp(Qpn(qp)));
            }
            self.rule(table, 0, (mask, value), &count(counters[level]));
            next = Some(table);
        }
        counters
    }
}

pub fn outer(set: impl FnOnce(FteMatchSetLyr24) -> FteMatchSetLyr24) -> FteMatchParam {
    ANY.with_outer_headers(set(Default::default()))
}

pub fn misc(set: impl FnOnce(FteMatchSetMisc) -> FteMatchSetMisc) -> FteMatchParam {
    ANY.with_misc_parameters(set(Default::default()))
}

pub fn to_qp(qp: u32) -> FteMatchParam {
    misc(|m| m.with_bth_dst_qp(Qpn(qp)))
}

pub fn count(counter: FlowCounterId) -> Rule {
    Rule::new(FlowActions::COUNT | FlowActions::ALLOW, [Target::Counter(counter)])
}

pub fn to_tir(tir: u32) -> Rule {
    Rule::new(FlowActions::FORWARD, [Target::Tir(Tirn(tir))])
}

pub fn to_table(table: TableRef) -> Rule {
    Rule::new(FlowActions::FORWARD, [Target::Table(table.id)])
}

/// The headers of an RC WRITE's middle packet, over IPv4.
pub fn write_to(qp: u32) -> RoceHeader {
    RoceHeader {
        route: Route {
            destination_mac: Mac([2, 0, 0, 0, 0, 1]),
            source_mac: Mac([2, 0, 0, 0, 0, 2]),
            vlan_tci: None,
            source: Ipv4Addr::new(192, 0, 2, 2).to_ipv6_mapped(),
            destination: Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped(),
            traffic_class: ecn::CAPABLE,
            hop_limit: 64,
            flow_label: 0,
            source_port: 0xc001,
            priority: 0,
        },
        transport: Transport::Rc,
        operation: Operation::Write {
            position: Position::Middle,
            remote: Remote::default(),
            trailer: Trailer::None,
        },
        destination: Qpn(qp),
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
