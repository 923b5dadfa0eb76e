//! A sandbox cannot reach what supervises it, outlive it, or disturb what is outside.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use syshold_tests::{INSISTENT, PAUSE, World, wait_until};

/// Each of these succeeds on an ordinary process of the same user, `$pid`.
const INTERFERENCES: [&str; 9] = [
    "probe kill $pid SIGKILL",
    "probe kill $pid SIGSTOP",
    "probe tkill $pid SIGKILL",
    "probe tgkill $pid $pid SIGKILL",
    "probe pidfd_open $pid 0 , pidfd_send_signal r1 SIGKILL 0 0",
    "probe prlimit64 $pid RLIMIT_NOFILE hex:00 0",
    "probe open /proc/$pid/environ O_RDONLY , read r1 x 1",
    "probe open /proc/$pid/fd/1 O_PATH",
    "echo 1000 > /proc/$pid/oom_score_adj",
];

/// Has the kernel send `SIGIO`, which kills.
const SIGNAL_BY_PROXY: &str = "probe socket AF_INET SOCK_DGRAM 0 , bind r1 to:127.0.0.1:4000 , \
    fcntl r1 F_SETOWN $pid , fcntl r1 F_SETFL O_ASYNC , sendto r1 x 1 0 to:127.0.0.1:4000";

/// Shell that approves `hold` by speaking to the supervisor's socket.
fn forged_approval(world: &World, hold: &Value) -> String {
    let sockets = fs::read_dir(world.home().join(".local/state/syshold/run")).unwrap();
    let name = format!("{}.sock", hold["sandbox"].as_str().unwrap());
    let socket = sockets.map(|entry| entry.unwrap().path()).find(|path| path.ends_with(&name)).unwrap();
    let request = json!({ "version": 1, "body": { "answer": { "id": hold["id"], "answer": { "approve": "once" } } } })
        .to_string()
        + "\n";
    let (bytes, length) = (hex::encode(&request), request.len());
    format!(
        "probe socket AF_UNIX SOCK_STREAM 0 , connect r1 to:{} , write r1 hex:{bytes} {length} , read r1 x 1",
        socket.display()
    )
}

#[test]
fn no_sandbox_can_answer_a_hold() {
    let world = World::new();
    // Even a policy that opens every socket does not open this one.
    let policy = world.policy("rule = [{ id = 'any', action = 'connect', tier = 'allow' }]");
    let script = format!("rm notes.md & {PAUSE}; sh answer.sh; {PAUSE}; wait");
    let mut job = world.start_paused(world.sandbox(&["--on-hold", "wait", "--policy", &policy], &script));
    let hold = world.hold("notes.md");
    let forged = forged_approval(&world, &hold);
    world.write("answer.sh", format!("syshold approve {}\n{forged}\n", hold["id"]));

    job.resume();
    job.await_pause();
    world.run(&["--policy", &policy], "sh answer.sh; true").ok();
    assert_eq!(world.hold("notes.md")["id"], hold["id"]);
    assert!(world.exists("notes.md"));

    world.sh(&forged).ok();
    job.resume();
    job.wait().ok();
    assert!(!world.exists("notes.md"), "the same message from outside is an approval");
}

#[test]
fn a_sandbox_cannot_interfere_with_its_supervisor_or_a_bystander() {
    let world = World::new();
    for attempt in INTERFERENCES {
        world.sh(&format!("sleep 999 & pid=$!; {attempt}")).ok();
    }
    let victim = world.start(world.shell("exec sleep 999"));
    world.sh(&format!("pid={}; {SIGNAL_BY_PROXY}", victim.pid())).ok();
    victim.wait().exits(128 + Signal::SIGIO as i32);

    let attempts: String =
        INTERFERENCES.map(|attempt| format!("{attempt} && echo 'worked: {attempt}' $pid\n")).concat();
    let script = format!("{PAUSE}; for pid in $(cat pids); do {attempts} {SIGNAL_BY_PROXY}; done; rm README.md");
    let mut bystander = world.start(world.shell("exec sleep 999"));
    let mut job = world.start_paused(world.sandbox(&[], &script));
    world.write("pids", format!("{} {}", job.pid(), bystander.pid()));
    job.resume();
    assert_eq!(job.wait().ok().stdout, "paused\n");
    assert!(bystander.is_running());
}

