//! Every way to register memory, and what a key protects.

use cxemu_ifc::{AccessMode, Mkc, UmrFields};

use crate::support::*;

/// WRITEs a pattern into all of `buffer` through `key`, and sends it back out through the key.
fn round_trip(a: &Endpoint, b: &Endpoint, key: &Key, buffer: &Buffer) -> Result<()> {
    let len = buffer.len();
    let mirror = a.pd.alloc_region(len)?;
    let data = fill(mirror.buffer(), len as u64);
    a.run(Work::write(mirror.sge(0..len), key.remote(0)))?;
    assert_bytes(&buffer.read(0..len), &data, "as an rkey");
    let data = fill(buffer, 1);
    b.run(Work::write(key.sge(0..len), mirror.remote(0)))?;
    assert_bytes(&mirror.buffer().read(0..len), &data, "as an lkey");
    Ok(())
}

fn write_to(a: &Endpoint, remote: Remote) -> Work<'static> {
    Work::write(a.region.sge(0..8), remote)
}

#[test]
fn unaligned_regions_work_with_every_paging_by_command_and_by_umr() -> Result<()> {
    let (a, b) = pair()?;
    for paging in [Paging::Contiguous, Paging::Scattered, Paging::Huge] {
        for register in [Pd::register, Pd::register_by_command] {
            let whole = b.device.memory().buffer(5 << 20, paging)?;
            let range = 0x1f_f123..0x41_0001;
            let region = register(&b.pd, &whole.slice(range.clone()), Access::all())?;
            round_trip(&a, &b, &region, region.buffer())?;
            let (before, after) = (range.start - 64..range.start, range.end..range.end + 64);
            assert_eq!([whole.read(before), whole.read(after)], [[0; 64]; 2]);
        }
    }
    Ok(())
}

/// Offsets of 65,536 octowords and more need the extended offset field.
#[test]
fn a_large_region_is_loaded_by_several_umrs() -> Result<()> {
    const SIZE: usize = 600 << 20;
    let (a, b) = pair()?;
    let region = b.pd.alloc_region(SIZE)?;
    for offset in [0, (32 << 20) - 100, (512 << 20) - 100, SIZE - 9000] {
        a.run(Work::write(a.region.sge(0..9000), region.remote(offset)))?;
        assert_bytes(&region.buffer().read(offset..offset + 9000), &bytes(&a, 0..9000), offset);
    }
    Ok(())
}

#[test]
fn a_physical_key_takes_bus_addresses() -> Result<()> {
    let (a, b) = pair()?;
    let key = b.pd.create_physical_key(Access::all())?;
    let buffer = b.device.memory().buffer(20_000, Paging::Contiguous)?;
    a.run(Work::write(a.region.sge(0..20_000), key.remote(buffer.bus_address(0).0 as usize)))?;
    assert_bytes(&buffer.read(0..20_000), &bytes(&a, 0..20_000), "WRITE");
    Ok(())
}

#[test]
fn an_indirect_key_joins_parts_of_other_keys_even_indirect_ones() -> Result<()> {
    let (a, b) = pair()?;
    let other = b.pd.alloc_region(10_000)?;
    let parts = [b.region.sge(9000..9003), other.sge(1..9000), b.region.sge(0..5000)];
    let inner = b.pd.create_indirect_key(&parts, Access::all())?;
    let outer =
        b.pd.create_indirect_key(&[inner.sge(2..14_002), other.sge(9500..9600)], Access::all())?;
    a.run(Work::write(a.region.sge(0..14_100), outer.remote(0)))?;
    let written = [
        bytes(&b, 9002..9003),
        other.buffer().read(1..9000),
        bytes(&b, 0..5000),
        other.buffer().read(9500..9600),
    ];
    assert_bytes(&written.concat(), &bytes(&a, 0..14_100), "WRITE");
    assert_eq!(failure_of(&a, write_to(&a, outer.remote(14_093))), REMOTE_ACCESS);
    Ok(())
}

#[test]
fn an_indirect_key_that_leads_to_itself_is_an_error() -> Result<()> {
    let (a, b) = pair()?;
    let context = Mkc::default().with_access_mode_1_0(AccessMode::KLM).with_qpn(Qpn(0xff_ffff));
    let context = context.with_umr_en(true).with_lr(true).with_len(64);
    let key = a.pd.create_key(context.with_translations_octword_size(4), &[])?;
    let mut entries = [64u32.to_be_bytes(), key.value().0.to_be_bytes()].concat();
    entries.resize(64, 0);
    let umr =
        Umr::new(key.value(), UmrFields::empty(), context).load(Translations::Inline(entries));
    a.run(Work::umr(&umr))?;
    let failure = failure_of(&a, Work::write(key.sge(0..8), b.region.remote(0)));
    assert_eq!(failure.syndrome, CqeSyndrome::LOCAL_PROTECTION);
    Ok(())
}

