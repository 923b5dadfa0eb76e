//! Changing a file that exists: its size, mode, owner, ACL, extended attributes or times.

use aya_ebpf::{macros::lsm, programs::LsmContext};
use syshold_abi::{Field, Identity, Kind, Marks, RawVerdict, Text, Traits, routine};

use super::{pointer, staging};
use crate::{
    kernel::{
        CALLS, Dentry, File, Inode, Path, Pointer, Task,
        errno::{EPERM, ETXTBSY},
    },
    marks::{self, identify},
    sandbox::{Outcome, Sandbox, hook},
    seals,
};

#[inline(always)]
pub fn change(sandbox: &mut Sandbox, path: &Path, kind: Kind, mark: Marks, traits: Traits) -> Outcome {
    let inode: Inode = path.dentry.inode().ok_or(EPERM)?;
    // What overlayfs does to its layers was judged on the overlay.
    if inode.is_synthetic() || Task::current().is_borrowed() {
        return Ok(());
    }
    let file: Identity = identify(Some(inode))?;
    if kind == Kind::WRITE && sandbox.is_running(&file) {
        return Err(ETXTBSY);
    }
    if !routine::change(&sandbox.file(path.dentry, &file), mark) {
        let directory: Identity = identify(path.dentry.directory())?;
        let answer: RawVerdict = (sandbox.hold(kind, |slot| {
            slot.report.traits = traits;
            slot.report.traits.set(Traits::UNMOUNTED, !path.is_mounted());
            (slot.report.file, slot.report.directory) = (file, directory);
            slot.path(Text::Path, path);
        })?)
        .answer;
        if staging::is_ordered(&answer)? {
            staging::begin(sandbox, inode)?;
        } else if kind == Kind::WRITE {
            staging::end(inode);
        }
        marks::touched_by(sandbox.id, &file);
        sandbox.add_marks(&file, answer.marks);
        sandbox.set_place(&directory, answer.source_place);
    }
    if kind == Kind::WRITE {
        written_by(sandbox.id, &file);
        sandbox.note_write(&file);
    }
    Ok(())
}

/// For a call that can destroy content through an open file. Undo has only the length of one that was opened to append.
#[inline(always)]
pub fn beyond_append(file: File) -> i32 {
    if !file.only_appends() || !file.inode().is_some_and(Inode::is_regular) {
        return 0;
    }
    hook(|sandbox| change(sandbox, &file.path(), Kind::WRITE, Marks::WRITE, Traits::BEYOND_APPEND), || ())
}

/// Before each write. A descriptor may be older than the sandbox's marks, so its open is not enough to go by.
#[inline(always)]
pub fn before_write(file: File) -> i32 {
    const FALLOC_FL_KEEP_SIZE: u32 = 1;
    let Some(inode) = file.inode().filter(|inode| inode.is_regular()) else { return 0 };
    if staging::is_staged(inode) {
        return staging::first_write(file);
    }
    if let Some(identity) = inode.identity(false) {
        marks::written_through(&identity);
    }
    if !file.only_appends() {
        return 0;
    }
    let call = Task::current().call();
    let frees = call.is(&CALLS.fallocate) && Task::current().second_argument() as u32 & !FALLOC_FL_KEEP_SIZE != 0;
    // The flags of an asynchronous write are in memory, and may include `RWF_NOAPPEND`.
    if frees || call.is(&CALLS.io_submit) { beyond_append(file) } else { 0 }
}

#[inline(always)]
pub fn written_by(sandbox: u64, file: &Identity) {
    marks::touched_by(sandbox, file);
    seals::break_seal(file);
}

#[inline(always)]
fn chmod(path: impl FnOnce() -> Path) -> i32 {
    hook(|sandbox| change(sandbox, &path(), Kind::CHMOD, Marks::CHMOD, Traits::empty()), || ())
}

#[lsm(hook = "path_truncate")]
fn path_truncate(context: LsmContext) -> i32 {
    // Linux 6.1 also comes here for `ftruncate` and `O_TRUNC`, which were judged at the open.
    let inside = |sandbox: &mut Sandbox| match Task::current().call().is(&CALLS.truncate) {
        true => change(sandbox, &Path::new(pointer(&context, 0)), Kind::WRITE, Marks::WRITE, Traits::empty()),
        false => Ok(()),
    };
    hook(inside, || ())
}

#[lsm(hook = "path_chmod")]
fn path_chmod(context: LsmContext) -> i32 {
    chmod(|| Path::new(pointer(&context, 0)))
}

#[lsm(hook = "path_chown")]
fn path_chown(context: LsmContext) -> i32 {
    chmod(|| Path::new(pointer(&context, 0)))
}

#[lsm(hook = "inode_setxattr")]
fn inode_setxattr(context: LsmContext) -> i32 {
    chmod(|| Path::unmounted(pointer(&context, 1)))
}

#[lsm(hook = "inode_removexattr")]
fn inode_removexattr(context: LsmContext) -> i32 {
    chmod(|| Path::unmounted(pointer(&context, 1)))
}

/// From Linux 6.2 on. Before that, an ACL is an extended attribute like any other.
#[lsm(hook = "inode_set_acl")]
fn inode_set_acl(context: LsmContext) -> i32 {
    chmod(|| Path::unmounted(pointer(&context, 1)))
}

#[lsm(hook = "inode_remove_acl")]
fn inode_remove_acl(context: LsmContext) -> i32 {
    chmod(|| Path::unmounted(pointer(&context, 1)))
}

#[lsm(hook = "inode_setattr")]
fn inode_setattr(context: LsmContext) -> i32 {
    set_attributes(pointer(&context, 0), pointer(&context, 1))
}

/// The same hook in kernels that pass a mount's id map first.
#[lsm(hook = "inode_setattr")]
fn inode_setattr_mapped(context: LsmContext) -> i32 {
    set_attributes(pointer(&context, 1), pointer(&context, 2))
}

#[inline(always)]
fn set_attributes(dentry: Pointer, attributes: Pointer) -> i32 {
    const ATTR_SIZE: u32 = 1 << 3;
    const ATTR_FILE: u32 = 1 << 13;
    const ATTR_TIMES_SET: u32 = 1 << 16;
    const ATTR_TOUCH: u32 = 1 << 17;
    let valid: u32 = attributes.load(Field::IattrValid);
    // Every truncation comes here, whoever makes it, and has write access by now.
    if valid & ATTR_SIZE != 0
        && let Some(file) = Dentry(dentry).inode().and_then(|inode| inode.identity(false))
    {
        written_by(Task::sandbox().unwrap_or(0), &file);
    }
    if valid & (ATTR_SIZE | ATTR_FILE) == ATTR_SIZE | ATTR_FILE && Task::current().call().is(&CALLS.ftruncate) {
        return match attributes.follow(Field::IattrFile).map(File) {
            Some(file) if file.inode().is_some_and(staging::is_staged) => staging::first_write(file),
            file => file.map_or(0, beyond_append),
        };
    }
    if valid & (ATTR_TIMES_SET | ATTR_TOUCH) == 0 {
        return 0;
    }
    hook(|sandbox| change(sandbox, &Path::unmounted(dentry), Kind::TOUCH, Marks::TOUCH, Traits::empty()), || ())
}
