//! What a responder does for each kind of request.

use az::SaturatingAs;
use cxemu_counters::QCounter;
use cxemu_ifc::{CqeOpcode, Srqn};
use cxemu_net::{
    Atomic, Operation, Payload, Position, Remote, RoceHeader, Trailer, Train, Transport,
};
use cxemu_pcie::Caching;

use super::Qp;
use super::paging::PageFault;
use super::responder::{Message, Refusal, starts_message};
use super::work::ATOMIC_SIZE;
use crate::failure::Failure;
use crate::keys::{Access, KeyError, Use};
use crate::segments::Segments;
use crate::{DataPath, limits};

impl DataPath {
    /// Moves `len` bytes from the front of `payload` to `offset` in what a WRITE names.
    #[inline(always)]
    fn write(
        &self,
        user: Use,
        to: Remote,
        offset: usize,
        len: usize,
        payload: &mut Payload<'_>,
    ) -> Result<(), KeyError> {
        self.resolve(
            user,
            to.key,
            to.address.wrapping_add(offset as u64),
            len,
            #[inline(always)]
            |span| payload.pour(&self.memory, span, Caching::at(offset)),
        )
    }
}

impl Qp {
    /// Carries out the expected packets, and returns how many PSNs they take.
    #[inline]
    pub(super) fn execute(
        &mut self,
        path: &mut DataPath,
        train: &Train<'_>,
    ) -> Result<u32, Refusal> {
        let header = &train.header;
        if starts_message(header) != (self.responder.message == Message::None) {
            return Err(Refusal::InvalidRequest);
        }
        match header.operation {
            Operation::Send { position, trailer } => {
                self.execute_send(path, train, position, trailer)?
            }
            Operation::Write { position, remote, trailer } => {
                self.execute_write(path, train, position, remote, trailer)?;
            }
            Operation::Read(remote) if self.is_reliable() => {
                self.execute_read(path, header, remote)?;
                return Ok(self.packets_for(remote.len as usize));
            }
            Operation::Atomic { remote, atomic } if self.is_reliable() => {
                self.execute_atomic(path, header, remote, atomic)?;
            }
            // The target has checked the key, and made this responder for the connection.
            Operation::Connect { .. } => self.count(path, QCounter::RxDctConnect),
            _ => return Err(Refusal::InvalidRequest),
        }
        Ok(train.count)
    }

    #[inline]
    fn check_length(&self, train: &Train<'_>, position: Position) -> Result<(), Refusal> {
        let (len, full) = (train.payload.len(), (train.count as usize) << self.log_mtu());
        if len == full || (position.ends() && len < full) {
            Ok(())
        } else {
            Err(Refusal::BadLength)
        }
    }

    /// The SRQ that an XRC request names, if it is in the QP's XRC domain.
    #[inline]
    fn xrc_srq(&self, path: &DataPath, header: &RoceHeader) -> Result<Option<Srqn>, Refusal> {
        if header.transport != Transport::Xrc {
            return Ok(None);
        }
        match path.srqs.get(header.xrc_srq).and_then(|srq| srq.xrc) {
            Some(xrc) if xrc.xrcd == self.context.xrcd() => Ok(Some(header.xrc_srq)),
            _ => Err(Refusal::InvalidRequest),
        }
    }

    /// Who uses the rkey of a request: under XRC, the domain is the SRQ's.
    #[inline]
    pub(super) fn remote_use(
        &self,
        path: &DataPath,
        header: &RoceHeader,
        access: Access,
    ) -> Option<Use> {
        let user = self.using(access);
        let allowed = match access {
            Access::RemoteRead => self.context.rre(),
            Access::RemoteWrite => self.context.rwe(),
            Access::Atomic => self.context.rae(),
            Access::LocalRead | Access::LocalWrite => true,
        };
        match self.xrc_srq(path, header).ok().filter(|_| allowed)? {
            Some(srqn) => Some(Use { pd: Some(path.srqs.get(srqn)?.pd), ..user }),
            None => Some(user),
        }
    }

    /// Makes sure that a receive WQE is in hand.
    #[inline]
    fn hold_receive(&mut self, path: &mut DataPath, header: &RoceHeader) -> Result<(), Refusal> {
        if self.responder.receive.is_none() {
            let srq = self.xrc_srq(path, header)?;
            let wqe = self.take_receive(path, srq).ok_or(Refusal::NotReady)?;
            self.responder
                .receive
                .insert(wqe)
                .forced
                .map_or(Ok(()), Err)
                .map_err(Refusal::Receive)?;
        }
        Ok(())
    }

