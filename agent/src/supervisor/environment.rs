//! The variables that a sandbox starts with.

use std::{collections::BTreeSet, env, ffi::OsString};

use anyhow::{Result, bail, ensure};

use crate::{opened, policy::Policy, text::Escaped};

/// Holds the sandbox's id inside it.
pub const SANDBOX: &str = "SYSHOLD_SANDBOX";

pub struct Environment {
    pub variables: Vec<(OsString, OsString)>,
    removed: BTreeSet<OsString>,
}

impl Environment {
    /// Ours, less what the policy removes and the user has not `passed`.
    pub fn new(policy: &Policy, passed: &[OsString]) -> Result<Self> {
        let mut environment = Self { variables: policy.environment(env::vars_os()), removed: BTreeSet::new() };
        for name in passed {
            let flag =
                format!("cannot pass `--env {}`", Escaped::new(name).to_string().split('=').next().unwrap_or_default());
            ensure!(!name.as_encoded_bytes().contains(&b'='), "{flag}: it takes only a name; set the value outside");
            if let Some(cause) = policy.forbids_variable(name) {
                bail!("{flag}: {cause}");
            }
            environment.set(env::var_os(name).map(|value| (name.clone(), value)));
        }
        opened::put_placeholders(policy, &mut environment.variables);
        let is_gone = |name: &OsString| environment.variables.iter().all(|(kept, _)| kept != name);
        environment.removed = env::vars_os().map(|(name, _)| name).filter(is_gone).collect();
        Ok(environment)
    }

    pub fn set(&mut self, variables: impl IntoIterator<Item = (OsString, OsString)>) {
        for (name, value) in variables {
            self.variables.retain(|(known, _)| *known != name);
            self.variables.push((name, value));
        }
    }

    /// Names what was removed, and never a value.
    pub fn notice(&self) -> Option<String> {
        let names: Vec<String> = self.removed.iter().map(|name| Escaped::new(name).to_string()).collect();
        let notice = || format!("removed from the environment: {}; `--env NAME` passes one", names.join(", "));
        (!names.is_empty()).then(notice)
    }
}
