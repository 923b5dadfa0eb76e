//! The gate's threads. One at a time has the *seat*: it receives calls and answers them itself, which for a routine call
//! is far quicker than handing it on. Before it waits for anything it gives the seat to another, so a call is plain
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
    sched::{self, CloneFlags},
    sys::{
        pthread::{self, Pthread},
        signal::{SigSet, Signal},
    },
};
use syshold_sys::notify::Notification;

use super::{
    Shared,
    caller::Caller,
    lock,
    turn::{Stop, Turn},
};
use crate::call::Event;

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

#[derive(Default)]
pub struct Crew {
    roster: Mutex<Roster>,
    changed: Condvar,
    /// Who has the seat. It changes only while `roster` is locked.
    seat: AtomicU64,
    /// The call that the seated thread is answering, if any.
    current: AtomicU64,
    dismissed: AtomicBool,
    /// A call has come since the overseer last looked.
    stirred: AtomicBool,
    overseer: OnceLock<Thread>,
}

#[derive(Default)]
struct Roster {
    /// Those that have started.
    threads: Vec<Pthread>,
    hired: usize,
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

impl Crew {
    pub fn is_seated(&self) -> bool {
        self.seat.load(SeqCst) == pthread::pthread_self()
    }

    /// Returns when no thread can act any more.
    pub fn dismiss(&self) {
        self.dismissed.store(true, SeqCst);
        self.overseer.get().inspect(|overseer| overseer.unpark());
        let deadline: Instant = Instant::now() + PATIENCE;
        let mut roster: MutexGuard<'_, Roster> = lock(&self.roster);
        self.changed.notify_all();
        while roster.hired > 0 && Instant::now() < deadline {
            // Again and again, since a signal that comes just before a blocking call does not end it.
            roster.threads.iter().for_each(|&thread| _ = pthread::pthread_kill(thread, INTERRUPT));
            roster = self.changed.wait_timeout(roster, TICK).unwrap_or_else(|poisoned| poisoned.into_inner()).0;
        }
    }

    pub fn is_dismissed(&self) -> bool {
        self.dismissed.load(SeqCst)
    }

    /// False if this thread is not needed any more.
    fn take_seat(&self) -> bool {
        let mut roster: MutexGuard<'_, Roster> = lock(&self.roster);
        if self.seat.load(SeqCst) != NOBODY && roster.spare >= SPARE_THREADS {
            return false;
        }
        roster.spare += 1;
        let is_taken = |_: &mut Roster| self.seat.load(SeqCst) != NOBODY && !self.is_dismissed();
        roster = self.changed.wait_while(roster, is_taken).unwrap_or_else(|poisoned| poisoned.into_inner());
        roster.spare -= 1;
        self.seat.store(pthread::pthread_self(), SeqCst);
        !self.is_dismissed()
    }
}

impl Shared {
    /// Finds another thread for the seat, if `holder` has it.
    pub fn unseat(self: &Arc<Self>, holder: Pthread) -> nix::Result<()> {
        let mut roster: MutexGuard<'_, Roster> = lock(&self.crew.roster);
        if self.crew.seat.load(SeqCst) != holder {
            return Ok(());
        }
        if roster.spare == 0 {
            if roster.hired == THREAD_LIMIT {
                return Err(Errno::EAGAIN);
            }
            // It inherits this thread's name, Landlock domain and lack of capabilities.
            let shared: Arc<Self> = Arc::clone(self);
            thread::Builder::new().spawn(move || shared.work()).map_err(|_| Errno::EAGAIN)?;
            roster.hired += 1;
        }
        self.crew.seat.store(NOBODY, SeqCst);
        self.crew.current.store(0, SeqCst);
        self.crew.changed.notify_one();
        Ok(())
    }

