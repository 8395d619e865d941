//! A Debian guest in QEMU that runs one command with the cards attached.
//!
//! ```no_run
//! use cxemu_harness::guest::{Cache, Guest, Kernel, Monitor};
//!
//! let cache = Cache::from_env(Monitor::default())?;
//! let guest = Guest { kernel: Kernel::Stable, ..Guest::default() };
//! let output = guest.output(&cache, &["ibv_devinfo"])?;
//! assert_eq!(output.outcome.status(), 0);
//! # anyhow::Ok(())
//! ```

mod cache;
mod cards;
mod doctor;
mod files;
mod initramfs;
mod kernel_log;
mod machine;
mod monitor;
mod outcome;
mod pins;
mod prepare;
mod process;
mod program;
mod session;
mod streams;
mod terminal;
pub(crate) mod threads;
#[cfg(target_arch = "x86_64")]
mod tsc;
mod visitor;

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cxemu_emu::Scenario;
use fs_err::{self as fs, File};

pub use cache::{Cache, Entry};
pub(crate) use cache::{Scratch, digest};
use cards::Cards;
pub use cards::{CardReport, function_sockets};
pub use doctor::{Diagnosis, Health, diagnose};
use initramfs::Initramfs;
pub use kernel_log::{KernelLog, Trouble};
pub use machine::attachment_arguments;
use machine::{INITRAMFS, Machine};
pub use monitor::Monitor;
pub(crate) use monitor::POLL;
pub use outcome::{EXIT_FAILED, EXIT_KERNEL, EXIT_TIMEOUT, Ending, Outcome};
pub use pins::Pins;
pub use prepare::driver::Driver;
pub use prepare::kernel::Kernel;
use prepare::kernel_files::KernelFiles;
pub use prepare::qemu::Qemu;
use prepare::tools::Tools;
pub use prepare::{Edit, Package};
use process::Process;
use session::Session;
pub use streams::Streams;

/// A command that sends RDMA WRITEs through the card, and fails unless the counts are exact.
pub const DEMO: [&str; 3] = ["bash", "-c", include_str!("scripts/demo")];

/// A guest's settings.
#[derive(Clone, Debug)]
pub struct Guest {
    /// The cards: one by default, and none for `None`.
    pub scenario: Option<Scenario>,
    /// The sockets of cards that another process serves, for a guest with no `scenario`.
    pub attached: Vec<PathBuf>,
    /// Whether the guest also has an ordinary NIC on the scenario's switch.
    pub plain_nic: bool,
    /// Where the host's `cxemu ctl` can reach the cards. For attached ones, their server made it.
    pub control: Option<PathBuf>,
    /// The kernel to boot.
    pub kernel: Kernel,
    /// Changes to the kernel's drivers.
    pub driver: Driver,
    /// More words for the kernel's command line.
    pub kernel_arguments: Vec<String>,
    /// A file that gets all of the kernel's messages as they come.
    pub kernel_log: Option<PathBuf>,
    /// Debian packages to add.
    pub packages: Vec<Package>,
    /// The number of CPUs.
    pub cpus: u16,
    /// The size of memory in bytes.
    pub memory: u64,
    /// Whether the cards reach only the memory that their driver has mapped for them.
    pub iommu: bool,
    /// The time limit for boot and command together.
    pub timeout: Option<Duration>,
    /// The time limit for the boot alone.
    pub boot_timeout: Duration,
    /// How long the booted guest may stay without a sign of life.
    pub hang_timeout: Duration,
    /// The host's folder in which the command works.
    pub folder: PathBuf,
    /// An unpacked container image, in which the command runs. Its changes to it are not kept.
    pub root: Option<PathBuf>,
    /// The QEMU to use, instead of finding or fetching one.
    pub qemu: Option<PathBuf>,
    /// More of QEMU's arguments.
    pub qemu_arguments: Vec<String>,
    /// The host's program that the guest gets as `cxemu`.
    pub cxemu: Option<PathBuf>,
}

impl Default for Guest {
    fn default() -> Self {
        Self {
            scenario: Some(Scenario::default()),
            attached: Vec::new(),
            plain_nic: false,
            control: None,
            kernel: Kernel::default(),
            driver: Driver::default(),
            kernel_arguments: Vec::new(),
            kernel_log: None,
            packages: Vec::new(),
            cpus: 2,
            memory: 2 << 30,
            iommu: false,
            timeout: None,
            // The driver itself waits two minutes for firmware that does not start.
            boot_timeout: Duration::from_secs(180),
            hang_timeout: Duration::from_secs(60),
            folder: ".".into(),
            root: None,
            qemu: None,
            qemu_arguments: Vec::new(),
            cxemu: None,
        }
    }
}

/// A run's outcome with the command's output.
#[derive(Debug)]
pub struct Output {
    /// How the run ended.
    pub outcome: Outcome,
    /// The command's standard output.
    pub stdout: Vec<u8>,
    /// The command's standard error.
    pub stderr: Vec<u8>,
}

/// What a guest boots from.
struct Parts {
    qemu: Qemu,
    tools: Tools,
    kernel: KernelFiles,
    /// The root file system, lowest layer first.
    layers: Vec<PathBuf>,
    rebuilt_modules: Option<PathBuf>,
}

impl Guest {
    /// Prepares what the cache lacks for this guest, without booting it.
    pub fn prepare(&self, cache: &Cache) -> Result<()> {
        self.parts(cache).map(drop)
    }

