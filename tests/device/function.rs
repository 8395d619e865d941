//! Probe, commands, the port, teardown and reset.

use std::collections::HashSet;

use cxemu_ifc::{
    AllocPdOut, AtomicCaps, CapabilityType, CmdHcaCap, Layout, PaosReg, PmtuReg, QueryAdapterOut,
    RegisterId,
};

use crate::support::*;

const HEALTH_COUNTER: u64 = 0x1010;
const TIMER_HIGH: u64 = 0x1000;
const TIMER_LOW: u64 = 0x1004;

#[test]
fn the_card_is_a_connectx_6_dx() -> Result<()> {
    let device = card()?;
    assert_eq!((device.config(0), device.config(2)), (0x15b3, 0x101d));
    let adapter: QueryAdapterOut = device.query(&Command::bare(Opcode::QUERY_ADAPTER))?;
    assert_eq!(adapter.query_adapter_struct().ieee_vendor_id(), 0x0002c9);
    assert!(adapter.query_adapter_struct().vsd_contd_psid().starts_with(b"MT_0000000359"));
    Ok(())
}

/// The values are worked back from `ibv_devinfo -v` of a real card.
#[test]
fn the_limits_are_a_real_cards() -> Result<()> {
    let device = card()?;
    let caps: CmdHcaCap = device.capabilities(CapabilityType::GENERAL)?;
    assert_eq!((caps.log_max_qp(), caps.log_max_qp_sz()), (17, 15));
    assert_eq!((caps.log_max_cq(), caps.log_max_cq_sz()), (24, 22));
    assert_eq!((caps.log_max_srq(), caps.log_max_srq_sz()), (23, 15));
    assert_eq!((caps.log_max_mkey(), caps.log_max_pd(), caps.log_max_msg()), (24, 23, 30));
    assert_eq!((caps.log_max_ra_req_qp(), caps.log_max_ra_res_qp()), (4, 4));
    assert_eq!((caps.log_max_mcg(), caps.max_qp_mcg()), (21, 240));
    assert_eq!((caps.device_frequency_khz(), caps.local_ca_ack_delay()), (1_000_000, 16));
    Ok(())
}

/// The driver's block is zero but for the byte order.
#[test]
fn setting_the_atomic_byte_order_keeps_the_other_atomic_capabilities() -> Result<()> {
    let caps: AtomicCaps = card()?.capabilities(CapabilityType::ATOMIC)?;
    assert_eq!(caps.atomic_req_8B_endianness_mode(), 1);
    assert_eq!((caps.atomic_operations() & 0b11, caps.atomic_size_qp() & 8), (0b11, 8));
    Ok(())
}

#[test]
fn cards_have_their_own_unicast_addresses() -> Result<()> {
    let (left, right) = cards()?;
    assert_ne!(left.mac(), right.mac());
    assert!(!left.mac().is_group());
    assert_ne!(left.vport()?.node_guid(), right.vport()?.node_guid());
    Ok(())
}

#[test]
fn the_health_counter_moves_and_the_timer_counts_nanoseconds() -> Result<()> {
    let device = card()?;
    let timer = || u64::from(device.read32(TIMER_HIGH)) << 32 | u64::from(device.read32(TIMER_LOW));
    let (health, start) = (device.read32(HEALTH_COUNTER), timer());
    device.testbed().run_for(Duration::from_secs(5))?;
    assert_eq!(timer() - start, 5_000_000_000);
    assert!(![health, 0, u32::MAX].contains(&device.read32(HEALTH_COUNTER)));
    Ok(())
}

#[test]
fn every_slot_can_hold_a_command_at_once() -> Result<()> {
    let device = card()?;
    let mut domains = HashSet::new();
    // Enough rounds to take the command EQ round its ring several times.
    for _ in 0..40 {
        let submit = |_| device.submit(&Command::bare(Opcode::ALLOC_PD), AllocPdOut::SIZE);
        for ticket in (0..31).map(submit).collect::<Result<Vec<_>>>()?.into_iter().rev() {
            domains.insert(AllocPdOut::from_prefix(&device.collect(ticket)?).pd());
        }
    }
    assert_eq!(domains.len(), 40 * 31);
    Ok(())
}

