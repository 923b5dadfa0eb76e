//! A call that is not routine, from the policy's rulings to its one answer.

use std::sync::Arc;

use crate::{
    action::{Action, Decider, Facts, Kind, Lineage, Outcome, Ruling, Target, Tier},
    assess::{Loss, Versions},
    audit::{Decision, Judgement},
    call::{Call, CallId, Permit, Request},
    script::Code,
    text::Escaped,
    undo::Change,
};

use super::{grants::Terms, outside::Blocked};

/// A push may have thousands.
const OTHERS_SHOWN: usize = 16;

/// One of a call's actions, and what the policy says of it.
#[derive(Clone, Debug)]
pub struct Ruled {
    pub action: Action,
    pub ruling: Ruling,
}

impl Ruled {
    pub fn is_held(&self) -> bool {
        self.ruling.tier >= Tier::Judge
    }

    /// Starting a program, loading a script and making a file lose nothing. The first two have records of their own.
    fn is_worth_a_record(&self) -> bool {
        let is_change_outside = self.action.facts.contains(Facts::OUTSIDE) && self.action.kind == Kind::Create;
        self.is_held() || is_change_outside || !matches!(self.action.kind, Kind::Exec | Kind::Script | Kind::Create)
    }
}

pub struct Case {
    pub request: Request,
    /// As it was when the call stopped. For an exec, it ends with the program that would start.
    pub lineage: Lineage,
    /// The highest tier first. There may be none, if there is only something to save.
    pub actions: Vec<Ruled>,
    pub changes: Vec<Change>,
    pub permit: Permit,
    pub code: Option<Code>,
    /// The other files, if this deletion is the first of many that matters.
    pub loss: Option<Loss>,
    /// The lines of its scripts that bear on the question.
    pub excerpts: Vec<String>,
    pub judgement: Option<Judgement>,
    /// Why the old content cannot be saved. Safe to print.
    pub unsaveable: Option<String>,
    /// The name that it connects to has been looked up.
    pub is_resolved: bool,
    /// Set if the case is only about whether the call may leave the floor. After a yes the call is looked at afresh.
    pub blocked: Option<Blocked>,
    /// Set if the call is an open that is to be staged.
    pub versions: Option<Versions>,
    /// How a staged file differs from the one that it would replace. Safe to print.
    pub diff: Vec<String>,
}

impl Case {
    pub fn new(request: Request, lineage: Lineage, actions: Vec<Ruled>, changes: Vec<Change>, permit: Permit) -> Self {
        let mut case: Self = Self {
            request,
            lineage,
            actions: Vec::new(),
            changes,
            permit,
            code: None,
            loss: None,
            excerpts: Vec::new(),
            judgement: None,
            unsaveable: None,
            is_resolved: false,
            blocked: None,
            versions: None,
            diff: Vec::new(),
        };
        case.set_actions(actions);
        case
    }

    pub fn set_actions(&mut self, mut actions: Vec<Ruled>) {
        actions.sort_by_key(|ruled| std::cmp::Reverse(ruled.ruling.tier));
        self.actions = actions;
    }

    /// A question about code, and a grant for it, are about these very bytes.
    pub fn add_code(&mut self, code: Code) {
        let is_held: bool = self.tier() >= Tier::Judge;
        if let (Some(actor), Some(script), true) = (self.lineage.0.last_mut(), &code.script, is_held)
            && !actor.scripts.contains(script)
        {
            Arc::make_mut(actor).scripts.push(script.clone());
        }
        self.code = Some(code);
    }

    pub fn id(&self) -> CallId {
        self.request.id
    }

    pub fn tier(&self) -> Tier {
        self.actions.first().map_or(Tier::Allow, |ruled| ruled.ruling.tier)
    }

    /// The action that a question or a refusal names. Only a case that is held or denied is sure to have one.
    pub fn main(&self) -> &Ruled {
        &self.actions[0]
    }

    pub fn held(&self) -> impl Iterator<Item = &Ruled> {
        self.actions.iter().filter(|ruled| ruled.is_held())
    }

    /// Whether this finding ends a hold that no earlier one has accounted for.
    pub fn is_news(&self, finding: &Finding) -> bool {
        self.tier() >= Tier::Judge && !finding.is_echo
    }

