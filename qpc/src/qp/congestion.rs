//! A QP's part in congestion control: it answers marks with CNPs, and CNPs slow it.

use cxemu_counters::Counter;
use cxemu_net::{Operation, Psn, RoceHeader, Route, Time, Transport, ecn};

use super::Qp;
use crate::congestion::RateLimiter;
use crate::{Burst, DataPath, RocePort};

#[derive(Debug, Default)]
pub(super) struct Congestion {
    /// Present from a CNP until the QP is back at the line rate.
    limiter: Option<Box<RateLimiter>>,
    next_cnp: Time,
}

impl Congestion {
    #[inline]
    pub fn next_send(&self) -> Time {
        self.limiter.as_ref().map_or(Time(0), |limiter| limiter.next_send())
    }

    #[inline]
    pub fn is_paced(&self) -> bool {
        self.limiter.is_some()
    }

    #[inline]
    pub fn sent(&mut self, path: &DataPath, port: RocePort, bytes: usize) {
        self.limiter.take_if(|limiter| {
            limiter.on_sent(path.now, bytes, path.congestion_on(port));
            limiter.has_recovered()
        });
    }
}

impl Qp {
    /// The most packets that may leave as one run. A QP that is being paced sends them singly.
    #[inline]
    pub(super) fn longest_run(&self, burst: &Burst) -> u32 {
        if self.congestion.is_paced() { 1 } else { self.packets_for(burst.room()) }
    }

    /// Takes a CNP, from the wire or from the card's own slow restart.
    pub(super) fn slow_down(&mut self, path: &mut DataPath) {
        path.count_on(self.port(), Counter::RpCnpHandled, 1);
        let (now, parameters) = (path.now, path.congestion_on(self.port()));
        let limiter =
            self.congestion.limiter.get_or_insert_with(|| RateLimiter::new(now, parameters).into());
        limiter.on_cnp(now, parameters);
    }

    /// Tells the sender of a marked packet, unless it was told a moment ago.
    pub(super) fn notify_congestion(&mut self, path: &mut DataPath, marked: &RoceHeader) {
        if path.now < self.congestion.next_cnp {
            return;
        }
        let (parameters, inward) = (path.congestion_on(self.port()), marked.route);
        let (destination, outward) = match (marked.operation, self.route) {
            (Operation::Datagram { source, .. }, _) if !inward.destination_mac.is_group() => {
                (source, inward.reversed())
            }
            (_, Some(route)) => (self.context.remote_qpn(), route),
            _ => return,
        };
        let priority =
            if parameters.cnp_follows_priority { inward.priority } else { parameters.cnp_priority };
        let route = Route {
            vlan_tci: outward.vlan_tci.map(|tci| u16::from(priority) << 13 | tci & 0x1fff),
            traffic_class: parameters.cnp_dscp << 2 | ecn::CAPABLE,
            source_port: 0,
            priority,
            ..outward
        };
        let cnp = self.header(route, Operation::CongestionNotification, Psn::default());
        self.congestion.next_cnp = path.now + parameters.min_time_between_cnps;
        path.count_on(self.port(), Counter::NpCnpSent, 1);
        path.schedule.send_first(
            self.qpn,
            self.affinity(path),
            RoceHeader { transport: Transport::Cnp, destination, ..cnp },
        );
    }
}
