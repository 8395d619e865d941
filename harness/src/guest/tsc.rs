//! The rate of the time-stamp counter, which QEMU passes through from an x86 host.
//!
//! Linux measures it at boot, against a timer that runs on while the guest's CPU waits for the
//! host's. On a busy host its clock can then be many times too fast, and its time limits too short.

use std::thread;
use std::time::{Duration, Instant};

use safe_arch::read_timestamp_counter;

const SPAN: Duration = Duration::from_millis(10);
const TRIES: usize = 100;

/// The time and the counter at one moment: of several tries, that which was interrupted least.
fn reading() -> (Instant, u64) {
    let tries =
        [(); TRIES].map(|()| (read_timestamp_counter(), Instant::now(), read_timestamp_counter()));
    let best = tries.into_iter().min_by_key(|(before, _, after)| after.abs_diff(*before));
    best.map(|(before, time, after)| (time, before.midpoint(after))).expect("there are tries")
}

/// The argument that gives the kernel the rate.
pub(super) fn kernel_argument() -> String {
    let (start, first) = reading();
    thread::sleep(SPAN);
    let (end, last) = reading();
    let khz = u128::from(last.saturating_sub(first)) * 1_000_000 / (end - start).as_nanos();
    format!("tsc_early_khz={khz}")
}
