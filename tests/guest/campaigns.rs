//! `cxemu campaign`: slices of the shipped campaigns, and a small one run in every way.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use cxemu_harness::campaign::{Results, Verdict};

use crate::common::command;

fn cxemu(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = command(arguments);
    command.current_dir(folder);
    command
}

/// The exit status, and standard output and error.
fn finish(mut command: Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    print!("{stderr}{stdout}");
    (output.status.code().unwrap(), stdout, stderr)
}

/// The verdict and the cause of the one case of a shipped campaign that has `text`.
fn slice(name: &str, kernel: &str, text: &str) -> (Verdict, String) {
    let folder = tempfile::tempdir().unwrap();
    let file = format!("{}/campaigns/{name}.toml", env!("CARGO_MANIFEST_DIR"));
    let run = ["campaign", "run", &file, "--kernel", kernel, "--only", text];
    assert_eq!(finish(cxemu(folder.path(), &run)).0, 0, "its failures are known ones");
    let results = Results::read(&folder.path().join(format!("{name}.{kernel}.jsonl"))).unwrap();
    let [case] = results.cases.try_into().unwrap();
    assert!(case.unfired.is_empty());
    (case.verdict, case.failure.map(|failure| failure.cause).unwrap_or_default())
}

#[test]
fn a_failed_flow_counter_is_an_oops() {
    let found = slice("counters", "stable", "op=ALLOC_FLOW_COUNTER nth=1 ");
    assert_eq!(found, (Verdict::Oops, "oops in mlx5_fc_query".into()));
}

#[test]
#[ignore = "long: run with --include-ignored"]
fn a_qp_that_fails_leaves_nothing_behind() {
    assert_eq!(slice("qp-life", "latest", "op=INIT2RTR_QP nth=2 ").0, Verdict::Passed);
}

const SMALL: &str = r#"
cpus = 1
memory = "1G"

[campaign]
mode = "List"
step_timeout = 20
workload = '''
rdma statistic show link mlx5_0/1 > /dev/null
echo $? > /run/status
'''
check = '''
[ "$(< /run/status)" = 0 ] || { echo '<b>"lost" & 17 left</b>'; exit 3; }
'''
faults = [
    "cmd op=NOP do=hang",
    "cmd op=QUERY_Q_COUNTER do=delay ms=1",
    "cmd op=QUERY_Q_COUNTER do=delay ms=2",
    ["cmd op=QUERY_CONG_STATISTICS do=fail", "cmd op=QUERY_Q_COUNTER do=delay ms=3"],
]
"#;

