//! What is routine for a file or in a directory. An entry only ever allows, so losing one costs a question.

use aya_ebpf::macros::btf_map;
use syshold_abi::{Identity, Marks, Place, routine, steps};

use crate::{
    kernel::{Cache, Dentry, Inode, Task, errno::EPERM},
    moves,
    sandbox::Sandbox,
};

#[btf_map]
static FILES: Cache<Identity, Record, { 1 << 18 }> = Cache::new();
#[btf_map]
static PLACES: Cache<Scoped, Placed, { 1 << 15 }> = Cache::new();

#[repr(C)]
struct Record {
    sandbox: u64,
    /// Whom the marks are for, unless the file is the sandbox's own.
    image: u64,
    epoch: u64,
    step: u32,
    marks: u16,
    own: u8,
    /// The sandbox has opened it for writing. Anybody else's write removes the record.
    written: u8,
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
    step: u32,
    place: u32,
}

#[inline(always)]
pub fn identify(inode: Option<Inode>) -> Result<Identity, i32> {
    inode.and_then(|inode| inode.identity(true)).ok_or(EPERM)
}

/// Somebody changes a file. Unless that is the sandbox which has marks on it, they go, and so does its being own.
#[inline(always)]
pub fn touched_by(sandbox: u64, file: &Identity) {
    if FILES.get(file).is_some_and(|record| record.sandbox != sandbox) {
        FILES.remove(file);
    }
}

/// The same for a write to an open file. It is hot, so it asks who is writing only if the file has marks.
#[inline(always)]
pub fn written_through(file: &Identity) {
    if FILES.get(file).is_some_and(|record| record.sandbox != Task::sandbox().unwrap_or(0)) {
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
        moves::concerning(self.state.row) + self.state.epoch
    }

    #[inline(always)]
    fn record(&self, file: &Identity) -> Option<&'static mut Record> {
        FILES.get(file).filter(|record| record.sandbox == self.id)
    }

    #[inline(always)]
    fn marks_in(&self, record: &Record) -> Marks {
        let is_ours = || record.own != 0 || self.thread().is_ok_and(|thread| thread.heritage.image == record.image);
        let marks = Marks::from_bits_retain(record.marks as u8);
        if record.epoch != self.epoch() || !is_ours() {
            Marks::empty()
        } else if record.step == self.step() {
            marks
        } else {
            steps::lasting_marks(marks)
        }
    }

    #[inline(never)]
    pub fn marks(&self, file: &Identity) -> Marks {
        self.record(file).map_or(Marks::empty(), |record| self.marks_in(record))
    }

    /// Whether any image of the sandbox was let to write to the file, and nobody else has since.
    #[inline(always)]
    pub fn has_written(&self, file: &Identity) -> bool {
        self.record(file).is_some_and(|record| record.written != 0)
    }

    #[inline(never)]
    pub fn note_write(&self, file: &Identity) {
        match self.record(file) {
            Some(record) => record.written = 1,
            None => {
                FILES.insert(
                    file,
                    &Record { sandbox: self.id, image: 0, epoch: 0, step: 0, marks: 0, own: 0, written: 1 },
                );
            }
        }
    }

    #[inline(always)]
    pub fn adopt(&self, file: &Identity, marks: Marks) {
        let (epoch, step, marks) = (self.epoch(), self.step(), marks.bits().into());
        FILES.insert(file, &Record { sandbox: self.id, image: 0, epoch, step, marks, own: 1, written: 1 });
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
        let (own, written) = match FILES.get(file) {
            Some(record) if record.sandbox == self.id => (record.own, record.written),
            // Reading another sandbox's file must not take it away from that one.
            Some(record) if record.written != 0 => return,
            _ => (0, 0),
        };
        let (image, marks) = (thread.heritage.image, marks.bits().into());
        FILES.insert(
            file,
            &Record { sandbox: self.id, image, epoch: self.epoch(), step: self.step(), marks, own, written },
        );
    }

    #[inline(never)]
    pub fn place(&self, directory: &Identity) -> Place {
        let placed =
            PLACES.get(&Scoped { sandbox: self.id, file: *directory }).filter(|placed| placed.epoch == self.epoch());
        let Some(placed) = placed else { return Place::empty() };
        let place = Place::from_bits_retain(placed.place as u8);
        if placed.step == self.step() { place } else { steps::lasting_place(place) }
    }

    #[inline(never)]
    pub fn set_place(&self, directory: &Identity, place: Place) {
        if !place.is_empty() {
            let placed: Placed = Placed { epoch: self.epoch(), step: self.step(), place: place.bits().into() };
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
