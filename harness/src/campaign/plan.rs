//! Which cases a campaign has, and which of them are a shard's.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use cxemu_emu::Rule;
use cxemu_ifc::{Opcode, RegisterId};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub(super) const MAX_CASES: usize = 1_000_000;
/// In all cases together.
const MAX_RULES: usize = 5 * MAX_CASES;

/// Fault rules that are active together. They are the case's name, too.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Case(pub Vec<String>);

impl Case {
    /// The case of these rules.
    pub fn of(rules: &[Rule]) -> Self {
        Self(rules.iter().map(Rule::to_string).collect())
    }

    pub(super) fn without(&self, place: usize) -> Self {
        let mut rules = self.0.clone();
        rules.remove(place);
        Self(rules)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_empty() { "no fault" } else { "" })?;
        f.write_str(&self.0.join("; "))
    }
}

/// Part `number`, from 1, of `count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub number: u32,
    pub count: u32,
}

impl Shard {
    /// The only part of one.
    pub const WHOLE: Self = Self { number: 1, count: 1 };

    /// A case goes by its rules and not its place, so shards that differ about one case of a
    /// sweep still agree about the others.
    pub(super) fn has(self, case: &Case) -> bool {
        let hash = Sha256::digest(case.to_string());
        u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]) % self.count + 1 == self.number
    }
}

impl FromStr for Shard {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers =
            text.split_once('/').and_then(|(k, n)| Some((k.parse().ok()?, n.parse().ok()?)));
        let (number, count) = numbers.context("a shard is written K/N, such as 2/3")?;
        ensure!((1..=count).contains(&number), "in K/N, K is from 1 to N");
        Ok(Self { number, count })
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.count)
    }
}

/// The name of each command and register, and the word by which a rule matches it.
pub(super) fn commands() -> impl Iterator<Item = (&'static str, String)> {
    let opcodes = Opcode::NAMED.iter().filter(|(_, opcode)| *opcode != Opcode::ACCESS_REG);
    let registers = RegisterId::NAMED.iter().map(|&(name, _)| (name, format!("reg={name}")));
    opcodes.map(|&(name, _)| (name, format!("op={name}"))).chain(registers)
}

/// How often the workload sends each of [`commands`], by name.
pub(super) type Census = HashMap<&'static str, u64>;

#[derive(Clone, Debug)]
pub(super) struct Sweep {
    pub actions: Vec<String>,
    /// Names of commands or registers.
    pub only: Option<Vec<&'static str>>,
    pub skip: Vec<&'static str>,
    pub most_per_command: usize,
}

#[derive(Clone, Debug)]
pub(super) enum Mode {
    List(Vec<Case>),
    Sweep(Sweep),
    /// Combinations of the cases of another mode.
    Random {
        pool: Box<Mode>,
        cases: usize,
        most_rules: usize,
    },
}

impl Mode {
    /// The cases that the file itself has, unless they come from a sweep.
    pub fn listed(&self) -> Option<&[Case]> {
        match self {
            Self::List(cases) => Some(cases),
            Self::Sweep(_) => None,
            Self::Random { pool, .. } => pool.listed(),
        }
    }

    /// The cases, each once. Only a sweep looks at `census`.
    pub fn cases(&self, census: &Census, seed: u64) -> Result<Vec<Case>> {
        match self {
            Self::List(cases) => distinct(cases.iter().cloned()),
            Self::Sweep(sweep) => distinct(sweep.cases(census)),
            Self::Random { pool, cases, most_rules } => {
                distinct(combinations(&pool.cases(census, seed)?, *cases, *most_rules, seed))
            }
        }
    }
}

/// Stops at the limits, since a short file can ask for any number.
fn distinct(cases: impl Iterator<Item = Case>) -> Result<Vec<Case>> {
    let (mut all, mut rules) = (Vec::new(), 0);
    for case in cases {
        rules += case.0.len();
        ensure!(
            all.len() < MAX_CASES && rules <= MAX_RULES,
            "a campaign can have at most {MAX_CASES} cases, with {MAX_RULES} rules in all"
        );
        all.push(case);
    }
    let mut seen = HashSet::new();
    all.retain(|case| seen.insert(case.clone()));
    Ok(all)
}

