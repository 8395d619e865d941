//! Guests that talk to each other: on one `cxemu serve`, and from a second process.

use std::io::Write;

use tempfile::TempDir;

use crate::common::{Background, command};
use crate::status_and_output;

/// Serves every visitor, and at the end checks what its card has seen of them.
const RESIDENT: &str = r#"
    counter() { cat "/sys/class/infiniband/mlx5_0/ports/1/hw_counters/$1"; }
    serve() { while :; do "$@" >&2 || true; done; }
    serve ib_write_bw -F -n 200 -p 1001 &
    serve ib_read_bw -F -n 200 -p 1002 &
    serve ib_send_lat -F -n 20 -p 1003 &
    ib_write_bw -F -b -D 100 -t 4 -p 1004 >&2 &
    doomed=$!
    iperf3 --server >&2 &
    until [[ $(ss -Hltn | wc -l) == 5 ]]; do sleep 0.1; done
    echo ready
    read -r
    wait "$doomed" || true
    echo "$(counter rx_read_requests) READs"
    (($(counter req_cqe_error) > 0))
"#;

const VISIT: &str = "
    ib_write_bw -F -n 200 -p 1001 192.0.2.1
    ib_read_bw -F -n 200 -p 1002 192.0.2.1
    ib_send_lat -F -n 20 -p 1003 192.0.2.1
    iperf3 --client 192.0.2.1 --bytes 8M --bidir
";

const REBOOT_UNDER_TRAFFIC: &str = "
    ib_write_bw -F -b -D 100 -t 4 -p 1004 192.0.2.1 &
    until (($(< /sys/class/infiniband/mlx5_0/ports/1/hw_counters/rx_write_requests))); do :; done
    echo b > /proc/sysrq-trigger
";

#[test]
#[ignore = "long: run with --include-ignored"]
fn a_guest_serves_others_and_survives_their_reboots() {
    let folder = TempDir::new().unwrap();
    let cxemu = |arguments: &str| {
        let mut command = command(&Vec::from_iter(arguments.split(' ')));
        command.current_dir(&folder);
        command
    };
    let guest = |options: &str, script: &str| {
        let mut command = cxemu(&format!("run --cpus 1 --memory 1G --timeout 900 {options}"));
        command.args(["--", "bash", "-euc", script]);
        command
    };
    let visit = |options: &str, script: &str| {
        let (status, text) = status_and_output(&mut guest(options, script));
        assert!(text.contains("iperf Done"));
        (status, text.contains("rebooted before the command ended"))
    };

    let serve = "serve --socket card --cards 2 --guests 2 --listen wire --control control";
    let mut server = Background::start(&mut cxemu(serve));
    for (line, socket) in server.lines().take(2).zip(["/card\"", "/card.1\""]) {
        assert!(line.contains(socket) && line.matches("vfio-user-pci").count() == 1, "{line}");
    }
    let script = format!("cxemu ctl ports >&2\n{RESIDENT}");
    let mut resident = Background::start(&mut guest("--attach card --control control", &script));
    let mut said = resident.lines();
    assert_eq!(said.next().as_deref(), Some("ready"));

    let first = visit("--attach card.1 --kernel stable", &[VISIT, REBOOT_UNDER_TRAFFIC].concat());
    assert_eq!(first, (Some(125), true));
    assert_eq!(visit("--attach card.1", VISIT), (Some(0), false));
    assert_eq!(visit("--connect wire --first-card 2", VISIT), (Some(0), false));

    writeln!(resident.0.stdin.as_ref().unwrap()).unwrap();
    assert_eq!(said.next().as_deref(), Some("600 READs"));
    assert_eq!(resident.0.wait().unwrap().code(), Some(0));
}
