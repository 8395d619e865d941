//! Flow tables, their groups and their entries.

use cxemu_ifc::*;
use cxemu_steering::{Error, Miss, Rule, TableRef, Target, VportAddress, limits};

use super::rewrites::{LONGEST_TUNNEL, MOST_CHANGES, as_rewrite};
use crate::error::{CommandError, Result, require};
use crate::ports::{MASTER, MAX_PORTS};
use crate::request::Request;
use crate::{Caller, Function};

/// The `op_mod` of `SET_FLOW_TABLE_ROOT` that leaves no root.
const DISCONNECT: u16 = 1;
/// The `op_mod` of `SET_FLOW_TABLE_ENTRY` for an entry that exists.
const MODIFY: u16 = 1;
/// The bit of `modify_field_select` for the miss action and table.
const SELECT_MISS: u16 = 1;
/// The `op_mod` of `CREATE_FLOW_TABLE` for the table at which a LAG's frames part by port.
const LAG_DEMUX: u16 = 1;
/// The bit of `modify_field_select` for the table that follows it.
const SELECT_LAG_NEXT: u16 = 1 << 15;

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        let bad_parameter = |syndrome| Self::new(Status::BAD_PARAMETER, syndrome);
        match error {
            // Real cards report these three syndromes. The others are our own.
            Error::EmptyOuterMask => bad_parameter(0x7e_1580),
            Error::SectionNotEnabled => bad_parameter(0x17_faa8),
            Error::ValueOutsideMask => bad_parameter(0x3a_d328),

            Error::Level => bad_parameter(0xce_0931),
            Error::GroupRange => bad_parameter(0xce_0932),
            Error::UnsupportedField => bad_parameter(0xce_0933),
            Error::Actions => bad_parameter(0xce_0934),
            Error::Destinations => bad_parameter(0xce_0935),
            Error::Counters => bad_parameter(0xce_0936),
            Error::TableType | Error::MissAction => Self::UNSUPPORTED,
            Error::TableSize | Error::IndexOutsideGroup => Self::OUT_OF_RANGE,
            Error::NoTable | Error::NoGroup | Error::NoEntry | Error::NoRewrite => {
                Self::NO_SUCH_OBJECT
            }
            Error::NoNextTable | Error::NoCounter => Self::BAD_REFERENCE,
            Error::TableInUse | Error::GroupInUse | Error::RewriteInUse => Self::IN_USE,
            Error::EntryExists => Self::WRONG_STATE,
            Error::Full => Self::EXHAUSTED,
        }
    }
}

/// What every type of table can do.
pub(crate) fn table_properties() -> FlowTablePropLayout {
    // Each field that this layout declares can be matched under any mask.
    let fields = FlowTableFieldsSupported::all_declared();
    FlowTablePropLayout::default()
        .with_ft_support(true)
        .with_flow_counter(true)
        .with_flow_modify_en(true)
        .with_modify_root(true)
        .with_identified_miss_table_mode(true)
        .with_flow_table_modify(true)
        .with_max_ft_level(u8::MAX)
        .with_log_max_ft_size(limits::LOG_TABLE_SIZE)
        .with_log_max_ft_num(limits::LOG_TABLES)
        .with_log_max_flow(limits::LOG_ENTRIES)
        .with_log_max_flow_counter(limits::LOG_COUNTERS)
        .with_ft_field_support(fields)
        .with_ft_field_bitmask_support(fields)
}

/// The flow table block of `QUERY_HCA_CAP`.
pub(crate) fn capabilities() -> FlowTableNicCap {
    let more_fields = FlowTableFieldsSupported2::default().with_bth_opcode(true);
    let properties = table_properties();
    let rewriting = properties
        .with_log_max_modify_header_context(limits::LOG_REWRITES)
        .with_max_modify_header_actions(MOST_CHANGES)
        .with_reformat_and_modify_action(true)
        .with_reformat_and_fwd_to_table(true);
    // Only NIC RX has TIRs, and so more than one destination.
    let receive = rewriting
        .with_log_max_destination(limits::LOG_DESTINATIONS)
        .with_reformat(true)
        .with_decap(true)
        .with_reformat_l3_tunnel_to_l2(true);
    let transmit = rewriting.with_reformat(true).with_reformat_l2_to_l3_tunnel(true);
    // Without this, Linux 6.12 makes no RDMA RX tables, and so no receive counters.
    let receive_rdma = properties.with_table_miss_action_domain(true);
    FlowTableNicCap::default()
        .with_nic_rx_multi_path_tirs(true)
        .with_encap_general_header(true)
        .with_log_max_packet_reformat_context(limits::LOG_REWRITES)
        .with_max_encap_header_size(LONGEST_TUNNEL)
        .with_flow_table_properties_nic_receive(receive)
        .with_flow_table_properties_nic_transmit(transmit)
        .with_flow_table_properties_nic_receive_rdma(receive_rdma)
        .with_flow_table_properties_nic_transmit_rdma(properties)
        .with_ft_field_support_2_nic_receive_rdma(more_fields)
        .with_ft_field_support_2_nic_transmit_rdma(more_fields)
}

