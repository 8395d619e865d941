//! Link aggregation.

use crate::layout::layouts;

layouts! {
    Lagc = mlx5_ifc_lagc_bits[0x40] {
        fdb_selection_mode: bool = 0x0, 1;
        port_select_mode: u8 = 0x15, 3;
        lag_state: u8 = 0x1d, 3;
        tx_remap_affinity_2: u8 = 0x34, 4;
        tx_remap_affinity_1: u8 = 0x3c, 4;
    }

    CreateLagIn = mlx5_ifc_create_lag_in_bits[0x80] {
        ctx: Lagc = 0x40, 64;
    }

    QueryLagOut = mlx5_ifc_query_lag_out_bits[0x80] {
        ctx: Lagc = 0x40, 64;
    }

    ModifyLagIn = mlx5_ifc_modify_lag_in_bits[0xc0] {
        field_select: u32 = 0x60, 32;
        ctx: Lagc = 0x80, 64;
    }
}
