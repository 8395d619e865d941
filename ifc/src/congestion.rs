//! The parameters of congestion control.

use crate::layout::layouts;

layouts! {
    CongControlRRoceEcnRp = mlx5_ifc_cong_control_r_roce_ecn_rp_bits[0x800] {
        clamp_tgt_rate: bool = 0x64, 1;
        clamp_tgt_rate_after_time_inc: bool = 0x68, 1;
        rpg_time_reset: u32 = 0xa0, 32;
        rpg_byte_reset: u32 = 0xc0, 32;
        rpg_threshold: u32 = 0xe0, 32;
        rpg_max_rate: u32 = 0x100, 32;
        rpg_ai_rate: u32 = 0x120, 32;
        rpg_hai_rate: u32 = 0x140, 32;
        rpg_gd: u32 = 0x160, 32;
        rpg_min_dec_fac: u32 = 0x180, 32;
        rpg_min_rate: u32 = 0x1a0, 32;
        rate_to_set_on_first_cnp: u32 = 0x2a0, 32;
        dce_tcp_g: u32 = 0x2c0, 32;
        dce_tcp_rtt: u32 = 0x2e0, 32;
        rate_reduce_monitor_period: u32 = 0x300, 32;
        initial_alpha_value: u32 = 0x340, 32;
    }

    CongControlRRoceEcnNp = mlx5_ifc_cong_control_r_roce_ecn_np_bits[0x800] {
        min_time_between_cnps: u32 = 0xa0, 32;
        cnp_dscp: u8 = 0xd2, 6;
        cnp_prio_mode: bool = 0xdc, 1;
        cnp_802p_prio: u8 = 0xdd, 3;
    }

    QueryCongParamsIn = mlx5_ifc_query_cong_params_in_bits[0x80] {
        cong_protocol: u8 = 0x5c, 4;
    }

    QueryCongParamsOut = mlx5_ifc_query_cong_params_out_bits[0x880] {
        congestion_parameters: [u8; 256] = 0x80, 0x800;
    }

    ModifyCongParamsIn = mlx5_ifc_modify_cong_params_in_bits[0x900] {
        cong_protocol: u8 = 0x5c, 4;
        field_select: u32 = 0x60, 32;
        congestion_parameters: [u8; 256] = 0x100, 0x800;
    }
}
