//! Where a call leaves the floor's inner ring, and what it would take to let it.

use std::{
    env,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, AtFlags},
    unistd::{self, AccessFlags},
};

use super::{action, sites::Sites};
use crate::{
    action::{Action, Facts, Kind},
    call::{Call, Entry, Object, Outside, Shape},
    floor::Standing,
    workspace::is_git_dir,
};

/// Each tool has a directory in these.
const TOOL_HOMES: [&str; 5] = [".config", ".cache", ".local", ".local/share", ".local/state"];
const TOOL_HOME_VARIABLES: [&str; 4] = ["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"];

#[derive(Clone, Debug)]
pub struct Crossing {
    /// It has the fact `outside`.
    pub action: Action,
    /// What one yes would open.
    pub unit: PathBuf,
    pub writes: bool,
    pub barrier: Option<Barrier>,
}

/// Why a yes would not help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Barrier {
    Closed,
    /// Moving or replacing it would take the workspace or a closed place along.
    Fixed,
    /// It is granted by name, and Landlock has the inode that was there before.
    Replaced,
    /// Its unit would be the home, or a directory that all tools share.
    TooWide,
    /// It is not in the outer ring.
    Unreachable,
}

/// One use of a path. With `replaces`, the name may come to stand for something else.
struct Use {
    reach: Outside,
    replaces: bool,
}

/// An error is the kernel's own: the file's mode refuses the call, with or without a sandbox.
pub fn crossings(sites: &Sites, call: &Call) -> Result<Vec<Crossing>, Errno> {
    let read = |kind: Kind, path: &Path| {
        // The gate has let the file be opened, perhaps as a copy.
        let is_refused = !sites.floor().may_read(path) || sites.is_private(path);
        let reach = Outside { kind, path: path.to_owned(), is_directory: false, shared_inode: None };
        is_refused.then_some(Use { reach, replaces: false })
    };
    let change = |kind: Kind, file: &Object, replaces: bool| {
        let reach = Outside::on(kind, file.path.clone(), &file.metadata);
        (file.metadata.nlink() > 0 && file.path.is_absolute()).then_some(Use { reach, replaces })
    };
    let name = |entry: &Entry, is_directory: bool, replaces: bool| {
        Some(Use {
            reach: Outside { kind: Kind::Create, path: entry.path(), is_directory, shared_inode: None },
            replaces,
        })
    };
    let is_named = |file: &Object| file.metadata.nlink() > 0 && file.path.is_absolute();
    let uses = match call {
        Call::Outside(reach) => [Some(Use { reach: reach.clone(), replaces: false }), None],
        Call::Exec(exec) if exec.identified => {
            [read(Kind::Exec, &exec.path), exec.interpreter.as_ref().and_then(|it| read(Kind::Exec, it))]
        }
        Call::Read { file } if is_named(file) => [read(Kind::Read, &file.path), None],
        Call::Load(load) if is_named(&load.file) => [read(Kind::Read, &load.file.path), None],
        Call::Write { file } | Call::Append { file } => [change(Kind::Overwrite, file, false), None],
        Call::Chmod { file } | Call::Touch { file } => [change(Kind::Chmod, file, false), None],
        Call::Delete { file, .. } => [change(Kind::Delete, file, !file.metadata.is_dir()), None],
        Call::Create { entry, shape } => [name(entry, *shape == Shape::Directory, *shape != Shape::Directory), None],
        Call::Link { entry, .. } => [name(entry, false, true), None],
        Call::Rename { source, entry, .. } => {
            [change(Kind::Rename, source, true), name(entry, source.metadata.is_dir(), true)]
        }
        _ => [None, None],
    };
    uses.into_iter().flatten().filter_map(|one| crossing(sites, &one).transpose()).collect()
}

fn crossing(sites: &Sites, Use { reach, replaces }: &Use) -> Result<Option<Crossing>, Errno> {
    let (floor, path) = (sites.floor(), reach.path.as_path());
    let subject = if reach.changes_name() { path.parent().unwrap_or(path) } else { path };
    // Landlock lets any directory be listed, and knows nothing of modes and times.
    let is_free = reach.kind == Kind::Chmod || reach.is_directory && !reach.writes();
    let is_reachable = is_free || floor.landlock_cover(subject, reach.writes()).is_some();
    let standing = floor.standing(reach);
    let barrier = match standing {
        _ if sites.is_private(path) => Some(Barrier::Closed),
        Standing::Granted if *replaces && sites.is_fixed(path) => Some(Barrier::Fixed),
        Standing::Granted if is_reachable => return Ok(None),
        Standing::Granted if floor.landlock_cover(path, true).is_some() => Some(Barrier::Unreachable),
        Standing::Granted => Some(Barrier::Replaced),
        _ if floor.is_closed(reach) => Some(Barrier::Closed),
        Standing::Served => Some(Barrier::Replaced),
        Standing::Outside if *replaces && sites.is_fixed(path) => Some(Barrier::Fixed),
        Standing::Outside => (!is_reachable).then_some(Barrier::Unreachable),
    };
    check_mode(reach, subject)?;

    let mut facts = Facts::OUTSIDE;
    facts.set(Facts::DIRECTORY, reach.is_directory);
    let workspace = sites.workspace();
    facts.set(Facts::SAME_REPOSITORY, workspace.top() != workspace.root() && path.starts_with(workspace.top()));
    // Git writes wherever it reads, so one question serves for both.
    let git_dir = workspace.distant_git_dir().filter(|git_dir| path.starts_with(git_dir)).map(Path::to_owned);
    let writes = reach.writes() || git_dir.is_some();
    let units = Units::new(sites.home(), workspace.root());
    let unit = git_dir.unwrap_or_else(|| units.around(path, reach.is_directory));
    let unit = floor.read_only_root(path).filter(|root| writes && root.starts_with(&unit)).map_or(unit, Path::to_owned);
    let barrier = barrier.or(units.is_shared(&unit).then_some(Barrier::TooWide));
    Ok(Some(Crossing { action: action(reach.kind, path, facts), unit, writes, barrier }))
}

