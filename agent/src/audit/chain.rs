//! Ties each line to all that came before it.
//!
//! A line ends with `,"hash":"HEX"}`. HEX is the SHA-256 of the previous line's HEX followed by this line's bytes up to
//! that comma. Before the first line stands the sandbox's id, so a log cannot pass for another run's.

use sha2::{Digest as _, Sha256};

use crate::{action::Digest, state::SandboxId};

const OPENING: &[u8] = br#","hash":""#;
const CLOSING: &[u8] = br#""}"#;
const HEX_LENGTH: usize = 64;

pub struct Chain {
    head: String,
}

impl Chain {
    pub fn new(id: &SandboxId) -> Self {
        Self { head: id.to_string() }
    }

    /// The hash of the latest line.
    pub fn head(&self) -> &str {
        &self.head
    }

    /// Adds the `hash` member to a JSON object.
    pub fn seal(&mut self, object: &mut Vec<u8>) {
        object.pop();
        self.advance(object);
        object.extend([OPENING, self.head.as_bytes(), CLOSING].concat());
    }

    /// Whether `line` is the next link.
    pub fn accepts(&mut self, line: &[u8]) -> bool {
        let (body, seal): (&[u8], &[u8]) =
            line.split_at(line.len().saturating_sub(OPENING.len() + HEX_LENGTH + CLOSING.len()));
        self.advance(body);
        seal == [OPENING, self.head.as_bytes(), CLOSING].concat()
    }

    fn advance(&mut self, body: &[u8]) {
        self.head = Digest(Sha256::new().chain_update(&self.head).chain_update(body).finalize().into()).to_string();
    }
}
