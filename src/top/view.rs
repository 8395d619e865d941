//! The tables of `top`: what has changed between two samples.

use std::cmp::Reverse;
use std::collections::HashMap;

use ratatui::prelude::*;
use ratatui::widgets::{Block, Borders, Row, Table};

use super::sample::{Port, Sample};

/// Parts of the names of the counters that tell of trouble.
const TROUBLE: &[&str] = &[
    "err",
    "discard",
    "out_of",
    "oversize",
    "undersize",
    "exceeded",
    "duplicate",
    "retrans",
    "link_down",
];
const TEXT_WIDTH: u16 = 160;

/// Whether a row tells of trouble, and when that last grew.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    None,
    Earlier,
    Now,
}

struct Section {
    title: &'static str,
    columns: &'static [(&'static str, u16)],
    rows: Vec<(Alarm, Vec<String>)>,
}

pub struct View([Section; 4]);

/// A port as it is, and as it was so many seconds ago.
struct Change<'a> {
    before: &'a Port,
    now: &'a Port,
    seconds: f64,
}

fn scaled(value: f64) -> String {
    let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    match prefixes.iter().find(|(size, _)| value >= *size) {
        Some((size, prefix)) => format!("{:.1} {prefix}", value / size),
        None => format!("{value:.0}"),
    }
}

/// A counter that has wrapped or was cleared has grown by at least its value.
fn growth(before: u64, now: u64) -> u64 {
    now.checked_sub(before).unwrap_or(now)
}

impl Change<'_> {
    fn growth(&self, name: &str) -> u64 {
        let [before, now] =
            [self.before, self.now].map(|port| port.counters.get(name).map_or(0, |it| *it));
        growth(before, now)
    }

    fn rate(&self, amount: u64) -> String {
        scaled(if amount == 0 { 0.0 } else { amount as f64 / self.seconds })
    }

    /// The counters of trouble, under `prefix`, that are not zero; those that grow come first.
    fn trouble(&self, prefix: &str, wanted: impl Fn(&str) -> bool) -> (Alarm, String) {
        let found = self.now.counters.iter().filter_map(|(whole, &value)| {
            let name = whole.strip_prefix(prefix)?;
            let bad = value > 0 && wanted(name) && TROUBLE.iter().any(|part| name.contains(part));
            bad.then(|| match self.growth(whole) {
                0 => (Alarm::Earlier, format!("{name} {value}")),
                growth => (Alarm::Now, format!("{name} {value} (+{growth})")),
            })
        });
        let mut found: Vec<_> = found.collect();
        found.sort_by_key(|(alarm, _)| Reverse(*alarm));
        let alarm = found.first().map_or(Alarm::None, |(alarm, _)| *alarm);
        (alarm, Vec::from_iter(found.into_iter().map(|(_, text)| text)).join(", "))
    }

    fn port(&self) -> (Alarm, Vec<String>) {
        let (alarm, trouble) =
            self.trouble("", |name| name.ends_with("_phy") || name == "rx_out_of_buffer");
        let bits = ["tx_bytes_phy", "rx_bytes_phy"]
            .map(|name| self.rate(self.growth(name).saturating_mul(8)));
        let frames = ["tx_packets_phy", "rx_packets_phy"].map(|name| self.rate(self.growth(name)));
        (alarm, [&[self.now.name.clone()][..], &bits, &frames, &[trouble]].concat())
    }

    fn sets(&self) -> impl Iterator<Item = (Alarm, Vec<String>)> {
        self.now.objects.q_counter.iter().map(|set| {
            let prefix = format!("q_counter.{}.", set.id);
            let qps = self.now.objects.qp.iter().filter(|qp| qp.q_counter == set.id).count();
            let names =
                [self.now.name.clone(), set.id.to_string(), set.role.clone(), qps.to_string()];
            let requests = ["write", "read", "atomic"]
                .map(|verb| self.rate(self.growth(&format!("{prefix}rx_{verb}_requests"))));
            let (alarm, trouble) = self.trouble(&prefix, |_| true);
            (alarm, [&names[..], &requests, &[trouble]].concat())
        })
    }

    /// Each QP's row, with the bytes that it has moved.
    fn qps(&self) -> impl Iterator<Item = (u64, (Alarm, Vec<String>))> {
        let earlier: HashMap<_, _> = self.before.objects.qp.iter().map(|qp| (qp.id, qp)).collect();
        self.now.objects.qp.iter().map(move |qp| {
            let before = earlier.get(&qp.id);
            let (sent, received) = before.map_or((0, 0), |qp| (qp.tx_bytes, qp.rx_bytes));
            let moved = [growth(sent, qp.tx_bytes), growth(received, qp.rx_bytes)];
            let alarm = match qp.state.contains("ERR") {
                false => Alarm::None,
                true if before.is_some_and(|before| before.state == qp.state) => Alarm::Earlier,
                true => Alarm::Now,
            };
            let [tx, rx] = moved.map(|bytes| self.rate(8 * bytes));
            let (port, set) = (self.now.name.clone(), qp.q_counter.to_string());
            let cells =
                vec![port, qp.id.to_string(), qp.r#type.clone(), qp.state.clone(), set, tx, rx];
            (moved.iter().sum(), (alarm, cells))
        })
    }
}

