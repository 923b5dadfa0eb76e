//! The daemon's absence, death and return.

use std::{
    fs,
    os::unix::{fs::MetadataExt, process::CommandExt},
    process::Command,
};

use nix::sys::signal::Signal;
use syshold_tests::{INSISTENT, Job, PAUSE, USER, World, wait_until};
use syshold_vm_tests::{cgroup, parked};

use crate::{alone, stop};

/// What `sudo` makes of the user's command.
fn under_sudo(mut command: Command) -> Command {
    command.uid(0).gid(0).env("HOME", "/root").env("USER", "root").env("SUDO_USER", "tester");
    command.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, USER.to_string())));
    command
}

fn held(world: &World) -> Job {
    let job = world.start(world.sandbox(&["--on-hold", "wait"], INSISTENT));
    parked(world, "notes.md");
    job
}

#[test]
fn with_no_daemon_a_user_is_told_the_mend_and_nothing_runs() {
    alone(|world| {
        world.run(&[], ": > ran").exits(125).says("daemon");
        assert!(!world.exists("ran"));
        let doctor = world.syshold(&["doctor", "--backend", "ebpf"]);
        assert!(!doctor.succeeded() && doctor.stdout.contains("daemon"), "{doctor}");
    });
}

#[test]
fn sudo_needs_no_daemon_and_runs_as_the_user() {
    alone(|world| {
        let script = "id -u > who; grep CapEff /proc/self/status; rm notes.md";
        let job = world.start(under_sudo(world.sandbox(&["--on-hold", "wait"], script)));
        let hold = world.hold("notes.md");
        let supervisor = fs::read_to_string(format!("/proc/{}/status", job.pid())).unwrap();
        assert!(supervisor.contains(&format!("Uid:{}\n", format!("\t{USER}").repeat(4))), "{supervisor}");
        world.deny(&hold, &[]);
        assert_eq!(job.wait().exits(1).stdout, "CapEff:\t0000000000000000\n");
        assert_eq!(world.read("who"), format!("{USER}\n"));
        assert!(world.exists("notes.md"));
        assert_eq!(fs::metadata(world.home().join(".local/state/syshold")).unwrap().uid(), USER);
        wait_until("the private daemon to go", || world.processes().is_empty());
    });
}

#[test]
fn killing_the_daemon_during_a_hold_lets_nothing_through() {
    alone(|world| {
        let daemon = world.start_daemon();
        world.syshold(&["doctor", "--backend", "ebpf"]).ok();
        let job = held(world);
        daemon.signal(Signal::SIGKILL);
        job.wait().exits(125).says("daemon");
        wait_until("the sandbox to die", || world.processes().is_empty());
        assert!(world.exists("notes.md"));

        world.start(world.shell(INSISTENT));
        wait_until("the same script to do harm with no sandbox", || !world.exists("notes.md"));
    });
}

#[test]
fn with_both_gone_the_hooks_deny_and_the_next_daemon_kills_the_orphans() {
    alone(|world| {
        let daemon = world.start_daemon();
        let script = format!("rm .env.local & {PAUSE}; rm notes.md; {PAUSE}");
        let mut job = world.start_paused(world.sandbox(&["--on-hold", "wait"], &script));
        let orphans = cgroup(parked(world, "env.local"));
        // A stopped supervisor cannot tidy up, and neither does its keeper.
        job.signal(Signal::SIGSTOP);
        daemon.signal(Signal::SIGKILL);
        daemon.wait();
        job.resume();
        job.await_pause();
        assert!(world.exists("notes.md"));

        let daemon = world.start_daemon();
        wait_until("the orphans' cgroup to go", || !orphans.exists());
        job.signal(Signal::SIGCONT);
        job.wait().exits(125);
        assert!(world.exists("notes.md") && world.exists(".env.local"));
        world.run(&[], "rm README.md && ! rm notes.md").ok();
        stop(daemon);
    });
}

#[test]
fn a_stopped_daemon_means_a_refusal_and_an_ended_one_takes_its_sandboxes_along() {
    alone(|world| {
        let daemon = world.start_daemon();
        let script = format!("{PAUSE}; probe unlink README.md; {PAUSE}; rm notes.md");
        let mut job = world.start_paused(world.sandbox(&["--on-hold", "wait"], &script));
        daemon.signal(Signal::SIGSTOP);
        job.resume();
        job.await_pause();
        assert!(world.exists("README.md"), "a call that needs a verdict went ahead without one");
        world.sh("rm .env.local").ok();

        daemon.signal(Signal::SIGCONT);
        job.resume();
        parked(world, "notes.md");
        stop(daemon);
        job.wait().exits(125).says("refused 1 call(s) with no verdict").says("the daemon is ending");
        wait_until("the sandbox to die", || world.processes().is_empty());
        assert!(world.exists("notes.md"));
    });
}
