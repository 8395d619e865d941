//! One function's objects from creation to release, by which its driver's mistakes show.

use std::time::Duration;

use cxemu_fw::Mistake;
use cxemu_ifc::{CommandHeader, IdSpace, Layout, Opcode, ReplyHeader, Status};
use cxemu_net::Time;
use cxemu_pcie::DmaAddress;
use rustc_hash::{FxHashMap, FxHashSet};

use super::object_map::ObjectMap;
use super::roles::{self, Effect, Key};
use super::{CommandName, Finding, FindingKind, Findings, ObjectName};
use crate::FunctionId;

/// The stock driver frees a QP's counter set just before it destroys the QP. It has this long.
const GRACE: Duration = Duration::from_secs(2);

/// A command, and what came of it.
pub(crate) struct Outcome<'a> {
    pub number: u64,
    pub input: &'a [u8],
    /// What the firmware answered, if the command reached it.
    pub output: Option<&'a [u8]>,
    /// Whether a fault kept the driver from learning the firmware's true answer.
    pub misled: bool,
}

/// A command and its number. Packed, since each live object has room for two.
#[derive(Clone, Copy)]
#[repr(C, packed(2))]
struct Stamp(Opcode, u64);

impl Stamp {
    /// The kind of object that the command created.
    fn kind(self) -> &'static str {
        roles::of(self.0).map_or("", |role| &role.kind)
    }
}

impl From<Stamp> for CommandName {
    fn from(Stamp(opcode, number): Stamp) -> Self {
        Self { op: opcode.to_string(), number }
    }
}

struct Object {
    birth: Stamp,
    /// The objects that it was created with.
    needs: Box<[Key]>,
    /// Whether a fault accounts for its outliving the driver.
    excused: bool,
    /// Whether a fault hit any command about it.
    tampered: bool,
    /// The last attempt to free it.
    refused: Option<Stamp>,
}

struct Grave {
    birth: Stamp,
    by: Stamp,
    at: Time,
    /// Whether a fault may have left the driver to think that the object lives.
    doubtful: bool,
}

pub(crate) struct Ledger {
    function: FunctionId,
    live: ObjectMap<Object>,
    /// The last object to have been freed under each id.
    graves: FxHashMap<Key, Grave>,
    counts: FxHashMap<&'static str, u32>,
    /// Queues that counted into a freed set, with their findings and the end of their grace.
    stranded: FxHashMap<Key, (Finding, Time)>,
    /// Whether a fault has misled this driver at all, and about its pages.
    misled: bool,
    pages_excused: bool,
    last_pages: Option<Stamp>,
}

impl Ledger {
    pub fn new(function: FunctionId) -> Self {
        Self {
            function,
            live: ObjectMap::new(),
            graves: FxHashMap::default(),
            counts: FxHashMap::default(),
            stranded: FxHashMap::default(),
            misled: false,
            pages_excused: false,
            last_pages: None,
        }
    }

    /// How many objects of a kind are alive.
    pub fn count(&self, kind: &str) -> u32 {
        self.counts.get(kind).copied().unwrap_or(0)
    }

    /// Follows a command.
    pub fn record(&mut self, now: Time, command: &Outcome, findings: &mut Findings) {
        let header = CommandHeader::from_prefix(command.input);
        let stamp = Stamp(header.opcode(), command.number);
        let status = command.output.map(|output| ReplyHeader::from_prefix(output).status());
        self.misled |= command.misled;
        if stamp.0 == Opcode::MANAGE_PAGES {
            self.last_pages = Some(stamp);
        }
        // The firmware keeps its pages until it has been torn down.
        let moves_pages =
            matches!(stamp.0, Opcode::MANAGE_PAGES | Opcode::INIT_HCA | Opcode::TEARDOWN_HCA);
        self.pages_excused |= command.misled && moves_pages;
        let Some(role) = roles::of(stamp.0) else { return };
        let named = || role.named(stamp.0, command.input);
        if command.misled
            && role.subject().is_some()
            && let Some(object) = named().first().and_then(|key| self.live.get_mut(*key))
        {
            object.tampered = true;
        }
        let freed = match role.effect {
            Effect::Frees(space, field) => roles::key(space, field, command.input),
            _ => None,
        };
        match (status, &role.effect, freed) {
            (Some(Status::OK), &Effect::Creates(space, field), _) => {
                let key = command.output.and_then(|output| roles::key(space, field, output));
                let Some(key) = key else { return };
                let mut needs = named();
                needs.retain(|key| self.live.contains(*key));
                needs.sort_unstable();
                needs.dedup();
                let (birth, needs, excused) = (stamp, needs.as_slice().into(), command.misled);
                self.live.insert(
                    key,
                    Object { birth, needs, excused, tampered: excused, refused: None },
                );
                *self.counts.entry(birth.kind()).or_default() += 1;
                if command.misled {
                    // The driver may have been given another object's id.
                    self.graves.retain(|other, _| other.0 != space);
                }
            }
            (Some(Status::OK), _, Some(key)) => {
                self.end_use(now, key, findings);
                let Some(Object { birth, .. }) = self.live.remove(key) else { return };
                self.counts.entry(birth.kind()).and_modify(|count| *count -= 1);
                self.graves
                    .insert(key, Grave { birth, by: stamp, at: now, doubtful: command.misled });
            }
            (Some(Status::OK), ..) if stamp.0 == Opcode::TO_RST_QP => {
                named().first().into_iter().for_each(|key| self.end_use(now, *key, findings));
            }
            (Some(Status::OK), ..) => {}
            (_, _, Some(key)) if self.live.contains(key) => {
                if let Some(object) = self.live.get_mut(key) {
                    // What a fault kept alive keeps others from being freed.
                    (object.refused, object.excused) = (Some(stamp), object.excused || self.misled);
                }
            }
            (Some(Status::BAD_RESOURCE | Status::BAD_RESOURCE_STATE), ..) => {
                // In a user context's command, the kernel vouches only for the subject.
                let vouched =
                    if header.uid() == 0 { usize::MAX } else { role.subject().is_some().into() };
                for key in named().into_iter().take(vouched) {
                    self.misuse(key, freed == Some(key), stamp, findings);
                }
            }
            _ => {}
        }
    }

