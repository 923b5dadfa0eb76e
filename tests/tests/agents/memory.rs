//! The policy's `memory`.

use syshold_tests::{Ran, World};

const NOTE: &str = "../.claude/projects/shop/memory/note.md";

/// Changes one memory file, adds one and deletes one, and does other work beside.
fn learn(memory: &str) -> (World, Ran) {
    let world = World::new();
    world.write("CLAUDE.md", "old\n");
    world.write("src/CLAUDE.md", "old\n");
    world.sh("git add CLAUDE.md src && git commit -qm memory").ok();
    let policy = world.policy(&format!("memory = '{memory}'"));
    let script = format!(
        "echo new >> CLAUDE.md; rm src/CLAUDE.md; mkdir -p $(dirname {NOTE}); echo new > {NOTE}
         echo work > README.md; echo work > ~/.claude/history.jsonl"
    );
    let ran = world.run(&["--profile", "claude", "--policy", &policy], &script).ok();
    assert_eq!([world.read("README.md"), world.read("../.claude/history.jsonl")], ["work\n"; 2]);
    (world, ran)
}

/// Which of the three changes stand.
fn remembered(world: &World) -> [bool; 3] {
    [world.read("CLAUDE.md") != "old\n", world.exists(NOTE), !world.exists("src/CLAUDE.md")]
}

#[test]
fn keep_lets_it_change() {
    assert_eq!(remembered(&learn("keep").0), [true; 3]);
}

#[test]
fn read_only_denies_each_change_and_says_why() {
    let (world, ran) = learn("read-only");
    ran.says("the policy makes the agent's memory read-only");
    assert_eq!(remembered(&world), [false; 3]);
}

#[test]
fn forget_puts_only_the_memory_back_and_can_be_reversed() {
    let (world, ran) = learn("forget");
    assert_eq!(remembered(&world), [false; 3]);
    let reversal = ran.stderr.split('`').nth_back(1).unwrap();
    world.sh(&format!("{reversal} --yes")).ok();
    assert_eq!(remembered(&world), [true; 3]);
}

#[test]
fn the_latest_run_is_still_the_agents_after_it_has_forgotten() {
    let (world, _) = learn("forget");
    assert_eq!(world.log()[0]["profile"], "claude");
    world.syshold(&["undo", "--yes"]).ok();
    assert_eq!((world.read("README.md").as_str(), remembered(&world)), ("# Demo\n", [false; 3]));
}
