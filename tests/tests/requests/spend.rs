//! A budget for the agent's own model.

use serde_json::{Value, json};
use syshold_tests::{
    World,
    mocks::http::{HttpServer, Response},
};

use crate::{held, world_with};

/// Also gives a script that asks the model ten times.
fn model(limit: &str, reply: Value) -> (World, HttpServer, String) {
    let world = world_with(&format!(
        "[[rule]]\nid = 'near'\naction = ['connect', 'request']\nwhen = 'loopback'\ntier = 'allow'
         [[rule]]\nid = 'model'\naction = 'request'\nhost = 'port-*.test'\ntier = 'allow'
         [agent]\nmodel_hosts = ['port-*.test']\n[limits]\n{limit}
         [[price]]\nmodel = ['small']\ninput = 1000\noutput = 10000\ncache_read = 100"
    ));
    let model = HttpServer::start(&world, move |_| Response::json(&reply));
    let script = format!("for _ in $(seq 10); do curl -sf --json '{{}}' {}/v1/messages || exit; done", model.tls_url());
    (world, model, script)
}

/// What the user was told, and how many requests the model got.
fn ask(limit: &str, reply: Value) -> (String, usize) {
    let (world, model, script) = model(limit, reply);
    (world.run(&[], &script).stderr, model.requests().len())
}

fn reply() -> Value {
    json!({ "model": "small", "usage": { "input_tokens": 30, "cache_read_input_tokens": 60, "output_tokens": 10 } })
}

#[test]
fn the_request_after_the_last_token_is_not_sent() {
    let (said, asked) = ask("agent_tokens = 500", reply());
    assert!(asked == 5 && said.contains("80%") && said.contains("the agent used 500 tokens"), "{asked}: {said}");
    assert_eq!(ask("", reply()).1, 10);
}

#[test]
fn dollars_follow_the_users_prices() {
    let (said, asked) = ask("agent_usd = 0.4", reply());
    assert!(asked == 3 && said.contains("300 tokens, $0.41"), "{asked}: {said}");
}

#[test]
fn a_reply_with_no_usage_is_not_free() {
    let (said, asked) = ask("agent_tokens = 200", json!({ "text": "x".repeat(300) }));
    assert!(asked == 2 && said.contains("unknown usage in 2"), "{asked}: {said}");
}

#[test]
fn a_person_can_grant_as_much_again() {
    let (world, model, script) = model("agent_tokens = 300", reply());
    let (job, hold) = held(&world, &script);
    assert!(hold["rule"] == "limit-agent_tokens" && model.requests().len() == 3, "{hold}");
    world.approve(&hold, &[]);
    world.deny(&world.hold(""), &[]);
    job.wait().exits(124);
    assert_eq!(model.requests().len(), 6);
}
