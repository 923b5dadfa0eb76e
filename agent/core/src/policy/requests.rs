//! What a policy says of opened hosts, whose requests are judged one by one.

use anyhow::{Context, Result};

use super::{
    Policy, builtin, diagnostic,
    rule::Rule,
    source::{Origin, Part, Source, Stack},
};
use crate::{
    action::{Action, Facts, Kind, Lineage, Target},
    text::Escaped,
};

/// It lets `git push` start, and comes straight after the file that would hold it.
const PUSHES: &str = "default/pushes";
const MODELS: &str = "default/models";
const TOOLS: &str = "default/tools";

pub(super) fn preset(name: &str) -> Result<Source> {
    Source::builtin(&format!("{}{name}", builtin::PRESETS)).with_context(|| {
        let known = Vec::from_iter(builtin::presets());
        let nearest = diagnostic::nearest(name, &known).map(|guess| format!(" ({guess})")).unwrap_or_default();
        format!("no preset is called `{}`{nearest}; there are {}", Escaped::new(name), known.join(", "))
    })
}

/// A budget is counted in replies, so it opens the hosts that send them, unless only an untrusted file sets it.
pub(super) fn open_models<'a>(stack: &mut Stack<'_>, others: impl Iterator<Item = &'a Part>) -> Result<()> {
    let has_budget =
        |part: &Part| part.document.limits.agent_tokens.is_some() || part.document.limits.agent_usd.is_some();
    let is_needed = stack.parts.iter().any(has_budget) || { others }.any(has_budget);
    Source::builtin(MODELS).filter(|_| is_needed).map_or(Ok(()), |source| stack.push_over_builtins(source))
}

/// Spares `git push` its question, if pushes are judged by their refs.
pub(super) fn defer_pushes(stack: &mut Stack<'_>) -> Result<()> {
    let rules = stack.parts.iter().flat_map(|part| &part.document.rule).map(|rule| rule.get_ref());
    let has_credential = stack.parts.iter().any(|part| !part.document.credential.is_empty());
    let tools = stack.parts.iter().position(|part| part.source.origin == Origin::Builtin(TOOLS));
    match (tools.filter(|_| judges_pushes(rules, has_credential)), Source::builtin(PUSHES)) {
        (Some(at), Some(source)) => stack.insert(at + 1, source),
        _ => Ok(()),
    }
}

fn judges_pushes<'a>(mut rules: impl Iterator<Item = &'a Rule> + Clone, has_credential: bool) -> bool {
    (has_credential || rules.clone().any(Rule::opens))
        && rules.any(|rule| rule.concerns(Kind::Push) && rule.host.is_some())
}

impl Policy {
    /// Whether any connection could be opened.
    pub fn opens_any(&self) -> bool {
        self.rules.layers[0].rules().any(Rule::opens) || !self.credentials().is_empty()
    }

    /// Whether connections to this host and port are opened, whoever makes them and wherever the name leads.
    pub fn opens(&self, server: &Target) -> bool {
        self.rules.opens(&Action { kind: Kind::Connect, target: server.clone(), facts: Facts::empty() })
    }

    /// What a connection that is not opened may also be: the push or the request for whose sake a program was spared
    /// its question, and which nobody will now see.
    pub fn unread(&self, connect: &Action, lineage: &Lineage) -> Option<Action> {
        let main = &self.rules.layers[0];
        let deferred = |depth: usize| {
            let (started, target) = (Lineage(lineage.0[..=depth].to_vec()), Target::Path(lineage.0[depth].exe.clone()));
            let exec = Action { kind: Kind::Exec, target, facts: Facts::empty() };
            let question = self.rules.question(&exec, None, &started);
            let mut matching = main.rules().rev().filter(|rule| rule.matches(&question));
            matching.next()?.defers_to.filter(|_| matching.next().is_some_and(Rule::holds))
        };
        let may_be = !connect.facts.contains(Facts::UNIX) && main.rules().any(|rule| rule.defers_to.is_some());
        let kind = (0..lineage.0.len()).filter(|_| may_be).find_map(deferred)?;
        Some(Action { kind, target: connect.target.clone(), facts: connect.facts | Facts::UNREAD })
    }
}
