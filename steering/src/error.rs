//! Why a change to the tables is refused.

/// The result of a change to the tables. A refused change leaves them as they were.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a change to the tables is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the card has no tables of this type")]
    TableType,
    #[error("the table is larger than log_max_ft_size allows")]
    TableSize,
    #[error("no table of this type has this id")]
    NoTable,
    #[error("the miss table or destination table does not exist, or has another type")]
    NoNextTable,
    #[error("the table has no group with this id")]
    NoGroup,
    #[error("the table has no entry at this index")]
    NoEntry,
    #[error("no flow counter has this id")]
    NoCounter,
    #[error("no rewrite has this id")]
    NoRewrite,
    #[error("an entry applies the rewrite")]
    RewriteInUse,
    #[error("an entry or another table leads to the table, or it still has groups")]
    TableInUse,
    #[error("the group still has entries")]
    GroupInUse,
    #[error("the table already has an entry at this index")]
    EntryExists,
    #[error("a table may lead only to a table of a higher level")]
    Level,
    #[error("only an RDMA_RX table can pass its misses to NIC_RX")]
    MissAction,
    #[error("the group's indices are reversed, outside the table or part of another group")]
    GroupRange,
    #[error("the index lies outside the group")]
    IndexOutsideGroup,
    #[error("outer headers are enabled, but their mask is zero")]
    EmptyOuterMask,
    #[error("the mask has bits in a section that is not enabled")]
    SectionNotEnabled,
    #[error("the mask has a field that the card cannot match")]
    UnsupportedField,
    #[error("the value has bits outside the group's mask")]
    ValueOutsideMask,
    #[error(
        "an entry must do exactly one of allow, drop and forward, and may also count, and make the changes that its table can"
    )]
    Actions,
    #[error("the destinations do not suit the actions or the type of table")]
    Destinations,
    #[error("the counters do not suit the actions")]
    Counters,
    #[error("the tables, groups or entries are used up")]
    Full,
}
