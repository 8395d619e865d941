//! The counters of the RDMA device.

use super::Trigger::{By, Never};
use super::{DAMAGE, NO_RETRAINING, UD_MULTICAST};
use super::{Read, Section, Shown, Source, Trigger, ZERO, field, port_field, sum};
use crate::Counter::*;
use crate::QCounter::{self, *};
use crate::{Reply, SetRole};
use cxemu_ifc::PortCounterGroup as Group;

const SILENT_PEER: Trigger = By("Drop every packet of an RC QP");
const NO_RECEIVE: Trigger = By("SEND to a QP with no receive posted");
const LOST_PACKET: Trigger = By("Drop a middle packet of a WRITE");
const ECN_MARK: Trigger = By("Mark RC packets with `do=ecn`");
const RDMA_TRAFFIC: Trigger = By("Any RDMA traffic");
const INFINIBAND_ONLY: Trigger = Never("An Ethernet link has no such condition");
const NO_SLOW_RESTART: Trigger = Never("Real cards left it at 0 in every trial");

const fn q(counter: QCounter, field: &'static str) -> Source {
    Source::Set { counter, field, role: SetRole::Rdma }
}

const fn pma(name: &'static str, read: Read) -> Source {
    port_field(Group::INFINIBAND_PORT, name, read)
}

const fn words(terms: &'static [&'static str]) -> Source {
    Source::Sum { terms, divisor: 4 }
}

pub(super) const Q_COUNTERS: Section = Section {
    title: "Q counters",
    shown: Shown::HwCounters,
    note: "Each QP counts into one set. The value shown is the default set, plus the bound \
           sets, plus the last values of sets already freed, so it can pass 2^32 although each \
           set wraps there. Requests are counted at the responder, and NAKs and timeouts at the \
           requester.",
    rows: rows! {
        "rx_write_requests" = q(RxWriteRequests, "rx_write_requests"),
            "A WRITE message, even one refused for its key or address, but not by the QP",
            By("`ib_write_bw`"), [V, F, I];
        "rx_read_requests" = q(RxReadRequests, "rx_read_requests"),
            "A READ request",
            By("`ib_read_bw`"), [V, F];
        "rx_atomic_requests" = q(RxAtomicRequests, "rx_atomic_requests"),
            "An atomic request",
            By("`ib_atomic_bw`"), [V];
        "rx_dct_connect" = q(RxDctConnect, "rx_dct_connect"),
            "A connection that a DC target accepts. An initiator connects whenever it has been idle or changes its target",
            By("`ib_write_bw -c DC`"), [V];
        "out_of_buffer" = q(OutOfBuffer, "out_of_buffer"),
            "A packet dropped, or answered with an RNR NAK, for want of a receive WQE",
            NO_RECEIVE, [V, F];
        "out_of_sequence" = q(OutOfSequence, "out_of_sequence"),
            "A sequence NAK sent: one for a gap, however many packets follow it",
            LOST_PACKET, [L, I];
        "duplicate_request" = q(DuplicateRequest, "duplicate_request"),
            "A request that was already executed",
            By("Drop the ACK of a WRITE"), [V, L];
        "rnr_nak_retry_err" = q(RnrNakRetryErr, "rnr_nak_retry_err"),
            "An RNR NAK received, the one that exhausts the retries included",
            NO_RECEIVE, [F, T];
        "packet_seq_err" = q(PacketSeqErr, "packet_seq_err"),
            "A sequence NAK received",
            LOST_PACKET, [V, L];
        "implied_nak_seq_err" = q(ImpliedNakSeqErr, "implied_nak_seq_err"),
            "A response that skips a READ response still awaited",
            By("Drop a middle packet of a READ response"), [V, L];
        "local_ack_timeout_err" = q(LocalAckTimeoutErr, "local_ack_timeout_err"),
            "An expiry of the ACK timer, the fatal one included; not an early retransmission",
            SILENT_PEER, [T];
        "resp_local_length_error" = q(RespLocalLengthError, "resp_local_length_error"),
            "A message longer than its receive WQE",
            By("SEND more than the posted receive holds"), [V];
        "resp_cqe_error" = q(RespCqeError, "resp_cqe_error"),
            "A receive CQE with any error, flushes included",
            By("Move a QP with posted receives to the error state"), [V];
        "req_cqe_error" = q(ReqCqeError, "req_cqe_error"),
            "A send CQE with any error, flushes included",
            By("Post a send with a bad lkey"), [F, Inferred];
        "req_remote_invalid_request" = q(ReqRemoteInvalidRequest, "req_remote_invalid_request"),
            "An invalid-request NAK received",
            By("WRITE to a QP that does not allow remote writes"), [V, F];
        "req_remote_access_errors" = q(ReqRemoteAccessErrors, "req_remote_access_errors"),
            "A remote-access NAK received",
            By("WRITE with a bad rkey"), [V, F];
        "resp_remote_access_errors" = q(RespRemoteAccessErrors, "resp_remote_access_errors"),
            "An access error at the responder; a real card did not count refused WRITEs",
            By("READ with a bad rkey"), [V, F, Inferred];
        "resp_cqe_flush_error" = q(RespCqeFlushError, "resp_cqe_flush_error"),
            "A flushed receive CQE",
            By("Move a QP with posted receives to the error state"), [V];
        "req_cqe_flush_error" = q(ReqCqeFlushError, "req_cqe_flush_error"),
            "A flushed send CQE, except the first after software moves the QP to error",
            By("Post a send behind one that fails"), [F];
        "req_transport_retries_exceeded" =
                q(ReqTransportRetriesExceeded, "req_transport_retries_exceeded"),
            "A WQE failed because its retries ran out",
            SILENT_PEER, [F];
        "req_rnr_retries_exceeded" = q(ReqRnrRetriesExceeded, "req_rnr_retries_exceeded"),
            "A WQE failed because its RNR retries ran out",
            By("SEND to a QP with no receive posted, with `rnr_retry` below 7"), [F];
        "roce_adp_retrans" = q(RoceAdpRetrans, "roce_adp_retrans"),
            "An early retransmission, ahead of the ACK timer",
            SILENT_PEER, [V, T];
        "roce_adp_retrans_to" = q(RoceAdpRetransTo, "roce_adp_retrans_to"),
            "A timeout reached through early retransmissions",
            Never("Real cards leave it at 0 with a silent peer; its cause is not known"), [V, T];
        "roce_slow_restart" = q(RoceSlowRestart, "roce_slow_restart"),
            "A use of slow restart",
            NO_SLOW_RESTART, [V, F, T, I];
        "roce_slow_restart_cnps" = q(RoceSlowRestartCnps, "roce_slow_restart_cnps"),
            "A CNP made inside the card, one for each retransmission by a timer",
            SILENT_PEER, [T, I];
        "roce_slow_restart_trans" = q(RoceSlowRestartTrans, "roce_slow_restart_trans"),
            "An entry into the slow restart state",
            NO_SLOW_RESTART, [V, T, I];
    },
};

