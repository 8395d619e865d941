//! Reading and presetting counters by the names that users see.

use crate::table::{Entry, Source, entries, find};
use crate::{Counters, QCounter, SetRef, SetRole};
use cxemu_ifc::{CounterSetId, FlowCounterId};

/// Why a counter cannot be read or preset by name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("no counter is named {0:?}; `cxemu ctl counters` lists the names")]
    Unknown(String),
    #[error("{name} holds at most {max}")]
    TooLarge { name: String, max: u64 },
    #[error("{0} is not allocated")]
    NotAllocated(String),
    #[error("{0} has no Q counter set yet: load the driver and bring the interface up")]
    NoSet(String),
    #[error("the card knows {0} only as a flow counter; use flow_counter.ID.packets or .bytes")]
    FlowCounter(String),
    #[error("{0} is counted by the driver, not by the card")]
    KeptByDriver(String),
}

/// What a name stands for.
enum Target {
    Entry(&'static Entry),
    OfSet(SetRef, QCounter),
    FlowPackets(FlowCounterId),
    FlowBytes(FlowCounterId),
}

/// The name of each counter of a set.
fn set_members() -> impl Iterator<Item = (&'static str, QCounter)> {
    entries().iter().filter_map(|entry| match entry.row.source {
        Source::Set { counter, role: SetRole::Rdma, .. } => Some((entry.row.name, counter)),
        _ => None,
    })
}

impl Counters {
    /// The name and value of every counter. First come the names of sysfs and `ethtool -S`, then
    /// `q_counter.ID.NAME` for each set, then `flow_counter.ID.packets` and `.bytes`.
    pub fn snapshot(&self) -> Vec<(String, u64)> {
        let mut all: Vec<_> = entries()
            .iter()
            .filter(|entry| !matches!(entry.row.source, Source::Flow | Source::Driver))
            .map(|entry| (entry.name.clone(), self.read(entry)))
            .collect();
        for (set, _) in self.sets.iter() {
            all.extend(set_members().map(|(name, counter)| {
                (format!("q_counter.{}.{name}", set.id().0), self.sets.value(set, counter).into())
            }));
        }
        for id in self.flows.listed() {
            let tally = self.flows.tally(id);
            all.push((format!("flow_counter.{}.packets", id.0), tally.packets));
            all.push((format!("flow_counter.{}.bytes", id.0), tally.bytes));
        }
        all
    }

    /// The value of the counter that [`Self::snapshot`] lists under `name`, in any letter case.
    pub fn value(&self, name: &str) -> Result<u64, NameError> {
        Ok(match self.resolve(name)? {
            Target::Entry(entry) => self.read(entry),
            Target::OfSet(set, counter) => self.sets.value(set, counter).into(),
            Target::FlowPackets(id) => self.flows.tally(id).packets,
            Target::FlowBytes(id) => self.flows.tally(id).bytes,
        })
    }

    /// Sets a counter, which counts on from there.
    ///
    /// A Q counter's plain name reads as a total over sets, but presets the default set alone:
    /// what wraps is one set's 32 bits, never the total.
    pub fn preset(&mut self, name: &str, value: u64) -> Result<(), NameError> {
        let too_large = |max| NameError::TooLarge { name: name.to_owned(), max };
        let narrow = u32::try_from(value).map_err(|_| too_large(u32::MAX.into()));
        match self.resolve(name)? {
            Target::Entry(entry) if value > entry.max() => return Err(too_large(entry.max())),
            Target::Entry(entry) => match entry.row.source {
                Source::Set { counter, role, .. } => {
                    let set = self.sets.default_for(role);
                    let set = set.ok_or_else(|| NameError::NoSet(name.to_owned()))?;
                    self.sets.preset(set, counter, narrow?);
                }
                Source::Sum { divisor, .. } => {
                    // The first term takes the whole value, so that no term is left negative.
                    for (index, term) in entry.terms().enumerate() {
                        self.adjust(term, if index == 0 { value * divisor } else { 0 });
                    }
                }
                _ => self.adjust(entry, value),
            },
            Target::OfSet(set, counter) => self.sets.preset(set, counter, narrow?),
            Target::FlowPackets(id) => {
                self.flows.add(id, value.wrapping_sub(self.flows.tally(id).packets), 0);
            }
            Target::FlowBytes(id) => {
                self.flows.add(id, 0, value.wrapping_sub(self.flows.tally(id).bytes));
            }
        }
        Ok(())
    }

    fn resolve(&self, name: &str) -> Result<Target, NameError> {
        let unknown = || NameError::Unknown(name.to_owned());
        let missing = |kind: &str, id: u32| NameError::NotAllocated(format!("{kind}.{id}"));
        match name.to_ascii_lowercase().split('.').collect::<Vec<_>>()[..] {
            [kind @ "q_counter", id, member] => {
                let id = id.parse().map_err(|_| unknown())?;
                let (_, counter) =
                    set_members().find(|&(name, _)| name == member).ok_or_else(unknown)?;
                let set = self.sets.reference(CounterSetId(id)).ok_or_else(|| missing(kind, id))?;
                Ok(Target::OfSet(set, counter))
            }
            [kind @ "flow_counter", id, member] => {
                let id = FlowCounterId(id.parse().map_err(|_| unknown())?);
                match member {
                    _ if !self.flows.contains(id) => Err(missing(kind, id.0)),
                    "packets" => Ok(Target::FlowPackets(id)),
                    "bytes" => Ok(Target::FlowBytes(id)),
                    _ => Err(unknown()),
                }
            }
            _ => {
                let entry = find(name).ok_or_else(unknown)?;
                match entry.row.source {
                    Source::Flow => Err(NameError::FlowCounter(entry.name.clone())),
                    Source::Driver => Err(NameError::KeptByDriver(entry.name.clone())),
                    _ => Ok(Target::Entry(entry)),
                }
            }
        }
    }
}
