//! A long run leaves the data intact, the counters exact, and cxemu no larger.

use std::io::Write;

use procfs::process::Process;

use crate::common::{Background, command};

/// The rounds in which buffers grow to their full size.
const WARM_UP: usize = 3;
const SLACK_KIB: u64 = 2048;

#[test]
#[ignore = "long: run with --include-ignored"]
fn half_an_hour() {
    let mut run = command(&["run", "--cards=2", "--cpus=1"]);
    run.current_dir(env!("CARGO_MANIFEST_DIR"));
    run.args(["--", "tests/guest/python", "soak.py", "1800"]);
    let mut run = Background::start(&mut run);
    let process = Process::new(run.0.id().try_into().unwrap()).unwrap();
    let mut rounds = Vec::new();
    for _ in run.lines() {
        rounds.push((process.fd_count().unwrap(), process.status().unwrap().rssanon.unwrap()));
        println!("descriptors and KiB: {:?}", rounds.last().unwrap());
        writeln!(run.0.stdin.as_ref().unwrap()).unwrap();
    }
    assert!(run.0.wait().unwrap().success());
    let (descriptors, kib) = rounds[WARM_UP];
    assert!(rounds.len() > 2 * WARM_UP);
    assert!(rounds[WARM_UP..].iter().all(|it| it.0 == descriptors && it.1 <= kib + SLACK_KIB));
}
