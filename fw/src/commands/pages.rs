//! Pages that the driver lends to the firmware. The model keeps their addresses and no data.

use az::SaturatingAs;
use cxemu_ifc::*;
use cxemu_pcie::DmaAddress;

use crate::Function;
use crate::error::{CommandError, Result, require};
use crate::function::Phase;
use crate::request::{Request, WithTail};

const TO_BOOT: usize = 8;
/// The pages that the firmware needs for `INIT_HCA`, and keeps until `TEARDOWN_HCA`.
pub(super) const TO_RUN: usize = 128;
/// 4 GiB.
const MOST: usize = 1 << 20;

pub(super) fn query(
    function: &mut Function,
    request: Request<QueryPagesIn>,
) -> Result<QueryPagesOut> {
    require(request.function_id() == 0, CommandError::NO_SUCH_PORT)?;
    let needed = match request.op_mod {
        0 => return Err(CommandError::UNKNOWN_OP_MOD),
        1 => TO_BOOT,
        _ => TO_RUN,
    };
    let lacking = needed.saturating_sub(function.session.pages.len());
    Ok(QueryPagesOut::default().with_num_pages(lacking.saturating_as::<u32>()))
}

pub(super) fn manage(
    function: &mut Function,
    request: Request<ManagePagesIn>,
) -> Result<WithTail<ManagePagesOut>> {
    const GIVE: u16 = 1;
    const TAKE: u16 = 2;
    require(request.function_id() == 0, CommandError::NO_SUCH_PORT)?;
    let count = request.input_num_entries() as usize;
    let returned = match request.op_mod {
        GIVE => give(function, count, request.tail).map(|()| Vec::new())?,
        TAKE => {
            take(function, count.min(request.output_len.saturating_sub(ManagePagesOut::SIZE) / 8))
        }
        // The driver reports that it has no pages to give.
        _ => Vec::new(),
    };
    let reply =
        ManagePagesOut::default().with_output_num_entries(returned.len().saturating_as::<u32>());
    Ok(WithTail(reply, returned.iter().flat_map(|page| page.0.to_be_bytes()).collect()))
}

fn give(function: &mut Function, count: usize, addresses: &[u8]) -> Result<()> {
    let held = &mut function.session.pages;
    let addresses = addresses.as_chunks().0.get(..count).ok_or(CommandError::SHORT_INPUT)?;
    require(held.len() + count <= MOST, CommandError::EXHAUSTED)?;
    let given: std::collections::BTreeSet<_> =
        addresses.iter().map(|address| DmaAddress(u64::from_be_bytes(*address))).collect();
    let aligned = given.iter().all(|page| page.0.is_multiple_of(4096));
    require(aligned && given.len() == count && given.is_disjoint(held), CommandError::BAD_PAGE)?;
    held.extend(given);
    Ok(())
}

fn take(function: &mut Function, most: usize) -> Vec<DmaAddress> {
    let session = &mut function.session;
    let kept = if session.phase == Phase::Initialised { TO_RUN } else { 0 };
    let count = most.min(session.pages.len().saturating_sub(kept));
    std::iter::from_fn(|| session.pages.pop_last()).take(count).collect()
}
