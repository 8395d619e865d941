//! Objects that are only a number: UAR pages and protection, XRC and transport domains.

use cxemu_ifc::*;

use crate::Function;
use crate::error::{CommandError, Result};
use crate::request::Request;

pub(super) fn alloc_uar(function: &mut Function, _: Request<CommandHeader>) -> Result<AllocUarOut> {
    let page = function.session.uars.insert(());
    let page = page.map_err(|_| CommandError::exhausted(Opcode::ALLOC_UAR))?;
    Ok(AllocUarOut::default().with_uar(page))
}

pub(super) fn dealloc_uar(
    function: &mut Function,
    request: Request<DeallocUarIn>,
) -> Result<ReplyHeader> {
    function.session.uars.remove(request.uar())?;
    Ok(ReplyHeader::default())
}

pub(super) fn alloc_pd(function: &mut Function, _: Request<CommandHeader>) -> Result<AllocPdOut> {
    Ok(AllocPdOut::default().with_pd(function.path.pds.insert(())?))
}

pub(super) fn dealloc_pd(
    function: &mut Function,
    request: Request<DeallocPdIn>,
) -> Result<ReplyHeader> {
    let removed = function.path.pds.remove(request.pd());
    removed.map_err(|error| CommandError::from(error).on_card(CommandError::IN_USE, 0xef_0c8a))?;
    Ok(ReplyHeader::default())
}

pub(super) fn alloc_xrcd(
    function: &mut Function,
    _: Request<CommandHeader>,
) -> Result<AllocXrcdOut> {
    Ok(AllocXrcdOut::default().with_xrcd(function.session.xrcds.insert(())?))
}

pub(super) fn dealloc_xrcd(
    function: &mut Function,
    request: Request<DeallocXrcdIn>,
) -> Result<ReplyHeader> {
    function.session.xrcds.remove(request.xrcd())?;
    Ok(ReplyHeader::default())
}

pub(super) fn alloc_transport_domain(
    function: &mut Function,
    _: Request<CommandHeader>,
) -> Result<AllocTransportDomainOut> {
    let domain = function.session.transport_domains.insert(())?;
    Ok(AllocTransportDomainOut::default().with_transport_domain(domain))
}

pub(super) fn dealloc_transport_domain(
    function: &mut Function,
    request: Request<DeallocTransportDomainIn>,
) -> Result<ReplyHeader> {
    function.session.transport_domains.remove(request.transport_domain())?;
    Ok(ReplyHeader::default())
}
