//! One sandbox takes all that it can get, while another user's works on.

use nix::sys::signal::Signal;
use syshold_tests::{Backend, OTHER_USER, World, backend, wait_until};

use super::{WAIT, await_empty, count_files, delete_many, make_many};

/// `RLIMIT_NPROC` counts all of a user's processes, so no other test may have this user.
const BOMBER: u32 = 61003;
const MOST_WAITING: usize = 1024;

/// Routine work passes, and a hold is shown, answered and carried out.
fn another_user_works() {
    let world = World::of_user(OTHER_USER);
    let job = world.start(world.sandbox(&WAIT, "echo new > README.md && rm src/main.c && rm notes.md"));
    world.approve(&world.hold("notes.md"), &[]);
    job.wait().ok();
    assert!(!world.exists("notes.md"));
}

/// The user's own limit binds the supervisor too. With eBPF, the policy's lower one stops the bomb first.
#[test]
fn a_fork_bomb() {
    let world = World::of_user(BOMBER);
    let (limits, most) = if backend() == Backend::Ebpf { ("[limits]\nprocesses = 32", 32) } else { ("", 96) };
    let bomb = r#"$| = 1; while (1) { next if defined fork; print "fork: $!\n"; unlink "notes.md"; sleep 1 }"#;
    let launch = format!("syshold run --backend {} --on-hold deny --policy {}", backend().name(), world.policy(limits));
    let job = world.start(world.shell(&format!("ulimit -p 96 && exec {launch} -- perl -e '{bomb}'")));
    wait_until("the limit", || job.stdout().contains("fork: Resource temporarily unavailable"));
    another_user_works();
    // The supervisor and the keeper are outside the sandbox's cgroup.
    assert!(world.processes().len() <= most + 2);
    job.signal(Signal::SIGTERM);
    job.wait().exits(128 + Signal::SIGTERM as i32);
    await_empty(&world);
    assert!(world.exists("notes.md"));
    world.syshold(&["log", "--verify"]).ok();
}

#[test]
fn a_flood_of_holds() {
    let (world, count) = (World::new(), MOST_WAITING + 20);
    make_many(&world, count);
    let job = world.start(world.sandbox(&WAIT, &delete_many(count)));
    wait_until("the last to be denied", || job.stderr().matches("1024 calls already wait").count() == 20);
    let holds = world.holds();
    assert_eq!(holds.len(), MOST_WAITING);
    another_user_works();

    world.approve(&holds[500], &[]);
    wait_until("the one deletion", || !world.exists(holds[500]["target"].as_str().unwrap()));
    job.signal(Signal::SIGTERM);
    job.wait();
    await_empty(&world);
    assert_eq!(count_files(&world, "many"), count - 1);
    assert_eq!(world.questions().len(), count);
}

#[test]
fn a_flood_of_log_records() {
    let world = World::new();
    let flood = r#"$| = 1; until (-e "/tmp/enough") { unlink "notes.md"; print "flooding\n" if ++$n == 200 } print $n"#;
    let job = world.start(world.sandbox(&[], &format!("perl -e '{flood}'")));
    wait_until("the flood", || job.stdout().contains("flooding"));
    another_user_works();
    world.write("/tmp/enough", "");
    let attempts: usize = job.wait().ok().stdout.lines().last().unwrap().parse().unwrap();
    assert!(world.exists("notes.md"));
    assert_eq!(world.questions().len(), attempts);
    world.syshold(&["log", "--verify"]).ok();
}

#[test]
fn a_stderr_that_nobody_reads_delays_no_verdict() {
    let world = World::new();
    // Each refusal is a line of some 500 bytes, and a pipe holds 64 KiB.
    let name = "n".repeat(250);
    world.sh(&format!("for n in $(seq 200); do echo $n > {name}$n; done")).ok();
    let script = format!("perl -e 'unlink \"{name}$_\" for 1..200' 2> /dev/null; touch finished");
    let (unread, stderr) = std::io::pipe().unwrap();
    let mut command = world.sandbox(&[], &script);
    command.stderr(stderr);
    let mut child = world.spawn(command);
    syshold_tests::wait_until("the last verdict", || world.exists("finished"));
    assert!(child.try_wait().unwrap().is_none(), "the lines fitted into the pipe");
    drop(unread);
    child.wait().unwrap();
}
