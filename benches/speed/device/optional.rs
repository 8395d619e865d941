//! The optional counters, with the tables that `mlx5_ib` makes when all of them are enabled.

use cxemu_harness::driver::{Device, FlowAction, FlowTable, Result};
use cxemu_ifc::{FlowTableType, FteMatchParam, FteMatchSetLyr24, FteMatchSetMisc};

/// A table's mask, and the values of its rules.
type Matches = (FteMatchParam, Vec<FteMatchParam>);

pub fn enable(device: &Device) -> Result<()> {
    let marks = |version| {
        let outer = FteMatchSetLyr24::default().with_ip_ecn(3).with_ip_version(version);
        FteMatchParam::default().with_outer_headers(outer)
    };
    let opcode = |code| {
        FteMatchParam::default()
            .with_misc_parameters(FteMatchSetMisc::default().with_bth_opcode(code))
    };
    let marked = (marks(0xf), vec![marks(4), marks(6)]);
    let notices = (opcode(0xff), vec![opcode(0x81)]);
    let all = (FteMatchParam::default(), vec![FteMatchParam::default()]);
    chain(device, FlowTableType::RDMA_RX, &[&marked, &notices, &all])?;
    chain(device, FlowTableType::RDMA_TX, &[&notices, &all])
}

/// Tables that each have a counter, and whose misses go on to the next.
fn chain(device: &Device, kind: FlowTableType, tables: &[&Matches]) -> Result<()> {
    let mut next: Option<FlowTable> = None;
    for (level, (mask, values)) in (1..=tables.len() as u8).zip(tables).rev() {
        let (table, counter) =
            (device.create_flow_table(kind, level, 1)?, device.alloc_flow_counter()?);
        let group = table.create_group(0..2, *mask)?;
        for (place, value) in (0..).zip(values) {
            group.add_rule(place, *value, FlowAction::Allow, Some(&counter))?;
        }
        table.set_miss(next.as_ref())?;
        next = Some(table);
    }
    next.map_or(Ok(()), |first| first.set_root(true))
}
