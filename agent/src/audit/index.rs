//! Finds the few records of a long log that a reader wants first, without decoding the rest.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
    time::SystemTime,
};

use anyhow::{Context, Result};
use serde::{Deserialize, de::IgnoredAny};

use super::{Entry, Record, VERSION, is_being_written, reader::LINE_LIMIT};
use crate::{
    action::{Kind, Outcome, Tier},
    text::Escaped,
};

/// What is read of each line.
#[derive(Deserialize)]
struct Head<'a> {
    v: u32,
    time: &'a str,
    kind: &'a str,
    action: Option<Kind>,
    tier: Option<Tier>,
    outcome: Option<Outcome>,
}

/// Where a record is that is not routine.
#[derive(Clone, Copy)]
pub struct Place {
    pub time: SystemTime,
    pub line: usize,
    offset: u64,
    length: usize,
}

pub struct Index {
    file: File,
    /// How far it has been read, and when it had last changed then.
    offset: u64,
    modified: Option<SystemTime>,
    pub lines: usize,
    pub places: Vec<Place>,
    /// The numbers of the lines that cannot be read.
    pub damaged: Vec<usize>,
}

impl Index {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read the log {}", Escaped::new(path)))?;
        Ok(Self { file, offset: 0, modified: None, lines: 0, places: Vec::new(), damaged: Vec::new() })
    }

    /// Reads what has been added, or all of it again if it has been edited.
    pub fn update(&mut self, path: &Path) -> Result<()> {
        let (is_growing, now) = (is_being_written(path)?, path.metadata()?);
        let is_edited = now.len() <= self.offset && now.modified().ok() != self.modified;
        if is_edited || now.ino() != self.file.metadata()?.ino() {
            *self = Self::open(path)?;
        }
        self.modified = now.modified().ok();
        let (mut reader, mut line) = (BufReader::with_capacity(1 << 16, &self.file), Vec::new());
        reader.seek(SeekFrom::Start(self.offset))?;
        while (&mut reader).take(LINE_LIMIT).read_until(b'\n', &mut line)? > 0 && (!is_growing || line.ends_with(b"\n"))
        {
            self.lines += 1;
            let text = str::from_utf8(&line).unwrap_or_default().trim_start_matches('\u{feff}');
            let place = |time| Place {
                time,
                line: self.lines,
                offset: self.offset + (line.len() - text.len()) as u64,
                length: text.len(),
            };
            match serde_json::from_str::<Head<'_>>(text).ok().filter(|head| head.v == VERSION) {
                Some(head) if head.is_routine() => {}
                head => match head.and_then(|head| humantime::parse_rfc3339(head.time).ok()) {
                    Some(time) => self.places.push(place(time)),
                    None => self.damaged.push(self.lines),
                },
            }
            self.offset += line.len() as u64;
            line.clear();
        }
        Ok(())
    }

    /// A lineage can refer to earlier lines, so it is left out.
    pub fn read(&self, place: Place) -> Option<Record<IgnoredAny>> {
        let mut line = vec![0; place.length];
        self.file.read_exact_at(&mut line, place.offset).ok()?;
        serde_json::from_slice::<Entry<IgnoredAny>>(&line).ok().map(|entry| entry.record)
    }
}

impl Head<'_> {
    /// A program, a script, or a change to a file that a rule allowed.
    fn is_routine(&self) -> bool {
        let is_on_a_file = matches!(
            self.action,
            Some(
                Kind::Exec | Kind::Script | Kind::Create | Kind::Overwrite | Kind::Delete | Kind::Rename | Kind::Chmod
            )
        );
        matches!(self.kind, "exec" | "script")
            || is_on_a_file && self.outcome == Some(Outcome::Allowed) && self.tier < Some(Tier::Judge)
    }
}
