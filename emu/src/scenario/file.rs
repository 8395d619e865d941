//! The TOML file that holds a scenario.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cxemu_net::LinkSettings;
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Spanned;

use super::{GuestSettings, Scenario};
use super::{
    check_cards, check_first_card, check_ports, check_range, check_sets, check_sfs, check_vfs,
};
use crate::settings_file::{Complaint, SettingsFile};
use crate::{BackEnd, Restrictions, Result, Rule, Timeouts};

const VERSION: i64 = 1;

#[derive(Deserialize)]
struct Versioned {
    version: Option<Spanned<i64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    #[serde(rename = "version")]
    _version: Option<i64>,
    cards: Option<Spanned<usize>>,
    ports: Option<Spanned<usize>>,
    #[serde(default)]
    independent_ports: bool,
    vfs: Option<Spanned<usize>>,
    sfs: Option<Spanned<usize>>,
    representor_counters: Option<bool>,
    first_card: Option<Spanned<usize>>,
    #[serde(default)]
    listen: Vec<PathBuf>,
    #[serde(default)]
    connect: Vec<PathBuf>,
    #[serde(default)]
    tap: Vec<String>,
    pcap: Option<PathBuf>,
    seed: Option<u64>,
    trace: Option<PathBuf>,
    #[serde(default)]
    trace_bytes: bool,
    #[serde(default)]
    faults: Vec<Spanned<String>>,
    q_counter_sets: Option<Spanned<usize>>,
    #[serde(default)]
    capabilities: BTreeMap<Spanned<String>, toml::Value>,
    #[serde(default)]
    limits: BTreeMap<Spanned<String>, u32>,
    #[serde(default)]
    timeouts: Timeouts,
    /// The harness reads it.
    #[serde(rename = "campaign")]
    _campaign: Option<IgnoredAny>,
    #[serde(default)]
    link: LinkSettings,
    kernel: Option<String>,
    #[serde(default)]
    driver_patches: Vec<PathBuf>,
    #[serde(default)]
    packages: Vec<String>,
    #[serde(default)]
    kernel_args: Vec<String>,
    cpus: Option<Spanned<usize>>,
    memory: Option<String>,
    timeout: Option<f64>,
}

/// A number of the file, if it has one, after `check`.
fn checked<N>(
    value: Option<Spanned<usize>>,
    check: fn(usize) -> Result<N>,
) -> Result<Option<N>, Complaint> {
    value.map(|n| check(*n.get_ref()).map_err(|error| Complaint::about(&n, error))).transpose()
}

fn restrictions(
    capabilities: &BTreeMap<Spanned<String>, toml::Value>,
    limits: &BTreeMap<Spanned<String>, u32>,
) -> Result<Restrictions, Complaint> {
    fn lower(all: &mut Restrictions, name: &str, value: &toml::Value) -> Result<(), String> {
        let number = match *value {
            toml::Value::Table(ref fields) => {
                let mut fields = fields.iter();
                return fields
                    .try_for_each(|(key, value)| lower(all, &format!("{name}.{key}"), value));
            }
            toml::Value::Boolean(on) => on.into(),
            toml::Value::Integer(number @ 0..) => number.unsigned_abs(),
            _ => return Err(format!("{name} must be false or a whole number")),
        };
        all.lower_capability(name, number).map_err(|error| error.to_string())
    }
    let mut all = Restrictions::default();
    for (name, value) in capabilities {
        lower(&mut all, name.get_ref(), value).map_err(|error| Complaint::about(name, error))?;
    }
    for (kind, &most) in limits {
        all.limit(kind.get_ref(), most.into()).map_err(|error| Complaint::about(kind, error))?;
    }
    Ok(all)
}

impl Scenario {
    /// Reads a scenario file. A relative path in it starts from the file's folder.
    pub fn load(path: &Path) -> Result<Self> {
        let mut scenario = SettingsFile::read(path)?.parse(Self::parse)?;
        let sockets = scenario.back_ends.iter_mut().filter_map(BackEnd::path_mut);
        let outputs = scenario.trace.iter_mut().chain(&mut scenario.pcap);
        for file in sockets.chain(outputs).chain(&mut scenario.guest.driver_patches) {
            *file = path.with_file_name("").join(&file);
        }
        Ok(scenario)
    }

