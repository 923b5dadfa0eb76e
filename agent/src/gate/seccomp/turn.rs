//! One trapped call, from its receipt to its reply, and the steps that all kinds of call share.

use std::{
    os::{
        fd::{AsFd, OwnedFd, RawFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    sync::{
        Arc, MutexGuard,
        atomic::Ordering,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::{pthread, stat},
};
use syshold_sys::notify::Notification;

use super::{
    Question, Shared, affinity,
    caller::Caller,
    exec::Reader,
    ledger::Ledger,
    lock,
    node::{Found, Node, Spot},
    resolve::Route,
    traps,
};
use crate::call::{Actor, Call, CallId, Entry, Event, ImageId, Marks, Object, Permit, Request, Verdict};

/// The kernel turns this into a restart or into `EINTR`, as the signal's handler asks.
const ERESTARTSYS: i64 = 512;
/// Policy answers within this time, and for so short a wait the seat is not worth handing on.
const QUICK_ANSWER: Duration = Duration::from_millis(1);
/// How often a thread that waits for a verdict makes sure that its caller does too.
const LIVENESS_CHECK: Duration = Duration::from_secs(1);

pub type Outcome = Result<Reply, Stop>;

pub enum Reply {
    Value(i64),
    Descriptor {
        file: OwnedFd,
        close_on_exec: bool,
    },
    /// The kernel makes the call. It reads the arguments anew, so this is only for where a swap gains nothing.
    Continue,
}

pub const DONE: Outcome = Ok(Reply::Value(0));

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

pub struct Turn<'a> {
    pub shared: &'a Arc<Shared>,
    pub caller: Caller,
    pub image: ImageId,
    /// Set if the caller is an interpreter.
    pub reader: Option<Arc<Reader>>,
    call: Notification,
    /// Held from first use until the call waits or ends. Every change of a name is made under it, so between a check and
    /// its act the sandbox can change nothing.
    ledger: Option<MutexGuard<'a, Ledger>>,
}

impl<'a> Turn<'a> {
    pub fn take(shared: &'a Arc<Shared>, call: Notification) {
        let mut turn: Self =
            Self { shared, caller: Caller(call.tid), image: ImageId::LAUNCHER, reader: None, call, ledger: None };
        let (outcome, has_acted): (Outcome, bool) = loop {
            let outcome: Outcome = turn.identify().and_then(|()| traps::handle(&mut turn, &call));
            turn.ledger = None;
            if !matches!(outcome, Err(Stop::Again)) {
                let has_acted: bool = matches!(outcome, Ok(Reply::Value(_)));
                break (outcome, has_acted);
            }
        };
        if has_acted && shared.drops_quick_replies {
            shared.listener.rouse(call.id);
        }
        // A reply fails only if the caller has died.
        let _ = turn.reply(outcome);
    }

    fn reply(&self, outcome: Outcome) -> nix::Result<()> {
        let (listener, id) = (&self.shared.listener, self.call.id);
        let value: i64 = match outcome {
            Ok(Reply::Continue) => return listener.let_through(id),
            Ok(Reply::Value(value)) => value,
            // Our copy closes before the caller goes on, or it could keep a program busy or a pipe open.
            Ok(Reply::Descriptor { file, close_on_exec }) => {
                affinity::on_one_cpu(self.caller, || listener.install(id, file.as_fd(), close_on_exec))
                    .map_or_else(|errno| -(errno as i64), i64::from)
            }
            Err(Stop::Fail(errno)) => -(errno as i64),
            Err(Stop::Signalled | Stop::Again) => -ERESTARTSYS,
        };
        listener.finish(id, value)
    }

    pub fn ledger(&mut self) -> &mut Ledger {
        self.ledger.get_or_insert_with(|| lock(&self.shared.ledger))
    }

    pub fn route(&self, start: RawFd, path: u64) -> nix::Result<Route> {
        Ok(Route::new(self.caller, start, self.caller.path(path)?))
    }

    /// Takes on the caller's umask. The kernel applies it, since a default ACL overrides it.
    pub fn adopt_umask(&self) -> nix::Result<()> {
        stat::umask(self.caller.status()?.umask()?);
        Ok(())
    }

    /// Fails if the caller has died. Its thread id may be another's by now.
    pub fn ensure_waiting(&self) -> nix::Result<()> {
        if self.shared.listener.is_waiting(self.call.id) { Ok(()) } else { Err(Errno::ESRCH) }
    }

    fn step_aside(&mut self) -> nix::Result<()> {
        self.ledger = None;
        self.shared.unseat(pthread::pthread_self())
    }

    /// Makes a call that may block, while other threads serve the sandbox.
    pub fn patiently<T>(&mut self, attempt: impl FnMut() -> nix::Result<T>) -> Result<T, Stop> {
        self.step_aside()?;
        self.shared.block(self.call, attempt)
    }

    /// Waits for the supervisor to allow a call.
    pub fn ask(&mut self, call: Call) -> Result<Permit, Stop> {
        let actor: Actor = self.actor()?;
        self.ledger = None;
        let id: CallId = CallId(self.shared.next_call.fetch_add(1, Ordering::Relaxed));
        let (answer, answered) = mpsc::sync_channel::<Verdict>(1);
        lock(&self.shared.questions).insert(id, Question { notification: self.call.id, answer });
        (self.shared.sink)(Event::Call(Box::new(Request { id, actor, call })));
        let verdict: nix::Result<Verdict> = self.await_verdict(&answered);
        lock(&self.shared.questions).remove(&id);
        self.ensure_waiting()?;
        match verdict? {
            Verdict::Allow(permit) => {
                if permit.forget {
                    self.ledger().forget();
                }
                Ok(permit)
            }
            Verdict::Refuse(errno) => Err(errno.into()),
            Verdict::Again => Err(Stop::Again),
        }
    }

    fn await_verdict(&mut self, answered: &Receiver<Verdict>) -> nix::Result<Verdict> {
        let mut patience: Duration = QUICK_ANSWER;
        loop {
            match answered.recv_timeout(patience) {
                Err(RecvTimeoutError::Timeout) => self.ensure_waiting().and_then(|()| self.step_aside())?,
                verdict => return verdict.map_err(|_| Errno::EPERM),
            }
            patience = LIVENESS_CHECK;
        }
    }

    pub fn actor(&self) -> nix::Result<Actor> {
        let [pid, tid] = [self.caller.pid()?, self.caller.0].map(|id| id.as_raw().cast_unsigned());
        self.ensure_waiting().map(|()| Actor { pid, tid, image: self.image })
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
        self.ledger();
        let inode = |file: &Node| (file.metadata.dev(), file.metadata.ino());
        let is_same: bool = spot.occupant()?.as_ref().map(inode) == occupant.map(inode);
        if is_same && spot.directory.path()? == judged.directory.path { Ok(()) } else { Err(Stop::Again) }
    }

    /// Returns once a write, a chmod or a touch of this file may be made.
    pub fn permit_change(&mut self, found: &Found, mark: Marks, call: fn(Object) -> Call) -> Result<(), Stop> {
        let image: ImageId = self.image;
        if self.ledger().may_change(found, mark, image) {
            return Ok(());
        }
        let path: PathBuf = found.path()?;
        let file: Object = self.object(&found.file, path.clone());
        let permit: Permit = self.ask(call(file))?;
        self.confirm_found(found, &path)?;
        self.ledger().add_marks(&found.file, permit.marks, image);
        found.directory().inspect(|directory| self.ledger().add_place(directory, permit.source_place));
        Ok(())
    }

    /// After a wait: makes sure that a file is still at the path where it was judged.
    pub fn confirm_found(&mut self, found: &Found, judged: &Path) -> Result<(), Stop> {
        self.ledger();
        let occupant: Option<Option<Node>> = found.spot.as_ref().map(Spot::occupant).transpose()?;
        let is_same: bool = occupant.is_none_or(|file| file.is_some_and(|file| file.is(&found.file.metadata)));
        if is_same && found.path()? == *judged { Ok(()) } else { Err(Stop::Again) }
    }
}
