//! The port's state, MTU, speed and flow control.

use cxemu_ifc::*;

use super::Access;
use crate::Function;
use crate::error::{CommandError, Result, require};

/// The longest frame, FCS included, that a real card's port takes.
pub(crate) const MAX_MTU: u16 = 10_000;
const MIN_MTU: u16 = 64;

/// The card's link modes: the rate in Mb/s, and the bit in the extended protocol masks.
const MODES: [(u32, u8); 7] =
    [(1000, 1), (10_000, 4), (25_000, 6), (40_000, 5), (50_000, 8), (100_000, 10), (200_000, 12)];

/// How long the card may pause its partner before it counts a storm. It never pauses at all.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StallLimits {
    minor_ms: u16,
    critical_ms: u16,
}

/// Port 0 means the function's own.
pub(super) fn check_port(local_port: u8) -> Result<()> {
    require(local_port <= 1, CommandError::NO_SUCH_PORT)
}

pub(super) fn capabilities(_: &mut Function, access: Access<PcamReg>) -> Result<PcamReg> {
    require(!access.write, CommandError::READ_ONLY)?;
    require(
        access.feature_group() == 0 && access.access_reg_group() == 0,
        CommandError::UNSUPPORTED,
    )?;
    let features = PcamEnhancedFeatures::default()
        .with_ptys_extended_ethernet(true)
        .with_pfcc_mask(true)
        .with_ppcnt_statistical_group(true)
        .with_ppcnt_recovery_counters(true)
        .with_per_lane_error_counters(true)
        .with_rx_buffer_fullness_counters(true)
        .with_rx_icrc_encapsulated_counter(true);
    let registers = PcamRegs5000To507f::default().with_ppcnt(true);
    Ok(PcamReg::default().with_regs_5000_to_507f(registers).with_enhanced_features(features))
}

pub(super) fn status(function: &mut Function, access: Access<PaosReg>) -> Result<PaosReg> {
    const UP: u8 = 1;
    const DOWN: u8 = 2;
    check_port(access.local_port())?;
    if access.write && access.ase() {
        require([UP, DOWN].contains(&access.admin_status()), CommandError::UNSUPPORTED)?;
        function.session.port_enabled = access.admin_status() == UP;
        function.update_link();
    }
    let code = |up| if up { UP } else { DOWN };
    Ok(access
        .with_admin_status(code(function.session.port_enabled))
        .with_oper_status(code(function.path.port.is_up())))
}

pub(super) fn mtu(function: &mut Function, access: Access<PmtuReg>) -> Result<PmtuReg> {
    check_port(access.local_port())?;
    let port = &mut function.path.port;
    if access.write {
        require((MIN_MTU..=MAX_MTU).contains(&access.admin_mtu()), CommandError::OUT_OF_RANGE)?;
        port.set_mtu(access.admin_mtu());
    }
    Ok(access.with_max_mtu(MAX_MTU).with_admin_mtu(port.mtu()).with_oper_mtu(port.mtu()))
}

/// The link has one mode: the slowest that is as fast as its rate.
pub(super) fn speed(function: &mut Function, access: Access<PtysReg>) -> Result<PtysReg> {
    const ETHERNET: u8 = 1 << 2;
    const DIRECT_ATTACH_COPPER: u8 = 7;
    check_port(access.local_port())?;
    require(access.proto_mask() == ETHERNET, CommandError::UNSUPPORTED)?;
    let [.., fastest] = MODES;
    let (_, bit) = MODES
        .into_iter()
        .find(|(rate, _)| *rate >= function.settings.line_rate_mbps)
        .unwrap_or(fastest);
    let mode = 1 << bit;
    require(!access.write || access.ext_eth_proto_admin() & mode != 0, CommandError::UNSUPPORTED)?;
    Ok(PtysReg::default()
        .with_local_port(access.local_port())
        .with_proto_mask(ETHERNET)
        .with_connector_type(DIRECT_ATTACH_COPPER)
        .with_ext_eth_proto_capability(mode)
        .with_ext_eth_proto_admin(mode)
        .with_ext_eth_proto_oper(if function.path.port.is_up() { mode } else { 0 }))
}

pub(super) fn flow_control(function: &mut Function, access: Access<PfccReg>) -> Result<PfccReg> {
    check_port(access.local_port())?;
    let (pause, stall) = (&mut function.path.port.pause, &mut function.session.stall_limits);
    if access.write {
        let merge = |old: u8, new: u8, mask: u8| old & !mask | new & mask;
        if !access.pprx_mask_n() {
            pause.global_rx = access.pprx();
        }
        if !access.pptx_mask_n() {
            pause.global_tx = access.pptx();
        }
        if access.minor_stall_mask() {
            stall.minor_ms = access.device_stall_minor_watermark();
        }
        if access.critical_stall_mask() {
            stall.critical_ms = access.device_stall_critical_watermark();
        }
        pause.pfc_rx = merge(pause.pfc_rx, access.pfcrx(), access.prio_mask_rx());
        pause.pfc_tx = merge(pause.pfc_tx, access.pfctx(), access.prio_mask_tx());
    }
    Ok(access
        .with_pprx(pause.global_rx)
        .with_pptx(pause.global_tx)
        .with_pfcrx(pause.pfc_rx)
        .with_pfctx(pause.pfc_tx)
        .with_device_stall_minor_watermark(stall.minor_ms)
        .with_device_stall_critical_watermark(stall.critical_ms))
}
