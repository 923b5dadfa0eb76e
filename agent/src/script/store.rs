//! The judged bytes, beside the log, each in a file named by its SHA-256.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        mpsc::{self, Receiver, Sender},
    },
    thread::{self, JoinHandle},
};

use crate::{action::Digest, text::Escaped};

const DIRECTORY: &str = "scripts";
const FILE_LIMIT: usize = 4 << 20;
const RUN_LIMIT: usize = 64 << 20;
/// What a file takes on disk however small it is, so that the limit also bounds their number.
const BLOCK: usize = 4096;

type Item = (Digest, Arc<[u8]>);

/// What a past run kept under this digest, if it is intact.
pub fn stored(sandbox: &Path, sha256: Digest) -> Option<Vec<u8>> {
    fs::read(sandbox.join(DIRECTORY).join(sha256.to_string())).ok().filter(|bytes| Digest::of(bytes) == sha256)
}

/// Dropping it waits until everything is on disk.
pub struct Store {
    directory: PathBuf,
    kept: HashMap<Digest, Arc<[u8]>>,
    size: usize,
    /// No load waits for the disk.
    writer: Option<(Sender<Item>, JoinHandle<()>)>,
    /// The first reason why something was not kept.
    shortfall: Arc<OnceLock<String>>,
    is_shortfall_told: bool,
}

impl Store {
    pub fn new(sandbox: &Path) -> Self {
        let directory: PathBuf = sandbox.join(DIRECTORY);
        Self {
            directory,
            kept: HashMap::new(),
            size: 0,
            writer: None,
            shortfall: Arc::default(),
            is_shortfall_told: false,
        }
    }

    pub fn put(&mut self, sha256: Digest, bytes: &Arc<[u8]>) {
        let size: usize = bytes.len().max(1).next_multiple_of(BLOCK);
        if size > FILE_LIMIT || self.kept.contains_key(&sha256) {
            return;
        }
        if self.size + size > RUN_LIMIT {
            self.shortfall.get_or_init(|| format!("this run has loaded more than {} MiB", RUN_LIMIT >> 20));
            return;
        }
        self.size += size;
        self.kept.insert(sha256, Arc::clone(bytes));
        let (queue, _) = self.writer.get_or_insert_with(|| {
            let (queue, items): (Sender<Item>, Receiver<Item>) = mpsc::channel();
            let (directory, shortfall) = (self.directory.clone(), Arc::clone(&self.shortfall));
            let writer: JoinHandle<()> = thread::spawn(move || {
                if let Err(error) = write(&directory, items) {
                    shortfall.get_or_init(|| format!("cannot write in {}: {error}", Escaped::new(&directory)));
                }
            });
            (queue, writer)
        });
        // A writer that has gone has said why.
        let _ = queue.send((sha256, Arc::clone(bytes)));
    }

    pub fn get(&self, sha256: Digest) -> Option<Arc<[u8]>> {
        self.kept.get(&sha256).cloned()
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        let Some(why) = self.shortfall.get().filter(|_| !self.is_shortfall_told) else { return Vec::new() };
        self.is_shortfall_told = true;
        vec![format!("further scripts are logged by digest, without their text: {why}")]
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Some((queue, writer)) = self.writer.take() {
            drop(queue);
            let _ = writer.join();
        }
    }
}

fn write(directory: &Path, items: Receiver<Item>) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    items.into_iter().try_for_each(|(sha256, bytes)| fs::write(directory.join(sha256.to_string()), bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(store: &mut Store, bytes: Vec<u8>) -> Digest {
        let sha256 = Digest::of(&bytes);
        store.put(sha256, &bytes.into());
        sha256
    }

    #[test]
    fn bytes_are_stored_once_and_checked_when_read() {
        let sandbox = tempfile::tempdir().unwrap();
        let mut store = Store::new(sandbox.path());
        let [sha256, _] = [(); 2].map(|()| put(&mut store, b"foo".into()));
        assert_eq!(store.size, BLOCK);
        drop(store);
        let path = sandbox.path().join("scripts/2c26b46b68ffc68ff99b453c1d30413413422d706483bfa0f98a5e886266e7ae");
        assert_eq!(fs::read(&path).unwrap(), b"foo");
        assert_eq!(stored(sandbox.path(), sha256).unwrap(), b"foo");
        fs::write(path, "bar").unwrap();
        assert_eq!(stored(sandbox.path(), sha256), None);
    }

    #[test]
    fn a_file_and_a_run_are_capped() {
        let sandbox = tempfile::tempdir().unwrap();
        let mut store = Store::new(sandbox.path());
        let large = put(&mut store, vec![0; FILE_LIMIT + 1]);
        store.size = RUN_LIMIT - BLOCK;
        let [last, late] = [b"a", b"b"].map(|bytes| put(&mut store, bytes.into()));
        assert_eq!([large, last, late].map(|sha256| store.get(sha256).is_some()), [false, true, false]);
        assert!(store.take_notes()[0].contains("more than 64 MiB"));
        assert!(store.take_notes().is_empty());
    }
}
