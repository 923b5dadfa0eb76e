//! A listener on every address, as another machine sees it.

use nix::sys::signal::Signal;
use syshold_tests::{World, wait_until};

const SERVER: &str = r#"python3 -c '
import socket
server = socket.create_server(("::", 3000), family=socket.AF_INET6, dualstack_ipv6=True)
try:
    server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"")
except PermissionError:
    pass
print("ready", flush=True)
while True:
    server.accept()
'"#;

const FROM_AFAR: &str = r#"unshare --net sh -ec '
    ip link add far type veth peer name near netns $1
    nsenter --net=/proc/$1/ns/net sh -ec "ip address add 198.51.100.1/24 dev near; ip link set near up"
    ip address add 198.51.100.2/24 dev far; ip link set far up
    nc -zw 20 198.51.100.1 3000 && echo reached || echo refused
' sh $$"#;

/// Whether another network namespace can connect, and what the run said.
fn serve(world: &World, flags: &[&str]) -> (bool, String) {
    let job = world.start(world.sandbox(flags, SERVER));
    wait_until("the server to listen", || job.stdout().contains("ready"));
    world.sh("nc -z 127.0.0.1 3000 && nc -z ::1 3000").ok();
    let is_reached = world.root_sh(FROM_AFAR).ok().stdout == "reached\n";
    job.signal(Signal::SIGTERM);
    (is_reached, job.wait().stderr)
}

#[test]
fn it_is_pinned_to_loopback_with_no_question() {
    let world = World::new();
    let (is_reached, said) = serve(&world, &["--expose", "3001"]);
    assert!(!is_reached && said.contains("`--expose 3000`") && world.questions().is_empty(), "{said}");
}

#[test]
fn the_flag_a_rule_and_the_mode_each_expose_it() {
    for flags in [["--expose", "3000"], ["--policy", "../open.toml"], ["--mode", "unsupervised"]] {
        let world = World::new();
        world.write("../open.toml", "version = 1\nrule = [{ id = 'open', action = 'listen', tier = 'allow' }]\n");
        let (is_reached, said) = serve(&world, &flags);
        assert!(is_reached && !said.contains("only from this machine"), "{flags:?}: {said}");
    }
}

#[test]
fn the_flag_takes_only_a_port_that_could_be_reached() {
    let world = World::new();
    assert!(!world.run(&["--expose", "0"], "true").says("--expose").succeeded());
    world.run(&["--expose", "3000", "--network", "none"], "true").exits(125).says("nothing to `--expose`");
}
