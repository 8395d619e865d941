//! Serves one function to one vfio-user client after another.

use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use az::SaturatingAs;
use rustix::net::SocketAddrAny;
use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, ServerBackend, ServerRegion};

use crate::dma_map::DmaMap;
use crate::posted::find_connection;
use crate::{CONFIG_SIZE, DmaAddress, GuestMemory, Identity, Loan, MapError, PrivateSocket};

/// Writes to a BAR that follow each other this closely are likely to be followed by more.
const FLURRY: Duration = Duration::from_micros(50);

/// Where a register lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Config,
    Bar0,
    Bar2,
}

/// The device has stopped for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceGone;

/// What went wrong with a client.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot map {size} bytes of guest memory at {:#x}: {cause}", address.0)]
    Map { address: DmaAddress, size: u64, cause: MapError },
    #[error("a client broke the vfio-user protocol and was disconnected")]
    Protocol,
    #[error("cannot accept clients: {0}")]
    Accept(io::Error),
}

/// The function behind a socket. Calls take effect in the order in which they are made.
pub trait Device: Send + 'static {
    /// Reads registers. The range lies within the space.
    fn read(&mut self, space: Space, offset: u64, data: &mut [u8]) -> Result<(), DeviceGone>;
    /// Writes registers; may return before the write takes effect.
    fn write(&mut self, space: Space, offset: u64, data: &[u8]) -> Result<(), DeviceGone>;
    /// May read the client's next writes itself, and returns when it has stopped.
    fn lend(&mut self, loan: Loan) -> Result<(), DeviceGone>;
    /// Replaces the DMA map, and returns only when the old one is out of use.
    fn set_memory(&mut self, memory: GuestMemory) -> Result<(), DeviceGone>;
    /// Gives an MSI-X vector an eventfd, or takes it away.
    fn set_eventfd(&mut self, vector: u16, eventfd: Option<File>) -> Result<(), DeviceGone>;
    /// Returns to the state at power-on. The DMA map and the eventfds stay.
    fn reset(&mut self) -> Result<(), DeviceGone>;
    /// Hears of a client's trouble.
    fn report(&mut self, error: ClientError);
}

/// A socket and the thread that serves it.
///
/// Dropping it removes the socket. A client that is still connected is dropped at its first
/// request after the device has gone.
#[derive(Debug)]
pub struct FunctionServer {
    _socket: PrivateSocket,
}

impl FunctionServer {
    /// Serves `socket`. Each client finds the device reset, with no memory and no eventfds.
    pub fn start(
        socket: PrivateSocket,
        identity: &Identity,
        device: impl Device,
    ) -> io::Result<Self> {
        let listener = socket.listener()?;
        let backend = Backend {
            device,
            identity: *identity,
            map: DmaMap::default(),
            address: rustix::net::getsockname(&listener)?,
            connection: OnceCell::new(),
            last_write: None,
        };
        let server = vfio_user::Server::from_owned_fd(
            listener.into(),
            true,
            irqs(identity),
            regions(identity),
        );
        std::thread::Builder::new()
            .name("vfio-user".into())
            .spawn(move || backend.serve(&server))?;
        Ok(Self { _socket: socket })
    }
}

fn irqs(identity: &Identity) -> Vec<IrqInfo> {
    let irq = |index| {
        let count = match index {
            VFIO_PCI_MSIX_IRQ_INDEX => identity.msix_vectors.into(),
            // QEMU warns if it has no way to hear of AER errors. None ever happens.
            VFIO_PCI_ERR_IRQ_INDEX => 1,
            _ => 0,
        };
        IrqInfo { index, flags: VFIO_IRQ_INFO_EVENTFD, count }
    };
    (0..VFIO_PCI_NUM_IRQS).map(irq).collect()
}

/// The space that a region holds, and its size.
fn space(identity: &Identity, region: u32) -> Option<(Space, u64)> {
    match region {
        VFIO_PCI_BAR0_REGION_INDEX => Some((Space::Bar0, identity.bar0_size)),
        VFIO_PCI_BAR2_REGION_INDEX => Some((Space::Bar2, identity.bar2_size?)),
        VFIO_PCI_CONFIG_REGION_INDEX => Some((Space::Config, CONFIG_SIZE as u64)),
        _ => None,
    }
}

/// The space that an access falls in, if it lies wholly within one.
pub(crate) fn locate(identity: &Identity, region: u32, offset: u64, len: usize) -> Option<Space> {
    let (space, size) = space(identity, region)?;
    (offset.checked_add(len as u64)? <= size).then_some(space)
}

/// No region is mappable: if one were, QEMU would wait for a reply to every write.
fn regions(identity: &Identity) -> Vec<ServerRegion> {
    const READ_WRITE: u32 = VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE;
    let region = |index| {
        let (flags, size) = space(identity, index).map_or((0, 0), |(_, size)| (READ_WRITE, size));
        let argsz = size_of::<vfio_region_info>().saturating_as::<u32>();
        let region_info = vfio_region_info { argsz, flags, index, size, ..Default::default() };
        ServerRegion { region_info, sparse_areas: Vec::new(), mmap_fd: None }
    };
    (0..VFIO_PCI_NUM_REGIONS).map(region).collect()
}