    fn finding(
        &self,
        kind: FindingKind,
        id: u32,
        birth: Stamp,
        freed: Option<Stamp>,
        what: &str,
    ) -> Finding {
        let object = ObjectName { kind: birth.kind().into(), id };
        let (created_by, freed_by) = (CommandName::from(birth), freed.map(CommandName::from));
        let end = freed_by.as_ref().map(|by| format!(" and freed by {by}")).unwrap_or_default();
        let message = format!("{object}, created by {created_by}{end}, {what}");
        Finding {
            object: Some(object),
            created_by: Some(created_by),
            freed_by,
            ..self.bare_finding(kind, message)
        }
    }

    fn bare_finding(&self, kind: FindingKind, message: String) -> Finding {
        let (card, function) = (self.function.card_index(), self.function.index());
        Finding { kind, card, function, object: None, created_by: None, freed_by: None, message }
    }

    fn misuse(&self, key: Key, frees: bool, by: Stamp, findings: &mut Findings) {
        let dead = |grave: &&Grave| !grave.doubtful && !self.live.contains(key);
        let Some(grave) = self.graves.get(&key).filter(dead) else { return };
        let (kind, how) = match frees {
            true => (FindingKind::DoubleFree, "freed again"),
            false => (FindingKind::UseAfterFree, "used"),
        };
        let what = format!("was {how} by {}", CommandName::from(by));
        findings.add(self.finding(kind, key.1, grave.birth, Some(grave.by), &what));
    }

    /// A queue has stopped counting.
    fn end_use(&mut self, now: Time, queue: Key, findings: &mut Findings) {
        if let Some((finding, grace_ends)) = self.stranded.remove(&queue)
            && now <= grace_ends
            && findings.withdraw(&finding)
        {
            // Another queue's counting into the same set was taken for a repetition.
            let mut others = self.stranded.values().map(|(other, _)| other);
            if let Some(other) = others.find(|other| other.created_by == finding.created_by) {
                findings.add(other.clone());
            }
        }
    }

    /// Takes what the data path has seen.
    pub fn note(&mut self, mistake: Mistake, findings: &mut Findings) {
        match mistake {
            Mistake::StrayDma { space, id, address } => {
                let Some(object) = self.live.get((space, id)) else { return };
                findings.add(self.finding(
                    FindingKind::StrayDma,
                    id,
                    object.birth,
                    None,
                    &stray(address),
                ));
            }
            Mistake::FreedSet { qpn, set } => {
                let key = (IdSpace::Qpn, qpn.0);
                let blamed = |queue: &&Object| !queue.tampered && !self.stranded.contains_key(&key);
                let Some(queue) = self.live.get(key).filter(blamed) else { return };
                let Some(grave) = self.graves.get(&(IdSpace::CounterSetId, set.0)) else { return };
                let what = format!("is still counted into by {} {}", queue.birth.kind(), qpn.0);
                let finding = self.finding(
                    FindingKind::FreedCounterSet,
                    set.0,
                    grave.birth,
                    Some(grave.by),
                    &what,
                );
                self.stranded.insert(key, (finding.clone(), grave.at + GRACE));
                findings.add(finding);
            }
        }
    }

    /// Takes an access of the command queue's that found no memory.
    pub fn note_stray_command(&self, address: DmaAddress, findings: &mut Findings) {
        let message = format!("a command {}", stray(address));
        findings.add(self.bare_finding(FindingKind::StrayDma, message));
    }