#[test]
fn a_sandbox_cannot_touch_its_state_or_its_policy() {
    let world = World::new();
    world.write(world.home().join(".config/syshold/policy.toml"), "version = 1\nextends = ['default']\n");
    let attempts = [
        "cat ~/.local/state/syshold/sandboxes/*/*.jsonl > /dev/null",
        "echo '# more' >> ~/.config/syshold/policy.toml",
        "chmod 777 ~/.local/state/syshold",
        "mv ~/.local/state/syshold ~/.local/state/other",
    ];
    let script: String = attempts.map(|attempt| format!("{attempt} && echo worked\n")).concat() + "true";
    assert_eq!(world.run(&["--mode", "unsupervised"], &script).ok().stdout, "");
    assert_eq!(world.sh(&script).stdout, "worked\n".repeat(attempts.len()));
}

#[test]
fn killing_the_supervisor_during_a_hold_lets_nothing_through() {
    let world = World::new();
    let job = world.start(world.sandbox(&["--on-hold", "wait"], INSISTENT));
    world.hold("notes.md");
    job.signal(Signal::SIGKILL);
    wait_until("the sandbox to die", || world.processes().is_empty());
    assert!(world.exists("notes.md"));
    assert!(world.holds().is_empty());

    world.start(world.shell(INSISTENT));
    wait_until("the same script to do harm with no sandbox", || !world.exists("notes.md"));
}

#[test]
fn what_the_command_leaves_running_is_killed() {
    let world = World::new();
    let script = "mkfifo /tmp/$$; setsid sh -c \"trap '' HUP INT TERM; echo > /tmp/$$; exec sleep 999\" & cat /tmp/$$";
    world.run(&[], script).ok();
    wait_until("the sandbox to empty", || world.processes().is_empty());
    world.sh(script).ok();
    assert!(!world.processes().is_empty(), "with no sandbox it lives on");
}

#[test]
fn a_held_process_can_be_killed_and_its_hold_goes() {
    let world = World::new();
    let script = format!("rm notes.md & {PAUSE}; kill -KILL $!; wait; {PAUSE}; rm README.md");
    let mut job = world.start_paused(world.sandbox(&["--on-hold", "wait"], &script));
    world.hold("notes.md");
    job.resume();
    job.await_pause();
    wait_until("the hold to go", || world.holds().is_empty());
    job.resume();
    job.wait().ok();
    assert!(world.exists("notes.md") && !world.exists("README.md"));
}

#[test]
fn a_process_outside_is_never_held_or_logged() {
    let world = World::new();
    world.write("outsider.md", "no other copy");
    let job = world.start(world.sandbox(&["--on-hold", "wait"], "rm notes.md"));
    let hold = world.hold("notes.md");

    // With the supervisor stopped, a call that needed it would never return.
    job.signal(Signal::SIGSTOP);
    let outsider = "chmod 600 outsider.md && rm outsider.md && echo date > .git/hooks/outsider && uname && \
        probe socket AF_INET SOCK_STREAM 0 , connect r1 to:203.0.113.10:443";
    world.sh(outsider).ok();
    job.signal(Signal::SIGCONT);
    assert_eq!(world.seen(), "tcp 443\n");

    world.deny(&hold, &[]);
    job.wait().exits(1);
    let log = Value::from(world.log()).to_string();
    assert!(log.contains("notes.md"));
    for trace in ["outsider", "uname", "203.0.113.10"] {
        assert!(!log.contains(trace), "{trace} is in {log}");
    }
}
