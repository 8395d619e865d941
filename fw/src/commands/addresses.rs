//! The GID table and multicast groups.

use std::net::Ipv6Addr;

use cxemu_ifc::*;
use cxemu_net::Mac;
use cxemu_qpc::{Gid, RocePort, limits};

use super::queues::with_qp;
use crate::Function;
use crate::capabilities::ROCE_V2;
use crate::error::{CommandError, Result, require};
use crate::request::Request;

/// The place in the GID tables. The first port's number may be left out.
fn place(function: &Function, index: u16, port: u8) -> Result<(RocePort, u8)> {
    let port = function.path.roce_port(port.max(1)).ok_or(CommandError::NO_SUCH_PORT)?;
    let index = u8::try_from(index).ok().filter(|_| index < limits::GIDS);
    Ok((port, index.ok_or(CommandError::OUT_OF_RANGE)?))
}

pub(super) fn set_gid(
    function: &mut Function,
    request: Request<SetRoceAddressIn>,
) -> Result<ReplyHeader> {
    let (port, index) = place(function, request.roce_address_index(), request.vhca_port_num())?;
    let entry = request.roce_address();
    let address = Ipv6Addr::from(entry.source_l3_address());
    require(
        address.is_unspecified() || entry.roce_version() == ROCE_V2,
        CommandError::UNSUPPORTED,
    )?;
    let gid = (!address.is_unspecified()).then(|| Gid {
        address,
        mac: Mac::from_halves(entry.source_mac_47_32(), entry.source_mac_31_0()),
        vlan: entry.vlan_valid().then(|| entry.vlan_id()),
    });
    function.path.addresses.set_gid(port, index, gid);
    Ok(ReplyHeader::default())
}

pub(super) fn query_gid(
    function: &mut Function,
    request: Request<QueryRoceAddressIn>,
) -> Result<QueryRoceAddressOut> {
    let (port, index) = place(function, request.roce_address_index(), request.vhca_port_num())?;
    let entry = function.path.addresses.gid(port, index).map(|gid| {
        let (high, low) = gid.mac.halves();
        RoceAddrLayout::default()
            .with_source_l3_address(gid.address.octets())
            .with_source_mac_47_32(high)
            .with_source_mac_31_0(low)
            .with_vlan_valid(gid.vlan.is_some())
            .with_vlan_id(gid.vlan.unwrap_or(0))
            .with_roce_l3_type(gid.address.to_ipv4_mapped().is_none().into())
            .with_roce_version(ROCE_V2)
    });
    Ok(QueryRoceAddressOut::default().with_roce_address(entry.unwrap_or_default()))
}

pub(super) fn attach(
    function: &mut Function,
    request: Request<AttachToMcgIn>,
) -> Result<ReplyHeader> {
    let qpn = request.qpn();
    let service = with_qp(function, qpn, |qp, _| qp.query().st())?;
    require(service == ServiceType::UD, CommandError::UNSUPPORTED)?;
    if function.path.addresses.attach(request.multicast_gid().into(), qpn)? {
        function.path.queues.hold(qpn);
    }
    Ok(ReplyHeader::default())
}

pub(super) fn detach(
    function: &mut Function,
    request: Request<DetachFromMcgIn>,
) -> Result<ReplyHeader> {
    function.path.addresses.detach(request.multicast_gid().into(), request.qpn())?;
    function.path.queues.release(request.qpn());
    Ok(ReplyHeader::default())
}
