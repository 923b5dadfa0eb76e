//! A call in; out come its actions with their facts, what undo must save, and what the gate may remember.
//!
//! Nothing here decides. The policy is consulted only to learn what would be held, since a [`Permit`] must never make
//! routine what a rule could hold, nor hide from undo a change that it needs.

mod aliases;
mod files;
mod install;
mod links;
mod loss;
mod moves;
mod originals;
mod sites;
#[cfg(test)]
mod tests;
mod walk;

use std::{
    os::fd::BorrowedFd,
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::errno::Errno;

pub use loss::Loss;

use crate::{
    action::{Action, Facts, Kind, Lineage, Program, Target},
    call::{Call, Exec, Marks, Names, Object, Permit, Protocol, Request},
    floor::Floor,
    net::{Lookup, Network, Origin, Route},
    policy::Policy,
    state::Dirs,
    undo::Change,
    workspace::Workspace,
};
use links::Links;
use originals::Originals;
use sites::Sites;

#[must_use]
#[derive(Debug)]
pub enum Assessment {
    /// No rule applies and there is nothing to save.
    Routine(Permit),
    /// The floor or the kernel would refuse it, so it is worth neither a question nor a record.
    Refuse(Errno),
    /// The call is no longer what the gate saw.
    Again,
    /// If every action is allowed, save the changes and answer with the permit. There may be changes and no action.
    Actions { actions: Vec<Action>, changes: Vec<Change>, permit: Permit },
}

/// Whether a file is the sandbox's own. Only the gate knows.
pub type IsOwn<'a> = &'a dyn Fn(BorrowedFd<'_>) -> bool;

pub struct Assessor {
    policy: Arc<Policy>,
    sites: Sites,
    originals: Originals,
    links: Links,
    network: Network,
    /// The names whose reading is an action.
    secrets: Names,
    /// Deletions that count towards [`Facts::BULK`].
    deletions: u64,
    after_secret: bool,
}

/// Who makes a call.
struct Caller<'a> {
    lineage: &'a Lineage,
    is_own: IsOwn<'a>,
    /// It is a package manager that may run install scripts, or descends from one.
    installs: bool,
    /// The dependency whose install script it belongs to.
    package: Option<PathBuf>,
}

/// An assessment in the making.
#[derive(Default)]
struct Plan {
    actions: Vec<Action>,
    changes: Vec<Change>,
    permit: Permit,
}

impl Assessor {
    pub fn new(policy: Arc<Policy>, workspace: Workspace, floor: Arc<Floor>, dirs: &Dirs) -> Self {
        Self {
            sites: Sites::new(policy.clone(), workspace, floor, dirs),
            originals: Originals::default(),
            links: Links::default(),
            network: Network::new(policy.clone()),
            secrets: policy.secret_names(),
            policy,
            deletions: 0,
            after_secret: false,
        }
    }

    /// For an exec, `lineage` ends with the new program. Of a load, only the reading of the file is assessed.
    pub fn assess(&mut self, request: &Request, lineage: &Lineage, is_own: IsOwn<'_>) -> Assessment {
        let caller = || Caller::new(lineage, is_own);
        let plan: Result<Plan, Errno> = match &request.call {
            Call::Connect { socket, protocol, peer } => {
                let origin: Origin<'_> = self.origin(*socket, *protocol, lineage);
                return self.network.connect(peer, origin).into();
            }
            Call::Listen { socket, protocol, address } => {
                let origin: Origin<'_> = self.origin(*socket, *protocol, lineage);
                return self.network.listen(address, origin).into();
            }
            Call::Create { entry, .. } if files::exists(entry) => return Assessment::Again,
            Call::Create { entry, shape } => self.create(entry, *shape, &caller()),
            Call::Write { file } => self.modify(file, Marks::WRITE, &caller()),
            Call::Chmod { file } => self.modify(file, Marks::CHMOD, &caller()),
            Call::Touch { file } => self.modify(file, Marks::TOUCH, &caller()),
            Call::Delete { file, directory } => self.delete(file, directory, &caller()),
            Call::Rename { source, entry, victim, exchange, .. } => {
                self.rename(source, entry, victim.as_ref(), *exchange, &caller())
            }
            Call::Link { source, entry } => self.link(source, entry, &caller()),
            Call::Exec(exec) => self.exec(exec, lineage),
            Call::Read { file } => self.read(file, lineage),
            Call::Load(load) if self.is_watched(&load.file.path) || self.is_watched(&load.named) => {
                self.read(&load.file, lineage)
            }
            Call::Load(load) => self.sites.check_readable(&load.file.path).map(|()| Plan::default()),
        };
        plan.map_or_else(Assessment::Refuse, Assessment::from)
    }

    /// Takes note of a call that is about to be released. It must still be waiting, since its file may be read.
    pub fn allowed(&mut self, request: &Request, lineage: &Lineage, actions: &[Action]) {
        self.after_secret |= actions.iter().any(|action| self.reads_secret(action));
        self.links.note(&request.call);
        self.note_change(&request.call, actions, is_git(lineage));
    }

    /// The slow step that is left of an allowed connection to a name.
    pub fn lookup(&self, request: &Request, lineage: &Lineage) -> Option<Lookup> {
        let Call::Connect { socket, protocol, peer } = &request.call else { return None };
        self.network.lookup(peer, self.origin(*socket, *protocol, lineage))
    }

    /// Whether nothing in this directory is worth saving.
    pub fn is_disposable(&mut self, directory: &Path) -> bool {
        self.sites.of(directory, true).contains(Facts::DISPOSABLE)
    }

    /// What the user should hear of, since the last call. The lines are safe to print.
    pub fn take_notes(&mut self) -> Vec<String> {
        [self.sites.workspace.take_notes(), self.network.take_notes()].concat()
    }

    fn exec(&mut self, exec: &Exec, lineage: &Lineage) -> Result<Plan, Errno> {
        let facts: Facts = if exec.identified {
            self.sites.check_readable(&exec.path)?;
            self.sites.of(&exec.path, false)
        } else {
            Facts::UNIDENTIFIED
        };
        let mut plan: Plan = Plan::default();
        plan.actions.push(action(Kind::Exec, &exec.path, facts | self.history()));
        // A directory is open to every program or to none, and what an install script creates must be seen.
        plan.permit.forget = lineage.actor().is_some_and(install::is_installer);
        Ok(plan)
    }

    fn read(&mut self, file: &Object, lineage: &Lineage) -> Result<Plan, Errno> {
        self.sites.check_readable(&file.path)?;
        let mut plan: Plan = Plan::default();
        plan.actions.extend(self.reading(file, lineage));
        plan.permit.marks.set(Marks::READ, !self.holds_any(&plan.actions, lineage));
        Ok(plan)
    }

    /// A gate's net is coarse, so what it catches is an action only if it is a secret or a rule singles it out.
    fn reading(&mut self, file: &Object, lineage: &Lineage) -> Option<Action> {
        if file.own || file.metadata.is_dir() {
            return None;
        }
        let read: Action = action(Kind::Read, &file.path, self.sites.of(&file.path, false) | self.history());
        let is_singled_out = |facts: Facts| {
            let decide = |path: &Path| self.policy.decide(&action(Kind::Read, path, facts), lineage);
            decide(&file.path) != decide(Path::new("/"))
        };
        let matters: bool =
            self.reads_secret(&read) || is_singled_out(read.facts) || is_singled_out(read.facts | Facts::AFTER_SECRET);
        matters.then_some(read)
    }

    /// A package's test keys and a library's module called `token` are nobody's secret. A file with a name that is
    /// not watched at all was reached through a link that has a secret's.
    fn reads_secret(&self, action: &Action) -> bool {
        let is_secret =
            |path: &Path| !self.is_watched(path) || path.file_name().is_some_and(|name| self.policy.is_secret(name));
        action.kind == Kind::Read
            && !action.facts.contains(Facts::DISPOSABLE)
            && action.target.path().is_some_and(is_secret)
    }

    fn is_watched(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| self.secrets.matches(name))
    }

    fn origin<'a>(&self, socket: u64, protocol: Protocol, lineage: &'a Lineage) -> Origin<'a> {
        Origin { socket, protocol, lineage, history: self.history() }
    }

    fn history(&self) -> Facts {
        if self.after_secret { Facts::AFTER_SECRET } else { Facts::empty() }
    }

    /// Whether a rule would hold one of these, now or once a secret has been read.
    fn holds_any(&self, actions: &[Action], lineage: &Lineage) -> bool {
        actions.iter().any(|action| self.policy.may_hold(action, None, lineage))
    }
}

impl<'a> Caller<'a> {
    fn new(lineage: &'a Lineage, is_own: IsOwn<'a>) -> Self {
        let installs: bool = lineage.programs().any(install::is_installer);
        Self { lineage, is_own, installs, package: installs.then(|| install::package(lineage)).flatten() }
    }

    fn is_git(&self) -> bool {
        is_git(self.lineage)
    }
}

impl From<Plan> for Assessment {
    fn from(Plan { actions, changes, permit }: Plan) -> Self {
        if actions.is_empty() && changes.is_empty() {
            Self::Routine(permit)
        } else {
            Self::Actions { actions, changes, permit }
        }
    }
}

impl From<Route> for Assessment {
    fn from(route: Route) -> Self {
        match route {
            Route::Free(permit) => Self::Routine(permit),
            Route::Refuse(errno) => Self::Refuse(errno),
            Route::Gated(action, permit) => Self::Actions { actions: vec![action], changes: Vec::new(), permit },
        }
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
