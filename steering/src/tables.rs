//! A function's flow tables, and the changes that commands make to them.

#![expect(clippy::indexing_slicing, reason = "`domain_index` and `table` check each index first")]

use std::mem;
use std::ops::RangeInclusive;

use az::SaturatingAs;
use cxemu_counters::FlowCounters;
use cxemu_ifc::{
    EntryParts, FlowActions, FlowGroupId, FlowTableId, FlowTableType, FteMatchParam,
    ModifyHeaderId, Tirn, VportNumber,
};
use foldhash::HashMap;
use slab::Slab;

use crate::group::Group;
use crate::references::References;
use crate::rule_pool::{RuleId, RulePool};
use crate::{Error, Miss, Result, Rewrite, Rule, Table, TableRef, Target, limits};

/// What each type of table has to itself.
#[derive(Debug, Default)]
struct Domain {
    root: Option<FlowTableId>,
    tables: usize,
    groups: usize,
    entries: usize,
}

/// Every flow table of one function.
#[derive(Debug, Default)]
pub struct Steering {
    tables: Slab<Table>,
    domains: [Domain; 7],
    /// Each vport has ACLs of its own.
    acl_roots: HashMap<(FlowTableType, VportNumber), FlowTableId>,
    pub(crate) rewrites: Slab<Rewrite>,
    pub(crate) rules: RulePool,
    references: References,
}

#[inline]
fn domain_index(kind: FlowTableType) -> Result<usize> {
    match kind {
        FlowTableType::NIC_RX => Ok(0),
        FlowTableType::NIC_TX => Ok(1),
        FlowTableType::RDMA_RX => Ok(2),
        FlowTableType::RDMA_TX => Ok(3),
        FlowTableType::FDB => Ok(4),
        FlowTableType::INGRESS_ACL => Ok(5),
        FlowTableType::EGRESS_ACL => Ok(6),
        _ => Err(Error::TableType),
    }
}

fn check_room(used: usize, log_limit: u8) -> Result<()> {
    if used < 1 << log_limit { Ok(()) } else { Err(Error::Full) }
}

impl Steering {
    /// Makes an empty table with `2^log_size` indices.
    pub fn create_table(
        &mut self,
        kind: FlowTableType,
        level: u8,
        log_size: u8,
        miss: Miss,
    ) -> Result<TableRef> {
        let domain = domain_index(kind)?;
        if log_size > limits::LOG_TABLE_SIZE {
            return Err(Error::TableSize);
        }
        self.check_miss(kind, level, miss)?;
        check_room(self.domains[domain].tables, limits::LOG_TABLES)?;
        self.domains[domain].tables += 1;
        self.references.hold(miss.target());
        let slot = self.tables.insert(Table { kind, level, log_size, miss, groups: Vec::new() });
        Ok(TableRef { kind, id: FlowTableId(slot.saturating_as::<u32>()) })
    }

    /// Chooses where packets go that match no entry of `table`.
    pub fn set_miss(&mut self, table: TableRef, miss: Miss) -> Result<()> {
        self.check_miss(table.kind, self.table(table)?.level, miss)?;
        let old = mem::replace(&mut self.open(table)?.0.miss, miss);
        self.references.hold(miss.target());
        self.references.release(old.target());
        Ok(())
    }

    /// Destroys a table without groups that nothing leads to. It may be the root: the driver
    /// destroys its last table without disconnecting it.
    pub fn destroy_table(&mut self, table: TableRef) -> Result<()> {
        let is_named = self.references.contains(Target::Table(table.id));
        let (found, domain) = self.open(table)?;
        if is_named || !found.groups.is_empty() {
            return Err(Error::TableInUse);
        }
        domain.root.take_if(|root| *root == table.id);
        domain.tables -= 1;
        self.acl_roots.retain(|_, root| *root != table.id);
        let miss = self.tables.remove(table.id.0 as usize).miss;
        self.references.release(miss.target());
        Ok(())
    }

    /// Chooses the table at which traffic of type `kind` starts.
    pub fn set_root(&mut self, kind: FlowTableType, root: Option<FlowTableId>) -> Result<()> {
        self.check_root(kind, root)?;
        self.domains[domain_index(kind)?].root = root;
        Ok(())
    }

