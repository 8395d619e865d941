//! QEMU's command line.
//!
//! QEMU works in a scratch folder and reaches every file through a link there, so no path of the
//! user's has to survive QEMU's option syntax.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use command_fds::{CommandFdExt, FdMapping};
use fs_err::os::unix::fs::symlink;
use serde_json::json;

use super::Guest;
use super::cards::{CONTROL_SOCKET, PLAIN_NIC_SOCKET};

pub(super) const INITRAMFS: &str = "initramfs";

/// Without what slows emulation down: five-level page tables, and the claim that `rep movsb`, which
/// QEMU runs a byte at a time, is the fastest copy.
const CPU: &str = "max,la57=off,erms=off,fsrm=off,fsrs=off,fzrm=off,fsrc=off";

const KERNEL_ARGUMENTS: &[&str] = &[
    "console=ttyS0",
    // An oops ends the run at once, instead of leaving it to hang on a lock.
    "oops=panic",
    "panic=-1",
    // A busy host must not make the guest distrust its timers.
    "no_timer_check",
    "tsc=reliable",
    // These cost an emulated CPU much time, and a throw-away guest gains nothing by them.
    "mitigations=off",
    "nokaslr",
    "cryptomgr.notests",
    "init_on_alloc=0",
    "audit=0",
    "rcupdate.rcu_expedited=1",
];

/// The arguments that give a QEMU guest shared memory and cards, each with its functions' sockets.
pub fn attachment_arguments(cards: &[Vec<PathBuf>], memory: u64) -> Result<Vec<String>> {
    let mut arguments = vec![
        "-machine".to_owned(),
        "q35,memory-backend=memory".to_owned(),
        "-object".to_owned(),
        format!("memory-backend-memfd,id=memory,size={}M,share=on", memory >> 20),
    ];
    for (card, sockets) in cards.iter().enumerate() {
        let bus = format!("cxemu{card}");
        let root_port = format!("pcie-root-port,id={bus},chassis={},io-reserve=0", card + 1);
        arguments.extend(["-device".to_owned(), root_port]);
        for (function, socket) in sockets.iter().enumerate() {
            let path = socket.to_str();
            let path =
                path.with_context(|| format!("QEMU needs {} to be UTF-8", socket.display()))?;
            let mut device = json!({
                "driver": "vfio-user-pci",
                "bus": bus,
                "socket": { "type": "unix", "path": path },
            });
            if sockets.len() > 1 {
                device["addr"] = format!("0.{function}").into();
                device["multifunction"] = true.into();
            }
            arguments.extend(["-device".to_owned(), device.to_string()]);
        }
    }
    Ok(arguments)
}

/// The host's ends of the guest's serial lines.
pub(super) struct Lines {
    pub console: UnixStream,
    pub status: UnixStream,
    pub stdin: UnixStream,
    pub stdout: UnixStream,
    pub stderr: UnixStream,
}

/// One boot's QEMU.
pub(super) struct Machine<'a> {
    pub guest: &'a Guest,
    pub scratch: &'a Path,
    pub kernel: &'a Path,
    pub layers: &'a [PathBuf],
    pub folder: &'a Path,
    pub root: Option<&'a Path>,
    /// The cards' sockets, relative to `scratch`.
    pub cards: &'a [Vec<PathBuf>],
}

