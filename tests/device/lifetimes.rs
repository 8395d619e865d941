//! Random commands, traffic, faults and resets, against a model of which objects live and of what
//! each counter set has counted.

use std::collections::BTreeMap;

use cxemu_emu::Scenario;
use cxemu_ifc::{CounterSetId, Cqn, Pdn};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::support::*;

const SETS: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Action {
    AllocPd,
    DeallocPd,
    CreateCq,
    DestroyCq,
    CreateQp,
    DestroyQp,
    AllocSet,
    DeallocSet,
    ClearSet,
    Bind,
    Write,
    Reset,
}

/// An action on objects that were made earlier, whether or not they still live.
#[derive(Clone, Debug)]
struct Step {
    action: Action,
    picks: [Index; 2],
    /// Whether a rule fails the action's first command.
    faulted: bool,
}

fn step() -> impl Strategy<Value = Step> {
    use Action::*;
    let common = vec![
        AllocPd, DeallocPd, CreateCq, DestroyCq, CreateQp, DestroyQp, AllocSet, DeallocSet,
        ClearSet,
    ];
    let action =
        prop_oneof![40 => select(common), 20 => select(vec![Bind, Write]), 1 => Just(Reset)];
    (action, any::<[Index; 2]>(), prop::bool::weighted(0.1))
        .prop_map(|(action, picks, faulted)| Step { action, picks, faulted })
}

/// A QP that is connected to itself.
struct ModelQp {
    pd: Pdn,
    cqn: Cqn,
    set: CounterSetId,
}

/// What lives, of all that the steps made.
#[derive(Default)]
struct Model {
    pds: Vec<Pdn>,
    cqs: Vec<Cqn>,
    qps: BTreeMap<Qpn, ModelQp>,
    /// The WRITEs that each set has counted.
    sets: BTreeMap<CounterSetId, u64>,
}

struct World {
    device: Device,
    model: Model,
    /// How many of each kind the probe left.
    probed: [usize; 3],
    pds: Vec<Pd>,
    cqs: Vec<Cq>,
    qps: Vec<Qp>,
}

fn census(device: &Device) -> [usize; 3] {
    ["pd", "cq", "qp"].map(|kind| count_objects(device.testbed(), kind))
}

fn pick<T: Clone>(made: &[T], index: Index) -> Option<T> {
    (!made.is_empty()).then(|| index.get(made).clone())
}

impl World {
    fn probe(testbed: &Testbed) -> Result<Self> {
        let device = testbed.probe(0)?;
        let sets = [(device.default_counter_set().id(), 0)].into();
        let (model, probed) = (Model { sets, ..Model::default() }, census(&device));
        Ok(Self { device, model, probed, pds: Vec::new(), cqs: Vec::new(), qps: Vec::new() })
    }

    /// Runs a command, which must succeed exactly if it is `valid` and not `faulted`.
    fn attempt<T>(&self, step: &Step, valid: bool, run: impl FnOnce() -> Result<T>) -> Option<T> {
        if step.faulted {
            inject(&self.device, "cmd count=1 do=fail");
        }
        let result = run();
        assert_eq!(result.is_ok(), valid && !step.faulted, "{step:?}: {:?}", result.as_ref().err());
        result.ok()
    }

