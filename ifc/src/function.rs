//! Commands that start, describe and stop a function, and that allocate its domains.

use crate::layout::layouts;
use crate::*;

layouts! {
    EnableHcaIn = mlx5_ifc_enable_hca_in_bits[0x80] {
        embedded_cpu_function: bool = 0x40, 1;
        function_id: u16 = 0x50, 16;
    }

    DisableHcaIn = mlx5_ifc_disable_hca_in_bits[0x80] {
        embedded_cpu_function: bool = 0x40, 1;
        function_id: u16 = 0x50, 16;
    }

    QueryIssiOut = mlx5_ifc_query_issi_out_bits[0x380] {
        current_issi: u16 = 0x50, 16;
        supported_issi_dw0: u32 = 0x360, 32;
    }

    SetIssiIn = mlx5_ifc_set_issi_in_bits[0x80] {
        current_issi: u16 = 0x50, 16;
    }

    QueryPagesIn = mlx5_ifc_query_pages_in_bits[0x80] {
        function_id: u16 = 0x50, 16;
    }

    QueryPagesOut = mlx5_ifc_query_pages_out_bits[0x80] {
        function_id: u16 = 0x50, 16;
        num_pages: u32 = 0x60, 32;
    }

    ManagePagesIn = mlx5_ifc_manage_pages_in_bits[0x80] {
        function_id: u16 = 0x50, 16;
        input_num_entries: u32 = 0x60, 32;
    }

    ManagePagesOut = mlx5_ifc_manage_pages_out_bits[0x80] {
        output_num_entries: u32 = 0x40, 32;
    }

    QueryHcaCapIn = mlx5_ifc_query_hca_cap_in_bits[0x80] {
        other_function: bool = 0x40, 1;
        function_id: u16 = 0x50, 16;
    }

    SetHcaCapIn = mlx5_ifc_set_hca_cap_in_bits[0x8080] {
        other_function: bool = 0x40, 1;
        capability: [u8; 4096] = 0x80, 0x8000;
    }

    QueryHcaCapOut = mlx5_ifc_query_hca_cap_out_bits[0x8080] {
        capability: [u8; 4096] = 0x80, 0x8000;
    }

    TeardownHcaIn = mlx5_ifc_teardown_hca_in_bits[0x80] {
        profile: u16 = 0x50, 16;
    }

    QueryAdapterParamBlock = mlx5_ifc_query_adapter_param_block_bits[0x800] {
        ieee_vendor_id: u32 = 0xc8, 24;
        vsd_contd_psid: [u8; 16] = 0x780, 128;
    }

    QueryAdapterOut = mlx5_ifc_query_adapter_out_bits[0x880] {
        query_adapter_struct: QueryAdapterParamBlock = 0x80, 0x800;
    }

    AllocUarOut = mlx5_ifc_alloc_uar_out_bits[0x80] {
        uar: UarPage = 0x48, 24;
    }

    DeallocUarIn = mlx5_ifc_dealloc_uar_in_bits[0x80] {
        uar: UarPage = 0x48, 24;
    }

    AllocPdOut = mlx5_ifc_alloc_pd_out_bits[0x80] {
        pd: Pdn = 0x48, 24;
    }

    DeallocPdIn = mlx5_ifc_dealloc_pd_in_bits[0x80] {
        pd: Pdn = 0x48, 24;
    }

    AllocXrcdOut = mlx5_ifc_alloc_xrcd_out_bits[0x80] {
        xrcd: Xrcdn = 0x48, 24;
    }

    DeallocXrcdIn = mlx5_ifc_dealloc_xrcd_in_bits[0x80] {
        xrcd: Xrcdn = 0x48, 24;
    }

    AllocTransportDomainOut = mlx5_ifc_alloc_transport_domain_out_bits[0x80] {
        transport_domain: Tdn = 0x48, 24;
    }

    DeallocTransportDomainIn = mlx5_ifc_dealloc_transport_domain_in_bits[0x80] {
        transport_domain: Tdn = 0x48, 24;
    }

    DefaultTimeout = mlx5_ifc_default_timeout_bits[0x20] {
        to_value: u32 = 0xc, 20;
    }

    DtorReg = mlx5_ifc_dtor_reg_bits[0x200] {
        pcie_toggle_to: DefaultTimeout = 0x20, 32;
        health_poll_to: DefaultTimeout = 0xa0, 32;
        full_crdump_to: DefaultTimeout = 0xc0, 32;
        fw_reset_to: DefaultTimeout = 0xe0, 32;
        flush_on_err_to: DefaultTimeout = 0x100, 32;
        reclaim_pages_to: DefaultTimeout = 0x180, 32;
    }
}
