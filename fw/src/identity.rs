//! What the card says it is. The values are those of a real ConnectX-6 Dx.

use cxemu_net::Mac;
use cxemu_pcie::{Identity, LinkSpeed};
use cxemu_qpc::limits;

use crate::{Place, Role, Roster};

pub(crate) const BAR0_SIZE: u64 = 32 << 20;
/// Major, minor and subminor.
pub(crate) const FIRMWARE_VERSION: (u8, u8, u16) = (22, 36, 1010);
pub(crate) const HARDWARE_ID: u32 = 0x212;
pub(crate) const IEEE_VENDOR: u32 = 0x02c9;
pub(crate) const BOARD_ID: [u8; 16] = *b"MT_0000000359\0\0\0";

/// The PCI identity of a function of a card.
pub fn identity(roster: Roster, place: Place) -> Identity {
    let physical = place.role == Role::Physical;
    let sfs = roster.eswitch.filter(|_| physical).map_or(0, |eswitch| u64::from(eswitch.sfs));
    Identity {
        vendor: 0x15b3,
        device: if physical { 0x101d } else { 0x101e },
        subsystem_vendor: 0x15b3,
        subsystem: 0x0047,
        revision: 0,
        class: 0x02_0000,
        bar0_size: BAR0_SIZE,
        bar2_size: (sfs > 0).then(|| (sfs * BAR0_SIZE).next_power_of_two()),
        msix_vectors: limits::VECTORS,
        msix_table: 0x2000,
        msix_pba: 0x3000,
        link_speed: LinkSpeed::Gen4,
        link_width: 16,
    }
}

/// A function's permanent address. It is locally administered, so that no real card has it.
pub(crate) fn permanent_mac(card: u8, place: Place) -> Mac {
    let [high, low] = place.vhca_id().to_be_bytes();
    match place.role {
        Role::Physical => Mac([0x02, 0x02, 0xc9, 0, card, place.port + 1]),
        _ => Mac([0x02, 0x02, 0xca, card, high, low]),
    }
}

/// The GUID that a real card derives from its address.
pub(crate) fn guid(Mac([a, b, c, d, e, f]): Mac) -> u64 {
    u64::from_be_bytes([a, b, c, 0x03, 0, d, e, f])
}

/// The names that outlast a function's driver, and that its manager may change.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Nameplate {
    pub mac: Mac,
    pub node_guid: u64,
}

impl Nameplate {
    pub fn new(card: u8, place: Place) -> Self {
        let mac = permanent_mac(card, place);
        Self { mac, node_guid: guid(mac) }
    }
}
