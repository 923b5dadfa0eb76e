//! The command's side of the launch: from the fork to the exec. Nothing here may allocate.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::{
    errno::Errno,
    sys::{
        prctl,
        resource::{Resource, setrlimit},
        signal::{SigSet, Signal},
    },
    unistd,
};

use crate::{
    mark,
    process::{self, Image},
    socket,
};

/// The flags of the one `sendmsg` that passes the traps, by which the listener leaves. Two of them mean nothing to a
/// send, so no program uses these, and the filter that follows the traps refuses them.
pub const HANDOVER_FLAGS: i32 = libc::MSG_NOSIGNAL | libc::MSG_CTRUNC | libc::MSG_WAITALL;

/// What was being done when the launch failed.
#[derive(Clone, Copy)]
pub enum Step {
    Keeper,
    Session,
    Limits,
    Landlock,
    Traps,
    Filter,
}

impl Step {
    /// By discriminant.
    pub const DESCRIPTIONS: [&str; 6] = [
        "start the process that keeps the sandbox (it reads /proc/thread-self/children)",
        "give the command a session and a terminal of its own",
        "set the command's resource limits",
        "enter the Landlock domain",
        "install the seccomp gate, which needs Linux 5.19 or later",
        "install the seccomp filter",
    ];

    pub(super) fn failed(self) -> impl Fn(Errno) -> Report {
        move |errno| Report::Failed { step: self as i32, errno: errno as i32 }
    }
}

/// What the new processes tell the supervisor.
pub enum Report {
    /// It comes before `Ready`, if there are traps.
    Listener(OwnedFd),
    Ready {
        pid: i32,
    },
    Failed {
        step: i32,
        errno: i32,
    },
    NotStarted {
        errno: i32,
    },
}

impl Report {
    /// With a call that no gate traps.
    pub(super) fn send(self, channel: BorrowedFd<'_>) {
        let words: [i32; 3] = match self {
            Self::Listener(listener) => {
                let sent =
                    socket::send_descriptor(channel, &[0; size_of::<[i32; 3]>()], listener.as_fd(), HANDOVER_FLAGS);
                return sent.unwrap_or_else(|errno| Step::Traps.failed()(errno).send(channel));
            }
            Self::Ready { pid } => [0, pid, 0],
            Self::Failed { step, errno } => [1, step, errno],
            Self::NotStarted { errno } => [2, errno, 0],
        };
        let _ = unistd::write(channel, bytemuck::bytes_of(&words));
    }

    /// `None` once every sender has gone.
    pub fn receive(channel: impl AsFd) -> Option<Self> {
        let mut words: [i32; 3] = [0; 3];
        if let Some(listener) = socket::receive_exact(channel.as_fd(), bytemuck::bytes_of_mut(&mut words)).ok()? {
            return Some(Self::Listener(listener));
        }
        Some(match words {
            [0, pid, _] => Self::Ready { pid },
            [1, step, errno] => Self::Failed { step, errno },
            [_, errno, _] => Self::NotStarted { errno },
        })
    }
}

/// The sandbox's own pty, which becomes its controlling terminal.
#[derive(Debug)]
pub struct Terminal {
    /// The slave side.
    pub pty: OwnedFd,
    /// Which of stdin, stdout and stderr it stands in for.
    pub replaces: [bool; 3],
    /// A pipe that gets a byte each time the command stops, as after Ctrl-Z.
    pub stops: OwnedFd,
}

/// All that the command needs, prepared before the fork.
pub struct Command<'a> {
    /// An error if the search of PATH found nothing.
    pub image: Result<Image<'a>, Errno>,
    /// Landlock's.
    pub ruleset: BorrowedFd<'a>,
    pub terminal: Option<&'a Terminal>,
    pub traps: Option<&'a [libc::sock_filter]>,
    pub filter: &'a [libc::sock_filter],
    /// To the supervisor: reports go out, and one byte comes back to release the command.
    pub channel: BorrowedFd<'a>,
}

impl Command<'_> {
    /// Returns only if the command does not start.
    pub(super) fn run(&self) {
        if let Err(failure) = self.confine() {
            return failure.send(self.channel);
        }
        // The supervisor now moves us into a cgroup. If it dies instead, nothing runs.
        Report::Ready { pid: unistd::getpid().as_raw() }.send(self.channel);
        if unistd::read(self.channel, &mut [0]) == Ok(1) {
            let errno: Errno = self.image.as_ref().map_or_else(|&errno| errno, Image::exec);
            Report::NotStarted { errno: errno as i32 }.send(self.channel);
        }
    }

    fn confine(&self) -> Result<(), Report> {
        // First leave the user's terminal, where the prompt appears: from here on `/dev/tty` is our own pty or nothing.
        self.detach().map_err(Step::Session.failed())?;

        // Before the filter, which forbids changing the mark. A core dump would be a file written with no call to hold.
        setrlimit(Resource::RLIMIT_CORE, 0, 0).and_then(|()| mark::apply()).map_err(Step::Limits.failed())?;

        // This also sets no_new_privs, without which the kernel takes no filter from us. If the thread that forked was
        // already confined, this is a second layer, and so that thread and the keeper are out of the sandbox's reach.
        process::confine(self.ruleset).map_err(Step::Landlock.failed())?;

        // The gate's traps before the floor's filter, which forbids a new listener. Nobody answers them yet, so from
        // here to the exec we make no call that a gate traps.
        if let Some(traps) = self.traps {
            Report::Listener(process::install_traps(traps).map_err(Step::Traps.failed())?).send(self.channel);
        }
        process::install_filter(self.filter).map_err(Step::Filter.failed())
    }

    fn detach(&self) -> nix::Result<()> {
        if let Some(Terminal { pty, replaces: [input, output, error], .. }) = self.terminal {
            // The leader has made the session, and we are its foreground job.
            unistd::setpgid(unistd::getpid(), unistd::getpid())?;
            unistd::tcsetpgrp(pty, unistd::getpid())?;
            input.then(|| unistd::dup2_stdin(pty)).transpose()?;
            output.then(|| unistd::dup2_stdout(pty)).transpose()?;
            error.then(|| unistd::dup2_stderr(pty)).transpose()?;
        } else {
            unistd::setsid()?;
        }
        process::close_all_on_exec()?;
        // The supervisor is not dumpable, and a gate must be able to read the arguments of our first exec.
        prctl::set_dumpable(true)?;
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        // The keeper has reset the dispositions, and blocked everything.
        SigSet::empty().thread_set_mask()
    }
}
