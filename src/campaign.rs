//! `cxemu campaign`.

use std::io::{Write, stdout};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Subcommand;
use cxemu_emu::Scenario;
use cxemu_harness::campaign::{Campaign, Results, Settings, Shard};
use cxemu_harness::guest::{Cache, Kernel, Monitor};

use crate::run;

/// Shards must agree on the seed, so it is never drawn.
const DEFAULT_SEED: u64 = 1;

#[derive(Subcommand)]
pub enum Command {
    /// Run a workload under many faults, or go on with an interrupted run
    Run(RunArgs),
    /// Join the results of all shards, and print their summary
    Merge {
        /// The results of each shard
        #[arg(required = true, value_name = "RESULTS")]
        shards: Vec<PathBuf>,
        /// Write the joined results here
        #[arg(long, value_name = "FILE")]
        results: Option<PathBuf>,
        #[command(flatten)]
        reports: Reports,
    },
}

#[derive(clap::Args)]
pub struct RunArgs {
    /// A scenario file with a [campaign] table
    file: String,
    /// Run only the Kth of N parts, counted from 1
    #[arg(long, value_name = "K/N", default_value = "1/1")]
    shard: Shard,
    /// Run only the cases whose rules have this text
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Write results here, as JSON Lines [default: NAME.KERNEL.jsonl, or NAME.KERNEL.K-of-N.jsonl]
    #[arg(long, value_name = "FILE")]
    results: Option<PathBuf>,
    /// Start anew, even if the results are of an unfinished run
    #[arg(long)]
    restart: bool,
    #[command(flatten)]
    reports: Reports,
    /// The guests that run at once [default: as many as this machine has CPUs for]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// Debian's `stable` kernel, the `latest` from its backports, or a build tree [default: latest]
    #[arg(long, value_name = "stable|latest|PATH")]
    kernel: Option<String>,
    /// Rebuild the mlx5 or RDMA core modules of Debian's kernel with this patch; repeatable
    #[arg(long = "driver-patch", value_name = "FILE")]
    driver_patches: Vec<String>,
    /// Seed everything random [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

#[derive(clap::Args)]
pub struct Reports {
    /// Write a JUnit XML report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write a report as one HTML file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Reports {
    /// Prints the summary, and writes the reports that were asked for.
    fn make(&self, results: &Results) -> Result<()> {
        writeln!(stdout(), "{results}").context("cannot print the summary")?;
        self.junit.iter().try_for_each(|path| results.write_junit(path))?;
        self.html.iter().try_for_each(|path| results.write_html(path))
    }
}

pub fn execute(command: Command, monitor: &Monitor) -> Result<u8> {
    let results = match command {
        Command::Run(args) => run_campaign(&args, monitor)?,
        Command::Merge { shards, results, reports } => {
            let merged = Results::merge(&shards)?;
            results.iter().try_for_each(|path| merged.write(path))?;
            reports.make(&merged)?;
            merged
        }
    };
    Ok((!results.passed()).into())
}

fn run_campaign(args: &RunArgs, monitor: &Monitor) -> Result<Results> {
    let file = Path::new(&args.file);
    let seed = args.seed.or(Scenario::load(file)?.seed).unwrap_or(DEFAULT_SEED);
    let campaign = Campaign::load(file)?;
    let option = |name: &str, value: &str| match value.starts_with('-') {
        true => vec![format!("{name}={value}")],
        false => vec![name.to_owned(), value.to_owned()],
    };
    let command = [vec!["cxemu".into(), "run".into()], option("--scenario", &args.file)].concat();
    let kernel = args.kernel.iter().map(|kernel| option("--kernel", kernel));
    let patches = args.driver_patches.iter().map(|patch| option("--driver-patch", patch));
    let options: Vec<_> =
        kernel.chain(patches).chain([option("--seed", &seed.to_string())]).flatten().collect();
    // From the very line that reproduces a case, so that the two cannot differ.
    let guest = run::guest_of_case(&[&command[1..], &options].concat())?;

    let kernel =
        if let Kernel::Tree(_) = guest.kernel { "tree".into() } else { guest.kernel.to_string() };
    let part = match args.shard {
        Shard::WHOLE => String::new(),
        Shard { number, count } => format!(".{number}-of-{count}"),
    };
    let results =
        args.results.clone().unwrap_or(format!("{}.{kernel}{part}.jsonl", campaign.name).into());
    let cpus = std::thread::available_parallelism().context("cannot count this machine's CPUs")?;
    let jobs = args
        .jobs
        .or(NonZero::new(cpus.get() / usize::from(guest.cpus)))
        .unwrap_or(NonZero::<usize>::MIN);
    let (shard, only, restart) = (args.shard, args.only.clone(), args.restart);
    let settings = Settings { guest, command, options, shard, only, jobs, results, restart };
    let results = campaign.run(&settings, &Cache::from_env(monitor.clone())?)?;
    // The same command would now start anew, and discard them.
    args.reports.make(&results).with_context(|| {
        let file = settings.results.display();
        format!("all results are in {file} for `cxemu campaign merge`, but a report failed")
    })?;
    Ok(results)
}