    fn work(self: Arc<Self>) {
        let this: Pthread = pthread::pthread_self();
        lock(&self.crew.roster).threads.push(this);
        if let Err(error) = self.serve() {
            (self.sink)(Event::Failed(error));
        }
        let mut roster: MutexGuard<'_, Roster> = lock(&self.crew.roster);
        roster.threads.retain(|&thread| thread != this);
        roster.hired -= 1;
        self.crew.changed.notify_all();
    }

    fn serve(self: &Arc<Self>) -> Result<()> {
        sched::unshare(CloneFlags::CLONE_FS).context("cannot give a thread a umask of its own")?;
        SigSet::from(INTERRUPT).thread_unblock()?;
        let crew: &Crew = &self.crew;
        while !crew.is_dismissed() && (crew.is_seated() || crew.take_seat()) {
            let call: Notification = match self.listener.receive() {
                Ok(call) => call,
                Err(Errno::ENOENT) if self.is_deserted() => break,
                // A signal took the caller away before we had its call, or came for us.
                Err(Errno::ENOENT | Errno::EINTR) => continue,
                Err(errno) => return Err(errno).context("cannot receive a call from the sandbox"),
            };
            crew.current.store(call.id, SeqCst);
            if !crew.stirred.swap(true, SeqCst) {
                crew.overseer.get().inspect(|overseer| overseer.unpark());
            }
            Turn::take(self, call);
            let _ = crew.current.compare_exchange(call.id, 0, SeqCst, SeqCst);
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
        lock(&self.crew.roster).blocked.insert(this, Blocked { call, was_signalled: false, stop: None });
        let result: Result<T, Stop> = loop {
            match attempt() {
                Err(Errno::EINTR) if self.crew.is_dismissed() => break Err(Errno::EINTR.into()),
                Err(Errno::EINTR) => {
                    match lock(&self.crew.roster).blocked.get(&this).and_then(|blocked| blocked.stop) {
                        Some(stop) => break Err(stop),
                        None => continue,
                    }
                }
                result => break result.map_err(Stop::from),
            }
        };
        lock(&self.crew.roster).blocked.remove(&this);
        result
    }

    /// The life of the gate's first thread, which starts the others and sees to what only time reveals.
    pub fn oversee(self: &Arc<Self>) {
        let crew: &Crew = &self.crew;
        crew.overseer.get_or_init(thread::current);
        if let Err(errno) = self.unseat(NOBODY) {
            return (self.sink)(Event::Failed(anyhow::Error::new(errno).context("cannot start the gate's thread")));
        }
        let mut previous: u64 = 0;
        while !crew.is_dismissed() {
            // A call that was not expected to be slow: a network file system, a huge file.
            let current: u64 = crew.current.load(SeqCst);
            if current != 0 && current == previous {
                let _ = self.unseat(crew.seat.load(SeqCst));
            }
            previous = current;
            let has_open_files: bool = self.ledger.try_lock().ok().is_none_or(|mut ledger| ledger.stamp_closed_files());
            let has_blocked: bool = self.interrupt_blocked();
            if crew.stirred.swap(false, SeqCst) || crew.current.load(SeqCst) != 0 {
                crew.stirred.store(true, SeqCst);
                thread::sleep(TICK);
                crew.stirred.store(crew.current.load(SeqCst) != 0, SeqCst);
            } else if has_open_files || has_blocked || crew.seat.load(SeqCst) == NOBODY {
                thread::park_timeout(IDLE_TICK);
            } else {
                thread::park();
            }
        }
    }

    /// Returns whether any thread is blocked, or may be about to be.
    fn interrupt_blocked(&self) -> bool {
        let mut roster: MutexGuard<'_, Roster> = lock(&self.crew.roster);
        for (&thread, blocked) in &mut roster.blocked {
            let is_gone: bool = !self.listener.is_waiting(blocked.call.id);
            blocked.stop =
                if is_gone { Some(Errno::EINTR.into()) } else { blocked.stop.or_else(|| blocked.signalled()) };
            if blocked.stop.is_some() {
                let _ = pthread::pthread_kill(thread, INTERRUPT);
            }
        }
        roster.hired > roster.spare + 1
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