impl View {
    pub fn between(before: &Sample, now: &Sample) -> Self {
        let seconds = (now.time - before.time).as_secs_f64();
        let pairs = before.ports.iter().zip(&now.ports);
        let changes: Vec<_> = pairs.map(|(before, now)| Change { before, now, seconds }).collect();
        let mut qps: Vec<_> = changes.iter().flat_map(Change::qps).collect();
        qps.sort_by_key(|(bytes, (alarm, _))| Reverse((*alarm == Alarm::Now, *bytes, *alarm)));
        let faults = now.faults.iter().map(|rule| {
            let earlier = before.faults.iter().find(|other| other.id == rule.id);
            let growth = rule.fired.saturating_sub(earlier.map_or(0, |other| other.fired));
            let (alarm, fired) = match (rule.fired, growth) {
                (0, _) => (Alarm::None, "0".into()),
                (fired, 0) => (Alarm::Earlier, fired.to_string()),
                (fired, _) => (Alarm::Now, format!("{fired} (+{growth})")),
            };
            (alarm, vec![rule.id.0.to_string(), fired, rule.rule.clone()])
        });
        Self([
            Section {
                title: "Ports",
                columns: &[
                    ("port", 8),
                    ("tx bit/s", 9),
                    ("rx bit/s", 9),
                    ("tx pkt/s", 9),
                    ("rx pkt/s", 9),
                    ("errors", 0),
                ],
                rows: changes.iter().map(Change::port).collect(),
            },
            Section {
                title: "Counter sets, with the requests received",
                columns: &[
                    ("port", 8),
                    ("set", 4),
                    ("role", 10),
                    ("QPs", 5),
                    ("write/s", 8),
                    ("read/s", 8),
                    ("atomic/s", 8),
                    ("errors", 0),
                ],
                rows: changes.iter().flat_map(Change::sets).collect(),
            },
            Section {
                title: "Faults",
                columns: &[("id", 4), ("fired", 18), ("rule", 0)],
                rows: faults.collect(),
            },
            Section {
                title: "QPs, the busiest first",
                columns: &[
                    ("port", 8),
                    ("QP", 7),
                    ("type", 5),
                    ("state", 9),
                    ("set", 4),
                    ("tx bit/s", 9),
                    ("rx bit/s", 0),
                ],
                rows: qps.into_iter().map(|(_, row)| row).collect(),
            },
        ])
    }

    fn shown(&self) -> impl Iterator<Item = &Section> {
        self.0.iter().filter(|section| !section.rows.is_empty())
    }

