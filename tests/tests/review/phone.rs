//! Holds through ntfy. The test plays the phone: it reads the topic, and does what a button says.

use serde_json::Value;
use syshold_tests::{Job, World, backend, wait_for, wait_until};

use crate::with_supplies;

const SERVER: &str = "http://127.0.0.1:8099";
const MOCK: &str = "exec python3 ../ntfy.py";

fn start(world: &World, server: &str) -> Job {
    world.write("../ntfy.py", include_str!("ntfy.py"));
    let server = world.start(world.shell(server));
    wait_until("the server", || world.sh(&format!("curl -s '{SERVER}/none/json?poll=1'")).succeeded());
    server
}

/// The latest message that has this text.
fn message(world: &World, text: &str) -> Value {
    let poll = format!("curl -s \"{SERVER}/$(grep -o 'syshold-[0-9a-f]*' ~/.config/syshold/policy.toml)/json?poll=1\"");
    wait_for(text, || {
        world.sh(&poll).ok().stdout.lines().rfind(|line| line.contains(text)).map(|line| line.parse().unwrap())
    })
}

fn press(world: &World, message: &Value, label: &str) {
    let button = message["actions"].as_array().unwrap().iter().find(|button| button["label"] == label).unwrap();
    world.sh(&format!("curl -sf -d {} {}", button["body"], button["url"])).ok();
}

fn one_is_approved_and_one_denied(world: World, server: &str) {
    let _server = start(&world, server);
    world.write("../.config/syshold/policy.toml", "\u{feff}version = 1\r\n");
    let shown = world.syshold(&["ntfy", "--server", SERVER]).ok().stdout;
    assert!(shown.contains('█') && shown.contains("Added [ntfy]"), "{shown}");
    message(&world, "Holds will arrive here");
    assert!(!world.syshold(&["ntfy"]).ok().stdout.contains("Added"));

    // With a phone, a run with no terminal waits.
    let job = world.start(
        world.shell(&format!("syshold run --backend {} -- sh -c 'rm notes.md; rm .env.local'", backend().name())),
    );
    let first = message(&world, "notes.md");
    assert_eq!(first["message"], format!("rm: delete {}", world.path("notes.md").display()));
    press(&world, &first, "Allow");
    let second = message(&world, ".env.local");
    press(&world, &first, "Allow");
    for forged in [&world.hold("env.local")["id"], &"Allow".into(), &format!("{:032}", 0).into()] {
        world.sh(&format!("curl -sf -d {forged} {}", second["actions"][0]["url"])).ok();
    }
    press(&world, &second, "Deny");
    press(&world, &second, "Allow");
    job.wait().exits(1);
    assert!(!world.exists("notes.md") && world.exists(".env.local"));
    assert_eq!(world.log().iter().filter(|record| record["kind"] == "answer" && record["by"] == "ntfy").count(), 2);
}

#[test]
fn through_a_mock_a_button_answers_its_own_hold_once() {
    one_is_approved_and_one_denied(World::new(), MOCK);
}

#[test]
fn through_a_real_server_a_button_answers_its_own_hold_once() {
    one_is_approved_and_one_denied(with_supplies(World::new()), "exec ntfy serve --listen-http 127.0.0.1:8099");
}

#[test]
fn with_the_server_down_other_answers_work_and_a_waiting_hold_is_sent_when_it_returns() {
    let world = World::new();
    world.syshold(&["ntfy", "--server", SERVER]).exits(1).says("nothing was set up");
    assert!(!world.exists("../.config/syshold/policy.toml"));
    world.write(
        "../.config/syshold/policy.toml",
        format!("version = 1\n[ntfy]\nserver = '{SERVER}'\ntopic = 'syshold-0123'\ndetails = true"),
    );
    let job = world.start(world.sandbox(&["--on-hold", "wait"], "rm notes.md; rm .env.local"));
    wait_until("the complaint", || job.stderr().contains("ntfy fails"));
    world.approve(&world.hold("notes.md"), &[]);
    world.hold("env.local");
    let _server = start(&world, MOCK);
    let late = message(&world, ".env.local");
    assert!(late["message"].as_str().unwrap().contains("no other copy"), "{late}");
    press(&world, &late, "Allow");
    assert!(!job.wait().ok().stderr.contains("syshold-0123"));
}

#[test]
fn a_topic_that_the_sandbox_can_read_or_that_a_workspace_names_is_not_used() {
    let world = World::new();
    let _server = start(&world, MOCK);
    let ntfy = format!("version = 1\n[holds]\ntimeout = '1s'\n[ntfy]\nserver = '{SERVER}'\ntopic = 'theirs'");
    world.write("named.toml", &ntfy);
    world.write(".syshold.toml", &ntfy);
    let ran = world.run(&["--on-hold", "wait", "--policy", "named.toml"], "rm notes.md");
    ran.exits(1).says("no hold goes to ntfy").says("ignored: holds, ntfy");
    assert_eq!(world.sh(&format!("curl -s '{SERVER}/theirs/json?poll=1'")).ok().stdout, "");
}
