//! A queue pair: what its requester and responder share, and how it fails.

mod congestion;
mod context;
mod datagram;
mod dc;
mod execution;
mod fetch;
mod paging;
mod requester;
mod responder;
mod responses;
mod retire;
mod retry;
mod work;

use az::SaturatingAs;
use cxemu_counters::{QCounter, SetRef};
use cxemu_ifc::{Cqe, CqeOpcode, Eqe, EventType, QpState, Qpc, Qpn, ServiceType, Srqn};
use cxemu_net::{Operation, Psn, RoceHeader, Route, Time, Train, Transport};
use cxemu_pcie::DmaAddress;

pub use context::{Transition, TransitionError};
pub use dc::Dct;

use crate::failure::{Breakdown, Failure};
use crate::flush::Flush;
use crate::keys::{Access, Use};
use crate::receive_queue::Receive;
use crate::{Affinity, Burst, DataPath, Origin, Owner, ReceiveQueue, RocePort, SendQueue};

/// A queue pair of any transport.
#[derive(Debug)]
pub struct Qp {
    qpn: Qpn,
    context: Qpc,
    /// The outer headers of a connected QP's packets.
    route: Option<Route>,
    counter_set: SetRef,
    sq: Option<SendQueue>,
    rq: ReceiveQueue,
    requester: requester::Requester,
    responder: responder::Responder,
    congestion: congestion::Congestion,
    /// Present in the error states.
    flush: Option<Flush>,
    /// Whether the driver, not the device, has just moved the QP to the error state.
    stopped_by_software: bool,
    breakdown: Option<Breakdown>,
    /// The bytes of payload sent and received, with repeats. No real card tells these.
    pub tx_bytes: u64,
    pub rx_bytes: u64,
}

impl Qp {
    /// A QP in the reset state.
    pub fn new(qpn: Qpn, context: Qpc, sq: Option<SendQueue>, rq: ReceiveQueue) -> Self {
        Self {
            qpn,
            context: context.with_state(QpState::RESET),
            route: None,
            counter_set: SetRef::default(),
            sq,
            rq,
            requester: Default::default(),
            responder: Default::default(),
            congestion: Default::default(),
            flush: None,
            stopped_by_software: false,
            breakdown: None,
            tx_bytes: 0,
            rx_bytes: 0,
        }
    }

    /// The Q counter set that the QP counts into.
    pub fn counter_set(&self) -> SetRef {
        self.counter_set
    }

    #[inline]
    fn state(&self) -> QpState {
        self.context.state()
    }

    #[inline]
    pub(crate) fn port(&self) -> RocePort {
        match self.context.primary_address_path().vhca_port_num() {
            2 => RocePort::Second,
            _ => RocePort::First,
        }
    }

    #[inline]
    fn affinity(&self, path: &DataPath) -> Affinity {
        Affinity::numbered(match path.second_port {
            Some(_) => self.port().number(),
            None => self.context.lag_tx_port_affinity(),
        })
    }

    #[inline]
    fn transport(&self) -> Transport {
        match self.context.st() {
            ServiceType::UC => Transport::Uc,
            ServiceType::UD | ServiceType::GSI => Transport::Ud,
            ServiceType::XRC => Transport::Xrc,
            ServiceType::DCI | ServiceType::DCT => Transport::Dc,
            _ => Transport::Rc,
        }
    }

    #[inline]
    fn is_reliable(&self) -> bool {
        matches!(self.transport(), Transport::Rc | Transport::Xrc | Transport::Dc)
    }

    /// The base-two logarithm of the path MTU.
    #[inline]
    fn log_mtu(&self) -> u32 {
        7 + u32::from(self.context.mtu())
    }

    /// The packets that a message of `len` bytes takes.
    #[inline]
    fn packets_for(&self, len: usize) -> u32 {
        packets_for(len, self.log_mtu())
    }

    #[inline]
    fn using(&self, access: Access) -> Use {
        let pd = (self.context.st() != ServiceType::UMR).then(|| self.context.pd());
        Use { pd, qpn: self.qpn, access }
    }

    #[inline]
    fn count(&self, path: &mut DataPath, counter: QCounter) {
        path.count(self.qpn, self.counter_set, counter, 1);
    }

    /// The headers of a packet to the QP's peer.
    #[inline]
    fn header(&self, route: Route, operation: Operation, psn: Psn) -> RoceHeader {
        RoceHeader {
            route,
            transport: self.transport(),
            operation,
            destination: self.context.remote_qpn(),
            psn,
            ack_request: false,
            solicited: false,
            xrc_srq: Srqn(0),
            initiator: self.qpn,
            corrupt: false,
        }
    }

    fn announce(&self, path: &mut DataPath, event: EventType) {
        // What befalls one connection does not befall its DC target.
        if self.context.st() == ServiceType::DCT {
            return;
        }
        let eqe = Eqe::default().with_event_type(event).with_queue(self.qpn.0);
        path.events.announce(&path.memory, eqe);
    }

    /// Takes a send doorbell.
    pub(crate) fn ring(&mut self, now: Time, index: Option<u16>) {
        if let (Some(sq), Some(index)) = (&mut self.sq, index) {
            sq.ring(index);
        }
        self.requester.runnable = true;
        if let Some(flush) = &mut self.flush {
            flush.ring(now);
        }
    }

    /// Where software counts the WQEs that it has posted for sending.
    #[inline]
    pub(crate) fn send_record(&self) -> Option<DmaAddress> {
        self.sq.as_ref().map(SendQueue::record)
    }

