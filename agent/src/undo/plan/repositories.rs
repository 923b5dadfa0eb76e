//! Git is a database: no object is removed, and no reference goes back if that would cost anybody a commit.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{Caveat, Planner, Remark};
use crate::undo::{
    git::{self, Graph, Kind, References},
    state::State,
    tree::{Node, Slot},
    version::Version,
};

/// The nodes of one git directory that have a fate, with their names in it.
type Members = Vec<(Node, PathBuf)>;

impl Planner<'_> {
    /// The git directory that a name lies in, and the path from there.
    pub(super) fn in_git(&mut self, slot: &Slot) -> Option<(Node, PathBuf)> {
        let Self { tree, git_dirs, .. } = self;
        let is_git_dir = |node: &Node| {
            *git_dirs
                .entry(*node)
                .or_insert_with(|| git::is_git_dir(&tree.path(*node), tree.child(*node, "HEAD".as_ref()).is_some()))
        };
        let git_dir = tree.ancestors(slot.parent).find(is_git_dir)?;
        let above: Vec<Node> = tree.ancestors(slot.parent).take_while(|node| *node != git_dir).collect();
        let name: PathBuf = above.iter().rev().map(|node| &tree.slot(*node).name).chain([&slot.name]).collect();
        (tree.slot(git_dir).name == ".git" || Kind::of(&name) != Kind::Other).then_some((git_dir, name))
    }

    /// Gives the git directories that the sandbox made. Those go as a whole or not at all.
    pub(super) fn protect_repositories(&mut self) -> Vec<Node> {
        let mut repositories: BTreeMap<Node, Members> = BTreeMap::new();
        for node in self.fates.keys().copied().collect::<Vec<Node>>() {
            let fate = &self.fates[&node];
            let slot = if fate.now.exists() { self.tree.slot(node) } else { &fate.slot }.clone();
            if let Some((git_dir, name)) = self.in_git(&slot) {
                repositories.entry(git_dir).or_default().push((node, name));
            }
        }
        let is_new = |git_dir: &Node| self.fates.get(git_dir).is_some_and(|fate| !fate.goal.state.exists());
        let new: Vec<Node> = repositories.keys().copied().filter(is_new).collect();
        for (git_dir, members) in repositories.iter().filter(|(git_dir, _)| !new.contains(git_dir)) {
            self.protect(*git_dir, members);
        }
        new
    }

    /// Leaves all of each new git directory that somebody else has used. Says whether there was one.
    pub(super) fn keep_whole(&mut self, new: &[Node]) -> bool {
        let used: Vec<Node> = new.iter().copied().filter(|git_dir| self.fates[git_dir].goal.state.exists()).collect();
        let is_inside = |node: &Node| self.tree.ancestors(*node).any(|up| used.contains(&up));
        let inside = self.fates.keys().copied().filter(|node| self.is_changing(*node)).filter(is_inside);
        for node in inside.collect::<Vec<Node>>() {
            self.leave(node, Caveat::RepositoryMovedOn, None);
        }
        !used.is_empty()
    }

    fn protect(&mut self, git_dir: Node, members: &Members) {
        for (node, name) in members {
            let fate = &self.fates[node];
            let stays = match Kind::of(name) {
                Kind::Object => !fate.goal.state.exists(),
                // Whoever held it is not there to give it up.
                Kind::Lock => !fate.now.exists(),
                // Git's own notes are nobody's work.
                Kind::Log | Kind::Work => fate.is_left && fate.caveat != Some(Caveat::NotSaved),
                _ => false,
            };
            if stays {
                self.keep(*node);
            }
        }
        let path = self.tree.path(git_dir);
        let now = References::read(&path);
        let is_stuck = |node: &Node| self.fates[node].is_left || (self.fates[node].remark == Some(Remark::Partial));
        let stuck: BTreeSet<&Path> =
            members.iter().filter(|(node, _)| self.fates[node].is_left).map(|(_, name)| name.as_path()).collect();
        let has_foreign_table = members.iter().any(|(node, name)| Kind::of(name) == Kind::Table && is_stuck(node));

        // A checked-out branch, its HEAD and the state of the work on it belong together.
        let heads = now.as_ref().map(References::heads).unwrap_or_default();
        let held: Vec<&Path> = (heads.iter())
            .filter(|(head, branch)| stuck.contains(head.as_path()) || stuck.contains(branch.as_path()))
            .flat_map(|(head, branch)| [head.as_path(), branch.as_path()])
            .collect();
        self.hold(members, |name| match Kind::of(name) {
            _ if has_foreign_table => Kind::of(name).is_state(),
            Kind::Head | Kind::Index | Kind::Work => held.iter().any(|head| git::worktree(head) == git::worktree(name)),
            Kind::Reference => held.contains(&name),
            Kind::Log => {
                git::logged(name).is_some_and(|name| held.contains(&name.as_path()) || stuck.contains(name.as_path()))
            }
            _ => false,
        });

        let is_changing = |(node, name): &(Node, PathBuf)| {
            self.is_changing(*node) && matches!(Kind::of(name), Kind::Reference | Kind::Head | Kind::Index)
        };
        if members.iter().any(is_changing) && path.join("objects").is_dir() {
            match now.map_err(Into::into).and_then(|now| self.is_safe(git_dir, members, &now)) {
                Ok(true) => {}
                Err(_) if self.scope.force => {}
                verdict => {
                    let why = verdict.err().map(|error| format!("cannot check the repository's history: {error:#}"));
                    self.problems.extend(why);
                    self.hold(members, |name| Kind::of(name).is_state());
                }
            }
        }
    }

    fn hold(&mut self, members: &Members, is_held: impl Fn(&Path) -> bool) {
        for (node, _) in members.iter().filter(|(_, name)| is_held(name)) {
            if self.is_changing(*node) && !self.fates[node].now.is_directory() {
                self.leave(*node, Caveat::RepositoryMovedOn, None);
            }
        }
    }

    /// Whether all that the old references and index name is there, and only the sandbox's commits become unreachable.
    fn is_safe(&mut self, git_dir: Node, members: &Members, now: &References) -> Result<bool> {
        let path = self.tree.path(git_dir);
        let (mut then, mut needed, mut returning) = (now.clone(), BTreeSet::new(), Vec::new());
        let changing: Members = members.iter().filter(|(node, _)| self.is_changing(*node)).cloned().collect();
        changing.iter().for_each(|(_, name)| then.remove(name));
        for (node, name) in &changing {
            let (fate, at) = (self.fates[node].clone(), self.tree.path(*node));
            let goal = self.in_git(&fate.slot).filter(|(home, _)| *home == git_dir && fate.goal.state.file().is_some());
            let Some((_, home)) = goal else { continue };
            let read = |version: &Version| version.read(&self.store, &at, git::INDEX_LIMIT);
            let ids = |version: &Version| git::staged_ids(&read(version).unwrap_or_default(), git::id_size(&path));
            match Kind::of(&home) {
                Kind::Reference | Kind::Head => then.insert(home, read(&fate.goal)?),
                Kind::Index => {
                    needed.extend(ids(&fate.goal).difference(&ids(&Version::on_disk(fate.now.clone()))).cloned())
                }
                Kind::Object if name.starts_with("objects") => returning.push((home, fate.goal, at)),
                _ => {}
            }
        }
        let (tips_now, tips_then) = (now.tips(), then.tips());
        needed.extend(tips_then.difference(&tips_now).cloned());
        let is_losing = !self.scope.force && !tips_now.is_subset(&tips_then);
        if needed.is_empty() && !is_losing {
            return Ok(true);
        }
        let graph = Graph::new(&self.timeline.dirs, &path)?;
        for (name, version, at) in &returning {
            graph.add(name, &mut version.open(&self.store, at)?)?;
        }
        if !graph.has_all(&needed)? {
            return Ok(false);
        }
        let lost = if is_losing { graph.only_reachable_from(&tips_now, &tips_then)? } else { Vec::new() };
        let (own, is_complete) = self.own_objects(git_dir);
        Ok(lost.iter().all(|id| graph.is_own(id, &own, is_complete)))
    }

    /// The files among a repository's objects that the sandbox made. Also says whether all the others that it had at
    /// the time can be seen, for if not, a pack of the sandbox's may hold anybody's commits.
    fn own_objects(&self, git_dir: Node) -> (BTreeSet<PathBuf>, bool) {
        let (mut own, mut is_complete) = (BTreeSet::new(), true);
        for (node, history) in &self.timeline.histories {
            let slot = self.tree.slot(*node);
            let directory = self.tree.slot(slot.parent);
            let objects = self.tree.slot(directory.parent);
            let name: PathBuf = [&objects.name, &directory.name, &slot.name].iter().collect();
            if objects.parent != git_dir || Kind::of(&name) != Kind::Object {
                continue;
            }
            // A pack from an earlier step may hold what the sandbox repacked then.
            let from = if name.starts_with("objects/pack") { self.scope.from } else { 0 };
            let mut spans = history.spans.iter().filter(|span| !span.is_vacancy && span.moment.step >= from);
            let Some(first) = spans.next() else { continue };
            if first.before.exists() {
                let is_deleted = history
                    .spans
                    .last()
                    .is_some_and(|last| last.after == Some(State::Absent) && last.moment.step >= self.scope.from);
                is_complete &= !is_deleted || self.fates.get(node).is_some_and(|fate| fate.goal.state.exists());
            } else if !first.foreign && !first.moment.by_undo {
                own.insert(name);
            }
        }
        (own, is_complete)
    }
}
