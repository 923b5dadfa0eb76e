//! The gate's threads, as leaders and followers. A leader receives calls and answers them itself, which for a routine
//! call is far quicker than handing it on. Before it waits for anything it promotes a follower, so a call is plain
//! sequential code and a slow one stalls nobody.

use std::{
    cell::LazyCell,
    collections::HashMap,
    mem,
    os::fd::AsFd,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, OnceLock,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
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

use super::{
    caller::Caller,
    fs_context,
    leaders::{self, Demand},
    lock,
    syscall::Stop,
};

/// Ends a thread's blocking call.
pub const INTERRUPT: Signal = Signal::SIGURG;
/// So many calls can wait at once. The next one fails with `EAGAIN`.
const THREAD_LIMIT: usize = 2048;
const SPARE_THREADS: usize = 4;
const TICK: Duration = Duration::from_millis(10);
const IDLE_TICK: Duration = Duration::from_millis(50);
/// How long to wait for an interrupted thread, which may be stuck in a file system.
const PATIENCE: Duration = Duration::from_secs(5);

thread_local! {
    static STATE: Arc<ThreadState> = Arc::default();
}

/// One thread's part in receiving calls.
#[derive(Default)]
struct ThreadState {
    /// It changes only while [`Threads`] is locked.
    leads: AtomicBool,
    /// The call that it is answering, if any.
    current: AtomicU64,
    /// That call, when the monitor last looked.
    seen: AtomicU64,
}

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
    demand: Demand,
    /// How many leaders there are beyond those that are wanted.
    surplus: AtomicUsize,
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
    /// Those that wait to lead, or are about to start.
    spare: usize,
    leaders: Vec<Arc<ThreadState>>,
    wanted: usize,
    blocked: HashMap<Pthread, Blocked>,
}

impl Threads {
    fn vacancies(&self) -> usize {
        self.wanted.saturating_sub(self.leaders.len())
    }

