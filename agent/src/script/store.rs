//! The judged bytes, beside the log, each once.
//!
//! They share one file, since making a file for each costs more than the rest of a load. After its first line, each entry
//! is `SHA256 LENGTH`, a newline, the bytes and a newline.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    ops::Range,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{action::Digest, text::Escaped};

const NAME: &str = "scripts";
const FIRST_LINE: &[u8] = b"syshold scripts, version 1\n";
const FILE_LIMIT: usize = 4 << 20;
const RUN_LIMIT: usize = 64 << 20;
/// A batch of this size is written without waiting for [`Store::flush`].
const BATCH_SIZE: usize = 256 * 1024;

/// What a past run kept under this digest, if it is intact.
pub fn stored(sandbox: &Path, sha256: Digest) -> Option<Vec<u8>> {
    let pack: Vec<u8> = fs::read(sandbox.join(NAME)).ok()?;
    let mut rest: &[u8] = pack.strip_prefix(FIRST_LINE)?;
    loop {
        let (heading, body): (&[u8], &[u8]) = rest.split_at(rest.iter().position(|&byte| byte == b'\n')? + 1);
        let (name, length): (&str, &str) = str::from_utf8(heading).ok()?.trim_end().split_once(' ')?;
        let (bytes, after): (&[u8], &[u8]) = body.split_at_checked(length.parse().ok()?)?;
        if name.parse() == Ok(sha256) {
            return (Digest::of(bytes) == sha256).then(|| bytes.to_vec());
        }
        rest = after.get(1..)?;
    }
}

pub struct Store {
    path: PathBuf,
    /// Made at the first write.
    file: Option<File>,
    written: usize,
    /// Whole entries that follow what is written.
    batch: Vec<u8>,
    places: HashMap<Digest, Range<usize>>,
    /// Why nothing more is kept.
    shortfall: Option<String>,
    is_shortfall_told: bool,
}

impl Store {
    pub fn new(sandbox: &Path) -> Self {
        let (path, batch): (PathBuf, Vec<u8>) = (sandbox.join(NAME), FIRST_LINE.to_vec());
        Self { path, file: None, written: 0, batch, places: HashMap::new(), shortfall: None, is_shortfall_told: false }
    }

    pub fn put(&mut self, sha256: Digest, bytes: &[u8]) {
        if bytes.len() > FILE_LIMIT || self.shortfall.is_some() || self.places.contains_key(&sha256) {
            return;
        }
        let heading: String = format!("{sha256} {}\n", bytes.len());
        let start: usize = self.written + self.batch.len() + heading.len();
        if start + bytes.len() >= RUN_LIMIT {
            self.shortfall = Some(format!("this run has loaded more than {} MiB", RUN_LIMIT >> 20));
            return;
        }
        [heading.as_bytes(), bytes, b"\n"].iter().for_each(|part| self.batch.extend_from_slice(part));
        self.places.insert(sha256, start..start + bytes.len());
        if self.batch.len() >= BATCH_SIZE {
            self.flush();
        }
    }

    pub fn get(&self, sha256: Digest) -> Option<Arc<[u8]>> {
        let place: &Range<usize> = self.places.get(&sha256)?;
        if let Some(start) = place.start.checked_sub(self.written) {
            return Some(self.batch[start..][..place.len()].into());
        }
        let mut bytes: Vec<u8> = vec![0; place.len()];
        self.file.as_ref()?.read_exact_at(&mut bytes, place.start as u64).ok()?;
        (Digest::of(&bytes) == sha256).then(|| bytes.into())
    }

    /// A batch that cannot be written stays in memory, and ends the keeping.
    pub fn flush(&mut self) {
        if !self.places.is_empty()
            && !self.batch.is_empty()
            && let Err(error) = self.write()
        {
            self.shortfall.get_or_insert_with(|| format!("cannot write {}: {error}", Escaped::new(&self.path)));
        }
    }

    fn write(&mut self) -> io::Result<()> {
        let create = || File::options().read(true).write(true).create_new(true).mode(0o600).open(&self.path);
        let file: File = self.file.take().map_or_else(create, Ok)?;
        self.file.insert(file).write_all_at(&self.batch, self.written as u64)?;
        self.written += std::mem::take(&mut self.batch).len();
        Ok(())
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        let Some(why) = self.shortfall.as_ref().filter(|_| !self.is_shortfall_told) else { return Vec::new() };
        self.is_shortfall_told = true;
        vec![format!("further scripts are logged by digest, without their text: {why}")]
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.flush();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str =
        "syshold scripts, version 1\n2c26b46b68ffc68ff99b453c1d30413413422d706483bfa0f98a5e886266e7ae 3\nfoo\n";

    fn put(store: &mut Store, bytes: &[u8]) -> Digest {
        store.put(Digest::of(bytes), bytes);
        Digest::of(bytes)
    }

    #[test]
    fn bytes_are_stored_once_and_checked_when_read() {
        let sandbox = tempfile::tempdir().unwrap();
        let path = sandbox.path().join(NAME);
        let mut store = Store::new(sandbox.path());
        let [foo, _] = [(); 2].map(|()| put(&mut store, b"foo"));
        store.flush();
        assert_eq!(fs::read_to_string(&path).unwrap(), VERSION_1);
        let lines = put(&mut store, b"a 1\n\xff\n");
        assert_eq!([foo, lines].map(|sha256| store.get(sha256).unwrap().len()), [3, 6]);
        drop(store);
        assert_eq!(stored(sandbox.path(), lines).unwrap(), b"a 1\n\xff\n");
        for damaged in [&VERSION_1.replace("foo", "bar"), &VERSION_1[..VERSION_1.len() - 2]] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(stored(sandbox.path(), foo), None);
        }
    }

    #[test]
    fn a_file_and_a_run_are_capped() {
        let sandbox = tempfile::tempdir().unwrap();
        let mut store = Store::new(sandbox.path());
        let large = put(&mut store, &vec![0; FILE_LIMIT + 1]);
        store.written = RUN_LIMIT - 100;
        let [last, late] = [b"a", b"b"].map(|bytes| put(&mut store, bytes));
        assert_eq!([large, last, late].map(|sha256| store.get(sha256).is_some()), [false, true, false]);
        assert!(store.take_notes()[0].contains("more than 64 MiB"));
        assert!(store.take_notes().is_empty());
    }

    #[test]
    fn a_failed_write_is_told() {
        let mut store = Store::new(Path::new("/nowhere"));
        put(&mut store, b"foo");
        store.flush();
        assert!(store.take_notes()[0].contains("cannot write /nowhere/scripts"));
    }
}
