//! The options that several commands share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cxemu_emu::control::GUEST_PORT;
use cxemu_emu::{BackEnd, MAX_CARDS, MAX_PORTS, MAX_SFS, MAX_VFS, Rule, Scenario};
use cxemu_harness::guest::{Guest, Kernel, Package};

const LEAST_MEMORY: u64 = 256 << 20;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Device options")]
pub struct DeviceOptions {
    /// The number of cards on the switch [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=i64::from(MAX_CARDS)))]
    cards: Option<u8>,
    /// The number of ports of each card [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_PORTS)))]
    ports: Option<u8>,
    /// Make two ports two RDMA devices, which a bond can join, and not one
    #[arg(long)]
    independent_ports: bool,
    /// Give each port an e-switch with N VFs, of which up to three are PCI functions; N may be 0
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=i64::from(MAX_VFS)))]
    vfs: Option<u16>,
    /// Give each port an e-switch that allows N sub-functions
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=i64::from(MAX_SFS)))]
    sfs: Option<u8>,
    /// Give the cards the addresses of card N and up, to join another cxemu's switch [default: 0]
    #[arg(long, value_name = "N")]
    first_card: Option<u8>,
    /// Add a switch port that listens on this socket, for QEMU's `-netdev stream` or --connect
    #[arg(long, value_name = "PATH")]
    listen: Vec<PathBuf>,
    /// Add a switch port that connects to such a socket whenever it is there
    #[arg(long, value_name = "PATH")]
    connect: Vec<PathBuf>,
    /// Add a switch port on this TAP device of the host
    #[arg(long, value_name = "NAME")]
    tap: Vec<String>,
    /// Capture the frames of every port as pcapng
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// A fault rule, active from power-on; repeatable
    #[arg(long = "fault", value_name = "RULE")]
    faults: Vec<Rule>,
    /// Seed everything random
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Log decoded commands and events as JSON Lines
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Read settings from a TOML file; options override it
    #[arg(long, value_name = "FILE")]
    pub scenario: Option<PathBuf>,
    /// Listen here for `cxemu ctl`
    #[arg(long, value_name = "PATH")]
    pub control: Option<PathBuf>,
}

impl DeviceOptions {
    fn back_ends(&self) -> Vec<BackEnd> {
        BackEnd::list(self.listen.clone(), self.connect.clone(), self.tap.clone())
    }

    /// Whether any option is given that only cards of this process can follow.
    fn shapes_cards(&self) -> bool {
        [&self.trace, &self.pcap, &self.scenario].iter().any(|file| file.is_some())
            || self.ports.is_some()
            || self.independent_ports
            || self.vfs.is_some()
            || self.sfs.is_some()
            || self.first_card.is_some()
            || !self.faults.is_empty()
            || !self.back_ends().is_empty()
    }

    /// The scenario, or `None` for `--cards 0`.
    pub fn scenario(&self) -> Result<Option<Scenario>> {
        if self.cards == Some(0) {
            let alone = !self.shapes_cards() && self.control.is_none();
            ensure!(alone, "the other device options need a card");
            return Ok(None);
        }
        let file = self.scenario.as_deref().map(Scenario::load).transpose()?;
        let mut scenario = file.unwrap_or_default();
        scenario.cards = self.cards.unwrap_or(scenario.cards);
        scenario.ports = self.ports.unwrap_or(scenario.ports);
        scenario.independent_ports |= self.independent_ports;
        scenario.vfs = self.vfs.or(scenario.vfs);
        scenario.sfs = self.sfs.or(scenario.sfs);
        scenario.seed = self.seed.or(scenario.seed);
        scenario.trace = self.trace.clone().or(scenario.trace);
        scenario.pcap = self.pcap.clone().or(scenario.pcap);
        scenario.first_card = self.first_card.unwrap_or(scenario.first_card);
        scenario.back_ends.extend(self.back_ends());
        scenario.faults.extend_from_slice(&self.faults);
        Ok(Some(scenario))
    }

