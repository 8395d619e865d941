//! State transitions, and the context that `QUERY_QP` shows.

use cxemu_counters::SetRole;
use cxemu_ifc::{Ads, CqeErrorSyndrome, QpOptions, QpState, Qpc, ServiceType};
use cxemu_net::{Mac, Psn, Route, Transport};

use super::Qp;
use crate::addresses::Destination;
use crate::failure::Breakdown;
use crate::{DataPath, RocePort, limits};

/// A command that changes a QP's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    ResetToInit,
    InitToInit,
    InitToRtr,
    RtrToRts,
    RtsToRts,
    SqErrorToRts,
}

impl Transition {
    fn states(self) -> (QpState, QpState) {
        match self {
            Self::ResetToInit => (QpState::RESET, QpState::INIT),
            Self::InitToInit => (QpState::INIT, QpState::INIT),
            Self::InitToRtr => (QpState::INIT, QpState::RTR),
            Self::RtrToRts => (QpState::RTR, QpState::RTS),
            Self::RtsToRts => (QpState::RTS, QpState::RTS),
            Self::SqErrorToRts => (QpState::SQ_ERROR, QpState::RTS),
        }
    }

    /// The optional fields that the transition carries whatever its mask says.
    fn implied(self) -> QpOptions {
        use QpOptions as O;
        match self {
            Self::ResetToInit => {
                let access = O::REMOTE_READ | O::REMOTE_WRITE | O::REMOTE_ATOMIC;
                access | O::PORT | O::PKEY_INDEX | O::Q_KEY | O::COUNTER_SET | O::LAG_AFFINITY
            }
            Self::InitToRtr => O::PRIMARY_PATH | O::MAX_READS_IN | O::RNR_TIMEOUT,
            Self::RtrToRts => O::RETRY_COUNT | O::RNR_RETRY | O::MAX_READS_OUT | O::ACK_TIMEOUT,
            _ => O::empty(),
        }
    }
}

/// Why a transition was refused. The QP is then as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransitionError {
    WrongState,
    BadPort,
    BadMtu,
    TooManyReads,
    NoSuchGid,
    NoSuchCounterSet,
}

impl Qp {
    /// Moves the QP to another state, taking the fields of the transition and of `options`.
    /// `uid` is the user context that asks.
    pub fn modify(
        &mut self,
        path: &mut DataPath,
        uid: u16,
        transition: Transition,
        options: QpOptions,
        given: &Qpc,
    ) -> Result<(), TransitionError> {
        let (from, to) = transition.states();
        if self.state() != from {
            return Err(TransitionError::WrongState);
        }
        let options = options | transition.implied();
        let mut context =
            options.iter().fold(self.context, |context, option| copy(option, given, context));
        if transition == Transition::InitToRtr {
            context.set_mtu(given.mtu());
            context.set_log_msg_max(given.log_msg_max());
            context.set_remote_qpn(given.remote_qpn());
            if !limits::MTUS.contains(&context.mtu()) {
                return Err(TransitionError::BadMtu);
            }
        }
        let port = path.roce_port(context.primary_address_path().vhca_port_num());
        let port = port.ok_or(TransitionError::BadPort)?;
        if context.log_sra_max().max(context.log_rra_max()) > limits::LOG_READS {
            return Err(TransitionError::TooManyReads);
        }
        let counter_set = match context.counter_set_id() {
            _ if !options.contains(QpOptions::COUNTER_SET) => self.counter_set,
            id => path
                .counters
                .sets
                .named_by_queue(id, uid)
                .or(Err(TransitionError::NoSuchCounterSet))?,
        };
        let connected = !matches!(self.transport(), Transport::Ud | Transport::Dc)
            && context.st() != ServiceType::UMR;
        if connected && options.contains(QpOptions::PRIMARY_PATH) {
            let route = route(path, port, &context.primary_address_path());
            self.route = Some(route.ok_or(TransitionError::NoSuchGid)?);
        }

        path.counters.sets.note_role(counter_set, SetRole::Rdma);
        (self.context, self.counter_set) = (context.with_state(to), counter_set);
        match transition {
            Transition::InitToRtr => self.responder.expected = Psn::new(given.next_rcv_psn()),
            Transition::RtrToRts => self.requester.start(Psn::new(given.next_send_psn())),
            Transition::SqErrorToRts => self.resume_sending(path),
            _ => {}
        }
        Ok(())
    }

    /// Moves the QP to the error state, from any state.
    pub fn stop(&mut self, path: &mut DataPath) {
        self.stopped_by_software = self.flush.is_none();
        self.enter_error(path, None);
    }

