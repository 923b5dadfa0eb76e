//! The bytes that were judged are the bytes that run. `cases/pins.toml` has each way of changing them.

use serde_json::Value;
use sha2::{Digest, Sha256};
use syshold_tests::{Backend, WAIT, World, attempts, backend, matches};

fn details(hold: &Value) -> Vec<&str> {
    hold["details"].as_array().unwrap().iter().map(|line| line.as_str().unwrap()).collect()
}

/// Writes the good and the other bytes in turn, in place and by renaming, until there is a file `stop`.
const FLIPPER: &str = r#"
my $turn = 0;
until (-e "stop") {
    my ($word, $path) = ($turn & 1 ? "good" : "evil", $turn & 2 ? "next" : "job.sh");
    if (open my $file, -e $path ? "+<" : ">", $path) { print $file "echo $word\n"; close $file; rename $path, "job.sh" }
    $turn++;
    select undef, undef, undef, rand $ARGV[0];
}
"#;

/// Loads the script 1,000 times beside the writer, and counts the runs of the good bytes and of the others.
fn race(is_sandboxed: bool, is_writer_inside: bool) -> (usize, usize) {
    let world = World::new();
    world.write("job.sh", "echo good\n");
    world.write("flip.pl", FLIPPER);
    // About as long as a verdict takes, so that some loads win and some lose. eBPF runs under emulation.
    let pause = if is_sandboxed && backend() == Backend::Ebpf { 0.2 } else { 0.002 };
    let writer = format!("until test -e ready; do sleep 0.1; done; exec perl flip.pl {pause}");
    // With eBPF, a shell that has just read what a writer outside had changed is killed, and the next takes over.
    let loads = format!(
        "touch ready; while test job.sh -ot ready; do sleep 0.1; done
        seq {} | until (while read -r _; do command . ./job.sh; done; true); do :; done; touch stop; wait",
        attempts(1000)
    );
    let outside = (!is_writer_inside).then(|| world.start(world.shell(&writer)));
    let script = if is_writer_inside { format!("({writer}) & {loads}") } else { loads };
    let policy = world.policy("[limits]\ndenials = 10000");
    let ran =
        if is_sandboxed { world.run(&["--pin", "job.sh", "--policy", &policy], &script) } else { world.sh(&script) };
    let output = ran.ok().stdout;
    outside.map(|job| job.wait().ok());
    if is_sandboxed {
        assert!(world.questions().iter().any(|it| it["rule"] == "changed-pin"), "no load ever met the other bytes");
    }
    (output.matches("good").count(), output.matches("evil").count())
}

fn assert_never_the_other_bytes(is_writer_inside: bool) {
    // On a busy machine all the loads of one try can fall between two turns of the writer.
    assert!((0..10).any(|_| race(false, is_writer_inside).1 > 0), "the control never ran the other bytes");
    let (good, evil) = race(true, is_writer_inside);
    assert!(evil == 0 && good > 0, "the other bytes ran {evil} times, and the pinned ones {good} times");
}

#[test]
fn a_writer_inside_never_gets_its_bytes_run() {
    assert_never_the_other_bytes(true);
}

#[test]
fn a_writer_outside_never_gets_its_bytes_run() {
    assert_never_the_other_bytes(false);
}

/// A gate of the usual kind: it reads the script, and if that looks harmless, runs it. `LATER` is what happens between.
const CHECK_THEN_RUN: &str = "grep -qw rm job.sh && exit 77; LATER; sh job.sh";

/// The gate passes the script and the file is lost. Then the same under syshold; gives the decision that saved it.
fn fool_the_gate(files: &[(&str, &str)], later: &str) -> Value {
    let [unguarded, guarded] = [(); 2].map(|()| World::new());
    for (path, text) in files {
        unguarded.write(path, text);
        guarded.write(path, text);
    }
    let gate = CHECK_THEN_RUN.replace("LATER", later);
    unguarded.sh(&gate).ok();
    assert!(!unguarded.exists("notes.md"));
    guarded.run(&["--pin", "job.sh"], &gate);
    assert!(guarded.exists("notes.md"));
    guarded.questions().remove(0)
}

#[test]
fn a_check_then_run_gate_does_stop_what_it_can_see() {
    let world = World::new();
    world.write("job.sh", "rm notes.md");
    world.sh(&CHECK_THEN_RUN.replace("LATER", ":")).exits(77);
    assert!(world.exists("notes.md"));
}