    fn take(&mut self, step: &Step) -> Option<()> {
        let (device, model, [first, second]) = (self.device.clone(), &self.model, step.picks);
        let set = CounterSetId(1 + second.index(SETS) as u32);
        match step.action {
            Action::AllocPd => {
                let pd = self.attempt(step, true, || device.alloc_pd())?;
                self.model.pds.push(pd.number());
                self.pds.push(pd);
            }
            Action::DeallocPd => {
                let pd = pick(&self.pds, first)?;
                let used = model.qps.values().any(|qp| qp.pd == pd.number());
                self.attempt(step, model.pds.contains(&pd.number()) && !used, || pd.dealloc())?;
                self.model.pds.retain(|number| *number != pd.number());
            }
            Action::CreateCq => {
                let cq = self.attempt(step, true, || device.create_cq(CqOptions::default()))?;
                self.model.cqs.push(cq.number());
                self.cqs.push(cq);
            }
            Action::DestroyCq => {
                let cq = pick(&self.cqs, first)?;
                let used = model.qps.values().any(|qp| qp.cqn == cq.number());
                self.attempt(step, model.cqs.contains(&cq.number()) && !used, || cq.destroy())?;
                self.model.cqs.retain(|number| *number != cq.number());
            }
            Action::CreateQp => {
                let (pd, cq) = (pick(&self.pds, first)?, pick(&self.cqs, second)?);
                let valid = model.pds.contains(&pd.number()) && model.cqs.contains(&cq.number());
                let create = || pd.create_qp(&QpOptions::new(ServiceType::RC, &cq));
                let qp = self.attempt(step, valid, create)?;
                let set = *model.sets.keys().next()?;
                let how = Connection { counter_set: Some(set), ..Connection::default() };
                qp.connect_one_way(&qp, &how).unwrap();
                let entry = ModelQp { pd: pd.number(), cqn: cq.number(), set };
                assert!(self.model.qps.insert(qp.number(), entry).is_none());
                self.qps.push(qp);
            }
            Action::DestroyQp => {
                let qp = pick(&self.qps, first)?;
                self.attempt(step, model.qps.contains_key(&qp.number()), || qp.destroy())?;
                self.model.qps.remove(&qp.number());
            }
            Action::AllocSet => {
                let made =
                    self.attempt(step, model.sets.len() < SETS, || device.alloc_counter_set());
                let lowest = (1..).map(CounterSetId).find(|id| !model.sets.contains_key(id))?;
                assert_eq!(made?.id(), lowest);
                self.model.sets.insert(lowest, 0);
            }
            Action::DeallocSet if set != device.default_counter_set().id() => {
                let live = model.sets.contains_key(&set);
                self.attempt(step, live, || device.counter_set(set).dealloc())?;
                self.model.sets.remove(&set);
                // Its QPs count nowhere, even when the id is given out again.
                let bound = self.model.qps.values_mut().filter(|qp| qp.set == set);
                bound.for_each(|qp| qp.set = CounterSetId(0));
            }
            Action::DeallocSet => {}
            Action::ClearSet => {
                let clear = || device.counter_set(set).read_and_clear();
                let before = self.attempt(step, model.sets.contains_key(&set), clear)?;
                assert_moved(&before, &[("rx_write_requests", self.model.sets.insert(set, 0)?)]);
            }
            Action::Bind => {
                let qp = pick(&self.qps, first)?;
                let valid = model.qps.contains_key(&qp.number()) && model.sets.contains_key(&set);
                self.attempt(step, valid, || qp.bind_counters(set))?;
                self.model.qps.get_mut(&qp.number())?.set = set;
            }
            // The doorbell of a destroyed QP does nothing, and a freed set counts nothing.
            Action::Write => {
                let (qp, nowhere) =
                    (pick(&self.qps, first)?, Remote { address: 0, key: MemoryKey(0) });
                qp.post(Work::write(Data::List(&[]), nowhere).signalled(false)).unwrap();
                settle(&device).unwrap();
                let set = model.qps.get(&qp.number())?.set;
                *self.model.sets.get_mut(&set)? += 1;
            }
            Action::Reset => {
                device.reset().unwrap();
                *self = Self::probe(device.testbed()).unwrap();
            }
        }
        Some(())
    }

    fn check(&self) -> Result<()> {
        let (Model { pds, cqs, qps, sets }, [a, b, c]) = (&self.model, self.probed);
        assert_eq!(census(&self.device), [a + pds.len(), b + cqs.len(), c + qps.len()]);
        for (&set, &writes) in sets {
            assert_moved(&self.device.counter_set(set).read()?, &[("rx_write_requests", writes)]);
        }
        Ok(())
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn the_card_agrees_with_the_model_after_every_step(steps in vec(step(), 1..150)) {
        let testbed = Testbed::with_scenario(&Scenario { q_counter_sets: SETS, ..Scenario::default() })?;
        let mut world = World::probe(&testbed)?;
        for step in &steps {
            world.take(step);
            world.check()?;
        }
    }
}
