//! A call in; out come its actions with their facts, what undo must save, and what the gate may remember.
//!
//! Nothing here decides. The policy is consulted only to learn what would be held, since a [`Permit`] must never make
//! routine what a rule could hold, nor hide from undo a change that it needs.

mod aliases;
mod bulk;
mod disposable;
mod files;
mod find;
mod inspector;
mod install;
mod known;
mod links;
mod litter;
mod loss;
mod moves;
mod originals;
mod outside;
mod secrets;
mod sites;
#[cfg(test)]
mod tests;
mod walk;

use std::{
    net::SocketAddr,
    os::fd::BorrowedFd,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use nix::errno::Errno;

pub(crate) use known::{Contents, Versions};
pub use loss::Loss;
pub(crate) use outside::{Barrier, Crossing};

use self::{
    bulk::Bulk, inspector::Inspector, known::Known, litter::Litter, moves::Mover, originals::Originals,
    secrets::Secrets, sites::Sites,
};
pub use crate::released::Assessment;
use crate::{
    action::{Action, Facts, Kind, Lineage, Program, Target},
    call::{Call, Exec, Marks, Object, Peer, Permit, Protocol, Proxied, Request, Verdict},
    floor::Floor,
    net::{Lookup, Network, Origin, Route},
    policy::Policy,
    state::Dirs,
    sync::lock,
    undo::Change,
    workspace::Workspace,
};

/// Whether a file is the sandbox's own. Only the gate knows.
pub type IsOwn<'a> = &'a dyn Fn(BorrowedFd<'_>) -> bool;

/// Each part locks its own state, and briefly, so that a slow call can be assessed on another thread.
pub struct Assessor {
    policy: Arc<Policy>,
    sites: Sites,
    originals: Originals,
    secrets: Secrets,
    bulk: Mutex<Bulk>,
    litter: Litter,
    known: Known,
    network: Mutex<Network>,
}

/// If every action is allowed, save the changes and answer with the permit. Either list may be empty.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub actions: Vec<Action>,
    pub changes: Vec<Change>,
    pub permit: Permit,
}

impl Assessor {
    pub fn new(policy: Arc<Policy>, workspace: Workspace, floor: Arc<Floor>, dirs: &Dirs) -> Self {
        Self {
            sites: Sites::new(policy.clone(), workspace, floor, dirs),
            originals: Originals::default(),
            secrets: Secrets::new(&policy),
            bulk: Mutex::new(Bulk::new(policy.bulk_threshold())),
            litter: Litter::default(),
            known: Known::new(dirs.clone()),
            network: Mutex::new(Network::new(policy.clone())),
            policy,
        }
    }

    /// Until this is called, no directory counts as the sandbox's own.
    pub(crate) fn know_own_files(&self, is_own: impl Fn(BorrowedFd<'_>) -> bool + Send + 'static) {
        self.sites.know_own_files(Box::new(is_own));
    }

    pub(crate) fn note_that_gate_sees_listens(&self) {
        lock(&self.network).gate_sees_listens = true;
    }

    /// Somebody else has changed the workspace, and may have put guarded links back.
    pub(crate) fn look_again(&self) {
        self.sites.aliases().outdate();
    }

    pub(crate) fn begin_step(&self) {
        self.litter.begin_step();
        self.known.begin_step();
        self.sites.begin_step();
    }

    /// The uses of paths that the floor does not grant. Nothing may come of a call's [plan](Self::plan) until each is allowed.
    pub(crate) fn crossings(&self, call: &Call) -> Result<Vec<Crossing>, Errno> {
        outside::crossings(&self.sites, call)
    }

    /// Takes a place into the floor's inner ring.
    pub(crate) fn open(&self, unit: &Path, writes: bool) {
        self.sites.open(unit, writes);
    }

    /// For an exec, `lineage` ends with the new program. Of a load, only the reading of the file is assessed.
    ///
    /// A call that the kernel would refuse, or that is no longer what the gate saw, gets its verdict here:
    /// it is worth neither a question nor a record.
    pub(crate) fn plan(&self, request: &Request, lineage: &Lineage, is_own: IsOwn<'_>) -> Result<Plan, Verdict> {
        if let (Call::Create { entry, .. }, true) = (&request.call, lineage.actor().is_some_and(install::is_installer))
        {
            self.sites.note_install(&entry.directory.path);
        }
        let (inspector, originals) = (&self.inspector(lineage, is_own), &self.originals);
        let mover = Mover { inspector, originals, secrets: &self.secrets };
        let plan: Result<Plan, Errno> = match &request.call {
            Call::Connect { socket, protocol, peer } => {
                let route = lock(&self.network).connect(peer, self.origin(*socket, *protocol, lineage));
                let is_opened = || matches!(*peer, Peer::Address(given) if self.opened(given).is_some());
                routed(route).map(|plan| self.with_unread(plan, lineage, is_opened))
            }
            Call::Proxied(Proxied { actions, .. }) => {
                let is_opened = || !actions.iter().any(|action| action.facts.contains(Facts::PROXY));
                Ok(self.with_unread(Plan { actions: actions.clone(), ..Plan::default() }, lineage, is_opened))
            }
            Call::Listen { socket, protocol, address } => {
                routed(lock(&self.network).listen(address, self.origin(*socket, *protocol, lineage)))
            }
            Call::Create { entry, .. } if files::exists(entry) => return Err(Verdict::Again),
            Call::Create { entry, shape } => Ok(files::create(inspector, entry, *shape)),
            Call::Write { file } => Ok(files::modify(inspector, file, Marks::WRITE)),
            Call::Append { file } => Ok(files::modify(inspector, file, Marks::APPEND)),
            Call::Chmod { file } => Ok(files::modify(inspector, file, Marks::CHMOD)),
            Call::Touch { file } => Ok(files::modify(inspector, file, Marks::TOUCH)),
            Call::Delete { file, .. } => {
                let mut plan = files::delete(inspector, originals, file);
                plan.actions.iter_mut().for_each(|action| self.litter.excuse(inspector, originals, file, action));
                Ok(plan)
            }
            Call::Rename { source, entry, victim, exchange, .. } => {
                mover.rename(source, entry, victim.as_ref(), *exchange)
            }
            Call::Link { source, entry } => mover.link(source, entry),
            Call::Exec(program) => Ok(exec(inspector, program)),
            Call::Read { file } => Ok(self.secrets.read(inspector, file)),
            Call::Load(load) if self.secrets.is_watched(&load.file.path) || self.secrets.is_watched(&load.named) => {
                Ok(self.secrets.read(inspector, &load.file))
            }
            Call::Load(_) | Call::Outside(_) => Ok(Plan::default()),
            Call::Staged { .. } => Err(Errno::EPERM),
        };
        plan.map_err(Verdict::Refuse)
    }

    /// Takes note of a call that is about to be released. It must still be waiting, since its file may be read.
    pub fn allowed(&self, request: &Request, lineage: &Lineage, actions: &[Action]) {
        self.secrets.note(&self.policy, actions);
        if !is_git(lineage) {
            let mut bulk = lock(&self.bulk);
            *bulk = actions.iter().fold(*bulk, Bulk::after);
        }
        let inspector = self.inspector(lineage, &|_| false);
        self.originals.note(&inspector, &request.call, actions);
        self.known.note(&inspector, &request.call, actions);
        self.sites.note(&request.call, actions);
        if let Call::Delete { file, .. } = &request.call {
            self.litter.note(file, actions);
        }
    }

    /// None unless the action is one of many. `last` is what the same process asked to delete a moment ago.
    pub fn loss(&self, action: &Action, lineage: &Lineage, last: Option<&Path>, is_own: IsOwn<'_>) -> Option<Loss> {
        loss::survey(&self.inspector(lineage, is_own), &self.originals, action, last)
    }

    /// What the user already has at a guarded path. It may be slow.
    pub(crate) fn versions(&self, path: &Path) -> anyhow::Result<Versions> {
        self.known.versions(&self.inspector(&Lineage::default(), &|_| false), path)
    }

    pub(crate) fn is_among(&self, file: &Object, contents: &Contents, versions: &Versions) -> bool {
        let home = self.sites.workspace().repository_view(&file.path);
        versions.has(contents, &home.blob(file))
    }

    /// The guarded file that this step has last taken from a path.
    pub(crate) fn displaced(&self, path: &Path) -> Option<Contents> {
        self.known.displaced(path)
    }

    /// The slow step that is left of an allowed connection to a name.
    pub fn lookup(&self, request: &Request, lineage: &Lineage) -> Option<Lookup> {
        let Call::Connect { socket, protocol, peer } = &request.call else { return None };
        lock(&self.network).lookup(peer, self.origin(*socket, *protocol, lineage))
    }

    pub(crate) fn names_of(&self, given: SocketAddr) -> Vec<Target> {
        lock(&self.network).names_of(given)
    }

    pub(crate) fn opened(&self, given: SocketAddr) -> Option<syshold_proxy::Names> {
        lock(&self.network).opened(given)
    }

    /// The facts about what the sandbox has done so far.
    pub(crate) fn history(&self) -> Facts {
        self.secrets.history()
    }

    /// Whether nothing in this directory is worth saving.
    pub fn is_disposable(&self, directory: &Path) -> bool {
        self.sites.of(directory, true).contains(Facts::DISPOSABLE)
    }

    /// What the user should hear of, since the last call. The lines are safe to print.
    pub fn take_notes(&self) -> Vec<String> {
        let about_git = self.sites.workspace().take_notes();
        [about_git, lock(&self.network).take_notes()].concat()
    }

    fn with_unread(&self, mut plan: Plan, lineage: &Lineage, is_opened: impl FnOnce() -> bool) -> Plan {
        let unread = plan.actions.first().and_then(|connect| self.policy.unread(connect, lineage));
        plan.actions.extend(unread.filter(|_| !is_opened()));
        plan
    }

    fn inspector<'a>(&'a self, lineage: &'a Lineage, is_own: IsOwn<'a>) -> Inspector<'a> {
        let bulk = *lock(&self.bulk);
        Inspector::new(&self.policy, &self.sites, lineage, self.secrets.history(), bulk, is_own)
    }

    fn origin<'a>(&self, socket: u64, protocol: Protocol, lineage: &'a Lineage) -> Origin<'a> {
        Origin { socket, protocol, lineage, history: self.secrets.history() }
    }
}

