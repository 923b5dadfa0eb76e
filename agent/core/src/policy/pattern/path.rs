//! Paths and path globs, which start at `/`, `~`, a variable or the workspace.

use std::{
    collections::HashMap,
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    str::FromStr,
    sync::{Arc, PoisonError, RwLock},
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Deserializer};

use super::{Glob, glob::match_with_stars};
use crate::{
    paths::{self, below, is_within},
    policy::value,
};

/// What the paths in a policy are relative to.
#[derive(Clone, Debug)]
pub struct Places {
    pub home: PathBuf,
    pub workspace: PathBuf,
    pub variables: HashMap<OsString, OsString>,
    pub annexes: Annexes,
}

/// Directories besides the workspace in which a glob that starts with `**` matches. They come during a run.
#[derive(Clone, Debug, Default)]
pub struct Annexes(Arc<RwLock<Vec<PathBuf>>>);

impl Annexes {
    pub fn add(&self, directory: PathBuf) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).push(directory.components().collect());
    }

    /// The annex's own name stays, since it may be a guarded one.
    fn strip<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let annexes = self.0.read().unwrap_or_else(PoisonError::into_inner);
        below(path, annexes.iter().find(|annex| is_within(path, annex))?.parent()?)
    }
}

impl Places {
    /// The paths in a variable, which may hold a list as `PATH` does.
    ///
    /// The home and what is above it are left out: a stray `TMPDIR=$HOME` must not open it.
    fn in_variable(&self, name: &str) -> Vec<PathBuf> {
        let paths = self.variables.get(OsStr::new(name)).into_iter().flat_map(env::split_paths);
        let holds_home = |path: &PathBuf| resolve_existing(path).is_none_or(|path| self.home.starts_with(path));
        paths.filter(|path| path.is_absolute() && !holds_home(path)).collect()
    }
}

/// A path with no wildcard.
#[derive(Clone, Debug)]
pub struct Root {
    /// If it is set, its value stands in for `base`.
    variable: Option<String>,
    base: Option<Base>,
    rest: PathBuf,
}

/// A directory, and a path from it.
#[derive(Clone, Debug)]
enum Base {
    Home(PathBuf),
    /// An absolute path ignores the workspace.
    Workspace(PathBuf),
}

impl Root {
    /// Every path that it stands for: none if its variable is unset, several if that holds a list.
    pub fn expand(&self, places: &Places) -> Vec<PathBuf> {
        let mut bases: Vec<PathBuf> = self.variable.as_ref().map(|name| places.in_variable(name)).unwrap_or_default();
        if bases.is_empty() {
            bases.extend(self.base.as_ref().map(|base| match base {
                Base::Home(path) => places.home.join(path),
                Base::Workspace(path) => places.workspace.join(path),
            }));
        }
        bases.iter().map(|base| base.join(&self.rest).components().collect()).collect()
    }

    /// Splits off where a path starts, and returns the text after that.
    fn start(text: &str) -> Result<(Self, &str)> {
        ensure!(!text.is_empty() && !text.contains('\0'), "this is no path; write `.` for the workspace");
        let root = |variable: Option<&str>, base: Option<Base>| Self {
            variable: variable.map(str::to_owned),
            base,
            rest: PathBuf::new(),
        };
        let (first, rest): (&str, &str) = text.split_once('/').unwrap_or((text, ""));
        if let Some(braced) = text.strip_prefix("${") {
            let (inside, rest): (&str, &str) = braced.split_once('}').context("a `${` is not closed; add the `}`")?;
            let (name, default): (&str, Option<&str>) =
                inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
            let base: Option<Base> = default.map(|path| match path.strip_prefix("~/") {
                Some(path) => Base::Home(path.into()),
                None => Base::Workspace(path.into()),
            });
            return Ok(if name == "HOME" {
                (root(None, Some(Base::Home(PathBuf::new()))), rest)
            } else {
                (root(Some(name), base), rest)
            });
        }
        Ok(match first {
            "" => (root(None, Some(Base::Workspace("/".into()))), rest),
            "~" | "$HOME" => (root(None, Some(Base::Home(PathBuf::new()))), rest),
            _ if first.starts_with('~') => bail!("`~` is only your own home; write `~/` or the whole path"),
            _ if first.starts_with('$') => (root(Some(&first[1..]), None), rest),
            _ => (root(None, Some(Base::Workspace(PathBuf::new()))), text),
        })
    }
}