pub(super) const CONGESTION: Section = Section {
    title: "Congestion and ICRC",
    shown: Shown::HwCounters,
    note: "These cover the whole function, whatever set a QP is bound to.",
    rows: rows! {
        "rp_cnp_ignored" = field(Reply::Congestion, "rp_cnp_ignored",
                |c, _| c.events(RpCnpIgnored)),
            "A CNP that is not acted on",
            By("Delay a CNP until its QP has failed or gone"), [V, Inferred];
        "rp_cnp_handled" = field(Reply::Congestion, "rp_cnp_handled",
                |c, _| c.events(RpCnpHandled)),
            "A CNP that lowers a QP's rate, those of `roce_slow_restart_cnps` included",
            ECN_MARK, [V, T];
        "np_ecn_marked_roce_packets" = field(Reply::Congestion, "np_ecn_marked_roce_packets",
                |c, _| c.events(NpEcnMarkedRocePackets)),
            "A RoCE packet that arrives with both ECN bits set",
            ECN_MARK, [V, L];
        "np_cnp_sent" = field(Reply::Congestion, "np_cnp_sent",
                |c, _| c.events(NpCnpSent)),
            "A CNP sent",
            ECN_MARK, [L, I];
        "rx_icrc_encapsulated" = port_field(Group::ETHERNET_EXTENDED, "rx_icrc_encapsulated",
                |c, _| c.events(RxIcrcEncapsulated)),
            "A RoCE packet with a bad ICRC",
            By("`packet do=corrupt`, or send such a frame from a raw socket or a back end"), [V, L];
    },
};

pub(super) const OPTIONAL: Section = Section {
    title: "Optional counters",
    shown: Shown::Optional,
    note: "Enable them with `rdma statistic set link mlx5_0/1 optional-counters NAME,…`. The \
           `rdma_*` names need Linux 6.15. The driver's rules form a chain that ends at the \
           first hit, so an enabled `cc_*` counter hides its packets from the `rdma_*` ones.",
    rows: rows! {
        "cc_rx_ce_pkts" = Source::Flow,
            "A RoCE packet received with both ECN bits set",
            ECN_MARK, [K];
        "cc_rx_cnp_pkts" = Source::Flow,
            "A CNP received",
            ECN_MARK, [K];
        "cc_tx_cnp_pkts" = Source::Flow,
            "A CNP sent",
            ECN_MARK, [K];
        "rdma_tx_packets" = Source::Flow,
            "A RoCE packet sent",
            RDMA_TRAFFIC, [K];
        "rdma_tx_bytes" = Source::Flow,
            "Their bytes, without the FCS",
            RDMA_TRAFFIC, [K, Inferred];
        "rdma_rx_packets" = Source::Flow,
            "A RoCE packet received",
            RDMA_TRAFFIC, [K];
        "rdma_rx_bytes" = Source::Flow,
            "Their bytes, without the FCS",
            RDMA_TRAFFIC, [K, Inferred];
    },
};