    fn parse(text: &str) -> Result<Self, Complaint> {
        // First, since a later version's keys would otherwise be refused as misspelt.
        if let Versioned { version: Some(version) } = toml::from_str(text)?
            && *version.get_ref() != VERSION
        {
            let problem = format!("this cxemu reads version {VERSION}, not {}", version.get_ref());
            return Err(Complaint::about(&version, problem));
        }
        let file: Contents = toml::from_str(text)?;
        let rule = |text: &Spanned<String>| {
            Rule::parse(text.get_ref()).map_err(|error| Complaint::about(text, error))
        };
        let default = Self::default();
        Ok(Self {
            cards: checked(file.cards, check_cards)?.unwrap_or(default.cards),
            ports: checked(file.ports, check_ports)?.unwrap_or(default.ports),
            independent_ports: file.independent_ports,
            vfs: checked(file.vfs, check_vfs)?,
            sfs: checked(file.sfs, check_sfs)?,
            representor_counters: file.representor_counters.unwrap_or(default.representor_counters),
            first_card: checked(file.first_card, check_first_card)?.unwrap_or(default.first_card),
            back_ends: BackEnd::list(file.listen, file.connect, file.tap),
            pcap: file.pcap,
            seed: file.seed,
            trace: file.trace,
            trace_bytes: file.trace_bytes,
            faults: file.faults.iter().map(rule).collect::<Result<_, _>>()?,
            q_counter_sets: checked(file.q_counter_sets, check_sets)?
                .map_or(default.q_counter_sets, usize::from),
            restrictions: restrictions(&file.capabilities, &file.limits)?,
            timeouts: file.timeouts,
            link: file.link,
            guest: GuestSettings {
                kernel: file.kernel,
                driver_patches: file.driver_patches,
                packages: file.packages,
                kernel_args: file.kernel_args,
                cpus: checked(file.cpus, |cpus| check_range("cpus", cpus, 1..=u8::MAX))?,
                memory: file.memory,
                timeout: file.timeout,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: impl AsRef<[u8]>) -> Result<Scenario, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("s.toml");
        std::fs::write(&path, text).unwrap();
        let prefix = format!("{}/", folder.path().display());
        let mut scenario = Scenario::load(&path).map_err(|e| e.to_string().replace(&prefix, ""))?;
        scenario.trace = scenario.trace.map(|path| path.strip_prefix(&prefix).unwrap().into());
        Ok(scenario)
    }

    #[test]
    fn the_documented_example_loads_with_a_byte_order_mark_and_crlf() {
        let page = include_str!("../../../docs/scenarios.md");
        let example = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
        for text in [example.to_owned(), format!("\u{feff}{}", example.replace('\n', "\r\n"))] {
            let scenario = load(text).unwrap();
            scenario.validate().unwrap();
            assert_eq!((scenario.cards, scenario.seed, scenario.q_counter_sets), (2, Some(7), 16));
            assert_eq!(scenario.trace.unwrap(), Path::new("trace.jsonl"));
            assert_eq!((scenario.faults.len(), scenario.link.rate_mbps()), (2, Some(25_000)));
        }
    }

    #[test]
    fn the_paths_of_back_ends_and_capture_start_from_the_files_folder() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        let text = "first_card = 3\npcap = 'p'\ntap = ['t']\nconnect = ['/c']\nlisten = ['l']";
        std::fs::write(path("s.toml"), text).unwrap();
        let scenario = Scenario::load(&path("s.toml")).unwrap();
        assert_eq!((scenario.first_card, scenario.pcap), (3, Some(path("p"))));
        assert_eq!(
            scenario.back_ends,
            [BackEnd::Listen(path("l")), BackEnd::Connect("/c".into()), BackEnd::Tap("t".into())]
        );
    }

    #[test]
    fn a_mistake_is_refused_with_its_line_and_the_nearest_name() {
        for (text, message) in [
            ("seed = 1\nCards = 2", r#"s.toml:2: unknown key "Cards"; the nearest is `cards`"#),
            ("[link]\n\nrat = 1", r#"s.toml:3: unknown key "rat"; the nearest is `rate`"#),
            ("[link.pfc]\nxof = 1", r#"s.toml:2: unknown key "xof"; the nearest is `xoff`"#),
            ("\ncards = 300", "s.toml:2: cards is 300, and must be from 1 to 16"),
            ("vfs = 513", "s.toml:1: vfs is 513, and must be from 0 to 512"),
            ("ports = 2\nversion = 2", "s.toml:2: this cxemu reads version 1, not 2"),
            (
                "faults = [\n'packet do=drop',\n'packet do=dorp']",
                r#"s.toml:3: fault rule "packet do=dorp": word 2 (do=dorp): unknown action "dorp"; the nearest is `drop`"#,
            ),
        ] {
            assert_eq!(load(text).unwrap_err(), message);
        }
    }

    #[test]
    fn a_file_that_is_no_scenario_is_refused_by_cause() {
        assert!(load(b"\xff\xfec\0").unwrap_err().contains("UTF-8"));
        assert!(load(" ".repeat(2 << 20)).unwrap_err().contains("1 MiB"));
    }

    #[test]
    fn a_rule_must_name_a_card_that_exists() {
        let error = load("faults = ['cmd card=1 do=hang']").unwrap().validate().unwrap_err();
        assert!(error.to_string().contains("there is no card 1"), "{error}");
    }
}
