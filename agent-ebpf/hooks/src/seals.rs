//! The bytes that were judged are the bytes that run.
//!
//! A *seal* is a number that a file keeps until anybody opens it for writing or truncates it. A loader seals the file
//! and then looks for a writer; a writer takes write access and then breaks the seal. So one of them sees the other.

use aya_ebpf::macros::btf_map;
use syshold_abi::Identity;

use crate::{
    kernel::{self, Cache, Counter, File, Inode, Table, errno::UNHEARD},
    marks::Scoped,
    sandbox::{Outcome, Sandbox},
    shares::Share,
};

#[btf_map]
static SEALS: Cache<Identity, u64, { 1 << 16 }> = Cache::new();
#[btf_map]
static LOADS: Cache<Scoped, Load, { 1 << 15 }> = Cache::new();
/// By the address of a `struct file`.
#[btf_map]
static OPEN_SCRIPTS: Table<u64, OpenScript, { Share::OpenScripts.capacity() }> = Table::new();
/// The size of that table. Every close on the host passes here, and most hosts have nothing to look for.
static OPEN_COUNT: Counter = Counter::new();

/// The last verdict on loading a file.
#[repr(C)]
pub struct Load {
    pub seal: u64,
    /// Of the hold that judged it; zero if it is not code.
    pub serial: u64,
    pub repeat: u64,
    readers: Counter,
}

#[repr(C)]
struct OpenScript {
    script: Scoped,
    seal: u64,
    account: u64,
}

/// Zero if the file has a writer.
#[inline(always)]
pub fn seal(inode: Inode, file: &Identity) -> u64 {
    if SEALS.get(file).is_none() {
        SEALS.insert_new(file, &kernel::unique());
    }
    let seal: u64 = SEALS.get(file).map_or(0, |seal| *seal);
    kernel::fence();
    if inode.has_writer() { 0 } else { seal }
}

#[inline(always)]
pub fn break_seal(file: &Identity) {
    if SEALS.get(file).is_some() {
        SEALS.remove(file);
    }
}

/// Whether this is a judged script that has been written to since it was opened.
#[inline(always)]
pub fn is_stale(file: File) -> bool {
    // By the identity that it has now, which is the one that a writer would have found.
    let current = || SEALS.get(&file.inode()?.identity(false)?).map(|seal| *seal);
    open_script(file).is_some_and(|open| current() != Some(open.seal))
}

#[inline(always)]
pub fn closed(file: File) {
    let Some(open) = open_script(file) else { return };
    if let Some(load) = LOADS.get(&open.script).filter(|load| load.seal == open.seal) {
        load.readers.add(-1);
    }
    Share::OpenScripts.release(open.account as u32);
    OPEN_SCRIPTS.remove(&file.0.address());
    OPEN_COUNT.add(-1);
}

#[inline(always)]
fn open_script(file: File) -> Option<&'static mut OpenScript> {
    if OPEN_COUNT.get() == 0 { None } else { OPEN_SCRIPTS.get(&file.0.address()) }
}

impl Sandbox {
    #[inline(always)]
    pub fn last_load(&self, file: &Identity) -> Option<&'static mut Load> {
        LOADS.get(&Scoped { sandbox: self.id, file: *file })
    }

    #[inline(always)]
    pub fn remember_load(&self, file: &Identity, seal: u64, serial: u64, repeat: bool) {
        match self.last_load(file).filter(|load| load.seal == seal) {
            Some(load) => (load.serial, load.repeat) = (serial, repeat.into()),
            None => {
                let load: Load = Load { seal, serial, repeat: repeat.into(), readers: Counter::new() };
                LOADS.insert(&Scoped { sandbox: self.id, file: *file }, &load);
            }
        }
    }

    /// From now until it is closed, this open file gives the sealed bytes or none.
    #[inline(always)]
    pub fn guard_script(&self, open: File, file: &Identity, seal: u64) -> Outcome {
        let script: OpenScript =
            OpenScript { script: Scoped { sandbox: self.id, file: *file }, seal, account: self.state.account.into() };
        let insert = || OPEN_SCRIPTS.insert(&open.0.address(), &script);
        Share::OpenScripts.admit(self.state.account, insert).then_some(()).ok_or(UNHEARD)?;
        OPEN_COUNT.add(1);
        if let Some(load) = LOADS.get(&script.script).filter(|load| load.seal == seal) {
            load.readers.add(1);
        }
        Ok(())
    }

    /// Whether one of this sandbox's interpreters has the file open.
    #[inline(always)]
    pub fn is_running(&self, file: &Identity) -> bool {
        OPEN_COUNT.get() != 0 && self.last_load(file).is_some_and(|load| load.readers.get().cast_signed() > 0)
    }
}
