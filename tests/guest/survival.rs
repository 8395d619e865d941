//! `cxemu serve` outlives whatever its clients do, and then serves a clean card.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use cxemu_harness::guest::{Cache, Guest, Monitor, Output};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;

use crate::support::Background;

/// `exchange N` checks that exactly N READs have arrived after ten more.
const COMMON: &str = r#"
    counter() { cat "/sys/class/infiniband/mlx5_0/ports/1/hw_counters/$1"; }
    converse() {
        "$@" &
        until [[ $(ss -Hltn) ]]; do kill -0 $!; done
        "$@" localhost
        wait $!
    }
    exchange() {
        converse ibv_rc_pingpong -g 1 -e -c -s 300000 -n 5
        converse ib_read_bw -F -e -n 10 -s 70000
        [[ $(counter rx_read_requests) == "$1" ]]
    }
"#;

const UNLUCKY: &str = "
    exchange 10
    echo 0 > $(dirname $(grep -l 0000:01:00 /sys/bus/pci/slots/*/address))/power
    [[ ! -e /sys/class/infiniband/mlx5_0 ]]
    touch unplugged
    until [[ -e /sys/class/infiniband/mlx5_0 ]]; do sleep 0.1; done
    cxemu-setup
    exchange 10
    converse ib_write_bw -F -D 100 &
    until (($(counter rx_write_requests))); do :; done
    touch busy
    wait
";

const NEXT: &str = "
    [[ $(nproc) == 4 && -e /sys/class/infiniband/mlx5_0/device/iommu_group ]]
    grep -q DMA /sys/class/infiniband/mlx5_0/device/iommu_group/type
    exchange 10
    [[ $(counter rx_write_requests) == 0 ]]
";

fn run(guest: &Guest, script: &str) -> Output {
    let cache = Cache::from_env(Monitor::default()).unwrap();
    let output = guest.output(&cache, &["bash", "-euxc", &[COMMON, script].concat()]).unwrap();
    print!("{}", String::from_utf8_lossy(&output.stderr));
    println!("{}", output.outcome.explanation().unwrap_or_default());
    output
}

fn plug(monitor: &Path, card: &Path) -> UnixStream {
    let socket = json!({ "type": "unix", "path": card });
    let device = json!({ "driver": "vfio-user-pci", "bus": "cxemu0", "socket": socket });
    let mut monitor = UnixStream::connect(monitor).unwrap();
    writeln!(monitor, "{}", json!({ "execute": "qmp_capabilities" })).unwrap();
    writeln!(monitor, "{}", json!({ "execute": "device_add", "arguments": device })).unwrap();
    monitor
}

#[test]
fn rubbish_unplugging_and_a_killed_qemu_leave_a_clean_card() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    let mut serve = Command::new(env!("CARGO_BIN_EXE_cxemu"));
    let mut server = Background::start(serve.args(["serve", "--socket"]).arg(path("card")));
    server.lines().next().unwrap();

    // The server ends each connection, whichever message the rubbish claims to be.
    for command in 0..16 {
        let mut client = UnixStream::connect(path("card")).unwrap();
        let _ = client.write_all(&[&[0, 0, command, 0][..], &[0xff; 200]].concat());
        let _ = client.shutdown(std::net::Shutdown::Write);
        let _ = client.read_to_end(&mut Vec::new());
    }

    let plain = Guest {
        scenario: None,
        attached: vec![path("card")],
        folder: folder.path().into(),
        timeout: Some(Duration::from_secs(600)),
        ..Guest::default()
    };
    let monitor = format!("unix:{},server,wait=off", path("monitor").display());
    let arguments = ["-qmp", &monitor, "-pidfile", path("pid").to_str().unwrap()].map(String::from);
    let unlucky = Guest { qemu_arguments: arguments.into(), ..plain.clone() };
    thread::scope(|scope| {
        let guest = scope.spawn(|| run(&unlucky, UNLUCKY));
        let wait_for = |name| {
            while !path(name).exists() {
                assert!(!guest.is_finished());
                thread::sleep(Duration::from_millis(20));
            }
        };
        wait_for("unplugged");
        let _monitor = plug(&path("monitor"), &path("card"));
        wait_for("busy");
        let qemu = fs::read_to_string(path("pid")).unwrap().trim().parse().unwrap();
        kill_process(Pid::from_raw(qemu).unwrap(), Signal::KILL).unwrap();
        assert_eq!(guest.join().unwrap().outcome.status(), 125);
    });

    let large = Guest { iommu: true, cpus: 4, memory: 8 << 30, ..plain };
    assert_eq!(run(&large, NEXT).outcome.status(), 0);
    assert_eq!(server.0.try_wait().unwrap(), None);
}
