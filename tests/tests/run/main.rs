//! The supervisor, through `syshold run`, `demo`, `init`, `doctor` and `grants`.

mod command;
mod doctor;
mod first_minute;
mod grants;
mod intents;
mod limits;
mod modes;

use serde_json::Value;
use syshold_tests::{WAIT, World};

/// The outcome and the decider of each action that was held or denied, as in "denied by person".
fn verdicts(world: &World) -> Vec<String> {
    let word = |value: &Value| value.as_str().unwrap().to_owned();
    world.questions().iter().map(|decision| word(&decision["outcome"]) + " by " + &word(&decision["by"])).collect()
}
