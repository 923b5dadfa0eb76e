//! Git's ignore rules, read as paths come to need them.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::untrusted::{self, Cached};

/// A larger file ignores nothing.
const SIZE_LIMIT: u64 = 256 * 1024;
const CACHE_LIMIT: usize = 4096;

#[derive(Default)]
pub struct Ignores {
    files: HashMap<PathBuf, Cached<Arc<Gitignore>>>,
    /// The user's own `core.excludesFile`.
    global: Option<Arc<Gitignore>>,
}

impl Ignores {
    /// Whether `path` or a directory between it and `top` is ignored. `exclude` is the repository's own list.
    pub fn matches(&mut self, top: &Path, exclude: Option<&Path>, path: &Path, is_dir: bool) -> bool {
        let Ok(relative) = path.strip_prefix(top) else { return false };
        let global = self.global.get_or_insert_with(|| Arc::new(GitignoreBuilder::new(".").build_global().0));
        let mut rules: Vec<(PathBuf, Arc<Gitignore>)> = vec![(top.to_owned(), global.clone())];
        rules.extend(exclude.map(|file| (top.to_owned(), self.load(file))));
        let mut current: PathBuf = top.to_owned();
        relative.components().any(|name| {
            rules.push((current.clone(), self.load(&current.join(".gitignore"))));
            current.push(name);
            let mut opinions = rules.iter().rev().filter_map(|(base, rules)| {
                Some(rules.matched(current.strip_prefix(base).ok()?, is_dir || current != path))
            });
            opinions.find(|opinion| !opinion.is_none()).is_some_and(|opinion| opinion.is_ignore())
        })
    }

    fn load(&mut self, file: &Path) -> Arc<Gitignore> {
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
