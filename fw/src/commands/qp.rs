//! Queue pairs.

use cxemu_ifc::*;
use cxemu_qpc::{Buffer, Qp, QueueKind, ReceiveQueue, SendQueue, Transition, TransitionError};

use super::queues::with_qp;
use super::rings;
use crate::Function;
use crate::error::{CommandError, Result, require};
use crate::references::Reference;
use crate::request::Request;

/// Whether the QP takes receive WQEs from one SRQ. Under XRC, each request names its own,
/// and a DC initiator receives nothing.
fn has_srq(context: &Qpc) -> bool {
    context.rq_type() == RqType::SHARED
        && !matches!(context.st(), ServiceType::XRC | ServiceType::DCI)
}

fn references(context: &Qpc) -> Vec<Reference> {
    let receives = context.rq_type() == RqType::OWN || has_srq(context);
    let named = [
        (context.st() != ServiceType::UMR).then(|| Reference::Pd(context.pd())),
        (!context.no_sq()).then(|| Reference::Cq(context.cqn_snd())),
        receives.then(|| Reference::Cq(context.cqn_rcv())),
        has_srq(context).then(|| Reference::Srq(context.srqn_rmpn_xrqn())),
        (context.st() == ServiceType::XRC).then(|| Reference::Xrcd(context.xrcd())),
    ];
    named.into_iter().flatten().collect()
}

/// A QP's buffer holds its receive ring, if it has one, and then its send ring.
fn queues(
    function: &mut Function,
    request: &Request<CreateQpIn>,
) -> Result<(Option<SendQueue>, ReceiveQueue)> {
    let (contexts, context) = (&mut function.session.contexts, &request.qpc());
    let umem = request.wq_umem_valid().then(|| (request.wq_umem_id(), request.wq_umem_offset()));
    let listed = Buffer::new(request.tail, context.log_page_size(), context.page_offset());
    let mut buffer = contexts.buffer(umem, listed)?;
    let records = contexts
        .record(context.dbr_umem_valid().then(|| context.dbr_umem_id()), context.dbr_addr())?;
    let rq = match context.rq_type() {
        RqType::OWN => {
            let (log_size, log_stride) = (context.log_rq_size(), 4 + context.log_rq_stride());
            ReceiveQueue::Own(rings::receive(function, &mut buffer, log_size, log_stride, records)?)
        }
        _ if has_srq(context) => ReceiveQueue::Shared(context.srqn_rmpn_xrqn()),
        RqType::SHARED | RqType::NONE => ReceiveQueue::None,
        _ => return Err(CommandError::UNSUPPORTED),
    };
    let sq = (!context.no_sq())
        .then(|| rings::send(function, &mut buffer, context.log_sq_size(), records));
    Ok((sq.transpose()?, rq))
}

pub(super) fn create(function: &mut Function, request: Request<CreateQpIn>) -> Result<CreateQpOut> {
    let context = request.qpc();
    let known = context.st().name().is_some() && context.st() != ServiceType::DCT;
    require(known, CommandError::new(Status::BAD_PARAMETER, 0x48_b5c0))?;
    let is_gsi = context.st() == ServiceType::GSI;
    let ports = 1 + usize::from(function.path.second_port.is_some());
    require(!is_gsi || function.path.addresses.gsi.len() < ports, CommandError::IN_USE)?;
    if !context.no_sq() {
        function.check_uar(context.uar_page())?;
    }
    let (sq, rq) = queues(function, &request)?;
    let qpn = function.referring_to(&references(&context), |function| {
        let created = function
            .path
            .queues
            .insert_with(|qpn| QueueKind::Qp(Qp::new(qpn, context, sq, rq)).into());
        created.map_err(|_| CommandError::exhausted(Opcode::CREATE_QP))
    })?;
    if is_gsi {
        function.path.addresses.gsi.push(qpn);
    }
    Ok(CreateQpOut::default().with_qpn(qpn))
}

fn modify(
    function: &mut Function,
    request: &Request<Rst2initQpIn>,
    transition: Transition,
) -> Result<ReplyHeader> {
    let options = QpOptions::from_bits_truncate(request.opt_param_mask());
    let modified = with_qp(function, request.qpn(), |qp, path| {
        qp.modify(path, request.uid, transition, options, &request.qpc())
    });
    modified?.map_err(|error| match error {
        TransitionError::WrongState => CommandError::WRONG_QP_STATE,
        TransitionError::BadPort => CommandError::NO_SUCH_PORT,
        TransitionError::BadMtu | TransitionError::TooManyReads => CommandError::OUT_OF_RANGE,
        TransitionError::NoSuchGid => CommandError::NO_SUCH_GID,
        TransitionError::NoSuchCounterSet => CommandError::BAD_REFERENCE,
    })?;
    Ok(ReplyHeader::default())
}

macro_rules! transitions {
    ($($handler:ident => $transition:ident,)*) => {$(
        pub(super) fn $handler(
            function: &mut Function,
            request: Request<Rst2initQpIn>,
        ) -> Result<ReplyHeader> {
            modify(function, &request, Transition::$transition)
        }
    )*};
}

transitions! {
    reset_to_init => ResetToInit,
    init_to_init => InitToInit,
    init_to_rtr => InitToRtr,
    rtr_to_rts => RtrToRts,
    rts_to_rts => RtsToRts,
    sq_error_to_rts => SqErrorToRts,
}

pub(super) fn to_error(function: &mut Function, request: Request<Qp2errIn>) -> Result<ReplyHeader> {
    with_qp(function, request.qpn(), Qp::stop)?;
    Ok(ReplyHeader::default())
}

pub(super) fn to_reset(function: &mut Function, request: Request<Qp2rstIn>) -> Result<ReplyHeader> {
    with_qp(function, request.qpn(), |qp, _| qp.reset())
        .map_err(|error| error.on_card(CommandError::NO_SUCH_OBJECT, 0x7e_a02d))?;
    Ok(ReplyHeader::default())
}

pub(super) fn query(function: &mut Function, request: Request<QueryQpIn>) -> Result<QueryQpOut> {
    with_qp(function, request.qpn(), |qp, _| {
        let reply = QueryQpOut::default().with_qpc(qp.query());
        if request.qpc_ext() { reply.with_error_syndrome(qp.error_syndrome()) } else { reply }
    })
}

pub(super) fn destroy(
    function: &mut Function,
    request: Request<DestroyQpIn>,
) -> Result<ReplyHeader> {
    let qpn = request.qpn();
    let context = with_qp(function, qpn, |qp, _| qp.query())
        .map_err(|error| error.on_card(CommandError::NO_SUCH_OBJECT, 0x25_b161))?;
    function.path.remove_queue(qpn)?;
    function.path.addresses.gsi.retain(|gsi| *gsi != qpn);
    function.release(&references(&context));
    Ok(ReplyHeader::default())
}

/// The token of a page fault is the number of the QP or DC target that had it.
pub(super) fn resume(
    function: &mut Function,
    request: Request<PageFaultResumeIn>,
) -> Result<ReplyHeader> {
    let fault = request.fault();
    // The driver may answer after the queue has gone.
    function.path.with_queue(Qpn(fault.fault_token()), |queue, _| match queue {
        QueueKind::Qp(qp) => qp.resume(fault.page_fault_type(), fault.error()),
        QueueKind::Dct(dct) => dct.resume(fault.page_fault_type(), fault.error()),
        QueueKind::Sq(_) | QueueKind::Rq(_) => {}
    });
    Ok(ReplyHeader::default())
}
