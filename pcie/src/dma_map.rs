//! Guest memory as the client maps and unmaps it.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use az::SaturatingAs;
use rustix::mm::{MapFlags, ProtFlags};
use vm_memory::mmap::MmapRegionError;
use vm_memory::{FileOffset, MmapRegion};

use crate::regions::{Region, Window};
use crate::{DmaAddress, GuestMemory};

/// Why memory that the client offered cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum MapError {
    #[error("its file has {0} bytes, too few to hold it")]
    ShortFile(u64),
    #[error("it runs past the end of the address space")]
    Wraps,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Mmap(#[from] MmapRegionError),
}

/// One client's mappings.
#[derive(Default)]
pub(crate) struct DmaMap {
    pub memory: GuestMemory,
    /// Whole files, by device, inode and whether they can be written. A guest with an IOMMU has
    /// more mappings than the host lets a process have.
    files: HashMap<(u64, u64, bool), Weak<MmapRegion>>,
}

impl DmaMap {
    /// Maps `size` bytes of `file`, from `offset`, at `address`.
    pub fn map(
        &mut self,
        address: DmaAddress,
        size: u64,
        file: File,
        offset: u64,
        writable: bool,
    ) -> Result<(), MapError> {
        address.0.checked_add(size).ok_or(MapError::Wraps)?;
        if size == 0 {
            return Ok(());
        }
        let end = offset.checked_add(size).ok_or(MapError::Wraps)?;
        let metadata = file.metadata()?;
        // Touching a page past the file's end would raise SIGBUS.
        if metadata.is_file() && end > metadata.len() {
            return Err(MapError::ShortFile(metadata.len()));
        }
        self.files.retain(|_, whole| whole.strong_count() > 0);
        let known = self.files.entry((metadata.dev(), metadata.ino(), writable)).or_default();
        let whole = match known.upgrade().filter(|whole| whole.size() as u64 >= end) {
            Some(whole) => whole,
            None => map_start(file, metadata.len().max(end), writable)?.into(),
        };
        *known = Arc::downgrade(&whole);
        let window = Window::new(whole, offset.saturating_as(), size.saturating_as())?.into();
        self.memory = self.memory.with_region(Region { start: address, writable, window });
        Ok(())
    }

    /// Drops the mappings that overlap `size` bytes at `address`.
    pub fn unmap(&mut self, address: DmaAddress, size: u64) {
        self.memory = self.memory.without(address, size);
    }
}

/// Maps the first `size` bytes of `file`.
fn map_start(file: File, size: u64, writable: bool) -> Result<MmapRegion, MmapRegionError> {
    let mut protection = ProtFlags::READ;
    protection.set(ProtFlags::WRITE, writable);
    MmapRegion::build(
        Some(FileOffset::new(file, 0)),
        size.saturating_as(),
        protection.bits().cast_signed(),
        (MapFlags::SHARED | MapFlags::NORESERVE).bits().cast_signed(),
    )
}
