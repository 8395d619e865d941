//! Memory keys, queue pairs, GIDs and multicast groups. All QP transitions share one layout.

use crate::layout::layouts;
use crate::*;

layouts! {
    Mkc = mlx5_ifc_mkc_bits[0x200] {
        free: bool = 0x1, 1;
        access_mode_4_2: u8 = 0x3, 3;
        umr_en: bool = 0x10, 1;
        a: bool = 0x11, 1;
        rw: bool = 0x12, 1;
        rr: bool = 0x13, 1;
        lw: bool = 0x14, 1;
        lr: bool = 0x15, 1;
        access_mode_1_0: AccessMode = 0x16, 2;
        qpn: Qpn = 0x20, 24;
        mkey_7_0: u8 = 0x38, 8;
        length64: bool = 0x60, 1;
        bsf_en: bool = 0x61, 1;
        en_rinval: bool = 0x67, 1;
        pd: Pdn = 0x68, 24;
        start_addr: u64 = 0x80, 64;
        len: u64 = 0xc0, 64;
        translations_octword_size: u32 = 0x1a0, 32;
        log_page_size: u8 = 0x1da, 6;
    }

    CreateMkeyIn = mlx5_ifc_create_mkey_in_bits[0x880] {
        pg_access: bool = 0x60, 1;
        mkey_umem_valid: bool = 0x61, 1;
        memory_key_mkey_entry: Mkc = 0x80, 0x200;
        translations_octword_actual_size: u32 = 0x300, 32;
        mkey_umem_id in "reserved_at_320": UmemId = 0x320, 32;
        mkey_umem_offset in "reserved_at_320": u64 = 0x340, 64;
    }

    CreateMkeyOut = mlx5_ifc_create_mkey_out_bits[0x80] {
        mkey_index: MkeyIndex = 0x48, 24;
    }

    DestroyMkeyIn = mlx5_ifc_destroy_mkey_in_bits[0x80] {
        mkey_index: MkeyIndex = 0x48, 24;
    }

    QueryMkeyIn = mlx5_ifc_query_mkey_in_bits[0x80] {
        mkey_index: MkeyIndex = 0x48, 24;
    }

    QueryMkeyOut = mlx5_ifc_query_mkey_out_bits[0x980] {
        memory_key_mkey_entry: Mkc = 0x80, 0x200;
        bsf0_klm0_pas_mtt0_1: [u8; 16] = 0x880, 128;
        bsf1_klm1_pas_mtt2_3: [u8; 16] = 0x900, 128;
    }

    Ads = mlx5_ifc_ads_bits[0x160] {
        pkey_index: u16 = 0x10, 16;
        ack_timeout: u8 = 0x40, 5;
        src_addr_index: u8 = 0x48, 8;
        stat_rate: u8 = 0x54, 4;
        hop_limit: u8 = 0x58, 8;
        tclass: u8 = 0x64, 8;
        flow_label: u32 = 0x6c, 20;
        rgid_rip: [u8; 16] = 0x80, 128;
        ecn: u8 = 0x108, 2;
        dscp: u8 = 0x10a, 6;
        udp_sport: u16 = 0x110, 16;
        eth_prio: u8 = 0x121, 3;
        sl: u8 = 0x124, 4;
        vhca_port_num: u8 = 0x128, 8;
        rmac_47_32: u16 = 0x130, 16;
        rmac_31_0: u32 = 0x140, 32;
    }

    Qpc = mlx5_ifc_qpc_bits[0x740] {
        state: QpState = 0x0, 4;
        lag_tx_port_affinity: u8 = 0x4, 4;
        st: ServiceType = 0x8, 8;
        pm_state: u8 = 0x13, 2;
        block_lb_mc: bool = 0x21, 1;
        pd: Pdn = 0x28, 24;
        mtu: u8 = 0x40, 3;
        log_msg_max: u8 = 0x43, 5;
        log_rq_size: u8 = 0x49, 4;
        log_rq_stride: u8 = 0x4d, 3;
        no_sq: bool = 0x50, 1;
        log_sq_size: u8 = 0x51, 4;
        rlky: bool = 0x5b, 1;
        counter_set_id: CounterSetId = 0x60, 8;
        uar_page: UarPage = 0x68, 24;
        user_index: u32 = 0x88, 24;
        log_page_size: u8 = 0xa3, 5;
        remote_qpn: Qpn = 0xa8, 24;
        primary_address_path: Ads = 0xc0, 0x160;
        secondary_address_path: Ads = 0x220, 0x160;
        log_ack_req_freq: u8 = 0x380, 4;
        log_sra_max: u8 = 0x388, 3;
        retry_count: u8 = 0x38d, 3;
        rnr_retry: u8 = 0x390, 3;
        fre: bool = 0x394, 1;
        cur_rnr_retry: u8 = 0x395, 3;
        cur_retry_count: u8 = 0x398, 3;
        next_send_psn: u32 = 0x3c8, 24;
        cqn_snd: Cqn = 0x3e8, 24;
        deth_sqpn: Qpn = 0x408, 24;
        last_acked_psn: u32 = 0x448, 24;
        log_rra_max: u8 = 0x488, 3;
        atomic_mode: u8 = 0x48c, 4;
        rre: bool = 0x490, 1;
        rwe: bool = 0x491, 1;
        rae: bool = 0x492, 1;
        page_offset: u8 = 0x494, 6;
        min_rnr_nak: u8 = 0x4a3, 5;
        next_rcv_psn: u32 = 0x4a8, 24;
        xrcd: Xrcdn = 0x4c8, 24;
        cqn_rcv: Cqn = 0x4e8, 24;
        dbr_addr: u64 = 0x500, 64;
        q_key: u32 = 0x540, 32;
        rq_type: RqType = 0x565, 3;
        srqn_rmpn_xrqn: Srqn = 0x568, 24;
        rmsn: u32 = 0x588, 24;
        hw_sq_wqebb_counter: u16 = 0x5a0, 16;
        sw_sq_wqebb_counter: u16 = 0x5b0, 16;
        hw_rq_counter: u32 = 0x5c0, 32;
        sw_rq_counter: u32 = 0x5e0, 32;
        dbr_umem_valid: bool = 0x683, 1;
        dbr_umem_id in "reserved_at_684": UmemId = 0x720, 32;
    }

    CreateQpIn = mlx5_ifc_create_qp_in_bits[0x880] {
        qpc: Qpc = 0xc0, 0x740;
        wq_umem_offset: u64 = 0x800, 64;
        wq_umem_id: UmemId = 0x840, 32;
        wq_umem_valid: bool = 0x860, 1;
    }

    CreateQpOut = mlx5_ifc_create_qp_out_bits[0x80] {
        qpn: Qpn = 0x48, 24;
    }

    DestroyQpIn = mlx5_ifc_destroy_qp_in_bits[0x80] {
        qpn: Qpn = 0x48, 24;
    }

    Rst2initQpIn = mlx5_ifc_rst2init_qp_in_bits[0x880] {
        qpn: Qpn = 0x48, 24;
        opt_param_mask: u32 = 0x80, 32;
        qpc: Qpc = 0xc0, 0x740;
    }

    Qp2errIn = mlx5_ifc_qp_2err_in_bits[0x80] {
        qpn: Qpn = 0x48, 24;
    }

    Qp2rstIn = mlx5_ifc_qp_2rst_in_bits[0x80] {
        qpn: Qpn = 0x48, 24;
    }

    QueryQpIn = mlx5_ifc_query_qp_in_bits[0x80] {
        qpc_ext: bool = 0x40, 1;
        qpn: Qpn = 0x48, 24;
    }

    QueryQpOut = mlx5_ifc_query_qp_out_bits[0xe80] {
        qpc: Qpc = 0xc0, 0x740;
        error_syndrome in "qp_pas_or_qpc_ext_and_pas.qpc_ext_and_pas_list.qpc_data_extension.error_syndrome": CqeErrorSyndrome = 0x8e0, 32;
    }

    RoceAddrLayout = mlx5_ifc_roce_addr_layout_bits[0x100] {
        source_l3_address: [u8; 16] = 0x0, 128;
        vlan_valid: bool = 0x83, 1;
        vlan_id: u16 = 0x84, 12;
        source_mac_47_32: u16 = 0x90, 16;
        source_mac_31_0: u32 = 0xa0, 32;
        roce_l3_type: u8 = 0xd4, 4;
        roce_version: u8 = 0xd8, 8;
    }

    SetRoceAddressIn = mlx5_ifc_set_roce_address_in_bits[0x180] {
        roce_address_index: u16 = 0x40, 16;
        vhca_port_num: u8 = 0x5c, 4;
        roce_address: RoceAddrLayout = 0x80, 0x100;
    }

    QueryRoceAddressIn = mlx5_ifc_query_roce_address_in_bits[0x80] {
        roce_address_index: u16 = 0x40, 16;
        vhca_port_num: u8 = 0x5c, 4;
    }

    QueryRoceAddressOut = mlx5_ifc_query_roce_address_out_bits[0x180] {
        roce_address: RoceAddrLayout = 0x80, 0x100;
    }

    AttachToMcgIn = mlx5_ifc_attach_to_mcg_in_bits[0x100] {
        qpn: Qpn = 0x48, 24;
        multicast_gid: [u8; 16] = 0x80, 128;
    }

    DetachFromMcgIn = mlx5_ifc_detach_from_mcg_in_bits[0x100] {
        qpn: Qpn = 0x48, 24;
        multicast_gid: [u8; 16] = 0x80, 128;
    }

    CqeErrorSyndrome = mlx5_ifc_cqe_error_syndrome_bits[0x20] {
        vendor_error_syndrome: u8 = 0x10, 8;
        syndrome: CqeSyndrome = 0x18, 8;
    }
}
