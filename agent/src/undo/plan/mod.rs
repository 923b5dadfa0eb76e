//! Compares a timeline with the disk, and works out what an undo would do.
//!
//! Each node gets a *fate*: `rewind` finds the version to which it goes back, `repositories` holds back what would
//! harm git, and `places` sees to it that the result is a tree in which nothing of anybody else's is in the way.

mod links;
mod places;
mod repositories;
mod rewind;
mod step;

use std::{
    collections::{BTreeMap, HashMap},
    io,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;

use super::{
    Progress, Timeline, disk,
    state::{Inode, Stamp, State, digest},
    store::Store,
    timeline::Span,
    tree::{self, Node, Slot, Tree},
    version::{Source, Version},
};
use crate::text::Escaped;
use step::Remark;
pub use step::{Caveat, Step};

#[derive(Debug, Default)]
pub struct Plan {
    /// A directory comes before what is in it.
    pub steps: Vec<Step>,
    /// What keeps the plan from being complete. Safe to print.
    pub problems: Vec<String>,
}

/// What is to be undone.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scope<'a> {
    /// This step and all after it. Zero is the whole run.
    pub from: u32,
    /// What is at or below these paths, or everything if there are none.
    pub only: &'a [PathBuf],
    /// Overwrite what others have changed.
    pub force: bool,
    /// Include the agent's state even if it is not named.
    pub with_agent_state: bool,
}

/// What becomes of one node.
#[derive(Clone, Debug)]
pub(super) struct Fate {
    pub now: State,
    pub stamp: Option<Stamp>,
    pub goal: Version,
    pub slot: Slot,
    caveat: Option<Caveat>,
    remark: Option<Remark>,
    /// It should go back, and cannot.
    is_left: bool,
    /// It came from a place in which changes are not reported.
    is_carried: bool,
}

struct Planner<'a> {
    timeline: &'a Timeline,
    scope: Scope<'a>,
    store: Store,
    tree: Tree,
    fates: BTreeMap<Node, Fate>,
    /// Which directories have been found to be git's.
    git_dirs: HashMap<Node, bool>,
    problems: Vec<String>,
}

impl Plan {
    pub(crate) fn make(timeline: &Timeline, scope: Scope<'_>, progress: &Progress) -> Result<Self> {
        timeline.check_selection(scope.only)?;
        let mut planner = Planner {
            timeline,
            scope,
            store: Store::open(&timeline.dirs)?,
            tree: timeline.tree.clone(),
            fates: BTreeMap::new(),
            git_dirs: HashMap::new(),
            problems: timeline
                .damaged
                .iter()
                .map(|line| format!("line {line} of the undo journal is damaged"))
                .collect(),
        };
        let mut nodes: Vec<Node> = timeline.histories.keys().copied().filter(|node| planner.is_wanted(*node)).collect();
        nodes.iter().for_each(|node| planner.notice_return(*node));
        let shared = planner.shared_spans(&mut nodes);
        for node in progress.over("comparing", nodes.into_iter()) {
            if let Err(error) = planner.decide(node, &shared) {
                planner.problems.push(format!("cannot look at {}: {error}", Escaped::new(&planner.tree.path(node))));
            }
        }
        let new_repositories = planner.protect_repositories();
        planner.arrange();
        if planner.keep_whole(&new_repositories) {
            planner.arrange();
        }
        Ok(planner.into_plan())
    }

    /// Whether it would leave all that was asked for as it was.
    pub fn is_whole(&self) -> bool {
        let is_partial = |step: &Step| step.is_skipped || step.fate.remark == Some(Remark::Partial);
        self.problems.is_empty() && !self.steps.iter().any(is_partial)
    }
}

impl<'a> Planner<'a> {
    fn spans(&self, node: Node) -> impl Iterator<Item = &'a Span> + use<'a> {
        let (spans, from) = (self.timeline.histories.get(&node).map(|history| &history.spans), self.scope.from);
        spans.into_iter().flatten().filter(move |span| span.moment.step >= from)
    }

