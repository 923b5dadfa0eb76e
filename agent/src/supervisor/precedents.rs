//! What settles a case with neither a model nor a person: the policy, the mode, and earlier answers.

use std::path::Path;

use anyhow::Result;

use super::{
    case::{Case, Finding},
    grants::Grants,
    intents::Intents,
    options::Mode,
    reporter::Reporter,
};
use crate::{
    action::{Decider, Tier},
    person::Scope,
};

pub struct Precedents {
    mode: Mode,
    is_dry_run: bool,
    grants: Grants,
    intents: Intents,
}

impl Precedents {
    pub fn new(mode: Mode, is_dry_run: bool, grants: Grants) -> Self {
        Self { mode, is_dry_run, grants, intents: Intents::default() }
    }

    pub fn settle(&mut self, case: &Case, reporter: &mut Reporter) -> Result<Option<Finding>> {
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

    /// Has an answer also settle the calls with the same intent.
    pub fn learn(&mut self, case: &Case, finding: &Finding) {
        self.intents.learn(case, finding);
    }

    /// What a person was last asked to let this caller delete, if that is still going on.
    pub fn last_deletion(&self, case: &Case) -> Option<&Path> {
        self.intents.last_deletion(case)
    }

    pub fn grant(&mut self, case: &Case, scope: Scope, reporter: &mut Reporter) -> Result<()> {
        match (scope, case.terms()) {
            (Scope::Once, _) => Ok(()),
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
