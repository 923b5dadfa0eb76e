//! A journal as it is read back: for each node, its spans and its moves.

mod read;

use std::{
    collections::BTreeMap,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Result, bail, ensure};

use super::{
    Boundary,
    journal::Line,
    state::{Inode, Regular, State},
    tree::{self, Node, Slot, Tree},
};
use crate::{
    action::Digest,
    state::{Dirs, SandboxId},
    text::Escaped,
};

/// The step of an undo that came after the run's end.
const AFTERWARDS: u32 = u32::MAX;
/// All that happened while the run went on.
pub(super) const WHOLE_RUN: RangeInclusive<u32> = 0..=AFTERWARDS - 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Moment {
    /// Orders all spans and moves.
    pub order: usize,
    pub step: u32,
    pub by_undo: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Span {
    pub moment: Moment,
    pub before: State,
    /// None if the run did not get to record it.
    pub after: Option<State>,
    pub foreign: bool,
    /// It stands for the emptiness that a rename left behind.
    pub is_vacancy: bool,
    is_open: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Move {
    pub moment: Moment,
    pub from: Slot,
    /// None if there was nothing at the node.
    pub inode: Option<Inode>,
    /// Changes at `from` are not reported.
    pub is_carry: bool,
}

/// Oldest first.
#[derive(Clone, Debug, Default)]
pub(super) struct History {
    pub spans: Vec<Span>,
    pub moves: Vec<Move>,
    /// From version 1: content that somebody outside may have written in the middle of the run.
    pub interim: Vec<(Digest, u64)>,
}

#[derive(Debug)]
pub(crate) struct Timeline {
    pub id: SandboxId,
    /// Those that can still be gone back to.
    pub steps: Vec<Boundary>,
    /// The first step stands for all up to this one.
    pub thinned: u32,
    pub is_running: bool,
    pub has_ended: bool,
    /// The numbers of the lines that cannot be read.
    pub damaged: Vec<usize>,
    /// For an undo: the run that it undoes, then the one which that undoes, and so on.
    pub undoes: Vec<SandboxId>,
    /// An undo of this run that is under way.
    pub running_undo: Option<SandboxId>,
    pub(super) dirs: Dirs,
    pub(super) agent_state: Vec<PathBuf>,
    /// As the names are after the last line.
    pub(super) tree: Tree,
    pub(super) histories: BTreeMap<Node, History>,
    pub(super) repositories: BTreeMap<PathBuf, Digest>,
    pub(super) last_written: SystemTime,
    /// What the disk says of renames whose outcome a killed process did not record, with the journal that lacks it.
    pub(super) findings: Vec<(SandboxId, Line)>,
}

/// What some steps did to one node, all told.
pub(super) struct Difference<'a> {
    pub node: Node,
    /// Its name before those steps and after them.
    pub from: PathBuf,
    pub to: PathBuf,
    /// It was renamed itself, and not only with its directory.
    pub is_renamed: bool,
    /// The first and the last, if it has any.
    pub spans: Option<(&'a Span, &'a Span)>,
}

impl Difference<'_> {
    /// Where the file is, or else where it was.
    pub fn path(&self) -> &Path {
        let is_gone = self.spans.is_some_and(|(_, last)| last.after == Some(State::Absent));
        if is_gone { &self.from } else { &self.to }
    }
}

impl Timeline {
    pub fn check_step(&self, step: u32) -> Result<()> {
        if self.steps.iter().any(|known| known.step == step) {
            return Ok(());
        }
        let id = &self.id;
        ensure!(!self.steps.is_empty(), "sandbox {id} has no steps, and can only be taken as a whole");
        let lines = self.steps.iter().map(|known| format!("\n{:>6}  {}", known.step, known.shown_command()));
        let why = if (1..=self.thinned).contains(&step) { " any more: it was given up for room" } else { "" };
        bail!("sandbox {id} has no step {step}{why}; its steps are:{}", lines.collect::<String>())
    }

    /// Whether the run changed or moved something at exactly this path.
    pub fn touches(&self, path: &Path) -> bool {
        let node = path.iter().skip(1).try_fold(tree::ROOT, |parent, name| self.tree.child(parent, name));
        node.is_some_and(|node| self.histories.contains_key(&node))
    }

