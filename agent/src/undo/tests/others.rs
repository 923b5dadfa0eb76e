//! Other writers, and other names.

use std::{fs, thread, time::Duration};

use super::sandbox::Sandbox;
use crate::undo::{Caveat, Scope, version::merge};

/// A step in which the sandbox changes the last line of `list`.
fn edited() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.outside_write("list", "1\n2\n3\n4\n");
    sandbox.step();
    sandbox.replace("list", "1\n2\n3\nown\n").unwrap();
    sandbox
}

#[test]
fn an_outside_edit_elsewhere_in_the_file_stays() {
    let moments: [fn(&mut Sandbox); 3] =
        [Sandbox::step, |sandbox| assert!(sandbox.recorder().note_versions().unwrap()), |sandbox| drop(sandbox.end())];
    for note_version in moments {
        let mut sandbox = edited();
        note_version(&mut sandbox);
        sandbox.outside_write("list", "mine\n2\n3\nown\n");
        let (plan, _) = sandbox.undo(0);
        assert_eq!((plan.is_whole(), plan.steps[0].verb()), (true, "merge"));
        assert_eq!(sandbox.read("list"), "mine\n2\n3\n4\n");
    }
}

#[test]
fn an_unreported_rewrite_after_a_version_was_noted_is_the_sandboxs_own() {
    // Without a pause, both writes can fall in one tick of the clock that dates files.
    for pause in [0, 0, 0, 30] {
        let mut sandbox = edited();
        thread::sleep(Duration::from_millis(pause));
        sandbox.recorder().note_versions().unwrap();
        sandbox.write("list", "1\n2\n3\nOWN\n").unwrap();
        sandbox.end();
        assert!(sandbox.undo(0).0.is_whole());
        assert_eq!(sandbox.read("list"), "1\n2\n3\n4\n");
    }
}

#[test]
fn a_conflict_or_an_unknown_version_is_left_unless_forced() {
    for (is_noted, mine) in [(true, "1\n2\n3\nmine\n"), (false, "mine\n2\n3\nown\n")] {
        let mut sandbox = edited();
        is_noted.then(|| sandbox.step());
        sandbox.outside_write("list", mine);
        sandbox.end();
        let (plan, _) = sandbox.undo(0);
        assert!(!plan.is_whole() && plan.steps[0].caveat.is_some_and(Caveat::is_conflict));
        assert_eq!(sandbox.read("list"), mine);
        let (_, forced) = sandbox.undo_run(&sandbox.id.clone(), Scope { force: true, ..Scope::default() });
        assert!(sandbox.undo(0).0.steps.is_empty());
        assert_eq!(sandbox.read("list"), "1\n2\n3\n4\n");
        sandbox.undo_run(&forced.unwrap(), Scope::default());
        assert_eq!(sandbox.read("list"), mine);
    }
}

#[test]
fn an_append_is_taken_out_of_a_file_that_another_has_edited() {
    let mut sandbox = Sandbox::new();
    sandbox.outside_write("list", "1\n2\n3\n");
    sandbox.step();
    sandbox.append("list", "own\n").unwrap();
    sandbox.step();
    sandbox.outside_write("list", "X\n2\n3\nown\n");
    sandbox.end();
    assert!(sandbox.undo(0).0.is_whole());
    assert_eq!(sandbox.read("list"), "X\n2\n3\n");
}

#[test]
fn an_outside_version_that_the_sandbox_deleted_comes_back() {
    let mut sandbox = edited();
    sandbox.outside_write("list", "mine");
    sandbox.remove("list").unwrap();
    sandbox.end();
    assert!(!sandbox.undo(0).0.is_whole());
    assert_eq!(sandbox.read("list"), "mine");
}

#[test]
fn an_outsiders_file_in_a_directory_that_the_sandbox_made_and_renamed_stays() {
    let mut sandbox = Sandbox::new();
    sandbox.step();
    sandbox.mkdir("out").and_then(|()| sandbox.write("out/own", "")).unwrap();
    sandbox.outside_write("out/mine", "by hand");
    sandbox.rename("out", "final").unwrap();
    sandbox.end();
    sandbox.undo(0);
    assert_eq!((sandbox.read("final/mine").as_str(), sandbox.path("final/own").exists()), ("by hand", false));
}

#[test]
fn a_rename_is_not_reversed_onto_an_outsiders_file_unless_forced() {
    let mut sandbox = Sandbox::new();
    sandbox.outside_write("a", "old");
    sandbox.step();
    sandbox.rename("a", "b").unwrap();
    sandbox.end();
    sandbox.outside_write("a", "mine");
    assert!(!sandbox.undo(0).0.is_whole());
    assert_eq!(["a", "b"].map(|name| sandbox.read(name)), ["mine", "old"]);
    assert!(sandbox.undo_run(&sandbox.id.clone(), Scope { force: true, ..Scope::default() }).0.is_whole());
    assert_eq!(sandbox.read("a"), "old");
}

#[test]
fn the_other_name_of_a_hard_link_gets_its_content_back() {
    let mut sandbox = Sandbox::new();
    sandbox.outside_write("notes", "the only copy");
    fs::hard_link(sandbox.path("notes"), sandbox.path("alias")).unwrap();
    sandbox.step();
    sandbox.write("alias", "x").and_then(|()| sandbox.replace("alias", "y")).unwrap();
    sandbox.end();
    assert!(sandbox.undo(0).0.is_whole());
    assert_eq!(["notes", "alias"].map(|name| sandbox.read(name)), ["the only copy"; 2]);
}

#[test]
fn any_encoding_is_merged_and_binary_content_is_not() {
    assert_eq!(merge(b"a\r\n\xff\r\nc", b"A\r\n\xff\r\nc", b"a\r\n\xff\r\n\xe9").unwrap(), b"A\r\n\xff\r\n\xe9");
    assert_eq!(merge(b"a\n\0\nc\n", b"A\n\0\nc\n", b"a\n\0\nC\n"), None);
}
