//! Send work requests, and their encoding as WQEs.

use cxemu_ifc::*;

use super::{Error, Path, Remote, Result, Sge, Umr};

/// The size that a control segment can state: 63 segments.
const MAX_WQE: usize = 63 * SEGMENT_SIZE;
const SMALL_FENCE: u8 = 1;
const FENCE: u8 = 4;

/// The local side of a work request.
#[derive(Clone, Copy, Debug)]
pub enum Data<'a> {
    One(Sge),
    List(&'a [Sge]),
    /// Bytes that are copied into the WQE.
    Inline(&'a [u8]),
}

impl From<Sge> for Data<'_> {
    #[inline]
    fn from(sge: Sge) -> Self {
        Self::One(sge)
    }
}

impl<'a> From<&'a [Sge]> for Data<'a> {
    #[inline]
    fn from(list: &'a [Sge]) -> Self {
        Self::List(list)
    }
}

/// Where a datagram goes: an address handle, with the QP and its Q_Key.
#[derive(Clone, Copy, Debug)]
pub struct Destination(AddressVector);

impl Destination {
    /// The QP `qpn` at the end of `path`.
    pub fn new(path: &Path, qpn: Qpn, q_key: u32) -> Self {
        Self(
            AddressVector::default()
                .with_q_key(q_key)
                .with_extended(true)
                .with_qpn(qpn)
                .with_eth_prio(path.priority)
                .with_udp_sport(path.udp_source_port)
                .with_rmac(path.mac.0)
                .with_tclass(path.dscp << 2)
                .with_hop_limit(path.hop_limit)
                .with_gid_index(path.source.0)
                .with_rgid(path.gid.octets()),
        )
    }

    pub(super) fn with_dc_key(self, key: u64) -> Self {
        Self(self.0.with_dc_key(key))
    }
}

#[derive(Clone, Copy, Debug)]
enum Operands<'a> {
    None,
    Remote(Remote),
    Atomic { remote: Remote, swap_add: u64, compare: u64 },
    Umr(&'a Umr),
}

/// A request for a send queue. It is signalled unless told otherwise.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Work<'a> {
    pub(super) id: u64,
    control: ControlSegment,
    operands: Operands<'a>,
    data: Data<'a>,
    destination: Option<&'a Destination>,
    srq: Srqn,
}

impl<'a> Work<'a> {
    #[inline]
    fn new(opcode: WqeOpcode, operands: Operands<'a>, data: Data<'a>) -> Self {
        let control = ControlSegment::default().with_opcode(opcode).with_signalled(true);
        Self { id: 0, control, operands, data, destination: None, srq: Srqn(0) }
    }

    /// A request that only completes.
    pub fn nop() -> Self {
        Self::new(WqeOpcode::NOP, Operands::None, Data::List(&[]))
    }

    /// A SEND.
    #[inline]
    pub fn send(data: impl Into<Data<'a>>) -> Self {
        Self::new(WqeOpcode::SEND, Operands::None, data.into())
    }

    /// An RDMA WRITE.
    #[inline]
    pub fn write(data: impl Into<Data<'a>>, to: Remote) -> Self {
        Self::new(WqeOpcode::WRITE, Operands::Remote(to), data.into())
    }

    /// An RDMA READ.
    #[inline]
    pub fn read(into: impl Into<Data<'a>>, from: Remote) -> Self {
        Self::new(WqeOpcode::READ, Operands::Remote(from), into.into())
    }

    /// Adds to a remote word; `old` receives what it held.
    #[inline]
    pub fn fetch_add(old: Sge, remote: Remote, add: u64) -> Self {
        let operands = Operands::Atomic { remote, swap_add: add, compare: 0 };
        Self::new(WqeOpcode::FETCH_ADD, operands, old.into())
    }

    /// Sets a remote word to `swap` if it equals `compare`; `old` receives what it held.
    #[inline]
    pub fn compare_swap(old: Sge, remote: Remote, compare: u64, swap: u64) -> Self {
        let operands = Operands::Atomic { remote, swap_add: swap, compare };
        Self::new(WqeOpcode::COMPARE_SWAP, operands, old.into())
    }

    /// A change to a memory key.
    pub fn umr(umr: &'a Umr) -> Self {
        let mut work = Self::new(WqeOpcode::UMR, Operands::Umr(umr), umr.data());
        work.control = work.control.with_imm(umr.key.0).with_fence(SMALL_FENCE);
        work
    }

    /// Sets the id that the completion will carry.
    #[inline]
    pub fn id(self, id: u64) -> Self {
        Self { id, ..self }
    }

    /// Adds immediate data to a SEND or WRITE.
    #[inline]
    pub fn immediate(self, value: u32) -> Self {
        let opcode = match self.control.opcode() {
            WqeOpcode::SEND => WqeOpcode::SEND_IMMEDIATE,
            WqeOpcode::WRITE => WqeOpcode::WRITE_IMMEDIATE,
            other => other,
        };
        Self { control: self.control.with_opcode(opcode).with_imm(value), ..self }
    }

