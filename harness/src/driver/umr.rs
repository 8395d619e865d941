//! Changing memory keys by work request: registration, windows and invalidation.

use cxemu_ifc::{UmrFields as Fields, *};

use super::memory::LOG_PAGE;
use super::region::{ANY_QP, PRESENT, span};
use super::{Access, Buffer, Data, Device, Key, Paging, Pd, Qp, Region, Result, Sge, Work};

/// Translation entries are loaded in multiples of this many bytes.
const ALIGNMENT: usize = 64;
/// The most bytes of entries that one WQE of a registration loads.
const CHUNK: usize = 64 << 10;
/// The most bytes of entries that a fast registration puts in the WQE itself.
const INLINE_LIMIT: usize = 64;

const RIGHTS: Fields = Fields::LOCAL_WRITE
    .union(Fields::REMOTE_READ)
    .union(Fields::REMOTE_WRITE)
    .union(Fields::ATOMIC);
const EXTENT: Fields = Fields::LENGTH.union(Fields::START_ADDRESS);
const ENABLE: Fields = Fields::VARIANT.union(Fields::FREE);
const MAPPING: Fields =
    ENABLE.union(EXTENT).union(RIGHTS).union(Fields::LOCAL_READ).union(Fields::PAGE_SIZE);

/// Where a [`Umr`] has its translation entries.
#[derive(Clone, Debug)]
pub enum Translations {
    /// In the WQE; there may be none.
    Inline(Vec<u8>),
    /// In memory.
    At(Sge),
}

/// A change to a memory key, to be posted with [`Work::umr`].
#[derive(Clone, Debug)]
pub struct Umr {
    /// The key as it is before the change.
    pub key: MemoryKey,
    pub control: UmrSegment,
    /// The new values of the fields that `control` selects.
    pub context: Mkc,
    pub translations: Translations,
}

impl Umr {
    /// Sets `fields` of `key` from `context`, and loads no entries.
    pub fn new(key: MemoryKey, fields: Fields, context: Mkc) -> Self {
        let control = UmrSegment::default().with_inline(true).with_mkey_mask(fields.bits());
        Self { key, control, context, translations: Translations::Inline(Vec::new()) }
    }

    /// A local invalidation, as the kernel posts it.
    pub fn invalidate(key: MemoryKey) -> Self {
        Self::new(key, Fields::FREE, Mkc::default().with_free(true))
    }

    /// Invalidates a window of type 2 as user space does. Post it on the QP that bound it.
    pub fn invalidate_window(key: MemoryKey) -> Self {
        let context = Mkc::default().with_free(true).with_qpn(ANY_QP);
        let mut umr = Self::new(key, ENABLE | Fields::QPN, context);
        umr.control = umr.control.with_check_qpn(true).with_has_offset(true);
        umr
    }

    /// Also loads these entries.
    #[must_use]
    pub fn load(mut self, translations: Translations) -> Self {
        let (inline, len) = match &translations {
            Translations::Inline(entries) => (true, entries.len()),
            Translations::At(list) => (false, list.len as usize),
        };
        self.control.set_inline(inline);
        self.control.set_xlt_octowords((len / SEGMENT_SIZE) as u16);
        Self { translations, ..self }
    }

    fn only_if_free(mut self) -> Self {
        self.control.set_fail_unless_free(true);
        self
    }

    pub(super) fn data(&self) -> Data<'_> {
        match &self.translations {
            Translations::Inline(entries) => Data::Inline(entries),
            Translations::At(list) => Data::One(*list),
        }
    }
}

/// How a memory window is bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowType {
    /// Type 1: any QP of the domain may use it, and a new bind replaces the old.
    Shared,
    /// Type 2: only the QP that bound it may use it, until it is invalidated.
    PerQp,
}

/// A memory window: a key that a work request points at a part of a region.
#[derive(Clone)]
pub struct Window {
    key: Key,
    kind: WindowType,
}

impl Window {
    /// The key of the latest bind.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The request that binds the window to `part` under a new key. Post it on `qp`.
    pub fn bind(&mut self, qp: &Qp, part: Sge, access: Access) -> Umr {
        let old = self.key.value;
        self.key.renew(part.address);
        let context = access.context().with_mkey_7_0(self.key.value.variant());
        let context = context.with_start_addr(part.address).with_len(part.len.into());
        let fields = ENABLE | EXTENT | RIGHTS;
        let mut umr = match self.kind {
            WindowType::Shared => Umr::new(old, fields, context),
            WindowType::PerQp => {
                Umr::new(old, fields | Fields::QPN, context.with_qpn(qp.number())).only_if_free()
            }
        };
        umr.control.set_has_offset(true);
        umr.load(Translations::Inline(padded(part.segment().0.to_vec())))
    }
}

impl Pd {
    /// Registers a buffer as `ibv_reg_mr` does: it creates a free key and loads it by UMR.
    pub fn register(&self, buffer: &Buffer, access: Access) -> Result<Region> {
        let entries = padded(buffer.page_list(PRESENT));
        let key = self.create_free_key(AccessMode::MTT, entries.len(), false)?;
        let mut region = Region { key, buffer: buffer.clone() };
        region.load(buffer, access)?;
        Ok(region)
    }

