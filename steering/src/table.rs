//! One flow table: groups in the order of their indices.

use cxemu_ifc::{FlowGroupId, FlowTableId, FlowTableType};

use crate::group::Group;
use crate::{Error, Result, Target};

/// A table as commands name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableRef {
    pub kind: FlowTableType,
    pub id: FlowTableId,
}

/// Where a packet goes that matches no entry of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// The walk ends.
    Default,
    Table(FlowTableId),
    /// From an `RDMA_RX` table to the root of `NIC_RX`, as a plain frame.
    Ethernet,
}

impl Miss {
    pub(crate) fn target(self) -> Option<Target> {
        match self {
            Self::Table(id) => Some(Target::Table(id)),
            Self::Default | Self::Ethernet => None,
        }
    }
}

/// A flow table. A group's id is its first index, which no other group of the table has.
#[derive(Debug)]
pub struct Table {
    pub kind: FlowTableType,
    /// A table leads only to tables of higher levels, so every walk ends.
    pub level: u8,
    pub log_size: u8,
    pub miss: Miss,
    pub(crate) groups: Vec<Group>,
}

impl Table {
    /// The number of groups.
    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// The number of entries.
    pub fn entry_count(&self) -> usize {
        self.groups.iter().map(Group::len).sum()
    }

    /// The position of the first group that ends at or after `index`.
    fn position(&self, index: u32) -> usize {
        self.groups.partition_point(|group| *group.indices.end() < index)
    }

    pub(crate) fn add_group(&mut self, group: Group) -> Result<FlowGroupId> {
        let (first, last) = group.indices.clone().into_inner();
        let position = self.position(first);
        let overlaps = self.groups.get(position).is_some_and(|next| *next.indices.start() <= last);
        if first > last || last >> self.log_size != 0 || overlaps {
            return Err(Error::GroupRange);
        }
        self.groups.insert(position, group);
        Ok(FlowGroupId(first))
    }

    pub(crate) fn remove_group(&mut self, id: FlowGroupId) -> Result<()> {
        if self.group_mut(id)?.len() > 0 {
            return Err(Error::GroupInUse);
        }
        self.groups.remove(self.position(id.0));
        self.groups.shrink_to(2 * self.groups.len());
        Ok(())
    }

    pub(crate) fn group_mut(&mut self, id: FlowGroupId) -> Result<&mut Group> {
        self.group_at(id.0).filter(|group| *group.indices.start() == id.0).ok_or(Error::NoGroup)
    }

    /// The group whose indices include `index`.
    pub(crate) fn group_at(&mut self, index: u32) -> Option<&mut Group> {
        let position = self.position(index);
        self.groups.get_mut(position).filter(|group| group.indices.contains(&index))
    }
}
