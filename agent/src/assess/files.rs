//! Calls about one name: create, write, change of attributes, delete.

use std::os::unix::fs::MetadataExt;

use nix::{fcntl::AtFlags, sys::stat};

use super::{
    Plan, action,
    inspector::{Content, Inspector, has_other_names},
    originals::Originals,
    sites::founds_repository,
};
use crate::{
    action::{Facts, Kind},
    call::{Entry, Marks, Object, Place, Shape},
    undo::Change,
};

pub fn exists(entry: &Entry) -> bool {
    stat::fstatat(entry.directory.handle.as_ref(), entry.name.as_os_str(), AtFlags::AT_SYMLINK_NOFOLLOW).is_ok()
}

pub fn create(inspector: &Inspector<'_>, entry: &Entry, shape: Shape) -> Plan {
    let path = entry.path();
    let facts: Facts = inspector.arrival(&path, Content::New(shape));
    let mut plan: Plan = Plan::default();
    open_directory(inspector, entry, &mut plan);
    if !inspector.sites.is_exempt(&path, facts) {
        plan.actions.push(action(Kind::Create, &path, facts));
    }
    if !facts.intersects(Facts::DISPOSABLE | Facts::TEMPORARY) {
        plan.changes.push(Change::Create(entry.clone()));
    }
    plan.permit.created = inspector.own_marks(&path, facts);
    let founds = plan.actions.iter().any(founds_repository);
    plan.permit.forget = founds || shape == Shape::Symlink && inspector.holds_any(&plan.actions);
    if founds {
        plan.permit.entry_place = Place::empty();
    }
    if shape == Shape::Directory {
        plan.permit.created_place = inspector.place(&path, facts);
    }
    plan
}

/// A write, an append or a change of attributes, according to `mark`.
pub fn modify(inspector: &Inspector<'_>, file: &Object, mark: Marks) -> Plan {
    let mut plan: Plan = Plan::default();
    if file.metadata.nlink() == 0 || !file.path.is_absolute() {
        return plan;
    }
    let (kind, change): (Kind, fn(Object) -> Change) = match mark {
        Marks::WRITE => (Kind::Overwrite, Change::Write),
        Marks::APPEND => (Kind::Overwrite, Change::Append),
        _ => (Kind::Chmod, Change::Attributes),
    };
    let mut facts: Facts = inspector.describe(file);
    plan.permit.source_place = inspector.source_place(file);
    if has_other_names(file) && !file.own {
        facts -= Facts::DISPOSABLE;
    }
    if kind == Kind::Overwrite && inspector.is_git_config(&file.path, facts) {
        facts |= Facts::RUNS_PROGRAMS;
    }
    // No mode can make more of a hook than it is.
    let is_program = file.metadata.is_file() && file.metadata.mode() & libc::S_IXUSR != 0;
    facts.set(Facts::KNOWN, kind == Kind::Chmod && is_program && inspector.sites.is_guarded(&file.path, facts));
    if inspector.is_judged(file, facts) {
        plan.actions.push(action(kind, &file.path, facts));
    }
    if inspector.is_recorded(file, facts) {
        plan.changes.push(change(file.clone()));
    } else if !facts.intersects(Facts::DISPOSABLE | Facts::TEMPORARY) {
        // Undo need not save a build product, but must not take the change for somebody else's.
        plan.changes.push(Change::Attributes(file.clone()));
    }
    // An own file's marks hold for every program, and undo must see each name by which an older file is changed.
    let may_repeat: bool = if file.own {
        inspector.own_marks(&file.path, facts).contains(mark)
    } else {
        !has_other_names(file) && !inspector.holds_any(&plan.actions)
    };
    plan.permit.marks.set(mark, may_repeat);
    plan
}

pub fn delete(inspector: &Inspector<'_>, originals: &Originals, file: &Object) -> Plan {
    let mut facts: Facts = inspector.describe(file);
    let mut plan: Plan = Plan::default();
    plan.permit.source_place = inspector.source_place(file);
    if let Some(successor) = originals.successor(inspector, file) {
        facts |= Facts::REPLACED;
        plan.actions.push(action(Kind::Overwrite, &successor.path, inspector.describe(&successor)));
    }
    plan.actions.extend(originals.deletion(inspector, file, facts));
    if inspector.is_recorded(file, facts) {
        plan.changes.push(Change::Delete(file.clone()));
    }
    plan
}

/// Lets later creations beside `entry` pass, where that is safe.
pub fn open_directory(inspector: &Inspector<'_>, entry: &Entry, plan: &mut Plan) {
    let facts: Facts = inspector.sites.of(&entry.directory.path, true);
    plan.permit.entry_place = inspector.place(&entry.directory.path, facts);
    if plan.permit.entry_place == Place::OPEN && !facts.intersects(Facts::DISPOSABLE | Facts::TEMPORARY) {
        plan.changes.push(Change::Opened(entry.directory.clone()));
    }
}
