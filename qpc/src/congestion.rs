//! DCQCN's reaction point: how congestion notifications slow a QP, and how it speeds up again.
//!
//! No timer ticks. Each call first works out, in closed form, what the timers did since the last.

use std::time::Duration;

use az::SaturatingAs;
use cxemu_net::Time;

/// Alpha and its gain are fixed-point numbers in which this is one.
const ONE: f64 = 1024.0;
/// The unit of `byte_reset`.
const BYTE_RESET_UNIT: u64 = 64;
/// The share of the line rate at which a limiter starts, unless a rate is set for that.
const FIRST_SHARE: f64 = 0.85;
/// How much lost time a QP may make up, when it gets its turn later than its rate allows.
const CATCH_UP: Duration = Duration::from_micros(10);

/// What debugfs `cc_params` reads and writes. The defaults are those of a real card.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameters {
    /// Whether every cut lowers the target rate, and not only one that follows an increase.
    pub clamp_target: bool,
    /// Whether an increase by the timer counts as one for that, besides one by bytes sent.
    pub clamp_target_after_time_increase: bool,
    /// The time between increases.
    pub time_reset: Duration,
    /// The data between increases, in units of 64 bytes; zero for no such increases.
    pub byte_reset: u32,
    /// How many increases of one kind pass before the target rate rises too.
    pub threshold: u32,
    /// What an increase adds to the target once one kind has passed the threshold.
    pub additive_increase_mbps: u32,
    /// What it adds once both kinds have.
    pub hyper_increase_mbps: u32,
    /// The rate at which a QP is released; zero for the line rate.
    pub max_rate_mbps: u32,
    /// The rate below which no cut goes.
    pub min_rate_mbps: u32,
    /// The share of its rate that a QP keeps in any one cut.
    pub min_decrease_percent: u32,
    /// The rate after the first CNP; zero for 85% of the line rate.
    pub first_rate_mbps: u32,
    /// A cut takes away alpha divided by two to this power.
    pub alpha_shift: u32,
    /// The least time between cuts.
    pub reduce_period: Duration,
    /// Alpha, the estimate of congestion, at the first CNP; in 1024ths.
    pub initial_alpha: u32,
    /// How much of alpha survives an update; in 1024ths.
    pub alpha_gain: u32,
    /// The time between updates of alpha.
    pub alpha_period: Duration,
    /// The least time between two CNPs to one QP.
    pub min_time_between_cnps: Duration,
    pub cnp_dscp: u8,
    pub cnp_priority: u8,
    /// Whether a CNP takes the priority of the marked packet instead of `cnp_priority`.
    pub cnp_follows_priority: bool,
    /// The port's speed.
    pub line_rate_mbps: u32,
}

impl Default for Parameters {
    fn default() -> Self {
        Self {
            clamp_target: false,
            clamp_target_after_time_increase: true,
            time_reset: Duration::from_micros(300),
            byte_reset: 32767,
            threshold: 1,
            additive_increase_mbps: 5,
            hyper_increase_mbps: 50,
            max_rate_mbps: 0,
            min_rate_mbps: 1,
            min_decrease_percent: 50,
            first_rate_mbps: 0,
            alpha_shift: 11,
            reduce_period: Duration::from_micros(4),
            initial_alpha: 1023,
            alpha_gain: 1019,
            alpha_period: Duration::from_micros(1),
            min_time_between_cnps: Duration::from_micros(4),
            cnp_dscp: 48,
            cnp_priority: 6,
            cnp_follows_priority: false,
            line_rate_mbps: 100_000,
        }
    }
}

impl Parameters {
    fn release_rate(&self) -> f64 {
        match self.max_rate_mbps {
            0 => self.line_rate_mbps.into(),
            max => max.min(self.line_rate_mbps).into(),
        }
    }

    fn min_rate(&self) -> f64 {
        self.min_rate_mbps.max(1).into()
    }
}

/// A periodic timer that is read instead of run.
#[derive(Clone, Copy, Debug)]
struct Timer {
    /// The start of the current period.
    started: Time,
}

impl Timer {
    /// How often the timer has expired since the last call.
    fn expiries(&mut self, now: Time, period: Duration) -> u64 {
        let period = (Time(0) + period).0.max(1);
        let expiries = now.0.saturating_sub(self.started.0) / period;
        self.started.0 += expiries * period;
        expiries
    }
}

/// What brings an increase about.
#[derive(Clone, Copy, Debug)]
enum Cause {
    Time,
    Bytes,
}

/// The rate of one QP, from its first CNP until it is back at full speed.
#[derive(Clone, Debug)]
pub struct RateLimiter {
    /// In Mb/s, like `target`.
    rate: f64,
    /// The rate that increases approach.
    target: f64,
    /// In 1024ths.
    alpha: f64,
    alpha_timer: Timer,
    cnp_in_alpha_period: bool,
    reduce_timer: Timer,
    /// The end of the reduce period, if a CNP came in it.
    cut_at: Option<Time>,
    increase_timer: Timer,
    bytes_since_increase: u64,
    /// The increases since the last cut, by [`Cause`].
    stages: [u64; 2],
    next_send: Time,
    recovered: bool,
}

