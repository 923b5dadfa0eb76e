//! The start of a git push.
#![cfg_attr(fuzzing, no_main)]

use syshold_proxy::push::{Fault, Push};

fn check(bytes: &[u8]) {
    let whole = Push::parse(bytes);
    // However a body is cut into parts, it has one reading.
    for end in (0..bytes.len()).step_by(bytes.len() / 16 + 1) {
        let start = Push::parse(&bytes[..end]);
        assert!(start == Err(Fault::Short) || start == whole);
    }
    for update in whole.map(|push| push.updates).unwrap_or_default() {
        assert!(update.name.starts_with(b"refs/") && !update.name.windows(2).any(|pair| pair == b"/."));
    }
}

syshold_fuzz::target!(check);
