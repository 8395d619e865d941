//! Random changes and packets, against a matcher that tries every entry in turn.

use std::collections::BTreeMap;

use cxemu_ifc::*;
use cxemu_steering::{Miss, Rule, TableRef, Target, Verdict};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::card::*;

const RX: FlowTableType = FlowTableType::NIC_RX;
const TABLES: usize = 4;
const GROUPS: usize = 3;
const GROUP_SIZE: u32 = 4;
const COUNTERS: usize = 3;

pub fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// A packet, mask or value: ECN, TTL and destination QP. Two bits each make matches common.
type Fields = [u8; 3];

fn parameters([ecn, ttl, qp]: Fields) -> FteMatchParam {
    let outer = FteMatchSetLyr24::default().with_ip_ecn(ecn).with_ttl_hoplimit(ttl);
    to_qp(qp.into()).with_outer_headers(outer)
}

fn masked(fields: Fields, mask: Fields) -> Fields {
    std::array::from_fn(|n| fields[n] & mask[n])
}

#[derive(Clone, Debug)]
struct Action {
    tir: Option<u32>,
    table: Option<usize>,
    /// What happens without a destination.
    drops: bool,
    counter: Option<usize>,
    tag: u32,
}

impl Action {
    fn rule(&self, tables: &[TableRef], counters: &[FlowCounterId]) -> Rule {
        let mut actions = match (self.tir, self.table, self.drops) {
            (None, None, true) => FlowActions::DROP,
            (None, None, false) => FlowActions::ALLOW,
            _ => FlowActions::FORWARD,
        };
        actions.set(FlowActions::COUNT, self.counter.is_some());
        let targets = [
            self.tir.map(|tir| Target::Tir(Tirn(tir))),
            self.table.map(|table| Target::Table(tables[table].id)),
            self.counter.map(|counter| Target::Counter(counters[counter])),
        ];
        Rule { flow_tag: self.tag, ..Rule::new(actions, targets.into_iter().flatten()) }
    }
}

#[derive(Clone, Debug)]
enum Step {
    Add(usize, u32, Fields, Action),
    Modify(usize, u32, Action),
    Delete(usize, u32),
    Miss(usize, Option<usize>),
    Root(usize),
    Send(Fields, u32),
}

fn fields() -> impl Strategy<Value = Fields> + Clone {
    prop::array::uniform3(0..4_u8)
}

fn step() -> impl Strategy<Value = Step> {
    use prop::option::of;
    let (table, index) = (0..TABLES, 0..GROUPS as u32 * GROUP_SIZE);
    let action = || {
        (of(0..4_u32), of(0..TABLES), any::<bool>(), of(0..COUNTERS), 0..3_u32).prop_map(
            |(tir, table, drops, counter, tag)| Action { tir, table, drops, counter, tag },
        )
    };
    let place = || (table.clone(), index.clone());
    prop_oneof![
        6 => (place(), fields(), action()).prop_map(|((t, i), v, a)| Step::Add(t, i, v, a)),
        2 => (place(), action()).prop_map(|((t, i), a)| Step::Modify(t, i, a)),
        3 => place().prop_map(|(t, i)| Step::Delete(t, i)),
        1 => (0..TABLES, of(0..TABLES)).prop_map(|(t, miss)| Step::Miss(t, miss)),
        1 => (0..2_usize).prop_map(Step::Root),
        6 => (fields(), 1..5_u32).prop_map(|(fields, count)| Step::Send(fields, count)),
    ]
}

/// Tables are numbered by their level.
#[derive(Default)]
struct Model {
    /// The mask, value and action at each table and index.
    entries: BTreeMap<(usize, u32), (Fields, Fields, Action)>,
    misses: [Option<usize>; TABLES],
    root: Option<usize>,
    packets: [u64; COUNTERS],
}

