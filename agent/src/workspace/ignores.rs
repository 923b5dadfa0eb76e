//! Git's ignore rules, read as paths come to need them.

use std::{
    collections::HashMap,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::untrusted::{self, Cached};

/// A larger file ignores nothing.
const SIZE_LIMIT: u64 = 256 * 1024;
const CACHE_LIMIT: usize = 4096;

pub struct Ignores {
    began: SystemTime,
    /// As they were when the run began. One that has changed since, and was not kept in time, ignores nothing.
    first: HashMap<PathBuf, Arc<Gitignore>>,
    files: HashMap<PathBuf, Cached<Arc<Gitignore>>>,
    /// The user's own `core.excludesFile`.
    global: Option<Arc<Gitignore>>,
}

/// Which version of the rules is meant.
#[derive(Clone, Copy)]
pub enum Epoch {
    Now,
    Start,
}

impl Ignores {
    pub fn new() -> Self {
        Self { began: SystemTime::now(), first: HashMap::new(), files: HashMap::new(), global: None }
    }

    /// Whether a file was last changed before the run began.
    pub fn predates(&self, file: &Metadata) -> bool {
        SystemTime::UNIX_EPOCH + Duration::new(file.ctime().max(0).cast_unsigned(), file.ctime_nsec() as u32)
            < self.began
    }

    /// The rules that a file had at the start. Asking before it changes keeps them.
    pub fn first(&mut self, file: &Path) -> Arc<Gitignore> {
        if let Some(rules) = self.first.get(file) {
            return Arc::clone(rules);
        }
        let rules = Arc::new(parse(file));
        // Looked at afterwards, so that a change during the reading shows.
        let is_old = [fs::symlink_metadata(file), fs::metadata(file)]
            .into_iter()
            .all(|it| it.is_ok_and(|it| self.predates(&it)));
        let rules = if is_old { rules } else { Arc::new(Gitignore::empty()) };
        if self.first.len() >= CACHE_LIMIT {
            self.first.retain(|_, rules| !rules.is_empty());
        }
        if self.first.len() < CACHE_LIMIT {
            self.first.insert(file.to_owned(), Arc::clone(&rules));
        }
        rules
    }

    /// Whether `path` or a directory between it and `top` is ignored. `exclude` is the repository's own list.
    pub fn matches(&mut self, epoch: Epoch, top: &Path, exclude: Option<&Path>, path: &Path, is_dir: bool) -> bool {
        let Ok(relative) = path.strip_prefix(top) else { return false };
        let global = self.global.get_or_insert_with(|| Arc::new(GitignoreBuilder::new(".").build_global().0));
        let mut rules: Vec<(PathBuf, Arc<Gitignore>)> = vec![(top.to_owned(), global.clone())];
        rules.extend(exclude.map(|file| (top.to_owned(), self.load(epoch, file))));
        let mut current: PathBuf = top.to_owned();
        relative.components().any(|name| {
            rules.push((current.clone(), self.load(epoch, &current.join(".gitignore"))));
            current.push(name);
            let mut opinions = rules.iter().rev().filter_map(|(base, rules)| {
                Some(rules.matched(current.strip_prefix(base).ok()?, is_dir || current != path))
            });
            opinions.find(|opinion| !opinion.is_none()).is_some_and(|opinion| opinion.is_ignore())
        })
    }

    fn load(&mut self, epoch: Epoch, file: &Path) -> Arc<Gitignore> {
        if let Epoch::Start = epoch {
            return self.first(file);
        }
        if self.files.len() >= CACHE_LIMIT {
            self.files.clear();
        }
        self.files.entry(file.to_owned()).or_default().get(file, || Arc::new(parse(file))).clone()
    }
}

fn parse(file: &Path) -> Gitignore {
    let mut builder: GitignoreBuilder = GitignoreBuilder::new(".");
    for line in untrusted::lines(&untrusted::read(file, SIZE_LIMIT).unwrap_or_default()) {
        // Git too passes over a pattern that it cannot read.
        let _ = builder.add_line(None, &String::from_utf8_lossy(line));
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
