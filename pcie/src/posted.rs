//! Lets a busy device take a client's posted writes straight from the socket.
//!
//! The library reads each message with three system calls, in a thread that the client must wake.
//! While that thread waits for a [`Loan`] to end, a doorbell wakes nobody, and many take two calls.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Weak;

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SocketAddrAny};
use vfio_user::Command;
use zerocopy::FromBytes;

use crate::server::locate;
use crate::{Identity, Space};

/// The flags of a command that wants no reply.
const POSTED: u32 = 1 << 4;
/// About a hundred doorbells.
const BYTES_AT_ONCE: usize = 4096;

/// What precedes the data of a region write.
#[derive(FromBytes)]
#[repr(C)]
struct RegionWrite {
    _message_id: u16,
    command: u16,
    size: u32,
    flags: u32,
    _error: u32,
    offset: u64,
    region: u32,
    count: u32,
}

/// A client's connection, which nobody else reads for now.
#[derive(Debug)]
pub struct Loan {
    pub(crate) connection: Weak<OwnedFd>,
    pub(crate) identity: Identity,
}

/// What a look at a lent connection found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Nothing,
    Writes,
    /// Something for the library, perhaps after some writes. The loan must end.
    Other,
}

impl Loan {
    /// Visits the posted writes to BARs that have arrived, without waiting for any.
    pub fn take_writes(&self, mut visit: impl FnMut(Space, u64, &[u8])) -> Found {
        let Some(connection) = self.connection.upgrade() else { return Found::Other };
        let mut buffer = [std::mem::MaybeUninit::uninit(); BYTES_AT_ONCE];
        let bytes = match net::recv(&connection, &mut buffer, RecvFlags::PEEK | RecvFlags::DONTWAIT)
        {
            Ok(((bytes, _), _)) => bytes,
            Err(Errno::AGAIN) => return Found::Nothing,
            Err(_) => return Found::Other,
        };
        let mut rest = &*bytes;
        while let Some((space, offset, data)) = self.take_write(&mut rest) {
            visit(space, offset, data);
        }
        let (taken, is_full) = (bytes.len() - rest.len(), bytes.len() == BYTES_AT_ONCE);
        let only_writes = rest.is_empty() || is_full;
        let taken = bytes.get_mut(..taken).filter(|taken| !taken.is_empty());
        match taken.map(|taken| net::recv(&connection, taken, RecvFlags::WAITALL)) {
            Some(Ok(_)) if only_writes => Found::Writes,
            _ => Found::Other,
        }
    }

    fn take_write<'a>(&self, bytes: &mut &'a [u8]) -> Option<(Space, u64, &'a [u8])> {
        let (write, rest) = RegionWrite::read_from_prefix(bytes).ok()?;
        let (data, rest) = rest.split_at_checked(write.count as usize)?;
        let space = locate(&self.identity, write.region, write.offset, data.len())?;
        let posted = (write.command, write.flags) == (Command::RegionWrite as u16, POSTED);
        let sound = write.size as usize == size_of::<RegionWrite>() + data.len();
        (posted && sound && space != Space::Config).then(|| {
            *bytes = rest;
            (space, write.offset, data)
        })
    }
}

/// The connection that this thread has accepted at `address`, which the library keeps to itself.
pub(crate) fn find_connection(address: &SocketAddrAny) -> Option<OwnedFd> {
    let mut found = std::fs::read_dir("/proc/self/fd").ok()?.filter_map(|entry| {
        let number = entry.ok()?.file_name().to_str()?.parse().ok()?;
        // SAFETY: another thread's descriptor may be closed meanwhile, but it is only asked for its
        // address. The one that is copied belongs to this thread.
        let open = unsafe { BorrowedFd::borrow_raw(number) };
        let accepted = net::getsockname(open).ok()? == *address
            && !net::sockopt::socket_acceptconn(open).ok()?;
        accepted.then_some(open)
    });
    // With two, one is of an earlier server at the same path.
    found.next().filter(|_| found.next().is_none())?.try_clone_to_owned().ok()
}