impl FromStr for Root {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (start, rest): (Self, &str) = Self::start(text)?;
        ensure!(!rest.contains('*'), "this takes no wildcard; name the directory, which covers all that is in it");
        Ok(Self { rest: rest.trim_start_matches('/').into(), ..start })
    }
}

impl<'de> Deserialize<'de> for Root {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        value::parsed(deserializer, "a path in quotes", str::parse)
    }
}

/// A fixed prefix, then components with wildcards. It matches nothing until it is [bound](PathGlob::bind), and then
/// only [tidy](paths) paths.
#[derive(Clone, Debug)]
pub struct PathGlob {
    root: Root,
    /// What `root` stands for.
    prefixes: Vec<PathBuf>,
    steps: Vec<Step>,
    /// Written as one name, with no `/`.
    is_bare: bool,
    annexes: Option<Annexes>,
}

#[derive(Clone, Debug)]
enum Step {
    /// `**`: any number of components, none included.
    AnyDepth,
    Name(Glob),
}

impl PathGlob {
    /// Matches this absolute path and no other.
    pub fn exact(path: &Path) -> Self {
        let root: Root = Root { variable: None, base: Some(Base::Workspace(path.to_owned())), rest: PathBuf::new() };
        Self { root, prefixes: vec![paths::tidy(path).into_owned()], steps: Vec::new(), is_bare: false, annexes: None }
    }

    /// Fixes where the glob starts.
    ///
    /// Targets have their symlinks resolved, so the prefix counts both as written and resolved. A symlink in the
    /// workspace is anyone's to plant, so it is followed only with `trust_workspace`.
    pub fn bind(&mut self, places: &Places, trust_workspace: bool) {
        self.prefixes = self.root.expand(places);
        let resolved: Vec<PathBuf> = (self.prefixes.iter())
            .filter(|prefix| {
                **prefix != places.workspace && (trust_workspace || !prefix.starts_with(&places.workspace))
            })
            .filter_map(|prefix| resolve_existing(prefix).filter(|resolved| resolved != prefix))
            .collect();
        self.prefixes.extend(resolved);
        let floats =
            matches!(self.steps.first(), Some(Step::AnyDepth)) && self.prefixes == [places.workspace.as_path()];
        self.annexes = floats.then(|| places.annexes.clone());
    }

    /// Every path that it matches is one of these or lies below.
    pub fn prefixes(&self) -> &[PathBuf] {
        &self.prefixes
    }

    /// Makes a bare name match at any depth, as in `.gitignore`.
    pub fn float(&mut self) {
        if self.is_bare {
            let name: PathBuf = std::mem::take(&mut self.root.rest);
            self.steps.splice(0..0, name.iter().map(|name| Step::Name(Glob::exact(name))));
            self.steps.insert(0, Step::AnyDepth);
        }
    }

    pub fn matches(&self, path: &Path) -> bool {
        // Most paths fail here, at a cost that does not grow with their depth.
        if let Some(Step::Name(last)) = self.steps.last()
            && paths::names(path).next_back().is_some_and(|name| !last.matches(name))
        {
            return false;
        }
        self.remainders(path).any(|names| matches(&self.steps, &names))
    }

    /// Whether it matches `directory` and all that is below.
    pub fn matches_all_within(&self, directory: &Path) -> bool {
        matches!(self.steps.last(), Some(Step::AnyDepth)) && self.matches(directory)
    }

    /// Whether the fixed prefix is `path` or lies below it.
    pub fn starts_under(&self, path: &Path) -> bool {
        self.prefixes.iter().any(|prefix| is_within(prefix, path))
    }

    /// Whether it could match `directory` or anything below it.
    pub fn may_match_within(&self, directory: &Path) -> bool {
        let is_on_the_way = |names: Vec<&OsStr>| (0..=self.steps.len()).any(|end| matches(&self.steps[..end], &names));
        self.starts_under(directory) || self.remainders(directory).any(is_on_the_way)
    }