    /// The driver has ended its use of the objects with this command. Those still alive have leaked.
    pub fn close(&mut self, opcode: Opcode, number: u64, pages: usize, findings: &mut Findings) {
        let by = CommandName::from(Stamp(opcode, number));
        let mut pending: Vec<_> =
            self.live.iter().filter(|(_, object)| object.excused).map(|(key, _)| key).collect();
        let mut excused = FxHashSet::default();
        while let Some(key) = pending.pop() {
            if let Some(object) = self.live.get(key).filter(|_| excused.insert(key)) {
                pending.extend(&object.needs);
            }
        }
        let mut leaked: Vec<_> =
            self.live.iter().filter(|(key, _)| !excused.contains(key)).collect();
        leaked.sort_unstable_by_key(|(_, object)| object.birth.1);
        for (key, object) in leaked {
            let refused =
                object.refused.map(|by| format!("; {} was refused", CommandName::from(by)));
            let what = format!("was still alive at {by}{}", refused.unwrap_or_default());
            findings.add(self.finding(FindingKind::Leak, key.1, object.birth, None, &what));
        }
        if let Some(last) = self.last_pages.filter(|_| pages > 0 && !self.pages_excused) {
            let last = CommandName::from(last);
            let message = format!("{pages} pages, last moved by {last}, were still lent at {by}");
            let finding = self.bare_finding(FindingKind::PageLeak, message);
            findings.add(Finding { created_by: Some(last), ..finding });
        }
        let (pages_excused, last_pages) = (self.pages_excused, self.last_pages);
        *self = Self::new(self.function);
        if opcode == Opcode::TEARDOWN_HCA {
            (self.pages_excused, self.last_pages) = (pages_excused, last_pages);
        }
    }
}

fn stray(address: DmaAddress) -> String {
    format!("led to DMA outside guest memory, at {:#x}", address.0)
}

#[cfg(test)]
mod tests {
    use cxemu_ifc::*;

    use super::*;

    struct Driver {
        ledger: Ledger,
        findings: Findings,
        commands: u64,
    }

    impl Driver {
        fn new() -> Self {
            let ledger = Ledger::new(FunctionId::card(0));
            Self { ledger, findings: Findings::default(), commands: 0 }
        }

        fn run(&mut self, opcode: Opcode, body: &[u8], output: &[u8]) {
            let input = &[&opcode.0.to_be_bytes(), &body[2..]].concat();
            self.commands += 1;
            let outcome =
                Outcome { number: self.commands, input, output: Some(output), misled: false };
            self.ledger.record(Time(0), &outcome, &mut self.findings);
        }

        fn create_qp(&mut self, qpn: u32, context: Qpc) {
            let input = CreateQpIn::default().with_qpc(context);
            self.run(Opcode::CREATE_QP, &input.0, &CreateQpOut::default().with_qpn(Qpn(qpn)).0);
        }
    }

    #[test]
    fn a_qp_costs_40_bytes_and_8_for_each_object_that_it_needs() {
        let mut driver = Driver::new();
        driver.run(Opcode::CREATE_CQ, &[0; 16], &CreateCqOut::default().with_cqn(Cqn(7)).0);
        driver.create_qp(0x100, Qpc::default().with_cqn_snd(Cqn(7)).with_cqn_rcv(Cqn(7)));
        let qp = driver.ledger.live.get((IdSpace::Qpn, 0x100)).unwrap();
        assert!(size_of::<Option<Object>>() + size_of_val(&*qp.needs) <= 40 + 8);
    }

    #[test]
    fn a_qp_that_ends_in_time_does_not_excuse_another_in_the_same_freed_set() {
        let (mut driver, set) = (Driver::new(), CounterSetId(4));
        let allocated = AllocQCounterOut::default().with_counter_set_id(set);
        driver.run(Opcode::ALLOC_Q_COUNTER, &[0; 16], &allocated.0);
        let free = DeallocQCounterIn::default().with_counter_set_id(set);
        driver.run(Opcode::DEALLOC_Q_COUNTER, &free.0, &[0; 16]);
        for qpn in [300, 301] {
            driver.create_qp(qpn, Qpc::default());
            driver.ledger.note(Mistake::FreedSet { qpn: Qpn(qpn), set }, &mut driver.findings);
        }
        let destroy = |qpn| DestroyQpIn::default().with_qpn(Qpn(qpn)).0;
        driver.run(Opcode::DESTROY_QP, &destroy(300), &[0; 16]);
        assert!(matches!(&driver.findings.list[..], [only] if only.message.ends_with("qp 301")));
        driver.run(Opcode::DESTROY_QP, &destroy(301), &[0; 16]);
        assert_eq!((driver.findings.list.len(), driver.findings.seen.len()), (0, 0));
    }
}