    fn parts(&self, cache: &Cache) -> Result<Parts> {
        let mut driver = self.driver.clone();
        driver.sub_functions |= self.scenario.as_ref().is_some_and(|cards| cards.sfs > Some(0));
        self.kernel.check(driver.sub_functions)?;
        let changes = driver.changes(&self.kernel)?;
        let qemu = Qemu::find(cache, self.qemu.as_deref())?;
        let tools = Tools::prepare(cache)?;
        let mut layers = prepare::image::layers(cache, &tools, &self.packages)?;
        let kernel = self.kernel.prepare(cache, &tools)?;
        layers.push(kernel.layer());
        let rebuilt_modules = changes.build(cache, &self.kernel, &kernel)?;
        Ok(Parts { qemu, tools, kernel, layers, rebuilt_modules })
    }

    /// Prepares what the cache lacks, boots, runs `command` as root and stops the guest.
    pub fn run(
        &self,
        cache: &Cache,
        command: &[impl AsRef<OsStr>],
        streams: Streams,
    ) -> Result<Outcome> {
        let monitor = &cache.monitor;
        let folder = self.folder.canonicalize();
        let folder = folder.with_context(|| format!("cannot share {}", self.folder.display()))?;
        let root = self.root.as_ref().map(|root| {
            let found = root.canonicalize().ok().filter(|root| root.is_dir());
            found.with_context(|| format!("the root {} is not a folder", root.display()))
        });
        let root = root.transpose()?;
        let log_file = self.kernel_log.as_ref().map(|path| {
            let file = std::fs::File::create(path).map(|file| File::from_parts(file, path));
            file.with_context(|| format!("cannot create {}", path.display()))
        });
        let log_file = log_file.transpose()?;
        self.scenario.as_ref().map(Scenario::validate).transpose()?;
        let own_cards = self.scenario.is_some();
        ensure!(own_cards || !self.plain_nic, "--plain-nic needs a card");
        ensure!(
            !own_cards || self.attached.is_empty(),
            "a guest with attached cards has none of its own"
        );

        let Parts { qemu, tools, kernel, layers, rebuilt_modules } = self.parts(cache)?;

        let scratch = cache.scratch()?;
        let path = scratch.path().join(INITRAMFS);
        let mut initramfs = Initramfs::create(&path, &tools.busybox(), &kernel.early_modules())?;
        rebuilt_modules.iter().try_for_each(|folder| initramfs.add_over_root(folder))?;
        let command = command.iter().map(|word| word.as_ref().to_owned()).collect();
        self.add_command(&mut initramfs, command, &folder, monitor)?;
        let terminal = streams.terminal.then(terminal::description);
        initramfs.add_setting("terminal", terminal.as_slice().as_flattened())?;
        initramfs.finish()?;

        let start = |scenario| Cards::start(scenario, &scratch, self);
        let cards = self.scenario.as_ref().map(start).transpose()?;
        let sockets = match &cards {
            Some(cards) => cards.sockets.clone(),
            None => cards::link_attached(self, &scratch)?,
        };
        let machine = Machine {
            guest: self,
            scratch: scratch.path(),
            kernel: &kernel.image(),
            layers: &layers,
            folder: &folder,
            root: root.as_deref(),
            cards: &sockets,
        };
        let mut qemu = qemu.command();
        let lines = machine.configure(&mut qemu)?;
        let qemu = Process::spawn("QEMU", qemu, |_| ())?;
        let session = Session::new(self, monitor, qemu, lines, streams, log_file)?;
        let (ending, kernel_log) = session.finish(|| cards.iter().try_for_each(Cards::check))?;
        Ok(Outcome { ending, kernel_log, cards: cards.map(Cards::stop).transpose()? })
    }

    /// Tells the guest what to run and where, and gives it the host's programs that this takes.
    fn add_command(
        &self,
        initramfs: &mut Initramfs,
        mut command: Vec<OsString>,
        folder: &Path,
        monitor: &Monitor,
    ) -> Result<()> {
        let cannot_give =
            |program: &Path| format!("cannot give {} to the guest", program.display());
        let mut environment = Vec::new();
        if let Some(first) = command.first_mut().filter(|_| self.root.is_none())
            && let Some(program) = visitor::find(first.as_ref(), folder)
        {
            let brought = visitor::bring(program, folder, initramfs, monitor);
            if let Some(path) = brought.with_context(|| cannot_give(first.as_ref()))? {
                *first = path.into();
            }
            environment = visitor::environment();
        }
        if let Some(program) = &self.cxemu {
            initramfs.add_cxemu(program, monitor).with_context(|| cannot_give(program))?;
        }
        initramfs.add_setting("command", &command)?;
        initramfs.add_setting("environment", &environment)?;
        initramfs.add_setting("folder", &[folder])?;
        initramfs.add_setting("root", self.root.as_slice())
    }

    /// Like [`Guest::run`], with no input and with the output collected.
    pub fn output(&self, cache: &Cache, command: &[impl AsRef<OsStr>]) -> Result<Output> {
        let scratch = cache.scratch()?;
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| scratch.path().join(name));
        let streams = Streams {
            stdin: Box::new(io::empty()),
            stdout: Box::new(File::create(&stdout)?),
            stderr: Box::new(File::create(&stderr)?),
            terminal: false,
        };
        let outcome = self.run(cache, command, streams)?;
        Ok(Output { outcome, stdout: fs::read(stdout)?, stderr: fs::read(stderr)? })
    }
}
