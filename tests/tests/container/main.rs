//! syshold in a container, made here of namespaces and a filter like Docker's default profile.

mod packaging;

use serde_json::Value;
use syshold_tests::{World, backend};

fn run(flags: &str) -> String {
    format!("probe-container syshold run --backend {} --on-hold deny {flags} --", backend().name())
}

#[test]
fn the_filter_refuses_what_the_gate_would_otherwise_use() {
    let world = World::new();
    for call in ["unshare 0", "pidfd_getfd -1 0 0"] {
        world.sh(&format!("probe-container probe {call}")).exits(1).says("EPERM");
    }
    world.sh("probe unshare 0").ok();
}

#[test]
fn sockets_behave_as_they_do_with_no_sandbox() {
    let world = World::new();
    world.write("sockets.py", include_str!("sockets.py"));
    let expected = world.sh("python3 sockets.py").ok().stdout;
    assert_eq!(world.sh(&format!("{} python3 sockets.py", run(""))).ok().stdout, expected);
    assert_eq!(world.questions(), Vec::<Value>::new());
}

#[test]
fn a_refusal_is_named_on_a_stderr_that_is_a_socket_and_that_socket_closes() {
    let world = World::new();
    let spawn = "import socket, subprocess
ours, theirs = socket.socketpair()
subprocess.Popen(['sh', '-c', 'rm notes.md; true'], stderr=theirs)
theirs.close()
print(ours.makefile().read())";
    world.write("spawn.py", spawn);
    let heard = world.sh(&format!("{} python3 spawn.py", run(""))).ok().stdout;
    assert!(heard.contains("syshold: ") && heard.contains("no other copy"), "{heard}");
}

#[test]
fn a_listener_on_every_address_is_kept_to_loopback_with_no_question() {
    let world = World::new();
    world.write(
        "serve.py",
        "from socket import *\nprint(create_server(('', 8123)).getsockopt(SOL_SOCKET, SO_BINDTODEVICE, 16))",
    );
    assert_eq!(world.sh(&format!("{} python3 serve.py", run(""))).ok().stdout, "b'lo\\x00'\n");
    assert_eq!(world.sh("python3 serve.py").ok().stdout, "b''\n");
}

#[test]
fn a_callers_umask_binds_its_files_and_nobody_elses() {
    let world = World::new();
    let script = "(umask 077; : > shut; mkdir vault); (umask 0; : > open); : > usual";
    world.sh(&format!("umask 022; {} sh -c '{script}'", run(""))).ok();
    assert_eq!(world.sh("stat -c %a shut vault open usual").ok().stdout, "600\n700\n666\n644\n");
}

/// In new pid and mount namespaces, with the workspace on overlayfs.
fn as_pid_1(world: &World, uid: u32, command: &str) -> String {
    let script = format!(
        "set -e; w=$PWD; cd ../..; mkdir -p upper work; chown {uid} upper
        mount -t overlay -o lowerdir=$w,upperdir=upper,workdir=work none $w; cd $w
        exec setpriv --reuid {uid} --regid {uid} --clear-groups --bounding-set -all {command}"
    );
    world.write(world.root().join("enter.sh"), script);
    format!("exec unshare --pid --fork --mount-proc sh {}", world.root().join("enter.sh").display())
}

#[test]
fn as_pid_1_on_overlayfs_a_delete_is_held_and_undone_for_root_and_for_a_user() {
    for uid in [0, syshold_tests::USER] {
        let world = World::of_user(uid);
        let contained = |command: &str| world.root_sh(&as_pid_1(&world, uid, command));
        contained(&format!("{} sh -c 'rm README.md; (sleep 0 &); rm notes.md'", run(""))).exits(1).says("notes.md");
        contained("sh -c 'test -e notes.md && test ! -e README.md'").ok();
        contained("probe-container syshold undo --yes").ok();
        contained("git diff --exit-code").ok();
    }
}

#[test]
fn as_pid_1_it_passes_on_the_signal_that_stops_a_container() {
    let world = World::new();
    let script = "trap \"exit 7\" TERM; echo ready; sleep 99 & wait";
    let job = world.start(world.root_shell(&as_pid_1(&world, world.uid(), &format!("{} sh -c '{script}'", run("")))));
    syshold_tests::wait_until("the command to start", || job.stdout().contains("ready"));
    let first = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.pid())).unwrap();
    world.root_sh(&format!("kill {first}")).ok();
    job.wait().exits(7);
}

#[test]
fn doctor_names_the_container() {
    let world = World::new();
    let text = world.sh("container=podman probe-container syshold doctor --backend seccomp").ok().stdout;
    assert!(text.contains("in podman") && text.contains("makes the sandbox's sockets"), "{text}");
}

#[test]
fn gvisor_gets_a_plain_answer() {
    let world = World::new();
    world.write("version", "Linux version 4.4.0 #1 SMP Sun Jan 10 15:06:54 PST 2016\n");
    world.root_sh("mount --bind version /proc/version").ok();
    let without_landlock = "strace -fo /dev/null -e inject=landlock_create_ruleset:error=ENOSYS syshold";
    world.sh(&format!("{without_landlock} run --backend seccomp -- true")).exits(125).says("use runc or crun");
    assert!(world.sh(&format!("{without_landlock} doctor")).exits(1).stdout.contains("in gVisor"));
}
