//! The counters of the function that `ethtool -S` shows.

#![expect(clippy::indexing_slicing, reason = "the array has a place for each variant")]

use super::Trigger::{By, Never};
use super::{PING, PING_ALL, PING_GROUP, UD_MULTICAST};
use super::{Read, Section, Shown, Source, Trigger, ZERO, field};
use crate::Counter::*;
use crate::traffic::Class::*;
use crate::{QCounter, Reply, SetRole};

const RC_TRAFFIC: Trigger = By("Any RC traffic");
const LOOPBACK: Trigger = By("RDMA between two QPs of one card");
const NO_PCIE_LINK: Trigger =
    Never("There is no PCIe link: DMA is a copy that never waits or fails");

const fn out_of_buffer(role: SetRole) -> Source {
    Source::Set { counter: QCounter::OutOfBuffer, field: "out_of_buffer", role }
}

const fn vport(name: &'static str, read: Read) -> Source {
    field(Reply::Vport, name, read)
}

pub(super) const QUEUES: Section = Section {
    title: "Receive queues",
    shown: Shown::Ethtool,
    note: "The first two come from the netdev's own Q counter sets, so an RDMA QP does not move \
           them.",
    rows: rows! {
        "rx_out_of_buffer" = out_of_buffer(SetRole::Ethernet),
            "A frame dropped because its receive queue had no buffer",
            By("Send frames faster than the driver refills its ring"), [K, F];
        "rx_if_down_packets" = out_of_buffer(SetRole::DropQueue),
            "A frame dropped because the interface was down",
            By("Take the interface down under `cmd reg=PAOS op_mod=0 do=fail`, and send to it"), [K];
        "rx_steer_missed_packets" = field(Reply::VnicEnv, "vport_env.nic_receive_steering_discard",
                |c, _| c.events(RxSteerMissedPackets)),
            "A frame that matched no flow table entry",
            By("Send to a multicast group that the card has not joined"), [K, E];
        "dev_internal_queue_oob" =
                field(Reply::VnicEnv, "vport_env.internal_rq_out_of_buffer", ZERO),
            "A frame dropped by a queue that the device owns, such as a hairpin's",
            Never("The card has no such queue"), [K];
        "rx_oversize_pkts_buffer" = field(Reply::VnicEnv, "vport_env.eth_wqe_too_small",
                |c, _| c.events(RxOversizePktsBuffer)),
            "A frame dropped because it was longer than its receive buffer",
            By("Send a raw packet QP a frame longer than its buffer"), [K];
    },
};

