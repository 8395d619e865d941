//! Cards with two ports.

use cxemu_emu::control::Request;
use cxemu_emu::{FunctionId, Scenario, Target};
use cxemu_ifc::{
    CreateLagIn, FlowTableType, FteMatchSetMisc, Lagc, ModifyLagIn, SetFlowTableRootIn, VportNumber,
};

use crate::support::*;

/// A card's two functions.
type Functions = [Device; 2];

/// Two cards with two ports each, all of whose functions are probed.
fn two_cards(scenario: Scenario) -> Result<[Functions; 2]> {
    let testbed = Testbed::with_scenario(&Scenario { cards: 2, ports: 2, ..scenario })?;
    let probe = |card, index| Device::probe(testbed.function(FunctionId::new(card, index))?);
    Ok([[probe(0, 0)?, probe(0, 1)?], [probe(1, 0)?, probe(1, 1)?]])
}

fn independent() -> Result<[Functions; 2]> {
    two_cards(Scenario { independent_ports: true, ..Scenario::default() })
}

fn dual(scenario: Scenario) -> Result<[Functions; 2]> {
    let cards = two_cards(scenario)?;
    cards.iter().try_for_each(|[master, slave]| master.affiliate(slave))?;
    Ok(cards)
}

fn on_port(port: u8) -> Connection {
    Connection { port, ..Connection::default() }
}

fn set_cable(testbed: &Testbed, port: u8, up: bool) {
    control(testbed, Request::Link { at: Target::port(0, port), up });
}

/// A counter of both ports of a card.
fn per_port(testbed: &Testbed, card: u8, name: &str) -> [u64; 2] {
    [1, 2].map(|port| counter(testbed, Target::port(card, port), name))
}

#[test]
fn independent_ports_reach_each_other_over_the_wire() -> Result<()> {
    let [[first, second], _] = independent()?;
    let (a, b) = Endpoint::pair(&first, &second, LEN, &Connection::default())?;
    write_pattern(&a, &b, 1)?;
    assert_eq!(per_port(first.testbed(), 0, "tx_packets_phy"), [3, 1]);
    assert_eq!(per_port(first.testbed(), 0, "rx_packets_phy"), [1, 3]);
    Ok(())
}

#[test]
fn rules_and_cables_belong_to_one_function() -> Result<()> {
    let [[first, second], _] = independent()?;
    inject(&first, "cmd function=1 op=ALLOC_PD do=fail");
    first.alloc_pd()?;
    assert_eq!(refusal(second.alloc_pd()).0, Status::INTERNAL_ERROR);
    set_cable(first.testbed(), 2, false);
    assert_eq!([first.has_carrier()?, second.has_carrier()?], [true, false]);
    Ok(())
}

#[test]
fn what_a_card_lacks_is_refused_by_name() -> Result<()> {
    let testbed = Testbed::new(1)?;
    let mut emulator = testbed.emulator();
    for (port, function, message) in [
        (Some(0), None, "no port 0"),
        (Some(2), None, "no port 2"),
        (None, Some(1), "no function 1"),
        (Some(1), Some(0), "not both"),
    ] {
        let refused =
            emulator.control(Request::Objects { at: Target { port, function, ..Target::card(0) } });
        assert!(refused.unwrap_err().to_string().contains(message), "{message}");
    }
    let refused = emulator.add_fault("cmd function=1 do=hang").unwrap_err();
    assert!(refused.to_string().contains("no function 1"), "{refused}");
    Ok(())
}

#[test]
fn a_qp_sends_and_receives_by_its_own_port() -> Result<()> {
    for (port, only) in [(1, [1, 0]), (2, [0, 1])] {
        let [[near, _], [far, _]] = dual(Scenario::default())?;
        let (a, b) = Endpoint::pair(&near, &far, LEN, &on_port(port))?;
        write_pattern(&a, &b, 1)?;
        for (card, name, packets) in [
            (0, "tx_packets_phy", 3),
            (0, "tx_vport_rdma_unicast_packets", 3),
            (0, "rx_vport_rdma_unicast_packets", 1),
            (1, "rx_vport_rdma_unicast_packets", 3),
            (1, "tx_packets_phy", 1),
        ] {
            assert_eq!(per_port(near.testbed(), card, name), only.map(|n| n * packets), "{name}");
        }
    }
    Ok(())
}

