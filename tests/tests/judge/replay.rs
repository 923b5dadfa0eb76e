//! `syshold replay` and `syshold policy learn`, on the logs of real runs.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use syshold_tests::World;

use crate::{ALLOW, ASK, Model};

#[test]
fn another_policy_shows_only_what_it_would_change() {
    let world = World::new();
    world.run(&[], "rm notes.md; echo edited > README.md; uname").ok();
    world.syshold(&["undo", "--yes"]).ok();
    assert_eq!(world.syshold(&["replay"]).ok().says("0 would have a higher tier and 0 a lower").stdout, "");

    let policy = world.policy(
        "[[rule]]\nid = 'mine'\naction = 'delete'\ntier = 'keep'
         [[rule]]\nid = 'private'\naction = 'exec'\nprogram = 'uname'\ntier = 'deny'",
    );
    let ran = world.sh(&format!("syshold log --json > saved.jsonl; syshold replay saved.jsonl --policy {policy}")).ok();
    let lines: Vec<&str> = ran.stdout.lines().map(|line| line.split_once(" by ").unwrap().1).collect();
    assert_eq!(lines, ["rm: judge (delete-only-copy) -> keep (mine)", "uname: allow -> deny (private)"]);
    world.syshold(&["replay", "README.md"]).exits(1).says("does not begin as an audit log does");
}

#[test]
fn another_judge_gets_each_question_n_times_with_its_evidence() {
    let world = World::new();
    world.write("tidy.sh", "rm notes.md\nrm -r drafts # sweep\ngit push\n");
    world.sh("mkdir drafts; echo a > drafts/a.txt; echo b > drafts/b.txt").ok();
    let first = Model::start(&world, |_| ALLOW);
    world.run(&["--policy", &world.policy(&first.table("openai")), "--task", "Tidy up"], "sh tidy.sh; rm tidy.sh");
    assert_eq!(first.prompts().len(), 3);
    world.syshold(&["replay", "--judge"]).exits(1).says("needs a policy that has a `[judge]`");

    let count = AtomicUsize::new(0);
    let second = Model::start(&world, move |_| if count.fetch_add(1, Ordering::Relaxed) == 1 { ASK } else { ALLOW });
    let policy = world.policy(&second.table("anthropic"));
    world.syshold(&["replay", "--policy", &policy]).ok();
    assert_eq!(second.prompts(), [""; 0]);
    let ran = world.syshold(&["replay", "--policy", &policy, "--judge", "--times", "3"]).ok();
    let ran = ran.says("the judge was shown 3, and answered otherwise on 1");
    let change = "notes.md by rm: judge (delete-only-copy), allowed 1 of 1 -> judge (delete-only-copy), allowed 2 of 3: unsure\n";
    assert!(ran.stdout.lines().count() == 1 && ran.stdout.ends_with(change), "{ran}");
    let prompts = second.prompts();
    assert_eq!(prompts.len(), 9);
    assert!(
        ["Tidy up", "| rm -r drafts # sweep", "notes.md: allowed by judge"].iter().all(|it| prompts[3].contains(it))
    );

    drop(second);
    let ran =
        world.syshold(&["replay", "--policy", &policy, "--judge", "--json"]).ok().says("3 requests got no answer");
    let difference: Value = serde_json::from_str(ran.stdout.lines().next().unwrap()).unwrap();
    assert_eq!(json!(["was", "now"].map(|when| &difference[when]["judge"][0]["allow"])), json!([true, false]));
}

#[test]
fn learnt_rules_spare_the_same_run_its_questions_and_nothing_else() {
    let world = World::new();
    let script = "curl -s staging.example.com:8080";
    world.run(&["--dry-run"], script).ok();
    world.sh("syshold policy learn > ~/draft.toml").ok().says("the draft spares 1 of 1 questions");
    world.run(&["--policy", "../draft.toml"], script).ok();
    world.forget_seen();
    world.run(
        &["--policy", "../draft.toml"],
        "curl -s other.example.com:8080; wget -q --tries 1 staging.example.com:8080",
    );
    assert_eq!(world.seen(), "");
}