impl Model {
    fn steer(&mut self, packet: Fields, count: u32) -> Verdict {
        let (mut tirs, mut flow_tag, mut end) = (Vec::new(), 0, Verdict::Miss);
        let mut next = self.root;
        while let Some(table) = next {
            let mut entries = self.entries.range((table, 0)..(table + 1, 0)).map(|(_, e)| e);
            let Some((.., action)) =
                entries.find(|(mask, value, _)| masked(packet, *mask) == *value)
            else {
                next = self.misses[table];
                continue;
            };
            action.counter.inspect(|&counter| self.packets[counter] += u64::from(count));
            tirs.extend(action.tir.map(Tirn));
            flow_tag = if action.tag == 0 { flow_tag } else { action.tag };
            next = action.table;
            if next.is_none() {
                end = if action.drops { Verdict::Drop } else { Verdict::Allow };
            }
        }
        if tirs.is_empty() { end } else { Verdict::Forward { tirs: tirs.into(), flow_tag } }
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn hashed_tables_agree_with_a_linear_search(
        masks in prop::array::uniform4(prop::array::uniform3(fields())),
        steps in prop::collection::vec(step(), 0..300),
    ) {
        compare(masks, steps);
    }
}

fn compare(masks: [[Fields; GROUPS]; TABLES], steps: Vec<Step>) {
    let (mut card, mut model) = (Card::new(), Model::default());
    let counters = [(); COUNTERS].map(|()| card.counter());
    let tables: [_; TABLES] = std::array::from_fn(|level| card.table(RX, level as u8, None));
    let mut groups = [[FlowGroupId(0); GROUPS]; TABLES];
    for (table, masks) in masks.iter().enumerate() {
        // Indices decide the order of groups, not the order in which they were made.
        for group in [1, 2, 0] {
            let first = group as u32 * GROUP_SIZE;
            let (indices, mask) = (first..=first + GROUP_SIZE - 1, parameters(masks[group]));
            groups[table][group] = card.group(tables[table], indices, &mask).unwrap();
        }
    }
    let rises = |from: usize, to: Option<usize>| to.is_none_or(|to| to > from);
    for step in steps {
        match step {
            Step::Add(table, index, value, action) => {
                let group = (index / GROUP_SIZE) as usize;
                let (mask, rule) = (masks[table][group], action.rule(&tables, &counters));
                let value = masked(value, mask);
                let added =
                    card.add(tables[table], groups[table][group], index, &parameters(value), &rule);
                let is_free = !model.entries.contains_key(&(table, index));
                assert_eq!(added.is_ok(), is_free && rises(table, action.table));
                if added.is_ok() {
                    model.entries.insert((table, index), (mask, value, action));
                }
            }
            Step::Modify(table, index, action) => {
                let (rule, flows) = (action.rule(&tables, &counters), &mut card.counters.flows);
                let modified = card.steering.modify_entry(
                    tables[table],
                    index,
                    EntryParts::all(),
                    &rule,
                    flows,
                );
                let entry = model.entries.get_mut(&(table, index));
                let entry = entry.filter(|_| rises(table, action.table));
                assert_eq!(modified.is_ok(), entry.map(|entry| entry.2 = action).is_some());
            }
            Step::Delete(table, index) => {
                let deleted =
                    card.steering.delete_entry(tables[table], index, &mut card.counters.flows);
                assert_eq!(deleted.is_ok(), model.entries.remove(&(table, index)).is_some());
            }
            Step::Miss(table, miss) => {
                let next = miss.map_or(Miss::Default, |miss| Miss::Table(tables[miss].id));
                let set = card.steering.set_miss(tables[table], next);
                assert_eq!(set.is_ok(), rises(table, miss));
                if set.is_ok() {
                    model.misses[table] = miss;
                }
            }
            Step::Root(table) => {
                card.steering.set_root(RX, Some(tables[table].id)).unwrap();
                model.root = Some(table);
            }
            Step::Send(fields @ [ecn, ttl, qp], count) => {
                let mut header = write_to(qp.into());
                (header.route.traffic_class, header.route.hop_limit) = (ecn, ttl);
                assert_eq!(card.steer(RX, &train(header, count, &[])), model.steer(fields, count));
            }
        }
    }
    let actions = || model.entries.values().map(|(.., action)| action);
    for tir in 0..4 {
        assert_eq!(card.steering.uses_tir(Tirn(tir)), actions().any(|a| a.tir == Some(tir)));
    }
    for (number, id) in counters.into_iter().enumerate() {
        assert_eq!(card.counters.flows.tally(id).packets, model.packets[number]);
        assert_eq!(
            card.counters.flows.free(id).is_err(),
            actions().any(|a| a.counter == Some(number))
        );
    }
}
