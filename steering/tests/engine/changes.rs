//! Which changes to the tables are refused.

use cxemu_counters::FlowCounterError;
use cxemu_ifc::*;
use cxemu_net::Packet;
use cxemu_steering::{Error, Miss, Rule, TableRef, Target, Verdict, limits};

use crate::card::*;

const RX: FlowTableType = FlowTableType::NIC_RX;

#[test]
fn tables_lead_only_to_higher_levels_of_their_own_type() {
    let mut card = Card::new();
    let (low, high) = (card.table(RX, 1, None), card.table(RX, 2, None));
    let other = card.table(FlowTableType::RDMA_RX, 9, None);
    let group = card.group(high, 0..=9, &ANY).unwrap();
    for (target, error) in [(low, Error::Level), (high, Error::Level), (other, Error::NoNextTable)]
    {
        assert_eq!(card.steering.set_miss(high, Miss::Table(target.id)), Err(error));
        assert_eq!(card.steering.create_table(RX, 2, 0, Miss::Table(target.id)), Err(error));
        assert_eq!(card.add(high, group, 0, &ANY, &to_table(target)), Err(error));
    }
    assert_eq!(card.steering.set_miss(high, Miss::Ethernet), Err(Error::MissAction));
    assert_eq!(card.steering.set_root(RX, Some(other.id)), Err(Error::NoTable));
    assert_eq!(card.steering.destroy_table(TableRef { kind: RX, ..other }), Err(Error::NoTable));
    assert_eq!(
        card.steering.create_table(FlowTableType(0x7f), 0, 0, Miss::Default),
        Err(Error::TableType)
    );
    assert_eq!(card.steering.create_table(RX, 0, 23, Miss::Default), Err(Error::TableSize));
}

#[test]
fn nothing_is_destroyed_while_it_is_used() {
    let mut card = Card::new();
    let (missed, forwarded) = (card.table(RX, 1, None), card.table(RX, 1, None));
    let (root, counter) = (card.root(RX, 0, Some(missed)), card.counter());
    let targets = [Target::Tir(Tirn(3)), Target::Table(forwarded.id), Target::Counter(counter)];
    let rule = Rule::new(FlowActions::FORWARD | FlowActions::COUNT, targets);
    let group = card.rule(root, 5, (ANY, ANY), &rule);
    let Card { steering, counters } = &mut card;
    for table in [missed, forwarded, root] {
        assert_eq!(steering.destroy_table(table), Err(Error::TableInUse));
    }
    assert_eq!(steering.destroy_group(root, group), Err(Error::GroupInUse));
    assert_eq!(counters.flows.free(counter), Err(FlowCounterError::InUse));
    assert!(steering.uses_tir(Tirn(3)));

    steering.delete_entry(root, 5, &mut counters.flows).unwrap();
    assert!(!steering.uses_tir(Tirn(3)));
    counters.flows.free(counter).unwrap();
    steering.destroy_group(root, group).unwrap();
    for table in [forwarded, root, missed] {
        steering.destroy_table(table).unwrap();
    }
    assert_eq!((steering.root(RX), steering.tables().count()), (None, 0));
}

#[test]
fn groups_lie_in_their_table_and_apart() {
    let mut card = Card::new();
    let table = card.steering.create_table(RX, 0, 7, Miss::Default).unwrap();
    card.group(table, 10..=19, &ANY).unwrap();
    for (first, last) in [(0, 10), (19, 30), (12, 13), (0, 127), (5, 4), (120, 128), (30, u32::MAX)]
    {
        assert_eq!(card.group(table, first..=last, &ANY), Err(Error::GroupRange));
    }
    card.group(table, 0..=9, &ANY).unwrap();
    card.group(table, 20..=127, &ANY).unwrap();
    assert_eq!(card.steering.destroy_group(table, FlowGroupId(11)), Err(Error::NoGroup));
}

#[test]
fn a_mask_agrees_with_its_enabled_sections() {
    let mut card = Card::new();
    let table = card.table(RX, 0, None);
    let mut group = |sections, mask| card.steering.create_group(table, 0..=0, sections, &mask);
    assert_eq!(group(0b01, ANY), Err(Error::EmptyOuterMask));
    assert_eq!(group(0b00, outer(|h| h.with_ip_ecn(3))), Err(Error::SectionNotEnabled));
    assert_eq!(group(0b01, to_qp(ALL_QPS)), Err(Error::SectionNotEnabled));
}

