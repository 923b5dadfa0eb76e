//! The sandbox's cgroup: its limits hold, it cannot be left, and it goes when the sandbox does.

use std::{fs, path::Path, process::Command};

use nix::unistd::Pid;
use syshold_tests::{PAUSE, USER, World, wait_for, wait_until};
use syshold_vm_tests::{cgroup, require_ebpf, world};

/// Only this test's user is given leave to move between cgroups.
const MOVER: u32 = 61004;

fn limited(world: &World, limits: &str) -> String {
    world.policy(&format!("[limits]\n{limits}"))
}

#[test]
fn memory() {
    let world = world();
    let hog = "dd if=/dev/zero of=/dev/null bs=64M count=1 && : > survived";
    world.run(&["--policy", &limited(&world, "memory = '32MiB'")], hog).exits(124).says("memory");
    assert!(!world.exists("survived"));
    world.run(&[], hog).ok();
}

/// Runs `shell`, in which `$RUN` starts a sandbox, in a new cgroup with a limit of 96 MiB.
fn in_limited_cgroup(world: &World, name: &str, limits: &str, shell: &str) -> Command {
    let run = format!("syshold run --backend ebpf --policy {} --", limited(world, limits));
    let mut command = world.root_shell(&format!(
        "set -e; top=/sys/fs/cgroup; echo +memory > $top/cgroup.subtree_control; mkdir -p $top/{name}
        echo 96M > $top/{name}/memory.max; echo $$ > $top/{name}/cgroup.procs
        exec setpriv --reuid {USER} --regid {USER} --clear-groups sh -c \"$SHELL\""
    ));
    command.env("RUN", run).env("SHELL", shell);
    command
}

#[test]
fn a_callers_limit_binds_its_sandbox_with_and_without_limits_of_its_own() {
    let world = world();
    world.write("hog", "grep ^0 /proc/self/cgroup; dd if=/dev/zero of=/dev/null bs=160M count=1 && : > survived");
    for (name, limits, shell, place) in [
        ("plain", "", "$RUN sh hog; true", "/plain/syshold."),
        ("alone", "memory = '1GiB'", "exec $RUN sh hog", "/alone/syshold."),
        ("crowded", "processes = 99", "$RUN sh hog; true", "/syshold."),
    ] {
        let ran = world.start(in_limited_cgroup(&world, name, limits, shell)).wait();
        assert!(ran.stdout.starts_with(&format!("0::{place}")) && !world.exists("survived"), "{name}: {ran}");
        wait_until(&format!("{name} to be as it was"), || fs::remove_dir(format!("/sys/fs/cgroup/{name}")).is_ok());
    }
    world.run(&[], "sh hog").ok();
    assert!(world.exists("survived"));
}

/// The kernel does not move a process that is exiting, as the supervisor may be when the daemon tidies up. To make that moment
/// last, a process beside it exits with a deleted file open on a frozen file system.
#[test]
fn a_slow_exit_leaves_the_callers_cgroup_as_it_was() {
    let world = world();
    let cgroup = Path::new("/sys/fs/cgroup/slow");
    let shell = format!("exec $RUN sh -c '{PAUSE}'");
    let mut job = world.start_paused(in_limited_cgroup(&world, "slow", "memory = '1GiB'", &shell));
    let slow = world.start(world.root_shell(
        "set -e; cd /tmp; truncate -s 8M image; mkfs.ext4 -q image; mkdir frozen; mount -o loop image frozen
        exec 9> frozen/file; rm frozen/file; fsfreeze -f frozen
        echo $$ > /sys/fs/cgroup/slow/syshold-supervisor/cgroup.procs; echo $$",
    ));
    let pid = wait_for("its last word", || slow.stdout().trim().parse::<u32>().ok());
    wait_until("its exit", || fs::read_link(format!("/proc/{pid}/exe")).is_err());
    job.resume();
    job.wait().ok();
    let controllers = cgroup.join("cgroup.subtree_control");
    wait_until("the daemon to tidy up", || !fs::read_to_string(&controllers).unwrap().contains("memory"));
    assert!(fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("State:\tD"), "it is still exiting");
    world.root_sh("fsfreeze -u /tmp/frozen").ok();
    slow.wait().ok();
    wait_until("the cgroup to be as it was", || fs::remove_dir(cgroup).is_ok());
}

