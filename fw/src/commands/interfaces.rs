//! Transport interfaces, and the tables of receive queues behind them.

use cxemu_ifc::*;
use cxemu_qpc::{Rqt, limits};

use crate::Function;
use crate::error::{CommandError, Result, require};
use crate::references::Reference;
use crate::request::Request;

pub(super) fn create_tis(
    function: &mut Function,
    request: Request<CreateTisIn>,
) -> Result<CreateTisOut> {
    let (context, domain) =
        (request.ctx(), Reference::TransportDomain(request.ctx().transport_domain()));
    let tisn =
        function.referring_to(&[domain], |function| Ok(function.path.tises.insert(context)?))?;
    Ok(CreateTisOut::default().with_tisn(tisn))
}

pub(super) fn modify_tis(
    function: &mut Function,
    request: Request<ModifyTisIn>,
) -> Result<ReplyHeader> {
    let tis = function.path.tises.get_mut(request.tisn()).ok_or(CommandError::NO_SUCH_OBJECT)?;
    let others = request.bitmask().with_prio(false).with_lag_tx_port_affinity(false);
    require(others == Default::default(), CommandError::UNSUPPORTED)?;
    if request.bitmask().lag_tx_port_affinity() {
        tis.set_lag_tx_port_affinity(request.ctx().lag_tx_port_affinity());
    }
    if request.bitmask().prio() {
        tis.set_prio(request.ctx().prio());
    }
    Ok(ReplyHeader::default())
}

pub(super) fn destroy_tis(
    function: &mut Function,
    request: Request<DestroyTisIn>,
) -> Result<ReplyHeader> {
    let context = function.path.tises.remove(request.tisn())?;
    function.release(&[Reference::TransportDomain(context.transport_domain())]);
    Ok(ReplyHeader::default())
}

fn check_tir(context: &Tirc) -> Result<()> {
    const LRO_OF_IPV4_AND_IPV6: u8 = 0b11;
    let known = context.disp_type() <= 1
        && context.rx_hash_fn() <= 2
        && context.packet_merge_mask() <= LRO_OF_IPV4_AND_IPV6;
    require(known, CommandError::UNSUPPORTED)
}

fn tir_references(context: &Tirc) -> Vec<Reference> {
    let target = match context.disp_type() {
        0 => Reference::Rq(context.inline_rqn()),
        _ => Reference::Rqt(context.indirect_table()),
    };
    // Programs that make a TIR through DEVX may name no domain.
    let domain = Some(context.transport_domain()).filter(|domain| domain.0 != 0);
    [target].into_iter().chain(domain.map(Reference::TransportDomain)).collect()
}

pub(super) fn create_tir(
    function: &mut Function,
    request: Request<CreateTirIn>,
) -> Result<CreateTirOut> {
    let context = request.ctx();
    check_tir(&context)?;
    let tirn = function.referring_to(&tir_references(&context), |function| {
        Ok(function.path.tirs.insert(context)?)
    })?;
    Ok(CreateTirOut::default().with_tirn(tirn))
}

pub(super) fn modify_tir(
    function: &mut Function,
    request: Request<ModifyTirIn>,
) -> Result<ReplyHeader> {
    let tir = function.path.tirs.get_mut(request.tirn()).ok_or(CommandError::NO_SUCH_OBJECT)?;
    let (selected, given) = (request.bitmask(), request.ctx());
    check_tir(&given)?;
    if selected.packet_merge() {
        tir.set_packet_merge_mask(given.packet_merge_mask());
        tir.set_lro_max_ip_payload_size(given.lro_max_ip_payload_size());
        tir.set_lro_timeout_period_usecs(given.lro_timeout_period_usecs());
    }
    if selected.self_lb_en() {
        tir.set_self_lb_block(given.self_lb_block());
    }
    if selected.hash() {
        tir.set_rx_hash_fn(given.rx_hash_fn());
        tir.set_rx_hash_symmetric(given.rx_hash_symmetric());
        tir.set_rx_hash_toeplitz_key(given.rx_hash_toeplitz_key());
        tir.set_rx_hash_field_selector_outer(given.rx_hash_field_selector_outer());
    }
    Ok(ReplyHeader::default())
}

pub(super) fn destroy_tir(
    function: &mut Function,
    request: Request<DestroyTirIn>,
) -> Result<ReplyHeader> {
    require(!function.path.steering.uses_tir(request.tirn()), CommandError::IN_USE)?;
    let context = function.path.tirs.remove(request.tirn())?;
    function.release(&tir_references(&context));
    Ok(ReplyHeader::default())
}

fn listed_queues(context: &Rqtc, capacity: u16, list: &[u8]) -> Result<Vec<Qpn>> {
    require(context.rqt_actual_size() <= capacity, CommandError::OUT_OF_RANGE)?;
    let entries = list.as_chunks().0.get(..context.rqt_actual_size().into());
    Ok(entries
        .ok_or(CommandError::SHORT_INPUT)?
        .iter()
        .map(|entry| RqNum(*entry).rq_num())
        .collect())
}

fn rqt_references(queues: &[Qpn]) -> Vec<Reference> {
    queues.iter().copied().map(Reference::Rq).collect()
}

pub(super) fn create_rqt(
    function: &mut Function,
    request: Request<CreateRqtIn>,
) -> Result<CreateRqtOut> {
    let capacity = request.rqt_context().rqt_max_size();
    require(capacity <= 1 << limits::LOG_RQT_ENTRIES, CommandError::OUT_OF_RANGE)?;
    let queues = listed_queues(&request.rqt_context(), capacity, request.tail)?;
    let rqtn = function.referring_to(&rqt_references(&queues), |function| {
        Ok(function.path.rqts.insert(Rqt { capacity, queues })?)
    })?;
    Ok(CreateRqtOut::default().with_rqtn(rqtn))
}

pub(super) fn modify_rqt(
    function: &mut Function,
    request: Request<ModifyRqtIn>,
) -> Result<ReplyHeader> {
    let rqtn = request.rqtn();
    let capacity = function.path.rqts.get(rqtn).ok_or(CommandError::NO_SUCH_OBJECT)?.capacity;
    if request.bitmask().rqn_list() {
        let queues = listed_queues(&request.ctx(), capacity, request.tail)?;
        let old = function.referring_to(&rqt_references(&queues), |function| {
            let rqt = function.path.rqts.get_mut(rqtn).ok_or(CommandError::NO_SUCH_OBJECT)?;
            Ok(std::mem::replace(&mut rqt.queues, queues))
        })?;
        function.release(&rqt_references(&old));
    }
    Ok(ReplyHeader::default())
}

pub(super) fn destroy_rqt(
    function: &mut Function,
    request: Request<DestroyRqtIn>,
) -> Result<ReplyHeader> {
    let rqt = function.path.rqts.remove(request.rqtn())?;
    function.release(&rqt_references(&rqt.queues));
    Ok(ReplyHeader::default())
}
