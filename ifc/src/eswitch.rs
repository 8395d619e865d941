//! The e-switch, and the functions behind its vports.

use crate::layout::{codes, layouts};
use crate::*;

codes! {
    /// A port of an e-switch. VFs have the numbers from 1.
    VportNumber(u16) {
        HOST_PF = 0x0,
        EMBEDDED_CPU = 0xfffe,
        UPLINK = 0xffff,
    }

    /// What the e-switch's manager wants of a vport's link.
    AdminState(u8) {
        DOWN = 0x0,
        UP = 0x1,
        FOLLOWS_UPLINK = 0x2,
    }

    /// How far a sub-function has come.
    VhcaState(u8) {
        INVALID = 0x0,
        ALLOCATED = 0x1,
        ACTIVE = 0x2,
        IN_USE = 0x3,
        TEARDOWN_REQUEST = 0x4,
    }
}

layouts! {
    ESwitchCap = mlx5_ifc_e_switch_cap_bits[0x800] {
        esw_shared_ingress_acl: bool = 0x7, 1;
        esw_uplink_ingress_acl: bool = 0x8, 1;
        root_ft_on_other_esw: bool = 0x9, 1;
        merged_eswitch: bool = 0x1d, 1;
        nic_vport_node_guid_modify: bool = 0x1e, 1;
    }

    FlowTableEswitchCap = mlx5_ifc_flow_table_eswitch_cap_bits[0x8000] {
        fdb_to_vport_reg_c_id: u8 = 0x0, 8;
        flow_table_properties_nic_esw_fdb: FlowTablePropLayout = 0x200, 0x200;
        flow_table_properties_esw_acl_ingress: FlowTablePropLayout = 0x400, 0x200;
        flow_table_properties_esw_acl_egress: FlowTablePropLayout = 0x600, 0x200;
    }

    EswVportContext = mlx5_ifc_esw_vport_context_bits[0x800] {
        fdb_to_vport_reg_c_id: u8 = 0x8, 8;
    }

    EswVportContextFieldsSelect = mlx5_ifc_esw_vport_context_fields_select_bits[0x20] {
        fdb_to_vport_reg_c_id: bool = 0x1b, 1;
    }

    QueryEswVportContextIn = mlx5_ifc_query_esw_vport_context_in_bits[0x80] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
    }

    QueryEswVportContextOut = mlx5_ifc_query_esw_vport_context_out_bits[0x880] {
        esw_vport_context: EswVportContext = 0x80, 0x800;
    }

    ModifyEswVportContextIn = mlx5_ifc_modify_esw_vport_context_in_bits[0x880] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
        field_select: EswVportContextFieldsSelect = 0x60, 32;
        esw_vport_context: EswVportContext = 0x80, 0x800;
    }

    ModifyVportStateIn = mlx5_ifc_modify_vport_state_in_bits[0x80] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
        ingress_connect_valid: bool = 0x72, 1;
        egress_connect_valid: bool = 0x73, 1;
        admin_state: AdminState = 0x78, 4;
    }

    HostParamsContext = mlx5_ifc_host_params_context_bits[0x200] {
        host_pf_disabled: bool = 0xf, 1;
        host_num_of_vfs: u16 = 0x10, 16;
        host_total_vfs: u16 = 0x20, 16;
    }

    QueryEswFunctionsOut = mlx5_ifc_query_esw_functions_out_bits[0x400] {
        host_params_context in "reserved_at_80": HostParamsContext = 0x80, 0x200;
    }

    AllocModifyHeaderContextIn = mlx5_ifc_alloc_modify_header_context_in_bits[0x80] {
        table_type: FlowTableType = 0x60, 8;
        num_of_actions: u8 = 0x78, 8;
    }

    AllocModifyHeaderContextOut = mlx5_ifc_alloc_modify_header_context_out_bits[0x80] {
        modify_header_id: ModifyHeaderId = 0x40, 32;
    }

    DeallocModifyHeaderContextIn = mlx5_ifc_dealloc_modify_header_context_in_bits[0x80] {
        modify_header_id: ModifyHeaderId = 0x40, 32;
    }

    SetActionIn = mlx5_ifc_set_action_in_bits[0x40] {
        action_type: u8 = 0x0, 4;
        field: u16 = 0x4, 12;
        offset: u8 = 0x13, 5;
        length: u8 = 0x1b, 5;
        data: u32 = 0x20, 32;
    }

    AllocSfIn = mlx5_ifc_alloc_sf_in_bits[0x80] {
        function_id: VportNumber = 0x50, 16;
    }

    DeallocSfIn = mlx5_ifc_dealloc_sf_in_bits[0x80] {
        function_id: VportNumber = 0x50, 16;
    }

    VhcaStateContext = mlx5_ifc_vhca_state_context_bits[0x80] {
        arm_change_event: bool = 0x0, 1;
        vhca_state: VhcaState = 0xc, 4;
        sw_function_id: u32 = 0x20, 32;
    }

    VhcaStateFieldSelect = mlx5_ifc_vhca_state_field_select_bits[0x20] {
        sw_function_id: bool = 0x1e, 1;
        arm_change_event: bool = 0x1f, 1;
    }

    QueryVhcaStateIn = mlx5_ifc_query_vhca_state_in_bits[0x80] {
        function_id: VportNumber = 0x50, 16;
    }

    QueryVhcaStateOut = mlx5_ifc_query_vhca_state_out_bits[0x100] {
        vhca_state_context: VhcaStateContext = 0x80, 0x80;
    }

    ModifyVhcaStateIn = mlx5_ifc_modify_vhca_state_in_bits[0x100] {
        function_id: VportNumber = 0x50, 16;
        vhca_state_field_select: VhcaStateFieldSelect = 0x60, 32;
        vhca_state_context: VhcaStateContext = 0x80, 0x80;
    }
}
