//! Ethernet send and receive queues, and the objects that lead to them.

use crate::layout::layouts;
use crate::*;

layouts! {
    Sqc = mlx5_ifc_sqc_bits[0x780] {
        rlky: bool = 0x0, 1;
        flush_in_error_en: bool = 0x3, 1;
        state: WqState = 0x8, 4;
        reg_umr: bool = 0xc, 1;
        user_index: u32 = 0x28, 24;
        cqn: Cqn = 0x48, 24;
        tis_lst_sz: u16 = 0x100, 16;
        tis_num_0: Tisn = 0x168, 24;
        wq: Wq = 0x180, 0x600;
    }

    CreateSqIn = mlx5_ifc_create_sq_in_bits[0x880] {
        ctx: Sqc = 0x100, 0x780;
    }

    CreateSqOut = mlx5_ifc_create_sq_out_bits[0x80] {
        sqn: Qpn = 0x48, 24;
    }

    ModifySqIn = mlx5_ifc_modify_sq_in_bits[0x880] {
        sq_state: WqState = 0x40, 4;
        sqn: Qpn = 0x48, 24;
        modify_bitmask: u64 = 0x80, 64;
        ctx: Sqc = 0x100, 0x780;
    }

    DestroySqIn = mlx5_ifc_destroy_sq_in_bits[0x80] {
        sqn: Qpn = 0x48, 24;
    }

    QuerySqIn = mlx5_ifc_query_sq_in_bits[0x80] {
        sqn: Qpn = 0x48, 24;
    }

    QuerySqOut = mlx5_ifc_query_sq_out_bits[0x880] {
        sq_context: Sqc = 0x100, 0x780;
    }

    Rqc = mlx5_ifc_rqc_bits[0x780] {
        vsd: bool = 0x3, 1;
        mem_rq_type: u8 = 0x4, 4;
        state: WqState = 0x8, 4;
        flush_in_error_en: bool = 0xd, 1;
        user_index: u32 = 0x28, 24;
        cqn: Cqn = 0x48, 24;
        counter_set_id: CounterSetId = 0x60, 8;
        rmpn: Srqn = 0x88, 24;
        wq: Wq = 0x180, 0x600;
    }

    CreateRqIn = mlx5_ifc_create_rq_in_bits[0x880] {
        ctx: Rqc = 0x100, 0x780;
    }

    CreateRqOut = mlx5_ifc_create_rq_out_bits[0x80] {
        rqn: Qpn = 0x48, 24;
    }

    ModifyRqIn = mlx5_ifc_modify_rq_in_bits[0x880] {
        rq_state: WqState = 0x40, 4;
        rqn: Qpn = 0x48, 24;
        modify_bitmask: u64 = 0x80, 64;
        ctx: Rqc = 0x100, 0x780;
    }

    DestroyRqIn = mlx5_ifc_destroy_rq_in_bits[0x80] {
        rqn: Qpn = 0x48, 24;
    }

    QueryRqIn = mlx5_ifc_query_rq_in_bits[0x80] {
        rqn: Qpn = 0x48, 24;
    }

    QueryRqOut = mlx5_ifc_query_rq_out_bits[0x880] {
        rq_context: Rqc = 0x100, 0x780;
    }

    RqNum = mlx5_ifc_rq_num_bits[0x20] {
        rq_num: Qpn = 0x8, 24;
    }

    Rqtc = mlx5_ifc_rqtc_bits[0x780] {
        rqt_max_size: u16 = 0xb0, 16;
        rqt_actual_size: u16 = 0xd0, 16;
    }

    CreateRqtIn = mlx5_ifc_create_rqt_in_bits[0x880] {
        rqt_context: Rqtc = 0x100, 0x780;
    }

    CreateRqtOut = mlx5_ifc_create_rqt_out_bits[0x80] {
        rqtn: Rqtn = 0x48, 24;
    }

    RqtBitmask = mlx5_ifc_rqt_bitmask_bits[0x40] {
        rqn_list: bool = 0x3f, 1;
    }

    ModifyRqtIn = mlx5_ifc_modify_rqt_in_bits[0x880] {
        rqtn: Rqtn = 0x48, 24;
        bitmask: RqtBitmask = 0x80, 64;
        ctx: Rqtc = 0x100, 0x780;
    }

    DestroyRqtIn = mlx5_ifc_destroy_rqt_in_bits[0x80] {
        rqtn: Rqtn = 0x48, 24;
    }

    RxHashFieldSelect = mlx5_ifc_rx_hash_field_select_bits[0x20] {
        l3_prot_type: bool = 0x0, 1;
        l4_prot_type: bool = 0x1, 1;
        selected_fields: u32 = 0x2, 30;
    }

    Tirc = mlx5_ifc_tirc_bits[0x780] {
        disp_type: u8 = 0x20, 4;
        lro_timeout_period_usecs: u16 = 0x84, 16;
        packet_merge_mask: u8 = 0x94, 4;
        lro_max_ip_payload_size: u8 = 0x98, 8;
        inline_rqn: Qpn = 0xe8, 24;
        rx_hash_symmetric: bool = 0x100, 1;
        indirect_table: Rqtn = 0x108, 24;
        rx_hash_fn: u8 = 0x120, 4;
        self_lb_block: u8 = 0x126, 2;
        transport_domain: Tdn = 0x128, 24;
        rx_hash_toeplitz_key: [u8; 40] = 0x140, 0x140;
        rx_hash_field_selector_outer: RxHashFieldSelect = 0x280, 32;
    }

    CreateTirIn = mlx5_ifc_create_tir_in_bits[0x880] {
        ctx: Tirc = 0x100, 0x780;
    }

    CreateTirOut = mlx5_ifc_create_tir_out_bits[0x80] {
        tirn: Tirn = 0x48, 24;
    }

    ModifyTirBitmask = mlx5_ifc_modify_tir_bitmask_bits[0x40] {
        self_lb_en: bool = 0x3b, 1;
        hash: bool = 0x3d, 1;
        packet_merge: bool = 0x3f, 1;
    }

    ModifyTirIn = mlx5_ifc_modify_tir_in_bits[0x880] {
        tirn: Tirn = 0x48, 24;
        bitmask: ModifyTirBitmask = 0x80, 64;
        ctx: Tirc = 0x100, 0x780;
    }

    DestroyTirIn = mlx5_ifc_destroy_tir_in_bits[0x80] {
        tirn: Tirn = 0x48, 24;
    }

    Tisc = mlx5_ifc_tisc_bits[0x500] {
        strict_lag_tx_port_affinity: bool = 0x0, 1;
        lag_tx_port_affinity: u8 = 0x4, 4;
        prio: u8 = 0xc, 4;
        transport_domain: Tdn = 0x128, 24;
    }

    CreateTisIn = mlx5_ifc_create_tis_in_bits[0x600] {
        ctx: Tisc = 0x100, 0x500;
    }

    CreateTisOut = mlx5_ifc_create_tis_out_bits[0x80] {
        tisn: Tisn = 0x48, 24;
    }

    ModifyTisBitmask = mlx5_ifc_modify_tis_bitmask_bits[0x40] {
        lag_tx_port_affinity: bool = 0x3d, 1;
        prio: bool = 0x3f, 1;
    }

    ModifyTisIn = mlx5_ifc_modify_tis_in_bits[0x600] {
        tisn: Tisn = 0x48, 24;
        bitmask: ModifyTisBitmask = 0x80, 64;
        ctx: Tisc = 0x100, 0x500;
    }

    DestroyTisIn = mlx5_ifc_destroy_tis_in_bits[0x80] {
        tisn: Tisn = 0x48, 24;
    }
}