    /// Makes a SEND invalidate a key of the receiver.
    pub fn invalidate(self, key: MemoryKey) -> Self {
        let control = self.control.with_opcode(WqeOpcode::SEND_INVALIDATE).with_imm(key.0);
        Self { control, ..self }
    }

    /// Chooses whether success gives a completion.
    #[inline]
    pub fn signalled(self, signalled: bool) -> Self {
        Self { control: self.control.with_signalled(signalled), ..self }
    }

    /// Wakes a receiver whose CQ is armed for solicited messages.
    pub fn solicited(self) -> Self {
        Self { control: self.control.with_solicited(true), ..self }
    }

    /// Holds the request back until earlier READs and atomics have ended.
    pub fn fenced(self) -> Self {
        Self { control: self.control.with_fence(FENCE), ..self }
    }

    /// Addresses a datagram or a DC request.
    #[inline]
    pub fn to(self, destination: &'a Destination) -> Self {
        Self { destination: Some(destination), ..self }
    }

    /// Names the SRQ at the far end of an XRC request.
    #[inline]
    pub fn via(self, srq: Srqn) -> Self {
        Self { srq, ..self }
    }

    /// The WQE for a QP of `service`, to be changed and given to [`Qp::post_raw`](super::Qp::post_raw).
    pub fn to_bytes(&self, service: ServiceType) -> Result<Vec<u8>> {
        let mut wqe = Wqe::new();
        self.encode(service, &mut wqe)?;
        Ok(wqe.bytes[..wqe.len].to_vec())
    }

    /// Writes the WQE, but for the QP and the place in its ring.
    #[inline(always)]
    pub(super) fn encode(&self, service: ServiceType, wqe: &mut Wqe) -> Result<()> {
        wqe.len = ControlSegment::SIZE;
        if service == ServiceType::XRC && self.control.opcode() != WqeOpcode::NOP {
            wqe.push(&XrcSegment::default().with_srqn(self.srq).0)?;
        }
        if let Some(destination) = self.destination {
            wqe.push(&destination.0.0)?;
        }
        let address =
            |to: Remote| RemoteSegment::default().with_raddr(to.address).with_rkey(to.key);
        match self.operands {
            Operands::None => {}
            Operands::Remote(remote) => wqe.push(&address(remote).0)?,
            Operands::Atomic { remote, swap_add, compare } => {
                wqe.push(&address(remote).0)?;
                wqe.push(
                    &AtomicSegment::default().with_swap_add(swap_add).with_compare(compare).0,
                )?;
            }
            Operands::Umr(umr) => {
                wqe.push(&umr.control.0)?;
                wqe.push(&umr.context.0)?;
            }
        }
        match self.data {
            Data::One(sge) => wqe.push_sge(sge)?,
            Data::List(list) => list.iter().try_for_each(|&sge| wqe.push_sge(sge))?,
            Data::Inline(bytes) => {
                if !bytes.is_empty() && !matches!(self.operands, Operands::Umr(_)) {
                    wqe.push(&(1 << 31 | bytes.len() as u32).to_be_bytes())?;
                }
                wqe.push(bytes)?;
            }
        }
        let control = self.control.with_segments(wqe.len.div_ceil(SEGMENT_SIZE) as u8);
        wqe.bytes[..ControlSegment::SIZE].copy_from_slice(&control.0);
        Ok(())
    }
}

/// Room in which one WQE after another is put together.
pub(super) struct Wqe {
    bytes: [u8; MAX_WQE.next_multiple_of(WQEBB_SIZE)],
    len: usize,
}

impl Wqe {
    #[inline]
    pub fn new() -> Self {
        Self { bytes: [0; _], len: 0 }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        let Some(room) = self.bytes[..MAX_WQE].get_mut(self.len..self.len + bytes.len()) else {
            return Err(Error::Invalid("a WQE holds at most 63 segments"));
        };
        room.copy_from_slice(bytes);
        self.len += bytes.len();
        Ok(())
    }

    /// Leaves out an empty buffer, since the card takes a length of zero for 2 GiB.
    #[inline(always)]
    fn push_sge(&mut self, sge: Sge) -> Result<()> {
        if sge.len == 0 { Ok(()) } else { self.push(&sge.segment().0) }
    }

    /// Gives the WQE its QP and place, and returns its basic blocks.
    #[inline(always)]
    pub fn address(&mut self, qpn: Qpn, index: u16) -> &[[u8; WQEBB_SIZE]] {
        let control = ControlSegment::from_prefix(&self.bytes).with_qpn(qpn).with_index(index);
        self.bytes[..ControlSegment::SIZE].copy_from_slice(&control.0);
        &self.bytes.as_chunks().0[..self.len.div_ceil(WQEBB_SIZE).max(1)]
    }
}