    /// The default guest, with what the scenario's file says of it.
    pub fn guest(&self, scenario: Option<&Scenario>) -> Result<Guest> {
        let mut guest = Guest::default();
        let (Some(file), Some(Scenario { guest: settings, .. })) = (&self.scenario, scenario)
        else {
            return Ok(guest);
        };
        let about = |key: &'static str| move || format!("{}: {key}", file.display());
        if let Some(kernel) = &settings.kernel {
            let folder = file.with_file_name("");
            guest.kernel = Kernel::named(kernel, &folder).with_context(about("kernel"))?;
        }
        guest.kernel_arguments.clone_from(&settings.kernel_args);
        guest.driver.patches.clone_from(&settings.driver_patches);
        for package in &settings.packages {
            guest.packages.push(package.parse::<Package>().with_context(about("packages"))?);
        }
        if let Some(size) = &settings.memory {
            guest.memory = memory_size(size).with_context(about("memory"))?;
        }
        if let Some(time) = settings.timeout {
            guest.timeout = Some(seconds(&time.to_string()).with_context(about("timeout"))?);
        }
        guest.cpus = settings.cpus.map_or(guest.cpus, u16::from);
        Ok(guest)
    }
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Guest options")]
pub struct GuestOptions {
    /// Debian's `stable` kernel, the `latest` from its backports, or a build tree [default: latest]
    #[arg(long, value_name = "stable|latest|PATH")]
    kernel: Option<Kernel>,
    /// Rebuild the mlx5 or RDMA core modules of Debian's kernel with this patch; repeatable
    #[arg(long = "driver-patch", value_name = "FILE")]
    driver_patches: Vec<PathBuf>,
    /// Add a Debian package to the guest; repeatable
    #[arg(long = "package", value_name = "NAME")]
    packages: Vec<Package>,
    /// Run the command in this unpacked container image, which stays unchanged
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Add an ordinary NIC, cabled to the switch, in the network namespace `plain`
    #[arg(long)]
    plain_nic: bool,
    /// Use the card that `cxemu serve` has at this socket, and make none; repeatable
    #[arg(long, value_name = "PATH", conflicts_with_all = ["cards", "seed", "plain_nic"])]
    attach: Vec<PathBuf>,
    /// The number of CPUs [default: 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    cpus: Option<u8>,
    /// The size of memory, such as 512M or 4G [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = memory_size)]
    memory: Option<u64>,
    /// Put the cards behind an IOMMU, so that DMA to unmapped memory is a finding
    #[arg(long)]
    iommu: bool,
    /// Stop with status 124 after this long, boot included
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Stop with status 124 if the command has not started after this long [default: 180]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    boot_timeout: Option<Duration>,
    /// Stop with status 124 if the whole guest freezes for this long [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    hang_timeout: Option<Duration>,
    /// Add a word to the kernel's command line; repeatable
    #[arg(long = "kernel-arg", value_name = "WORD")]
    kernel_arguments: Vec<String>,
    /// Write all of the kernel's messages to a file as they come
    #[arg(long, value_name = "FILE")]
    kernel_log: Option<PathBuf>,
    /// The QEMU to use, 10.1 or later [default: the one on PATH if it will do, else Debian's]
    #[arg(long, value_name = "PROGRAM", env = "CXEMU_QEMU")]
    qemu: Option<PathBuf>,
}

impl GuestOptions {
    pub fn into_guest(self, device: DeviceOptions) -> Result<Guest> {
        let own_cards = self.attach.is_empty();
        ensure!(
            own_cards || !device.shapes_cards(),
            "with --attach, give the device options to `cxemu serve`"
        );
        let scenario = if own_cards { device.scenario()? } else { None };
        let mut default = device.guest(scenario.as_ref())?;
        default.driver.patches.extend(self.driver_patches);
        Ok(Guest {
            scenario,
            attached: self.attach,
            plain_nic: self.plain_nic,
            iommu: self.iommu,
            control: device.control,
            kernel: self.kernel.unwrap_or(default.kernel),
            kernel_arguments: [default.kernel_arguments, self.kernel_arguments].concat(),
            kernel_log: self.kernel_log,
            packages: [default.packages, self.packages].concat(),
            cpus: self.cpus.map_or(default.cpus, u16::from),
            memory: self.memory.unwrap_or(default.memory),
            timeout: self.timeout.or(default.timeout),
            boot_timeout: self.boot_timeout.unwrap_or(default.boot_timeout),
            hang_timeout: self.hang_timeout.unwrap_or(default.hang_timeout),
            root: self.root,
            qemu: self.qemu,
            // Unlike the program's path, this stays valid when a rebuild replaces the file.
            cxemu: Some(format!("/proc/{}/exe", std::process::id()).into()),
            ..default
        })
    }
}

#[derive(clap::Args)]
pub struct ControlOption {
    /// The device's control socket; not needed inside a guest of `cxemu run`
    #[arg(long, global = true, value_name = "PATH", env = "CXEMU_CONTROL")]
    control: Option<PathBuf>,
}

impl ControlOption {
    pub fn path(self) -> Result<PathBuf> {
        let path =
            self.control.or_else(|| Path::new(GUEST_PORT).exists().then(|| GUEST_PORT.into()));
        path.context("outside a guest, give the device's control socket with --control")
    }
}

/// The guest of `cxemu run --scenario FILE`.
pub fn guest_of(scenario: &Path) -> Result<Guest> {
    let device = DeviceOptions { scenario: Some(scenario.into()), ..DeviceOptions::default() };
    GuestOptions::default().into_guest(device)
}

pub fn memory_size(text: &str) -> Result<u64> {
    let size = parse_size::Config::new().with_binary().parse_size(text).ok();
    let size = size.context("not a size, such as 512M or 4G")?;
    ensure!(size >= LEAST_MEMORY, "the guest needs at least 256M");
    Ok(size)
}

pub fn seconds(text: &str) -> Result<Duration> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).context("not a positive number of seconds")
}
