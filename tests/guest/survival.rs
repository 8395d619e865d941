//! `cxemu serve` outlives whatever its clients do, and then serves a clean card.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use cxemu_harness::guest::{Cache, Guest, Monitor};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::common::{Background, command, send, text};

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
    echo 1 > /sys/class/infiniband/mlx5_0/device/remove
    [[ ! -e /sys/class/infiniband/mlx5_0 ]]
    echo 1 > /sys/bus/pci/rescan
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

fn run(guest: &Guest, script: &str) -> anyhow::Result<u8> {
    let cache = Cache::from_env(Monitor::default())?;
    let output = guest.output(&cache, &["bash", "-euxc", &[COMMON, script].concat()])?;
    print!("{}", text(&output.stderr));
    println!("{}", output.outcome.explanation().unwrap_or_default());
    Ok(output.outcome.status())
}

#[test]
fn rubbish_removal_and_a_killed_qemu_leave_a_clean_card() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    let mut server = Background::start(command(&["serve", "--socket"]).arg(path("card")));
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
    let qemu_arguments = vec!["-pidfile".into(), path("pid").display().to_string()];
    let unlucky = Guest { qemu_arguments, ..plain.clone() };
    thread::scope(|scope| {
        let guest = scope.spawn(|| run(&unlucky, UNLUCKY));
        while !path("busy").exists() {
            assert!(!guest.is_finished());
            thread::sleep(Duration::from_millis(20));
        }
        let qemu = fs::read_to_string(path("pid")).unwrap().trim().parse().unwrap();
        send(qemu, Signal::KILL);
        assert!(guest.join().unwrap().unwrap_err().to_string().contains("SIGKILL"));
    });

    let large = Guest { iommu: true, cpus: 4, memory: 8 << 30, ..plain };
    assert_eq!(run(&large, NEXT).unwrap(), 0);
    assert_eq!(server.0.try_wait().unwrap(), None);
}
