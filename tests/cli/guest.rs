//! What a command finds in the guest.

use std::io::Write;
use std::process::Stdio;

use cxemu_harness::guest::{Cache, Kernel, Monitor};
use tempfile::TempDir;

use crate::support::{assert_ends, cxemu, text};

const CHECKS: &str = r#"
    trap 'echo "failed: $BASH_COMMAND" >&2' ERR
    type awk sed grep ip rdma ss ethtool lspci ping iperf3 modprobe cxemu-setup > /dev/null
    type ib_write_bw ibv_devinfo ibv_rc_pingpong rping ucmatose > /dev/null
    python3 -c 'import pyverbs.device'
    test -e /usr/share/doc/rdma-core/tests/base.py
    test "$(whoami)" = root
    test "$(ulimit -l)" = unlimited
    test "$(nproc)" = 3
    awk '/MemTotal/ { exit !($2 > 800000 && $2 <= 1048576) }' /proc/meminfo
    ping -c 1 localhost > /dev/null
    ping -c 1 "$(hostname)" > /dev/null
    test "$(findmnt -no FSTYPE /dev/shm)" = tmpfs
    test "$(findmnt -no FSTYPE /sys/kernel/debug)" = debugfs
    test "$(findmnt -no FSTYPE /sys/kernel/config)" = configfs
    test "$(findmnt -no FSTYPE /dev/hugepages)" = hugetlbfs
    test -c /dev/infiniband/rdma_cm -a -c /dev/cxemu-control

    # Nothing of the host but the folder, and no network.
    test "$(ls /sys/class/net)" = lo
    test ! -e ../secret -a ! -e link-to-secret -a -L link-to-secret

    # The kernel loads this module by itself.
    ip link add left type veth peer name right

    hello
    cxemu --version
    uname -r
"#;

#[test]
fn the_guest_has_what_the_manual_promises() {
    let cache = Cache::from_env(Monitor::default()).unwrap();
    for kernel in Kernel::ALL {
        let parent = TempDir::new().unwrap();
        let folder = parent.path().join("shared");
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(parent.path().join("secret"), "").unwrap();
        std::os::unix::fs::symlink("../secret", folder.join("link-to-secret")).unwrap();

        let options =
            format!("run --cards=0 --kernel={kernel} --cpus=3 --memory=1G --package=hello");
        let mut run = cxemu(&options.split(' ').collect::<Vec<_>>());
        let output = run.args(["--", "bash", "-euc", CHECKS]).current_dir(folder).output().unwrap();
        assert_ends(&output, 0, &[]);
        let (version, release) = (env!("CARGO_PKG_VERSION"), kernel.release(&cache).unwrap());
        assert_eq!(text(&output.stdout), format!("Hello, world!\ncxemu {version}\n{release}\n"));
    }
    assert_ne!(Kernel::Stable.release(&cache).unwrap(), Kernel::Latest.release(&cache).unwrap());
}

#[test]
fn without_a_command_a_shell_reads_the_input() {
    // This folder would hide the guest's own, so it appears elsewhere.
    let mut command = cxemu(&["run", "--cards", "0", "--cpus", "1"]);
    let mut child = command.current_dir("/usr/bin").stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"pwd\nno-such-program\n").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_ends(&output, 127, &["no-such-program"]);
    assert_eq!(text(&output.stdout), "/mnt/shared\n");
}

#[test]
fn each_kernel_comes_with_its_mlx5_headers() {
    let cache = Cache::from_env(Monitor::default()).unwrap();
    let [stable, latest] = Kernel::ALL.map(|kernel| {
        std::fs::read_to_string(kernel.mlx5_headers(&cache).unwrap().join("mlx5_ifc.h")).unwrap()
    });
    assert!([&stable, &latest].iter().all(|text| text.contains("MLX5_CMD_OP_QUERY_Q_COUNTER")));
    assert!(stable != latest);
}