    /// Chooses the table at which a vport's ACL of type `kind` starts. The caller checks that the
    /// vport exists.
    pub fn set_acl_root(
        &mut self,
        kind: FlowTableType,
        vport: VportNumber,
        root: Option<FlowTableId>,
    ) -> Result<()> {
        self.check_root(kind, root)?;
        match root {
            Some(id) => self.acl_roots.insert((kind, vport), id),
            None => self.acl_roots.remove(&(kind, vport)),
        };
        Ok(())
    }

    /// Stores a rewrite, for entries to apply.
    pub fn create_rewrite(&mut self, rewrite: Rewrite) -> Result<ModifyHeaderId> {
        check_room(self.rewrites.len(), limits::LOG_REWRITES)?;
        Ok(ModifyHeaderId(self.rewrites.insert(rewrite).saturating_as::<u32>()))
    }

    /// Destroys a rewrite that belongs to this action, and that no entry applies.
    pub fn destroy_rewrite(&mut self, id: ModifyHeaderId, action: FlowActions) -> Result<()> {
        self.rewrites
            .get(id.0 as usize)
            .filter(|found| found.action() == action)
            .ok_or(Error::NoRewrite)?;
        if self.references.contains(Target::Rewrite(id)) {
            return Err(Error::RewriteInUse);
        }
        self.rewrites.remove(id.0 as usize);
        Ok(())
    }

    /// Makes an empty group. Bit n of `sections` enables the nth 64 bytes of `mask`.
    pub fn create_group(
        &mut self,
        table: TableRef,
        indices: RangeInclusive<u32>,
        sections: u8,
        mask: &FteMatchParam,
    ) -> Result<FlowGroupId> {
        let (table, domain) = self.open(table)?;
        check_room(domain.groups, limits::LOG_GROUPS)?;
        let id = table.add_group(Group::new(indices, sections, mask)?)?;
        domain.groups += 1;
        Ok(id)
    }

    /// Destroys a group without entries.
    pub fn destroy_group(&mut self, table: TableRef, group: FlowGroupId) -> Result<()> {
        let (table, domain) = self.open(table)?;
        table.remove_group(group)?;
        domain.groups -= 1;
        Ok(())
    }

    /// Puts an entry at a free index of `group`.
    pub fn add_entry(
        &mut self,
        table: TableRef,
        group: FlowGroupId,
        index: u32,
        value: &FteMatchParam,
        rule: &Rule,
        counters: &mut FlowCounters,
    ) -> Result<()> {
        self.check_rule(table, rule, counters)?;
        let (found, domain) = self.open(table)?;
        found.group_mut(group)?.check(index, value)?;
        check_room(domain.entries, limits::LOG_ENTRIES)?;
        domain.entries += 1;
        let rule = self.hold(rule, counters);
        self.group_at(table, index)?.insert(index, value, rule);
        Ok(())
    }

    /// Replaces `parts` of an entry's rule with those of `new`. Its value cannot change.
    pub fn modify_entry(
        &mut self,
        table: TableRef,
        index: u32,
        parts: EntryParts,
        new: &Rule,
        counters: &mut FlowCounters,
    ) -> Result<()> {
        let old = self.group_at(table, index)?.rule(index)?;
        let rule = self.rules.get(old).modified(parts, new);
        self.check_rule(table, &rule, counters)?;
        let rule = self.hold(&rule, counters);
        self.group_at(table, index)?.replace(index, rule)?;
        self.release(old, counters);
        Ok(())
    }

    /// Removes an entry.
    pub fn delete_entry(
        &mut self,
        table: TableRef,
        index: u32,
        counters: &mut FlowCounters,
    ) -> Result<()> {
        let (table, domain) = self.open(table)?;
        let rule = table.group_at(index).ok_or(Error::NoEntry)?.remove(index)?;
        domain.entries -= 1;
        self.release(rule, counters);
        Ok(())
    }

    /// Whether an entry forwards to the TIR.
    pub fn uses_tir(&self, tir: Tirn) -> bool {
        self.references.contains(Target::Tir(tir))
    }

    /// The table at which traffic of type `kind` starts.
    #[inline]
    pub fn root(&self, kind: FlowTableType) -> Option<FlowTableId> {
        self.domains[domain_index(kind).ok()?].root
    }

