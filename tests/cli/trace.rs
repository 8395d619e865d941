//! `cxemu trace`.

use std::fs;
use std::process::Output;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{assert_ends, cxemu, text};

/// The last line is cut short, as while a trace is being written.
const TRACE: &str = r#"{"time_ns":1500000,"card":0,"function":0,"type":"command","number":1,"op":"CREATE_QP","status":"OK","in":{"uid":0,"qpc":{"pd":17,"gid":"0000"}},"out":{"qpn":260}}
{"time_ns":2000000,"card":1,"function":0,"type":"command","number":2,"op":"ACCESS_REG","reg":"PPCNT","status":"BAD_PARAMETER","syndrome":"0x12","faults":[3],"in":{"grp":5}}
{"time_ns":3000000,"card":0,"function":0,"type":"command","number":3,"op":"DESTROY_QP","in":{"qpn":260}}
{"time_ns":4000000,"card":0,"function":0,"type":"event","event":"PORT_CHANGE","eqn":2,"port":1}
{"time_ns":5000000,"card":0,"fun"#;
const SHOWN: [&str; 4] = [
    "   0.001500 0.0 #1       CREATE_QP qpc.pd=17 -> OK qpn=260\n",
    "   0.002000 1.0 #2       ACCESS_REG PPCNT grp=5 -> BAD_PARAMETER syndrome=0x12 [fault 3]\n",
    "   0.003000 0.0 #3       DESTROY_QP qpn=260 -> NO REPLY\n",
    "   0.004000 0.0 event    PORT_CHANGE eqn=2 port=1\n",
];

fn trace(content: &str, options: &str) -> (Output, TempDir) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("t"), content).unwrap();
    let mut command = cxemu(&["trace", "t"]);
    (command.args(options.split_whitespace()).current_dir(&folder).output().unwrap(), folder)
}

#[test]
fn filters_pick_their_lines() {
    let saved = format!("\u{feff}{}", TRACE.replace('\n', "\r\n"));
    for (options, lines) in [
        ("", &[0, 1, 2, 3][..]),
        ("--failed", &[1, 2]),
        ("--op ppcnt --op port", &[1, 3]),
        ("--where qpn=0x104", &[0, 2]),
        ("--where PD=17", &[0]),
        ("--where card=0 --failed", &[2]),
    ] {
        let expected = String::from_iter(lines.iter().map(|line| SHOWN[*line]));
        assert_eq!(text(&trace(&saved, options).0.stdout), expected, "{options}");
    }
    assert_ends(&trace("{}\n", "").0, 125, &["t:1: not a line of a trace"]);
}

#[test]
fn the_timeline_has_microseconds_and_a_named_track_for_each_line() {
    let (_, folder) = trace(TRACE, "--perfetto p");
    let timeline: Value =
        serde_json::from_slice(&fs::read(folder.path().join("p")).unwrap()).unwrap();
    let events = timeline["traceEvents"].as_array().unwrap();
    let track = |event: &Value| {
        let names = events.iter().filter(|it| it["ph"] == "M" && it["tid"] == event["tid"]);
        Value::from_iter(names.map(|it| it["args"]["name"].clone()))
    };
    let instants = events.iter().filter(|event| event["ph"] == "i");
    assert_eq!(
        Value::from_iter(instants.map(|event| json!([event["ts"], event["name"], track(event)]))),
        json!([
            [1500.0, "CREATE_QP", ["card 0", "function 0 commands"]],
            [2000.0, "ACCESS_REG PPCNT: BAD_PARAMETER", ["card 1", "function 0 commands"]],
            [3000.0, "DESTROY_QP: NO REPLY", ["card 0", "function 0 commands"]],
            [4000.0, "PORT_CHANGE", ["card 0", "function 0 events"]],
        ])
    );
    assert_ends(&trace(TRACE, "--perfetto ./t").0, 125, &["overwrite"]);
    assert_ends(&trace(TRACE, "--perfetto /dev/full").0, 125, &["/dev/full: No space left"]);
}
