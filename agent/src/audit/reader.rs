//! Reads a log, or the output of `syshold log --json`, a line at a time.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::{
    Entry, Record, VERSION,
    chain::Chain,
    is_being_written,
    lineages::{Mention, Table},
};
use crate::{
    state::{Dirs, SandboxId},
    text::Escaped,
};

pub(super) const LINE_LIMIT: u64 = 64 * 1024 * 1024;
pub const FOLLOW_PAUSE: Duration = Duration::from_millis(100);
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A line that cannot be read. The lines after it still can.
#[derive(Debug, thiserror::Error)]
#[error("line {line} of the log {problem}")]
pub struct Damage {
    pub line: u64,
    problem: String,
}

pub struct Reader {
    /// None after an error that leaves no way to the next line.
    source: Option<BufReader<File>>,
    /// A run that goes on may be caught in the middle of a line, which is no damage.
    is_growing: bool,
    /// The log to wait for while it grows.
    followed: Option<PathBuf>,
    programs: Table,
    line: Vec<u8>,
    number: u64,
}

pub fn read(path: &Path) -> Result<Reader> {
    let describe = || format!("cannot read the log {}", Escaped::new(path));
    let is_growing: bool = path.is_file() && is_being_written(path).with_context(describe)?;
    let source: Option<BufReader<File>> = Some(BufReader::new(File::open(path).with_context(describe)?));
    Ok(Reader { source, is_growing, followed: None, programs: Table::default(), line: Vec::new(), number: 0 })
}

/// Reads a log as it grows, until its run has ended.
pub fn follow(path: &Path) -> Result<Reader> {
    read(path).map(|reader| Reader { followed: Some(path.into()), ..reader })
}

impl Reader {
    /// Fills `self.line`, and says whether it ended in a newline. None at the end of the log.
    fn next_line(&mut self) -> io::Result<Option<bool>> {
        let Some(source) = &mut self.source else { return Ok(None) };
        self.line.clear();
        self.number += 1;
        loop {
            source.take(LINE_LIMIT - self.line.len() as u64).read_until(b'\n', &mut self.line)?;
            if self.line.len() as u64 == LINE_LIMIT {
                return Err(io::Error::other("it is longer than 64 MiB"));
            }
            let Some(path) = self.followed.as_ref().filter(|_| self.is_growing && !self.line.ends_with(b"\n")) else {
                break;
            };
            thread::sleep(FOLLOW_PAUSE);
            // Asked before the next read, which so gets the last lines of a run that has ended.
            self.is_growing = is_being_written(path)?;
        }
        let is_whole: bool = self.line.ends_with(b"\n");
        if self.line.is_empty() || (self.is_growing && !is_whole) {
            self.source = None;
            return Ok(None);
        }
        self.line.truncate(self.line.trim_ascii_end().len());
        if self.number == 1 && self.line.starts_with(BYTE_ORDER_MARK) {
            self.line.drain(..BYTE_ORDER_MARK.len());
        }
        Ok(Some(is_whole))
    }

    fn parse(&mut self, is_whole: bool) -> Result<Entry, String> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u32,
        }
        let unknown = |v: u32| format!("has format version {v}, and this syshold reads version {VERSION}");
        let Entry { v, seq, time, record }: Entry<Vec<Mention>> =
            serde_json::from_slice(&self.line).map_err(|error| match serde_json::from_slice(&self.line) {
                Ok(Versioned { v }) if v != VERSION => unknown(v),
                _ if !is_whole => "is torn: its writer stopped in the middle of it".to_owned(),
                _ => format!("is damaged: {}", Escaped::new(&error.to_string())),
            })?;
        if v != VERSION {
            return Err(unknown(v));
        }
        let record: Record =
            record.convert(|mentions| self.programs.expand(mentions)).map_err(|why| format!("is damaged: {why}"))?;
        Ok(Entry { v, seq, time, record })
    }
}

impl Iterator for Reader {
    type Item = Result<Entry, Damage>;

    fn next(&mut self) -> Option<Self::Item> {
        let entry: Result<Entry, String> = match self.next_line() {
            Ok(is_whole) => self.parse(is_whole?),
            Err(error) => {
                self.source = None;
                Err(format!("cannot be read: {error}"))
            }
        };
        Some(entry.map_err(|problem| Damage { line: self.number, problem }))
    }
}

/// A log whose chain holds.
#[derive(Debug)]
pub struct Verified {
    pub records: u64,
    /// The last line's hash, which stands for the whole log.
    pub head: String,
    pub is_running: bool,
}

/// Follows a run's chain from its first line to its end record.
pub fn verify(dirs: &Dirs, id: &SandboxId) -> Result<Verified> {
    let path: PathBuf = super::path(dirs, id);
    let mut reader: Reader = read(&path)?;
    let mut chain: Chain = Chain::new(id);
    let (mut records, mut has_ended): (u64, bool) = (0, false);
    while let Some(entry) = reader.next() {
        let entry: Entry = entry?;
        records += 1;
        ensure!(
            chain.accepts(&reader.line),
            "the chain breaks at line {records}: it was changed, or lines before it were removed, added or moved"
        );
        ensure!(!has_ended, "line {records} comes after the end of the run");
        has_ended = matches!(entry.record, Record::End(_));
    }
    if !has_ended && !reader.is_growing {
        bail!("the log has no end after {records} sound records: it was cut short, or its supervisor was killed");
    }
    Ok(Verified { records, head: chain.head().to_owned(), is_running: !has_ended })
}
