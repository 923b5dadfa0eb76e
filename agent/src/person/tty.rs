//! The user's terminal: the one behind our stdio, where the prompt appears.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    os::fd::{AsFd, BorrowedFd},
};

use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    pty::Winsize,
    sys::{
        signal::{self, SigSet, Signal},
        stat::{self, SFlag},
        termios::{self, FlushArg, LocalFlags, SetArg, Termios},
    },
    unistd,
};
use syshold_sys::terminal;

/// Whether a prompt has a terminal to appear on.
pub fn has_terminal() -> bool {
    terminals().contains(&true)
}

/// Which of stdin, stdout and stderr are terminals.
pub fn terminals() -> [bool; 3] {
    [io::stdin().is_terminal(), io::stdout().is_terminal(), io::stderr().is_terminal()]
}

/// Gives the terminal back as it was when dropped.
pub struct Tty {
    input: File,
    output: File,
    /// We are part of a pipeline, whose other programs may use the terminal too.
    pub is_shared: bool,
    /// The settings to restore, while we have it in raw mode.
    cooked: Option<Termios>,
}

impl Tty {
    pub fn from_stdio() -> io::Result<Option<Self>> {
        let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
        let streams: [BorrowedFd<'_>; 3] = [stdout.as_fd(), stderr.as_fd(), stdin.as_fd()];
        let terminals = || streams.into_iter().filter(IsTerminal::is_terminal);
        let (Some(first), Some(last)) = (terminals().next(), terminals().next_back()) else { return Ok(None) };
        let output: BorrowedFd<'_> = terminals().find(|&stream| mode(stream) != OFlag::O_RDONLY).unwrap_or(first);
        let input: BorrowedFd<'_> = terminals().rfind(|&stream| mode(stream) != OFlag::O_WRONLY).unwrap_or(last);
        Ok(Some(Self {
            input: input.try_clone_to_owned()?.into(),
            output: output.try_clone_to_owned()?.into(),
            is_shared: streams.into_iter().any(is_pipe),
            cooked: None,
        }))
    }

    pub fn input(&self) -> BorrowedFd<'_> {
        self.input.as_fd()
    }

    pub fn settings(&self) -> nix::Result<Termios> {
        termios::tcgetattr(&self.input)
    }

    pub fn size(&self) -> nix::Result<Winsize> {
        terminal::size(self.output.as_fd())
    }

    /// Whether we may read and set it without being stopped. Job control applies only to a controlling terminal.
    pub fn is_foreground(&self) -> bool {
        unistd::tcgetpgrp(&self.input).ok().is_none_or(|group| group == unistd::getpgrp())
    }

    pub fn is_raw(&self) -> bool {
        self.cooked.is_some()
    }

    pub fn has_input(&self) -> bool {
        poll(&mut [PollFd::new(self.input(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    }

    /// Whether a whole line waits, with no pager or editor having set the terminal up for itself.
    pub fn has_unread_line(&self) -> bool {
        self.has_input() && self.settings().is_ok_and(|settings| settings.local_flags.contains(LocalFlags::ICANON))
    }

    pub fn discard_input(&self) {
        let _ = termios::tcflush(&self.input, FlushArg::TCIFLUSH);
    }

    /// Passes every key on as it is typed. The sandbox's pty does the echoing, the editing and the signals.
    pub fn enter_raw_mode(&mut self) -> nix::Result<()> {
        let cooked: Termios = self.settings()?;
        let mut raw: Termios = cooked.clone();
        termios::cfmakeraw(&mut raw);
        if self.is_shared {
            // The pipeline's other programs still end their lines with a bare newline.
            raw.output_flags = cooked.output_flags;
        }
        termios::tcsetattr(&self.input, SetArg::TCSANOW, &raw)?;
        self.cooked = Some(cooked);
        Ok(())
    }

    /// In the background the settings are the shell's by now, and are left alone.
    pub fn leave_raw_mode(&mut self) {
        if let Some(cooked) = self.cooked.take().filter(|_| self.is_foreground()) {
            let _ = termios::tcsetattr(&self.input, SetArg::TCSANOW, &cooked);
        }
    }

    /// Does to our job what Ctrl-Z would have done outside raw mode, and returns when it is continued.
    pub fn suspend(&mut self) -> nix::Result<()> {
        self.leave_raw_mode();
        // The group's signal may go to another thread and stop this one late. So this one has its own waiting, which
        // the `SIGCONT` discards if the other came first.
        let stop: SigSet = Signal::SIGTSTP.into();
        stop.thread_block()?;
        signal::raise(Signal::SIGTSTP)?;
        signal::killpg(unistd::getpgrp(), Signal::SIGTSTP)?;
        stop.thread_unblock()
    }

    /// Output is lost only if the terminal has gone, which the next read shows.
    pub fn write(&self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match (&self.output).write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                // The open file is shared, and another program may have made it non-blocking.
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                    let _ = poll(&mut [PollFd::new(self.output.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
                }
                Err(_) => return,
            }
        }
    }
}

impl Drop for Tty {
    fn drop(&mut self) {
        self.leave_raw_mode();
    }
}

fn mode(stream: BorrowedFd<'_>) -> OFlag {
    OFlag::from_bits_retain(fcntl(stream, FcntlArg::F_GETFL).unwrap_or_default()) & OFlag::O_ACCMODE
}

fn is_pipe(stream: BorrowedFd<'_>) -> bool {
    let kind = |status: stat::FileStat| SFlag::from_bits_retain(status.st_mode) & SFlag::S_IFMT;
    stat::fstat(stream).map(kind).is_ok_and(|kind| kind == SFlag::S_IFIFO || kind == SFlag::S_IFSOCK)
}
