//! The card's limits, as base-two logarithms where the name says so. They are a real card's.

pub const LOG_QPS: u8 = 17;
pub const LOG_QUEUE_ENTRIES: u8 = 15;
pub const LOG_CQS: u8 = 24;
pub const LOG_CQ_ENTRIES: u8 = 22;
pub const LOG_EQS: u8 = 7;
pub const LOG_EQ_ENTRIES: u8 = 22;
pub const LOG_KEYS: u8 = 24;
pub const LOG_KLMS: u8 = 16;
pub const LOG_DOMAINS: u8 = 23;
pub const LOG_SRQS: u8 = 23;
pub const LOG_MESSAGE: u8 = 30;
pub const LOG_READS: u8 = 4;
pub const LOG_MULTICAST_GROUPS: u8 = 21;
pub const LOG_INTERFACES: u8 = 19;
pub const LOG_RQT_ENTRIES: u8 = 11;
pub const LOG_LSO: u8 = 18;
pub const QPS_PER_MULTICAST_GROUP: u32 = 240;
pub const SEND_WQE_BYTES: u16 = 1024;
pub const RECEIVE_WQE_BYTES: u16 = 512;
pub const GIDS: u16 = 255;
pub const VECTORS: u16 = 64;
/// How many keys deep an indirect key may lead.
pub const INDIRECTION: u8 = 4;
/// The bytes of translations that all keys of a function may hold: 512 GiB in 4 KiB pages.
pub const TRANSLATION_BYTES: usize = 1 << 30;
/// The bytes of page lists that all queues of a function may hold: 64 GiB in 4 KiB pages.
pub const RING_LIST_BYTES: usize = 128 << 20;
/// The initiators that a DC target remembers. It forgets the one that connected longest ago.
pub const DC_CONNECTIONS: usize = 4096;
/// The completions in a compressed run.
pub const COMPRESSED_CQES: u16 = 64;
/// The encodings of the path MTUs from 256 to 4096 bytes.
pub const MTUS: std::ops::RangeInclusive<u8> = 1..=5;
