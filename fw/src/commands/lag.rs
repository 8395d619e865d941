//! Link aggregation: both ports carry the traffic of one device.

use cxemu_ifc::*;

use crate::error::{CommandError, Result, require};
use crate::ports::{MASTER, MAX_PORTS};
use crate::request::Request;
use crate::{Card, Function, Place, Ports};

/// The `port_select_mode` in which each queue names a port.
const QUEUE_AFFINITY: u8 = 0;
/// The bit of `field_select` for both remappings.
const SELECT_REMAP: u32 = 1;

/// A LAG, which lasts no longer than the driver of its master.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lag {
    /// The port, from 0, that a queue gets when it asks for the first or the second.
    pub remap: [u8; 2],
    /// Whether the master's vport takes the RoCE packets of both ports.
    pub joins_vports: bool,
}

impl Card {
    #[inline]
    pub(crate) fn lag(&self) -> Option<&Lag> {
        self.functions.first()?.session.lag.as_ref()
    }
}

fn slot(function: &mut Function) -> Result<&mut Option<Lag>> {
    require(function.settings.ports == Ports::Independent, CommandError::UNKNOWN_OPCODE)?;
    require(function.place == Place::physical(MASTER), CommandError::NO_SUCH_PORT)?;
    Ok(&mut function.session.lag)
}

fn existing(function: &mut Function) -> Result<&mut Lag> {
    slot(function)?.as_mut().ok_or(CommandError::NO_SUCH_OBJECT)
}

fn read_remap(context: Lagc) -> Result<[u8; 2]> {
    let numbers = [context.tx_remap_affinity_1(), context.tx_remap_affinity_2()];
    let exist = numbers.iter().all(|number| (1..=MAX_PORTS).contains(number));
    require(exist, CommandError::NO_SUCH_PORT)?;
    Ok(numbers.map(|number| number - 1))
}

pub(super) fn create(
    function: &mut Function,
    request: Request<CreateLagIn>,
) -> Result<ReplyHeader> {
    let (context, switches) = (request.ctx(), function.has_peer_eswitch());
    let slot = slot(function)?;
    require(slot.is_none(), CommandError::WRONG_STATE)?;
    require(context.port_select_mode() == QUEUE_AFFINITY, CommandError::UNSUPPORTED)?;
    require(switches || !context.fdb_selection_mode(), CommandError::UNSUPPORTED)?;
    *slot = Some(Lag { remap: read_remap(context)?, joins_vports: false });
    Ok(ReplyHeader::default())
}

pub(super) fn modify(
    function: &mut Function,
    request: Request<ModifyLagIn>,
) -> Result<ReplyHeader> {
    let lag = existing(function)?;
    require(request.field_select() == SELECT_REMAP, CommandError::UNSUPPORTED)?;
    lag.remap = read_remap(request.ctx())?;
    Ok(ReplyHeader::default())
}

/// UCX asks this of every function, whatever its capabilities say.
pub(super) fn query(function: &mut Function, _: Request<CommandHeader>) -> Result<QueryLagOut> {
    let context =
        function.session.lag.map_or_else(Lagc::default, |Lag { remap: [one, two], .. }| {
            let active = Lagc::default().with_lag_state(1);
            active.with_tx_remap_affinity_1(one + 1).with_tx_remap_affinity_2(two + 1)
        });
    Ok(QueryLagOut::default().with_ctx(context))
}

pub(super) fn destroy(function: &mut Function, _: Request<CommandHeader>) -> Result<ReplyHeader> {
    require(!existing(function)?.joins_vports, CommandError::IN_USE)?;
    function.session.lag = None;
    Ok(ReplyHeader::default())
}

fn join_vports(function: &mut Function, joined: bool) -> Result<ReplyHeader> {
    let lag = existing(function)?;
    require(lag.joins_vports != joined, CommandError::WRONG_STATE)?;
    lag.joins_vports = joined;
    Ok(ReplyHeader::default())
}

pub(super) fn create_vport(
    function: &mut Function,
    _: Request<CommandHeader>,
) -> Result<ReplyHeader> {
    join_vports(function, true)
}

pub(super) fn destroy_vport(
    function: &mut Function,
    _: Request<CommandHeader>,
) -> Result<ReplyHeader> {
    join_vports(function, false)
}