#[test]
fn a_killed_shard_resumes_and_merges_with_the_other() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("it's small.toml"), format!("\u{feff}{}", SMALL.replace('\n', "\r\n")))
        .unwrap();
    let run = |more: &[&str]| {
        cxemu(folder, &[&["campaign", "run", "it's small.toml", "--jobs=1"], more].concat())
    };

    // By their hashes, the first case is in shard 2 and the others are in shard 1.
    let shards = [1, 2].map(|k| format!("it's small.latest.{k}-of-2.jsonl"));
    let results = folder.join(&shards[0]);
    let mut killed = run(&["--shard=1/2"]).spawn().unwrap();
    while !Results::read(&results).is_ok_and(|results| !results.cases.is_empty()) {
        assert_eq!(killed.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(20));
    }
    killed.kill().and_then(|()| killed.wait()).unwrap();
    let before = fs::read_to_string(&results).unwrap();
    let (status, _, messages) = finish(run(&["--shard=1/2", "--junit=shard.xml"]));
    let after = fs::read_to_string(&results).unwrap();
    // Only this has the logs of a case that fails when it should not.
    print!("{after}");
    assert!(status == 1 && messages.contains("resuming after") && after.starts_with(&before));
    assert!(fs::read_to_string(folder.join("shard.xml")).unwrap().contains(r#"tests="3""#));

    // A report that cannot be written costs no result.
    let (status, _, messages) = finish(run(&["--shard=2/2", "--html=/dev/full"]));
    assert!(status == 125 && messages.contains(&format!("all results are in {}", shards[1])));
    assert!(messages.contains("`/dev/full`: No space left"));

    let mut merge =
        cxemu(folder, &["campaign", "merge", "--junit=junit.xml", "--html=report.html"]);
    merge.args(&shards);
    let (status, summary, _) = finish(merge);
    let expected = r#"the check ended with status 3: <b>"lost" & N left</b> (1 case)
  cxemu run --scenario "it's small.toml" --seed 1 --case-fault 'cmd op=QUERY_CONG_STATISTICS do=fail'

it's small on latest: 4 cases, 3 passed, 1 check_failed
1 case had a rule that never fired
"#;
    assert_eq!((status, summary.as_str()), (1, expected));
    let junit = fs::read_to_string(folder.join("junit.xml")).unwrap();
    assert!(
        junit.contains(r#"tests="4""#) && junit.contains("&lt;b&gt;&quot;lost&quot; &amp; 17 left"),
        "{junit}"
    );

    let page = fs::read_to_string(folder.join("report.html")).unwrap();
    assert!(page.contains("&lt;b&gt;&quot;lost&quot; &amp; 17 left") && !page.contains("<b>"));
    assert!(page.contains("--case-fault 'cmd op=QUERY_CONG_STATISTICS do=fail'</pre>"));
    let row =
        |name| page.split("<tr>").find(|row| row.starts_with(&format!("<th>{name}<"))).unwrap();
    assert!(row("NOP").contains("cell unfired"));
    let squares = ["cell passed", "cell check_failed", r##"href="#failure-0""##];
    assert_eq!(squares.map(|it| row("QUERY_Q_COUNTER").matches(it).count()), [2, 1, 1]);

    let line = shlex::split(summary.lines().nth(1).unwrap()).unwrap();
    let mut again = cxemu(folder, &[]);
    again.args(&line[1..]);
    let (status, log, _) = finish(again);
    assert!(status == 1 && log.contains(r#"<b>"lost" & 17 left</b>"#));
}

#[test]
fn a_merge_that_cannot_write_names_the_file_and_keeps_its_old_results() {
    const RESULTS: &str = r#"{"type":"campaign","version":1,"name":"n","digest":"d","kernel":"latest","seed":1,"shard":{"number":1,"count":1},"known":[],"cases":[["a"]]}
{"type":"case","rules":["a"],"verdict":"passed","seconds":1.0}
"#;
    let folder = tempfile::tempdir().unwrap();
    let results = folder.path().join("r");
    fs::write(&results, RESULTS).unwrap();
    let merge = |option, file| cxemu(folder.path(), &["campaign", "merge", "r", option, file]);
    for option in ["--results", "--junit", "--html"] {
        let (status, _, messages) = finish(merge(option, "/dev/full"));
        assert!(status == 125 && messages.contains("`/dev/full`: No space left"));
    }

    // No file can grow, as on a full disk.
    let (in_place, mut cramped) = (merge("--results", "r"), Command::new("sh"));
    cramped.args(["-c", r#"trap '' XFSZ; ulimit -f 0; exec "$0" "$@""#]).current_dir(&folder);
    cramped.arg(in_place.get_program()).args(in_place.get_args());
    let (status, _, messages) = finish(cramped);
    assert!(status == 125 && messages.contains("cannot write r: File too large"));
    assert_eq!(fs::read_to_string(&results).unwrap(), RESULTS);
    assert_eq!(finish(in_place).0, 0);
    assert_eq!(fs::read_to_string(&results).unwrap(), RESULTS);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_wrong_file_is_refused_before_any_boot() {
    let folder = tempfile::tempdir().unwrap();
    for (keys, message) in [
        ("mode = 'sweap'", r#"c.toml:3: unknown mode "sweap"; the nearest is `sweep`"#),
        ("mode = 'sweep'\nchek = ''", r#"c.toml:4: unknown key "chek"; the nearest is `check`"#),
        (
            "mode = 'sweep'\nskip = [\n'ALOC_PD']",
            r#"c.toml:5: unknown command "ALOC_PD"; the nearest is `ALLOC_PD`"#,
        ),
        (
            "mode = 'sweep'\nactions = ['do=fial']",
            r#"(do=fial): unknown action "fial"; the nearest is `fail`"#,
        ),
        (
            "mode = 'list'\nfaults = [\n['cmd do=hang', 'pakcet']]",
            r#"c.toml:5: fault rule "pakcet": word 1"#,
        ),
        ("mode = 'list'\nfaults = ['cmd card=1 do=hang']", "there is no card 1"),
        ("mode\u{a0}= 'list'", "U+00A0, which is no plain space or quote"),
        ("mode = “list”", "U+201C"),
        ("mode = 'list'", "a list needs `faults`"),
        ("mode = 'sweep'\ncases = 5", r#"`cases` is for mode = "random""#),
    ] {
        fs::write(folder.path().join("c.toml"), format!("[campaign]\nworkload = 'true'\n{keys}"))
            .unwrap();
        let mut run = cxemu(folder.path(), &["campaign", "run", "c.toml"]);
        run.env("CXEMU_QEMU", "/nonexistent");
        let (status, _, messages) = finish(run);
        assert!(status == 125 && messages.contains(message), "{messages}");
    }
}
