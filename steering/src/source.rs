//! What the tables know of a packet besides its headers.

use cxemu_ifc::{Qpn, VportNumber};

/// A vport of one of a card's e-switches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct VportAddress {
    /// The `vhca_id` of the function that manages the e-switch.
    pub eswitch: u16,
    pub number: VportNumber,
}

/// Where a packet comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// The queue that sends it, or zero on receive.
    pub queue: Qpn,
    /// The port of the RDMA device, from 1.
    pub vhca_port: u8,
    pub vport: VportAddress,
    /// Register C0, in which the driver has ingress ACLs note the vport.
    pub metadata: u32,
}

impl From<Qpn> for Source {
    #[inline]
    fn from(queue: Qpn) -> Self {
        Self { queue, vhca_port: 1, ..Self::default() }
    }
}
