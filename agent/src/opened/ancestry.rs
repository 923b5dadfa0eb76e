//! Proves that a push keeps the commits that a ref has. The proof is a chain of commits, each of which hashes to its
//! name, so it does not matter who wrote them or where they lie. Git only suggests which to read.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use anyhow::{Context, Result};
use syshold_proxy::push::{History, Update};

use crate::{state::Dirs, text::Escaped, undo::Graph, workspace};

/// How many commits are read: few at first, since most pushes are small.
const DEPTHS: [usize; 2] = [64, 20_000];
/// Later updates of one push count as forced.
const MOST_PROVED: usize = 256;
/// Of new refs, which need no proof.
const MOST_DESCRIBED: usize = 10;
const COMMITS_SHOWN: usize = 5;
const SUBJECT_LIMIT: usize = 100;

/// `pid` is the pushing process, whose repository has the commits.
pub fn trace(dirs: &Dirs, pid: u32, updates: &[Update]) -> Result<Vec<History>> {
    let graph = Graph::new(dirs, &repository(pid).context("its repository cannot be found")?)?;
    let (mut proofs, mut descriptions) = (0..MOST_PROVED, 0..MOST_DESCRIBED);
    let history = |Update { old, new, .. }: &Update| match (old, new) {
        (Some(_), Some(new)) if proofs.next().is_some() => follow(&graph, old.as_deref(), new),
        (None, Some(new)) if descriptions.next().is_some() => follow(&graph, None, new),
        _ => Ok(History::default()),
    };
    updates.iter().map(history).collect()
}

fn repository(pid: u32) -> Option<PathBuf> {
    let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let named = variables.split(|byte| *byte == 0).find_map(|variable| variable.strip_prefix(b"GIT_DIR="));
    workspace::objects_home(&fs::read_link(format!("/proc/{pid}/cwd")).ok()?, named.map(OsStr::from_bytes))
}

fn follow(graph: &Graph, old: Option<&str>, new: &str) -> Result<History> {
    let mut history = History::default();
    for depth in DEPTHS {
        let suggested = graph.ancestry(&BTreeSet::from([new.to_owned()]), depth)?;
        history = walk(&graph.objects(&suggested)?, old, new);
        if history.is_fast_forward || old.is_none() || suggested.len() < depth {
            break;
        }
    }
    Ok(history)
}

fn walk(commits: &HashMap<String, Vec<u8>>, old: Option<&str>, new: &str) -> History {
    let (mut pending, mut seen) = (VecDeque::from([new]), HashSet::from([new]));
    let mut history = History::default();
    while let Some(id) = pending.pop_front() {
        history.is_fast_forward |= Some(id) == old;
        let Some(commit) = commits.get(id).filter(|_| Some(id) != old) else { continue };
        pending.extend(parents(commit).filter(|parent| seen.insert(parent)));
        if history.commits.len() < COMMITS_SHOWN {
            history.commits.push(format!("{id:.12} {}", Escaped(subject(commit))));
        } else if history.commits.len() == COMMITS_SHOWN {
            history.commits.push("and earlier commits".into());
        }
    }
    history
}

/// As git reads them: only the lines straight after the tree's.
fn parents(commit: &[u8]) -> impl Iterator<Item = &str> {
    let lines = commit.split(|byte| *byte == b'\n').skip(1);
    lines.map_while(|line| str::from_utf8(line.strip_prefix(b"parent ")?).ok())
}

fn subject(commit: &[u8]) -> &[u8] {
    let line = commit.split(|byte| *byte == b'\n').skip_while(|line| !line.is_empty()).nth(1).unwrap_or_default();
    &line[..line.len().min(SUBJECT_LIMIT)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_chain_of_true_parents_is_a_proof() {
        let commits = [
            ("merge", "tree t\nparent side\nparent work\nauthor a\n\nMerge\n"),
            ("work", "tree t\nparent old\nauthor a\n\nWork\x1b\n"),
            ("sly", "tree t\nauthor a\nparent old\n\nparent old\n"),
        ];
        let commits = commits.into_iter().map(|(id, text)| (id.to_owned(), text.into())).collect();
        let merged = walk(&commits, Some("old"), "merge");
        assert!(merged.is_fast_forward);
        assert_eq!(merged.commits, ["merge Merge", r"work Work\x1b"]);
        assert!(!walk(&commits, Some("old"), "sly").is_fast_forward);
        assert!(!walk(&commits, Some("merge"), "work").is_fast_forward);
    }
}
