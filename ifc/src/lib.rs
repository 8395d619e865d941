//! The mlx5 binary interface as types. Only the fields that the project uses are declared.

// What a guest or a frame holds must never cause a panic or lose bits unnoticed.
#![cfg_attr(
    not(test),
    deny(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::unreachable,
        clippy::indexing_slicing,
        clippy::string_slice,
        clippy::cast_possible_truncation,
        clippy::cast_possible_wrap,
        clippy::cast_sign_loss
    )
)]

mod codes;
mod ids;
mod layout;
mod opcode;

pub use codes::*;
pub use ids::*;
pub use layout::{Description, Field, Layout, Value};
pub use opcode::Opcode;

macro_rules! layout_modules {
    ($($module:ident,)*) => {
        $(
            mod $module;
            pub use $module::*;
        )*

        /// Every declared layout.
        pub fn descriptions() -> impl Iterator<Item = &'static Description> {
            [$($module::LAYOUTS),*].into_iter().flatten().copied()
        }
    };
}

layout_modules! {
    capabilities,
    congestion,
    contexts,
    counters,
    dc,
    device,
    device_memory,
    entries,
    eswitch,
    ethernet,
    flow,
    function,
    lag,
    paging,
    port,
    port_counters,
    queues,
    rdma,
}
