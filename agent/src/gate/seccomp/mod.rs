//! The gate that needs no root: seccomp user notification.
//!
//! A trapped call waits in the kernel while a thread of the supervisor's process copies its arguments, opens the objects
//! that they name, gets a verdict if the call is not routine, and makes the call itself on those very objects. These
//! threads have no capability and are under the sandbox's Landlock rules.
//!
//! | Module | Job |
//! |---|---|
//! | `traps` | which calls are trapped, and what answers each |
//! | `crew`, `turn`, `affinity` | the threads; one call from receipt to reply; the CPU that it runs on |
//! | `caller`, `resolve`, `node` | the caller's memory and descriptors; its paths; the files that they lead to |
//! | `ledger` | marks and places: what is routine |
//! | the rest | one kind of call each |

mod address;
mod affinity;
mod attributes;
mod caller;
mod crew;
mod devices;
mod exec;
mod ledger;
mod load;
mod message;
mod names;
mod node;
mod open;
mod peers;
mod resolve;
mod signals;
mod sockets;
#[cfg(test)]
mod tests;
mod transfer;
mod traps;
mod turn;

use std::{
    collections::HashMap,
    fs, io,
    os::fd::{AsRawFd, BorrowedFd},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::AtomicU64,
        mpsc::{self, SyncSender},
    },
    thread,
};

use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    sched::{self, CloneFlags},
    sys::{signal::SigSet, utsname},
    unistd,
};
use syshold_sys::{
    notify::{self, Listener},
    process,
};

use super::{CallId, Gate, Sink, Verdict, Watch};
use crate::floor::{self, DelegatedCgroup, Floor, GATE_THREAD, Killer, Launch, Paused, Running};
use {crew::Crew, devices::Terminals, exec::Images, ledger::Ledger, node::Node, peers::Peers};

/// For the start-up line and `doctor`.
pub const WEAKER_POINTS: &[&str] = &["rules on exec are advisory", "a signal can interrupt a trapped call"];

/// Whether this gate can run here. The error says what is missing.
pub fn probe() -> Result<()> {
    ensure!(
        notify::has_killable_waits(),
        "the seccomp back end needs Linux 5.19 or later, built with CONFIG_SECCOMP_FILTER"
    );
    floor::landlock_abi()?;
    let refused =
        |call: &str| format!("the seccomp back end needs `{call}`; in a container, allow it in the seccomp profile");
    match process::copy_descriptor(unistd::getpid(), io::stderr().as_raw_fd()) {
        Ok(_) | Err(Errno::EBADF) => {}
        Err(errno) => return Err(errno).context(refused("pidfd_getfd")),
    }
    sched::unshare(CloneFlags::empty()).with_context(|| refused("unshare"))
}

/// Starts the command. Its first exec is already a call that the gate sees.
pub fn start(launch: Launch, watch: &Watch, sink: Sink) -> Result<(Box<dyn Gate>, Running)> {
    probe()?;
    notify::interrupt_on(crew::INTERRUPT)?;
    let cgroup: Option<DelegatedCgroup> = DelegatedCgroup::create(&launch.limits)?;
    let (report, reported) = mpsc::sync_channel::<Result<(Arc<Shared>, Paused)>>(1);
    let watch: Watch = watch.clone();
    let overseer = move || match Shared::launch(launch, watch, sink) {
        Ok((shared, paused)) => {
            let _ = report.send(Ok((Arc::clone(&shared), paused)));
            shared.oversee();
        }
        Err(error) => _ = report.send(Err(error)),
    };
    thread::Builder::new().name(GATE_THREAD.into()).spawn(overseer).context("cannot start the gate's thread")?;
    let (shared, paused): (Arc<Shared>, Paused) = reported.recv().context("the gate's thread died")??;
    let gate: Seccomp = Seccomp { shared, killer: paused.killer(), cgroup };
    if let Some(cgroup) = &gate.cgroup {
        cgroup.add(paused.pid())?;
    }
    Ok((Box::new(gate), paused.release()?))
}

