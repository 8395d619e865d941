//! Faults beyond commands and packets: work, DMA, events, health, start-up and removal.

use cxemu_emu::Scenario;
use cxemu_ifc::{DeliveryStatus, DtorReg, RegisterId};

use crate::support::*;

const INTERFACE_STATE: u64 = 0x14;
const INITIALIZING: u64 = 0x1fc;
const FIRMWARE_VERSION: u64 = 0x230;
const SEVERITY: u64 = 0x238;
const SYNDROMES: u64 = 0x23c;
const HEALTH_COUNTER: u64 = 0x1010;

fn write(a: &Endpoint, b: &Endpoint) -> Work<'static> {
    Work::write(a.region.sge(0..LEN), b.region.remote(0))
}

/// Adds a rule and lets it act.
fn cause(device: &Device, rule: &str) -> Result<()> {
    inject(device, rule);
    settle(device)
}

fn interface_state(pci: &Pci) -> u32 {
    pci.read32(INTERFACE_STATE) >> 8 & 7
}

#[test]
fn a_rejected_command_has_the_delivery_status() -> Result<()> {
    let device = card()?;
    inject(&device, "cmd op=ALLOC_PD count=1 do=reject delivery=BAD_TOKEN");
    let rejected = device.alloc_pd().err();
    assert!(matches!(rejected, Some(Error::Delivery { status: DeliveryStatus(2), .. })));
    device.alloc_pd().map(drop)
}

#[test]
fn a_failed_send_follows_the_earlier_ones_and_flushes_the_later() -> Result<()> {
    let (a, b) = pair()?;
    inject(&a.device, "wqe opcode=WRITE nth=2 do=fail syndrome=REMOTE_ABORTED vendor=7");
    a.qp.post_all([1, 2, 3].map(|id| write(&a, &b).id(id)))?;
    let forced = Failure { syndrome: CqeSyndrome(0x22), vendor: 7 };
    assert_eq!(outcomes(&a)?, [(1, Ok(())), (2, Err(forced)), (3, Err(FLUSHED))]);
    assert_moved(&a.device.counters()?, &[("req_cqe_error", 2), ("req_cqe_flush_error", 1)]);
    assert_moved(&b.device.counters()?, &[("rx_write_requests", 1)]);
    Ok(())
}

#[test]
fn a_failed_receive_fails_its_sender_too() -> Result<()> {
    for with_data in [true, false] {
        let (a, b) = pair()?;
        inject(&a.device, "wqe queue=receive transport=RC do=fail syndrome=LOCAL_PROTECTION");
        b.qp.post_receive(1, &[b.region.sge(0..LEN)])?;
        b.qp.post_receive(2, &[b.region.sge(0..LEN)])?;
        let work =
            if with_data { Work::send(a.region.sge(0..64)) } else { write(&a, &b).immediate(1) };
        assert_eq!(failure_of(&a, work), REMOTE_OPERATION);
        let forced = Failure { syndrome: CqeSyndrome(0x04), vendor: 0 };
        assert_eq!(outcomes(&b)?, [(1, Err(forced)), (2, Err(FLUSHED))]);
    }
    Ok(())
}

#[test]
fn a_hung_wqe_holds_up_only_its_queue_until_it_is_flushed() -> Result<()> {
    let (a, b) = pair()?;
    inject(&a.device, &format!("wqe card=0 qp={} nth=2 do=hang", a.qp.number().0));
    a.qp.post_all([1, 2, 3].map(|id| write(&a, &b).id(id)))?;
    assert_eq!(outcomes(&a)?, [(1, Ok(()))]);
    b.run(write(&b, &a))?;
    a.qp.to_error()?;
    assert_eq!(outcomes(&a)?, [(2, Err(FIRST_FLUSHED)), (3, Err(FLUSHED))]);
    Ok(())
}

/// The second access is to a run of middle packets, which the card would try again one by one.
#[test]
fn one_failed_dma_of_data_fails_the_message() -> Result<()> {
    for (access, expected) in [("read", UNREADABLE_MEMORY), ("write", REMOTE_OPERATION)] {
        for nth in 1..=3 {
            let (a, b) = pair()?;
            inject(&a.device, &format!("dma access={access} nth={nth} do=fail"));
            assert_eq!(failure_of(&a, write(&a, &b)), expected, "{access} {nth}");
            assert_eq!(a.device.testbed().emulator().findings(), []);
        }
    }
    Ok(())
}

#[test]
fn a_failed_dma_of_a_wqe_or_a_cqe_is_an_event() -> Result<()> {
    for access in ["wqe", "cqe"] {
        let (a, b) = pair()?;
        inject(&a.device, &format!("dma access={access} count=1 do=fail"));
        a.qp.post(write(&a, &b))?;
        settle(&a.device)?;
        let of_cq = (access == "cqe").then(|| Event::CqError { cqn: a.cq.number(), syndrome: 2 });
        let of_qp = Event::Qp(EventType::WQ_FATAL, a.qp.number());
        assert_eq!(a.device.take_events()?, of_cq.into_iter().chain([of_qp]).collect::<Vec<_>>());
        assert_eq!(a.qp.state()?, QpState::ERROR);
    }
    Ok(())
}

#[test]
fn an_event_that_reports_a_failure_also_causes_it() -> Result<()> {
    for (event, state) in [
        (EventType::WQ_FATAL, QpState::ERROR),
        (EventType::WQ_ACCESS_ERROR, QpState::ERROR),
        (EventType::WQ_INVALID_REQUEST, QpState::ERROR),
        (EventType::SQ_DRAINED, QpState::RTS),
    ] {
        let (a, b) = pair()?;
        inject(&a.device, &format!("packet card=1 dir=rx count=1 do=event type={event}"));
        a.run(Work::write(a.region.sge(0..8), b.region.remote(0)))?;
        settle(&a.device)?;
        assert_eq!(b.device.take_events()?, [Event::Qp(event, b.qp.number())]);
        assert_eq!((b.qp.state()?, a.qp.state()?), (state, QpState::RTS));
    }
    Ok(())
}

