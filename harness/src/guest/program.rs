//! What one of the host's programs needs in order to run in the guest, whatever their C libraries.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use elf::ElfStream;
use elf::abi::{PT_INTERP, PT_LOAD};
use elf::endian::AnyEndian;

use super::{Monitor, process};

/// The loader and the shared libraries of a program. A static one has neither.
#[derive(Default)]
pub(super) struct Dependencies {
    pub loader: Option<PathBuf>,
    pub libraries: Vec<PathBuf>,
}

impl Dependencies {
    /// Those of a program that is trusted to run on the host.
    pub fn of(program: &Path, monitor: &Monitor) -> Result<Self> {
        Self::list(program, Command::new(program), monitor)
    }

    /// Those of any file. It is read by the host's usual loader, and never by one of its choice.
    pub fn of_foreign(program: &Path, monitor: &Monitor) -> Result<Self> {
        let mut loader = Command::new("/lib64/ld-linux-x86-64.so.2");
        loader.arg(program);
        Self::list(program, loader, monitor)
    }

    fn list(program: &Path, mut list: Command, monitor: &Monitor) -> Result<Self> {
        let elf = ElfStream::<AnyEndian, _>::open_stream(File::open(program)?);
        if !elf.is_ok_and(|elf| elf.segments().iter().any(|segment| segment.p_type == PT_INTERP)) {
            return Ok(Self::default());
        }
        // This makes the loader list the files instead of running the program, as for ldd.
        list.env("LD_TRACE_LOADED_OBJECTS", "1").env_remove("LD_PRELOAD");
        let mut found = Self::default();
        for line in process::run("the dynamic loader", list, monitor)? {
            let Some((file, _address)) = line.trim_start().rsplit_once(" (") else { continue };
            match file.split_once(" => ") {
                Some((name, path)) if !name.starts_with('/') => found.libraries.push(path.into()),
                Some((loader, _)) => found.loader = Some(loader.into()),
                None if file.starts_with('/') => found.loader = Some(file.into()),
                None => {}
            }
        }
        Ok(found)
    }
}

/// The start of an ELF file, up to the last byte that gets loaded. Symbols and debugging
/// information, most of a development build, lie beyond it.
pub(super) fn loaded_part(path: &Path) -> Result<Vec<u8>> {
    let elf = ElfStream::<AnyEndian, _>::open_stream(File::open(path)?)?;
    let loaded = elf.segments().iter().filter(|segment| segment.p_type == PT_LOAD);
    let end = loaded.map(|segment| segment.p_offset.saturating_add(segment.p_filesz)).max();
    let mut bytes = Vec::new();
    File::open(path)?.take(end.context("it has nothing to load")?).read_to_end(&mut bytes)?;
    Ok(bytes)
}
