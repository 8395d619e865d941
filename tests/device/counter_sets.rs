//! Q counter sets, and which of them a QP counts into.

use crate::support::*;

fn write(a: &Endpoint, b: &Endpoint, times: usize) -> Result<()> {
    let work = Work::write(a.region.sge(0..10_000), b.region.remote(0));
    (0..times).try_for_each(|_| a.run(work).map(drop))
}

#[test]
fn the_responder_counts_requests_and_not_packets() -> Result<()> {
    let (a, b) = pair()?;
    write(&a, &b, 100)?;
    for _ in 0..7 {
        a.run(Work::read(a.region.sge(0..10_000), b.region.remote(0)))?;
    }
    a.run(Work::fetch_add(a.region.sge(0..8), b.region.remote(0), 1))?;
    a.run(Work::compare_swap(a.region.sge(0..8), b.region.remote(0), 1, 2))?;
    b.qp.post_receive(0, &[b.region.sge(0..8)])?;
    b.qp.post_receive(0, &[])?;
    a.run(Work::send(a.region.sge(0..8)))?;
    a.run(Work::write(Data::List(&[]), b.region.remote(0)).immediate(1))?;
    let expected = [("rx_write_requests", 101), ("rx_read_requests", 7), ("rx_atomic_requests", 2)];
    assert_moved(&b.device.counters()?, &expected);
    assert_moved(&a.device.counters()?, &[]);
    Ok(())
}

/// The kernel adds the sets up, so a request in two of them would show twice.
#[test]
fn a_qp_counts_into_exactly_one_set() -> Result<()> {
    let (a, b) = pair()?;
    let (c, d) = Endpoint::pair(&a.device, &b.device, LEN, &Connection::default())?;
    let set = b.device.alloc_counter_set()?;
    write(&a, &b, 1)?;
    b.qp.bind_counters(set.id())?;
    write(&a, &b, 10)?;
    write(&c, &d, 100)?;
    b.qp.unbind_counters()?;
    write(&a, &b, 2)?;
    assert_moved(&set.read()?, &[("rx_write_requests", 10)]);
    assert_moved(&b.device.counters()?, &[("rx_write_requests", 103)]);
    set.dealloc()
}

#[test]
fn a_set_can_be_named_at_init_and_takes_requester_errors_too() -> Result<()> {
    let (left, right) = cards()?;
    let set = left.alloc_counter_set()?;
    let a = Endpoint::new(&left, ServiceType::RC, 64)?;
    let b = Endpoint::new(&right, ServiceType::RC, 64)?;
    a.qp.connect_one_way(&b.qp, &Connection { counter_set: Some(set.id()), ..Default::default() })?;
    b.qp.connect_one_way(&a.qp, &Connection::default())?;
    failure_of(&a, Work::write(a.region.sge(0..8), b.region.remote(60)));
    assert_moved(&set.read()?, &[("req_cqe_error", 1), ("req_remote_access_errors", 1)]);
    assert_moved(&left.counters()?, &[]);
    Ok(())
}

#[test]
fn binding_changes_nothing_else_about_the_qp() -> Result<()> {
    let (_a, b) = pair()?;
    let (before, set) = (b.qp.query()?, b.device.alloc_counter_set()?);
    b.qp.bind_counters(set.id())?;
    assert_eq!(b.qp.query()?, before.with_counter_set_id(set.id()));
    Ok(())
}

#[test]
fn a_qp_that_names_no_set_is_not_counted() -> Result<()> {
    let (a, b) =
        pair_with(&Connection { counter_set: Some(Default::default()), ..Default::default() })?;
    write(&a, &b, 3)?;
    assert_moved(&b.device.counters()?, &[]);
    Ok(())
}

#[test]
fn a_clearing_query_returns_the_values_and_starts_again() -> Result<()> {
    let (a, b) = pair()?;
    let set = b.device.default_counter_set();
    write(&a, &b, 3)?;
    assert_moved(&set.read_and_clear()?, &[("rx_write_requests", 3)]);
    write(&a, &b, 1)?;
    assert_moved(&set.read()?, &[("rx_write_requests", 1)]);
    Ok(())
}

#[test]
fn a_freed_set_cannot_be_read_freed_or_bound() -> Result<()> {
    let (_a, b) = pair()?;
    let set = b.device.alloc_counter_set()?;
    set.dealloc()?;
    refusal(set.read());
    refusal(set.dealloc());
    refusal(b.qp.bind_counters(set.id()));
    assert_eq!(b.qp.query()?.counter_set_id(), b.device.default_counter_set().id());
    Ok(())
}

#[test]
fn sets_run_out_and_a_reused_id_gets_nothing_from_its_former_qps() -> Result<()> {
    let (a, b) = pair()?;
    let sets: Vec<_> = (0..300).map_while(|_| b.device.alloc_counter_set().ok()).collect();
    assert_eq!(sets.len(), 127, "of 128, the port's default set is one");
    assert!(sets.iter().all(|set| set.id().0 != 0));
    b.qp.bind_counters(sets[5].id())?;
    write(&a, &b, 2)?;
    sets[5].dealloc()?;
    let reused = b.device.alloc_counter_set()?;
    assert_eq!(reused.id(), sets[5].id());
    write(&a, &b, 2)?;
    assert_moved(&reused.read()?, &[]);
    assert_moved(&b.device.counters()?, &[]);
    Ok(())
}

#[test]
fn a_flow_counter_sees_the_packets_of_one_qp() -> Result<()> {
    use cxemu_ifc::{FlowTableType, FteMatchParam, FteMatchSetMisc};
    let to_qp = |qpn| {
        FteMatchParam::default()
            .with_misc_parameters(FteMatchSetMisc::default().with_bth_dst_qp(qpn))
    };
    let (a, b) = pair()?;
    let (c, d) = Endpoint::pair(&a.device, &b.device, LEN, &Connection::default())?;
    let counter = b.device.alloc_flow_counter()?;
    let table = b.device.create_flow_table(FlowTableType::RDMA_RX, 0, 4)?;
    let group = table.create_group(0..4, to_qp(Qpn(0xff_ffff)))?;
    group.add_rule(0, to_qp(b.qp.number()), FlowAction::Allow, Some(&counter))?;
    table.set_root(true)?;
    write(&a, &b, 5)?;
    write(&c, &d, 1)?;
    group.delete_rule(0)?;
    write(&a, &b, 1)?;
    assert_eq!(counter.read()?["packets"], 5 * 3);
    group.destroy()?;
    table.set_root(false)?;
    table.destroy()?;
    counter.dealloc()
}
