use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use vfio_user::{Client, Command};

use super::*;
use crate::config::tests::IDENTITY;
use crate::interrupts::tests::{eventfd, take_count};
use crate::{Direction, DmaError, Found, Interrupts};

const BAR0: u32 = VFIO_PCI_BAR0_REGION_INDEX;
const MSIX: u32 = VFIO_PCI_MSIX_IRQ_INDEX;
const SET_EVENTFD: u32 = VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_EVENTFD;

/// A device with one register, which every offset reaches.
#[derive(Default)]
struct State {
    register: Vec<u8>,
    /// Every write, and how many of them it read from the socket itself.
    writes: Vec<Vec<u8>>,
    borrowed: usize,
    memory: GuestMemory,
    interrupts: Interrupts,
    errors: Vec<String>,
    gone: bool,
}

impl Device for Arc<Mutex<State>> {
    fn read(&mut self, _: Space, _: u64, data: &mut [u8]) -> Result<(), DeviceGone> {
        let state = self.lock().unwrap();
        data.iter_mut().zip(&state.register).for_each(|(to, from)| *to = *from);
        if state.gone { Err(DeviceGone) } else { Ok(()) }
    }

    fn write(&mut self, _: Space, _: u64, data: &[u8]) -> Result<(), DeviceGone> {
        let mut state = self.lock().unwrap();
        state.register = data.into();
        state.writes.push(data.into());
        Ok(())
    }

    fn lend(&mut self, loan: Loan) -> Result<(), DeviceGone> {
        let mut write = |space, offset, data: &[u8]| {
            self.write(space, offset, data).unwrap();
            self.lock().unwrap().borrowed += 1;
        };
        while loan.take_writes(&mut write) == Found::Writes {}
        Ok(())
    }

    fn set_memory(&mut self, memory: GuestMemory) -> Result<(), DeviceGone> {
        self.lock().unwrap().memory = memory;
        Ok(())
    }

    fn set_eventfd(&mut self, vector: u16, eventfd: Option<File>) -> Result<(), DeviceGone> {
        self.lock().unwrap().interrupts.set_eventfd(vector, eventfd);
        Ok(())
    }

    fn reset(&mut self) -> Result<(), DeviceGone> {
        self.lock().unwrap().register.clear();
        Ok(())
    }

    fn report(&mut self, error: ClientError) {
        self.lock().unwrap().errors.push(error.to_string());
    }
}

struct Bench {
    state: Arc<Mutex<State>>,
    path: PathBuf,
    _server: FunctionServer,
    _folder: tempfile::TempDir,
}

impl Bench {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let state = Arc::<Mutex<State>>::default();
        let socket = PrivateSocket::bind(&path).unwrap();
        let server = FunctionServer::start(socket, &IDENTITY, state.clone()).unwrap();
        Self { state, path, _server: server, _folder: folder }
    }

    fn client(&self) -> Client {
        Client::new(&self.path).unwrap()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Sends what the library's client cannot, and returns the reply's flags unless hung up on.
    fn send(&self, command: Command, body: &[u8]) -> Option<u8> {
        let mut stream = UnixStream::connect(&self.path).unwrap();
        let header = [(command as u32) << 16, 16 + body.len() as u32, 0, 0].map(u32::to_le_bytes);
        stream.write_all(&[header.as_flattened(), body].concat()).unwrap();
        let mut reply = [0; 16];
        stream.read_exact(&mut reply).ok().map(|()| reply[8])
    }
}

fn ram(size: u64) -> File {
    let file = tempfile::tempfile().unwrap();
    file.set_len(size).unwrap();
    file
}

fn read(client: &mut Client, offset: u64) -> [u8; 4] {
    let mut data = [0; 4];
    client.region_read(BAR0, offset, &mut data).unwrap();
    data
}

#[test]
fn registers_are_reached_only_within_the_bar() {
    let bench = Bench::new();
    let mut client = bench.client();
    assert_eq!(client.region(BAR0).unwrap().size, 32 << 20);
    assert_eq!(client.region(VFIO_PCI_CONFIG_REGION_INDEX).unwrap().size, 4096);
    client.region_write(BAR0, 0, &[1, 2, 3, 4]).unwrap();
    client.region_write(BAR0, u64::MAX, &[9; 4]).unwrap();
    assert_eq!(read(&mut client, (32 << 20) - 4), [1, 2, 3, 4]);
    assert_eq!(read(&mut client, (32 << 20) - 3), [0xff; 4]);
    client.reset().unwrap();
    assert_eq!(read(&mut client, 0), [0; 4]);
}

#[test]
fn dma_reaches_the_clients_file_until_it_is_unmapped() {
    let (bench, file, at) = (Bench::new(), ram(0x3000), DmaAddress(0x10_0010));
    let mut client = bench.client();
    client.dma_map(0x1000, 0x10_0000, 0x2000, file.as_raw_fd()).unwrap();
    bench.state().memory.write(at, b"dma").unwrap();
    let mut seen = [0; 3];
    file.read_exact_at(&mut seen, 0x1010).unwrap();
    assert_eq!(&seen, b"dma");
    client.dma_unmap(0x10_0000, 0x2000).unwrap();
    assert_eq!(bench.state().memory.write(at, b"dma"), Err(DmaError(at)));
}

