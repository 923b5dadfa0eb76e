//! What syshold says where it cannot go on.

use nix::sys::signal::Signal;
use syshold_tests::{World, wait_until};

#[test]
fn a_suspended_supervisor_is_named_and_not_waited_for() {
    let world = World::new();
    let job = world.start(world.sandbox(&["--on-hold", "wait"], "rm notes.md"));
    let hold = world.hold("notes.md");
    job.signal(Signal::SIGSTOP);
    wait_until("the stop", || world.read(format!("/proc/{}/status", job.pid())).contains("stopped"));
    world.syshold(&["holds"]).says("is suspended");
    job.signal(Signal::SIGCONT);
    world.approve(&hold, &[]);
    job.wait().ok();
}

/// Stands for WSL2, whose init has a listener when networking is mirrored.
const UNDER_A_LISTENER: &str = r#"python3 -c '
import ctypes, os, struct, subprocess, sys
libc, allow = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
libc.prctl(38, 1, 0, 0, 0)
assert libc.syscall(int(sys.argv[1]), 1, 8, struct.pack("HP", 1, ctypes.addressof(allow))) > 0
sys.exit(subprocess.call("syshold run --backend seccomp -- true".split()))
'"#;

#[test]
fn another_seccomp_listener_is_explained() {
    World::new()
        .sh(&format!("{UNDER_A_LISTENER} {}", libc::SYS_seccomp))
        .exits(125)
        .says("mirrored networking")
        .says("networkingMode=nat");
}
