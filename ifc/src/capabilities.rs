//! The blocks of `QUERY_HCA_CAP`.

use crate::layout::layouts;

layouts! {
    CmdHcaCap = mlx5_ifc_cmd_hca_cap_bits[0x800] {
        event_on_vhca_state_teardown_request: bool = 0x23, 1;
        event_on_vhca_state_in_use: bool = 0x24, 1;
        event_on_vhca_state_active: bool = 0x25, 1;
        event_on_vhca_state_allocated: bool = 0x26, 1;
        vhca_id: u16 = 0x30, 16;
        log_max_srq_sz: u8 = 0x80, 8;
        log_max_qp_sz: u8 = 0x88, 8;
        log_max_qp: u8 = 0x9b, 5;
        log_max_srq: u8 = 0xab, 5;
        log_max_cq_sz: u8 = 0xc8, 8;
        log_max_cq: u8 = 0xdb, 5;
        log_max_eq_sz: u8 = 0xe0, 8;
        log_max_mkey: u8 = 0xea, 6;
        log_max_eq: u8 = 0xfc, 4;
        max_indirection: u8 = 0x100, 8;
        log_max_mrw_sz: u8 = 0x109, 7;
        umr_extended_translation_offset: bool = 0x118, 1;
        log_max_klm_list_size: u8 = 0x11a, 6;
        qpc_extension: bool = 0x122, 1;
        eth_wqe_too_small: bool = 0x132, 1;
        roce_accl: bool = 0x149, 1;
        log_max_ra_req_qp: u8 = 0x14a, 6;
        log_max_ra_res_qp: u8 = 0x15a, 6;
        cc_query_allowed: bool = 0x161, 1;
        cc_modify_allowed: bool = 0x162, 1;
        rts2rts_qp_counters_set_id: bool = 0x169, 1;
        vnic_env_int_rq_oob: bool = 0x16c, 1;
        sbcam_reg: bool = 0x16d, 1;
        out_of_seq_cnt: bool = 0x180, 1;
        vport_counters: bool = 0x181, 1;
        retransmission_q_counters: bool = 0x182, 1;
        debug: bool = 0x183, 1;
        modify_rq_counter_set_id: bool = 0x184, 1;
        max_qp_cnt: u16 = 0x186, 10;
        pkey_table_size: u16 = 0x190, 16;
        vport_group_manager: bool = 0x1a0, 1;
        nic_flow_table: bool = 0x1a6, 1;
        eswitch_manager: bool = 0x1a7, 1;
        mcam_reg: bool = 0x1a9, 1;
        pcam_reg: bool = 0x1aa, 1;
        local_ca_ack_delay: u8 = 0x1ab, 5;
        enhanced_error_q_counters: bool = 0x1b1, 1;
        port_type: u8 = 0x1b6, 2;
        num_ports: u8 = 0x1b8, 8;
        log_max_msg: u8 = 0x1c3, 5;
        max_tc: u8 = 0x1cc, 4;
        init2_lag_tx_port_affinity: bool = 0x1f8, 1;
        cqe_version: u8 = 0x1fc, 4;
        striding_rq: bool = 0x201, 1;
        umr_fence: u8 = 0x20a, 2;
        cmdif_checksum: u8 = 0x210, 2;
        eth_net_offloads: bool = 0x21c, 1;
        roce: bool = 0x21d, 1;
        atomic: bool = 0x21e, 1;
        cq_oi: bool = 0x220, 1;
        cq_resize: bool = 0x221, 1;
        cq_moderation: bool = 0x222, 1;
        cq_period_mode_modify: bool = 0x223, 1;
        block_lb_mc: bool = 0x228, 1;
        umr_ptr_rlky: bool = 0x230, 1;
        imaicl: bool = 0x231, 1;
        qkv: bool = 0x236, 1;
        set_deth_sqpn: bool = 0x238, 1;
        xrc: bool = 0x23c, 1;
        ud: bool = 0x23d, 1;
        uc: bool = 0x23e, 1;
        rc: bool = 0x23f, 1;
        uar_sz: u8 = 0x24a, 6;
        log_pg_sz: u8 = 0x258, 8;
        log_bf_reg_size: u8 = 0x26b, 5;
        qp_error_syndrome: bool = 0x273, 1;
        lag_tx_port_affinity: bool = 0x278, 1;
        lag_native_fdb_selection: bool = 0x279, 1;
        lag_master: bool = 0x27b, 1;
        num_lag_ports: u8 = 0x27c, 4;
        max_wqe_sz_sq: u16 = 0x290, 16;
        max_wqe_sz_rq: u16 = 0x2b0, 16;
        max_qp_mcg: u32 = 0x2e7, 25;
        flow_counter_bulk_alloc: u8 = 0x310, 8;
        log_max_mcg: u8 = 0x318, 8;
        log_max_transport_domain: u8 = 0x323, 5;
        log_max_pd: u8 = 0x32b, 5;
        vport_counter_local_loopback: bool = 0x338, 1;
        q_counter_aggregation: bool = 0x339, 1;
        q_counter_other_vport: bool = 0x33a, 1;
        log_max_xrcd: u8 = 0x33b, 5;
        nic_receive_steering_discard: bool = 0x340, 1;
        log_max_flow_counter_bulk: u8 = 0x348, 8;
        log_max_rq: u8 = 0x363, 5;
        log_max_sq: u8 = 0x36b, 5;
        log_max_tir: u8 = 0x373, 5;
        log_max_tis: u8 = 0x37b, 5;
        log_max_rmp: u8 = 0x383, 5;
        log_max_rqt: u8 = 0x38b, 5;
        log_max_rqt_size: u8 = 0x393, 5;
        ext_stride_num_range: bool = 0x3a0, 1;
        log_max_wq_sz: u8 = 0x3db, 5;
        vhca_state: bool = 0x3ea, 1;
        log_max_vlan_list: u8 = 0x3eb, 5;
        log_max_current_mc_list: u8 = 0x3f3, 5;
        log_max_current_uc_list: u8 = 0x3fb, 5;
        max_num_eqs: u16 = 0x470, 16;
        log_uar_page_sz: u16 = 0x490, 16;
        device_frequency_mhz: u32 = 0x4c0, 32;
        device_frequency_khz: u32 = 0x4e0, 32;
        affiliate_nic_vport_criteria: u8 = 0x600, 8;
        native_port_num: u8 = 0x608, 8;
        num_vhca_ports: u8 = 0x610, 8;
        max_num_sf: u16 = 0x640, 16;
        sf: bool = 0x680, 1;
        log_min_sf_size: u8 = 0x690, 8;
        sf_base_id: u16 = 0x6f0, 16;
    }

    RoceCap = mlx5_ifc_roce_cap_bits[0x800] {
        sw_r_roce_src_udp_port: bool = 0x4, 1;
        l3_type: u8 = 0x8c, 4;
        roce_version: u8 = 0x98, 8;
        r_roce_dest_udp_port: u16 = 0xb0, 16;
        r_roce_max_src_udp_port: u16 = 0xc0, 16;
        r_roce_min_src_udp_port: u16 = 0xd0, 16;
        roce_address_table_size: u16 = 0xf0, 16;
    }

    AtomicCaps = mlx5_ifc_atomic_caps_bits[0x800] {
        atomic_req_8B_endianness_mode: u8 = 0x40, 2;
        supported_atomic_req_8B_endianness_mode_1: bool = 0x46, 1;
        atomic_operations: u16 = 0x90, 16;
        atomic_size_qp: u16 = 0xb0, 16;
    }

    PerProtocolNetworkingOffloadCaps = mlx5_ifc_per_protocol_networking_offload_caps_bits[0x800] {
        csum_cap: bool = 0x0, 1;
        vlan_cap: bool = 0x1, 1;
        lro_cap: bool = 0x2, 1;
        lro_psh_flag: bool = 0x3, 1;
        self_lb_en_modifiable: bool = 0x8, 1;
        max_lso_cap: u8 = 0xb, 5;
        wqe_inline_mode: u8 = 0x12, 2;
        rss_ind_tbl_cap: u8 = 0x14, 4;
        reg_umr_sq: bool = 0x18, 1;
        cqe_checksum_full: bool = 0x23, 1;
        lro_timer_supported_periods: [u8; 16] = 0x180, 128;
    }

    DebugCap = mlx5_ifc_debug_cap_bits[0x800] {
        stall_detect: bool = 0x22, 1;
    }
}
