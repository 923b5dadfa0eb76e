//! A map that keeps in memory only what was used lately, and the rest in a file with no name.
//!
//! No gate says when an image has ended, and an orphan may act under one hours later. So nothing can be dropped.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Write},
    ops::{Range, RangeInclusive},
    os::unix::fs::FileExt,
    path::PathBuf,
};

use serde::{Serialize, de::DeserializeOwned};

/// So many entries stay in memory when twice as many have gathered.
const KEPT: usize = 256;

pub struct Archive<V> {
    /// With the tick of the last use.
    recent: HashMap<u64, (V, u64)>,
    ticks: u64,
    /// When there are this many, some go to the file.
    threshold: usize,
    directory: PathBuf,
    file: Option<File>,
    /// Oldest first. Each is a line for each entry: its key, a space and its value as JSON.
    batches: Vec<Batch>,
}

struct Batch {
    keys: RangeInclusive<u64>,
    bytes: Range<u64>,
}

impl<V: Serialize + DeserializeOwned> Archive<V> {
    pub fn new(directory: PathBuf) -> Self {
        Self { recent: HashMap::new(), ticks: 0, threshold: 2 * KEPT, directory, file: None, batches: Vec::new() }
    }

    pub fn insert(&mut self, key: u64, value: V) {
        if self.recent.len() >= self.threshold {
            // On a full disk they stay in memory.
            let _ = self.spill();
            self.threshold = self.recent.len() + KEPT;
        }
        self.ticks += 1;
        self.recent.insert(key, (value, self.ticks));
    }

    pub fn get(&mut self, key: u64) -> Option<&mut V> {
        if !self.recent.contains_key(&key) {
            let mut batches = self.batches.iter().rev().filter(|batch| batch.keys.contains(&key));
            self.recent.insert(key, (batches.find_map(|batch| self.read(batch, key))?, 0));
        }
        self.ticks += 1;
        let (value, used) = self.recent.get_mut(&key)?;
        *used = self.ticks;
        Some(value)
    }

    fn read(&self, batch: &Batch, key: u64) -> Option<V> {
        let mut bytes = vec![0; (batch.bytes.end - batch.bytes.start) as usize];
        self.file.as_ref()?.read_exact_at(&mut bytes, batch.bytes.start).ok()?;
        let start = format!("{key} ");
        serde_json::from_str(str::from_utf8(&bytes).ok()?.lines().find_map(|line| line.strip_prefix(&start))?).ok()
    }

    fn spill(&mut self) -> io::Result<()> {
        let mut keys = Vec::from_iter(self.recent.keys().copied());
        keys.sort_unstable_by_key(|key| self.recent[key].1);
        keys.truncate(keys.len() - KEPT);
        for keys in keys.chunks(KEPT) {
            let mut lines = Vec::new();
            for key in keys {
                write!(lines, "{key} ")?;
                serde_json::to_writer(&mut lines, &self.recent[key].0)?;
                lines.push(b'\n');
            }
            let file = self.file.take().map_or_else(|| tempfile::tempfile_in(&self.directory), Ok)?;
            let start = self.batches.last().map_or(0, |batch| batch.bytes.end);
            self.file.insert(file).write_all_at(&lines, start)?;
            let (least, most) = keys.iter().fold((u64::MAX, 0), |(least, most), &key| (least.min(key), most.max(key)));
            self.batches.push(Batch { keys: least..=most, bytes: start..start + lines.len() as u64 });
            keys.iter().for_each(|key| _ = self.recent.remove(key));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_value_of_each_key_comes_back_and_few_are_in_memory() {
        let directory = tempfile::tempdir().unwrap();
        let mut archive = Archive::new(directory.path().into());
        for key in 0..5000 {
            archive.insert(key, format!("{key}\n"));
            if key % 1000 == 999 {
                archive.get(7).unwrap().push('+');
            }
        }
        assert!(archive.recent.len() <= 2 * KEPT + 1 && archive.get(5000).is_none());
        assert_eq!(archive.get(7).unwrap(), "7\n+++++");
        assert!((8..5000).step_by(37).all(|key| *archive.get(key).unwrap() == format!("{key}\n")));
    }

    #[test]
    fn what_cannot_be_written_stays_in_memory() {
        let mut archive = Archive::new("/nowhere".into());
        (0..2000).for_each(|key| archive.insert(key, key));
        assert!((0..2000).all(|key| archive.get(key).copied() == Some(key)));
    }
}