    pub fn draw(&self, area: Rect, buffer: &mut Buffer, paused: bool) {
        let [mut area, help] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(area);
        let keys =
            if paused { "PAUSED   space: go on   q: quit" } else { "space: pause   q: quit" };
        Line::from(keys).dim().render(help, buffer);
        let mut left = self.shown().count();
        for section in self.shown() {
            // No table takes more than half of what the later ones could use.
            left -= 1;
            let height = section.height().min(if left > 0 { area.height / 2 } else { area.height });
            let [own, rest] =
                Layout::vertical([Constraint::Length(height), Constraint::Fill(1)]).areas(area);
            section.draw(own, buffer);
            area = rest;
        }
    }

    pub fn to_text(&self) -> String {
        let mut text = String::new();
        for section in self.shown() {
            let mut buffer = Buffer::empty(Rect::new(0, 0, TEXT_WIDTH, section.height()));
            section.draw(buffer.area, &mut buffer);
            for row in buffer.content.chunks(TEXT_WIDTH.into()) {
                let line: String = row.iter().map(|cell| cell.symbol()).collect();
                text += line.trim_end_matches([' ', '─']);
                text.push('\n');
            }
        }
        text
    }
}

impl Section {
    fn height(&self) -> u16 {
        u16::try_from(self.rows.len() + 2).unwrap_or(u16::MAX)
    }

    fn draw(&self, area: Rect, buffer: &mut Buffer) {
        let rows = self.rows.iter().take(area.height.into()).map(|(alarm, cells)| {
            Row::new(cells.iter().map(String::as_str)).style(match alarm {
                Alarm::None => Style::new(),
                Alarm::Earlier => Style::new().yellow(),
                Alarm::Now => Style::new().red().bold(),
            })
        });
        let widths = self.columns.iter().map(|(_, width)| match width {
            0 => Constraint::Fill(1),
            _ => Constraint::Length(*width),
        });
        let title = match self.height().saturating_sub(area.height) {
            0 => format!("{} ", self.title),
            hidden => format!("{} ({hidden} more) ", self.title),
        };
        let table = Table::new(rows, widths)
            .header(Row::new(self.columns.iter().map(|(name, _)| *name)).bold())
            .block(Block::new().borders(Borders::TOP).title(title.cyan().bold()));
        Widget::render(table, area, buffer);
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use cxemu_harness::driver::{Connection, Endpoint, Testbed, Work};

    use super::*;

    #[test]
    fn rates_follow_the_traffic_and_fresh_trouble_is_red() -> anyhow::Result<()> {
        let testbed = Testbed::new(2)?;
        let (a, b) =
            Endpoint::pair(&testbed.probe(0)?, &testbed.probe(1)?, 1000, &Connection::default())?;
        let start = Instant::now();
        let sample = |seconds| {
            Sample::ask(start + Duration::from_secs(seconds), |it| {
                Ok(testbed.emulator().control(it)?)
            })
        };
        let first = sample(0)?;
        testbed.emulator().add_fault("packet opcode=ACKNOWLEDGE count=1 do=drop")?;
        for _ in 0..19 {
            a.run(Work::write(a.region.sge(0..1000), b.region.remote(0)))?;
        }
        let (second, third) = (sample(2)?, sample(3)?);
        let view = View::between(&first, &second);
        let text = view.to_text();
        let lines: Vec<_> =
            text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
        // In two seconds, 20 frames of 1078 bytes went out and 19 ACKs of 66 came back.
        for expected in [
            "card0 86.2 k 5.0 k 10 10",
            "10 0 0 duplicate_request 1 (+1)",
            "1 1 (+1) packet opcode=ACKNOWLEDGE count=1 do=drop",
            "RC RTS 1 80.0 k 0",
        ] {
            assert!(lines.iter().any(|line| line.ends_with(expected)), "{expected}:\n{text}");
        }

        let colours = |view: View, width, height| {
            let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
            view.draw(buffer.area, &mut buffer, false);
            [Color::Red, Color::Yellow]
                .map(|colour| buffer.content.iter().any(|it| it.fg == colour))
        };
        assert_eq!(colours(view, 80, 24), [true, false]);
        assert_eq!(colours(View::between(&second, &third), 80, 24), [false, true]);
        assert_eq!(colours(View::between(&first, &first), 3, 2), [false, false]);
        Ok(())
    }
}
