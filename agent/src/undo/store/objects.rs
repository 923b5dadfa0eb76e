//! Content that is named by its hash: whole, reflinked, or cut into content-defined chunks.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    vec,
};

use anyhow::{Context, Result};
use fastcdc::v2020::StreamCDC;
use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;

use super::{Full, MISSING, SMALL, Store, check_size};
use crate::{
    action::Digest,
    undo::state::{Backing, Regular, digest},
};

/// The least, the usual and the greatest size of a chunk.
const CHUNK: (usize, usize, usize) = (16 * 1024, 64 * 1024, 256 * 1024);

impl Store {
    /// Saves the content of `file` from `source`, unless the store would then hold more than `limit`. The copy is
    /// named and measured by its own bytes, since the source may be changing.
    pub fn copy(&self, source: &File, file: &mut Regular, limit: u64) -> Result<()> {
        check_size(file.size, limit)?;
        let saved = if file.size <= SMALL {
            self.copy_small(source, file.size, limit)
        } else {
            self.reflink(source, limit).transpose().unwrap_or_else(|| self.cut_up(source, file.size, limit))
        };
        // Room has to be made for the file, and not only for the chunk that did not fit.
        let (sha256, size) =
            saved.map_err(|error| if error.is::<Full>() { Full { limit, needed: file.size }.into() } else { error })?;
        (file.sha256, file.size, file.backing) = (Some(sha256), size, Some(Backing::Copy));
        Ok(())
    }

    fn copy_small(&self, source: &File, size: u64, limit: u64) -> Result<(Digest, u64)> {
        let mut bytes = Vec::with_capacity(size as usize);
        source.take(size).read_to_end(&mut bytes)?;
        Ok((self.put_object(&bytes, limit)?, bytes.len() as u64))
    }

    /// None if the file system cannot share extents between the two.
    fn reflink(&self, source: &File, limit: u64) -> Result<Option<(Digest, u64)>> {
        let copy = NamedTempFile::new_in(self.root.join("objects"))?;
        if rustix::fs::ioctl_ficlone(copy.as_file(), source).is_err() {
            return Ok(None);
        }
        let (sha256, size) = (digest(copy.as_file())?, copy.as_file().metadata()?.len());
        let path = self.object(sha256);
        let growth = if path.exists() { 0 } else { size };
        self.spend(growth, limit, || Ok(copy.persist(path)?))?;
        Ok(Some((sha256, size)))
    }

    fn cut_up(&self, source: &File, size: u64, limit: u64) -> Result<(Digest, u64)> {
        let (mut whole, mut recipe, mut length) = (Sha256::new(), Vec::new(), 0);
        for chunk in StreamCDC::new(source.take(size), CHUNK.0, CHUNK.1, CHUNK.2) {
            let bytes = chunk.map_err(io::Error::from)?.data;
            whole.update(&bytes);
            recipe.extend(self.put_object(&bytes, limit)?.0);
            length += bytes.len() as u64;
        }
        let sha256 = Digest(whole.finalize().into());
        self.put(&self.recipe(sha256), &recipe, limit)?;
        Ok((sha256, length))
    }

    fn put_object(&self, bytes: &[u8], limit: u64) -> Result<Digest> {
        let sha256 = Digest::of(bytes);
        self.put(&self.object(sha256), bytes, limit).map(|()| sha256)
    }

    /// What is already there is compared, so that a damaged copy is not trusted.
    fn put(&self, path: &Path, bytes: &[u8], limit: u64) -> Result<()> {
        if fs::read(path).is_ok_and(|stored| stored == bytes) {
            return Ok(());
        }
        self.spend(bytes.len() as u64, limit, || {
            let mut copy = NamedTempFile::new_in(self.root.join("objects"))?;
            copy.as_file_mut().write_all(bytes)?;
            Ok(copy.persist(path).map(drop)?)
        })
    }

    pub(super) fn read_object(&self, sha256: Digest) -> Result<Box<dyn Read + '_>> {
        if let Ok(recipe) = fs::read(self.recipe(sha256)) {
            return Ok(Box::new(Chunks { rest: self.chunks(&recipe).into_iter(), current: None }));
        }
        Ok(Box::new(File::open(self.whole(sha256)).context(MISSING)?))
    }

    pub(super) fn object_parts(&self, sha256: Digest) -> Vec<PathBuf> {
        let mut parts = fs::read(self.recipe(sha256)).map(|recipe| self.chunks(&recipe)).unwrap_or_default();
        parts.extend([self.recipe(sha256), self.whole(sha256)]);
        parts
    }

    /// Where this content is if it is in one piece, in either version of the store.
    pub fn whole(&self, sha256: Digest) -> PathBuf {
        let path = self.object(sha256);
        if path.exists() { path } else { self.old_root.join("objects").join(sha256.to_string()) }
    }

    fn chunks(&self, recipe: &[u8]) -> Vec<PathBuf> {
        recipe.as_chunks().0.iter().map(|sha256| self.object(Digest(*sha256))).collect()
    }

    fn object(&self, sha256: Digest) -> PathBuf {
        self.root.join("objects").join(sha256.to_string())
    }

    fn recipe(&self, sha256: Digest) -> PathBuf {
        self.root.join("recipes").join(sha256.to_string())
    }
}

/// Reads one file after another, with one open at a time.
struct Chunks {
    rest: vec::IntoIter<PathBuf>,
    current: Option<File>,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.current.as_mut().map_or(Ok(0), |chunk| chunk.read(buffer))?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let Some(next) = self.rest.next() else { return Ok(0) };
            self.current = Some(File::open(next)?);
        }
    }
}
