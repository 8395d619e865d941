//! Flow tables, their groups and their entries.

use crate::layout::{codes, layouts};
use crate::*;

codes! {
    /// What a flow table does with a packet that matches no entry.
    MissAction(u8) {
        DEFAULT = 0x0,
        FORWARD = 0x1,
        SWITCH_DOMAIN = 0x2,
    }

    /// What an entry forwards to.
    DestinationType(u8) {
        VPORT = 0x0,
        FLOW_TABLE = 0x1,
        TIR = 0x2,
    }
}

bitflags::bitflags! {
    /// `action`: what an entry does with a packet.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct FlowActions: u16 {
        const ALLOW = 1 << 0;
        const DROP = 1 << 1;
        const FORWARD = 1 << 2;
        const COUNT = 1 << 3;
        const REFORMAT = 1 << 4;
        const DECAPSULATE = 1 << 5;
        const MODIFY_HEADER = 1 << 6;
    }

    /// `modify_enable_mask`: the parts of an entry that a modification replaces.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct EntryParts: u8 {
        const ACTIONS = 1 << 0;
        const FLOW_TAG = 1 << 1;
        const DESTINATIONS = 1 << 2;
        const COUNTERS = 1 << 3;
    }
}

layouts! {
    FlowTableContext = mlx5_ifc_flow_table_context_bits[0x140] {
        reformat_en: bool = 0x0, 1;
        decap_en: bool = 0x1, 1;
        sw_owner: bool = 0x2, 1;
        termination_table: bool = 0x3, 1;
        table_miss_action: MissAction = 0x4, 4;
        level: u8 = 0x8, 8;
        log_size: u8 = 0x18, 8;
        table_miss_id: FlowTableId = 0x28, 24;
        lag_master_next_table_id: FlowTableId = 0x48, 24;
    }

    CreateFlowTableIn = mlx5_ifc_create_flow_table_in_bits[0x200] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
        table_type: FlowTableType = 0x80, 8;
        flow_table_context: FlowTableContext = 0xc0, 0x140;
    }

    CreateFlowTableOut = mlx5_ifc_create_flow_table_out_bits[0x80] {
        table_id: FlowTableId = 0x48, 24;
    }

    ModifyFlowTableIn = mlx5_ifc_modify_flow_table_in_bits[0x200] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
        modify_field_select: u16 = 0x70, 16;
        table_type: FlowTableType = 0x80, 8;
        table_id: FlowTableId = 0xa8, 24;
        flow_table_context: FlowTableContext = 0xc0, 0x140;
    }

    DestroyFlowTableIn = mlx5_ifc_destroy_flow_table_in_bits[0x200] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
        table_type: FlowTableType = 0x80, 8;
        table_id: FlowTableId = 0xa8, 24;
    }

    SetFlowTableRootIn = mlx5_ifc_set_flow_table_root_in_bits[0x200] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
        table_type: FlowTableType = 0x80, 8;
        table_id: FlowTableId = 0xa8, 24;
        underlay_qpn: Qpn = 0xc8, 24;
        table_eswitch_owner_vhca_id_valid: bool = 0xe0, 1;
        table_eswitch_owner_vhca_id: u16 = 0xf0, 16;
    }

    /// Groups may mask every field declared here, so steering must fill each from a packet.
    FteMatchSetLyr24 = mlx5_ifc_fte_match_set_lyr_2_4_bits[0x200] {
        smac_47_16: u32 = 0x0, 32;
        smac_15_0: u16 = 0x20, 16;
        ethertype: u16 = 0x30, 16;
        dmac_47_16: u32 = 0x40, 32;
        dmac_15_0: u16 = 0x60, 16;
        first_prio: u8 = 0x70, 3;
        first_cfi: bool = 0x73, 1;
        first_vid: u16 = 0x74, 12;
        ip_protocol: u8 = 0x80, 8;
        ip_dscp: u8 = 0x88, 6;
        ip_ecn: u8 = 0x8e, 2;
        cvlan_tag: bool = 0x90, 1;
        svlan_tag: bool = 0x91, 1;
        frag: bool = 0x92, 1;
        ip_version: u8 = 0x93, 4;
        tcp_flags: u16 = 0x97, 9;
        tcp_sport: u16 = 0xa0, 16;
        tcp_dport: u16 = 0xb0, 16;
        ttl_hoplimit: u8 = 0xd8, 8;
        udp_sport: u16 = 0xe0, 16;
        udp_dport: u16 = 0xf0, 16;
        src_ipv4_src_ipv6: [u8; 16] = 0x100, 128;
        dst_ipv4_dst_ipv6: [u8; 16] = 0x180, 128;
    }

    /// Groups may mask every field declared here, so steering must fill each from a packet.
    FteMatchSetMisc = mlx5_ifc_fte_match_set_misc_bits[0x200] {
        source_vhca_port: u8 = 0x4, 4;
        source_sqn: Qpn = 0x8, 24;
        source_eswitch_owner_vhca_id: u16 = 0x20, 16;
        source_port: VportNumber = 0x30, 16;
        bth_opcode: u8 = 0xb8, 8;
        outer_ipv6_flow_label: u32 = 0xec, 20;
        bth_dst_qp: Qpn = 0x148, 24;
    }

    /// Groups may mask every field declared here, so steering must fill each from a packet.
    FteMatchSetMisc2 = mlx5_ifc_fte_match_set_misc2_bits[0x200] {
        metadata_reg_c_0: u32 = 0x160, 32;
    }

    FteMatchParam = mlx5_ifc_fte_match_param_bits[0x1000] {
        outer_headers: FteMatchSetLyr24 = 0x0, 0x200;
        misc_parameters: FteMatchSetMisc = 0x200, 0x200;
        misc_parameters_2: FteMatchSetMisc2 = 0x600, 0x200;
    }

    CreateFlowGroupIn = mlx5_ifc_create_flow_group_in_bits[0x2000] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
        table_type: FlowTableType = 0x80, 8;
        group_type: u8 = 0x8c, 4;
        table_id: FlowTableId = 0xa8, 24;
        start_flow_index: u32 = 0xe0, 32;
        end_flow_index: u32 = 0x120, 32;
        match_criteria_enable: u8 = 0x1f8, 8;
        match_criteria: FteMatchParam = 0x200, 0x1000;
    }

    CreateFlowGroupOut = mlx5_ifc_create_flow_group_out_bits[0x80] {
        group_id: FlowGroupId = 0x48, 24;
    }

    DestroyFlowGroupIn = mlx5_ifc_destroy_flow_group_in_bits[0x200] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
        table_type: FlowTableType = 0x80, 8;
        table_id: FlowTableId = 0xa8, 24;
        group_id: FlowGroupId = 0xc0, 32;
    }

    FlowContext = mlx5_ifc_flow_context_bits[0x1800] {
        group_id: FlowGroupId = 0x20, 32;
        flow_tag: u32 = 0x48, 24;
        action: u16 = 0x70, 16;
        extended_destination: bool = 0x80, 1;
        destination_list_size: u32 = 0x88, 24;
        flow_counter_list_size: u32 = 0xa8, 24;
        packet_reformat_id: ReformatId = 0xc0, 32;
        modify_header_id: ModifyHeaderId = 0xe0, 32;
        match_value: FteMatchParam = 0x200, 0x1000;
    }

    DestFormatStruct = mlx5_ifc_dest_format_struct_bits[0x40] {
        destination_type: DestinationType = 0x0, 8;
        destination_id: u32 = 0x8, 24;
        destination_eswitch_owner_vhca_id_valid: bool = 0x20, 1;
        destination_eswitch_owner_vhca_id: u16 = 0x30, 16;
    }

    FlowCounterList = mlx5_ifc_flow_counter_list_bits[0x40] {
        flow_counter_id: FlowCounterId = 0x0, 32;
    }

    SetFteIn = mlx5_ifc_set_fte_in_bits[0x1a00] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
        table_type: FlowTableType = 0x80, 8;
        table_id: FlowTableId = 0xa8, 24;
        ignore_flow_level: bool = 0xc0, 1;
        modify_enable_mask: u8 = 0xd8, 8;
        flow_index: u32 = 0x100, 32;
        flow_context: FlowContext = 0x200, 0x1800;
    }

    DeleteFteIn = mlx5_ifc_delete_fte_in_bits[0x200] {
        other_vport: bool = 0x40, 1;
        vport_number: VportNumber = 0x50, 16;
        table_type: FlowTableType = 0x80, 8;
        table_id: FlowTableId = 0xa8, 24;
        flow_index: u32 = 0x100, 32;
    }

    /// The card advertises every field declared here.
    FlowTableFieldsSupported = mlx5_ifc_flow_table_fields_supported_bits[0x80] {
        outer_dmac: bool = 0x0, 1;
        outer_smac: bool = 0x1, 1;
        outer_ether_type: bool = 0x2, 1;
        outer_ip_version: bool = 0x3, 1;
        outer_first_prio: bool = 0x4, 1;
        outer_first_cfi: bool = 0x5, 1;
        outer_first_vid: bool = 0x6, 1;
        outer_ipv4_ttl: bool = 0x7, 1;
        outer_sip: bool = 0xc, 1;
        outer_dip: bool = 0xd, 1;
        outer_frag: bool = 0xe, 1;
        outer_ip_protocol: bool = 0xf, 1;
        outer_ip_ecn: bool = 0x10, 1;
        outer_ip_dscp: bool = 0x11, 1;
        outer_udp_sport: bool = 0x12, 1;
        outer_udp_dport: bool = 0x13, 1;
        outer_tcp_sport: bool = 0x14, 1;
        outer_tcp_dport: bool = 0x15, 1;
        outer_tcp_flags: bool = 0x16, 1;
        source_vhca_port: bool = 0x1e, 1;
        bth_dst_qp: bool = 0x5a, 1;
    }

    FlowTableFieldsSupported2 = mlx5_ifc_flow_table_fields_supported_2_bits[0x80] {
        bth_opcode: bool = 0xe, 1;
    }

    FlowTablePropLayout = mlx5_ifc_flow_table_prop_layout_bits[0x200] {
        ft_support: bool = 0x0, 1;
        flow_counter: bool = 0x2, 1;
        flow_modify_en: bool = 0x3, 1;
        modify_root: bool = 0x4, 1;
        identified_miss_table_mode: bool = 0x5, 1;
        flow_table_modify: bool = 0x6, 1;
        reformat: bool = 0x7, 1;
        decap: bool = 0x8, 1;
        reformat_l3_tunnel_to_l2: bool = 0x12, 1;
        reformat_l2_to_l3_tunnel: bool = 0x13, 1;
        reformat_and_modify_action: bool = 0x14, 1;
        table_miss_action_domain: bool = 0x17, 1;
        reformat_and_fwd_to_table: bool = 0x19, 1;
        log_max_ft_size: u8 = 0x22, 6;
        log_max_modify_header_context: u8 = 0x28, 8;
        max_modify_header_actions: u8 = 0x30, 8;
        max_ft_level: u8 = 0x38, 8;
        log_max_ft_num: u8 = 0x78, 8;
        log_max_flow_counter: u8 = 0x90, 8;
        log_max_destination: u8 = 0x98, 8;
        log_max_flow: u8 = 0xb8, 8;
        ft_field_support: FlowTableFieldsSupported = 0x100, 128;
        ft_field_bitmask_support: FlowTableFieldsSupported = 0x180, 128;
    }

    FlowTableNicCap = mlx5_ifc_flow_table_nic_cap_bits[0x8000] {
        nic_rx_multi_path_tirs: bool = 0x0, 1;
        encap_general_header: bool = 0x20, 1;
        log_max_packet_reformat_context: u8 = 0x2b, 5;
        max_encap_header_size: u16 = 0x36, 10;
        flow_table_properties_nic_receive: FlowTablePropLayout = 0x200, 0x200;
        flow_table_properties_nic_receive_rdma: FlowTablePropLayout = 0x400, 0x200;
        flow_table_properties_nic_transmit: FlowTablePropLayout = 0x800, 0x200;
        flow_table_properties_nic_transmit_rdma: FlowTablePropLayout = 0xa00, 0x200;
        ft_field_support_2_nic_receive_rdma: FlowTableFieldsSupported2 = 0x1500, 128;
        ft_field_support_2_nic_transmit_rdma: FlowTableFieldsSupported2 = 0x1800, 128;
    }

    PacketReformatContextIn = mlx5_ifc_packet_reformat_context_in_bits[0x40] {
        reformat_type: u8 = 0x0, 8;
        reformat_data_size: u16 = 0x16, 10;
        reformat_data: [u8; 2] = 0x30, 16;
    }

    AllocPacketReformatContextIn = mlx5_ifc_alloc_packet_reformat_context_in_bits[0x120] {
        packet_reformat_context: PacketReformatContextIn = 0xe0, 64;
    }

    AllocPacketReformatContextOut = mlx5_ifc_alloc_packet_reformat_context_out_bits[0x80] {
        packet_reformat_id: ReformatId = 0x40, 32;
    }

    DeallocPacketReformatContextIn = mlx5_ifc_dealloc_packet_reformat_context_in_bits[0x80] {
        packet_reformat_id: ReformatId = 0x40, 32;
    }
}
