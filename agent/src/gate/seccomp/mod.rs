//! The gate that needs no root: seccomp user notification.
//!
//! A trapped call waits in the kernel while a thread of the supervisor's process copies its arguments, opens the objects
//! that they name, gets a verdict if the call is not routine, and makes the call itself on those very objects. These
//! threads have no capability and are under the sandbox's Landlock rules.
//!
//! | Module | Job |
//! |---|---|
//! | `traps` | which calls are trapped, and what answers each |
//! | `pool`, `leaders` | the threads; how many of them receive calls |
//! | `syscall`, `affinity` | one call from receipt to return; the CPU that it runs on |
//! | `requests` | the calls that wait for the supervisor |
//! | `caller`, `resolve`, `node` | the caller's memory and descriptors; its paths; the files that they lead to |
//! | `ledger`, `writers` | marks and places; the files that are open for writing |
//! | `rings` | what may be read at all, and the copies that are handed over |
//! | `broker`, `fs_context` | what takes the place of `pidfd_getfd` and `unshare` in a container |
//! | `images` | the programs that are running |
//! | the rest | one kind of call each |

mod address;
mod affinity;
mod appends;
mod attributes;
mod broker;
mod caller;
mod devices;
mod exec;
mod fs_context;
mod images;
mod leaders;
mod ledger;
mod load;
mod message;
mod names;
mod node;
mod open;
mod peers;
mod pool;
mod requests;
mod resolve;
mod rings;
mod signals;
mod sockets;
mod syscall;
#[cfg(test)]
mod tests;
mod transfer;
mod traps;
mod writers;

use std::{
    fs,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, Mutex, atomic::AtomicBool, mpsc},
    thread,
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::{signal::SigSet, utsname},
    unistd::Pid,
};
use syshold_sys::notify::{self, Listener, Notification};

pub(super) use self::caller::Caller;
use self::{
    ledger::Ledger,
    node::Node,
    pool::{Pool, Service},
    requests::Requests,
    rings::Rings,
    syscall::{Return, Syscall},
    traps::Handlers,
};
use super::{Gate, Sink, Started, Tracker, copy_descriptor, loopback};
pub use crate::released::start_seccomp as start;
use crate::{
    call::{Actor, CallId, Event, Names, Verdict, Watch},
    floor::{self, DelegatedCgroup, GATE_THREAD, Killer, Launch, Paused},
    sync::lock,
};

/// For the start-up line and `doctor`.
pub const WEAKER_POINTS: &[&str] = &["rules on exec are advisory", "a signal can interrupt a trapped call"];

/// Whether this gate can run here. The error says what is missing.
pub fn probe() -> Result<()> {
    floor::landlock_abi()?;
    ensure!(
        notify::has_killable_waits(),
        "the seccomp back end needs Linux 5.19 or later, built with CONFIG_SECCOMP_FILTER"
    );
    let sample = 0_u8;
    Caller(Pid::this()).value::<u8>((&raw const sample).addr() as u64).map(drop).context(
        "the seccomp back end needs `process_vm_readv`; in a container, allow it in the seccomp profile, as the \
         default profiles of Docker, containerd and Podman do",
    )
}

/// Starts the command. Its first exec is already a call that the gate sees. `agents` are the programs whose commands
/// begin steps, besides the first.
pub(crate) fn launch(launch: Launch, watch: &Watch, agents: &Names, sink: Sink) -> Result<Started> {
    probe()?;
    notify::interrupt_on(pool::INTERRUPT)?;
    let cgroup: Option<DelegatedCgroup> = DelegatedCgroup::create(&launch.limits)?;
    let (report, reported) = mpsc::sync_channel(1);
    let (watch, agents) = (watch.clone(), agents.clone());
    let monitor = move || match Dispatcher::launch(launch, watch, agents, sink) {
        Ok((dispatcher, pool, paused)) => {
            let _ = report.send(Ok((dispatcher, Arc::clone(&pool), paused)));
            pool.monitor();
        }
        Err(error) => _ = report.send(Err(error)),
    };
    thread::Builder::new().name(GATE_THREAD.into()).spawn(monitor).context("cannot start the gate's thread")?;
    let (dispatcher, pool, paused) = reported.recv().context("the gate's thread died")??;
    let gate: Seccomp = Seccomp { dispatcher, pool, killer: paused.killer(), cgroup };
    if let Some(cgroup) = &gate.cgroup {
        cgroup.add(paused.pid())?;
    }
    Ok(Started { tracker: gate.dispatcher.clone(), gate: Box::new(gate), command: paused.release()? })
}

/// Takes each trapped call to its handler.
struct Dispatcher {
    handlers: Handlers,
    requests: Requests,
    ledger: Mutex<Ledger>,
    shares_descriptors: AtomicBool,
    sink: Sink,
    drops_quick_replies: bool,
}

