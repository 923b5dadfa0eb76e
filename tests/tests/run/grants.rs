//! Remembered answers.

use serde_json::Value;
use syshold_tests::{World, wait_until};

use crate::{WAIT, verdicts};

/// A world in which `touch` asks, and `job.sh` runs it.
fn world() -> World {
    let world = World::new();
    let policy =
        "version = 1\nextends = ['default']\n[[rule]]\nid = 't'\naction = 'exec'\nprogram = 'touch'\ntier = 'ask'";
    world.write(world.home().join(".config/syshold/policy.toml"), policy);
    world.write("job.sh", "/usr/bin/touch ${1:-ran}\n");
    world
}

fn approve(world: &World, scope: &str, script: &str) {
    let job = world.start(world.sandbox(&WAIT, script));
    world.approve(&world.hold("touch"), &["--for", scope]);
    job.wait().ok();
}

fn grants(world: &World) -> Vec<Value> {
    world.syshold(&["grants", "--json"]).ok().stdout.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn a_yes_for_the_sandbox_ends_with_it() {
    let world = world();
    approve(&world, "sandbox", "sh job.sh && sh job.sh");
    assert_eq!(verdicts(&world), ["allowed by person", "allowed by grant"]);
    assert!(!world.run(&[], "sh job.sh").succeeded());
    assert!(grants(&world).is_empty());
}

#[test]
fn a_lasting_yes_is_for_those_bytes_those_arguments_and_that_workspace() {
    let world = world();
    approve(&world, "always", "sh job.sh");
    world.run(&[], "sh job.sh").ok();
    assert_eq!(verdicts(&world), ["allowed by grant"]);
    for (flags, script) in [
        (&["--fresh"][..], "sh job.sh"),
        (&[], "sh job.sh other"),
        (&[], "/usr/bin/touch ran"),
        (&[], "cat job.sh | sh"),
        (&[], "echo '# edited' >> job.sh; sh job.sh"),
    ] {
        world.run(flags, script);
        assert_eq!(verdicts(&world), ["denied by unattended"], "{script}");
    }

    world.write("src/job.sh", "/usr/bin/touch ${1:-ran}\n");
    let mut elsewhere = world.sandbox(&[], "sh job.sh");
    elsewhere.current_dir(world.path("src"));
    world.start(elsewhere).wait();
    assert!(!world.exists("src/ran"));
    world.run(&[], "sh src/job.sh").ok();
}

#[test]
fn a_script_that_is_replaced_while_its_hold_waits_does_not_inherit_the_answer() {
    let world = world();
    let job = world.start(world.sandbox(&WAIT, "sh job.sh; sh job.sh"));
    let first = world.hold("touch");
    world.sh("{ cat job.sh; echo '# other'; } > new && mv new job.sh").ok();
    world.approve(&first, &["--for", "always"]);
    world.deny(&world.hold("touch"), &[]);
    job.wait();
    assert_eq!(verdicts(&world), ["allowed by person", "denied by person"]);
}

#[test]
fn a_yes_to_unseen_code_is_not_remembered() {
    let world = world();
    let job = world.start(world.sandbox(&WAIT, "cat job.sh | sh"));
    let hold = world.hold("touch");
    world.answer("approve", &hold, &["--for", "always"]).exits(1).says("would not be kept");
    world.approve(&hold, &[]);
    job.wait().ok();
    assert!(grants(&world).is_empty());
}

#[test]
fn an_answer_clears_the_queued_holds_that_it_covers() {
    let world = world();
    let job = world.start(world.sandbox(&WAIT, "sh job.sh & sh job.sh & sh job.sh & wait"));
    wait_until("three holds", || world.holds().len() == 3);
    world.approve(&world.hold("touch"), &["--for", "sandbox"]);
    job.wait().ok();
    assert_eq!(verdicts(&world), ["allowed by person", "allowed by grant", "allowed by grant"]);
}

#[test]
fn a_revocation_reaches_a_running_sandbox() {
    let world = world();
    approve(&world, "always", "sh job.sh");
    let job = world.start(world.sandbox(&[], "sh job.sh; : > ready; until test -e go; do sleep 0.1; done; sh job.sh"));
    wait_until("the first use", || world.exists("ready"));
    assert!(world.syshold(&["grants"]).ok().stdout.contains("exec /usr/bin/touch ran"));
    world.syshold(&["grants", "revoke", "0000"]).exits(1).says("no grant is named");
    world.syshold(&["grants", "revoke", grants(&world)[0]["id"].as_str().unwrap()]).ok();
    world.write("go", "");
    job.wait();
    assert_eq!(verdicts(&world), ["allowed by grant", "denied by unattended"]);
}

#[test]
fn a_yes_to_a_port_that_the_kernel_picked_covers_the_next_such_port() {
    let world = World::new();
    let servers =
        "python3 -c 'import socket; [socket.create_server((\"203.0.113.20\", port)) for port in (0, 0, 0, 8123)]'";
    let job = world.start(world.sandbox(&WAIT, servers));
    world.approve(&world.hold("203.0.113.20"), &["--for", "sandbox"]);
    world.deny(&world.hold(":8123"), &[]);
    job.wait().exits(1);
    assert_eq!(world.questions().iter().filter(|question| question["by"] == "grant").count(), 2);
}
