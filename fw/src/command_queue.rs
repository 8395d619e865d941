//! The command queue: slots and mailbox chains in, outputs and completion events out.

use cxemu_ifc::{CommandHeader, CommandSlot, DeliveryStatus, Eqe, Eqn, EventType, Layout, Mailbox};
use cxemu_pcie::{DmaAddress, DmaError, GuestMemory};

use crate::{Function, Notice};

pub(crate) const LOG_SLOTS: u8 = 5;
pub(crate) const LOG_SLOT_SIZE: u8 = 6;
/// The `transport` of a command that comes over PCI.
const PCI_TRANSPORT: u8 = 7;
/// The bytes of input and of output that lie in the slot itself.
const INLINE: usize = 16;
const MAILBOX_DATA: usize = 512;
/// From a header alone to a key with the page list of 32 GiB.
const LENGTHS: std::ops::RangeInclusive<usize> = 8..=(64 << 20) + 4096;

#[derive(Debug, Default)]
pub(crate) struct CommandQueue {
    pub address_high: u32,
    address: Option<DmaAddress>,
    /// Slots that have been rung and not yet read, as bits.
    waiting: u32,
    /// Slots that have been read and not yet completed, as bits.
    running: u32,
    /// Rises at each stop, so that a command from before it is never completed.
    epoch: u64,
    has_worked: bool,
}

impl CommandQueue {
    pub fn address(&self) -> Option<DmaAddress> {
        self.address
    }

    pub fn start(&mut self, address_low: u32) {
        self.address =
            Some(DmaAddress(u64::from(self.address_high) << 32 | u64::from(address_low)));
    }

    pub fn stop(&mut self) {
        *self = Self { address_high: self.address_high, epoch: self.epoch + 1, ..Self::default() };
    }

    pub fn ring(&mut self, slots: u32) {
        if self.address.is_some() {
            self.waiting |= slots & !self.running;
        }
    }

    pub fn still_awaits(&self, command: &Command) -> bool {
        command.epoch == self.epoch
    }

    pub fn has_waiting(&self) -> bool {
        self.waiting != 0
    }
}

/// A command that has been read from its slot and awaits its completion.
#[derive(Clone, Debug)]
pub struct Command {
    pub input: Vec<u8>,
    /// The bytes of output that the driver has room for.
    pub output_len: usize,
    slot: CommandSlot,
    slot_number: u32,
    slot_address: DmaAddress,
    epoch: u64,
    /// Where completion events went when the command was read. With none, the driver polls.
    events: Option<Eqn>,
}

impl Command {
    /// The opcode, user and modifier.
    pub fn header(&self) -> CommandHeader {
        CommandHeader::from_prefix(&self.input)
    }
}

/// Visits the mailbox behind each 512 bytes of a message. The length bounds the walk.
fn walk_chain(
    memory: &GuestMemory,
    first: u64,
    len: usize,
    mut visit: impl FnMut(DmaAddress, &Mailbox, std::ops::Range<usize>) -> Result<(), DmaError>,
) -> Result<(), DmaError> {
    let mut address = DmaAddress(first);
    for start in (INLINE..len).step_by(MAILBOX_DATA) {
        let mailbox: Mailbox = memory.read_value(address)?;
        visit(address, &mailbox, start..len.min(start + MAILBOX_DATA))?;
        address = DmaAddress(mailbox.next());
    }
    Ok(())
}

fn read_input(memory: &GuestMemory, slot: &CommandSlot) -> Result<Vec<u8>, DeliveryStatus> {
    let len = slot.inlen() as usize;
    if slot.transport() != PCI_TRANSPORT {
        return Err(DeliveryStatus::BAD_DESCRIPTOR);
    }
    if !LENGTHS.contains(&len) {
        return Err(DeliveryStatus::BAD_INPUT_LENGTH);
    }
    if !LENGTHS.contains(&(slot.outlen() as usize)) {
        return Err(DeliveryStatus::BAD_OUTPUT_LENGTH);
    }
    let mut input = slot.input().to_vec();
    walk_chain(memory, slot.in_ptr(), len, |_, mailbox, _| {
        input.extend(mailbox.data());
        Ok(())
    })
    .map_err(|_| DeliveryStatus::BAD_INPUT_POINTER)?;
    input.truncate(len);
    Ok(input)
}

impl Function {
    /// Reads the next command that the driver has rung for.
    pub fn next_command(&mut self) -> Option<Command> {
        while self.commands.has_waiting() && self.is_running() {
            let slot_number = self.commands.waiting.trailing_zeros();
            self.commands.waiting &= !(1 << slot_number);
            let slot_address = self.commands.address? + (u64::from(slot_number) << LOG_SLOT_SIZE);
            let slot =
                self.path.memory.read_value(slot_address).ok().filter(CommandSlot::device_owns);
            let Some(slot) = slot else {
                if !self.commands.has_worked && !self.notices.contains(&Notice::UnsharedMemory) {
                    self.notices.push(Notice::UnsharedMemory);
                }
                continue;
            };
            self.commands.has_worked = true;
            self.commands.running |= 1 << slot_number;
            let command = Command {
                input: Vec::new(),
                output_len: slot.outlen() as usize,
                slot,
                slot_number,
                slot_address,
                epoch: self.commands.epoch,
                events: self.path.events.subscriber(EventType::COMMAND),
            };
            match read_input(&self.path.memory, &slot) {
                Ok(input) => return Some(Command { input, ..command }),
                Err(status) => self.hand_back(&command, slot.with_delivery(status)),
            }
        }
        None
    }

    /// Whether `command` may still be executed: no reset has come since it was read.
    pub fn awaits(&self, command: &Command) -> bool {
        self.commands.still_awaits(command) && self.health.is_alive()
    }

    /// Hands a command's slot back as undelivered.
    pub fn reject(&mut self, command: &Command, status: DeliveryStatus) {
        if self.commands.still_awaits(command) {
            self.hand_back(command, command.slot.with_delivery(status));
        }
    }

    /// Writes a command's output, cut or padded to its room, and hands its slot back.
    pub fn complete(&mut self, command: &Command, output: &[u8]) {
        if !self.commands.still_awaits(command) {
            return;
        }
        let mut output = output.to_vec();
        output.resize(command.output_len, 0);
        let (memory, slot) = (&self.path.memory, command.slot);
        let written = walk_chain(memory, slot.out_ptr(), output.len(), |address, _, bytes| {
            memory.write(address, output.get(bytes).unwrap_or_default())
        });
        let status = written.map_or(DeliveryStatus::BAD_OUTPUT_POINTER, |()| DeliveryStatus::OK);
        output.resize(INLINE, 0);
        let inline = output.first_chunk().copied().unwrap_or_default();
        self.hand_back(command, slot.with_output(inline).with_delivery(status));
    }

    fn hand_back(&mut self, command: &Command, slot: CommandSlot) {
        self.commands.running &= !(1 << command.slot_number);
        let path = &mut self.path;
        let handed_back = path.memory.publish(command.slot_address, &slot.with_device_owns(false));
        // The driver polls for the commands that create and destroy this very queue.
        let events =
            command.events.filter(|eqn| Some(*eqn) == path.events.subscriber(EventType::COMMAND));
        if let (Ok(()), Some(eqn)) = (handed_back, events) {
            let event = Eqe::default().with_event_type(EventType::COMMAND);
            path.events.post(&path.memory, eqn, event.with_command_slots(1 << command.slot_number));
        }
    }
}
