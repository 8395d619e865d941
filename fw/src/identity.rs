//! What the card says it is. The values are those of a real ConnectX-6 Dx.

use cxemu_net::Mac;
use cxemu_pcie::{Identity, LinkSpeed};
use cxemu_qpc::limits;

pub(crate) const BAR0_SIZE: u64 = 32 << 20;
/// Major, minor and subminor.
pub(crate) const FIRMWARE_VERSION: (u8, u8, u16) = (22, 36, 1010);
pub(crate) const HARDWARE_ID: u32 = 0x212;
pub(crate) const IEEE_VENDOR: u32 = 0x02c9;
pub(crate) const BOARD_ID: [u8; 16] = *b"MT_0000000359\0\0\0";

/// The PCI identity of a physical function.
pub fn identity() -> Identity {
    Identity {
        vendor: 0x15b3,
        device: 0x101d,
        subsystem_vendor: 0x15b3,
        subsystem: 0x0047,
        revision: 0,
        class: 0x02_0000,
        bar0_size: BAR0_SIZE,
        msix_vectors: limits::VECTORS,
        msix_table: 0x2000,
        msix_pba: 0x3000,
        link_speed: LinkSpeed::Gen4,
        link_width: 16,
    }
}

/// A function's permanent address. It is locally administered, so that no real card has it.
pub(crate) fn permanent_mac(card: u8, function: u8) -> Mac {
    Mac([0x02, 0x02, 0xc9, 0, card, function + 1])
}

/// The GUID that a real card derives from its address.
pub(crate) fn guid(Mac([a, b, c, d, e, f]): Mac) -> u64 {
    u64::from_be_bytes([a, b, c, 0x03, 0, d, e, f])
}
