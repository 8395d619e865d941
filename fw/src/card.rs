//! A card: its functions, and the ways of packets between them and its ports.

use std::ops::{Deref, DerefMut};

use cxemu_net::{Packet, PauseSettings, Time};
use cxemu_qpc::{Origin, Outgoing};

use crate::Function;

/// What can differ between cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CardSettings {
    /// The card's place among those on its switch, from which its addresses come.
    pub index: u8,
    /// How many ports it has, each with a physical function.
    pub ports: u8,
    /// How many Q counter sets each port has.
    pub q_counter_sets: usize,
    pub line_rate_mbps: u32,
    /// What the port starts with, as if it had learnt it from the switch by DCBX.
    pub pause: PauseSettings,
}

/// Where a packet goes when it leaves its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    /// Whether it goes back into its function.
    pub loopback: bool,
    /// The port by which it leaves, from 0.
    pub port: Option<u8>,
}

/// A ConnectX-6 Dx.
pub struct Card {
    /// Fixed at power-on. First the physical functions in the order of their ports, then any
    /// other PCI functions, then any that the bus does not show.
    pub functions: Vec<Function>,
}

impl Card {
    /// A card that has just been powered on, with its cables plugged in.
    pub fn new(settings: &CardSettings) -> Self {
        Self { functions: (0..settings.ports).map(|port| Function::new(*settings, port)).collect() }
    }

    /// A function. Panics if the card has none with this index.
    #[inline]
    pub fn function(&mut self, index: u8) -> &mut Function {
        &mut self.functions[usize::from(index)]
    }

    /// A function, for running its commands.
    #[inline]
    pub fn caller(&mut self, index: u8) -> Caller<'_> {
        Caller { card: self, index }
    }

    /// Steers and counts a packet of a function's burst, and says where it goes.
    #[inline]
    pub fn egress(&mut self, from: u8, outgoing: &Outgoing<'_>) -> Exit {
        let function = self.function(from);
        let egress = function.path.egress(outgoing);
        Exit { loopback: egress.loopback, port: egress.wire.then(|| function.port()) }
    }

    /// Takes a packet for a function. One from the wire is for the physical function of its port.
    #[inline]
    pub fn receive(&mut self, now: Time, to: u8, packet: Packet<'_>, origin: Origin) {
        self.function(to).receive(now, packet, origin);
    }
}

/// The function that posted a command, to which it dereferences, and the card around it.
///
/// A handler that needs other functions takes this in place of `&mut Function`.
pub struct Caller<'a> {
    pub(crate) card: &'a mut Card,
    pub(crate) index: u8,
}

impl Deref for Caller<'_> {
    type Target = Function;

    #[inline]
    fn deref(&self) -> &Function {
        &self.card.functions[usize::from(self.index)]
    }
}

impl DerefMut for Caller<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Function {
        self.card.function(self.index)
    }
}
