//! Each distinct rule, stored once. Entries by the thousand often differ only in their values.

use az::SaturatingAs;
use foldhash::HashMap;
use slab::Slab;

use crate::Rule;

/// A rule's place in a [`RulePool`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct RuleId(pub(crate) u32);

/// Rules, and how many entries have each.
#[derive(Debug, Default)]
pub(crate) struct RulePool {
    rules: Slab<Rule>,
    users: HashMap<Rule, (RuleId, u32)>,
}

impl RulePool {
    #[inline]
    #[expect(clippy::indexing_slicing, reason = "a rule stays while an entry has its id")]
    pub(crate) fn get(&self, id: RuleId) -> &Rule {
        &self.rules[id.0 as usize]
    }

    /// Adds a user of `rule`.
    pub(crate) fn hold(&mut self, rule: &Rule) -> RuleId {
        let insert = || (RuleId(self.rules.insert(rule.clone()).saturating_as::<u32>()), 0);
        let (id, users) = self.users.entry(rule.clone()).or_insert_with(insert);
        *users += 1;
        *id
    }

    /// Removes a user of a rule, and gives the rule.
    pub(crate) fn release(&mut self, id: RuleId) -> Rule {
        let rule = self.get(id).clone();
        if let Some((_, users @ 2..)) = self.users.get_mut(&rule) {
            *users -= 1;
        } else {
            self.users.remove(&rule);
            self.rules.remove(id.0 as usize);
        }
        rule
    }
}
