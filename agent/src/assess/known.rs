//! The bytes that the user already has at a guarded path. Writing those again is harmless.

use std::{
    collections::{BTreeSet, HashMap, VecDeque, hash_map::Entry},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
};

use anyhow::Result;
use syshold_core::untrusted;

use super::{action, inspector::Inspector, sites::Sites};
use crate::{
    action::{Action, Facts, Kind, Tier},
    call::{Call, Object},
    state::Dirs,
    sync::lock,
    undo::{History, Tips},
    workspace::Blob,
};

/// A larger file is neither known nor put back.
const SIZE_LIMIT: u64 = 1024 * 1024;
/// How many displaced files are remembered, and how many bytes of them. The oldest go first.
const DISPLACED_FILES: usize = 1024;
const DISPLACED_BYTES: usize = 32 * 1024 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub bytes: Arc<[u8]>,
    pub mode: u32,
}

impl Contents {
    pub fn of(file: &Object) -> Option<Self> {
        let opened = file.read().ok()?;
        let mode = opened.metadata().ok()?.mode() & 0o7777;
        Some(Self { bytes: untrusted::read_all(opened, SIZE_LIMIT).ok()?.into(), mode })
    }
}

/// What is known at one path.
#[derive(Debug, Default)]
pub struct Versions {
    files: Vec<Contents>,
    /// Modes and ids.
    blobs: BTreeSet<(u32, String)>,
}

impl Versions {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.blobs.is_empty()
    }

    /// A version with fewer rights to run counts too.
    pub fn has(&self, new: &Contents, blob: &Blob) -> bool {
        let rights = |mode: u32| mode & 0o7000 | u32::from(mode & 0o111 != 0);
        let covers = |mode: u32| rights(new.mode) & !rights(mode) == 0;
        self.files.iter().any(|known| known.bytes == new.bytes && covers(known.mode))
            || self.blobs.iter().any(|(mode, id)| blob.has_id(id) && covers(*mode))
    }
}

struct Displaced {
    path: PathBuf,
    contents: Contents,
    /// In this step.
    is_recent: bool,
}

pub struct Known {
    dirs: Dirs,
    /// Those of the workspace's repository, from before the sandbox changed anything in it.
    tips: OnceLock<Tips>,
    /// By git directory.
    histories: Mutex<HashMap<PathBuf, History>>,
    displaced: Mutex<VecDeque<Displaced>>,
}

impl Known {
    pub fn new(dirs: Dirs) -> Self {
        Self { dirs, tips: OnceLock::new(), histories: Mutex::default(), displaced: Mutex::default() }
    }

    /// Follows a call that is about to be released.
    pub fn note(&self, inspector: &Inspector<'_>, call: &Call, actions: &[Action]) {
        if self.tips.get().is_none() && actions.iter().any(|action| action.facts.contains(Facts::GIT_DIR)) {
            let git_dirs = inspector.sites.workspace().git_dirs();
            git_dirs.first().inspect(|git_dir| _ = self.first_tips(git_dir));
        }
        let (Call::Delete { file, .. } | Call::Write { file } | Call::Rename { source: file, .. }) = call else {
            return;
        };
        let Some(facts) = actions.first().map(|action| action.facts) else { return };
        let is_guarded = file.metadata.is_file()
            && !facts.intersects(Facts::TEMPORARY | Facts::DISPOSABLE)
            && (facts.contains(Facts::ALIAS) || inspector.policy.guards(&file.path))
            && inspector.decide(&action(Kind::Create, &file.path, facts)).tier >= Tier::Judge;
        let Some(contents) = is_guarded.then(|| Contents::of(file)).flatten() else { return };
        let mut displaced = lock(&self.displaced);
        displaced.push_back(Displaced { path: file.path.clone(), contents, is_recent: true });
        while displaced.len() > DISPLACED_FILES
            || displaced.iter().map(|it| it.contents.bytes.len()).sum::<usize>() > DISPLACED_BYTES
        {
            displaced.pop_front();
        }
    }

    pub fn begin_step(&self) {
        lock(&self.displaced).iter_mut().for_each(|it| it.is_recent = false);
    }

    /// What this step last took from a path.
    pub fn displaced(&self, path: &Path) -> Option<Contents> {
        lock(&self.displaced).iter().rfind(|it| it.is_recent && it.path == path).map(|it| it.contents.clone())
    }

    /// It may run git.
    pub fn versions(&self, inspector: &Inspector<'_>, path: &Path) -> Result<Versions> {
        let sites = inspector.sites;
        let present = |path: &Path| Contents::of(&Object::at(path, false).ok()?);
        let earlier = lock(&self.displaced).iter().filter(|it| it.path == path).map(|it| it.contents.clone()).collect();
        let mut versions = Versions { files: earlier, blobs: BTreeSet::new() };
        versions.files.extend(present(path));
        let facts = sites.of(path, false);
        if inspector.is_git_config(path, facts) {
            // libgit2 starts with an empty file, and replaces that as git does.
            let is_new = path.symlink_metadata().is_err();
            return Ok(Versions { files: Vec::from_iter(is_new.then(Contents::default)), blobs: BTreeSet::new() });
        }
        let repository = sites.workspace().repository_of(path).filter(|_| !facts.contains(Facts::GIT_DIR));
        let Some((top, git_dir)) = repository else { return Ok(versions) };
        let relative = path.strip_prefix(&top)?;
        let (is_main, main_top) = {
            let workspace = sites.workspace();
            (workspace.git_dirs().contains(&git_dir), workspace.top().to_owned())
        };
        // A new worktree gets the hooks that the first one has, though git ignores them.
        let twin = main_top.join(relative);
        versions.files.extend((is_main && sites.is_guarded(&twin, facts)).then(|| present(&twin)).flatten());
        let mut histories = lock(&self.histories);
        let history = match histories.entry(git_dir) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let history = self.read_history(sites, vacant.key(), is_main)?;
                vacant.insert(history)
            }
        };
        versions.blobs = history.versions(relative)?;
        versions.blobs.retain(|(mode, _)| mode & libc::S_IFMT == libc::S_IFREG);
        Ok(versions)
    }

    fn read_history(&self, sites: &Sites, git_dir: &Path, is_main: bool) -> Result<History> {
        if is_main {
            return History::read(&self.dirs, git_dir, self.first_tips(git_dir));
        }
        History::read(&self.dirs, git_dir, &Tips::read(git_dir, |file| sites.workspace().predates(file)))
    }

    fn first_tips(&self, git_dir: &Path) -> &Tips {
        self.tips.get_or_init(|| Tips::read(git_dir, |_| true))
    }
}
