//! Memory keys: who may touch which guest memory, and where it is.

use az::SaturatingAs;
use cxemu_ifc::{AccessMode, DataSegment, Layout, MemoryKey, Mkc, MkeyIndex, Pdn, Qpn};
use cxemu_net::Span;
use cxemu_pcie::{DmaAddress, DmaError};

use crate::{DataPath, DmaPurpose, Table, TableError, limits};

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

/// One use of keys: by whom, and for what.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Use {
    /// `None` for the kernel's UMR QP, which works in every domain.
    pub pd: Option<Pdn>,
    pub qpn: Qpn,
    pub access: Access,
}

impl Use {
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
    Dma(DmaError),
}

/// Translations that do not fit their key, or the function's allowance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManyTranslations;

/// A memory key's context and translations.
#[derive(Debug)]
pub struct Mkey {
    pub context: Mkc,
    /// MTT or KLM entries as the guest wrote them.
    translations: Vec<u8>,
    /// For each KLM, the offset in the region at which it ends.
    klm_ends: Vec<u64>,
}

impl Mkey {
    fn permits(&self, access: Access) -> bool {
        match access {
            Access::LocalRead => self.context.lr(),
            Access::LocalWrite => self.context.lw(),
            Access::RemoteRead => self.context.rr(),
            Access::RemoteWrite => self.context.rw(),
            Access::Atomic => self.context.a(),
        }
    }

    fn klms(&self) -> impl Iterator<Item = DataSegment> {
        self.translations.as_chunks().0.iter().map(|klm| DataSegment(*klm))
    }

    /// Visits `len` bytes at `offset` through the page list, joining pages that are adjacent.
    #[inline(always)]
    fn walk_pages(
        &self,
        offset: u64,
        mut len: usize,
        visit: &mut impl FnMut(Span) -> Result<(), DmaError>,
    ) -> Result<(), KeyError> {
        let log_page = self.context.log_page_size();
        let page_size = 1u64 << log_page;
        let offset = offset.wrapping_add(self.context.start_addr() & (page_size - 1));
        let entries =
            self.translations.as_chunks().0.get((offset >> log_page).saturating_as::<usize>()..);
        // The low bits of an entry are flags.
        let mut pages = entries.unwrap_or_default().iter().map(|mtt| u64::from_be_bytes(*mtt) & !7);
        let mut in_page = offset & (page_size - 1);
        let mut run = Span { address: DmaAddress(0), len: 0 };
        while len > 0 {
            let address = DmaAddress(pages.next().ok_or(KeyError::OutOfBounds)?) + in_page;
            let part = (page_size - in_page).min(len as u64).saturating_as::<usize>();
            if run.len > 0 && run.address + run.len as u64 == address {
                run.len += part;
            } else {
                if run.len > 0 {
                    visit(run).map_err(KeyError::Dma)?;
                }
                run = Span { address, len: part };
            }
            len -= part;
            in_page = 0;
        }
        visit(run).map_err(KeyError::Dma)
    }
}

/// A function's memory keys.
#[derive(Debug)]
pub struct Keys {
    table: Table<MkeyIndex, Mkey>,
    translation_bytes: usize,
}

impl Default for Keys {
    fn default() -> Self {
        Self { table: Table::new(FIRST_INDEX..1 << limits::LOG_KEYS), translation_bytes: 0 }
    }
}

impl Keys {
    /// Adds a key that has no translations yet.
    pub fn create(&mut self, context: Mkc) -> Result<MkeyIndex, TableError> {
        self.table.insert(Mkey { context, translations: Vec::new(), klm_ends: Vec::new() })
    }

    /// Removes a key and returns its context.
    pub fn destroy(&mut self, index: MkeyIndex) -> Result<Mkc, TableError> {
        let key = self.table.remove(index)?;
        self.translation_bytes -= key.translations.len();
        Ok(key.context)
    }

    /// The keys, for reading.
    pub fn table(&self) -> &Table<MkeyIndex, Mkey> {
        &self.table
    }

    pub(crate) fn context_mut(&mut self, index: MkeyIndex) -> Option<&mut Mkc> {
        self.table.get_mut(index).map(|key| &mut key.context)
    }

