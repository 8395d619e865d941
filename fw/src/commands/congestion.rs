//! The parameters of DCQCN, which the driver shows in debugfs as `cc_params`.

use std::ops::RangeBounds;
use std::time::Duration;

use cxemu_ifc::{
    CongControlRRoceEcnNp, CongControlRRoceEcnRp, Layout, ModifyCongParamsIn, QueryCongParamsIn,
    QueryCongParamsOut, ReplyHeader,
};
use cxemu_qpc::congestion::Parameters;

use crate::error::{CommandError, Result, require};
use crate::request::Request;
use crate::{Caller, Function};

/// The sender's side.
const REACTION_POINT: u8 = 1;
/// The receiver's side.
const NOTIFICATION_POINT: u8 = 2;
/// The longest period of a timer, in microseconds.
const MAX_PERIOD: u32 = 131_071;

pub(super) fn query(
    function: &mut Function,
    request: Request<QueryCongParamsIn>,
) -> Result<QueryCongParamsOut> {
    let parameters = &function.path.congestion;
    let block = match request.cong_protocol() {
        REACTION_POINT => reaction_point(parameters).0,
        NOTIFICATION_POINT => notification_point(parameters).0,
        _ => return Err(CommandError::UNSUPPORTED),
    };
    Ok(QueryCongParamsOut::default().with_congestion_parameters(block))
}

/// Changes every selected field, or none of them.
pub(super) fn modify(
    function: &mut Caller,
    request: Request<ModifyCongParamsIn>,
) -> Result<ReplyHeader> {
    let set_field: fn(&mut Parameters, u32, &[u8]) -> Result<()> = match request.cong_protocol() {
        REACTION_POINT => set_reaction_field,
        NOTIFICATION_POINT => set_notification_field,
        _ => return Err(CommandError::UNSUPPORTED),
    };
    let mut parameters = function.path.congestion.clone();
    for bit in (0..u32::BITS).filter(|bit| request.field_select() >> bit & 1 != 0) {
        set_field(&mut parameters, bit, &request.congestion_parameters())?;
    }
    function.path.congestion = parameters;
    function.card.share_congestion_parameters();
    Ok(ReplyHeader::default())
}

fn reaction_point(from: &Parameters) -> CongControlRRoceEcnRp {
    CongControlRRoceEcnRp::default()
        .with_clamp_tgt_rate(from.clamp_target)
        .with_clamp_tgt_rate_after_time_inc(from.clamp_target_after_time_increase)
        .with_rpg_time_reset(in_micros(from.time_reset))
        .with_rpg_byte_reset(from.byte_reset)
        .with_rpg_threshold(from.threshold)
        .with_rpg_max_rate(from.max_rate_mbps)
        .with_rpg_ai_rate(from.additive_increase_mbps)
        .with_rpg_hai_rate(from.hyper_increase_mbps)
        .with_rpg_min_dec_fac(from.min_decrease_percent)
        .with_rpg_min_rate(from.min_rate_mbps)
        .with_rate_to_set_on_first_cnp(from.first_rate_mbps)
        .with_dce_tcp_g(from.alpha_gain)
        .with_dce_tcp_rtt(in_micros(from.alpha_period))
        .with_rate_reduce_monitor_period(in_micros(from.reduce_period))
        .with_initial_alpha_value(from.initial_alpha)
        .with_rpg_gd(from.alpha_shift)
}

/// Sets the field that `bit` of `field_select` stands for.
fn set_reaction_field(to: &mut Parameters, bit: u32, block: &[u8]) -> Result<()> {
    let new = CongControlRRoceEcnRp::from_prefix(block);
    let line_rate = to.line_rate_mbps;
    match bit {
        1 => to.clamp_target = new.clamp_tgt_rate(),
        2 => to.clamp_target_after_time_increase = new.clamp_tgt_rate_after_time_inc(),
        3 => to.time_reset = micros(within(new.rpg_time_reset(), 1..=MAX_PERIOD)?),
        4 => to.byte_reset = within(new.rpg_byte_reset(), ..=32_767)?,
        5 => to.threshold = within(new.rpg_threshold(), ..=31)?,
        6 => to.max_rate_mbps = new.rpg_max_rate(),
        7 => to.additive_increase_mbps = new.rpg_ai_rate(),
        8 => to.hyper_increase_mbps = new.rpg_hai_rate(),
        9 => to.min_decrease_percent = within(new.rpg_min_dec_fac(), ..=100)?,
        10 => to.min_rate_mbps = within(new.rpg_min_rate(), 1..=line_rate)?,
        11 => to.first_rate_mbps = within(new.rate_to_set_on_first_cnp(), ..=line_rate)?,
        12 => to.alpha_gain = within(new.dce_tcp_g(), ..=1023)?,
        13 => to.alpha_period = micros(within(new.dce_tcp_rtt(), 1..=MAX_PERIOD)?),
        14 => to.reduce_period = micros(within(new.rate_reduce_monitor_period(), 1..)?),
        15 => to.initial_alpha = within(new.initial_alpha_value(), 1..=1023)?,
        16 => to.alpha_shift = within(new.rpg_gd(), 10..=11)?,
        _ => return Err(CommandError::UNSUPPORTED),
    }
    Ok(())
}

fn notification_point(from: &Parameters) -> CongControlRRoceEcnNp {
    CongControlRRoceEcnNp::default()
        .with_min_time_between_cnps(in_micros(from.min_time_between_cnps))
        .with_cnp_dscp(from.cnp_dscp)
        .with_cnp_prio_mode(from.cnp_follows_priority)
        .with_cnp_802p_prio(from.cnp_priority)
}

fn set_notification_field(to: &mut Parameters, bit: u32, block: &[u8]) -> Result<()> {
    let new = CongControlRRoceEcnNp::from_prefix(block);
    match bit {
        2 => to.min_time_between_cnps = micros(new.min_time_between_cnps()),
        3 => to.cnp_dscp = new.cnp_dscp(),
        4 => {
            (to.cnp_follows_priority, to.cnp_priority) = (new.cnp_prio_mode(), new.cnp_802p_prio())
        }
        _ => return Err(CommandError::UNSUPPORTED),
    }
    Ok(())
}

fn within(value: u32, range: impl RangeBounds<u32>) -> Result<u32> {
    require(range.contains(&value), CommandError::OUT_OF_RANGE).map(|()| value)
}

fn micros(count: u32) -> Duration {
    Duration::from_micros(count.into())
}

fn in_micros(span: Duration) -> u32 {
    span.as_micros().try_into().unwrap_or(u32::MAX)
}
