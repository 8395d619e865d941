//! User contexts: which owns each object, and the memory that they register for their objects.

use std::collections::HashMap;

use cxemu_counters::SHARED_UID;
use cxemu_ifc::{Description, IdSpace, Opcode, UctxId, UmemId};
use cxemu_pcie::DmaAddress;
use cxemu_qpc::{Allowance, Buffer, Share, Table, limits};

use crate::error::{CommandError, Result, require};

pub(crate) const LOG_CONTEXTS: u8 = 15;
pub(crate) const LOG_UMEMS: u8 = 24;

/// An object of any kind.
pub(crate) type Key = (IdSpace, u32);

struct Holding {
    uid: u16,
    /// The memory that holds the object's queues and records.
    umems: Box<[UmemId]>,
}

/// Registered memory.
pub(crate) struct Umem {
    pub buffer: Buffer,
    pub pages: usize,
    pub _share: Share,
}

pub(crate) struct Contexts {
    pub contexts: Table<UctxId, ()>,
    pub umems: Table<UmemId, Umem>,
    /// For the page lists of all of them.
    pub allowance: Allowance,
    /// Only the objects that a context owns. The others are the kernel's.
    holdings: HashMap<Key, Holding>,
    /// Whose command is being carried out, and the memory that it has named.
    acting: u16,
    borrowed: Vec<UmemId>,
}

impl Default for Contexts {
    fn default() -> Self {
        Self {
            contexts: Table::new(1..1 << LOG_CONTEXTS),
            umems: Table::new(1..1 << LOG_UMEMS),
            allowance: Allowance::new(limits::TRANSLATION_BYTES),
            holdings: HashMap::new(),
            acting: 0,
            borrowed: Vec::new(),
        }
    }
}

/// The objects that a message is about: the ids outside its nested structures. Counter sets have
/// rules of their own, and a group's id is unique only in its table.
fn subjects<'a>(layout: &'static Description, bytes: &'a [u8]) -> impl Iterator<Item = Key> + 'a {
    layout.fields.iter().filter_map(|field| {
        let owned =
            |space: &IdSpace| !matches!(space, IdSpace::CounterSetId | IdSpace::FlowGroupId);
        Some((field.id_space.filter(owned)?, field.number(bytes)?.try_into().ok()?))
    })
}

impl Contexts {
    /// Starts a command, which may be about no other context's object.
    pub fn begin(&mut self, uid: u16, layout: &'static Description, input: &[u8]) -> Result<()> {
        self.acting = if uid == SHARED_UID { 0 } else { uid };
        self.borrowed.clear();
        if self.acting == 0 {
            return Ok(());
        }
        require(self.contexts.contains(UctxId(uid.into())), CommandError::NO_SUCH_CONTEXT)?;
        subjects(layout, input).try_for_each(|key| self.check(key))
    }

    /// Checks that the command's context may use an object. The kernel lends it some of its own,
    /// such as event queues, but no domain, which would open the kernel's memory to it.
    pub fn check(&self, key: Key) -> Result<()> {
        let allowed = self.acting == 0
            || self
                .holdings
                .get(&key)
                .map_or(key.0 != IdSpace::Pdn, |held| held.uid == self.acting);
        require(allowed, CommandError::NOT_OWNER)
    }

    /// Ends a command that succeeded, by noting what it made or freed.
    pub fn end(
        &mut self,
        opcode: Opcode,
        (input_layout, output_layout): (&'static Description, &'static Description),
        input: &[u8],
        output: &[u8],
    ) {
        if let Some(made) =
            subjects(output_layout, output).next().filter(|_| opcode.creates().is_some())
        {
            if self.acting != 0 || !self.borrowed.is_empty() {
                self.borrowed.iter().for_each(|umem| self.umems.hold(*umem));
                self.holdings.insert(
                    made,
                    Holding { uid: self.acting, umems: self.borrowed.as_slice().into() },
                );
            }
        } else if !self.holdings.is_empty()
            && opcode.frees().is_some()
            && let Some(key) = subjects(input_layout, input).next()
            && let Some(freed) = self.holdings.remove(&key)
        {
            freed.umems.iter().for_each(|umem| self.umems.release(*umem));
        }
    }

    /// The context that owns an object, or zero.
    pub fn owner(&self, key: Key) -> u16 {
        self.holdings.get(&key).map_or(0, |held| held.uid)
    }

    /// Registered memory from `offset` on, which the object being made keeps.
    pub fn borrow(&mut self, id: UmemId, offset: u64) -> Result<Buffer> {
        self.check((IdSpace::UmemId, id.0))?;
        let umem = self.umems.get(id).ok_or(CommandError::BAD_REFERENCE)?;
        self.borrowed.push(id);
        umem.buffer.skip(offset).ok_or(CommandError::OUT_OF_RANGE)
    }

    /// A queue's buffer: at an offset in registered memory, or else the `listed` pages.
    pub fn buffer(&mut self, umem: Option<(UmemId, u64)>, listed: Buffer) -> Result<Buffer> {
        let Some((id, offset)) = umem else { return Ok(listed) };
        let buffer = self.borrow(id, offset)?;
        let aligned = buffer.address(0).is_some_and(|start| start.0.is_multiple_of(64));
        require(aligned, CommandError::UNSUPPORTED).map(|()| buffer)
    }

    /// A queue's doorbell record, whose `address` is an offset if it is in registered memory.
    pub fn record(&mut self, umem: Option<UmemId>, address: u64) -> Result<u64> {
        let Some(id) = umem else { return Ok(address) };
        let record = self.borrow(id, address)?.address(0).filter(|at| at.0.is_multiple_of(8));
        record.map(|DmaAddress(address)| address).ok_or(CommandError::UNSUPPORTED)
    }
}
