//! The objects that one end of a conversation needs, made in one call.

use cxemu_ifc::ServiceType;

use super::{
    Completion, Connection, Cq, CqOptions, Device, Pd, Qp, QpOptions, Region, Result, Work,
};

/// A QP with a domain, a CQ and registered memory of its own.
#[derive(Clone)]
pub struct Endpoint {
    pub device: Device,
    pub pd: Pd,
    /// Takes the completions of both queues.
    pub cq: Cq,
    pub qp: Qp,
    /// Allows every access.
    pub region: Region,
}

impl Endpoint {
    /// An endpoint with `len` bytes of memory, whose QP is in RESET.
    pub fn new(device: &Device, service: ServiceType, len: usize) -> Result<Self> {
        let (pd, cq) = (device.alloc_pd()?, device.create_cq(CqOptions::default())?);
        let (qp, region) = (pd.create_qp(&QpOptions::new(service, &cq))?, pd.alloc_region(len)?);
        Ok(Self { device: device.clone(), pd, cq, qp, region })
    }

    /// Two connected RC endpoints with `len` bytes of memory each. The devices may be the same.
    pub fn pair(a: &Device, b: &Device, len: usize, how: &Connection) -> Result<(Self, Self)> {
        let (a, b) = (Self::new(a, ServiceType::RC, len)?, Self::new(b, ServiceType::RC, len)?);
        a.qp.connect(&b.qp, how)?;
        Ok((a, b))
    }

    /// Posts a request and waits for the next completion. A failed one is an error.
    pub fn run(&self, work: Work) -> Result<Completion> {
        self.qp.post(work)?;
        self.cq.wait_ok()
    }
}
