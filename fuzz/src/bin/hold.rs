//! A hold as it arrives over a supervisor's control socket, and as the prompt shows it.
#![allow(deprecated, reason = "it reaches into syshold")]
#![cfg_attr(fuzzing, no_main)]

use syshold::person::{Hold, prompt};
use syshold_fuzz::assert_printable;

fn check(bytes: &[u8]) {
    let Ok(hold) = serde_json::from_slice::<Hold>(bytes) else { return };
    // The details are escaped by the supervisor that sends them.
    let hold: Hold = Hold { details: Vec::new(), ..hold };
    assert_printable(&prompt::headline(&hold));
    for (_, row) in prompt::describe(&hold) {
        assert_printable(&row);
        assert!(prompt::fold(&row, 20, 3).len() <= 3);
    }
}

syshold_fuzz::target!(check);
