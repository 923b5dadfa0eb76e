//! The page in real Chromium. With `SYSHOLD_PICTURES` set to a directory, a screenshot of each view goes there.

use syshold_tests::{Job, World, wait_until};

use crate::{HOSTILE, serve, with_a_run, with_supplies};

fn browse(world: &World, address: &str, part: &str) -> Job {
    world.write("../browser.js", include_str!("browser.js"));
    let mut node = world.command("node");
    node.args(["../browser.js", part]).env("ADDRESS", address);
    node.envs(std::env::var_os("SYSHOLD_PICTURES").map(|place| ("PICTURES", place)));
    world.start(node)
}

#[test]
fn a_run_is_searched_undone_to_a_step_and_shown_as_text() {
    let world = with_supplies(with_a_run());
    world.sh("syshold report --output ../report.html").ok();
    let (_server, address) = serve(&world);
    browse(&world, &address, "review").wait().ok();
}

#[test]
fn holds_appear_and_are_answered_by_keyboard() {
    let world = with_supplies(World::new());
    world.write(HOSTILE, "precious");
    let (_server, address) = serve(&world);
    let mut browser = browse(&world, &address, "answer");
    wait_until("the browser", || browser.stdout().contains("watching") || !browser.is_running());
    let job = world.start(world.sandbox(&["--on-hold", "wait"], "rm ?img*; rm notes.md"));
    browser.wait().ok();
    job.wait().ok().says("A person said no: keep <b>that</b>");
    assert!(world.exists(HOSTILE) && !world.exists("notes.md"));
}
