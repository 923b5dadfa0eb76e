//! A held call keeps no lock and does not expire while a person thinks.

use std::{
    thread,
    time::{Duration, Instant},
};

use syshold_tests::PAUSE;
use syshold_vm_tests::{parked, world};

const WAIT: Duration = Duration::from_secs(120);
const ROUNDS: u32 = 6;

#[test]
fn others_work_in_the_directory_while_a_delete_waits_two_minutes() {
    let world = world();
    let work = "echo 1 > new && mv new newer && rm newer && echo more >> README.md && cat notes.md > /dev/null";
    let script =
        format!("rm notes.md & for round in $(seq {ROUNDS}); do {PAUSE}; {work} || exit; done; {PAUSE}; wait $!");
    let mut job = world.start_paused(world.sandbox(&["--on-hold", "wait"], &script));
    let hold = world.hold("notes.md");
    parked(&world, "notes.md");

    let start = Instant::now();
    for round in 1..=ROUNDS {
        thread::sleep((WAIT * round / ROUNDS).saturating_sub(start.elapsed()));
        world.sh(work).ok();
        job.resume();
        job.await_pause();
    }
    assert_eq!(world.read("README.md").matches("more").count(), 2 * ROUNDS as usize);

    world.approve(&hold, &[]);
    job.resume();
    job.wait().ok();
    assert!(!world.exists("notes.md"));
}
