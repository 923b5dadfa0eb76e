//! Undo while the sandbox runs.

use syshold_tests::{PAUSE, World, terminal::Terminal, wait_until};

use crate::undo_to;

#[test]
fn the_sandbox_goes_on_from_what_was_put_back_and_its_next_hook_says_so() {
    let world = World::new();
    let request = r#"echo '{"hook_event_name": "UserPromptSubmit", "prompt": "go on"}' | syshold hook claude"#;
    let script = format!(
        "sed -i s/Demo/Good/ README.md; sed -i s/Good/Bad/ README.md; {PAUSE}
         cat README.md; {request}; {request}; sed -i s/Good/Better/ README.md; true"
    );
    let mut job = world.start_paused(world.sandbox(&["--profile", "claude"], &script));
    undo_to(&world, "sed -i s/Good/Bad/");
    job.resume();
    let said = job.wait().ok().stdout;
    assert!(said.contains("# Good") && said.matches("took back changes to").count() == 1, "{said}");
    assert!(said.contains("project/README.md") && world.questions().is_empty(), "{said}");

    undo_to(&world, "sed -i s/Good/Better/");
    assert_eq!(world.read("README.md"), "# Good\n");
}

#[test]
fn it_is_still_while_the_undo_asks_and_goes_on_when_that_is_killed() {
    let world = World::new();
    let counter = r#"perl -e '$| = 1; until (-e "/tmp/stop") { print "."; select undef, undef, undef, 0.01 }'"#;
    let job = world.start(world.sandbox(&[], &format!("echo x > made; {counter} & wait $!")));
    wait_until("the counter to start", || !job.stdout().is_empty());

    let terminal = Terminal::new(&world);
    let mut undo = terminal.start(&world, &world.shell("exec syshold undo"));
    terminal.expect("made");
    let count = job.stdout().len();
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(job.stdout().len(), count);

    undo.kill().and_then(|()| undo.wait()).unwrap();
    wait_until("the counter to go on", || job.stdout().len() > count);
    world.sh("touch /tmp/stop").ok();
    job.wait().ok();
    assert!(world.exists("made"));
}

#[test]
fn a_hold_outlasts_an_undo() {
    let world = World::new();
    let job = world.start(world.sandbox(&["--on-hold", "wait"], "echo x > made; rm notes.md"));
    let hold = world.hold("notes.md");
    world.syshold(&["undo", "--yes"]).ok();
    assert!(!world.exists("made"));
    world.approve(&hold, &[]);
    job.wait().ok();
    world.syshold(&["undo", "--yes"]).ok();
    assert_eq!(world.read("notes.md"), "the only copy\n");
}

#[test]
fn watch_shows_the_latest_steps() {
    let world = World::new();
    let mut job = world.start_paused(world.sandbox(&[], &format!("touch made; basename marker; {PAUSE}")));
    let terminal = Terminal::new(&world);
    let mut watch = terminal.start(&world, &world.shell("exec syshold watch"));
    terminal.expect("3  basename marker");
    terminal.press("q");
    watch.wait().unwrap();
    job.resume();
    job.wait().ok();
}
