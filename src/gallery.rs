//! `cxemu gallery`.

use std::io::{Write, stdout};
use std::num::NonZero;
use std::path::PathBuf;

use anyhow::Result;
use cxemu_harness::gallery::{Gallery, Row, Settings, Verdict};
use cxemu_harness::guest::{Cache, Guest, Kernel, Monitor};

use crate::options::guest_of;

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/gallery.rs"));

#[derive(clap::Args)]
pub struct Args {
    /// Recipes, by number or name [default: all]
    #[arg(value_name = "RECIPE")]
    recipes: Vec<String>,
    /// Debian's `stable` kernel, the `latest` from its backports, or a build tree
    #[arg(long, value_name = "stable|latest|PATH", default_value = "latest")]
    kernel: Kernel,
    /// Rebuild the mlx5 or RDMA core modules of Debian's kernel with this patch; repeatable
    #[arg(long = "driver-patch", value_name = "FILE")]
    driver_patches: Vec<PathBuf>,
    /// Put no bug back
    #[arg(long, conflicts_with = "broken")]
    stock: bool,
    /// Run only with the bugs put back
    #[arg(long)]
    broken: bool,
    /// List the recipes and their bugs, and run nothing
    #[arg(long)]
    list: bool,
    /// Add the `recipes` and `checks` in this folder, in place of any with their names
    #[arg(long, value_name = "FOLDER")]
    from: Option<PathBuf>,
    /// The guests that run at once [default: one for each CPU]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// Show the output of every guest, and not only of those that surprise
    #[arg(long)]
    verbose: bool,
    /// The QEMU to use, 10.1 or later [default: the one on PATH if it will do, else Debian's]
    #[arg(long, value_name = "PROGRAM", env = "CXEMU_QEMU")]
    qemu: Option<PathBuf>,
}

pub fn execute(args: Args, monitor: &Monitor) -> Result<u8> {
    let gallery = Gallery::new(FILES, args.from.as_deref())?;
    let recipes = gallery.select(&args.recipes)?;
    if args.list {
        print_table(
            ["", "name", "recipe", "bug"],
            recipes.iter().map(|recipe| {
                let bug = recipe.bug.as_ref().map_or("none", |bug| &bug.effect);
                [&recipe.number.to_string(), &recipe.name, &recipe.title, bug].map(str::to_owned)
            }),
        )?;
        return Ok(0);
    }
    let settings = Settings {
        kernel: args.kernel.clone(),
        stock: !args.broken,
        broken: !args.stock,
        jobs: args.jobs.map_or_else(std::thread::available_parallelism, Ok)?,
        verbose: args.verbose,
        guest_of: &|scenario| {
            let mut guest = Guest { qemu: args.qemu.clone(), ..guest_of(scenario)? };
            guest.driver.patches.extend_from_slice(&args.driver_patches);
            Ok(guest)
        },
    };
    let rows = gallery.run(&recipes, &settings, &Cache::from_env(monitor.clone())?)?;
    print_table(["", "recipe", "stock", "with the bug put back"], rows.iter().map(cells))?;
    let mut verdicts = rows.iter().flat_map(|row| [&row.stock, &row.broken]);
    Ok(verdicts.any(Verdict::is_surprise).into())
}

fn cells(Row { recipe, stock, broken }: &Row) -> [String; 4] {
    [recipe.number.to_string(), recipe.title.clone(), stock.to_string(), broken.to_string()]
}

fn print_table(heading: [&str; 4], rows: impl Iterator<Item = [String; 4]>) -> Result<()> {
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let (first, second, third) = (width(0), width(1), width(2));
    for [a, b, c, d] in &rows {
        writeln!(stdout(), "{a:>first$}  {b:second$}  {c:third$}  {d}")?;
    }
    Ok(())
}
