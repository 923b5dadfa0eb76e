//! Stands between the user's terminal and the sandbox's pty. While a prompt is up nothing passes either way, so the
//! sandbox can neither draw over the question nor see the answer.

use std::{
    io::{Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, poll},
    unistd,
};

use super::{
    Answer, Hold, HoldId,
    board::Board,
    line::{self, Editor, GAP, INTERRUPT},
    lines,
    pty::Pty,
    screen::{self, Placement},
    tty::Tty,
};
use crate::floor::Terminal;

/// How often we look for what no descriptor announces: a new window size, and being moved to the foreground.
const TICK_MILLIS: u8 = 100;
/// A command that stops this soon after a key was stopped by the user.
const SUSPEND_WINDOW: Duration = Duration::from_secs(5);

/// Dropping it shows the remaining output, restores the terminal and ends the thread.
pub struct Handle {
    bell: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl Handle {
    /// Has the relay look at the board and the queued lines now.
    pub fn wake(&self) {
        let _ = (&self.bell).write(&[0]);
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let _ = self.bell.shutdown(std::net::Shutdown::Write);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// `None` if stdio has no terminal.
pub fn start(board: Arc<Board>, prompts: bool, lines: Option<lines::Receiver>) -> Result<Option<(Handle, Terminal)>> {
    let Some(tty) = Tty::from_stdio()? else { return Ok(None) };
    let (pty, terminal): (Pty, Terminal) = Pty::like(&tty)?;
    let (bell, rung): (UnixStream, UnixStream) = UnixStream::pair()?;
    bell.set_nonblocking(true)?;
    let mut relay: Relay =
        Relay { tty, pty, board, prompts, lines, asking: None, asked_last: None, typed_last: None, unread_since: None };
    // Before the command starts, so that its first output is not translated twice.
    relay.claim_keyboard()?;
    let thread: JoinHandle<()> = thread::Builder::new().name("terminal".into()).spawn(move || relay.run(&rung))?;
    Ok(Some((Handle { bell, thread: Some(thread) }, terminal)))
}

struct Relay {
    tty: Tty,
    pty: Pty,
    board: Arc<Board>,
    prompts: bool,
    lines: Option<lines::Receiver>,
    asking: Option<Question>,
    asked_last: Option<Instant>,
    typed_last: Option<Instant>,
    /// Since when a line has been waiting on a terminal that we share.
    unread_since: Option<Instant>,
}

/// The prompt that is on the screen.
struct Question {
    id: HoldId,
    placement: Placement,
    editor: Editor,
    is_retry: bool,
}

impl Relay {
    /// If the user's terminal goes away, this ends early and closes the pty, which hangs up on the sandbox.
    fn run(mut self, bell: &UnixStream) {
        while let Ok(true) = self.poll_once(bell) {}
        self.end_question("the sandbox has ended");
        self.show_output();
    }

    /// Whether to go on.
    fn poll_once(&mut self, mut bell: &UnixStream) -> nix::Result<bool> {
        self.pty.follow_size(self.tty.size()?);
        self.claim_keyboard()?;
        self.follow_board()?;
        if self.asking.is_none() {
            self.show_output();
        }
        self.pty.flush_keys();

        let wanted = |is_wanted: bool| if is_wanted { PollFlags::POLLIN } else { PollFlags::empty() };
        let takes_keys: bool = self.tty.is_raw() && (self.asking.is_some() || self.pty.has_room());
        let mut sources: [PollFd<'_>; 4] = [
            PollFd::new(bell.as_fd(), PollFlags::POLLIN),
            PollFd::new(self.tty.input(), wanted(takes_keys)),
            PollFd::new(self.pty.stops(), wanted(self.asking.is_none())),
            PollFd::new(self.pty.master(), wanted(self.asking.is_none()) | self.pty.waits_to_write()),
        ];
        match poll(&mut sources, TICK_MILLIS) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno),
        }
        let [rung, typed, stopped, _] = sources.map(|source| source.any() == Some(true));
        if typed && self.tty.is_foreground() {
            self.read_keys()?;
        }
        if stopped {
            self.follow_stop()?;
        }
        Ok(!rung || bell.read(&mut [0; 256]).is_ok_and(|count| count > 0))
    }

    /// Alone on the terminal, we take the keyboard at once. In a pipeline a pager may want it, so we wait for a sign that
    /// the sandbox does: it changes its pty's mode, or a typed line is left unread.
    fn claim_keyboard(&mut self) -> nix::Result<()> {
        if !self.tty.is_foreground() {
            self.tty.leave_raw_mode();
        } else if !self.tty.is_raw() {
            self.unread_since = self.tty.has_unread_line().then(|| self.unread_since.unwrap_or_else(Instant::now));
            let is_unclaimed: bool = self.unread_since.is_some_and(|since| since.elapsed() > GAP);
            if !self.tty.is_shared || is_unclaimed || self.pty.has_own_mode() {
                self.tty.enter_raw_mode()?;
            }
        }
        Ok(())
    }

    fn show_output(&mut self) {
        self.pty.copy_output(&self.tty);
        if let Some(lines) = &self.lines {
            lines.write_queued(|line| self.tty.write(line.replace('\n', "\r\n").as_bytes()));
        }
    }

    fn read_keys(&mut self) -> nix::Result<()> {
        let mut buffer: [u8; 4096] = [0; 4096];
        let keys: &[u8] = match unistd::read(self.tty.input(), &mut buffer) {
            Ok(0) => return Err(Errno::EIO),
            Err(Errno::EAGAIN | Errno::EINTR) => return Ok(()),
            count => &buffer[..count?],
        };
        self.typed_last = Some(Instant::now());
        let is_between_prompts: bool = self.is_in_gap() && !self.board.holds().is_empty();
        if self.asking.is_none() && !is_between_prompts {
            self.pty.type_keys(keys);
        } else if keys.contains(&INTERRUPT) {
            self.end_question("denied");
            self.pty.type_keys(&[INTERRUPT]);
        } else {
            self.edit_answer(keys)?;
        }
        // A held process cannot run its handler, so the interrupt would wait for the answer.
        if keys.contains(&INTERRUPT) {
            self.board.deny_all();
        }
        Ok(())
    }

    /// When the user suspends the command, we suspend too, so that their shell comes back.
    fn follow_stop(&mut self) -> nix::Result<()> {
        self.pty.acknowledge_stop();
        if self.typed_last.is_some_and(|time| time.elapsed() < SUSPEND_WINDOW) {
            self.show_output();
            self.tty.suspend()?;
            self.claim_keyboard()?;
            self.pty.resume();
        }
        Ok(())
    }

    fn is_in_gap(&self) -> bool {
        self.asked_last.is_some_and(|time| time.elapsed() < GAP)
    }

    fn follow_board(&mut self) -> nix::Result<()> {
        if let Some(question) = &self.asking {
            if !self.board.holds().iter().any(|hold| hold.id == question.id) {
                self.end_question("no longer waiting");
            } else if !self.tty.is_raw() {
                self.end_question("still waiting");
            }
        } else if self.prompts && !self.is_in_gap() && self.tty.is_foreground() {
            let next: Option<(Hold, usize)> =
                self.board.holds().split_first().map(|(hold, rest)| (hold.clone(), rest.len()));
            if let Some((hold, others)) = next {
                self.ask(&hold, others)?;
            }
        }
        Ok(())
    }

    fn ask(&mut self, hold: &Hold, others: usize) -> nix::Result<()> {
        self.show_output();
        if !self.tty.is_raw() {
            self.tty.enter_raw_mode()?;
        }
        let placement: Placement = self.pty.placement();
        self.tty.write((placement.enter() + &screen::card(hold, others, &self.tty.size()?)).as_bytes());
        // What was typed before the question could be read is no answer to it.
        self.tty.discard_input();
        self.asking = Some(Question { id: hold.id, placement, editor: Editor::default(), is_retry: false });
        self.edit_answer(&[])
    }

    fn edit_answer(&mut self, keys: &[u8]) -> nix::Result<()> {
        let Some(question) = &mut self.asking else { return Ok(()) };
        for typed in keys.iter().filter_map(|&key| question.editor.feed(key)) {
            let is_kept = |answer: &Answer| self.board.commit(question.id, answer).is_ok();
            let Some(answer) = line::parse(&typed).filter(is_kept) else {
                question.is_retry = true;
                continue;
            };
            let (id, outcome): (HoldId, String) = (question.id, answer.to_string());
            let was_waiting: bool = self.board.answer(id, answer);
            self.end_question(if was_waiting { &outcome } else { "no longer waiting" });
            return Ok(());
        }
        self.tty.write(screen::answer_line(&question.editor.text(), question.is_retry, &self.tty.size()?).as_bytes());
        Ok(())
    }

    fn end_question(&mut self, outcome: &str) {
        let Some(question) = self.asking.take() else { return };
        self.tty.write(question.placement.leave(outcome).as_bytes());
        self.asked_last = Some(Instant::now());
        if question.placement == Placement::Over {
            self.pty.request_redraw();
        }
        if self.tty.is_shared {
            self.tty.leave_raw_mode();
        }
    }
}
