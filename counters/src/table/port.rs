//! The counters of the physical port that `ethtool -S` shows.

#![expect(
    clippy::indexing_slicing,
    reason = "the indices are variants and the priorities of the table"
)]

use super::Trigger::{By, Never};
use super::{DAMAGE, NO_RETRAINING, PING, PING_ALL, PING_GROUP};
use super::{Read, Section, Shown, Source, Trigger, ZERO, port_field, sum};
use crate::Counter::*;
use crate::traffic::MIN_CABLE_LEN;
use crate::{Cast, Counters, Tally};
use az::WrappingAs;
use cxemu_ifc::PortCounterGroup as Group;

const PING_SIZE: Trigger = By("`ping -s` with a size 46 bytes less");
const ON_PRIORITY: Trigger = By("Send to the other card with this VLAN priority");
const PAUSE: Trigger = By("Overfill a link that has PFC, or give `Card::receive` a pause frame");
const NO_BUFFER: Trigger =
    Never("The card takes each frame as it arrives, so its buffer never fills");
const NO_BIT_ERRORS: Trigger = Never("The link has no lanes or FEC: a frame is whole or damaged");
const NO_LENGTH_CHECK: Trigger = Never("The card does not check the 802.3 length field");
const DAMAGE_IS_CRC: Trigger = Never("A damaged frame counts as a CRC error whatever its length");
const NO_MODULE: Trigger = Never("The port has no pluggable module");

const fn ieee(name: &'static str, read: Read) -> Source {
    port_field(Group::IEEE_802_3, name, read)
}

const fn interface(name: &'static str, read: Read) -> Source {
    port_field(Group::RFC_2863, name, read)
}

const fn rmon(name: &'static str, read: Read) -> Source {
    port_field(Group::RFC_2819, name, read)
}

const fn statistic(name: &'static str, read: Read) -> Source {
    port_field(Group::PHYSICAL_STATISTICS, name, read)
}

const fn prio(name: &'static str, read: Read) -> Source {
    port_field(Group::PER_PRIORITY, name, read)
}

fn sent(counters: &Counters) -> Tally {
    Tally::sum(counters.port.sent.as_flattened())
}

fn control_frames(counters: &Counters) -> u64 {
    counters.port.pause_frames + counters.events(RxUnsupportedOpPhy)
}

/// MAC control frames have no priority, but count in the port's totals.
fn received(counters: &Counters) -> Tally {
    let mut tally = Tally::sum(counters.port.received.as_flattened());
    tally.add(control_frames(counters), control_frames(counters) * MIN_CABLE_LEN as u64);
    tally
}

fn packets(by_priority: &[[Tally; 3]], cast: Cast) -> u64 {
    Tally::sum(by_priority.iter().map(|by_cast| &by_cast[cast as usize])).packets
}

