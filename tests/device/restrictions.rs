//! Scenarios that lower capabilities and limits.

use cxemu_emu::Scenario;
use cxemu_ifc::{CapabilityType, CmdHcaCap, PcamReg, PerProtocolNetworkingOffloadCaps, RegisterId};

use crate::support::*;

fn card_with(settings: &str) -> std::result::Result<Device, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, settings).unwrap();
    let scenario = Scenario::load(file.path()).map_err(|error| error.to_string())?;
    let testbed = Testbed::with_scenario(&scenario).map_err(|error| error.to_string())?;
    Ok(testbed.probe(0).unwrap())
}

#[test]
fn capabilities_of_every_block_and_register_can_be_lowered() -> Result<()> {
    let device = card_with(
        "[capabilities]\nCC_query_allowed = false\nlog_max_qp_sz = 9\nethernet.lro_cap = 0\n\
         pcam.enhanced_features.rx_icrc_encapsulated_counter = false",
    )
    .unwrap();
    let general: CmdHcaCap = device.capabilities(CapabilityType::GENERAL)?;
    assert_eq!((general.cc_query_allowed(), general.cc_modify_allowed()), (false, true));
    assert_eq!(general.log_max_qp_sz(), 9);
    let ethernet: PerProtocolNetworkingOffloadCaps =
        device.capabilities(CapabilityType::ETHERNET)?;
    assert_eq!((ethernet.lro_cap(), ethernet.csum_cap()), (false, true));
    let features = device.read_register(RegisterId::PCAM, PcamReg::default())?.enhanced_features();
    assert_eq!((features.rx_icrc_encapsulated_counter(), features.pfcc_mask()), (false, true));
    Ok(())
}

/// The driver has one domain of its own.
#[test]
fn a_limit_holds_and_a_freed_object_makes_room() -> Result<()> {
    for settings in ["limits.pd = 4", "capabilities.log_max_pd = 2"] {
        let device = card_with(settings).unwrap();
        let domains = [device.alloc_pd()?, device.alloc_pd()?, device.alloc_pd()?];
        assert_eq!(refusal(device.alloc_pd()).0, Status::LIMITS_EXCEEDED);
        domains[0].dealloc()?;
        device.alloc_pd()?;
    }
    Ok(())
}

#[test]
fn one_qp_too_many_is_refused_as_by_a_real_card() {
    let device = card_with("limits.qp = 1").unwrap();
    assert_eq!(refusal(Endpoint::new(&device, ServiceType::RC, 64)), (Status(0x05), 0x65_b500));
}

#[test]
fn a_wrong_setting_is_refused_by_name() {
    for (settings, message) in [
        (
            "\n[capabilities]\natomics = false",
            r#":3: unknown capability "atomics"; the nearest is `atomic`"#,
        ),
        ("capabilities.lro_cap = 0", "the nearest is `ethernet.lro_cap`"),
        ("capabilities.log_max_qp = 18", "log_max_qp can be at most 17, not 18"),
        ("capabilities.atomic = 2", "atomic can be at most 1, not 2"),
        ("capabilities.atomic = 'no'", "atomic must be false or a whole number"),
        ("limits.mkeys = 1", r#"unknown kind of object "mkeys"; the nearest is `mkey`"#),
        ("timeouts.comand = '1s'", "the nearest is `command`"),
        ("timeouts.command = '1 h'", r#"not a time from "1 ms" to "17 min""#),
    ] {
        let error = card_with(settings).err().unwrap();
        assert!(error.contains(message), "{error}");
    }
}