impl Machine<'_> {
    /// Describes the machine to `qemu`.
    pub fn configure(&self, qemu: &mut Command) -> Result<Lines> {
        qemu.current_dir(self.scratch);
        qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
        if self.guest.iommu {
            // Before the cards, and in the mode in which QEMU hears of every mapping.
            qemu.args(["-device", "intel-iommu,caching-mode=on"]);
        }
        qemu.args(attachment_arguments(self.cards, self.guest.memory)?);
        qemu.args(["-machine", "sata=off,smbus=off,i8042=off,smm=off"]);
        qemu.args(["-smp", &self.guest.cpus.to_string()]);
        if kvm_works() {
            qemu.args(["-accel", "kvm"]);
        }
        qemu.args(["-accel", "tcg", "-cpu", CPU]);
        self.add_kernel(qemu)?;
        self.add_file_systems(qemu)?;
        self.add_plain_nic(qemu);
        qemu.args(&self.guest.qemu_arguments);
        self.add_lines(qemu)
    }

    fn add_plain_nic(&self, qemu: &mut Command) {
        let Some(scenario) = self.guest.scenario.as_ref().filter(|_| self.guest.plain_nic) else {
            return;
        };
        // The guest derives the NIC's IP address from this.
        let mac = format!("02:02:c9:01:{:02x}:01", scenario.first_card);
        let socket = format!("server=off,addr.type=unix,addr.path={PLAIN_NIC_SOCKET}");
        qemu.args(["-netdev", &format!("stream,id=plain,{socket}")]);
        qemu.args(["-device", &format!("virtio-net-pci,netdev=plain,mac={mac},romfile=")]);
    }

    fn add_kernel(&self, qemu: &mut Command) -> Result<()> {
        // The console is slow, so it carries only warnings unless someone reads it all.
        let level = if self.guest.kernel_log.is_some() { "loglevel=8" } else { "loglevel=5" };
        let mut arguments = [KERNEL_ARGUMENTS, &[level]].concat();
        #[cfg(target_arch = "x86_64")]
        let rate = super::tsc::kernel_argument();
        #[cfg(target_arch = "x86_64")]
        arguments.push(&rate);
        if self.guest.iommu {
            arguments.extend(["intel_iommu=on", "iommu.strict=1"]);
        }
        arguments.extend(self.guest.kernel_arguments.iter().map(String::as_str));
        symlink(self.kernel, self.scratch.join("kernel"))?;
        qemu.args(["-kernel", "kernel", "-initrd", INITRAMFS, "-append", &arguments.join(" ")]);
        Ok(())
    }

    fn add_file_systems(&self, qemu: &mut Command) -> Result<()> {
        for (index, layer) in self.layers.iter().enumerate() {
            let name = format!("layer{index}");
            symlink(layer, self.scratch.join(&name))?;
            qemu.args(["-drive", &format!("if=none,id={name},file={name},format=raw,readonly=on")]);
            qemu.args(["-device", &format!("virtio-blk-pci,drive={name},num-queues=1")]);
        }
        let root = self.root.map(|root| ("root", root, "on"));
        for (tag, folder, read_only) in [("shared", self.folder, "off")].into_iter().chain(root) {
            symlink(folder, self.scratch.join(tag))?;
            let options = format!("security_model=none,multidevs=remap,readonly={read_only}");
            qemu.args(["-fsdev", &format!("local,id={tag},path={tag},{options}")]);
            qemu.args(["-device", &format!("virtio-9p-pci,fsdev={tag},mount_tag={tag}")]);
        }
        Ok(())
    }

    fn add_lines(&self, qemu: &mut Command) -> Result<Lines> {
        let mut inherited = Vec::new();
        let mut line = |name: &str, child_fd| -> Result<UnixStream> {
            let (ours, theirs) = UnixStream::pair()?;
            qemu.args(["-chardev", &format!("socket,id={name},fd={child_fd}")]);
            inherited.push(FdMapping { parent_fd: theirs.into(), child_fd });
            Ok(ours)
        };
        let lines = Lines {
            console: line("console", 3)?,
            status: line("status", 4)?,
            stdin: line("stdin", 5)?,
            stdout: line("stdout", 6)?,
            stderr: line("stderr", 7)?,
        };
        qemu.fd_mappings(inherited)?;
        if self.guest.scenario.is_none() && self.guest.control.is_none() {
            qemu.args(["-chardev", "null,id=control"]);
        } else {
            qemu.args(["-chardev", &format!("socket,id=control,path={CONTROL_SOCKET}")]);
        }
        qemu.args(["-serial", "chardev:console", "-device", "virtio-serial-pci,max_ports=6"]);
        for name in ["stdin", "stdout", "stderr", "control", "status"] {
            qemu.args(["-device", &format!("virtserialport,chardev={name},name={name}")]);
        }
        Ok(lines)
    }
}

/// In some virtual machines `/dev/kvm` opens though the CPU cannot run a guest.
pub(super) fn kvm_works() -> bool {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpu.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
        && File::options().read(true).write(true).open("/dev/kvm").is_ok()
}
