//! Sees a busy QP's work before its doorbell arrives.
//!
//! Software updates the doorbell record in its memory and then rings, and under QEMU the ring
//! takes microseconds to get here.

use cxemu_ifc::Qpn;
use cxemu_net::Time;
use cxemu_pcie::DmaAddress;

use crate::DataPath;

const QUEUES: usize = 4;

#[derive(Clone, Copy, Debug)]
struct Record {
    qpn: Qpn,
    address: DmaAddress,
    seen: Option<u32>,
}

/// The doorbell records of the QPs that were rung last.
#[derive(Debug, Default)]
pub(crate) struct Watched {
    records: [Option<Record>; QUEUES],
    oldest: usize,
}

impl Watched {
    pub fn forget(&mut self, qpn: Qpn) {
        self.records.iter_mut().for_each(|record| _ = record.take_if(|record| record.qpn == qpn));
    }
}

#[expect(clippy::indexing_slicing, reason = "places count modulo `QUEUES`")]
impl DataPath {
    #[inline]
    pub(crate) fn watch(&mut self, qpn: Qpn, address: DmaAddress) {
        let Watched { records, oldest } = &mut self.watched;
        if !records.iter().flatten().any(|record| record.qpn == qpn) {
            records[*oldest] = Some(Record { qpn, address, seen: None });
            *oldest = (*oldest + 1) % QUEUES;
        }
    }

    /// Rings for each watched QP whose record has changed, and says whether there was one.
    #[inline]
    pub fn poll_records(&mut self, now: Time) -> bool {
        let mut rang = false;
        for place in 0..QUEUES {
            let Some(record) = &mut self.watched.records[place] else { continue };
            let (qpn, posted) = (record.qpn, self.memory.load_be32(record.address).ok());
            if std::mem::replace(&mut record.seen, posted) != posted || posted.is_none() {
                self.ring_send(now, qpn, None);
                rang = true;
            }
            if posted.is_none() {
                self.watched.forget(qpn);
            }
        }
        rang
    }
}
