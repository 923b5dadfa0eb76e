//! What a gate must report so that no rule is passed by. Too wide a net costs time; too narrow a one is a hole.

use std::{collections::BTreeSet, path::Path};

use super::{
    Policy,
    pattern::{Command, Doubt, Glob, List, PathGlob},
    rule::{CHANGES, Rule},
};
use crate::{
    action::{Facts, Kind},
    call::{Interpreter, Names, Pattern, Watch},
    paths::{is_within, tidy},
};

/// The most patterns with a wildcard, and the most exact names, in one list. A gate's tables are small.
const WILDCARD_LIMIT: usize = 24;
const EXACT_LIMIT: usize = 256;

/// Facts that no name gives away. `assess` finds where they hold and keeps those directories closed itself; a rule on
/// them would otherwise close every directory, and send each new file to the supervisor.
const DISCOVERED: Facts = Facts::OUTSIDE_PACKAGE.union(Facts::ALIAS).union(Facts::RUNS_PROGRAMS);

/// Facts of which none holds for a readable script that is neither pinned nor a login file.
const UNUSUAL_LOAD: Facts = Facts::UNREADABLE.union(Facts::PIN_CHANGED).union(Facts::LOGIN_CHANGED);

const ANY_NAME: Pattern = Pattern::Around { head: Vec::new(), tail: Vec::new() };

impl Policy {
    pub fn watch(&self) -> Watch {
        let interpreters = |names: &List<Glob>, opens_only_code: bool| {
            coarse(names).into_iter().map(move |name| Interpreter { name, opens_only_code })
        };
        let login_names = self.files.login.iter().filter_map(|path| path.file_name());
        // A program with no path is always reported.
        let exec_rules = self.rules.holding(Kind::Exec).filter(|rule| !rule.required().contains(Facts::UNIDENTIFIED));
        Watch {
            create: self.guarded_names(),
            exec: names(exec_rules.flat_map(program_names)),
            interpreters: interpreters(&self.scripts.shells, true)
                .chain(interpreters(&self.scripts.interpreters, false))
                .collect(),
            code: names(coarse(&self.scripts.code).into_iter().chain(self.named_by_rules(Kind::Script))),
            pinned: names(login_names.flat_map(|name| Glob::exact(name).coarse().collect::<Vec<Pattern>>())),
            secrets: self.secret_names(),
            plain_loads_pass: self.rules.holding(Kind::Script).all(|rule| rule.required().intersects(UNUSUAL_LOAD)),
        }
    }

    /// The names whose creation a gate must report.
    pub fn guarded_names(&self) -> Names {
        let guarded = self.create_rules().filter_map(paths).flat_map(List::included).flat_map(PathGlob::landmarks);
        names(guarded.flat_map(|glob| glob.coarse().collect::<Vec<Pattern>>()))
    }

    /// The names whose reading a gate must report.
    pub fn secret_names(&self) -> Names {
        names(coarse(&self.files.secrets).into_iter().chain(self.named_by_rules(Kind::Read)))
    }

    /// Whether a rule that names paths could hold the making or changing of this one, or has a fixed prefix below it.
    ///
    /// A glob such as `**/.envrc` could match below any directory, so that alone does not count.
    pub fn guards(&self, path: &Path) -> bool {
        let path = &*tidy(path);
        let is_inner: bool = !is_within(&self.places.workspace, path);
        let rules = self.rules.holding_any([Kind::Create, Kind::Overwrite, Kind::Chmod]);
        rules.filter_map(|rule| rule.path.as_ref()).any(|globs| {
            globs.admits(Doubt::Matches, |glob, _| glob.matches(path))
                || is_inner && globs.included().any(|glob| glob.starts_under(path))
        })
    }

    /// Whether a rule reaches into this directory even though it is disposable, by naming paths there or that fact.
    pub fn protects(&self, directory: &Path) -> bool {
        let (directory, rules) = (&*tidy(directory), self.rules.holding_any(CHANGES));
        rules.filter(|rule| !rule.excluded().contains(Facts::DISPOSABLE)).any(|rule| match paths(rule) {
            Some(globs) => globs.included().any(|glob| glob.may_match_within(directory)),
            None => rule.required().contains(Facts::DISPOSABLE),
        })
    }

    /// Whether every rule on scripts looks only at facts, so that who loads it makes no difference.
    pub fn scripts_are_uniform(&self) -> bool {
        let mut rules = self.rules.layers.iter().flat_map(|layer| &layer.rules).map(|placed| &placed.rule);
        rules.all(|rule| !rule.concerns(Kind::Script) || !rule.names_actor() && rule.path.is_none())
    }

    /// Whether creating unwatched names in this directory, and in those so created, is never held.
    pub fn is_open(&self, directory: &Path) -> bool {
        let directory = &*tidy(directory);
        let is_clear = |globs: &List<PathGlob>| {
            let mut live = globs.included_after(|exception| exception.matches_all_within(directory));
            !live.any(|glob| glob.is_past_landmark(directory))
        };
        self.create_rules().all(|rule| paths(rule).is_some_and(is_clear))
    }

    /// A rule on reading or loading that names no path is about those files that are reported anyway.
    fn named_by_rules(&self, kind: Kind) -> impl Iterator<Item = Pattern> {
        self.rules.holding(kind).filter(|rule| rule.path.is_some()).flat_map(file_names)
    }

    fn create_rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.holding(Kind::Create).filter(|rule| !rule.required().intersects(DISCOVERED))
    }
}

/// The globs outside which a rule matches no path, if there are such.
fn paths(rule: &Rule) -> Option<&List<PathGlob>> {
    rule.path.as_ref().filter(|globs| !globs.is_complement())
}

/// Covers the last component of every path that a rule matches.
fn file_names(rule: &Rule) -> Vec<Pattern> {
    match paths(rule) {
        Some(globs) if globs.included().all(PathGlob::ends_at_landmark) => {
            coarse(&List::of(globs.included().flat_map(PathGlob::landmarks)))
        }
        _ => vec![ANY_NAME],
    }
}

/// Covers a name of every program whose exec a rule matches.
fn program_names(rule: &Rule) -> Vec<Pattern> {
    let commands: Option<&List<Command>> = rule.program.as_ref().filter(|commands| !commands.is_complement());
    match commands.and_then(|commands| commands.included().map(Command::name).collect::<Option<Vec<&Glob>>>()) {
        Some(globs) => globs.into_iter().flat_map(Glob::coarse).collect(),
        None => file_names(rule),
    }
}

fn coarse(globs: &List<Glob>) -> Vec<Pattern> {
    globs.included().flat_map(Glob::coarse).collect()
}

/// Drops repeats. A list that a gate has no room for becomes every name.
fn names(patterns: impl Iterator<Item = Pattern>) -> Names {
    let patterns: BTreeSet<Pattern> = patterns.collect();
    let exact: usize = patterns.iter().filter(|pattern| matches!(pattern, Pattern::Exact(_))).count();
    if patterns.contains(&ANY_NAME) || exact > EXACT_LIMIT || patterns.len() - exact > WILDCARD_LIMIT {
        return Names(vec![ANY_NAME]);
    }
    Names(patterns.into_iter().collect())
}
