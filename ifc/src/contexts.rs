//! User contexts, which DEVX programs have, and the memory that they register for their objects.

use crate::layout::layouts;
use crate::*;

layouts! {
    CreateUctxIn = mlx5_ifc_create_uctx_in_bits[0x200] {}

    CreateUctxOut = mlx5_ifc_create_uctx_out_bits[0x80] {
        uctx in "uid": UctxId = 0x50, 16;
    }

    DestroyUctxIn = mlx5_ifc_destroy_uctx_in_bits[0x80] {
        uctx in "uid": UctxId = 0x50, 16;
    }

    Umem = mlx5_ifc_umem_bits[0x100] {
        log_page_size: u8 = 0x9b, 5;
        page_offset: u32 = 0xa0, 32;
        num_of_mtt: u64 = 0xc0, 64;
    }

    CreateUmemIn = mlx5_ifc_create_umem_in_bits[0x180] {
        umem: Umem = 0x80, 0x100;
    }

    CreateUmemOut = mlx5_ifc_create_umem_out_bits[0x80] {
        umem_id: UmemId = 0x48, 24;
    }

    DestroyUmemIn = mlx5_ifc_destroy_umem_in_bits[0x80] {
        umem_id: UmemId = 0x48, 24;
    }
}
