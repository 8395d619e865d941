//! What an entry does with the packets that it matches.

use cxemu_ifc::{
    EntryParts, FlowActions, FlowCounterId, FlowTableId, FlowTableType, ModifyHeaderId, Tirn,
};
use smallvec::SmallVec;

use crate::{Error, Result, VportAddress, limits};

/// An object that an entry names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Tir(Tirn),
    Table(FlowTableId),
    Vport(VportAddress),
    Counter(FlowCounterId),
    Rewrite(ModifyHeaderId),
}

/// What an entry does with the packets that it matches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rule {
    pub actions: FlowActions,
    /// What the receive CQE reports. Zero keeps the tag of an earlier table.
    pub flow_tag: u32,
    /// Destinations, counters, and rewrites in their order. The caller checks that TIRs and vports
    /// exist.
    pub targets: SmallVec<[Target; 2]>,
}

impl Rule {
    /// A rule without a flow tag.
    pub fn new(actions: FlowActions, targets: impl IntoIterator<Item = Target>) -> Self {
        Self { actions, flow_tag: 0, targets: targets.into_iter().collect() }
    }

    /// The targets that the tables keep count of.
    pub(crate) fn references(&self) -> impl Iterator<Item = Target> {
        self.targets.iter().copied().filter(|target| !matches!(target, Target::Counter(_)))
    }

    pub(crate) fn destinations(&self) -> impl Iterator<Item = Target> {
        self.references().filter(|target| !matches!(target, Target::Rewrite(_)))
    }

    pub(crate) fn rewrites(&self) -> impl Iterator<Item = ModifyHeaderId> {
        self.targets.iter().filter_map(|target| match target {
            Target::Rewrite(id) => Some(*id),
            _ => None,
        })
    }

    pub(crate) fn counters(&self) -> impl Iterator<Item = FlowCounterId> {
        self.targets.iter().filter_map(|target| match target {
            Target::Counter(id) => Some(*id),
            _ => None,
        })
    }

    /// This rule with `parts` taken from `new`.
    pub(crate) fn modified(&self, parts: EntryParts, new: &Self) -> Self {
        let from = |part| if parts.contains(part) { new } else { self };
        let counters = from(EntryParts::COUNTERS).counters().map(Target::Counter);
        let rewrites = from(EntryParts::ACTIONS).rewrites().map(Target::Rewrite);
        Self {
            actions: from(EntryParts::ACTIONS).actions,
            flow_tag: from(EntryParts::FLOW_TAG).flow_tag,
            targets: from(EntryParts::DESTINATIONS)
                .destinations()
                .chain(counters)
                .chain(rewrites)
                .collect(),
        }
    }

    /// Checks that the rule makes sense in a table of type `kind`.
    pub(crate) fn check(&self, kind: FlowTableType) -> Result<()> {
        let changes = FlowActions::MODIFY_HEADER | FlowActions::REFORMAT | FlowActions::DECAPSULATE;
        let fate = self.actions.difference(FlowActions::COUNT | changes);
        if ![FlowActions::ALLOW, FlowActions::DROP, FlowActions::FORWARD].contains(&fate)
            || (self.actions.contains(FlowActions::DECAPSULATE) && kind != FlowTableType::NIC_RX)
        {
            return Err(Error::Actions);
        }
        let (mut tirs, mut tables, mut vports, mut counters) = (0_usize, 0, 0, 0_usize);
        for target in &self.targets {
            match target {
                Target::Tir(_) => tirs += 1,
                Target::Table(_) => tables += 1,
                Target::Vport(_) => vports += 1,
                Target::Counter(_) => counters += 1,
                Target::Rewrite(_) => {}
            }
        }
        // With one table at most, a walk never branches.
        if (fate == FlowActions::FORWARD) != (tirs + tables + vports > 0)
            || tirs + tables + vports > 1 << limits::LOG_DESTINATIONS
            || tables > 1
            || (tirs > 0 && kind != FlowTableType::NIC_RX)
            || (vports > 0 && ![FlowTableType::FDB, FlowTableType::EGRESS_ACL].contains(&kind))
        {
            return Err(Error::Destinations);
        }
        if self.actions.contains(FlowActions::COUNT) != (counters > 0)
            || counters > 1 << limits::LOG_COUNTERS
        {
            return Err(Error::Counters);
        }
        Ok(())
    }
}
