//! The entries of work, completion and event queues.

use crate::layout::layouts;
use crate::{Cqn, CqeOpcode, CqeSyndrome, EventType, MemoryKey, Qpn, Srqn, WqeOpcode};

/// The bytes in a basic block of a send queue.
pub const WQEBB_SIZE: usize = 64;
/// The unit in which a WQE states its size.
pub const SEGMENT_SIZE: usize = 16;

layouts! {
    /// Opens every send WQE.
    ControlSegment = mlx5_wqe_ctrl_seg[0x80] {
        index in "opmod_idx_opcode": u16 = 0x8, 16;
        opcode in "opmod_idx_opcode": WqeOpcode = 0x18, 8;
        qpn in "qpn_ds": Qpn = 0x20, 24;
        segments in "qpn_ds": u8 = 0x38, 8;
        fence in "fm_ce_se": u8 = 0x58, 3;
        signalled in "fm_ce_se": bool = 0x5c, 1;
        solicited in "fm_ce_se": bool = 0x5e, 1;
        imm: u32 = 0x60, 32;
    }

    /// The offloads of an Ethernet send; its inline headers start in the last two bytes.
    EthernetSegment = mlx5_wqe_eth_seg[0x80] {
        l4_checksum in "cs_flags": bool = 0x20, 1;
        l3_checksum in "cs_flags": bool = 0x21, 1;
        mss: u16 = 0x30, 16;
        insert_vlan in "trailer": bool = 0x60, 1;
        inline_size in "trailer": u16 = 0x66, 10;
        vlan_tci in "trailer": u16 = 0x70, 16;
    }

    /// Names the SRQ at the far end of an XRC request.
    XrcSegment = mlx5_wqe_xrc_seg[0x80] {
        srqn in "xrc_srqn": Srqn = 0x8, 24;
    }

    /// The destination of a UD send or of a DC request.
    AddressVector = mlx5_av[0x180] {
        q_key in "key": u32 = 0x0, 32;
        dc_key in "key": u64 = 0x0, 64;
        extended in "dqp_dct": bool = 0x40, 1;
        qpn in "dqp_dct": Qpn = 0x48, 24;
        eth_prio in "stat_rate_sl": u8 = 0x64, 3;
        udp_sport: u16 = 0x70, 16;
        rmac: [u8; 6] = 0xa0, 48;
        tclass: u8 = 0xd0, 8;
        hop_limit: u8 = 0xd8, 8;
        gid_index in "grh_gid_fl": u8 = 0xe4, 8;
        flow_label in "grh_gid_fl": u32 = 0xec, 20;
        rgid: [u8; 16] = 0x100, 128;
    }

    /// The remote memory of a WRITE, READ or atomic.
    RemoteSegment = mlx5_wqe_raddr_seg[0x80] {
        raddr: u64 = 0x0, 64;
        rkey: MemoryKey = 0x40, 32;
    }

    /// The operands of an atomic.
    AtomicSegment = mlx5_wqe_atomic_seg[0x80] {
        swap_add: u64 = 0x0, 64;
        compare: u64 = 0x40, 64;
    }

    /// A buffer; or inline data, which follows the first four bytes. A KLM has this layout too.
    DataSegment = mlx5_wqe_data_seg[0x80] {
        inline in "byte_count": bool = 0x0, 1;
        length in "byte_count": u32 = 0x1, 31;
        lkey: MemoryKey = 0x20, 32;
        addr: u64 = 0x40, 64;
    }

    /// Opens the list of an interleaved key, in the place of a KLM.
    RepeatBlock = mlx5_stride_block_ctrl_seg[0x80] {
        op: MemoryKey = 0x20, 32;
        repeat_count: u32 = 0x40, 32;
        num_entries: u16 = 0x70, 16;
    }

    /// What an interleaved key takes from one other key in each repetition.
    RepeatEntry = mlx5_stride_block_entry[0x80] {
        stride: u16 = 0x0, 16;
        bcount: u16 = 0x10, 16;
        key: MemoryKey = 0x20, 32;
        va: u64 = 0x40, 64;
    }

    /// Says how a UMR WQE changes its key. Sizes and offsets are in units of 16 bytes.
    UmrSegment = mlx5_wqe_umr_ctrl_seg[0x180] {
        inline in "flags": bool = 0x0, 1;
        fail_if_free in "flags": bool = 0x1, 1;
        fail_unless_free in "flags": bool = 0x2, 1;
        has_offset in "flags": bool = 0x3, 1;
        check_qpn in "flags": bool = 0x4, 1;
        xlt_octowords: u16 = 0x20, 16;
        xlt_offset: u16 = 0x30, 16;
        mkey_mask: u64 = 0x40, 64;
        xlt_offset_47_16: u32 = 0x80, 32;
    }

    /// Opens every WQE of an SRQ and links it to the next.
    SrqLink = mlx5_wqe_srq_next_seg[0x80] {
        next_wqe_index: u16 = 0x10, 16;
    }

    /// A completion. In a 128-byte entry it is the second half.
    Cqe = mlx5_cqe64[0x200] {
        wqe_id: u16 = 0x10, 16;
        lro_push in "lro.tcppsh_abort_dupack": bool = 0x21, 1;
        lro_min_ttl in "lro.min_ttl": u8 = 0x28, 8;
        lro_window in "lro.tcp_win": u16 = 0x30, 16;
        lro_acknowledged in "lro.ack_seq_num": u32 = 0x40, 32;
        rss_hash_result: u32 = 0x60, 32;
        rss_hash_type: u8 = 0x80, 8;
        check_sum: u16 = 0xa0, 16;
        grh in "flags_rqpn": u8 = 0xc2, 2;
        roce_l3_type in "flags_rqpn": u8 = 0xc6, 2;
        source_qpn in "flags_rqpn": Qpn = 0xc8, 24;
        l4_ok in "hds_ip_ext": bool = 0xe5, 1;
        l3_ok in "hds_ip_ext": bool = 0xe6, 1;
        l2_ok in "hds_ip_ext": bool = 0xe7, 1;
        l4_type in "l4_l3_hdr_type": u8 = 0xe9, 3;
        l3_type in "l4_l3_hdr_type": u8 = 0xec, 2;
        vlan_stripped in "l4_l3_hdr_type": bool = 0xef, 1;
        vlan_info: u16 = 0xf0, 16;
        lro_segments in "srqn": u8 = 0x100, 8;
        user_index in "srqn": u32 = 0x108, 24;
        immediate: u32 = 0x120, 32;
        byte_cnt: u32 = 0x160, 32;
        filler in "byte_cnt": bool = 0x160, 1;
        strides in "byte_cnt": u16 = 0x161, 15;
        timestamp_h: u32 = 0x180, 32;
        timestamp_l: u32 = 0x1a0, 32;
        wqe_opcode in "sop_drop_qpn": WqeOpcode = 0x1c0, 8;
        qpn in "sop_drop_qpn": Qpn = 0x1c8, 24;
        flow_tag in "sop_drop_qpn": u32 = 0x1c8, 24;
        wqe_counter: u16 = 0x1e0, 16;
        opcode in "op_own": CqeOpcode = 0x1f8, 4;
        format in "op_own": u8 = 0x1fc, 2;
        solicited in "op_own": bool = 0x1fe, 1;
        owner in "op_own": bool = 0x1ff, 1;
    }

    /// What differs in a completion from the first of its compressed run.
    MiniCqe = mlx5_mini_cqe8[0x40] {
        rx_hash_result: u32 = 0x0, 32;
        checksum: u16 = 0x0, 16;
        stridx: u16 = 0x10, 16;
        byte_cnt: u32 = 0x20, 32;
    }

    /// What an error completion holds in place of a [`Cqe`]'s timestamp.
    ErrorCqe = mlx5_err_cqe[0x200] {
        vendor_err_synd: u8 = 0x1b0, 8;
        syndrome: CqeSyndrome = 0x1b8, 8;
    }

    /// An event. Which data fields apply depends on its type.
    Eqe = mlx5_eqe[0x200] {
        event_type in "type": EventType = 0x8, 8;
        sub_type: u8 = 0x18, 8;
        command_slots in "data.cmd.vector": u32 = 0x100, 32;
        num_pages in "data.req_pages.num_pages": u32 = 0x120, 32;
        failed_cqn in "data.cq_err.cqn": Cqn = 0x108, 24;
        function_id in "data.vhca_state.function_id": u16 = 0x110, 16;
        port in "data.port.port": u8 = 0x140, 4;
        cq_syndrome in "data.cq_err.syndrome": u8 = 0x158, 8;
        fault_key in "data.page_fault.rdma.r_key": MemoryKey = 0x120, 32;
        fault_wqe in "data.page_fault.wqe.wqe_index": u16 = 0x130, 16;
        fault_length in "data.page_fault.rdma.rdma_op_len": u32 = 0x160, 32;
        fault_token in "data.page_fault.wqe.token": u32 = 0x160, 32;
        fault_address in "data.page_fault.rdma.rdma_va": u64 = 0x180, 64;
        fault_type in "data.page_fault.wqe.pftype_wq": u8 = 0x1c0, 8;
        queue_type in "data.qp_srq.type": u8 = 0x1a0, 8;
        queue in "data.qp_srq.qp_srq_n": u32 = 0x1c8, 24;
        cqn in "data.comp.cqn": Cqn = 0x1c8, 24;
        owner_bit in "owner": bool = 0x1ff, 1;
    }
}
