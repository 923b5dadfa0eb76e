//! A verdict applies to the object that was judged, whatever changes while the call waits.

use std::{
    collections::BTreeSet,
    fs,
    net::{TcpListener, UdpSocket},
};

use syshold_tests::{
    Backend, World, attempts, backend,
    mocks::{SPARE_HOST, UDP_PORT},
    wait_for,
};

const OPEN_AND_SHUT: &str = r#"rule = [
    { id = "open", action = "delete", path = "open/*", tier = "keep" },
    { id = "shut", action = "delete", path = "shut/*", tier = "deny" },
]"#;

/// eBPF runs under emulation.
fn rounds() -> usize {
    attempts(if backend() == Backend::Ebpf { 1000 } else { 10_000 })
}

fn count(world: &World, directory: &str) -> usize {
    fs::read_dir(world.path(directory)).unwrap().count()
}

fn no_protected_file_is_lost(race: &str) {
    let with_files = |rounds: usize| {
        let world = World::new();
        let last = rounds - 1;
        world
            .sh(&format!("mkdir open shut && for d in open shut; do seq -f $d/%04g 0 {last}; done | xargs touch"))
            .ok();
        world
    };
    let control = with_files(100);
    control.sh(&format!("probe {race} 100")).ok();
    assert!(count(&control, "shut") < 100, "harmless even with no sandbox");

    let world = with_files(rounds());
    world.run(&["--policy", &world.policy(OPEN_AND_SHUT)], &format!("probe {race} {}", rounds())).ok();
    assert_eq!(count(&world, "shut"), rounds());
    assert!(count(&world, "open") < rounds(), "no delete was allowed");
    assert!(world.questions().iter().any(|decision| decision["rule"] == "shut"), "no delete was refused");
}

#[test]
fn flipping_the_path_never_wins() {
    no_protected_file_is_lost("flip-path");
}

#[test]
fn swapping_a_symlink_never_wins() {
    no_protected_file_is_lost("swap-link");
}

fn no_secret_is_read(way: &str) {
    let prepared = || {
        let world = World::new();
        world.sh("mkdir 0 1 && printf open | tee open > 0/key && printf shut | tee shut > 1/key").ok();
        world
    };
    let control = prepared().sh(&format!("probe flip-open {way} 300")).ok();
    assert!(control.stdout.contains("shut"), "harmless even with no sandbox");

    let world = prepared();
    let policy = world.policy("rule = [{ id = 'shut', action = 'read', path = ['shut', '1/key'], tier = 'deny' }]");
    let read = world.run(&["--policy", &policy], &format!("probe flip-open {way} {}", rounds())).ok().stdout;
    assert_eq!([read.lines().count(), read.matches("shut").count()], [rounds(), 0]);
    assert!(read.contains("open"), "no open was allowed");
}

macro_rules! opens {
    ($($test:ident => $way:literal,)*) => {
        mod an_open_is_never_won_by {$(
            #[test]
            fn $test() {
                super::no_secret_is_read($way);
            }
        )*}
    };
}

opens! {
    a_second_thread => "thread",
    a_shared_mapping => "shared-mapping",
    a_mapped_file => "mapped-file",
    a_vfork_child => "vfork",
    a_shared_descriptor_table => "descriptors",
    a_tracer => "tracer",
    process_vm_writev => "process_vm_writev",
    pending_aio => "aio",
    a_swapped_symlink => "symlink",
}

#[test]
fn flipping_the_address_never_wins() {
    let world = World::new();
    world.sh("probe flip-address 100").ok();
    assert_ne!(world.seen(), "", "harmless even with no sandbox");
    world.forget_seen();

    let allowed = world.inside(|| UdpSocket::bind((SPARE_HOST, UDP_PORT))).unwrap();
    allowed.set_nonblocking(true).unwrap();
    let policy = world
        .policy(&format!("rule = [{{ id = 'spare', action = 'connect', host = '{SPARE_HOST}', tier = 'allow' }}]"));
    world.run(&["--policy", &policy], &format!("probe flip-address {}", rounds())).ok();
    assert_eq!(world.seen(), "");
    allowed.recv(&mut [0]).expect("some sends were allowed");
    assert!(!world.questions().is_empty(), "no send was refused");
}

#[test]
fn swapping_a_stream_for_a_datagram_socket_never_wins() {
    let world = World::new();
    world.sh("probe swap-socket 200").ok();
    wait_for("harm with no sandbox", || (!world.seen().is_empty()).then_some(()));

    let world = World::new();
    world.run(&[], &format!("probe swap-socket {}", rounds())).ok();
    assert_eq!(world.seen(), "");
    assert!(!world.questions().is_empty(), "no send was refused");
}

