//! Descriptors and disk space run out, and files are torn.

use std::{fs::File, process::Command};

use nix::sys::signal::Signal;
use syshold_tests::{PAUSE, World, backend, wait_until};

use super::{WAIT, await_empty, count_files, delete_many, make_many, run_directory};

const NO_DESCRIPTOR: &str = "Too many open files";
const NO_SPACE: &str = "No space left";
const SMALL_DISK: &str = "mkdir ~/.local; mount -t tmpfs -o size=1m,mode=777 none ~/.local";
const FILL: &str = "cat /dev/zero > ~/.local/filler; true";

/// `syshold run`, with a hard limit on descriptors.
fn with_descriptors(world: &World, count: usize, on_hold: &str, script: &str) -> Command {
    let launch = format!("ulimit -n {count}; exec syshold run --backend {} --on-hold {on_hold}", backend().name());
    let mut command = world.shell(&format!("{launch} -- sh -c \"$0\""));
    command.arg(script);
    command
}

/// Each limit fails a later step: of the start-up, of judging, of saving.
#[test]
fn with_any_number_of_descriptors_nothing_is_lost() {
    let world = World::new();
    let script = "rm notes.md; echo > .git/hooks/post-merge; echo new > README.md";
    let enough = (4..100).find(|&count| {
        let ran = world.start(with_descriptors(&world, count, "deny", script)).wait();
        assert!(world.exists("notes.md") && !world.exists(".git/hooks/post-merge"), "with {count}: {ran}");
        let is_edited = world.read("README.md") != "# Demo\n";
        if is_edited {
            world.syshold(&["undo", "--yes"]).ok();
            assert_eq!(world.read("README.md"), "# Demo\n", "with {count}: {ran}");
        } else {
            assert!(ran.stderr.contains(NO_DESCRIPTOR), "with {count}: {ran}");
        }
        is_edited && ran.succeeded()
    });
    assert!(enough.is_some_and(|count| count > 4));
    await_empty(&world);
}

#[test]
fn holds_use_up_the_descriptors() {
    let world = World::new();
    make_many(&world, 100);
    let script = delete_many(100).replace("exit !unlink \"many/$_\"", "exit(unlink \"many/$_\" or warn \"$!\\n\")");
    let job = world.start(with_descriptors(&world, 96, "wait", &script));
    wait_until("the cause to be named", || job.stderr().contains(NO_DESCRIPTOR));
    job.signal(Signal::SIGTERM);
    job.wait();
    await_empty(&world);
    assert_eq!(count_files(&world, "many"), 100);

    world.sh(&script).ok();
    assert_eq!(count_files(&world, "many"), 0);
}

#[test]
fn nothing_starts_on_a_full_state_disk() {
    let world = World::new();
    world.root_sh(&format!("{SMALL_DISK}; {FILL}")).ok();
    world.run(&[], ": > ran").exits(125).says(NO_SPACE);
    assert!(!world.exists("ran"));
}

#[test]
fn the_state_disk_fills_during_a_run() {
    let world = World::new();
    world.root_sh(SMALL_DISK).ok();
    let script = format!("echo new > README.md; {PAUSE}; while :; do echo new > notes.md; /bin/true; done");
    let mut job = world.start_paused(world.sandbox(&[], &script));
    world.root_sh(FILL).ok();
    job.resume();
    job.wait().exits(125).says("cannot be undone").says("cannot write the audit log").says(NO_SPACE);
    await_empty(&world);
    assert_eq!(world.read("notes.md"), "the only copy\n");

    // The journal has given back the room that it had held for its last lines.
    world.root_sh(FILL).ok();
    world.syshold(&["undo", "--yes"]).exits(1).says(NO_SPACE);
    world.root_sh("rm ~/.local/filler").ok();
    world.syshold(&["undo", "--yes"]).ok();
    assert_eq!(world.read("README.md"), "# Demo\n");
}

/// A connection saves nothing, so only the log stands in its way.
#[test]
fn a_yes_that_cannot_be_logged_is_not_carried_out() {
    let world = World::new();
    world.root_sh(SMALL_DISK).ok();
    // The record is longer than the room that is left in the log's last block.
    let script = "probe socket AF_INET SOCK_STREAM 0 , connect r1 to:203.0.113.10:443";
    let job = world.start(world.sandbox(&WAIT, &format!("{script} # {}", "x".repeat(8000))));
    let hold = world.hold("443");
    wait_until("the log to be up to date", || world.log().iter().any(|record| record["argv"][0] == "probe"));
    world.root_sh(FILL).ok();
    world.answer("approve", &hold, &[]);
    job.wait().exits(125).says(NO_SPACE);
    assert_eq!(world.seen(), "");

    world.sh(script).ok();
    assert_eq!(world.seen(), "tcp 443\n");
}

#[test]
fn torn_last_lines_cost_only_themselves() {
    let world = World::new();
    world.run(&[], "echo new > README.md; rm notes.md").exits(1);
    for name in ["audit.jsonl", "undo.jsonl"] {
        let file = File::options().write(true).open(run_directory(&world).join(name)).unwrap();
        file.set_len(file.metadata().unwrap().len() - 5).unwrap();
    }
    assert!(world.syshold(&["log"]).exits(1).says("is torn").stdout.contains("notes.md"));
    world.syshold(&["log", "--verify"]).exits(1).says("is torn");
    world.syshold(&["undo", "--yes"]).exits(1).says("of the undo journal is damaged");
    assert_eq!(world.read("README.md"), "# Demo\n");

    world.run(&[], "true").ok();
    world.syshold(&["log", "--verify"]).ok();
}
