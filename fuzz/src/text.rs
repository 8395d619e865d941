//! Fault rules and control requests, a line for each.

use std::time::Duration;

use cxemu_emu::Rule;
use cxemu_harness::driver::{Command, Result, Work};
use cxemu_ifc::Opcode;

use crate::world::World;

const MOST_LINES: usize = 16;

/// Runs `take` for each line, with a command and traffic after it.
fn each_line(input: &[u8], take: impl Fn(&World, &str)) -> Result<()> {
    let world = World::new()?;
    for line in String::from_utf8_lossy(input).lines().take(MOST_LINES) {
        take(&world, line);
        let write = Work::write(world.region.sge(0..5000), world.region.remote(8192));
        let _ = (world.qps[0].post(write), world.device.submit(&Command::bare(Opcode::NOP), 16));
        world.work();
        world.device.testbed().skip(Duration::from_millis(1));
    }
    // Some faults outlast a reset, as they are meant to.
    Ok(())
}

pub fn rules(input: &[u8]) -> Result<()> {
    each_line(input, |world, line| {
        if let Ok(rule) = Rule::parse(line) {
            let text = rule.to_string();
            assert_eq!(Rule::parse(&text).expect("a rule reads back").to_string(), text);
        }
        let _ =
            world.device.testbed().emulator().add_fault(line).map_err(|error| error.to_string());
    })
}

pub fn control(input: &[u8]) -> Result<()> {
    each_line(input, |world, line| {
        if let Ok(request) = serde_json::from_str(line) {
            let _ = world
                .device
                .testbed()
                .emulator()
                .control(request)
                .map_err(|error| error.to_string());
        }
    })
}
