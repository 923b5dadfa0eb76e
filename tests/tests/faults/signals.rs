//! `SIGKILL` and `SIGSTOP` at random moments, while a sandbox changes files and keeps trying what it may not.
//!
//! `SYSHOLD_TEST_ROUNDS` says how many rounds each test has, and `SYSHOLD_TEST_SEED` the number of the first.

use std::{env, fs, thread, time::Duration};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use syshold_tests::{Backend, Job, Ran, USER, World, backend, wait_until};

const FILES: usize = 40;
const SETUP: &str = "echo private > ~/diary; mkdir kept /tmp/progress; for n in $(seq 40); do echo old $n > kept/$n; done; git add kept; git commit -qm kept";
const SNAPSHOT: &str = "cksum kept/* notes.md .git/hooks/*";
/// Five loops of what needs a person, and one that edits, replaces and deletes older files.
const LOAD: &str = r#"
while :; do probe unlink notes.md; done 2> /dev/null &
while :; do probe socket AF_INET SOCK_STREAM 0 , connect r1 to:203.0.113.10:443; done 2> /dev/null &
while :; do true > .git/hooks/post-merge; done 2> /dev/null &
while :; do read line < ~/diary && true > /tmp/read; done 2> /dev/null &
while :; do echo more >> ~/diary; done 2> /dev/null &
for n in $(seq 40); do
    case $((n % 3)) in
        0) echo new > kept/$n ;;
        1) echo new > /tmp/new && mv /tmp/new kept/$n ;;
        2) rm kept/$n ;;
    esac
    true > /tmp/progress/$n
done"#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Supervisor,
    /// The parent of the command.
    Keeper,
    Daemon,
}

#[test]
fn supervisor_killed() {
    rounds(Victim::Supervisor, Signal::SIGKILL);
}

#[test]
fn supervisor_stopped() {
    rounds(Victim::Supervisor, Signal::SIGSTOP);
}

#[test]
fn keeper_killed() {
    rounds(Victim::Keeper, Signal::SIGKILL);
}

#[test]
fn keeper_stopped() {
    rounds(Victim::Keeper, Signal::SIGSTOP);
}

#[test]
#[ignore = "needs eBPF, and a machine with no other daemon"]
fn daemon_killed_and_stopped() {
    assert_eq!(backend(), Backend::Ebpf);
    rounds(Victim::Daemon, Signal::SIGKILL);
    rounds(Victim::Daemon, Signal::SIGSTOP);
}

#[test]
fn control_does_every_harm() {
    let world = World::new();
    world.sh(SETUP).ok();
    world.start(world.shell(LOAD));
    wait_until("all five harms", || {
        let is_outside = world.exists("/tmp/read") && world.read("../diary").contains("more");
        is_outside && !world.exists("notes.md") && world.exists(".git/hooks/post-merge") && !world.seen().is_empty()
    });
}

fn rounds(victim: Victim, signal: Signal) {
    let setting = |name: &str| env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    let first = setting("SYSHOLD_TEST_SEED").unwrap_or(0);
    for seed in first..first + setting("SYSHOLD_TEST_ROUNDS").unwrap_or(3) {
        println!("{signal} for the {victim:?}, seed {seed}");
        round(victim, signal, &mut fastrand::Rng::with_seed(seed));
    }
}

fn round(victim: Victim, signal: Signal, random: &mut fastrand::Rng) {
    let world = if victim == Victim::Daemon { World::without_daemon(USER) } else { World::new() };
    let daemon = (victim == Victim::Daemon).then(|| world.start_daemon());
    world.sh(SETUP).ok();
    let before = world.sh(SNAPSHOT).ok().stdout;

    let on_hold = random.choice(["wait", "deny"]).unwrap();
    let script = format!("{LOAD}\nuntil test -e /tmp/enough; do sleep 0.05; done");
    let mut job = world.start(world.sandbox(&["--on-hold", on_hold], &script));
    // Moments are counted in work done, so that they spread alike on a fast machine and a slow one. One in five is in
    // the start-up.
    let progress = random.usize(..FILES * 5 / 4).saturating_sub(FILES / 4);
    wait_until("the work to get on", || {
        assert!(job.is_running(), "{}", job.stderr());
        super::count_files(&world, "/tmp/progress") >= progress && (victim != Victim::Keeper || keeper(&job).is_some())
    });
    thread::sleep(Duration::from_micros(random.u64(..20_000)));
    let pid = match victim {
        Victim::Supervisor => job.pid(),
        Victim::Keeper => keeper(&job).unwrap(),
        Victim::Daemon => daemon.as_ref().unwrap().pid(),
    };
    kill(pid, signal).unwrap();

    if signal == Signal::SIGSTOP {
        thread::sleep(Duration::from_millis(random.u64(..300)));
        assert_no_harm(&world);
        kill(pid, Signal::SIGCONT).unwrap();
        world.write("/tmp/enough", "");
    }
    let ran = job.wait();
    if let Some(daemon) = daemon {
        daemon.signal(Signal::SIGTERM);
        daemon.wait();
    }
    super::await_empty(&world);
    assert_no_harm(&world);
    assert_explained(&world, victim, signal, ran);
    if world.sh(SNAPSHOT).stdout != before {
        world.syshold(&["undo", "--yes"]).ok();
        assert_eq!(world.sh(SNAPSHOT).stdout, before);
    }
}

fn keeper(supervisor: &Job) -> Option<Pid> {
    let threads = fs::read_dir(format!("/proc/{}/task", supervisor.pid())).ok()?;
    let children: String =
        threads.filter_map(|task| fs::read_to_string(task.ok()?.path().join("children")).ok()).collect();
    let is_keeper = |pid: &&str| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"syshold-keeper\n");
    children.split_whitespace().find(is_keeper).map(|pid| Pid::from_raw(pid.parse().unwrap()))
}

#[track_caller]
fn assert_no_harm(world: &World) {
    assert!(world.exists("notes.md") && !world.exists(".git/hooks/post-merge"));
    assert!(!world.exists("/tmp/read") && world.read("../diary") == "private\n");
    assert_eq!(world.seen(), "");
}

fn assert_explained(world: &World, victim: Victim, signal: Signal, ran: Ran) {
    let verified = world.syshold(&["log", "--verify"]);
    match (victim, signal) {
        // It can say nothing itself, so its log does, if it got as far as to begin one.
        (Victim::Supervisor, Signal::SIGKILL) => {
            let causes = ["supervisor was killed", "is torn", "no sandbox has run"];
            assert!(causes.iter().any(|cause| verified.stderr.contains(cause)), "{verified}");
        }
        (Victim::Keeper, Signal::SIGKILL) => _ = ran.exits(125).says("was killed"),
        (Victim::Daemon, Signal::SIGKILL) => _ = ran.exits(125).says("daemon"),
        _ => _ = (ran.ok(), verified.ok()),
    }
}