    /// Creates a free key for [`Key::fast_register`], with room for so many pages.
    pub fn create_fast_key(&self, pages: usize) -> Result<Key> {
        self.create_free_key(AccessMode::MTT, (8 * pages).next_multiple_of(ALIGNMENT), false)
    }

    /// Creates an unbound memory window.
    pub fn create_window(&self, kind: WindowType) -> Result<Window> {
        let key = self.create_free_key(AccessMode::KLM, ALIGNMENT, kind == WindowType::PerQp)?;
        Ok(Window { key, kind })
    }

    fn create_free_key(&self, mode: AccessMode, room: usize, en_rinval: bool) -> Result<Key> {
        let context = Access::empty()
            .context()
            .with_free(true)
            .with_umr_en(true)
            .with_en_rinval(en_rinval)
            .with_access_mode_1_0(mode)
            .with_log_page_size(if mode == AccessMode::MTT { LOG_PAGE } else { 0 })
            .with_translations_octword_size((room / SEGMENT_SIZE) as u32);
        self.create_key(context, &[])
    }
}

impl Key {
    /// The request that points this free key at `buffer` under a new value, as kernel users such
    /// as NVMe do. A peer may invalidate the result.
    pub fn fast_register(&mut self, buffer: &Buffer, access: Access) -> Result<Umr> {
        self.renew(buffer.address());
        let entries = padded(buffer.page_list(PRESENT));
        let translations = if entries.len() <= INLINE_LIMIT {
            Translations::Inline(entries)
        } else {
            let key = self.pd.create_physical_key(Access::empty())?.value;
            Translations::At(stage(self.pd.device(), key, &entries)?)
        };
        let context = span(access, buffer).with_mkey_7_0(self.value.variant()).with_en_rinval(true);
        let umr = Umr::new(self.value, MAPPING | Fields::REMOTE_INVALIDATE, context);
        Ok(umr.only_if_free().load(translations))
    }

    fn renew(&mut self, start: u64) {
        self.value = MemoryKey::new(self.value.index(), self.value.variant().wrapping_add(1));
        self.start = start;
    }
}

impl Region {
    /// Makes the key unusable, as deregistration does before it pools the key.
    pub fn revoke(&self) -> Result<()> {
        let device = self.pd.device();
        let context = Mkc::default().with_free(true).with_pd(device.own.pdn).with_qpn(ANY_QP);
        device.run_umr(&Umr::new(self.value, Fields::FREE | Fields::PD, context))
    }

    /// Moves the region to a domain and sets its rights, as `ibv_rereg_mr` does.
    pub fn reassign(&mut self, pd: &Pd, access: Access) -> Result<()> {
        let fields = RIGHTS | Fields::LOCAL_READ | Fields::PD;
        let mut umr = Umr::new(self.value, fields, access.context().with_pd(pd.number()));
        umr.control.set_fail_if_free(true);
        pd.device().run_umr(&umr)?;
        self.key.pd = pd.clone();
        Ok(())
    }

    /// Points the key at another buffer of no more pages, as `ibv_rereg_mr` does.
    pub fn remap(&mut self, buffer: &Buffer, access: Access) -> Result<()> {
        self.revoke()?;
        self.load(buffer, access)
    }

    /// Loads a free key. Only the last of the WQEs enables it.
    fn load(&mut self, buffer: &Buffer, access: Access) -> Result<()> {
        let device = self.pd.device();
        let entries = padded(buffer.page_list(PRESENT));
        let context = span(access, buffer).with_pd(self.pd.number());
        let context = context.with_mkey_7_0(self.value.variant());
        for (offset, chunk) in (0..).step_by(CHUNK).zip(entries.chunks(CHUNK)) {
            let last = offset + chunk.len() == entries.len();
            let fields = if last { MAPPING | Fields::PD } else { Fields::empty() };
            let list = Translations::At(stage(device, device.own.physical_key, chunk)?);
            let mut umr = Umr::new(self.value, fields, context).only_if_free().load(list);
            let octowords = offset / SEGMENT_SIZE;
            umr.control.set_has_offset(true);
            umr.control.set_xlt_offset(octowords as u16);
            umr.control.set_xlt_offset_47_16((octowords >> 16) as u32);
            device.run_umr(&umr)?;
        }
        self.key.start = buffer.address();
        self.buffer = buffer.clone();
        Ok(())
    }
}

impl Device {
    /// Runs a UMR on the driver's own QP. If it fails, the QP is restarted.
    pub fn run_umr(&self, umr: &Umr) -> Result<()> {
        let qp = &self.own.umr_qp;
        qp.post(Work::umr(umr))?;
        let status = self.own.cq.wait()?.status();
        if status.is_err() {
            qp.reset()?;
            qp.activate(&Default::default())?;
        }
        Ok(status?)
    }
}

pub(super) fn padded(mut entries: Vec<u8>) -> Vec<u8> {
    entries.resize(entries.len().max(1).next_multiple_of(ALIGNMENT), 0);
    entries
}

/// Puts entries where the card can fetch them through a physical key.
pub(super) fn stage(device: &Device, key: MemoryKey, entries: &[u8]) -> Result<Sge> {
    let list = device.memory().buffer(entries.len(), Paging::Contiguous)?;
    list.write(0, entries);
    Ok(Sge { key, address: list.bus_address(0).0, len: entries.len() as u32 })
}