impl Dispatcher {
    /// Confines this thread and forks the sandbox from it. The sandbox's Landlock domain is then nested in the gate's, so
    /// the gate can look into the sandbox and not the other way round.
    fn launch(launch: Launch, watch: Watch, agents: Names, sink: Sink) -> Result<(Arc<Self>, Arc<Pool>, Paused)> {
        SigSet::all().thread_block()?;
        let rings = Rings::new(Arc::clone(&launch.floor))?;
        launch.floor.confine_thread()?;
        let terminal: Option<Node> =
            launch.terminal.as_ref().map(|terminal| Node::behind(&terminal.pty)).transpose()?;
        let traps = traps::compile(floor::landlock_abi()?);
        let mut paused =
            if launch.floor.is_watched() { launch.spawn_naming(&traps) } else { launch.spawn(Some(&traps)) }?;
        let listener = Listener::new(paused.take_listener().context("the launch made no seccomp listener")?);
        #[expect(clippy::disallowed_methods, reason = "a race cannot be probed for")]
        let kernel = utsname::uname()?;
        let dispatcher = Arc::new(Self {
            ledger: Mutex::new(Ledger::new(watch.create.clone())),
            handlers: Handlers::new(
                watch,
                agents,
                &sink,
                launch.floor,
                rings,
                terminal,
                paused.keeper_pid().cast_signed(),
            )?,
            shares_descriptors: AtomicBool::new(false),
            requests: Requests::new(Arc::clone(&sink)),
            sink,
            drops_quick_replies: drops_quick_replies(&kernel.release().to_string_lossy()),
        });
        Ok((Arc::clone(&dispatcher), Arc::new(Pool::new(listener, dispatcher)), paused))
    }
}

impl Service for Dispatcher {
    fn answer(&self, pool: &Arc<Pool>, notification: Notification) {
        let mut syscall = Syscall::new(notification, pool, &self.requests, &self.ledger, &self.shares_descriptors);
        let outcome = syscall.attempt(|syscall| self.handlers.handle(syscall, &notification));
        if self.drops_quick_replies && matches!(outcome, Ok(Return::Value(_))) {
            pool.listener().rouse(notification.id);
        }
        let _ = syscall.finish(outcome);
    }

    fn tick(&self) -> bool {
        self.ledger.try_lock().ok().is_none_or(|mut ledger| ledger.stamp_closed_files())
    }

    fn fail(&self, error: anyhow::Error) {
        (self.sink)(Event::Failed(error));
    }
}

impl Tracker for Dispatcher {
    fn is_own(&self, file: BorrowedFd<'_>) -> bool {
        Node::behind(&file).is_ok_and(|file| lock(&self.ledger).is_own(&file))
    }

    fn is_undisturbed(&self, file: BorrowedFd<'_>) -> bool {
        Node::behind(&file).is_ok_and(|file| lock(&self.ledger).is_undisturbed(&file))
    }

    fn begin_step(&self) {
        lock(&self.ledger).begin_step();
    }

    fn forget(&self) {
        lock(&self.ledger).forget();
    }

    fn sees_listens(&self) -> bool {
        false
    }

    fn pin_to_loopback(&self, caller: Actor, socket: u64) -> bool {
        match self.handlers.broker() {
            Some(broker) => broker.stream(socket).is_some_and(|socket| loopback::pin(socket.file.as_fd())),
            None => loopback::copy_socket(caller, socket, copy_descriptor)
                .is_some_and(|socket| loopback::pin(socket.as_fd())),
        }
    }
}

/// On older kernels, a caller that a signal woke just before its call was received throws away a reply that comes before
/// it has run again, and makes the call a second time.
fn drops_quick_replies(release: &str) -> bool {
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    version < vec![6, 18]
}

struct Seccomp {
    dispatcher: Arc<Dispatcher>,
    pool: Arc<Pool>,
    killer: Killer,
    cgroup: Option<DelegatedCgroup>,
}

impl Gate for Seccomp {
    fn answer(&mut self, call: CallId, verdict: Verdict) {
        self.dispatcher.requests.answer(call, verdict);
    }

    /// A caller already sleeps, with no deadline.
    fn park(&mut self, _: CallId) {}

    fn is_waiting(&self, call: CallId) -> bool {
        self.dispatcher.requests.notification(call).is_some_and(|id| self.pool.listener().is_waiting(id))
    }

    fn is_own(&self, file: BorrowedFd<'_>) -> bool {
        self.dispatcher.is_own(file)
    }

    fn kill(&mut self) {
        self.killer.kill_all();
        self.dispatcher.requests.fail_all();
        self.pool.stop();
        self.dispatcher.handlers.broker().inspect(|broker| broker.stop());
    }

    fn copy_stderr(&self, pid: u32) -> Option<OwnedFd> {
        match self.dispatcher.handlers.broker() {
            Some(broker) => broker.copy_stderr(Caller(Pid::from_raw(pid.cast_signed()))),
            None => copy_descriptor(pid, libc::STDERR_FILENO),
        }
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
