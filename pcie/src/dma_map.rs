//! Guest memory as the client maps and unmaps it.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use rustix::mm::{MapFlags, ProtFlags};
use vm_memory::mmap::MmapRegionError;
use vm_memory::{FileOffset, MmapRegion};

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
    /// By device and inode. A guest with an IOMMU has more mappings than we may have descriptors.
    files: HashMap<(u64, u64), Weak<File>>,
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
        let metadata = file.metadata()?;
        // Touching a page past the file's end would raise SIGBUS.
        if metadata.is_file() && offset.saturating_add(size) > metadata.len() {
            return Err(MapError::ShortFile(metadata.len()));
        }
        self.files.retain(|_, file| file.strong_count() > 0);
        let known = self.files.entry((metadata.dev(), metadata.ino())).or_default();
        let file = known.upgrade().unwrap_or_else(|| file.into());
        *known = Arc::downgrade(&file);

        let mut protection = ProtFlags::READ;
        protection.set(ProtFlags::WRITE, writable);
        let mapping = MmapRegion::build(
            Some(FileOffset::from_arc(file, offset)),
            usize::try_from(size).map_err(|_| MapError::Wraps)?,
            protection.bits().cast_signed(),
            (MapFlags::SHARED | MapFlags::NORESERVE).bits().cast_signed(),
        )?;
        self.memory = self.memory.with_mapping(address, mapping, writable);
        Ok(())
    }

    /// Drops the mappings that overlap `size` bytes at `address`.
    pub fn unmap(&mut self, address: DmaAddress, size: u64) {
        self.memory = self.memory.without(address, size);
    }
}
