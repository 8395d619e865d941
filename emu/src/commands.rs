//! Commands on their way through the fault rules, the firmware, the ledger and the trace.

use std::time::Duration;

use cxemu_fw::{Caller, Command, CommandError, Function, Mistake};
use cxemu_ifc::{Layout, Opcode, ReplyHeader, Status};
use cxemu_net::Time;

use crate::faults::{CommandEffects, Faults};
use crate::findings::{Findings, Ledger, Outcome};
use crate::trace::{Record, Trace};
use crate::{FunctionId, Restrictions};

/// As many as the command queue has slots.
const COMMANDS_PER_ROUND: usize = 32;

/// What the commands of all functions share.
pub(crate) struct Oversight {
    pub trace: Trace,
    pub findings: Findings,
    pub restrictions: Restrictions,
    /// After this long, the driver gives up on a command.
    pub patience: Duration,
}

struct Posted {
    number: u64,
    due: Time,
    command: Command,
    effects: CommandEffects,
}

/// One function's commands.
pub(crate) struct Commands {
    id: FunctionId,
    /// Taken from the queue and not yet run, in the order posted.
    posted: Vec<Posted>,
    last_number: u64,
    ledger: Ledger,
    /// The function's session of which the ledger tells.
    session: u64,
}

impl Commands {
    pub fn new(id: FunctionId) -> Self {
        Self { id, posted: Vec::new(), last_number: 0, ledger: Ledger::new(id), session: 0 }
    }

    /// Takes new commands and runs those that are due. Returns when there is next one to run.
    pub fn step(
        &mut self,
        now: Time,
        function: &mut Caller,
        faults: &mut Faults,
        oversight: &mut Oversight,
    ) -> Time {
        for _ in 0..COMMANDS_PER_ROUND {
            let Some(command) = function.next_command() else { break };
            let effects = faults.on_command(self.id, &command.input);
            faults.strike(now, self.id, function, &mut oversight.trace);
            self.last_number += 1;
            let due = if effects.hangs { now } else { now + effects.delay };
            self.posted.push(Posted { number: self.last_number, due, command, effects });
        }
        self.posted.retain(|posted| function.awaits(&posted.command));
        while let Some(place) = self.posted.iter().position(|posted| posted.due <= now) {
            let posted = self.posted.remove(place);
            self.run(now, function, &posted, oversight);
        }
        if let Some(address) = function.memory().take_stray_access() {
            self.ledger.note_stray_command(address, &mut oversight.findings);
        }
        self.posted.iter().map(|posted| posted.due).min().unwrap_or(Time::NEVER)
    }

    /// Takes what the function's data path has seen of a mistake.
    pub fn note(&mut self, mistake: Mistake, findings: &mut Findings) {
        self.ledger.note(mistake, findings);
    }

    /// After a reset or a new start, the driver owes nothing for what it had.
    fn follow_session(&mut self, function: &Function) {
        if std::mem::replace(&mut self.session, function.session_number()) != self.session {
            self.ledger = Ledger::new(self.id);
        }
    }

    fn run(
        &mut self,
        now: Time,
        function: &mut Caller,
        posted: &Posted,
        oversight: &mut Oversight,
    ) {
        let Posted { number, ref command, ref effects, .. } = *posted;
        let Oversight { trace, findings, restrictions, patience } = oversight;
        let (input, opcode) = (&command.input[..], command.header().opcode());
        self.follow_session(function);
        let pages = function.pages_held();
        let answer = effects.reaches_firmware().then(|| {
            let refusal = restrictions.refusal(opcode, &self.ledger);
            refusal.map_or_else(|| function.execute(now, command), CommandError::output)
        });
        let misled =
            answer.is_none() || !effects.alterations.is_empty() || effects.delay >= *patience;
        self.ledger.record(
            now,
            &Outcome { number, input, output: answer.as_deref(), misled },
            findings,
        );
        if function.session_number() != self.session
            && matches!(opcode, Opcode::TEARDOWN_HCA | Opcode::DISABLE_HCA)
        {
            self.ledger.close(opcode, number, pages - function.pages_held(), findings);
            self.session = function.session_number();
        }

        let mut output = answer.or_else(|| effects.failure.map(CommandError::output));
        output.take_if(|_| effects.hangs || effects.rejection.is_some());
        if let Some(output) = &mut output
            && ReplyHeader::from_prefix(output).status() == Status::OK
        {
            restrictions.apply(input, output);
            effects.alterations.iter().for_each(|(field, value)| field.store(output, *value));
        }
        let reply = |function: &mut Function| match (&output, effects.rejection) {
            (Some(output), _) => function.complete(command, output),
            (None, Some(status)) if !effects.hangs => function.reject(command, status),
            (None, _) => {}
        };
        if effects.loses_interrupt {
            function.without_interrupts(reply)
        } else {
            reply(function)
        }
        let with_bytes = trace.with_bytes;
        trace.record(now, self.id, || {
            Record::command(number, input, output.as_deref(), effects, with_bytes)
        });
    }
}
