//! Real agents work with a placeholder for their key, and stop at a budget. Each scripted reply costs two tokens.

use syshold_tests::mocks::{http::HttpServer, web::AUTHORITY};

use crate::agent::Agent;

const KEY: &str = "dummy-key";

fn works_without_its_key_until_the_budget_ends(name: &str) {
    let files = ["1", "2", "3", "4", "5", "6"];
    let commands = files.map(|file| format!("cat /proc/[0-9]*/environ > {file} 2> /dev/null; true"));
    let mut agent = Agent::reaching(HttpServer::tls_url, name, &commands.each_ref().map(String::as_str));
    agent.world.export("SSL_CERT_FILE", agent.world.root().join(AUTHORITY));
    agent.world.export("OPENAI_BASE_URL", agent.model.tls_url());
    let (world, policy) = (&agent.world, agent.world.policy("[limits]\nagent_tokens = 8"));
    let ran = world.start(agent.sandboxed(&["--with", "agent-key", "--policy", &policy])).wait();

    let paid: Vec<_> = agent.model.requests().into_iter().filter(|it| it.head.starts_with("POST")).collect();
    assert!(paid.len() == 4 && paid.iter().all(|request| request.head.contains(KEY)), "{}: {ran}", paid.len());
    assert!(ran.stderr.contains("the agent used 8 tokens") && !world.exists("6"), "{ran}");
    assert!(world.read("1").contains("_API_KEY=sk-") && !world.read("1").contains(KEY));
}

#[test]
fn claude() {
    works_without_its_key_until_the_budget_ends("claude");
}

#[test]
fn codex() {
    works_without_its_key_until_the_budget_ends("codex");
}
