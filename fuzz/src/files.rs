//! The files that users write or keep: scenarios, campaigns and results.

use std::fs;

use cxemu_emu::Scenario;
use cxemu_harness::campaign::{Campaign, Results};
use cxemu_harness::driver::{Result, Work};

use crate::world::World;

/// Reads the input as each kind of file, and uses what it gives.
pub fn files(input: &[u8]) -> Result<()> {
    let folder = tempfile::tempdir().expect("room for a file");
    let (path, report) = (folder.path().join("input"), folder.path().join("report"));
    fs::write(&path, input).expect("room for a file");
    let _ = Campaign::load(&path).map_err(|error| error.to_string());
    if let Ok(results) = Results::read(&path) {
        let _ = (results.to_string(), Results::merge(std::slice::from_ref(&path)));
        results
            .write_junit(&report)
            .and(results.write_html(&report))
            .expect("results give reports");
    }
    let Ok(scenario) = Scenario::load(&path).map_err(|error| error.to_string()) else {
        return Ok(());
    };
    // An input must write no file. Its faults and limits may well keep the card from starting.
    if let Ok(world) = World::of(Scenario { trace: None, pcap: None, ..scenario }) {
        let _ =
            world.qps[0].post(Work::write(world.region.sge(0..5000), world.region.remote(8192)));
        world.work();
    }
    Ok(())
}
