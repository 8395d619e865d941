//! A card with a queue of each kind, all of which talk to themselves.

use std::time::Duration;

use cxemu_emu::{BackEnd, FunctionId, Scenario};
use cxemu_harness::driver::*;
use cxemu_ifc::ServiceType;

use crate::Step;
use crate::ethernet::Ethernet;

pub const SERVICES: [ServiceType; 5] =
    [ServiceType::RC, ServiceType::UC, ServiceType::UD, ServiceType::XRC, ServiceType::DCI];
const REGION: usize = 32 << 10;
const RECEIVES: u64 = 8;
/// The rounds of work that an input gets at a time, so that a 2 GiB message is no hang.
const ROUNDS: usize = 24;

pub struct World {
    pub device: Device,
    pub pd: Pd,
    pub cq: Cq,
    pub region: Region,
    /// One for each of [`SERVICES`].
    pub qps: Vec<Qp>,
    pub srq: Srq,
    pub dct: Destination,
    pub ethernet: Ethernet,
}

impl World {
    pub fn new() -> Result<Self> {
        Self::of(Scenario { vfs: Some(0), ..Scenario::default() })
    }

    pub fn of(scenario: Scenario) -> Result<Self> {
        let back_ends = vec![BackEnd::Tap("unopened".into())];
        let device = Testbed::with_scenario(&Scenario { back_ends, ..scenario })?.probe(0)?;
        let (pd, xrcd) = (device.alloc_pd()?, device.alloc_xrcd()?);
        let (cq, region) = (device.create_cq(CqOptions::default())?, pd.alloc_region(REGION)?);
        let (srq, room) =
            (pd.create_xrc_srq(xrcd, &cq, SrqOptions::default())?, [region.sge(0..9000)]);
        (0..RECEIVES).try_for_each(|id| srq.post(id, &room))?;
        let how = Connection { mtu: 1024, retry_count: 1, rnr_retry: 1, ..Connection::default() };
        let connect = |service| {
            let xrcd = (service == ServiceType::XRC).then_some(xrcd);
            let qp = pd.create_qp(&QpOptions { xrcd, ..QpOptions::new(service, &cq) })?;
            match service {
                ServiceType::UD | ServiceType::DCI => qp.activate(&how)?,
                _ => qp.connect_one_way(&qp, &how)?,
            }
            (0..RECEIVES)
                .filter(|_| xrcd.is_none())
                .try_for_each(|id| qp.post_receive(id, &room))?;
            Ok(qp)
        };
        let qps = SERVICES.into_iter().map(connect).collect::<Result<_>>()?;
        let ethernet = Ethernet::new(&pd, &cq, &region)?;
        let shared = pd.create_srq(SrqOptions::default())?;
        (0..RECEIVES).try_for_each(|id| shared.post(id, &room))?;
        let dct = pd.create_dct(&shared, &cq, 1, &how)?.destination(1)?;
        cq.moderate(2, 10)?;
        cq.arm();
        Ok(Self { device, pd, cq, region, qps, srq, dct, ethernet })
    }

    pub fn work(&self) {
        work(self.device.testbed());
    }

    /// Takes the region's pages away or brings them back, and answers the page faults so far.
    pub fn page(&self, present: bool, found: bool) -> Result<()> {
        self.region.set_present(present)?;
        self.device.take_events()?.into_iter().try_for_each(|event| match event {
            Event::PageFault(fault) => self.device.resume(fault, found),
            _ => Ok(()),
        })
    }

    /// Sends something over each queue, and then may check that the card recovers.
    pub fn finish(&self, input: &[u8]) -> Result<()> {
        for qp in &self.qps {
            // The input may have filled the queue.
            let _ = qp.post(Work::send(self.region.sge(0..3000)).via(self.srq.number()));
        }
        self.work();
        assert_recovers(self.device.testbed(), input)
    }
}

/// Lets the card work, and lets a timer expire if one is near.
pub fn work(testbed: &Testbed) {
    for _ in 0..ROUNDS {
        let (id, now) = (FunctionId::card(0), testbed.now());
        testbed.emulator().function(id).poll_records(now);
        match testbed.step() - now {
            Duration::ZERO => {}
            wait if wait < Duration::from_secs(1) => testbed.skip(wait),
            _ => break,
        }
    }
}

/// Writes a word in the first MiB of the driver's memory, where its rings and records are.
pub fn scribble(pci: &Pci, step: Step) {
    let offset = (u64::from(step.action >> 6) << 16 | u64::from(step.place)) * 4;
    let _ = pci.memory().guest().write(Memory::START + offset, &step.word.to_be_bytes());
}

/// Whatever the card has been through, a reset makes it a good one. That costs as much as a whole
/// input, so one input in eight checks it.
pub fn assert_recovers(testbed: &Testbed, input: &[u8]) -> Result<()> {
    if input.iter().fold(0, |sum, byte| sum ^ byte) % 8 != 0 {
        return Ok(());
    }
    let id = testbed.pci(0)?.id();
    testbed.emulator().clear_faults();
    testbed.emulator().function(id).reset();
    let device = testbed.probe(0)?;
    let (a, b) = Endpoint::pair(&device, &device, 8, &Connection::default())?;
    a.region.buffer().write(0, b"recovers");
    a.run(Work::write(a.region.sge(0..8), b.region.remote(0)))?;
    assert_eq!(b.region.buffer().read(0..8), b"recovers");
    Ok(())
}
