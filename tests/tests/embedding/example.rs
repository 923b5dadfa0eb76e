//! The example, run as its page says.

use syshold_tests::{PAUSE, World, backend, wait_until};

use crate::checkout;

const RUN: &str = "~/embed/run.sh 'Clear the logs' job.sh";

fn world(job: &str) -> World {
    let world = World::new();
    world.bind_directory(&checkout().join("examples/embed"), &world.home().join("embed"));
    world.write("job.sh", job);
    world
}

#[test]
fn the_reviewer_answers_each_hold_and_the_script_hears_why() {
    let world = world("rm old.log\nmake tidy\n");
    world.write("old.log", "stale");
    world.write("Makefile", "tidy:\n\trm notes.md\n");
    world.sh(RUN).exits(2).says("this platform lets a script delete logs");
    assert!(!world.exists("old.log") && world.exists("notes.md"));
    let start = world.log().remove(0);
    assert_eq!([&start["task"], &start["backend"]], ["Clear the logs", backend().name()]);

    world.sh("sh job.sh").ok();
    assert!(!world.exists("notes.md"), "the control");
}

#[test]
fn a_script_that_changes_after_the_gate_has_read_it_does_not_run() {
    let mut world = world(": > inspected\n");
    // Stops the example between its gate and its run.
    world.write("../slow/sha256sum", format!("#!/bin/sh\n/usr/bin/sha256sum; {PAUSE} <&3 >&4\n"));
    world.add_to_path(&world.home().join("slow"));
    let mut job = world.start_paused(world.shell(&format!("chmod +x ~/slow/*; {RUN} 3<&0 4>&1")));
    world.write("job.sh", ": > swapped\n");
    job.resume();
    assert!(!job.wait().says("denied script").succeeded());
    assert!(!world.exists("swapped") && !world.exists("inspected"));

    world.sh(&format!("yes | {RUN} 3<&0 4>&1")).ok();
    assert!(world.exists("swapped"), "once the gate has read them, the new bytes run");
}

#[test]
fn more_holds_at_once_than_reviewers_are_all_answered() {
    let mut world = world("for file in *.log; do rm $file & done; wait\n");
    world.sh("for n in $(seq 20); do echo $n > $n.log; done; rm -rf .git").ok();
    // No reviewer gets on until every hold is waiting.
    world.write("../slow/jq", "#!/bin/sh\nuntil test -e ~/ready; do sleep 1; done; exec /usr/bin/jq \"$@\"\n");
    world.add_to_path(&world.home().join("slow"));
    let job = world.start(world.shell(&format!("chmod +x ~/slow/*; {RUN}")));
    wait_until("20 holds", || world.holds().len() == 20);
    world.write("../ready", "");
    job.wait().ok();
    assert_eq!(world.sh("echo *.log").stdout, "*.log\n");
}
