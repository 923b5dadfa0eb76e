//! Opened hosts: what their connections carry is judged, and otherwise arrives as it was sent.

mod bad_input;
mod chain;
mod clients;
mod credentials;
mod holds;
mod keys;
mod protocols;
mod pushes;
mod real;
mod spend;

use syshold_tests::{Job, Ran, WAIT, World, mocks::web::AUTHORITY};

/// Opens `api.test`, `forge.test` and `untrusted.test`.
const RULES: &str = r#"
[[rule]]
id = "reads"
action = "request"
host = ["api.test", "untrusted.test"]
method = "GET"
tier = "allow"

[[rule]]
id = "harmless"
action = "request"
host = "api.test"
url_path = ["/{echo,sha256,grpc}", "/drafts/**"]
tier = "allow"

[[rule]]
id = "own-branches"
action = "push"
host = "forge.test"
ref = "refs/heads/agent/**"
unless = ["forced", "deletes-ref"]
tier = "allow"
"#;

/// A world whose user trusts the mocks, and has those rules.
fn world() -> World {
    world_with("")
}

fn world_with(more: &str) -> World {
    let mut world = World::new();
    world.write("../.config/syshold/policy.toml", format!("version = 1\n{RULES}\n{more}\n"));
    for name in ["SSL_CERT_FILE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"] {
        world.export(name, world.root().join(AUTHORITY));
    }
    world
}

/// The requests that have reached the web server.
fn heard(world: &World) -> Vec<String> {
    world.seen().lines().filter_map(|line| line.strip_prefix("web ")).map(str::to_owned).collect()
}

/// Runs a script that must succeed with no question, and whose requests must have been judged.
#[track_caller]
fn routine(world: &World, script: &str) -> Ran {
    let ran = world.run(&[], script).ok();
    assert_eq!(world.questions(), Vec::<serde_json::Value>::new(), "{ran}");
    assert!(world.decisions().iter().any(|decision| decision["action"] == "request"), "nothing was opened: {ran}");
    ran
}

fn held(world: &World, script: &str) -> (Job, serde_json::Value) {
    let job = world.start(world.sandbox(&WAIT, script));
    (job, world.hold(""))
}