fn check_mode(reach: &Outside, subject: &Path) -> Result<(), Errno> {
    let mode = match reach.kind {
        Kind::Read => AccessFlags::R_OK,
        Kind::Exec => AccessFlags::X_OK,
        Kind::Chmod if subject.symlink_metadata().is_ok_and(|file| file.uid() == unistd::geteuid().as_raw()) => {
            return Ok(());
        }
        _ => AccessFlags::W_OK,
    };
    match unistd::faccessat(AT_FDCWD, subject, mode, AtFlags::AT_EACCESS) {
        Err(errno @ (Errno::EACCES | Errno::EPERM | Errno::EROFS)) => Err(errno),
        _ => Ok(()),
    }
}

/// Divides the files outside into what a person thinks of as one thing.
struct Units<'a> {
    home: &'a Path,
    workspace: &'a Path,
    tool_homes: Vec<PathBuf>,
}

impl<'a> Units<'a> {
    fn new(home: &'a Path, workspace: &'a Path) -> Self {
        let chosen = TOOL_HOME_VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from);
        let named = TOOL_HOMES.iter().map(|name| home.join(name)).chain(chosen);
        Self { home, workspace, tool_homes: named.map(|path| path.canonicalize().unwrap_or(path)).collect() }
    }

    fn is_shared(&self, directory: &Path) -> bool {
        self.home.starts_with(directory) || self.tool_homes.iter().any(|it| it == directory && it.exists())
    }

    /// The repository around a path, else the tool's directory, else the directory, the new directory or the file.
    fn around(&self, path: &Path, is_directory: bool) -> PathBuf {
        let steps: Vec<&Path> = path.ancestors().take_while(|step| !self.is_shared(step)).collect();
        let is_repository = |step: &&&Path| step.join(".git").exists() || !step.ends_with(".git") && is_git_dir(step);
        let is_tools = |top: &&&Path| {
            let is_hidden = top.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            top.parent().is_some_and(|up| self.tool_homes.iter().any(|it| it == up) || up == self.home && is_hidden)
        };
        // Beside a workspace lie the user's other projects, and a directory at the top is the system's.
        let is_narrow = |up: &&&Path| !is_directory && !self.workspace.starts_with(up) && up.iter().count() > 2;
        let unit =
            steps.iter().find(is_repository).or(steps.last().filter(is_tools)).or(steps.get(1).filter(is_narrow));
        unit.map_or(path, |unit| unit).to_owned()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn one_yes_covers_a_repository_a_tool_a_directory_or_a_file() {
        let top = tempfile::tempdir().unwrap();
        let home = top.path().canonicalize().unwrap().join("home");
        for directory in [".git", ".config/.git", "code/app", "code/lib/.git", "bare/objects", "bare/refs", "bare/HEAD"]
        {
            fs::create_dir_all(home.join(directory)).unwrap();
        }
        let workspace = home.join("code/app");
        let units = Units::new(&home, &workspace);
        for (path, unit) in [
            ("code/lib/doc/a.md", "code/lib"),
            ("code/lib/.git/objects/ab", "code/lib"),
            ("bare/refs/heads/main", "bare"),
            (".config/gh/a/b", ".config/gh"),
            (".tool/a/b", ".tool"),
            ("Documents/tax/2026.pdf", "Documents/tax"),
            ("code/app-fix/", "code/app-fix"),
            ("code/notes.md", "code/notes.md"),
            ("diary", "diary"),
            (".config/mimeapps.list", ".config/mimeapps.list"),
        ] {
            assert_eq!(units.around(&home.join(path), path.ends_with('/')), home.join(unit), "{path}");
        }
        assert!(
            [&home, &home.join(".config"), Path::new("/")]
                .iter()
                .all(|wide| units.is_shared(&units.around(wide, true)))
        );
    }
}
