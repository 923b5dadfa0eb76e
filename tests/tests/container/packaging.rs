//! The scripts of the GitHub Action and of the dev container feature, run as their hosts would run them.

use syshold_tests::{Ran, World, backend};

/// What the step did, and the job's summary.
fn action(world: &World, script: &str, fail_on_denial: &str) -> (Ran, String) {
    world.write("../run.sh", include_str!("../../../packaging/action/run.sh"));
    let mut step = world.shell("rm -f ../summary; GITHUB_STEP_SUMMARY=~/summary GITHUB_OUTPUT=~/output bash ../run.sh");
    step.env("INPUT_RUN", script).env("INPUT_FAIL_ON_DENIAL", fail_on_denial);
    step.env("INPUT_OPTIONS", format!("--backend\r\n{}\r\n", backend().name()));
    (world.start(step).wait(), world.sh("cat ../summary").stdout)
}

#[test]
fn the_action_sums_up_a_step_and_can_fail_it_for_a_denial() {
    let world = World::new();
    let script = "echo more >> README.md; rm notes.md || true";
    let (ran, summary) = action(&world, script, "false");
    ran.ok();
    let notes = world.path("notes.md");
    assert!(summary.contains(&format!("### Denied: 1\n\n    delete {}: ", notes.display())), "{summary}");
    assert!(summary.split("### Changed: 1").nth(1).is_some_and(|rest| rest.contains("README.md")), "{summary}");
    assert!(world.exists("notes.md") && world.read("../output").ends_with("denials=1\n"));

    action(&world, script, "true").0.exits(1);
    action(&world, "true", "true").0.ok();
    action(&world, "exit 3", "true").0.exits(3);
    action(&world, "true", "yes").0.exits(2).says("true or false");
}

#[test]
fn a_steps_text_is_bounded_and_stays_text() {
    let world = World::new();
    world.write("a\n# <img src=x>", "precious");
    let script = "echo ::add-mask::x; rm a?#*; for n in $(seq 300); do echo > \"[$n](x)\"; done; echo >> ~/summary";
    let (ran, summary) = action(&world, &format!("set +e; {script}"), "false");
    let is_ours =
        |line: &str| line.is_empty() || line.starts_with("    ") || line.starts_with("##") && !line.contains('<');
    assert!(summary.lines().all(is_ours) && summary.contains("<img") && summary.contains("and 200 more"), "{summary}");
    let word = ran.stdout.lines().next().unwrap().strip_prefix("::stop-commands::").unwrap();
    assert!(ran.stdout.ends_with(&format!("\n::{word}::\n")) && ran.stdout.contains("::add-mask::"), "{ran}");
}

#[test]
fn the_feature_installs_a_binary_that_has_its_digest() {
    let world = World::new();
    world.write("install.sh", include_str!("../../../packaging/devcontainer/syshold/install.sh"));
    world.root_sh("cp $(command -v syshold) . && mount -t tmpfs none /usr/local/bin").ok();
    world.root_sh(&format!("SHA256={:064} sh install.sh", 0)).exits(1).says("another SHA-256");
    world.root_sh("BINARY=https://host.test/syshold sh install.sh").exits(1).says("needs the option sha256");
    assert!(!world.exists("/usr/local/bin/syshold"));
    world.root_sh("SHA256=$(sha256sum < syshold | cut -c -64) sh install.sh").ok();
    world.sh("/usr/local/bin/syshold run -- true").ok();
}