/// Checks that the function may have tables of type `kind` for this vport. Gives the vport if the
/// tables are its ACL.
fn scope(
    function: &Function,
    kind: FlowTableType,
    other_vport: Option<VportNumber>,
) -> Result<Option<VportNumber>> {
    let is_acl = [FlowTableType::INGRESS_ACL, FlowTableType::EGRESS_ACL].contains(&kind);
    let of_eswitch = is_acl || kind == FlowTableType::FDB;
    require(!of_eswitch || function.managed().is_some(), CommandError::UNSUPPORTED)?;
    require(is_acl || other_vport.is_none(), CommandError::NO_SUCH_PORT)?;
    other_vport.map_or(Ok(()), |vport| function.check_vport(vport))?;
    Ok(is_acl.then(|| other_vport.unwrap_or(function.path.vport.number)))
}

/// [`scope`] for a request.
macro_rules! scope {
    ($function:ident, $request:ident) => {{
        let other_vport = $request.other_vport().then(|| $request.vport_number());
        scope($function, $request.table_type(), other_vport)
    }};
}

/// The table that a request names.
macro_rules! table {
    ($function:ident, $request:ident) => {
        scope!($function, $request)
            .map(|_| TableRef { kind: $request.table_type(), id: $request.table_id() })
    };
}

fn read_miss(context: &FlowTableContext) -> Result<Miss> {
    match context.table_miss_action() {
        MissAction::DEFAULT => Ok(Miss::Default),
        MissAction::FORWARD => Ok(Miss::Table(context.table_miss_id())),
        MissAction::SWITCH_DOMAIN => Ok(Miss::Ethernet),
        _ => Err(CommandError::UNSUPPORTED),
    }
}

/// The slave's frames never enter the master's tables, so a LAG's table only passes frames on.
fn read_lag_next(function: &Function, context: &FlowTableContext) -> Result<Miss> {
    require(function.session.lag.is_some(), CommandError::WRONG_STATE)?;
    Ok(match context.lag_master_next_table_id() {
        FlowTableId(0) => Miss::Default,
        next => Miss::Table(next),
    })
}

pub(super) fn create_table(
    function: &mut Function,
    request: Request<CreateFlowTableIn>,
) -> Result<CreateFlowTableOut> {
    scope!(function, request)?;
    let context = request.flow_table_context();
    // A table may ask to rewrite. Its entries are refused if its type cannot.
    require(!(context.sw_owner() || context.termination_table()), CommandError::UNSUPPORTED)?;
    let kind = request.table_type();
    let miss = match request.op_mod {
        LAG_DEMUX => read_lag_next(function, &context)?,
        _ => read_miss(&context)?,
    };
    let table =
        function.path.steering.create_table(kind, context.level(), context.log_size(), miss)?;
    Ok(CreateFlowTableOut::default().with_table_id(table.id))
}

pub(super) fn modify_table(
    function: &mut Function,
    request: Request<ModifyFlowTableIn>,
) -> Result<ReplyHeader> {
    let miss = match request.modify_field_select() {
        SELECT_MISS => read_miss(&request.flow_table_context())?,
        SELECT_LAG_NEXT => read_lag_next(function, &request.flow_table_context())?,
        _ => return Err(CommandError::UNSUPPORTED),
    };
    let table = table!(function, request)?;
    function.path.steering.set_miss(table, miss)?;
    Ok(ReplyHeader::default())
}

pub(super) fn destroy_table(
    function: &mut Function,
    request: Request<DestroyFlowTableIn>,
) -> Result<ReplyHeader> {
    let table = table!(function, request)?;
    function.path.steering.destroy_table(table)?;
    Ok(ReplyHeader::default())
}

pub(super) fn set_root(
    function: &mut Caller,
    request: Request<SetFlowTableRootIn>,
) -> Result<ReplyHeader> {
    // Only IP over InfiniBand has underlay QPs.
    require(request.underlay_qpn() == Qpn(0), CommandError::UNSUPPORTED)?;
    let table = table!(function, request)?;
    let root = (request.op_mod != DISCONNECT).then_some(table.id);
    let owner =
        request.table_eswitch_owner_vhca_id_valid().then(|| request.table_eswitch_owner_vhca_id());
    if let Some(owner) = owner.filter(|&owner| owner != function.place.vhca_id()) {
        return share_fdb(function, owner, table.kind, root);
    }
    match scope!(function, request)? {
        Some(vport) => function.path.steering.set_acl_root(table.kind, vport, root)?,
        None => function.path.steering.set_root(table.kind, root)?,
    }
    function.session.eswitch.shares_fdb &= table.kind != FlowTableType::FDB;
    Ok(ReplyHeader::default())
}

/// Has a LAG's slave follow its master's FDB, whose root the driver must name.
fn share_fdb(
    slave: &mut Caller,
    owner: u16,
    kind: FlowTableType,
    root: Option<FlowTableId>,
) -> Result<ReplyHeader> {
    require(slave.has_peer_eswitch() && kind == FlowTableType::FDB, CommandError::UNSUPPORTED)?;
    require(owner == u16::from(MASTER), CommandError::NO_SUCH_PORT)?;
    require(slave.card.lag().is_some(), CommandError::WRONG_STATE)?;
    let shared = slave.card.function(MASTER).path.steering.root(kind);
    require(root.is_some() && root == shared, CommandError::BAD_REFERENCE)?;
    slave.session.eswitch.shares_fdb = true;
    Ok(ReplyHeader::default())
}

