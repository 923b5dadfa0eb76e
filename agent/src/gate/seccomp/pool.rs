//! The gate's threads, as a leader and followers. The leader receives calls and answers them itself, which for a routine
//! call is far quicker than handing it on. Before it waits for anything it promotes a follower, so a call is plain
//! sequential code and a slow one stalls nobody.

use std::{
    collections::HashMap,
    os::fd::AsFd,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread::{self, Thread},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        pthread::{self, Pthread},
        signal::{SigSet, Signal},
    },
};
use syshold_sys::notify::{Listener, Notification};

use super::{caller::Caller, fs_context, lock, syscall::Stop};

/// Ends a thread's blocking call.
pub const INTERRUPT: Signal = Signal::SIGURG;
/// So many calls can wait at once. The next one fails with `EAGAIN`.
const THREAD_LIMIT: usize = 2048;
const SPARE_THREADS: usize = 4;
const TICK: Duration = Duration::from_millis(10);
const IDLE_TICK: Duration = Duration::from_millis(50);
/// How long the end of a sandbox waits for a thread that is stuck in a file system.
const PATIENCE: Duration = Duration::from_secs(5);
const NOBODY: u64 = 0;

/// What the threads are for.
pub trait Service: Send + Sync {
    fn answer(&self, pool: &Arc<Pool>, notification: Notification);

    /// Called now and then while calls come. Returns whether to go on calling it when they stop.
    fn tick(&self) -> bool;

    fn fail(&self, error: anyhow::Error);
}

pub struct Pool {
    listener: Listener,
    service: Arc<dyn Service>,
    threads: Mutex<Threads>,
    changed: Condvar,
    /// It changes only while `threads` is locked.
    leader: AtomicU64,
    /// The call that the leader is answering, if any.
    current: AtomicU64,
    stopped: AtomicBool,
    /// A call has come since the monitor last looked.
    active: AtomicBool,
    monitor: OnceLock<Thread>,
}

#[derive(Default)]
struct Threads {
    /// Those that have started.
    running: Vec<Pthread>,
    spawned: usize,
    spare: usize,
    blocked: HashMap<Pthread, Blocked>,
}

/// A thread in a call that may never return, such as the open of a FIFO.
struct Blocked {
    call: Notification,
    /// Its caller's process had a signal pending at the last look.
    was_signalled: bool,
    stop: Option<Stop>,
}

impl Pool {
    pub fn new(listener: Listener, service: Arc<dyn Service>) -> Self {
        let (threads, changed, leader, current, stopped, active, monitor) = Default::default();
        Self { listener, service, threads, changed, leader, current, stopped, active, monitor }
    }

    pub fn listener(&self) -> &Listener {
        &self.listener
    }

    fn is_leader(&self) -> bool {
        self.leader.load(SeqCst) == pthread::pthread_self()
    }

