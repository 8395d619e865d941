//! What a reliable responder sends back, in PSN order.

use az::SaturatingAs;
use cxemu_counters::QCounter;
use cxemu_ifc::Srqn;
use cxemu_net::{Acknowledgement, Operation, Particulars, Position, Psn, Remote, Route, Train};

use super::Qp;
use super::paging::PageFault;
use crate::burst::Packets;
use crate::failure::Breakdown;
use crate::keys::{Access, KeyError, Use};
use crate::segments::Segments;
use crate::{Burst, DataPath, limits};

/// A peer that repeats requests cannot make more responses than this wait.
const MAX_WAITING: usize = 4 << limits::LOG_READS;

/// A response that waits for its turn.
#[derive(Clone, Copy, Debug)]
pub(super) struct Response {
    psn: Psn,
    body: Body,
}

#[derive(Clone, Copy, Debug)]
enum Body {
    Header(Operation),
    Read { user: Use, remote: Remote, sent: u32, msn: u32, repeated: bool },
}

impl Response {
    /// Whether this answers a READ that counts against the QP's limit.
    pub fn is_first_read(&self) -> bool {
        matches!(self.body, Body::Read { repeated: false, .. })
    }

    fn is_ack(&self) -> bool {
        matches!(self.body, Body::Header(operation) if operation.is_ack())
    }
}

impl Qp {
    #[inline(always)]
    pub(super) fn acknowledge(&mut self, path: &mut DataPath, kind: Acknowledgement, psn: Psn) {
        self.respond(path, psn, Operation::Acknowledge { kind, msn: self.responder.msn });
    }

    pub(super) fn answer_atomic(&mut self, path: &mut DataPath, psn: Psn, original: u64) {
        self.respond(path, psn, Operation::AtomicAcknowledge { original, msn: self.responder.msn });
    }

    #[inline(always)]
    fn respond(&mut self, path: &mut DataPath, psn: Psn, operation: Operation) {
        let Some(route) = self.route.as_ref().filter(|_| !self.responder.owes_responses()) else {
            return self.queue(Response { psn, body: Body::Header(operation) });
        };
        let peer = (route.destination, self.context.remote_qpn());
        if !path.schedule.merge_ack(self.qpn, peer, psn, operation) {
            self.respond_at_once(path, route, psn, operation);
        }
    }

    #[inline(never)]
    fn respond_at_once(&self, path: &mut DataPath, route: &Route, psn: Psn, operation: Operation) {
        path.schedule.send_first(
            self.qpn,
            self.affinity(path),
            self.header(*route, operation, psn),
        );
    }

    pub(super) fn queue_read(&mut self, psn: Psn, user: Use, remote: Remote, repeated: bool) {
        let body = Body::Read { user, remote, sent: 0, msn: self.responder.msn, repeated };
        self.queue(Response { psn, body });
    }

    fn queue(&mut self, response: Response) {
        let responses = &mut self.responder.responses;
        // Any response acknowledges what precedes it.
        responses.pop_back_if(|last| last.is_ack() && last.psn.is_before(response.psn));
        if responses.len() < MAX_WAITING {
            responses.push_back(response);
        }
    }

    /// Answers packets that were carried out before.
    pub(super) fn answer_again(&mut self, path: &mut DataPath, train: &Train<'_>) {
        path.count(self.qpn, self.counter_set, QCounter::DuplicateRequest, train.count);
        let psn = train.header.psn;
        match train.header.operation {
            Operation::Read(remote) => {
                let Some(user) = self.remote_use(path, &train.header, Access::RemoteRead) else {
                    return;
                };
                if self.packets_for(remote.len as usize) <= self.responder.expected.since(psn) {
                    self.forget_responses_from(psn);
                    self.queue_read(psn, user, remote, true);
                }
            }
            Operation::Atomic { .. } => {
                let mut remembered = self.responder.atomics.iter().rev();
                if let Some(&(_, original)) = remembered.find(|(atomic, _)| *atomic == psn) {
                    self.forget_responses_from(psn);
                    self.answer_atomic(path, psn, original);
                }
            }
            _ if train.header.ack_request => self.acknowledge(path, Acknowledgement::Ack, psn),
            _ => {}
        }
    }

    /// The requester has gone back to `psn`, and will ask again for all that follows.
    fn forget_responses_from(&mut self, psn: Psn) {
        let mut responses = std::mem::take(&mut self.responder.responses);
        responses.retain(|response| match response.body {
            Body::Read { remote, .. } => {
                response.psn.plus(self.packets_for(remote.len as usize) - 1).is_before(psn)
            }
            Body::Header(_) => response.psn.is_before(psn),
        });
        self.responder.responses = responses;
    }

    pub(super) fn send_responses(&mut self, path: &mut DataPath, burst: &mut Burst) {
        while let Some(&Response { psn, body }) = self.responder.responses.front()
            && self.responder.can_respond()
            && let Some(route) = &self.route
            && burst.room() > 0
            && self.congestion.next_send() <= path.now
            && burst.admits(route.priority)
        {
            let (user, remote, sent, msn) = match body {
                Body::Read { user, remote, sent, msn, .. } => (user, remote, sent, msn),
                Body::Header(operation) => {
                    burst.push_header(self.qpn, self.header(*route, operation, psn));
                    self.responder.responses.pop_front();
                    continue;
                }
            };
            let (len, log_mtu) = (remote.len as usize, self.log_mtu());
            let left = self.packets_for(len) - sent;
            let position = Position::new(sent == 0, left == 1);
            let (operation, psn) = (Operation::ReadResponse { position, msn }, psn.plus(sent));
            let count = if position == Position::Middle {
                (left - 1).min(self.longest_run(burst))
            } else {
                1
            };
            let bytes = (sent as usize) << log_mtu..len.min(((sent + count) as usize) << log_mtu);
            let source = Segments::single(remote.key, remote.address, len);
            let rest = Remote {
                address: remote.address.wrapping_add(bytes.start as u64),
                len: (len - bytes.start).saturating_as(),
                ..remote
            };
            match burst.gather(path, user, &source, bytes) {
                Ok(payload) => {
                    let own = Particulars { operation, ack_request: false, solicited: false };
                    let packets = Packets { own, psn, xrc_srq: Srqn(0), count };
                    let header = || self.header(*route, operation, psn);
                    let size = burst.push_train(self.qpn, packets, payload, header);
                    self.congestion.sent(path, self.port(), size);
                }
                Err(KeyError::NotPresent)
                    if self.page_fault(path, PageFault::Remote { remote: rest, writes: false }) =>
                {
                    return;
                }
                Err(error) => return self.abandon_read(path, psn, error),
            }
            if count == left {
                burst.charge(1, 0);
                self.responder.responses.pop_front();
            } else if let Some(Response { body: Body::Read { sent, .. }, .. }) =
                self.responder.responses.front_mut()
            {
                *sent += count;
            }
        }
    }

    /// The region of a READ in progress has gone.
    fn abandon_read(&mut self, path: &mut DataPath, psn: Psn, error: KeyError) {
        self.responder.responses.clear();
        let (nak, breakdown) = match error {
            KeyError::Dma(_) => (Acknowledgement::OperationalError, Breakdown::UNREACHABLE_MEMORY),
            _ => {
                self.count(path, QCounter::RespRemoteAccessErrors);
                (Acknowledgement::AccessError, Breakdown::ACCESS_REFUSED)
            }
        };
        self.acknowledge(path, nak, psn);
        self.enter_error(path, Some(breakdown));
    }
}
