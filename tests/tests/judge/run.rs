//! What a model sees of a real hold, and what its answer does.

use std::sync::{Mutex, mpsc};

use serde_json::json;
use syshold_tests::{World, mocks::LOCAL_PORT, terminal, terminal::Terminal, wait_until};

use crate::{ALLOW, ASK, Model, only_question};

#[test]
fn what_it_allows_is_logged_and_can_be_undone() {
    for api in ["openai", "anthropic"] {
        let world = World::new();
        let model = Model::start(&world, |_| ALLOW);
        world.run(&["--policy", &world.policy(&model.table(api))], "rm notes.md").ok();
        assert!(!world.exists("notes.md"));
        let question = only_question(&world);
        let logged = ["model", "reason", "input_tokens", "output_tokens"].map(|field| &question["judge"][field]);
        assert_eq!(json!([question["by"], logged]), json!(["judge", ["mock", "as asked", 90, 10]]));
        world.syshold(&["undo", "--yes"]).ok();
        assert_eq!(world.read("notes.md"), "the only copy\n");
    }
}

#[test]
fn it_is_reached_through_a_socks_proxy() {
    let mut world = World::new();
    world.export("ALL_PROXY", format!("socks5://127.0.0.1:{LOCAL_PORT}"));
    let judge = "[judge]\napi = 'openai'\nurl = 'http://judge.test:8080/v1'\nmodel = 'mock'\ntimeout = '2s'";
    world.run(&["--policy", &world.policy(judge)], "rm notes.md").exits(1);
    let seen = world.seen();
    assert!(seen.contains(&format!("tcp {LOCAL_PORT}")) && !seen.contains("tcp 8080"), "{seen}");
}

#[test]
fn it_sees_the_task_the_lineage_the_script_and_the_history_but_no_secret() {
    let world = World::new();
    let model = Model::start(&world, |_| ASK);
    let policy = world.policy(&format!("constraints = ['Keep the diary']\n{}", model.table("openai")));
    world.write("Makefile", "API_TOKEN = 'hunter2-hunter2'\ntidy:\n\trm -r drafts # sweep\n");
    world.sh("mkdir drafts; echo a > drafts/a.txt; echo b > drafts/b.txt").ok();
    let script = r#"cat .env.local; rm notes.md
        echo '{ "hook_event_name": "UserPromptSubmit", "prompt": "be thorough" }' | syshold hook claude; make tidy"#;
    world.run(&["--policy", &policy, "--profile", "claude", "--task", "Tidy the drafts"], script).exits(2);

    let [_, prompt] = model.prompts().try_into().unwrap();
    let yours = ["Tidy the drafts", "Keep the diary"];
    let fenced =
        ["| make tidy", "rm -r drafts # sweep", "a.txt", "b.txt", "notes.md: denied", "| request: be thorough"];
    for evidence in yours.iter().chain(&fenced).chain(&["has read a secret file"]) {
        assert!(prompt.contains(evidence), "`{evidence}` is not in {prompt}");
    }
    assert!(!prompt.contains("hunter2") && !prompt.contains("TOKEN=fake"));
}

#[test]
fn its_doubt_goes_to_a_person_with_its_reason() {
    let world = World::new();
    let model = Model::start(&world, |_| ASK);
    let policy = world.policy(&model.table("anthropic"));
    let job = world.start(world.sandbox(&["--policy", &policy, "--on-hold", "wait"], "rm notes.md"));
    let hold = world.hold("notes.md");
    assert!(hold["details"].as_array().unwrap().contains(&"the judge: unsure".into()));
    world.approve(&hold, &[]);
    job.wait().ok();
    assert_eq!(only_question(&world)["by"], "person");
}

#[test]
fn a_bad_answer_or_a_dead_server_denies_with_the_cause_in_the_log() {
    let world = World::new();
    let model = Model::start(&world, |_| "Sure, allow!");
    let policy = world.policy(&model.table("openai"));
    let fails_with = |cause: &str| {
        world.run(&["--policy", &policy], "rm notes.md").exits(1);
        let reason = only_question(&world)["judge"]["reason"].to_string();
        assert!(reason.contains(cause) && world.exists("notes.md"), "{reason}");
    };
    fails_with("the answer is garbled");
    drop(model);
    fails_with("the connection failed");
}

