//! What settles a case with neither a model nor a person: the policy, the mode, and earlier answers.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{
    case::{Case, Finding, Ruled},
    grants::{Grants, Terms},
    intents::Intents,
    options::Mode,
    outside::Blocked,
    reporter::Reporter,
};
use crate::{
    action::{Decider, Outcome, Tier},
    assess::Crossing,
    person::Scope,
    policy::Draft,
};

/// After so many in one step, as under `grep -r ~`, no more places outside are asked about.
const MOST_REFUSED_PLACES: usize = 3;

pub struct Precedents {
    mode: Mode,
    is_dry_run: bool,
    grants: Grants,
    intents: Intents,
    /// The rules that answers have added to the user's policy. The policy of this run was read before.
    rules: Vec<Draft>,
    /// The places outside that were refused in this step, each with whether that was for writing.
    refused: Vec<(PathBuf, bool)>,
}

impl Precedents {
    pub fn new(mode: Mode, is_dry_run: bool, grants: Grants) -> Self {
        Self { mode, is_dry_run, grants, intents: Intents::default(), rules: Vec::new(), refused: Vec::new() }
    }

    pub fn settle(&mut self, case: &Case, reporter: &mut Reporter) -> Result<Option<Finding>> {
        if let Some(blocked) = &case.blocked {
            return self.settle_crossing(case, &blocked.crossing, reporter);
        }
        let tier: Tier = case.tier();
        let earlier: Option<Finding> = self.intents.settle(case);
        Ok(if tier == Tier::Deny {
            earlier.filter(|finding| finding.by == Decider::Policy).or_else(|| {
                let finding = Finding::denied(Decider::Policy);
                self.learn(case, &finding);
                Some(finding)
            })
        } else if earlier.is_some() {
            earlier
        } else if tier < Tier::Judge {
            Some(Finding::allowed(Decider::Policy))
        } else if self.mode == Mode::Unsupervised {
            Some(Finding::allowed(Decider::Mode))
        } else if self.is_granted(case, reporter)? {
            Some(Finding::allowed(Decider::Grant))
        } else {
            self.is_dry_run.then(|| Finding::allowed(Decider::Mode))
        })
    }

    /// No mode opens a place outside.
    fn settle_crossing(&self, case: &Case, crossing: &Crossing, reporter: &mut Reporter) -> Result<Option<Finding>> {
        let writable = Terms::for_place(&crossing.unit, true);
        let was_refused = |(unit, writes): &(PathBuf, bool)| *unit == crossing.unit && (crossing.writes || !writes);
        Ok(if case.tier() == Tier::Deny {
            Some(Finding::denied(Decider::Policy))
        } else if self.is_granted(case, reporter)? || self.grants.cover(&writable).unwrap_or(false) {
            Some(Finding::allowed(Decider::Grant))
        } else if self.refused.iter().any(was_refused) {
            Some(Finding::denied(Decider::Unattended).saying("this place has been refused in this step"))
        } else if self.refused.len() >= MOST_REFUSED_PLACES {
            Some(
                Finding::denied(Decider::Unattended)
                    .saying(format!("{MOST_REFUSED_PLACES} places have been refused in this step")),
            )
        } else {
            (self.mode == Mode::Unsupervised || !reporter.is_attended()).then(|| Finding::denied(Decider::Unattended))
        })
    }

    /// Has an answer also settle the calls with the same intent.
    pub fn learn(&mut self, case: &Case, finding: &Finding) {
        match (&case.blocked, finding.outcome) {
            (None, _) => self.intents.learn(case, finding),
            (Some(Blocked { crossing, .. }), Outcome::Denied) => {
                self.refused.push((crossing.unit.clone(), crossing.writes))
            }
            (Some(Blocked { crossing, .. }), Outcome::Allowed) => {
                self.grants.add_for_this_run(Terms::for_place(&crossing.unit, crossing.writes))
            }
        }
    }

    pub fn begin_step(&mut self) {
        self.refused.clear();
    }

    pub fn add_rule(&mut self, draft: Draft) {
        self.rules.push(draft);
    }

    /// What a person was last asked to let this caller delete, if that is still going on.
    pub fn last_deletion(&self, case: &Case) -> Option<&Path> {
        self.intents.last_deletion(case)
    }

    pub fn grant(&mut self, case: &Case, scope: Scope, reporter: &mut Reporter) -> Result<()> {
        match (scope, case.terms()) {
            (Scope::Once | Scope::Rule, _) => Ok(()),
            (_, None) => {
                reporter.note("allowed only once: an answer is remembered for code that was seen in full".into())
            }
            (Scope::Sandbox, Some(terms)) => {
                terms.into_iter().for_each(|terms| self.grants.add_for_this_run(terms));
                Ok(())
            }
            (Scope::Always, Some(terms)) => terms.into_iter().try_for_each(|terms| {
                let stored: Result<()> = self.grants.add_for_good(terms);
                stored.or_else(|error| reporter.note(format!("allowed for this sandbox only: {error:#}")))
            }),
        }
    }

    fn is_granted(&self, case: &Case, reporter: &mut Reporter) -> Result<bool> {
        let is_ruled = |ruled: &Ruled| self.rules.iter().any(|draft| draft.allows(&ruled.action, &case.lineage));
        if case.unsaveable.is_none() && case.held().all(is_ruled) {
            return Ok(true);
        }
        let Some(needed) = case.terms() else { return Ok(false) };
        for terms in needed {
            match self.grants.cover(&terms) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(error) => return reporter.note(format!("{error:#}")).map(|()| false),
            }
        }
        Ok(true)
    }
}