    fn is_wanted(&self, node: Node) -> bool {
        let Scope { from, only, with_agent_state, .. } = self.scope;
        if self.spans(node).next().is_none() && self.timeline.move_since(node, from).is_none() {
            return false;
        }
        [self.tree.path(node), self.timeline.path_at(node, from)].iter().any(|path| {
            let state = self.timeline.agent_state.iter().find(|state| !with_agent_state && path.starts_with(state));
            let names = |named: &PathBuf| path.starts_with(named) && state.is_none_or(|state| named.starts_with(state));
            (only.is_empty() && state.is_none()) || only.iter().any(names)
        })
    }

    /// Somebody may have given a file its old name back by hand.
    fn notice_return(&mut self, node: Node) {
        let Some(moved) = self.timeline.move_since(node, self.scope.from) else { return };
        let home = self.tree.node_in(moved.from.clone());
        let at = |node: Node| Inode::at(&self.tree.path(node)).ok();
        // If the journal has more to say of what is there, the sandbox put it there.
        let is_unexplained = self.spans(home).all(|span| span.is_vacancy)
            && self
                .timeline
                .histories
                .get(&home)
                .is_none_or(|history| history.moves.iter().all(|moved| moved.inode.is_none()));
        if is_unexplained && moved.inode.is_some() && at(node) == Some(None) && at(home) == Some(moved.inode) {
            let _ = self.tree.swap(node, home);
        }
    }

    /// A fate in which nothing happens. The file is read only if its size does not tell it from the states of `spans`.
    fn observe(&self, node: Node, spans: &[&Span]) -> io::Result<(Fate, Option<SystemTime>)> {
        let found = disk::find(&self.tree.path(node))?;
        let stamp = Stamp::of(found.as_ref())?;
        let states = spans.iter().flat_map(|span| span.after.iter().chain([&span.before]));
        let mut hashed = states.filter_map(State::file).filter(|file| file.sha256.is_some());
        let now = State::read(found.as_ref(), |size| hashed.any(|file| file.size == size))?;
        let changed = found.and_then(|found| {
            let since = Duration::new(found.metadata.ctime().try_into().ok()?, found.metadata.ctime_nsec() as u32);
            SystemTime::UNIX_EPOCH.checked_add(since)
        });
        Ok((Fate::unchanged(now, stamp, self.tree.slot(node).clone()), changed))
    }

    fn decide(&mut self, node: Node, shared: &links::Shared<'a>) -> io::Result<()> {
        let own: Vec<&Span> = self.spans(node).collect();
        let spans = shared.spans_of(node, &own, &self.tree);
        let (mut fate, changed) = self.observe(node, &spans.iter().map(|(span, _)| *span).collect::<Vec<_>>())?;
        let moves = self.timeline.histories.get(&node).map_or(&[][..], |history| &history.moves);
        let from = self.scope.from;
        let moves = || moves.iter().filter(move |moved| moved.moment.step >= from);
        let home = moves().next().map_or(&fate.slot, |moved| &moved.from).clone();
        let is_during_run = self.timeline.is_running || changed.is_some_and(|time| time < self.timeline.last_written);
        let in_git = self.in_git(if fate.now.exists() { &fate.slot } else { &home });
        let stop = self.rewinder(node, in_git, is_during_run).rewind(&spans, &mut fate);

        // A version that somebody else wrote belongs where they wrote it.
        let first_move = moves().find(|moved| stop.is_none_or(|stop| moved.moment.order > stop));
        if let Some(moved) = first_move.filter(|_| !fate.is_left || !fate.now.exists()) {
            (fate.slot, fate.is_carried) = (moved.from.clone(), moved.is_carry);
            let is_unexplained = !fate.now.exists() && own.iter().all(|span| span.is_vacancy);
            if is_unexplained && moved.inode.is_some() && !moved.is_carry && moved.from != *self.tree.slot(node) {
                (fate.is_left, fate.caveat, fate.remark) = (true, Some(Caveat::NotSaved), Some(Remark::Vanished));
            }
        }
        self.compare_content(node, &mut fate);
        self.fates.insert(node, fate);
        Ok(())
    }

