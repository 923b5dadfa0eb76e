//! What a deletion of many files would lose, so that its first held file can be the only question.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use super::{find::Selection, inspector::Inspector, is_named, originals::Originals, walk::Walk};
use crate::{
    action::{Action, Facts, Kind, Program, Tier},
    call::Object,
    text::Escaped,
};

/// How many files a question names.
const SHOWN: usize = 10;
/// The question waits meanwhile.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// How many of a process's descriptors are looked at.
const DESCRIPTOR_LIMIT: usize = 1024;

/// How it is known which files a process is after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    /// It is taking whole trees away.
    Trees,
    /// Its command names them one by one.
    Files,
    /// It is a guess, from where the last file that it deleted lay.
    Nearby,
}

#[derive(Clone, Debug)]
pub struct Loss {
    reach: Reach,
    /// What the command is deleting.
    roots: Vec<PathBuf>,
    /// The files there whose deletion would be held, and that git has no copy of.
    only_copies: BTreeSet<PathBuf>,
    /// How many other older files are there.
    others: usize,
    is_complete: bool,
    /// Whether the command may leave some of these files alone.
    may_spare: bool,
    workspace: PathBuf,
}

impl Loss {
    /// Whether a later deletion is among those that the question spoke of. A file that appeared since is not.
    pub fn covers(&self, action: &Action) -> bool {
        let Some(path) = action.target.path().filter(|_| action.kind == Kind::Delete) else { return false };
        let is_spoken_of: bool = !self.is_complete
            || action.facts.intersects(Facts::IN_GIT | Facts::DIRECTORY)
            || self.only_copies.contains(path);
        is_spoken_of && self.roots.iter().any(|root| path.starts_with(root))
    }

    pub fn is_of_trees(&self) -> bool {
        self.reach == Reach::Trees
    }

    /// How many files have no other copy.
    pub fn count(&self) -> usize {
        self.only_copies.len()
    }

    /// Safe to print.
    pub fn lines(&self) -> Vec<String> {
        let count: usize = self.count();
        let at_least: &str = if self.is_complete { "" } else { "at least " };
        let files: &str = if count == 1 { "file has" } else { "files have" };
        let roots: String = match self.roots.as_slice() {
            [root] => self.show(root),
            roots => format!("the {} paths named", roots.len()),
        };
        let mut lines: Vec<String> = vec![format!("in {roots}, {at_least}{count} {files} no other copy")];
        let mut paths: Vec<&PathBuf> = self.only_copies.iter().collect();
        paths.sort_by_key(|path| path.iter().any(|name| name == ".git"));
        lines.extend(paths.into_iter().take(SHOWN).map(|path| format!("  {}", self.show(path))));
        if count > SHOWN {
            lines.push(format!("  and {} more", count - SHOWN));
        }
        if self.may_spare {
            lines.push("find may pass over some of these, and this answer holds for all".into());
        } else if self.reach == Reach::Nearby {
            lines.push("it is deleting one file after another, and this answer holds for all of these".into());
        } else if self.others > 0 {
            lines.push(format!("git or a build can bring back {} more", self.others));
        }
        lines
    }

    fn show(&self, path: &Path) -> String {
        let relative: Option<&Path> = path.strip_prefix(&self.workspace).ok().filter(|rest| *rest != Path::new(""));
        Escaped::new(relative.unwrap_or(path)).to_string()
    }
}

/// None unless the action is one of many. `last` is what the same process asked to delete a moment ago.
pub fn survey(inspector: &Inspector<'_>, originals: &Originals, action: &Action, last: Option<&Path>) -> Option<Loss> {
    let target: &Path = action.target.path().filter(|_| action.kind == Kind::Delete)?;
    let (reach, roots) = aim(inspector, target, last)?;
    let (only_copies, workspace) = (BTreeSet::new(), inspector.sites.root().to_owned());
    let find = inspector.lineage.actor().filter(|actor| is_named(actor, &["find"]));
    let selection = find.map(|find| Selection::of(&find.argv)).filter(|it| it.may_take(target)).unwrap_or_default();
    let may_spare = selection.has_other_tests;
    let mut loss =
        Loss { reach, roots: roots.clone(), only_copies, others: 0, is_complete: true, may_spare, workspace };
    let mut walk: Walk<'_> = Walk::new(inspector, Some(Instant::now() + TIME_LIMIT));
    let mut visit = |file: &Object| {
        (file.metadata.is_dir() || selection.may_take(&file.path)) && weigh(inspector, originals, file, &mut loss)
    };
    visit_all(inspector, reach, &roots, &mut walk, &mut visit);
    Some(Loss { is_complete: walk.is_complete, ..loss })
}

