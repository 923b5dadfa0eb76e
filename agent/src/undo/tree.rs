//! The names that a run touched, as a tree whose nodes can trade places.
//!
//! Every name has exactly one node, whether or not there is a file. A rename swaps two nodes, each with all that is
//! below it: the file goes to its new name, and whatever had that name, now nothing, goes to the old one. So no two
//! nodes ever have the same name, at any time to which one may go back.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    iter,
    path::{Path, PathBuf},
};

pub type Node = usize;
pub const ROOT: Node = 0;

/// A name in a directory.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub parent: Node,
    pub name: OsString,
}

#[derive(Clone, Debug)]
pub struct Tree {
    /// By node. That of the root means nothing.
    slots: Vec<Slot>,
    nodes: BTreeMap<Slot, Node>,
}

impl Default for Tree {
    fn default() -> Self {
        Self { slots: vec![Slot::default()], nodes: BTreeMap::new() }
    }
}

impl Tree {
    pub fn slot(&self, node: Node) -> &Slot {
        &self.slots[node]
    }

    pub fn child(&self, parent: Node, name: &OsStr) -> Option<Node> {
        self.nodes.get(&Slot { parent, name: name.to_owned() }).copied()
    }

    /// Made if it is not there yet.
    pub fn node_in(&mut self, slot: Slot) -> Node {
        *self.nodes.entry(slot).or_insert_with_key(|slot| {
            self.slots.push(slot.clone());
            self.slots.len() - 1
        })
    }

    /// Made if it is not there yet. The path is absolute.
    pub fn node_at(&mut self, path: &Path) -> Node {
        path.iter().skip(1).fold(ROOT, |parent, name| self.node_in(Slot { parent, name: name.to_owned() }))
    }

    pub fn path(&self, node: Node) -> PathBuf {
        path_by(node, |node| self.slot(node))
    }

    /// The node itself, and so on up to but without the root.
    pub fn ancestors(&self, node: Node) -> impl Iterator<Item = Node> {
        iter::successors(Some(node), |node| Some(self.slot(*node).parent)).take_while(|node| *node != ROOT)
    }

    pub fn are_nested(&self, one: Node, other: Node) -> bool {
        self.ancestors(one).any(|node| node == other) || self.ancestors(other).any(|node| node == one)
    }

    /// False, with nothing done, if one of them lies in the other.
    #[must_use]
    pub fn swap(&mut self, one: Node, other: Node) -> bool {
        if self.are_nested(one, other) {
            return false;
        }
        self.slots.swap(one, other);
        self.nodes.extend([one, other].map(|node| (self.slots[node].clone(), node)));
        true
    }
}

/// The path that a node has if each node is where `slot` says. That must form a tree.
pub fn path_by<'a>(mut node: Node, slot: impl Fn(Node) -> &'a Slot) -> PathBuf {
    let mut names = Vec::new();
    while node != ROOT {
        names.push(slot(node).name.as_os_str());
        node = slot(node).parent;
    }
    iter::once(OsStr::new("/")).chain(names.into_iter().rev()).collect()
}
