//! A listing of a function's live objects.

use az::SaturatingAs;
use cxemu_counters::SetInfo;
use cxemu_ifc::{FlowTableId, FlowTableType, Id, IdSpace};
use cxemu_qpc::{QueueKind, Table};
use cxemu_steering::{Miss, Rewrite, Steering};
use serde::Serialize;

use crate::{Function, device_memory};

/// A property of an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Detail {
    Number(u64),
    Text(String),
}

/// A live object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectInfo {
    pub kind: &'static str,
    pub id: u32,
    pub details: Details,
}

type Details = Vec<(&'static str, Detail)>;

fn number(value: impl Into<u64>) -> Detail {
    Detail::Number(value.into())
}

fn text(value: impl ToString) -> Detail {
    Detail::Text(value.to_string())
}

fn list<I: Id, T>(
    kind: &'static str,
    table: &Table<I, T>,
    details: impl Fn(&T) -> Details,
) -> Vec<ObjectInfo> {
    table
        .iter()
        .map(|(id, object)| ObjectInfo { kind, id: id.number(), details: details(object) })
        .collect()
}

fn describe_queue(queue: &QueueKind) -> (&'static str, Details) {
    match queue {
        QueueKind::Qp(qp) => {
            let context = qp.query();
            let details = vec![
                ("type", text(context.st())),
                ("state", text(context.state())),
                ("pd", number(context.pd().0)),
                ("remote_qpn", number(context.remote_qpn().0)),
                ("q_counter", number(context.counter_set_id().0)),
                ("tx_bytes", number(qp.tx_bytes)),
                ("rx_bytes", number(qp.rx_bytes)),
            ];
            ("qp", details)
        }
        QueueKind::Dct(dct) => {
            let context = &dct.context;
            (
                "dct",
                vec![
                    ("pd", number(context.pd().0)),
                    ("q_counter", number(context.counter_set_id().0)),
                    ("key_violations", number(context.dc_access_key_violation_count())),
                ],
            )
        }
        QueueKind::Sq(sq) => {
            ("sq", vec![("state", text(sq.query().state())), ("cq", number(sq.query().cqn().0))])
        }
        QueueKind::Rq(rq) => {
            let context = rq.query();
            (
                "rq",
                vec![
                    ("state", text(context.state())),
                    ("q_counter", number(context.counter_set_id().0)),
                ],
            )
        }
    }
}

fn describe_flow_tables(steering: &Steering) -> Vec<ObjectInfo> {
    let describe = |(id, table): (FlowTableId, &cxemu_steering::Table)| {
        let guarded = steering.guarded_by(id).min();
        let is_root = guarded.is_some() || steering.root(table.kind) == Some(id);
        let mut details = vec![
            ("type", text(table.kind)),
            ("level", number(table.level)),
            ("root", text(if is_root { "yes" } else { "no" })),
            ("groups", number(table.group_count() as u64)),
            ("entries", number(table.entry_count() as u64)),
        ];
        details.extend(guarded.map(|vport| ("vport", number(vport.0))));
        match table.miss {
            Miss::Default => {}
            Miss::Table(id) => details.push(("miss_table", number(id.0))),
            Miss::Ethernet => details.push(("miss_table", text(FlowTableType::NIC_RX))),
        }
        ObjectInfo { kind: "flow_table", id: id.0, details }
    };
    steering.tables().map(describe).collect()
}

impl Function {
    /// Every live object.
    pub fn objects(&self) -> Vec<ObjectInfo> {
        let (path, session) = (&self.path, &self.session);
        let queues = path.queues.iter().map(|(qpn, queue)| {
            let (kind, mut details) = describe_queue(&queue.kind);
            details.push(("uid", number(session.contexts.owner((IdSpace::Qpn, qpn.0)))));
            ObjectInfo { kind, id: qpn.0, details }
        });
        let groups = (0..).zip(path.addresses.groups()).map(|(id, (gid, members))| {
            let details = vec![("gid", text(gid)), ("qps", number(members.len() as u64))];
            ObjectInfo { kind: "multicast_group", id, details }
        });
        let sets = path.counters.sets.iter().map(|(set, SetInfo { uid, role })| {
            let details = vec![("role", text(<&str>::from(role))), ("uid", number(uid))];
            ObjectInfo { kind: "q_counter", id: set.id().0, details }
        });
        let flow_counters = path.counters.flows.allocations().map(|(first, len)| ObjectInfo {
            kind: "flow_counter",
            id: first.0,
            details: vec![("counters", number(len))],
        });
        let rewrites = path.steering.rewrites().map(|(id, rewrite)| {
            let (kind, details) = match rewrite {
                Rewrite::Metadata { mask, value } => {
                    ("modify_header", vec![("mask", number(*mask)), ("metadata", number(*value))])
                }
                Rewrite::Fields(changes) => {
                    ("modify_header", vec![("actions", number(changes.len() as u64))])
                }
                Rewrite::Tunnel(_) => ("packet_reformat", Vec::new()),
            };
            ObjectInfo { kind, id: id.0, details }
        });
        let device_memory =
            session.device_memory.allocations.iter().map(|(start, end)| ObjectInfo {
                kind: "device_memory",
                id: (start - device_memory::PLACE.start).saturating_as(),
                details: vec![("bytes", number(end - start))],
            });
        let sub_functions = session.eswitch.sub_functions.iter().filter(|(_, sf)| sf.allocated);
        let sub_functions = sub_functions.map(|(vport, sf)| {
            let index = self.behind(*vport).ok().and_then(|at| self.settings.roster().index(at));
            let mut details = vec![("sfnum", number(sf.number)), ("state", text(sf.state))];
            details.extend(index.map(|index| ("function", number(index))));
            ObjectInfo { kind: "sf", id: vport.0.into(), details }
        });
        let kinds = [
            rewrites.collect(),
            device_memory.collect(),
            list("uctx", &session.contexts.contexts, |()| Vec::new()),
            list("umem", &session.contexts.umems, |umem| {
                vec![("pages", number(umem.pages as u64))]
            }),
            sub_functions.collect(),
            sets.collect(),
            flow_counters.collect(),
            queues.collect(),
            groups.collect(),
            list("cq", &path.cqs, |cq| {
                let context = cq.query();
                vec![
                    ("entries", number(1u32 << context.log_cq_size())),
                    ("produced", number(context.producer_counter())),
                ]
            }),
            list("eq", &path.events.queues, |eq| vec![("vector", number(eq.query().intr()))]),
            list("srq", &path.srqs, |srq| {
                vec![("entries", number(srq.ring().entries())), ("pd", number(srq.pd.0))]
            }),
            list("mkey", path.keys.table(), |key| {
                let context = &key.context;
                vec![
                    ("mode", text(context.access_mode_1_0())),
                    ("state", text(if context.free() { "FREE" } else { "VALID" })),
                    ("pd", number(context.pd().0)),
                    ("length", number(context.len())),
                ]
            }),
            describe_flow_tables(&path.steering),
            list("rqt", &path.rqts, |rqt| vec![("entries", number(rqt.queues.len() as u64))]),
            list("tir", &path.tirs, |_| Vec::new()),
            list("tis", &path.tises, |_| Vec::new()),
            list("pd", &path.pds, |()| Vec::new()),
            list("uar", &session.uars, |()| Vec::new()),
            list("xrcd", &session.xrcds, |()| Vec::new()),
            list("transport_domain", &session.transport_domains, |()| Vec::new()),
        ];
        kinds.concat()
    }
}
