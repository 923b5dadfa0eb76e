//! The sandbox in a home that somebody lives in: what lies outside the workspace, and the answers that open it.

mod answers;
mod layouts;
mod questions;
mod refusals;
mod settings;

use serde_json::Value;
use syshold_tests::{Ran, WAIT, World};

fn world() -> World {
    World::new().lived_in()
}

/// Runs a script in which the one question is about `target`, and says yes.
#[track_caller]
fn with_one_yes(world: &World, target: &str, scope: &str, script: &str) -> (Value, Ran) {
    let job = world.start(world.sandbox(&WAIT, script));
    let hold = world.hold(target);
    world.approve(&hold, &["--for", scope]);
    let ran = job.wait();
    let answered = world.questions().into_iter().filter(|question| question["by"] == "person");
    assert_eq!(answered.count(), 1);
    (hold, ran)
}

/// The lines that syshold wrote.
fn said(stderr: &str) -> Vec<&str> {
    stderr.lines().filter(|line| line.starts_with("syshold: ")).collect()
}
