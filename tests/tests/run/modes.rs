//! Who decides a hold.

use syshold_tests::World;

use crate::{WAIT, verdicts};

const NEVER_TOUCH: &str = "[[rule]]\nid = 'never'\naction = 'exec'\nprogram = 'touch'\ntier = 'deny'";

#[test]
fn with_no_terminal_a_hold_is_denied_at_once() {
    let world = World::new();
    let backend = syshold_tests::backend().name();
    world.syshold(&["run", "--backend", backend, "--", "rm", "notes.md"]).exits(1).says("Nobody is there to ask");
    assert!(world.exists("notes.md"));
    assert_eq!(verdicts(&world), ["denied by unattended"]);
}

#[test]
fn unsupervised_and_dry_runs_pass_holds_but_keep_deny_and_undo() {
    let world = World::new();
    let policy = world.policy(NEVER_TOUCH);
    for flag in ["--mode=unsupervised", "--dry-run"] {
        world.run(&[flag, "--policy", &policy], "rm notes.md; : > .envrc; /usr/bin/touch ran");
        assert!(!world.exists("notes.md") && world.exists(".envrc") && !world.exists("ran"));
        assert_eq!(verdicts(&world), ["allowed by mode", "allowed by mode", "denied by policy"]);
        world.syshold(&["undo", "--yes"]).ok();
        assert!(world.exists("notes.md") && !world.exists(".envrc"));
    }
}

#[test]
fn a_hold_that_nobody_answers_is_denied() {
    let world = World::new();
    let policy = world.policy("[holds]\ntimeout = '1s'");
    world.run(&["--on-hold", "wait", "--policy", &policy], "rm notes.md").exits(1).says("Nobody answered in time");
    assert!(world.exists("notes.md"));
    assert_eq!(verdicts(&world), ["denied by timeout"]);
}

#[test]
fn yes_to_the_next_few_runs_out() {
    let world = World::new();
    world.sh("for name in a b c d; do echo $name > $name; done").ok();
    let job = world.start(world.sandbox(&WAIT, "rm a; rm b; rm c; rm d"));
    world.approve(&world.hold("/a"), &["--next", "2"]);
    world.deny(&world.hold("project/d"), &[]);
    job.wait().exits(1);
    assert_eq!(["a", "b", "c", "d"].map(|name| world.exists(name)), [false, false, false, true]);
}

#[test]
fn what_cannot_be_saved_needs_a_person() {
    let world = World::new();
    let policy = world.policy("[undo]\nmax_size = '64KiB'");
    world.sh("head -c 1000000 /dev/urandom > big").ok();
    world.run(&["--policy", &policy], "echo gone > big").says("cannot be undone");
    world.sh("test $(wc -c < big) = 1000000").ok();

    let job = world.start(world.sandbox(&["--policy", &policy, "--on-hold", "wait"], "echo gone > big"));
    let hold = world.hold("big");
    assert_eq!((&hold["tier"], &hold["rule"]), (&"ask".into(), &"unsaveable".into()));
    world.approve(&hold, &[]);
    job.wait().ok().says("could not be saved");
    assert_eq!(world.read("big"), "gone\n");
}

#[test]
fn what_is_saved_is_the_file_as_it_was_at_the_release() {
    let world = World::new();
    let job = world.start(world.sandbox(&WAIT, "rm notes.md"));
    let hold = world.hold("notes.md");
    world.sh("echo 'a late thought' >> notes.md").ok();
    world.approve(&hold, &[]);
    job.wait().ok();
    world.syshold(&["undo", "--yes"]).ok();
    assert_eq!(world.read("notes.md"), "the only copy\na late thought\n");
}
