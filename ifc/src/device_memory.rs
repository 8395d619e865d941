//! Memory on the card.

use crate::layout::layouts;

layouts! {
    DeviceMemCap = mlx5_ifc_device_mem_cap_bits[0x800] {
        memic: bool = 0x0, 1;
        log_min_memic_alloc_size: u8 = 0x2b, 5;
        log_max_memic_addr_alignment: u8 = 0x38, 8;
        memic_bar_start_addr: u64 = 0x40, 64;
        memic_bar_size: u32 = 0x80, 32;
        max_memic_size: u32 = 0xa0, 32;
    }

    AllocMemicIn = mlx5_ifc_alloc_memic_in_bits[0x100] {
        log_memic_addr_alignment: u8 = 0x78, 8;
        range_start_addr: u64 = 0x80, 64;
        range_size: u32 = 0xc0, 32;
        memic_size: u32 = 0xe0, 32;
    }

    AllocMemicOut = mlx5_ifc_alloc_memic_out_bits[0x80] {
        memic_start_addr: u64 = 0x40, 64;
    }

    DeallocMemicIn = mlx5_ifc_dealloc_memic_in_bits[0x100] {
        memic_start_addr: u64 = 0x80, 64;
        memic_size: u32 = 0xc0, 32;
    }
}
