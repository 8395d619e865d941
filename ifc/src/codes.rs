//! Statuses, states, types and flags.

use crate::layout::codes;

codes! {
    /// The status in a command's output.
    Status(u8) {
        OK = 0x0,
        INTERNAL_ERROR = 0x1,
        BAD_OPERATION = 0x2,
        BAD_PARAMETER = 0x3,
        BAD_SYSTEM_STATE = 0x4,
        BAD_RESOURCE = 0x5,
        RESOURCE_BUSY = 0x6,
        NOT_READY = 0x7,
        LIMITS_EXCEEDED = 0x8,
        BAD_RESOURCE_STATE = 0x9,
        BAD_INDEX = 0xa,
        NO_RESOURCES = 0xf,
        BAD_QP_STATE = 0x10,
        BAD_PACKET = 0x30,
        BAD_SIZE = 0x40,
        BAD_INPUT_LENGTH = 0x50,
        BAD_OUTPUT_LENGTH = 0x51,
    }

    /// Whether a command reached the firmware at all.
    DeliveryStatus(u8) {
        OK = 0x0,
        BAD_SIGNATURE = 0x1,
        BAD_TOKEN = 0x2,
        BAD_BLOCK_NUMBER = 0x3,
        BAD_OUTPUT_POINTER = 0x4,
        BAD_INPUT_POINTER = 0x5,
        FIRMWARE_ERROR = 0x6,
        BAD_INPUT_LENGTH = 0x7,
        BAD_OUTPUT_LENGTH = 0x8,
        RESERVED_FIELD_SET = 0x9,
        BAD_DESCRIPTOR = 0x10,
    }

    /// A register of `ACCESS_REG`.
    RegisterId(u16) {
        QCAM = 0x4019,
        PMLP = 0x5002,
        PMTU = 0x5003,
        PTYS = 0x5004,
        PAOS = 0x5006,
        PFCC = 0x5007,
        PPCNT = 0x5008,
        PCMR = 0x5041,
        PCAM = 0x507f,
        NODE_DESC = 0x6001,
        HOST_ENDIANNESS = 0x7004,
        MPCNT = 0x9051,
        MCAM = 0x907f,
        SBCAM = 0xb01f,
        DTOR = 0xc00e,
    }

    /// A block of `QUERY_HCA_CAP`.
    CapabilityType(u16) {
        GENERAL = 0x0,
        ETHERNET = 0x1,
        ODP = 0x2,
        ATOMIC = 0x3,
        ROCE = 0x4,
        FLOW_TABLE = 0x7,
        ESWITCH_FLOW_TABLE = 0x8,
        ESWITCH = 0x9,
        DEBUG = 0xd,
        DEVICE_MEMORY = 0xf,
    }

    /// A QP's transport.
    ServiceType(u8) {
        RC = 0x0,
        UC = 0x1,
        UD = 0x2,
        XRC = 0x3,
        DCI = 0x5,
        DCT = 0x6,
        GSI = 0x8,
        UMR = 0xc,
    }

    /// A QP's state.
    QpState(u8) {
        RESET = 0x0,
        INIT = 0x1,
        RTR = 0x2,
        RTS = 0x3,
        SQ_ERROR = 0x4,
        SQ_DRAINED = 0x5,
        ERROR = 0x6,
        SQ_DRAINING = 0x7,
    }

    /// Where a QP's receive WQEs come from.
    RqType(u8) {
        OWN = 0x0,
        SHARED = 0x1,
        NONE = 0x3,
    }

    /// The state of an Ethernet send or receive queue, or of a plain SRQ.
    WqState(u8) {
        RESET = 0x0,
        READY = 0x1,
        ERROR = 0x3,
    }

    /// How a memory key translates addresses.
    AccessMode(u8) {
        PHYSICAL = 0x0,
        MTT = 0x1,
        KLM = 0x2,
        KSM = 0x3,
    }

    /// The operation of a send WQE.
    WqeOpcode(u8) {
        NOP = 0x00,
        SEND_INVALIDATE = 0x01,
        WRITE = 0x08,
        WRITE_IMMEDIATE = 0x09,
        SEND = 0x0a,
        SEND_IMMEDIATE = 0x0b,
        LSO = 0x0e,
        READ = 0x10,
        COMPARE_SWAP = 0x11,
        FETCH_ADD = 0x12,
        UMR = 0x25,
    }

    /// What a CQE reports.
    CqeOpcode(u8) {
        REQUESTER = 0x0,
        WRITE_IMMEDIATE = 0x1,
        SEND = 0x2,
        SEND_IMMEDIATE = 0x3,
        SEND_INVALIDATE = 0x4,
        RESIZE = 0x5,
        REQUESTER_ERROR = 0xd,
        RESPONDER_ERROR = 0xe,
        INVALID = 0xf,
    }

    /// Why a WQE failed.
    CqeSyndrome(u8) {
        LOCAL_LENGTH = 0x01,
        LOCAL_QP_OPERATION = 0x02,
        LOCAL_PROTECTION = 0x04,
        FLUSHED = 0x05,
        WINDOW_BIND = 0x06,
        BAD_RESPONSE = 0x10,
        LOCAL_ACCESS = 0x11,
        REMOTE_INVALID_REQUEST = 0x12,
        REMOTE_ACCESS = 0x13,
        REMOTE_OPERATION = 0x14,
        RETRIES_EXCEEDED = 0x15,
        RNR_RETRIES_EXCEEDED = 0x16,
        REMOTE_ABORTED = 0x22,
    }

    /// What an EQE reports.
    EventType(u8) {
        COMPLETION = 0x00,
        PATH_MIGRATED = 0x01,
        COMMUNICATION_ESTABLISHED = 0x02,
        SQ_DRAINED = 0x03,
        CQ_ERROR = 0x04,
        WQ_FATAL = 0x05,
        PORT_CHANGE = 0x09,
        COMMAND = 0x0a,
        PAGE_REQUEST = 0x0b,
        PAGE_FAULT = 0x0c,
        VHCA_STATE_CHANGE = 0x0f,
        WQ_INVALID_REQUEST = 0x10,
        WQ_ACCESS_ERROR = 0x11,
        SRQ_FATAL = 0x12,
        SRQ_LAST_WQE = 0x13,
        SRQ_LIMIT = 0x14,
        DCT_DRAINED = 0x1c,
    }

    /// The traffic that a flow table sees.
    FlowTableType(u8) {
        NIC_RX = 0x0,
        NIC_TX = 0x1,
        EGRESS_ACL = 0x2,
        INGRESS_ACL = 0x3,
        FDB = 0x4,
        RDMA_RX = 0x7,
        RDMA_TX = 0x8,
    }
}

