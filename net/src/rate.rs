//! The speed of a link.

use az::SaturatingAs;

use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

/// A link's speed, in whole megabits a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate(NonZeroU32);

impl Rate {
    const MAX_MBPS: f64 = 800_000.0;

    /// The rate of this many megabits a second, and at least one.
    pub fn from_mbps(mbps: u32) -> Self {
        Self(NonZeroU32::new(mbps).unwrap_or(NonZeroU32::MIN))
    }

    /// Megabits a second.
    pub fn mbps(self) -> u32 {
        self.0.get()
    }

    /// How long `bytes` take to send, rounded up to a nanosecond.
    pub fn time_for(self, bytes: usize) -> Duration {
        Duration::from_nanos((bytes as u64).saturating_mul(8000).div_ceil(self.mbps().into()))
    }

    /// How many bytes are sent in `span`.
    pub fn bytes_in(self, span: Duration) -> usize {
        usize::try_from(span.as_nanos() * u128::from(self.mbps()) / 8000).unwrap_or(usize::MAX)
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unreadable = || format!("{text:?} is not a rate such as \"25 Gb/s\" or \"100 Mb/s\"");
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).ok_or_else(unreadable)?);
        if unit.contains('B') {
            return Err(format!("{text:?} reads as bytes; give bits, as in \"25 Gb/s\""));
        }
        let scale = match unit.trim().to_lowercase().as_str() {
            "mb/s" | "mbit/s" | "mbps" => 1.0,
            "gb/s" | "gbit/s" | "gbps" => 1000.0,
            _ => return Err(unreadable()),
        };
        let mbps = scale * number.trim().parse::<f64>().map_err(|_| unreadable())?;
        if !(1.0..=Self::MAX_MBPS).contains(&mbps) {
            return Err(format!("{text:?} is not between 1 Mb/s and 800 Gb/s"));
        }
        Ok(Self::from_mbps(mbps.round().saturating_as::<u32>()))
    }
}
