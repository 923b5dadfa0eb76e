//! Takes the spans of one node out of what is there now, latest first.

use std::path::PathBuf;

use super::{Caveat, Fate, Planner, Remark};
use crate::undo::{
    git::{self, Kind},
    state::{Backing, State, digest},
    store::Store,
    timeline::Span,
    tree::Node,
    version::{self, Source, TEXT_LIMIT, Version},
};

pub(super) struct Rewinder<'a> {
    store: &'a Store,
    path: PathBuf,
    force: bool,
    /// What it is to git, and the git directory.
    in_git: Option<(Kind, PathBuf)>,
    /// The file's last change came before the run's end.
    is_during_run: bool,
    is_running: bool,
}

enum Outcome {
    Unchanged,
    Back(Version, Option<Caveat>),
    Merged(Version),
    Conflict,
}

impl Planner<'_> {
    pub(super) fn rewinder(&self, node: Node, in_git: Option<(Node, PathBuf)>, is_during_run: bool) -> Rewinder<'_> {
        Rewinder {
            store: &self.store,
            path: self.tree.path(node),
            force: self.scope.force,
            in_git: in_git.map(|(git_dir, name)| (Kind::of(&name), self.tree.path(git_dir))),
            is_during_run,
            is_running: self.timeline.is_running,
        }
    }
}

impl Rewinder<'_> {
    /// Sets the goal. A span is marked if it is that of another name of the file. Gives the order of the span at which
    /// somebody else's version was reached, if any.
    pub fn rewind(&self, spans: &[(&Span, bool)], fate: &mut Fate) -> Option<usize> {
        let (mut rest, mut stop, mut has_progressed) = (spans, None, false);
        // Spans of different names of a file overlap, so one may end with a version that is already behind us.
        let (has_other_names, mut passed) = (spans.iter().any(|(_, is_borrowed)| *is_borrowed), Vec::<State>::new());
        while let Some(((span, is_borrowed), earlier)) = rest.split_last() {
            rest = earlier;
            if *is_borrowed && fate.goal.state.inode() != span.before.inode() {
                continue;
            }
            if let Some(index) = undone_from(span, earlier) {
                passed.extend(
                    earlier[index..].iter().filter(|_| has_other_names).filter_map(|(span, _)| span.after.clone()),
                );
                // The spans before it may know a large file only by the time that it had then.
                if fate.goal.state.matches(&earlier[index].0.before) {
                    let before = &earlier[index].0.before;
                    fate.goal = if fate.goal.is_lost() {
                        Version::in_store(before)
                    } else {
                        Version { state: before.clone(), ..fate.goal.clone() }
                    };
                }
                rest = &earlier[..index];
                continue;
            }
            let first = earlier.iter().map(|(span, _)| *span).find(|span| !span.is_vacancy).unwrap_or(span);
            // The name was empty before the run and after this span, so what has it now is in nobody's way.
            let is_bystander = fate.goal.state.exists() && !first.before.exists() && span.after == Some(State::Absent);
            let is_end = |state: &State| {
                span.after.as_ref().is_some_and(|after| after.inode() == state.inode() && after.matches(state))
            };
            let overlaps = passed.iter().any(|state| state.inode() == fate.goal.state.inode() && is_end(state));
            passed.extend((has_other_names && !span.moment.by_undo).then(|| fate.goal.state.clone()));
            match self.reverse(span, &fate.goal, overlaps) {
                outcome if is_bystander && (span.is_vacancy || matches!(outcome, Outcome::Conflict)) => {
                    (stop, fate.remark) = (Some(span.moment.order), fate.remark.or(Some(Remark::Bystander)));
                    break;
                }
                Outcome::Unchanged => continue,
                Outcome::Back(version, caveat) => (fate.goal, fate.caveat) = (version, caveat.or(fate.caveat)),
                Outcome::Merged(version) => (fate.goal, fate.remark) = (version, Some(Remark::Merged)),
                Outcome::Conflict => {
                    stop = Some(span.moment.order);
                    fate.caveat = Some(self.conflict(span, has_progressed));
                    (fate.is_left, fate.remark) = (!has_progressed, has_progressed.then_some(Remark::Partial));
                    break;
                }
            }
            if self.is_wrong_prefix(&fate.goal) {
                fate.goal.source = Source::Nowhere;
            }
            has_progressed |= !span.moment.by_undo;
        }
        if !fate.is_left && fate.goal.is_lost() {
            (fate.is_left, fate.caveat, fate.remark) = (true, Some(Caveat::NotSaved), None);
        }
        if fate.is_left || (fate.remark == Some(Remark::Partial) && fate.goal.state.matches(&fate.now)) {
            (fate.goal, fate.is_left, fate.remark) = (Version::on_disk(fate.now.clone()), true, None);
        } else if fate.goal.state == State::Special && fate.now != State::Special {
            // A socket is of no use without the program that listened on it.
            fate.goal = Version::ABSENT;
        }
        stop
    }

    /// Somebody outside may have edited the part that was only appended to.
    fn is_wrong_prefix(&self, version: &Version) -> bool {
        let prefix = version.state.file().filter(|file| file.backing == Some(Backing::Prefix));
        prefix.and_then(|file| file.sha256).is_some_and(|sha256| {
            version.open(self.store, &self.path).is_ok_and(|content| digest(content).is_ok_and(|found| found != sha256))
        })
    }

    fn conflict(&self, span: &Span, has_progressed: bool) -> Caveat {
        let is_during_run = self.is_during_run || has_progressed || span.foreign;
        if is_during_run { Caveat::ChangedOutside } else { Caveat::ChangedSince }
    }

    fn reverse(&self, span: &Span, current: &Version, overlaps: bool) -> Outcome {
        let Span { before, after, foreign, .. } = span;
        if span.is_vacancy {
            return match (current.state.exists(), self.force) {
                (false, _) => Outcome::Unchanged,
                (true, true) => Outcome::Back(Version::ABSENT, Some(self.conflict(span, false))),
                (true, false) => Outcome::Conflict,
            };
        }
        // A live run has just had a checkpoint. Of one that was cut off, whatever is there must be taken for its work.
        let is_idle = after.as_ref().map_or(self.is_running && !span.moment.by_undo, |after| before.matches(after));
        if is_idle || before.matches(&current.state) {
            return Outcome::Unchanged;
        }
        let is_as_left = !foreign && after.as_ref().is_none_or(|after| overlaps || after.matches(&current.state));
        let back = |caveat: Option<Caveat>| Outcome::Back(earlier_version(span, current, is_as_left), caveat);
        let kind = self.in_git.as_ref().map(|(kind, _)| *kind);
        if is_as_left {
            back(None)
        } else if !current.state.exists() && kind != Some(Kind::Reference) {
            // A reference that is gone may only have been packed.
            back(Some(Caveat::DeletedSince))
        } else if (before.is_directory() && current.state.is_directory()) || self.has_same_entries(span, current) {
            back(Some(Caveat::TouchedSince))
        } else if self.force {
            back(Some(self.conflict(span, false)))
        } else if !foreign && kind.is_none_or(|kind| kind == Kind::Other) {
            self.merge(span, current).map_or(Outcome::Conflict, Outcome::Merged)
        } else {
            Outcome::Conflict
        }
    }

    /// Even `git status` rewrites the index.
    fn has_same_entries(&self, span: &Span, current: &Version) -> bool {
        let Some((Kind::Index, git_dir)) = &self.in_git else { return false };
        let read = |version: &Version| version.read(self.store, &self.path, git::INDEX_LIMIT).ok();
        let id_size = git::id_size(git_dir);
        let known = [&span.before].into_iter().chain(span.after.as_ref().filter(|_| !span.foreign));
        read(current).is_some_and(|now| {
            let now = git::entries(&now, id_size);
            now.is_some()
                && known
                    .filter_map(|state| read(&Version::in_store(state)))
                    .any(|then| git::entries(&then, id_size) == now)
        })
    }

    /// The present file without the span's changes, where the two sides changed different things.
    fn merge(&self, span: &Span, current: &Version) -> Option<Version> {
        let (before, after, now) = (span.before.file()?, span.after.as_ref()?.file()?, current.state.file()?);
        let attributes = if before.attributes == after.attributes {
            &now.attributes
        } else {
            [&after.attributes, &before.attributes].contains(&&now.attributes).then_some(&before.attributes)?
        };
        let mut merged = if before.has_content_of(after) || before.has_content_of(now) {
            current.clone()
        } else if now.has_content_of(after) {
            earlier_version(span, current, true)
        } else {
            let read = |version: &Version| version.read(self.store, &self.path, TEXT_LIMIT).ok();
            let base = read(&Version::in_store(span.after.as_ref()?))?;
            let theirs = match before.backing? {
                Backing::Prefix => base.get(..usize::try_from(before.size).ok()?)?.to_vec(),
                Backing::Copy | Backing::Link => read(&Version::in_store(&span.before))?,
            };
            Version::merged(now.clone(), version::merge(&base, &read(current)?, &theirs)?)
        };
        if let State::File(file) = &mut merged.state {
            file.attributes = attributes.clone();
        }
        Some(merged)
    }
}