pub(super) const PHYSICAL: Section = Section {
    title: "Physical port",
    shown: Shown::Ethtool,
    note: "Frames on the cable, Ethernet and RoCE alike; loopback traffic never gets here. \
           Lengths include the header, padding and FCS.",
    rows: rows! {
        "tx_packets_phy" = ieee("a_frames_transmitted_ok", |c, _| sent(c).packets),
            "A frame sent",
            PING, [K, E];
        "rx_packets_phy" = ieee("a_frames_received_ok", |c, _| received(c).packets),
            "A good frame received, MAC control frames included",
            PING, [K, E];
        "tx_bytes_phy" = ieee("a_octets_transmitted_ok", |c, _| sent(c).bytes),
            "The bytes of frames sent",
            PING, [K, E, I];
        "rx_bytes_phy" = ieee("a_octets_received_ok", |c, _| received(c).bytes),
            "The bytes of good frames received",
            PING, [K, E];
        "tx_multicast_phy" = ieee("a_multicast_frames_xmitted_ok",
                |c, _| packets(&c.port.sent, Cast::Multicast)),
            "A multicast frame sent",
            PING_GROUP, [K];
        "rx_multicast_phy" = ieee("a_multicast_frames_received_ok",
                |c, _| packets(&c.port.received, Cast::Multicast)),
            "A multicast frame received, other than a MAC control frame",
            PING_GROUP, [K, Inferred];
        "tx_broadcast_phy" = ieee("a_broadcast_frames_xmitted_ok",
                |c, _| packets(&c.port.sent, Cast::Broadcast)),
            "A broadcast frame sent",
            PING_ALL, [K];
        "rx_broadcast_phy" = ieee("a_broadcast_frames_received_ok",
                |c, _| packets(&c.port.received, Cast::Broadcast)),
            "A broadcast frame received",
            PING_ALL, [K];
        "rx_crc_errors_phy" = ieee("a_frame_check_sequence_errors",
                |c, _| c.events(RxCrcErrorsPhy)),
            "A frame dropped for a bad FCS",
            DAMAGE, [K, E];
        "rx_symbol_err_phy" = ieee("a_symbol_error_during_carrier",
                |c, _| c.events(RxCrcErrorsPhy)),
            "A frame dropped for a coding error: every damaged frame",
            DAMAGE, [K, E];
        "rx_pcs_symbol_err_phy" = statistic("phy_symbol_errors", |c, _| c.events(RxCrcErrorsPhy)),
            "A symbol that FEC could not repair: one for each damaged frame",
            DAMAGE, [K, E];
        "rx_in_range_len_errors_phy" = ieee("a_in_range_length_errors", ZERO),
            "A frame whose length field disagrees with its size",
            NO_LENGTH_CHECK, [K];
        "rx_out_of_range_len_phy" = ieee("a_out_of_range_length_field", ZERO),
            "A frame whose length field is too large",
            NO_LENGTH_CHECK, [K];
        "rx_oversize_pkts_phy" = ieee("a_frame_too_long_errors",
                |c, _| c.events(RxOversizePktsPhy)),
            "A frame dropped for being longer than the port's MTU",
            By("Lower the MTU of the receiver alone, and send a large frame"), [K];
        "rx_undersize_pkts_phy" = rmon("ether_stats_undersize_pkts",
                |c, _| c.events(RxUndersizePktsPhy)),
            "A frame dropped for being under 64 bytes",
            By("Send an IP packet that is cut short through a back end or `--plain-nic`"), [K];
        "rx_fragments_phy" = rmon("ether_stats_fragments", ZERO),
            "A frame under 64 bytes with a bad FCS",
            DAMAGE_IS_CRC, [K];
        "rx_jabbers_phy" = rmon("ether_stats_jabbers", ZERO),
            "An overlong frame with a bad FCS",
            DAMAGE_IS_CRC, [K];
        "tx_mac_control_phy" = ieee("a_mac_control_frames_transmitted", ZERO),
            "A MAC control frame sent",
            NO_BUFFER, [K];
        "rx_mac_control_phy" = ieee("a_mac_control_frames_received",
                |c, _| control_frames(c)),
            "A MAC control frame received",
            PAUSE, [K];
        "rx_unsupported_op_phy" = ieee("a_unsupported_opcodes_received",
                |c, _| c.events(RxUnsupportedOpPhy)),
            "A MAC control frame that is no pause frame",
            By("Give one to `Card::receive`; the switch sends none"), [K];
        "tx_pause_ctrl_phy" = ieee("a_pause_mac_ctrl_frames_transmitted", ZERO),
            "A pause frame sent",
            NO_BUFFER, [K, E];
        "rx_pause_ctrl_phy" = ieee("a_pause_mac_ctrl_frames_received",
                |c, _| c.port.pause_frames),
            "A pause frame received, global or per priority",
            PAUSE, [K];
        "rx_discards_phy" = interface("if_in_discards", ZERO),
            "A frame dropped because the port's buffer was full",
            NO_BUFFER, [K];
        "tx_discards_phy" = interface("if_out_discards", |c, _| c.events(TxDiscardsPhy)),
            "A sound frame that was not sent",
            By("Send with the link down"), [K];
        "tx_errors_phy" = interface("if_out_errors", |c, _| c.events(TxErrorsPhy)),
            "A frame not sent for being longer than the port's MTU",
            By("WRITE with a path MTU above the netdev's"), [K];
        "rx_64_bytes_phy" = rmon("ether_stats_pkts64octets",
                |c, _| c.port.received_by_size[0] + control_frames(c)),
            "A good frame of that length",
            PING_SIZE, [K, E];
        "rx_65_to_127_bytes_phy" = rmon("ether_stats_pkts65to127octets",
                |c, _| c.port.received_by_size[1]),
            "A good frame of that length",
            PING_SIZE, [K, E];
        "rx_128_to_255_bytes_phy" = rmon("ether_stats_pkts128to255octets",
                |c, _| c.port.received_by_size[2]),
            "A good frame of that length",
            PING_SIZE, [K, E];
        "rx_256_to_511_bytes_phy" = rmon("ether_stats_pkts256to511octets",
                |c, _| c.port.received_by_size[3]),
            "A good frame of that length",
            PING_SIZE, [K, E];
        "rx_512_to_1023_bytes_phy" = rmon("ether_stats_pkts512to1023octets",
                |c, _| c.port.received_by_size[4]),
            "A good frame of that length",
            PING_SIZE, [K, E];
        "rx_1024_to_1518_bytes_phy" = rmon("ether_stats_pkts1024to1518octets",
                |c, _| c.port.received_by_size[5]),
            "A good frame of that length",
            PING_SIZE, [K, E];
        "rx_1519_to_2047_bytes_phy" = rmon("ether_stats_pkts1519to2047octets",
                |c, _| c.port.received_by_size[6]),
            "A good frame of that length",
            PING_SIZE, [K, E];
        "rx_2048_to_4095_bytes_phy" = rmon("ether_stats_pkts2048to4095octets",
                |c, _| c.port.received_by_size[7]),
            "A good frame of that length",
            PING_SIZE, [K, E];
        "rx_4096_to_8191_bytes_phy" = rmon("ether_stats_pkts4096to8191octets",
                |c, _| c.port.received_by_size[8]),
            "A good frame of that length",
            PING_SIZE, [K, E];
        "rx_8192_to_10239_bytes_phy" = rmon("ether_stats_pkts8192to10239octets",
                |c, _| c.port.received_by_size[9]),
            "A good frame of that length",
            PING_SIZE, [K, E];
        "link_down_events_phy" = port_field(Group::PHYSICAL_LAYER, "link_down_events",
                |c, _| c.events(LinkDownEventsPhy)),
            "The link going down",
            By("`cxemu ctl link down`"), [K];
        "total_success_recovery_phy" = port_field(Group::PHYSICAL_RECOVERY,
                "total_successful_recovery_events", ZERO),
            "A link recovery that succeeded; Linux 6.12 does not list it",
            NO_RETRAINING, [K];
        "rx_corrected_bits_phy" = statistic("phy_corrected_bits", ZERO),
            "A bit that FEC repaired: the sum of the lanes",
            NO_BIT_ERRORS, [K, E];
        "rx_err_lane_0_phy" = statistic("phy_corrected_bits_lane0", ZERO),
            "A bit error on that lane",
            NO_BIT_ERRORS, [K, E];
        "rx_err_lane_1_phy" = statistic("phy_corrected_bits_lane1", ZERO),
            "A bit error on that lane",
            NO_BIT_ERRORS, [K, E];
        "rx_err_lane_2_phy" = statistic("phy_corrected_bits_lane2", ZERO),
            "A bit error on that lane",
            NO_BIT_ERRORS, [K, E];
        "rx_err_lane_3_phy" = statistic("phy_corrected_bits_lane3", ZERO),
            "A bit error on that lane",
            NO_BIT_ERRORS, [K, E];
        "rx_buffer_passed_thres_phy" = port_field(Group::ETHERNET_EXTENDED,
                "rx_buffer_almost_full", ZERO),
            "The port's buffer passing 85%",
            NO_BUFFER, [K];
    },
};

