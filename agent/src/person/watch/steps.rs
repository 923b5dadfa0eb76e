//! The latest steps of each running sandbox, from its undo journal.

use std::{collections::HashMap, mem};

use super::model::Snapshot;
use crate::{
    state::{Dirs, SandboxId},
    undo::Follower,
};

/// By sandbox. One that has ended is forgotten.
#[derive(Default)]
pub struct Steps(HashMap<String, (SandboxId, Follower)>);

impl Steps {
    pub fn add_to(&mut self, mut snapshot: Snapshot, dirs: &Dirs) -> Snapshot {
        let mut known = mem::take(&mut self.0);
        for (sandbox, _) in &snapshot.sandboxes {
            let new = || Some((dirs.find_sandbox(Some(&sandbox.id)).ok()?, Follower::default()));
            let Some((id, mut follower)) = known.remove(&sandbox.id).or_else(new) else { continue };
            // A sandbox that is just starting has no journal yet.
            let _ = follower.update(dirs, &id);
            let lines = follower.recent.iter().rev().map(|step| format!("{}  {}", step.step, step.shown_command()));
            snapshot.steps.insert(sandbox.id.clone(), lines.collect());
            self.0.insert(sandbox.id.clone(), (id, follower));
        }
        snapshot
    }
}
