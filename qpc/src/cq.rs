//! Completion queues: entries, arming, moderation, resizing and overrun.

use std::time::Duration;

use az::WrappingAs;
use cxemu_ifc::{CqDoorbell, Cqc, Cqe, CqeOpcode, Cqn, Eqe, EventType, IdSpace, Layout, Qpn};
use cxemu_net::Time;
use cxemu_pcie::{DmaAddress, GuestMemory};

use crate::compression::Run;
use crate::schedule::Sleeper;
use crate::{DataPath, DmaPurpose, Ring};

const COUNTER_MASK: u32 = 0xff_ffff;

/// Which completions raise the next event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Arm {
    None,
    Solicited,
    Any,
}

/// Why a CQ stopped taking completions: the syndrome of its error event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CqError {
    Overrun = 1,
    Inaccessible = 2,
}

/// A completion queue.
#[derive(Debug)]
pub struct Cq {
    context: Cqc,
    ring: Ring,
    producer: u32,
    /// The consumer index when it was last read; it is read again only when the ring looks full.
    consumer: u32,
    /// The producer index after the last solicited completion.
    solicited: u32,
    arm: Arm,
    /// Completions whose event moderation is holding back, and until when.
    held: u32,
    held_until: Time,
    error: Option<CqError>,
    run: Run,
}

impl Cq {
    /// An empty, unarmed queue.
    pub fn new(context: Cqc, ring: Ring) -> Self {
        let (arm, held_until) = (Arm::None, Time::NEVER);
        Self {
            context,
            ring,
            producer: 0,
            consumer: 0,
            solicited: 0,
            arm,
            held: 0,
            held_until,
            error: None,
            run: Run::default(),
        }
    }

    /// The context, with its live status and counters.
    pub fn query(&self) -> Cqc {
        let status = match self.error {
            None => 0,
            Some(CqError::Overrun) => 0x9,
            Some(CqError::Inaccessible) => 0xa,
        };
        let context = self.context.with_status(status);
        context.with_producer_counter(self.producer).with_consumer_counter(self.consumer)
    }

    /// Holds each event back for `period` microseconds or `count` completions.
    pub fn moderate(&mut self, period: Option<u16>, count: Option<u16>) {
        self.context.set_cq_period(period.unwrap_or(self.context.cq_period()));
        self.context.set_cq_max_count(count.unwrap_or(self.context.cq_max_count()));
    }

    /// Closes the old ring with a marker and goes on in `ring`. Fails if either would overflow.
    pub fn resize(
        &mut self,
        memory: &GuestMemory,
        context: Cqc,
        ring: Ring,
    ) -> Result<(), CqError> {
        self.read_consumer(memory)?;
        if self.since(self.consumer) >= ring.entries() {
            return Err(CqError::Overrun);
        }
        self.write(memory, Cqe::default().with_opcode(CqeOpcode::RESIZE), 1, &[])?;
        self.ring = ring;
        self.context.set_log_cq_size(context.log_cq_size());
        self.context.set_log_page_size(context.log_page_size());
        self.context.set_page_offset(context.page_offset());
        self.context.set_cqe_sz(context.cqe_sz());
        Ok(())
    }

    #[inline]
    fn since(&self, index: u32) -> u32 {
        self.producer.wrapping_sub(index) & COUNTER_MASK
    }

    fn read_consumer(&mut self, memory: &GuestMemory) -> Result<(), CqError> {
        let record = DmaAddress(self.context.dbr_addr());
        self.consumer = memory.load_be32(record).map_err(|_| CqError::Inaccessible)?;
        Ok(())
    }

    /// Fills `count` places: some `later` ones, and then the first, which hands them all over.
    #[inline]
    fn write(
        &mut self,
        memory: &GuestMemory,
        first: Cqe,
        count: u32,
        later: &[(u32, Cqe)],
    ) -> Result<(), CqError> {
        let lacks_room = |cq: &Self| cq.since(cq.consumer) + count > cq.ring.entries();
        if lacks_room(self) && !self.context.oi() {
            self.read_consumer(memory)?;
            if lacks_room(self) {
                return Err(CqError::Overrun);
            }
        }
        let first = (0, first.with_owner(self.ring.owner(self.producer)));
        for (place, entry) in later.iter().chain([&first]) {
            let index = self.producer.wrapping_add(*place);
            let address = self.ring.span(index, self.ring.stride() - Cqe::SIZE).address;
            memory.publish(address, entry).map_err(|_| CqError::Inaccessible)?;
        }
        self.producer = self.producer.wrapping_add(count);
        Ok(())
    }
}

impl DataPath {
    /// Writes a queue's completion and raises the CQ's event if it is due.
    #[inline]
    pub(crate) fn complete(&mut self, qpn: Qpn, cqn: Cqn, cqe: Cqe) -> Result<(), CqError> {
        if !self.schedule.compressing.is_empty() {
            self.end_run(cqn)?;
        }
        let cqe = self.admit(qpn, cqn, cqe)?;
        self.hand_over(cqn, cqe, 1, &[])
    }

