//! User contexts, and the memory that they register.

use cxemu_ifc::*;
use cxemu_qpc::{Buffer, limits};

use crate::Function;
use crate::contexts::Umem;
use crate::error::{CommandError, Result, require};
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
    let total = contexts.pages + list.len();
    require(8 * total <= limits::TRANSLATION_BYTES, CommandError::EXHAUSTED)?;
    let buffer = Buffer::new(list.as_flattened(), umem.log_page_size(), 0);
    let buffer = buffer.skip(umem.page_offset().into()).ok_or(CommandError::TOO_FEW_PAGES)?;
    let id = contexts.umems.insert(Umem { buffer, pages: list.len() })?;
    contexts.pages = total;
    Ok(CreateUmemOut::default().with_umem_id(id))
}

pub(super) fn destroy_umem(
    function: &mut Function,
    request: Request<DestroyUmemIn>,
) -> Result<ReplyHeader> {
    let contexts = &mut function.session.contexts;
    contexts.pages -= contexts.umems.remove(request.umem_id())?.pages;
    Ok(ReplyHeader::default())
}