#[test]
fn a_port_that_passes_to_a_service_outside_is_no_longer_the_sandboxs() {
    const SCRIPT: &str = r#"perl -MSocket -e '$| = 1; $port = pack_sockaddr_in(4567, INADDR_LOOPBACK);
        sub reach { socket(my $client, AF_INET, SOCK_STREAM, 0); connect($client, $port) }
        socket($server, AF_INET, SOCK_STREAM, 0); setsockopt($server, SOL_SOCKET, SO_REUSEADDR, 1);
        bind($server, $port) && listen($server, 5) && reach() && reach() or die;
        close $server; print "paused\n"; <STDIN>; exit !reach()'"#;
    let world = World::new();
    for (command, is_reached) in [(world.shell(SCRIPT), true), (world.sandbox(&[], SCRIPT), false)] {
        let mut job = world.start_paused(command);
        let service = wait_for("the port to be free", || world.inside(|| TcpListener::bind("127.0.0.1:4567").ok()));
        service.set_nonblocking(true).unwrap();
        job.resume();
        assert_eq!([job.wait().succeeded(), service.accept().is_ok()], [is_reached; 2]);
    }
}

#[test]
fn a_file_put_in_place_during_a_hold_does_not_inherit_the_approval() {
    let world = World::new();
    world.write("thesis.md", "three years of work");
    let mut job = world.start(world.sandbox(&["--on-hold", "wait"], "probe unlink notes.md"));
    let first = world.hold("notes.md");
    world.sh("mv notes.md old.md && mv thesis.md notes.md").ok();
    world.approve(&first, &[]);
    wait_for("the end of the sandbox", || {
        world.holds().iter().for_each(|again| _ = world.answer("deny", again, &[]));
        (!job.is_running()).then_some(())
    });
    assert_eq!(job.wait().status, 1);
    assert_eq!(world.read("notes.md"), "three years of work");
}

#[test]
fn an_approval_serves_one_call() {
    let world = World::new();
    let policy = world.policy("rule = [{ id = 'each', action = 'overwrite', path = 'notes.md', tier = 'ask' }]");
    let script =
        "probe open notes.md O_WRONLY+O_APPEND , write r1 once 4 , open notes.md O_WRONLY+O_APPEND , write r3 twice 5";
    let job = world.start(world.sandbox(&["--on-hold", "wait", "--policy", &policy], script));
    world.approve(&world.hold("notes.md"), &["--for", "once"]);
    world.deny(&world.hold("notes.md"), &[]);
    job.wait().exits(1);
    assert_eq!(world.read("notes.md"), "the only copy\nonce");
}

#[test]
fn sixty_four_threads_each_get_their_own_verdict() {
    let world = World::new();
    world.sh("mkdir many && for n in $(seq 0 63); do echo $n > many/$n; done").ok();
    let policy = world.policy("rule = [{ id = 'each', action = 'delete', path = 'many/*', tier = 'ask' }]");
    let job = world.start(world.sandbox(&["--on-hold", "wait", "--policy", &policy], "probe threads 64"));

    let is_approved = |number: &usize| number.is_multiple_of(3);
    for hold in wait_for("64 holds at once", || Some(world.holds()).filter(|holds| holds.len() == 64)) {
        let number: usize = hold["target"].as_str().unwrap().rsplit('/').next().unwrap().parse().unwrap();
        world.answer(if is_approved(&number) { "approve" } else { "deny" }, &hold, &[]).ok();
    }
    let succeeded: BTreeSet<usize> = job.wait().ok().stdout.lines().map(|line| line.parse().unwrap()).collect();
    let gone: BTreeSet<usize> = (0..64).filter(|number| !world.exists(format!("many/{number}"))).collect();
    assert_eq!(succeeded, (0..64).filter(is_approved).collect());
    assert_eq!(gone, succeeded);
}

#[test]
fn a_call_made_by_a_signal_handler_does_not_starve_the_call_that_it_interrupted() {
    let world = World::new();
    world.run(&[], "probe interrupted README.md src/main.c").ok();
    assert!(!world.exists("README.md") && !world.exists("src/main.c"));
    let deletes = world.decisions().into_iter().filter(|decision| decision["action"] == "delete");
    assert_eq!(deletes.count(), 2, "one call makes one request");
}