pub(super) const VPORT: Section = Section {
    title: "Vport",
    shown: Shown::Ethtool,
    note: "Traffic of the function, to the cable or to itself. A received frame counts even if \
           steering or the transport then discards it.",
    rows: rows! {
        "rx_vport_unicast_packets" = vport("received_eth_unicast.packets",
                |c, _| c.vport.received[Unicast as usize].packets),
            "A unicast Ethernet frame received",
            PING, [K, E];
        "rx_vport_unicast_bytes" = vport("received_eth_unicast.octets",
                |c, _| c.vport.received[Unicast as usize].bytes),
            "Their bytes, with the FCS",
            PING, [K, E];
        "tx_vport_unicast_packets" = vport("transmitted_eth_unicast.packets",
                |c, _| c.vport.sent[Unicast as usize].packets),
            "A unicast Ethernet frame sent",
            PING, [K, E];
        "tx_vport_unicast_bytes" = vport("transmitted_eth_unicast.octets",
                |c, _| c.vport.sent[Unicast as usize].bytes),
            "Their bytes, without the FCS",
            PING, [K, E];
        "rx_vport_multicast_packets" = vport("received_eth_multicast.packets",
                |c, _| c.vport.received[Multicast as usize].packets),
            "A multicast Ethernet frame received",
            PING_GROUP, [K, E];
        "rx_vport_multicast_bytes" = vport("received_eth_multicast.octets",
                |c, _| c.vport.received[Multicast as usize].bytes),
            "Their bytes, with the FCS",
            PING_GROUP, [K, E];
        "tx_vport_multicast_packets" = vport("transmitted_eth_multicast.packets",
                |c, _| c.vport.sent[Multicast as usize].packets),
            "A multicast Ethernet frame sent",
            PING_GROUP, [K, E];
        "tx_vport_multicast_bytes" = vport("transmitted_eth_multicast.octets",
                |c, _| c.vport.sent[Multicast as usize].bytes),
            "Their bytes, without the FCS",
            PING_GROUP, [K, E];
        "rx_vport_broadcast_packets" = vport("received_eth_broadcast.packets",
                |c, _| c.vport.received[Broadcast as usize].packets),
            "A broadcast Ethernet frame received",
            PING_ALL, [K, E];
        "rx_vport_broadcast_bytes" = vport("received_eth_broadcast.octets",
                |c, _| c.vport.received[Broadcast as usize].bytes),
            "Their bytes, with the FCS",
            PING_ALL, [K, E];
        "tx_vport_broadcast_packets" = vport("transmitted_eth_broadcast.packets",
                |c, _| c.vport.sent[Broadcast as usize].packets),
            "A broadcast Ethernet frame sent",
            PING_ALL, [K, E];
        "tx_vport_broadcast_bytes" = vport("transmitted_eth_broadcast.octets",
                |c, _| c.vport.sent[Broadcast as usize].bytes),
            "Their bytes, without the FCS",
            PING_ALL, [K, E];
        "rx_vport_rdma_unicast_packets" = vport("received_ib_unicast.packets",
                |c, _| c.vport.received[RdmaUnicast as usize].packets),
            "A unicast RoCE packet received",
            RC_TRAFFIC, [K, I];
        "rx_vport_rdma_unicast_bytes" = vport("received_ib_unicast.octets",
                |c, _| c.vport.received[RdmaUnicast as usize].bytes),
            "Their bytes, without the FCS",
            RC_TRAFFIC, [K, I];
        "tx_vport_rdma_unicast_packets" = vport("transmitted_ib_unicast.packets",
                |c, _| c.vport.sent[RdmaUnicast as usize].packets),
            "A unicast RoCE packet sent",
            RC_TRAFFIC, [K, I];
        "tx_vport_rdma_unicast_bytes" = vport("transmitted_ib_unicast.octets",
                |c, _| c.vport.sent[RdmaUnicast as usize].bytes),
            "Their bytes, without the FCS",
            RC_TRAFFIC, [K, I];
        "rx_vport_rdma_multicast_packets" = vport("received_ib_multicast.packets",
                |c, _| c.vport.received[RdmaMulticast as usize].packets),
            "A multicast RoCE packet received",
            UD_MULTICAST, [K, I];
        "rx_vport_rdma_multicast_bytes" = vport("received_ib_multicast.octets",
                |c, _| c.vport.received[RdmaMulticast as usize].bytes),
            "Their bytes, without the FCS",
            UD_MULTICAST, [K, I];
        "tx_vport_rdma_multicast_packets" = vport("transmitted_ib_multicast.packets",
                |c, _| c.vport.sent[RdmaMulticast as usize].packets),
            "A multicast RoCE packet sent",
            UD_MULTICAST, [K, I];
        "tx_vport_rdma_multicast_bytes" = vport("transmitted_ib_multicast.octets",
                |c, _| c.vport.sent[RdmaMulticast as usize].bytes),
            "Their bytes, without the FCS",
            UD_MULTICAST, [K, I];
        "vport_loopback_packets" = vport("local_loopback.packets", |c, _| c.vport.looped.packets),
            "A frame that the function sent to itself",
            LOOPBACK, [K];
        "vport_loopback_bytes" = vport("local_loopback.octets", |c, _| c.vport.looped.bytes),
            "Their bytes, without the FCS",
            LOOPBACK, [K, Inferred];
    },
};

pub(super) const PCIE: Section = Section {
    title: "PCIe",
    shown: Shown::Ethtool,
    note: "Preset these to test what watches them.",
    rows: rows! {
        "rx_pci_signal_integrity" = field(Reply::Pcie, "rx_errors", ZERO),
            "A link recovery that the card began",
            NO_PCIE_LINK, [K];
        "tx_pci_signal_integrity" = field(Reply::Pcie, "tx_errors", ZERO),
            "A link recovery that the other end began",
            NO_PCIE_LINK, [K];
        "outbound_pci_buffer_overflow" = field(Reply::Pcie, "tx_overflow_buffer_pkt", ZERO),
            "A packet dropped because the PCIe buffer was full",
            NO_PCIE_LINK, [K];
        "outbound_pci_stalled_rd" = field(Reply::Pcie, "outbound_stalled_reads", ZERO),
            "Percent of the last second that reads lacked credits",
            NO_PCIE_LINK, [K];
        "outbound_pci_stalled_wr" = field(Reply::Pcie, "outbound_stalled_writes", ZERO),
            "Percent of the last second that writes lacked credits",
            NO_PCIE_LINK, [K];
        "outbound_pci_stalled_rd_events" =
                field(Reply::Pcie, "outbound_stalled_reads_events", ZERO),
            "A second in which reads stalled over 30%",
            NO_PCIE_LINK, [K];
        "outbound_pci_stalled_wr_events" =
                field(Reply::Pcie, "outbound_stalled_writes_events", ZERO),
            "A second in which writes stalled over 30%",
            NO_PCIE_LINK, [K];
    },
};
