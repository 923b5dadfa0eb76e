//! Which of the user's key agents sign for a sandbox.

use std::fs;

use super::{Policy, document::Document, pattern::Places};

#[derive(Clone, Copy, Debug, Default)]
pub struct KeyAgents {
    pub ssh: bool,
    pub gpg: bool,
}

impl KeyAgents {
    /// A file that turns ssh on also grants the public keys, by which programs pick one of the agent's.
    pub(super) fn apply(&mut self, file: &mut Document, places: &Places) {
        (self.ssh, self.gpg) = (file.keys.ssh.unwrap_or(self.ssh), file.keys.gpg.unwrap_or(self.gpg));
        let listing = (file.keys.ssh == Some(true)).then(|| fs::read_dir(places.home.join(".ssh")));
        let names = listing.into_iter().flatten().flatten().flatten().flat_map(|entry| entry.file_name().into_string());
        file.files
            .read
            .extend(names.filter(|name| name.ends_with(".pub")).flat_map(|it| format!("~/.ssh/{it}").parse()));
    }

    pub(super) fn tighten(&mut self, file: &Document) {
        self.ssh &= file.keys.ssh != Some(false);
        self.gpg &= file.keys.gpg != Some(false);
    }
}

impl Policy {
    pub fn key_agents(&self) -> KeyAgents {
        self.key_agents
    }
}