    /// Moves the QP to the reset state, from any state. Both rings start again at 0.
    pub fn reset(&mut self) {
        let mut rq = std::mem::replace(&mut self.rq, crate::ReceiveQueue::None);
        rq.restart();
        self.sq.iter_mut().for_each(|sq| sq.restart());
        let context = QpOptions::all()
            .iter()
            .fold(self.context, |context, option| copy(option, &Qpc::default(), context));
        *self = Self::new(self.qpn, context, self.sq.take(), rq);
    }

    /// Why the QP failed, if it raised an event to say so.
    pub fn error_syndrome(&self) -> CqeErrorSyndrome {
        self.breakdown.map(Breakdown::syndromes).unwrap_or_default()
    }

    /// The context, with the live state, PSNs and counters.
    pub fn query(&self) -> Qpc {
        let (requester, context) = (&self.requester, &self.context);
        let (sq_fetched, sq_posted) = self.sq.as_ref().map_or((0, 0), |sq| sq.counters());
        let (rq_taken, rq_posted) = self.rq.counters();
        context
            .with_next_send_psn(requester.next.number())
            .with_last_acked_psn(requester.unacknowledged.previous().number())
            .with_next_rcv_psn(self.responder.expected.number())
            .with_rmsn(self.responder.msn)
            .with_cur_retry_count(context.retry_count().saturating_sub(requester.retry.used))
            .with_cur_rnr_retry(context.rnr_retry().saturating_sub(requester.retry.rnr_used))
            .with_hw_sq_wqebb_counter(sq_fetched)
            .with_sw_sq_wqebb_counter(sq_posted)
            .with_hw_rq_counter(rq_taken.into())
            .with_sw_rq_counter(rq_posted.into())
    }
}

fn route(path: &DataPath, port: RocePort, ads: &Ads) -> Option<Route> {
    path.addresses.route(Destination {
        port,
        gid_index: ads.src_addr_index(),
        mac: Mac::from_halves(ads.rmac_47_32(), ads.rmac_31_0()),
        address: ads.rgid_rip().into(),
        dscp: ads.dscp(),
        hop_limit: ads.hop_limit(),
        flow_label: ads.flow_label(),
        source_port: ads.udp_sport(),
        priority: ads.eth_prio(),
    })
}

/// `to` with the field that `option` names taken from `from`.
fn copy(option: QpOptions, from: &Qpc, to: Qpc) -> Qpc {
    let (new, old) = (from.primary_address_path(), to.primary_address_path());
    let with_path = |path| to.with_primary_address_path(path);
    match option {
        QpOptions::ALTERNATE_PATH => to.with_secondary_address_path(from.secondary_address_path()),
        QpOptions::REMOTE_READ => to.with_rre(from.rre()),
        QpOptions::REMOTE_ATOMIC => to.with_rae(from.rae()).with_atomic_mode(from.atomic_mode()),
        QpOptions::REMOTE_WRITE => to.with_rwe(from.rwe()),
        QpOptions::PKEY_INDEX => with_path(old.with_pkey_index(new.pkey_index())),
        QpOptions::Q_KEY => to.with_q_key(from.q_key()),
        QpOptions::RNR_TIMEOUT => to.with_min_rnr_nak(from.min_rnr_nak()),
        // These three fields of the path have options of their own.
        QpOptions::PRIMARY_PATH => with_path(
            new.with_pkey_index(old.pkey_index())
                .with_vhca_port_num(old.vhca_port_num())
                .with_ack_timeout(old.ack_timeout()),
        ),
        QpOptions::MAX_READS_OUT => to.with_log_sra_max(from.log_sra_max()),
        QpOptions::MAX_READS_IN => to.with_log_rra_max(from.log_rra_max()),
        QpOptions::MIGRATION_STATE => to.with_pm_state(from.pm_state()),
        QpOptions::RETRY_COUNT => to.with_retry_count(from.retry_count()),
        QpOptions::RNR_RETRY => to.with_rnr_retry(from.rnr_retry()),
        QpOptions::ACK_TIMEOUT => with_path(old.with_ack_timeout(new.ack_timeout())),
        QpOptions::PORT => with_path(old.with_vhca_port_num(new.vhca_port_num())),
        QpOptions::LAG_AFFINITY => to.with_lag_tx_port_affinity(from.lag_tx_port_affinity()),
        QpOptions::COUNTER_SET => to.with_counter_set_id(from.counter_set_id()),
        _ => to,
    }
}
