//! A function's 4 KiB of configuration space.

#![expect(
    clippy::indexing_slicing,
    reason = "`places` keeps a guest within the space, and other offsets are constants"
)]

use az::SaturatingAs;
use az::WrappingAs;

/// The bytes of configuration space.
pub const CONFIG_SIZE: usize = 4096;

const COMMAND: usize = 0x04;
const BUS_MASTER: u8 = 1 << 2;
const BAR0: usize = 0x10;
const BAR2: usize = 0x18;

// The capabilities lie where a ConnectX-6 Dx has them. VPD, SR-IOV and those that serve only link
// training are left out, as are the expansion ROM and the interrupt pin.
const EXPRESS: usize = 0x60;
const MSIX: usize = 0x9c;
const VENDOR: usize = 0xc0;
const POWER: usize = 0x40;
const AER: usize = 0x100;
const ARI: usize = 0x150;

const DEVICE_CONTROL: usize = EXPRESS + 0x08;
const POWER_CONTROL: usize = POWER + 0x04;

/// A link's rate per lane, by its code in the link registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum LinkSpeed {
    /// 8 GT/s.
    Gen3 = 3,
    /// 16 GT/s.
    Gen4 = 4,
}

/// What tells one function from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub vendor: u16,
    pub device: u16,
    pub subsystem_vendor: u16,
    pub subsystem: u16,
    pub revision: u8,
    /// Class, subclass and programming interface.
    pub class: u32,
    /// The bytes of the first BAR, which is 64-bit and prefetchable. A power of two.
    pub bar0_size: u64,
    /// The same for a second BAR.
    pub bar2_size: Option<u64>,
    /// From 1 to 64.
    pub msix_vectors: u16,
    /// Where BAR0 holds the MSI-X table.
    pub msix_table: u32,
    /// Where BAR0 holds the pending bits.
    pub msix_pba: u32,
    pub link_speed: LinkSpeed,
    /// Lanes.
    pub link_width: u8,
}

/// The guest asked for a function-level reset. Configuration space is already reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FunctionLevelReset;

/// The registers, and which of their bits the guest may change.
#[derive(Clone, Debug)]
pub struct ConfigSpace {
    identity: Identity,
    bytes: Box<[u8; CONFIG_SIZE]>,
    writable: Box<[u8; CONFIG_SIZE]>,
}

impl ConfigSpace {
    /// The registers at power-on.
    pub fn new(identity: &Identity) -> Self {
        let mut config =
            Self { identity: *identity, bytes: Box::new([0; _]), writable: Box::new([0; _]) };
        config.define_header();
        config.define_express();
        config.define_capabilities();
        config.define_extended_capabilities();
        config
    }

    /// Fills `data` from `offset`. Bytes past the end read as all ones.
    pub fn read(&self, offset: u64, data: &mut [u8]) {
        data.fill(0xff);
        for (byte, at) in data.iter_mut().zip(places(offset)) {
            *byte = self.bytes[at];
        }
    }

    /// Stores the writable bits of `data`.
    pub fn write(&mut self, offset: u64, data: &[u8]) -> Option<FunctionLevelReset> {
        for (&byte, at) in data.iter().zip(places(offset)) {
            let mut mask = self.writable[at];
            if at == DEVICE_CONTROL + 1 && byte & 0x80 != 0 {
                self.reset();
                return Some(FunctionLevelReset);
            }
            if at == POWER_CONTROL && matches!(byte & 0b11, 1 | 2) {
                // A request for D1 or D2, which the function lacks, changes nothing.
                mask = 0;
            }
            self.bytes[at] = self.bytes[at] & !mask | byte & mask;
        }
        None
    }

    /// Returns every register to its power-on value.
    pub fn reset(&mut self) {
        *self = Self::new(&self.identity);
    }

    /// Whether the guest lets the function do DMA and raise interrupts.
    #[inline]
    pub fn bus_master(&self) -> bool {
        self.bytes[COMMAND] & BUS_MASTER != 0
    }

