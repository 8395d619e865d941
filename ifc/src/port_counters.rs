//! The registers that hold the port's and the PCIe link's counters.

use crate::layout::{codes, layouts};

codes! {
    /// A group of counters in `PPCNT`.
    PortCounterGroup(u8) {
        IEEE_802_3 = 0x0,
        RFC_2863 = 0x1,
        RFC_2819 = 0x2,
        ETHERNET_EXTENDED = 0x5,
        PER_PRIORITY = 0x10,
        PER_TRAFFIC_CLASS = 0x11,
        PHYSICAL_LAYER = 0x12,
        PER_TRAFFIC_CLASS_CONGESTION = 0x13,
        PHYSICAL_STATISTICS = 0x16,
        PHYSICAL_RECOVERY = 0x1a,
        INFINIBAND_PORT = 0x20,
    }
}

layouts! {
    PpcntReg = mlx5_ifc_ppcnt_reg_bits[0x800] {
        local_port: u8 = 0x8, 8;
        pnat: u8 = 0x10, 2;
        grp: PortCounterGroup = 0x1a, 6;
        clr: bool = 0x20, 1;
        prio_tc: u8 = 0x3b, 5;
        counter_set: [u8; 248] = 0x40, 0x7c0;
    }

    MpcntReg = mlx5_ifc_mpcnt_reg_bits[0x800] {
        pcie_index: u8 = 0x8, 8;
        grp: u8 = 0x1a, 6;
        clr: bool = 0x20, 1;
        counter_set: [u8; 248] = 0x40, 0x7c0;
    }

    Eth8023CntrsGrpDataLayout = mlx5_ifc_eth_802_3_cntrs_grp_data_layout_bits[0x7c0] {
        a_frames_transmitted_ok_high: u32 = 0x0, 32;
        a_frames_transmitted_ok_low: u32 = 0x20, 32;
        a_frames_received_ok_high: u32 = 0x40, 32;
        a_frames_received_ok_low: u32 = 0x60, 32;
        a_frame_check_sequence_errors_high: u32 = 0x80, 32;
        a_frame_check_sequence_errors_low: u32 = 0xa0, 32;
        a_octets_transmitted_ok_high: u32 = 0x100, 32;
        a_octets_transmitted_ok_low: u32 = 0x120, 32;
        a_octets_received_ok_high: u32 = 0x140, 32;
        a_octets_received_ok_low: u32 = 0x160, 32;
        a_multicast_frames_xmitted_ok_high: u32 = 0x180, 32;
        a_multicast_frames_xmitted_ok_low: u32 = 0x1a0, 32;
        a_broadcast_frames_xmitted_ok_high: u32 = 0x1c0, 32;
        a_broadcast_frames_xmitted_ok_low: u32 = 0x1e0, 32;
        a_multicast_frames_received_ok_high: u32 = 0x200, 32;
        a_multicast_frames_received_ok_low: u32 = 0x220, 32;
        a_broadcast_frames_received_ok_high: u32 = 0x240, 32;
        a_broadcast_frames_received_ok_low: u32 = 0x260, 32;
        a_in_range_length_errors_high: u32 = 0x280, 32;
        a_in_range_length_errors_low: u32 = 0x2a0, 32;
        a_out_of_range_length_field_high: u32 = 0x2c0, 32;
        a_out_of_range_length_field_low: u32 = 0x2e0, 32;
        a_frame_too_long_errors_high: u32 = 0x300, 32;
        a_frame_too_long_errors_low: u32 = 0x320, 32;
        a_symbol_error_during_carrier_high: u32 = 0x340, 32;
        a_symbol_error_during_carrier_low: u32 = 0x360, 32;
        a_mac_control_frames_transmitted_high: u32 = 0x380, 32;
        a_mac_control_frames_transmitted_low: u32 = 0x3a0, 32;
        a_mac_control_frames_received_high: u32 = 0x3c0, 32;
        a_mac_control_frames_received_low: u32 = 0x3e0, 32;
        a_unsupported_opcodes_received_high: u32 = 0x400, 32;
        a_unsupported_opcodes_received_low: u32 = 0x420, 32;
        a_pause_mac_ctrl_frames_received_high: u32 = 0x440, 32;
        a_pause_mac_ctrl_frames_received_low: u32 = 0x460, 32;
        a_pause_mac_ctrl_frames_transmitted_high: u32 = 0x480, 32;
        a_pause_mac_ctrl_frames_transmitted_low: u32 = 0x4a0, 32;
    }

    Eth2863CntrsGrpDataLayout = mlx5_ifc_eth_2863_cntrs_grp_data_layout_bits[0x7c0] {
        if_in_discards_high: u32 = 0x80, 32;
        if_in_discards_low: u32 = 0xa0, 32;
        if_out_discards_high: u32 = 0x1c0, 32;
        if_out_discards_low: u32 = 0x1e0, 32;
        if_out_errors_high: u32 = 0x200, 32;
        if_out_errors_low: u32 = 0x220, 32;
    }

    Eth2819CntrsGrpDataLayout = mlx5_ifc_eth_2819_cntrs_grp_data_layout_bits[0x7c0] {
        ether_stats_undersize_pkts_high: u32 = 0x180, 32;
        ether_stats_undersize_pkts_low: u32 = 0x1a0, 32;
        ether_stats_fragments_high: u32 = 0x200, 32;
        ether_stats_fragments_low: u32 = 0x220, 32;
        ether_stats_jabbers_high: u32 = 0x240, 32;
        ether_stats_jabbers_low: u32 = 0x260, 32;
        ether_stats_pkts64octets_high: u32 = 0x2c0, 32;
        ether_stats_pkts64octets_low: u32 = 0x2e0, 32;
        ether_stats_pkts65to127octets_high: u32 = 0x300, 32;
        ether_stats_pkts65to127octets_low: u32 = 0x320, 32;
        ether_stats_pkts128to255octets_high: u32 = 0x340, 32;
        ether_stats_pkts128to255octets_low: u32 = 0x360, 32;
        ether_stats_pkts256to511octets_high: u32 = 0x380, 32;
        ether_stats_pkts256to511octets_low: u32 = 0x3a0, 32;
        ether_stats_pkts512to1023octets_high: u32 = 0x3c0, 32;
        ether_stats_pkts512to1023octets_low: u32 = 0x3e0, 32;
        ether_stats_pkts1024to1518octets_high: u32 = 0x400, 32;
        ether_stats_pkts1024to1518octets_low: u32 = 0x420, 32;
        ether_stats_pkts1519to2047octets_high: u32 = 0x440, 32;
        ether_stats_pkts1519to2047octets_low: u32 = 0x460, 32;
        ether_stats_pkts2048to4095octets_high: u32 = 0x480, 32;
        ether_stats_pkts2048to4095octets_low: u32 = 0x4a0, 32;
        ether_stats_pkts4096to8191octets_high: u32 = 0x4c0, 32;
        ether_stats_pkts4096to8191octets_low: u32 = 0x4e0, 32;
        ether_stats_pkts8192to10239octets_high: u32 = 0x500, 32;
        ether_stats_pkts8192to10239octets_low: u32 = 0x520, 32;
    }

    EthExtendedCntrsGrpDataLayout = mlx5_ifc_eth_extended_cntrs_grp_data_layout_bits[0x7c0] {
        rx_buffer_almost_full_high: u32 = 0x140, 32;
        rx_buffer_almost_full_low: u32 = 0x160, 32;
        rx_icrc_encapsulated_high: u32 = 0x1c0, 32;
        rx_icrc_encapsulated_low: u32 = 0x1e0, 32;
    }

    EthPerPrioGrpDataLayout = mlx5_ifc_eth_per_prio_grp_data_layout_bits[0x7c0] {
        rx_octets_high: u32 = 0x0, 32;
        rx_octets_low: u32 = 0x20, 32;
        rx_frames_high: u32 = 0x100, 32;
        rx_frames_low: u32 = 0x120, 32;
        tx_octets_high: u32 = 0x140, 32;
        tx_octets_low: u32 = 0x160, 32;
        tx_frames_high: u32 = 0x240, 32;
        tx_frames_low: u32 = 0x260, 32;
        rx_pause_high: u32 = 0x280, 32;
        rx_pause_low: u32 = 0x2a0, 32;
        rx_pause_duration_high: u32 = 0x2c0, 32;
        rx_pause_duration_low: u32 = 0x2e0, 32;
        tx_pause_high: u32 = 0x300, 32;
        tx_pause_low: u32 = 0x320, 32;
        tx_pause_duration_high: u32 = 0x340, 32;
        tx_pause_duration_low: u32 = 0x360, 32;
        rx_pause_transition_high: u32 = 0x380, 32;
        rx_pause_transition_low: u32 = 0x3a0, 32;
        rx_discards_high: u32 = 0x3c0, 32;
        rx_discards_low: u32 = 0x3e0, 32;
        device_stall_minor_watermark_cnt_high: u32 = 0x400, 32;
        device_stall_minor_watermark_cnt_low: u32 = 0x420, 32;
        device_stall_critical_watermark_cnt_high: u32 = 0x440, 32;
        device_stall_critical_watermark_cnt_low: u32 = 0x460, 32;
    }

    EthPerTcPrioGrpDataLayout = mlx5_ifc_eth_per_tc_prio_grp_data_layout_bits[0x7c0] {
        no_buffer_discard_uc_high: u32 = 0x40, 32;
        no_buffer_discard_uc_low: u32 = 0x60, 32;
    }

    EthPerTcCongestPrioGrpDataLayout = mlx5_ifc_eth_per_tc_congest_prio_grp_data_layout_bits[0x7c0] {
        wred_discard_high: u32 = 0x0, 32;
        wred_discard_low: u32 = 0x20, 32;
        ecn_marked_tc_high: u32 = 0x40, 32;
        ecn_marked_tc_low: u32 = 0x60, 32;
    }

    PhysLayerCntrs = mlx5_ifc_phys_layer_cntrs_bits[0x7c0] {
        link_down_events: u32 = 0x600, 32;
    }

    PhysLayerStatisticalCntrs = mlx5_ifc_phys_layer_statistical_cntrs_bits[0x7c0] {
        phy_symbol_errors_high: u32 = 0x80, 32;
        phy_symbol_errors_low: u32 = 0xa0, 32;
        phy_corrected_bits_high: u32 = 0xc0, 32;
        phy_corrected_bits_low: u32 = 0xe0, 32;
        phy_corrected_bits_lane0_high: u32 = 0x100, 32;
        phy_corrected_bits_lane0_low: u32 = 0x120, 32;
        phy_corrected_bits_lane1_high: u32 = 0x140, 32;
        phy_corrected_bits_lane1_low: u32 = 0x160, 32;
        phy_corrected_bits_lane2_high: u32 = 0x180, 32;
        phy_corrected_bits_lane2_low: u32 = 0x1a0, 32;
        phy_corrected_bits_lane3_high: u32 = 0x1c0, 32;
        phy_corrected_bits_lane3_low: u32 = 0x1e0, 32;
    }

    PhysLayerRecoveryCntrs = mlx5_ifc_phys_layer_recovery_cntrs_bits[0x7c0] {
        total_successful_recovery_events: u32 = 0x0, 32;
    }

    IbPortCntrsGrpDataLayout = mlx5_ifc_ib_port_cntrs_grp_data_layout_bits[0x140] {
        symbol_error_counter: u16 = 0x0, 16;
        link_error_recovery_counter: u8 = 0x10, 8;
        link_downed_counter: u8 = 0x18, 8;
        port_rcv_errors: u16 = 0x20, 16;
        port_rcv_remote_physical_errors: u16 = 0x30, 16;
        port_rcv_switch_relay_errors: u16 = 0x40, 16;
        port_xmit_discards: u16 = 0x50, 16;
        port_xmit_constraint_errors: u8 = 0x60, 8;
        port_rcv_constraint_errors: u8 = 0x68, 8;
        local_link_integrity_errors in "link_overrun_errors": u8 = 0x78, 4;
        excessive_buffer_overrun_errors in "link_overrun_errors": u8 = 0x7c, 4;
        vl_15_dropped: u16 = 0x90, 16;
        port_xmit_wait: u32 = 0x120, 32;
    }

    PciePerfCntrsGrpDataLayout = mlx5_ifc_pcie_perf_cntrs_grp_data_layout_bits[0x7c0] {
        rx_errors: u32 = 0x40, 32;
        tx_errors: u32 = 0x60, 32;
        tx_overflow_buffer_pkt_high: u32 = 0x140, 32;
        tx_overflow_buffer_pkt_low: u32 = 0x160, 32;
        outbound_stalled_reads: u32 = 0x180, 32;
        outbound_stalled_writes: u32 = 0x1a0, 32;
        outbound_stalled_reads_events: u32 = 0x1c0, 32;
        outbound_stalled_writes_events: u32 = 0x1e0, 32;
    }

    McamEnhancedFeatures = mlx5_ifc_mcam_enhanced_features_bits[0x80] {
        pcie_outbound_stalled: bool = 0x7b, 1;
        tx_overflow_buffer_pkt: bool = 0x7c, 1;
        pcie_performance_group: bool = 0x7f, 1;
    }

    McamReg = mlx5_ifc_mcam_reg_bits[0x240] {
        feature_group: u8 = 0x8, 8;
        access_reg_group: u8 = 0x18, 8;
        enhanced_features in "mng_feature_cap_mask.enhanced_features": McamEnhancedFeatures = 0x140, 128;
    }

    SbcamReg = mlx5_ifc_sbcam_reg_bits[0x260] {
        cap_cell_size: u16 = 0x220, 16;
    }
}