fn exec(inspector: &Inspector<'_>, exec: &Exec) -> Plan {
    let facts: Facts = if exec.identified { inspector.sites.of(&exec.path, false) } else { Facts::UNIDENTIFIED };
    let mut plan: Plan = Plan::default();
    plan.actions.push(action(Kind::Exec, &exec.path, facts | inspector.history));
    // A directory is open to every program or to none, and what an install script creates must be seen.
    plan.permit.forget = inspector.lineage.actor().is_some_and(install::is_installer);
    plan
}

fn routed(route: Route) -> Result<Plan, Errno> {
    match route {
        Route::Free(permit) => Ok(Plan { permit, ..Plan::default() }),
        Route::Gated(action, permit) => Ok(Plan { actions: vec![action], changes: Vec::new(), permit }),
        Route::Refuse(errno) => Err(errno),
    }
}

fn action(kind: Kind, path: impl Into<PathBuf>, facts: Facts) -> Action {
    Action { kind, target: Target::Path(path.into()), facts }
}

fn is_git(lineage: &Lineage) -> bool {
    lineage.actor().is_some_and(|actor| is_named(actor, &["git"]))
}

fn is_named(program: &Program, names: &[&str]) -> bool {
    program.names.iter().any(|name| names.iter().any(|wanted| name == wanted))
}
