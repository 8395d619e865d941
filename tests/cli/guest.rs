//! What a command finds in the guest.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use cxemu_harness::guest::{Cache, Kernel, Monitor};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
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

/// Runs the file `checks`, and then passes on all that it was given.
const RELAY: &str = r#"
    bash -eu checks < /dev/null > checked 2> complaints || { cat complaints >&2; exit 1; }
    printf '%s\0' "$PWD" "$@" > arguments
    sleep 1000 &
    tee copy
    printf '\r\n\0' > /dev/stderr
    cat input >&2
    exit 42
"#;

#[test]
fn the_guest_has_what_the_manual_promises_and_bytes_arguments_and_paths_survive() {
    let cache = Cache::from_env(Monitor::default()).unwrap();
    let mut data = vec![0; 8_000_001];
    StdRng::seed_from_u64(1).fill_bytes(&mut data);
    let arguments: [&[u8]; 7] =
        [b"", b"two words", b"a,b=c", b"'\"\\$HOME`x`*", b"line\nbreak\r", b"\xff\xfe", b"--help"];
    for kernel in Kernel::ALL {
        let parent = TempDir::new().unwrap();
        let name = OsStr::from_bytes(b"a, b: 'c' \xff");
        let folder = parent.path().canonicalize().unwrap().join(name);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("checks"), CHECKS).unwrap();
        fs::write(folder.join("input"), &data).unwrap();
        fs::write(parent.path().join("secret"), "").unwrap();
        std::os::unix::fs::symlink("../secret", folder.join("link-to-secret")).unwrap();

        let mut run = cxemu(&["run", "--cards=0", "--cpus=3", "--memory=1G", "--package=hello"]);
        run.args(["--kernel", &kernel.to_string(), "--", "bash", "-euc", RELAY, "bash"]);
        run.args(arguments.map(OsStr::from_bytes)).current_dir(&folder);
        let output = run.stdin(File::open(folder.join("input")).unwrap()).output().unwrap();
        assert_ends(&output, 42, &[]);
        let read = |name| fs::read(folder.join(name)).unwrap();

        let (version, release) = (env!("CARGO_PKG_VERSION"), kernel.release(&cache).unwrap());
        assert_eq!(text(&read("checked")), format!("Hello, world!\ncxemu {version}\n{release}\n"));

        assert!(output.stdout == data, "stdout differs");
        let own = output.stderr.strip_suffix(&[b"\r\n\0", &data[..]].concat()[..]);
        let own = text(own.expect("stderr differs"));
        assert!(own.lines().all(|line| line.contains("prepar")), "{own}");
        assert!(read("copy") == data, "the written file differs");
        let expected = [&[folder.as_os_str().as_bytes()], &arguments[..], &[b""]].concat();
        assert_eq!(read("arguments"), expected.join(&0));
    }
    assert_ne!(Kernel::Stable.release(&cache).unwrap(), Kernel::Latest.release(&cache).unwrap());
}

#[test]
fn a_shell_reads_the_input_and_its_failure_stands_beside_kernel_trouble() {
    // This folder would hide the guest's own, so it appears elsewhere.
    let mut command = cxemu(&["run", "--cards", "0", "--cpus", "1"]);
    let mut child = command.current_dir("/usr/bin").stdin(Stdio::piped()).spawn().unwrap();
    let script = b"pwd\necho '<1>BUG: made up by a test' > /dev/kmsg\nno-such-program\n";
    child.stdin.take().unwrap().write_all(script).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_ends(&output, 127, &["no-such-program", "oops", "made up by a test"]);
    assert_eq!(text(&output.stdout), "/mnt/shared\n");
}

#[test]
fn each_kernel_comes_with_its_mlx5_headers() {
    let cache = Cache::from_env(Monitor::default()).unwrap();
    let [stable, latest] = Kernel::ALL.map(|kernel| {
        fs::read_to_string(kernel.mlx5_headers(&cache).unwrap().join("mlx5_ifc.h")).unwrap()
    });
    assert!([&stable, &latest].iter().all(|text| text.contains("MLX5_CMD_OP_QUERY_Q_COUNTER")));
    assert!(stable != latest);
}
