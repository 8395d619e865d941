//! A card: its PCI functions, each with a port.

use cxemu_net::PauseSettings;

use crate::Function;

/// What can differ between cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CardSettings {
    /// The card's place among those on its switch, from which its addresses come.
    pub index: u8,
    /// How many Q counter sets each port has.
    pub q_counter_sets: usize,
    pub line_rate_mbps: u32,
    /// What the port starts with, as if it had learnt it from the switch by DCBX.
    pub pause: PauseSettings,
}

/// A ConnectX-6 Dx.
pub struct Card {
    pub functions: Vec<Function>,
}

impl Card {
    /// A card that has just been powered on, with its cable plugged in.
    pub fn new(settings: &CardSettings) -> Self {
        Self { functions: vec![Function::new(*settings, 0)] }
    }
}
