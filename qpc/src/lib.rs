//! The data path: work, completion and event queues, memory keys and the RoCE transport.
//!
//! It does no I/O. [`DataPath::transmit`] gives the queues their turns and returns packets,
//! [`DataPath::receive`] takes packets, and both act on guest memory.

#![cfg_attr(test, allow(clippy::restriction, clippy::pedantic))]

mod addresses;
mod allowance;
mod burst;
mod compression;
pub mod congestion;
mod cq;
mod eq;
mod ethernet;
mod failure;
mod flush;
mod keys;
pub mod limits;
mod mistakes;
mod mkey;
mod ports;
mod qp;
mod receive_queue;
mod ring;
mod schedule;
mod segments;
mod send_queue;
mod sites;
mod table;
mod umr;
mod vport;
mod watch;

use cxemu_counters::Counters;
use cxemu_ifc::{Cqn, Pdn, Qpn, Rqtn, Srqn, Tirc, Tirn, Tisc, Tisn};
use cxemu_net::wire::Encoder;
use cxemu_net::{Mac, Port, Time};
use cxemu_pcie::GuestMemory;
use cxemu_steering::{Steering, VportAddress};

pub use addresses::{Addresses, Gid};
pub use allowance::{Allowance, Exhausted, Share};
pub use burst::{Burst, Outgoing};
pub use cq::{Cq, CqError};
pub use eq::{Eq, Events};
pub use ethernet::{Rq, Rqt, Sq, Strides};
pub use keys::{Keys, TooManyTranslations};
pub use mistakes::{Mistake, Mistakes};
pub use mkey::{Mkey, OWN_BAR, present_page};
pub use ports::{Affinity, Holds, Paused, RocePort, SecondPort};
pub use qp::{Dct, Qp, Transition, TransitionError};
pub use receive_queue::{Order, Owner, ReceiveQueue, ReceiveRing, Srq, XrcTarget};
pub use ring::{Buffer, Ring, RingError};
pub use schedule::{Queue, QueueKind};
pub use send_queue::SendQueue;
pub use sites::{DmaPurpose, FaultSites, Sites, WqeFault, WqeSite};
pub use table::{Table, TableError};
pub use vport::{Egress, Origin};

/// Numbers below this are reserved on a real card, and QP 0 and 1 are special to the drivers.
const FIRST_QPN: u32 = 0x100;

/// Everything of one function that traffic touches. The firmware creates and destroys its objects.
pub struct DataPath {
    pub memory: GuestMemory,
    /// The time of the access, command or packet in hand.
    pub now: Time,
    /// The function's own Ethernet address.
    pub mac: Mac,
    pub vport: VportAddress,
    /// Whether its tables see the metadata that the e-switch gave a packet.
    pub takes_metadata: bool,
    pub port: Port,
    pub counters: Counters,
    pub congestion: congestion::Parameters,
    pub second_port: Option<SecondPort>,
    /// Whether ACK timeouts are taken as given, with no floor and no early retransmissions.
    pub plain_ack_timer: bool,
    /// Whether QPs fetch only WQEs whose doorbell has come. Software's writes to device memory
    /// travel with its doorbells, so its doorbell records can be ahead of them.
    pub awaits_doorbells: bool,
    /// How many DC connections have been opened from here.
    dc_connections: u32,
    pub steering: Steering,
    pub addresses: Addresses,
    /// Datagrams dropped for their Q_Key.
    pub q_key_violations: u16,
    pub sites: Sites,
    pub mistakes: Mistakes,
    pub events: Events,
    pub keys: Keys,
    /// For the page lists of all queues.
    pub ring_pages: Allowance,
    pub pds: Table<Pdn, ()>,
    pub cqs: Table<Cqn, Cq>,
    pub srqs: Table<Srqn, Srq>,
    pub queues: Table<Qpn, Queue>,
    pub rqts: Table<Rqtn, Rqt>,
    pub tirs: Table<Tirn, Tirc>,
    pub tises: Table<Tisn, Tisc>,
    /// Makes frames of the RoCE packets that steering gives to TIRs.
    encoder: Encoder,
    schedule: schedule::Schedule,
    watched: watch::Watched,
}

impl DataPath {
    /// A function with no objects.
    pub fn new(
        mac: Mac,
        vport: VportAddress,
        port: Port,
        counters: Counters,
        congestion: congestion::Parameters,
    ) -> Self {
        Self {
            memory: GuestMemory::default(),
            now: Time::default(),
            mac,
            vport,
            takes_metadata: false,
            port,
            counters,
            congestion,
            second_port: None,
            plain_ack_timer: false,
            awaits_doorbells: false,
            dc_connections: 0,
            steering: Steering::default(),
            addresses: Addresses::default(),
            q_key_violations: 0,
            sites: Sites::default(),
            mistakes: Mistakes::default(),
            events: Events::default(),
            keys: Keys::default(),
            ring_pages: Allowance::new(limits::RING_LIST_BYTES),
            pds: Table::new(1..1 << limits::LOG_DOMAINS),
            cqs: Table::new(1..1 << limits::LOG_CQS),
            srqs: Table::new(1..1 << limits::LOG_SRQS),
            queues: Table::new(FIRST_QPN..1 << limits::LOG_QPS),
            rqts: Table::new(1..1 << limits::LOG_INTERFACES),
            tirs: Table::new(1..1 << limits::LOG_INTERFACES),
            tises: Table::new(1..1 << limits::LOG_INTERFACES),
            encoder: Encoder::default(),
            schedule: schedule::Schedule::default(),
            watched: watch::Watched::default(),
        }
    }

    /// Whether a TIR has this number.
    pub fn has_tir(&self, tirn: Tirn) -> bool {
        self.tirs.contains(tirn)
    }
}
