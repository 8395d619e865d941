//! DC targets.

use crate::layout::layouts;
use crate::*;

layouts! {
    Dctc = mlx5_ifc_dctc_bits[0x200] {
        state: u8 = 0x4, 4;
        user_index: u32 = 0x28, 24;
        cqn: Cqn = 0x48, 24;
        counter_set_id: CounterSetId = 0x60, 8;
        rre: bool = 0x6c, 1;
        rwe: bool = 0x6d, 1;
        rae: bool = 0x6e, 1;
        min_rnr_nak: u8 = 0x93, 5;
        srqn_xrqn: Srqn = 0xa8, 24;
        pd: Pdn = 0xc8, 24;
        dc_access_key: u64 = 0x100, 64;
        mtu: u8 = 0x145, 3;
        port: u8 = 0x148, 8;
        hop_limit: u8 = 0x178, 8;
        dc_access_key_violation_count: u32 = 0x180, 32;
    }

    CreateDctIn = mlx5_ifc_create_dct_in_bits[0x400] {
        dct_context_entry: Dctc = 0x80, 0x200;
    }

    CreateDctOut = mlx5_ifc_create_dct_out_bits[0x80] {
        dctn: Qpn = 0x48, 24;
    }

    DrainDctIn = mlx5_ifc_drain_dct_in_bits[0x80] {
        dctn: Qpn = 0x48, 24;
    }

    DestroyDctIn = mlx5_ifc_destroy_dct_in_bits[0x80] {
        dctn: Qpn = 0x48, 24;
    }

    QueryDctIn = mlx5_ifc_query_dct_in_bits[0x80] {
        dctn: Qpn = 0x48, 24;
    }

    QueryDctOut = mlx5_ifc_query_dct_out_bits[0x400] {
        dct_context_entry: Dctc = 0x80, 0x200;
    }
}