    fn busy_leaders(&self) -> usize {
        self.leaders.iter().filter(|state| state.current.load(SeqCst) != 0).count()
    }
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
        let (threads, changed, demand, surplus, stopped, active, monitor) = Default::default();
        Self { listener, service, threads, changed, demand, surplus, stopped, active, monitor }
    }

    pub fn listener(&self) -> &Listener {
        &self.listener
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

    /// Returns when this thread leads, or with false if it is not needed any more. `is_spare` if it counts as one already.
    fn lead(&self, state: &Arc<ThreadState>, is_spare: bool) -> bool {
        if state.leads.load(SeqCst) && self.surplus.load(SeqCst) == 0 {
            return true;
        }
        let mut threads = lock(&self.threads);
        threads.leaders.retain(|leader| !Arc::ptr_eq(leader, state));
        state.leads.store(false, SeqCst);
        self.surplus.store(threads.leaders.len().saturating_sub(threads.wanted), SeqCst);
        threads.spare -= usize::from(is_spare);
        if threads.vacancies() == 0 && threads.spare >= SPARE_THREADS {
            return false;
        }
        threads.spare += 1;
        let is_taken = |threads: &mut Threads| threads.vacancies() == 0 && !self.is_stopped();
        threads = self.changed.wait_while(threads, is_taken).unwrap_or_else(|poisoned| poisoned.into_inner());
        threads.spare -= 1;
        threads.leaders.push(Arc::clone(state));
        state.leads.store(true, SeqCst);
        true
    }

    /// Has another thread lead in its place, if this one does.
    pub fn resign(self: &Arc<Self>) -> nix::Result<()> {
        STATE.with(|state| self.replace(state, &mut lock(&self.threads)))
    }

    fn replace(self: &Arc<Self>, state: &Arc<ThreadState>, threads: &mut Threads) -> nix::Result<()> {
        if state.leads.load(SeqCst) {
            self.recruit(threads, (threads.wanted + 1).saturating_sub(threads.leaders.len()))?;
            threads.leaders.retain(|leader| !Arc::ptr_eq(leader, state));
            state.leads.store(false, SeqCst);
        }
        Ok(())
    }

    /// Has so many followers look for a vacancy, once the lock is free.
    fn recruit(self: &Arc<Self>, threads: &mut Threads, count: usize) -> nix::Result<()> {
        while threads.spare < count {
            if threads.spawned == THREAD_LIMIT {
                return Err(Errno::EAGAIN);
            }
            // It inherits this thread's name, Landlock domain and lack of capabilities.
            let pool: Arc<Self> = Arc::clone(self);
            thread::Builder::new().spawn(move || pool.work()).map_err(|_| Errno::EAGAIN)?;
            (threads.spawned, threads.spare) = (threads.spawned + 1, threads.spare + 1);
        }
        (0..count).for_each(|_| self.changed.notify_one());
        Ok(())
    }

    fn want_leaders(self: &Arc<Self>, wanted: usize) -> nix::Result<()> {
        let mut threads = lock(&self.threads);
        let count = wanted.saturating_sub(threads.leaders.len());
        self.recruit(&mut threads, count)?;
        threads.wanted = wanted;
        self.surplus.store(threads.leaders.len().saturating_sub(wanted), SeqCst);
        Ok(())
    }

    fn work(self: Arc<Self>) {
        let this: Pthread = pthread::pthread_self();
        lock(&self.threads).running.push(this);
        if let Err(error) = STATE.with(|state| self.serve(state)) {
            self.service.fail(error);
        }
        let mut threads: MutexGuard<'_, Threads> = lock(&self.threads);
        threads.running.retain(|&thread| thread != this);
        threads.spawned -= 1;
        self.changed.notify_all();
    }

    fn serve(self: &Arc<Self>, state: &Arc<ThreadState>) -> Result<()> {
        fs_context::make_private();
        SigSet::from(INTERRUPT).thread_unblock()?;
        let mut is_new = true;
        while !self.is_stopped() && self.lead(state, mem::take(&mut is_new)) && !self.is_stopped() {
            let call: Notification = match self.listener.receive() {
                Ok(call) => call,
                Err(Errno::ENOENT) if self.shows(PollFlags::POLLHUP) => break,
                // A signal took the caller away before we had its call, or came for us.
                Err(Errno::ENOENT | Errno::EINTR) => continue,
                Err(errno) => return Err(errno).context("cannot receive a call from the sandbox"),
            };
            state.current.store(call.id, SeqCst);
            if !self.active.swap(true, SeqCst) {
                self.monitor.get().inspect(|monitor| monitor.unpark());
            }
            let waiting = || usize::from(self.shows(PollFlags::POLLIN));
            self.demand.sample(call.id, || waiting() + lock(&self.threads).busy_leaders());
            self.service.answer(self, call);
            state.current.store(0, SeqCst);
        }
        Ok(())
    }

    /// `POLLIN` if a call waits to be received, and `POLLHUP` if none can come any more.
    fn shows(&self, event: PollFlags) -> bool {
        let mut listener: [PollFd<'_>; 1] = [PollFd::new(self.listener.as_fd(), event)];
        poll(&mut listener, PollTimeout::ZERO).is_ok() && listener[0].revents() == Some(event)
    }

    /// Makes a call that may block for ever. It ends early if the caller dies or has a signal to take.
    pub fn block<T>(&self, call: Notification, mut attempt: impl FnMut() -> nix::Result<T>) -> Result<T, Stop> {
        let this: Pthread = pthread::pthread_self();
        lock(&self.threads).blocked.insert(this, Blocked { call, was_signalled: false, stop: None });
        let result: Result<T, Stop> = loop {
            // A caller that died before this call was listed has escaped `end_deserted_calls`.
            if !self.listener.is_waiting(call.id) {
                break Err(Errno::ESRCH.into());
            }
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
        let deadline = Instant::now() + PATIENCE;
        let is_deserted = |blocked: &Blocked| !self.listener.is_waiting(blocked.call.id);
        while lock(&self.threads).blocked.values().any(is_deserted) && Instant::now() < deadline {
            self.interrupt_blocked();
            thread::sleep(TICK / 10);
        }
    }

    /// The life of the gate's first thread, which starts the others and sees to what only time reveals.
    pub fn monitor(self: &Arc<Self>) {
        self.monitor.get_or_init(thread::current);
        if let Err(errno) = self.want_leaders(1) {
            return self.service.fail(anyhow::Error::new(errno).context("cannot start the gate's thread"));
        }
        let most = LazyCell::new(leaders::most);
        let is_busy = || lock(&self.threads).busy_leaders() > 0;
        while !self.is_stopped() {
            self.replace_slow_leaders();
            self.demand.take(|| *most).inspect(|&wanted| _ = self.want_leaders(wanted));
            let has_chores: bool = self.service.tick();
            let has_blocked: bool = self.interrupt_blocked();
            if self.active.swap(false, SeqCst) || is_busy() {
                self.active.store(true, SeqCst);
                thread::sleep(TICK);
                // The next round sees to the calls until now, and any later one wakes us.
                self.active.store(false, SeqCst);
                self.active.fetch_or(is_busy(), SeqCst);
            } else if has_chores || has_blocked || lock(&self.threads).vacancies() > 0 {
                thread::park_timeout(IDLE_TICK);
            } else {
                thread::park();
            }
        }
    }

    /// For a call that was not expected to be slow: a network file system, a huge file.
    fn replace_slow_leaders(self: &Arc<Self>) {
        let mut threads = lock(&self.threads);
        for state in threads.leaders.clone() {
            let current = state.current.load(SeqCst);
            if state.seen.swap(current, SeqCst) == current && current != 0 {
                let _ = self.replace(&state, &mut threads);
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
        threads.spawned > threads.spare + threads.leaders.len()
    }
}

impl Blocked {
    /// How the call must end so that its caller can take a signal, if it has one.
    fn signalled(&mut self) -> Option<Stop> {
        let status = Caller(self.call.tid).status().ok()?;
        let (own, shared): (u64, u64) = status.pending().ok()?;
        // A signal for the process goes to its first thread by choice. Another thread may not have been chosen, and the
        // kernel restarts a call only for one that was.
        let is_stuck: bool = mem::replace(&mut self.was_signalled, shared != 0) && shared != 0;
        if own != 0 || is_stuck && status.pid() == Ok(self.call.tid) {
            return Some(Stop::Signalled);
        }
        is_stuck.then_some(Errno::EINTR.into())
    }
}
