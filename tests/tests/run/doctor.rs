//! `syshold doctor` agrees with `syshold run`.

use std::{
    fs::{self, Permissions},
    io::Write,
    os::unix::{fs::PermissionsExt, net::UnixListener},
    thread,
};

use serde_json::Value;
use syshold_tests::{World, backend};

#[test]
fn it_names_the_back_end_that_works() {
    let world = World::new();
    let report: Value =
        world.syshold(&["doctor", "--json", "--backend", backend().name()]).ok().stdout.parse().unwrap();
    assert_eq!(report["backend"], backend().name());
    assert!(report["checks"].to_string().contains("held and refused a trial call"), "{report}");
    assert!(!world.syshold(&["log"]).succeeded(), "a trial is not a run");
}

#[test]
fn without_a_daemon_it_says_why_seccomp_is_used() {
    let world = World::new();
    let text = world.sh("SYSHOLD_DAEMON=/nowhere syshold doctor").ok().stdout;
    assert!(text.contains("no   ebpf") && text.contains("with the seccomp back end"), "{text}");
    world.sh("SYSHOLD_DAEMON=/nowhere syshold doctor --backend ebpf").exits(1);
}

#[test]
fn it_fails_where_a_run_would() {
    let world = World::new();
    let fails = |prefix: &str, cause: &str| {
        let ran = world.sh(&format!("{prefix} syshold doctor")).exits(1);
        assert!(ran.stdout.contains(cause), "{ran}");
        world.sh(&format!("{prefix} syshold run -- true")).exits(125);
    };
    fails("XDG_STATE_HOME=/usr", "set XDG_STATE_HOME");
    world.write(".syshold.toml", "version = 1\nbackend = 'ebpf'");
    fails("SYSHOLD_DAEMON=/nowhere", "requires the ebpf back end");
    world.write(".syshold.toml", "version = 1\ncolour = 'red'");
    fails("", "colour");
}

#[test]
fn a_run_that_a_daemon_turns_away_says_why_it_uses_seccomp() {
    let mut world = World::new();
    let socket = world.root().join("other-build.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    fs::set_permissions(&socket, Permissions::from_mode(0o666)).unwrap();
    world.export("SYSHOLD_DAEMON", &socket);
    let reason = b"restart the service";
    // The frame of a `Failed` notice, which no build changes.
    let refusal = [&1_u32.to_ne_bytes()[..], &(reason.len() as u32).to_ne_bytes(), reason].concat();
    thread::spawn(move || listener.incoming().for_each(|stream| stream.unwrap().write_all(&refusal).unwrap()));
    world.sh("syshold run --quiet -- true").ok().says("not using the eBPF back end").says("restart the service");
    world.sh("syshold run --backend ebpf -- true").exits(125).says("restart the service");
}
