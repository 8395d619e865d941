//! The responder of a connected QP: takes requests in order, and acknowledges or refuses them.

use std::collections::VecDeque;

use cxemu_counters::QCounter;
use cxemu_ifc::{EventType, QpState};
use cxemu_net::{Acknowledgement, Operation, Psn, Remote, RoceHeader, Trailer, Train};

use super::Qp;
use super::paging::Paging;
use super::responses::Response;
use crate::DataPath;
use crate::failure::{Breakdown, Failure};
use crate::keys::KeyError;
use crate::receive_queue::Receive;

/// The message whose next packet is awaited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Message {
    #[default]
    None,
    Send {
        done: usize,
    },
    Write {
        remote: Remote,
        done: usize,
    },
}

#[derive(Debug, Default)]
pub(super) struct Responder {
    pub expected: Psn,
    /// Messages completed, modulo 2^24.
    pub msn: u32,
    pub message: Message,
    /// The WQE that the message in progress fills. UC keeps it when it drops a message.
    pub receive: Option<Receive>,
    /// Whether `expected` has been NAKed, after which later packets are dropped in silence.
    awaiting_resend: bool,
    established: bool,
    /// Responses that must leave in order, behind a READ's.
    pub responses: VecDeque<Response>,
    /// What the latest atomics returned, for when they are asked for again.
    pub atomics: VecDeque<(Psn, u64)>,
    pub paging: Paging,
}

impl Responder {
    #[inline]
    pub fn owes_responses(&self) -> bool {
        !self.responses.is_empty()
    }

    #[inline]
    pub fn can_respond(&self) -> bool {
        self.owes_responses() && self.paging != Paging::Waiting
    }
}

/// Why a request was not carried out.
#[derive(Clone, Copy, Debug)]
pub(super) enum Refusal {
    NotReady,
    /// The driver has been asked for a page.
    Paging,
    InvalidRequest,
    /// The packet's size does not suit the path MTU.
    BadLength,
    Access(KeyError),
    /// The receive WQE is at fault.
    Receive(Failure),
}

impl Qp {
    /// Takes the plain WRITEs at the front of a train of short messages as one request, and returns
    /// their number. What it leaves, such as a WRITE that fails, is then taken packet by packet.
    #[inline]
    pub(super) fn land_writes(&mut self, path: &mut DataPath, train: &Train<'_>) -> u32 {
        let (header, responder) = (&train.header, &self.responder);
        let in_turn = !train.particulars.is_empty()
            && !path.sites.is_watching()
            && responder.established
            && (header.psn, Message::None) == (responder.expected, responder.message)
            && self.is_receiving()
            && header.transport == self.transport()
            && !header.route.is_marked();
        let landed = if in_turn { self.execute_writes(path, train) } else { 0 };
        if landed > 0 {
            self.rx_bytes += (train.packet_payload() * landed as usize) as u64;
            self.move_on(path, header, landed);
        }
        landed
    }

    /// Moves past `psns` PSNs of requests that have been carried out, which start with `header`.
    #[inline]
    fn move_on(&mut self, path: &mut DataPath, header: &RoceHeader, psns: u32) {
        (self.responder.expected, self.responder.awaiting_resend) = (header.psn.plus(psns), false);
        let answered = matches!(header.operation, Operation::Read(_) | Operation::Atomic { .. });
        if header.ack_request && !answered && self.is_reliable() {
            self.acknowledge(path, Acknowledgement::Ack, header.psn.plus(psns - 1));
        }
    }

    #[inline]
    pub(super) fn receive_request(&mut self, path: &mut DataPath, train: &Train<'_>) {
        if !std::mem::replace(&mut self.responder.established, true) && self.state() == QpState::RTR
        {
            self.announce(path, EventType::COMMUNICATION_ESTABLISHED);
        }
        let (psn, expected) = (train.header.psn, self.responder.expected);
        if !self.is_reliable() {
            // A gap costs UC the message in progress, and it picks up at the next one.
            if psn != expected || starts_message(&train.header) {
                self.responder.message = Message::None;
            }
        } else if psn.is_before(expected) {
            let (repeated, fresh) = train.split(expected.since(psn));
            self.answer_again(path, &repeated);
            return fresh.iter().for_each(|fresh| self.receive_request(path, fresh));
        } else if psn != expected {
            if !std::mem::replace(&mut self.responder.awaiting_resend, true) {
                self.count(path, QCounter::OutOfSequence);
                self.acknowledge(path, Acknowledgement::SequenceError, expected);
            }
            return;
        }

        match self.execute(path, train) {
            Ok(psns) => self.move_on(path, &train.header, psns),
            // Find the packet at fault; those before it land.
            Err(_) if train.count > 1 && self.responder.message != Message::None => {
                for single in train.singles() {
                    if self.state() != QpState::ERROR {
                        self.receive_request(path, &single);
                    }
                }
            }
            Err(refusal) => self.refuse(path, &train.header, refusal),
        }
    }

    fn refuse(&mut self, path: &mut DataPath, header: &RoceHeader, refusal: Refusal) {
        use Acknowledgement::*;
        if let Refusal::NotReady = refusal {
            self.count(path, QCounter::OutOfBuffer);
        }
        if !self.is_reliable() && !matches!(refusal, Refusal::Receive(_)) {
            self.responder.message = Message::None;
            return;
        }
        let (nak, breakdown, failure) = match refusal {
            Refusal::NotReady | Refusal::Paging => {
                self.responder.awaiting_resend = true;
                return self.acknowledge(path, NotReady(self.context.min_rnr_nak()), header.psn);
            }
            Refusal::InvalidRequest => (InvalidRequest, Some(Breakdown::INVALID_REQUEST), None),
            Refusal::BadLength => (InvalidRequest, Some(Breakdown::BAD_PACKET_LENGTH), None),
            Refusal::Access(KeyError::Dma(_)) => {
                (OperationalError, Some(Breakdown::UNREACHABLE_MEMORY), None)
            }
            Refusal::Access(_) => {
                // A real card leaves this counter alone when it refuses a plain WRITE.
                if !matches!(header.operation, Operation::Write { trailer: Trailer::None, .. }) {
                    self.count(path, QCounter::RespRemoteAccessErrors);
                }
                (AccessError, Some(Breakdown::ACCESS_REFUSED), Some(Failure::LOCAL_ACCESS))
            }
            Refusal::Receive(Failure::TOO_LONG) => (InvalidRequest, None, Some(Failure::TOO_LONG)),
            Refusal::Receive(failure) => (OperationalError, None, Some(failure)),
        };
        if self.is_reliable() {
            self.acknowledge(path, nak, header.psn);
        }
        if let Some(failure) = failure
            && let Some(wqe) = self.responder.receive.take()
        {
            self.fail_receive(path, &wqe, failure);
        }
        self.enter_error(path, breakdown);
    }
}

#[inline]
pub(super) fn starts_message(header: &RoceHeader) -> bool {
    match header.operation {
        Operation::Send { position, .. } | Operation::Write { position, .. } => position.starts(),
        _ => true,
    }
}
