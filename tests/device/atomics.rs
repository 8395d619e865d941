//! Atomics. Words and results are in the host's byte order, as the driver asks at probe.

use crate::support::*;

#[test]
fn fetch_and_add_returns_the_old_value_and_wraps() -> Result<()> {
    let (a, b) = pair()?;
    b.region.buffer().store(16, u64::MAX - 1);
    let done = a.run(Work::fetch_add(a.region.sge(0..8), b.region.remote(16), 0x1_0000_0003))?;
    assert_eq!((a.region.buffer().load::<u64>(0), done.byte_count()), (u64::MAX - 1, 8));
    assert_eq!(b.region.buffer().load::<u64>(16), 0x1_0000_0001);
    assert_moved(&b.device.counters()?, &[("rx_atomic_requests", 1)]);
    Ok(())
}

#[test]
fn compare_and_swap_swaps_only_an_equal_word() -> Result<()> {
    const OLD: u64 = 0x0102_0304_0506_0708;
    let (a, b) = pair()?;
    b.region.buffer().store(8, OLD);
    for (compare, after) in [(OLD.swap_bytes(), OLD), (OLD, 42)] {
        a.run(Work::compare_swap(a.region.sge(0..8), b.region.remote(8), compare, 42))?;
        assert_eq!(a.region.buffer().load::<u64>(0), OLD);
        assert_eq!(b.region.buffer().load::<u64>(8), after);
    }
    Ok(())
}

#[test]
fn additions_from_two_qps_each_get_a_value_of_their_own() -> Result<()> {
    let (a, b) = pair()?;
    let c = Endpoint::new(&a.device, ServiceType::RC, LEN)?;
    c.qp.connect(&b.pd.create_qp(&QpOptions::new(ServiceType::RC, &b.cq))?, &Default::default())?;
    for end in [&a, &c] {
        let add =
            |n: usize| Work::fetch_add(end.region.sge(8 * n..8 * n + 8), b.region.remote(0), 1);
        end.qp.post_all((0..100).map(add))?;
    }
    a.device.testbed().run_until_idle()?;
    let results = |end: Endpoint| (0..100).map(move |n| end.region.buffer().load::<u64>(8 * n));
    let mut seen: Vec<u64> = results(a).chain(results(c)).collect();
    seen.sort_unstable();
    assert_eq!(seen, (0..200).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn a_misaligned_atomic_is_an_invalid_request() -> Result<()> {
    let (a, b) = pair()?;
    let add = Work::fetch_add(a.region.sge(0..8), b.region.remote(4), 1);
    assert_eq!(failure_of(&a, add), INVALID_REQUEST);
    assert_eq!(bytes(&b, 0..16), [0; 16]);
    Ok(())
}