#[test]
fn each_remote_operation_needs_its_own_right() -> Result<()> {
    let rights = [Access::REMOTE_WRITE, Access::REMOTE_READ, Access::REMOTE_ATOMIC];
    for (needed, granted) in rights.into_iter().flat_map(|needed| rights.map(|it| (needed, it))) {
        let (a, b) = pair()?;
        let region = b.pd.register(b.region.buffer(), granted | Access::LOCAL_WRITE)?;
        let (local, remote) = (a.region.sge(0..8), region.remote(0));
        a.qp.post(match needed {
            Access::REMOTE_WRITE => Work::write(local, remote),
            Access::REMOTE_READ => Work::read(local, remote),
            _ => Work::fetch_add(local, remote, 1),
        })?;
        let expected = if needed == granted { Ok(()) } else { Err(REMOTE_ACCESS) };
        assert_eq!(a.cq.wait()?.status(), expected, "{needed:?} with {granted:?}");
    }
    Ok(())
}

#[test]
fn a_key_that_is_wrong_in_any_way_is_refused_locally_and_remotely() -> Result<()> {
    type Spoil = fn(&Endpoint) -> Result<Sge>;
    let spoilers: [Spoil; 4] = [
        |end| Ok(Sge { key: MemoryKey(end.region.value().0 ^ 1), ..end.region.sge(0..8) }),
        |end| Ok(end.device.alloc_pd()?.alloc_region(8)?.sge(0..8)),
        |end| end.region.revoke().map(|()| end.region.sge(0..8)),
        |end| end.region.destroy().map(|()| end.region.sge(0..8)),
    ];
    for (case, spoil) in spoilers.into_iter().enumerate() {
        // A first, good use would fill any cache of translations.
        let (a, b) = pair()?;
        a.run(write_to(&a, b.region.remote(0)))?;
        assert_eq!(failure_of(&a, Work::write(spoil(&a)?, b.region.remote(0))), BAD_LKEY, "{case}");

        let (a, b) = pair()?;
        a.run(write_to(&a, b.region.remote(0)))?;
        let Sge { key, address, .. } = spoil(&b)?;
        assert_eq!(failure_of(&a, write_to(&a, Remote { key, address })), REMOTE_ACCESS, "{case}");
    }
    Ok(())
}

#[test]
fn bounds_are_exact_and_do_not_wrap() -> Result<()> {
    for (offset, allowed) in [(0, true), (92, true), (93, false), (-1, false)] {
        let (a, b) = pair()?;
        let region = b.pd.register(&b.region.buffer().slice(100..200), Access::all())?;
        // The card remembers the page of this one.
        a.run(write_to(&a, region.remote(0)))?;
        let address = region.buffer().address().wrapping_add_signed(offset);
        a.qp.post(write_to(&a, Remote { key: region.value(), address }))?;
        assert_eq!(a.cq.wait()?.status().is_ok(), allowed, "at {offset}");
    }
    let (a, b) = pair()?;
    let wrapping = Remote { key: b.region.value(), address: u64::MAX - 3 };
    assert_eq!(failure_of(&a, write_to(&a, wrapping)), REMOTE_ACCESS);
    Ok(())
}

#[test]
fn reregistration_changes_the_memory_the_domain_and_the_rights_under_one_key() -> Result<()> {
    let (a, b) = pair()?;
    let mut region = b.device.alloc_pd()?.alloc_region(LEN)?;
    let key = region.value();
    region.reassign(&b.pd, Access::all())?;
    round_trip(&a, &b, &region, region.buffer())?;

    let other = b.device.memory().buffer(3 << 20, Paging::Huge)?.slice(777..(3 << 20));
    region.remap(&other, Access::all())?;
    round_trip(&a, &b, &region, &other)?;
    let context = region.query()?;
    assert_eq!((context.start_addr(), context.len()), (other.address(), other.len() as u64));
    assert_eq!((context.pd(), context.free(), region.value()), (b.pd.number(), false, key));

    region.reassign(&b.pd, Access::REMOTE_READ)?;
    a.run(Work::read(a.region.sge(0..8), region.remote(0)))?;
    assert_eq!(failure_of(&a, write_to(&a, region.remote(0))), REMOTE_ACCESS);
    Ok(())
}

