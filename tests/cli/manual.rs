//! The commands that the README, the guides and the example CI jobs show.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::support::{DEMO_RESULTS, SOURCE, script, small_cache};

fn read(file: &str) -> String {
    fs::read_to_string(Path::new(SOURCE).join(file)).unwrap()
}

/// Runs a script beside a copy of the examples and the campaigns.
fn run(commands: &str) -> (TempDir, String) {
    script(&format!("cp -r \"$0\"/{{examples,campaigns}} .\n{commands}"))
}

/// All of a page's `sh` blocks.
fn commands(page: &str) -> String {
    let page = read(page);
    assert!(!page.contains("```console"), "such a block would not be run");
    page.split("```sh\n").skip(1).flat_map(|rest| rest.split("```").next()).collect()
}

#[track_caller]
fn assert_shows(commands: &str, expected: &[&str]) -> TempDir {
    let (folder, output) = run(commands);
    expected.iter().for_each(|part| assert!(output.contains(part), "no `{part}`"));
    folder
}

/// A release build would take minutes, so this `cargo` makes do with the build of the tests.
const QUICK_CARGO: &str = r#"
    mkdir -p root/bin
    cat > root/bin/cargo <<END
#!/bin/bash
set -- "\${@/#--release/--profile=dev}"
[[ \$1 != install ]] || set -- "\$@" --debug --root "$PWD/root"
exec "$CARGO" "\$@"
END
    chmod +x root/bin/cargo
    export PATH=$PWD/root/bin:$PATH CARGO_TARGET_DIR=${1%/*/*}
    cd "$0"
"#;

#[test]
fn the_readme() {
    // `scripts/test` is what runs this.
    let commands = commands("README.md").replace("scripts/test", ":");
    let expected = [DEMO_RESULTS, ["PORT_ACTIVE", "/root/bin/cxemu\n"]].concat();
    assert_shows(&format!("{QUICK_CARGO}{commands}type -P cxemu"), &expected);
}

#[test]
fn the_guide_to_ci() {
    let expected = ["100 iters", "there_is_a_card ... ok", "/restored/entries/image-"];
    // Other tests add to the usual cache while this one saves its own.
    let cache = small_cache();
    let own = shlex::try_quote(cache.path().to_str().unwrap()).unwrap();
    let commands = format!("export CXEMU_CACHE={own}\n{}", commands("docs/guides/ci.md"));
    let folder = assert_shows(&commands, &expected);
    let lock = fs::read_to_string(folder.path().join("cxemu.lock")).unwrap();
    assert!(lock.contains("\nimage rdma-core ") && lock.contains("\nkernel-latest linux-image-"));
}

#[test]
fn the_guide_to_the_driver() {
    let traced = ["ALLOC_Q_COUNTER -> NO_RESOURCES", "[fault 1]", "-> OK counter_set_id="];
    let patched = ["mine", "  passes  ", "1 case, 1 passed\n"];
    assert_shows(&commands("docs/guides/driver.md"), &[traced, patched].concat());
}

#[test]
fn the_guide_to_monitoring() {
    assert_shows(
        &commands("docs/guides/monitoring.md"),
        &["Ports", "duplicate_request 1\n", "do=duplicate"],
    );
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
