//! What a scenario says about the switch's links.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use az::SaturatingAs;
use bytesize::{ByteSize, KIB, MIB};
use serde::{Deserialize, Deserializer};

use crate::PauseSettings;
use crate::{PRIORITIES, Rate};

/// The most bytes that one queue, threshold or cable may hold.
const MAX_BYTES: u64 = 256 * MIB;
/// The least that a queue may hold: one frame of the largest MTU.
const MIN_QUEUE_BYTES: u64 = 10 * KIB;

/// The links between the switch and its stations, all alike. The default is unthrottled.
///
/// ```toml
/// rate = "25 Gb/s"
/// delay = "1 us"
/// queue = "1 MiB"
/// ecn = { min = "100 KiB", max = "400 KiB", probability = 0.2 }
/// pfc = { priorities = [3], xoff = "256 KiB", xon = "128 KiB" }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "LinkTable")]
pub struct LinkSettings(pub(super) Option<Throttle>);

impl LinkSettings {
    /// The rate of a throttled link.
    pub fn rate_mbps(&self) -> Option<u32> {
        self.0.map(|throttle| throttle.rate.mbps())
    }

    /// The pause frames that a station should obey: PFC where the switch has it, or else global.
    pub fn pause_settings(&self) -> PauseSettings {
        let Some(pfc) = self.0.and_then(|throttle| throttle.pfc) else {
            return PauseSettings::default();
        };
        let bits = pfc.priorities.iter().rfold(0, |bits, on| bits << 1 | u8::from(*on));
        PauseSettings { global_rx: false, global_tx: false, pfc_rx: bits, pfc_tx: bits }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Throttle {
    pub rate: Rate,
    /// From one end of a link to the other.
    pub delay: Duration,
    /// The bytes that may wait for one port on one priority without PFC.
    pub queue: usize,
    pub ecn: Option<Ecn>,
    pub pfc: Option<Pfc>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Ecn {
    min: usize,
    max: usize,
    probability: f64,
}

impl Ecn {
    /// The chance of a mark for a packet that leaves `queued` bytes behind it.
    pub fn chance(&self, queued: usize) -> f64 {
        if queued <= self.min {
            0.0
        } else if queued > self.max {
            1.0
        } else {
            self.probability * (queued - self.min) as f64 / (self.max - self.min) as f64
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Pfc {
    pub priorities: [bool; PRIORITIES],
    /// A station is paused when more than this of its bytes wait on one priority.
    pub xoff: usize,
    /// It is resumed when no more than this wait.
    pub xon: usize,
}

/// A value that is written as text with a unit.
struct Text<T>(T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map(Self).map_err(serde::de::Error::custom)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LinkTable {
    rate: Option<Text<Rate>>,
    delay: Option<Text<humantime::Duration>>,
    queue: Option<ByteSize>,
    ecn: Option<EcnTable>,
    pfc: Option<PfcTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EcnTable {
    min: ByteSize,
    max: ByteSize,
    probability: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PfcTable {
    priorities: Vec<usize>,
    xoff: Option<ByteSize>,
    xon: Option<ByteSize>,
}

fn require(holds: bool, complaint: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint.to_owned()) }
}

fn bytes(name: &str, size: ByteSize) -> Result<usize, String> {
    require(size.0 <= MAX_BYTES, &format!("{name} must be at most {}", ByteSize(MAX_BYTES)))?;
    Ok(size.0.saturating_as::<usize>())
}

impl TryFrom<LinkTable> for LinkSettings {
    type Error = String;

    fn try_from(LinkTable { rate, delay, queue, ecn, pfc }: LinkTable) -> Result<Self, String> {
        let Some(Text(rate)) = rate else {
            let bare = delay.is_none() && queue.is_none() && ecn.is_none() && pfc.is_none();
            require(bare, "delay, queue, ecn and pfc need a rate, such as rate = \"25 Gb/s\"")?;
            return Ok(Self(None));
        };
        let delay = delay.map_or(Duration::from_micros(1), |Text(delay)| delay.into());
        bytes("rate times delay", ByteSize(rate.bytes_in(delay) as u64))?;
        let queue = queue.unwrap_or(ByteSize(MIB));
        require(queue.0 >= MIN_QUEUE_BYTES, "queue must be at least 10 KiB, to hold any frame")?;
        Ok(Self(Some(Throttle {
            rate,
            delay,
            queue: bytes("queue", queue)?,
            ecn: ecn.map(Ecn::try_from).transpose()?,
            pfc: pfc.map(Pfc::try_from).transpose()?,
        })))
    }
}

impl TryFrom<EcnTable> for Ecn {
    type Error = String;

    fn try_from(EcnTable { min, max, probability }: EcnTable) -> Result<Self, String> {
        require(min <= max, "ecn.min must not exceed ecn.max")?;
        require((0.0..=1.0).contains(&probability), "ecn.probability must be from 0 to 1")?;
        Ok(Self { min: bytes("ecn.min", min)?, max: bytes("ecn.max", max)?, probability })
    }
}

impl TryFrom<PfcTable> for Pfc {
    type Error = String;

    fn try_from(PfcTable { priorities, xoff, xon }: PfcTable) -> Result<Self, String> {
        let valid = !priorities.is_empty() && priorities.iter().all(|&each| each < PRIORITIES);
        require(valid, "pfc.priorities must list numbers from 0 to 7")?;
        let xoff = xoff.unwrap_or(ByteSize(256 * KIB));
        let xon = xon.unwrap_or(ByteSize(xoff.0 / 2));
        require(xon < xoff, "pfc.xon must be less than pfc.xoff")?;
        Ok(Self {
            priorities: std::array::from_fn(|priority| priorities.contains(&priority)),
            xoff: bytes("pfc.xoff", xoff)?,
            xon: bytes("pfc.xon", xon)?,
        })
    }
}