impl RegisterId {
    /// RoCE's retransmission settings. The vendor documents it; the kernel has no name for it.
    pub const ROCE_ACCL: Self = Self(0x402c);
}

bitflags::bitflags! {
    /// `opt_param_mask`: the optional fields that a QP transition carries.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct QpOptions: u32 {
        const ALTERNATE_PATH = 1 << 0;
        const REMOTE_READ = 1 << 1;
        const REMOTE_ATOMIC = 1 << 2;
        const REMOTE_WRITE = 1 << 3;
        const PKEY_INDEX = 1 << 4;
        const Q_KEY = 1 << 5;
        const RNR_TIMEOUT = 1 << 6;
        const PRIMARY_PATH = 1 << 7;
        const MAX_READS_OUT = 1 << 8;
        const MAX_READS_IN = 1 << 9;
        const MIGRATION_STATE = 1 << 10;
        const RETRY_COUNT = 1 << 12;
        const RNR_RETRY = 1 << 13;
        const ACK_TIMEOUT = 1 << 14;
        const LAG_AFFINITY = 1 << 15;
        const PORT = 1 << 16;
        const COUNTER_SET = 1 << 25;
    }

    /// `mkey_mask`: the fields of a memory key that a UMR WQE changes.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct UmrFields: u64 {
        const LENGTH = 1 << 0;
        const PAGE_SIZE = 1 << 1;
        const START_ADDRESS = 1 << 6;
        const PD = 1 << 7;
        const REMOTE_INVALIDATE = 1 << 8;
        const VARIANT = 1 << 13;
        const QPN = 1 << 14;
        const LOCAL_READ = 1 << 17;
        const LOCAL_WRITE = 1 << 18;
        const REMOTE_READ = 1 << 19;
        const REMOTE_WRITE = 1 << 20;
        const ATOMIC = 1 << 21;
        const FREE = 1 << 29;
    }
}
