//! The daemon as an operator sees it.

use std::{
    fs,
    io::{Read, Write},
    os::unix::{net::UnixStream, process::CommandExt},
    thread,
    time::Duration,
};

use syshold_tests::wait_until;
use syshold_vm_tests::parked;

use crate::{alone, stop};

#[test]
fn it_counts_for_prometheus_names_its_version_and_then_sleeps() {
    alone(|world| {
        let mut command = world.command("syshold");
        command.uid(0).gid(0).args(["daemon", "--metrics", "127.0.0.1:9464", "--socket"]).arg(world.daemon_socket());
        let daemon = world.start(command);
        wait_until("the daemon to start", || daemon.stderr().contains("ready"));
        let metrics = || world.sh("curl -sf http://127.0.0.1:9464/metrics").ok().stdout;

        let job = world.start(world.sandbox(&["--on-hold", "wait"], "rm notes.md"));
        parked(world, "notes.md");
        let page = metrics();
        assert!(page.contains("\nsyshold_sandboxes 1\n") && page.contains("\nsyshold_waiting_calls 1\n"), "{page}");
        world.deny(&world.hold("notes.md"), &[]);
        job.wait().exits(1);
        wait_until("the sandbox to go", || metrics().contains("\nsyshold_sandboxes 0\n"));

        let mut stream = UnixStream::connect(world.daemon_socket()).unwrap();
        stream.write_all(b"\x01\0\0\0\x05\0\0\x009.9.9").unwrap();
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply).unwrap();
        let reply = String::from_utf8_lossy(&reply);
        let ours = concat!("the daemon is version ", env!("CARGO_PKG_VERSION"), "+");
        assert!(reply.contains(ours) && reply.contains("this syshold is 9.9.9; restart the service"), "{reply}");

        let wakings = || {
            thread::sleep(Duration::from_secs(1));
            let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
            status.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>()
        };
        wait_until("a second in which the daemon does not run", || wakings() == wakings());
        stop(daemon);
    });
}
