//! Where a sandbox may read and write.
//!
//! The *inner ring* is what it may use now: the policy's roots, and the places that a flag or a person has opened. The
//! *outer ring* is what could still be opened. Landlock holds the sandbox to both together, and a gate to the inner one.
//! The *closed places* are in neither. Every path here is absolute and has no symlink in it.

use std::{
    collections::HashSet,
    fs,
    io::{self, IsTerminal},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    sync::{Mutex, OnceLock},
};

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use syshold_core::{
    copies::SettingsFile,
    paths::{is_within, open_resolved},
    policy::{resolve_existing, resolve_parent},
};
use syshold_sys::process;

use super::ruleset::{self, Rules};
use crate::{action::Kind, call::Outside, sync::lock};

/// A pty that the sandbox will make has no inode yet, so Landlock can grant only all of `/dev/pts`. The gates refuse
/// the ones that belong to somebody else.
const TERMINALS: [&str; 3] = ["/dev/tty", "/dev/ptmx", "/dev/pts"];
/// So many files of each closed place are searched for other names, nearest first.
const LINK_SEARCH_LIMIT: usize = 512;

/// What lies beyond the policy's roots.
#[derive(Default)]
pub(crate) struct Beyond {
    /// The tops of the outer ring, each with whether it may be written.
    pub outer: Vec<(PathBuf, bool)>,
    pub closed: Vec<PathBuf>,
    pub settings: Vec<SettingsFile>,
    /// Files that `access` should not find, since their tools have been led to a copy.
    pub hidden: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Floor {
    /// The directories that can be read.
    read: Vec<PathBuf>,
    /// The other roots for reading: files, and what does not exist yet. These grants follow the name.
    names: Vec<PathBuf>,
    write: Vec<PathBuf>,
    opened: Mutex<Vec<(PathBuf, bool)>>,
    closed: Vec<PathBuf>,
    /// The closed files that have other names, by device and inode.
    closed_inodes: OnceLock<HashSet<(u64, u64)>>,
    settings: Vec<SettingsFile>,
    hidden: Vec<PathBuf>,
    rules: Rules,
    /// Whether a gate reports what is outside. If not, there is one ring, and Landlock keeps it.
    is_watched: bool,
}

/// How the floor stands to one use of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Granted,
    /// The sandbox may have the file's [content](Floor::content), and cannot have the file.
    Served,
    Outside,
}

impl Floor {
    /// Grants these roots, terminals, and the files behind stdio. A root that cannot be reached is left out.
    pub fn new(read: &[PathBuf], write: &[PathBuf]) -> Result<Self> {
        Self::lay(read, write, None)
    }

    pub(crate) fn lay(read: &[PathBuf], write: &[PathBuf], beyond: Option<Beyond>) -> Result<Self> {
        let is_watched = beyond.is_some();
        let Beyond { outer, mut closed, settings, hidden } = beyond.unwrap_or_default();
        let roots = write.iter().map(PathBuf::as_path).chain(TERMINALS.map(Path::new));
        let mut write: Vec<PathBuf> =
            roots.filter_map(resolve).filter_map(|(root, found)| found.and(Some(root))).collect();
        let (mut directories, mut names, mut missing) = (Vec::new(), Vec::new(), Vec::new());
        for root in read {
            let Some((real, found)) = resolve(root) else { continue };
            if found.as_ref().is_some_and(fs::Metadata::is_dir) {
                directories.push(real);
            } else {
                // An editor may put a file in the place of a link.
                names.extend((real != *root).then(|| resolve_parent(root)).flatten().filter(|link| *link != real));
                if found.is_some() { &mut names } else { &mut missing }.push(real);
            }
        }
        for stream in [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()] {
            match file_behind(stream) {
                Some((path, OFlag::O_RDONLY)) => names.push(path),
                Some((path, _)) => write.push(path),
                None => {}
            }
        }
        closed.extend(settings.iter().filter(|file| file.hides_tokens).map(|file| file.path.clone()));
        let is_there = |place: &&Path| place.symlink_metadata().is_ok();
        let present = OnceLock::<Vec<&Path>>::new();
        let outer = outer.into_iter().flat_map(|(top, writes)| {
            let present = present.get_or_init(|| closed.iter().map(PathBuf::as_path).filter(is_there).collect());
            ruleset::all_but(&top, present).into_iter().map(move |path| (path, writes))
        });
        let readable = directories.iter().chain(&names).map(|root| (root.clone(), false));
        let rules = Rules::new(write.iter().map(|root| (root.clone(), true)).chain(readable).chain(outer), is_watched)?;
        drop(present);
        names.append(&mut missing);
        let (read, (opened, closed_inodes)) = (directories, Default::default());
        Ok(Self { read, names, write, opened, closed, closed_inodes, settings, hidden, rules, is_watched })
    }

    pub fn may_read(&self, path: &Path) -> bool {
        self.root_of(path, false).is_some()
            || self.name_of(path).is_some()
            || self.opened_place_of(path, false).is_some()
    }

