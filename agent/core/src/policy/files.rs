//! What a policy says of places on disk: the floor's roots, and what is disposable, secret or read at login.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use super::{
    Policy,
    document::Document,
    pattern::{Glob, List, PathGlob, Places, Root, resolve_existing},
};
use crate::{git_config::Config, state};

#[derive(Debug, Default)]
pub struct Files {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Package managers' settings that name a mirror, and hold a credential too.
    pub withheld: Vec<PathBuf>,
    temporary: Vec<PathBuf>,
    caches: Vec<PathBuf>,
    /// An agent's own directories.
    pub state: Vec<PathBuf>,
    disposable: List<PathGlob>,
    /// Those of them that are the user's own word, and no built-in policy's.
    listed: List<PathGlob>,
    build_products: List<Glob>,
    pub secrets: List<Glob>,
    /// As they are named, and as they resolve.
    pub login: Vec<PathBuf>,
    bulk_threshold: Option<u64>,
}

impl Files {
    /// Adds what a later file lists, taking it from there.
    pub fn apply(&mut self, file: &mut Document, is_built_in: bool, places: &Places) {
        let expand = |roots: &[Root]| roots.iter().flat_map(|root| root.expand(places)).collect::<Vec<PathBuf>>();
        let resolve =
            |paths: &[PathBuf]| paths.iter().filter_map(|path| resolve_existing(path)).collect::<Vec<PathBuf>>();
        let mut files: super::document::Files = std::mem::take(&mut file.files);
        let (temporary, caches): (Vec<PathBuf>, Vec<PathBuf>) =
            (resolve(&expand(&files.temporary)), resolve(&expand(&files.caches)));
        let mut login: Vec<PathBuf> = expand(&file.scripts.login);
        let linked: Vec<PathBuf> = resolve(&login);
        add(&mut login, linked);

        add(&mut self.read, [expand(&files.read), login.clone()].concat());
        add(&mut self.write, [expand(&files.write), temporary.clone(), caches.clone()].concat());
        add(&mut self.temporary, temporary);
        add(&mut self.caches, caches);
        add(&mut self.login, login);
        for glob in files.disposable.patterns_mut() {
            glob.float();
            glob.bind(places, false);
        }
        if !is_built_in {
            self.listed.append(files.disposable.clone());
        }
        self.disposable.append(files.disposable);
        self.build_products.append(files.build_products);
        self.secrets.append(files.secrets);
        self.bulk_threshold = files.bulk_threshold.map(|count| count.0).or(self.bulk_threshold);
    }

    /// Git stops if it cannot read a file that its configuration names.
    pub fn follow_git_config(&mut self, Places { home, workspace, .. }: &Places) {
        let configs = self.read.iter().filter(|path| path.ends_with(".gitconfig") || path.ends_with("git/config"));
        let mut named: Vec<PathBuf> = Vec::new();
        for (path, config) in Config::with_includes(configs.cloned().collect(), home) {
            // What is in the workspace is not the user's own word.
            if path.canonicalize().is_ok_and(|path| path.starts_with(workspace)) {
                return;
            }
            named.extend(config.needed_paths(home).chain([path]));
        }
        named.retain(|path| path.canonicalize().is_ok_and(|path| !home.starts_with(path)));
        add(&mut self.read, named);
    }
}

fn add(paths: &mut Vec<PathBuf>, more: Vec<PathBuf>) {
    for path in more {
        if !paths.iter().any(|known| known.as_os_str() == path.as_os_str()) {
            paths.push(path);
        }
    }
}

impl Policy {
    /// Where the sandbox may read, besides where it may write. Some may not exist.
    pub fn read_roots(&self) -> &[PathBuf] {
        &self.files.read
    }

    /// Where the sandbox may write, temporary directories and caches included. Some may not exist.
    pub fn write_roots(&self) -> &[PathBuf] {
        &self.files.write
    }

    /// The settings that name a mirror and that the sandbox cannot read.
    pub fn withheld_mirror_files(&self) -> impl Iterator<Item = &PathBuf> {
        let roots = || self.files.read.iter().chain(&self.files.write);
        self.files.withheld.iter().filter(move |file| !roots().any(|root| file.starts_with(root)))
    }

    /// With their symlinks resolved.
    pub fn temporary_roots(&self) -> &[PathBuf] {
        &self.files.temporary
    }

    /// Makes the caches and agent's directories that are missing: the floor can only grant what exists, and the sandbox
    /// cannot write beside them.
    pub fn create_caches(&self) {
        let is_missing = |cache: &&PathBuf| !cache.starts_with(&self.places.workspace) && !cache.exists();
        for cache in self.files.caches.iter().chain(&self.files.state).filter(is_missing) {
            // In a home that cannot be written, the tool would have no cache outside a sandbox either.
            let _ = state::create_private(cache);
        }
    }

    /// The outermost of [`Policy::disposable_ancestors`].
    pub fn is_disposable<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        self.disposable_ancestors(path).next()
    }

    /// The caches and disposable directories that `path` is or lies in, outermost first. Git may yet track their files.
    pub fn disposable_ancestors<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        let ancestors: Vec<&Path> = path.ancestors().collect();
        // A branch may be called `target`, and a workspace may lie in a cache. Neither is there to be thrown away.
        let candidates = (ancestors.into_iter().rev())
            .filter(|ancestor| !self.places.workspace.starts_with(ancestor))
            .take_while(|ancestor| !ancestor.ends_with(".git"));
        candidates
            .filter(|ancestor| self.is_cache(ancestor) || self.files.disposable.lists(|glob| glob.matches(ancestor)))
    }

    /// Whether one of [`Policy::disposable_ancestors`] needs no proof. The rest only have a built-in name.
    pub fn vouches_for(&self, directory: &Path) -> bool {
        self.is_cache(directory) || self.files.listed.lists(|glob| glob.matches(directory))
    }

    fn is_cache(&self, directory: &Path) -> bool {
        self.files.caches.iter().any(|cache| cache.as_os_str() == directory.as_os_str())
    }

    /// An agent's own directories, with its transcripts and logins.
    pub fn agent_state(&self) -> &[PathBuf] {
        &self.files.state
    }

    pub fn is_build_product(&self, name: &OsStr) -> bool {
        self.files.build_products.has(name)
    }

    pub fn is_secret(&self, name: &OsStr) -> bool {
        self.files.secrets.has(name)
    }

    /// How many deletions are not yet bulk.
    pub fn bulk_threshold(&self) -> u64 {
        self.files.bulk_threshold.unwrap_or(u64::MAX)
    }

    /// As they are named and, where that differs, as they resolved at the start.
    pub fn login_files(&self) -> &[PathBuf] {
        &self.files.login
    }

    pub fn is_login_file(&self, path: &Path) -> bool {
        self.files.login.iter().any(|login| login == path)
    }
}
