//! The card's speed, through the in-process driver and on one core.
//!
//! Times include the driver's work and both cards'. Compare figures of one run only.

mod commands;
mod stream;
mod throughput;
mod verbs;

use std::time::Duration;

use criterion::Criterion;
use cxemu_harness::driver::Result;

fn main() -> Result<()> {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    throughput::beside_memcpy(&mut criterion)?;
    throughput::message_rate(&mut criterion)?;
    verbs::connected(&mut criterion)?;
    verbs::datagrams(&mut criterion)?;
    commands::rate(&mut criterion)?;
    commands::counter_query(&mut criterion)?;
    criterion.final_summary();
    Ok(())
}
