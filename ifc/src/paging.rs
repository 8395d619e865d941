//! On-demand paging.

use crate::layout::layouts;
use crate::*;

layouts! {
    OdpPerTransportServiceCap = mlx5_ifc_odp_per_transport_service_cap_bits[0x20] {
        send: bool = 0x0, 1;
        receive: bool = 0x1, 1;
        write: bool = 0x2, 1;
        read: bool = 0x3, 1;
        atomic: bool = 0x4, 1;
        srq_receive: bool = 0x5, 1;
    }

    OdpSchemeCap = mlx5_ifc_odp_scheme_cap_bits[0x200] {
        rc_odp_caps: OdpPerTransportServiceCap = 0x80, 32;
        ud_odp_caps: OdpPerTransportServiceCap = 0xc0, 32;
        xrc_odp_caps: OdpPerTransportServiceCap = 0xe0, 32;
        dc_odp_caps: OdpPerTransportServiceCap = 0x100, 32;
    }

    OdpCap = mlx5_ifc_odp_cap_bits[0x800] {
        transport_page_fault_scheme_cap: OdpSchemeCap = 0x0, 0x200;
    }

    TransPageFaultInfo = mlx5_ifc_trans_page_fault_info_bits[0x40] {
        error: bool = 0x0, 1;
        page_fault_type: u8 = 0x5, 3;
        wq_number: u32 = 0x8, 24;
        fault_token: u32 = 0x28, 24;
    }

    PageFaultResumeIn = mlx5_ifc_page_fault_resume_in_bits[0x80] {
        fault in "page_fault_info.trans_page_fault_info": TransPageFaultInfo = 0x40, 64;
    }

    QuerySpecialContextsOut = mlx5_ifc_query_special_contexts_out_bits[0x100] {
        null_mkey: MemoryKey = 0x80, 32;
    }
}