    #[inline]
    fn execute_send(
        &mut self,
        path: &mut DataPath,
        train: &Train<'_>,
        position: Position,
        trailer: Trailer,
    ) -> Result<(), Refusal> {
        let done = match self.responder.message {
            Message::None => 0,
            Message::Send { done } => done,
            Message::Write { .. } => return Err(Refusal::InvalidRequest),
        };
        self.check_length(train, position)?;
        self.hold_receive(path, &train.header)?;
        let wqe = self.responder.receive.as_ref().ok_or(Refusal::NotReady)?;
        if let Err(failure) = wqe.place(path, self.qpn, done, train.payload) {
            let fault = PageFault::of_receive(wqe);
            let waits = failure == Failure::NOT_PRESENT
                && self.is_reliable()
                && self.page_fault(path, fault);
            return Err(if waits { Refusal::Paging } else { Refusal::Receive(failure) });
        }
        let done = done + train.payload.len();
        if !position.ends() {
            self.responder.message = Message::Send { done };
            return Ok(());
        }
        let (opcode, immediate) = match trailer {
            Trailer::None => (CqeOpcode::SEND, 0),
            Trailer::Immediate(immediate) => (CqeOpcode::SEND_IMMEDIATE, immediate),
            Trailer::Invalidate(key) => {
                let pd = self.responder.receive.as_ref().map(|wqe| wqe.owner.pd);
                let user = Use { pd, ..self.using(Access::LocalWrite) };
                path.keys.invalidate(user, key).map_err(Refusal::Access)?;
                (CqeOpcode::SEND_INVALIDATE, key.0)
            }
        };
        self.end_messages(1);
        self.complete_receive(path, &train.header, opcode, immediate, done);
        Ok(())
    }

    #[inline]
    fn execute_write(
        &mut self,
        path: &mut DataPath,
        train: &Train<'_>,
        position: Position,
        named: Remote,
        trailer: Trailer,
    ) -> Result<(), Refusal> {
        let (remote, offset) = match self.responder.message {
            Message::None => (named, 0),
            Message::Write { remote, done } => (remote, done),
            Message::Send { .. } => return Err(Refusal::InvalidRequest),
        };
        let user = self.remote_use(path, &train.header, Access::RemoteWrite);
        let user = user.ok_or(Refusal::InvalidRequest)?;
        self.check_length(train, position)?;
        let (mut payload, total) = (train.payload, remote.len as usize);
        let done = offset + payload.len();
        if total > 1 << limits::LOG_MESSAGE
            || if position.ends() { done != total } else { done >= total }
        {
            return Err(Refusal::InvalidRequest);
        }
        if trailer != Trailer::None {
            self.hold_receive(path, &train.header)?;
        }
        let written = path.write(user, remote, offset, payload.len(), &mut payload);
        let address = remote.address.wrapping_add(offset as u64);
        let rest = Remote { address, key: remote.key, len: (total - offset).saturating_as() };
        let counter = position.starts().then_some(QCounter::RxWriteRequests);
        self.conclude(path, written, rest, counter)?;
        if !position.ends() {
            self.responder.message = Message::Write { remote, done };
            return Ok(());
        }
        self.end_messages(1);
        if let Trailer::Immediate(immediate) = trailer {
            self.complete_receive(
                path,
                &train.header,
                CqeOpcode::WRITE_IMMEDIATE,
                immediate,
                total,
            );
        }
        Ok(())
    }

    /// Carries out a train of plain WRITEs of one packet each, up to the first that is not sound
    /// or not plain. Returns how many have landed.
    #[inline(never)]
    pub(super) fn execute_writes(&mut self, path: &mut DataPath, train: &Train<'_>) -> u32 {
        let (mut payload, len) = (train.payload, train.packet_payload());
        let user = self.remote_use(path, &train.header, Access::RemoteWrite);
        let Some(user) = user.filter(|_| len <= 1 << self.log_mtu()) else { return 0 };
        let mut landed = 0;
        for own in train.particulars {
            match own.operation {
                Operation::Write { position: Position::Only, remote, trailer: Trailer::None }
                    if remote.len as usize == len
                        && path.write(user, remote, 0, len, &mut payload).is_ok() =>
                {
                    landed += 1
                }
                _ => break,
            }
        }
        if landed > 0 {
            path.count(self.qpn, self.counter_set, QCounter::RxWriteRequests, landed);
            self.end_messages(landed);
        }
        landed
    }

