//! Keeps the tables of `docs/counters.md` equal to the table that declares the counters.

#![allow(clippy::restriction, clippy::pedantic)]

use cxemu_counters::Reply;
use cxemu_counters::table::{Row, SECTIONS, Section, Shown, Source, Trigger, find};

/// The end of the comment that parts the page's prose from its generated tables.
const MARKER: &str = "-->\n";

fn place(shown: Shown) -> &'static str {
    match shown {
        Shown::HwCounters => "`rdma statistic` and `/sys/class/infiniband/*/ports/1/hw_counters`",
        Shown::Optional => "`rdma statistic`",
        Shown::PortCounters => "`/sys/class/infiniband/*/ports/1/counters`",
        Shown::Ethtool => "`ethtool -S`",
    }
}

fn command(reply: Reply) -> String {
    match reply {
        Reply::QCounter => "QUERY_Q_COUNTER".into(),
        Reply::Vport => "QUERY_VPORT_COUNTER".into(),
        Reply::VnicEnv => "QUERY_VNIC_ENV".into(),
        Reply::Congestion => "QUERY_CONG_STATISTICS".into(),
        Reply::Port(group) => format!("PPCNT {:#04x}", group.0),
        Reply::Pcie => "MPCNT".into(),
    }
}

fn origin(row: &Row) -> String {
    match (row.source, row.source.carrier()) {
        (_, Some((reply, field))) if field == row.name => command(reply),
        (_, Some((reply, field))) => format!("{} `{field}`", command(reply)),
        (Source::Sum { terms, divisor: 1 }, _) => format!("`{}`", terms.join("` + `")),
        (Source::Sum { terms, divisor }, _) => format!("(`{}`) / {divisor}", terms.join("` + `")),
        (Source::Flow, _) => "QUERY_FLOW_COUNTER".into(),
        _ => "The driver".into(),
    }
}

fn line(row: &Row) -> String {
    let bits = find(&row.name.replace("prioN", "prio0")).unwrap().width();
    let trigger = match row.trigger {
        Trigger::By(action) => action.to_owned(),
        Trigger::Never(reason) => format!("*Stays 0.* {reason}"),
    };
    let evidence: Vec<_> = row.evidence.iter().map(|key| format!("{key:?}")).collect();
    let (name, counts, origin, evidence) = (row.name, row.counts, origin(row), evidence.join(", "));
    format!("| `{name}` | {bits} | {counts} | {trigger} | {origin} | {evidence} |\n")
}

fn chapter(section: &Section) -> String {
    format!(
        "\n## {}\n\nShown in {}. {}\n\n\
         | Name | Bits | Counts | To move it | Read from | Evidence |\n|---|--:|---|---|---|---|\n{}",
        section.title,
        place(section.shown),
        section.note,
        section.rows.iter().map(line).collect::<String>(),
    )
}

#[test]
fn the_reference_is_current() {
    let page = expect_test::expect_file!["../../docs/counters.md"];
    let text = page.data().replace("\r\n", "\n");
    let (prose, _) = text.split_once(MARKER).unwrap();
    page.assert_eq(&format!("{prose}{MARKER}{}", SECTIONS.iter().map(chapter).collect::<String>()));
}