    fn define(&mut self, at: usize, value: u32, writable: u32) {
        self.bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
        self.writable[at..at + 4].copy_from_slice(&writable.to_le_bytes());
    }

    fn define_header(&mut self) {
        const HAS_CAPABILITIES: u16 = 1 << 4;
        const PREFETCHABLE_64_BIT: u32 = 0b1100;
        let id = self.identity;
        self.define(0x00, halves(id.vendor, id.device), 0);
        // Memory, bus master, parity response, SERR and INTx disable.
        self.define(COMMAND, halves(0, HAS_CAPABILITIES), 0x0546);
        self.define(0x08, id.class << 8 | u32::from(id.revision), 0);
        self.define(0x0c, 0, 0xff); // cache line size
        for (bar, size) in [(BAR0, Some(id.bar0_size)), (BAR2, id.bar2_size)] {
            let Some(address_bits) = size.map(|size| !(size - 1)) else { continue };
            self.define(bar, PREFETCHABLE_64_BIT, address_bits.wrapping_as::<u32>() & !0xf);
            self.define(bar + 4, 0, (address_bits >> 32) as u32);
        }
        self.define(0x2c, halves(id.subsystem_vendor, id.subsystem), 0);
        self.define(0x34, EXPRESS.saturating_as::<u32>(), 0);
        self.define(0x3c, 0, 0xff); // interrupt line
    }

    fn define_express(&mut self) {
        let speed = self.identity.link_speed as u16;
        let link = speed | u16::from(self.identity.link_width) << 4;
        self.define(EXPRESS, capability(0x10, MSIX, 2), 0); // version 2, endpoint
        // 512-byte payloads, extended tags, any L0s and L1 latency, role-based errors and FLR.
        self.define(EXPRESS + 0x04, 0x1000_8fe2, 0);
        // Relaxed ordering, no snoop and 512-byte read requests.
        self.define(DEVICE_CONTROL, 0x2810, 0x79ff);
        self.define(EXPRESS + 0x0c, 1 << 22 | u32::from(link), 0); // ASPM is optional, and absent
        self.define(EXPRESS + 0x10, halves(0, 1 << 12 | link), 0x00c8); // the slot's clock
        self.define(EXPRESS + 0x24, 0x17, 0); // completion timeout ranges A to C, or none
        self.define(EXPRESS + 0x28, 0, 0x5f); // completion timeout and AtomicOp requests
        self.define(EXPRESS + 0x2c, (2 << speed) - 2, 0); // every speed up to the link's
        self.define(EXPRESS + 0x30, speed.into(), 0xf); // target speed
    }

    fn define_capabilities(&mut self) {
        let id = self.identity;
        self.define(MSIX, capability(0x11, VENDOR, id.msix_vectors - 1), 0xc000_0000);
        self.define(MSIX + 0x04, id.msix_table, 0);
        self.define(MSIX + 0x08, id.msix_pba, 0);
        // Drivers warn if this is missing. Its registers read zero, which offers them nothing.
        self.define(VENDOR, capability(0x09, POWER, 0x18), 0);
        // Version 3, 375 mA of auxiliary current, PME from D3cold only.
        self.define(POWER, capability(0x01, 0, 0x81c3), 0);
        self.define(POWER_CONTROL, 1 << 3, 0x0103); // leaving D3hot resets nothing
    }

    fn define_extended_capabilities(&mut self) {
        const UNCORRECTABLE_ERRORS: u32 = 0x001f_f030;
        self.define(AER, extended_capability(0x0001, ARI), 0);
        self.define(AER + 0x08, 0, UNCORRECTABLE_ERRORS); // mask
        self.define(AER + 0x0c, 0x0006_2030, UNCORRECTABLE_ERRORS); // severity
        self.define(AER + 0x14, 0x2000, 0x31c1); // mask of correctable errors
        self.define(ARI, extended_capability(0x000e, 0), 0);
    }
}

/// The offsets from `offset` to the end of the space.
fn places(offset: u64) -> std::ops::Range<usize> {
    usize::try_from(offset).unwrap_or(CONFIG_SIZE)..CONFIG_SIZE
}

