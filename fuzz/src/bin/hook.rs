//! What an agent gives its hook.
#![allow(deprecated, reason = "it reaches into syshold")]
#![cfg_attr(fuzzing, no_main)]

use syshold::hook::{Agent, Payload};

fn check(bytes: &[u8]) {
    for agent in [Agent::Claude, Agent::Gemini] {
        assert!(Payload::read(agent, bytes).claim.text.len() <= 4096);
    }
}

syshold_fuzz::target!(check);
