//! One boot: a command goes in, and its output and status come out.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use tempfile::TempDir;

use super::{
    affinity::{self, Pinned},
    kernel::{Kernel, Series},
    qemu::{self, PORTS, Process},
    share,
};
use crate::{
    arch::Arch,
    cargo::target,
    cores,
    host::{self, Run, checkout, entries, quote},
};

/// The disk is a sparse file.
const SCRATCH_BYTES: u64 = 8 << 30;

pub struct Guest {
    pub series: Series,
    pub arch: Arch,
    /// The binary to put on the guest's `PATH`.
    pub syshold: Option<PathBuf>,
    pub count_instructions: bool,
    /// Whether the command runs as a service of systemd.
    pub systemd: bool,
    pub cpus: u8,
    /// Whether, if emulated, it goes before other work on its CPU. So does the calling thread, from then on.
    pub has_priority: bool,
    pub timeout: Duration,
    /// More parameters for the kernel.
    pub append: String,
}

impl Guest {
    pub const TIMEOUT: Duration = Duration::from_mins(20);

    pub fn new(series: Series) -> Self {
        Self {
            series,
            arch: Arch::HOST,
            syshold: None,
            count_instructions: false,
            systemd: false,
            cpus: 2,
            has_priority: false,
            timeout: Self::TIMEOUT,
            append: String::new(),
        }
    }

    /// Fetches the kernel now, which the first run would otherwise do.
    pub fn prepare(&self) -> Result<()> {
        Kernel::get(self.series, self.arch).map(drop)
    }

    /// Runs a command as root in the current directory, and returns its status. A guest that reports none is an error.
    pub fn run(&self, command: &[impl AsRef<OsStr>], stdout: &mut dyn Write, stderr: &mut dyn Write) -> Result<u8> {
        cores::with_one(|| self.run_now(command, stdout, stderr))
    }

    fn run_now(&self, command: &[impl AsRef<OsStr>], stdout: &mut dyn Write, stderr: &mut dyn Write) -> Result<u8> {
        let kernel: Kernel = Kernel::get(self.series, self.arch)?;
        let job: TempDir = tempfile::Builder::new().prefix("syshold-guest-").tempdir()?;
        let job: &Path = job.path();
        self.lay_out(job, &kernel, command)?;
        let kvm = !self.count_instructions && qemu::kvm_works(&kernel)?;
        let _pinned = (!kvm).then(Pinned::new).transpose()?;
        if self.has_priority && !kvm {
            affinity::raise_priority()?;
        }
        let _server: Process = share::serve(job, &visible(job)?)?;

        let [out, err, _status] =
            PORTS.map(|port| File::create(job.join(port)).and_then(|_| File::open(job.join(port))));
        let (mut out, mut err): (File, File) = (out?, err?);
        let mut machine: Process = qemu::boot(self, &kernel, kvm, job)?;
        let start: Instant = Instant::now();
        loop {
            let ended: bool = machine.has_ended()?;
            io::copy(&mut out, stdout)?;
            stdout.flush()?;
            io::copy(&mut err, stderr)?;
            if ended {
                let status: String = fs::read_to_string(job.join("status"))?;
                return status.trim().parse().map_err(|_| self.failure(job, "ended without a status"));
            }
            if start.elapsed() > self.timeout {
                return Err(self.failure(job, &format!("was still running after {} s", self.timeout.as_secs())));
            }
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn lay_out(&self, job: &Path, kernel: &Kernel, command: &[impl AsRef<OsStr>]) -> Result<()> {
        // The host's PATH comes last: Debian's programs work for every user, and those in root's home do not.
        let (path, directory) = (quote(env::var_os("PATH").unwrap_or_default()), quote(env::current_dir()?));
        let words: Vec<u8> = command.iter().map(quote).collect::<Vec<Vec<u8>>>().join(&b' ');
        let script: [&[u8]; 6] = [b"PATH=$PATH:", &path, b"\ncd ", &directory, b" || exit 125\nexec ", &words];
        fs::write(job.join("command.sh"), script.concat())?;
        fs::write(job.join("job.sh"), include_str!("job.sh"))?;
        fs::write(job.join("start.sh"), if self.systemd { include_str!("systemd.sh") } else { ". /run/job/job.sh" })?;
        symlink(&kernel.modules, job.join("modules"))?;
        if let Some(syshold) = &self.syshold {
            fs::copy(syshold, job.join("syshold"))?;
        }
        File::create(job.join("scratch"))?.set_len(SCRATCH_BYTES)?;
        // Without a journal ext4 is quicker, but steps over each inode that was lately freed, so counts would vary.
        let journal: &str = if self.count_instructions { "has_journal" } else { "^has_journal" };
        Command::new("/sbin/mkfs.ext4").args(["-q", "-O", journal]).arg(job.join("scratch")).run()
    }

    fn failure(&self, job: &Path, what: &str) -> anyhow::Error {
        let logs: Vec<u8> = ["console", "qemu.log"].map(|log| fs::read(job.join(log)).unwrap_or_default()).concat();
        let logs: String = String::from_utf8_lossy(&logs).into_owned();
        let lines: Vec<&str> = logs.lines().collect();
        let last: String = lines[lines.len().saturating_sub(60)..].join("\n");
        anyhow!("the {} guest {what}. The end of its console:\n{last}", self.series)
    }
}

/// What a guest must see even if it is not on the host's root file system. That includes the checkout's neighbours.
fn visible(job: &Path) -> Result<Vec<PathBuf>> {
    let mut paths: Vec<PathBuf> =
        entries(checkout().parent().filter(|up| up.parent().is_some()).unwrap_or(checkout()))?;
    paths.extend([job.to_owned(), env::current_dir()?, target(), host::cache()?, "/usr/local".into()]);
    Ok(paths.iter().filter_map(|path| path.canonicalize().ok()).collect())
}
