//! The paths that git's index lists, in versions 2 to 4 of its format.
//!
//! `gix-index` is not used because the file is hostile: it recurses without bound in the `TREE` extension and expands
//! version 4 paths without limit, and either would abort the supervisor. Only the paths are needed here.

use std::{
    cell::{Cell, OnceCell},
    fs::File,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::{objects::Format, untrusted};

/// Bounds both the file and its paths once expanded: about two million files.
const SIZE_LIMIT: usize = 256 * 1024 * 1024;
/// Times, device, inode, mode, owner and size.
const STAT_SIZE: usize = 40;
const EXTENDED_FLAG: u16 = 0x4000;
const ALIGNMENT: usize = 8;

/// Sorted, and relative to the top of the working tree.
#[derive(Debug, Default)]
pub struct Index(Vec<Box<[u8]>>);

/// An index as it was when it was opened, since git only ever replaces the file. It is parsed when first needed.
pub struct FirstIndex {
    file: Cell<Option<io::Result<File>>>,
    git_dir: PathBuf,
    format: Format,
    parsed: OnceCell<Option<Index>>,
}

impl FirstIndex {
    pub fn open(git_dir: &Path, format: Format) -> Self {
        let file: io::Result<File> = untrusted::open(&git_dir.join("index"));
        Self { file: Cell::new(Some(file)), git_dir: git_dir.to_owned(), format, parsed: OnceCell::new() }
    }

    /// None if it is corrupt.
    pub fn get(&self) -> Option<&Index> {
        self.parsed.get_or_init(|| Index::from_file(self.file.take()?, &self.git_dir, self.format).ok()).as_ref()
    }
}

impl Index {
    pub fn read(git_dir: &Path, format: Format) -> Result<Self> {
        Self::from_file(untrusted::open(&git_dir.join("index")), git_dir, format)
    }

    /// A repository with no index yet tracks nothing.
    fn from_file(file: io::Result<File>, git_dir: &Path, format: Format) -> Result<Self> {
        let bytes: Vec<u8> = match file.and_then(|file| untrusted::read_all(file, SIZE_LIMIT as u64)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            bytes => bytes?,
        };
        let (mut paths, shared) = parse(&bytes, format)?;
        if let Some(id) = shared {
            // Removals from a split index are not applied: a path that seems tracked is only less disposable.
            let path = git_dir.join(format!("sharedindex.{}", hex::encode(id)));
            paths.extend(parse(&untrusted::read(&path, SIZE_LIMIT as u64)?, format)?.0);
        }
        paths.sort_unstable();
        Ok(Self(paths))
    }

    pub fn lists(&self, path: &[u8]) -> bool {
        self.first_from(path) == Some(path)
    }

    /// Whether it lists `directory` itself, as it does a submodule, or anything below.
    pub fn lists_within(&self, directory: &[u8]) -> bool {
        let prefix: Vec<u8> = if directory.is_empty() { Vec::new() } else { [directory, b"/"].concat() };
        self.lists(directory) || self.first_from(&prefix).is_some_and(|path| path.starts_with(&prefix))
    }

    fn first_from(&self, path: &[u8]) -> Option<&[u8]> {
        self.0.get(self.0.partition_point(|listed| **listed < *path)).map(AsRef::as_ref)
    }
}

/// The paths, and the id of the shared index that holds more of them.
type Parsed<'a> = (Vec<Box<[u8]>>, Option<&'a [u8]>);

fn parse(bytes: &[u8], format: Format) -> Result<Parsed<'_>> {
    let (body, checksum) = bytes.split_at(bytes.len().checked_sub(format.id_size()).context("it is cut short")?);
    // `index.skipHash` leaves zeros.
    ensure!(is_zero(checksum) || format.digest(b"", body)? == checksum, "its checksum is wrong");
    let mut input: Input<'_> = Input(body);
    ensure!(input.take(4)? == b"DIRC", "it is not an index");
    let (version, count): (u32, u32) = (input.number()?, input.number()?);
    ensure!((2..=4).contains(&version), "its version, {version}, is unknown");

    let mut paths: Vec<Box<[u8]>> = Vec::new();
    let mut total: usize = 0;
    for _ in 0..count {
        let path: Box<[u8]> = input.entry(version, format, paths.last().map_or(&[], AsRef::as_ref))?;
        total += path.len();
        ensure!(total <= SIZE_LIMIT, "its paths take more than {SIZE_LIMIT} bytes");
        paths.push(path);
    }
    Ok((paths, input.shared_index(format)?))
}