    pub fn may_write(&self, path: &Path) -> bool {
        self.root_of(path, true).is_some() || self.opened_place_of(path, true).is_some()
    }

    pub(crate) fn standing(&self, reach: &Outside) -> Standing {
        let (path, writes) = (reach.path.as_path(), reach.writes());
        let subject = if reach.changes_name() { path.parent().unwrap_or(path) } else { path };
        let is_listing = reach.is_directory && !writes;
        if self.root_of(subject, writes).is_some() || is_listing && self.leads_to_a_grant(path) {
            return Standing::Granted;
        }
        let settings = self.settings.iter().find(|file| file.hides_tokens && file.path == path);
        match self.name_of(path).filter(|_| !writes) {
            _ if settings.is_some() && reach.kind == Kind::Read => Standing::Served,
            Some(_) if self.rules.cover(path, false).is_some() => Standing::Granted,
            Some(name) if name == path && reach.kind == Kind::Read => Standing::Served,
            _ if self.opened_place_of(path, writes).is_some() && !self.is_closed(reach) => Standing::Granted,
            _ => Standing::Outside,
        }
    }

    /// Takes a place into the inner ring, less the closed places in it.
    pub(crate) fn open(&self, place: PathBuf, writes: bool) {
        self.closed_inodes();
        let mut opened = lock(&self.opened);
        if !opened.iter().any(|(known, may_write)| *known == place && *may_write == writes) {
            opened.push((place, writes));
        }
    }

    /// The highest of `path` and its directories in which everything is granted, and will stay so.
    pub(crate) fn widest(&self, path: &Path, writes: bool) -> Option<PathBuf> {
        // A settings file that held no token is granted as the file that it was.
        let is_granted = |name: &&Path| {
            self.rules.cover(name, false).is_some_and(|at| at == *name || !self.is_in_closed_place(name))
        };
        if let Some(root) = self.root_of(path, writes).or(self.name_of(path).filter(|name| !writes && is_granted(name)))
        {
            return Some(root.to_owned());
        }
        let place = self.opened_place_of(path, writes)?;
        let holes = || self.closed.iter().chain(self.read_only().filter(|root| writes && **root != place));
        let is_whole = |top: &&Path| is_within(top, &place) && !holes().any(|hole| is_within(hole, top));
        path.ancestors().take_while(is_whole).last().map(Path::to_owned)
    }

    /// The roots that exist or may come to, each with whether it may be written.
    pub(crate) fn roots(&self) -> impl Iterator<Item = (&Path, bool)> {
        let readable = self.read_only().map(|root| (root.as_path(), false));
        readable.chain(self.write.iter().map(|root| (root.as_path(), true)))
    }

    /// The place of a rule by which Landlock allows a path. What it refuses, nobody can grant during this run.
    pub(crate) fn landlock_cover(&self, path: &Path, writes: bool) -> Option<&Path> {
        self.rules.cover(path, writes)
    }

    pub(crate) fn is_closed(&self, reach: &Outside) -> bool {
        self.is_in_closed_place(&reach.path)
            || reach.shared_inode.is_some_and(|inode| self.closed_inodes().contains(&inode))
    }

    /// Whether a path is a closed place or lies in one.
    pub(crate) fn is_in_closed_place(&self, path: &Path) -> bool {
        self.closed.iter().any(|place| is_within(path, place))
    }

    /// Whether moving or replacing a path would take a closed place along.
    pub(crate) fn holds_closed(&self, path: &Path) -> bool {
        self.root_of(path, true).is_none() && self.closed.iter().any(|place| is_within(place, path))
    }

    /// Whether a file with several names could be a closed one, under this granted place.
    pub(crate) fn doubts_links(&self, place: &Path) -> bool {
        self.root_of(place, false).is_none() && self.closed_inodes.get().is_some_and(|inodes| !inodes.is_empty())
    }

    /// The deepest root around a path that is granted only for reading. It holds programs or settings that count outside,
    /// so a yes to write somewhere above it stops there.
    pub(crate) fn read_only_root(&self, path: &Path) -> Option<&Path> {
        let roots = self.read_only().filter(|root| is_within(path, root));
        roots.max_by_key(|root| root.as_os_str().len()).map(PathBuf::as_path)
    }

    /// What the sandbox gets of a [served](Standing::Served) file. None if, as it is now, it can have the file itself.
    /// Landlock must not apply to the calling thread.
    pub(crate) fn content(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let masked = self.settings.iter().find(|file| file.hides_tokens && file.path == path);
        if self.rules.cover(path, false).is_some() && !masked.is_some_and(SettingsFile::holds_token) {
            return Ok(None);
        }
        masked.unwrap_or(&SettingsFile::whole(path.into())).content().map(Some)
    }

    pub(crate) fn hidden(&self) -> &[PathBuf] {
        &self.hidden
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.is_watched
    }

