use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn micros(count: u64) -> Time {
    Time(count * 1000)
}

/// Each cut halves the rate, from 8 Gb/s.
fn halving() -> Parameters {
    let alpha_period = Duration::from_secs(1000);
    Parameters { first_rate_mbps: 8000, alpha_shift: 10, alpha_period, ..Parameters::default() }
}

fn notified(times: &[u64], parameters: &Parameters) -> RateLimiter {
    let mut limiter = RateLimiter::new(micros(times[0]), parameters);
    times.iter().for_each(|&time| limiter.on_cnp(micros(time), parameters));
    limiter
}

fn rate_at(limiter: &mut RateLimiter, time: u64, parameters: &Parameters) -> f64 {
    limiter.on_sent(micros(time), 0, parameters);
    limiter.rate_mbps()
}

#[test]
fn the_first_cnp_sets_a_rate_and_then_cuts_it_by_alpha() {
    let parameters = Parameters::default();
    let mut limiter = notified(&[0], &parameters);
    assert_eq!(rate_at(&mut limiter, 3, &parameters), 85_000.0);
    // Alpha goes from 1023 to 1023.005 with the CNP, and in three quiet periods to 1008.092.
    let expected = 85_000.0 * (1.0 - 1008.092 / 2048.0);
    assert!((rate_at(&mut limiter, 4, &parameters) - expected).abs() < 0.1);
}

#[test]
fn cnps_in_one_period_make_one_cut_and_none_goes_below_the_minimum() {
    let parameters = Parameters { min_rate_mbps: 1500, ..halving() };
    let rate = |times| rate_at(&mut notified(times, &parameters), 20, &parameters);
    assert_eq!([rate(&[0, 1, 3]), rate(&[0, 4]), rate(&[0, 4, 8])], [4000.0, 2000.0, 1500.0]);
}

#[test]
fn recovery_is_fast_then_additive_then_hyper() {
    let parameters = Parameters { byte_reset: 1, ..halving() };
    let mut limiter = notified(&[0], &parameters);
    let rates = [303, 304, 604].map(|time| rate_at(&mut limiter, time, &parameters));
    assert_eq!(rates, [4000.0, 6000.0, (6000.0 + 8005.0) / 2.0]);
    limiter.on_sent(micros(604), 128, &parameters);
    assert_eq!(limiter.rate_mbps(), ((7002.5 + 8010.0) / 2.0 + 8060.0) / 2.0);
}

#[test]
fn the_clamps_decide_which_rate_is_recovered() {
    // The second cut comes at 4,000 Mb/s if it is early, and at 6,000 after one increase.
    for (clamp_target, after_time, second_cnp, cut_to, target) in [
        (false, true, 100, 2000.0, 8000.0),
        (true, true, 100, 2000.0, 4000.0),
        (false, true, 400, 3000.0, 6000.0),
        (false, false, 400, 3000.0, 8000.0),
    ] {
        let parameters =
            Parameters { clamp_target, clamp_target_after_time_increase: after_time, ..halving() };
        let mut limiter = notified(&[0, second_cnp], &parameters);
        assert_eq!(rate_at(&mut limiter, second_cnp + 304, &parameters), (cut_to + target) / 2.0);
    }
}

#[test]
fn sends_are_spaced_by_the_rate_and_idle_time_is_not_saved_up() {
    let parameters = halving();
    let mut limiter = notified(&[100], &parameters);
    limiter.on_sent(micros(100), 1000, &parameters);
    assert_eq!(limiter.next_send(), micros(101));
    limiter.on_sent(micros(105), 1000, &parameters);
    assert_eq!(limiter.next_send(), micros(103));
    limiter.on_sent(micros(200), 1000, &parameters);
    assert_eq!(limiter.next_send(), micros(192));
}

#[test]
fn a_qp_is_released_at_the_maximum_rate_and_starts_afresh() {
    // After the first increase the target gains 5 Mb/s each 300 us, and the rate trails by one.
    let parameters = Parameters { max_rate_mbps: 9002, ..halving() };
    let mut limiter = notified(&[0], &parameters);
    assert_eq!(rate_at(&mut limiter, 4 + 202 * 300, &parameters).round(), 9000.0);
    assert!(!limiter.has_recovered());
    rate_at(&mut limiter, 4 + 203 * 300, &parameters);
    assert!(limiter.has_recovered());
    limiter.on_cnp(micros(1 << 50), &parameters);
    assert_eq!((limiter.rate_mbps(), limiter.has_recovered()), (8000.0, false));
}

/// The algorithm as it is described, with timers that tick each microsecond.
fn ticking_rate(cnps: &[u64], end: u64, p: &Parameters) -> f64 {
    let every = |period: Duration, time: u64| time.is_multiple_of(period.as_micros() as u64);
    let (mut rate, mut alpha) = (f64::from(p.first_rate_mbps), f64::from(p.initial_alpha));
    let (mut target, mut stage, mut last_cut) = (rate, 0, 0);
    let (mut raise_alpha, mut cut) = (true, true);
    for time in 1..=end {
        if every(p.alpha_period, time) {
            alpha *= f64::from(p.alpha_gain) / 1024.0;
            alpha += f64::from(u32::from(std::mem::take(&mut raise_alpha)) * (1024 - p.alpha_gain));
        }
        if every(p.time_reset, time - last_cut) {
            stage += 1;
            target += f64::from(u32::from(stage > p.threshold) * p.additive_increase_mbps);
            rate = (rate + target) / 2.0;
        }
        if every(p.reduce_period, time) && std::mem::take(&mut cut) {
            target = if stage > 0 { rate } else { target };
            rate = (rate * (1.0 - alpha / 2048.0)).max(1.0);
            (stage, last_cut) = (0, time);
        }
        if cnps.contains(&time) {
            (raise_alpha, cut) = (true, true);
        }
    }
    rate
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn timers_that_are_read_agree_with_timers_that_tick(
        cnps in prop::collection::btree_set(1..2000u64, 0..40),
        periods in [1..60u64, 1..60u64, 1..400u64],
        (threshold, alpha_gain) in (0..6u32, 0..1024u32),
    ) {
        let [alpha_period, reduce_period, time_reset] = periods.map(Duration::from_micros);
        let parameters = Parameters {
            first_rate_mbps: 8000, alpha_period, reduce_period, time_reset, threshold, alpha_gain,
            ..Parameters::default()
        };
        let cnps: Vec<_> = std::iter::once(0).chain(cnps).collect();
        let rate = rate_at(&mut notified(&cnps, &parameters), 3000, &parameters);
        let expected = ticking_rate(&cnps, 3000, &parameters);
        prop_assert!((rate - expected).abs() < 1e-6, "{rate} against {expected}");
    }
}
