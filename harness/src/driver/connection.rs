//! The transitions of a QP. As in the kernel, each carries only its own fields.

use cxemu_ifc::{QpOptions as Optional, *};

use super::memory::log_size;
use super::{Access, Command, Destination, Error, GidIndex, Path, Qp, Result};

const LOG_MAX_MESSAGE: u8 = 30;
const LOG_ACK_REQUEST_FREQUENCY: u8 = 8;
const EIGHT_BYTE_ATOMICS: u8 = 3;
const RIGHTS: Optional =
    Optional::REMOTE_READ.union(Optional::REMOTE_WRITE).union(Optional::REMOTE_ATOMIC);

/// The attributes that take a QP from RESET to RTS. Codes are those of `ibv_modify_qp`.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    /// The path MTU in bytes: a power of two from 256 to 4096.
    pub mtu: usize,
    /// The first PSN, in both directions.
    pub psn: u32,
    /// What the peer may do.
    pub access: Access,
    /// The READs and atomics that may be outstanding, in each direction.
    pub reads: usize,
    /// The ACK timeout is 4.096 µs times two to this power; zero is none.
    pub timeout: u8,
    pub retry_count: u8,
    /// Seven is without end.
    pub rnr_retry: u8,
    /// The code of the wait that this QP asks for when it has no receive; 12 is 0.64 ms.
    pub min_rnr_timer: u8,
    /// The Q_Key of a datagram QP.
    pub q_key: u32,
    /// The GID that both ends use.
    pub gid: GidIndex,
    /// The port that both ends use, from 1.
    pub port: u8,
    /// The port of a LAG that the QP asks for, from 1; zero is none.
    pub lag_affinity: u8,
    /// The set to count into, in place of the port's default.
    pub counter_set: Option<CounterSetId>,
}

impl Default for Connection {
    fn default() -> Self {
        Self {
            mtu: 4096,
            psn: 0x12_3456,
            access: Access::all(),
            reads: 16,
            timeout: 14,
            retry_count: 7,
            rnr_retry: 7,
            min_rnr_timer: 12,
            q_key: 0x1111_1111,
            gid: GidIndex::IPV4,
            port: 1,
            lag_affinity: 0,
            counter_set: None,
        }
    }
}

impl Connection {
    pub(super) fn mtu_code(&self) -> Result<u8> {
        if !self.mtu.is_power_of_two() || !(256..=4096).contains(&self.mtu) {
            return Err(Error::Invalid("a path MTU is 256, 512, 1024, 2048 or 4096"));
        }
        Ok(log_size(self.mtu) - 7)
    }
}

impl Qp {
    /// Takes this QP and `peer` from RESET to RTS, connected to each other.
    pub fn connect(&self, peer: &Qp, connection: &Connection) -> Result<()> {
        self.connect_one_way(peer, connection)?;
        peer.connect_one_way(self, connection)
    }

    /// Takes only this QP from RESET to RTS, so that the two ends can differ.
    pub fn connect_one_way(&self, peer: &Qp, connection: &Connection) -> Result<()> {
        let path = peer.hca.path_on(connection.port, connection.gid)?;
        self.connect_along(&path, peer.number(), connection)
    }

    /// Takes only this QP from RESET to RTS, connected to the QP `peer` at the end of `path`.
    pub fn connect_along(&self, path: &Path, peer: Qpn, connection: &Connection) -> Result<()> {
        self.to_init(connection)?;
        self.to_rtr(Some((path, peer)), connection)?;
        self.to_rts(connection)
    }

    /// Takes a QP that has no peer, such as a datagram QP or a DC initiator, from RESET to RTS.
    pub fn activate(&self, connection: &Connection) -> Result<()> {
        self.to_init(connection)?;
        self.to_rtr(None, connection)?;
        self.to_rts(connection)
    }

    /// The address of this datagram QP, if it was activated with `connection`.
    pub fn destination(&self, connection: &Connection) -> Result<Destination> {
        let qpn = if self.service == ServiceType::GSI { Qpn::GSI } else { self.number() };
        Ok(Destination::new(
            &self.hca.path_on(connection.port, connection.gid)?,
            qpn,
            connection.q_key,
        ))
    }

    /// RESET to INIT.
    pub fn to_init(&self, connection: &Connection) -> Result<()> {
        // Until INIT2RTR gives the QP resources for READs and atomics, the kernel withholds both.
        let context = with_rights(self.context(), connection.access & Access::REMOTE_WRITE)
            .with_primary_address_path(Ads::default().with_vhca_port_num(connection.port))
            .with_lag_tx_port_affinity(connection.lag_affinity)
            .with_q_key(connection.q_key)
            .with_counter_set_id(connection.counter_set.unwrap_or(self.default_set));
        self.modify(Opcode::RST2INIT_QP, Optional::empty(), context)
    }

