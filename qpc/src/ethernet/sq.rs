//! An Ethernet send queue.

use std::num::NonZeroU16;

use cxemu_ifc::{ControlSegment, CqeOpcode, EthernetSegment, Qpn, Sqc, WqState, WqeOpcode};
use cxemu_net::{Time, offload};

use crate::failure::Failure;
use crate::flush::Flush;
use crate::keys::{Access, Use};
use crate::segments::Segments;
use crate::send_queue::{WqeReader, send_completion};
use crate::umr::Umr;
use crate::{Affinity, Burst, DataPath, SendQueue, WqeSite, limits};

/// The largest send: a whole LSO payload and its headers.
const MAX_SEND: usize = (1 << limits::LOG_LSO) + limits::SEND_WQE_BYTES as usize;

/// An Ethernet send queue.
#[derive(Debug)]
pub struct Sq {
    sqn: Qpn,
    context: Sqc,
    wqes: SendQueue,
    rung: bool,
    flush: Option<Flush>,
    /// The WQE that a fault keeps from completing, and so all after it.
    stuck: Option<ControlSegment>,
}

impl Sq {
    /// A queue in the state that its context gives.
    pub fn new(sqn: Qpn, context: Sqc, wqes: SendQueue) -> Self {
        Self { sqn, context, wqes, rung: false, flush: None, stuck: None }
    }

    /// The context, with its live state and counters.
    pub fn query(&self) -> Sqc {
        let (fetched, posted) = self.wqes.counters();
        let wq = self.context.wq().with_hw_counter(fetched.into()).with_sw_counter(posted.into());
        self.context.with_wq(wq)
    }

    /// Changes the state. A reset starts the ring again at 0.
    pub fn set_state(&mut self, now: Time, state: WqState) {
        if state == WqState::RESET {
            self.wqes.restart();
            (self.rung, self.stuck) = (false, None);
        }
        self.context.set_state(state);
        let flushes = state == WqState::ERROR && self.context.flush_in_error_en();
        self.flush = flushes.then(|| Flush::new(now));
    }

    pub(super) fn tisn(&self) -> cxemu_ifc::Tisn {
        self.context.tis_num_0()
    }

    pub(crate) fn ring(&mut self, now: Time) {
        self.rung = true;
        self.flush.iter_mut().for_each(|flush| flush.ring(now));
    }

    pub(crate) fn next_turn(&self) -> Time {
        match &self.flush {
            Some(flush) => flush.next,
            None if self.rung && self.context.state() == WqState::READY => Time(0),
            None => Time::NEVER,
        }
    }

    pub(crate) fn take_turn(&mut self, path: &mut DataPath, burst: &mut Burst) {
        // A queue with no TIS only refills receive buffers, which no pause frame stops.
        let tis = path.tises.get(self.context.tis_num_0());
        let priority = tis.map(|tis| tis.prio() >> 1);
        let named = tis.filter(|tis| !tis.strict_lag_tx_port_affinity());
        let port = named.map(|tis| Affinity::numbered(tis.lag_tx_port_affinity()));
        burst.change_sender(port.unwrap_or(Affinity::Strict));
        while self.rung
            && self.context.state() == WqState::READY
            && burst.room() > 0
            && priority.is_none_or(|priority| burst.admits(priority))
        {
            self.rung = self.serve_one(path, burst);
        }
        if let Some(mut flush) = self.flush {
            flush.run(path.now, || self.serve_one(path, burst));
            self.flush = Some(flush);
        }
    }

    /// Sends or flushes the next WQE, if there is one.
    fn serve_one(&mut self, path: &mut DataPath, burst: &mut Burst) -> bool {
        let ready = self.context.state() == WqState::READY;
        let (control, mut work) = match self.stuck {
            Some(_) if ready => return false,
            Some(control) => (control, Err(Failure::FLUSHED)),
            None => match self.wqes.fetch(path, self.sqn, &mut burst.wqe) {
                Ok(Some(wqe)) if ready => (wqe.control, parse(wqe)),
                Ok(Some(wqe)) => (wqe.control, Err(Failure::FLUSHED)),
                Ok(None) => return false,
                Err(_) => {
                    self.set_state(path.now, WqState::ERROR);
                    return false;
                }
            },
        };
        self.stuck = None;
        let site = WqeSite { qpn: self.sqn, service: None, opcode: Some(control.opcode()) };
        if ready && let Some(fault) = path.sites.on_wqe(site) {
            let Some(failure) = fault.failure() else {
                self.stuck = Some(control);
                return false;
            };
            work = Err(failure);
        }
        burst.charge(1, 0);
        let sent = work.and_then(|work| match work {
            Work::Nothing => Ok(()),
            Work::Send(offloads, data) => self.send(path, burst, offloads, &data),
            Work::Umr(umr, translations) if self.context.reg_umr() => {
                umr.execute(path, self.user(), &translations)
            }
            Work::Umr(..) => Err(Failure::MALFORMED_SEND),
        });
        let cqe = send_completion(control, self.sqn, self.context.user_index());
        // The frames are copies, so the WQE completes at once.
        let completed = match sent {
            Ok(()) if !control.signalled() => Ok(()),
            Ok(()) => path.complete(self.sqn, self.context.cqn(), cqe),
            Err(failure) => path.complete(
                self.sqn,
                self.context.cqn(),
                failure.report(cqe, CqeOpcode::REQUESTER_ERROR),
            ),
        };
        if ready && (sent.is_err() || completed.is_err()) {
            self.set_state(path.now, WqState::ERROR);
        }
        true
    }

    fn user(&self) -> Use {
        Use { pd: Some(self.context.wq().pd()), qpn: self.sqn, access: Access::LocalRead }
    }

    fn send(
        &self,
        path: &DataPath,
        burst: &mut Burst,
        offloads: offload::Transmit,
        data: &Segments,
    ) -> Result<(), Failure> {
        let mut frame = std::mem::take(&mut burst.scratch);
        frame.clear();
        data.read(path, self.user(), &mut frame)?;
        let sent = offloads.apply(&mut frame, |frame| burst.push_frame(self.sqn, frame));
        burst.scratch = frame;
        sent.map_err(|_| Failure::MALFORMED_SEND)
    }
}

/// What a WQE asks for.
enum Work {
    Nothing,
    Send(offload::Transmit, Segments),
    /// A change to a key, with its translations.
    Umr(Umr, Segments),
}

fn parse(mut wqe: WqeReader<'_>) -> Result<Work, Failure> {
    wqe.rest()?;
    let mut data = Segments::default();
    let segmented = match wqe.control.opcode() {
        WqeOpcode::NOP => return Ok(Work::Nothing),
        WqeOpcode::UMR => return Ok(Work::Umr(Umr::parse(&mut wqe, &mut data)?, data)),
        WqeOpcode::SEND => false,
        WqeOpcode::LSO => true,
        _ => return Err(Failure::MALFORMED_SEND),
    };
    let ethernet: EthernetSegment = wqe.segment()?;
    if !ethernet.insert_vlan() {
        wqe.inline(2, ethernet.inline_size().into(), &mut data)?;
    }
    wqe.data(&mut data)?;
    if data.len() > MAX_SEND {
        return Err(Failure::TOO_LONG);
    }
    let offloads = offload::Transmit {
        l3_checksum: ethernet.l3_checksum(),
        l4_checksum: ethernet.l4_checksum(),
        mss: NonZeroU16::new(ethernet.mss()).filter(|_| segmented),
        vlan_tci: ethernet.insert_vlan().then(|| ethernet.vlan_tci()),
    };
    Ok(Work::Send(offloads, data))
}
