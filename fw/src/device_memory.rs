//! Memory on the card, which software reaches through BAR0 and queues through keys.

use std::collections::BTreeMap;
use std::ops::Range;

use cxemu_ifc::*;
use cxemu_pcie::GuestMemory;
use cxemu_qpc::OWN_BAR;

use crate::Function;
use crate::error::{CommandError, Result, require};
use crate::identity::BAR0_SIZE;
use crate::request::Request;

/// As much as a real card has.
const SIZE: u32 = 128 << 10;
const LOG_UNIT: u8 = 6;
/// In units. Every allocation starts a page.
const LOG_MAX_ALIGNMENT: u8 = 12 - LOG_UNIT;
/// Its place in BAR0.
pub(crate) const PLACE: Range<u64> = BAR0_SIZE - SIZE as u64..BAR0_SIZE;

#[derive(Default)]
pub(crate) struct DeviceMemory {
    /// At its place behind `OWN_BAR`, from the first allocation on.
    pub bytes: GuestMemory,
    /// The end of each allocation, by its start.
    pub allocations: BTreeMap<u64, u64>,
}

impl DeviceMemory {
    /// Whether one allocation holds these bytes of BAR0.
    pub fn holds(&self, start: u64, len: u64) -> bool {
        let allocation = self.allocations.range(..=start).next_back();
        allocation.is_some_and(|(_, end)| start.saturating_add(len) <= *end)
    }
}

pub(crate) fn capabilities() -> DeviceMemCap {
    DeviceMemCap::default()
        .with_memic(true)
        .with_log_min_memic_alloc_size(LOG_UNIT)
        .with_log_max_memic_addr_alignment(LOG_MAX_ALIGNMENT)
        .with_memic_bar_start_addr(PLACE.start)
        .with_memic_bar_size(SIZE)
        .with_max_memic_size(SIZE)
}

/// The driver names whole pages that it knows to be free, and gets their start.
pub(crate) fn alloc(
    function: &mut Function,
    request: Request<AllocMemicIn>,
) -> Result<AllocMemicOut> {
    let (start, len) = (request.range_start_addr(), u64::from(request.memic_size()));
    let fits = PLACE.contains(&start)
        && (1..=PLACE.end - start).contains(&len)
        && len <= request.range_size().into();
    let aligned =
        start.is_multiple_of(UAR_SIZE) && request.log_memic_addr_alignment() <= LOG_MAX_ALIGNMENT;
    require(fits && aligned, CommandError::OUT_OF_RANGE)?;
    let memory = &mut function.session.device_memory;
    let before = memory.allocations.range(..start + len).next_back();
    require(before.is_none_or(|(_, end)| *end <= start), CommandError::TAKEN)?;
    if memory.bytes.is_empty() {
        let bytes = GuestMemory::anonymous(OWN_BAR + PLACE.start, SIZE as usize);
        memory.bytes = bytes.or(Err(CommandError::EXHAUSTED))?;
    }
    // Nothing of an earlier owner remains.
    let zeros = vec![0; request.memic_size() as usize];
    memory.bytes.write(OWN_BAR + start, &zeros).or(Err(CommandError::OUT_OF_RANGE))?;
    memory.allocations.insert(start, start + len);
    function.path.awaits_doorbells = true;
    function.set_memory(function.guest_memory.clone());
    Ok(AllocMemicOut::default().with_memic_start_addr(start))
}

pub(crate) fn dealloc(
    function: &mut Function,
    request: Request<DeallocMemicIn>,
) -> Result<ReplyHeader> {
    let allocations = &mut function.session.device_memory.allocations;
    allocations.remove(&request.memic_start_addr()).ok_or(CommandError::NO_SUCH_OBJECT)?;
    function.path.awaits_doorbells = !allocations.is_empty();
    Ok(ReplyHeader::default())
}
