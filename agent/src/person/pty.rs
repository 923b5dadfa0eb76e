//! Our side of the sandbox's pty.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::{Duration, Instant},
};

use nix::{
    fcntl::{FcntlArg, FdFlag, OFlag, fcntl},
    poll::PollFlags,
    pty::{self, OpenptyResult, Winsize},
    sys::{
        signal::{self, Signal},
        termios::{self, LocalFlags, Termios},
    },
    unistd,
};
use syshold_sys::terminal;

use super::{
    screen::{Placement, Tracker},
    tty::{self, Tty},
};
use crate::floor::Terminal;

/// Keys that may wait for a sandbox that does not read. Further ones stay in the user's terminal.
const MOST_WAITING_KEYS: usize = 1 << 20;
/// More than a pty can hold, and little enough that endless output does not keep a prompt or a key waiting.
const READS_PER_TURN: usize = 64;
/// How long a program is given to notice the narrower window that makes it draw again.
const REDRAW_TIME: Duration = Duration::from_millis(200);

pub struct Pty {
    master: OwnedFd,
    /// With a slave open the master never reports a hang-up, whatever the sandbox closes.
    _slave: OwnedFd,
    /// Gets a byte when the command stops. We keep a writer for the same reason.
    stops: (OwnedFd, OwnedFd),
    first_mode: LocalFlags,
    keys: Vec<u8>,
    screen: Tracker,
    /// The size that we set last. While it holds, the sandbox may set its own.
    size: Winsize,
    redraw_since: Option<Instant>,
}

impl Pty {
    /// A new pty with the size and the settings of the user's terminal.
    pub fn like(tty: &Tty) -> nix::Result<(Self, Terminal)> {
        // In the background we would copy the settings of the shell's line editor.
        let settings: Option<Termios> = tty.is_foreground().then(|| tty.settings()).transpose()?;
        let size: Winsize = tty.size()?;
        let OpenptyResult { master, slave } = pty::openpty(&size, settings.as_ref())?;
        for side in [&master, &slave] {
            fcntl(side, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        fcntl(&master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let stops: (OwnedFd, OwnedFd) = unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        let copy = |original: &OwnedFd| original.try_clone().map_err(|_| nix::Error::last());
        let terminal: Terminal = Terminal { pty: copy(&slave)?, replaces: tty::terminals(), stops: copy(&stops.1)? };
        let first_mode: LocalFlags = termios::tcgetattr(&master)?.local_flags;
        let (keys, screen): (Vec<u8>, Tracker) = Default::default();
        Ok((Self { master, _slave: slave, stops, first_mode, keys, screen, size, redraw_since: None }, terminal))
    }

    pub fn master(&self) -> BorrowedFd<'_> {
        self.master.as_fd()
    }

    pub fn copy_output(&mut self, tty: &Tty) {
        let mut buffer: [u8; 4096] = [0; 4096];
        for _ in 0..READS_PER_TURN {
            let Ok(count @ 1..) = unistd::read(&self.master, &mut buffer) else { return };
            self.screen.feed(&buffer[..count]);
            tty.write(&buffer[..count]);
        }
    }

    pub fn type_keys(&mut self, keys: &[u8]) {
        self.keys.extend_from_slice(keys);
        self.flush_keys();
    }

    pub fn flush_keys(&mut self) {
        if !self.keys.is_empty() {
            self.keys.drain(..unistd::write(&self.master, &self.keys).unwrap_or(0));
        }
    }

    pub fn has_room(&self) -> bool {
        self.keys.len() < MOST_WAITING_KEYS
    }

    pub fn waits_to_write(&self) -> PollFlags {
        if self.keys.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT }
    }

    fn mode(&self) -> LocalFlags {
        termios::tcgetattr(&self.master).map_or(self.first_mode, |settings| settings.local_flags)
    }

    /// Whether a program has set the pty up for itself, as an editor or a password prompt does.
    pub fn has_own_mode(&self) -> bool {
        self.mode() != self.first_mode
    }

    /// Where a prompt would do least harm to what the sandbox has drawn.
    pub fn placement(&self) -> Placement {
        match (self.screen.is_alternate, self.mode().contains(LocalFlags::ICANON)) {
            (true, _) => Placement::Over,
            (false, false) => Placement::Aside,
            (false, true) => Placement::Inline,
        }
    }

    /// Full-screen programs draw everything again for a new size, and many ignore a `SIGWINCH` that brings none.
    pub fn request_redraw(&mut self) {
        self.redraw_since = Some(Instant::now());
    }

    pub fn follow_size(&mut self, mut size: Winsize) {
        if self.redraw_since.is_some_and(|since| since.elapsed() < REDRAW_TIME) {
            size.ws_col = size.ws_col.saturating_sub(1);
        }
        if (size.ws_row, size.ws_col) != (self.size.ws_row, self.size.ws_col) {
            self.size = size;
            let _ = terminal::resize(self.master(), &size);
        }
    }

    /// Readable when the command has stopped.
    pub fn stops(&self) -> BorrowedFd<'_> {
        self.stops.0.as_fd()
    }

    pub fn acknowledge_stop(&self) {
        let _ = unistd::read(self.stops(), &mut [0; 64]);
    }

    /// Continues the pty's foreground processes.
    pub fn resume(&self) {
        // With no session left the group reads as 0, which would mean our own.
        if let Some(group) = unistd::tcgetpgrp(&self.master).ok().filter(|group| group.as_raw() > 1) {
            let _ = signal::killpg(group, Signal::SIGCONT);
        }
    }
}
