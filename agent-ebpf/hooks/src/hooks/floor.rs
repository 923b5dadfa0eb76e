//! The floor's inner ring. The supervisor gives [`Rights`] to the tops of what is granted, and a call that finds none on
//! the way up from its file is held.
//!
//! Landlock runs before the eBPF LSM, so no LSM hook sees what it refuses. The programs named `before_*` attach to the
//! `security_*` functions themselves. They only serve to name refusals, so the kernel may skip them.

use aya_ebpf::{
    macros::{btf_map, lsm},
    programs::LsmContext,
};
use syshold_abi::{Identity, Kind, Rights, Text, Traits};

use super::{creates_in_proc, entry, pointer};
use crate::{
    kernel::{CALLS, Cache, Dentry, File, Path, Task, errno::EPERM, fresh},
    marks::{Scoped, identify},
    moves,
    sandbox::{Outcome, Sandbox, hook},
};

/// How far up a call looks. For a deeper file, the supervisor gives rights to a directory nearer to it.
const DEPTH: u32 = 24;

#[btf_map]
static RIGHTS: Cache<Scoped, Rights, { 1 << 15 }> = Cache::new();

/// Rights that a thread has been found to have. Most opens are in the directory of the one before.
#[repr(C)]
pub struct CachedRights {
    file: Identity,
    /// They hold while this stays: the count of moves for a directory, and the image for a file that was let through.
    condition: u64,
    rights: Rights,
}

impl CachedRights {
    #[inline(always)]
    fn covers(&self, file: &Identity, condition: u64, needed: Rights) -> bool {
        self.file == *file && self.condition == condition && self.rights.contains(needed)
    }
}

#[inline(always)]
pub fn grant(sandbox: u64, file: &Identity, rights: Rights) {
    let key = Scoped { sandbox, file: *file };
    RIGHTS.insert(&key, &(rights | RIGHTS.get(&key).map_or(Rights::empty(), |known| *known)));
}

#[inline(never)]
fn rights_of(sandbox: u64, dentry: Dentry) -> Rights {
    let Some(file) = dentry.inode().and_then(|inode| inode.identity(false)) else { return Rights::empty() };
    RIGHTS.get(&Scoped { sandbox, file }).map_or(Rights::empty(), |rights| *rights)
}

/// The rights of a directory and of those above it, as far up as it takes to find what is needed.
#[inline(never)]
fn inherited(sandbox: &Sandbox, mut directory: Dentry, needed: Rights) -> Rights {
    let (Ok(thread), Ok(file)) = (sandbox.thread(), identify(directory.inode())) else { return Rights::empty() };
    let moves = moves::all();
    if thread.directory.covers(&file, moves, needed) {
        return needed;
    }
    thread.directory = CachedRights { file, condition: moves, rights: Rights::empty() };
    for _ in 0..DEPTH {
        // Gathered in the map, where the verifier does not follow each value.
        thread.directory.rights |= rights_of(sandbox.id, directory);
        let Some(parent) = directory.parent().filter(|_| !fresh(&thread.directory.rights).contains(needed)) else {
            break;
        };
        directory = parent;
    }
    fresh(&thread.directory.rights)
}

#[inline(always)]
pub fn open(sandbox: &mut Sandbox, file: File) -> Outcome {
    let inode = file.inode().ok_or(EPERM)?;
    // A new file has been judged by its name. A pipe, a memfd or a deleted file lies nowhere.
    if file.was_created() || file.is_temporary() || inode.is_internal() || inode.links() == 0 {
        return Ok(());
    }
    let mut needed = Rights::empty();
    needed.set(Rights::READ, file.reads());
    needed.set(Rights::LINKED, inode.links() > 1 && !inode.is_directory());
    if file.writes() {
        needed |= if inode.is_regular() && !inode.is_synthetic() { Rights::CHANGE } else { Rights::WRITE };
    }
    require(sandbox, &file.path(), needed, if file.is_program() { Traits::PROGRAM } else { Traits::empty() })
}

