//! Lifetimes, references and limits. Syndromes are those that real cards have logged.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr};

use cxemu_ifc::{AllocUarOut, DeallocUarIn, UarPage, Xrcdn};

use crate::support::*;

const IN_USE: Status = Status::BAD_RESOURCE_STATE;

fn smallest(service: ServiceType, cq: &Cq) -> QpOptions<'_> {
    QpOptions { send_blocks: 1, receives: 0, ..QpOptions::new(service, cq) }
}

#[test]
fn a_domain_is_freed_only_after_all_that_uses_it() -> Result<()> {
    let end = Endpoint::new(&card()?, ServiceType::RC, 64)?;
    let srq = end.pd.create_srq(SrqOptions::default())?;
    let users: [&dyn Fn() -> Result<()>; 3] =
        [&|| end.qp.destroy(), &|| end.region.destroy(), &|| srq.destroy()];
    for destroy in users {
        assert_eq!(refusal(end.pd.dealloc()), (IN_USE, 0xef0c8a));
        destroy()?;
    }
    end.pd.dealloc()?;
    refusal(end.pd.dealloc());
    Ok(())
}

#[test]
fn a_qp_holds_both_its_cqs_and_its_srq() -> Result<()> {
    let device = card()?;
    let pd = device.alloc_pd()?;
    let send_cq = &device.create_cq(CqOptions::default())?;
    let receive_cq = &device.create_cq(CqOptions::default())?;
    let srq = pd.create_srq(SrqOptions::default())?;
    let options =
        QpOptions { receive_cq, srq: Some(&srq), ..QpOptions::new(ServiceType::RC, send_cq) };
    let qp = pd.create_qp(&options)?;
    assert_eq!(refusal(send_cq.destroy()).0, IN_USE);
    assert_eq!(refusal(receive_cq.destroy()).0, IN_USE);
    assert_eq!(refusal(srq.destroy()).0, IN_USE);
    qp.destroy()?;
    send_cq.destroy()?;
    receive_cq.destroy()?;
    srq.destroy()
}

#[test]
fn an_xrc_srq_holds_its_domain_and_cq() -> Result<()> {
    let device = card()?;
    let (xrcd, cq) = (device.alloc_xrcd()?, device.create_cq(CqOptions::default())?);
    let srq = device.alloc_pd()?.create_xrc_srq(xrcd, &cq, SrqOptions::default())?;
    assert_eq!(refusal(device.dealloc_xrcd(xrcd)).0, IN_USE);
    assert_eq!(refusal(cq.destroy()).0, IN_USE);
    srq.destroy()?;
    device.dealloc_xrcd(xrcd)?;
    cq.destroy()
}

#[test]
fn a_destroyed_object_is_gone() -> Result<()> {
    let end = Endpoint::new(&card()?, ServiceType::RC, 64)?;
    end.qp.destroy()?;
    end.cq.destroy()?;
    end.region.destroy()?;
    assert_eq!(refusal(end.qp.reset()), (Status::BAD_RESOURCE_STATE, 0x7ea02d));
    assert_eq!(refusal(end.qp.destroy()), (Status::BAD_RESOURCE_STATE, 0x25b161));
    assert_eq!(refusal(end.cq.moderate(1, 1)), (Status::BAD_RESOURCE_STATE, 0x1d7771));
    refusal(end.qp.query());
    refusal(end.cq.query());
    assert_eq!(refusal(end.cq.destroy()), (Status::BAD_RESOURCE_STATE, 0x1870ad));
    refusal(end.region.query());
    refusal(end.region.destroy());
    Ok(())
}

#[test]
fn an_object_cannot_name_one_that_does_not_exist_and_the_attempt_holds_nothing() -> Result<()> {
    let device = card()?;
    let (pd, dead_pd) = (device.alloc_pd()?, device.alloc_pd()?);
    let cq = device.create_cq(CqOptions::default())?;
    let dead_cq = device.create_cq(CqOptions::default())?;
    let dead_srq = pd.create_srq(SrqOptions::default())?;
    dead_pd.dealloc()?;
    dead_cq.destroy()?;
    dead_srq.destroy()?;
    let sound = QpOptions::new(ServiceType::RC, &cq);
    refusal(dead_pd.create_qp(&sound));
    refusal(dead_pd.create_physical_key(Access::empty()));
    refusal(dead_pd.create_srq(SrqOptions::default()));
    refusal(pd.create_qp(&QpOptions { receive_cq: &dead_cq, ..sound }));
    refusal(pd.create_qp(&QpOptions { send_cq: &dead_cq, ..sound }));
    refusal(pd.create_qp(&QpOptions { srq: Some(&dead_srq), ..sound }));
    refusal(pd.create_xrc_srq(Xrcdn(0x7777), &cq, SrqOptions::default()));
    cq.destroy()?;
    pd.dealloc()
}

