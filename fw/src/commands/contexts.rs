//! User contexts, and the memory that they register.

use cxemu_ifc::*;
use cxemu_qpc::Buffer;

use crate::Function;
use crate::contexts::Umem;
use crate::error::{CommandError, Result};
use crate::request::Request;

pub(super) fn create(function: &mut Function, _: Request<CreateUctxIn>) -> Result<CreateUctxOut> {
    Ok(CreateUctxOut::default().with_uctx(function.session.contexts.contexts.insert(())?))
}

pub(super) fn destroy(
    function: &mut Function,
    request: Request<DestroyUctxIn>,
) -> Result<ReplyHeader> {
    function.session.contexts.contexts.remove(request.uctx())?;
    Ok(ReplyHeader::default())
}

pub(super) fn create_umem(
    function: &mut Function,
    request: Request<CreateUmemIn>,
) -> Result<CreateUmemOut> {
    let (contexts, umem) = (&mut function.session.contexts, request.umem());
    let pages = usize::try_from(umem.num_of_mtt()).ok();
    let list = pages.and_then(|pages| request.tail.as_chunks::<8>().0.get(..pages));
    let list = list.ok_or(CommandError::SHORT_INPUT)?;
    let share = contexts.allowance.share_for(list).or(Err(CommandError::EXHAUSTED))?;
    let buffer = Buffer::new(list.as_flattened(), umem.log_page_size(), 0);
    let buffer = buffer.skip(umem.page_offset().into()).ok_or(CommandError::TOO_FEW_PAGES)?;
    let id = contexts.umems.insert(Umem { buffer, pages: list.len(), _share: share })?;
    Ok(CreateUmemOut::default().with_umem_id(id))
}

pub(super) fn destroy_umem(
    function: &mut Function,
    request: Request<DestroyUmemIn>,
) -> Result<ReplyHeader> {
    function.session.contexts.umems.remove(request.umem_id())?;
    Ok(ReplyHeader::default())
}
