//! DC targets.

use cxemu_ifc::*;

use super::port::HOP_LIMIT;
use super::rings::Rings;
use super::{Access, Command, Connection, Cq, Destination, Hca, Pd, Result, Srq};

/// A DC target, which any number of `DCI` QPs can reach.
#[derive(Clone)]
pub struct Dct {
    hca: Hca,
    number: Qpn,
    connection: Connection,
}

impl Pd {
    /// Creates a target for the initiators that know `key`. Its receives complete on `cq`.
    pub fn create_dct(&self, srq: &Srq, cq: &Cq, key: u64, how: &Connection) -> Result<Dct> {
        let device = self.device();
        let context = Dctc::default()
            .with_pd(self.number())
            .with_cqn(cq.number())
            .with_srqn_xrqn(srq.number())
            .with_user_index(device.add_rings(Rings::Shared(srq.ring.clone())))
            .with_counter_set_id(how.counter_set.unwrap_or(device.default_counter_set().id()))
            .with_rwe(how.access.contains(Access::REMOTE_WRITE))
            .with_rre(how.access.contains(Access::REMOTE_READ))
            .with_rae(how.access.contains(Access::REMOTE_ATOMIC))
            .with_min_rnr_nak(how.min_rnr_timer)
            .with_mtu(how.mtu_code()?)
            .with_port(how.port)
            .with_hop_limit(HOP_LIMIT)
            .with_dc_access_key(key);
        let input = CreateDctIn::default().with_dct_context_entry(context);
        let created: CreateDctOut = device.query(&Command::new(Opcode::CREATE_DCT, input))?;
        Ok(Dct { hca: Hca::clone(device), number: created.dctn(), connection: *how })
    }
}

impl Dct {
    /// The target's number.
    pub fn number(&self) -> Qpn {
        self.number
    }

    /// The target's address, for an initiator that presents `key`.
    pub fn destination(&self, key: u64) -> Result<Destination> {
        let path = self.hca.path_on(self.connection.port, self.connection.gid)?;
        Ok(Destination::new(&path, self.number, 0).with_dc_key(key))
    }

    /// The target's context as the card has it.
    pub fn query(&self) -> Result<Dctc> {
        let query = Command::new(Opcode::QUERY_DCT, QueryDctIn::default().with_dctn(self.number));
        Ok(self.hca.query::<QueryDctOut>(&query)?.dct_context_entry())
    }

    /// Drains the target and destroys it.
    pub fn destroy(&self) -> Result<()> {
        let input = DrainDctIn::default().with_dctn(self.number);
        self.hca.run(&Command::new(Opcode::DRAIN_DCT, input))?;
        self.hca.run(&Command::new(Opcode::DESTROY_DCT, input))
    }
}
