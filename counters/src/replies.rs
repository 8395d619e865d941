//! The replies of commands and registers that carry counters, filled from the table.

use crate::table::{Entry, Source, entries};
use crate::{Counters, QCounter, SetRef};
use cxemu_ifc::{self as ifc, Description, Layout, PortCounterGroup as Group, Value};

/// A structure in which the firmware returns counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    QCounter,
    Vport,
    VnicEnv,
    Congestion,
    /// The `counter_set` of `PPCNT`.
    Port(Group),
    /// The `counter_set` of `MPCNT`, for its performance group.
    Pcie,
}

impl Reply {
    /// The structure's layout; `None` for a group that the card does not have.
    pub fn layout(self) -> Option<&'static Description> {
        Some(match self {
            Self::QCounter => ifc::QueryQCounterOut::DESCRIPTION,
            Self::Vport => ifc::QueryVportCounterOut::DESCRIPTION,
            Self::VnicEnv => ifc::QueryVnicEnvOut::DESCRIPTION,
            Self::Congestion => ifc::QueryCongStatisticsOut::DESCRIPTION,
            Self::Pcie => ifc::PciePerfCntrsGrpDataLayout::DESCRIPTION,
            Self::Port(group) => match group {
                Group::IEEE_802_3 => ifc::Eth8023CntrsGrpDataLayout::DESCRIPTION,
                Group::RFC_2863 => ifc::Eth2863CntrsGrpDataLayout::DESCRIPTION,
                Group::RFC_2819 => ifc::Eth2819CntrsGrpDataLayout::DESCRIPTION,
                Group::ETHERNET_EXTENDED => ifc::EthExtendedCntrsGrpDataLayout::DESCRIPTION,
                Group::PER_PRIORITY => ifc::EthPerPrioGrpDataLayout::DESCRIPTION,
                Group::PER_TRAFFIC_CLASS => ifc::EthPerTcPrioGrpDataLayout::DESCRIPTION,
                Group::PER_TRAFFIC_CLASS_CONGESTION => {
                    ifc::EthPerTcCongestPrioGrpDataLayout::DESCRIPTION
                }
                Group::PHYSICAL_LAYER => ifc::PhysLayerCntrs::DESCRIPTION,
                Group::PHYSICAL_STATISTICS => ifc::PhysLayerStatisticalCntrs::DESCRIPTION,
                Group::PHYSICAL_RECOVERY => ifc::PhysLayerRecoveryCntrs::DESCRIPTION,
                Group::INFINIBAND_PORT => ifc::IbPortCntrsGrpDataLayout::DESCRIPTION,
                _ => return None,
            },
        })
    }

    /// Whether each priority has a structure of its own.
    pub fn is_per_priority(self) -> bool {
        matches!(
            self,
            Self::Port(
                Group::PER_PRIORITY
                    | Group::PER_TRAFFIC_CLASS
                    | Group::PER_TRAFFIC_CLASS_CONGESTION
            )
        )
    }

    /// The entries that the reply carries for `priority`.
    fn entries(self, priority: u8) -> impl Iterator<Item = &'static Entry> {
        let priority = if self.is_per_priority() { usize::from(priority) } else { 0 };
        entries().iter().filter(move |entry| {
            entry.priority == priority
                && entry.row.source.carrier().is_some_and(|(reply, _)| reply == self)
        })
    }
}

fn store(entry: &Entry, value: u64, out: &mut [u8]) {
    value.write(out, entry.bits.start, entry.bits.len());
}

fn set_reply(value: impl Fn(QCounter) -> u32) -> ifc::QueryQCounterOut {
    let mut out = ifc::QueryQCounterOut::default();
    for entry in Reply::QCounter.entries(0) {
        if let Source::Set { counter, .. } = entry.row.source {
            store(entry, value(counter).into(), &mut out.0);
        }
    }
    out
}

impl Counters {
    /// The reply to `QUERY_Q_COUNTER`.
    pub fn report_set(&self, set: SetRef) -> ifc::QueryQCounterOut {
        set_reply(|counter| self.sets.value(set, counter))
    }

    /// The reply to `QUERY_Q_COUNTER` for the sum of all sets.
    pub fn report_all_sets(&self) -> ifc::QueryQCounterOut {
        set_reply(|counter| self.sets.aggregate(counter))
    }

    /// Writes the counters of `reply` into `out`, then zeroes them if `clear` is set. Clearing one
    /// reply leaves every other as it was. `priority` matters only where it has its own reply.
    ///
    /// # Panics
    /// If `out` is shorter than the reply's layout.
    pub fn report(&mut self, reply: Reply, priority: u8, clear: bool, out: &mut [u8]) {
        for entry in reply.entries(priority) {
            store(entry, self.read(entry), out);
            if clear {
                self.adjust(entry, 0);
            }
        }
    }
}
