//! Steps, from the sandbox's side: where they begin, what is saved in each, and an undo while the sandbox runs.

mod live;
mod saving;

use serde_json::Value;
use syshold_tests::World;

fn steps(world: &World) -> Vec<Value> {
    world.syshold(&["steps", "--json"]).ok().stdout.lines().map(|line| line.parse().unwrap()).collect()
}

/// The number of the last step whose command starts so.
fn step(world: &World, command: &str) -> String {
    let steps = steps(world);
    let found = steps.iter().rfind(|step| step["command"].as_str().unwrap().starts_with(command));
    found.unwrap_or_else(|| panic!("no step is `{command}`: {steps:?}"))["step"].to_string()
}

fn undo_to(world: &World, command: &str) {
    world.syshold(&["undo", "--yes", "--to", &step(world, command)]).ok();
}

#[test]
fn an_earlier_steps_work_is_saved_with_no_question() {
    let world = World::new();
    world.write("job.sh", "mkdir results; for n in $(seq 250); do echo $n > results/$n; done; echo 1 | tee a b c d");
    world.run(&[], "sh job.sh; true; mv c moved; sh -c 'rm -r results moved; echo 2 > a; mv b b.o; rm b.o; mv d /tmp; rm /tmp/d'").ok();
    assert!(world.questions().is_empty() && !world.exists("results"));
    undo_to(&world, "sh -c 'rm -r");
    assert_eq!(world.sh("cat results/* | wc -l; cat a b moved d").ok().stdout, "250\n1\n1\n1\n1\n");
    assert!(!world.exists("c"));
}

#[test]
fn an_earlier_steps_work_is_saved_though_it_is_unreadable() {
    let world = World::new();
    world.run(&["--on-hold", "deny"], "echo text > hidden; chmod 0 hidden; rm -f hidden; true").ok();
    assert!(!world.exists("hidden"));
    undo_to(&world, "rm -f hidden");
    assert_eq!(world.sh("stat -c %a hidden; chmod 600 hidden; cat hidden").ok().stdout, "0\ntext\n");
}

#[test]
fn a_rename_does_not_make_earlier_work_free_to_destroy() {
    let world = World::new();
    world.run(&[], "echo work | tee a; perl -e 'rename a, b; unlink b'; true").ok();
    undo_to(&world, "perl");
    assert_eq!(world.read("a"), "work\n");
}

#[test]
fn an_agents_commands_are_steps_however_it_was_started() {
    let world = World::new();
    world.write("bin/claude", "#!/bin/sh\necho 1 | tee work\nrm work\ntrue");
    world.run(&[], "chmod +x bin/claude; sh -c 'bin/claude; true'; true").ok();
    undo_to(&world, "rm work");
    assert_eq!(world.read("work"), "1\n");
}

#[test]
fn a_tool_call_is_a_step_though_it_starts_no_command() {
    let world = World::new();
    let tool = |name: &str| {
        let payload = format!(r#"{{\"hook_event_name\": \"PreToolUse\", \"tool_name\": \"{name}\"}}"#);
        format!("echo \"{payload}\" | syshold hook claude; echo {name} > draft")
    };
    world.run(&["--profile", "claude"], &format!("sh -c '{}; {}'; true", tool("Good"), tool("Bad"))).ok();
    undo_to(&world, "Bad");
    assert_eq!(world.read("draft"), "Good\n");
}

#[test]
fn an_agents_transcript_is_undone_only_when_it_is_named() {
    let world = World::new();
    world.run(&["--profile", "claude"], "echo said > ~/.claude/history.jsonl; echo x > made").ok();
    world.syshold(&["undo", "--yes"]).ok();
    assert!(world.exists("../.claude/history.jsonl") && !world.exists("made"));
}

#[test]
fn a_diff_shows_one_step_and_an_unknown_step_lists_the_known_ones() {
    let world = World::new();
    world.run(&[], "sed -i s/Demo/Good/ README.md; sed -i s/Good/Bad/ README.md; true").ok();
    let diff = world.syshold(&["diff", "--step", &step(&world, "sed -i s/Good/Bad/")]).ok().stdout;
    assert!(diff.contains("-# Good\n+# Bad\n") && !diff.contains("Demo"), "{diff}");
    for command in [["diff", "--step"], ["undo", "--to"]] {
        world.syshold(&[command[0], command[1], "99"]).exits(1).says("no step 99").says("sed -i s/Demo/Good/");
    }
    assert_eq!(world.read("README.md"), "# Bad\n");
}

#[test]
fn steps_that_begin_in_the_middle_of_other_work_lose_nothing() {
    const SNAPSHOT: &str = "find kept -printf '%p %y %m\n' -type f -exec cksum {} + | sort";
    let world = World::new();
    world.sh("mkdir kept; for n in $(seq 240); do echo old $n > kept/$n; done; git add kept; git commit -qm kept").ok();
    world.write(
        "work.pl",
        r#"chdir 'kept';
        sub put { open my $file, $_[0], $_[1] or die "$_[1]: $!"; print $file "new\n" }
        my @ways = (
            sub { put '>', $_ },
            sub { put '>>', $_; chmod 0600, $_ },
            sub { unlink; put '>', $_ },
            sub { put '>', "$_.new"; rename "$_.new", $_ },
            sub { rename $_, "$_.old"; put '>', $_; unlink "$_.old" },
            sub { mkdir "$_.d"; rename $_, "$_.d/in"; put '>', "$_.d/new"; rename "$_.d", $_ },
        );
        for (1 .. 240) { $ways[$_ % @ways]->(); select undef, undef, undef, 0.001 }
        put '>', '/tmp/done';"#,
    );
    let before = world.sh(SNAPSHOT).ok().stdout;
    world.run(&[], "perl work.pl & while kill -0 $! && ! test -e /tmp/done; do /bin/true; done").ok();
    assert!(world.exists("/tmp/done") && world.questions().is_empty() && steps(&world).len() > 10);
    world.syshold(&["undo", "--yes"]).ok();
    assert_eq!(world.sh(SNAPSHOT).stdout, before);
}
