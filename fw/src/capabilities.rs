//! What the card advertises. Every bit here is a promise that the model keeps.

use az::SaturatingAs;
use cxemu_ifc::{
    AtomicCaps, CapabilityType, CmdHcaCap, DebugCap, Description, DeviceMemCap, ESwitchCap,
    FlowTableEswitchCap, FlowTableNicCap, Layout, OdpCap, OdpPerTransportServiceCap, OdpSchemeCap,
    PerProtocolNetworkingOffloadCaps, RoceCap,
};
use cxemu_net::ROCE_PORT;
use cxemu_qpc::limits;
use zerocopy::IntoBytes;

use crate::commands::flow_tables;
use crate::contexts::{LOG_CONTEXTS, LOG_UMEMS};
use crate::error::{CommandError, Result, require};
use crate::eswitch::capabilities as manager;
use crate::identity::BAR0_SIZE;
use crate::{Function, device_memory};

pub(crate) const LOG_ADDRESS_LIST: u8 = 7;
pub(crate) const LOG_VLAN_LIST: u8 = 12;
/// The most flow counters that one command allocates or reads.
pub(crate) const LOG_FLOW_COUNTER_BULK: u8 = 15;
/// The kernel gives the size of a bulk of flow counters in multiples of this.
pub(crate) const FLOW_COUNTER_BULK_UNIT: u32 = 128;
/// The only RoCE version, as the GID table encodes it.
pub(crate) const ROCE_V2: u8 = 2;
const ETHERNET: u8 = 1;
const CLOCK_KHZ: u32 = 1_000_000;
const HOST_BYTE_ORDER: u8 = 1;

/// Each block of `QUERY_HCA_CAP`, with its layout.
pub const CAPABILITY_BLOCKS: &[(CapabilityType, &Description)] = &[
    (CapabilityType::GENERAL, CmdHcaCap::DESCRIPTION),
    (CapabilityType::ETHERNET, PerProtocolNetworkingOffloadCaps::DESCRIPTION),
    (CapabilityType::ODP, OdpCap::DESCRIPTION),
    (CapabilityType::DEVICE_MEMORY, DeviceMemCap::DESCRIPTION),
    (CapabilityType::ATOMIC, AtomicCaps::DESCRIPTION),
    (CapabilityType::ROCE, RoceCap::DESCRIPTION),
    (CapabilityType::DEBUG, DebugCap::DESCRIPTION),
    (CapabilityType::FLOW_TABLE, FlowTableNicCap::DESCRIPTION),
    (CapabilityType::ESWITCH, ESwitchCap::DESCRIPTION),
    (CapabilityType::ESWITCH_FLOW_TABLE, FlowTableEswitchCap::DESCRIPTION),
];

/// The general capabilities that the driver may set.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Choices {
    log_max_qp: Option<u8>,
    cmdif_checksum: u8,
}

