//! Which tests run where. Their names come from the built programs, so a new test is never left out by mistake.

use std::{collections::BTreeSet, path::PathBuf, process::Command, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use syshold_tests::Backend;

use super::{
    build::{Build, Program},
    guests::Machine,
    plan::{Filters, Plan, Suite, Variables},
};
use crate::{cargo::Profile, cores, cross::Cross, host::Run};

/// What was asked for.
#[derive(Default)]
pub struct Scope {
    pub whole: bool,
    /// If there are any, all of these and nothing else.
    pub suites: Vec<String>,
    pub filters: Filters,
    pub machines: Vec<Machine>,
    /// Whether the guests share the tests out, or each runs them all.
    pub divided: bool,
    pub host_env: Variables,
    pub guest_env: Variables,
    pub timeout: Option<Duration>,
}

impl Scope {
    pub fn check(&self, plan: &Plan) -> Result<()> {
        self.suites.iter().try_for_each(|name| plan.suite(name).map(drop))
    }

    pub fn has(&self, suite: &str) -> bool {
        self.suites.is_empty() || self.suites.iter().any(|name| name == suite)
    }

    /// Over a whole run under emulation, the optimised syshold of the packages saves more time than it takes to build.
    pub fn guest_syshold(&self) -> PathBuf {
        if self.whole { Cross::SHIPPED.syshold() } else { Profile::Debug.syshold() }
    }

    /// A guest always waits for a core. Over a whole run, so does other long work.
    pub fn in_turn<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.whole { cores::with_one(work) } else { work() }
    }

    pub fn is_shortened(&self) -> bool {
        !self.whole && self.suites.is_empty()
    }

    fn wants(&self, test: &str) -> bool {
        self.filters.0.is_empty() || self.filters.matches(test)
    }
}

#[derive(Clone, Copy)]
pub struct Planned<'a> {
    pub program: &'a Program,
    pub suite: &'a Suite,
}

/// One start of a test program.
#[derive(Clone)]
pub struct Batch<'a> {
    pub planned: Planned<'a>,
    pub backend: Backend,
    pub chosen: BTreeSet<String>,
    pub all: Arc<BTreeSet<String>>,
}

pub fn suites<'a>(plan: &'a Plan, scope: &Scope, build: &'a Build) -> Result<Vec<Planned<'a>>> {
    let wanted = build.suites.iter().filter(|(name, _)| scope.has(name));
    wanted.map(|(name, program)| Ok(Planned { program, suite: plan.suite(name)? })).collect()
}

impl<'a> Planned<'a> {
    pub fn on_host(self, scope: &Scope) -> Result<Batch<'a>> {
        let Suite { guests_only, own_daemon, ci, .. } = self.suite;
        let all = self.list(Backend::Seccomp, None, scope, &[own_daemon, &ci.host_skips])?;
        let is_left = |test: &str| scope.is_shortened() && ci.host_skips.matches(test);
        Ok(all.only(|test| !guests_only && !own_daemon.matches(test) && !is_left(test)))
    }

    pub fn contained(self, scope: &Scope) -> Result<Batch<'a>> {
        let Suite { guests_only, own_daemon, no_sandbox, ci, .. } = self.suite;
        let all = self.list(Backend::Seccomp, None, scope, &[&ci.contained])?;
        let is_left = |test: &str| scope.is_shortened() && !ci.contained.matches(test);
        Ok(all.only(|test| !guests_only && !own_daemon.matches(test) && !no_sandbox.matches(test) && !is_left(test)))
    }

    pub fn on_ebpf(self, scope: &Scope) -> Result<Batch<'a>> {
        let Suite { no_sandbox, too_large, mostly_asleep, ci, .. } = self.suite;
        let tag = ci.ebpf_tag.as_deref().filter(|_| scope.is_shortened());
        let all =
            self.list(Backend::Ebpf, tag, scope, &[no_sandbox, too_large, mostly_asleep, &ci.ebpf, &ci.ebpf_skips])?;
        let is_in_ci = |test: &str| (tag.is_some() || ci.ebpf.matches(test)) && !ci.ebpf_skips.matches(test);
        Ok(all.only(|test| {
            !no_sandbox.matches(test) && !too_large.matches(test) && (!scope.is_shortened() || is_in_ci(test))
        }))
    }

    /// The oldest kernel has the least help from Landlock.
    pub fn on_oldest_seccomp(self, scope: &Scope) -> Result<Batch<'a>> {
        let Suite { oldest_seccomp_tag, no_sandbox, ci, .. } = self.suite;
        let Some(tag) = oldest_seccomp_tag else {
            return Ok(Batch {
                planned: self,
                backend: Backend::Seccomp,
                chosen: BTreeSet::new(),
                all: Arc::default(),
            });
        };
        let all = self.list(Backend::Seccomp, Some(tag), scope, &[&ci.oldest_seccomp])?;
        Ok(all.only(|test| !no_sandbox.matches(test) && (!scope.is_shortened() || ci.oldest_seccomp.matches(test))))
    }

    /// Each of the plan's `filters` must match something, or a renamed test would drop out of CI unseen.
    fn list(self, backend: Backend, tag: Option<&str>, scope: &Scope, filters: &[&Filters]) -> Result<Batch<'a>> {
        let names = |flags: &[&str], tag: Option<&str>| -> Result<BTreeSet<String>> {
            let mut program = Command::new(&self.program.path);
            program.args(["--list", "--format=terse"]).args(flags).env("SYSHOLD_TEST_BACKEND", backend.name());
            let listing = program.envs(tag.map(|tag| ("SYSHOLD_TEST_TAG", tag))).read()?;
            Ok(listing.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect())
        };
        let (all, tagged, ignored) = (names(&[], None)?, names(&[], tag)?, names(&["--ignored"], None)?);
        for part in filters.iter().flat_map(|filters| &filters.0) {
            let is_found = all.iter().any(|test| test.contains(part));
            ensure!(is_found, "xtask/suites.toml: no test of {} has `{part}` in its name", self.program.name);
        }
        let runs =
            |test: &String| scope.wants(test) && (!ignored.contains(test) || self.suite.own_daemon.matches(test));
        Ok(Batch { planned: self, backend, chosen: tagged.into_iter().filter(runs).collect(), all: Arc::new(all) })
    }
}

impl Batch<'_> {
    pub fn name(&self) -> String {
        format!("{} on {}", self.planned.program.name, self.backend.name())
    }

    pub fn only(&self, mut keep: impl FnMut(&str) -> bool) -> Self {
        let chosen = self.chosen.iter().filter(|test| keep(test)).cloned().collect();
        Self { chosen, all: Arc::clone(&self.all), ..*self }
    }

    /// libtest-mimic takes only one filter, but any number of tests to skip.
    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        let skips = self.all.difference(&self.chosen).flat_map(|test| ["--skip", test]);
        ["--include-ignored", "--exact"].into_iter().chain(skips)
    }
}
