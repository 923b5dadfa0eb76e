//! Exit statuses, signals, and what syshold itself says.

use nix::sys::signal::Signal;
use syshold_tests::{World, backend, wait_until};

use crate::{WAIT, verdicts};

#[test]
fn the_status_is_the_commands_own() {
    let world = World::new();
    world.run(&[], "exit 7").exits(7);
    world.run(&[], "kill -TERM $$").exits(143);
    assert_eq!(world.log().last().unwrap()["status"], 143);
}

#[test]
fn a_command_that_cannot_start_gets_126_or_127() {
    let world = World::new();
    let run = |flags: &[&str], program: &str| {
        let mut command = world.launcher(flags);
        command.arg(program);
        world.start(command).wait()
    };
    run(&[], "no-such\nprogram").exits(127).says(r"cannot run `no-such\nprogram`: command not found");
    run(&[], "./README.md").exits(126).says("Permission denied");
    let policy = world.policy("[[rule]]\nid = 'no-true'\naction = 'exec'\nprogram = 'true'\ntier = 'deny'");
    run(&["--policy", &policy], "true").exits(126).says("rule no-true");
}

#[test]
fn bad_input_gets_125_runs_nothing_and_does_not_hide_the_latest_run() {
    let world = World::new();
    world.run(&[], "echo oops > notes.md").ok();
    let invalid = world.policy("colour = 'red'");
    for (flags, cause) in [
        (["--policy", &invalid], "colour"),
        (["--policy", "missing.toml"], "missing.toml"),
        (["--pin", "missing.sh"], "missing.sh"),
        (["--profile", "missing"], "missing"),
        (["--mode", "bold"], "bold"),
        (["--on-hold", "prompt"], "needs a terminal"),
    ] {
        world.run(&flags, "touch ran").exits(125).says(cause);
    }
    world.syshold(&["run"]).exits(125);
    assert!(!world.exists("ran"));
    world.syshold(&["undo", "--yes"]).ok();
    assert_eq!(world.read("notes.md"), "the only copy\n");
}

#[test]
fn a_required_back_end_is_never_replaced_by_another() {
    let world = World::new();
    let policy = world.policy("backend = 'ebpf'");
    world.run(&["--policy", &policy, "--backend", "seccomp"], "touch ran").exits(125).says("requires the ebpf");
    for flags in [["--policy", &policy, "--backend", "auto"], ["--mode", "auto", "--backend", "ebpf"]] {
        let mut command = world.sandbox(&flags, "touch ran");
        command.env("SYSHOLD_DAEMON", "/nowhere");
        world.start(command).wait().exits(125);
    }
    assert!(!world.exists("ran"));
}

#[test]
fn a_run_opens_with_what_is_enforced_and_closes_with_what_happened() {
    let world = World::new();
    let ran = world.run(&["--task", "tidy up"], "echo out; echo more >> README.md; rm notes.md");
    let lines: Vec<_> = ran.stderr.lines().collect();
    assert!(lines[0].contains("Landlock ABI") && lines[0].contains(backend().name()), "{ran}");
    let [.., counts, denied, undo] = lines[..] else { panic!("{ran}") };
    assert_eq!(counts, "syshold: 1 file changed; 1 held, 1 denied");
    assert_eq!(denied, format!("syshold: denied: delete {}", world.path("notes.md").display()));
    assert_eq!(ran.stdout, "out\n");
    assert_eq!(world.log()[0]["task"], "tidy up");
    world.sh(&format!("{} --yes", undo.split('`').nth(3).unwrap())).ok();
    assert_eq!(world.read("README.md"), "# Demo\n");

    assert_eq!(world.run(&[], "true").stderr.lines().count(), 1);
    assert_eq!(world.run(&["--quiet"], "touch new").stderr, "");
}

#[test]
fn a_refusal_reaches_an_agent_that_captures_stderr() {
    let world = World::new();
    let job = world.start(world.sandbox(&WAIT, "said=$(rm notes.md 2>&1); echo \"$said\"; rm .env.local 2> file"));
    world.deny(&world.hold("notes.md"), &["--message", "use the \x1b[1mtrash"]);
    world.deny(&world.hold("env.local"), &[]);
    let ran = job.wait().says(r"use the \x1b[1mtrash");
    for part in ["denied delete", "no other copy", "rule delete-only-copy", r"use the \x1b[1mtrash"] {
        assert!(ran.stdout.contains(part), "{ran}");
    }
    assert!(!world.read("file").contains("syshold:"));
}

#[test]
fn a_signal_denies_what_is_held_and_reaches_the_command() {
    let world = World::new();
    let script = "import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(9))
try: os.unlink('notes.md')
except OSError: pass
while True: time.sleep(0.1)";
    world.write("job.py", script);
    let job = world.start(world.sandbox(&WAIT, "exec python3 job.py"));
    world.hold("notes.md");
    job.signal(Signal::SIGTERM);
    job.wait().exits(9);
    assert!(world.exists("notes.md"));
    assert_eq!(verdicts(&world), ["denied by unattended"]);
}

#[test]
fn a_hold_leaves_the_queue_with_its_process() {
    let world = World::new();
    let script =
        "rm notes.md & until test -e go; do sleep 0.1; done; kill -9 $!; until test -e end; do sleep 0.1; done";
    let job = world.start(world.sandbox(&WAIT, script));
    let hold = world.hold("notes.md");
    world.write("go", "");
    wait_until("the hold to go", || world.holds().is_empty());
    assert!(!world.answer("approve", &hold, &[]).succeeded());
    world.write("end", "");
    job.wait().ok();
    assert!(world.exists("notes.md"));
}

#[test]
fn a_person_can_stop_the_sandbox() {
    let world = World::new();
    let job = world.start(world.sandbox(&WAIT, "rm notes.md; touch after"));
    world.deny(&world.hold("notes.md"), &["--stop"]);
    job.wait().exits(137).says("stopped by a person");
    assert!(world.exists("notes.md") && !world.exists("after"));
}