/// What the caller is deleting, if that is more than `target`.
pub(super) fn aim(inspector: &Inspector<'_>, target: &Path, last: Option<&Path>) -> Option<(Reach, Vec<PathBuf>)> {
    let actor: &Program = inspector.lineage.actor()?;
    let shared =
        || target.ancestors().skip(1).find(|up| last.is_some_and(|last| last != target && last.starts_with(up)));
    let (reach, mut roots): (Reach, Vec<PathBuf>) = operands(actor, target)
        .or_else(|| Some((Reach::Trees, vec![open_ancestor(actor.pid, target)?])))
        .or_else(|| Some((Reach::Nearby, vec![shared()?.to_owned()])))?;
    roots.retain(|root| inspector.sites.floor().may_write(root) && !inspector.sites.is_private(root));
    (!roots.is_empty()).then_some((reach, roots))
}

/// `visit` says whether a file is a directory to look into.
pub(super) fn visit_all(
    inspector: &Inspector<'_>,
    reach: Reach,
    roots: &[PathBuf],
    walk: &mut Walk<'_>,
    visit: &mut dyn FnMut(&Object) -> bool,
) {
    for root in roots {
        let Ok(mut root) = Object::at(root, false) else { continue };
        root.own = inspector.is_own(&root.handle);
        if visit(&root) && reach != Reach::Files {
            walk.below(&root, visit);
        }
    }
}

/// Counts one file, and says whether it is a directory to look into.
fn weigh(inspector: &Inspector<'_>, originals: &Originals, file: &Object, loss: &mut Loss) -> bool {
    let facts: Facts = inspector.describe(file);
    if file.metadata.is_dir() {
        return !inspector.sites.is_exempt(&file.path, facts);
    }
    if let Some(action) = originals.deletion(inspector, file, facts) {
        if action.facts.contains(Facts::IN_GIT) || inspector.decide(&action).tier < Tier::Judge {
            loss.others += 1;
        } else {
            loss.only_copies.insert(file.path.clone());
        }
    }
    false
}

/// What `rm`, `mv` or `find` was told to take away, if `target` is only part of it.
fn operands(actor: &Program, target: &Path) -> Option<(Reach, Vec<PathBuf>)> {
    let words = actor.argv.iter().skip(1).map(|word| word.as_bytes());
    let (options, mut named): (Vec<&[u8]>, Vec<&[u8]>) = words.clone().partition(|word| word.starts_with(b"-"));
    let is_recursive = |option: &&[u8]| match option.strip_prefix(b"--") {
        Some(long) => long == b"recursive",
        None => option.contains(&b'r') || option.contains(&b'R'),
    };
    let reach: Reach = if is_named(actor, &["mv"]) {
        let destination = words.clone().skip_while(|word| *word != b"-t").nth(1).or(named.last().copied());
        named.retain(|word| Some(*word) != destination);
        Reach::Trees
    } else if is_named(actor, &["find"]) {
        named = words.take_while(|word| !matches!(word, [b'-' | b'(' | b'!', ..])).collect();
        Reach::Trees
    } else if !is_named(actor, &["rm"]) {
        return None;
    } else if options.iter().any(is_recursive) {
        Reach::Trees
    } else {
        Reach::Files
    };
    let cwd: PathBuf = fs::read_link(format!("/proc/{}/cwd", actor.pid)).ok()?;
    let resolve = |word: &[u8]| crate::policy::resolve_parent(&cwd.join(std::ffi::OsStr::from_bytes(word)));
    let roots: Vec<PathBuf> = named.into_iter().filter(|word| !word.is_empty()).filter_map(resolve).collect();
    (roots != [target] && roots.iter().any(|root| target.starts_with(root))).then_some((reach, roots))
}

/// The top of a tree that a process is descending. `shutil.rmtree` and `git clean` hold each level open.
fn open_ancestor(pid: u32, target: &Path) -> Option<PathBuf> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.take(DESCRIPTOR_LIMIT).flatten();
    let open: BTreeSet<PathBuf> = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
    target.ancestors().skip(1).take_while(|directory| open.contains(*directory)).last().map(Path::to_owned)
}