#[test]
fn the_second_port_loops_back_and_reaches_the_first_by_the_wire() -> Result<()> {
    let [[near, _], _] = dual(Scenario::default())?;
    let (a, b) = Endpoint::pair(&near, &near, LEN, &on_port(2))?;
    write_pattern(&a, &b, 1)?;
    assert_eq!(per_port(near.testbed(), 0, "tx_packets_phy"), [0, 0]);
    assert_eq!(per_port(near.testbed(), 0, "vport_loopback_packets"), [0, 4]);

    let end = || Endpoint::new(&near, ServiceType::RC, LEN);
    let (a, b) = (end()?, end()?);
    for (end, port, peer) in [(&a, 1, &b), (&b, 2, &a)] {
        let path = near.path_on(3 - port, GidIndex::IPV4)?;
        end.qp.connect_along(&path, peer.qp.number(), &on_port(port))?;
    }
    write_pattern(&a, &b, 2)?;
    assert_eq!(per_port(near.testbed(), 0, "tx_packets_phy"), [3, 1]);
    Ok(())
}

#[test]
fn congestion_and_icrc_errors_count_on_the_slave() -> Result<()> {
    let [[near, slave], [far, _]] = dual(Scenario::default())?;
    let (a, b) = Endpoint::pair(&near, &far, LEN, &on_port(2))?;
    inject(&near, "packet card=0 function=1 nth=1 do=ecn");
    inject(&near, "packet card=0 function=0 do=drop");
    write_pattern(&a, &b, 1)?;
    let testbed = near.testbed();
    assert_eq!(per_port(testbed, 1, "np_ecn_marked_roce_packets"), [0, 1]);
    assert_eq!(per_port(testbed, 1, "np_cnp_sent"), [0, 1]);
    assert_moved(&slave.congestion_counters()?, &[("rp_cnp_handled", 1)]);
    assert_moved(&near.congestion_counters()?, &[]);

    inject(&near, "packet card=0 function=1 nth=1 do=corrupt");
    write_pattern(&a, &b, 2)?;
    assert_eq!(per_port(testbed, 1, "rx_icrc_encapsulated"), [0, 1]);
    Ok(())
}

#[test]
fn steering_tells_the_ports_apart() -> Result<()> {
    let [[near, _], [far, _]] = dual(Scenario::default())?;
    let port =
        |number| ANY.with_misc_parameters(FteMatchSetMisc::default().with_source_vhca_port(number));
    let mut counters = Vec::new();
    for (device, kind) in [(&near, FlowTableType::RDMA_TX), (&far, FlowTableType::RDMA_RX)] {
        let (table, counter) =
            (device.create_flow_table(kind, 0, 1)?, device.alloc_flow_counter()?);
        table.create_group(0..1, port(0xf))?.add_rule(
            0,
            port(2),
            FlowAction::Allow,
            Some(&counter),
        )?;
        table.set_root(true)?;
        counters.push(counter);
    }
    for (number, packets) in [(1, 0), (2, 3)] {
        let (a, b) = Endpoint::pair(&near, &far, LEN, &on_port(number))?;
        write_pattern(&a, &b, 1)?;
        for counter in &counters {
            assert_eq!(counter.read()?["packets"], packets, "port {number}");
        }
    }
    Ok(())
}

#[test]
fn each_port_has_its_own_qp_1() -> Result<()> {
    let [[near, _], [far, _]] = dual(Scenario::default())?;
    let gsi = |device, port| -> Result<Endpoint> {
        let end = Endpoint::new(device, ServiceType::GSI, 4096)?;
        end.qp.activate(&on_port(port))?;
        end.qp.post_receive(1, &[end.region.sge(0..512)])?;
        Ok(end)
    };
    gsi(&near, 1)?;
    let (second, first, sender) = (gsi(&far, 2)?, gsi(&far, 1)?, gsi(&near, 2)?);
    inject(&near, "packet card=0 do=ecn");
    sender.run(Work::send(Data::Inline(b"mad")).to(&second.qp.destination(&on_port(2))?))?;
    assert_eq!([outcomes(&first)?.len(), outcomes(&second)?.len()], [0, 1]);
    let cnps = ["rp_cnp_handled", "rp_cnp_ignored"].map(|name| per_port(near.testbed(), 0, name));
    assert_eq!(cnps, [[0, 1], [0, 0]]);
    assert_eq!(refusal(gsi(&far, 1)).0, Status::BAD_RESOURCE_STATE);
    Ok(())
}

