//! `[limits]` that the supervisor counts.

use syshold_tests::World;

const FIVE_STEPS: &str = "for n in 1 2 3 4 5; do sh -c \"/bin/true; /bin/true; : > step$n\"; done";
const FIVE_TRIES: &str = "for n in 1 2 3 4 5; do : > try$n; rm notes.md; done; true";

fn count(world: &World, prefix: &str) -> usize {
    (1..=5).filter(|number| world.exists(format!("{prefix}{number}"))).count()
}

#[test]
fn time_runs_out_even_during_a_hold() {
    let world = World::new();
    let policy = world.policy("[limits]\ntime = '1s'");
    let ran = world.run(&["--policy", &policy, "--on-hold", "wait"], "sleep 600 & rm notes.md");
    ran.exits(124).says("stopped at the limit `time` (1s)");
    assert!(world.exists("notes.md"));
}

#[test]
fn only_the_first_processes_own_commands_are_steps() {
    let world = World::new();
    world
        .run(&["--policy", &world.policy("[limits]\nsteps = 5")], FIVE_STEPS)
        .ok()
        .says("80% of the limit `steps` (5)");
    world.sh("rm step*").ok();
    world.run(&["--policy", &world.policy("[limits]\nsteps = 3")], FIVE_STEPS).exits(124).says("the limit `steps`");
    assert_eq!(count(&world, "step"), 3);
}

#[test]
fn a_person_can_grant_more_steps_or_stop() {
    let world = World::new();
    let policy = world.policy("[limits]\nsteps = 2");
    let job = world.start(world.sandbox(&["--policy", &policy, "--on-hold", "wait"], FIVE_STEPS));
    let hold = world.hold("");
    assert_eq!((hold["rule"].as_str(), count(&world, "step")), (Some("limit-steps"), 2));
    world.approve(&hold, &[]);
    world.deny(&world.hold(""), &[]);
    job.wait().exits(124);
    assert_eq!(count(&world, "step"), 4);
}

#[test]
fn denials_stop_a_sandbox_that_keeps_trying() {
    let world = World::new();
    let policy = world.policy("[limits]\ndenials = 3");
    world.run(&["--policy", &policy], FIVE_TRIES).exits(124).says("stopped at the limit `denials` (3)");
    assert_eq!(count(&world, "try"), 3);
}

#[test]
fn leave_to_go_on_does_not_allow_the_denied_call() {
    let world = World::new();
    let policy = world.policy("[limits]\ndenials = 3\n[[rule]]\nid = 'no'\naction = 'delete'\ntier = 'deny'");
    let job = world.start(world.sandbox(&["--policy", &policy, "--on-hold", "wait"], FIVE_TRIES));
    let hold = world.hold("notes.md");
    assert_eq!((hold["rule"].as_str(), count(&world, "try")), (Some("limit-denials"), 3));
    world.approve(&hold, &[]);
    job.wait().ok();
    assert!(count(&world, "try") == 5 && world.exists("notes.md"));
}
