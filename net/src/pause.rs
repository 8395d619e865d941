//! The MAC control frames that stop a sender: IEEE 802.3x pause and 802.1Qbb PFC.

use std::time::Duration;

use crate::headers::{ETHERNET_LEN, MACS_LEN, MIN_FRAME_LEN, be16, ether_type, set_be16};
use crate::{Mac, PRIORITIES, Packet, Rate};

const DESTINATION: Mac = Mac([0x01, 0x80, 0xc2, 0, 0, 0x01]);
const GLOBAL_OPCODE: u16 = 0x0001;
const PRIORITY_OPCODE: u16 = 0x0101;

/// A time to pause, in units of 512 bits on the link. Zero ends a pause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quanta(pub u16);

impl Quanta {
    /// Ends a pause.
    pub const RESUME: Self = Self(0);
    /// The longest pause that one frame can ask for.
    pub const MAX: Self = Self(u16::MAX);

    /// How long the pause lasts on a link of this rate.
    pub fn duration(self, rate: Rate) -> Duration {
        rate.time_for(64 * usize::from(self.0))
    }
}

/// What a pause frame asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// Stop every priority.
    Global(Quanta),
    /// Stop the priorities that have a time, and leave the others as they are.
    Priorities([Option<Quanta>; PRIORITIES]),
}

impl Pause {
    /// The request in a MAC control frame, unless it has another opcode or is cut short.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let word = |index: usize| be16(frame, ETHERNET_LEN + 2 * index);
        match (be16(frame, MACS_LEN)?, word(0)?) {
            (ether_type::MAC_CONTROL, GLOBAL_OPCODE) => Some(Self::Global(Quanta(word(1)?))),
            (ether_type::MAC_CONTROL, PRIORITY_OPCODE) => {
                let mut times = [None; PRIORITIES];
                for (priority, time) in times.iter_mut().enumerate() {
                    let named = word(1)? >> priority & 1 != 0;
                    *time = named.then_some(Quanta(word(2 + priority)?));
                }
                Some(Self::Priorities(times))
            }
            _ => None,
        }
    }

    /// The frame that makes this request.
    pub fn frame(&self, source: Mac) -> [u8; MIN_FRAME_LEN] {
        let mut frame = [0; MIN_FRAME_LEN];
        frame[..MACS_LEN].copy_from_slice([DESTINATION.0, source.0].as_flattened());
        set_be16(&mut frame, MACS_LEN, ether_type::MAC_CONTROL);
        let mut set_word =
            |index: usize, value| set_be16(&mut frame, ETHERNET_LEN + 2 * index, value);
        match self {
            Self::Global(time) => {
                set_word(0, GLOBAL_OPCODE);
                set_word(1, time.0);
            }
            Self::Priorities(times) => {
                let mut named = 0;
                for (priority, time) in times.iter().enumerate() {
                    let Some(time) = time else { continue };
                    named |= 1 << priority;
                    set_word(2 + priority, time.0);
                }
                set_word(0, PRIORITY_OPCODE);
                set_word(1, named);
            }
        }
        frame
    }
}

impl<'a> Packet<'a> {
    /// The bytes of a MAC control frame, which goes no further than the other end of its link.
    #[inline]
    pub(crate) fn mac_control(&self) -> Option<&'a [u8]> {
        match *self {
            Self::Frame(frame) if be16(frame, MACS_LEN) == Some(ether_type::MAC_CONTROL) => {
                Some(frame)
            }
            _ => None,
        }
    }
}
