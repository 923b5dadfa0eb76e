//! The supervisor's side of the launch, and its handles on the sandbox afterwards.
//!
//! ```text
//! supervisor --fork--> keeper --fork--> command: confine, report, wait, exec
//! ```

use std::{
    ffi::{CString, OsStr, OsString},
    io::{Read, Write},
    net::Shutdown,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt, net::UnixStream},
    },
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, bail};
use nix::{
    errno::Errno,
    sys::{
        prctl,
        signal::{self, Signal},
        wait,
    },
    unistd::{self, AccessFlags, Pid},
};

use syshold_sys::{
    process::Image,
    spawn::{self, Command, Report, Step},
};

use super::{Floor, Limits, Terminal, filter, orphans};

const LISTENER_TAKEN: &str = "cannot install the seccomp gate: a process can have one seccomp listener, and this one has \
    another's. Start syshold outside any other sandbox. Under WSL2 it is that of mirrored networking: set \
    `networkingMode=nat` in `.wslconfig`, or use the eBPF back end";
/// What libc searches when PATH is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// A command and the floor to put under it.
pub struct Launch {
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub floor: Arc<Floor>,
    pub terminal: Option<Terminal>,
    /// For the gate, which owns the cgroup and puts the paused command into it.
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    /// By number, since a real-time signal has no name.
    Signal(i32),
    NotStarted(Errno),
}

impl Launch {
    /// Starts the command under the floor and under `traps`, a filter that notifies, and stops it just before its exec.
    pub fn spawn(&self, traps: Option<&[libc::sock_filter]>) -> Result<Paused> {
        match traps {
            Some(traps) => self.spawn_trapped(traps, &filter::compile()?),
            None => self.spawn_under(None, &filter::compile()?),
        }
    }

    /// The same, where the listener also gets the calls that are refused [by name](super::named_refusal).
    pub(crate) fn spawn_naming(&self, traps: &[libc::sock_filter]) -> Result<Paused> {
        let (traps, filter) = filter::compile_around(traps)?;
        self.spawn_trapped(&traps, &filter)
    }

    /// The command sends us the listener between the two filters: the first lets that call pass, and the second
    /// refuses its like.
    fn spawn_trapped(&self, traps: &[libc::sock_filter], floor: &[libc::sock_filter]) -> Result<Paused> {
        let traps = filter::on_handover(libc::SECCOMP_RET_ALLOW, traps);
        self.spawn_under(Some(&traps), &filter::on_handover(libc::SECCOMP_RET_ERRNO | libc::EINVAL as u32, floor))
    }

    fn spawn_under(&self, traps: Option<&[libc::sock_filter]>, filter: &[libc::sock_filter]) -> Result<Paused> {
        // Other threads may hold the allocator's locks at the fork, so everything is built first.
        let text = |parts: &[&OsStr]| CString::new(parts.join(OsStr::new("=")).as_bytes());
        let argv: Vec<CString> = self.argv.iter().map(|word| text(&[word])).collect::<Result<_, _>>()?;
        let env: Vec<CString> = self.env.iter().map(|(name, value)| text(&[name, value])).collect::<Result<_, _>>()?;
        let path: Option<CString> = self.find_program().map(|path| text(&[path.as_os_str()])).transpose()?;
        let (orders, keeper_end): (UnixStream, UnixStream) = UnixStream::pair()?;
        let (reports, command_end): (UnixStream, UnixStream) = UnixStream::pair()?;
        let command: Command<'_> = Command {
            image: path.as_ref().map(|path| Image::new(path, &argv, &env)).ok_or(Errno::ENOENT),
            ruleset: self.floor.ruleset(),
            terminal: self.terminal.as_ref(),
            traps,
            filter,
            channel: command_end.as_fd(),
        };