fn is_zero(id: &[u8]) -> bool {
    id.iter().all(|&byte| byte == 0)
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn entry(&mut self, version: u32, format: Format, previous: &[u8]) -> Result<Box<[u8]>> {
        let before: usize = self.0.len();
        self.take(STAT_SIZE + format.id_size())?;
        if u16::from_be_bytes(self.take(2)?.try_into()?) & EXTENDED_FLAG != 0 {
            self.take(2)?;
        }
        if version == 4 {
            let kept: usize = previous.len().checked_sub(self.varint()?).context("a path is malformed")?;
            return Ok([&previous[..kept], self.string()?].concat().into());
        }
        let path: &[u8] = self.string()?;
        let used: usize = before - self.0.len();
        self.take(used.next_multiple_of(ALIGNMENT) - used)?;
        Ok(path.into())
    }

    /// Goes through the extensions. One whose name is in lower case changes the meaning of the entries.
    fn shared_index(&mut self, format: Format) -> Result<Option<&'a [u8]>> {
        let mut shared: Option<&[u8]> = None;
        while !self.0.is_empty() {
            let (name, size): (&[u8], u32) = (self.take(4)?, self.number()?);
            let data: &[u8] = self.take(size as usize)?;
            match name {
                b"link" => shared = Some(Input(data).take(format.id_size())?).filter(|id| !is_zero(id)),
                b"sdir" | [b'A'..=b'Z', ..] => {}
                _ => bail!("it needs an unknown extension"),
            }
        }
        Ok(shared)
    }

    fn take(&mut self, size: usize) -> Result<&'a [u8]> {
        self.0.split_off(..size).context("it is cut short")
    }

    fn number(&mut self) -> Result<u32> {
        Ok(u32::from_be_bytes(self.take(4)?.try_into()?))
    }

    fn string(&mut self) -> Result<&'a [u8]> {
        let length: usize = self.0.iter().position(|&byte| byte == 0).context("it is cut short")?;
        Ok(&self.take(length + 1)?[..length])
    }

    /// Seven bits a byte, most significant first, with one added at each continuation.
    fn varint(&mut self) -> Result<usize> {
        let mut value: usize = 0;
        loop {
            let byte: u8 = self.take(1)?[0];
            value |= usize::from(byte & 0x7f);
            if byte & 0x80 == 0 {
                return Ok(value);
            }
            ensure!(value < SIZE_LIMIT, "a path is malformed");
            value = (value + 1) << 7;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A version 4 index with no checksum, each of whose paths extends the one before.
    fn growing(suffixes: &[&[u8]], extensions: &[u8]) -> Vec<u8> {
        let mut bytes = [b"DIRC", &4u32.to_be_bytes()[..], &(suffixes.len() as u32).to_be_bytes()].concat();
        for suffix in suffixes {
            bytes.extend([&[0; STAT_SIZE + 20 + 2 + 1][..], suffix, &[0]].concat());
        }
        [&bytes, extensions, &[0; 20]].concat()
    }

    #[test]
    fn a_directory_is_not_confused_with_a_longer_name() {
        let index = Index(["out-old/a", "out.c", "outer/b"].map(|path| path.as_bytes().into()).into());
        assert!(index.lists_within(b"outer") && index.lists_within(b"") && index.lists(b"out.c"));
        assert!(!index.lists_within(b"out") && !index.lists(b"outer"));
    }

    #[test]
    fn paths_that_expand_without_end_are_refused() {
        let long = vec![b'a'; 1 << 20];
        let suffixes: Vec<&[u8]> = [&long[..]].into_iter().chain([&b"b"[..]; 300]).collect();
        assert!(parse(&growing(&suffixes, b""), Format::Sha1).unwrap_err().to_string().contains("paths take more"));
    }

    #[test]
    fn a_bottomless_tree_extension_is_skipped() {
        let tree = b"a\0-1 1\n".repeat(200_000);
        let bytes = growing(&[b"a", b"b"], &[b"TREE", &(tree.len() as u32).to_be_bytes()[..], &tree].concat());
        assert_eq!(parse(&bytes, Format::Sha1).unwrap().0, [b"a"[..].into(), b"ab"[..].into()]);
    }

    #[test]
    fn damage_never_panics() {
        let sound = growing(&[b"src/a", b"b", b"c"], b"link\0\0\0\x14aaaaaaaaaaaaaaaaaaaa");
        let mut random = fastrand::Rng::with_seed(5);
        let refused = (0..5000).filter(|_| {
            let mut bytes = sound.clone();
            for _ in 0..4 {
                bytes[random.usize(..sound.len() - 20)] = random.u8(..);
            }
            bytes.truncate(random.usize(..=sound.len() - 20));
            bytes.extend([0; 20]);
            parse(&bytes, Format::Sha1).is_err()
        });
        assert!(refused.count() > 0);
    }
}
