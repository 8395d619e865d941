//! On-demand paging.

use crate::support::*;

const SIZE: usize = 20_000;

/// Takes the pages of `end` away, posts a request on `a`, and returns the fault.
fn fault_in(end: &Endpoint, a: &Endpoint, work: Work) -> Result<PageFault> {
    end.region.set_present(false)?;
    a.qp.post(work)?;
    let fault = end.device.wait_for_page_fault()?;
    end.device.testbed().run_for(Duration::from_millis(5))?;
    assert!(a.cq.poll()?.is_none(), "the request did not wait");
    assert_eq!(end.device.take_events()?, [], "one fault is announced once");
    Ok(fault)
}

#[test]
fn each_side_of_each_verb_waits_for_its_pages() -> Result<()> {
    // The driver's bits: 1 for the requester, 2 for a write and 4 for RDMA.
    for (verb, at_requester, kind) in [
        ("write", true, 1),
        ("send", true, 1),
        ("read", true, 3),
        ("write", false, 6),
        ("send", false, 2),
        ("read", false, 4),
    ] {
        let (a, b) = pair()?;
        fill(b.region.buffer(), 2);
        b.qp.post_receive(0, &[b.region.sge(0..SIZE)])?;
        let (local, remote) = (a.region.sge(0..SIZE), b.region.remote(0));
        let work = match verb {
            "write" => Work::write(local, remote),
            "send" => Work::send(local),
            _ => Work::read(local, remote),
        };
        let end = if at_requester { &a } else { &b };
        let fault = fault_in(end, &a, work)?;
        assert_eq!(fault.0.fault_type(), kind, "{verb}");
        end.region.set_present(true)?;
        end.device.resume(fault, true)?;
        a.cq.wait_ok()?;
        let source = pattern(LEN, if verb == "read" { 2 } else { 1 });
        for end in [&a, &b] {
            assert_bytes(&bytes(end, 0..SIZE), &source[..SIZE], (verb, at_requester));
        }
    }
    Ok(())
}

#[test]
fn a_fault_on_remote_memory_names_the_key_and_the_range() -> Result<()> {
    let (a, b) = pair()?;
    let to = b.region.remote(100);
    let PageFault(event) = fault_in(&b, &a, Work::write(a.region.sge(0..SIZE), to))?;
    assert_eq!((event.fault_key(), event.fault_address()), (to.key, to.address));
    assert_eq!(event.fault_length() as usize, SIZE);
    Ok(())
}

#[test]
fn a_page_that_the_driver_cannot_find_fails_the_request() -> Result<()> {
    for (at_requester, syndrome) in [(true, BAD_LKEY.syndrome), (false, REMOTE_ACCESS.syndrome)] {
        let (a, b) = pair()?;
        let end = if at_requester { &a } else { &b };
        let fault = fault_in(end, &a, Work::write(a.region.sge(0..8), b.region.remote(0)))?;
        end.device.resume(fault, false)?;
        assert_eq!(a.cq.wait()?.status().map_err(|failure| failure.syndrome), Err(syndrome));
    }
    Ok(())
}
