//! Finds a recorded run.

use anyhow::Result;

use super::{Record, Start};
use crate::state::{Dirs, SandboxId};

/// How a run began, if its log still says so.
pub fn start(dirs: &Dirs, id: &SandboxId) -> Option<Start> {
    match super::read(&super::path(dirs, id)).ok()?.next()?.ok()?.record {
        Record::Start(start) => Some(start),
        _ => None,
    }
}

/// The run called `name`, or else the latest sandbox. An undo has to be named, so repeating one does not reverse it.
pub fn find(dirs: &Dirs, name: Option<&str>) -> Result<SandboxId> {
    if name.is_none() {
        let is_sandbox = |id: &SandboxId| match start(dirs, id) {
            Some(start) => start.backend.is_some(),
            // A damaged log must not make an older run pass for the latest. An empty one never had a command.
            None => super::path(dirs, id).metadata().is_ok_and(|log| log.len() > 0),
        };
        if let Some(id) = dirs.sandboxes()?.into_iter().rfind(is_sandbox) {
            return Ok(id);
        }
    }
    dirs.find_sandbox(name)
}
