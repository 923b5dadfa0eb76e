//! What is routine for a file or in a directory. An entry only ever allows, so losing one costs a question.

use aya_ebpf::macros::btf_map;
use syshold_abi::{Identity, Marks, Place, routine};

use crate::{
    kernel::{self, Cache, Dentry, Inode, errno::EPERM},
    sandbox::Sandbox,
};

#[btf_map]
static FILES: Cache<Identity, Record, { 1 << 18 }> = Cache::new();
#[btf_map]
static PLACES: Cache<Scoped, Placed, { 1 << 15 }> = Cache::new();

/// Counts the directories that have moved on this host, since a move changes the path of everything below.
static MOVES: kernel::Counter = kernel::Counter::new();

#[repr(C)]
struct Record {
    sandbox: u64,
    /// Whom the marks are for, unless the file is the sandbox's own.
    image: u64,
    epoch: u64,
    marks: u32,
    own: u32,
}

/// A file, as one sandbox sees it.
#[repr(C)]
pub struct Scoped {
    pub sandbox: u64,
    pub file: Identity,
}

#[repr(C)]
struct Placed {
    epoch: u64,
    place: u64,
}

#[inline(always)]
pub fn identify(inode: Option<Inode>) -> Result<Identity, i32> {
    inode.and_then(|inode| inode.identity(true)).ok_or(EPERM)
}

#[inline(always)]
pub fn directory_moves() {
    MOVES.add(1);
}

/// Somebody changes a file. Unless that is the sandbox which has marks on it, they go, and so does its being own.
#[inline(always)]
pub fn touched_by(sandbox: u64, file: &Identity) {
    if FILES.get(file).is_some_and(|record| record.sandbox != sandbox) {
        FILES.remove(file);
    }
}

#[inline(always)]
pub fn is_own(sandbox: u64, file: &Identity) -> bool {
    FILES.get(file).is_some_and(|record| record.sandbox == sandbox && record.own != 0)
}

impl Sandbox {
    #[inline(always)]
    fn epoch(&self) -> u64 {
        MOVES.get() + self.state.epoch
    }

    #[inline(always)]
    fn record(&self, file: &Identity) -> Option<&'static mut Record> {
        FILES.get(file).filter(|record| record.sandbox == self.id)
    }

    #[inline(always)]
    fn marks_in(&self, record: &Record) -> Marks {
        let is_ours = || record.own != 0 || self.thread().is_ok_and(|thread| thread.heritage.image == record.image);
        if record.epoch == self.epoch() && is_ours() {
            Marks::from_bits_retain(record.marks as u8)
        } else {
            Marks::empty()
        }
    }

    #[inline(never)]
    pub fn marks(&self, file: &Identity) -> Marks {
        self.record(file).map_or(Marks::empty(), |record| self.marks_in(record))
    }

    /// Whether any image of the sandbox was let to write to the file.
    #[inline(always)]
    pub fn has_written(&self, file: &Identity) -> bool {
        self.record(file).is_some_and(|record| record.marks as u8 & Marks::WRITE.bits() != 0)
    }

    #[inline(always)]
    pub fn adopt(&self, file: &Identity, marks: Marks) {
        let record: Record =
            Record { sandbox: self.id, image: 0, epoch: self.epoch(), marks: marks.bits().into(), own: 1 };
        FILES.insert(file, &record);
    }

    #[inline(always)]
    pub fn add_marks(&self, file: &Identity, marks: Marks) {
        if !marks.is_empty() {
            self.set_marks(file, marks | self.marks(file));
        }
    }

    #[inline(never)]
    pub fn set_marks(&self, file: &Identity, marks: Marks) {
        let Ok(thread) = self.thread() else { return FILES.remove(file) };
        let own: u32 = match FILES.get(file) {
            // Reading another sandbox's file must not take it away from that one.
            Some(record) if record.sandbox != self.id && record.own != 0 => return,
            Some(record) => record.own,
            None => 0,
        };
        let (image, marks): (u64, u32) = (thread.heritage.image, marks.bits().into());
        FILES.insert(file, &Record { sandbox: self.id, image, epoch: self.epoch(), marks, own });
    }

    #[inline(never)]
    pub fn place(&self, directory: &Identity) -> Place {
        let placed =
            PLACES.get(&Scoped { sandbox: self.id, file: *directory }).filter(|placed| placed.epoch == self.epoch());
        placed.map_or(Place::empty(), |placed| Place::from_bits_retain(placed.place as u8))
    }

    #[inline(never)]
    pub fn set_place(&self, directory: &Identity, place: Place) {
        if !place.is_empty() {
            let placed: Placed = Placed { epoch: self.epoch(), place: place.bits().into() };
            PLACES.insert(&Scoped { sandbox: self.id, file: *directory }, &placed);
        }
    }

    #[inline(always)]
    pub fn file<'a>(&'a self, dentry: Dentry, identity: &'a Identity) -> Found<'a> {
        Found { sandbox: self, dentry, identity, directory: None }
    }
}

/// A file that a call names. Each fact is looked up when it is asked for.
pub struct Found<'a> {
    sandbox: &'a Sandbox,
    dentry: Dentry,
    identity: &'a Identity,
    directory: Option<&'a Identity>,
}

impl<'a> Found<'a> {
    /// For a hook that has already identified the directory.
    #[inline(always)]
    pub fn within(self, directory: &'a Identity) -> Self {
        Self { directory: Some(directory), ..self }
    }
}

impl routine::File for Found<'_> {
    #[inline(always)]
    fn marks(&self) -> Marks {
        self.sandbox.marks(self.identity)
    }

    #[inline(always)]
    fn is_own(&self) -> bool {
        is_own(self.sandbox.id, self.identity)
    }

    #[inline(always)]
    fn is_directory(&self) -> bool {
        self.dentry.inode().is_some_and(Inode::is_directory)
    }

    #[inline(always)]
    fn links(&self) -> u64 {
        self.dentry.inode().map_or(u64::MAX, |inode| inode.links().into())
    }

    #[inline(always)]
    fn place(&self) -> Place {
        match self.directory {
            Some(directory) => self.sandbox.place(directory),
            None => identify(self.dentry.directory()).map_or(Place::empty(), |it| self.sandbox.place(&it)),
        }
    }
}