fn halves(low: u16, high: u16) -> u32 {
    u32::from(high) << 16 | u32::from(low)
}

fn capability(id: u8, next: usize, first_register: u16) -> u32 {
    halves(u16::from_le_bytes([id, next.saturating_as::<u8>()]), first_register)
}

fn extended_capability(id: u16, next: usize) -> u32 {
    const VERSION: u16 = 1;
    halves(id, next.saturating_as::<u16>() << 4 | VERSION)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) const IDENTITY: Identity = Identity {
        vendor: 0x15b3,
        device: 0x101d,
        subsystem_vendor: 0x15b3,
        subsystem: 0x0047,
        revision: 0,
        class: 0x02_0000,
        bar0_size: 32 << 20,
        bar2_size: None,
        msix_vectors: 64,
        msix_table: 0x2000,
        msix_pba: 0x3000,
        link_speed: LinkSpeed::Gen4,
        link_width: 16,
    };

    fn word(config: &ConfigSpace, at: u32) -> u32 {
        let mut bytes = [0; 4];
        config.read(at.into(), &mut bytes);
        u32::from_le_bytes(bytes)
    }

    #[test]
    fn the_capability_lists_are_in_the_cards_order() {
        let config = ConfigSpace::new(&IDENTITY);
        let walk = |first, next: fn(u32) -> u32| -> Vec<(u32, u32)> {
            std::iter::successors(Some(first), |&at| Some(next(word(&config, at))))
                .take_while(|&at| at != 0)
                .map(|at| (at, word(&config, at) & 0xff))
                .collect()
        };
        let plain = walk(word(&config, 0x34), |header| header >> 8 & 0xff);
        assert_eq!(plain, [(0x60, 0x10), (0x9c, 0x11), (0xc0, 0x09), (0x40, 0x01)]);
        assert_eq!(walk(0x100, |header| header >> 20), [(0x100, 0x01), (0x150, 0x0e)]);
        assert_eq!(word(&config, 0x9c) >> 16, 63);
        assert_eq!(word(&config, 0x70) >> 16 & 0x3ff, 16 << 4 | 4);
    }

    #[test]
    fn writing_ones_sizes_the_bar_and_spares_the_identity() {
        let mut config = ConfigSpace::new(&IDENTITY);
        assert_eq!(config.write(0, &[0xff; 0x40]), None);
        assert_eq!([word(&config, 0x00), word(&config, 0x08)], [0x101d_15b3, 0x0200_0000]);
        assert_eq!([word(&config, 0x10), word(&config, 0x14)], [0xfe00_000c, 0xffff_ffff]);
        assert_eq!([word(&config, 0x18), word(&config, 0x30), word(&config, 0x34)], [0, 0, 0x60]);
    }

    #[test]
    fn a_function_level_reset_stops_dma_and_clears_its_own_bit() {
        let mut config = ConfigSpace::new(&IDENTITY);
        config.write(0x04, &[0x06, 0]);
        assert_eq!(config.write(0x68, &0x5810_u16.to_le_bytes()), None);
        assert!(config.bus_master());
        assert_eq!(config.write(0x68, &0xd810_u16.to_le_bytes()), Some(FunctionLevelReset));
        assert!(!config.bus_master());
        assert_eq!(word(&config, 0x68), 0x2810);
    }

    #[test]
    fn only_d0_and_d3_can_be_entered() {
        let mut config = ConfigSpace::new(&IDENTITY);
        for (asked, entered) in [(1, 0), (3, 3), (2, 3), (0, 0)] {
            config.write(0x44, &[asked]);
            assert_eq!(word(&config, 0x44) & 3, entered);
        }
    }

    #[test]
    fn accesses_past_the_end_find_nothing() {
        let mut config = ConfigSpace::new(&IDENTITY);
        assert_eq!(config.write(u64::MAX, &[0xff; 8]), None);
        assert_eq!(word(&config, 0xffe), 0xffff_0000);
    }
}