    /// Whether it did so at or below this path.
    pub fn covers(&self, top: &Path) -> bool {
        let mut paths = self.histories.keys().flat_map(|node| [self.tree.path(*node), self.path_at(*node, 0)]);
        paths.any(|path| path.starts_with(top))
    }

    pub(super) fn check_selection(&self, only: &[PathBuf]) -> Result<()> {
        for selected in only {
            ensure!(self.covers(selected), "the sandbox changed nothing at {}", Escaped::new(selected));
        }
        Ok(())
    }

    /// The first move of a node in or after a step.
    pub(super) fn move_since(&self, node: Node, step: u32) -> Option<&Move> {
        self.histories.get(&node)?.moves.iter().find(|moved| moved.moment.step >= step)
    }

    /// As it was when a step began.
    pub(super) fn path_at(&self, node: Node, step: u32) -> PathBuf {
        tree::path_by(node, |node| self.slot_at(node, step))
    }

    fn slot_at(&self, node: Node, step: u32) -> &Slot {
        self.move_since(node, step).map_or(self.tree.slot(node), |moved| &moved.from)
    }

    pub(super) fn differences(&self, steps: RangeInclusive<u32>) -> impl Iterator<Item = Difference<'_>> {
        self.histories.keys().filter_map(move |node| self.difference(*node, steps.clone()))
    }

    /// An undo of a live run counts towards the whole, but is no part of the step that it interrupted.
    pub(super) fn difference(&self, node: Node, steps: RangeInclusive<u32>) -> Option<Difference<'_>> {
        let history = &self.histories[&node];
        let counts = |moment: &Moment| steps.contains(&moment.step) && (!moment.by_undo || steps == WHOLE_RUN);
        let mut spans = history.spans.iter().filter(|span| counts(&span.moment) && !span.is_vacancy);
        let spans = spans.next().map(|first| (first, spans.next_back().unwrap_or(first)));
        let (start, end) = (*steps.start(), steps.end().saturating_add(1));
        let is_renamed = history.moves.iter().any(|moved| counts(&moved.moment) && moved.inode.is_some())
            && self.slot_at(node, start) != self.slot_at(node, end);
        (spans.is_some() || is_renamed).then(|| Difference {
            node,
            from: self.path_at(node, start),
            to: self.path_at(node, end),
            is_renamed,
            spans,
        })
    }

    pub(super) fn changed_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.differences(WHOLE_RUN).map(|difference| difference.path().to_owned())
    }

    /// The content that the store must keep for it.
    pub(super) fn saved(&self) -> impl Iterator<Item = &Regular> {
        let spans = self.histories.values().flat_map(|history| &history.spans).filter(|span| !span.moment.by_undo);
        let states = spans.flat_map(|span| span.after.iter().chain([&span.before]));
        states.filter_map(State::file).filter(|file| file.is_stored())
    }

    /// Makes one step of those up to `through`, and forgets the versions between them that only the sandbox wrote.
    pub(super) fn thin(&mut self, through: u32) {
        self.thinned = through;
        self.steps.retain(|boundary| boundary.step == 1 || boundary.step > through);
        for History { spans, moves, .. } in self.histories.values_mut() {
            let moments = spans.iter_mut().map(|span| &mut span.moment);
            for moment in moments.chain(moves.iter_mut().map(|moved| &mut moved.moment)) {
                moment.step = if moment.step <= through { moment.step.min(1) } else { moment.step };
            }
            spans.dedup_by(|later, earlier| {
                let joins = earlier.is_followed_by(later) && earlier.moment.step == 1 && later.moment.step == 1;
                if joins {
                    earlier.after = later.after.take();
                }
                joins
            });
        }
    }
}

impl Span {
    /// Whether the two are the sandbox's work alone, and nothing is needed of the version between them.
    fn is_followed_by(&self, later: &Self) -> bool {
        let is_plain = |span: &Self| {
            let is_shared = span.before.file().is_some_and(|file| file.shared.is_some());
            !(span.foreign || span.is_vacancy || span.is_open || span.moment.by_undo || is_shared)
        };
        is_plain(self)
            && is_plain(later)
            && self.before.file().is_none_or(Regular::is_stored)
            && self.after.as_ref().is_some_and(|after| after.matches(&later.before))
    }
}
