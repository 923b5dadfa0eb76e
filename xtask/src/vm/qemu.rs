//! QEMU's command line, and whether KVM can be trusted.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::{Guest, kernel::Kernel, share};
use crate::{arch::Arch, host::cached};

const MEMORY: &str = "3G";
/// A boot under KVM takes about a second.
const KVM_TRIAL: Duration = Duration::from_secs(4);
/// Address randomisation is off so that counts of instructions repeat, and the rest makes an emulated boot quicker.
const PARAMETERS: &str = "quiet panic=-1 oops=panic mitigations=off norandmaps cryptomgr.notests";

pub const PORTS: [&str; 3] = ["stdout", "stderr", "status"];

/// What is emulated.
struct Board {
    options: &'static [&'static str],
    /// A newer one is slower to emulate.
    cpu: &'static str,
    console: &'static str,
}

impl Board {
    fn of(arch: Arch) -> Self {
        match arch {
            // Some agents need SSE 4.2, which the default CPU lacks.
            Arch::Amd64 => Self { options: &[], cpu: "Nehalem", console: "ttyS0" },
            // This one also runs 32-bit programs, which a test tries.
            Arch::Arm64 => Self { options: &["-machine", "virt"], cpu: "cortex-a72", console: "ttyAMA0" },
        }
    }
}

/// A child that ends with its owner.
pub struct Process(Child);

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        command.spawn().map(Self).with_context(|| format!("cannot start {}", command.get_program().display()))
    }

    pub fn has_ended(&mut self) -> Result<bool> {
        Ok(self.0.try_wait()?.is_some())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // One that runs under sudo cannot be killed from here; virtiofsd ends when QEMU does.
        if self.0.kill().is_ok() {
            let _ = self.0.wait();
        }
    }
}

/// Boots a guest. The files that QEMU reads and writes are all in `job`.
pub fn boot(guest: &Guest, kernel: &Kernel, kvm: bool, job: &Path) -> Result<Process> {
    let mut qemu: Command = machine(kernel, job)?;
    if guest.count_instructions {
        qemu.args(["-accel", "tcg", "-icount", "shift=0,sleep=off"]);
    } else if kvm {
        qemu.args(["-accel", "kvm", "-cpu", "host", "-smp", &guest.cpus.to_string()]);
    } else {
        // With a thread for each CPU, one can run stale code while another patches the kernel's, as attaching a hook does.
        qemu.args(["-accel", "tcg,thread=single", "-smp", &guest.cpus.to_string()]);
        qemu.args(["-cpu", Board::of(kernel.arch).cpu]);
    }
    let console = Board::of(kernel.arch).console;
    qemu.args(["-append", &format!("console={console} {PARAMETERS} job=\"{}\" {}", job.display(), guest.append)])
        .args(["-object", &format!("memory-backend-memfd,id=memory,size={MEMORY},share=on")])
        .args(["-machine", "memory-backend=memory"])
        .args(["-chardev", &format!("socket,id=files,path={}", share::SOCKET)])
        // With event indices, one lost interrupt is the last: no later reply raises another.
        .args(["-device", "vhost-user-fs-pci,chardev=files,tag=host,event_idx=off"])
        .args(["-drive", "file=scratch,format=raw,if=virtio,cache=unsafe"])
        .args(["-device", "virtio-serial-pci"]);
    if let Some(disk) = &kernel.programs {
        qemu.arg("-drive").arg(format!("file={},format=raw,if=virtio,readonly=on", disk.display()));
    }
    for port in PORTS {
        qemu.args(["-chardev", &format!("file,id={port},path={port}")]);
        qemu.args(["-device", &format!("virtserialport,chardev={port},name={port}")]);
    }
    Process::start(&mut qemu)
}

fn machine(kernel: &Kernel, job: &Path) -> Result<Command> {
    // A guest must not outlive an xtask that was killed.
    let mut qemu: Command = Command::new("setpriv");
    qemu.args(["--pdeathsig", "KILL", &format!("qemu-system-{}", kernel.arch.machine())])
        .args(Board::of(kernel.arch).options)
        .args(["-nodefaults", "-no-reboot", "-display", "none", "-nic", "none", "-m", MEMORY])
        .args(["-serial", "file:console", "-kernel"])
        .arg(&kernel.image)
        .arg("-initrd")
        .arg(&kernel.initramfs)
        .current_dir(job)
        .stdin(Stdio::null())
        .stderr(File::create(job.join("qemu.log"))?);
    Ok(qemu)
}

/// Some nested hosts offer `/dev/kvm` and then hang the guest, so one boot has to reach user space first.
pub fn kvm_works(kernel: &Kernel) -> Result<bool> {
    let has_hardware =
        fs::read_to_string("/proc/cpuinfo")?.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"));
    if kernel.arch != Arch::HOST || !has_hardware || File::options().read(true).write(true).open("/dev/kvm").is_err() {
        return Ok(false);
    }
    let trial: PathBuf = cached("kvm-trial", "Trying KVM, and noting the result", |directory| {
        let parameters: String = format!("console=ttyS0 {PARAMETERS} rdinit=/bin/busybox -- echo reached user space");
        let mut qemu: Process = Process::start(machine(kernel, directory)?.args([
            "-accel",
            "kvm",
            "-cpu",
            "host",
            "-append",
            &parameters,
        ]))?;
        let start: Instant = Instant::now();
        while !qemu.has_ended()? && start.elapsed() < KVM_TRIAL {
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    })?;
    let console: String = fs::read_to_string(trial.join("console")).unwrap_or_default();
    Ok(console.lines().any(|line| line.trim() == "reached user space"))
}
