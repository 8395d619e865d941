//! `cxemu serve` outlives whatever its clients do, and then serves a clean card.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use cxemu_harness::guest::{Cache, Guest, Monitor};
use rustix::process::Signal;
use serde_json::json;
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
    flood() {
        converse ib_write_bw -F -D 100 &
        until (($(counter rx_write_requests))); do :; done
    }
    exchange 10
    if [[ ! -e rebooted ]]; then
        flood
        touch rebooted
        echo b > /proc/sysrq-trigger
    fi
    [[ $(counter rx_write_requests) == 0 ]]
    echo 1 > /sys/class/infiniband/mlx5_0/device/remove
    [[ ! -e /sys/class/infiniband/mlx5_0 ]]
    echo 1 > /sys/bus/pci/rescan
    cxemu-setup
    exchange 10
    flood
    touch busy
    wait
";

const NEXT: &str = "
    [[ $(nproc) == 4 && -e /sys/class/infiniband/mlx5_0/device/iommu_group ]]
    grep -q DMA /sys/class/infiniband/mlx5_0/device/iommu_group/type
    exchange 10
    [[ $(counter rx_write_requests) == 0 ]]
    # The IOMMU maps each small page by itself.
    echo never > /sys/kernel/mm/transparent_hugepage/enabled
    converse ibv_rc_pingpong -g 1 -e -c -s 16000000 -n 1
";

const PLUGGED: &str = "
    touch ready
    until lspci -d 15b3: | grep .; do sleep 0.1; done
    cxemu-setup
    exchange 10
    card=$(realpath /sys/class/infiniband/mlx5_0/device)
    echo ${card##*/} > $card/driver/unbind
    echo flr > $card/reset_method
    echo 1 > $card/reset
    cxemu-setup
    exchange 10
    touch used
    while lspci -d 15b3: | grep .; do sleep 0.1; done
";

fn run(guest: &Guest, script: &str) -> anyhow::Result<u8> {
    let cache = Cache::from_env(Monitor::default())?;
    let output = guest.output(&cache, &["bash", "-euxc", &[COMMON, script].concat()]);
    let output = output.inspect_err(|error| println!("{error:#}"))?;
    print!("{}", text(&output.stderr));
    println!("{}", output.outcome.explanation().unwrap_or_default());
    Ok(output.outcome.status())
}

/// `cxemu serve` at `card` in `folder`, and a guest there that has no card yet.
fn serve(folder: &Path) -> (Background, Guest) {
    let mut server = Background::start(command(&["serve", "--socket"]).arg(folder.join("card")));
    server.lines().next().unwrap();
    let timeout = Some(Duration::from_secs(600));
    (server, Guest { scenario: None, folder: folder.into(), timeout, ..Guest::default() })
}

fn wait_for_file<T>(path: &Path, guest: &ScopedJoinHandle<T>) {
    while !path.exists() {
        assert!(!guest.is_finished());
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn rubbish_a_reboot_removal_and_a_killed_qemu_leave_a_clean_card() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    let (mut server, empty) = serve(folder.path());

    // The server ends each connection, whichever message the rubbish claims to be.
    for command in 0..16 {
        let mut client = UnixStream::connect(path("card")).unwrap();
        let _ = client.write_all(&[&[0, 0, command, 0][..], &[0xff; 200]].concat());
        let _ = client.shutdown(std::net::Shutdown::Write);
        let _ = client.read_to_end(&mut Vec::new());
    }

    let plain = Guest { attached: vec![path("card")], ..empty };
    let pid = path("pid").display().to_string();
    let qemu_arguments = ["-pidfile", &pid, "-action", "reboot=reset"].map(String::from).into();
    let unlucky = Guest { qemu_arguments, ..plain.clone() };
    thread::scope(|scope| {
        let guest = scope.spawn(|| run(&unlucky, UNLUCKY));
        wait_for_file(&path("busy"), &guest);
        let qemu = fs::read_to_string(path("pid")).unwrap().trim().parse().unwrap();
        send(qemu, Signal::KILL);
        assert!(guest.join().unwrap().unwrap_err().to_string().contains("SIGKILL"));
    });

    let large = Guest { iommu: true, cpus: 4, memory: 8 << 30, ..plain };
    assert_eq!(run(&large, NEXT).unwrap(), 0);
    assert_eq!(server.0.try_wait().unwrap(), None);
}

#[test]
#[ignore = "long: run with --include-ignored"]
fn hot_unplug_leaves_a_clean_card_for_the_next_hot_plug() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    let (mut server, empty) = serve(folder.path());
    let slot = "pcie-root-port,id=bay,chassis=9,pref64-reserve=64M";
    let qmp = format!("unix:{},server=on,wait=off", path("qmp").display());
    let qemu_arguments = ["-device", slot, "-qmp", &qmp].map(String::from).into();
    let guest = Guest { qemu_arguments, cpus: 1, ..empty };
    let card = json!({"driver": "vfio-user-pci", "id": "card", "bus": "bay",
        "socket": {"type": "unix", "path": path("card")}});
    for _ in 0..2 {
        thread::scope(|scope| {
            let guest = scope.spawn(|| run(&guest, PLUGGED));
            wait_for_file(&path("ready"), &guest);
            let mut monitor = UnixStream::connect(path("qmp")).unwrap();
            let mut order = |name, arguments| {
                writeln!(monitor, "{}", json!({"execute": name, "arguments": arguments})).unwrap();
            };
            order("qmp_capabilities", json!({}));
            order("device_add", card.clone());
            wait_for_file(&path("used"), &guest);
            order("device_del", json!({"id": "card"}));
            // QEMU 11.1 aborts once the guest has let go of the card.
            match guest.join().unwrap() {
                Ok(status) => assert_eq!(status, 0),
                Err(error) => assert!(error.to_string().contains("SIGABRT"), "{error}"),
            }
        });
        ["ready", "used"].into_iter().for_each(|name| fs::remove_file(path(name)).unwrap());
    }
    assert_eq!(server.0.try_wait().unwrap(), None);
}