#[test]
fn a_port_that_is_not_lent_carries_nothing() -> Result<()> {
    let [[near, slave], [far, _]] = dual(Scenario::default())?;
    let (a, b) = Endpoint::pair(&near, &far, LEN, &on_port(2))?;
    slave.reset()?;
    Device::probe(near.testbed().function(slave.id())?)?;
    for (from, to) in [(&a, &b), (&b, &a)] {
        let work = Work::write(from.region.sge(0..8), to.region.remote(0));
        assert_eq!(failure_of(from, work), RETRIES_EXCEEDED);
    }

    let [[first, second], _] = independent()?;
    assert_eq!(refusal(first.affiliate(&second)).0, Status::BAD_PARAMETER);
    let end = Endpoint::new(&first, ServiceType::RC, LEN)?;
    assert_eq!(refusal(end.qp.to_init(&on_port(2))).0, Status::BAD_PARAMETER);
    Ok(())
}

/// 256 KiB take 210 µs at 10 Gb/s, and a few percent more with their headers.
#[test]
fn each_port_has_its_own_rate_which_its_functions_share() -> Result<()> {
    let link = toml::from_str("rate = '10 Gb/s'").unwrap();
    let [[near, slave], [far, _]] = dual(Scenario { link, ..Scenario::default() })?;
    let testbed = near.testbed();
    let pair = |from, port| Endpoint::pair(from, &far, LEN, &on_port(port));
    let (one, two, also_two) = (pair(&near, 1)?, pair(&near, 2)?, pair(&near, 2)?);
    let post = |(a, b): &(Endpoint, Endpoint)| {
        a.qp.post(Work::write(a.region.sge(0..LEN), b.region.remote(0)))
    };
    for (pairs, micros) in [([&one, &two], 210..240), ([&two, &also_two], 420..460)] {
        // The switch floods until it has seen each address.
        pairs.iter().try_for_each(|(a, b)| write_pattern(a, b, 1))?;
        let start = testbed.now();
        pairs.into_iter().try_for_each(post)?;
        pairs.iter().try_for_each(|(a, _)| a.cq.wait_ok().map(drop))?;
        let taken = (testbed.now() - start).as_micros();
        assert!(micros.contains(&taken), "{taken} µs");
    }

    let datagram = Endpoint::new(&slave, ServiceType::UD, 4096)?;
    datagram.qp.activate(&on_port(1))?;
    let nowhere = Destination::new(&far.path(GidIndex::IPV4)?, Qpn(0xffff), 0);
    post(&two)?;
    datagram.run(Work::send(Data::Inline(b"soon")).to(&nowhere))?;
    assert!(two.0.cq.poll()?.is_none(), "the slave waited for the master's whole message");
    Ok(())
}

fn remap([first, second]: [u8; 2]) -> Lagc {
    Lagc::default().with_tx_remap_affinity_1(first).with_tx_remap_affinity_2(second)
}

fn create_lag(device: &Device, ports: [u8; 2]) -> Result<()> {
    device.run(&Command::new(Opcode::CREATE_LAG, CreateLagIn::default().with_ctx(remap(ports))))
}

fn modify_lag(device: &Device, ports: [u8; 2]) -> Result<()> {
    let input = ModifyLagIn::default().with_field_select(1).with_ctx(remap(ports));
    device.run(&Command::new(Opcode::MODIFY_LAG, input))
}