#[test]
fn a_service_that_roce_lacks_is_refused() -> Result<()> {
    const QP0: ServiceType = ServiceType(0x7);
    let device = card()?;
    let cq = device.create_cq(CqOptions::default())?;
    let result = device.alloc_pd()?.create_qp(&QpOptions::new(QP0, &cq));
    assert_eq!(refusal(result), (Status::BAD_PARAMETER, 0x48b5c0));
    Ok(())
}

#[test]
fn queues_can_be_as_large_as_the_limits_say_and_no_wider() -> Result<()> {
    let device = card()?;
    let (pd, cq) = (device.alloc_pd()?, device.create_cq(CqOptions::default())?);
    let options = QpOptions::new(ServiceType::RC, &cq);
    pd.create_qp(&QpOptions { send_blocks: 32768, receives: 32768, receive_sges: 32, ..options })?;
    pd.create_srq(SrqOptions { entries: 32767, sges: 31 })?;
    let wide_qp = pd.create_qp(&QpOptions { receive_sges: 64, ..options });
    assert_eq!(refusal(wide_qp).0, Status::BAD_PARAMETER);
    let long_srq = pd.create_srq(SrqOptions { entries: 32768, sges: 1 });
    assert_eq!(refusal(long_srq).0, Status::BAD_PARAMETER);
    Ok(())
}

/// A real card keeps about two hundred QPs for itself.
#[test]
fn qps_run_out_at_the_limit_and_a_freed_one_can_be_had_again() -> Result<()> {
    const LIMIT: usize = 1 << 17;
    let device = card()?;
    let (pd, cq) = (device.alloc_pd()?, device.create_cq(CqOptions::default())?);
    let create = || pd.create_qp(&smallest(ServiceType::RC, &cq));
    let qps: Vec<Qp> = (0..=LIMIT).map_while(|_| create().ok()).collect();
    assert!((LIMIT - 512..=LIMIT).contains(&qps.len()), "{} QPs", qps.len());
    assert_eq!(refusal(create()), (Status::BAD_RESOURCE, 0x65b500));
    let numbers: HashSet<Qpn> = qps.iter().map(Qp::number).collect();
    assert_eq!(numbers.len(), qps.len());
    assert!(!numbers.contains(&Qpn(0)) && !numbers.contains(&Qpn::GSI));
    qps[1000].destroy()?;
    create().map(drop)
}

#[test]
fn uar_pages_lie_in_the_bar_clear_of_its_registers_and_run_out() -> Result<()> {
    let device = card()?;
    let alloc = || device.query::<AllocUarOut>(&Command::bare(Opcode::ALLOC_UAR));
    let pages: Vec<u32> = (0..8192).map_while(|_| Some(alloc().ok()?.uar().0)).collect();
    // BAR0 has 32 MiB. The init segment and the MSI-X table and pending bits take four pages.
    assert!(!pages.is_empty() && pages.iter().all(|page| (4..8192).contains(page)));
    assert_eq!(refusal(alloc()), (Status::LIMITS_EXCEEDED, 0x5a7939));
    device.run(&Command::new(
        Opcode::DEALLOC_UAR,
        DeallocUarIn::default().with_uar(UarPage(pages[7])),
    ))?;
    alloc().map(drop)
}

#[test]
fn no_key_has_the_value_that_ends_a_scatter_list() -> Result<()> {
    let device = card()?;
    let pd = device.alloc_pd()?;
    for _ in 0..16 {
        let key = pd.create_physical_key(Access::empty())?.value();
        assert_ne!(key.index(), MemoryKey::END_OF_LIST.index());
    }
    Ok(())
}

#[test]
fn a_multicast_group_holds_240_qps() -> Result<()> {
    let group = IpAddr::V4(Ipv4Addr::new(239, 1, 1, 1));
    let device = card()?;
    let (pd, cq) = (device.alloc_pd()?, device.create_cq(CqOptions::default())?);
    let create = || pd.create_qp(&smallest(ServiceType::UD, &cq));
    for _ in 0..240 {
        create()?.attach(group)?;
    }
    let outsider = create()?;
    assert_eq!(refusal(outsider.attach(group)).0, Status::LIMITS_EXCEEDED);
    refusal(outsider.detach(group));
    Ok(())
}
