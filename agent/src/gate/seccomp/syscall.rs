//! One trapped call, from its receipt to its return, and the steps that all kinds of call share.

use std::{
    os::{
        fd::{AsFd, OwnedFd, RawFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use nix::errno::Errno;
use syshold_abi::routine::Known;
use syshold_sys::notify::Notification;

use super::{
    affinity,
    caller::{self, Caller},
    fs_context,
    images::Reader,
    ledger::Ledger,
    lock,
    node::{Found, Node, Spot},
    pool::Pool,
    requests::{Pending, Requests},
    resolve::Route,
};
use crate::call::{Actor, Call, Entry, ImageId, Object, Permit, Verdict};

/// The kernel turns this into a restart or into `EINTR`, as the signal's handler asks.
const ERESTARTSYS: i64 = 512;
/// Policy answers within this time, and so short a wait is not worth a change of leader.
const QUICK_ANSWER: Duration = Duration::from_millis(1);
/// How often a thread that waits for a verdict makes sure that its caller does too.
const LIVENESS_CHECK: Duration = Duration::from_secs(1);

pub type Outcome = Result<Return, Stop>;

pub enum Return {
    Value(i64),
    Descriptor {
        file: OwnedFd,
        close_on_exec: bool,
    },
    /// The kernel makes the call. It reads the arguments anew, so this is only for where a swap gains nothing.
    Continue,
}

pub const DONE: Outcome = Ok(Return::Value(0));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Fail(Errno),
    /// Nothing has been done, and what was looked at has changed.
    Again,
    /// A blocking call has done nothing yet, and its caller has a signal to take.
    Signalled,
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Fail(errno)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Staging {
    Impossible,
    /// The call is an open.
    Possible,
    Ordered,
}

pub struct Syscall<'a> {
    pub staging: Staging,
    notification: Notification,
    image: ImageId,
    reader: Option<Arc<Reader>>,
    pool: &'a Arc<Pool>,
    requests: &'a Requests,
    ledger: &'a Mutex<Ledger>,
    /// Two processes may have one table of descriptors.
    shares_descriptors: &'a AtomicBool,
    /// Held from first use until the call waits or ends. Every change of a name is made under it, so between a check and
    /// its act the sandbox can change nothing.
    locked: Option<MutexGuard<'a, Ledger>>,
}

impl<'a> Syscall<'a> {
    pub fn new(
        notification: Notification,
        pool: &'a Arc<Pool>,
        requests: &'a Requests,
        ledger: &'a Mutex<Ledger>,
        shares_descriptors: &'a AtomicBool,
    ) -> Self {
        Self {
            staging: Staging::Impossible,
            notification,
            image: ImageId::LAUNCHER,
            reader: None,
            pool,
            requests,
            ledger,
            shares_descriptors,
            locked: None,
        }
    }

    /// Runs `handle` until it has an outcome.
    pub fn attempt(&mut self, handle: impl Fn(&mut Self) -> Outcome) -> Outcome {
        loop {
            let outcome = handle(self);
            self.locked = None;
            if !matches!(outcome, Err(Stop::Again)) {
                return outcome;
            }
        }
    }

    /// Lets the caller go on. This fails only if it has died.
    pub fn finish(self, outcome: Outcome) -> nix::Result<()> {
        let (listener, id) = (self.pool.listener(), self.notification.id);
        let value: i64 = match outcome {
            Ok(Return::Continue) => return listener.let_through(id),
            Ok(Return::Value(value)) => value,
            // Our copy closes before the caller goes on, or it could keep a program busy or a pipe open.
            Ok(Return::Descriptor { file, close_on_exec }) => {
                self.install(file, close_on_exec).map_or_else(|errno| -(errno as i64), i64::from)
            }
            Err(Stop::Fail(errno)) => -(errno as i64),
            Err(Stop::Signalled | Stop::Again) => -ERESTARTSYS,
        };
        listener.finish(id, value)
    }

    pub fn caller(&self) -> Caller {
        Caller(self.notification.tid)
    }

    pub fn image(&self) -> ImageId {
        self.image
    }

    /// Set if the caller is an interpreter.
    pub fn reader(&self) -> Option<&Reader> {
        self.reader.as_deref()
    }

    pub fn attribute_to(&mut self, image: ImageId, reader: Option<Arc<Reader>>) {
        (self.image, self.reader) = (image, reader);
    }

    pub fn ledger(&mut self) -> &mut Ledger {
        self.locked.get_or_insert_with(|| lock(self.ledger))
    }

    /// Keeps the sandbox from changing any name until this call waits or ends.
    pub fn lock_names(&mut self) {
        self.ledger();
    }

    pub fn route(&self, start: RawFd, path: u64) -> nix::Result<Route> {
        Ok(Route::new(self.caller(), start, self.caller().path(path)?))
    }

    /// Makes a file under the caller's umask. The kernel applies that, since a default ACL overrides it.
    pub fn with_umask<T>(&self, make: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
        fs_context::with_umask(self.caller().status()?.umask()?, make)
    }

    /// Copies a descriptor into the caller, and gives its number there.
    pub fn install(&self, file: impl AsFd, close_on_exec: bool) -> nix::Result<RawFd> {
        let install = || self.pool.listener().install(self.notification.id, file.as_fd(), close_on_exec);
        affinity::on_one_cpu(self.notification.tid, install)
    }

    /// A `clone` is about to make a process that has its parent's very table of descriptors.
    pub fn share_descriptors(&self) -> Outcome {
        self.shares_descriptors.store(true, Ordering::SeqCst);
        Ok(Return::Continue)
    }

    /// Whether nobody can swap the caller's descriptors. Ask before looking at one, since a thread could swap it and
    /// then end.
    pub fn is_alone(&self) -> nix::Result<bool> {
        Ok(!self.caller().status()?.has_other_threads()? && !self.shares_descriptors.load(Ordering::SeqCst))
    }

    /// Fails if the caller has died. Its thread id may be another's by now.
    pub fn ensure_waiting(&self) -> nix::Result<()> {
        if self.pool.listener().is_waiting(self.notification.id) { Ok(()) } else { Err(Errno::ESRCH) }
    }

    fn step_aside(&mut self) -> nix::Result<()> {
        self.locked = None;
        caller::close_entries();
        self.pool.resign()
    }

    /// Makes a call that may block, while other threads serve the sandbox.
    pub fn blocking<T>(&mut self, attempt: impl FnMut() -> nix::Result<T>) -> Result<T, Stop> {
        self.step_aside()?;
        self.pool.block(self.notification, attempt)
    }

    /// The same for one that seldom does. If it does, other threads take over only at the monitor's next look.
    pub fn seldom_blocking<T>(&mut self, attempt: impl FnMut() -> nix::Result<T>) -> Result<T, Stop> {
        self.locked = None;
        self.pool.block(self.notification, attempt)
    }

    pub fn end_deserted_calls(&mut self) {
        self.locked = None;
        self.pool.end_deserted_calls();
    }

    /// Waits for the supervisor to allow a call.
    pub fn ask(&mut self, call: Call) -> Result<Permit, Stop> {
        let (actor, step) = (self.actor()?, self.ledger().step());
        self.locked = None;
        let verdict: nix::Result<Verdict> = self.await_verdict(self.requests.send(self.notification.id, actor, call));
        self.ensure_waiting()?;
        match verdict? {
            Verdict::Allow(mut permit) => {
                if self.ledger().step() != step {
                    permit.outdate();
                }
                if permit.forget {
                    self.ledger().forget();
                }
                Ok(permit)
            }
            Verdict::Stage if self.staging == Staging::Impossible => Err(Errno::EPERM.into()),
            Verdict::Stage => {
                self.staging = Staging::Ordered;
                Ok(Permit::default())
            }
            Verdict::Refuse(errno) => Err(errno.into()),
            Verdict::Again => Err(Stop::Again),
        }
    }

    fn await_verdict(&mut self, pending: Pending<'_>) -> nix::Result<Verdict> {
        if let Some(verdict) = pending.poll() {
            return Ok(verdict);
        }
        let mut patience: Duration = QUICK_ANSWER;
        loop {
            if let Some(verdict) = pending.wait(patience)? {
                return Ok(verdict);
            }
            self.ensure_waiting().and_then(|()| self.step_aside())?;
            patience = LIVENESS_CHECK;
        }
    }

    pub fn actor(&self) -> nix::Result<Actor> {
        let [pid, tid] = [self.caller().pid()?, self.caller().0].map(|id| id.as_raw().cast_unsigned());
        self.ensure_waiting().map(|()| Actor { pid, tid, image: self.image })
    }

    /// What decides whether a call on this file is routine. `directory` is the one in which it was found.
    pub fn facts(&mut self, file: &Node, directory: Option<&Node>) -> Known {
        let image = self.image;
        self.ledger().facts(file, directory, image)
    }

    pub fn object(&mut self, file: &Node, path: PathBuf) -> Object {
        let own: bool = self.ledger().is_own(file);
        Object { path, handle: Arc::clone(&file.handle), metadata: file.metadata.clone(), own }
    }

    pub fn entry(&mut self, spot: &Spot) -> nix::Result<Entry> {
        Ok(Entry { directory: self.object(&spot.directory, spot.directory.path()?), name: spot.name.clone() })
    }

    /// After a wait: makes sure that a name is still where it was judged, and still leads to the same file or to none.
    pub fn confirm(&mut self, spot: &Spot, judged: &Entry, occupant: Option<&Node>) -> Result<(), Stop> {
        self.lock_names();
        let is_same: bool = spot.inode()? == occupant.map(|file| (file.metadata.dev(), file.metadata.ino()));
        if is_same && spot.directory.path()? == judged.directory.path { Ok(()) } else { Err(Stop::Again) }
    }

    /// After a wait: makes sure that a file is still at the path where it was judged.
    pub fn confirm_found(&mut self, found: &Found, judged: &Path) -> Result<(), Stop> {
        self.lock_names();
        let occupant: Option<Option<Node>> = found.spot.as_ref().map(Spot::occupant).transpose()?;
        let is_same: bool = occupant.is_none_or(|file| file.is_some_and(|file| file.is(&found.file.metadata)));
        if is_same && found.path()? == *judged { Ok(()) } else { Err(Stop::Again) }
    }
}
