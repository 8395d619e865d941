//! perftest in one guest, on cxemu and on Soft-RoCE.

use anyhow::Result;
use cxemu_harness::guest::Guest;

use crate::{Figures, SIZES};

pub fn measure() -> Result<Figures> {
    let folder = env!("CARGO_MANIFEST_DIR").into();
    let guest = Guest { folder, memory: 4 << 30, ..Guest::default() };
    let sizes = format!("SIZES={}", SIZES.map(|size| size.to_string()).join(" "));
    let script = "benches/speed/guest/rdma.py";
    let command = ["env", "PYTHONPATH=gallery/checks", &sizes, "python3", "-B", script];
    Ok(serde_json::from_str(&super::output(&guest, &command)?)?)
}