    /// Returns when no thread can act any more.
    pub fn stop(&self) {
        self.stopped.store(true, SeqCst);
        self.monitor.get().inspect(|monitor| monitor.unpark());
        let deadline: Instant = Instant::now() + PATIENCE;
        let mut threads: MutexGuard<'_, Threads> = lock(&self.threads);
        self.changed.notify_all();
        while threads.spawned > 0 && Instant::now() < deadline {
            // Again and again, since a signal that comes just before a blocking call does not end it.
            threads.running.iter().for_each(|&thread| _ = pthread::pthread_kill(thread, INTERRUPT));
            threads = self.changed.wait_timeout(threads, TICK).unwrap_or_else(|poisoned| poisoned.into_inner()).0;
        }
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    /// False if this thread is not needed any more.
    fn become_leader(&self) -> bool {
        let mut threads: MutexGuard<'_, Threads> = lock(&self.threads);
        if self.leader.load(SeqCst) != NOBODY && threads.spare >= SPARE_THREADS {
            return false;
        }
        threads.spare += 1;
        let is_taken = |_: &mut Threads| self.leader.load(SeqCst) != NOBODY && !self.is_stopped();
        threads = self.changed.wait_while(threads, is_taken).unwrap_or_else(|poisoned| poisoned.into_inner());
        threads.spare -= 1;
        self.leader.store(pthread::pthread_self(), SeqCst);
        !self.is_stopped()
    }

    /// Has another thread lead, if this one does.
    pub fn resign(self: &Arc<Self>) -> nix::Result<()> {
        self.replace_leader(pthread::pthread_self())
    }

    fn replace_leader(self: &Arc<Self>, leader: Pthread) -> nix::Result<()> {
        let mut threads: MutexGuard<'_, Threads> = lock(&self.threads);
        if self.leader.load(SeqCst) != leader {
            return Ok(());
        }
        if threads.spare == 0 {
            if threads.spawned == THREAD_LIMIT {
                return Err(Errno::EAGAIN);
            }
            // It inherits this thread's name, Landlock domain and lack of capabilities.
            let pool: Arc<Self> = Arc::clone(self);
            thread::Builder::new().spawn(move || pool.work()).map_err(|_| Errno::EAGAIN)?;
            threads.spawned += 1;
        }
        self.leader.store(NOBODY, SeqCst);
        self.current.store(0, SeqCst);
        self.changed.notify_one();
        Ok(())
    }

    fn work(self: Arc<Self>) {
        let this: Pthread = pthread::pthread_self();
        lock(&self.threads).running.push(this);
        if let Err(error) = self.serve() {
            self.service.fail(error);
        }
        let mut threads: MutexGuard<'_, Threads> = lock(&self.threads);
        threads.running.retain(|&thread| thread != this);
        threads.spawned -= 1;
        self.changed.notify_all();
    }

    fn serve(self: &Arc<Self>) -> Result<()> {
        fs_context::make_private();
        SigSet::from(INTERRUPT).thread_unblock()?;
        while !self.is_stopped() && (self.is_leader() || self.become_leader()) {
            let call: Notification = match self.listener.receive() {
                Ok(call) => call,
                Err(Errno::ENOENT) if self.is_deserted() => break,
                // A signal took the caller away before we had its call, or came for us.
                Err(Errno::ENOENT | Errno::EINTR) => continue,
                Err(errno) => return Err(errno).context("cannot receive a call from the sandbox"),
            };
            self.current.store(call.id, SeqCst);
            if !self.active.swap(true, SeqCst) {
                self.monitor.get().inspect(|monitor| monitor.unpark());
            }
            self.service.answer(self, call);
            let _ = self.current.compare_exchange(call.id, 0, SeqCst, SeqCst);
        }
        Ok(())
    }

    fn is_deserted(&self) -> bool {
        let mut listener: [PollFd<'_>; 1] = [PollFd::new(self.listener.as_fd(), PollFlags::empty())];
        poll(&mut listener, PollTimeout::ZERO).is_ok() && listener[0].revents() == Some(PollFlags::POLLHUP)
    }

    /// Makes a call that may block for ever. It ends early if the caller dies or has a signal to take.
    pub fn block<T>(&self, call: Notification, mut attempt: impl FnMut() -> nix::Result<T>) -> Result<T, Stop> {
        let this: Pthread = pthread::pthread_self();
        lock(&self.threads).blocked.insert(this, Blocked { call, was_signalled: false, stop: None });
        let result: Result<T, Stop> = loop {
            match attempt() {
                Err(Errno::EINTR) if self.is_stopped() => break Err(Errno::EINTR.into()),
                Err(Errno::EINTR) => match lock(&self.threads).blocked.get(&this).and_then(|blocked| blocked.stop) {
                    Some(stop) => break Err(stop),
                    None => continue,
                },
                result => break result.map_err(Stop::from),
            }
        };
        lock(&self.threads).blocked.remove(&this);
        result
    }

    /// Returns once no thread is blocked for a caller that has died. The monitor would see to that too, but later.
    pub fn end_deserted_calls(&self) {
        let deadline = Instant::now() + IDLE_TICK;
        let is_deserted = |blocked: &Blocked| !self.listener.is_waiting(blocked.call.id);
        while lock(&self.threads).blocked.values().any(is_deserted) && Instant::now() < deadline {
            self.interrupt_blocked();
            thread::yield_now();
        }
    }

    /// The life of the gate's first thread, which starts the others and sees to what only time reveals.
    pub fn monitor(self: &Arc<Self>) {
        self.monitor.get_or_init(thread::current);
        if let Err(errno) = self.replace_leader(NOBODY) {
            return self.service.fail(anyhow::Error::new(errno).context("cannot start the gate's thread"));
        }
        let mut previous: u64 = 0;
        while !self.is_stopped() {
            // A call that was not expected to be slow: a network file system, a huge file.
            let current: u64 = self.current.load(SeqCst);
            if current != 0 && current == previous {
                let _ = self.replace_leader(self.leader.load(SeqCst));
            }
            previous = current;
            let has_chores: bool = self.service.tick();
            let has_blocked: bool = self.interrupt_blocked();
            if self.active.swap(false, SeqCst) || self.current.load(SeqCst) != 0 {
                self.active.store(true, SeqCst);
                thread::sleep(TICK);
                self.active.store(self.current.load(SeqCst) != 0, SeqCst);
            } else if has_chores || has_blocked || self.leader.load(SeqCst) == NOBODY {
                thread::park_timeout(IDLE_TICK);
            } else {
                thread::park();
            }
        }
    }

    /// Returns whether any thread is blocked, or may be about to be.
    fn interrupt_blocked(&self) -> bool {
        let mut threads: MutexGuard<'_, Threads> = lock(&self.threads);
        for (&thread, blocked) in &mut threads.blocked {
            let is_gone: bool = !self.listener.is_waiting(blocked.call.id);
            blocked.stop =
                if is_gone { Some(Errno::EINTR.into()) } else { blocked.stop.or_else(|| blocked.signalled()) };
            if blocked.stop.is_some() {
                let _ = pthread::pthread_kill(thread, INTERRUPT);
            }
        }
        threads.spawned > threads.spare + 1
    }
}

impl Blocked {
    /// How the call must end so that its caller can take a signal, if it has one.
    fn signalled(&mut self) -> Option<Stop> {
        let status = Caller(self.call.tid).status().ok()?;
        let (own, shared): (u64, u64) = status.pending().ok()?;
        // A signal for the process goes to its first thread by choice. Another thread may not have been chosen, and the
        // kernel restarts a call only for one that was.
        let is_stuck: bool = std::mem::replace(&mut self.was_signalled, shared != 0) && shared != 0;
        if own != 0 || is_stuck && status.pid() == Ok(self.call.tid) {
            return Some(Stop::Signalled);
        }
        is_stuck.then_some(Errno::EINTR.into())
    }
}
