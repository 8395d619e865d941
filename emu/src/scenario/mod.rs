//! The settings of a run.

mod file;

use std::ops::RangeInclusive;
use std::path::PathBuf;

use cxemu_counters::DEFAULT_SET_LIMIT;
use cxemu_fw::{EswitchSettings, MAX_PORTS, MAX_SFS, MAX_VFS, Ports, Roster};
use cxemu_net::LinkSettings;

use crate::function_id::Shape;
use crate::{BackEnd, Error, FunctionId, Restrictions, Result, Rule, Timeouts};

/// The most cards on the switch.
pub const MAX_CARDS: u8 = 16;

/// The highest number that the first card can have.
const MAX_FIRST_CARD: u8 = 64;
const MAX_BACK_ENDS: u8 = 16;

/// The cards, their links and their faults.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub cards: u8,
    /// How many ports each card has.
    pub ports: u8,
    /// Whether two ports are two RDMA devices, which a bond can join, and not one.
    pub independent_ports: bool,
    /// Gives each port an e-switch with this many VFs, which may be none.
    pub vfs: Option<u16>,
    /// Gives each port an e-switch that allows this many sub-functions.
    pub sfs: Option<u8>,
    /// Whether an e-switch's manager may read the Q counters of its vports.
    pub representor_counters: bool,
    /// The number from which the first card's addresses come. Joined switches need different ones.
    pub first_card: u8,
    /// What is cabled to the switch besides the cards.
    pub back_ends: Vec<BackEnd>,
    /// The file that gets the frames of every port.
    pub pcap: Option<PathBuf>,
    /// Seeds everything random. With none, an [`Emulator`](crate::Emulator) uses zero and a
    /// [`Server`](crate::Server) draws one.
    pub seed: Option<u64>,
    /// The file that gets the decoded commands and events.
    pub trace: Option<PathBuf>,
    /// Whether the trace has the bytes of each command and reply.
    pub trace_bytes: bool,
    /// The rules that are active from power-on.
    pub faults: Vec<Rule>,
    /// How many Q counter sets each function has.
    pub q_counter_sets: usize,
    pub restrictions: Restrictions,
    pub timeouts: Timeouts,
    pub link: LinkSettings,
    pub guest: GuestSettings,
}

/// What a scenario file says of the guest, for whoever boots one. The cards ignore it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GuestSettings {
    pub kernel: Option<String>,
    pub kernel_args: Vec<String>,
    pub driver_patches: Vec<PathBuf>,
    pub packages: Vec<String>,
    pub cpus: Option<u8>,
    pub memory: Option<String>,
    /// In seconds.
    pub timeout: Option<f64>,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            cards: 1,
            ports: 1,
            independent_ports: false,
            vfs: None,
            sfs: None,
            representor_counters: true,
            first_card: 0,
            back_ends: Vec::new(),
            pcap: None,
            seed: None,
            trace: None,
            trace_bytes: false,
            faults: Vec::new(),
            q_counter_sets: DEFAULT_SET_LIMIT,
            restrictions: Restrictions::default(),
            timeouts: Timeouts::default(),
            link: LinkSettings::default(),
            guest: GuestSettings::default(),
        }
    }
}

fn check_range<N>(name: &'static str, value: usize, range: RangeInclusive<N>) -> Result<N>
where
    N: Copy + PartialOrd + Into<usize> + TryFrom<usize>,
{
    let (least, most) = ((*range.start()).into(), (*range.end()).into());
    let checked = N::try_from(value).ok().filter(|value| range.contains(value));
    checked.ok_or(Error::OutOfRange { name, value, least, most })
}

fn check_cards(cards: usize) -> Result<u8> {
    check_range("cards", cards, 1..=MAX_CARDS)
}

fn check_ports(ports: usize) -> Result<u8> {
    check_range("ports", ports, 1..=MAX_PORTS)
}

fn check_vfs(vfs: usize) -> Result<u16> {
    check_range("vfs", vfs, 0..=MAX_VFS)
}

fn check_sfs(sfs: usize) -> Result<u8> {
    check_range("sfs", sfs, 0..=MAX_SFS)
}

fn check_first_card(card: usize) -> Result<u8> {
    check_range("first_card", card, 0..=MAX_FIRST_CARD)
}

fn check_sets(sets: usize) -> Result<u8> {
    check_range("q_counter_sets", sets, 0..=u8::MAX)
}

impl Scenario {
    /// How many functions of each card the bus shows, each of which has a socket.
    pub fn pci_functions(&self) -> u8 {
        self.roster().pci_functions()
    }

    pub(crate) fn roster(&self) -> Roster {
        let eswitch = (self.vfs.is_some() || self.sfs.is_some()).then(|| EswitchSettings {
            vfs: self.vfs.unwrap_or(0),
            sfs: self.sfs.unwrap_or(0),
            representor_counters: self.representor_counters,
        });
        Roster { ports: self.ports, eswitch }
    }

    pub(crate) fn port_mode(&self) -> Ports {
        match (self.ports, self.independent_ports) {
            (1, _) => Ports::One,
            (_, false) => Ports::Dual,
            (_, true) => Ports::Independent,
        }
    }

    pub(crate) fn shape(&self) -> Shape {
        Shape { cards: self.cards, ports: self.ports, functions: self.roster().functions() }
    }

    /// The name of each port of the switch.
    pub(crate) fn port_names(&self) -> Vec<String> {
        let cards = FunctionId::all(self.cards, self.ports).map(|id| match id.index() {
            0 => format!("card{}", id.card_index()),
            index => format!("card{}p{}", id.card_index(), index + 1),
        });
        cards.chain(self.back_ends.iter().map(BackEnd::to_string)).collect()
    }

    /// Checks the settings together, as starting the cards would.
    pub fn validate(&self) -> Result<()> {
        check_cards(self.cards.into())?;
        check_ports(self.ports.into())?;
        if self.independent_ports && self.ports == 1 {
            return Err(Error::OnePort);
        }
        check_vfs(self.vfs.unwrap_or(0).into())?;
        check_sfs(self.sfs.unwrap_or(0).into())?;
        check_first_card(self.first_card.into())?;
        check_range("the number of back ends", self.back_ends.len(), 0..=MAX_BACK_ENDS)?;
        check_sets(self.q_counter_sets)?;
        self.faults.iter().try_for_each(|rule| rule.check_target(self.shape()))
    }
}