    /// Counts a request that has tried to write `remote`, unless it will come again for a page.
    #[inline]
    fn conclude(
        &mut self,
        path: &mut DataPath,
        written: Result<(), KeyError>,
        remote: Remote,
        counter: Option<QCounter>,
    ) -> Result<(), Refusal> {
        if written == Err(KeyError::NotPresent)
            && self.is_reliable()
            && self.page_fault(path, PageFault::Remote { remote, writes: true })
        {
            return Err(Refusal::Paging);
        }
        counter.into_iter().for_each(|counter| self.count(path, counter));
        written.map_err(Refusal::Access)
    }

    /// Checks what READs and atomics have in common.
    fn admit_read(
        &self,
        path: &DataPath,
        header: &RoceHeader,
        access: Access,
    ) -> Result<Use, Refusal> {
        let user = self.remote_use(path, header, access).ok_or(Refusal::InvalidRequest)?;
        let outstanding =
            self.responder.responses.iter().filter(|response| response.is_first_read());
        if outstanding.count() >> self.context.log_rra_max() > 0 {
            return Err(Refusal::InvalidRequest);
        }
        Ok(user)
    }

    fn execute_read(
        &mut self,
        path: &mut DataPath,
        header: &RoceHeader,
        remote: Remote,
    ) -> Result<(), Refusal> {
        if remote.len > 1 << limits::LOG_MESSAGE {
            return Err(Refusal::InvalidRequest);
        }
        let user = self.admit_read(path, header, Access::RemoteRead)?;
        self.count(path, QCounter::RxReadRequests);
        if remote.len > 0 {
            let checked = path.keys.check(user, remote.key, remote.address, remote.len as usize);
            checked.map_err(Refusal::Access)?;
        }
        self.end_messages(1);
        self.queue_read(header.psn, user, remote, false);
        Ok(())
    }

    fn execute_atomic(
        &mut self,
        path: &mut DataPath,
        header: &RoceHeader,
        remote: Remote,
        atomic: Atomic,
    ) -> Result<(), Refusal> {
        let user = self.admit_read(path, header, Access::Atomic)?;
        if !remote.address.is_multiple_of(ATOMIC_SIZE as u64) {
            self.count(path, QCounter::RxAtomicRequests);
            return Err(Refusal::InvalidRequest);
        }
        let mut original = 0;
        let word = Segments::single(remote.key, remote.address, ATOMIC_SIZE);
        let written = word.walk(path, user, 0, ATOMIC_SIZE, |span| {
            if span.len < ATOMIC_SIZE {
                return Err(cxemu_pcie::DmaError(span.address));
            }
            original = path.memory.update_u64(span.address, |old| match atomic {
                Atomic::FetchAdd(addend) => old.wrapping_add(addend),
                Atomic::CompareSwap { compare, swap } if old == compare => swap,
                Atomic::CompareSwap { .. } => old,
            })?;
            Ok(())
        });
        self.conclude(path, written, remote, Some(QCounter::RxAtomicRequests))?;
        self.end_messages(1);
        let atomics = &mut self.responder.atomics;
        if atomics.len() == 1 << limits::LOG_READS {
            atomics.pop_front();
        }
        atomics.push_back((header.psn, original));
        self.answer_atomic(path, header.psn, original);
        Ok(())
    }

    #[inline]
    fn end_messages(&mut self, count: u32) {
        self.responder.message = Message::None;
        self.responder.msn = (self.responder.msn + count) & 0xff_ffff;
    }

    #[inline]
    fn complete_receive(
        &mut self,
        path: &mut DataPath,
        header: &RoceHeader,
        opcode: CqeOpcode,
        immediate: u32,
        len: usize,
    ) {
        let Some(wqe) = self.responder.receive.take() else { return };
        let cqe = wqe.completion(self.qpn).with_opcode(opcode).with_immediate(immediate);
        let cqe = cqe.with_byte_cnt(len.saturating_as::<u32>()).with_solicited(header.solicited);
        self.complete(path, wqe.owner.cqn, cqe.with_source_qpn(self.context.remote_qpn()));
    }
}
