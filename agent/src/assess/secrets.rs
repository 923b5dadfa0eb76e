//! Which reads are actions, and whether the sandbox has read a secret.

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use super::{Plan, action, inspector::Inspector};
use crate::{
    action::{Action, Facts, Kind},
    call::{Marks, Names, Object},
    policy::Policy,
};

pub struct Secrets {
    /// The names whose reading may be an action.
    names: Names,
    was_read: AtomicBool,
}

impl Secrets {
    pub fn new(policy: &Policy) -> Self {
        Self { names: policy.secret_names(), was_read: AtomicBool::new(false) }
    }

    pub fn history(&self) -> Facts {
        if self.was_read.load(Ordering::SeqCst) { Facts::AFTER_SECRET } else { Facts::empty() }
    }

    /// Follows an allowed call.
    pub fn note(&self, policy: &Policy, actions: &[Action]) {
        self.was_read.fetch_or(actions.iter().any(|action| self.is_read_by(policy, action)), Ordering::SeqCst);
    }

    pub fn is_watched(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| self.names.matches(name))
    }

    pub fn read(&self, inspector: &Inspector<'_>, file: &Object) -> Plan {
        let mut plan: Plan = Plan::default();
        plan.actions.extend(self.reading(inspector, file));
        plan.permit.marks.set(Marks::READ, !inspector.holds_any(&plan.actions));
        plan
    }

    /// A secret under another name could be read unseen, so the renaming counts as the reading.
    pub fn unmasking(&self, inspector: &Inspector<'_>, file: &Object, to: &Path) -> Option<Action> {
        let is_renamed: bool = self.is_watched(&file.path) && file.path.file_name() != to.file_name();
        is_renamed.then(|| self.reading(inspector, file)).flatten()
    }

    /// A gate's net is coarse, so what it catches is an action only if it is a secret or a rule singles it out.
    fn reading(&self, inspector: &Inspector<'_>, file: &Object) -> Option<Action> {
        if file.own || file.metadata.is_dir() {
            return None;
        }
        let read: Action = action(Kind::Read, &file.path, inspector.sites.of(&file.path, false) | inspector.history);
        let is_singled_out = |facts: Facts| {
            let decide = |path: &Path| inspector.decide(&action(Kind::Read, path, facts));
            decide(&file.path) != decide(Path::new("/"))
        };
        let matters: bool = self.is_read_by(inspector.policy, &read)
            || is_singled_out(read.facts)
            || is_singled_out(read.facts | Facts::AFTER_SECRET);
        matters.then_some(read)
    }

    /// A package's test keys and a library's module called `token` are nobody's secret. A file with a name that is
    /// not watched at all was reached through a link that has a secret's.
    fn is_read_by(&self, policy: &Policy, action: &Action) -> bool {
        let is_secret =
            |path: &Path| !self.is_watched(path) || path.file_name().is_some_and(|name| policy.is_secret(name));
        action.kind == Kind::Read
            && !action.facts.contains(Facts::DISPOSABLE)
            && action.target.path().is_some_and(is_secret)
    }
}
