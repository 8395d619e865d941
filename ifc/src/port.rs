//! The vport and the port's registers.

use crate::layout::layouts;
use crate::{AdminState, RegisterId, VportNumber};

layouts! {
    MacAddressLayout = mlx5_ifc_mac_address_layout_bits[0x40] {
        mac_addr_47_32: u16 = 0x10, 16;
        mac_addr_31_0: u32 = 0x20, 32;
    }

    NicVportContext = mlx5_ifc_nic_vport_context_bits[0x800] {
        roce_en: bool = 0x1f, 1;
        affiliation_criteria: u8 = 0x4c, 4;
        affiliated_vhca_id: u16 = 0x50, 16;
        mtu: u16 = 0x130, 16;
        system_image_guid: u64 = 0x140, 64;
        port_guid: u64 = 0x180, 64;
        node_guid: u64 = 0x1c0, 64;
        qkey_violation_counter: u16 = 0x340, 16;
        promisc_uc: bool = 0x780, 1;
        promisc_mc: bool = 0x781, 1;
        promisc_all: bool = 0x782, 1;
        allowed_list_type: u8 = 0x785, 3;
        allowed_list_size: u16 = 0x790, 16;
        permanent_address: MacAddressLayout = 0x7a0, 64;
    }

    QueryNicVportContextIn = mlx5_ifc_query_nic_vport_context_in_bits[0x80] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
        allowed_list_type: u8 = 0x65, 3;
    }

    QueryNicVportContextOut = mlx5_ifc_query_nic_vport_context_out_bits[0x880] {
        nic_vport_context: NicVportContext = 0x80, 0x800;
    }

    ModifyNicVportFieldSelect = mlx5_ifc_modify_nic_vport_field_select_bits[0x20] {
        affiliation: bool = 0x12, 1;
        node_guid: bool = 0x16, 1;
        mtu: bool = 0x19, 1;
        promisc: bool = 0x1b, 1;
        permanent_address: bool = 0x1c, 1;
        addresses_list: bool = 0x1d, 1;
        roce_en: bool = 0x1e, 1;
    }

    ModifyNicVportContextIn = mlx5_ifc_modify_nic_vport_context_in_bits[0x1000] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
        field_select: ModifyNicVportFieldSelect = 0x60, 32;
        nic_vport_context: NicVportContext = 0x800, 0x800;
    }

    QueryVportStateIn = mlx5_ifc_query_vport_state_in_bits[0x80] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
    }

    QueryVportStateOut = mlx5_ifc_query_vport_state_out_bits[0x80] {
        admin_state: AdminState = 0x78, 4;
        state: u8 = 0x7c, 4;
    }

    AccessRegisterIn = mlx5_ifc_access_register_in_bits[0x80] {
        register_id: RegisterId = 0x50, 16;
        argument: u32 = 0x60, 32;
    }

    PtysReg = mlx5_ifc_ptys_reg_bits[0x200] {
        local_port: u8 = 0x8, 8;
        proto_mask: u8 = 0x1d, 3;
        ext_eth_proto_capability: u32 = 0x40, 32;
        ext_eth_proto_admin: u32 = 0xa0, 32;
        ext_eth_proto_oper: u32 = 0x100, 32;
        connector_type: u8 = 0x17c, 4;
    }

    PaosReg = mlx5_ifc_paos_reg_bits[0x80] {
        local_port: u8 = 0x8, 8;
        admin_status: u8 = 0x14, 4;
        oper_status: u8 = 0x1c, 4;
        ase: bool = 0x20, 1;
    }

    PmtuReg = mlx5_ifc_pmtu_reg_bits[0x80] {
        local_port: u8 = 0x8, 8;
        max_mtu: u16 = 0x20, 16;
        admin_mtu: u16 = 0x40, 16;
        oper_mtu: u16 = 0x60, 16;
    }

    PfccReg = mlx5_ifc_pfcc_reg_bits[0x100] {
        local_port: u8 = 0x8, 8;
        minor_stall_mask: bool = 0x1c, 1;
        critical_stall_mask: bool = 0x1d, 1;
        prio_mask_tx: u8 = 0x28, 8;
        prio_mask_rx: u8 = 0x38, 8;
        pptx: bool = 0x40, 1;
        pptx_mask_n: bool = 0x42, 1;
        pfctx: u8 = 0x48, 8;
        pprx: bool = 0x60, 1;
        pprx_mask_n: bool = 0x62, 1;
        pfcrx: u8 = 0x68, 8;
        device_stall_minor_watermark: u16 = 0x80, 16;
        device_stall_critical_watermark: u16 = 0x90, 16;
    }

    PcamRegs5000To507f = mlx5_ifc_pcam_regs_5000_to_507f_bits[0x80] {
        ppcnt: bool = 0x77, 1;
    }

    PcamEnhancedFeatures = mlx5_ifc_pcam_enhanced_features_bits[0x80] {
        ppcnt_recovery_counters: bool = 0x10, 1;
        rx_icrc_encapsulated_counter: bool = 0x6d, 1;
        ptys_extended_ethernet: bool = 0x72, 1;
        pfcc_mask: bool = 0x76, 1;
        per_lane_error_counters: bool = 0x7a, 1;
        rx_buffer_fullness_counters: bool = 0x7b, 1;
        ppcnt_statistical_group: bool = 0x7f, 1;
    }

    PcamReg = mlx5_ifc_pcam_reg_bits[0x280] {
        feature_group: u8 = 0x8, 8;
        access_reg_group: u8 = 0x18, 8;
        regs_5000_to_507f in "port_access_reg_cap_mask.regs_5000_to_507f": PcamRegs5000To507f = 0x40, 128;
        enhanced_features in "feature_cap_mask.enhanced_features": PcamEnhancedFeatures = 0x140, 128;
    }

    SetNodeIn = mlx5_ifc_set_node_in_bits[0x200] {
        node_description: [u8; 64] = 0x0, 0x200;
    }

    QueryHcaVportPkeyIn = mlx5_ifc_query_hca_vport_pkey_in_bits[0x80] {
        other_vport: bool = 0x40, 1;
        port_num: u8 = 0x4c, 4;
        vport_number: VportNumber = 0x50, 16;
        pkey_index: u16 = 0x70, 16;
    }

    Pkey = mlx5_ifc_pkey_bits[0x20] {
        pkey: u16 = 0x10, 16;
    }
}