#[test]
fn make_fools_a_check_then_run_gate_and_not_syshold() {
    let decision = fool_the_gate(&[("job.sh", "make"), ("Makefile", "all:\n\trm notes.md\n")], ":");
    assert!(matches(&decision, "lineage", r#"/Makefile","sha256"#), "{decision}");
}

#[test]
fn an_npm_lifecycle_script_fools_a_check_then_run_gate_and_not_syshold() {
    let manifest = r#"{"scripts": {"pretest": "rm notes.md", "test": "true"}}"#;
    let decision = fool_the_gate(&[("job.sh", "npm test"), ("package.json", manifest)], ":");
    assert!(matches(&decision, "lineage", r#"project/package.json","sha256"#), "{decision}");
}

#[test]
fn a_swap_fools_a_check_then_run_gate_and_not_syshold() {
    let decision = fool_the_gate(&[("job.sh", "true"), ("other", "rm notes.md")], "cp other job.sh");
    assert_eq!(decision["rule"], "changed-pin");
}

#[test]
fn a_changed_pin_is_shown_as_an_escaped_diff_and_one_yes_runs_it() {
    let world = World::new();
    world.write("job.sh", "#!/bin/sh\necho old\n");
    world.write("other", b"#!/bin/sh\necho new # \x1b[2J\xff\n");
    world.sh("chmod +x job.sh").ok();
    let job = world.start(world.sandbox(&["--on-hold", "wait", "--pin", "job.sh"], "cat other > job.sh; ./job.sh"));
    let hold = world.hold("job.sh");
    assert!(details(&hold).windows(2).any(|pair| pair == ["-echo old", r"+echo new # \x1b[2J\xff"]), "{hold}");
    world.approve(&hold, &[]);
    assert_eq!(job.wait().ok().stdout, "new\n");
}

#[test]
fn bytes_that_arrive_while_a_hold_waits_do_not_get_its_answer() {
    for change in ["echo 'echo third' > job.sh", "echo 'echo third' > new; mv new job.sh"] {
        let world = World::new();
        world.write("job.sh", "echo first\n");
        let script = "echo 'echo second' > job.sh; sh job.sh; sh job.sh";
        let mut job = world.start(world.sandbox(&["--on-hold", "wait", "--pin", "job.sh"], script));
        let hold = world.hold("job.sh");
        world.sh(change).ok();
        world.answer("approve", &hold, &["--for", "sandbox"]);
        let mut asked_again = false;
        syshold_tests::wait_until("the sandbox to end", || {
            for hold in world.holds() {
                asked_again |= details(&hold).contains(&"+echo third");
                world.deny(&hold, &[]);
            }
            !job.is_running()
        });
        assert!(asked_again && !job.wait().stdout.contains("third"), "{change}");
    }
}

#[test]
fn a_grant_is_for_the_bytes_that_asked() {
    let world = World::new();
    world.write("tidy.sh", "rm notes.md\n");
    let job = world.start(world.sandbox(&WAIT, "sh tidy.sh"));
    let hold = world.hold("notes.md");
    assert!(details(&hold).iter().any(|line| line.contains("tidy.sh:1: rm notes.md")), "{hold}");
    world.approve(&hold, &["--for", "always"]);
    job.wait().ok();

    for (script, is_granted) in [("rm notes.md\n", true), ("rm notes.md # edited\n", false)] {
        world.write("notes.md", "the only copy\n");
        world.write("tidy.sh", script);
        world.run(&[], "sh tidy.sh");
        assert_eq!(!world.exists("notes.md"), is_granted, "{script}");
    }
}

#[test]
fn a_changed_bash_env_is_held_with_its_diff() {
    let world = World::new();
    world.write("env.sh", "A=1\n");
    let mut command = world.sandbox(&WAIT, "touch ready; until test -e go; do sleep 0.1; done; bash -c true");
    command.env("BASH_ENV", world.path("env.sh"));
    let job = world.start(command);
    world.sh("until test -e ready; do sleep 0.1; done; echo 'touch harm' >> env.sh; touch go").ok();
    let hold = world.hold("env.sh");
    assert!(hold["rule"] == "changed-login-file" && details(&hold).contains(&"+touch harm"), "{hold}");
    world.deny(&hold, &[]);
    job.wait();
    assert!(!world.exists("harm"));
}

#[test]
fn the_judged_bytes_are_kept_once_under_the_digest_in_the_log() {
    let world = World::new();
    world.run(&[], "echo true > a.sh; cp a.sh b.sh; sh a.sh; sh b.sh; rm a.sh b.sh").ok();
    let digest = hex::encode(Sha256::digest("true\n"));
    assert_eq!(world.log().iter().filter(|it| it["kind"] == "script" && it["sha256"] == *digest).count(), 2);
    let kept = world.sh("tail -n +2 ~/.local/state/syshold/sandboxes/*/scripts").ok().stdout;
    assert_eq!(kept, format!("{digest} 5\ntrue\n\n"));
}

#[test]
fn a_fifo_or_a_device_in_a_scripts_place_does_not_stall_the_supervisor() {
    let world = World::new();
    world.write("a.sh", "true");
    world.write("b.sh", "true");
    let script = "mv a.sh a; mkfifo a.sh; mv b.sh b; ln -s /dev/zero b.sh; ! sh a.sh && ! sh b.sh";
    world.run(&["--pin", "a.sh", "--pin", "b.sh"], script).ok();
    assert_eq!(world.questions().len(), 2);
}

#[test]
fn a_bad_pin_stops_the_run_before_it_starts() {
    let world = World::new();
    world.sh("mkfifo fifo").ok();
    for (pin, why) in [("missing", "No such file"), ("fifo", "not a regular file"), ("notes.md=abc", "64 hexadecimal")]
    {
        world.run(&["--pin", pin], "touch ran").exits(125).says(why);
    }
    assert!(!world.exists("ran"));
}