#[test]
fn an_entry_must_make_sense() {
    use FlowActions as A;
    let mut card = Card::new();
    let (table, next) = (card.table(RX, 0, None), Target::Table(card.table(RX, 1, None).id));
    let group = card.group(table, 0..=9, &to_qp(0xff)).unwrap();
    let (counter, tir) = (Target::Counter(card.counter()), Target::Tir(Tirn(1)));
    for (actions, targets, error) in [
        (A::COUNT, vec![counter], Error::Actions),
        (A::ALLOW | A::DROP, vec![], Error::Actions),
        (A::ALLOW | A::from_bits_retain(0x40), vec![], Error::Actions),
        (A::FORWARD, vec![], Error::Destinations),
        (A::DROP, vec![tir], Error::Destinations),
        (A::FORWARD, vec![next, next], Error::Destinations),
        (A::FORWARD, vec![tir; 65], Error::Destinations),
        (A::DROP, vec![counter], Error::Counters),
        (A::DROP | A::COUNT, vec![], Error::Counters),
        (A::DROP | A::COUNT, vec![counter; 9], Error::Counters),
        (A::DROP | A::COUNT, vec![Target::Counter(FlowCounterId(99))], Error::NoCounter),
    ] {
        assert_eq!(card.add(table, group, 0, &ANY, &Rule::new(actions, targets)), Err(error));
    }
    assert_eq!(card.add(table, group, 0, &to_qp(0x100), &to_tir(1)), Err(Error::ValueOutsideMask));
    assert_eq!(card.add(table, group, 10, &ANY, &to_tir(1)), Err(Error::IndexOutsideGroup));
    assert!(!card.steering.uses_tir(Tirn(1)));
    card.add(table, group, 0, &ANY, &to_tir(1)).unwrap();
    assert_eq!(card.add(table, group, 0, &to_qp(1), &to_tir(1)), Err(Error::EntryExists));

    let transmit = card.table(FlowTableType::NIC_TX, 0, None);
    let group = card.group(transmit, 0..=0, &ANY).unwrap();
    assert_eq!(card.add(transmit, group, 0, &ANY, &to_tir(1)), Err(Error::Destinations));
}

#[test]
fn a_modification_replaces_only_the_parts_that_it_names() {
    let mut card = Card::new();
    let (table, counter) = (card.root(RX, 0, None), card.counter());
    let targets = [Target::Tir(Tirn(1)), Target::Counter(counter)];
    let rule =
        Rule { flow_tag: 5, ..Rule::new(FlowActions::FORWARD | FlowActions::COUNT, targets) };
    card.rule(table, 0, (ANY, ANY), &rule);
    let mut modify = |parts| {
        card.steering.modify_entry(table, 0, parts, &to_tir(2), &mut card.counters.flows)?;
        let verdict = card.steer(RX, &Packet::Frame(&[0; 60]));
        Ok((verdict, card.counters.flows.tally(counter).packets))
    };
    let tagged = |flow_tag| Verdict::Forward { tirs: [Tirn(2)][..].into(), flow_tag };
    assert_eq!(modify(EntryParts::DESTINATIONS), Ok((tagged(5), 1)));
    assert_eq!(modify(EntryParts::COUNTERS), Err(Error::Counters));
    assert_eq!(modify(EntryParts::FLOW_TAG), Ok((tagged(0), 2)));
    assert_eq!(modify(EntryParts::COUNTERS | EntryParts::ACTIONS), Ok((tagged(0), 2)));
    assert_eq!(card.counters.flows.free(counter), Ok(()));
}

#[test]
fn tables_and_groups_run_out_and_come_back() {
    let mut card = Card::new();
    let tables: Vec<_> = (0..1 << limits::LOG_TABLES).map(|_| card.table(RX, 0, None)).collect();
    assert_eq!(card.steering.create_table(RX, 0, 0, Miss::Default), Err(Error::Full));
    card.steering.destroy_table(tables[9]).unwrap();
    let table = card.table(RX, 0, None);
    for index in 0..1 << limits::LOG_GROUPS {
        card.group(table, index..=index, &ANY).unwrap();
    }
    assert_eq!(card.group(tables[0], 0..=0, &ANY), Err(Error::Full));
    card.steering.destroy_group(table, FlowGroupId(9)).unwrap();
    card.group(tables[0], 0..=0, &ANY).unwrap();
}
