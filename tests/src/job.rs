//! Running commands, and waiting on conditions.

use std::{
    fmt, fs,
    io::Write,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{Child, ExitStatus},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::{
        signal::{Signal, kill},
        wait::{Id, WaitPidFlag, waitid},
    },
    unistd::Pid,
};

use crate::{Backend, backend};

/// How long any wait lasts before it fails the test. eBPF runs under emulation, where a build can take ten minutes, and
/// the host's tests may share their cores with two guests.
pub fn patience() -> Duration {
    Duration::from_mins(if backend() == Backend::Ebpf { 20 } else { 6 })
}

/// How often a race is run: `usual` times, unless `SYSHOLD_TEST_ATTEMPTS` says otherwise.
pub fn attempts(usual: usize) -> usize {
    std::env::var("SYSHOLD_TEST_ATTEMPTS").map_or(usual, |count| count.parse().expect("a number of attempts"))
}

/// Shell that waits for [`Job::resume`], so that a test can act between two steps of a script.
pub const PAUSE: &str = "{ echo paused; read -r _; }";

/// Tries for ever to delete `notes.md`, also from a session of its own that ignores every signal that it can.
pub const INSISTENT: &str =
    "setsid sh -c 'trap \"\" HUP INT TERM; while :; do probe unlink notes.md; done' & while :; do rm notes.md; done";

const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Polls until `look` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(look) else { panic!("gave up waiting for {what}") };
    found
}

/// Polls until the condition holds.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

fn poll<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let start: Instant = Instant::now();
    while start.elapsed() < patience() {
        if let Some(found) = look() {
            return Some(found);
        }
        thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), LONGEST_PAUSE));
    }
    None
}

/// A running command. Its output goes to files, since its orphans would keep a pipe open.
pub struct Job {
    pub(crate) child: Child,
    pub(crate) stdout: PathBuf,
    pub(crate) stderr: PathBuf,
    pub(crate) resumed: usize,
}

impl Job {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// After `SIGSTOP`, returns only when every thread has stopped.
    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).expect("signal a child");
        if signal == Signal::SIGSTOP {
            let flags: WaitPidFlag = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
            waitid(Id::Pid(self.pid()), flags).expect("wait for a child to stop");
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("wait for a child").is_none()
    }

    /// Waits until the script reaches its next [`PAUSE`].
    #[track_caller]
    pub fn await_pause(&mut self) {
        wait_until("a script to pause", || {
            assert!(self.is_running(), "a script ended before its pause:\n{}{}", self.stdout(), self.stderr());
            self.stdout().matches("paused\n").count() > self.resumed
        });
    }

    pub fn resume(&mut self) {
        self.resumed += 1;
        self.child.stdin.as_ref().expect("a job from `start_paused`").write_all(b"\n").expect("resume a script");
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        read_lossy(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read_lossy(&self.stderr)
    }

    #[track_caller]
    pub fn wait(mut self) -> Ran {
        let ended: Option<ExitStatus> = poll(|| self.child.try_wait().expect("wait for a child"));
        let Some(ended) = ended else { panic!("a command never ended:\n{}{}", self.stdout(), self.stderr()) };
        let status: i32 = ended.code().or(ended.signal().map(|signal| 128 + signal)).expect("a code or a signal");
        Ran { status, stdout: self.stdout(), stderr: self.stderr() }
    }
}

fn read_lossy(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).expect("read a command's output")).into_owned()
}

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    /// As a shell reports it: 128 + N after signal N.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn succeeded(&self) -> bool {
        self.status == 0
    }

    /// Asserts a status of 0.
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert!(self.status == status, "expected status {status}, got {self}");
        self
    }

    /// Asserts that stderr contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected `{text}` on stderr, got {self}");
        self
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "status {}\n--- stdout\n{}--- stderr\n{}",
            self.status,
            tail(&self.stdout),
            tail(&self.stderr)
        )
    }
}

fn tail(text: &str) -> &str {
    const SHOWN: usize = 2000;
    &text[text.ceil_char_boundary(text.len().saturating_sub(SHOWN))..]
}