/// If an undo brought back what an earlier span began with, that span's index. Nothing from there on is left to undo.
fn undone_from(span: &Span, earlier: &[(&Span, bool)]) -> Option<usize> {
    let after = span.after.as_ref().filter(|_| span.moment.by_undo && !span.is_vacancy)?;
    earlier.iter().rposition(|(earlier, _)| !earlier.is_vacancy && earlier.before.matches(after))
}

/// What a span began with, given what follows it.
fn earlier_version(span: &Span, current: &Version, is_as_left: bool) -> Version {
    let Some(before) = span.before.file() else {
        return Version { state: span.before.clone(), source: Source::Nowhere };
    };
    let is_extension = |state: &State| state.file().is_some_and(|file| file.size >= before.size);
    let stored_after = span.after.as_ref().filter(|after| after.file().is_some_and(|file| file.is_stored()));
    let source = match before.backing {
        _ if span.before.has_content_of(&current.state) && !current.is_lost() => current.source.clone(),
        Some(Backing::Copy | Backing::Link) => Source::Store(before.clone().into()),
        Some(Backing::Prefix)
            if is_as_left && span.after.is_some() && is_extension(&current.state) && !current.is_lost() =>
        {
            current.source.clone()
        }
        Some(Backing::Prefix) => match stored_after.filter(|after| is_extension(after)) {
            Some(after) => Version::in_store(after).source,
            None if is_extension(&current.state) && current.state.inode() == before.inode => current.source.clone(),
            None => Source::Nowhere,
        },
        None => Source::Nowhere,
    };
    Version { state: span.before.clone(), source }
}
