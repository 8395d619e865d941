//! A send WQE, parsed and checked.

use az::SaturatingAs;
use cxemu_ifc::{
    AddressVector, AtomicSegment, ControlSegment, MemoryKey, Qpc, RemoteSegment, ServiceType, Srqn,
    WqeOpcode, XrcSegment,
};
use cxemu_net::{Atomic, Operation, Position, Psn, Remote, Trailer};

use crate::failure::Failure;
use crate::limits;
use crate::segments::Segments;
use crate::send_queue::WqeReader;
use crate::umr::Umr;

/// The bytes that an atomic acts on.
pub(super) const ATOMIC_SIZE: usize = 8;

/// What a WQE asks for.
#[derive(Debug)]
pub(super) enum Work {
    Send(Trailer),
    Write(Remote, Trailer),
    Read(Remote),
    Atomic(Remote, Atomic),
    Datagram(AddressVector, Option<u32>),
    /// Opens a DC connection, with a serial number, for the WQEs that follow. It is no WQE itself.
    Connect(AddressVector, u32),
    Umr(Box<Umr>),
    /// Needs no packet, and completes when all before it have.
    Done,
    /// Completes in error when all before it have completed.
    Failed(Failure),
    /// Holds up the queue until it is flushed.
    Stuck,
}

impl Work {
    /// Whether data comes back, so that an ACK alone does not complete it.
    #[inline]
    pub fn awaits_data(&self) -> bool {
        matches!(self, Self::Read(_) | Self::Atomic(..))
    }
}

/// What a QP's context says about its WQEs.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub service: ServiceType,
    longest_message: usize,
}

impl Terms {
    #[inline]
    pub fn of(context: &Qpc) -> Self {
        let longest_message = match context.st() {
            ServiceType::UD | ServiceType::GSI => 128 << context.mtu(),
            _ => 1 << context.log_msg_max().min(limits::LOG_MESSAGE),
        };
        Self { service: context.st(), longest_message }
    }
}

/// A WQE between its fetch and its completion.
#[derive(Debug)]
pub(super) struct Wqe {
    pub control: ControlSegment,
    pub work: Work,
    pub xrc_srq: Srqn,
    pub data: Segments,
    /// The first of its PSNs, and how many it takes.
    pub psn: Psn,
    pub packets: u32,
}

impl Wqe {
    /// A WQE that asks for nothing.
    pub const EMPTY: Self = Self {
        control: ControlSegment([0; _]),
        work: Work::Done,
        xrc_srq: Srqn(0),
        data: Segments::EMPTY,
        psn: Psn::new(0),
        packets: 0,
    };

    /// Reads the rest. It works in place, since a WQE is slow to move.
    #[inline(always)]
    pub fn parse(&mut self, mut reader: WqeReader<'_>, terms: Terms) {
        if let Err(failure) = self.parse_work(&mut reader, terms) {
            self.work = Work::Failed(failure);
        }
    }

    #[inline(always)]
    fn parse_work(&mut self, reader: &mut WqeReader<'_>, terms: Terms) -> Result<(), Failure> {
        use {ServiceType as St, WqeOpcode as Op};
        reader.rest()?;
        let (service, opcode, immediate) =
            (terms.service, reader.control.opcode(), reader.control.imm());
        if service == St::XRC && opcode != Op::NOP {
            self.xrc_srq = reader.segment::<XrcSegment>()?.srqn();
        }
        // `Requester::connect_first` has seen to the destination, and the rest is as in RC.
        if service == St::DCI
            && !matches!(opcode, Op::NOP | Op::UMR)
            && !reader.segment::<AddressVector>()?.extended()
        {
            return Err(Failure::MALFORMED_SEND);
        }
        let service = if service == St::DCI { St::RC } else { service };
        let trailer = match opcode {
            Op::SEND_IMMEDIATE | Op::WRITE_IMMEDIATE => Trailer::Immediate(immediate),
            Op::SEND_INVALIDATE => Trailer::Invalidate(MemoryKey(immediate)),
            _ => Trailer::None,
        };
        self.work = match (opcode, service) {
            (Op::NOP, _) => return Ok(()),
            (Op::UMR, St::RC | St::UC | St::XRC | St::UMR) => {
                self.work = Work::Umr(Box::new(Umr::parse(reader, &mut self.data)?));
                return Ok(());
            }
            (Op::SEND | Op::SEND_IMMEDIATE, St::UD | St::GSI) => {
                Work::Datagram(reader.segment()?, (trailer != Trailer::None).then_some(immediate))
            }
            (Op::SEND | Op::SEND_IMMEDIATE, St::RC | St::UC | St::XRC)
            | (Op::SEND_INVALIDATE, St::RC | St::XRC) => Work::Send(trailer),
            (Op::WRITE | Op::WRITE_IMMEDIATE, St::RC | St::UC | St::XRC) => {
                Work::Write(remote(reader)?, trailer)
            }
            (Op::READ, St::RC | St::XRC) => Work::Read(remote(reader)?),
            (Op::COMPARE_SWAP | Op::FETCH_ADD, St::RC | St::XRC) => {
                Work::Atomic(remote(reader)?, atomic(opcode, reader.segment()?))
            }
            _ => return Err(Failure::MALFORMED_SEND),
        };
        reader.data(&mut self.data)?;

        let len = self.data.len();
        let fits = match self.work {
            Work::Atomic(..) => len == ATOMIC_SIZE,
            _ => len <= terms.longest_message,
        };
        if !fits {
            return Err(Failure::TOO_LONG);
        }
        if self.work.awaits_data() && self.data.has_inline() {
            return Err(Failure::MALFORMED_SEND);
        }
        if let Work::Write(remote, _) | Work::Read(remote) | Work::Atomic(remote, _) =
            &mut self.work
        {
            remote.len = len.saturating_as::<u32>();
        }
        Ok(())
    }

    /// What its packet at `position` says, if it is a SEND or WRITE.
    #[inline(always)]
    pub fn message_part(&self, position: Position) -> Option<Operation> {
        let at_end = |trailer| if position.ends() { trailer } else { Trailer::None };
        match self.work {
            Work::Send(trailer) => Some(Operation::Send { position, trailer: at_end(trailer) }),
            Work::Write(remote, trailer) => {
                Some(Operation::Write { position, remote, trailer: at_end(trailer) })
            }
            _ => None,
        }
    }

    /// Whether it is a SEND or WRITE of one packet.
    #[inline(always)]
    pub fn is_short_message(&self) -> bool {
        matches!(self.work, Work::Send(_) | Work::Write(..)) && self.packets == 1
    }

    /// Whether it can follow the short message `first` in its train.
    #[inline(always)]
    pub fn is_like(&self, first: &Self) -> bool {
        let shape = |wqe: &Self| (wqe.control.opcode(), wqe.data.len(), wqe.xrc_srq);
        self.is_short_message() && self.control.fence() == 0 && shape(self) == shape(first)
    }

    /// The PSN after its last.
    #[inline]
    pub fn end(&self) -> Psn {
        self.psn.plus(self.packets)
    }
}

#[inline]
fn remote(reader: &mut WqeReader<'_>) -> Result<Remote, Failure> {
    let segment: RemoteSegment = reader.segment()?;
    Ok(Remote { address: segment.raddr(), key: segment.rkey(), len: 0 })
}

fn atomic(opcode: WqeOpcode, operands: AtomicSegment) -> Atomic {
    match opcode {
        WqeOpcode::FETCH_ADD => Atomic::FetchAdd(operands.swap_add()),
        _ => Atomic::CompareSwap { compare: operands.compare(), swap: operands.swap_add() },
    }
}
