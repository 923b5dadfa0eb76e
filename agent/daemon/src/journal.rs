//! The daemon's messages, on stderr. No verdict may wait for whoever reads that, so a thread of its own writes them, and
//! those for which it has no room are dropped.

use std::{
    io::{self, Write},
    sync::mpsc::{self, SyncSender},
    thread,
};

use anyhow::{Result, anyhow};
use log::{Level, LevelFilter, Log, Metadata, Record};

const BACKLOG: usize = 256;

struct Journal(SyncSender<String>);

pub fn start() -> Result<()> {
    let (sender, lines) = mpsc::sync_channel::<String>(BACKLOG);
    thread::Builder::new().spawn(move || lines.iter().try_for_each(|line| io::stderr().write_all(line.as_bytes())))?;
    log::set_max_level(LevelFilter::Info);
    log::set_logger(Box::leak(Box::new(Journal(sender)))).map_err(|error| anyhow!("{error}"))
}

impl Log for Journal {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("syshold") || metadata.level() == Level::Error
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let _ = self.0.try_send(format!("syshold: {}\n", record.args()));
        }
    }

    fn flush(&self) {}
}
