//! The commands that the README, the guides and the example CI jobs show.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::{CXEMU, assert_ends, text};

const SOURCE: &str = env!("CARGO_MANIFEST_DIR");

fn read(file: &str) -> String {
    fs::read_to_string(Path::new(SOURCE).join(file)).unwrap()
}

/// Runs a script beside a copy of the examples. Returns its folder and its output.
fn run(script: &str) -> (TempDir, String) {
    let folder = TempDir::new().unwrap();
    let script = format!(r#"cp -r "$0/examples" .; PATH=${{1%/*}}:$PATH{}{script}"#, "\n");
    let mut bash = Command::new("bash");
    bash.args(["-euxo", "pipefail", "-c", &script, SOURCE, CXEMU]).env_remove("CARGO_TARGET_DIR");
    let output = bash.current_dir(&folder).stdin(Stdio::null()).output().unwrap();
    print!("{}", text(&output.stdout));
    assert_ends(&output, 0, &[]);
    (folder, text(&output.stdout))
}

/// A page's `sh` blocks, without the lines that build cxemu. `installation` has those.
fn commands(page: &str) -> String {
    let page = read(page);
    let blocks = page.split("```sh\n").skip(1).flat_map(|rest| rest.split("```").next());
    let builds = |line: &&str| ["scripts/", "cargo install"].iter().any(|it| line.starts_with(it));
    Vec::from_iter(blocks.flat_map(str::lines).filter(|line| !builds(line))).join("\n")
}

#[track_caller]
fn assert_shows(page: &str, expected: &[&str]) -> TempDir {
    let (folder, output) = run(&commands(page));
    expected.iter().for_each(|part| assert!(output.contains(part), "no `{part}`"));
    folder
}

#[test]
fn the_readme() {
    assert_shows("README.md", &["PORT_ACTIVE"]);
}

#[test]
fn the_guide_to_ci() {
    let folder = assert_shows("docs/guides/ci.md", &["100 iters", "there_is_a_card ... ok"]);
    let lock = fs::read_to_string(folder.path().join("cxemu.lock")).unwrap();
    assert!(lock.contains("\nimage rdma-core ") && lock.contains("\nkernel-latest linux-image-"));
}

#[test]
fn the_guide_to_the_driver() {
    let expected =
        ["ALLOC_Q_COUNTER -> NO_RESOURCES", "[fault 1]", "-> OK counter_set_id=", "mine"];
    assert_shows("docs/guides/driver.md", &expected);
}

#[test]
fn the_guide_to_monitoring() {
    assert_shows("docs/guides/monitoring.md", &["Ports", "duplicate_request 1\n", "do=duplicate"]);
}

#[test]
fn the_example_jobs() {
    let [github, gitlab] = ["github", "gitlab"].map(|name| {
        let job = read(&format!("examples/ci/{name}.yml"));
        let steps = job.lines().map(|line| line.trim_start_matches([' ', '-']));
        let steps = steps.map(|step| step.trim_start_matches("run: ").to_owned());
        Vec::from_iter(steps.filter(|step| step.starts_with("cxemu ")))
    });
    assert_eq!(github, gitlab);
    let [test, shard, merge] = &github[..] else { panic!("{github:?}") };
    let (folder, output) = run(&format!("{test}\nfor SHARD in 1 2; do {shard}; done\n{merge}"));
    assert!(output.ends_with("campaign on latest: 2 cases, 2 passed\n"));
    let report = fs::read_to_string(folder.path().join("report.html")).unwrap();
    assert!(report.contains("<th>QUERY_CONG_STATISTICS</th>"));
}
