//! Memory keys.

use az::SaturatingAs;
use cxemu_ifc::*;
use cxemu_pcie::DmaAddress;
use cxemu_qpc::{limits, present_page};

use crate::Function;
use crate::error::{CommandError, Result, require};
use crate::references::Reference;
use crate::request::{Request, WithTail};

const LIMIT_REACHED: CommandError = CommandError::exhausted(Opcode::CREATE_MKEY);

/// The translations in a command. Its pages are all there, unless it says that their flags tell.
fn listed(request: &Request<CreateMkeyIn>) -> Result<Vec<u8>> {
    let context = request.memory_key_mkey_entry();
    let (mode, capacity) = (context.access_mode_1_0(), context.translations_octword_size());
    let given = request.translations_octword_actual_size();
    let in_range =
        given <= capacity && (mode != AccessMode::KLM || capacity <= 1 << limits::LOG_KLMS);
    require(in_range, CommandError::OUT_OF_RANGE)?;
    let entries =
        request.tail.get(..given as usize * SEGMENT_SIZE).ok_or(CommandError::SHORT_INPUT)?;
    if mode != AccessMode::MTT || request.pg_access() {
        return Ok(entries.to_vec());
    }
    let pages = entries.as_chunks().0.iter().map(|entry| DmaAddress(u64::from_be_bytes(*entry)));
    Ok(pages.flat_map(present_page).collect())
}

/// The context and the pages of a key to registered memory.
fn from_umem(function: &mut Function, request: &CreateMkeyIn) -> Result<(Mkc, Vec<u8>)> {
    const LOG_PAGE: u8 = 12;
    let context = request.memory_key_mkey_entry();
    let buffer =
        function.session.contexts.borrow(request.mkey_umem_id(), request.mkey_umem_offset())?;
    let in_page = |address: u64| address & ((1 << LOG_PAGE) - 1);
    let skipped = in_page(context.start_addr());
    let agrees = buffer.address(0).is_some_and(|first| in_page(first.0) == skipped);
    require(agrees && !context.length64(), CommandError::UNSUPPORTED)?;
    let pages = skipped.saturating_add(context.len()).div_ceil(1 << LOG_PAGE);
    require(pages <= limits::TRANSLATION_BYTES as u64 / 8, LIMIT_REACHED)?;
    let mut entries = Vec::new();
    for page in 0..pages {
        let start = buffer.address((page << LOG_PAGE).saturating_sub(skipped));
        let DmaAddress(start) = start.ok_or(CommandError::TOO_FEW_PAGES)?;
        entries.extend(present_page(DmaAddress(start - in_page(start))));
    }
    let octowords = pages.div_ceil(2).saturating_as();
    Ok((context.with_log_page_size(LOG_PAGE).with_translations_octword_size(octowords), entries))
}

pub(super) fn create(
    function: &mut Function,
    request: Request<CreateMkeyIn>,
) -> Result<CreateMkeyOut> {
    let context = request.memory_key_mkey_entry();
    // A key with signatures has `bsf_en`.
    require(!context.bsf_en(), CommandError::UNSUPPORTED)?;
    let (context, translations) = match (context.access_mode_4_2(), context.access_mode_1_0()) {
        (0, AccessMode::MTT) if request.mkey_umem_valid() => from_umem(function, &request)?,
        (0, _) => (context, listed(&request)?),
        (1, AccessMode::MTT) => {
            let allocated =
                function.session.device_memory.holds(context.start_addr(), context.len());
            require(
                allocated && !context.umr_en() && !context.length64(),
                CommandError::BAD_REFERENCE,
            )?;
            (context, Vec::new())
        }
        _ => return Err(CommandError::UNSUPPORTED),
    };
    function.referring_to(&[Reference::Pd(context.pd())], |function| {
        let keys = &mut function.path.keys;
        let index = keys.create(context).map_err(|_| LIMIT_REACHED)?;
        if keys.load(index, 0, &translations).is_err() {
            keys.destroy(index)?;
            return Err(LIMIT_REACHED);
        }
        Ok(CreateMkeyOut::default().with_mkey_index(index))
    })
}

pub(super) fn query(
    function: &mut Function,
    request: Request<QueryMkeyIn>,
) -> Result<WithTail<QueryMkeyOut>> {
    let key =
        function.path.keys.table().get(request.mkey_index()).ok_or(CommandError::NO_SUCH_OBJECT)?;
    // The driver follows an indirect key's entries when it handles a page fault.
    let mut entries = key.translations.iter().copied().take(request.output_len);
    let mut entry = || std::array::from_fn(|_| entries.next().unwrap_or(0));
    let reply = QueryMkeyOut::default()
        .with_memory_key_mkey_entry(key.context)
        .with_bsf0_klm0_pas_mtt0_1(entry())
        .with_bsf1_klm1_pas_mtt2_3(entry());
    Ok(WithTail(reply, entries.collect()))
}

pub(super) fn destroy(
    function: &mut Function,
    request: Request<DestroyMkeyIn>,
) -> Result<ReplyHeader> {
    let context = function.path.keys.destroy(request.mkey_index())?;
    function.release(&[Reference::Pd(context.pd())]);
    Ok(ReplyHeader::default())
}

pub(super) fn query_special(
    _: &mut Function,
    _: Request<CommandHeader>,
) -> Result<QuerySpecialContextsOut> {
    Ok(QuerySpecialContextsOut::default().with_null_mkey(MemoryKey::NULL))
}