    /// INIT to RTR. A connected QP needs the path to its peer and the peer's number.
    pub fn to_rtr(&self, peer: Option<(&Path, Qpn)>, connection: &Connection) -> Result<()> {
        let sized =
            self.context().with_mtu(connection.mtu_code()?).with_log_msg_max(LOG_MAX_MESSAGE);
        let Some((path, remote)) = peer else {
            return self.modify(Opcode::INIT2RTR_QP, Optional::empty(), sized);
        };
        let mut context = sized
            .with_remote_qpn(remote)
            .with_primary_address_path(address_path(path).with_vhca_port_num(connection.port))
            .with_next_rcv_psn(connection.psn);
        if self.service == ServiceType::UC {
            return self.modify(Opcode::INIT2RTR_QP, Optional::empty(), context);
        }
        context.set_log_rra_max(log_size(connection.reads));
        context.set_min_rnr_nak(connection.min_rnr_timer);
        self.modify(Opcode::INIT2RTR_QP, RIGHTS, with_rights(context, connection.access))
    }

    /// RTR to RTS.
    pub fn to_rts(&self, connection: &Connection) -> Result<()> {
        let mut context = self.context().with_next_send_psn(connection.psn);
        if matches!(self.service, ServiceType::RC | ServiceType::XRC | ServiceType::DCI) {
            context.set_retry_count(connection.retry_count);
            context.set_rnr_retry(connection.rnr_retry);
            context.set_log_sra_max(log_size(connection.reads));
            context.set_primary_address_path(Ads::default().with_ack_timeout(connection.timeout));
        }
        self.modify(Opcode::RTR2RTS_QP, Optional::empty(), context)
    }

    /// Changes what the peer of a QP in RTS may do.
    pub fn set_access(&self, access: Access) -> Result<()> {
        self.modify(Opcode::RTS2RTS_QP, RIGHTS, with_rights(self.context(), access))
    }

    /// Makes a QP in RTS count into `set`, as `rdma statistic qp bind` does.
    pub fn bind_counters(&self, set: CounterSetId) -> Result<()> {
        let context = Qpc::default().with_counter_set_id(set);
        self.transition(Opcode::RTS2RTS_QP, Optional::COUNTER_SET, context)
    }

    /// Makes a QP in RTS count into the port's default set again.
    pub fn unbind_counters(&self) -> Result<()> {
        self.bind_counters(self.default_set)
    }

    /// Any state to ERROR, which flushes both queues.
    pub fn to_error(&self) -> Result<()> {
        self.hca.run(&Command::new(Opcode::TO_ERR_QP, Qp2errIn::default().with_qpn(self.number())))
    }

    /// Any state to RESET, which empties both queues. Take the QP's completions first.
    pub fn reset(&self) -> Result<()> {
        let input = Qp2rstIn::default().with_qpn(self.number());
        self.hca.run(&Command::new(Opcode::TO_RST_QP, input))?;
        self.rings().restart();
        Ok(())
    }

    /// Any transition that takes a context; start that from [`context`](Self::context).
    pub fn modify(&self, opcode: Opcode, optional: Optional, context: Qpc) -> Result<()> {
        let context = context.with_log_ack_req_freq(LOG_ACK_REQUEST_FREQUENCY);
        let context = match self.service {
            ServiceType::GSI => context.with_mtu(1).with_log_msg_max(8),
            ServiceType::UD | ServiceType::UMR => context.with_mtu(5).with_log_msg_max(12),
            _ => context,
        };
        self.transition(opcode, optional, context)
    }

    fn transition(&self, opcode: Opcode, optional: Optional, context: Qpc) -> Result<()> {
        let input = Rst2initQpIn::default().with_qpn(self.number()).with_qpc(context);
        self.hca.run(&Command::new(opcode, input.with_opt_param_mask(optional.bits())))
    }
}

fn with_rights(context: Qpc, access: Access) -> Qpc {
    let atomic = access.contains(Access::REMOTE_ATOMIC);
    context
        .with_rwe(access.contains(Access::REMOTE_WRITE))
        .with_rre(access.contains(Access::REMOTE_READ))
        .with_rae(atomic)
        .with_atomic_mode(if atomic { EIGHT_BYTE_ATOMICS } else { 0 })
}

fn address_path(path: &Path) -> Ads {
    let (mac_high, mac_low) = path.mac.halves();
    Ads::default()
        .with_src_addr_index(path.source.0)
        .with_rmac_47_32(mac_high)
        .with_rmac_31_0(mac_low)
        .with_rgid_rip(path.gid.octets())
        .with_hop_limit(path.hop_limit)
        .with_tclass(path.dscp << 2)
        .with_dscp(path.dscp)
        .with_eth_prio(path.priority)
        .with_udp_sport(path.udp_source_port)
}