fn general(function: &Function) -> CmdHcaCap {
    let identity = CmdHcaCap::default()
        .with_vhca_id(function.place.vhca_id())
        .with_port_type(ETHERNET)
        .with_num_ports(1)
        .with_device_frequency_khz(CLOCK_KHZ)
        .with_device_frequency_mhz(CLOCK_KHZ / 1000)
        .with_local_ca_ack_delay(16)
        .with_log_pg_sz(12)
        .with_uar_sz((BAR0_SIZE >> 20).ilog2().saturating_as::<u8>())
        // There is no BlueFlame, but the kernel spaces its doorbells by this all the same.
        .with_log_bf_reg_size(9);
    let features = function
        .with_port_capabilities(identity)
        .with_eth_net_offloads(true)
        .with_striding_rq(true)
        .with_ext_stride_num_range(true)
        .with_umr_ptr_rlky(true)
        .with_cq_period_mode_modify(true)
        .with_nic_flow_table(true)
        .with_pcam_reg(true)
        .with_roce(true)
        .with_rc(true)
        .with_uc(true)
        .with_ud(true)
        .with_xrc(true)
        .with_atomic(true)
        .with_imaicl(true)
        .with_qkv(true)
        .with_qpc_extension(true)
        .with_qp_error_syndrome(true)
        .with_set_deth_sqpn(true)
        .with_block_lb_mc(true)
        .with_umr_extended_translation_offset(true)
        .with_cqe_version(1)
        .with_cq_oi(true)
        .with_cq_resize(true)
        .with_cq_moderation(true);
    let extras = features
        .with_log_max_uctx(LOG_CONTEXTS)
        .with_log_max_umem(LOG_UMEMS)
        .with_pg(true)
        .with_fixed_buffer_size(true)
        .with_null_mkey(true)
        .with_dct(true)
        .with_lag_dct(1)
        .with_log_max_ra_req_dc(limits::LOG_READS)
        .with_log_max_ra_res_dc(limits::LOG_READS)
        .with_max_wqe_sz_sq_dc(limits::SEND_WQE_BYTES)
        .with_device_memory(true)
        .with_log_min_stride_sz_rq(6)
        .with_log_max_stride_sz_rq(13)
        .with_cqe_128_always(true)
        .with_cqe_compression(true)
        .with_cqe_compression_128(true)
        .with_cqe_compression_max_num(limits::COMPRESSED_CQES)
        .with_mini_cqe_resp_stride_index(true);
    let counters = extras
        .with_max_qp_cnt(function.path.counters.sets.limit().into())
        .with_rts2rts_qp_counters_set_id(true)
        .with_modify_rq_counter_set_id(true)
        .with_out_of_seq_cnt(true)
        .with_retransmission_q_counters(true)
        .with_enhanced_error_q_counters(true)
        .with_roce_accl(true)
        .with_cc_query_allowed(true)
        .with_cc_modify_allowed(true)
        .with_vport_counters(true)
        .with_vport_counter_local_loopback(true)
        .with_nic_receive_steering_discard(true)
        .with_vnic_env_int_rq_oob(true)
        .with_eth_wqe_too_small(true)
        .with_mcam_reg(true)
        .with_sbcam_reg(true)
        .with_debug(true)
        .with_log_max_flow_counter_bulk(LOG_FLOW_COUNTER_BULK)
        // This is a mask of sizes, but the kernel asks for all of it at once, so it has one bit.
        .with_flow_counter_bulk_alloc((512 / FLOW_COUNTER_BULK_UNIT).saturating_as::<u8>());
    let sizes = counters
        .with_log_max_qp(limits::LOG_QPS)
        .with_log_max_qp_sz(limits::LOG_QUEUE_ENTRIES)
        .with_log_max_wq_sz(limits::LOG_QUEUE_ENTRIES)
        .with_log_max_sq(limits::LOG_QPS)
        .with_log_max_rq(limits::LOG_QPS)
        .with_max_wqe_sz_sq(limits::SEND_WQE_BYTES)
        .with_max_wqe_sz_rq(limits::RECEIVE_WQE_BYTES)
        .with_log_max_srq(limits::LOG_SRQS)
        .with_log_max_rmp(limits::LOG_SRQS)
        .with_log_max_srq_sz(limits::LOG_QUEUE_ENTRIES)
        .with_log_max_cq(limits::LOG_CQS)
        .with_log_max_cq_sz(limits::LOG_CQ_ENTRIES)
        .with_log_max_eq(limits::LOG_EQS)
        .with_log_max_eq_sz(limits::LOG_EQ_ENTRIES)
        .with_log_max_mkey(limits::LOG_KEYS)
        .with_log_max_mrw_sz(64)
        .with_log_max_klm_list_size(limits::LOG_KLMS)
        .with_max_indirection(limits::INDIRECTION)
        .with_log_max_pd(limits::LOG_DOMAINS)
        .with_log_max_xrcd(limits::LOG_DOMAINS)
        .with_log_max_transport_domain(limits::LOG_DOMAINS)
        .with_log_max_msg(limits::LOG_MESSAGE)
        .with_log_max_ra_req_qp(limits::LOG_READS)
        .with_log_max_ra_res_qp(limits::LOG_READS)
        .with_log_max_mcg(limits::LOG_MULTICAST_GROUPS)
        .with_max_qp_mcg(limits::QPS_PER_MULTICAST_GROUP)
        .with_log_max_tir(limits::LOG_INTERFACES)
        .with_log_max_tis(limits::LOG_INTERFACES)
        .with_log_max_rqt(limits::LOG_INTERFACES)
        .with_log_max_rqt_size(limits::LOG_RQT_ENTRIES)
        .with_log_max_current_uc_list(LOG_ADDRESS_LIST)
        .with_log_max_current_mc_list(LOG_ADDRESS_LIST)
        .with_log_max_vlan_list(LOG_VLAN_LIST);
    function.managed().map_or(sizes, |eswitch| manager::general(sizes, eswitch))
}

fn ethernet() -> PerProtocolNetworkingOffloadCaps {
    const NO_INLINE_HEADERS_NEEDED: u8 = 2;
    let mut lro_timeouts_us = [0; 16];
    lro_timeouts_us.copy_from_slice([8, 16, 32, 1024].map(u32::to_be_bytes).as_flattened());
    PerProtocolNetworkingOffloadCaps::default()
        .with_reg_umr_sq(true)
        .with_lro_cap(true)
        .with_lro_psh_flag(true)
        .with_lro_timer_supported_periods(lro_timeouts_us)
        .with_csum_cap(true)
        .with_cqe_checksum_full(true)
        .with_vlan_cap(true)
        .with_self_lb_en_modifiable(true)
        .with_max_lso_cap(limits::LOG_LSO)
        .with_wqe_inline_mode(NO_INLINE_HEADERS_NEEDED)
        .with_rss_ind_tbl_cap(limits::LOG_RQT_ENTRIES)
}