        // Our memory may hold a judge's key, and the keeper's is a copy of it.
        prctl::set_dumpable(false)?;
        orphans::adopt()?;
        let pid: Pid = spawn::keeper(&command, keeper_end.as_fd()).context("cannot fork")?;
        drop((keeper_end, command_end));
        Paused::when_ready(Arc::new(Keeper { pid, orders, reports, exit: OnceLock::new() }), None)
    }

    /// Searches PATH as `execvp` would, but with no exec for each directory: a person who refuses `/usr/bin/git` is not
    /// asked again about `/bin/git`.
    fn find_program(&self) -> Option<PathBuf> {
        let name: &OsString = self.argv.first()?;
        if name.as_bytes().contains(&b'/') {
            return Some(name.into());
        }
        let search: &OsStr =
            self.env.iter().find(|(name, _)| name == "PATH").map_or(DEFAULT_PATH.as_ref(), |var| &var.1);
        let files = || syshold_core::paths::programs(name.as_ref(), search);
        let can_run = |path: &PathBuf| {
            unistd::access(path, AccessFlags::X_OK).is_ok()
                && path.canonicalize().is_ok_and(|real| self.floor.may_read(&real))
        };
        files().find(can_run).or_else(|| files().next())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the sandbox was killed while it was being set up")]
pub(crate) struct Killed;

/// Our end of one keeper. When the last handle goes, so does the sandbox.
#[derive(Debug)]
struct Keeper {
    pid: Pid,
    orders: UnixStream,
    reports: UnixStream,
    /// `None` inside if the keeper died without a word.
    exit: OnceLock<Option<Exit>>,
}

impl Keeper {
    fn wait(&self) -> Option<Exit> {
        *self.exit.get_or_init(|| {
            let mut status: [u8; 4] = [0; 4];
            let replied: bool = (&self.orders).read_exact(&mut status).is_ok();
            let _ = wait::waitpid(self.pid, None);
            if !replied {
                orphans::kill();
            }
            replied.then(|| match (Report::receive(&self.reports), i32::from_ne_bytes(status)) {
                (Some(Report::NotStarted { errno }), _) => Exit::NotStarted(Errno::from_raw(errno)),
                (_, status) if libc::WIFSIGNALED(status) => Exit::Signal(libc::WTERMSIG(status)),
                (_, status) => Exit::Code(libc::WEXITSTATUS(status)),
            })
        })
    }

    fn kill_all(&self) {
        if self.exit.get().is_none() {
            let _ = self.orders.shutdown(Shutdown::Write);
            // A keeper that somebody has stopped would never get the order.
            let _ = signal::kill(self.pid, Signal::SIGCONT);
            self.wait();
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.kill_all();
    }
}

/// A confined command that has not run an instruction of its own. Dropping it kills the command.
#[derive(Debug)]
pub struct Paused {
    keeper: Arc<Keeper>,
    pid: Pid,
    listener: Option<OwnedFd>,
}

impl Paused {
    fn when_ready(keeper: Arc<Keeper>, listener: Option<OwnedFd>) -> Result<Self> {
        match Report::receive(&keeper.reports) {
            Some(Report::Listener(listener)) => Self::when_ready(keeper, Some(listener)),
            Some(Report::Ready { pid }) => Ok(Self { keeper, pid: Pid::from_raw(pid), listener }),
            Some(Report::Failed { step, errno: libc::EBUSY }) if step == Step::Traps as i32 => bail!(LISTENER_TAKEN),
            Some(Report::Failed { step, errno }) => {
                Err(Errno::from_raw(errno)).context(format!("cannot {}", Step::DESCRIPTIONS[step as usize]))
            }
            _ => bail!(Killed),
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw().cast_unsigned()
    }

    /// Every process of the sandbox descends from this one.
    pub fn keeper_pid(&self) -> u32 {
        self.keeper.pid.as_raw().cast_unsigned()
    }

    pub fn take_listener(&mut self) -> Option<OwnedFd> {
        self.listener.take()
    }

    pub fn killer(&self) -> Killer {
        Killer(Arc::clone(&self.keeper))
    }

    /// Lets the command go on to its exec, and does not wait for that: it may be held.
    pub fn release(self) -> Result<Running> {
        (&self.keeper.reports).write_all(&[0]).context("the command was killed before it started")?;
        Ok(Running(self.keeper))
    }
}

#[derive(Clone, Debug)]
pub struct Killer(Arc<Keeper>);

impl Killer {
    /// Returns when every process of the sandbox is gone.
    pub fn kill_all(&self) {
        self.0.kill_all();
    }
}

#[derive(Debug)]
pub struct Running(Arc<Keeper>);

impl Running {
    /// Returns when the command has ended and what it left running has been killed.
    pub fn wait(&self) -> Result<Exit> {
        self.0.wait().context("the process that keeps the sandbox was killed")
    }

    /// Returns once no process of the sandbox is running.
    pub(crate) fn suspend(&self) -> Result<super::Suspension> {
        super::Suspension::below(self.0.pid.as_raw().cast_unsigned())
    }

    /// Reaps what our own helpers, such as a `notify` command, left running and has since ended.
    pub(crate) fn reap_strays(&self) {
        orphans::reap_strays(self.0.pid);
    }

    /// Signals the command's process group, as a terminal would. Does nothing once the command has ended.
    pub fn signal(&self, signal: Signal) {
        let _ = (&self.0.orders).write_all(&[signal as u8]);
    }
}

#[cfg(test)]
mod tests;
