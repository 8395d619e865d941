//! A function's virtual port, as it sees it and as its manager does.

use az::SaturatingAs;
use cxemu_ifc::*;
use cxemu_net::{DEFAULT_P_KEY, Mac};
use cxemu_qpc::RocePort;

use super::eswitch::ESWITCH_SIDE;
use crate::capabilities::{LOG_ADDRESS_LIST, LOG_VLAN_LIST};
use crate::error::{CommandError, Result, require};
use crate::identity::{guid, permanent_mac};
use crate::ports::{MASTER, SAME_CARD};
use crate::registers::MAX_MTU;
use crate::request::{Request, WithTail};
use crate::{Caller, Function, Place};

const LIST_ENTRY: usize = 8;
const PARTITIONS: u16 = 128;

/// What the driver has told the vport. The flow tables do the filtering; only an e-switch with no
/// FDB reads the unicast addresses.
#[derive(Debug, Default)]
pub(crate) struct Vport {
    context: NicVportContext,
    /// Unicast addresses, multicast addresses and VLANs, as the driver wrote them.
    lists: [Vec<u8>; 3],
}

impl Function {
    /// Whether the function takes frames for this unicast address.
    pub(crate) fn has_address(&self, mac: Mac) -> bool {
        let [unicast, ..] = &self.session.vport.lists;
        self.path.has_mac(RocePort::First, mac)
            || unicast.chunks(LIST_ENTRY).any(|entry| entry.ends_with(&mac.0))
    }
}

pub(super) fn query(
    caller: &mut Caller,
    request: Request<QueryNicVportContextIn>,
) -> Result<WithTail<QueryNicVportContextOut>> {
    let function = caller.subject(request.other_vport(), request.vport_number())?;
    let (path, vport) = (&function.path, &function.session.vport);
    let list = vport
        .lists
        .get(usize::from(request.allowed_list_type()))
        .ok_or(CommandError::OUT_OF_RANGE)?;
    let card = function.settings.index;
    let (high, low) = path.mac.halves();
    let context = vport
        .context
        .with_permanent_address(
            MacAddressLayout::default().with_mac_addr_47_32(high).with_mac_addr_31_0(low),
        )
        .with_system_image_guid(guid(permanent_mac(card, Place::physical(0))))
        .with_node_guid(function.nameplate.node_guid)
        .with_port_guid(guid(permanent_mac(card, function.place)))
        .with_mtu(if vport.context.mtu() == 0 { path.port.mtu() } else { vport.context.mtu() })
        .with_roce_en(path.addresses.enabled)
        .with_qkey_violation_counter(path.q_key_violations)
        .with_allowed_list_type(request.allowed_list_type())
        .with_allowed_list_size((list.len() / LIST_ENTRY).saturating_as::<u16>());
    Ok(WithTail(QueryNicVportContextOut::default().with_nic_vport_context(context), list.clone()))
}

pub(super) fn modify(
    caller: &mut Caller,
    request: Request<ModifyNicVportContextIn>,
) -> Result<ReplyHeader> {
    let by_manager = request.other_vport() && caller.managed().is_some();
    let function = caller.subject(request.other_vport(), request.vport_number())?;
    let (selected, given) = (request.field_select(), request.nic_vport_context());
    let others = selected
        .with_affiliation(false)
        .with_node_guid(selected.node_guid() && !by_manager)
        .with_mtu(false)
        .with_promisc(false)
        .with_permanent_address(false)
        .with_addresses_list(false)
        .with_roce_en(false);
    require(others == Default::default(), CommandError::UNSUPPORTED)?;
    require(!selected.mtu() || given.mtu() <= MAX_MTU, CommandError::OUT_OF_RANGE)?;

    let (kind, size) =
        (usize::from(given.allowed_list_type()), usize::from(given.allowed_list_size()));
    let log_most = [LOG_ADDRESS_LIST, LOG_ADDRESS_LIST, LOG_VLAN_LIST].get(kind);
    let listed = selected.addresses_list().then(|| {
        require(log_most.is_some_and(|log| size <= 1 << log), CommandError::OUT_OF_RANGE)?;
        request.tail.get(..size * LIST_ENTRY).ok_or(CommandError::SHORT_INPUT)
    });
    let listed = listed.transpose()?;

    if selected.affiliation() {
        affiliate(function, &given)?;
    }
    let Vport { context, lists } = &mut function.session.vport;
    if let (Some(listed), Some(list)) = (listed, lists.get_mut(kind)) {
        *list = listed.to_vec();
    }
    if selected.mtu() {
        context.set_mtu(given.mtu());
    }
    if selected.promisc() {
        context.set_promisc_uc(given.promisc_uc());
        context.set_promisc_mc(given.promisc_mc());
        context.set_promisc_all(given.promisc_all());
    }
    if selected.permanent_address() {
        let address = given.permanent_address();
        function.path.mac = Mac::from_halves(address.mac_addr_47_32(), address.mac_addr_31_0());
        if by_manager {
            function.nameplate.mac = function.path.mac;
        }
    }
    if selected.node_guid() {
        function.nameplate.node_guid = given.node_guid();
    }
    if selected.roce_en() {
        function.path.addresses.enabled = given.roce_en();
    }
    if selected.affiliation() {
        caller.card.share_congestion_parameters();
    }
    Ok(ReplyHeader::default())
}

/// Lends the function's port to the master of a dual-port device, or takes it back.
fn affiliate(function: &mut Function, given: &NicVportContext) -> Result<()> {
    let (criteria, master) = (given.affiliation_criteria(), given.affiliated_vhca_id());
    require(function.is_dual_slave() && criteria <= SAME_CARD, CommandError::UNSUPPORTED)?;
    require(master == u16::from(MASTER), CommandError::NO_SUCH_PORT)?;
    function.session.affiliated = criteria == SAME_CARD;
    function.session.vport.context.set_affiliation_criteria(criteria);
    Ok(())
}

pub(super) fn query_state(
    caller: &mut Caller,
    request: Request<QueryVportStateIn>,
) -> Result<QueryVportStateOut> {
    let function = caller.subject(request.other_vport(), request.vport_number())?;
    let (place, vport, link) =
        (function.place, function.path.vport.number, function.path.port.is_up());
    let manager = caller.card.function(place.port);
    let up = if request.op_mod == ESWITCH_SIDE { manager.gives_link(vport) } else { link };
    let admin_state = manager.session.eswitch.admin_state(vport);
    Ok(QueryVportStateOut::default().with_admin_state(admin_state).with_state(up.into()))
}

/// A RoCE port has the default partition, and no other.
pub(super) fn query_partition(
    caller: &mut Caller,
    request: Request<QueryHcaVportPkeyIn>,
) -> Result<WithTail<ReplyHeader>> {
    caller.subject(request.other_vport(), request.vport_number())?;
    require(request.pkey_index() < PARTITIONS, CommandError::OUT_OF_RANGE)?;
    let key = if request.pkey_index() == 0 { DEFAULT_P_KEY } else { 0 };
    Ok(WithTail(ReplyHeader::default(), Pkey::default().with_pkey(key).0.to_vec()))
}
