//! perftest in one guest, on cxemu and on Soft-RoCE, beside the host's memcpy.

use std::hint::black_box;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, bail, ensure};

/// Soft-RoCE runs on the emulated CPU and cxemu does not, so this is the fairer yardstick.
fn memcpy_gbps() -> f64 {
    const LEN: usize = 1 << 20;
    const COPIES: u32 = 20_000;
    let (source, mut target) = (vec![1u8; LEN], vec![2u8; LEN]);
    let start = Instant::now();
    for _ in 0..COPIES {
        black_box(&mut target).copy_from_slice(black_box(&source));
    }
    f64::from(COPIES) * LEN as f64 * 8.0 / start.elapsed().as_secs_f64() / 1e9
}

fn main() -> Result<()> {
    let guest = Command::new(env!("CARGO_BIN_EXE_cxemu"))
        .args(["run", "--timeout", "600", "--", "benches/guest/rdma.sh"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(guest.status.success(), "the guest failed");

    println!("| measure | cxemu | Soft-RoCE | ratio |\n|---|--:|--:|--:|");
    let report = String::from_utf8(guest.stdout)?;
    let rows: Vec<Vec<&str>> = report.lines().map(|line| line.split('\t').collect()).collect();
    for [ours, theirs] in rows.as_chunks().0 {
        let (["mlx5_0", measure, ours], ["rxe0", _, theirs]) = (&ours[..], &theirs[..]) else {
            bail!("cannot read the guest's report:\n{report}");
        };
        let ratio = ours.parse::<f64>()? / theirs.parse::<f64>()?;
        println!("| {measure} | {ours} | {theirs} | {ratio:.2} |");
    }
    println!("\nThe host's memcpy of 1 MiB: {:.0} Gb/s", memcpy_gbps());
    Ok(())
}
