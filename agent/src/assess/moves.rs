//! Calls that give an existing file a new name: rename and link.

use std::{
    collections::HashSet,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::errno::Errno;

use super::{
    Plan, action,
    files::open_directory,
    inspector::{Content, Inspector},
    originals::Originals,
    secrets::Secrets,
    walk::Walk,
};
use crate::{
    action::{Action, Facts, Kind, Ruling, Tier},
    call::{Entry, Marks, Object, Outside, Shape},
    floor::Standing,
    undo::Change,
};

/// The facts of a file before and after it moves.
#[derive(Clone, Copy)]
struct Ends {
    from: Facts,
    to: Facts,
}

impl Ends {
    /// Whether the file goes where deleting it would be judged more lightly, so that the move must count as that.
    fn discards(self) -> bool {
        let (gained, lost): (Facts, Facts) = (self.to - self.from, self.from - self.to);
        !self.from.intersects(Facts::DISPOSABLE | Facts::TEMPORARY)
            && (gained.intersects(Facts::DISPOSABLE | Facts::TEMPORARY | Facts::GIT_DIR)
                || lost.intersects(Facts::WORKSPACE | Facts::GIT_DIR))
    }

    /// Whether undo hears of changes at each end.
    fn are_recorded(self) -> (bool, bool) {
        (!self.from.contains(Facts::DISPOSABLE), !self.to.contains(Facts::DISPOSABLE))
    }
}

pub struct Mover<'a> {
    pub inspector: &'a Inspector<'a>,
    pub originals: &'a Originals,
    pub secrets: &'a Secrets,
}