    /// Stores translation entries, starting `offset` bytes into the key's list.
    pub fn load(
        &mut self,
        index: MkeyIndex,
        offset: u64,
        entries: &[u8],
    ) -> Result<(), TooManyTranslations> {
        let key = self.table.get_mut(index).ok_or(TooManyTranslations)?;
        // Drivers pad what they send to 64 bytes, whatever the key's size.
        let capacity =
            (u64::from(key.context.translations_octword_size()) * 16).next_multiple_of(64);
        let end = offset.checked_add(entries.len() as u64).filter(|end| *end <= capacity);
        let end = end.ok_or(TooManyTranslations)?.saturating_as::<usize>();
        let growth = end.saturating_sub(key.translations.len());
        if self.translation_bytes + growth > limits::TRANSLATION_BYTES {
            return Err(TooManyTranslations);
        }
        self.translation_bytes += growth;
        key.translations.resize(key.translations.len() + growth, 0);
        let place = key.translations.get_mut(end - entries.len()..end);
        place.ok_or(TooManyTranslations)?.copy_from_slice(entries);
        if key.context.access_mode_1_0() == AccessMode::KLM {
            let mut total = 0;
            let ends = key.klms().map(|klm| {
                // A KLM's length takes the bit that marks inline data elsewhere.
                total += u64::from(klm.length()) + (u64::from(klm.inline()) << 31);
                total
            });
            key.klm_ends = ends.collect();
        }
        Ok(())
    }

    /// The context of a key that `user` may name, whatever it permits.
    #[inline(always)]
    fn find(&self, user: Use, key: MemoryKey) -> Result<&Mkey, KeyError> {
        let usable = |found: &&Mkey| {
            let context = &found.context;
            context.mkey_7_0() == key.variant()
                && user.is_in(context.pd())
                && (context.qpn() == ANY_QP || context.qpn() == user.qpn)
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
        let offset = address.checked_sub(context.start_addr()).ok_or(KeyError::OutOfBounds)?;
        match offset.checked_add(len as u64) {
            Some(end) if context.length64() || end <= context.len() => Ok((key, offset)),
            _ => Err(KeyError::OutOfBounds),
        }
    }

    #[inline(always)]
    fn resolve_within(
        &self,
        depth: u8,
        user: Use,
        key: MemoryKey,
        address: u64,
        len: usize,
        visit: &mut impl FnMut(Span) -> Result<(), DmaError>,
    ) -> Result<(), KeyError> {
        let (key, offset) = self.check(user, key, address, len)?;
        match key.context.access_mode_1_0() {
            AccessMode::PHYSICAL => {
                visit(Span { address: DmaAddress(address), len }).map_err(KeyError::Dma)
            }
            AccessMode::MTT => key.walk_pages(offset, len, visit),
            _ => self.walk_klms(depth, user, key, offset, len, visit),
        }
    }

    #[inline(never)]
    fn walk_klms(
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
        let access = match user.access {
            Access::LocalRead | Access::RemoteRead => Access::LocalRead,
            _ => Access::LocalWrite,
        };
        let end = offset + len as u64;
        while offset < end {
            let place = key.klm_ends.partition_point(|klm_end| *klm_end <= offset);
            let klm_end = *key.klm_ends.get(place).ok_or(KeyError::OutOfBounds)?;
            let klm_start = key.klm_ends.get(place.wrapping_sub(1)).copied().unwrap_or(0);
            let bytes = key.translations.get(place * DataSegment::SIZE..).unwrap_or_default();
            let klm = DataSegment::from_prefix(bytes);
            let part = klm_end.min(end) - offset;
            let address = klm.addr().wrapping_add(offset - klm_start);
            let user = Use { access, ..user };
            self.resolve_within(
                depth,
                user,
                klm.lkey(),
                address,
                part.saturating_as::<usize>(),
                visit,
            )?;
            offset += part;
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
        visit: &mut impl FnMut(Span) -> Result<(), DmaError>,
    ) -> Result<(), KeyError> {
        if len == 0 {
            return Ok(());
        }
        let purpose = match user.access {
            Access::LocalRead | Access::RemoteRead => DmaPurpose::ReadData,
            _ => DmaPurpose::WriteData,
        };
        if self.sites.data_dma_fails(user.qpn, purpose) {
            self.keys.check(user, key, address, len)?;
            return Err(KeyError::Dma(DmaError(DmaAddress(address))));
        }
        self.keys.resolve_within(limits::INDIRECTION, user, key, address, len, visit)
    }
}