struct Backend<D> {
    device: D,
    identity: Identity,
    map: DmaMap,
    address: SocketAddrAny,
    /// The client's, once it has been looked for.
    connection: OnceCell<Option<Arc<OwnedFd>>>,
    last_write: Option<Instant>,
}

/// Ends the connection. The library gives a back end no other way, and its error replies carry
/// errno 0, which a client takes for success.
fn hang_up(cause: impl Send + 'static) -> ! {
    panic::resume_unwind(Box::new(cause))
}

fn or_hang_up(result: Result<(), DeviceGone>) -> io::Result<()> {
    result.map_err(|gone| hang_up(gone))
}

impl<D: Device> Backend<D> {
    fn serve(mut self, server: &vfio_user::Server) {
        crate::ask_for_short_slices();
        loop {
            // The library panics on some malformed messages.
            match panic::catch_unwind(AssertUnwindSafe(|| server.run(&mut self))) {
                Ok(Err(vfio_user::Error::SocketAccept(error))) => {
                    if !PrivateSocket::was_dropped(&error) {
                        self.device.report(ClientError::Accept(error));
                    }
                    return;
                }
                // The client left, perhaps killed in the middle of a message.
                Ok(_) => {}
                Err(cause) if cause.is::<DeviceGone>() => return,
                Err(cause) => {
                    self.device.report(cause.downcast().map_or(ClientError::Protocol, |e| *e));
                }
            }
            if self.forget_client().is_err() {
                return;
            }
        }
    }

    fn forget_client(&mut self) -> Result<(), DeviceGone> {
        (self.map, self.connection, self.last_write) = Default::default();
        self.drop_eventfds()?;
        self.device.reset()?;
        self.device.set_memory(GuestMemory::default())
    }

    fn drop_eventfds(&mut self) -> Result<(), DeviceGone> {
        (0..self.identity.msix_vectors).try_for_each(|vector| self.device.set_eventfd(vector, None))
    }

    fn locate(&self, region: u32, offset: u64, len: usize) -> Option<Space> {
        if len > CONFIG_SIZE {
            hang_up(ClientError::Protocol);
        }
        locate(&self.identity, region, offset, len)
    }

    fn lend_in_a_flurry(&mut self) -> Result<(), DeviceGone> {
        if self.last_write.replace(Instant::now()).is_none_or(|last| last.elapsed() > FLURRY) {
            return Ok(());
        }
        let connection =
            self.connection.get_or_init(|| find_connection(&self.address).map(Arc::new));
        let Some(connection) = connection.as_ref().map(Arc::downgrade) else { return Ok(()) };
        self.device.lend(Loan { connection, identity: self.identity })
    }
}

impl<D: Device> ServerBackend for Backend<D> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        let Some(space) = self.locate(region, offset, data.len()) else {
            data.fill(0xff);
            return Ok(());
        };
        or_hang_up(self.device.read(space, offset, data))
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        let Some(space) = self.locate(region, offset, data.len()) else { return Ok(()) };
        or_hang_up(self.device.write(space, offset, data))?;
        if space == Space::Config { Ok(()) } else { or_hang_up(self.lend_in_a_flurry()) }
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        let address = DmaAddress(address);
        // ROM and unshared memory come with no file. They stay out of the device's reach.
        let Some(file) = file else { return Ok(()) };
        let writable = flags.contains(DmaMapFlags::WRITE);
        if let Err(cause) = self.map.map(address, size, file, offset, writable) {
            hang_up(ClientError::Map { address, size, cause });
        }
        or_hang_up(self.device.set_memory(self.map.memory.clone()))
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        // The library and the kernel's header give "all" different bits.
        if flags.bits() & (VFIO_DMA_UNMAP_FLAG_ALL | DmaUnmapFlags::UNMAP_ALL.bits()) != 0 {
            self.map = DmaMap::default();
        } else {
            self.map.unmap(DmaAddress(address), size);
        }
        or_hang_up(self.device.set_memory(self.map.memory.clone()))
    }

    fn reset(&mut self) -> io::Result<()> {
        or_hang_up(self.device.reset())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        eventfds: Vec<File>,
    ) -> io::Result<()> {
        if index != VFIO_PCI_MSIX_IRQ_INDEX || flags & VFIO_IRQ_SET_ACTION_TRIGGER == 0 {
            return Ok(());
        }
        if count == 0 {
            return or_hang_up(self.drop_eventfds());
        }
        if flags & VFIO_IRQ_SET_DATA_EVENTFD == 0 {
            return Ok(());
        }
        let mut eventfds = eventfds.into_iter();
        let mut vectors = (0..self.identity.msix_vectors).skip(start as usize).take(count as usize);
        or_hang_up(vectors.try_for_each(|vector| self.device.set_eventfd(vector, eventfds.next())))
    }
}

#[cfg(test)]
mod tests;