fn atomic() -> AtomicCaps {
    const COMPARE_SWAP_AND_FETCH_ADD: u16 = 0b11;
    const EIGHT_BYTES: u16 = 1 << 3;
    AtomicCaps::default()
        .with_atomic_req_8B_endianness_mode(HOST_BYTE_ORDER)
        .with_supported_atomic_req_8B_endianness_mode_1(true)
        .with_atomic_operations(COMPARE_SWAP_AND_FETCH_ADD)
        .with_atomic_size_qp(EIGHT_BYTES)
        .with_atomic_size_dc(EIGHT_BYTES)
}

fn paging() -> OdpCap {
    let all = OdpPerTransportServiceCap::all_declared();
    let scheme = OdpSchemeCap::default()
        .with_rc_odp_caps(all)
        .with_xrc_odp_caps(all)
        .with_dc_odp_caps(all)
        .with_ud_odp_caps(OdpPerTransportServiceCap::default().with_send(true));
    OdpCap::default().with_transport_page_fault_scheme_cap(scheme)
}

fn roce() -> RoceCap {
    const IPV4_AND_IPV6: u8 = 0b110;
    RoceCap::default()
        .with_roce_version(1 << ROCE_V2)
        .with_l3_type(IPV4_AND_IPV6)
        .with_sw_r_roce_src_udp_port(true)
        .with_r_roce_dest_udp_port(ROCE_PORT)
        .with_r_roce_min_src_udp_port(0xc000)
        .with_r_roce_max_src_udp_port(0xffff)
        .with_roce_address_table_size(limits::GIDS)
}

impl Function {
    /// A block of capabilities: the most that the card allows, or what is `current`.
    pub fn capabilities(&self, block: CapabilityType, current: bool) -> Result<Vec<u8>> {
        let Choices { log_max_qp, cmdif_checksum } = self.session.choices;
        let manages = self.managed().is_some();
        Ok(match block {
            CapabilityType::GENERAL if current => general(self)
                .with_log_max_qp(log_max_qp.unwrap_or(limits::LOG_QPS))
                .with_cmdif_checksum(cmdif_checksum)
                .as_bytes()
                .to_vec(),
            CapabilityType::GENERAL => general(self).as_bytes().to_vec(),
            CapabilityType::ETHERNET => ethernet().as_bytes().to_vec(),
            CapabilityType::ODP => paging().0.to_vec(),
            CapabilityType::DEVICE_MEMORY => device_memory::capabilities().0.to_vec(),
            CapabilityType::ATOMIC => atomic().as_bytes().to_vec(),
            CapabilityType::ROCE => roce().as_bytes().to_vec(),
            CapabilityType::DEBUG => DebugCap::default().with_stall_detect(true).0.to_vec(),
            CapabilityType::FLOW_TABLE => flow_tables::capabilities().as_bytes().to_vec(),
            CapabilityType::ESWITCH if manages => {
                manager::eswitch(self.has_peer_eswitch()).0.to_vec()
            }
            CapabilityType::ESWITCH_FLOW_TABLE if manages => manager::flow_tables().0.to_vec(),
            _ => return Err(CommandError::UNKNOWN_OP_MOD),
        })
    }

    /// Takes the driver's choices from a block that it sets.
    pub(crate) fn choose_capabilities(
        &mut self,
        block: CapabilityType,
        bytes: &[u8],
    ) -> Result<()> {
        match block {
            CapabilityType::GENERAL => {
                let wanted = CmdHcaCap::from_prefix(bytes);
                require(wanted.log_max_qp() <= limits::LOG_QPS, CommandError::OUT_OF_RANGE)?;
                let standard = wanted.log_uar_page_sz() == 0 && wanted.pkey_table_size() == 0;
                require(standard, CommandError::UNSUPPORTED)?;
                let (log_max_qp, cmdif_checksum) =
                    (Some(wanted.log_max_qp()), wanted.cmdif_checksum());
                self.session.choices = Choices { log_max_qp, cmdif_checksum };
                Ok(())
            }
            CapabilityType::ATOMIC => {
                let mode = AtomicCaps::from_prefix(bytes).atomic_req_8B_endianness_mode();
                require(mode == HOST_BYTE_ORDER, CommandError::UNSUPPORTED)
            }
            // All that the driver can ask for is on already.
            CapabilityType::ODP => Ok(()),
            CapabilityType::ROCE => require(
                RoceCap::from_prefix(bytes).sw_r_roce_src_udp_port(),
                CommandError::UNSUPPORTED,
            ),
            _ => Err(CommandError::UNKNOWN_OP_MOD),
        }
    }
}