impl RateLimiter {
    /// The limiter for a QP's first CNP, which is then passed to [`Self::on_cnp`].
    pub fn new(now: Time, parameters: &Parameters) -> Self {
        let rate = match parameters.first_rate_mbps {
            0 => FIRST_SHARE * f64::from(parameters.line_rate_mbps),
            rate => rate.into(),
        };
        let rate = rate.min(parameters.release_rate()).max(parameters.min_rate());
        let timer = Timer { started: now };
        Self {
            rate,
            target: rate,
            alpha: parameters.initial_alpha.into(),
            alpha_timer: timer,
            cnp_in_alpha_period: false,
            reduce_timer: timer,
            cut_at: None,
            increase_timer: timer,
            bytes_since_increase: 0,
            stages: [0; 2],
            next_send: now,
            recovered: false,
        }
    }

    /// Takes a CNP. The rate falls at the end of the current reduce period.
    pub fn on_cnp(&mut self, now: Time, parameters: &Parameters) {
        self.catch_up(now, parameters);
        if self.recovered {
            *self = Self::new(now, parameters);
        }
        self.update_alpha(now, parameters);
        self.cnp_in_alpha_period = true;
        self.reduce_timer.expiries(now, parameters.reduce_period);
        self.cut_at = Some(self.reduce_timer.started + parameters.reduce_period);
    }

    /// Charges the QP for `bytes` that it has just sent.
    pub fn on_sent(&mut self, now: Time, bytes: usize, parameters: &Parameters) {
        self.catch_up(now, parameters);
        if self.recovered {
            return;
        }
        let start =
            (self.next_send + CATCH_UP).max(now).0 - CATCH_UP.as_nanos().saturating_as::<u64>();
        let nanos = (bytes as f64 * 8000.0 / self.rate).ceil().saturating_as::<u64>();
        self.next_send = Time(start.saturating_add(nanos));

        let between = u64::from(parameters.byte_reset) * BYTE_RESET_UNIT;
        let sent = self.bytes_since_increase + bytes as u64;
        if let Some(increases) = sent.checked_div(between) {
            self.bytes_since_increase = sent % between;
            self.increase(Cause::Bytes, increases, parameters);
        }
    }

    /// The earliest time at which the QP may send again.
    pub fn next_send(&self) -> Time {
        self.next_send
    }

    /// Whether the QP is back at full speed, so that the limiter may be dropped.
    pub fn has_recovered(&self) -> bool {
        self.recovered
    }

    /// The rate in Mb/s, as of the last call.
    pub fn rate_mbps(&self) -> f64 {
        self.rate
    }

    fn catch_up(&mut self, now: Time, parameters: &Parameters) {
        if let Some(at) = self.cut_at.filter(|&at| at <= now) {
            self.run_increase_timer(at, parameters);
            self.cut(at, parameters);
        }
        self.run_increase_timer(now, parameters);
    }

    fn update_alpha(&mut self, now: Time, parameters: &Parameters) {
        let Some(quiet) = self.alpha_timer.expiries(now, parameters.alpha_period).checked_sub(1)
        else {
            return;
        };
        let gain = f64::from(parameters.alpha_gain);
        let rise = if std::mem::take(&mut self.cnp_in_alpha_period) { ONE - gain } else { 0.0 };
        self.alpha = (self.alpha * gain / ONE + rise) * power(gain / ONE, quiet);
    }

    fn cut(&mut self, now: Time, parameters: &Parameters) {
        self.update_alpha(now, parameters);
        let [by_time, by_bytes] = self.stages.map(|stage| stage > 0);
        if parameters.clamp_target
            || by_bytes
            || (by_time && parameters.clamp_target_after_time_increase)
        {
            self.target = self.rate;
        }
        let kept = 1.0 - self.alpha * power(0.5, parameters.alpha_shift.into());
        let least_kept = f64::from(parameters.min_decrease_percent) / 100.0;
        self.rate = (self.rate * kept.max(least_kept)).max(parameters.min_rate());
        self.cut_at = None;
        self.stages = [0; 2];
        self.bytes_since_increase = 0;
        self.increase_timer.started = now;
    }

    fn run_increase_timer(&mut self, now: Time, parameters: &Parameters) {
        let increases = self.increase_timer.expiries(now, parameters.time_reset);
        self.increase(Cause::Time, increases, parameters);
    }

    /// Makes `count` increases: some that keep this cause within the threshold, then the rest.
    #[expect(clippy::indexing_slicing, reason = "the array has a place for each variant")]
    fn increase(&mut self, cause: Cause, count: u64, parameters: &Parameters) {
        if count == 0 {
            return;
        }
        let threshold = u64::from(parameters.threshold);
        let within = threshold.saturating_sub(self.stages[cause as usize]).min(count);
        for count in [within, count - within] {
            self.stages[cause as usize] += count;
            let step = f64::from(match self.stages.map(|stage| stage > threshold) {
                [false, false] => 0,
                [true, true] => parameters.hyper_increase_mbps,
                _ => parameters.additive_increase_mbps,
            });
            // Each increase adds `step` to the target and then halves the gap, which thus tends
            // to `step`.
            let gap = step + (self.target - self.rate - step) * power(0.5, count);
            self.target += step * count as f64;
            self.rate = self.target - gap;
        }
        self.rate = self.rate.min(parameters.release_rate()).max(parameters.min_rate());
        self.recovered = self.rate >= parameters.release_rate() && self.cut_at.is_none();
    }
}

fn power(base: f64, exponent: u64) -> f64 {
    base.powi(i32::try_from(exponent).unwrap_or(i32::MAX))
}

#[cfg(test)]
mod tests;
