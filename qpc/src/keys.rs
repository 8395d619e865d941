//! Memory keys: who may touch which guest memory, and where it is.

use std::cell::Cell;

use az::SaturatingAs;
use cxemu_ifc::{AccessMode, MemoryKey, Mkc, MkeyIndex, Pdn, Qpn};
use cxemu_net::Span;
use cxemu_pcie::{DmaAddress, DmaError};

use crate::{Allowance, DataPath, DmaPurpose, Mkey, OWN_BAR, Table, TableError, limits};

/// The `qpn` of a key that any QP may use.
const ANY_QP: Qpn = Qpn(0xff_ffff);
/// Index 1 would give the lkey that ends a scatter list.
const FIRST_INDEX: u32 = 0x10;

/// What is done through a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
    Atomic,
}

impl Access {
    #[inline]
    pub fn reads(self) -> bool {
        matches!(self, Self::LocalRead | Self::RemoteRead)
    }
}

/// One use of keys: by whom, and for what.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Use {
    /// `None` for the kernel's UMR QP, which works in every domain.
    pub pd: Option<Pdn>,
    pub qpn: Qpn,
    pub access: Access,
}

impl Use {
    /// Whether a key is bound to this QP, or to none.
    #[inline]
    pub(crate) fn may_use(self, key: &Mkc) -> bool {
        key.qpn() == ANY_QP || key.qpn() == self.qpn
    }

    /// What tells this use of `key` from any other.
    #[inline(always)]
    fn tag(self, key: MemoryKey) -> [u64; 2] {
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        [pair(self.qpn.0, key.0), pair(self.pd.map_or(u32::MAX, |pd| pd.0), self.access as u32)]
    }

    #[inline]
    pub fn is_in(&self, pd: Pdn) -> bool {
        self.pd.is_none_or(|own| own == pd)
    }
}

/// Why memory could not be reached through a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyError {
    BadKey,
    OutOfBounds,
    NotPermitted,
    /// A page of a region that is paged on demand is not there for this access.
    NotPresent,
    Dma(DmaError),
}

/// Translations that do not fit their key, or the function's allowance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManyTranslations;

/// The rest of a page that a use of a key has been found to reach.
#[derive(Clone, Copy, Debug, Default)]
struct Reach {
    tag: [u64; 2],
    address: u64,
    span: Span,
}

/// A function's memory keys.
#[derive(Debug)]
pub struct Keys {
    table: Table<MkeyIndex, Mkey>,
    allowance: Allowance,
    /// Of the last read and of the last write. Any change to a key forgets them.
    last_reach: [Cell<Reach>; 2],
}

impl Default for Keys {
    fn default() -> Self {
        let table = Table::new(FIRST_INDEX..1 << limits::LOG_KEYS);
        Self {
            table,
            allowance: Allowance::new(limits::TRANSLATION_BYTES),
            last_reach: Default::default(),
        }
    }
}

impl Keys {
    /// Adds a key that has no translations yet.
    pub fn create(&mut self, context: Mkc) -> Result<MkeyIndex, TableError> {
        self.table.insert(Mkey::new(context, self.allowance.empty_share()))
    }

    /// Removes a key and returns its context.
    pub fn destroy(&mut self, index: MkeyIndex) -> Result<Mkc, TableError> {
        Ok(self.change().remove(index)?.context)
    }

    /// The keys, for reading.
    pub fn table(&self) -> &Table<MkeyIndex, Mkey> {
        &self.table
    }

    pub(crate) fn context_mut(&mut self, index: MkeyIndex) -> Option<&mut Mkc> {
        self.change().get_mut(index).map(|key| &mut key.context)
    }

    fn change(&mut self) -> &mut Table<MkeyIndex, Mkey> {
        self.last_reach = Default::default();
        &mut self.table
    }

    /// Stores translation entries, starting `offset` bytes into the key's list.
    pub fn load(
        &mut self,
        index: MkeyIndex,
        offset: u64,
        entries: &[u8],
    ) -> Result<(), TooManyTranslations> {
        let key = self.change().get_mut(index).ok_or(TooManyTranslations)?;
        // Drivers pad what they send to 64 bytes, whatever the key's size.
        let capacity =
            (u64::from(key.context.translations_octword_size()) * 16).next_multiple_of(64);
        let end = offset.checked_add(entries.len() as u64).filter(|end| *end <= capacity);
        let end = end.ok_or(TooManyTranslations)?.saturating_as::<usize>();
        let growth = end.saturating_sub(key.translations.len());
        key.share.grow(growth).or(Err(TooManyTranslations))?;
        key.translations.resize(key.translations.len() + growth, 0);
        let place = key.translations.get_mut(end - entries.len()..end);
        place.ok_or(TooManyTranslations)?.copy_from_slice(entries);
        key.index();
        Ok(())
    }

    /// The context of a key that `user` may name, whatever it permits.
    #[inline(always)]
    fn find(&self, user: Use, key: MemoryKey) -> Result<&Mkey, KeyError> {
        let usable = |found: &&Mkey| {
            let context = &found.context;
            context.mkey_7_0() == key.variant() && user.is_in(context.pd()) && user.may_use(context)
        };
        self.table.get(key.index()).filter(usable).ok_or(KeyError::BadKey)
    }

