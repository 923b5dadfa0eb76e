//! The proof that a directory with a disposable name is that. A name is not enough: `src/target/x86.c` is source.

use std::{
    collections::HashMap,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::{call::Object, workspace::Workspace};

/// What tools put at the top of a directory that they can make again.
const MARKS: [&str; 9] = [
    "CACHEDIR.TAG",
    "pyvenv.cfg",
    "PKG-INFO",
    ".package-lock.json",
    ".modules.yaml",
    ".yarn-integrity",
    ".yarn-state.yml",
    "cmake.check_cache",
    "CMakeDirectoryInformation.cmake",
];
const CACHE_LIMIT: usize = 4096;

pub type IsOwn = Box<dyn Fn(BorrowedFd<'_>) -> bool + Send>;

pub struct Proofs {
    is_own: IsOwn,
    /// The directories that were seen with a mark, by inode and birth. `rm -r` may take the mark first.
    marked: HashMap<PathBuf, (u64, Option<SystemTime>)>,
}

impl Proofs {
    pub fn new(is_own: IsOwn) -> Self {
        Self { is_own, marked: HashMap::new() }
    }

    pub fn cover(&mut self, directory: &Path, workspace: &mut Workspace) -> bool {
        workspace.was_ignored(directory, true) || self.is_marked(directory, workspace)
    }

    /// A package manager is filling this directory, and leaves its mark only at the end.
    pub fn expect_mark(&mut self, directory: &Path) {
        if let Ok(found) = Object::at(directory, false)
            && found.metadata.is_dir()
            && (self.is_own)(found.handle.as_fd())
        {
            self.remember(&found);
        }
    }

    /// A mark that the sandbox could have put into an older directory does not count.
    fn is_marked(&mut self, directory: &Path, workspace: &Workspace) -> bool {
        let Ok(found) = Object::at(directory, false) else { return false };
        if self.marked.get(directory) == Some(&identity(&found)) {
            return true;
        }
        let mut marks = MARKS.iter().filter_map(|name| found.pinned_path().join(name).symlink_metadata().ok());
        let is_marked = found.metadata.is_dir()
            && marks.any(|mark| mark.is_file() && (workspace.predates(&mark) || (self.is_own)(found.handle.as_fd())));
        if is_marked {
            self.remember(&found);
        }
        is_marked
    }

    fn remember(&mut self, directory: &Object) {
        if self.marked.len() >= CACHE_LIMIT {
            self.marked.clear();
        }
        self.marked.insert(directory.path.clone(), identity(directory));
    }
}

fn identity(directory: &Object) -> (u64, Option<SystemTime>) {
    (directory.metadata.ino(), directory.metadata.created().ok())
}
