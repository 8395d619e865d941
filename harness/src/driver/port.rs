//! The port, its GIDs and the addresses of its peers.

use std::net::{IpAddr, Ipv6Addr};

use cxemu_ifc::*;
use cxemu_net::Mac;

use super::{Command, Device, Hca, Result};

/// What the port's MTU counts beyond the IP MTU: Ethernet header, VLAN tag and FCS.
const FRAME_OVERHEAD: u16 = 22;
const PORT_UP: u8 = 1;
const PORT_DOWN: u8 = 2;
const ROCE_V2: u8 = 2;
pub(super) const HOP_LIMIT: u8 = 64;

/// A place in the GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidIndex(pub u8);

impl GidIndex {
    /// 192.0.2.1 on card 0, 192.0.2.2 on card 1, and so on.
    pub const IPV4: Self = Self(0);
    /// 2001:db8::1 on card 0, 2001:db8::2 on card 1, and so on.
    pub const IPV6: Self = Self(1);
}

/// The way to a remote port or multicast group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    /// The GID to send from.
    pub source: GidIndex,
    pub mac: Mac,
    pub gid: Ipv6Addr,
    pub dscp: u8,
    /// The Ethernet priority, 0 to 7.
    pub priority: u8,
    pub hop_limit: u8,
    pub udp_source_port: u16,
}

impl Path {
    /// The way to `ip` at `mac`, with default headers.
    pub fn new(source: GidIndex, mac: Mac, ip: IpAddr) -> Self {
        let gid = gid(ip);
        Self {
            source,
            mac,
            gid,
            dscp: 0,
            priority: 0,
            hop_limit: HOP_LIMIT,
            udp_source_port: 0xc000,
        }
    }

    /// The way to a multicast group.
    pub fn multicast(source: GidIndex, group: IpAddr) -> Self {
        let [.., a, b, c, d] = gid(group).octets();
        let mac = match group {
            IpAddr::V4(_) => [0x01, 0x00, 0x5e, b & 0x7f, c, d],
            IpAddr::V6(_) => [0x33, 0x33, a, b, c, d],
        };
        Self::new(source, Mac(mac), group)
    }
}

pub(super) fn gid(ip: IpAddr) -> Ipv6Addr {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

pub(super) fn permanent_address(hca: &Hca) -> Result<Mac> {
    let address = hca.vport()?.permanent_address();
    Ok(Mac::from_halves(address.mac_addr_47_32(), address.mac_addr_31_0()))
}

impl Hca {
    /// The vport's context.
    pub fn vport(&self) -> Result<NicVportContext> {
        let query = Command::bare(Opcode::QUERY_NIC_VPORT_CONTEXT);
        Ok(self.query::<QueryNicVportContextOut>(&query)?.nic_vport_context())
    }

    fn modify_vport(&self, select: ModifyNicVportFieldSelect, to: NicVportContext) -> Result<()> {
        let input = ModifyNicVportContextIn::default().with_field_select(select);
        self.run(&Command::new(Opcode::MODIFY_NIC_VPORT_CONTEXT, input.with_nic_vport_context(to)))
    }

    /// Turns RoCE on or off.
    pub fn set_roce(&self, enabled: bool) -> Result<()> {
        let select = ModifyNicVportFieldSelect::default().with_roce_en(true);
        self.modify_vport(select, NicVportContext::default().with_roce_en(enabled))
    }

    /// Sets the IP MTU, as `ip link set mtu` does.
    pub fn set_mtu(&self, mtu: u16) -> Result<()> {
        let frame = mtu.saturating_add(FRAME_OVERHEAD);
        let register = PmtuReg::default().with_local_port(1).with_admin_mtu(frame);
        self.write_register(RegisterId::PMTU, register)?;
        let select = ModifyNicVportFieldSelect::default().with_mtu(true);
        self.modify_vport(select, NicVportContext::default().with_mtu(frame))
    }

    /// Sets the port's administrative state, as `ip link set up` and `down` do.
    pub fn set_port_enabled(&self, enabled: bool) -> Result<()> {
        let status = if enabled { PORT_UP } else { PORT_DOWN };
        let register = PaosReg::default().with_local_port(1).with_admin_status(status);
        self.write_register(RegisterId::PAOS, register.with_ase(true))
    }

    /// Whether the link is up.
    pub fn has_carrier(&self) -> Result<bool> {
        let state: QueryVportStateOut = self.query(&Command::bare(Opcode::QUERY_VPORT_STATE))?;
        Ok(state.state() == PORT_UP)
    }

    /// The way to this port from a port whose GID at `index` is in the same network as this one's.
    pub fn path(&self, index: GidIndex) -> Result<Path> {
        self.path_on(1, index)
    }

    /// As [`path`](Self::path), for either port of a dual-port device.
    pub fn path_on(&self, port: u8, index: GidIndex) -> Result<Path> {
        let input = QueryRoceAddressIn::default()
            .with_vhca_port_num(port)
            .with_roce_address_index(index.0.into());
        let query = Command::new(Opcode::QUERY_ROCE_ADDRESS, input);
        let entry = self.query::<QueryRoceAddressOut>(&query)?.roce_address();
        let mac = Mac::from_halves(entry.source_mac_47_32(), entry.source_mac_31_0());
        Ok(Path::new(index, mac, entry.source_l3_address().into()))
    }
}

impl Device {
    /// Sets an entry of the GID table. The unspecified IPv6 address deletes it.
    pub fn set_gid(&self, index: GidIndex, ip: IpAddr, vlan: Option<u16>) -> Result<()> {
        self.set_gid_on(1, self.mac(), index, ip, vlan)
    }

    /// Makes `slave`'s port this device's second, with 198.51.100.1 on card 0, and so on.
    pub fn affiliate(&self, slave: &Device) -> Result<()> {
        let [own, lent]: [CmdHcaCap; 2] = [
            self.capabilities(CapabilityType::GENERAL)?,
            slave.capabilities(CapabilityType::GENERAL)?,
        ];
        let context = NicVportContext::default()
            .with_affiliated_vhca_id(own.vhca_id())
            .with_affiliation_criteria(lent.affiliate_nic_vport_criteria());
        slave.modify_vport(ModifyNicVportFieldSelect::default().with_affiliation(true), context)?;
        let ip = [198, 51, 100, self.card().wrapping_add(1)].into();
        self.set_gid_on(2, slave.mac(), GidIndex::IPV4, ip, None)
    }

    fn set_gid_on(
        &self,
        port: u8,
        mac: Mac,
        index: GidIndex,
        ip: IpAddr,
        vlan: Option<u16>,
    ) -> Result<()> {
        let (mac_high, mac_low) = mac.halves();
        let entry = RoceAddrLayout::default()
            .with_source_l3_address(gid(ip).octets())
            .with_source_mac_47_32(mac_high)
            .with_source_mac_31_0(mac_low)
            .with_vlan_valid(vlan.is_some())
            .with_vlan_id(vlan.unwrap_or(0))
            .with_roce_l3_type(ip.is_ipv6().into())
            .with_roce_version(ROCE_V2);
        let input = SetRoceAddressIn::default()
            .with_vhca_port_num(port)
            .with_roce_address_index(index.0.into());
        self.run(&Command::new(Opcode::SET_ROCE_ADDRESS, input.with_roce_address(entry)))
    }
}
