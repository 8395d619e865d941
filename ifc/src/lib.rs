//! The mlx5 binary interface as types. Only the fields that the project uses are declared.

#![cfg_attr(test, allow(clippy::restriction, clippy::pedantic))]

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
