//! The numbers by which the driver names the device's objects.

use crate::layout::newtype;

/// An object's number, as tables and messages use it.
pub trait Id: Copy + Eq + std::hash::Hash + std::fmt::Debug {
    /// The id with this number.
    fn new(number: u32) -> Self;
    /// The id's number.
    fn number(self) -> u32;
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The numbers of one type of id.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum IdSpace {
            $($name,)*
        }

        $(
            newtype!($(#[$doc])* $name(u32) in IdSpace::$name);

            impl Id for $name {
                #[inline(always)]
                fn new(number: u32) -> Self {
                    Self(number)
                }

                #[inline(always)]
                fn number(self) -> u32 {
                    self.0
                }
            }
        )*
    };
}

ids! {
    /// A queue pair. Ethernet send and receive queues are numbered from the same space.
    Qpn,
    /// A completion queue.
    Cqn,
    /// An event queue.
    Eqn,
    /// A shared receive queue, plain or XRC.
    Srqn,
    /// A protection domain.
    Pdn,
    /// An XRC domain.
    Xrcdn,
    /// A page of doorbell registers in BAR0.
    UarPage,
    /// A memory key without its variant byte.
    MkeyIndex,
    /// A transport domain.
    Tdn,
    /// A transport interface for receiving.
    Tirn,
    /// A transport interface for sending.
    Tisn,
    /// A table of receive queues.
    Rqtn,
    /// A Q counter set. Zero means none.
    CounterSetId,
    /// A flow table.
    FlowTableId,
    /// A group of a flow table.
    FlowGroupId,
    /// A flow counter.
    FlowCounterId,
    /// A list of changes that a flow table's entry makes to a packet.
    ModifyHeaderId,
    /// A tunnel's header that a flow table's entry adds or removes.
    ReformatId,
    /// A user context. Commands carry it as their `uid`.
    UctxId,
    /// Memory that a user context has registered for its objects.
    UmemId,
}

impl Qpn {
    /// The number by which the wire knows the GSI QP.
    pub const GSI: Self = Self(1);
    /// The destination QP of a multicast packet.
    pub const MULTICAST: Self = Self(0xff_ffff);
}

newtype! {
    /// An lkey or rkey: an index, and a variant byte that the driver chooses.
    MemoryKey(u32)
}

impl MemoryKey {
    /// The lkey that ends a receive WQE's scatter list early.
    pub const END_OF_LIST: Self = Self(0x100);

    /// Fills the places of an indirect key that lead nowhere yet.
    pub const NULL: Self = Self(0x700);
    /// Marks the first entry of an indirect key as a [`RepeatBlock`](crate::RepeatBlock).
    pub const REPEATED: Self = Self(0x400);

    /// The key with this index and variant byte.
    pub fn new(index: MkeyIndex, variant: u8) -> Self {
        Self(index.0 << 8 | u32::from(variant))
    }

    /// The index of the key's context.
    #[inline]
    pub fn index(self) -> MkeyIndex {
        MkeyIndex(self.0 >> 8)
    }

    /// The byte that tells this key from earlier keys with its index.
    #[inline]
    pub fn variant(self) -> u8 {
        self.0.to_le_bytes()[0]
    }
}

/// The `uid` of a set that QPs of every user context may name.
pub const SHARED_UID: u16 = 0xffff;
