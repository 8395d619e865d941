//! Commands on their way through the fault rules, the firmware and the trace.

use cxemu_fw::{Caller, Command, CommandError};
use cxemu_ifc::{Layout, ReplyHeader, Status};
use cxemu_net::Time;

use crate::FunctionId;
use crate::faults::{CommandEffects, Faults};
use crate::trace::{Record, Trace};

/// As many as the command queue has slots.
const COMMANDS_PER_ROUND: usize = 32;

struct Posted {
    due: Time,
    command: Command,
    effects: CommandEffects,
}

/// One function's commands.
pub(crate) struct Commands {
    id: FunctionId,
    /// Taken from the queue and not yet run, in the order posted.
    posted: Vec<Posted>,
}

impl Commands {
    pub fn new(id: FunctionId) -> Self {
        Self { id, posted: Vec::new() }
    }

    /// Takes new commands and runs those that are due. Returns when there is next one to run.
    pub fn step(
        &mut self,
        now: Time,
        function: &mut Caller,
        faults: &mut Faults,
        trace: &mut Trace,
    ) -> Time {
        self.posted.retain(|posted| function.awaits(&posted.command));
        for command in std::iter::from_fn(|| function.next_command()).take(COMMANDS_PER_ROUND) {
            let effects = faults.on_command(self.id, &command.input);
            if effects.hangs {
                let record = || Record::command(&command.input, None, &effects.fired);
                trace.record(now, self.id, record);
            } else {
                self.posted.push(Posted { due: now + effects.delay, command, effects });
            }
        }
        for Posted { command, effects, .. } in self.posted.extract_if(.., |p| p.due <= now) {
            let output = run(now, function, &command, &effects);
            let record = || Record::command(&command.input, Some(&output), &effects.fired);
            trace.record(now, self.id, record);
        }
        self.posted.iter().map(|posted| posted.due).min().unwrap_or(Time::NEVER)
    }
}

fn run(now: Time, function: &mut Caller, command: &Command, effects: &CommandEffects) -> Vec<u8> {
    let mut output = match effects.failure {
        Some((status, syndrome)) => CommandError::new(status, syndrome).output(),
        None => function.execute(now, command),
    };
    if ReplyHeader::from_prefix(&output).status() == Status::OK {
        for (field, value) in &effects.alterations {
            field.store(&mut output, *value);
        }
    }
    if effects.loses_interrupt {
        function.without_interrupts(|function| function.complete(command, &output));
    } else {
        function.complete(command, &output);
    }
    output
}