pub(super) fn create_group(
    function: &mut Function,
    request: Request<CreateFlowGroupIn>,
) -> Result<CreateFlowGroupOut> {
    require(request.group_type() == 0, CommandError::UNSUPPORTED)?;
    let table = table!(function, request)?;
    let group = function.path.steering.create_group(
        table,
        request.start_flow_index()..=request.end_flow_index(),
        request.match_criteria_enable(),
        &request.match_criteria(),
    )?;
    Ok(CreateFlowGroupOut::default().with_group_id(group))
}

pub(super) fn destroy_group(
    function: &mut Function,
    request: Request<DestroyFlowGroupIn>,
) -> Result<ReplyHeader> {
    let table = table!(function, request)?;
    function.path.steering.destroy_group(table, request.group_id())?;
    Ok(ReplyHeader::default())
}

/// The vport that a destination names, on the function's own e-switch or on its peer.
fn read_vport(function: &Function, destination: DestFormatStruct) -> Result<VportAddress> {
    let own = function.path.vport.eswitch;
    let eswitch = match destination.destination_eswitch_owner_vhca_id_valid() {
        true => destination.destination_eswitch_owner_vhca_id(),
        false => own,
    };
    let reachable = eswitch == own || (function.has_peer_eswitch() && eswitch < MAX_PORTS.into());
    let number = u16::try_from(destination.destination_id()).ok().filter(|_| reachable);
    let number = VportNumber(number.ok_or(CommandError::NO_SUCH_PORT)?);
    function.check_vport(number).map(|()| VportAddress { eswitch, number })
}

/// The rule of `context`, whose destinations and then counters are in `lists`.
fn read_rule(
    function: &Function,
    kind: FlowTableType,
    context: &FlowContext,
    lists: &[u8],
) -> Result<Rule> {
    let mut items = lists.chunks_exact(DestFormatStruct::SIZE);
    let mut next_item = || items.next().ok_or(CommandError::SHORT_INPUT);
    let mut rule = Rule::new(FlowActions::from_bits_retain(context.action()), []);
    rule.flow_tag = context.flow_tag();
    for _ in 0..context.destination_list_size() {
        let destination = DestFormatStruct::from_prefix(next_item()?);
        let id = destination.destination_id();
        rule.targets.push(match destination.destination_type() {
            DestinationType::VPORT => Target::Vport(read_vport(function, destination)?),
            DestinationType::FLOW_TABLE => Target::Table(FlowTableId(id)),
            DestinationType::TIR if function.path.has_tir(Tirn(id)) => Target::Tir(Tirn(id)),
            DestinationType::TIR => return Err(CommandError::BAD_REFERENCE),
            _ => return Err(CommandError::UNSUPPORTED),
        });
    }
    for _ in 0..context.flow_counter_list_size() {
        let counter = FlowCounterList::from_prefix(next_item()?);
        rule.targets.push(Target::Counter(counter.flow_counter_id()));
    }
    // Fields change inside a tunnel: after it is left, and before it is entered.
    let mut rewrites = [
        (FlowActions::MODIFY_HEADER, context.modify_header_id()),
        (FlowActions::REFORMAT, as_rewrite(context.packet_reformat_id())),
    ];
    if kind == FlowTableType::NIC_RX {
        rewrites.reverse();
    }
    let applied = rewrites.into_iter().filter(|(action, _)| rule.actions.contains(*action));
    rule.targets.extend(applied.map(|(_, id)| Target::Rewrite(id)));
    Ok(rule)
}

pub(super) fn set_entry(
    function: &mut Function,
    request: Request<SetFteIn>,
) -> Result<ReplyHeader> {
    let context = request.flow_context();
    require(
        !request.ignore_flow_level() && !context.extended_destination(),
        CommandError::UNSUPPORTED,
    )?;
    let (table, index) = (table!(function, request)?, request.flow_index());
    let rule = read_rule(function, table.kind, &context, request.tail)?;
    let (steering, counters) = (&mut function.path.steering, &mut function.path.counters.flows);
    if request.op_mod == MODIFY {
        let parts =
            EntryParts::from_bits(request.modify_enable_mask()).ok_or(CommandError::UNSUPPORTED)?;
        steering.modify_entry(table, index, parts, &rule, counters)?;
    } else {
        let (group, value) = (context.group_id(), context.match_value());
        steering.add_entry(table, group, index, &value, &rule, counters)?;
    }
    Ok(ReplyHeader::default())
}

pub(super) fn delete_entry(
    function: &mut Function,
    request: Request<DeleteFteIn>,
) -> Result<ReplyHeader> {
    let table = table!(function, request)?;
    let (steering, counters) = (&mut function.path.steering, &mut function.path.counters.flows);
    steering.delete_entry(table, request.flow_index(), counters)?;
    Ok(ReplyHeader::default())
}
