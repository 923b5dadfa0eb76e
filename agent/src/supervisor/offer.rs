//! The answers that outlast one call: which of them would be kept for a case, and what each would be bound to.

use std::collections::HashSet;

use anyhow::{anyhow, ensure};

use super::{
    case::{Case, Finding},
    grants::Store,
};
use crate::{
    action::{Decider, Decision, Tier},
    person::{Commitment, Hold, Scope},
    policy::{Draft, Policy},
    state::Dirs,
    text::Escaped,
};

pub struct Offer {
    /// What a grant would cover, if there can be one.
    binding: Option<String>,
    /// The error says why there can be no rule.
    pub rule: Result<Draft, String>,
}

impl Offer {
    pub fn new(case: &Case, policy: &Policy, dirs: &Dirs) -> Self {
        let decisions = case.decisions(&Finding::allowed(Decider::Person)).collect::<Vec<Decision>>();
        let questions: Vec<Decision> = decisions.into_iter().filter(|one| one.tier >= Tier::Judge).collect();
        let crossing = case.blocked.as_ref().map(|blocked| &blocked.crossing);
        let rule = match &case.unsaveable {
            Some(_) => Err("what cannot be undone always asks".to_owned()),
            None => policy.draft(&questions, crossing.map(|it| (it.unit.as_path(), it.writes)), dirs),
        };
        Self { binding: case.terms().map(|_| binding(case)), rule }
    }

    /// For a hold's details.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let rule = self.rule.iter().map(|draft| {
            let keys =
                draft.text.lines().filter(|line| !["[[", "id =", "reason ="].iter().any(|key| line.starts_with(key)));
            let keys: Vec<&str> = keys.map(str::trim).filter(|line| !line.is_empty()).collect();
            format!("{}adds to your policy: {}", Hold::RULE, keys.join("  "))
        });
        self.binding.iter().map(|binding| format!("{}{binding}", Hold::REMEMBERED)).chain(rule)
    }

    pub fn commitment(&self, dirs: &Dirs) -> Commitment {
        let (is_known, rule, store) = (self.binding.is_some(), self.rule.clone(), Store::new(dirs));
        Box::new(move |scope| match scope {
            Scope::Once => Ok(None),
            Scope::Sandbox | Scope::Always => {
                let other = if rule.is_ok() { "approve it once, or with `--for rule`" } else { "approve it once" };
                ensure!(
                    is_known,
                    "that answer would not be kept, since the caller runs code that was not seen; {other}"
                );
                (scope == Scope::Always).then(|| store.check()).transpose().map(|_| None)
            }
            Scope::Rule => {
                let draft = rule.as_ref().map_err(|cause| anyhow!("this cannot become a rule: {cause}"))?;
                draft.append().map(|()| Some(format!("added to {}:\n{}", Escaped::new(&draft.file), draft.text)))
            }
        })
    }
}

fn binding(case: &Case) -> String {
    let scripts: HashSet<_> = case.lineage.programs().flat_map(|program| &program.scripts).collect();
    match scripts.len() {
        _ if case.blocked.is_some() => "cover that place, for any program".into(),
        0 => "cover this action on this target, by a caller that runs no script".into(),
        1 => "cover this action on this target, until the script changes".into(),
        count => format!("cover this action on this target, until one of these {count} scripts changes"),
    }
}