    /// Leaves the calling thread, and those that it starts, with no more access to files than the sandbox has.
    pub fn confine_thread(&self) -> Result<()> {
        process::confine(self.ruleset()).context("cannot enter the Landlock domain")
    }

    pub(super) fn ruleset(&self) -> BorrowedFd<'_> {
        self.rules.descriptor()
    }

    fn read_only(&self) -> impl Iterator<Item = &PathBuf> {
        self.read.iter().chain(&self.names)
    }

    fn root_of(&self, path: &Path, writes: bool) -> Option<&Path> {
        let mut roots = self.read.iter().filter(|_| !writes).chain(&self.write);
        roots.find(|root| is_within(path, root)).map(PathBuf::as_path)
    }

    fn name_of(&self, path: &Path) -> Option<&Path> {
        self.names.iter().find(|name| is_within(path, name)).map(PathBuf::as_path)
    }

    fn opened_place_of(&self, path: &Path, writes: bool) -> Option<PathBuf> {
        let opened = lock(&self.opened);
        let is_writable = |place: &Path| self.read_only_root(path).is_none_or(|root| is_within(place, root));
        let mut places = opened.iter().filter(|(place, _)| is_within(path, place) && !self.is_in_closed_place(path));
        places.find(|(place, may_write)| !writes || *may_write && is_writable(place)).map(|(place, _)| place.clone())
    }

    /// Programs list each directory above their own.
    fn leads_to_a_grant(&self, directory: &Path) -> bool {
        let is_below = |place: &Path| place != directory && is_within(place, directory);
        let is_above =
            self.roots().any(|(root, _)| is_below(root)) || lock(&self.opened).iter().any(|it| is_below(&it.0));
        is_above && !self.is_in_closed_place(directory)
    }

    fn closed_inodes(&self) -> &HashSet<(u64, u64)> {
        self.closed_inodes.get_or_init(|| self.closed.iter().flat_map(|place| shared_inodes(place)).collect())
    }
}

/// As [`resolve_existing`], with what is there. Most roots have no symlink in them and many do not exist, and then one
/// lookup tells both.
fn resolve(root: &Path) -> Option<(PathBuf, Option<fs::Metadata>)> {
    match open_resolved(root) {
        Some(handle) => Some((root.components().collect(), handle.and_then(|it| fs::File::from(it).metadata().ok()))),
        None => resolve_existing(root).map(|real| (real.clone(), real.metadata().ok())),
    }
}

fn shared_inodes(place: &Path) -> Vec<(u64, u64)> {
    let (mut paths, mut inodes) = (vec![place.to_owned()], Vec::new());
    for next in 0..LINK_SEARCH_LIMIT {
        let Some(path) = paths.get(next) else { break };
        match path.symlink_metadata() {
            Ok(file) if file.is_dir() => {
                let entries = fs::read_dir(path).into_iter().flatten().flatten();
                paths.extend(entries.take(LINK_SEARCH_LIMIT.saturating_sub(paths.len())).map(|entry| entry.path()));
            }
            Ok(file) if file.nlink() > 1 => inodes.push((file.dev(), file.ino())),
            _ => {}
        }
    }
    inodes
}

/// What `/dev/stdout` and its like lead to, and how it is open. A pipe or a socket has no path and needs no rule; a
/// terminal is replaced by the sandbox's own; a directory would grant all that is in it.
fn file_behind(stream: BorrowedFd<'_>) -> Option<(PathBuf, OFlag)> {
    let path: PathBuf = fs::canonicalize(format!("/proc/self/fd/{}", stream.as_raw_fd())).ok()?;
    let mode: OFlag = OFlag::from_bits_retain(fcntl(stream, FcntlArg::F_GETFL).ok()?) & OFlag::O_ACCMODE;
    (!stream.is_terminal() && !path.is_dir()).then_some((path, mode))
}

#[cfg(test)]
mod tests {
    use std::{os::unix::fs::symlink, thread};

    use super::*;

    #[test]
    fn the_kernel_agrees_with_may_read_and_may_write() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        let files = ["read", "write", "write-not"].map(|name| top.join(name).join("file"));
        for file in &files {
            fs::create_dir(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        symlink("write", top.join("link")).unwrap();
        let floor = Floor::new(&[top.join("read"), top.join("missing")], &[top.join("link")]).unwrap();
        let attempt = || files.each_ref().map(|file| (fs::read(file).is_ok(), fs::write(file, "x").is_ok()));
        let confined = thread::scope(|scope| scope.spawn(|| floor.confine_thread().map(|()| attempt())).join());

        let expected = [(true, false), (true, true), (false, false)];
        assert_eq!(confined.unwrap().unwrap(), expected);
        assert_eq!(files.each_ref().map(|file| (floor.may_read(file), floor.may_write(file))), expected);
        assert_eq!(attempt(), [(true, true); 3], "other threads stay free");
    }
}
