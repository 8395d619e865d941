//! How long the firmware tells the driver to wait for things.

use std::time::Duration;

use cxemu_ifc::{DefaultTimeout, DtorReg, InitSegment};
use serde::Deserialize;

/// What the driver waits when it is told nothing.
const USUAL_COMMAND: Timeout = Timeout(60_000);
const USUAL_QUEUE_START: Timeout = Timeout(2000);

/// From a millisecond to 17 minutes, which is as many as the registers hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Timeout(u32);

impl TryFrom<String> for Timeout {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let millis = humantime::parse_duration(&text).ok().map(|time| time.as_millis());
        match millis.and_then(|millis| u32::try_from(millis).ok()) {
            Some(millis @ 1..=1_020_000) => Ok(Self(millis)),
            _ => Err(format!(r#"{text:?} is not a time from "1 ms" to "17 min""#)),
        }
    }
}

/// The driver's time limits. It keeps its own where there is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timeouts {
    pub command: Option<Timeout>,
    pub queue_start: Option<Timeout>,
    pub health_poll: Option<Timeout>,
    pub pci_toggle: Option<Timeout>,
    pub firmware_reset: Option<Timeout>,
    pub crash_dump: Option<Timeout>,
    pub flush_on_error: Option<Timeout>,
    pub reclaim_pages: Option<Timeout>,
}

impl Timeouts {
    /// After this long, the driver gives up on a command.
    pub fn for_commands(&self) -> Duration {
        Duration::from_millis(self.command.unwrap_or(USUAL_COMMAND).0.into())
    }

    /// The driver reads none of the limits unless the init segment has both of its own.
    pub(crate) fn announce(&self, segment: &mut InitSegment) {
        if *self != Self::default() {
            segment.set_command_ms(self.command.unwrap_or(USUAL_COMMAND).0);
            segment.set_queue_start_ms(self.queue_start.unwrap_or(USUAL_QUEUE_START).0);
        }
    }

    pub(crate) fn register(&self) -> DtorReg {
        let field = |limit: Option<Timeout>| {
            DefaultTimeout::default().with_to_value(limit.map_or(0, |millis| millis.0))
        };
        DtorReg::default()
            .with_health_poll_to(field(self.health_poll))
            .with_pcie_toggle_to(field(self.pci_toggle))
            .with_fw_reset_to(field(self.firmware_reset))
            .with_full_crdump_to(field(self.crash_dump))
            .with_flush_on_err_to(field(self.flush_on_error))
            .with_reclaim_pages_to(field(self.reclaim_pages))
    }
}
