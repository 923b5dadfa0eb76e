//! `syshold log`, on the logs of real runs.

use syshold_tests::{PAUSE, World, wait_until};

const LOG: &str = "~/.local/state/syshold/sandboxes/*/audit.jsonl";

#[test]
fn each_form_shows_who_did_what() {
    let world = World::new();
    world.syshold(&["log"]).exits(1).says("no sandbox has run yet");
    world.write("Makefile", "all:\n\trm notes.md\n");
    world.run(&[], "make; exit 3").exits(3);

    let records = world.log();
    assert!(records.iter().zip(0..).all(|(record, seq)| record["seq"] == seq && record["time"].is_string()));
    assert_eq!((&records[0]["kind"], &records.last().unwrap()["status"]), (&"start".into(), &3.into()));

    let denial =
        format!("denied   delete {} (judge: delete-only-copy; by unattended)", world.path("notes.md").display());
    assert!(world.syshold(&["log"]).ok().stdout.contains(&denial));
    let tree = world.syshold(&["log", "--tree"]).ok().stdout;
    for line in [
        "\nsh -c 'make; exit 3' [",
        "\n  make [",
        "\n    script   ",
        "\n    rm notes.md [",
        &format!("\n      {denial}"),
    ] {
        assert!(tree.contains(line), "no `{line}` in:\n{tree}");
    }
}

#[test]
fn a_sandbox_cannot_forge_a_line_or_steer_the_terminal() {
    let world = World::new();
    world.run(&[], r#"/bin/true "$(printf 'a\nforged\033[2J\377')""#).ok();
    for form in [&["log"][..], &["log", "--tree"], &["log", "--json"], &["log", "--list"]] {
        let text = world.syshold(form).ok().stdout;
        assert!(
            text.contains("forged") && !text.contains("\nforged") && !text.contains(['\x1b', '\u{fffd}']),
            "{text}"
        );
    }
}

#[test]
fn an_edited_log_fails_verification_and_a_damaged_one_is_still_shown() {
    let world = World::new();
    world.run(&[], "rm notes.md").exits(1);
    assert!(world.syshold(&["log", "--verify"]).ok().stdout.contains("the chain holds"));
    world.sh(&format!("sed -i 's/\"denied\"/\"allowed\"/' {LOG}")).ok();
    world.syshold(&["log", "--verify"]).exits(1).says("the chain breaks at line");
    world.sh(&format!("sed -i '1s/{{/x/' {LOG}")).ok();
    assert!(world.syshold(&["log"]).exits(1).says("line 1 of the log is damaged").stdout.contains("status 1"));
}

#[test]
fn follow_waits_for_a_run_prints_its_records_as_they_come_and_ends_with_it() {
    let world = World::new();
    let collector = world.start(world.shell("exec syshold log --follow --json"));
    let mut job =
        world.start_paused(world.sandbox(&[], &format!("rm notes.md; /bin/echo early; {PAUSE}; rm README.md")));
    wait_until("the records so far", || {
        ["denied", r#""/bin/echo","early""#].iter().all(|it| collector.stdout().contains(it))
    });
    job.resume();
    job.wait().ok();
    assert_eq!(collector.wait().ok().stdout, world.syshold(&["log", "--json"]).ok().stdout);
}
