//! The function's own virtual port.

use cxemu_ifc::*;
use cxemu_net::{DEFAULT_P_KEY, Mac};

use crate::capabilities::{LOG_ADDRESS_LIST, LOG_VLAN_LIST};
use crate::error::{CommandError, Result, require};
use crate::identity::{guid, permanent_mac};
use crate::ports::{MASTER, SAME_CARD};
use crate::registers::MAX_MTU;
use crate::request::{Request, WithTail};
use crate::{Caller, Function};

const LIST_ENTRY: usize = 8;
const PARTITIONS: u16 = 128;

/// What the driver has told the vport. With no e-switch to read them, its filters are only kept:
/// the flow tables do the filtering.
#[derive(Debug, Default)]
pub(crate) struct Vport {
    context: NicVportContext,
    /// Unicast addresses, multicast addresses and VLANs, as the driver wrote them.
    lists: [Vec<u8>; 3],
}

fn own_vport(other_vport: bool, number: u16) -> Result<()> {
    require(!other_vport || number == 0, CommandError::NO_SUCH_PORT)
}

pub(super) fn query(
    function: &mut Function,
    request: Request<QueryNicVportContextIn>,
) -> Result<WithTail<QueryNicVportContextOut>> {
    own_vport(request.other_vport(), request.vport_number())?;
    let (path, vport) = (&function.path, &function.session.vport);
    let list = vport
        .lists
        .get(usize::from(request.allowed_list_type()))
        .ok_or(CommandError::OUT_OF_RANGE)?;
    let card = function.settings.index;
    let own_guid = guid(permanent_mac(card, function.index));
    let (high, low) = path.mac.halves();
    let context = vport
        .context
        .with_permanent_address(
            MacAddressLayout::default().with_mac_addr_47_32(high).with_mac_addr_31_0(low),
        )
        .with_system_image_guid(guid(permanent_mac(card, 0)))
        .with_node_guid(own_guid)
        .with_port_guid(own_guid)
        .with_mtu(if vport.context.mtu() == 0 { path.port.mtu() } else { vport.context.mtu() })
        .with_roce_en(path.addresses.enabled)
        .with_qkey_violation_counter(path.q_key_violations)
        .with_allowed_list_type(request.allowed_list_type())
        .with_allowed_list_size((list.len() / LIST_ENTRY) as u16);
    Ok(WithTail(QueryNicVportContextOut::default().with_nic_vport_context(context), list.clone()))
}

pub(super) fn modify(
    function: &mut Caller,
    request: Request<ModifyNicVportContextIn>,
) -> Result<ReplyHeader> {
    own_vport(request.other_vport(), request.vport_number())?;
    let (selected, given) = (request.field_select(), request.nic_vport_context());
    let others = selected
        .with_affiliation(false)
        .with_mtu(false)
        .with_promisc(false)
        .with_permanent_address(false)
        .with_addresses_list(false)
        .with_roce_en(false);
    require(others == Default::default(), CommandError::UNSUPPORTED)?;
    require(!selected.mtu() || given.mtu() <= MAX_MTU, CommandError::OUT_OF_RANGE)?;

    if selected.affiliation() {
        affiliate(function, &given)?;
    }
    let Vport { context, lists } = &mut function.session.vport;
    if selected.addresses_list() {
        let (kind, size) =
            (usize::from(given.allowed_list_type()), usize::from(given.allowed_list_size()));
        let log_most = [LOG_ADDRESS_LIST, LOG_ADDRESS_LIST, LOG_VLAN_LIST].get(kind).copied();
        require(
            log_most.is_some_and(|log_most| size <= 1 << log_most),
            CommandError::OUT_OF_RANGE,
        )?;
        lists[kind] =
            request.tail.get(..size * LIST_ENTRY).ok_or(CommandError::SHORT_INPUT)?.to_vec();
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
    }
    if selected.roce_en() {
        function.path.addresses.enabled = given.roce_en();
    }
    Ok(ReplyHeader::default())
}

/// Lends the function's port to the master of a dual-port device, or takes it back.
fn affiliate(function: &mut Caller, given: &NicVportContext) -> Result<()> {
    let (criteria, master) = (given.affiliation_criteria(), given.affiliated_vhca_id());
    require(function.is_dual_slave() && criteria <= SAME_CARD, CommandError::UNSUPPORTED)?;
    require(master == u16::from(MASTER), CommandError::NO_SUCH_PORT)?;
    function.session.affiliated = criteria == SAME_CARD;
    function.session.vport.context.set_affiliation_criteria(criteria);
    function.card.share_congestion_parameters();
    Ok(())
}

pub(super) fn query_state(
    function: &mut Function,
    request: Request<QueryVportStateIn>,
) -> Result<QueryVportStateOut> {
    const FOLLOWS_THE_LINK: u8 = 2;
    own_vport(request.other_vport(), request.vport_number())?;
    let state = function.path.port.is_up().into();
    Ok(QueryVportStateOut::default().with_admin_state(FOLLOWS_THE_LINK).with_state(state))
}

/// A RoCE port has the default partition, and no other.
pub(super) fn query_partition(
    _: &mut Function,
    request: Request<QueryHcaVportPkeyIn>,
) -> Result<WithTail<ReplyHeader>> {
    own_vport(request.other_vport(), request.vport_number())?;
    require(request.pkey_index() < PARTITIONS, CommandError::OUT_OF_RANGE)?;
    let key = if request.pkey_index() == 0 { DEFAULT_P_KEY } else { 0 };
    Ok(WithTail(ReplyHeader::default(), Pkey::default().with_pkey(key).0.to_vec()))
}
