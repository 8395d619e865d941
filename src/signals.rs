//! Ctrl-C and its kin, held back until the work has cleaned up.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use cxemu_harness::guest::Monitor;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

pub struct Signals {
    monitor: Monitor,
    received: Arc<AtomicUsize>,
}

impl Signals {
    /// From now on, a signal interrupts `monitor` instead of ending the process.
    pub fn catch(monitor: &Monitor) -> Result<Self> {
        let received = Arc::<AtomicUsize>::default();
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            flag::register_usize(signal, Arc::clone(&received), signal.try_into()?)?;
            flag::register(signal, Arc::clone(&monitor.interrupted))?;
        }
        Ok(Self { monitor: monitor.clone(), received })
    }

    /// Dies of the signal, if there was one, so that a calling script stops too.
    pub fn pass_on<T>(self, result: Result<T>) -> Result<T> {
        let signal = self.received.load(Ordering::SeqCst).try_into()?;
        if let Some(name) = low_level::signal_name(signal) {
            self.monitor.say(format_args!("interrupted by {name}"));
            low_level::emulate_default_handler(signal)?;
        }
        result
    }
}
