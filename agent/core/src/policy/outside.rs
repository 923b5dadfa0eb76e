//! What a policy says of paths that the floor does not grant.

use std::path::{Path, PathBuf};

use super::{
    Policy,
    pattern::List,
    rule::{CHANGES, Rule},
};
use crate::{
    action::{Action, Facts, Lineage, Tier},
    repository,
};

impl Policy {
    /// Whether an action is refused as something that tools only try.
    pub fn is_only_tried(&self, action: &Action, lineage: &Lineage) -> bool {
        self.rules.decisive(action, None, lineage).is_some_and(|rule| rule.quiet)
    }

    /// The directories under which a rule may let an outside action pass, and whether that may write. `can_ask` says that
    /// there is a person to answer.
    pub fn outer_ring(&self, can_ask: bool) -> Vec<(PathBuf, bool)> {
        let may_pass = |rule: &&Rule| rule.is_about_outside() && (!rule.holds() || can_ask && rule.tier < Tier::Deny);
        let rules = self.rules.layers[0].rules.iter().map(|placed| &placed.rule).filter(may_pass);
        let mut tops = Vec::new();
        for rule in rules {
            let places = if rule.required().contains(Facts::SAME_REPOSITORY) {
                Vec::from_iter(repository::top(&self.places.workspace, &self.places.home).map(Path::to_owned))
            } else {
                let globs = rule.path.iter().filter(|globs| !globs.is_complement()).flat_map(List::included);
                let prefixes: Vec<PathBuf> = globs.flat_map(|glob| glob.prefixes().to_vec()).collect();
                if rule.path.as_ref().is_none_or(List::is_complement) { vec!["/".into()] } else { prefixes }
            };
            let writes = CHANGES.iter().any(|kind| rule.concerns(*kind));
            tops.extend(places.into_iter().map(|place| (place, writes)));
        }
        tops
    }

    /// Has the globs that match at any depth of the workspace do so in this directory too.
    pub fn annex(&self, directory: &Path) {
        self.places.annexes.add(directory.to_owned());
    }
}