#[test]
fn a_lag_sends_by_affinity_and_fails_over() -> Result<()> {
    for (lag_affinity, first_write) in [(1, [3, 0]), (2, [0, 3])] {
        let [[bond, _], [peer, _]] = independent()?;
        create_lag(&bond, [1, 2])?;
        bond.run(&Command::bare(Opcode::CREATE_VPORT_LAG))?;
        let how = Connection { lag_affinity, ..Connection::default() };
        let (a, b) = Endpoint::pair(&bond, &peer, LEN, &how)?;
        write_pattern(&a, &b, 1)?;
        assert_eq!(per_port(bond.testbed(), 0, "tx_packets_phy"), first_write);

        // The peer goes first, so only the switch's forgetting can get it through.
        set_cable(bond.testbed(), lag_affinity, false);
        modify_lag(&bond, [3 - lag_affinity; 2])?;
        write_pattern(&b, &a, 2)?;
        write_pattern(&a, &b, 3)?;
        assert_eq!(per_port(bond.testbed(), 0, "tx_discards_phy"), [0, 0]);
    }
    Ok(())
}

#[test]
fn lag_commands_out_of_place_are_refused() -> Result<()> {
    assert_eq!(refusal(create_lag(&card()?, [1, 2])).0, Status::BAD_OPERATION);
    let [[master, slave], _] = independent()?;
    let run = |opcode| master.run(&Command::bare(opcode));
    assert_eq!(refusal(create_lag(&slave, [1, 2])).0, Status::BAD_PARAMETER);
    assert_eq!(refusal(create_lag(&master, [0, 2])).0, Status::BAD_PARAMETER);
    assert_eq!(refusal(modify_lag(&master, [1, 1])).0, Status::BAD_RESOURCE_STATE);
    create_lag(&master, [1, 2])?;
    assert_eq!(refusal(modify_lag(&master, [1, 3])).0, Status::BAD_PARAMETER);
    assert_eq!(refusal(create_lag(&master, [1, 2])).0, Status::BAD_RESOURCE_STATE);
    run(Opcode::CREATE_VPORT_LAG)?;
    assert_eq!(refusal(run(Opcode::DESTROY_LAG)).0, Status::BAD_RESOURCE_STATE);
    run(Opcode::DESTROY_VPORT_LAG)?;
    run(Opcode::DESTROY_LAG)?;
    create_lag(&master, [2, 2])
}

#[test]
fn a_shared_fdb_joins_a_vf_of_the_slave_to_both_uplinks() -> Result<()> {
    const VF: VportNumber = VportNumber(1);
    let scenario = Scenario { independent_ports: true, vfs: Some(1), ..Scenario::default() };
    let [[master, slave], [peer, _]] = two_cards(scenario)?;
    let testbed = master.testbed();
    let vf = Device::probe(testbed.function(FunctionId::new(0, 3))?)?;

    let [fdb, own] =
        [&master, &slave].map(|device| device.create_flow_table(FlowTableType::FDB, 0, 1));
    let (fdb, own) = (fdb?, own?);
    let rules = fdb.create_group(0..2, from_vport(VportNumber(!0)))?;
    assert!(rules.add_rule(0, from_vport(VF), FlowAction::SwitchOn(2, VF), None).is_err());
    rules.add_rule(0, from_vport(VF), FlowAction::Switch(VportNumber::UPLINK), None)?;
    rules.add_rule(1, from_vport(VportNumber::UPLINK), FlowAction::SwitchOn(1, VF), None)?;
    own.create_group(0..1, ANY)?.add_rule(0, ANY, FlowAction::Drop, None)?;
    own.set_root(true)?;

    let share =
        SetFlowTableRootIn::default().with_table_type(FlowTableType::FDB).with_table_id(fdb.id());
    let share = Command::new(
        Opcode::SET_FLOW_TABLE_ROOT,
        share.with_table_eswitch_owner_vhca_id_valid(true),
    );
    assert_eq!(refusal(slave.run(&share)).0, Status::BAD_RESOURCE_STATE);
    create_lag(&master, [1, 1])?;
    assert_eq!(refusal(slave.run(&share)).0, Status::BAD_RESOURCE);
    fdb.set_root(true)?;
    slave.run(&share)?;

    let (a, b) = Endpoint::pair(&vf, &peer, LEN, &Connection::default())?;
    write_pattern(&a, &b, 1)?;
    modify_lag(&master, [2, 2])?;
    write_pattern(&a, &b, 2)?;
    assert_eq!(per_port(testbed, 0, "tx_packets_phy"), [3, 3]);

    own.set_root(true)?;
    assert_eq!(
        failure_of(&a, Work::write(a.region.sge(0..8), b.region.remote(0))),
        RETRIES_EXCEEDED
    );
    Ok(())
}
