//! A probed card and its protection domains.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Deref;
use std::rc::Rc;

use cxemu_ifc::*;
use cxemu_net::Mac;

use super::probe::Started;
use super::{Access, Command, Connection, CounterSet, Cq, CqOptions, GidIndex, Hca, Pci, Qp};
use super::{QpOptions, Result, Srq, SrqOptions, port, qp, region};

/// The IP MTU that the port starts with.
const MTU: u16 = 9000;

/// A card whose driver is bound and whose port is up. Clones are handles to the same card.
///
/// Dropping a handle, to this or to any object, sends no command: destroy objects explicitly
/// where that matters.
#[derive(Clone)]
pub struct Device {
    hca: Hca,
    pub(super) own: Rc<Resources>,
}

/// What the driver allocates for itself.
pub(super) struct Resources {
    pub started: Started,
    pub mac: Mac,
    pub default_set: CounterSet,
    pub pdn: Pdn,
    /// The key by which UMR WQEs name their page lists.
    pub physical_key: MemoryKey,
    pub cq: Cq,
    /// XRC QPs must name a domain and an SRQ even where they use none.
    pub xrcd: Xrcdn,
    pub xrc_srq: Srq,
    pub umr_qp: Qp,
}

impl Deref for Device {
    type Target = Hca;

    #[inline]
    fn deref(&self) -> &Hca {
        &self.hca
    }
}

impl Device {
    /// Starts the card, brings its port up and sets the GIDs that [`GidIndex`] names.
    pub fn probe(pci: Pci) -> Result<Self> {
        let hca = Hca::attach(pci)?;
        let device = Self { own: Rc::new(Resources::new(&hca)?), hca };
        let host = device.card().wrapping_add(1);
        device.set_mtu(MTU)?;
        device.set_roce(true)?;
        device.set_gid(GidIndex::IPV4, Ipv4Addr::new(192, 0, 2, host).into(), None)?;
        let ipv6 = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host.into());
        device.set_gid(GidIndex::IPV6, ipv6.into(), None)?;
        device.set_port_enabled(true)?;
        device.take_events()?;
        Ok(device)
    }

    /// Frees what the probe allocated, takes back the firmware's pages and stops the card.
    pub fn teardown(&self) -> Result<()> {
        let own = &self.own;
        self.set_port_enabled(false)?;
        self.set_roce(false)?;
        own.umr_qp.destroy()?;
        own.xrc_srq.destroy()?;
        self.dealloc_xrcd(own.xrcd)?;
        own.cq.destroy()?;
        region::destroy_key(self, own.physical_key)?;
        Pd { device: self.clone(), number: own.pdn }.dealloc()?;
        own.default_set.dealloc()?;
        own.started.stop(self)
    }

    /// The port's Ethernet address.
    pub fn mac(&self) -> Mac {
        self.own.mac
    }

    /// The UAR page that takes this driver's doorbells.
    pub fn uar(&self) -> UarPage {
        self.own.started.uar
    }

    /// Allocates a protection domain.
    pub fn alloc_pd(&self) -> Result<Pd> {
        Ok(Pd { device: self.clone(), number: alloc_pd(self)? })
    }

    /// Allocates an XRC domain.
    pub fn alloc_xrcd(&self) -> Result<Xrcdn> {
        alloc_xrcd(self)
    }

    /// Frees an XRC domain.
    pub fn dealloc_xrcd(&self, xrcd: Xrcdn) -> Result<()> {
        self.run(&Command::new(Opcode::DEALLOC_XRCD, DeallocXrcdIn::default().with_xrcd(xrcd)))
    }

    /// Creates a completion queue.
    pub fn create_cq(&self, options: CqOptions) -> Result<Cq> {
        Cq::create(self, &self.own.started, options)
    }
}

impl Resources {
    fn new(hca: &Hca) -> Result<Self> {
        let started = Started::new(hca)?;
        let mac = port::permanent_address(hca)?;
        let default_set = CounterSet::alloc(hca, 0)?;
        let pdn = alloc_pd(hca)?;
        let physical_key = region::create_physical_key(hca, pdn, Access::LOCAL_WRITE)?;
        let cq = Cq::create(hca, &started, CqOptions::default())?;
        let xrcd = alloc_xrcd(hca)?;
        let xrc_srq = Srq::create(hca, pdn, SrqOptions { entries: 1, sges: 1 }, Some((xrcd, &cq)))?;
        let site = qp::Site { pdn, uar: started.uar, set: default_set.id(), xrcd, srq: &xrc_srq };
        let options = QpOptions { receives: 0, ..QpOptions::new(ServiceType::UMR, &cq) };
        let umr_qp = Qp::create(hca, &site, &options)?;
        umr_qp.activate(&Connection::default())?;
        Ok(Self { started, mac, default_set, pdn, physical_key, cq, xrcd, xrc_srq, umr_qp })
    }
}

fn alloc_pd(hca: &Hca) -> Result<Pdn> {
    Ok(hca.query::<AllocPdOut>(&Command::bare(Opcode::ALLOC_PD))?.pd())
}

fn alloc_xrcd(hca: &Hca) -> Result<Xrcdn> {
    Ok(hca.query::<AllocXrcdOut>(&Command::bare(Opcode::ALLOC_XRCD))?.xrcd())
}

/// A protection domain: QPs may use only the memory regions of their own.
#[derive(Clone)]
pub struct Pd {
    device: Device,
    number: Pdn,
}

impl Pd {
    /// The card that holds the domain.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The domain's number.
    pub fn number(&self) -> Pdn {
        self.number
    }

    /// Creates a QP, in the RESET state.
    pub fn create_qp(&self, options: &QpOptions) -> Result<Qp> {
        let own = &self.device.own;
        let (uar, set) = (own.started.uar, own.default_set.id());
        let site = qp::Site { pdn: self.number, uar, set, xrcd: own.xrcd, srq: &own.xrc_srq };
        Qp::create(&self.device, &site, options)
    }

    /// Creates a shared receive queue.
    pub fn create_srq(&self, options: SrqOptions) -> Result<Srq> {
        Srq::create(&self.device, self.number, options, None)
    }

    /// Creates a shared receive queue that XRC requests can name, and that completes on `cq`.
    pub fn create_xrc_srq(&self, xrcd: Xrcdn, cq: &Cq, options: SrqOptions) -> Result<Srq> {
        Srq::create(&self.device, self.number, options, Some((xrcd, cq)))
    }

    /// Frees the domain.
    pub fn dealloc(&self) -> Result<()> {
        let input = DeallocPdIn::default().with_pd(self.number);
        self.device.run(&Command::new(Opcode::DEALLOC_PD, input))
    }
}
