//! What is on each port of the switch, and the cables that lead out of the process.

use cxemu_net::wire::Encoder;
use cxemu_net::{Packet, PortId, PortStatistics, Time};
use serde::Serialize;

use crate::Direction;
use crate::capture::Capture;

/// Carries a back end's frames out of the model. No method may wait.
pub trait Cable {
    /// Takes a frame without its FCS, or counts it as lost.
    fn send(&mut self, frame: &[u8]);

    /// The link's state, and what has been lost so far.
    fn state(&self) -> CableState;
}

/// What a back end knows of its link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CableState {
    /// Whether there is a peer.
    pub up: bool,
    /// How often the link has come up.
    pub connections: u64,
    /// Frames for the peer while there was none.
    pub lost_link_down: u64,
    /// Frames for a peer that had left too many unread.
    pub lost_stalled: u64,
    /// Frames from the peer that were longer than any MTU.
    pub lost_oversize: u64,
}

/// One port of the switch, and what has passed it.
#[derive(Clone, Debug, Serialize)]
pub struct PortReport {
    /// As in a capture.
    pub name: String,
    #[serde(flatten)]
    pub frames: PortStatistics,
    #[serde(flatten)]
    pub station: StationReport,
}

/// What only the station on a port can tell.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(untagged)]
pub enum StationReport {
    Card {
        /// Frames for RoCE's UDP port that the card dropped for their length or headers.
        malformed: u64,
    },
    BackEnd(CableState),
}

/// The port of a back end.
#[derive(Default)]
pub(crate) struct Outlet {
    pub cable: Option<Box<dyn Cable>>,
    encoder: Encoder,
}

impl Outlet {
    /// Sends the frames of a packet, and records the very same bytes.
    pub fn send(&mut self, now: Time, port: PortId, packet: &Packet, capture: &mut Capture) {
        let Some(cable) = &mut self.cable else { return };
        // Encoding cannot fail: the sender checked the payload against the memory that it holds.
        let _ = self.encoder.encode(packet, |frame| {
            capture.record(now, port, Direction::Rx, &Packet::Frame(frame));
            cable.send(frame);
        });
    }

    pub fn state(&self) -> CableState {
        self.cable.as_ref().map(|cable| cable.state()).unwrap_or_default()
    }
}
