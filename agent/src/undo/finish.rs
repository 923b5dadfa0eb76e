//! Records what a run leaves behind, so that undo can tell its changes from later ones.

use std::{
    collections::BTreeSet,
    fmt, io,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{
    collect::{self, DAY},
    disk,
    journal::Line,
    recorder::{DEPTH_LIMIT, ENTRY_LIMIT, Inode, Recorder, Witness, inode},
    repository,
    state::State,
};
use crate::{call::Object, text::Escaped};

/// How much of the new content is hashed, in all and for one file. The rest is known by its size and time.
const HASH_BUDGET: u64 = 2 << 30;
const HASH_LIMIT: u64 = 256 << 20;

/// How many files differ from what they were. Directories are not counted, nor git's own files one by one.
#[derive(Debug, Default, PartialEq)]
pub struct Summary {
    changed: usize,
    created: usize,
    deleted: usize,
    in_git: bool,
    in_directories: bool,
    /// Safe to print.
    pub warnings: Vec<String>,
}

impl Recorder {
    /// To be called once nothing in the sandbox is alive.
    pub fn finish(mut self, witness: &mut Witness<'_>) -> Result<Summary> {
        let mut summary: Summary = Summary::default();
        let created: Vec<Line> = self.find_created(witness, &mut summary.warnings);
        self.journal.append(&created)?;
        let is_foreign =
            |object: &Object| !self.handled.contains(&inode(object)) && !(witness.is_own)(object.handle.as_fd());
        let lines: Vec<Line> = self.survey(&is_foreign, &mut summary);
        self.journal.append(&lines)?;
        if collect::age(&self.store.stamp()).is_none_or(|age| age >= DAY)
            && let Err(error) = collect::collect(&self.dirs, self.limits, DAY)
        {
            summary.warnings.push(format!("{error:#}"));
        }
        Ok(summary)
    }

    /// Ends the record of an undo, which has reported each of its changes.
    pub(super) fn close(mut self) -> Result<()> {
        let lines: Vec<Line> = self.survey(&|_| false, &mut Summary::default());
        self.journal.append(&lines)
    }

    /// Finds the sandbox's own files in the directories that were open to it, and in any that it may have made.
    fn find_created(&mut self, witness: &mut Witness<'_>, warnings: &mut Vec<String>) -> Vec<Line> {
        let mut pending: BTreeSet<PathBuf> = self.before.keys().chain(&self.opened).cloned().collect();
        let mut lines: Vec<Line> = Vec::new();
        while let Some(path) = pending.pop_first() {
            match self.own_files_in(&path, witness) {
                Ok(files) if lines.len() + files.len() > ENTRY_LIMIT => {
                    warnings.push(format!("more than {ENTRY_LIMIT} files were created; undo will leave the rest"));
                    break;
                }
                Ok(files) => {
                    for (path, is_directory, inode) in files {
                        self.handled.insert(inode);
                        pending.extend(is_directory.then(|| path.clone()));
                        self.before.insert(path.clone(), State::Absent);
                        lines.push(Line::Before { path, state: State::Absent });
                    }
                }
                Err(error) => warnings.push(format!("undo will leave what is in {}: {error}", Escaped::new(&path))),
            }
        }
        lines
    }

    /// Those that are not yet recorded, and whether each is a directory.
    fn own_files_in(&self, path: &Path, witness: &mut Witness<'_>) -> io::Result<Vec<(PathBuf, bool, Inode)>> {
        let Some(directory) = disk::find(path)?.filter(|found| found.metadata.is_dir()) else { return Ok(Vec::new()) };
        if (witness.is_disposable)(path) {
            return Ok(Vec::new());
        }
        if path.iter().count() >= DEPTH_LIMIT {
            return Err(io::Error::other(format!("it is more than {DEPTH_LIMIT} directories deep")));
        }
        let unknown = disk::list(&directory)?.into_iter().filter(|name| !self.before.contains_key(&path.join(name)));
        let children = unknown.filter_map(|name| disk::child(&directory, &name).ok());
        let own = children.filter(|child| (witness.is_own)(child.handle.as_fd()));
        let described = own.map(|child| (child.path.clone(), child.metadata.is_dir(), inode(&child)));
        Ok(described.filter(|(path, is_directory, _)| !(*is_directory && (witness.is_disposable)(path))).collect())
    }

    /// The journal's last lines.
    fn survey(&self, is_foreign: &dyn Fn(&Object) -> bool, summary: &mut Summary) -> Vec<Line> {
        let mut lines: Vec<Line> = Vec::new();
        let mut repositories: BTreeSet<&Path> = BTreeSet::new();
        let (mut budget, mut lost): (u64, usize) = (HASH_BUDGET, 0);
        for (path, before) in &self.before {
            let is_worth_reading = |size: u64| {
                let is_affordable: bool = size <= budget.min(HASH_LIMIT);
                budget -= if is_affordable { size } else { 0 };
                is_affordable || before.file().is_some_and(|file| file.sha256.is_some() && file.size == size)
            };
            let observed: io::Result<(bool, State)> = disk::find(path).and_then(|found| {
                let foreign: bool =
                    found.as_ref().is_some_and(|object| !object.metadata.is_dir() && is_foreign(object));
                Ok((foreign, State::read(found.as_ref(), is_worth_reading)?))
            });
            let (foreign, state) = match observed {
                Ok(observed) => observed,
                Err(error) => {
                    summary.warnings.push(format!("cannot look at {}: {error}", Escaped::new(path)));
                    continue;
                }
            };
            if !before.matches(&state) {
                summary.count(path, before, &state);
                repositories.extend(repository::enclosing(path));
                let is_intact: bool = before.file().zip(state.file()).is_some_and(|(old, new)| old.has_content_of(new));
                lost += usize::from(before.is_unread() && !is_intact);
            }
            lines.push(Line::After { path: path.clone(), state, foreign });
        }
        if lost > 0 {
            summary.warnings.push(format!("the old content of {} could not be saved", files(lost)));
        }
        for git_dir in repositories {
            // Without a digest, undo takes the repository to have moved on.
            let references = repository::references(git_dir, |path| self.before.contains_key(path)).unwrap_or_default();
            lines.push(Line::Repository { path: git_dir.to_owned(), references });
        }
        lines.push(Line::End);
        lines
    }
}

impl Summary {
    fn count(&mut self, path: &Path, before: &State, after: &State) {
        let is_file = |state: &State| !matches!(state, State::Absent | State::Directory(_));
        match (is_file(before), is_file(after)) {
            _ if repository::enclosing(path).is_some() => self.in_git = true,
            (true, true) => self.changed += 1,
            (false, true) => self.created += 1,
            (true, false) => self.deleted += 1,
            (false, false) => self.in_directories = true,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.changed + self.created + self.deleted == 0 && !self.in_git && !self.in_directories
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [(self.changed, "changed"), (self.created, "created"), (self.deleted, "deleted")];
        let mut parts: Vec<String> = Vec::new();
        for (count, verb) in counts.into_iter().filter(|(count, _)| *count > 0) {
            parts.push(format!("{} {verb}", if parts.is_empty() { files(count) } else { count.to_string() }));
        }
        parts.extend(self.in_git.then(|| ".git changed".to_owned()));
        if parts.is_empty() {
            parts.push(if self.in_directories { "only directories changed" } else { "no file changed" }.to_owned());
        }
        formatter.write_str(&parts.join(", "))
    }
}

fn files(count: usize) -> String {
    format!("{count} {}", if count == 1 { "file" } else { "files" })
}