pub(super) const PORT: Section = Section {
    title: "RDMA port",
    shown: Shown::PortCounters,
    note: "The traffic counters are the vport's RDMA counters, so they include loopback traffic \
           and no plain Ethernet. The error counters stop at their maximum, as InfiniBand \
           specifies; whether a real Ethernet port's do so is not established.",
    rows: rows! {
        "port_xmit_data" = words(&["tx_vport_rdma_unicast_bytes", "tx_vport_rdma_multicast_bytes"]),
            "RDMA bytes sent, divided by 4",
            RDMA_TRAFFIC, [K, I];
        "port_rcv_data" = words(&["rx_vport_rdma_unicast_bytes", "rx_vport_rdma_multicast_bytes"]),
            "RDMA bytes received, divided by 4",
            RDMA_TRAFFIC, [K, I];
        "port_xmit_packets" =
                sum(&["tx_vport_rdma_unicast_packets", "tx_vport_rdma_multicast_packets"]),
            "A RoCE packet sent, with ACKs, CNPs and retransmissions",
            RDMA_TRAFFIC, [K];
        "port_rcv_packets" =
                sum(&["rx_vport_rdma_unicast_packets", "rx_vport_rdma_multicast_packets"]),
            "A RoCE packet received",
            RDMA_TRAFFIC, [K];
        "unicast_xmit_packets" = sum(&["tx_vport_rdma_unicast_packets"]),
            "A unicast RoCE packet sent",
            RDMA_TRAFFIC, [K];
        "unicast_rcv_packets" = sum(&["rx_vport_rdma_unicast_packets"]),
            "A unicast RoCE packet received",
            RDMA_TRAFFIC, [K];
        "multicast_xmit_packets" = sum(&["tx_vport_rdma_multicast_packets"]),
            "A multicast RoCE packet sent",
            UD_MULTICAST, [K];
        "multicast_rcv_packets" = sum(&["rx_vport_rdma_multicast_packets"]),
            "A multicast RoCE packet received",
            UD_MULTICAST, [K];
        "symbol_error" = pma("symbol_error_counter", |c, _| c.events(RxCrcErrorsPhy)),
            "A coding error on a lane: one for each damaged frame",
            DAMAGE, [V, Inferred];
        "link_error_recovery" = pma("link_error_recovery_counter", ZERO),
            "A link recovery that succeeded",
            NO_RETRAINING, [V];
        "link_downed" = pma("link_downed_counter", |c, _| c.events(LinkDownEventsPhy)),
            "The link going down",
            By("`cxemu ctl link down`"), [V, Inferred];
        "port_rcv_errors" = pma("port_rcv_errors", |c, _| {
                c.events(RxCrcErrorsPhy) + c.events(RxOversizePktsPhy)
                    + c.events(RxUndersizePktsPhy)
            }),
            "A frame received damaged, too long or too short",
            DAMAGE, [V, Inferred];
        "port_rcv_remote_physical_errors" = pma("port_rcv_remote_physical_errors", ZERO),
            "A packet that an earlier hop marked as bad",
            INFINIBAND_ONLY, [V];
        "port_rcv_switch_relay_errors" = pma("port_rcv_switch_relay_errors", ZERO),
            "A packet that a switch port could not forward",
            INFINIBAND_ONLY, [V];
        "port_xmit_discards" = pma("port_xmit_discards", |c, _| c.events(TxDiscardsPhy)),
            "A frame not sent because the link was down",
            By("Send with the link down"), [V, Inferred];
        "port_xmit_constraint_errors" = pma("port_xmit_constraint_errors", ZERO),
            "A packet that partition filtering kept from leaving",
            INFINIBAND_ONLY, [V];
        "port_rcv_constraint_errors" = pma("port_rcv_constraint_errors", ZERO),
            "A packet that partition filtering kept out",
            INFINIBAND_ONLY, [V];
        "local_link_integrity_errors" = pma("local_link_integrity_errors", ZERO),
            "Physical errors passing their threshold",
            INFINIBAND_ONLY, [V];
        "excessive_buffer_overrun_errors" = pma("excessive_buffer_overrun_errors", ZERO),
            "Buffer overruns passing their threshold",
            INFINIBAND_ONLY, [V];
        "VL15_dropped" = pma("vl_15_dropped", ZERO),
            "A subnet management packet dropped",
            INFINIBAND_ONLY, [V];
        "port_xmit_wait" = pma("port_xmit_wait", ZERO),
            "A tick with data waiting and no link credits",
            INFINIBAND_ONLY, [V];
    },
};