    /// Like [`Self::complete`], for a received frame. A CQ that compresses holds it back.
    pub(crate) fn complete_frame(&mut self, qpn: Qpn, cqn: Cqn, cqe: Cqe) -> Result<(), CqError> {
        let Some(cq) = self.cqs.get(cqn).filter(|cq| cq.context.cqe_comp_en()) else {
            return self.complete(qpn, cqn, cqe);
        };
        if !cq.run.admits(&cqe) {
            self.end_run(cqn)?;
        }
        let cqe = self.admit(qpn, cqn, cqe)?;
        let run = &mut self.cqs.get_mut(cqn).ok_or(CqError::Inaccessible)?.run;
        run.push(cqe);
        if !self.schedule.compressing.contains(&cqn) {
            self.schedule.compressing.push(cqn);
        }
        Ok(())
    }

    /// Writes the completions that a CQ has held back.
    pub(crate) fn end_run(&mut self, cqn: Cqn) -> Result<(), CqError> {
        let Some(Cq { run, context, .. }) = self.cqs.get_mut(cqn) else { return Ok(()) };
        let count = run.len();
        run.take(context).map_or(Ok(()), |(first, later)| self.hand_over(cqn, first, count, &later))
    }

    /// Takes a completion past the fault site, and gives it its time.
    #[inline]
    fn admit(&mut self, qpn: Qpn, cqn: Cqn, cqe: Cqe) -> Result<Cqe, CqError> {
        self.mistakes.blame(&self.memory, IdSpace::Qpn, qpn.0);
        self.cqs.get(cqn).ok_or(CqError::Inaccessible)?.error.map_or(Ok(()), Err)?;
        if self.sites.dma_fails(qpn, DmaPurpose::WriteCqe) {
            self.fail_cq(cqn, CqError::Inaccessible);
            return Err(CqError::Inaccessible);
        }
        let (high, low) = ((self.now.0 >> 32).wrapping_as(), self.now.0.wrapping_as());
        Ok(if has_failed(&cqe) { cqe } else { cqe.with_timestamp_h(high).with_timestamp_l(low) })
    }

    #[inline]
    fn hand_over(
        &mut self,
        cqn: Cqn,
        first: Cqe,
        count: u32,
        later: &[(u32, Cqe)],
    ) -> Result<(), CqError> {
        let cq = self.cqs.get_mut(cqn).ok_or(CqError::Inaccessible)?;
        if let Err(error) = cq.write(&self.memory, first, count, later) {
            self.mistakes.blame(&self.memory, IdSpace::Cqn, cqn.0);
            self.fail_cq(cqn, error);
            return Err(error);
        }
        let solicited = has_failed(&first) || first.solicited();
        if solicited {
            cq.solicited = cq.producer;
        }
        if cq.arm == Arm::Any || (solicited && cq.arm == Arm::Solicited) {
            self.hold_event(cqn, count);
        }
        Ok(())
    }

    /// Stops a CQ and tells the driver.
    pub(crate) fn fail_cq(&mut self, cqn: Cqn, error: CqError) {
        if let Some(cq) = self.cqs.get_mut(cqn) {
            cq.error = Some(error);
        }
        let event = Eqe::default().with_event_type(EventType::CQ_ERROR).with_failed_cqn(cqn);
        self.events.announce(&self.memory, event.with_cq_syndrome(error as u8));
    }

    /// Arms a CQ. Completions that its owner has not yet consumed raise the event too.
    pub fn arm_cq(&mut self, now: Time, doorbell: CqDoorbell) {
        self.now = now;
        let Some(cq) = self.cqs.get_mut(doorbell.cqn()) else { return };
        let unconsumed = cq.since(doorbell.consumer());
        let (arm, due) = match doorbell.solicited_only() {
            true => (Arm::Solicited, cq.since(cq.solicited) < unconsumed),
            false => (Arm::Any, unconsumed > 0),
        };
        cq.arm = cq.arm.max(arm);
        if due && cq.held == 0 {
            self.hold_event(doorbell.cqn(), unconsumed);
        }
    }

    /// Counts completions towards the event, and raises it when moderation lets it go.
    fn hold_event(&mut self, cqn: Cqn, completions: u32) {
        let Some(cq) = self.cqs.get_mut(cqn) else { return };
        let (period, count) = (cq.context.cq_period(), u32::from(cq.context.cq_max_count()));
        cq.held = cq.held.saturating_add(completions);
        if period == 0 || (count > 0 && cq.held >= count) {
            self.raise_cq_event(cqn);
        } else if cq.held_until == Time::NEVER {
            let due = self.now + Duration::from_micros(period.into());
            self.schedule.set_alarm(Sleeper::Cq(cqn), &mut cq.held_until, due);
        }
    }

    /// Raises the event that a CQ was holding back.
    pub(crate) fn raise_cq_event(&mut self, cqn: Cqn) {
        let Some(cq) = self.cqs.get_mut(cqn).filter(|cq| cq.held > 0) else { return };
        self.schedule.set_alarm(Sleeper::Cq(cqn), &mut cq.held_until, Time::NEVER);
        (cq.arm, cq.held) = (Arm::None, 0);
        let event = Eqe::default().with_event_type(EventType::COMPLETION).with_cqn(cqn);
        self.events.post(&self.memory, cq.context.c_eqn_or_apu_element(), event);
    }
}

#[inline]
fn has_failed(cqe: &Cqe) -> bool {
    matches!(cqe.opcode(), CqeOpcode::REQUESTER_ERROR | CqeOpcode::RESPONDER_ERROR)
}
