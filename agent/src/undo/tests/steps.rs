//! Going back to a step, and what is shown of one.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use super::sandbox::Sandbox;
use crate::undo::{journal::Line, *};

fn diff(sandbox: &Sandbox, step: Option<u32>) -> String {
    let (timeline, mut out) = (sandbox.timeline(), Vec::new());
    let comparison = Comparison { timeline: &timeline, base: &sandbox.workspace, only: &[], step, names_only: false };
    comparison.write(&mut out, &Progress::hidden()).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn what_an_earlier_step_made_is_saved_before_a_later_one_deletes_it() {
    let mut sandbox = Sandbox::new();
    sandbox.boundary();
    sandbox.mkdir("results").unwrap();
    (0..300).for_each(|number| sandbox.write(format!("results/{number}"), number.to_string()).unwrap());
    let made = sandbox.snapshot("");
    sandbox.boundary();
    sandbox.remove("results").unwrap();
    assert!(sandbox.end().is_empty());
    let summaries: Vec<String> = sandbox.timeline().summaries().values().map(ToString::to_string).collect();
    assert_eq!(summaries, ["300 files created", "300 files deleted"]);
    sandbox.undo(2);
    assert_eq!(sandbox.snapshot(""), made);
    sandbox.undo(0);
    assert!(sandbox.snapshot("").is_empty());
}

#[test]
fn each_step_has_its_own_diff() {
    let mut sandbox = Sandbox::new();
    sandbox.outside_write("list", "one\n");
    sandbox.step();
    sandbox.append("list", "two\n").and_then(|()| sandbox.write("new", "new\n")).unwrap();
    sandbox.step();
    sandbox.replace("list", "two\n").and_then(|()| sandbox.rename("new", "newer")).unwrap();
    sandbox.end();
    let [first, second, whole] = [Some(1), Some(2), None].map(|step| diff(&sandbox, step));
    assert!(first.contains(" one\n+two\n") && first.contains("created  new\n") && first.contains("+new\n"), "{first}");
    assert!(second.contains("-one\n two\n") && second.contains("renamed  new to newer\n"), "{second}");
    assert!(whole.contains("-one\n+two\n") && whole.contains("created  newer\n"), "{whole}");
}

#[test]
fn an_unknown_step_lists_the_known_ones_safely() {
    let mut sandbox = Sandbox::new();
    ["make", "echo \x1b[2J"].iter().for_each(|command| sandbox.recorder().begin_step((*command).into()));
    sandbox.end();
    let message = sandbox.timeline().check_step(3).unwrap_err().to_string();
    assert!(message.ends_with("has no step 3; its steps are:\n     1  make\n     2  echo \\x1b[2J"), "{message}");
    let mut follower = Follower::default();
    (0..2).for_each(|_| follower.update(&sandbox.dirs, &sandbox.id).unwrap());
    assert_eq!(Vec::from(follower.recent), sandbox.timeline().steps);
}

#[test]
fn a_live_undo_says_what_it_took_back() {
    let mut sandbox = Sandbox::new();
    sandbox.step();
    sandbox.write("kept", "").unwrap();
    sandbox.step();
    sandbox.write("bad", "").unwrap();
    sandbox.recorder().checkpoint().unwrap();
    let (timeline, scope) = (sandbox.timeline(), Scope { from: 2, ..Scope::default() });
    Plan::make(&timeline, scope, &Progress::hidden())
        .unwrap()
        .carry_out(&timeline, scope, &Progress::hidden())
        .unwrap();
    assert_eq!([(); 2].map(|()| sandbox.recorder().after_undo().unwrap()), [vec![sandbox.path("bad")], vec![]]);
}

#[test]
fn the_agents_state_is_undone_only_when_it_is_named() {
    let mut sandbox = Sandbox::with(u64::MAX, &["state"]);
    fs::create_dir(sandbox.path("state")).unwrap();
    sandbox.step();
    sandbox.write("state/transcript", "").and_then(|()| sandbox.write("work", "")).unwrap();
    sandbox.end();
    for (only, is_there) in
        [(vec![], true), (vec![sandbox.workspace.clone()], true), (vec![sandbox.path("state")], false)]
    {
        sandbox.undo_run(&sandbox.id.clone(), Scope { only: &only, ..Scope::default() });
        assert_eq!([sandbox.path("state/transcript").exists(), sandbox.path("work").exists()], [is_there, false]);
    }
}

#[test]
fn a_file_goes_back_into_the_disposable_directory_that_it_came_from() {
    for (is_taken, home) in [(false, "node_modules/results"), (true, "node_modules/results.undone-1")] {
        let mut sandbox = Sandbox::new();
        fs::create_dir(sandbox.path("node_modules")).unwrap();
        sandbox.outside_write("node_modules/results", "measured");
        sandbox.step();
        let entry = crate::call::Entry { directory: sandbox.object("").unwrap(), name: "results".into() };
        sandbox
            .recorder()
            .record(&[Change::Carry { source: sandbox.object("node_modules/results").unwrap(), entry }])
            .unwrap();
        fs::rename(sandbox.path("node_modules/results"), sandbox.path("results")).unwrap();
        is_taken.then(|| sandbox.outside_write("node_modules/results", "unreported"));
        sandbox.end();
        assert!(sandbox.undo(0).0.is_whole() && !sandbox.path("results").exists());
        assert_eq!(sandbox.read(home), "measured");
    }
}

#[test]
fn a_run_that_was_killed_just_after_a_rename_can_be_undone_twice() {
    let mut sandbox = Sandbox::new();
    ["a", "b"].iter().for_each(|name| sandbox.outside_write(name, name));
    let before = sandbox.snapshot("");
    sandbox.step();
    sandbox.rename("a", "b").unwrap();
    sandbox.kill();
    assert_eq!([(); 2].map(|()| sandbox.undo(0).0.steps.len()), [2, 0]);
    assert_eq!(sandbox.snapshot(""), before);
}

#[test]
fn an_undo_that_was_killed_while_it_rewrote_a_hard_linked_file_resumes() {
    let mut sandbox = Sandbox::new();
    sandbox.outside_write("file", "the only copy");
    fs::hard_link(sandbox.path("file"), sandbox.path("twin")).unwrap();
    sandbox.step();
    sandbox.write("file", "oops").unwrap();
    sandbox.end();
    let path = journal::path(&sandbox.dirs.clone(), &sandbox.undo(0).1.unwrap());
    let text = fs::read_to_string(&path).unwrap();
    let is_early = |line: &&str| !matches!(Line::parse(line.as_bytes()), Some(Line::After { .. }));
    fs::write(path, text.split_inclusive('\n').take_while(is_early).collect::<String>()).unwrap();
    sandbox.outside_write("file", "the on");
    assert!(sandbox.undo(0).0.is_whole());
    assert_eq!(["file", "twin"].map(|name| sandbox.read(name)), ["the only copy"; 2]);
}

/// `fixtures/v1-run` holds what the release made of `run.sh`, with the workspace spelt `/work`.
#[test]
fn a_run_that_version_1_recorded_is_undone_and_collected() {
    let (mut sandbox, fixture) =
        (Sandbox::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("src/undo/fixtures/v1-run"));
    sandbox.kill();
    let run = |name: &str| Command::new("sh").arg(fixture.join(name)).current_dir(&sandbox.workspace).status().unwrap();
    assert!(run("setup.sh").success());
    let before = sandbox.snapshot("");
    assert!(run("run.sh").success());
    let group = sandbox.path("list").metadata().unwrap().gid();
    let text = fs::read_to_string(fixture.join("undo.jsonl")).unwrap();
    let text = text
        .replace("\"group\":61009", &format!("\"group\":{group}"))
        .replace("/work/", sandbox.path("").to_str().unwrap());
    fs::write(journal::path(&sandbox.dirs, &sandbox.id), text).unwrap();
    let objects = sandbox.dirs.state.join("store/v1/objects");
    fs::create_dir_all(&objects).unwrap();
    for entry in fs::read_dir(fixture.join("objects")).unwrap().flatten() {
        fs::copy(entry.path(), objects.join(entry.file_name())).unwrap();
    }

    let collect = |age| collect(&sandbox.dirs.clone(), Limits { size: u64::MAX, age }, age).unwrap().freed;
    assert_eq!(collect(collect::DAY), 0);
    assert!(diff(&sandbox, None).contains("-20\n+twenty\n"));
    assert!(sandbox.undo(0).0.is_whole());
    assert_eq!(sandbox.snapshot(""), before);
    crate::undo::collect(&sandbox.dirs, Limits { size: 0, age: Default::default() }, Default::default()).unwrap();
    assert_eq!(fs::read_dir(objects).unwrap().count(), 0);
}

#[test]
fn a_delete_that_lands_during_a_checkpoint_is_the_sandboxs() {
    let mut sandbox = Sandbox::new();
    let names = Vec::from_iter((0..500).map(|number| number.to_string()));
    names.iter().for_each(|name| sandbox.outside_write(name, "old"));
    let before = sandbox.snapshot("");
    for (delay, name) in (0..).zip(&names) {
        sandbox.recorder().record(&[Change::Delete(sandbox.object(name).unwrap())]).unwrap();
        sandbox.boundary();
        let (recorder, start) = (sandbox.recorder(), Instant::now());
        thread::scope(|threads| {
            threads.spawn(|| {
                while start.elapsed() < Duration::from_micros(delay * 2) {}
                fs::remove_file(sandbox.workspace.join(name)).unwrap();
            });
            recorder.checkpoint().unwrap();
        });
        sandbox.write(name, "new").unwrap();
        sandbox.step();
    }
    sandbox.end();
    sandbox.undo(0);
    assert_eq!(sandbox.snapshot(""), before);
}
