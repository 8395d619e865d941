//! Each verb on each transport that has it, small and large.

use criterion::{Criterion, Throughput};
use cxemu_harness::driver::*;
use cxemu_ifc::ServiceType;

use super::stream::{BATCH, cards, measure, stream, touched_region};

const SMALL: usize = 64;
const LARGE: usize = 1 << 20;
const GRH: usize = 40;

/// A sender and a receiver that can take a whole batch.
struct Link {
    name: &'static str,
    sender: Endpoint,
    receiver: Endpoint,
    srq: Option<Srq>,
}

impl Link {
    fn new(name: &'static str, service: ServiceType, shared: bool) -> Result<Self> {
        let (left, right) = cards(Default::default())?;
        let end = |device| -> Result<Endpoint> {
            let end = Endpoint::new(device, service, 1)?;
            Ok(Endpoint { region: touched_region(&end, LARGE, Paging::Contiguous)?, ..end })
        };
        let (sender, mut receiver) = (end(&left)?, end(&right)?);
        let (pd, cq) = (&receiver.pd, &receiver.cq);
        let xrcd = (service == ServiceType::XRC).then(|| right.alloc_xrcd()).transpose()?;
        let srq = match xrcd {
            Some(xrcd) => Some(pd.create_xrc_srq(xrcd, cq, SrqOptions::default())?),
            None => shared.then(|| pd.create_srq(SrqOptions::default())).transpose()?,
        };
        receiver.qp =
            pd.create_qp(&QpOptions { srq: srq.as_ref(), xrcd, ..QpOptions::new(service, cq) })?;
        if matches!(service, ServiceType::UD | ServiceType::DCI) {
            sender.qp.activate(&Connection::default())?;
            receiver.qp.activate(&Connection::default())?;
        } else {
            sender.qp.connect(&receiver.qp, &Connection::default())?;
        }
        Ok(Self { name, sender, receiver, srq })
    }

    /// Measures `work`, which moves `len` bytes and may consume a receive.
    fn bench(&self, criterion: &mut Criterion, verb: &str, len: usize, work: Work, consumes: bool) {
        let count = if len == LARGE { 1 } else { BATCH };
        let receives = if consumes { count } else { 0 };
        let work = self.srq.as_ref().map_or(work, |srq| work.via(srq.number()));
        let room = [self.receiver.region.sge(0..LARGE.min(GRH + len))];
        let round = || {
            (0..receives).try_for_each(|_| match &self.srq {
                Some(srq) => srq.post(0, &room),
                None => self.receiver.qp.post_receive(0, &room),
            })?;
            stream(&self.sender, work, count)?;
            (0..receives).try_for_each(|_| self.receiver.cq.wait_ok().map(drop))
        };
        let (elements, bytes) = (count as u64, (count * len) as u64);
        let mut group = criterion.benchmark_group(format!("{}/{verb}", self.name));
        group.throughput(Throughput::ElementsAndBytes { elements, bytes });
        group.bench_function(len.to_string(), measure(round));
    }
}

pub fn connected(criterion: &mut Criterion) -> Result<()> {
    for (name, service) in
        [("rc", ServiceType::RC), ("uc", ServiceType::UC), ("xrc", ServiceType::XRC)]
    {
        let link = Link::new(name, service, false)?;
        let (local, remote) = (&link.sender.region, link.receiver.region.remote(0));
        let reliable = service != ServiceType::UC;
        for len in [SMALL, LARGE] {
            let data = local.sge(0..len);
            link.bench(criterion, "send", len, Work::send(data), true);
            link.bench(criterion, "write", len, Work::write(data, remote), false);
            link.bench(
                criterion,
                "write immediate",
                len,
                Work::write(data, remote).immediate(1),
                true,
            );
            if reliable {
                link.bench(criterion, "read", len, Work::read(data, remote), false);
            }
        }
        link.bench(criterion, "send inline", SMALL, Work::send(Data::Inline(&[1; SMALL])), true);
        if reliable {
            let old = local.sge(0..8);
            link.bench(criterion, "fetch add", 8, Work::fetch_add(old, remote, 1), false);
            link.bench(criterion, "compare swap", 8, Work::compare_swap(old, remote, 1, 2), false);
        }
    }
    let link = Link::new("rc with srq", ServiceType::RC, true)?;
    for len in [SMALL, LARGE] {
        link.bench(criterion, "send", len, Work::send(link.sender.region.sge(0..len)), true);
    }
    Ok(())
}

/// To one target. Each batch opens a connection, since its initiator was idle.
pub fn dc(criterion: &mut Criterion) -> Result<()> {
    let link = Link::new("dc", ServiceType::DCI, true)?;
    let (target, srq) = (&link.receiver, link.srq.as_ref().expect("the link is shared"));
    let address =
        target.pd.create_dct(srq, &target.cq, 1, &Connection::default())?.destination(1)?;
    for len in [SMALL, LARGE] {
        let (data, remote) = (link.sender.region.sge(0..len), target.region.remote(0));
        link.bench(criterion, "send", len, Work::send(data).to(&address), true);
        link.bench(criterion, "write", len, Work::write(data, remote).to(&address), false);
        link.bench(criterion, "read", len, Work::read(data, remote).to(&address), false);
    }
    Ok(())
}

pub fn datagrams(criterion: &mut Criterion) -> Result<()> {
    let link = Link::new("ud", ServiceType::UD, false)?;
    let destination = link.receiver.qp.destination(&Connection::default())?;
    for len in [SMALL, 4096] {
        let send = Work::send(link.sender.region.sge(0..len)).to(&destination);
        link.bench(criterion, "send", len, send, true);
    }
    Ok(())
}