pub(super) const PRIORITY: Section = Section {
    title: "Priorities",
    shown: Shown::Ethtool,
    note: "N runs from 0 to 7. The driver lists a priority's pause counters while PFC is on for \
           it, and the `global` ones, which are priority 0's under another name, while global \
           pause is on.",
    rows: rows! {
        "rx_prioN_packets" = prio("rx_frames",
                |c, n| Tally::sum(&c.port.received[n]).packets),
            "A good frame received, other than a MAC control frame",
            ON_PRIORITY, [K, E];
        "rx_prioN_bytes" = prio("rx_octets",
                |c, n| Tally::sum(&c.port.received[n]).bytes),
            "Their bytes, with the FCS",
            ON_PRIORITY, [K, I];
        "tx_prioN_packets" = prio("tx_frames",
                |c, n| Tally::sum(&c.port.sent[n]).packets),
            "A frame sent; CNPs travel on priority 6",
            ON_PRIORITY, [K, E, I];
        "tx_prioN_bytes" = prio("tx_octets",
                |c, n| Tally::sum(&c.port.sent[n]).bytes),
            "Their bytes, with the FCS",
            ON_PRIORITY, [K, I];
        "rx_prioN_discards" = prio("rx_discards", ZERO),
            "A frame dropped because the port's buffer was full",
            NO_BUFFER, [K];
        "rx_prioN_buf_discard" = port_field(Group::PER_TRAFFIC_CLASS, "no_buffer_discard_uc", ZERO),
            "A frame dropped because the host's buffer was full",
            NO_BUFFER, [K];
        "rx_prioN_cong_discard" = port_field(Group::PER_TRAFFIC_CLASS_CONGESTION,
                "wred_discard", ZERO),
            "A frame dropped early as the host's buffer filled",
            NO_BUFFER, [K];
        "rx_prioN_marked" = port_field(Group::PER_TRAFFIC_CLASS_CONGESTION, "ecn_marked_tc", ZERO),
            "A frame that the card marked as the host's buffer filled",
            NO_BUFFER, [K];
        "rx_prioN_pause" = prio("rx_pause", |c, n| c.port.pauses[n].frames),
            "A pause frame received for it",
            PAUSE, [K];
        "rx_prioN_pause_duration" = prio("rx_pause_duration",
                |c, n| c.port.pauses[n].duration.as_micros().wrapping_as::<u64>()),
            "A microsecond for which it was paused",
            PAUSE, [K];
        "rx_prioN_pause_transition" = prio("rx_pause_transition",
                |c, n| c.port.pauses[n].resumptions),
            "A change from paused to sending",
            PAUSE, [K];
        "tx_prioN_pause" = prio("tx_pause", ZERO),
            "A pause frame sent for it",
            NO_BUFFER, [K];
        "tx_prioN_pause_duration" = prio("tx_pause_duration", ZERO),
            "A microsecond for which the card paused its partner",
            NO_BUFFER, [K];
        "rx_global_pause" = sum(&["rx_prio0_pause"]),
            "A pause frame received",
            PAUSE, [K];
        "rx_global_pause_duration" = sum(&["rx_prio0_pause_duration"]),
            "A microsecond for which the port was paused",
            PAUSE, [K];
        "rx_global_pause_transition" = sum(&["rx_prio0_pause_transition"]),
            "A change from paused to sending",
            PAUSE, [K];
        "tx_global_pause" = sum(&["tx_prio0_pause"]),
            "A pause frame sent",
            NO_BUFFER, [K];
        "tx_global_pause_duration" = sum(&["tx_prio0_pause_duration"]),
            "A microsecond for which the card paused its partner",
            NO_BUFFER, [K];
        "tx_pause_storm_warning_events" = prio("device_stall_minor_watermark_cnt", ZERO),
            "The card pausing its partner for a long time",
            NO_BUFFER, [K];
        "tx_pause_storm_error_events" = prio("device_stall_critical_watermark_cnt", ZERO),
            "The card pausing for so long that it gave up",
            NO_BUFFER, [K];
    },
};

pub(super) const MODULE: Section = Section {
    title: "Module",
    shown: Shown::Ethtool,
    note: "The driver counts these from the card's module events.",
    rows: rows! {
        "module_unplug" = Source::Driver,
            "The module being pulled out",
            NO_MODULE, [K];
        "module_bus_stuck" = Source::Driver,
            "The module's I2C bus sticking",
            NO_MODULE, [K];
        "module_high_temp" = Source::Driver,
            "The module overheating",
            NO_MODULE, [K];
        "module_bad_shorted" = Source::Driver,
            "A bad or shorted cable",
            NO_MODULE, [K];
    },
};
