//! The keeper: the parent of the command and of every orphan in the sandbox, which outlives the supervisor just long
//! enough to kill them all. It is a fork of a threaded process, so nothing here may allocate.
//!
//! Each byte from the supervisor is a signal for the command, and the end of that stream, however it comes, is the order
//! to kill. The keeper's one reply, sent when no process is left, is the command's wait status.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use nix::{
    fcntl::{self, OFlag},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        prctl,
        signal::{self, SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
        stat::Mode,
        uio,
    },
    unistd::{self, Pid},
};

use super::{
    command::{Command, Step},
    leader, raw,
};
use crate::process;

struct Keeper<'a> {
    supervisor: BorrowedFd<'a>,
    /// Readable when a child has ended.
    endings: SignalFd,
    /// The kernel's list of our children.
    children: OwnedFd,
    command: Pid,
    /// The command's wait status, once it has been reaped.
    status: Option<i32>,
}

/// The whole life of the keeper process.
///
/// # Safety
/// The caller is a child of `fork`, and exits when this returns.
pub(super) unsafe fn run(command: &Command<'_>, supervisor: BorrowedFd<'_>) {
    // SAFETY: the caller's promise.
    match unsafe { Keeper::start(command, supervisor) } {
        Ok(mut keeper) => {
            // An error ends the watch like any other event: the sandbox dies.
            let _ = keeper.watch();
            keeper.kill_all();
            if let Some(status) = keeper.status {
                let _ = unistd::write(supervisor, &status.to_ne_bytes());
            }
        }
        Err(errno) => Step::Keeper.failed()(errno).send(command.channel),
    }
}

impl<'a> Keeper<'a> {
    /// # Safety
    /// As for [`run`].
    unsafe fn start(command: &Command<'_>, supervisor: BorrowedFd<'a>) -> nix::Result<Self> {
        // Block before resetting, so that no signal meant for the supervisor's process group ends us in between.
        SigSet::all().thread_set_mask()?;
        process::reset_signals();
        unistd::setsid()?;
        prctl::set_name(c"syshold-keeper")?;
        prctl::set_child_subreaper(true)?;

        // While we or the command held the supervisor's own descriptors, nobody would see them close when it dies.
        let [own, channel, ruleset]: [RawFd; 3] =
            [supervisor, command.channel, command.ruleset].map(|descriptor| descriptor.as_raw_fd());
        let [pty, stops]: [RawFd; 2] =
            command.terminal.map_or([own; 2], |terminal| [terminal.pty.as_raw_fd(), terminal.stops.as_raw_fd()]);
        // SAFETY: the others' owners are in the supervisor's frames, to which this process never returns.
        unsafe { raw::close_all_but([0, 1, 2, own, channel, ruleset, pty, stops]) }?;

        // All that killing takes is acquired before there is anything to kill.
        let endings: SignalFd = SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_NONBLOCK)?;
        let children: OwnedFd = fcntl::open(c"/proc/thread-self/children", OFlag::O_RDONLY, Mode::empty())?;
        let command: Pid = match command.terminal {
            Some(terminal) => leader::start(command, terminal)?,
            // SAFETY: the command makes only system calls until its exec.
            None => unsafe { raw::fork(|| command.run()) }?,
        };
        // SAFETY: from here on the keeper uses only these.
        let _ = unsafe { raw::close_all_but([own, endings.as_raw_fd(), children.as_raw_fd()]) };
        Ok(Self { supervisor, endings, children, command, status: None })
    }

    /// Reaps orphans and passes signals on, until the command ends or the supervisor's stream does.
    fn watch(&mut self) -> nix::Result<()> {
        while self.status.is_none() {
            let mut sources =
                [self.supervisor, self.endings.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
            poll(&mut sources, PollTimeout::NONE)?;
            if sources[0].any() != Some(false) {
                let mut order: [u8; 1] = [0];
                if unistd::read(self.supervisor, &mut order)? == 0 {
                    break;
                }
                // The command is not reaped yet, so its pid, which is also its process group's, is still its own.
                let _ = signal::killpg(self.command, Signal::try_from(i32::from(order[0]))?);
            }
            self.endings.read_signal()?;
            while self.reap(false) {}
        }
        Ok(())
    }

    /// Kills a generation at a time: the children of the dead become ours. Only we reap them, so no pid is stale.
    fn kill_all(&mut self) {
        let mut list: [u8; 4096] = [0; 4096];
        loop {
            let length: usize = uio::pread(&self.children, &mut list, 0).unwrap_or(0);
            // A pid that the buffer cut short has no space after it, and waits for the next round.
            let pids = list[..length].split_inclusive(|&byte| byte == b' ').filter_map(|word| word.strip_suffix(b" "));
            for pid in pids.filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok()) {
                let _ = signal::kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
            if !self.reap(true) {
                return;
            }
            while self.reap(false) {}
        }
    }

    /// Whether a child was reaped.
    fn reap(&mut self, block: bool) -> bool {
        let Ok(Some((pid, status))) = process::reap(block) else { return false };
        if pid == self.command {
            self.status.get_or_insert(status);
        }
        true
    }
}
