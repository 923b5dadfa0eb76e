//! What the seccomp back end needs of a host, and what it says when that is missing.

use syshold_tests::{World, is_contained};

const RUN: &str = "syshold run --on-hold deny";

#[test]
fn with_no_daemon_an_ordinary_user_gets_holds_and_is_told_the_weaker_points() {
    let world = World::without_daemon(syshold_tests::USER);
    world.sh(&format!("{RUN} -- rm notes.md")).exits(1).says("seccomp back end (rules on exec are advisory");
    assert!(world.exists("notes.md"));
}

#[test]
fn a_kernel_that_lacks_a_feature_gets_125_and_the_mend() {
    let world = World::new();
    // A container's filter is there before the fault is.
    let (outer, run) =
        if is_contained() { ("probe-container", RUN.replace("syshold", "syshold-itself")) } else { ("", RUN.into()) };
    let with_failing = |call: &str, errno: &str| {
        world.sh(&format!(
            "{outer} strace -fo /dev/null -e trace={call} -e inject={call}:error={errno} {run} --backend seccomp -- touch ran"
        ))
    };
    with_failing("seccomp", "EINVAL").exits(125).says("Linux 5.19");
    with_failing("landlock_create_ruleset", "ENOSYS").exits(125).says("Linux 5.19");
    with_failing("process_vm_readv", "EPERM").exits(125).says("allow it in the seccomp profile");
    assert!(!world.exists("ran"));

    with_failing("acct", "EPERM").ok();
    assert!(world.exists("ran"), "the control did not run");
}

#[test]
fn a_limit_with_no_cgroup_to_hold_it_is_an_error() {
    let world = World::new();
    let policy = world.policy("[limits]\nmemory = '1GiB'");
    world.run(&["--backend", "seccomp", "--policy", &policy], "touch ran").exits(125).says("Delegate=yes");
    assert!(!world.exists("ran"));
}
