//! Coding agents in a sandbox: their profiles, hooks and memory, and real agents driven by a scripted model.
//!
//! Each real agent is downloaded when a test first needs it. CI runs only Claude Code.

mod agent;
mod hooks;
mod key;
mod memory;
mod model;
mod profiles;
mod real;

use serde_json::Value;
use syshold_tests::World;

/// Some fields of a record, as words.
fn words(record: &Value, fields: &[&str]) -> String {
    fields.iter().map(|field| record[field].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

/// What was held or denied, as in "denied delete ~/project/notes.md".
fn questions(world: &World) -> Vec<String> {
    let line =
        |decision| words(decision, &["outcome", "action", "target"]).replace(world.home().to_str().unwrap(), "~");
    world.questions().iter().map(line).collect()
}

/// What hooks reported, as in "tool Bash: make".
fn claims(world: &World) -> Vec<String> {
    world.log().iter().filter(|record| record["kind"] == "claim").map(|claim| words(claim, &["what", "text"])).collect()
}
