//! Memory windows.

use crate::support::*;

/// A window over bytes 1000 to 2000 of a region that has no remote rights of its own.
fn bound(b: &Endpoint, kind: WindowType, access: Access) -> Result<Window> {
    let region = b.pd.register(b.region.buffer(), Access::LOCAL_WRITE)?;
    let mut window = b.pd.create_window(kind)?;
    b.run(Work::umr(&window.bind(&b.qp, region.sge(1000..2000), access)))?;
    Ok(window)
}

#[test]
fn a_window_opens_only_its_part_with_only_its_rights() -> Result<()> {
    for kind in [WindowType::Shared, WindowType::PerQp] {
        for beyond_bounds in [false, true] {
            let (a, b) = pair()?;
            let window = bound(&b, kind, Access::REMOTE_WRITE)?;
            a.run(Work::write(a.region.sge(0..1000), window.key().remote(0)))?;
            assert_eq!(bytes(&b, 1000..2000), bytes(&a, 0..1000));
            let forbidden = match beyond_bounds {
                true => Work::write(a.region.sge(0..8), window.key().remote(993)),
                false => Work::read(a.region.sge(0..8), window.key().remote(0)),
            };
            assert_eq!(failure_of(&a, forbidden), REMOTE_ACCESS);
        }
    }
    Ok(())
}

#[test]
fn only_a_shared_window_works_through_another_qp() -> Result<()> {
    for (kind, expected) in [(WindowType::Shared, Ok(())), (WindowType::PerQp, Err(REMOTE_ACCESS))]
    {
        let (a, b) = pair()?;
        let window = bound(&b, kind, Access::REMOTE_WRITE)?;
        let c = Endpoint::new(&a.device, ServiceType::RC, 8)?;
        c.qp.connect(
            &b.pd.create_qp(&QpOptions::new(ServiceType::RC, &b.cq))?,
            &Default::default(),
        )?;
        c.qp.post(Work::write(c.region.sge(0..8), window.key().remote(0)))?;
        assert_eq!(c.cq.wait()?.status(), expected);
    }
    Ok(())
}

#[test]
fn binding_a_shared_window_again_ends_its_old_key() -> Result<()> {
    let (a, b) = pair()?;
    let mut window = bound(&b, WindowType::Shared, Access::REMOTE_WRITE)?;
    let old = window.key().remote(0);
    b.run(Work::umr(&window.bind(&b.qp, b.region.sge(0..2000), Access::REMOTE_WRITE)))?;
    a.run(Work::write(a.region.sge(0..8), window.key().remote(0)))?;
    assert_eq!(bytes(&b, 0..8), bytes(&a, 0..8));
    assert_eq!(failure_of(&a, Work::write(a.region.sge(0..8), old)), REMOTE_ACCESS);
    Ok(())
}

#[test]
fn a_per_qp_window_must_be_invalidated_before_the_next_bind() -> Result<()> {
    let (a, b) = pair()?;
    let mut window = bound(&b, WindowType::PerQp, Access::REMOTE_WRITE)?;
    let part = b.region.sge(0..8);
    b.run(Work::umr(&Umr::invalidate_window(window.key().value())))?;
    b.run(Work::umr(&window.bind(&b.qp, part, Access::REMOTE_WRITE)))?;

    b.qp.post_receive(0, &[])?;
    a.run(Work::send(Data::List(&[])).invalidate(window.key().value()))?;
    assert_eq!(b.cq.wait_ok()?.invalidated(), Some(window.key().value()));
    b.run(Work::umr(&window.bind(&b.qp, part, Access::REMOTE_WRITE)))?;

    let again = window.bind(&b.qp, part, Access::REMOTE_WRITE);
    assert_eq!(failure_of(&b, Work::umr(&again)).syndrome, CqeSyndrome::WINDOW_BIND);
    Ok(())
}

#[test]
fn only_its_own_qp_can_invalidate_a_per_qp_window() -> Result<()> {
    let (a, b) = pair()?;
    let window = bound(&b, WindowType::PerQp, Access::REMOTE_WRITE)?;
    let other = b.pd.create_qp(&QpOptions::new(ServiceType::RC, &b.cq))?;
    other.connect_one_way(&other, &Connection::default())?;
    other.post(Work::umr(&Umr::invalidate_window(window.key().value())))?;
    assert!(b.cq.wait()?.status().is_err());
    a.run(Work::write(a.region.sge(0..8), window.key().remote(0))).map(drop)
}

#[test]
fn a_window_dies_with_its_region() -> Result<()> {
    let (a, b) = pair()?;
    let mut window = b.pd.create_window(WindowType::Shared)?;
    b.run(Work::umr(&window.bind(&b.qp, b.region.sge(0..8), Access::REMOTE_WRITE)))?;
    b.region.revoke()?;
    assert_eq!(
        failure_of(&a, Work::write(a.region.sge(0..8), window.key().remote(0))),
        REMOTE_ACCESS
    );
    Ok(())
}
