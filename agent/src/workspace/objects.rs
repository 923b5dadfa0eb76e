//! Whether git's object store holds some content. Only names are looked up; no object is ever inflated.

use std::{
    cmp::Ordering,
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
    sync::Mutex,
};

use nix::fcntl;
use sha2::Digest;

use super::untrusted;
use crate::{call::Object, sync::lock};

/// The call waits while its file is hashed, so a larger file counts as having no copy.
const HASH_LIMIT: u64 = 256 * 1024 * 1024;
/// A file up to this size is also looked up with its line ends as git would store them.
const TEXT_LIMIT: u64 = 4 * 1024 * 1024;
const ALTERNATES_SIZE_LIMIT: u64 = 64 * 1024;
const ALTERNATES_LIMIT: usize = 8;
/// Entries of a `pack` directory that are looked at. Git itself repacks at fifty packs.
const PACK_FILES_LIMIT: usize = 2048;
const LFS_STORE: &str = "lfs/objects";
const PACK_INDEX_MAGIC: &[u8; 8] = b"\xfftOc\0\0\0\x02";
const FANOUT_START: u64 = PACK_INDEX_MAGIC.len() as u64;
/// Reading so many names costs little more than reading one.
const NAMES_AT_ONCE: u64 = 256;
const NAMES_START: u64 = FANOUT_START + 256 * 4;

/// The hash function of a repository.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Sha1,
    Sha256,
}

impl Format {
    pub fn of(git_dir: &Path) -> Self {
        let config = super::Config::read(&git_dir.join("config")).unwrap_or_default();
        if config.values("extensions.objectformat").any(|name| name == "sha256") { Self::Sha256 } else { Self::Sha1 }
    }

    pub fn id_size(self) -> usize {
        match self {
            Self::Sha1 => sha1::Sha1::output_size(),
            Self::Sha256 => sha2::Sha256::output_size(),
        }
    }

    pub fn digest(self, header: &[u8], content: impl Read) -> io::Result<Vec<u8>> {
        match self {
            Self::Sha1 => digest::<sha1::Sha1>(header.chain(content)),
            Self::Sha256 => digest::<sha2::Sha256>(header.chain(content)),
        }
    }

    fn blob_id(self, size: u64, content: impl Read) -> io::Result<Vec<u8>> {
        self.digest(format!("blob {size}\0").as_bytes(), content.take(size))
    }
}

fn digest<D: Digest>(mut input: impl Read) -> io::Result<Vec<u8>> {
    let mut hasher: D = D::new();
    let mut buffer: [u8; 16 * 1024] = [0; _];
    loop {
        match input.read(&mut buffer)? {
            0 => return Ok(hasher.finalize().to_vec()),
            size => hasher.update(&buffer[..size]),
        }
    }
}

/// The ids under which git would store a file's content. None, for what it cannot store or we cannot read.
#[derive(Clone, Debug, Default)]
pub struct Blob {
    ids: Vec<Vec<u8>>,
    /// Its name in the store of Git LFS, if the repository has one.
    large: Option<String>,
}

impl Blob {
    pub fn of(file: &Object, format: Format, common_dir: &Path) -> io::Result<Self> {
        let ids: Vec<Vec<u8>> = Self::ids(file, format)?;
        let may_be_large: bool = file.metadata.is_file() && common_dir.join(LFS_STORE).is_dir();
        let large = may_be_large.then(|| Format::Sha256.digest(b"", file.read()?.take(HASH_LIMIT + 1)));
        Ok(Self { ids, large: large.transpose()?.map(hex::encode) })
    }