    /// What a person should see besides the action and the lineage.
    pub fn details(&self) -> Vec<String> {
        let others = self.held().skip(1).map(|Ruled { action, ruling }| {
            format!("also {} {}: {}", action.kind, action.target, Escaped::new(&ruling.reason))
        });
        let mut lines =
            if let Call::Proxied(proxied) = &self.request.call { proxied.details.clone() } else { Vec::new() };
        lines.extend(others.take(OTHERS_SHOWN).chain(self.unsaveable.clone()));
        lines.extend(self.held().count().checked_sub(OTHERS_SHOWN + 2).map(|more| format!("also {} more", more + 1)));
        lines.extend(self.blocked.iter().map(Blocked::offer));
        lines.extend(self.judgement.iter().map(|judgement| format!("the judge: {}", judgement.reason)));
        lines.extend(self.loss.iter().flat_map(|loss| loss.lines()));
        lines.extend(self.code.iter().flat_map(|code| code.details.clone()));
        lines.extend(self.diff.iter().chain(&self.excerpts).cloned());
        lines
    }

    /// What a grant would have to cover.
    pub fn terms(&self) -> Option<Vec<Terms>> {
        if let Some(Blocked { crossing, .. }) = &self.blocked {
            return Some(vec![Terms::for_place(&crossing.unit, crossing.writes)]);
        }
        self.held().map(|ruled| Terms::new(&ruled.action, &ruled.ruling.rule, &self.lineage)).collect()
    }

    /// Raises the call to `ask`, since a yes could not be taken back.
    pub fn mark_unsaveable(&mut self, cause: String) {
        let mut action: Action =
            if self.actions.is_empty() { action_of(&self.changes[0]) } else { self.actions.remove(0).action };
        action.facts |= Facts::UNSAVEABLE;
        let reason: String = "the old content cannot be saved, so this cannot be undone".into();
        self.actions.insert(0, Ruled { action, ruling: Ruling { tier: Tier::Ask, rule: "unsaveable".into(), reason } });
        self.unsaveable = Some(cause);
    }

    pub fn decisions(&self, finding: &Finding) -> impl Iterator<Item = Decision> {
        let is_allowed: bool = finding.outcome == Outcome::Allowed;
        self.actions.iter().filter(|ruled| ruled.is_worth_a_record()).map(move |ruled| {
            let by: Decider = if is_allowed && !ruled.is_held() { Decider::Policy } else { finding.by };
            let (image, lineage): (u64, Lineage) = (self.request.actor.image.0, self.lineage.clone());
            Decision {
                message: finding.message.clone().or_else(|| self.unsaveable.clone()),
                judge: self.judgement.clone().filter(|_| ruled.is_held()),
                ..Decision::new(&ruled.action, &ruled.ruling, finding.outcome, by, image, lineage)
            }
        })
    }
}

/// How a case ends.
#[must_use]
#[derive(Clone, Debug)]
pub struct Finding {
    pub outcome: Outcome,
    pub by: Decider,
    /// Safe to print.
    pub message: Option<String>,
    /// It follows from the answer to an earlier call with the same intent, which has been counted and explained.
    pub is_echo: bool,
}

impl Finding {
    pub fn allowed(by: Decider) -> Self {
        Self { outcome: Outcome::Allowed, by, message: None, is_echo: false }
    }

    pub fn denied(by: Decider) -> Self {
        Self { outcome: Outcome::Denied, ..Self::allowed(by) }
    }

    pub fn abandoned() -> Self {
        Self::denied(Decider::Unattended).saying("the caller ended before there was an answer")
    }

    pub fn saying(self, message: impl Into<String>) -> Self {
        Self { message: Some(message.into()), ..self }
    }
}

/// What to ask about when a change that no rule concerns cannot be recorded.
fn action_of(change: &Change) -> Action {
    let (kind, path) = match change {
        Change::Create(entry) | Change::Link { entry, .. } | Change::Carry { entry, .. } => {
            (Kind::Create, entry.path())
        }
        Change::Opened(directory) => (Kind::Create, directory.path.clone()),
        Change::Write(file) | Change::Append(file) => (Kind::Overwrite, file.path.clone()),
        Change::Delete(file) | Change::Discard(file) => (Kind::Delete, file.path.clone()),
        Change::Attributes(file) => (Kind::Chmod, file.path.clone()),
        Change::Rename { source, .. } => (Kind::Rename, source.path.clone()),
    };
    Action { kind, target: Target::Path(path), facts: Facts::empty() }
}
