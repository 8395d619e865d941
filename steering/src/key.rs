//! A packet's header fields, laid out as the driver lays out masks and values.

use std::net::Ipv6Addr;

use cxemu_ifc::{FteMatchParam, FteMatchSetLyr24, FteMatchSetMisc, Layout, Qpn};
use cxemu_net::{Mac, Packet, ROCE_PORT, RoceHeader};
use etherparse::{
    EtherType, IpNumber, LaxLinkExtSlice, LaxNetSlice, LaxSlicedPacket, LinkSlice, TransportSlice,
};
use zerocopy::{Immutable, IntoBytes};

use crate::Source;

/// The 32-bit words in a [`Key`].
pub(crate) const WORDS: usize = size_of::<Key>() / 4;

/// The first two sections of the match parameters, and the metadata. A field that a packet lacks
/// is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoBytes, Immutable)]
#[repr(C, align(4))]
pub(crate) struct Key {
    outer: FteMatchSetLyr24,
    misc: FteMatchSetMisc,
    pub metadata: u32,
}

impl Key {
    /// Fills an empty key with the fields of a packet.
    #[inline(always)]
    pub(crate) fn fill(&mut self, packet: &Packet, source: &Source) {
        self.misc.set_source_sqn(source.queue);
        self.misc.set_source_vhca_port(source.vhca_port);
        self.misc.set_source_port(source.vport.number);
        self.misc.set_source_eswitch_owner_vhca_id(source.vport.eswitch);
        self.metadata = source.metadata;
        self.set_macs(packet.source(), packet.destination());
        match packet {
            Packet::Roce(train) => self.set_roce(&train.header),
            Packet::Frame(bytes) => self.parse(bytes),
        }
    }

    /// Ones in every field that a packet fills.
    pub(crate) fn supported() -> FteMatchParam {
        FteMatchParam::default()
            .with_outer_headers(Layout::all_declared())
            .with_misc_parameters(Layout::all_declared())
            .with_misc_parameters_2(Layout::all_declared())
    }

    /// The key as words, in the host's byte order.
    #[inline]
    pub(crate) fn words(&self) -> &[u32; WORDS] {
        zerocopy::transmute_ref!(self)
    }

    #[inline(always)]
    fn set_roce(&mut self, header: &RoceHeader) {
        let route = &header.route;
        if let Some(tci) = route.vlan_tci {
            self.set_vlan(EtherType::VLAN_TAGGED_FRAME, tci);
        }
        let (class, ttl) = (route.traffic_class, route.hop_limit);
        if route.is_ipv4() {
            let unmapped = |gid: Ipv6Addr| gid.to_bits() & u128::from(u32::MAX);
            self.outer.set_ethertype(EtherType::IPV4.0);
            self.set_ip(4, class, ttl, unmapped(route.source), unmapped(route.destination));
        } else {
            self.outer.set_ethertype(EtherType::IPV6.0);
            self.set_ip(6, class, ttl, route.source.to_bits(), route.destination.to_bits());
            self.misc.set_outer_ipv6_flow_label(route.flow_label);
        }
        self.outer.set_ip_protocol(IpNumber::UDP.0);
        self.outer.set_udp_sport(route.source_port);
        self.outer.set_udp_dport(ROCE_PORT);
        self.misc.set_bth_opcode(header.opcode());
        self.misc.set_bth_dst_qp(header.destination);
    }

