//! Real output and the shipped policies against `schemas/`. The objects there are closed, so a new field fails here.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use serde_json::{Value, json};
use syshold_tests::{World, mocks::web::AUTHORITY};

use crate::checkout;

/// Prints, for each line of JSON in a file, null or what is wrong with it.
const VALIDATE: &str = "
import json, pathlib, sys, jsonschema
path = pathlib.Path(sys.argv[1])
schema = json.loads(path.read_text())
jsonschema.Draft202012Validator.check_schema(schema)
validator = jsonschema.Draft202012Validator(schema, jsonschema.RefResolver(path.as_uri(), schema))
for line in open(sys.argv[2]):
    print(json.dumps(next((str(error) for error in validator.iter_errors(json.loads(line))), None)))
";

#[track_caller]
fn check(schema: &str, valid: &[Value], invalid: &[Value]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, valid.iter().chain(invalid).map(|value| format!("{value}\n")).collect::<String>()).unwrap();
    let mut python = Command::new("/usr/bin/python3");
    let output =
        python.args(["-c", VALIDATE]).arg(checkout().join("schemas").join(schema)).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let errors: Vec<Option<String>> =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect();
    assert_eq!(errors.len(), valid.len() + invalid.len());
    if let Some(error) = errors[..valid.len()].iter().flatten().next() {
        panic!("{error}");
    }
    invalid.iter().zip(&errors[valid.len()..]).for_each(|(value, error)| assert!(error.is_some(), "{value} passes"));
}

fn with(value: &Value, field: &str, new: Value) -> Value {
    let mut value = value.clone();
    value[field] = new;
    value
}

#[test]
fn holds_and_a_runs_records_validate() {
    let world = World::new();
    // Nothing listens on that port of this world, so the judge fails.
    let policy =
        world.policy("[limits]\ndenials = 4\n[judge]\napi = 'openai'\nurl = 'http://127.0.0.1:9'\nmodel = 'm'");
    world.write(
        "job.sh",
        r#"echo '{ "hook_event_name": "UserPromptSubmit", "prompt": "go" }' | syshold hook claude
           echo edited > README.md; rm notes.md; echo 'curl -s api.example.com' | sh; /usr/bin/git push "$(printf 'a\377')"; true"#,
    );
    let flags = ["--policy", &policy, "--profile", "claude", "--task", "Tidy", "--on-hold", "wait"];
    let job = world.start(world.sandbox(&flags, "sh job.sh"));
    let holds = ["notes.md", "api.example.com", "git"].map(|target| {
        let hold = world.hold(target);
        world.deny(&hold, &["--message", "no"]);
        hold
    });
    job.wait().ok();
    let wrong = [with(&holds[0], "action", json!("burn")), with(&holds[0], "lineage", json!([{ "pid": 1 }]))];
    check("hold.json", &holds, &wrong);

    let mut records = world.log();
    world.sh("syshold undo --yes").ok();
    let others = world.sh("syshold log --json $(ls ~/.local/state/syshold/sandboxes | tail -n 1)").ok().stdout;
    let fixture = fs::read(checkout().join("agent/src/audit/fixtures/v1.jsonl")).unwrap();
    world.write("../.local/state/syshold/sandboxes/20200101-000000-000000/audit.jsonl", fixture);
    let others = others + &world.syshold(&["log", "--json", "20200101-000000-000000"]).ok().stdout;
    records.extend(others.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let kinds: BTreeSet<&str> = records.iter().map(|record| record["kind"].as_str().unwrap()).collect();
    assert!(kinds.into_iter().eq(["claim", "decision", "end", "exec", "gap", "note", "script", "start"]));
    check("log.json", &records, &[with(&records[0], "new", json!(1)), with(&records[0], "kind", json!("end"))]);
}

#[test]
fn a_request_and_its_preset_validate() {
    let mut world = World::new();
    world.export("SSL_CERT_FILE", world.root().join(AUTHORITY));
    let star = r#"curl -s --json '{"query": "mutation { addStar }"}' https://api.github.com/graphql"#;
    let job = world.start(world.sandbox(&["--with", "github", "--on-hold", "wait"], star));
    let hold = world.hold("api.github.com:443");
    world.approve(&hold, &["--for", "always"]);
    job.wait().ok();
    assert_eq!([&hold["method"], &hold["url_path"], &hold["mutation"]], ["POST", "/graphql", "addStar"]);
    check("hold.json", &[hold], &[]);
    check("log.json", &world.log(), &[]);
}

fn parse(toml: &str) -> Value {
    toml::from_str(toml).unwrap()
}

fn policies_in(directory: &Path) -> Vec<Value> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: &Path| parse(&fs::read_to_string(path).unwrap());
    paths.filter(|path| path.extension() == Some("toml".as_ref())).map(|path| read(&path)).collect()
}

#[test]
fn shipped_and_written_policies_validate_and_what_syshold_refuses_does_not() {
    let places = [
        "policies",
        "policies/default",
        "policies/agents",
        "policies/presets",
        "policies/tools",
        "packaging",
        "examples/embed",
        "agent/core/src/policy/fixtures",
    ];
    let mut valid: Vec<Value> = places.iter().flat_map(|place| policies_in(&checkout().join(place))).collect();
    assert!(valid.len() >= 20);
    let world = World::new();
    world.write(".github/workflows/ci.yml", "");
    world.run(&[], "rm notes.md").exits(1);
    for command in ["syshold policy show", "syshold policy learn", "syshold init > /dev/null; cat .syshold.toml"] {
        valid.push(parse(&world.sh(command).ok().stdout));
    }

    let rule = "version = 1\n[[rule]]\nid = 'a'\naction = 'read'";
    let refused =
        ["", "version = 2", "version = 1\n[limits]\nmemroy = 1", rule, &format!("{rule}\ntier = 'ask'\nwhen = 'wet'")];
    for text in refused {
        world.write("bad.toml", text);
        world.syshold(&["policy", "check", "bad.toml"]).exits(1);
    }
    check("policy.json", &valid, &refused.map(parse));
}
