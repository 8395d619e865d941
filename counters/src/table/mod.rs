//! The one table that declares every counter.
//!
//! Command replies, [`Counters::snapshot`] and `docs/counters.md` are all made from it.

#![expect(clippy::expect_used, clippy::panic, reason = "only a wrong row of the table can fail")]

use crate::traffic::PRIORITIES;
use crate::{Counters, QCounter, Reply, SetRole};
use cxemu_ifc::Description;
use std::ops::Range;
use std::sync::LazyLock;

/// Declares rows as `"name" = source, "what moves it", trigger, [evidence];`.
macro_rules! rows {
    ($($name:literal = $source:expr, $counts:literal, $trigger:expr, [$($evidence:ident),*];)*) => {
        &[$($crate::table::Row {
            name: $name,
            source: $source,
            counts: $counts,
            trigger: $trigger,
            evidence: &[$($crate::table::Evidence::$evidence),*],
        }),*]
    };
}

mod function;
mod port;
mod rdma;

/// Every counter, by family.
pub static SECTIONS: &[Section] = &[
    rdma::Q_COUNTERS,
    rdma::CONGESTION,
    rdma::OPTIONAL,
    rdma::PORT,
    function::QUEUES,
    function::VPORT,
    port::PHYSICAL,
    port::PRIORITY,
    function::PCIE,
    port::MODULE,
];

/// Counters that show in one place and belong together.
#[derive(Debug)]
pub struct Section {
    pub title: &'static str,
    pub shown: Shown,
    /// What holds for all of them.
    pub note: &'static str,
    pub rows: &'static [Row],
}

/// Where a user reads a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shown {
    /// In `ports/1/hw_counters` and `rdma statistic`.
    HwCounters,
    /// In `rdma statistic`, once enabled.
    Optional,
    /// In `ports/1/counters`.
    PortCounters,
    /// In `ethtool -S`.
    Ethtool,
}

/// One counter, or one for each priority if its name contains `prioN`.
#[derive(Debug)]
pub struct Row {
    pub name: &'static str,
    pub source: Source,
    /// What it counts.
    pub counts: &'static str,
    pub trigger: Trigger,
    pub evidence: &'static [Evidence],
}

/// Where a counter's value comes from.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// A field of `QUERY_Q_COUNTER`, which the driver sums over the sets that have this role.
    Set { counter: QCounter, field: &'static str, role: SetRole },
    /// A field of another reply, and how to derive it for a priority.
    Field { reply: Reply, field: &'static str, read: Read },
    /// The driver adds other counters and divides.
    Sum { terms: &'static [&'static str], divisor: u64 },
    /// A flow counter on a rule that the driver installs. The card does not know the name.
    Flow,
    /// The driver counts events that the card sends it.
    Driver,
}

/// Derives a value, for a priority, from the recorded events.
pub type Read = fn(&Counters, usize) -> u64;

/// The reading of a counter for which the model has no event.
const ZERO: Read = |_, _| 0;

impl Source {
    /// The reply and the field that carry the counter.
    pub fn carrier(&self) -> Option<(Reply, &'static str)> {
        match *self {
            Self::Set { field, .. } => Some((Reply::QCounter, field)),
            Self::Field { reply, field, .. } => Some((reply, field)),
            Self::Sum { .. } | Self::Flow | Self::Driver => None,
        }
    }
}

const fn field(reply: Reply, field: &'static str, read: Read) -> Source {
    Source::Field { reply, field, read }
}

const fn port_field(group: cxemu_ifc::PortCounterGroup, name: &'static str, read: Read) -> Source {
    field(Reply::Port(group), name, read)
}

const fn sum(terms: &'static [&'static str]) -> Source {
    Source::Sum { terms, divisor: 1 }
}

/// How a user makes a counter move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// By doing this.
    By(&'static str),
    /// It stays at zero, for this reason.
    Never(&'static str),
}

const PING: Trigger = Trigger::By("`ping` the other card");
const PING_GROUP: Trigger = Trigger::By("`ping ff02::1%eth0`");
const PING_ALL: Trigger = Trigger::By("`ping -b 192.0.2.255`");
const UD_MULTICAST: Trigger = Trigger::By("UD SEND to a multicast group");
const DAMAGE: Trigger = Trigger::By("`packet do=damage`");
const NO_RETRAINING: Trigger = Trigger::Never("The link is up or down, and never retrains");

/// What a counter's meaning rests on. `docs/counters.md` gives the source for each letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The vendor's description.
    V,
    /// The kernel's code and documentation.
    K,
    /// Measured fault experiments.
    F,
    /// Measured retransmission timers.
    T,
    /// The Lumina study's checks.
    L,
    /// A published incast.
    I,
    /// A published `ethtool -S` dump.
    E,
    /// Reasoned from those, and not seen on a card.
    Inferred,
}

/// A counter under its full name: a [`Row`], for one priority.
#[derive(Debug)]
pub struct Entry {
    pub name: String,
    pub row: &'static Row,
    pub(crate) index: usize,
    pub(crate) priority: usize,
    /// Where it lies in its reply; 0..64 if no reply carries it.
    pub(crate) bits: Range<usize>,
}

impl Entry {
    /// How many bits the card holds it in.
    pub fn width(&self) -> usize {
        self.bits.len()
    }

    /// The largest value that it can be preset to.
    pub(crate) fn max(&self) -> u64 {
        match self.row.source {
            Source::Sum { divisor, .. } => u64::MAX / divisor,
            _ => u64::MAX >> (64 - self.width()),
        }
    }

    /// The entries that the driver adds to get this one.
    pub(crate) fn terms(&self) -> impl Iterator<Item = &'static Entry> {
        let names = if let Source::Sum { terms, .. } = self.row.source { terms } else { &[] };
        names.iter().map(|name| find(name).expect("the table sums only its own counters"))
    }
}

/// The bits of the field at a dotted `path`. A pair of `_high` and `_low` halves is one field.
fn locate(layout: &Description, path: &str) -> Option<Range<usize>> {
    let named = |name: &str| layout.fields.iter().find(|field| field.name == name);
    if let Some((outer, inner)) = path.split_once('.') {
        let outer = named(outer)?;
        let bits = locate(outer.nested?, inner)?;
        return Some(outer.offset + bits.start..outer.offset + bits.end);
    }
    let first = named(path).or_else(|| named(&format!("{path}_high")))?;
    let last = named(path).or_else(|| named(&format!("{path}_low")))?;
    Some(first.offset..last.offset + last.width)
}

static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let mut entries = Vec::new();
    for Section { rows, .. } in SECTIONS {
        for row in *rows {
            let bits = row.source.carrier().map_or(0..64, |(reply, field)| {
                let bits = reply.layout().and_then(|layout| locate(layout, field));
                bits.unwrap_or_else(|| panic!("{reply:?} does not declare {field}"))
            });
            for priority in 0..if row.name.contains("prioN") { PRIORITIES } else { 1 } {
                let name = row.name.replace("prioN", &format!("prio{priority}"));
                let (index, bits) = (entries.len(), bits.clone());
                entries.push(Entry { name, row, index, priority, bits });
            }
        }
    }
    entries
});

/// Every counter, in the table's order.
pub fn entries() -> &'static [Entry] {
    &ENTRIES
}

/// The counter with this name, in any letter case.
pub fn find(name: &str) -> Option<&'static Entry> {
    entries().iter().find(|entry| entry.name.eq_ignore_ascii_case(name))
}
