//! The leader of the sandbox's session, when it has a terminal. Nothing here may allocate.
//!
//! The kernel ignores Ctrl-Z for a process group that has no parent elsewhere in its session. The keeper must stay out
//! of that session, so this small process stands where a shell would: `keeper -> leader -> command`.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::{
    errno::Errno,
    fcntl::OFlag,
    sys::{
        prctl,
        signal::Signal,
        wait::{Id, WaitPidFlag, WaitStatus, waitid},
    },
    unistd::{self, Pid},
};

use super::{
    command::{Command, Step, Terminal},
    raw,
};
use crate::terminal;

/// Forks the leader, which forks the command, and gives the command's pid.
pub(super) fn start(command: &Command<'_>, terminal: &Terminal) -> nix::Result<Pid> {
    let (reader, writer): (OwnedFd, OwnedFd) = unistd::pipe2(OFlag::O_CLOEXEC)?;
    // SAFETY: the command makes only system calls until its exec.
    let start_command = |()| unsafe { raw::fork(|| command.run()) };
    let leader = || match open_session(terminal).and_then(start_command) {
        Ok(pid) => {
            let _ = unistd::write(&writer, &pid.as_raw().to_ne_bytes());
            // SAFETY: from here on the leader uses no other, and it exits without dropping anything.
            let _ = unsafe { raw::close_all_but([terminal.stops.as_raw_fd()]) };
            report_stops(pid, terminal);
        }
        Err(errno) => Step::Session.failed()(errno).send(command.channel),
    };
    // SAFETY: the leader makes only system calls.
    unsafe { raw::fork(leader) }?;
    drop(writer);
    let mut pid: [u8; 4] = [0; 4];
    match unistd::read(&reader, &mut pid)? {
        0 => Err(Errno::ECHILD),
        _ => Ok(Pid::from_raw(i32::from_ne_bytes(pid))),
    }
}

fn open_session(terminal: &Terminal) -> nix::Result<()> {
    prctl::set_name(c"syshold-leader")?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    unistd::setsid()?;
    terminal::control(terminal.pty.as_fd())
}

/// Returns when the command has ended. It is left unreaped, and so passes to the keeper with its status.
fn report_stops(command: Pid, terminal: &Terminal) {
    let next_change = || waitid(Id::Pid(command), WaitPidFlag::WEXITED | WaitPidFlag::WSTOPPED | WaitPidFlag::WNOWAIT);
    while let Ok(WaitStatus::Stopped(..)) = next_change() {
        // A stop that is already over was the eBPF gate restarting a call.
        if let Ok(WaitStatus::Stopped(..)) = waitid(Id::Pid(command), WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG) {
            let _ = unistd::write(&terminal.stops, &[0]);
        }
    }
}
