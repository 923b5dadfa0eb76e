//! Clocks that disagree or have been stepped. The host's own is never touched.

use std::process::Command;

use syshold_tests::{USER, World, backend};

/// `syshold run` in a time namespace whose monotonic clocks are `offset` seconds ahead of the daemon's and the kernel's.
fn offset_by(world: &World, offset: i64, flags: &str, script: &str) -> Command {
    let mut command = world.root_shell(&format!(
        "exec unshare --time --monotonic={offset} --boottime={offset} --setuid {USER} --setgid {USER} \
         syshold run --backend {} --on-hold wait {flags} -- sh -c \"$0\"",
        backend().name()
    ));
    command.arg(script);
    command
}

#[test]
fn holds_wait_and_expire_in_another_time_namespace() {
    // A clock may not be set back past the boot, which in a guest was seconds ago.
    for offset in [10 * 365 * 24 * 60 * 60, -3] {
        let world = World::new();
        let job = world.start(offset_by(&world, offset, "", "echo new > README.md && rm notes.md"));
        world.approve(&world.hold("notes.md"), &[]);
        job.wait().ok();
        assert!(!world.exists("notes.md"));

        let flags = format!("--policy {}", world.policy("[holds]\ntimeout = '1s'"));
        world.start(offset_by(&world, offset, &flags, "rm .env.local")).wait().exits(1).says("Nobody answered in time");
        assert!(world.exists(".env.local"));
    }
}

/// The first run is given the name that it would have got from a clock far ahead.
#[test]
fn after_a_step_back_the_latest_run_is_still_the_one_undone() {
    let world = World::new();
    world.run(&[], "echo first > README.md").ok();
    let future = "sandboxes/20991231-235959-999999";
    world.sh(&format!("cd ~/.local/state/syshold && mv sandboxes/* {future} && ln -sfn {future} latest")).ok();
    for word in ["second", "third"] {
        world.run(&[], &format!("echo {word} > README.md")).ok();
    }
    world.syshold(&["undo", "--yes"]).ok();
    assert_eq!(world.read("README.md"), "second\n");
}
