//! Event queues, completion queues and shared receive queues.

use crate::layout::layouts;
use crate::*;

layouts! {
    Eqc = mlx5_ifc_eqc_bits[0x200] {
        page_offset: u8 = 0x54, 6;
        log_eq_size: u8 = 0x63, 5;
        uar_page: UarPage = 0x68, 24;
        intr: u16 = 0xb4, 12;
        log_page_size: u8 = 0xc3, 5;
        consumer_counter: u32 = 0x148, 24;
        producer_counter: u32 = 0x168, 24;
    }

    CreateEqIn = mlx5_ifc_create_eq_in_bits[0x880] {
        eq_context_entry: Eqc = 0x80, 0x200;
        event_bitmask: [u8; 32] = 0x2c0, 0x100;
    }

    CreateEqOut = mlx5_ifc_create_eq_out_bits[0x80] {
        eq_number: Eqn = 0x58, 8;
    }

    DestroyEqIn = mlx5_ifc_destroy_eq_in_bits[0x80] {
        eq_number: Eqn = 0x58, 8;
    }

    QueryEqIn = mlx5_ifc_query_eq_in_bits[0x80] {
        eq_number: Eqn = 0x58, 8;
    }

    QueryEqOut = mlx5_ifc_query_eq_out_bits[0x880] {
        eq_context_entry: Eqc = 0x80, 0x200;
    }

    Cqc = mlx5_ifc_cqc_bits[0x200] {
        status: u8 = 0x0, 4;
        dbr_umem_valid: bool = 0x6, 1;
        cqe_sz: u8 = 0x8, 3;
        oi: bool = 0xe, 1;
        cq_period_mode: u8 = 0xf, 2;
        cqe_comp_en: bool = 0x11, 1;
        mini_cqe_res_format: u8 = 0x12, 2;
        cqe_compression_layout: u8 = 0x1e, 2;
        dbr_umem_id in "reserved_at_20": UmemId = 0x20, 32;
        page_offset: u8 = 0x54, 6;
        log_cq_size: u8 = 0x63, 5;
        uar_page: UarPage = 0x68, 24;
        cq_period: u16 = 0x84, 12;
        cq_max_count: u16 = 0x90, 16;
        c_eqn_or_apu_element: Eqn = 0xa0, 32;
        log_page_size: u8 = 0xc3, 5;
        consumer_counter: u32 = 0x148, 24;
        producer_counter: u32 = 0x168, 24;
        dbr_addr: u64 = 0x1c0, 64;
    }

    CreateCqIn = mlx5_ifc_create_cq_in_bits[0x880] {
        cq_context: Cqc = 0x80, 0x200;
        cq_umem_offset in "reserved_at_280": u64 = 0x280, 64;
        cq_umem_id in "reserved_at_280": UmemId = 0x2c0, 32;
        cq_umem_valid: bool = 0x2e0, 1;
    }

    CreateCqOut = mlx5_ifc_create_cq_out_bits[0x80] {
        cqn: Cqn = 0x48, 24;
    }

    ModifyCqIn = mlx5_ifc_modify_cq_in_bits[0x880] {
        cqn: Cqn = 0x48, 24;
        modify_field_select_resize_field_select: u32 = 0x60, 32;
        cq_context: Cqc = 0x80, 0x200;
        cq_umem_valid: bool = 0x2e0, 1;
    }

    DestroyCqIn = mlx5_ifc_destroy_cq_in_bits[0x80] {
        cqn: Cqn = 0x48, 24;
    }

    QueryCqIn = mlx5_ifc_query_cq_in_bits[0x80] {
        cqn: Cqn = 0x48, 24;
    }

    QueryCqOut = mlx5_ifc_query_cq_out_bits[0x880] {
        cq_context: Cqc = 0x80, 0x200;
    }

    Wq = mlx5_ifc_wq_bits[0x600] {
        wq_type: u8 = 0x0, 4;
        page_offset: u8 = 0x2b, 5;
        lwm: u16 = 0x30, 16;
        pd: Pdn = 0x48, 24;
        uar_page: UarPage = 0x68, 24;
        dbr_addr: u64 = 0x80, 64;
        hw_counter: u32 = 0xc0, 32;
        sw_counter: u32 = 0xe0, 32;
        log_wq_stride: u8 = 0x10c, 4;
        log_wq_pg_sz: u8 = 0x113, 5;
        log_wq_sz: u8 = 0x11b, 5;
        dbr_umem_valid: bool = 0x120, 1;
        wq_umem_valid: bool = 0x121, 1;
        log_wqe_num_of_strides: u8 = 0x134, 4;
        two_byte_shift_en: bool = 0x138, 1;
        log_wqe_stride_size: u8 = 0x13d, 3;
        dbr_umem_id: UmemId = 0x140, 32;
        wq_umem_id: UmemId = 0x160, 32;
        wq_umem_offset: u64 = 0x180, 64;
    }

    Rmpc = mlx5_ifc_rmpc_bits[0x780] {
        state: WqState = 0x8, 4;
        wq: Wq = 0x180, 0x600;
    }

    CreateRmpIn = mlx5_ifc_create_rmp_in_bits[0x880] {
        ctx: Rmpc = 0x100, 0x780;
    }

    CreateRmpOut = mlx5_ifc_create_rmp_out_bits[0x80] {
        rmpn: Srqn = 0x48, 24;
    }

    RmpBitmask = mlx5_ifc_rmp_bitmask_bits[0x40] {
        lwm: bool = 0x3f, 1;
    }

    ModifyRmpIn = mlx5_ifc_modify_rmp_in_bits[0x880] {
        rmp_state: WqState = 0x40, 4;
        rmpn: Srqn = 0x48, 24;
        bitmask: RmpBitmask = 0x80, 64;
        ctx: Rmpc = 0x100, 0x780;
    }

    DestroyRmpIn = mlx5_ifc_destroy_rmp_in_bits[0x80] {
        rmpn: Srqn = 0x48, 24;
    }

    QueryRmpIn = mlx5_ifc_query_rmp_in_bits[0x80] {
        rmpn: Srqn = 0x48, 24;
    }

    QueryRmpOut = mlx5_ifc_query_rmp_out_bits[0x880] {
        rmp_context: Rmpc = 0x100, 0x780;
    }

    XrcSrqc = mlx5_ifc_xrc_srqc_bits[0x200] {
        state: u8 = 0x0, 4;
        log_xrc_srq_size: u8 = 0x4, 4;
        log_rq_stride: u8 = 0x25, 3;
        xrcd: Xrcdn = 0x28, 24;
        page_offset: u8 = 0x40, 6;
        cqn: Cqn = 0x48, 24;
        log_page_size: u8 = 0x82, 6;
        user_index: u32 = 0x88, 24;
        pd: Pdn = 0xc8, 24;
        lwm: u16 = 0xe0, 16;
        db_record_addr_h: u32 = 0x140, 32;
        db_record_addr_l: u32 = 0x160, 30;
    }

    CreateXrcSrqIn = mlx5_ifc_create_xrc_srq_in_bits[0x880] {
        xrc_srq_context_entry: XrcSrqc = 0x80, 0x200;
        xrc_srq_umem_valid: bool = 0x2e0, 1;
    }

    CreateXrcSrqOut = mlx5_ifc_create_xrc_srq_out_bits[0x80] {
        xrc_srqn: Srqn = 0x48, 24;
    }

    DestroyXrcSrqIn = mlx5_ifc_destroy_xrc_srq_in_bits[0x80] {
        xrc_srqn: Srqn = 0x48, 24;
    }

    QueryXrcSrqIn = mlx5_ifc_query_xrc_srq_in_bits[0x80] {
        xrc_srqn: Srqn = 0x48, 24;
    }

    QueryXrcSrqOut = mlx5_ifc_query_xrc_srq_out_bits[0x880] {
        xrc_srq_context_entry: XrcSrqc = 0x80, 0x200;
    }

    ArmXrcSrqIn = mlx5_ifc_arm_xrc_srq_in_bits[0x80] {
        xrc_srqn: Srqn = 0x48, 24;
        lwm: u16 = 0x70, 16;
    }
}