/// Linux lets a process have 65,530 mappings, and neighbours in this order never merge.
#[test]
fn an_iommu_may_map_more_pages_than_the_host_has_mappings() {
    const PAGES: u64 = 100_000;
    let (file, mut map) = (ram(2 * 4096), DmaMap::default());
    file.write_all_at(b"odd", 4096).unwrap();
    for page in 0..PAGES {
        let (at, offset) = (DmaAddress(page * 8192), page % 3 % 2 * 4096);
        map.map(at, 4096, file.try_clone().unwrap(), offset, true).unwrap();
    }
    let read =
        |map: &DmaMap, page: u64| map.memory.read_value::<[u8; 3]>(DmaAddress(page * 8192)).ok();
    assert_eq!([99_997, 99_998].map(|page| read(&map, page)), [Some(*b"odd"), Some([0; 3])]);
    assert!(map.memory.check(DmaAddress(0), 4097, Direction::Read).is_err());
    map.unmap(DmaAddress(8192), (PAGES - 2) * 8192);
    assert_eq!(
        [0, 1, PAGES - 2, PAGES - 1].map(|page| read(&map, page).is_some()),
        [true, false, false, true]
    );
}

#[test]
fn a_read_only_file_is_mapped_for_reading() {
    let rom = tempfile::NamedTempFile::new().unwrap();
    rom.as_file().set_len(4096).unwrap();
    let (mut map, at) = (DmaMap::default(), DmaAddress(0));
    map.map(at, 4096, File::open(rom.path()).unwrap(), 0, false).unwrap();
    assert_eq!(map.memory.check(at, 4096, Direction::Read), Ok(()));
    assert_eq!(map.memory.write(at, &[1]), Err(DmaError(at)));
}

#[test]
fn a_map_without_a_file_is_accepted() {
    const REPLY: u8 = 1;
    let body = [1 << 32 | 32, 0, 0xfffc_0000, 0x4_0000].map(u64::to_le_bytes);
    assert_eq!(Bench::new().send(Command::DmaMap, body.as_flattened()), Some(REPLY));
}

#[test]
fn a_file_shorter_than_its_mapping_is_refused_by_name() {
    let (bench, file) = (Bench::new(), ram(0x2000));
    assert!(bench.client().dma_map(0x1000, 0, 0x2000, file.as_raw_fd()).is_err());
    bench.client();
    assert!(bench.state().errors[0].contains("its file has 8192 bytes"));
    assert!(bench.state().memory.is_empty());
}

#[test]
fn eventfds_come_late_and_go() {
    let (bench, eventfd) = (Bench::new(), eventfd());
    let mut client = bench.client();
    assert_eq!(client.get_irq_info(MSIX).unwrap().count, 64);
    let disable_all = VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_NONE;
    for (flags, start, count) in [(SET_EVENTFD, 5, 1), (disable_all, 0, 0), (SET_EVENTFD, 0, !0)] {
        bench.state().interrupts.raise(1 << 5);
        assert_eq!(take_count(&eventfd), 0);
        client.set_irqs(MSIX, SET_EVENTFD, 5, 1, &[eventfd.as_raw_fd()]).unwrap();
        assert_eq!(take_count(&eventfd), 1);
        client.set_irqs(MSIX, flags, start, count, &[]).unwrap();
    }
}

#[test]
fn the_next_client_finds_nothing_of_the_last() {
    let (bench, file, eventfd) = (Bench::new(), ram(4096), eventfd());
    let mut first = bench.client();
    first.dma_map(0, 0, 4096, file.as_raw_fd()).unwrap();
    first.set_irqs(MSIX, SET_EVENTFD, 0, 1, &[eventfd.as_raw_fd()]).unwrap();
    first.region_write(BAR0, 0, &[7; 4]).unwrap();
    drop(first);
    assert_eq!(read(&mut bench.client(), 0), [0; 4]);
    assert!(bench.state().memory.is_empty());
    bench.state().interrupts.raise(1);
    assert_eq!(take_count(&eventfd), 0);
}

#[test]
fn a_malformed_message_ends_only_its_connection() {
    let bench = Bench::new();
    assert_eq!(bench.send(Command::Version, b"\0\0\0\0no terminator"), None);
    let huge_read = [0, 0, BAR0, 1 << 30].map(u32::to_le_bytes);
    assert_eq!(bench.send(Command::RegionRead, huge_read.as_flattened()), None);
    assert_eq!(read(&mut bench.client(), 0), [0; 4]);
    assert_eq!(bench.state().errors.len(), 2);
}

#[test]
fn a_client_is_dropped_once_the_device_has_gone() {
    let bench = Bench::new();
    let mut client = bench.client();
    bench.state().gone = true;
    assert!(client.region_read(BAR0, 0, &mut [0; 4]).is_err());
}

#[test]
fn a_flurry_of_writes_keeps_its_order_among_other_messages() {
    let access = |command: Command, flags: u32, offset: u64, data: &[u8], count: u32| {
        let header =
            [(command as u32) << 16, 32 + data.len() as u32, flags, 0].map(u32::to_le_bytes);
        let place = [BAR0, count].map(u32::to_le_bytes);
        [header.as_flattened(), &offset.to_le_bytes(), place.as_flattened(), data].concat()
    };
    let post =
        |offset, value: u32| access(Command::RegionWrite, 1 << 4, offset, &value.to_le_bytes(), 4);
    let mut messages = Vec::new();
    for value in 0..2000 {
        messages.extend(post(0, value));
        match value % 500 {
            100 => messages.extend(post(IDENTITY.bar0_size, u32::MAX)),
            499 => messages.extend(access(Command::RegionRead, 0, 0, &[], 4)),
            _ => {}
        }
    }
    let bench = Bench::new();
    let mut stream = UnixStream::connect(&bench.path).unwrap();
    stream.write_all(&messages).unwrap();
    for last in [499, 999, 1499, 1999] {
        let mut reply = [0; 36];
        stream.read_exact(&mut reply).unwrap();
        assert_eq!(reply[32..], u32::to_le_bytes(last));
    }
    let state = bench.state();
    assert!(
        state.writes.iter().cloned().eq((0..2000).map(|value| u32::to_le_bytes(value).to_vec()))
    );
    assert!(state.borrowed > 0);
}
