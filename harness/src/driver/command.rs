//! The command queue.

use std::time::Duration;

use cxemu_ifc::{CommandHeader, CommandSlot, DeliveryStatus, Layout, Mailbox, Opcode, init};
use cxemu_ifc::{ReplyHeader, Status};

use super::error::require;
use super::memory::PAGE;
use super::{Buffer, Error, Paging, Pci, Result};

const INTERFACE_REVISION: u64 = 0x04;
pub(super) const INITIALIZING: u64 = 0x1fc;
const PCI_TRANSPORT: u8 = 7;
/// The bytes of a command and of its reply that lie in the slot itself.
const IN_SLOT: usize = 16;
const MAILBOX_DATA: usize = 512;
const MAILBOX_STRIDE: usize = 1024;

/// The input of a firmware command.
#[derive(Clone, Debug)]
pub struct Command(Vec<u8>);

impl Command {
    /// A command that is only a header.
    pub fn bare(opcode: Opcode) -> Self {
        Self::new(opcode, CommandHeader::default())
    }

    /// A command with the fields of `input`.
    pub fn new(opcode: Opcode, input: impl Layout) -> Self {
        Self::from_bytes(input.as_bytes().to_vec()).edit(|header| header.with_opcode(opcode))
    }

    /// A command of any bytes, padded to a header.
    pub fn from_bytes(mut bytes: Vec<u8>) -> Self {
        bytes.resize(bytes.len().max(IN_SLOT), 0);
        Self(bytes)
    }

    /// Selects a variant of the command.
    #[must_use]
    pub fn op_mod(self, op_mod: u16) -> Self {
        self.edit(|header| header.with_op_mod(op_mod))
    }

    /// Sends the command for a user context.
    #[must_use]
    pub fn uid(self, uid: u16) -> Self {
        self.edit(|header| header.with_uid(uid))
    }

    /// Appends a variable part, such as a page list.
    #[must_use]
    pub fn tail(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn header(&self) -> CommandHeader {
        CommandHeader::from_prefix(&self.0)
    }

    fn edit(mut self, change: impl FnOnce(CommandHeader) -> CommandHeader) -> Self {
        let header = change(self.header());
        self.0[..IN_SLOT].copy_from_slice(&header.0);
        self
    }
}

/// A command that the card has been given and whose reply has not been collected.
#[must_use]
#[derive(Debug)]
pub struct Ticket {
    slot: usize,
    opcode: Opcode,
    output_len: usize,
}

/// Linked mailboxes. As in the kernel they are reused, so a chain may be longer than its command.
#[derive(Clone, Default)]
struct Chain(Option<Buffer>);

impl Chain {
    /// Fills the chain that carries a message of `len` bytes, and returns its address.
    fn prepare(&mut self, pci: &Pci, len: usize, data: &[u8], token: u8) -> Result<u64> {
        let blocks = len.saturating_sub(IN_SLOT).div_ceil(MAILBOX_DATA);
        if blocks == 0 {
            return Ok(0);
        }
        let size = blocks * MAILBOX_STRIDE;
        let boxes = match &mut self.0 {
            Some(boxes) if boxes.len() >= size => boxes,
            short => short.insert(pci.memory().buffer(size, Paging::Scattered)?),
        };
        let mut chunks = data.chunks(MAILBOX_DATA);
        for block in 0..blocks {
            let after = (block + 1) * MAILBOX_STRIDE;
            let next = if after < boxes.len() { boxes.bus_address(after).0 } else { 0 };
            let mailbox = Mailbox::from_prefix(chunks.next().unwrap_or_default());
            let mailbox = mailbox.with_next(next).with_block_num(block as u32).with_token(token);
            boxes.store(block * MAILBOX_STRIDE, mailbox);
        }
        Ok(boxes.bus_address(0).0)
    }

