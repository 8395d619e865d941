//! BAR0's registers and the command queue's memory.

use crate::layout::layouts;
use crate::{DeliveryStatus, Opcode, Status};

/// The bytes of BAR0 that one UAR takes.
pub const UAR_SIZE: u64 = 4096;

/// Offsets of the words of the [`InitSegment`] that the driver writes.
pub mod init {
    pub const QUEUE_ADDRESS_HIGH: u64 = 0x10;
    pub const QUEUE_ADDRESS_LOW: u64 = 0x14;
    pub const COMMAND_DOORBELL: u64 = 0x18;
}

/// Offsets of the doorbells in a UAR page.
pub mod uar {
    /// Arms a CQ; takes a [`CqDoorbell`](super::CqDoorbell).
    pub const CQ_ARM: u64 = 0x20;
    /// Sets an EQ's consumer index (bits 23:0) and arms it; the EQ is in bits 31:24.
    pub const EQ_ARM: u64 = 0x40;
    /// Sets an EQ's consumer index without arming it.
    pub const EQ_UPDATE: u64 = 0x48;
    /// From here on, each register takes the first 8 bytes of the last WQE posted.
    pub const SEND: u64 = 0x800;
    /// The distance between those registers.
    pub const SEND_REGISTER: u64 = 0x100;
}

/// Arms a CQ for one completion event.
#[derive(Clone, Copy, Debug)]
pub struct CqDoorbell(pub u64);

impl CqDoorbell {
    /// The doorbell for `cqn`, whose owner has consumed `consumer` CQEs.
    pub fn new(cqn: crate::Cqn, consumer: u32, solicited_only: bool) -> Self {
        let command = u32::from(solicited_only) << 24 | consumer & 0xff_ffff;
        Self(u64::from(command) << 32 | u64::from(cqn.0))
    }

    /// The CQ to arm.
    pub fn cqn(self) -> crate::Cqn {
        crate::Cqn((self.0 & 0xff_ffff) as u32)
    }

    /// The low 24 bits of the number of CQEs consumed.
    pub fn consumer(self) -> u32 {
        (self.0 >> 32 & 0xff_ffff) as u32
    }

    /// Whether only solicited and error completions raise the event.
    pub fn solicited_only(self) -> bool {
        self.0 >> 56 & 1 != 0
    }
}

layouts! {
    /// The start of BAR0.
    InitSegment = mlx5_init_seg[0x10080] {
        fw_minor in "fw_rev": u16 = 0x0, 16;
        fw_major in "fw_rev": u16 = 0x10, 16;
        command_interface in "cmdif_rev_fw_sub": u16 = 0x20, 16;
        fw_subminor in "cmdif_rev_fw_sub": u16 = 0x30, 16;
        cmdq_addr_h: u32 = 0x80, 32;
        cmdq_page in "cmdq_addr_l_sz": u32 = 0xa0, 20;
        interface_state in "cmdq_addr_l_sz": u8 = 0xb5, 3;
        log_cmdq_size in "cmdq_addr_l_sz": u8 = 0xb8, 4;
        log_cmdq_stride in "cmdq_addr_l_sz": u8 = 0xbc, 4;
        cmd_dbell: u32 = 0xc0, 32;
        busy in "initializing": bool = 0xfe0, 1;
        embedded_cpu in "initializing": bool = 0xfe8, 1;
        can_reset in "initializing": bool = 0xfe1, 1;
        health: HealthBuffer = 0x1000, 0x200;
        command_ms in "cmd_exec_to": u32 = 0x7fcc, 20;
        queue_start_ms in "cmd_q_init_to": u32 = 0x7fec, 20;
        internal_timer_h: u32 = 0x8000, 32;
        internal_timer_l: u32 = 0x8020, 32;
        health_counter: u32 = 0x8080, 32;
    }

    /// The firmware's report of its own health.
    HealthBuffer = health_buffer[0x200] {
        fw_ver: u32 = 0x180, 32;
        hw_id: u32 = 0x1a0, 32;
        rfr_severity: u8 = 0x1c0, 8;
        synd: u8 = 0x1e8, 8;
        ext_synd: u16 = 0x1f0, 16;
    }

    /// A slot of the command queue.
    CommandSlot = mlx5_cmd_layout[0x200] {
        transport in "type": u8 = 0x0, 8;
        inlen: u32 = 0x20, 32;
        in_ptr: u64 = 0x40, 64;
        input in "in": [u8; 16] = 0x80, 128;
        output in "out": [u8; 16] = 0x100, 128;
        out_ptr: u64 = 0x180, 64;
        outlen: u32 = 0x1c0, 32;
        token: u8 = 0x1e0, 8;
        delivery in "status_own": DeliveryStatus = 0x1f8, 7;
        device_owns in "status_own": bool = 0x1ff, 1;
    }

    /// A link in the chain that holds a command's bytes after the first 16.
    Mailbox = mlx5_cmd_prot_block[0x1200] {
        data: [u8; 512] = 0x0, 0x1000;
        next: u64 = 0x1180, 64;
        block_num: u32 = 0x11c0, 32;
        token: u8 = 0x11e8, 8;
    }

    /// The start of every command's input.
    CommandHeader = mlx5_ifc_mbox_in_bits[0x80] {
        opcode: Opcode = 0x0, 16;
        uid: u16 = 0x10, 16;
        op_mod: u16 = 0x30, 16;
    }

    /// The start of every command's output, and the whole of most.
    ReplyHeader = mlx5_ifc_mbox_out_bits[0x80] {
        status: Status = 0x0, 8;
        syndrome: u32 = 0x20, 32;
    }
}
