//! The function's RoCE addresses: its GID table and its multicast groups.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use cxemu_ifc::Qpn;
use cxemu_net::{Mac, Route, ecn};

use crate::{RocePort, TableError, limits};

const VLAN_ID_MASK: u16 = 0xfff;

/// An entry of the GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    pub address: Ipv6Addr,
    pub mac: Mac,
    pub vlan: Option<u16>,
}

/// Where an address path or an address vector leads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Destination {
    pub port: RocePort,
    pub gid_index: u8,
    pub mac: Mac,
    pub address: Ipv6Addr,
    pub dscp: u8,
    pub hop_limit: u8,
    pub flow_label: u32,
    pub source_port: u16,
    pub priority: u8,
}

/// The addresses at which a function takes RoCE packets.
#[derive(Debug, Default)]
pub struct Addresses {
    /// Each port's, as long as the highest index in use, so that a search is short.
    gids: [Vec<Option<Gid>>; 2],
    groups: BTreeMap<Ipv6Addr, Vec<Qpn>>,
    /// The QPs that the wire knows as QP 1, at most as many as there are ports.
    pub gsi: Vec<Qpn>,
    /// Whether the driver has turned RoCE on.
    pub enabled: bool,
}

#[expect(clippy::indexing_slicing, reason = "each port has a list, which grows before it is set")]
impl Addresses {
    /// The entry at `index`.
    pub fn gid(&self, port: RocePort, index: u8) -> Option<Gid> {
        *self.gids[port as usize].get(usize::from(index))?
    }

    /// Sets or deletes an entry.
    pub fn set_gid(&mut self, port: RocePort, index: u8, gid: Option<Gid>) {
        let (gids, index) = (&mut self.gids[port as usize], usize::from(index));
        gids.resize(gids.len().max(index + 1), None);
        gids[index] = gid;
        while gids.pop_if(|gid| gid.is_none()).is_some() {}
    }

    /// The outer headers of packets to `to`, if its source GID exists.
    #[inline]
    pub(crate) fn route(&self, to: Destination) -> Option<Route> {
        let source = self.gid(to.port, to.gid_index)?;
        Some(Route {
            destination_mac: to.mac,
            source_mac: source.mac,
            vlan_tci: source.vlan.map(|id| u16::from(to.priority) << 13 | id),
            source: source.address,
            destination: to.address,
            traffic_class: to.dscp << 2 | ecn::CAPABLE,
            hop_limit: to.hop_limit,
            flow_label: to.flow_label,
            source_port: to.source_port,
            priority: to.priority,
        })
    }

    /// Whether `mac` is the address of one of a port's GIDs.
    #[inline]
    pub(crate) fn has_mac(&self, port: RocePort, mac: Mac) -> bool {
        self.gids[port as usize].iter().flatten().any(|gid| gid.mac == mac)
    }

    /// Whether a packet is for one of a port's GIDs, or for a group that has members.
    #[inline]
    pub fn accepts(&self, port: RocePort, route: &Route) -> bool {
        if route.destination_mac.is_group() {
            return self.enabled && self.groups.contains_key(&route.destination);
        }
        // VLAN 0 carries a priority and no VLAN.
        let vlan = route.vlan_tci.map_or(0, |tci| tci & VLAN_ID_MASK);
        let matches = |gid: &Gid| {
            gid.address == route.destination
                && gid.mac == route.destination_mac
                && gid.vlan.unwrap_or(0) == vlan
        };
        self.enabled && self.gids[port as usize].iter().flatten().any(matches)
    }

    /// The members of a multicast group.
    pub(crate) fn members(&self, group: Ipv6Addr) -> &[Qpn] {
        self.groups.get(&group).map_or(&[], Vec::as_slice)
    }

    /// Every multicast group, with its members.
    pub fn groups(&self) -> impl Iterator<Item = (Ipv6Addr, &[Qpn])> {
        self.groups.iter().map(|(group, members)| (*group, members.as_slice()))
    }

    /// Adds a QP to a group, and returns whether it is new there.
    pub fn attach(&mut self, group: Ipv6Addr, qpn: Qpn) -> Result<bool, TableError> {
        let members = self.members(group);
        if members.contains(&qpn) {
            return Ok(false);
        }
        if members.len() >= limits::QPS_PER_MULTICAST_GROUP as usize
            || (members.is_empty() && self.groups.len() >= 1 << limits::LOG_MULTICAST_GROUPS)
        {
            return Err(TableError::Full);
        }
        self.groups.entry(group).or_default().push(qpn);
        Ok(true)
    }

    /// Takes a QP out of a group.
    pub fn detach(&mut self, group: Ipv6Addr, qpn: Qpn) -> Result<(), TableError> {
        let members = self.groups.get_mut(&group).ok_or(TableError::Missing)?;
        members
            .remove(members.iter().position(|member| *member == qpn).ok_or(TableError::Missing)?);
        if members.is_empty() {
            self.groups.remove(&group);
        }
        Ok(())
    }
}