#[test]
fn what_the_firmware_does_not_know_is_refused() -> Result<()> {
    let device = card()?;
    assert_eq!(refusal(device.run(&Command::bare(Opcode(0x7777)))).0, Status::BAD_OPERATION);
    assert_eq!(refusal(device.run(&Command::bare(Opcode::CREATE_XRQ))).0, Status::BAD_OPERATION);
    // Each of these statuses reaches the driver's caller as EINVAL.
    let invalid = [Status::BAD_OPERATION, Status::BAD_PARAMETER];
    let register = device.read_register(RegisterId(0x7777), PaosReg::default());
    assert!(invalid.contains(&refusal(register).0));
    assert!(invalid.contains(&refusal(device.run(&Command::bare(Opcode::ALLOC_PD).op_mod(9))).0));
    device.run(&Command::bare(Opcode::NOP))
}

#[test]
fn a_command_that_is_cut_short_is_refused() -> Result<()> {
    let device = card()?;
    assert_eq!(refusal(device.run(&Command::bare(Opcode::CREATE_QP))).0, Status::BAD_INPUT_LENGTH);
    Ok(())
}

#[test]
fn objects_need_a_started_function() -> Result<()> {
    let hca = Hca::attach(Testbed::new(1)?.pci(0)?)?;
    assert_eq!(refusal(hca.run(&Command::bare(Opcode::ALLOC_PD))).0, Status::BAD_SYSTEM_STATE);
    Ok(())
}

#[test]
fn the_port_keeps_its_mtu() -> Result<()> {
    let device = card()?;
    device.set_mtu(1500)?;
    let port = device.read_register(RegisterId::PMTU, PmtuReg::default().with_local_port(1))?;
    assert_eq!((port.admin_mtu(), port.oper_mtu(), device.vport()?.mtu()), (1522, 1522, 1522));
    assert_eq!(refusal(device.set_mtu(port.max_mtu())).0, Status::BAD_PARAMETER);
    Ok(())
}

#[test]
fn each_change_of_the_link_is_one_event() -> Result<()> {
    let device = card()?;
    assert!(device.has_carrier()?);
    for (enabled, event) in [(false, Event::PortDown), (true, Event::PortUp)] {
        device.set_port_enabled(enabled)?;
        device.set_port_enabled(enabled)?;
        assert_eq!(device.has_carrier()?, enabled);
        assert_eq!(device.take_events()?, [event]);
    }
    Ok(())
}

#[test]
fn the_driver_can_unload_and_load_again() -> Result<()> {
    let testbed = Testbed::new(1)?;
    for _ in 0..3 {
        testbed.probe(0)?.teardown()?;
    }
    let device = testbed.probe(0)?;
    assert_works(&device, &device)
}

/// After a fatal error the driver starts again with no destroy commands and no PCI reset.
#[test]
fn a_new_probe_discards_the_objects_of_the_last() -> Result<()> {
    let old = card()?;
    let sets = (0..5).map(|_| old.alloc_counter_set()).collect::<Result<Vec<_>>>()?;
    assert_works(&old, &old)?;
    let device = old.testbed().probe(0)?;
    assert_moved(&device.counters()?, &[]);
    refusal(device.counter_set(sets[4].id()).read());
    assert_works(&device, &device)
}

#[test]
fn a_function_level_reset_stops_all_dma_and_forgets_every_object() -> Result<()> {
    let (a, b) = pair()?;
    a.qp.post(Work::write(a.region.sge(0..LEN), b.region.remote(0)))?;
    b.device.reset()?;
    assert_eq!(b.device.config(0x04) & 0b110, 0, "the command register is cleared");
    let device = b.device.testbed().probe(1)?;
    assert_eq!(a.cq.wait()?.status(), Err(RETRIES_EXCEEDED));
    assert_bytes(&bytes(&b, 0..LEN), &vec![0; LEN], "the old driver's memory");
    assert_works(&device, &device)
}

#[test]
fn a_reset_drops_work_that_was_posted() -> Result<()> {
    let (a, b) = pair()?;
    a.qp.post(Work::write(a.region.sge(0..64), b.region.remote(0)))?;
    a.device.reset()?;
    assert_eq!(outcomes(&a)?, []);
    assert_moved(&b.device.counters()?, &[]);
    Ok(())
}
