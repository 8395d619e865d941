//! A card's configuration space and registers.

use std::time::Duration;

use cxemu_emu::FunctionId;
use cxemu_ifc::{UAR_SIZE, UarPage};

use super::{Error, Memory, Result, Testbed};

const COMMAND: u64 = 0x04;
const MEMORY_AND_BUS_MASTER: u16 = 0b110;
const CAPABILITY_LIST: u64 = 0x34;
/// No more capabilities than this fit, so a longer list is a loop.
const MAX_CAPABILITIES: usize = 48;
const EXPRESS: u8 = 0x10;
const DEVICE_CONTROL: u64 = 0x08;
const START_RESET: u16 = 1 << 15;
const MSI_X: u8 = 0x11;
const MSI_X_CONTROL: u64 = 0x02;
const MSI_X_ENABLE: u16 = 1 << 15;

/// A function as its host's bus shows it. Every other part of the driver goes through this.
#[derive(Clone)]
pub struct Pci {
    testbed: Testbed,
    id: FunctionId,
    memory: Memory,
}

impl Pci {
    pub(super) fn new(testbed: Testbed, id: FunctionId, memory: Memory) -> Self {
        Self { testbed, id, memory }
    }

    /// The testbed that holds the card.
    pub fn testbed(&self) -> &Testbed {
        &self.testbed
    }

    /// The card's number in its testbed.
    pub fn card(&self) -> u8 {
        self.id.card_index()
    }

    /// The host's memory.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The function's name in the emulator.
    pub fn id(&self) -> FunctionId {
        self.id
    }

    /// Reads a word of configuration space.
    pub fn config(&self, offset: u64) -> u16 {
        let mut word = [0; 2];
        self.testbed.emulator().function(self.id()).config_read(offset, &mut word);
        u16::from_le_bytes(word)
    }

    /// Writes a word of configuration space.
    pub fn set_config(&self, offset: u64, word: u16) {
        self.testbed.emulator().function(self.id()).config_write(offset, &word.to_le_bytes());
    }

    /// Reads a register of BAR0.
    pub fn read32(&self, offset: u64) -> u32 {
        let mut word = [0; 4];
        let now = self.testbed.now();
        self.testbed.emulator().function(self.id()).bar_read(now, offset, &mut word);
        u32::from_be_bytes(word)
    }

    /// Writes to BAR0 in one access.
    #[inline]
    pub fn write(&self, offset: u64, bytes: &[u8]) {
        self.testbed.emulator().function(self.id()).bar_write(self.testbed.now(), offset, bytes);
    }

    /// Writes to a doorbell of a UAR page.
    #[inline]
    pub fn ring(&self, page: UarPage, doorbell: u64, bytes: &[u8]) {
        self.write(u64::from(page.0) * UAR_SIZE + doorbell, bytes);
    }

    /// The MSI-X vectors raised since the last call, one bit each.
    pub(super) fn take_interrupts(&self) -> u64 {
        self.testbed.emulator().function(self.id()).take_interrupts()
    }

    /// Lets the card decode its BAR, reach memory and interrupt.
    pub fn enable(&self) -> Result<()> {
        self.set_bits(COMMAND, MEMORY_AND_BUS_MASTER);
        self.set_bits(self.capability(MSI_X)? + MSI_X_CONTROL, MSI_X_ENABLE);
        Ok(())
    }

    /// Performs a function-level reset, and waits as long as PCIe prescribes.
    pub fn reset(&self) -> Result<()> {
        self.set_bits(self.capability(EXPRESS)? + DEVICE_CONTROL, START_RESET);
        self.testbed.run_for(Duration::from_millis(100))
    }

    fn set_bits(&self, offset: u64, bits: u16) {
        self.set_config(offset, self.config(offset) | bits);
    }

    fn capability(&self, id: u8) -> Result<u64> {
        let first = self.config(CAPABILITY_LIST) as u8;
        std::iter::successors(Some(first), |&at| Some((self.config(at.into()) >> 8) as u8))
            .take(MAX_CAPABILITIES)
            .take_while(|&at| at != 0)
            .map(u64::from)
            .find(|&at| self.config(at) as u8 == id)
            .ok_or(Error::Contract("a PCI capability is missing"))
    }
}
