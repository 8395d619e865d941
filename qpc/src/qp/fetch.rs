//! How posted WQEs come into the requester's hands.

use cxemu_ifc::{AddressVector, Layout, ServiceType};

use super::work::{Terms, Work, Wqe};
use super::{Qp, packets_for};
use crate::failure::Breakdown;
use crate::{Burst, DataPath, WqeSite};

impl Qp {
    /// Appends up to `most` posted WQEs to those in hand, and says whether there were any.
    #[inline(never)]
    pub(super) fn fetch(&mut self, path: &mut DataPath, burst: &mut Burst, most: usize) -> bool {
        let (qpn, log_mtu, in_hand) = (self.qpn, self.log_mtu(), self.requester.wqes.len());
        let (terms, flushing) = (Terms::of(&self.context), self.flush.is_some());
        let eager = !path.awaits_doorbells || flushing;
        let Self { sq: Some(sq), requester, .. } = self else { return false };
        // Each WQE of a DC initiator may come with a connection.
        let is_dc = terms.service == ServiceType::DCI;
        let most = most.min((sq.capacity() << u8::from(is_dc)).saturating_sub(in_hand));
        for _ in 0..most {
            if !(eager || sq.is_rung()) {
                break;
            }
            let reader = match sq.fetch(path, qpn, &mut burst.wqe) {
                Ok(Some(reader)) => reader,
                Ok(None) => break,
                Err(_) => {
                    self.enter_error(path, Some(Breakdown::UNREACHABLE_MEMORY));
                    return false;
                }
            };
            let (opcode, rest) = (reader.control.opcode(), reader.rest().unwrap_or_default());
            let wqe = requester.wqes.push_back_mut(Wqe::EMPTY);
            (wqe.control, wqe.psn) = (reader.control, requester.unassigned);
            wqe.parse(reader, terms);
            let site = WqeSite { qpn, service: Some(terms.service), opcode: Some(opcode) };
            if !flushing && let Some(fault) = path.sites.on_wqe(site) {
                wqe.work = fault.failure().map_or(Work::Stuck, Work::Failed);
            }
            if !matches!(wqe.work, Work::Umr(_) | Work::Done | Work::Failed(_) | Work::Stuck) {
                wqe.packets = packets_for(wqe.data.len(), log_mtu);
            }
            requester.unassigned = wqe.end();
            if is_dc && wqe.packets > 0 {
                requester.connect_first(path, AddressVector::from_prefix(rest));
            }
        }
        let fetched = self.requester.wqes.len() - in_hand;
        burst.charge(fetched, 0);
        fetched > 0
    }
}