impl Mover<'_> {
    pub fn rename(
        &self,
        source: &Object,
        entry: &Entry,
        victim: Option<&Object>,
        exchange: bool,
    ) -> Result<Plan, Errno> {
        let path: PathBuf = entry.path();
        let mut plan: Plan = Plan::default();
        plan.permit.source_place = self.inspector.source_place(source);
        open_directory(self.inspector, entry, &mut plan);
        let ends: Ends = self.carry(source, &path, &mut plan);
        let mut inherits: bool = self.originals.has(&source.path);
        let changes: Vec<Change> = match victim {
            Some(victim) if exchange => {
                let back: Ends = self.carry(victim, &source.path, &mut plan);
                for (file, facts) in [(source, ends.from), (victim, back.from)] {
                    plan.actions.extend(
                        self.inspector.is_judged(file, facts).then(|| action(Kind::Overwrite, &file.path, facts)),
                    );
                }
                exchange_changes(source, entry, victim, ends, back)?
            }
            Some(victim) => {
                let facts: Facts = self.inspector.describe(victim) | (ends.to & Facts::RUNS_PROGRAMS);
                if self.inspector.is_judged(victim, facts) {
                    plan.actions.push(action(Kind::Overwrite, &path, facts));
                }
                inherits |= self.originals.has(&path)
                    || !facts.intersects(Facts::OWN | Facts::DISPOSABLE | Facts::TEMPORARY | Facts::DIRECTORY);
                self.rename_changes(source, entry, Some(victim), ends)
            }
            None => self.rename_changes(source, entry, None, ends),
        };
        plan.changes.extend(changes);
        if source.own {
            let shared: Facts = ends.from & Facts::ALIAS;
            plan.permit.marks = self.inspector.own_marks(&path, ends.to | shared);
            if inherits {
                plan.permit.marks -= Marks::DELETE | Marks::RENAME;
            }
            self.keep_reporting(source, ends, &mut plan);
        }
        plan.permit.forget = (source.metadata.is_symlink() || ends.to.contains(Facts::RUNS_PROGRAMS))
            && self.inspector.holds_any(&plan.actions);
        Ok(plan)
    }

    /// The new name is a way to write the source, so the source counts as overwritten.
    pub fn link(&self, source: &Object, entry: &Entry) -> Result<Plan, Errno> {
        let path: PathBuf = entry.path();
        let (sites, reach) =
            (self.inspector.sites, Outside::on(Kind::Overwrite, source.path.clone(), &source.metadata));
        if !source.own && sites.floor().standing(&reach) != Standing::Granted || sites.is_private(&source.path) {
            // As Landlock answers, and programs then fall back on a copy.
            return Err(Errno::EXDEV);
        }
        let shape: Shape = if source.metadata.is_symlink() { Shape::Symlink } else { Shape::File };
        let ends: Ends =
            Ends { from: self.inspector.describe(source), to: self.inspector.arrival(&path, Content::New(shape)) };
        let is_named: bool = source.metadata.nlink() > 0;
        let mut plan: Plan = Plan::default();
        plan.permit.source_place = self.inspector.source_place(source);
        open_directory(self.inspector, entry, &mut plan);
        if !self.inspector.sites.is_exempt(&path, ends.to) {
            plan.actions.push(action(Kind::Create, &path, ends.to));
        }
        if is_named && self.inspector.is_judged(source, ends.from) {
            plan.actions.push(action(Kind::Overwrite, &source.path, ends.from));
        }
        plan.actions.extend(self.secrets.unmasking(self.inspector, source, &path));
        let (source_copy, entry): (Object, Entry) = (source.clone(), entry.clone());
        plan.changes.extend(match ends.are_recorded() {
            (true, true) if is_named => Some(Change::Link { source: source_copy, entry }),
            (_, true) => Some(Change::Carry { source: source_copy, entry }),
            (true, false) => is_named.then_some(Change::Write(source_copy)),
            (false, false) => None,
        });
        if source.own {
            plan.permit.marks =
                self.inspector.own_marks(&source.path, ends.from) & self.inspector.own_marks(&path, ends.to);
            if self.originals.has(&source.path) {
                plan.permit.marks -= Marks::DELETE | Marks::RENAME;
            }
            self.keep_reporting(source, ends, &mut plan);
        }
        Ok(plan)
    }

    /// A new name saves no content, and an own file may be an earlier step's work.
    fn keep_reporting(&self, source: &Object, ends: Ends, plan: &mut Plan) {
        if !self.inspector.is_scratch(source, &source.path, ends.from) {
            plan.permit.marks &= Marks::READ;
        }
    }

    fn rename_changes(&self, source: &Object, entry: &Entry, victim: Option<&Object>, ends: Ends) -> Vec<Change> {
        let (from, to) = ends.are_recorded();
        let is_exposed = from && to && self.exposes(source, &entry.path(), ends);
        let (source, entry, victim) = (source.clone(), entry.clone(), victim.cloned());
        match (from, to) {
            // Not as a rename, which undo could follow only if it heard what became of the file.
            (true, true) if is_exposed => {
                let departure = victim.map(Change::Delete).into_iter().chain([Change::Discard(source.clone())]);
                departure.chain([Change::Link { source, entry }]).collect()
            }
            (true, true) => vec![Change::Rename { source, entry, victim, exchange: false }],
            (true, false) => vec![Change::Discard(source)],
            (false, true) => victim.map(Change::Delete).into_iter().chain([Change::Carry { source, entry }]).collect(),
            (false, false) => Vec::new(),
        }
    }

    /// Whether a file moves to where it could later be destroyed unsaved: the sandbox's own among its scratch files, or
    /// any into a directory that lacks only a mark to be disposable.
    fn exposes(&self, source: &Object, to: &Path, ends: Ends) -> bool {
        let Inspector { policy, .. } = self.inspector;
        let may_have_own = source.own || source.metadata.is_dir();
        let becomes_scratch = self.inspector.is_scratch(source, to, ends.to)
            && !self.inspector.is_scratch(source, &source.path, ends.from);
        let place = |path| if source.metadata.is_dir() { path } else { Path::parent(path).unwrap_or(path) };
        may_have_own && becomes_scratch
            || policy.disposable_ancestors(place(to)).any(|top| !source.path.starts_with(top))
    }

    /// Adds the actions of moving a file, or a directory with all that is in it.
    fn carry(&self, source: &Object, to: &Path, plan: &mut Plan) -> Ends {
        let ends: Ends =
            Ends { from: self.inspector.describe(source), to: self.inspector.arrival(to, Content::Moved(source)) };
        plan.actions.extend(self.moving(source, to, ends));
        if source.metadata.is_dir() && !self.stays_exempt(source, to, ends) {
            self.carry_contents(source, to, ends, plan);
        }
        ends
    }

    /// Of the actions on a directory's contents, one is kept for each rule that holds any.
    fn carry_contents(&self, source: &Object, to: &Path, outer: Ends, plan: &mut Plan) {
        let mut rules: HashSet<(Kind, String)> = HashSet::new();
        let mut discarded: Option<PathBuf> = (outer.are_recorded() == (true, false)).then(|| source.path.clone());
        let mut walk: Walk<'_> = Walk::new(self.inspector, None);
        let counted = self.inspector.bulk.get();
        walk.below(source, &mut |file: &Object| {
            let to: PathBuf = to.iter().chain(file.path.iter().skip(source.path.iter().count())).collect();
            let mut ends: Ends = Ends {
                from: self.inspector.locate(&file.path, file.metadata.is_dir()),
                to: self.inspector.arrival(&to, Content::Moved(file)),
            };
            ends.from.set(Facts::OWN, file.own);
            if ends.discards() {
                ends.from = self.inspector.describe(file);
            }
            // A `target` that git tracks is disposable once it has another path.
            if ends.are_recorded() == (true, false) && !discarded.as_ref().is_some_and(|top| file.path.starts_with(top))
            {
                plan.changes.push(Change::Discard(file.clone()));
                discarded = Some(file.path.clone());
            }
            for action in self.moving(file, &to, ends) {
                self.inspector.bulk.update(|bulk| bulk.after(&action));
                let Ruling { tier, rule, .. } = self.inspector.decide(&action);
                if tier >= Tier::Judge && rules.insert((action.kind, rule)) {
                    plan.actions.push(action);
                }
            }
            !self.stays_exempt(file, &to, ends)
        });
        self.inspector.bulk.set(counted);
        if !walk.is_complete {
            // Nobody knows what is in it, so nobody can promise to bring it back.
            plan.actions.push(action(Kind::Rename, &source.path, outer.from | Facts::UNSAVEABLE));
        }
    }

    fn moving(&self, file: &Object, to: &Path, ends: Ends) -> Vec<Action> {
        let mut actions: Vec<Action> = Vec::new();
        if self.inspector.is_judged(file, ends.from) {
            actions.push(action(Kind::Rename, &file.path, ends.from));
        }
        if !self.inspector.sites.is_exempt(to, ends.to) {
            actions.push(action(Kind::Create, to, ends.to));
        }
        let leaves_rules: bool =
            !self.inspector.sites.is_exempt(&file.path, ends.from) && self.inspector.sites.is_exempt(to, ends.to);
        if ends.discards() || leaves_rules {
            actions.extend(self.originals.deletion(self.inspector, file, ends.from));
        }
        actions.extend(self.secrets.unmasking(self.inspector, file, to));
        actions
    }

    fn stays_exempt(&self, file: &Object, to: &Path, ends: Ends) -> bool {
        self.inspector.sites.is_exempt(&file.path, ends.from) && self.inspector.sites.is_exempt(to, ends.to)
    }
}

fn exchange_changes(
    source: &Object,
    entry: &Entry,
    victim: &Object,
    ends: Ends,
    back: Ends,
) -> Result<Vec<Change>, Errno> {
    let (source, entry, victim): (Object, Entry, Object) = (source.clone(), entry.clone(), victim.clone());
    Ok(match (ends.are_recorded(), back.are_recorded()) {
        ((true, true), (true, true)) => {
            vec![Change::Rename { source, entry, victim: Some(victim), exchange: true }]
        }
        ((false, false), (false, false)) => Vec::new(),
        ((false, true), (true, false)) => vec![Change::Discard(victim), Change::Carry { source, entry }],
        ((true, false), (false, true)) => {
            let (parent, name) = source.path.parent().zip(source.path.file_name()).ok_or(Errno::EBUSY)?;
            let directory: Object = Object::at(parent, false).map_err(|_| Errno::ENOENT)?;
            let entry: Entry = Entry { directory, name: name.to_owned() };
            vec![Change::Discard(source), Change::Carry { source: victim, entry }]
        }
        // A file swapped with a directory called `target`, say. Undo cannot follow that, and a file system may refuse it.
        _ => return Err(Errno::EINVAL),
    })
}