#[inline(always)]
fn require(sandbox: &mut Sandbox, path: &Path, needed: Rights, traits: Traits) -> Outcome {
    let inode = path.dentry.inode().ok_or(EPERM)?;
    let directory = if inode.is_directory() { Some(path.dentry) } else { path.dentry.parent() };
    let missing = needed - directory.map_or(Rights::empty(), |directory| inherited(sandbox, directory, needed));
    if missing.is_empty() || rights_of(sandbox.id, path.dentry).contains(missing) {
        return Ok(());
    }
    let (file, thread) = (identify(Some(inode))?, sandbox.thread()?);
    // One open passes two of these checks, and may go on to another hold.
    if !thread.outside.covers(&file, thread.heritage.image, needed) {
        hold(sandbox, path, &file, needed, traits)?;
        thread.outside = CachedRights { file, condition: thread.heritage.image, rights: needed };
    }
    Ok(())
}

#[inline(always)]
fn hold(sandbox: &mut Sandbox, path: &Path, file: &Identity, needed: Rights, traits: Traits) -> Outcome {
    let held = sandbox.hold(Kind::OUTSIDE, |slot| {
        (slot.report.file, slot.report.number, slot.report.traits) = (*file, needed.bits().into(), traits);
        slot.path(Text::Path, path);
    });
    held.map(drop)
}

/// For the name that the arguments at `index` and after it give.
#[inline(always)]
fn name(sandbox: &mut Sandbox, context: &LsmContext, index: usize, traits: Traits) -> Outcome {
    let entry = entry(context, index);
    let directory = entry.dentry.parent().ok_or(EPERM)?;
    if inherited(sandbox, directory, Rights::CHANGE).contains(Rights::CHANGE) {
        return Ok(());
    }
    hold(sandbox, &entry, &identify(directory.inode())?, Rights::CHANGE, traits)
}

#[inline(always)]
fn before(check: impl FnOnce(&mut Sandbox) -> Outcome) -> i32 {
    hook(|sandbox| if Task::current().is_borrowed() { Ok(()) } else { check(sandbox) }, || ())
}

#[lsm(hook = "file_open")]
fn before_file_open(context: LsmContext) -> i32 {
    let file = File(pointer(&context, 0));
    before(|sandbox| open(sandbox, file))
}

#[lsm(hook = "path_truncate")]
fn before_path_truncate(context: LsmContext) -> i32 {
    before(|sandbox| match Task::current().call().is(&CALLS.truncate) {
        true => require(sandbox, &Path::new(pointer(&context, 0)), Rights::CHANGE, Traits::empty()),
        false => Ok(()),
    })
}

#[lsm(hook = "path_mknod")]
fn before_path_mknod(context: LsmContext) -> i32 {
    before(|sandbox| if creates_in_proc(&context) { Ok(()) } else { name(sandbox, &context, 0, Traits::ADDS_NAME) })
}

#[lsm(hook = "path_mkdir")]
fn before_path_mkdir(context: LsmContext) -> i32 {
    before(|sandbox| name(sandbox, &context, 0, Traits::ADDS_NAME | Traits::DIRECTORY))
}

#[lsm(hook = "path_symlink")]
fn before_path_symlink(context: LsmContext) -> i32 {
    before(|sandbox| name(sandbox, &context, 0, Traits::ADDS_NAME))
}

#[lsm(hook = "path_link")]
fn before_path_link(context: LsmContext) -> i32 {
    before(|sandbox| name(sandbox, &context, 1, Traits::ADDS_NAME))
}

#[lsm(hook = "path_unlink")]
fn before_path_unlink(context: LsmContext) -> i32 {
    before(|sandbox| name(sandbox, &context, 0, Traits::REMOVES_NAME))
}

#[lsm(hook = "path_rmdir")]
fn before_path_rmdir(context: LsmContext) -> i32 {
    before(|sandbox| name(sandbox, &context, 0, Traits::REMOVES_NAME | Traits::DIRECTORY))
}

#[lsm(hook = "path_rename")]
fn before_path_rename(context: LsmContext) -> i32 {
    before(|sandbox| {
        name(sandbox, &context, 0, Traits::REMOVES_NAME)
            .and_then(|()| name(sandbox, &context, 2, Traits::ADDS_NAME | Traits::VICTIM))
    })
}
