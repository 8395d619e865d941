//! What the manager of an e-switch advertises.

use az::SaturatingAs;
use cxemu_ifc::{CmdHcaCap, ESwitchCap, FlowTableEswitchCap, UAR_SIZE};
use cxemu_steering::limits;

use crate::EswitchSettings;
use crate::commands::flow_tables::table_properties;
use crate::identity::BAR0_SIZE;
use crate::place::FIRST_SF;

/// The bit of `fdb_to_vport_reg_c_id` for register C0, the only one that there is.
pub(crate) const REGISTER_C0: u8 = 1;

/// A function's general capabilities, with those of managing `eswitch`.
pub(crate) fn general(function: CmdHcaCap, eswitch: EswitchSettings) -> CmdHcaCap {
    let manager = function
        .with_vport_group_manager(true)
        .with_eswitch_manager(true)
        .with_q_counter_other_vport(eswitch.representor_counters)
        .with_q_counter_aggregation(eswitch.representor_counters);
    if eswitch.sfs == 0 {
        return manager;
    }
    manager
        .with_sf(true)
        .with_max_num_sf(eswitch.sfs.into())
        .with_sf_base_id(FIRST_SF)
        .with_log_min_sf_size((BAR0_SIZE / UAR_SIZE).ilog2().saturating_as::<u8>())
        .with_vhca_state(true)
        .with_event_on_vhca_state_allocated(true)
        .with_event_on_vhca_state_active(true)
        .with_event_on_vhca_state_in_use(true)
        .with_event_on_vhca_state_teardown_request(true)
}

/// With a `peer`, the e-switches of both ports forward to each other and can share an FDB.
pub(crate) fn eswitch(peer: bool) -> ESwitchCap {
    ESwitchCap::default()
        .with_merged_eswitch(peer)
        .with_root_ft_on_other_esw(peer)
        .with_esw_shared_ingress_acl(peer)
        .with_esw_uplink_ingress_acl(true)
        .with_nic_vport_node_guid_modify(true)
}

pub(crate) fn flow_tables() -> FlowTableEswitchCap {
    let forwarding = table_properties().with_log_max_destination(limits::LOG_DESTINATIONS);
    let marking = table_properties()
        .with_log_max_modify_header_context(limits::LOG_REWRITES)
        .with_max_modify_header_actions(1);
    FlowTableEswitchCap::default()
        .with_fdb_to_vport_reg_c_id(REGISTER_C0)
        .with_flow_table_properties_nic_esw_fdb(forwarding)
        .with_flow_table_properties_esw_acl_ingress(marking)
        .with_flow_table_properties_esw_acl_egress(forwarding)
}
