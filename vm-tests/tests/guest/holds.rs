//! The hold itself: a call that restarts until it has a verdict, and a process that is parked meanwhile.

use std::{thread, time::Duration};

use nix::sys::signal::{Signal, kill};
use syshold_tests::{World, wait_until};
use syshold_vm_tests::{cpu_ticks, parked, world};

fn ask_about(world: &World, action: &str) -> String {
    world.policy(&format!("rule = [{{ id = 'test', action = {action}, path = '*.md', tier = 'ask' }}]"))
}

#[test]
fn an_approved_call_goes_on_and_a_denied_one_fails() {
    let world = world();
    let job = world.start(world.sandbox(&["--on-hold", "wait"], "rm .env.local && rm notes.md"));
    let hold = world.hold("env.local");
    assert!(world.exists(".env.local"));
    world.approve(&hold, &[]);
    world.deny(&world.hold("notes.md"), &[]);
    job.wait().exits(1);
    assert!(!world.exists(".env.local") && world.exists("notes.md"));
}

#[test]
fn a_parked_process_uses_no_cpu() {
    let world = world();
    let _job = world.start(world.sandbox(&["--on-hold", "wait"], "rm notes.md"));
    let spinner = world.start(world.shell("while :; do :; done"));
    let held = parked(&world, "notes.md");
    let (before, spun) = (cpu_ticks(held), cpu_ticks(spinner.pid()));
    wait_until("a process that is not parked to use half a second", || cpu_ticks(spinner.pid()) > spun + 50);
    assert_eq!(cpu_ticks(held), before);
}

#[test]
fn continuing_a_parked_process_does_not_release_it() {
    let world = world();
    let job = world.start(world.sandbox(&["--on-hold", "wait"], "rm notes.md"));
    let held = parked(&world, "notes.md");
    for signal in [Signal::SIGCONT, Signal::SIGSTOP, Signal::SIGCONT, Signal::SIGWINCH] {
        kill(held, signal).unwrap();
        thread::sleep(Duration::from_millis(100));
    }
    world.deny(&world.hold("notes.md"), &[]);
    job.wait().exits(1);
    assert!(world.exists("notes.md"));
}

#[test]
fn a_call_that_passes_two_hooks_asks_once() {
    for (call, expected) in [
        ("open notes.md O_WRONLY+O_TRUNC", ""),
        ("open notes.md O_RDONLY+O_TRUNC", ""),
        ("rename README.md notes.md", "# Demo\n"),
        ("renameat2 AT_FDCWD README.md AT_FDCWD notes.md RENAME_EXCHANGE", "# Demo\n"),
    ] {
        let world = world();
        let policy = ask_about(&world, "['overwrite', 'rename', 'delete']");
        let job = world.start(world.sandbox(&["--on-hold", "wait", "--policy", &policy], &format!("probe {call}")));
        world.approve(&world.hold(".md"), &["--for", "once"]);
        wait_until("the call to go on", || {
            assert!(world.holds().is_empty(), "`{call}` asked again");
            world.read("notes.md") == expected
        });
        job.wait().ok();
    }
}

#[test]
fn a_verdict_on_a_rename_does_not_cover_a_victim_that_appears_later() {
    let world = world();
    let policy = world.policy(
        "rule = [{ id = 'move', action = 'rename', path = 'README.md', tier = 'ask' },
                 { id = 'victim', action = ['overwrite', 'delete'], path = 'moved.md', tier = 'deny' }]",
    );
    let job =
        world.start(world.sandbox(&["--on-hold", "wait", "--policy", &policy], "probe rename README.md moved.md"));
    parked(&world, ".md");
    world.write("moved.md", "written meanwhile");
    world.approve(&world.hold(".md"), &[]);
    job.wait().exits(1);
    assert_eq!(world.read("moved.md"), "written meanwhile");
}

#[test]
fn a_call_that_is_about_another_file_at_each_restart_fails() {
    let world = world();
    world.sh("mkdir many && cd many && seq -w 0 299 | xargs touch").ok();
    world.run(&[], "probe restless").exits(1).says("EPERM").says("with no verdict");
    assert_eq!(world.sh("ls many | wc -l").stdout.trim(), "300");
    world.sh("probe restless").ok();
    assert!(!world.exists("many/000"));
}

#[test]
fn a_traced_process_is_held_like_any_other() {
    let world = world();
    world.run(&[], "strace -fo /dev/null rm README.md notes.md").exits(1);
    assert!(!world.exists("README.md") && world.exists("notes.md"));
}

#[test]
fn flipping_an_argument_during_exec_never_wins() {
    let world = world();
    let script = "for round in $(seq 60); do probe flip-argument /usr/bin/mkdir; done; true";
    let policy =
        world.policy("rule = [{ id = 'shut', action = 'exec', program = 'mkdir', args = 'shut', tier = 'deny' }]");
    world.run(&["--policy", &policy], script).ok();
    assert!(!world.exists("shut"));
    assert!(world.questions().iter().any(|decision| decision["rule"] == "shut"), "no exec was refused");
    wait_until("the flip to win with no sandbox", || {
        world.sh("probe flip-argument /usr/bin/mkdir");
        world.exists("shut")
    });
}

/// Long arguments keep the hook busy, and a single CPU has it preempted by another run of itself.
#[test]
fn no_exec_goes_unseen_on_a_crowded_cpu() {
    let world = world();
    let crowd = "words=$(seq 2000); for job in 1 2 3 4; do for n in $(seq 40); do /bin/true $words; done & done; wait";
    world.run(&[], &format!("taskset 1 sh -c '{crowd}'")).ok();
    assert_eq!(world.log().iter().filter(|record| record["argv"][0] == "/bin/true").count(), 160);
}

#[test]
fn routine_work_needs_no_supervisor() {
    let world = world();
    let work = "echo 1 > own && probe chmod own 0o600 , rename own other , truncate other 0 , unlink other";
    let pause = syshold_tests::PAUSE;
    // The inner shell keeps it all in one step.
    let script = format!("sh -c '{work}; {pause}; {work} && {pause}' && true");
    let mut job = world.start_paused(world.sandbox(&[], &script));
    job.signal(Signal::SIGSTOP);
    job.resume();
    job.await_pause();
    job.signal(Signal::SIGCONT);
    job.resume();
    job.wait().ok();
}