    /// The table at which a vport's ACL of type `kind` starts.
    #[inline]
    pub(crate) fn acl_root(&self, kind: FlowTableType, vport: VportNumber) -> Option<FlowTableId> {
        self.acl_roots.get(&(kind, vport)).copied()
    }

    /// The vports whose ACL starts at this table.
    pub fn guarded_by(&self, table: FlowTableId) -> impl Iterator<Item = VportNumber> {
        self.acl_roots.iter().filter(move |(_, root)| **root == table).map(|((_, vport), _)| *vport)
    }

    /// Every rewrite, in the order of their ids.
    pub fn rewrites(&self) -> impl Iterator<Item = (ModifyHeaderId, &Rewrite)> {
        self.rewrites
            .iter()
            .map(|(slot, rewrite)| (ModifyHeaderId(slot.saturating_as::<u32>()), rewrite))
    }

    /// Every table, in the order of their ids.
    pub fn tables(&self) -> impl Iterator<Item = (FlowTableId, &Table)> {
        self.tables.iter().map(|(slot, table)| (FlowTableId(slot.saturating_as::<u32>()), table))
    }

    #[inline]
    pub(crate) fn get(&self, id: FlowTableId) -> Option<&Table> {
        self.tables.get(id.0 as usize)
    }

    fn table(&self, table: TableRef) -> Result<&Table> {
        domain_index(table.kind)?;
        self.get(table.id).filter(|found| found.kind == table.kind).ok_or(Error::NoTable)
    }

    fn open(&mut self, table: TableRef) -> Result<(&mut Table, &mut Domain)> {
        self.table(table)?;
        Ok((&mut self.tables[table.id.0 as usize], &mut self.domains[domain_index(table.kind)?]))
    }

    fn group_at(&mut self, table: TableRef, index: u32) -> Result<&mut Group> {
        self.open(table)?.0.group_at(index).ok_or(Error::NoEntry)
    }

    fn hold(&mut self, rule: &Rule, counters: &mut FlowCounters) -> RuleId {
        self.references.hold(rule.references());
        rule.counters().for_each(|id| counters.hold(id));
        self.rules.hold(rule)
    }

    fn release(&mut self, rule: RuleId, counters: &mut FlowCounters) {
        let rule = self.rules.release(rule);
        self.references.release(rule.references());
        rule.counters().for_each(|id| counters.release(id));
    }

    fn check_rule(&self, table: TableRef, rule: &Rule, counters: &FlowCounters) -> Result<()> {
        let level = self.table(table)?.level;
        rule.check(table.kind)?;
        if !rule.counters().all(|id| counters.contains(id)) {
            return Err(Error::NoCounter);
        }
        let mut unmatched = rule.actions & (FlowActions::MODIFY_HEADER | FlowActions::REFORMAT);
        for id in rule.rewrites() {
            let rewrite = self.rewrites.get(id.0 as usize).ok_or(Error::NoRewrite)?;
            if !(rewrite.suits(table.kind) && unmatched.contains(rewrite.action())) {
                return Err(Error::Actions);
            }
            unmatched.remove(rewrite.action());
        }
        if !unmatched.is_empty() {
            return Err(Error::Actions);
        }
        self.check_leads(table.kind, level, rule.destinations())
    }

    fn check_root(&self, kind: FlowTableType, root: Option<FlowTableId>) -> Result<()> {
        root.map_or(Ok(()), |id| self.table(TableRef { kind, id }).map(drop))
    }

    fn check_miss(&self, kind: FlowTableType, level: u8, miss: Miss) -> Result<()> {
        if miss == Miss::Ethernet && kind != FlowTableType::RDMA_RX {
            return Err(Error::MissAction);
        }
        self.check_leads(kind, level, miss.target())
    }

    /// Checks that a table of this type and level may lead to the tables among `targets`.
    fn check_leads(
        &self,
        kind: FlowTableType,
        level: u8,
        targets: impl IntoIterator<Item = Target>,
    ) -> Result<()> {
        for target in targets {
            if let Target::Table(id) = target
                && self.table(TableRef { kind, id }).or(Err(Error::NoNextTable))?.level <= level
            {
                return Err(Error::Level);
            }
        }
        Ok(())
    }
}
