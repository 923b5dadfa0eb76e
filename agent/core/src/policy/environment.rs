//! Which variables reach the sandbox.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
};

use super::{
    Policy, mirrors,
    pattern::{Glob, List},
};

#[derive(Debug, Default)]
pub struct Environment {
    pub remove: List<Glob>,
    pub keep: List<Glob>,
    /// Removed by a layer that only tightens, whatever `keep` says.
    pub forbidden: List<Glob>,
    /// Given to the sandbox unless the user has set them.
    pub defaults: BTreeMap<OsString, OsString>,
}

impl Policy {
    /// The variables less those that look like secrets, and less the judges' keys.
    pub fn environment(&self, variables: impl IntoIterator<Item = (OsString, OsString)>) -> Vec<(OsString, OsString)> {
        let mut variables: Vec<(OsString, OsString)> = variables.into_iter().collect();
        let mut defaults: BTreeMap<OsString, OsString> = self.environment.defaults.clone();
        defaults.retain(|name, _| variables.iter().all(|(given, _)| given != name));
        variables.extend(defaults);
        variables.retain(|(name, value)| self.passes(name, value));
        variables
    }

    /// Why a variable stays outside whatever the user passes, if it does.
    pub fn forbids_variable(&self, name: &OsStr) -> Option<&'static str> {
        if self.settings.judges.iter().filter_map(|judge| judge.key_env.as_deref()).any(|key| key == name) {
            Some("it is a judge's key")
        } else {
            is_listed(&self.environment.forbidden, name).then_some("the host's or the workspace's policy removes it")
        }
    }

    pub(super) fn passes(&self, name: &OsStr, value: &OsStr) -> bool {
        let Environment { remove, keep, .. } = &self.environment;
        let looks_secret = || is_listed(remove, name) || mirrors::has_login_in_url(&value.to_string_lossy());
        self.forbids_variable(name).is_none() && (is_listed(keep, name) || !looks_secret())
    }
}

/// A pattern in upper case also matches other cases: npm reads `npm_config__authToken`.
pub fn is_listed(list: &List<Glob>, name: &OsStr) -> bool {
    let upper: OsString = name.to_ascii_uppercase();
    list.lists(|glob| glob.matches(&upper) || glob.matches(name))
}
