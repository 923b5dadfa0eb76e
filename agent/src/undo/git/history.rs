//! The versions of a file in the user's own commits. Every commit and tree on the way is checked against its name,
//! since a sandbox can write objects.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::{OsStr, OsString},
    fs::{File, Metadata},
    io::{BufRead, BufReader},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{Graph, References};
use crate::{
    state::Dirs,
    undo::{
        journal::{self, Line},
        state::State,
    },
    workspace::Config,
};

/// How many commits are looked at, newest first, besides the tips.
const COMMIT_LIMIT: usize = 5000;

/// Where a repository's branches stood at one moment.
pub struct Tips(BTreeSet<String>);

impl Tips {
    /// A reference counts only if its file `is_trusted`.
    pub fn read(git_dir: &Path, is_trusted: impl Fn(&Metadata) -> bool) -> Self {
        let config = Config::read(&git_dir.join("config")).unwrap_or_default();
        Self(References::read_where(git_dir, is_trusted).unwrap_or_default().branch_tips(&config))
    }
}

/// For each name, its modes and ids in any version of one directory.
type Listing = HashMap<OsString, BTreeSet<(u32, String)>>;

pub struct History {
    graph: Graph,
    roots: BTreeSet<String>,
    listings: HashMap<PathBuf, Listing>,
}

impl History {
    /// That which the tips reach, short of the commits that a recorded run made.
    pub fn read(dirs: &Dirs, git_dir: &Path, Tips(tips): &Tips) -> Result<Self> {
        let (graph, made) = (Graph::new(dirs, git_dir)?, made_by_runs(dirs, git_dir)?);
        let has_packs = made.iter().any(|name| name.starts_with("objects/pack"));
        let mut commits = graph.objects(&(&graph.ancestry(tips, COMMIT_LIMIT)? | tips))?;
        let (mut pending, mut roots) = (Vec::from_iter(tips.iter().cloned()), BTreeSet::new());
        while let Some(id) = pending.pop() {
            let Some(commit) = commits.remove(&id) else { continue };
            pending.extend(header(&commit, "parent "));
            roots.extend(header(&commit, "tree ").take(1).filter(|_| !graph.is_own(&id, &made, has_packs)));
        }
        Ok(Self { graph, roots, listings: HashMap::new() })
    }

    /// The mode and the id of all that a path has been. It is relative to the top of the working tree.
    pub fn versions(&mut self, path: &Path) -> Result<BTreeSet<(u32, String)>> {
        let Some((directory, name)) = path.parent().zip(path.file_name()) else {
            return Ok(self.roots.iter().map(|id| (libc::S_IFDIR, id.clone())).collect());
        };
        if !self.listings.contains_key(directory) {
            let trees = self.versions(directory)?.into_iter().filter(|(mode, _)| *mode == libc::S_IFDIR);
            let mut listing = Listing::new();
            for (id, tree) in self.graph.objects(&trees.map(|(_, id)| id).collect())? {
                for (mode, name, id) in entries(&tree, id.len() / 2) {
                    listing.entry(name.to_owned()).or_default().insert((mode, hex::encode(id)));
                }
            }
            self.listings.insert(directory.to_owned(), listing);
        }
        Ok(self.listings[directory].get(name).cloned().unwrap_or_default())
    }
}

fn header<'a>(commit: &'a [u8], field: &'a str) -> impl Iterator<Item = String> {
    let lines = commit.split(|byte| *byte == b'\n').take_while(|line| !line.is_empty());
    lines.filter_map(move |line| Some(str::from_utf8(line).ok()?.strip_prefix(field)?.to_owned()))
}

/// Each is a mode in octal, a space, a name, a NUL and an id.
fn entries(mut tree: &[u8], id_size: usize) -> impl Iterator<Item = (u32, &OsStr, &[u8])> {
    std::iter::from_fn(move || {
        let (head, rest) = tree.split_at(tree.iter().position(|byte| *byte == 0)?);
        let (mode, name) = head.split_at(head.iter().position(|byte| *byte == b' ')?);
        let id;
        (id, tree) = rest[1..].split_at_checked(id_size)?;
        Some((u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?, OsStr::from_bytes(&name[1..]), id))
    })
}

/// The files of the object store that the journals show as new, by their paths in the git directory.
fn made_by_runs(dirs: &Dirs, git_dir: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut made = BTreeSet::new();
    for journal in dirs.sandboxes()?.iter().filter_map(|id| File::open(journal::path(dirs, id)).ok()) {
        let lines = BufReader::new(journal).lines().map_while(Result::ok).filter(|line| line.contains("/objects/"));
        made.extend(lines.filter_map(|line| match Line::parse(line.as_bytes())? {
            Line::Before { path, state: State::Absent } | Line::Rename(journal::Rename { to: path, .. }) => {
                Some(path.strip_prefix(git_dir).ok()?.to_owned())
            }
            _ => None,
        }));
    }
    Ok(made)
}
