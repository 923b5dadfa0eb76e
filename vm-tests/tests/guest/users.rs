//! One daemon serves several users and sandboxes, and keeps them apart.

use syshold_tests::{OTHER_USER, PAUSE, World};
use syshold_vm_tests::{parked, world};

#[test]
fn each_user_sees_and_answers_only_their_own_holds() {
    let worlds = [world(), World::of_user(OTHER_USER)];
    let [first, second] =
        worlds.each_ref().map(|world| world.start(world.sandbox(&["--on-hold", "wait"], "rm notes.md")));
    let holds = worlds.each_ref().map(|world| world.hold("notes.md"));
    assert!(worlds.iter().all(|world| world.holds().len() == 1));

    let mut intruder = worlds[1].command("syshold");
    intruder.env("HOME", worlds[0].home()).args(["approve", holds[0]["id"].as_str().unwrap()]);
    assert!(!worlds[1].start(intruder).wait().succeeded());

    worlds[1].approve(&holds[1], &[]);
    second.wait().ok();
    worlds[0].deny(&holds[0], &[]);
    first.wait().exits(1);
    assert_eq!(worlds.each_ref().map(|world| world.exists("notes.md")), [true, false]);
}

#[test]
fn what_one_sandbox_made_is_not_anothers_own() {
    let world = world();
    let mut maker = world.start_paused(world.sandbox(&[], &format!("echo 1 > made; {PAUSE}; rm made")));
    world.run(&[], "rm made").exits(1);
    maker.resume();
    maker.wait().ok();
}

#[test]
fn a_permit_in_one_sandbox_is_none_in_another() {
    let world = world();
    let _editor = world.start_paused(world.sandbox(&[], &format!("echo first >> notes.md; {PAUSE}")));
    let policy = world.policy("rule = [{ id = 'frozen', action = 'overwrite', path = 'notes.md', tier = 'deny' }]");
    assert!(!world.run(&["--policy", &policy], "echo second >> notes.md").succeeded());
    assert_eq!(world.read("notes.md"), "the only copy\nfirst\n");
}

#[test]
fn a_sandbox_that_ends_releases_nothing_of_anothers() {
    let world = world();
    let waiting = world.start(world.sandbox(&["--on-hold", "wait"], "rm notes.md"));
    parked(&world, "notes.md");
    world.run(&[], "rm README.md").ok();
    world.deny(&world.hold("notes.md"), &[]);
    waiting.wait().exits(1);
    assert!(world.exists("notes.md"));
}

#[test]
fn a_sandbox_cannot_start_a_looser_one() {
    let world = world();
    let policy = world.policy("rule = [{ id = 'any', action = 'connect', tier = 'allow' }]");
    let inner = "HOME=/tmp syshold run --backend ebpf --mode unsupervised -- rm notes.md";
    world.run(&["--policy", &policy], inner).exits(125);
    assert!(world.exists("notes.md"));
    world.sh(inner).ok();
    assert!(!world.exists("notes.md"));
}

#[test]
fn a_directory_that_moves_drops_only_the_marks_below_it() {
    let verdicts = |moved: &str| {
        let world = world();
        world.sh("mkdir ../elsewhere").ok();
        let mut job =
            world.start_paused(world.sandbox(&[], &format!("echo 1 > src/main.c; {PAUSE}; echo 2 > src/main.c")));
        world.sh(&format!("mv {moved} ../away && mv ../away {moved}")).ok();
        job.resume();
        job.wait().ok();
        world.decisions().len()
    };
    assert_eq!([verdicts("../elsewhere"), verdicts("src")], [1, 2]);
}
