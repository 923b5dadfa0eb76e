//! A throwaway home with one project, in which the demo runs this binary as a user would, and shows each command.

use std::{
    env,
    ffi::OsString,
    fs,
    io::{self, PipeReader, Write},
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::{
    action::Backend,
    person::{Hold, control},
    state::Dirs,
    supervisor::Preference,
};

const POLL: Duration = Duration::from_millis(20);

pub struct Home {
    top: TempDir,
    backend: Option<Backend>,
    toolchain: Option<PathBuf>,
}

/// A running `syshold`. Its sandbox ends with it.
struct Job {
    child: Child,
    output: PipeReader,
}

impl Home {
    pub fn new(backend: Preference, toolchain: Option<PathBuf>) -> Result<Self> {
        let top = TempDir::with_prefix("syshold-demo-").context("cannot make a folder; set TMPDIR to another place")?;
        let home = Self { top, backend: backend.named(), toolchain };
        [home.project(), home.temporary()].iter().try_for_each(fs::create_dir_all)?;
        Ok(home)
    }

    fn path(&self) -> PathBuf {
        self.top.path().join("home")
    }

    fn project(&self) -> PathBuf {
        self.path().join("shop")
    }

    fn temporary(&self) -> PathBuf {
        self.top.path().join("tmp")
    }

    pub fn write(&self, name: &str, text: &str) -> io::Result<()> {
        fs::write(self.project().join(name), text)
    }

    pub fn read(&self, name: &str) -> Result<String> {
        fs::read_to_string(self.project().join(name)).with_context(|| format!("cannot read {name}"))
    }

    pub fn cat(&self, name: &str) -> Result<String> {
        let text = self.read(name)?;
        write!(io::stdout(), "\n$ cat {name}\n{text}")?;
        Ok(text)
    }

    /// Runs one of syshold's commands, which must succeed.
    pub fn syshold(&self, arguments: &str) -> Result<()> {
        writeln!(io::stdout(), "\n$ syshold {arguments}")?;
        let job = self.start(arguments.split(' ').map(Into::into).collect())?;
        ensure!(job.finish()?, "`syshold {arguments}` failed");
        Ok(())
    }

    /// Runs a command in a sandbox, where it must succeed with no question.
    pub fn run_unasked(&self, command: &str) -> Result<()> {
        let mut job = self.start_sandbox(&[], command)?;
        ensure!(self.next_hold(&mut job)?.is_none(), "routine work was held");
        ensure!(job.finish()?, "`{command}` failed");
        Ok(())
    }

    /// Runs a command in a sandbox, shows the hold that it must meet, and denies that.
    pub fn run_and_deny(&self, flags: &[&str], command: &str, target: &str) -> Result<()> {
        let mut job = self.start_sandbox(flags, command)?;
        let Some(hold) = self.next_hold(&mut job)? else {
            job.finish()?;
            bail!("nothing was held; `syshold doctor` says what this host lacks");
        };
        writeln!(io::stdout(), "(It waits. A terminal would show a prompt now; these commands answer from another.)")?;
        self.syshold("holds")?;
        ensure!(hold.target.to_string().ends_with(target), "something else than {target} was held");
        self.syshold(&format!("deny {}", hold.id))?;
        writeln!(io::stdout(), "\n(The sandbox goes on. This is all that it printed.)")?;
        ensure!(self.next_hold(&mut job)?.is_none(), "a second call was held");
        job.finish().map(drop)
    }

    fn start_sandbox(&self, flags: &[&str], command: &str) -> Result<Job> {
        writeln!(io::stdout(), "\n$ {} -- {command}", [&["syshold run"], flags].concat().join(" "))?;
        let mut words = Vec::from_iter(["run", "--on-hold", "wait"].iter().chain(flags).map(OsString::from));
        words.extend(self.backend.iter().flat_map(|backend| ["--backend".into(), backend.to_string().into()]));
        words.extend(self.toolchain.iter().flat_map(|toolchain| ["--read".into(), toolchain.into()]));
        words.extend(["--"].into_iter().chain(command.split(' ')).map(OsString::from));
        self.start(words)
    }

    fn start(&self, arguments: Vec<OsString>) -> Result<Job> {
        let search = env::var_os("PATH").unwrap_or_default();
        let search = self.toolchain.iter().map(|toolchain| toolchain.join("bin")).chain(env::split_paths(&search));
        let daemon = env::vars_os().filter(|(name, _)| name == "SYSHOLD_DAEMON");
        let (output, writer) = io::pipe()?;
        let mut command = Command::new(env::current_exe()?);
        command.args(arguments).current_dir(self.project()).env_clear().envs(daemon);
        command.env("PATH", env::join_paths(search)?).env("HOME", self.path()).env("TMPDIR", self.temporary());
        Ok(Job { child: command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?, output })
    }

    /// `None` once the sandbox has ended.
    fn next_hold(&self, job: &mut Job) -> Result<Option<Hold>> {
        while job.child.try_wait()?.is_none() {
            let sandboxes = control::survey(&Dirs::under(&self.path()))?.sandboxes;
            if let Some(hold) = sandboxes.into_iter().flat_map(|sandbox| sandbox.holds).next() {
                return Ok(Some(hold));
            }
            thread::sleep(POLL);
        }
        Ok(None)
    }
}

impl Job {
    /// Shows all that it printed, and says whether it succeeded.
    fn finish(mut self) -> Result<bool> {
        io::copy(&mut self.output, &mut io::stdout())?;
        Ok(self.child.wait()?.success())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
