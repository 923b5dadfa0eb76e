//! Which run a command is about, and which of its paths.

use std::{
    env,
    ffi::OsString,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    audit::{self, Start},
    state::{Dirs, SandboxId},
    text::Escaped,
    undo::Timeline,
};

#[derive(clap::Args)]
pub struct Selection {
    /// A sandbox's id or the end of it [default: the latest of this workspace], then paths [default: all]
    #[arg(value_name = "SANDBOX|PATH")]
    words: Vec<OsString>,
}

/// A run, and the part of it that was asked for.
pub struct Subject {
    pub start: Start,
    pub timeline: Timeline,
    pub only: Vec<PathBuf>,
}

impl Selection {
    /// A first word made of digits and dashes is a sandbox. A file with such a name is written `./2024`.
    fn name(&self) -> Option<&str> {
        let is_id = |word: &&str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        self.words.first().and_then(|word| word.to_str()).filter(is_id)
    }

    pub fn run(&self, dirs: &Dirs) -> Result<SandboxId> {
        run(dirs, self.name())
    }

    pub fn select(&self, dirs: &Dirs, timeline: Timeline) -> Result<Subject> {
        let paths = self.words.iter().skip(usize::from(self.name().is_some()));
        let only = paths.map(|path| locate(Path::new(path), &timeline)).collect::<Result<_>>()?;
        Ok(Subject { start: audit::start(dirs, &timeline.id).unwrap_or_default(), timeline, only })
    }
}

/// The run called `name`, or else the latest sandbox of this workspace, or else, with a note, the latest of any.
pub fn run(dirs: &Dirs, name: Option<&str>) -> Result<SandboxId> {
    if name.is_some() {
        return audit::find(dirs, name);
    }
    if let Some(id) = env::current_dir().ok().map(|here| latest_around(dirs, &here)).transpose()?.flatten() {
        return Ok(id);
    }
    let id = audit::find(dirs, None)?;
    if let Some(start) = audit::start(dirs, &id) {
        let workspace = Escaped::new(&start.workspace);
        eprintln!("syshold: no sandbox has run in this workspace, so this is the latest of all, in {workspace}");
    }
    Ok(id)
}

/// Of the innermost workspace that holds `here`, but none from beyond the top of its repository.
fn latest_around(dirs: &Dirs, here: &Path) -> Result<Option<SandboxId>> {
    let top = here.ancestors().find(|up| up.join(".git").exists());
    let mut best: Option<(usize, SandboxId)> = None;
    for id in dirs.sandboxes()?.into_iter().rev() {
        let Some(Start { workspace, backend, .. }) = audit::start(dirs, &id) else {
            // A damaged log must not make an older run pass for the latest. An empty one never had a command.
            if best.is_none() && audit::path(dirs, &id).metadata().is_ok_and(|log| log.len() > 0) {
                return Ok(Some(id));
            }
            continue;
        };
        if backend.is_none() || !here.starts_with(&workspace) {
            continue;
        } else if top.is_some_and(|top| workspace.starts_with(top)) || workspace == here {
            return Ok(Some(id));
        }
        let depth = workspace.iter().count();
        if top.is_none() && best.as_ref().is_none_or(|(best, _)| depth > *best) {
            best = Some((depth, id));
        }
    }
    Ok(best.map(|(_, id)| id))
}

/// A path as the journal spells it. Symlinks on the way are followed, unless the run had a hand in them.
fn locate(path: &Path, timeline: &Timeline) -> Result<PathBuf> {
    let absolute: PathBuf =
        std::path::absolute(path).with_context(|| format!("cannot find `{}`", Escaped::new(path)))?;
    let mut located: PathBuf = PathBuf::new();
    for component in absolute.components() {
        if !timeline.touches(&located) {
            located = located.canonicalize().unwrap_or(located);
        }
        if component == Component::ParentDir {
            located.pop();
        } else {
            located.push(component);
        }
    }
    Ok(if timeline.covers(&located) { located } else { located.canonicalize().unwrap_or(located) })
}
