//! The commands that allocate and read counters.

use crate::layout::layouts;
use crate::{CounterSetId, FlowCounterId, VportNumber};

layouts! {
    AllocQCounterIn = mlx5_ifc_alloc_q_counter_in_bits[0x80] {}

    AllocQCounterOut = mlx5_ifc_alloc_q_counter_out_bits[0x80] {
        counter_set_id: CounterSetId = 0x58, 8;
    }

    DeallocQCounterIn = mlx5_ifc_dealloc_q_counter_in_bits[0x80] {
        counter_set_id: CounterSetId = 0x58, 8;
    }

    QueryQCounterIn = mlx5_ifc_query_q_counter_in_bits[0x100] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
        clear: bool = 0xc0, 1;
        aggregate: bool = 0xc1, 1;
        counter_set_id: CounterSetId = 0xf8, 8;
    }

    QueryQCounterOut = mlx5_ifc_query_q_counter_out_bits[0x800] {
        rx_write_requests: u32 = 0x80, 32;
        rx_read_requests: u32 = 0xc0, 32;
        rx_atomic_requests: u32 = 0x100, 32;
        rx_dct_connect: u32 = 0x140, 32;
        out_of_buffer: u32 = 0x180, 32;
        out_of_sequence: u32 = 0x1c0, 32;
        duplicate_request: u32 = 0x200, 32;
        rnr_nak_retry_err: u32 = 0x240, 32;
        packet_seq_err: u32 = 0x280, 32;
        implied_nak_seq_err: u32 = 0x2c0, 32;
        local_ack_timeout_err: u32 = 0x300, 32;
        req_rnr_retries_exceeded: u32 = 0x380, 32;
        resp_local_length_error: u32 = 0x3c0, 32;
        resp_cqe_error: u32 = 0x480, 32;
        req_cqe_error: u32 = 0x4a0, 32;
        req_remote_invalid_request: u32 = 0x500, 32;
        req_remote_access_errors: u32 = 0x540, 32;
        resp_remote_access_errors: u32 = 0x560, 32;
        req_transport_retries_exceeded: u32 = 0x5a0, 32;
        resp_cqe_flush_error: u32 = 0x5e0, 32;
        req_cqe_flush_error: u32 = 0x600, 32;
        roce_adp_retrans: u32 = 0x640, 32;
        roce_adp_retrans_to: u32 = 0x660, 32;
        roce_slow_restart: u32 = 0x680, 32;
        roce_slow_restart_cnps: u32 = 0x6a0, 32;
        roce_slow_restart_trans: u32 = 0x6c0, 32;
    }

    TrafficCounter = mlx5_ifc_traffic_counter_bits[0x80] {
        packets: u64 = 0x0, 64;
        octets: u64 = 0x40, 64;
    }

    QueryVportCounterIn = mlx5_ifc_query_vport_counter_in_bits[0x100] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
        clear: bool = 0xc0, 1;
    }

    QueryVportCounterOut = mlx5_ifc_query_vport_counter_out_bits[0x1080] {
        received_ib_unicast: TrafficCounter = 0x180, 128;
        transmitted_ib_unicast: TrafficCounter = 0x200, 128;
        received_ib_multicast: TrafficCounter = 0x280, 128;
        transmitted_ib_multicast: TrafficCounter = 0x300, 128;
        received_eth_broadcast: TrafficCounter = 0x380, 128;
        transmitted_eth_broadcast: TrafficCounter = 0x400, 128;
        received_eth_unicast: TrafficCounter = 0x480, 128;
        transmitted_eth_unicast: TrafficCounter = 0x500, 128;
        received_eth_multicast: TrafficCounter = 0x580, 128;
        transmitted_eth_multicast: TrafficCounter = 0x600, 128;
        local_loopback: TrafficCounter = 0x680, 128;
    }

    VnicDiagnosticStatistics = mlx5_ifc_vnic_diagnostic_statistics_bits[0x1000] {
        nic_receive_steering_discard: u64 = 0x80, 64;
        internal_rq_out_of_buffer: u32 = 0x1e0, 32;
        eth_wqe_too_small: u32 = 0x220, 32;
    }

    QueryVnicEnvIn = mlx5_ifc_query_vnic_env_in_bits[0x80] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
    }

    QueryVnicEnvOut = mlx5_ifc_query_vnic_env_out_bits[0x1080] {
        vport_env: VnicDiagnosticStatistics = 0x80, 0x1000;
    }

    QueryCongStatisticsIn = mlx5_ifc_query_cong_statistics_in_bits[0x80] {
        clear: bool = 0x40, 1;
    }

    QueryCongStatisticsOut = mlx5_ifc_query_cong_statistics_out_bits[0x880] {
        rp_cnp_ignored_high: u32 = 0xc0, 32;
        rp_cnp_ignored_low: u32 = 0xe0, 32;
        rp_cnp_handled_high: u32 = 0x100, 32;
        rp_cnp_handled_low: u32 = 0x120, 32;
        np_ecn_marked_roce_packets_high: u32 = 0x2a0, 32;
        np_ecn_marked_roce_packets_low: u32 = 0x2c0, 32;
        np_cnp_sent_high: u32 = 0x2e0, 32;
        np_cnp_sent_low: u32 = 0x300, 32;
    }

    AllocFlowCounterIn = mlx5_ifc_alloc_flow_counter_in_bits[0x80] {
        flow_counter_bulk_log_size: u8 = 0x73, 5;
        flow_counter_bulk: u8 = 0x78, 8;
    }

    AllocFlowCounterOut = mlx5_ifc_alloc_flow_counter_out_bits[0x80] {
        flow_counter_id: FlowCounterId = 0x40, 32;
    }

    DeallocFlowCounterIn = mlx5_ifc_dealloc_flow_counter_in_bits[0x80] {
        flow_counter_id: FlowCounterId = 0x40, 32;
    }

    QueryFlowCounterIn = mlx5_ifc_query_flow_counter_in_bits[0x100] {
        clear: bool = 0xc0, 1;
        num_of_counters: u16 = 0xd0, 16;
        flow_counter_id: FlowCounterId = 0xe0, 32;
    }

    QueryFlowCounterOut = mlx5_ifc_query_flow_counter_out_bits[0x80] {}
}