    /// When the QP next has something to do.
    #[inline]
    pub(crate) fn next_turn(&self) -> Time {
        let paced = self.congestion.next_send();
        let responding = if self.responder.can_respond() { paced } else { Time::NEVER };
        responding.min(match (&self.flush, self.state()) {
            (Some(flush), _) => flush.next,
            (None, QpState::RTS) => self.requester.next_turn(paced),
            _ => Time::NEVER,
        })
    }

    pub(crate) fn take_turn(&mut self, path: &mut DataPath, burst: &mut Burst) {
        burst.change_sender(self.affinity(path));
        self.send_responses(path, burst);
        if self.state() == QpState::RTS {
            self.send_requests(path, burst);
        }
        self.tx_bytes += burst.payload as u64;
        if let Some(mut flush) = self.flush {
            flush.run(path.now, || self.flush_send(path, burst) || self.flush_receive(path));
            self.flush = Some(flush);
        }
    }

    /// Whether the QP is in a state that takes packets.
    #[inline]
    pub(crate) fn is_receiving(&self) -> bool {
        matches!(self.state(), QpState::RTR | QpState::RTS | QpState::SQ_ERROR)
    }

    /// Takes packets, for as long as it is in a state to.
    #[inline]
    pub(crate) fn receive(&mut self, path: &mut DataPath, train: &Train<'_>, origin: Origin) {
        let rest;
        let train = match self.land_writes(path, train) {
            0 => train,
            landed => {
                let Some(left) = train.split(landed).1 else { return };
                rest = left;
                &rest
            }
        };
        train.each_uniform_part(|part| {
            if self.is_receiving() {
                self.receive_uniform(path, part, origin);
                path.sites.forget_abort();
            }
        });
    }

    #[inline]
    fn receive_uniform(&mut self, path: &mut DataPath, train: &Train<'_>, origin: Origin) {
        let header = &train.header;
        if header.transport == Transport::Cnp {
            return self.slow_down(path);
        }
        if header.transport != self.transport() {
            return;
        }
        self.rx_bytes += train.payload.len() as u64;
        if header.route.is_marked() {
            self.notify_congestion(path, header);
        }
        match header.transport {
            Transport::Ud => self.receive_datagram(path, train, origin),
            _ if header.is_response() => self.receive_response(path, train),
            _ if self.context.st() == ServiceType::DCI => {}
            _ => self.receive_request(path, train),
        }
    }

    /// Stops the QP, with a `breakdown` if no completion reports the cause.
    fn enter_error(&mut self, path: &mut DataPath, breakdown: Option<Breakdown>) {
        if self.state() == QpState::ERROR {
            return;
        }
        self.context.set_state(QpState::ERROR);
        self.flush = Some(Flush::new(path.now));
        self.breakdown = breakdown;
        if let Some(Breakdown { event, .. }) = breakdown {
            self.announce(path, event);
        }
        if let ReceiveQueue::Shared(_) = self.rq {
            // The event promises that the QP will complete no more of the SRQ's WQEs.
            self.flush_receive(path);
            self.announce(path, EventType::SRQ_LAST_WQE);
        }
    }

    /// Fails as `event` says, if that event reports a QP's failure and the QP can fail.
    pub(crate) fn break_down(&mut self, path: &mut DataPath, event: EventType) -> bool {
        let active = !matches!(self.state(), QpState::RESET | QpState::ERROR);
        let breakdown = Breakdown::reported_by(event).filter(|_| active);
        breakdown.inspect(|_| self.enter_error(path, breakdown)).is_some()
    }

    /// Takes the next receive WQE, from `srq` if the request names one.
    #[inline]
    fn take_receive(&mut self, path: &mut DataPath, srq: Option<Srqn>) -> Option<Receive> {
        let context = &self.context;
        let owner =
            Owner { pd: context.pd(), cqn: context.cqn_rcv(), user_index: context.user_index() };
        let wqe = match srq {
            Some(srqn) => ReceiveQueue::Shared(srqn).take(path, owner),
            None => self.rq.take(path, owner),
        }?;
        let flushing = self.state() == QpState::ERROR;
        Some(if flushing { wqe } else { wqe.expose(path, self.qpn, Some(self.context.st())) })
    }

    #[inline]
    fn complete(&mut self, path: &mut DataPath, cqn: cxemu_ifc::Cqn, cqe: Cqe) {
        if path.complete(self.qpn, cqn, cqe).is_err() {
            self.enter_error(path, Some(Breakdown::CQ_FAILED));
        }
    }

    /// Completes a receive WQE in error.
    fn fail_receive(&mut self, path: &mut DataPath, wqe: &Receive, failure: Failure) {
        self.count(path, QCounter::RespCqeError);
        match failure {
            Failure::FLUSHED => self.count(path, QCounter::RespCqeFlushError),
            Failure::TOO_LONG => self.count(path, QCounter::RespLocalLengthError),
            _ => {}
        }
        let cqe = failure.report(wqe.completion(self.qpn), CqeOpcode::RESPONDER_ERROR);
        self.complete(path, wqe.owner.cqn, cqe);
    }

    /// Flushes one receive WQE, if there is one. An SRQ's WQEs stay for its other QPs.
    fn flush_receive(&mut self, path: &mut DataPath) -> bool {
        if self.state() != QpState::ERROR {
            return false;
        }
        let wqe = match (self.responder.receive.take(), &self.rq) {
            (None, ReceiveQueue::Own(_)) => self.take_receive(path, None),
            (held, _) => held,
        };
        wqe.inspect(|wqe| self.fail_receive(path, wqe, Failure::FLUSHED)).is_some()
    }
}

#[inline]
fn packets_for(len: usize, log_mtu: u32) -> u32 {
    ((len.saturating_sub(1) >> log_mtu) + 1).saturating_as::<u32>()
}
