//! Completion queues.

use cxemu_ifc::*;
use cxemu_qpc::{Allowance, Buffer, Cq, Ring, limits};

use crate::Function;
use crate::error::{CommandError, Result, require};
use crate::references::Reference;
use crate::request::Request;

fn ring(context: &Cqc, mut buffer: Buffer, allowance: &Allowance) -> Result<Ring> {
    require(context.log_cq_size() <= limits::LOG_CQ_ENTRIES, CommandError::OUT_OF_RANGE)?;
    // Entries have 64 bytes, or 128 with or without padding. Compression has its basic layout.
    require(
        context.cqe_sz() <= 2 && context.cqe_compression_layout() == 0,
        CommandError::UNSUPPORTED,
    )?;
    let log_stride = 6 + context.cqe_sz().min(1);
    Ok(buffer.take_ring(context.log_cq_size(), log_stride, allowance)?)
}

fn listed(context: &Cqc, pages: &[u8]) -> Buffer {
    Buffer::new(pages, context.log_page_size(), context.page_offset())
}

fn references(context: &Cqc) -> [Reference; 1] {
    [Reference::Eq(context.c_eqn_or_apu_element())]
}

pub(super) fn create(function: &mut Function, request: Request<CreateCqIn>) -> Result<CreateCqOut> {
    let context = request.cq_context();
    function.check_uar(context.uar_page())?;
    let contexts = &mut function.session.contexts;
    let umem = request.cq_umem_valid().then(|| (request.cq_umem_id(), request.cq_umem_offset()));
    let buffer = contexts.buffer(umem, listed(&context, request.tail))?;
    let record = contexts
        .record(context.dbr_umem_valid().then(|| context.dbr_umem_id()), context.dbr_addr())?;
    let cq =
        Cq::new(context.with_dbr_addr(record), ring(&context, buffer, &function.path.ring_pages)?);
    let cqn = function
        .referring_to(&references(&context), |function| Ok(function.path.cqs.insert(cq)?))?;
    Ok(CreateCqOut::default().with_cqn(cqn))
}

pub(super) fn modify(function: &mut Function, request: Request<ModifyCqIn>) -> Result<ReplyHeader> {
    const RESIZE: u16 = 1;
    const PERIOD: u32 = 1 << 0;
    const COUNT: u32 = 1 << 1;
    const PERIOD_MODE: u32 = 1 << 4;
    let (path, context) = (&mut function.path, request.cq_context());
    let cq = path.cqs.get_mut(request.cqn());
    let cq = cq.ok_or(CommandError::new(Status::BAD_RESOURCE_STATE, 0x1d_7771))?;
    if request.op_mod == RESIZE {
        require(!request.cq_umem_valid(), CommandError::UNSUPPORTED)?;
        let ring = ring(&context, listed(&context, request.tail), &path.ring_pages)?;
        cq.resize(&path.memory, context, ring).map_err(|_| CommandError::CQ_TOO_SMALL)?;
    } else {
        let selected = request.modify_field_select_resize_field_select();
        require(selected & !(PERIOD | COUNT | PERIOD_MODE) == 0, CommandError::UNSUPPORTED)?;
        // The other mode, in which each completion starts the period again, is not advertised.
        require(
            selected & PERIOD_MODE == 0 || context.cq_period_mode() == 0,
            CommandError::UNSUPPORTED,
        )?;
        let period = (selected & PERIOD != 0).then(|| context.cq_period());
        cq.moderate(period, (selected & COUNT != 0).then(|| context.cq_max_count()));
    }
    Ok(ReplyHeader::default())
}

pub(super) fn query(function: &mut Function, request: Request<QueryCqIn>) -> Result<QueryCqOut> {
    let cq = function.path.cqs.get(request.cqn()).ok_or(CommandError::NO_SUCH_OBJECT)?;
    Ok(QueryCqOut::default().with_cq_context(cq.query()))
}

pub(super) fn destroy(
    function: &mut Function,
    request: Request<DestroyCqIn>,
) -> Result<ReplyHeader> {
    let removed = function.path.cqs.remove(request.cqn());
    let cq = removed.map_err(|error| {
        CommandError::from(error).on_card(CommandError::NO_SUCH_OBJECT, 0x18_70ad)
    })?;
    function.release(&references(&cq.query()));
    Ok(ReplyHeader::default())
}
