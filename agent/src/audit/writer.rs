//! Appends to a run's log.

use std::{
    convert::Infallible,
    fs::{File, TryLockError},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::{
    Entry, Record, VERSION,
    chain::Chain,
    lineages::{Mention, Table},
};
use crate::{
    state::{Dirs, SandboxId},
    text::Escaped,
};

/// A batch of this size is written without waiting for [`Log::flush`].
const BATCH_SIZE: usize = 256 * 1024;
const USUAL_LINE: usize = 512;

pub struct Log {
    /// Locked for as long as the run goes on.
    file: File,
    chain: Chain,
    programs: Table,
    /// Lines that the file has not taken yet.
    batch: Vec<u8>,
    /// The batch holds more than execs and scripts, which come too often to write each at once.
    is_pressing: bool,
    seq: u64,
    size: u64,
    pub(super) size_limit: u64,
}

impl Log {
    /// Room for a few million execs.
    pub const SIZE_LIMIT: u64 = 1 << 30;

    pub fn create(dirs: &Dirs, id: &SandboxId) -> Result<Self> {
        let path: PathBuf = super::path(dirs, id);
        let file: File = File::options()
            .append(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)
            .and_then(|file| file.lock().map(|()| file))
            .with_context(|| format!("cannot make the audit log {}", Escaped::new(&path)))?;
        let (chain, programs) = (Chain::new(id), Table::default());
        Ok(Self {
            file,
            chain,
            programs,
            batch: Vec::new(),
            is_pressing: false,
            seq: 0,
            size: 0,
            size_limit: Self::SIZE_LIMIT,
        })
    }

    /// Adds a record to the batch. After an error the run must end, since it could no longer be accounted for.
    /// Notes and the end are taken even by a full log, so that it can say why it stops.
    pub fn append(&mut self, record: Record) -> Result<()> {
        ensure!(
            self.size < self.size_limit || matches!(record, Record::Note { .. } | Record::End(_)),
            "the audit log has reached its limit of {}",
            ByteSize(self.size_limit)
        );
        self.is_pressing |= !matches!(record, Record::Exec(_) | Record::Script(_));
        let Ok(record) = record.convert(|lineage| Ok::<_, Infallible>(self.programs.abridge(lineage)));
        let time: String = super::now();
        let entry: Entry<Vec<Mention>> = Entry { v: VERSION, seq: self.seq, time, record };
        let mut line: Vec<u8> = Vec::with_capacity(USUAL_LINE);
        serde_json::to_writer(&mut line, &entry)?;
        self.chain.seal(&mut line);
        line.push(b'\n');
        self.seq += 1;
        self.size += line.len() as u64;
        self.batch.append(&mut line);
        if self.batch.len() >= BATCH_SIZE { self.flush() } else { Ok(()) }
    }

    /// Hands the batch to the kernel. What a full disk did not take stays for the next try, so the chain has no hole.
    pub fn flush(&mut self) -> Result<()> {
        while !self.batch.is_empty() {
            let written: usize = self.file.write(&self.batch).context("cannot write the audit log")?;
            self.batch.drain(..written);
        }
        self.is_pressing = false;
        Ok(())
    }

    pub fn flush_if_pressing(&mut self) -> Result<()> {
        if self.is_pressing { self.flush() } else { Ok(()) }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        // Whoever cares about the error has called `flush`.
        let _ = self.flush();
        // Closing is not enough while a forked child still has the descriptor.
        let _ = self.file.unlock();
    }
}

/// Whether the run that writes this log is still going on.
pub fn is_being_written(path: &Path) -> io::Result<bool> {
    match File::open(path)?.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