    /// Checks an access against one key, and returns the key and the offset in its region.
    #[inline(always)]
    pub(crate) fn check(
        &self,
        user: Use,
        key: MemoryKey,
        address: u64,
        len: usize,
    ) -> Result<(&Mkey, u64), KeyError> {
        let key = self.find(user, key)?;
        let context = &key.context;
        if context.free() {
            return Err(KeyError::BadKey);
        }
        if !key.permits(user.access) {
            return Err(KeyError::NotPermitted);
        }
        let start = if key.is_on_device() { 0 } else { context.start_addr() };
        let offset = address.checked_sub(start).ok_or(KeyError::OutOfBounds)?;
        match offset.checked_add(len as u64) {
            Some(end) if context.length64() || end <= context.len() => Ok((key, offset)),
            _ => Err(KeyError::OutOfBounds),
        }
    }

    #[inline(always)]
    fn last_reach(&self, user: Use) -> &Cell<Reach> {
        let [read, write] = &self.last_reach;
        if user.access.reads() { read } else { write }
    }

    /// Where `len` bytes are, if they lie in the page that the same use reached last.
    #[inline(always)]
    fn recall(&self, user: Use, key: MemoryKey, address: u64, len: usize) -> Option<Span> {
        let last = self.last_reach(user).get();
        let offset = address.wrapping_sub(last.address);
        let room = (last.span.len as u64).checked_sub(offset)?;
        (last.tag == user.tag(key) && len as u64 <= room)
            .then(|| Span { address: last.span.address + offset, len })
    }

    #[inline(never)]
    fn resolve_within(
        &self,
        depth: u8,
        user: Use,
        name: MemoryKey,
        address: u64,
        len: usize,
        visit: &mut impl FnMut(Span) -> Result<(), DmaError>,
    ) -> Result<(), KeyError> {
        let (key, offset) = self.check(user, name, address, len)?;
        match key.context.access_mode_1_0() {
            AccessMode::PHYSICAL => {
                visit(Span { address: DmaAddress(address), len }).map_err(KeyError::Dma)
            }
            AccessMode::MTT if key.is_on_device() => {
                let address = OWN_BAR + key.context.start_addr() + offset;
                visit(Span { address, len }).map_err(KeyError::Dma)
            }
            AccessMode::MTT => {
                let pages = key.pages(user.access);
                let span = pages.piece(offset, key.left_from(offset))?;
                self.last_reach(user).set(Reach { tag: user.tag(name), address, span });
                pages.walk(offset, len, visit)
            }
            _ => self.walk_parts(depth, user, key, offset, len, visit),
        }
    }

    #[inline(never)]
    fn walk_parts(
        &self,
        depth: u8,
        user: Use,
        key: &Mkey,
        mut offset: u64,
        len: usize,
        visit: &mut impl FnMut(Span) -> Result<(), DmaError>,
    ) -> Result<(), KeyError> {
        let depth = depth.checked_sub(1).ok_or(KeyError::BadKey)?;
        // The outer key grants remote access; the keys beneath it need only allow it locally.
        let access = if user.access.reads() { Access::LocalRead } else { Access::LocalWrite };
        let end = offset + len as u64;
        while offset < end {
            let part = key.part_at(offset).ok_or(KeyError::OutOfBounds)?;
            if part.key == MemoryKey::NULL {
                return Err(KeyError::NotPresent);
            }
            let (user, len) = (Use { access, ..user }, part.len.min(end - offset));
            self.resolve_within(depth, user, part.key, part.address, len.saturating_as(), visit)?;
            offset += len;
        }
        Ok(())
    }

    /// Frees a key for a peer's send with invalidate.
    pub(crate) fn invalidate(&mut self, user: Use, key: MemoryKey) -> Result<(), KeyError> {
        if !self.find(user, key)?.context.en_rinval() {
            return Err(KeyError::NotPermitted);
        }
        let context = self.context_mut(key.index()).ok_or(KeyError::BadKey)?;
        *context = context.with_free(true).with_qpn(ANY_QP);
        Ok(())
    }
}

impl DataPath {
    /// Visits the guest memory behind `len` bytes at `address` of a key.
    #[inline(always)]
    pub(crate) fn resolve(
        &self,
        user: Use,
        key: MemoryKey,
        address: u64,
        len: usize,
        mut visit: impl FnMut(Span) -> Result<(), DmaError>,
    ) -> Result<(), KeyError> {
        if len == 0 {
            return Ok(());
        }
        let purpose =
            if user.access.reads() { DmaPurpose::ReadData } else { DmaPurpose::WriteData };
        if self.sites.data_dma_fails(user.qpn, purpose) {
            self.keys.check(user, key, address, len)?;
            return Err(KeyError::Dma(DmaError(DmaAddress(address))));
        }
        match self.keys.recall(user, key, address, len) {
            Some(span) => visit(span).map_err(KeyError::Dma),
            None => {
                self.keys.resolve_within(limits::INDIRECTION, user, key, address, len, &mut visit)
            }
        }
    }
}
