//! Repositories that others use too.

use std::fs;

use super::sandbox::Sandbox;
use crate::undo::{Caveat, Scope};

fn repository() -> Sandbox {
    let mut sandbox = Sandbox::new();
    outside(&sandbox, &["init -q -b main --template=", "commit -q --allow-empty -m first"]);
    sandbox.step();
    sandbox
}

fn outside(sandbox: &Sandbox, commands: &[&str]) {
    commands.iter().for_each(|command| drop(sandbox.outside_git(command).unwrap()));
}

#[track_caller]
fn log(sandbox: &Sandbox, what: &str) -> String {
    sandbox.outside_git("fsck --no-dangling").unwrap();
    sandbox.outside_git(&format!("log --format=%s {what}")).unwrap().replace('\n', " ")
}

#[test]
fn a_branch_goes_back_and_its_objects_stay_for_whoever_tagged_them() {
    let mut sandbox = repository();
    sandbox.git("commit -q --allow-empty -m own").unwrap();
    sandbox.end();
    outside(&sandbox, &["tag keep", "status"]);
    assert!(sandbox.undo(0).0.is_whole());
    assert_eq!(["main", "keep"].map(|name| log(&sandbox, name)), ["first ", "own first "]);
}

#[test]
fn a_branch_goes_back_no_further_than_an_outside_commit() {
    let mut sandbox = repository();
    sandbox.git("commit -q --allow-empty -m one").unwrap();
    sandbox.step();
    outside(&sandbox, &["commit -q --allow-empty -m mine"]);
    sandbox.git("commit -q --allow-empty -m two").unwrap();
    sandbox.end();
    assert!(!sandbox.undo(0).0.is_whole());
    assert_eq!(log(&sandbox, "main"), "mine one first ");
}

#[test]
fn a_branch_stays_if_it_alone_holds_an_outside_commit() {
    let mut sandbox = repository();
    outside(&sandbox, &["checkout -qb side", "commit -q --allow-empty -m mine", "checkout -q main"]);
    sandbox.git("reset -q --soft side").unwrap();
    sandbox.end();
    outside(&sandbox, &["branch -D side"]);
    let (plan, _) = sandbox.undo(0);
    assert!(plan.steps.iter().any(|step| step.is_skipped && step.caveat == Some(Caveat::RepositoryMovedOn)));
    assert_eq!(log(&sandbox, "main"), "mine first ");
    sandbox.undo_run(&sandbox.id.clone(), Scope { force: true, ..Scope::default() });
    assert_eq!(log(&sandbox, "main"), "first ");
}

#[test]
fn a_branch_is_not_put_back_to_a_commit_that_has_been_pruned() {
    let mut sandbox = repository();
    sandbox.git("commit -q --allow-empty --amend -m own").unwrap();
    sandbox.end();
    outside(&sandbox, &["reflog expire --expire=now --all", "prune"]);
    assert!(!sandbox.undo_run(&sandbox.id.clone(), Scope { force: true, ..Scope::default() }).0.is_whole());
    assert_eq!(log(&sandbox, "main"), "own ");
}

#[test]
fn what_the_sandbox_pruned_comes_back_with_its_branch() {
    let mut sandbox = repository();
    for command in ["commit -q --allow-empty --amend -m own", "reflog expire --expire=now --all", "gc -q --prune=now"] {
        sandbox.git(command).unwrap();
    }
    sandbox.end();
    assert!(sandbox.undo(0).0.is_whole());
    assert_eq!(log(&sandbox, "--all"), "first ");
}

#[test]
fn a_git_directory_is_known_under_any_name() {
    let mut sandbox = Sandbox::new();
    outside(&sandbox, &["init -q --bare --template= store"]);
    sandbox.step();
    sandbox.mkdir("store/objects/ab").and_then(|()| sandbox.write("store/objects/ab/cdef", "")).unwrap();
    sandbox.write("store/stray", "").unwrap();
    sandbox.end();
    sandbox.undo(0);
    assert_eq!(["store/objects/ab/cdef", "store/stray"].map(|name| sandbox.path(name).exists()), [true, false]);
}

#[test]
fn a_repository_that_the_sandbox_made_goes_only_if_nobody_else_has_used_it() {
    for is_used in [false, true] {
        let mut sandbox = Sandbox::new();
        sandbox.step();
        sandbox.mkdir(".git").unwrap();
        sandbox
            .git("init -q -b main --template=")
            .and_then(|()| sandbox.git("commit -q --allow-empty -m own"))
            .unwrap();
        sandbox.end();
        is_used.then(|| outside(&sandbox, &["commit -q --allow-empty -m mine"]));
        assert_eq!(sandbox.undo(0).0.is_whole(), !is_used);
        assert_eq!(
            fs::exists(sandbox.path(".git")).unwrap().then(|| log(&sandbox, "main")),
            is_used.then(|| "mine own ".to_owned())
        );
    }
}