/// What the gate's threads have in common.
struct Shared {
    listener: Listener,
    watch: Watch,
    sink: Sink,
    floor: Arc<Floor>,
    /// Every process of the sandbox descends from this one.
    keeper: i32,
    is_root: bool,
    drops_quick_replies: bool,
    crew: Crew,
    next_call: AtomicU64,
    questions: Mutex<HashMap<CallId, Question>>,
    ledger: Mutex<Ledger>,
    images: Mutex<Images>,
    /// Each load that has passed and is still in the sink has a clone.
    passing: Arc<()>,
    peers: Mutex<Peers>,
    terminals: Mutex<Terminals>,
}

/// A call that waits for the supervisor.
struct Question {
    notification: u64,
    answer: SyncSender<Verdict>,
}

impl Shared {
    /// Confines this thread and forks the sandbox from it. The sandbox's Landlock domain is then nested in the gate's, so
    /// the gate can look into the sandbox and not the other way round.
    fn launch(launch: Launch, watch: Watch, sink: Sink) -> Result<(Arc<Self>, Paused)> {
        SigSet::all().thread_block()?;
        launch.floor.confine_thread()?;
        let terminal: Option<Node> =
            launch.terminal.as_ref().map(|terminal| Node::behind(&terminal.pty)).transpose()?;
        let mut paused: Paused = launch.spawn(Some(&traps::compile(floor::landlock_abi()?)))?;
        let shared: Self = Self {
            listener: Listener::new(paused.take_listener().context("the launch made no seccomp listener")?),
            watch,
            sink,
            floor: launch.floor,
            keeper: paused.keeper_pid().cast_signed(),
            is_root: unistd::geteuid().is_root(),
            drops_quick_replies: drops_quick_replies(&utsname::uname()?.release().to_string_lossy()),
            crew: Crew::default(),
            next_call: AtomicU64::new(1),
            questions: Mutex::default(),
            ledger: Mutex::default(),
            images: Mutex::default(),
            passing: Arc::default(),
            peers: Mutex::default(),
            terminals: Mutex::new(Terminals(terminal.into_iter().collect())),
        };
        Ok((Arc::new(shared), paused))
    }
}

/// On older kernels, a caller that a signal woke just before its call was received throws away a reply that comes before
/// it has run again, and makes the call a second time. A race cannot be probed for, so this goes by the version.
fn drops_quick_replies(release: &str) -> bool {
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    version < vec![6, 18]
}

/// Nothing that these locks guard is left half-changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Seccomp {
    shared: Arc<Shared>,
    killer: Killer,
    cgroup: Option<DelegatedCgroup>,
}

impl Gate for Seccomp {
    fn answer(&mut self, call: CallId, verdict: Verdict) {
        let question: Option<Question> = lock(&self.shared.questions).remove(&call);
        question.inspect(|question| _ = question.answer.send(verdict));
    }

    /// A caller already sleeps, with no deadline.
    fn park(&mut self, _: CallId) {}

    fn is_waiting(&self, call: CallId) -> bool {
        lock(&self.shared.questions)
            .get(&call)
            .is_some_and(|question| self.shared.listener.is_waiting(question.notification))
    }

    fn is_own(&self, file: BorrowedFd<'_>) -> bool {
        Node::behind(&file).is_ok_and(|file| lock(&self.shared.ledger).is_own(&file))
    }

    fn kill(&mut self) {
        self.killer.kill_all();
        lock(&self.shared.questions).clear();
        self.shared.crew.dismiss();
    }

    fn ran_out_of_memory(&self) -> bool {
        let events: Option<String> =
            self.cgroup.as_ref().and_then(|cgroup| fs::read_to_string(cgroup.path().join("memory.events")).ok());
        events.is_some_and(|events| {
            events.lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
        })
    }
}

impl Drop for Seccomp {
    fn drop(&mut self) {
        self.kill();
    }
}