#[test]
fn a_link_flaps_on_time() -> Result<()> {
    let device = card()?;
    inject(&device, "timer period_ms=100 count=2 do=link_down ms=30");
    let mut carrier = Vec::new();
    for millis in [99, 2, 28, 2, 70, 30, 1000] {
        device.testbed().run_for(Duration::from_millis(millis))?;
        carrier.push(device.has_carrier()?);
    }
    assert_eq!(carrier, [true, false, false, true, false, true, true]);
    assert_eq!(device.take_events()?, [Event::PortDown, Event::PortUp].repeat(2));
    Ok(())
}

#[test]
fn a_health_error_that_is_not_fatal_stops_nothing() -> Result<()> {
    let (a, b) = pair()?;
    cause(&a.device, "timer card=0 do=health syndrome=0x10 ext=0x1234")?;
    assert_eq!(a.device.read32(SYNDROMES) & 0xff_ffff, 0x10_1234);
    assert_eq!((a.device.read32(SEVERITY) >> 31, b.device.read32(SYNDROMES)), (0, 0));
    a.run(write(&a, &b)).map(drop)
}

#[test]
fn a_frozen_health_counter_thaws() -> Result<()> {
    let device = card()?;
    cause(&device, "timer do=freeze ms=5000")?;
    let start = device.read32(HEALTH_COUNTER);
    for moved in [false, true] {
        device.testbed().run_for(Duration::from_secs(3))?;
        assert_eq!(device.read32(HEALTH_COUNTER) != start, moved);
    }
    Ok(())
}

#[test]
fn a_fatal_error_stops_the_card_until_the_driver_resets_it() -> Result<()> {
    let (a, b) = pair()?;
    inject(&a.device, "cmd card=1 op=ALLOC_PD count=1 do=health fatal=1 syndrome=8");
    assert!(matches!(b.device.alloc_pd(), Err(Error::Stalled(_))));
    assert_eq!(failure_of(&a, write(&a, &b)), RETRIES_EXCEEDED);
    let offers_reset = b.device.read32(INITIALIZING) >> 30;
    assert_eq!(
        (b.device.read32(SEVERITY) >> 31, interface_state(&b.device), offers_reset),
        (1, 0, 1)
    );

    b.device.write(INTERFACE_STATE, &0x700_u32.to_be_bytes());
    assert_eq!((interface_state(&b.device), b.device.read32(SYNDROMES)), (1, 0));
    let again = b.device.testbed().probe(1)?;
    let (a, b) = Endpoint::pair(&a.device, &again, LEN, &Connection::default())?;
    a.run(write(&a, &b))?;
    assert_eq!(again.testbed().emulator().findings(), []);
    Ok(())
}

#[test]
fn a_removed_card_reads_all_ones_and_returns_reset() -> Result<()> {
    let device = card()?;
    cause(&device, "timer do=remove ms=1000")?;
    assert_eq!((device.config(0), device.read32(FIRMWARE_VERSION)), (0xffff, u32::MAX));
    assert_eq!(device.take_events()?, []);
    device.testbed().run_for(Duration::from_secs(1))?;
    assert_eq!((device.config(0), interface_state(&device)), (0x15b3, 1));
    device.testbed().probe(0).map(drop)
}

#[test]
fn the_start_takes_as_long_as_a_rule_says() -> Result<()> {
    for (rule, took) in [
        ("startup do=delay ms=30000", Some(30)),
        ("startup stage=queue do=delay ms=1000", Some(1)),
        ("startup stage=queue do=delay ms=3000", None),
        ("startup do=hang", None),
    ] {
        let testbed = Testbed::new(1)?;
        testbed.emulator().add_fault(rule).unwrap();
        let probed = testbed.probe(0).map(|_| testbed.now().0 / 1_000_000_000);
        assert_eq!(probed.ok(), took, "{rule}");
    }
    Ok(())
}

#[test]
fn a_page_request_carries_a_signed_count() -> Result<()> {
    let device = card()?;
    cause(&device, "timer do=request_pages pages=300")?;
    cause(&device, "timer do=return_pages pages=2")?;
    let counts = device.take_events()?.into_iter().map(|event| match event {
        Event::Other(eqe) if eqe.0[1] == 0x0b => {
            i32::from_be_bytes(eqe.0[0x24..0x28].try_into().unwrap())
        }
        other => panic!("{other:?}"),
    });
    assert_eq!(counts.collect::<Vec<_>>(), [300, -2]);
    Ok(())
}

#[test]
fn timeouts_reach_the_init_segment_and_the_register() -> Result<()> {
    const COMMAND_AND_QUEUE_START: [u64; 2] = [0xff8, 0xffc];
    assert_eq!(card().map(|card| COMMAND_AND_QUEUE_START.map(|at| card.read32(at)))?, [0, 0]);
    let timeouts = toml::from_str("command = '1 s'\nhealth_poll = '50ms'").unwrap();
    let device = Testbed::with_scenario(&Scenario { timeouts, ..Scenario::default() })?.probe(0)?;
    assert_eq!(COMMAND_AND_QUEUE_START.map(|at| device.read32(at)), [1000, 2000]);
    let register = device.read_register(RegisterId::DTOR, DtorReg::default())?;
    assert_eq!((register.health_poll_to().0, register.fw_reset_to().0), ([0, 0, 0, 50], [0; 4]));
    Ok(())
}
