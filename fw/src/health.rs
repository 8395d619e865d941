//! Whether the firmware works, and what befalls a function from outside.

use cxemu_ifc::{Eqe, EventType, HealthBuffer};
use cxemu_net::Time;

use crate::{Function, Notice};

/// Something that happens to a function without the driver's asking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Incident {
    /// The cable is plugged in or pulled.
    Cable { plugged: bool },
    /// The firmware reports an error, or with syndrome 0 withdraws one that is not fatal.
    Health(HealthError),
    /// The health counter stops or goes on.
    Counter { frozen: bool },
    /// The firmware restarts and forgets the driver.
    Reset,
    /// The function leaves the bus, or returns as if reset.
    Bus { present: bool },
    /// An asynchronous event about the QP, SRQ or CQ with this number.
    Event(EventType, u32),
    /// The firmware asks for this many more pages, or if negative offers them back.
    Pages(i32),
}

/// What the health buffer reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HealthError {
    pub syndrome: u8,
    pub extension: u16,
    /// Whether the firmware stops, and asks for a reset.
    pub fatal: bool,
}

/// A point at which the driver waits for the firmware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartupStage {
    /// The driver has enabled the function on the bus, or the firmware has been reset.
    Boot,
    /// The driver has given the address of its command queue.
    Queue,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Health {
    error: HealthError,
    frozen_at: Option<Time>,
    pub ready_at: Time,
    pub absent: bool,
}

impl Health {
    /// Whether the firmware and the data path work.
    #[inline]
    pub fn is_alive(&self) -> bool {
        !(self.error.fatal || self.absent)
    }

    /// What a restart of the firmware mends.
    pub fn restart(&mut self) {
        *self = Self { absent: self.absent, ..Self::default() };
    }

    /// About a tick a millisecond; the driver takes 0 and all ones for a dead card.
    pub fn counter(&self, now: Time) -> u32 {
        1 + ((self.frozen_at.unwrap_or(now).0 >> 20) % 0xff_fffe) as u32
    }

    pub fn buffer(&self) -> HealthBuffer {
        // Severities are the kernel's log levels, with a bit that says that there is one.
        const ERROR: u8 = 0x08 | 3;
        const CRITICAL_AND_WANTS_RESET: u8 = 0x80 | 0x08 | 2;
        let HealthError { syndrome, extension, fatal } = self.error;
        let severity = if fatal { CRITICAL_AND_WANTS_RESET } else { ERROR };
        HealthBuffer::default()
            .with_synd(syndrome)
            .with_ext_synd(extension)
            .with_rfr_severity(if syndrome == 0 { 0 } else { severity })
    }
}

impl Function {
    /// Lets an incident happen.
    pub fn suffer(&mut self, now: Time, incident: Incident) {
        self.path.now = now;
        match incident {
            Incident::Cable { plugged } => self.set_cable(plugged),
            Incident::Health(error) => self.report_health(error),
            Incident::Counter { frozen } => {
                self.health.frozen_at = frozen.then(|| self.health.frozen_at.unwrap_or(now));
            }
            Incident::Reset => self.restart_firmware(),
            Incident::Bus { present } if present == self.health.absent => {
                self.health.absent = !present;
                self.restart_firmware();
            }
            Incident::Event(event, number) if self.is_running() => self.path.provoke(event, number),
            Incident::Pages(pages) if self.is_running() => {
                let event = Eqe::default().with_event_type(EventType::PAGE_REQUEST);
                let path = &mut self.path;
                path.events.announce(&path.memory, event.with_num_pages(pages.cast_unsigned()));
            }
            Incident::Bus { .. } | Incident::Event(..) | Incident::Pages(_) => {}
        }
    }

    /// Puts an error in the health buffer, unless the firmware has already stopped.
    pub fn report_health(&mut self, error: HealthError) {
        if self.health.is_alive() {
            self.health.error = error;
        }
    }

    pub(crate) fn restart_firmware(&mut self) {
        self.disable();
        self.begin_startup(StartupStage::Boot);
    }

    /// The firmware is busy until its host has seen the notice and said for how long.
    pub(crate) fn begin_startup(&mut self, stage: StartupStage) {
        if !self.health.absent && !self.notices.contains(&Notice::Starting(stage)) {
            self.notices.push(Notice::Starting(stage));
        }
        self.health.ready_at = Time::NEVER;
    }

    /// Answers [`Notice::Starting`].
    pub fn finish_startup_at(&mut self, time: Time) {
        self.health.ready_at = time;
    }
}