    /// Takes the fields of each header of `frame`, up to the first that is cut short or malformed.
    fn parse(&mut self, frame: &[u8]) {
        let Ok(layers) = LaxSlicedPacket::from_ethernet(frame) else { return };
        let Some(LinkSlice::Ethernet2(ethernet)) = &layers.link else { return };
        self.outer.set_ethertype(ethernet.ether_type().0);
        for (depth, extension) in layers.link_exts.iter().enumerate() {
            // The card does not look inside MACsec.
            let LaxLinkExtSlice::Vlan(tag) = extension else { return };
            if let (0, Some(tci)) = (depth, tag.slice().first_chunk()) {
                self.set_vlan(ethernet.ether_type(), u16::from_be_bytes(*tci));
            }
            self.outer.set_ethertype(tag.ether_type().0);
        }
        match &layers.net {
            Some(LaxNetSlice::Ipv4(ip)) => {
                let ip = ip.header();
                let class = ip.dcp().value() << 2 | ip.ecn().value();
                let (from, to) = (ip.source_addr().to_bits(), ip.destination_addr().to_bits());
                self.set_ip(4, class, ip.ttl(), from.into(), to.into());
            }
            Some(LaxNetSlice::Ipv6(ip)) => {
                let ip = ip.header();
                let (from, to) = (ip.source_addr().to_bits(), ip.destination_addr().to_bits());
                self.set_ip(6, ip.traffic_class(), ip.hop_limit(), from, to);
                self.misc.set_outer_ipv6_flow_label(ip.flow_label().value());
            }
            _ => {}
        }
        if let Some(payload) = layers.ip_payload() {
            self.outer.set_ip_protocol(payload.ip_number.0);
            self.outer.set_frag(payload.fragmented);
        }
        if let Some(transport) = &layers.transport {
            self.set_transport(transport);
        }
    }

    fn set_transport(&mut self, transport: &TransportSlice) {
        match transport {
            TransportSlice::Tcp(tcp) => {
                self.outer.set_tcp_sport(tcp.source_port());
                self.outer.set_tcp_dport(tcp.destination_port());
                if let Some(&[high, low]) = tcp.header_slice().get(12..14) {
                    self.outer.set_tcp_flags(u16::from_be_bytes([high, low]));
                }
            }
            TransportSlice::Udp(udp) => {
                self.outer.set_udp_sport(udp.source_port());
                self.outer.set_udp_dport(udp.destination_port());
                if let (ROCE_PORT, &[opcode, _, _, _, _, a, b, c, ..]) =
                    (udp.destination_port(), udp.payload())
                {
                    self.misc.set_bth_opcode(opcode);
                    self.misc.set_bth_dst_qp(Qpn(u32::from_be_bytes([0, a, b, c])));
                }
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn set_macs(&mut self, source: Mac, destination: Mac) {
        let split = |Mac([a, b, c, d, e, f])| {
            (u32::from_be_bytes([a, b, c, d]), u16::from_be_bytes([e, f]))
        };
        let (source, destination) = (split(source), split(destination));
        self.outer.set_smac_47_16(source.0);
        self.outer.set_smac_15_0(source.1);
        self.outer.set_dmac_47_16(destination.0);
        self.outer.set_dmac_15_0(destination.1);
    }

    #[inline(always)]
    fn set_vlan(&mut self, kind: EtherType, tci: u16) {
        self.outer.set_cvlan_tag(kind == EtherType::VLAN_TAGGED_FRAME);
        self.outer.set_svlan_tag(kind != EtherType::VLAN_TAGGED_FRAME);
        self.outer.set_first_prio(tci.to_be_bytes()[0] >> 5);
        self.outer.set_first_cfi(tci & 0x1000 != 0);
        self.outer.set_first_vid(tci);
    }

    /// An IPv4 address takes the low 32 bits of its field.
    #[inline(always)]
    fn set_ip(&mut self, version: u8, class: u8, ttl: u8, source: u128, destination: u128) {
        self.outer.set_ip_version(version);
        self.outer.set_ip_dscp(class >> 2);
        self.outer.set_ip_ecn(class);
        self.outer.set_ttl_hoplimit(ttl);
        self.outer.set_src_ipv4_src_ipv6(source.to_be_bytes());
        self.outer.set_dst_ipv4_dst_ipv6(destination.to_be_bytes());
    }
}

impl From<&FteMatchParam> for Key {
    fn from(parameters: &FteMatchParam) -> Self {
        Self {
            outer: parameters.outer_headers(),
            misc: parameters.misc_parameters(),
            metadata: parameters.misc_parameters_2().metadata_reg_c_0(),
        }
    }
}
