//! The counters of the port and of the PCIe link, and the registers that advertise them.

use cxemu_counters::{PRIORITIES, Reply};
use cxemu_ifc::*;

use super::Access;
use super::port::check_port;
use crate::Function;
use crate::error::{CommandError, Result, require};

pub(super) fn port(function: &mut Function, access: Access<PpcntReg>) -> Result<PpcntReg> {
    check_port(access.local_port())?;
    let (reply, priority) = (Reply::Port(access.grp()), access.prio_tc());
    require(reply.layout().is_some(), CommandError::UNSUPPORTED)?;
    let in_range = !reply.is_per_priority() || usize::from(priority) < PRIORITIES;
    require(in_range, CommandError::OUT_OF_RANGE)?;
    let mut values = [0; _];
    function.path.counters.report(reply, priority, access.clr(), &mut values);
    Ok(access.with_counter_set(values))
}

pub(super) fn pcie(function: &mut Function, access: Access<MpcntReg>) -> Result<MpcntReg> {
    const PERFORMANCE_GROUP: u8 = 0;
    require(access.pcie_index() == 0, CommandError::NO_SUCH_PORT)?;
    require(access.grp() == PERFORMANCE_GROUP, CommandError::UNSUPPORTED)?;
    let mut values = [0; _];
    function.path.counters.report(Reply::Pcie, 0, access.clr(), &mut values);
    Ok(access.with_counter_set(values))
}

/// The management features, which are the counters of `MPCNT`. No group of registers has one
/// that the driver asks about.
pub(super) fn management_capabilities(
    _: &mut Function,
    access: Access<McamReg>,
) -> Result<McamReg> {
    require(!access.write, CommandError::READ_ONLY)?;
    require(access.feature_group() == 0, CommandError::UNSUPPORTED)?;
    let features = McamEnhancedFeatures::default()
        .with_pcie_performance_group(true)
        .with_tx_overflow_buffer_pkt(true)
        .with_pcie_outbound_stalled(true);
    Ok(McamReg::default()
        .with_access_reg_group(access.access_reg_group())
        .with_enhanced_features(features))
}

/// The driver lists the counters of traffic classes only if this register exists. The card has no
/// shared buffer to configure, so it advertises nothing but the size of a cell.
pub(super) fn buffer_capabilities(_: &mut Function, access: Access<SbcamReg>) -> Result<SbcamReg> {
    require(!access.write, CommandError::READ_ONLY)?;
    Ok(SbcamReg::default().with_cap_cell_size(128))
}