#[test]
fn a_callers_limit_binds_a_sibling_on_seccomp_too() {
    let world = world();
    let script = format!(
        "set -e; top=/sys/fs/cgroup; echo +memory +pids > $top/cgroup.subtree_control; mkdir -p $top/delegated/login
        echo +memory > $top/delegated/cgroup.subtree_control; echo 96M > $top/delegated/login/memory.max
        chown -R {USER} $top/delegated; echo $$ > $top/delegated/login/cgroup.procs
        setpriv --reuid {USER} --regid {USER} --clear-groups syshold run --backend seccomp --policy {} -- \
            dd if=/dev/zero of=/dev/null bs=160M count=1 || exit",
        limited(&world, "processes = 99")
    );
    world.root_sh(&script).exits(124).says("memory");
}

#[test]
fn processes() {
    let world = world();
    let crowd = "for n in $(seq 20); do sleep 999 & done; : > survived";
    assert!(!world.run(&["--policy", &limited(&world, "processes = 10")], crowd).succeeded());
    assert!(!world.exists("survived"));
    world.run(&[], crowd).ok();
}

#[test]
fn time() {
    let world = world();
    // The limit also ends a process that is parked.
    let flags = ["--on-hold", "wait", "--policy", &limited(&world, "time = '3s'")];
    world.run(&flags, "sleep 999 & rm notes.md").exits(124).says("time");
    wait_until("the sandbox to empty", || world.processes().is_empty());
    assert!(world.exists("notes.md"));
}

#[test]
fn cpus_are_throttled_and_the_cgroup_goes_with_the_sandbox() {
    let world = world();
    let script = format!("echo $$ > pid; {PAUSE}; until test -e enough; do :; done");
    let mut job = world.start_paused(world.sandbox(&["--policy", &limited(&world, "cpus = 0.1")], &script));
    let own = cgroup(Pid::from_raw(world.read("pid").trim().parse().unwrap()));
    let has_quota = |path: &&Path| fs::read_to_string(path.join("cpu.max")).is_ok_and(|max| max == "10000 100000\n");
    let limited = own.ancestors().find(has_quota).expect("a cgroup with the quota");
    job.resume();
    wait_until("throttling", || !fs::read_to_string(limited.join("cpu.stat")).unwrap().contains("nr_throttled 0\n"));
    world.write("enough", "");
    job.wait().ok();
    wait_until("the cgroup to go", || !limited.exists());
}

#[test]
fn a_sandbox_cannot_leave_even_where_its_user_could() {
    require_ebpf();
    let world = World::of_user(MOVER);
    let delegate = format!("cd /sys/fs/cgroup && mkdir -p refuge && chown -R {MOVER} refuge cgroup.procs");
    world.root_sh(&delegate).ok();
    // clone_args: CLONE_INTO_CGROUP, SIGCHLD, and descriptor 0 as the cgroup.
    let clone_args = format!("hex:0000000002000000{}11", "00".repeat(24));
    let escapes = [
        "echo $$ > /sys/fs/cgroup/refuge/cgroup.procs".to_owned(),
        format!("probe close 0 , open /sys/fs/cgroup/refuge O_DIRECTORY , clone3 {clone_args} 88"),
    ];
    for escape in escapes {
        world.sh(&escape).ok();
        let granted = ["--write", "/sys/fs/cgroup/refuge"];
        let ran = world.run(&granted, &format!("{escape} && echo left; rm notes.md")).exits(1);
        assert_eq!(ran.stdout, "");
        assert!(world.exists("notes.md"));
    }
    let limit = "echo 9 > /sys/fs/cgroup/refuge/cgroup.max.depth";
    world.run(&["--write", "/sys/fs/cgroup/refuge"], &format!("! {limit}")).ok().says("Permission denied");
    assert_eq!(fs::read_to_string("/sys/fs/cgroup/refuge/cgroup.max.depth").unwrap(), "max\n");
    world.sh(limit).ok();
    world.root_sh("chown 0 /sys/fs/cgroup/cgroup.procs").ok();
}
