//! The table that ties each opcode to its handler, and through the handler to its layouts.

mod addresses;
mod congestion;
mod contexts;
mod counters;
mod cq;
mod dct;
mod domains;
mod eq;
mod eswitch;
pub(crate) mod flow_tables;
mod hca;
mod interfaces;
mod lag;
mod mkey;
mod pages;
mod qp;
mod queues;
mod rewrites;
mod rings;
mod srq;
mod sub_functions;
mod vport;
mod work_queues;

use cxemu_ifc::{Description, Layout, Opcode};
use cxemu_net::Time;

pub(crate) use lag::Lag;
pub(crate) use vport::Vport;

use crate::error::{CommandError, Result, require};
use crate::function::Phase;
use crate::request::{Reply, Request};
use crate::{Caller, Command, device_memory, registers};

/// Most handlers take only the `Function` to which the caller dereferences.
type Handler<I, O> = fn(&mut Caller<'_>, Request<'_, I>) -> Result<O>;

struct Entry {
    /// How far the function must have come.
    phase: Phase,
    max_op_mod: u16,
    layouts: (&'static Description, &'static Description),
    run: fn(&mut Caller<'_>, Time, &Command) -> Result<Vec<u8>>,
}

/// Rows are `OPCODE => handler`, or `OPCODE / highest op_mod => handler`, under their phase.
macro_rules! commands {
    ($($phase:ident { $($opcode:ident $(/ $max_op_mod:literal)? => $handler:path,)* })*) => {
        fn entry(opcode: Opcode) -> Option<Entry> {
            match opcode {
                $($(Opcode::$opcode => Some(Entry {
                    phase: Phase::$phase,
                    max_op_mod: 0 $(| $max_op_mod)?,
                    layouts: layouts(|caller, request| $handler(caller, request)),
                    run: |caller, now, command| {
                        call(|caller, request| $handler(caller, request), caller, now, command)
                    },
                }),)*)*
                _ => None,
            }
        }
    };
}

commands! {
    Disabled {
        ENABLE_HCA => hca::enable,
        NOP => hca::nop,
    }
    Enabled {
        DISABLE_HCA => hca::disable,
        QUERY_ISSI => hca::query_issi,
        SET_ISSI => hca::set_issi,
        QUERY_HCA_CAP / 0xffff => hca::query_capabilities,
        SET_HCA_CAP / 0xffff => hca::set_capabilities,
        QUERY_ADAPTER => hca::query_adapter,
        INIT_HCA => hca::init,
        QUERY_PAGES / 3 => pages::query,
        MANAGE_PAGES / 2 => pages::manage,
        ACCESS_REG / 1 => registers::access,
    }
    Initialised {
        TEARDOWN_HCA => hca::teardown,

        ALLOC_UAR => domains::alloc_uar,
        DEALLOC_UAR => domains::dealloc_uar,
        ALLOC_PD => domains::alloc_pd,
        DEALLOC_PD => domains::dealloc_pd,
        ALLOC_XRCD => domains::alloc_xrcd,
        DEALLOC_XRCD => domains::dealloc_xrcd,
        ALLOC_TRANSPORT_DOMAIN => domains::alloc_transport_domain,
        DEALLOC_TRANSPORT_DOMAIN => domains::dealloc_transport_domain,

        CREATE_EQ => eq::create,
        QUERY_EQ => eq::query,
        DESTROY_EQ => eq::destroy,

        CREATE_CQ => cq::create,
        MODIFY_CQ / 1 => cq::modify,
        QUERY_CQ => cq::query,
        DESTROY_CQ => cq::destroy,

        CREATE_MKEY => mkey::create,
        QUERY_MKEY => mkey::query,
        DESTROY_MKEY => mkey::destroy,
        QUERY_SPECIAL_CONTEXTS => mkey::query_special,
        PAGE_FAULT_RESUME => qp::resume,
        ALLOC_MEMIC => device_memory::alloc,
        DEALLOC_MEMIC => device_memory::dealloc,

        CREATE_UCTX => contexts::create,
        DESTROY_UCTX => contexts::destroy,
        CREATE_UMEM => contexts::create_umem,
        DESTROY_UMEM => contexts::destroy_umem,

        CREATE_QP => qp::create,
        RST2INIT_QP => qp::reset_to_init,
        INIT2INIT_QP => qp::init_to_init,
        INIT2RTR_QP => qp::init_to_rtr,
        RTR2RTS_QP => qp::rtr_to_rts,
        RTS2RTS_QP => qp::rts_to_rts,
        SQERR2RTS_QP => qp::sq_error_to_rts,
        TO_ERR_QP => qp::to_error,
        TO_RST_QP => qp::to_reset,
        QUERY_QP => qp::query,
        DESTROY_QP => qp::destroy,
        CREATE_DCT => dct::create,
        QUERY_DCT => dct::query,
        DRAIN_DCT => dct::drain,
        DESTROY_DCT => dct::destroy,

        CREATE_RMP => srq::create,
        MODIFY_RMP => srq::modify,
        QUERY_RMP => srq::query,
        DESTROY_RMP => srq::destroy,
        CREATE_XRC_SRQ => srq::create_xrc,
        ARM_XRC_SRQ / 1 => srq::arm_xrc,
        QUERY_XRC_SRQ => srq::query_xrc,
        DESTROY_XRC_SRQ => srq::destroy_xrc,

        SET_ROCE_ADDRESS => addresses::set_gid,
        QUERY_ROCE_ADDRESS => addresses::query_gid,
        ATTACH_TO_MCG => addresses::attach,
        DETACH_FROM_MCG => addresses::detach,

        QUERY_NIC_VPORT_CONTEXT => vport::query,
        MODIFY_NIC_VPORT_CONTEXT => vport::modify,
        QUERY_HCA_VPORT_PKEY => vport::query_partition,
        QUERY_VPORT_STATE / 1 => vport::query_state,

        QUERY_ESW_FUNCTIONS => eswitch::query_functions,
        MODIFY_VPORT_STATE / 1 => eswitch::modify_state,
        QUERY_ESW_VPORT_CONTEXT => eswitch::query_context,
        MODIFY_ESW_VPORT_CONTEXT => eswitch::modify_context,
        ALLOC_SF => sub_functions::alloc,
        DEALLOC_SF => sub_functions::dealloc,
        QUERY_VHCA_STATE => sub_functions::query_state,
        MODIFY_VHCA_STATE => sub_functions::modify_state,

        CREATE_LAG => lag::create,
        MODIFY_LAG => lag::modify,
        QUERY_LAG => lag::query,
        DESTROY_LAG => lag::destroy,
        CREATE_VPORT_LAG => lag::create_vport,
        DESTROY_VPORT_LAG => lag::destroy_vport,

        ALLOC_Q_COUNTER => counters::alloc_set,
        QUERY_Q_COUNTER => counters::query_set,
        DEALLOC_Q_COUNTER => counters::dealloc_set,
        ALLOC_FLOW_COUNTER => counters::alloc_flow,
        QUERY_FLOW_COUNTER => counters::query_flow,
        DEALLOC_FLOW_COUNTER => counters::dealloc_flow,
        QUERY_VPORT_COUNTER => counters::query_vport,
        QUERY_VNIC_ENV => counters::query_vnic,
        QUERY_CONG_STATISTICS => counters::query_congestion,

        QUERY_CONG_PARAMS => congestion::query,
        MODIFY_CONG_PARAMS => congestion::modify,

        CREATE_SQ => work_queues::create_sq,
        MODIFY_SQ => work_queues::modify_sq,
        QUERY_SQ => work_queues::query_sq,
        DESTROY_SQ => work_queues::destroy_sq,
        CREATE_RQ => work_queues::create_rq,
        MODIFY_RQ => work_queues::modify_rq,
        QUERY_RQ => work_queues::query_rq,
        DESTROY_RQ => work_queues::destroy_rq,

        CREATE_TIS => interfaces::create_tis,
        MODIFY_TIS => interfaces::modify_tis,
        DESTROY_TIS => interfaces::destroy_tis,
        CREATE_TIR => interfaces::create_tir,
        MODIFY_TIR => interfaces::modify_tir,
        DESTROY_TIR => interfaces::destroy_tir,
        CREATE_RQT => interfaces::create_rqt,
        MODIFY_RQT => interfaces::modify_rqt,
        DESTROY_RQT => interfaces::destroy_rqt,

        CREATE_FLOW_TABLE / 1 => flow_tables::create_table,
        MODIFY_FLOW_TABLE => flow_tables::modify_table,
        DESTROY_FLOW_TABLE => flow_tables::destroy_table,
        SET_FLOW_TABLE_ROOT / 1 => flow_tables::set_root,
        CREATE_FLOW_GROUP => flow_tables::create_group,
        DESTROY_FLOW_GROUP => flow_tables::destroy_group,
        SET_FLOW_TABLE_ENTRY / 1 => flow_tables::set_entry,
        DELETE_FLOW_TABLE_ENTRY => flow_tables::delete_entry,
        ALLOC_MODIFY_HEADER_CONTEXT => rewrites::alloc_changes,
        DEALLOC_MODIFY_HEADER_CONTEXT => rewrites::dealloc_changes,
        ALLOC_PACKET_REFORMAT_CONTEXT => rewrites::alloc_tunnel,
        DEALLOC_PACKET_REFORMAT_CONTEXT => rewrites::dealloc_tunnel,
    }
}

fn layouts<I: Layout, O: Reply>(_: Handler<I, O>) -> (&'static Description, &'static Description) {
    (<I as Layout>::DESCRIPTION, O::DESCRIPTION)
}

fn call<I: Layout, O: Reply>(
    handler: Handler<I, O>,
    caller: &mut Caller<'_>,
    now: Time,
    command: &Command,
) -> Result<Vec<u8>> {
    let (input, tail) =
        I::read_from_prefix(&command.input).map_err(|_| CommandError::SHORT_INPUT)?;
    // Replies have grown over the years, so only the part that carries an object's id must fit.
    let essential = (O::DESCRIPTION.bits / 8).min(12);
    require(command.output_len >= essential, CommandError::SHORT_OUTPUT)?;
    let (header, output_len) = (command.header(), command.output_len);
    let request =
        Request { input, tail, op_mod: header.op_mod(), uid: header.uid(), output_len, now };
    handler(caller, request).map(O::into_bytes)
}

/// The layouts of a command's input and output, if the firmware has the command.
pub fn describe(opcode: Opcode) -> Option<(&'static Description, &'static Description)> {
    entry(opcode).map(|entry| entry.layouts)
}

impl Caller<'_> {
    /// Carries a command out, and returns its output.
    pub fn execute(&mut self, now: Time, command: &Command) -> Vec<u8> {
        self.path.now = now;
        self.dispatch(now, command).unwrap_or_else(CommandError::output)
    }

    fn dispatch(&mut self, now: Time, command: &Command) -> Result<Vec<u8>> {
        // A command that was held up past a reset belongs to a driver that is gone.
        require(self.commands.still_awaits(command), CommandError::WRONG_PHASE)?;
        let header = command.header();
        let entry = entry(header.opcode()).ok_or(CommandError::UNKNOWN_OPCODE)?;
        require(header.op_mod() <= entry.max_op_mod, CommandError::UNKNOWN_OP_MOD)?;
        require(self.session.phase >= entry.phase, CommandError::WRONG_PHASE)?;
        self.session.contexts.begin(header.uid(), entry.layouts.0, &command.input)?;
        let output = (entry.run)(self, now, command)?;
        self.session.contexts.end(header.opcode(), entry.layouts, &command.input, &output);
        Ok(output)
    }
}