    fn read(&self, data: &mut [u8]) {
        let Some(boxes) = &self.0 else { return };
        for (block, chunk) in data.chunks_mut(MAILBOX_DATA).enumerate() {
            boxes.read_into(block * MAILBOX_STRIDE, chunk);
        }
    }
}

pub(super) struct CommandQueue {
    page: Buffer,
    stride: usize,
    /// The input and output chains of each slot.
    chains: Vec<(Chain, Chain)>,
    token: u8,
    busy: u32,
    announced: u32,
    /// Whether completion is learnt from events and not by polling.
    pub uses_events: bool,
}

impl CommandQueue {
    /// Waits for the firmware and gives it a new queue.
    pub fn new(pci: &Pci) -> Result<Self> {
        wait_for_firmware(pci, Duration::from_secs(120))?;
        require(pci.read32(INTERFACE_REVISION) >> 16 == 5, "the command interface is not 5")?;
        let geometry = pci.read32(init::QUEUE_ADDRESS_LOW);
        let (slots, stride) = (1 << (geometry >> 4 & 0xf), 1 << (geometry & 0xf));
        let fits = (2..=32).contains(&slots) && stride >= CommandSlot::SIZE;
        require(fits && slots * stride <= PAGE, "the command queue does not fit its page")?;
        let page = pci.memory().buffer(PAGE, Paging::Contiguous)?;
        let address = page.bus_address(0).0.to_be_bytes();
        pci.write(init::QUEUE_ADDRESS_HIGH, &address[..4]);
        pci.write(init::QUEUE_ADDRESS_LOW, &address[4..]);
        wait_for_firmware(pci, Duration::from_secs(2))?;
        let chains = vec![Default::default(); slots];
        Ok(Self { page, stride, chains, token: 0, busy: 0, announced: 0, uses_events: false })
    }

    pub fn submit(&mut self, pci: &Pci, command: &Command, output_len: usize) -> Result<Ticket> {
        let opcode = command.header().opcode();
        // The last slot is kept for pages, so that they flow while the others wait for them.
        let last = self.chains.len() - 1;
        let mut slots = if opcode == Opcode::MANAGE_PAGES { last..last + 1 } else { 0..last };
        let slot = slots.find(|slot| self.busy & 1 << slot == 0);
        let slot = slot.ok_or(Error::Full("command queue"))?;
        self.token = self.token.wrapping_add(1).max(1);
        let (input, output) = &mut self.chains[slot];
        let descriptor = CommandSlot::default()
            .with_transport(PCI_TRANSPORT)
            .with_inlen(command.0.len() as u32)
            .with_in_ptr(input.prepare(pci, command.0.len(), &command.0[IN_SLOT..], self.token)?)
            .with_input(command.header().0)
            .with_outlen(output_len as u32)
            .with_out_ptr(output.prepare(pci, output_len, &[], self.token)?)
            .with_token(self.token)
            .with_device_owns(true);
        self.page.store(slot * self.stride, descriptor);
        self.busy |= 1 << slot;
        pci.write(init::COMMAND_DOORBELL, &(1u32 << slot).to_be_bytes());
        Ok(Ticket { slot, opcode, output_len })
    }

    /// Takes note of a command event.
    pub fn announce(&mut self, slots: u32) -> Result<()> {
        let awaited = if self.uses_events { self.busy & !self.announced } else { 0 };
        self.announced |= slots;
        require(slots & !awaited == 0, "a command event names a slot that awaits none")
    }

    /// The reply, once the command has ended.
    pub fn collect(&mut self, ticket: &Ticket) -> Result<Option<Vec<u8>>> {
        let &Ticket { slot, opcode, output_len } = ticket;
        let descriptor: CommandSlot = self.page.load(slot * self.stride);
        let ended = !descriptor.device_owns();
        let noticed = if self.uses_events { self.announced & 1 << slot != 0 } else { ended };
        if !noticed {
            return Ok(None);
        }
        require(ended, "a command event came before its slot was handed back")?;
        self.busy &= !(1 << slot);
        self.announced &= !(1 << slot);
        if descriptor.delivery() != DeliveryStatus::OK {
            return Err(Error::Delivery { opcode, status: descriptor.delivery() });
        }
        let reply = ReplyHeader(descriptor.output());
        if reply.status() != Status::OK {
            let (status, syndrome) = (reply.status(), reply.syndrome());
            return Err(Error::Command { opcode, status, syndrome });
        }
        let mut output = reply.0.to_vec();
        output.resize(output_len.max(IN_SLOT), 0);
        self.chains[slot].1.read(&mut output[IN_SLOT..]);
        Ok(Some(output))
    }
}

fn wait_for_firmware(pci: &Pci, limit: Duration) -> Result<()> {
    let deadline = pci.testbed().now() + limit;
    pci.testbed().step();
    while pci.read32(INITIALIZING) >> 31 != 0 {
        if pci.testbed().now() >= deadline {
            return Err(Error::Timeout("the firmware was ready"));
        }
        pci.testbed().run_for(Duration::from_millis(2))?;
    }
    Ok(())
}
