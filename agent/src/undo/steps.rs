//! Where a run's steps begin.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, BufRead, BufReader, Seek, SeekFrom},
};

use serde::{Deserialize, Serialize};

use super::journal::{self, Line};
use crate::{
    state::{Dirs, SandboxId},
    text,
};

const RECENT: usize = 50;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Boundary {
    pub step: u32,
    /// As the supervisor gave it.
    pub command: String,
    /// RFC 3339, in UTC.
    pub time: String,
}

impl Boundary {
    /// Safe to print. What is already escaped is not escaped again.
    pub fn shown_command(&self) -> String {
        let is_safe = !self.command.contains(text::is_invisible);
        if is_safe { self.command.clone() } else { text::Escaped::new(&self.command).to_string() }
    }
}

/// Keeps up with the latest steps of a run, and reads each line of its journal only once.
#[derive(Default)]
pub(crate) struct Follower {
    offset: u64,
    /// Oldest first.
    pub recent: VecDeque<Boundary>,
}

impl Follower {
    pub fn update(&mut self, dirs: &Dirs, id: &SandboxId) -> io::Result<()> {
        let mut reader = BufReader::new(File::open(journal::path(dirs, id))?);
        reader.seek(SeekFrom::Start(self.offset))?;
        let mut line = Vec::new();
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            self.offset += line.len() as u64;
            if line.starts_with(br#"{"kind":"step""#)
                && let Some(Line::Step(boundary)) = Line::parse(&line)
            {
                self.recent.push_back(boundary);
                self.recent.drain(..self.recent.len().saturating_sub(RECENT));
            }
            line.clear();
        }
        Ok(())
    }
}