    /// Globs of which one matches the *landmark* of any matching path: the last component that has a telling name.
    ///
    /// It is `hooks` for `.git/hooks/**`. With no such component, as in `/**`, there are none.
    pub fn landmarks(&self) -> Vec<Glob> {
        match self.steps[..self.landmark_depth()].last() {
            Some(Step::Name(glob)) => vec![glob.clone()],
            _ => self.prefixes.iter().filter_map(|prefix| prefix.file_name()).map(Glob::exact).collect(),
        }
    }

    /// Whether the landmark is the last component of every matching path.
    pub fn ends_at_landmark(&self) -> bool {
        self.landmark_depth() == self.steps.len()
    }

    /// Whether a matching path can lie below `directory` with its landmark already passed.
    pub fn is_past_landmark(&self, directory: &Path) -> bool {
        let steps: &[Step] = &self.steps[..self.landmark_depth()];
        !self.ends_at_landmark()
            && self.remainders(directory).any(|names| (0..=names.len()).any(|end| matches(steps, &names[..end])))
    }

    /// How many steps lead up to and include the landmark. With none, it is the end of the prefix.
    fn landmark_depth(&self) -> usize {
        let is_telling = |step: &Step| matches!(step, Step::Name(glob) if glob.is_selective());
        self.steps.iter().rposition(is_telling).map_or(0, |index| index + 1)
    }

    /// The components of `path` after each prefix that it has.
    fn remainders<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = Vec<&'a OsStr>> {
        let annexes = self.annexes.iter().filter(|_| !self.prefixes.iter().any(|prefix| is_within(path, prefix)));
        (self.prefixes.iter().filter_map(|prefix| below(path, prefix)))
            .chain(annexes.filter_map(|annexes| annexes.strip(path)))
            .map(|rest| paths::names(rest).collect())
    }
}

fn matches(steps: &[Step], names: &[&OsStr]) -> bool {
    let accepts = |step: &Step, name: &&OsStr| matches!(step, Step::Name(glob) if glob.matches(name));
    match_with_stars(steps, names, |step| matches!(step, Step::AnyDepth), accepts)
}

/// Resolves the symlinks in as much of a path as exists.
pub fn resolve_existing(path: &Path) -> Option<PathBuf> {
    if paths::open_resolved(path).is_some() {
        return Some(path.components().collect());
    }
    path.ancestors().find_map(|ancestor| {
        let mut resolved: PathBuf = ancestor.canonicalize().ok()?;
        resolved.extend(path.strip_prefix(ancestor).ok()?);
        Some(resolved)
    })
}

/// Resolves every symlink but a final one.
pub fn resolve_parent(path: &Path) -> Option<PathBuf> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => Some(resolve_existing(parent)?.join(name)),
        _ => resolve_existing(path),
    }
}

impl FromStr for PathGlob {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (mut root, rest): (Root, &str) = Root::start(text)?;
        let mut steps: Vec<Step> = Vec::new();
        for component in rest.split('/').filter(|component| !matches!(*component, "" | ".")) {
            ensure!(component != "..", "a glob cannot go up with `..`; write the whole path");
            if component == "**" {
                steps.push(Step::AnyDepth);
                continue;
            }
            let glob: Glob = component.parse()?;
            match glob.literal() {
                Some(name) if steps.is_empty() => root.rest.push(OsStr::from_bytes(&name)),
                _ => steps.push(Step::Name(glob)),
            }
        }
        let is_bare: bool = rest == text && !text.trim_end_matches('/').contains('/');
        // A trailing slash means a directory, and whoever names one means what is in it too.
        if text.ends_with('/') {
            steps.push(Step::AnyDepth);
        }
        Ok(Self { root, prefixes: Vec::new(), steps, is_bare, annexes: None })
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn symlinks_are_resolved_as_far_as_a_path_exists() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("real/inner")).unwrap();
        symlink("real/inner", top.join("link")).unwrap();
        for (path, resolved) in [
            ("real/./inner/", "real/inner"),
            ("real/missing/file", "real/missing/file"),
            ("link", "real/inner"),
            ("link/missing", "real/inner/missing"),
            ("link/..", "real"),
            ("real/inner/../missing", "real/missing"),
        ] {
            assert_eq!(resolve_existing(&top.join(path)).unwrap().as_os_str(), top.join(resolved), "{path}");
        }
    }
}