    /// Sizes and times may not show that the file already has the content that it should have.
    fn compare_content(&self, node: Node, fate: &mut Fate) {
        let (State::File(now), State::File(goal)) = (&fate.now, &fate.goal.state) else { return };
        let path = self.tree.path(node);
        let hash = |version: &Version| {
            let known = version.state.file()?.sha256;
            known.or_else(|| digest(version.open(&self.store, &path).ok()?).ok())
        };
        let is_same = now.size == goal.size
            && (matches!(fate.goal.source, Source::Disk)
                || hash(&fate.goal).is_some_and(|goal| Some(goal) == hash(&Version::on_disk(fate.now.clone()))));
        if is_same {
            let mut file = now.clone();
            (file.attributes, file.shared) = (goal.attributes.clone(), goal.shared);
            fate.goal = Version::on_disk(State::File(file));
        }
    }

    /// The fate of any node. One that the plan is not about stays as it is.
    fn fate(&mut self, node: Node) -> &mut Fate {
        if !self.fates.contains_key(&node) {
            // What cannot be looked at is taken to be there, so that nothing is put in its place.
            let unknown = || Fate::unchanged(State::Special, None, self.tree.slot(node).clone());
            self.fates.insert(node, self.observe(node, &[]).map_or_else(|_| unknown(), |(fate, _)| fate));
        }
        self.fates.get_mut(&node).expect("it was just inserted")
    }

    fn is_moving(&self, node: Node) -> bool {
        self.fates.get(&node).is_some_and(|fate| fate.goal.state.exists() && fate.slot != *self.tree.slot(node))
    }

    fn is_changing(&self, node: Node) -> bool {
        self.is_moving(node) || self.fates.get(&node).is_some_and(|fate| !fate.goal.state.matches(&fate.now))
    }

    /// Lets a node stay as it is and where it is, without a word.
    fn keep(&mut self, node: Node) -> &mut Fate {
        let slot = self.tree.slot(node).clone();
        let fate = self.fate(node);
        *fate = Fate::unchanged(fate.now.clone(), fate.stamp, slot);
        fate
    }

    /// Gives up on a node. One that is not there is named by where it should have gone.
    fn leave(&mut self, node: Node, caveat: Caveat, remark: Option<Remark>) {
        let wanted = self.fate(node).slot.clone();
        let fate = self.keep(node);
        (fate.is_left, fate.caveat, fate.remark) = (true, Some(caveat), remark);
        if !fate.now.exists() {
            fate.slot = wanted;
        }
    }

    fn final_slot(&self, node: Node) -> &Slot {
        self.fates.get(&node).filter(|fate| fate.goal.state.exists()).map_or(self.tree.slot(node), |fate| &fate.slot)
    }

    fn into_plan(mut self) -> Plan {
        let tree = Arc::new(self.tree.clone());
        let is_listed = |(node, fate): &(&Node, &Fate)| {
            self.is_changing(**node) || fate.is_left || fate.remark == Some(Remark::Occupied)
        };
        let listed: Vec<Node> = self.fates.iter().filter(is_listed).map(|(node, _)| *node).collect();
        let mut steps = Vec::new();
        for node in listed {
            let fate = self.fates[&node].clone();
            let is_by_goal = fate.goal.state.exists() || !fate.now.exists();
            let slot = if is_by_goal { &fate.slot } else { tree.slot(node) };
            let parent =
                tree::path_by(slot.parent, |node| if is_by_goal { self.final_slot(node) } else { tree.slot(node) });
            let git_dir = self.in_git(slot).map(|(git_dir, _)| tree.path(git_dir));
            let from = (self.is_moving(node) && fate.now.exists()).then(|| tree.path(node));
            let (path, caveat, is_skipped) = (parent.join(&slot.name), fate.caveat, fate.is_left);
            steps.push(Step { path, caveat, is_skipped, from, git_dir, node, fate, tree: tree.clone() });
        }
        steps.sort_by(|one, other| one.path.cmp(&other.path));
        Plan { steps, problems: self.problems }
    }
}

impl Fate {
    fn unchanged(now: State, stamp: Option<Stamp>, slot: Slot) -> Self {
        let goal = Version::on_disk(now.clone());
        Self { now, stamp, goal, slot, caveat: None, remark: None, is_left: false, is_carried: false }
    }
}