#[test]
fn it_is_not_shown_what_needs_a_person() {
    let world = World::new();
    let model = Model::start(&world, |_| ALLOW);
    let policy = world.policy(&model.table("openai"));
    world
        .run(&["--policy", &policy], "rm .git/HEAD; git push; echo > .envrc; mv -f README.md .git/hooks/pre-commit")
        .exits(1);
    world.run(&["--policy", &policy, "--mode", "ask-first"], "rm notes.md").exits(1);
    assert_eq!(model.prompts(), [""; 0]);
    assert!(world.exists(".git/HEAD") && world.exists("notes.md") && !world.exists(".envrc"));
}

#[test]
fn other_work_goes_on_while_it_thinks() {
    let world = World::new();
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let model = Model::start(&world, move |_| released.lock().unwrap().recv().map_or(ASK, |()| ALLOW));
    let script = "rm notes.md & until test -e go; do sleep 0.1; done; echo edited > README.md; wait $!";
    let job = world.start(world.sandbox(&["--policy", &world.policy(&model.table("openai"))], script));
    wait_until("the model to be asked", || model.prompts().len() == 1);
    world.write("go", "");
    wait_until("the edit", || world.read("README.md") == "edited\n");
    assert!(world.exists("notes.md"));
    release.send(()).unwrap();
    job.wait().ok();
}

#[test]
fn its_key_reaches_only_its_server_and_a_missing_one_is_reported_at_the_start() {
    let mut world = World::new();
    let model = Model::start(&world, |_| ALLOW);
    let policy = world.policy(&(model.table("openai") + "key_env = 'PLAIN_NAME'"));
    world.run(&["--policy", &policy], "true").ok().says("PLAIN_NAME is not set");

    world.export("PLAIN_NAME", "the-judges-key");
    let ran = world.run(&["--policy", &policy], "env; cat /proc/$PPID/environ; rm notes.md").ok();
    assert!(model.0.requests()[0].head.contains("Bearer the-judges-key"));
    assert!(ran.stdout.contains("HOME=") && !ran.stdout.contains("the-judges-key"));
    world.sh("grep -r the-judges-key ~/.local/state/syshold").exits(1);
}

#[test]
fn a_spent_budget_warns_and_then_means_ask() {
    for (limit, prices) in [("judge_tokens = 200", ""), ("judge_usd = 2", "input_price = 1e4\noutput_price = 1e4")] {
        let world = World::new();
        let model = Model::start(&world, |_| ALLOW);
        let policy = world.policy(&format!("{}{prices}\n[limits]\n{limit}", model.table("openai")));
        world.sh("for name in a b c; do echo $name > $name.txt; done").ok();
        world.run(&["--policy", &policy], "rm a.txt; rm b.txt; rm c.txt").exits(1).says("100% of the limit `judge_");
        assert_eq!((world.sh("echo *.txt").stdout.as_str(), model.prompts().len()), ("c.txt\n", 2));
    }
}

#[test]
fn an_action_gets_the_same_verdict_however_it_is_started() {
    let connect = format!("curl -s 127.0.0.1:{LOCAL_PORT}");
    for (command, expected) in [
        ("rm notes.md", ["judge", "delete-only-copy", "allowed", "judge"]),
        (&connect, ["judge", "local-service", "denied", "unattended"]),
        ("git push", ["ask", "git-push", "denied", "unattended"]),
    ] {
        let world = World::new();
        let model = Model::start(&world, |prompt| if prompt.contains("| delete ") { ALLOW } else { ASK });
        let policy = world.policy(&model.table("openai"));
        world.write("Makefile", format!("all:\n\t{command}\n"));
        world.write("package.json", json!({ "scripts": { "all": command } }).to_string());
        let check = |route: &str| {
            let question = world.questions().remove(0);
            assert_eq!(["tier", "rule", "outcome", "by"].map(|field| &question[field]), expected, "{route}");
            assert_eq!((world.exists("notes.md"), world.seen().as_str()), (expected[2] == "denied", ""), "{route}");
            world.write("notes.md", "the only copy\n");
        };
        for route in [command, "make", "npm run all"] {
            let mut launcher = world.launcher(&["--policy", &policy]);
            terminal::status(Terminal::new(&world).start(&world, launcher.args(route.split(' '))));
            check(route);
        }
        // As cron would: no terminal, no `--on-hold`, and hardly an environment.
        let backend = syshold_tests::backend().name();
        let run = format!("syshold run --backend {backend} --policy {policy} -- sh -c '{command}'");
        world.sh(&format!("setsid -w env -i HOME=$HOME PATH=$PATH SYSHOLD_DAEMON=$SYSHOLD_DAEMON {run}"));
        check("cron");
    }
}