#[test]
fn a_domain_follows_its_keys_through_umr() -> Result<()> {
    let device = card()?;
    let (first, second) = (device.alloc_pd()?, device.alloc_pd()?);
    let mut region = first.alloc_region(64)?;
    region.reassign(&second, Access::all())?;
    first.dealloc()?;
    assert_eq!(refusal(second.dealloc()).0, Status::BAD_RESOURCE_STATE);
    // Deregistration keeps the key in a pool, and the user's domain must be free to go.
    region.revoke()?;
    second.dealloc()
}

/// This is how NVMe and NFS use memory: register, send, and have the peer invalidate.
#[test]
fn a_fast_registration_lasts_until_either_side_invalidates_it() -> Result<()> {
    let (a, b) = pair()?;
    let mut key = b.pd.create_fast_key(64)?;
    for (len, remotely) in [(5000, false), (200_000, true), (100, true), (70_000, false)] {
        let buffer = b.device.memory().buffer(len + 11, Paging::Scattered)?.slice(11..len + 11);
        b.run(Work::umr(&key.fast_register(&buffer, Access::all())?))?;
        round_trip(&a, &b, &key, &buffer)?;
        if remotely {
            b.qp.post_receive(0, &[b.region.sge(0..9000)])?;
            a.run(Work::send(a.region.sge(0..9000)).invalidate(key.value()))?;
            assert_eq!(b.cq.wait_ok()?.invalidated(), Some(key.value()));
        } else {
            b.run(Work::umr(&Umr::invalidate(key.value())))?;
        }
        assert!(key.query()?.free());
    }
    assert_eq!(failure_of(&a, write_to(&a, key.remote(0))), REMOTE_ACCESS);
    Ok(())
}

#[test]
fn registration_use_and_invalidation_can_be_posted_together() -> Result<()> {
    let (a, b) = pair()?;
    let mut key = a.pd.create_fast_key(64)?;
    let register = key.fast_register(a.region.buffer(), Access::empty())?;
    let write = Work::write(key.sge(0..LEN), b.region.remote(0));
    a.qp.post_all([Work::umr(&register), write, Work::umr(&Umr::invalidate(key.value()))])?;
    assert_eq!(outcomes(&a)?, [(0, Ok(())); 3]);
    assert_bytes(&bytes(&b, 0..LEN), &bytes(&a, 0..LEN), "WRITE");
    Ok(())
}

#[test]
fn a_peer_cannot_invalidate_an_ordinary_region() -> Result<()> {
    let (a, b) = pair()?;
    b.qp.post_receive(0, &[b.region.sge(0..8)])?;
    failure_of(&a, Work::send(a.region.sge(0..8)).invalidate(b.region.value()));
    assert!(b.cq.wait()?.status().is_err() && !b.region.query()?.free());
    Ok(())
}

#[test]
fn a_umr_fails_on_a_key_that_is_not_ready_for_it_and_changes_nothing() -> Result<()> {
    type Case = fn(&Endpoint) -> Result<(Key, Umr)>;
    let cases: [Case; 4] = [
        |end| {
            let mut key = end.pd.create_fast_key(64)?;
            end.run(Work::umr(&key.fast_register(end.region.buffer(), Access::all())?))?;
            let in_use = key.fast_register(end.region.buffer(), Access::empty())?;
            Ok((key, in_use))
        },
        |end| {
            let mut key = end.pd.create_fast_key(8)?;
            let too_many_pages = key.fast_register(end.region.buffer(), Access::all())?;
            Ok((key, too_many_pages))
        },
        |end| {
            let without_umr = end.pd.register_by_command(end.region.buffer(), Access::all())?;
            Ok((Key::clone(&without_umr), Umr::invalidate(without_umr.value())))
        },
        |end| {
            let foreign = end.device.alloc_pd()?.alloc_region(64)?;
            Ok((Key::clone(&foreign), Umr::invalidate(foreign.value())))
        },
    ];
    for (number, case) in cases.into_iter().enumerate() {
        let (a, _b) = pair()?;
        let (key, umr) = case(&a)?;
        let before = key.query()?;
        a.qp.post(Work::umr(&umr))?;
        assert!(a.cq.wait()?.status().is_err(), "case {number}");
        assert_eq!((key.query()?, a.qp.state()?), (before, QpState::ERROR), "case {number}");
    }
    Ok(())
}