    fn ids(file: &Object, format: Format) -> io::Result<Vec<Vec<u8>>> {
        if file.metadata.is_symlink() {
            let target = fcntl::readlinkat(file.handle.as_ref(), "")?;
            return Ok(vec![format.blob_id(target.len() as u64, target.as_bytes())?]);
        }
        let content: File = file.read()?;
        let size: u64 = content.metadata()?.size();
        if size > HASH_LIMIT {
            return Err(io::ErrorKind::FileTooLarge.into());
        } else if size > TEXT_LIMIT {
            return Ok(vec![format.blob_id(size, content)?]);
        }
        let bytes = untrusted::read_all(content, TEXT_LIMIT)?;
        let mut ids: Vec<Vec<u8>> = vec![format.blob_id(bytes.len() as u64, bytes.as_slice())?];
        if bytes.contains(&b'\r') && !bytes.contains(&0) {
            let lines = bytes.split_inclusive(|&byte| byte == b'\n');
            let text: Vec<u8> = lines
                .flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |line| [line, b"\n"]))
                .flatten()
                .copied()
                .collect();
            ids.push(format.blob_id(text.len() as u64, text.as_slice())?);
        }
        Ok(ids)
    }

    pub(crate) fn has_id(&self, id: &str) -> bool {
        self.ids.iter().any(|own| hex::encode(own) == id)
    }

    /// Whether the repository, or one that it borrows objects from, has it.
    pub fn is_stored_in(&self, common_dir: &Path) -> bool {
        self.is_among(common_dir, &Packs::default())
    }

    pub(super) fn is_among(&self, common_dir: &Path, packs: &Packs) -> bool {
        let objects: PathBuf = common_dir.join("objects");
        let is_in = |store: &Path| self.ids.iter().any(|id| is_loose(store, id) || packs.have(store, id));
        let is_large = |id: &String| common_dir.join(format!("{LFS_STORE}/{}/{}/{id}", &id[..2], &id[2..4])).is_file();
        is_in(&objects)
            || self.large.as_ref().is_some_and(is_large)
            || alternates(&objects).iter().any(|store| is_in(store))
    }
}

fn alternates(objects: &Path) -> Vec<PathBuf> {
    let text: Vec<u8> = untrusted::read(&objects.join("info/alternates"), ALTERNATES_SIZE_LIMIT).unwrap_or_default();
    let paths = untrusted::lines(&text).filter(|line| !line.is_empty() && !line.starts_with(b"#"));
    paths.take(ALTERNATES_LIMIT).map(|line| objects.join(OsStr::from_bytes(line))).collect()
}

fn is_loose(objects: &Path, id: &[u8]) -> bool {
    let name: String = hex::encode(id);
    fs::metadata(objects.join(&name[..2]).join(&name[2..])).is_ok_and(|file| file.is_file() && file.len() > 0)
}

/// Most of a checkout is in one pack, so the index of the one that had the last object is tried first.
#[derive(Default)]
pub struct Packs(Mutex<PathBuf>);

impl Packs {
    fn have(&self, objects: &Path, id: &[u8]) -> bool {
        let has =
            |index: &PathBuf| pack_index_lists(index, id).unwrap_or(false) && index.with_extension("pack").is_file();
        let (directory, last) = (objects.join("pack"), lock(&self.0).clone());
        if last.parent() == Some(&directory) && has(&last) {
            return true;
        }
        let entries = fs::read_dir(directory).into_iter().flatten().take(PACK_FILES_LIMIT).flatten();
        let mut indexes = entries.map(|entry| entry.path()).filter(|path| path.extension() == Some("idx".as_ref()));
        indexes.find(has).map(|index| *lock(&self.0) = index).is_some()
    }
}

/// A binary search in place, so that the cost does not depend on the size of the pack.
pub fn pack_index_lists(path: &Path, id: &[u8]) -> io::Result<bool> {
    let index: File = untrusted::open(path)?;
    let mut head: [u8; NAMES_START as usize] = [0; _];
    index.read_exact_at(&mut head, 0)?;
    let Some(fanout) = head.strip_prefix(PACK_INDEX_MAGIC) else { return Ok(false) };
    // Entry n counts the names whose first byte is at most n.
    let count = |byte: u8| u64::from(u32::from_be_bytes(fanout.as_chunks().0[usize::from(byte)]));
    let (mut low, mut high): (u64, u64) = (id[0].checked_sub(1).map_or(0, count), count(id[0]));
    let read = |first: u64, count: u64| {
        let mut names = vec![0; count as usize * id.len()];
        index.read_exact_at(&mut names, NAMES_START + first * id.len() as u64).map(|()| names)
    };
    while high.saturating_sub(low) > NAMES_AT_ONCE {
        let middle: u64 = low.midpoint(high);
        match read(middle, 1)?.as_slice().cmp(id) {
            Ordering::Less => low = middle + 1,
            Ordering::Equal => return Ok(true),
            Ordering::Greater => high = middle,
        }
    }
    Ok(read(low, high.saturating_sub(low))?.chunks(id.len()).any(|name| name == id))
}
