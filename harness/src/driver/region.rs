//! Memory keys and registered memory.

use std::ops::{Deref, Range};

use cxemu_ifc::*;

use super::{Buffer, Command, Hca, Paging, Pd, Result};

/// The QPN of a key that every QP of its domain may use.
pub(super) const ANY_QP: Qpn = Qpn(0xff_ffff);
/// The flags of a page that may be read and written.
pub(super) const PRESENT: u64 = 0b11;
/// The variant byte of new keys. It is not zero, so that a card that ignores it is caught.
const VARIANT: u8 = 0x5a;

bitflags::bitflags! {
    /// What a memory region or a QP allows, beyond local reads.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Access: u8 {
        const LOCAL_WRITE = 1;
        const REMOTE_WRITE = 2;
        const REMOTE_READ = 4;
        const REMOTE_ATOMIC = 8;
    }
}

impl Access {
    pub(super) fn context(self) -> Mkc {
        Mkc::default()
            .with_qpn(ANY_QP)
            .with_lr(true)
            .with_lw(self.contains(Self::LOCAL_WRITE))
            .with_rw(self.contains(Self::REMOTE_WRITE))
            .with_rr(self.contains(Self::REMOTE_READ))
            .with_a(self.contains(Self::REMOTE_ATOMIC))
    }
}

/// Local memory, as a work request names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sge {
    pub key: MemoryKey,
    pub address: u64,
    pub len: u32,
}

impl Sge {
    #[inline]
    pub(super) fn segment(self) -> DataSegment {
        DataSegment::from_prefix(&self.len.to_be_bytes())
            .with_lkey(self.key)
            .with_addr(self.address)
    }
}

/// Remote memory, as a work request names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    pub key: MemoryKey,
    pub address: u64,
}

/// A memory key.
#[derive(Clone)]
pub struct Key {
    pub(super) pd: Pd,
    pub(super) value: MemoryKey,
    /// The address of the first byte.
    pub(super) start: u64,
}

impl Key {
    /// The lkey and rkey.
    pub fn value(&self) -> MemoryKey {
        self.value
    }

    /// Names bytes of the key's memory, counted from its start, for local use. Nothing checks
    /// that they lie within it.
    #[inline]
    pub fn sge(&self, range: Range<usize>) -> Sge {
        Sge { key: self.value, address: self.start + range.start as u64, len: range.len() as u32 }
    }

    /// Names a place in the key's memory, counted from its start, for a peer.
    #[inline]
    pub fn remote(&self, offset: usize) -> Remote {
        Remote { key: self.value, address: self.start + offset as u64 }
    }

    /// The key's context as the card has it.
    pub fn query(&self) -> Result<Mkc> {
        let input = QueryMkeyIn::default().with_mkey_index(self.value.index());
        let output: QueryMkeyOut =
            self.pd.device().query(&Command::new(Opcode::QUERY_MKEY, input))?;
        Ok(output.memory_key_mkey_entry())
    }

    /// Destroys the key.
    pub fn destroy(&self) -> Result<()> {
        destroy_key(self.pd.device(), self.value)
    }
}

/// A buffer and the key that covers it.
#[derive(Clone)]
pub struct Region {
    pub(super) key: Key,
    pub(super) buffer: Buffer,
}

impl Deref for Region {
    type Target = Key;

    #[inline]
    fn deref(&self) -> &Key {
        &self.key
    }
}

impl Region {
    /// The registered bytes.
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }
}

impl Pd {
    /// Allocates and registers scattered memory that allows every access.
    pub fn alloc_region(&self, len: usize) -> Result<Region> {
        self.register(&self.device().memory().buffer(len, Paging::Scattered)?, Access::all())
    }

    /// Registers a buffer by passing its pages in `CREATE_MKEY`.
    pub fn register_by_command(&self, buffer: &Buffer, access: Access) -> Result<Region> {
        let context = span(access, buffer).with_access_mode_1_0(AccessMode::MTT);
        let key = self.create_key(context, &buffer.page_list(PRESENT))?;
        Ok(Region { key, buffer: buffer.clone() })
    }

    /// Creates a key to all of memory, whose offsets are bus addresses.
    pub fn create_physical_key(&self, access: Access) -> Result<Key> {
        let value = create_physical_key(self.device(), self.number(), access)?;
        Ok(Key { pd: self.clone(), value, start: 0 })
    }

    /// Creates a key that joins parts of other keys, and whose addresses start at zero.
    pub fn create_indirect_key(&self, parts: &[Sge], access: Access) -> Result<Key> {
        let len = parts.iter().map(|part| u64::from(part.len)).sum();
        let list: Vec<u8> = parts.iter().flat_map(|part| part.segment().0).collect();
        self.create_key(access.context().with_access_mode_1_0(AccessMode::KLM).with_len(len), &list)
    }

    /// Creates a key of this domain from any context and translation entries.
    pub fn create_key(&self, context: Mkc, translations: &[u8]) -> Result<Key> {
        let value = create_key(self.device(), context.with_pd(self.number()), translations)?;
        Ok(Key { pd: self.clone(), value, start: context.start_addr() })
    }
}

/// The context of a key that covers `buffer`.
pub(super) fn span(access: Access, buffer: &Buffer) -> Mkc {
    let context = access.context().with_log_page_size(buffer.log_page_size());
    context.with_start_addr(buffer.address()).with_len(buffer.len() as u64)
}

fn create_key(hca: &Hca, context: Mkc, translations: &[u8]) -> Result<MemoryKey> {
    let octowords = translations.len().div_ceil(SEGMENT_SIZE);
    let room = context.translations_octword_size().max(octowords as u32);
    let context = context.with_mkey_7_0(VARIANT).with_translations_octword_size(room);
    let input = CreateMkeyIn::default()
        .with_memory_key_mkey_entry(context)
        .with_translations_octword_actual_size(octowords as u32);
    let padding = &[0; SEGMENT_SIZE][..octowords * SEGMENT_SIZE - translations.len()];
    let create = Command::new(Opcode::CREATE_MKEY, input).tail(translations).tail(padding);
    Ok(MemoryKey::new(hca.query::<CreateMkeyOut>(&create)?.mkey_index(), VARIANT))
}

pub(super) fn create_physical_key(hca: &Hca, pdn: Pdn, access: Access) -> Result<MemoryKey> {
    let context = access.context().with_access_mode_1_0(AccessMode::PHYSICAL);
    create_key(hca, context.with_length64(true).with_pd(pdn), &[])
}

pub(super) fn destroy_key(hca: &Hca, key: MemoryKey) -> Result<()> {
    let input = DestroyMkeyIn::default().with_mkey_index(key.index());
    hca.run(&Command::new(Opcode::DESTROY_MKEY, input))
}