impl Sweep {
    fn cases(&self, census: &Census) -> impl Iterator<Item = Case> {
        let wanted = |name| {
            self.only.as_ref().is_none_or(|only| only.contains(&name)) && !self.skip.contains(&name)
        };
        let targets = commands().filter(move |(name, _)| wanted(*name)).flat_map(|(name, word)| {
            let sent = 1..=census.get(name).copied().unwrap_or(0);
            sent.take(self.most_per_command).map(move |nth| format!("cmd {word} nth={nth}"))
        });
        targets.flat_map(|target| {
            self.actions.iter().map(move |action| Case(vec![format!("{target} {action}")]))
        })
    }
}

/// Up to `count` different cases, each of from one to `most` cases of the pool.
fn combinations(pool: &[Case], count: usize, most: usize, seed: u64) -> impl Iterator<Item = Case> {
    // A small pool has fewer combinations than were asked for.
    const DRAWS_PER_CASE: usize = 20;
    let (mut random, most) = (Xoshiro256PlusPlus::seed_from_u64(seed), most.min(pool.len()));
    let draws = (0..if most == 0 { 0 } else { count * DRAWS_PER_CASE }).map(move |_| {
        let size = random.random_range(1..=most);
        let mut places = rand::seq::index::sample(&mut random, pool.len(), size).into_vec();
        places.sort_unstable();
        places
    });
    let mut seen = HashSet::new();
    let different = draws.filter(move |places| seen.insert(places.clone())).take(count);
    different.map(|places| Case(places.iter().flat_map(|&place| pool[place].0.clone()).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(size: usize) -> Box<Mode> {
        Box::new(Mode::List((0..size).map(|n| Case(vec![format!("rule {n}")])).collect()))
    }

    #[test]
    fn a_sweep_fails_each_command_in_turn() {
        let (actions, skip) = (vec!["do=fail".into()], vec!["PPCNT"]);
        let sweep = Mode::Sweep(Sweep { actions, only: None, skip, most_per_command: 2 });
        let census = [("ALLOC_PD", 3), ("PMTU", 1), ("PPCNT", 1), ("NOP", 0)].into();
        let expected = ["op=ALLOC_PD nth=1", "op=ALLOC_PD nth=2", "reg=PMTU nth=1"];
        assert_eq!(
            sweep.cases(&census, 0).unwrap(),
            expected.map(|words| Case(vec![format!("cmd {words} do=fail")]))
        );
    }

    #[test]
    fn random_cases_follow_the_seed_and_differ() {
        let cases = |seed| {
            Mode::Random { pool: pool(30), cases: 50, most_rules: 3 }
                .cases(&Census::new(), seed)
                .unwrap()
        };
        assert_eq!((cases(1).len(), cases(1)), (50, cases(1)));
        assert_ne!(cases(1), cases(2));
        let sizes: HashSet<_> = cases(1).iter().map(|case| case.0.len()).collect();
        assert_eq!(sizes, [1, 2, 3].into());
    }

    #[test]
    fn a_small_pool_gives_all_of_its_combinations() {
        for (size, combinations) in [(0, 0), (3, 7)] {
            let mode = Mode::Random { pool: pool(size), cases: 100, most_rules: 5 };
            assert_eq!(mode.cases(&Census::new(), 1).unwrap().len(), combinations);
        }
    }

    /// A million cases with 15,000 rules each would take a terabyte.
    #[test]
    fn too_many_rules_are_refused_before_they_are_made() {
        let mode = Mode::Random { pool: pool(30_000), cases: MAX_CASES, most_rules: usize::MAX };
        let error = mode.cases(&Census::new(), 1).unwrap_err().to_string();
        assert!(error.contains("5000000 rules"), "{error}");
    }

    #[test]
    fn each_case_is_in_one_shard_and_the_shards_are_alike_in_size() {
        let (cases, shards) = (
            pool(900).cases(&Census::new(), 0).unwrap(),
            [1, 2, 3].map(|number| Shard { number, count: 3 }),
        );
        assert!(
            cases.iter().all(|case| shards.iter().filter(|shard| shard.has(case)).count() == 1)
        );
        // Five standard deviations of 14.
        assert!(
            shards
                .iter()
                .all(|shard| (230..370).contains(&cases.iter().filter(|c| shard.has(c)).count()))
        );
    }
}
