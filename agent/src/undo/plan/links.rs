//! What is written through one name of a file shows under all of its names.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    os::unix::fs::DirEntryExt,
    path::{Path, PathBuf},
};

use super::Planner;
use crate::{
    audit,
    text::Escaped,
    undo::{
        disk::{self, ENTRY_LIMIT},
        state::Inode,
        timeline::Span,
        tree::{Node, Tree},
    },
};

/// For each file that was changed in place while it had several names, those spans with their nodes.
#[derive(Default)]
pub(super) struct Shared<'a>(HashMap<Inode, Vec<(Node, &'a Span)>>);

impl<'a> Shared<'a> {
    /// The node's `own` spans, and marked, those of other names of any file that has been at it. Oldest first.
    pub fn spans_of(&self, node: Node, own: &[&'a Span], tree: &Tree) -> Vec<(&'a Span, bool)> {
        let mut spans: Vec<(&Span, bool)> = own.iter().map(|span| (*span, false)).collect();
        if !self.0.is_empty() {
            let present = Inode::at(&tree.path(node)).ok().flatten();
            let inodes: HashSet<Inode> = own.iter().filter_map(|span| span.before.inode()).chain(present).collect();
            let others = inodes.iter().filter_map(|inode| self.0.get(inode)).flatten();
            spans.extend(others.filter(|(other, _)| *other != node).map(|(_, span)| (*span, true)));
            spans.sort_by_key(|(span, _)| span.moment.order);
        }
        spans
    }
}

impl<'a> Planner<'a> {
    /// Adds to `nodes` the other names that such files have in the workspace.
    pub(super) fn shared_spans(&mut self, nodes: &mut Vec<Node>) -> Shared<'a> {
        let (mut shared, mut tops) = (Shared::default(), BTreeSet::new());
        let workspace = audit::start(&self.timeline.dirs, &self.timeline.id).map(|start| start.workspace);
        for node in nodes.iter().copied() {
            for span in self.spans(node).filter(|span| span.before.file().is_some_and(|file| file.shared.is_some())) {
                let is_in_place = span
                    .after
                    .as_ref()
                    .is_none_or(|after| after.inode() == span.before.inode() && !after.matches(&span.before));
                if let Some(inode) = span.before.inode().filter(|_| is_in_place) {
                    shared.0.entry(inode).or_default().push((node, span));
                    let path = self.tree.path(node);
                    let top = workspace.as_deref().filter(|workspace| path.starts_with(workspace)).or(path.parent());
                    tops.extend(top.map(Path::to_owned));
                }
            }
        }
        let known: HashSet<Node> = nodes.iter().copied().collect();
        let mut found = BTreeSet::new();
        for top in tops {
            let (names, is_complete) = search(&top, &shared);
            found.extend(names.iter().map(|name| self.tree.node_at(name)));
            if !is_complete {
                self.problems.push(format!("{} is too large to search for other names of a file", Escaped::new(&top)));
            }
        }
        nodes.extend(found.into_iter().filter(|node| !known.contains(node)));
        shared
    }
}

/// Also says whether all was searched.
fn search(top: &Path, shared: &Shared<'_>) -> (Vec<PathBuf>, bool) {
    let numbers: HashSet<u64> = shared.0.keys().map(|inode| inode.0).collect();
    let (mut pending, mut names, mut count) = (vec![top.to_owned()], Vec::new(), 0);
    while let Some(path) = pending.pop() {
        let directory = disk::find(&path).ok().flatten().filter(|found| found.metadata.is_dir());
        for entry in directory.and_then(|directory| disk::entries(&directory).ok()).into_iter().flatten().flatten() {
            let path = path.join(entry.file_name());
            count += 1;
            if count > ENTRY_LIMIT {
                return (names, false);
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(path);
            } else if numbers.contains(&entry.ino())
                && Inode::at(&path).is_ok_and(|at| at.is_some_and(|at| shared.0.contains_key(&at)))
            {
                names.push(path);
            }
        }
    }
    (names, true)
}
