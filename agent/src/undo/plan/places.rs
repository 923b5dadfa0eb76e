//! Makes the fates add up to a tree: each file in a directory, each name used once, and nobody's file swept away.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    iter,
};

use nix::unistd;

use super::{Caveat, Planner, Remark};
use crate::undo::{
    disk,
    state::{Attributes, State},
    tree::{Node, ROOT, Slot},
    version::Version,
};

impl Planner<'_> {
    /// Each round gives up or adds something for good, so the rounds come to an end.
    pub(super) fn arrange(&mut self) {
        while self.provide_directories() | self.spare_occupied() | self.share_out_names() | self.break_cycles() {}
    }

    /// Those that will be somewhere where they are not now.
    fn arrivals(&self) -> Vec<Node> {
        let is_returning = |node: Node| self.fates[&node].goal.state.exists() && !self.fates[&node].now.exists();
        self.fates.keys().copied().filter(|node| is_returning(*node) || self.is_moving(*node)).collect()
    }

    /// A file can only come back with the directories that it was in.
    fn provide_directories(&mut self) -> bool {
        let mut has_changed = false;
        let mut pending = self.arrivals();
        while let Some(node) = pending.pop() {
            let parent = self.fates[&node].slot.parent;
            let is_planned = self.fates.contains_key(&parent);
            if parent == ROOT || self.fate(parent).goal.state.is_directory() {
                continue;
            }
            let fate = &self.fates[&parent];
            if fate.goal.state.exists() || fate.is_left {
                // Where a file would only be restored, the attempt says more precisely what is wrong.
                if self.fates[&node].now.exists() || fate.is_left {
                    self.give_way(node);
                    has_changed = true;
                }
                continue;
            }
            has_changed = true;
            if fate.now.is_directory() {
                self.keep(parent).remark = Some(Remark::Occupied);
                continue;
            }
            let mut earlier = self.spans(parent).map(|span| &span.before).filter(|state| state.is_directory());
            let plain = Attributes { mode: 0o755, group: unistd::getegid().as_raw(), extended: BTreeMap::new() };
            let state = earlier.next().cloned().unwrap_or(State::Directory(plain));
            let home = self.timeline.move_since(parent, self.scope.from).filter(|_| !is_planned);
            let fate = self.fate(parent);
            fate.goal = Version::on_disk(state);
            fate.slot = home.map_or(&fate.slot, |moved| &moved.from).clone();
            pending.push(parent);
        }
        has_changed
    }

    /// A directory is removed only if all that is in it goes.
    fn spare_occupied(&mut self) -> bool {
        let doomed = self.fates.iter().filter(|(_, fate)| fate.now.is_directory() && !fate.goal.state.is_directory());
        let mut doomed: Vec<Node> = doomed.map(|(node, _)| *node).collect();
        doomed.sort_by_cached_key(|node| Reverse(self.tree.ancestors(*node).count()));
        let mut has_changed = false;
        for node in doomed {
            let goes = |child: Node| {
                self.is_moving(child) || self.fates.get(&child).is_some_and(|fate| !fate.goal.state.exists())
            };
            let names = disk::find(&self.tree.path(node)).ok().flatten().and_then(|found| disk::list(&found).ok());
            if names.is_some_and(|names| names.iter().all(|name| self.tree.child(node, name).is_some_and(goes))) {
                continue;
            }
            has_changed = true;
            if self.fates[&node].goal.state.exists() {
                self.leave(node, Caveat::ChangedSince, Some(Remark::NameTaken));
            } else {
                self.keep(node).remark = Some(Remark::Occupied);
            }
        }
        has_changed
    }

    /// What has a name keeps it. After that, a file that would otherwise be nowhere comes first.
    fn share_out_names(&mut self) -> bool {
        let mut arrivals = self.arrivals();
        arrivals.sort_by_key(|node| (self.fates[node].now.exists(), self.fates[node].remark.is_none()));
        let (mut claimed, mut has_changed) = (BTreeMap::new(), false);
        for node in arrivals {
            let slot = self.fates[&node].slot.clone();
            let holder = self.tree.node_in(slot.clone());
            let is_there = self.fate(holder).now.exists() && self.fates[&holder].goal.state.exists();
            if holder != node && is_there && !self.is_moving(holder) {
                let fate = &self.fates[&holder];
                let may_go = fate.remark == Some(Remark::Bystander) && !fate.now.is_directory();
                if self.scope.force && may_go && !self.fates[&node].is_carried {
                    let fate = self.keep(holder);
                    (fate.goal, fate.caveat) = (Version::ABSENT, Some(Caveat::ChangedSince));
                } else {
                    self.give_way(node);
                }
                has_changed = true;
            } else if claimed.insert(slot, node).is_some() {
                self.give_way(node);
                has_changed = true;
            }
        }
        has_changed
    }

    /// A directory cannot go back into one that has to stay inside it.
    fn break_cycles(&mut self) -> bool {
        let mut has_changed = false;
        for node in self.arrivals() {
            let mut seen = HashSet::new();
            let above = iter::successors(Some(self.final_slot(node).parent), |up| Some(self.final_slot(*up).parent));
            if self.is_moving(node) && above.take_while(|up| *up != ROOT && seen.insert(*up)).any(|up| up == node) {
                self.leave(node, Caveat::ChangedSince, Some(Remark::NameTaken));
                has_changed = true;
            }
        }
        has_changed
    }

    /// Its old place is not to be had. What came out of a disposable place returns as near to it as it can, since
    /// whatever has happened there is nobody's fault.
    fn give_way(&mut self, node: Node) {
        let Slot { parent, name } = self.fates[&node].slot.clone();
        let above: Vec<Node> = self.tree.ancestors(parent).filter(|_| self.fates[&node].is_carried).collect();
        let is_lasting = |up: &Node| self.fate(*up).now.is_directory() && self.fates[up].goal.state.is_directory();
        let Some(parent) = above.into_iter().find(is_lasting) else {
            return self.leave(node, Caveat::ChangedSince, Some(Remark::NameTaken));
        };
        for number in 1.. {
            let mut slot = Slot { parent, name: name.clone() };
            slot.name.push(format!(".undone-{number}"));
            let holder = self.tree.node_in(slot.clone());
            if holder == node
                || !(self.fate(holder).now.exists()
                    || self.fates.values().any(|fate| fate.slot == slot && fate.goal.state.exists()))
            {
                let fate = self.fate(node);
                (fate.slot, fate.is_carried) = (slot, false);
                return;
            }
            // Such a name cannot even be looked at if it is too long.
            if self.fates[&holder].now == State::Special {
                return self.leave(node, Caveat::ChangedSince, Some(Remark::NameTaken));
            }
        }
    }
}
