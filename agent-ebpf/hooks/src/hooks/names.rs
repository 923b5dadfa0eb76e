//! Creating, deleting, renaming and linking. These hooks run before anything has changed, so a restart is harmless.

use aya_ebpf::{macros::lsm, programs::LsmContext};
use syshold_abi::{
    Class, Identity, Kind, Marks, Place, RawVerdict, Text, Traits,
    routine::{self, NewName},
};

use super::{creates_in_proc, entry, pointer, staging};
use crate::{
    kernel::{Dentry, Inode, Path, errno::EPERM},
    marks::{self, identify},
    moves,
    sandbox::{Creation, Outcome, Sandbox, hook},
    seals,
};

const RENAME_EXCHANGE: u32 = 2;
const RENAME_WHITEOUT: u32 = 4;

#[lsm(hook = "path_mknod")]
fn path_mknod(context: LsmContext) -> i32 {
    let inside = |sandbox: &mut Sandbox| match creates_in_proc(&context) {
        true => Ok(()),
        false => create(sandbox, &entry(&context, 0), Traits::empty()),
    };
    hook(inside, || ())
}

#[lsm(hook = "path_mkdir")]
fn path_mkdir(context: LsmContext) -> i32 {
    hook(|sandbox| create(sandbox, &entry(&context, 0), Traits::DIRECTORY), || ())
}

#[lsm(hook = "path_symlink")]
fn path_symlink(context: LsmContext) -> i32 {
    hook(|sandbox| create(sandbox, &entry(&context, 0), Traits::SYMLINK), || ())
}

#[inline(always)]
fn new_name(sandbox: &Sandbox, place: Place, name: Dentry) -> NewName<impl FnOnce() -> bool> {
    NewName { place, is_watched: move || is_watched(sandbox, name) }
}

/// In a frame of its own, since Linux 6.1 finds the stack of `path_rename` too deep otherwise.
#[inline(never)]
fn is_watched(sandbox: &Sandbox, name: Dentry) -> bool {
    sandbox.classify(name.name()).contains(Class::CREATE)
}

#[inline(always)]
fn create(sandbox: &mut Sandbox, entry: &Path, shape: Traits) -> Outcome {
    let directory: Identity = identify(entry.dentry.directory())?;
    let (mut marks, mut place): (Marks, Place) = (Marks::all(), sandbox.place(&directory));
    let mut is_staged = false;
    if !routine::create(new_name(sandbox, place, entry.dentry)) {
        let answer: RawVerdict = (sandbox.hold(Kind::CREATE, |slot| {
            (slot.report.traits, slot.report.destination) = (shape, directory);
            slot.path(Text::Entry, entry);
        })?)
        .answer;
        sandbox.set_place(&directory, answer.entry_place);
        (marks, place, is_staged) = (answer.created, answer.created_place, staging::is_ordered(&answer)?);
    }
    sandbox.thread()?.creation =
        Creation { dentry: entry.dentry.0.address(), marks, place, is_staged: is_staged.into() };
    Ok(())
}

/// A name gets its inode. Regular files become own in `file_open`, which can tell a new file from one that was found.
#[lsm(hook = "d_instantiate")]
fn d_instantiate(context: LsmContext) -> i32 {
    let adopt = |sandbox: &mut Sandbox| {
        let inode: Inode = Inode(pointer(&context, 1));
        if inode.is_terminal() {
            sandbox.adopt(&identify(Some(inode))?, Marks::empty());
        } else if !inode.is_regular()
            && let Some(creation) = sandbox.thread()?.creation.take(Dentry(pointer(&context, 0)))
        {
            let file: Identity = identify(Some(inode))?;
            moves::watch(sandbox.state.row.into(), inode.number());
            sandbox.adopt(&file, creation.marks);
            sandbox.set_place(&file, if inode.is_directory() { creation.place } else { Place::empty() });
        }
        Ok(())
    };
    hook(adopt, || ());
    0
}

/// Frees the room that a deleted file had in the maps.
#[lsm(hook = "inode_free_security")]
fn inode_free_security(context: LsmContext) -> i32 {
    staging::end(Inode(pointer(&context, 0)));
    if let Some(file) = Inode(pointer(&context, 0)).retire() {
        marks::touched_by(0, &file);
        seals::break_seal(&file);
    }
    0
}

#[lsm(hook = "path_unlink")]
fn path_unlink(context: LsmContext) -> i32 {
    hook(|sandbox| delete(sandbox, &entry(&context, 0)), || ())
}

#[lsm(hook = "path_rmdir")]
fn path_rmdir(context: LsmContext) -> i32 {
    hook(|sandbox| delete(sandbox, &entry(&context, 0)), || ())
}

#[inline(always)]
fn delete(sandbox: &mut Sandbox, entry: &Path) -> Outcome {
    let file: Identity = identify(entry.dentry.inode())?;
    if routine::delete(&sandbox.file(entry.dentry, &file)) {
        return Ok(());
    }
    let directory: Identity = identify(entry.dentry.directory())?;
    let answer: RawVerdict = (sandbox.hold(Kind::DELETE, |slot| {
        (slot.report.file, slot.report.directory) = (file, directory);
        slot.path(Text::Path, entry);
    })?)
    .answer;
    sandbox.add_marks(&file, answer.marks);
    sandbox.set_place(&directory, answer.source_place);
    Ok(())
}

/// A file gets another name outside the sandbox that has marks on it.
#[inline(never)]
fn named_outside(dentry: Dentry) {
    if let Some(file) = dentry.inode().and_then(|inode| inode.identity(false)) {
        marks::touched_by(0, &file);
    }
}

#[lsm(hook = "path_rename")]
fn path_rename(context: LsmContext) -> i32 {
    let outside = || {
        let (source, target): (Dentry, Dentry) = (Dentry(pointer(&context, 1)), Dentry(pointer(&context, 3)));
        // The target moves too, in an exchange.
        named_outside(source);
        named_outside(target);
        moves::note(source);
        moves::note(target);
    };
    hook(|sandbox| rename(sandbox, &entry(&context, 0), &entry(&context, 2), context.arg(4)), outside)
}

#[inline(always)]
fn rename(sandbox: &mut Sandbox, source: &Path, target: &Path, flags: u32) -> Outcome {
    let exchange: bool = flags & RENAME_EXCHANGE != 0;
    if flags & RENAME_WHITEOUT != 0 {
        return Err(EPERM);
    }
    let (file, directory): (Identity, Identity) =
        (identify(source.dentry.inode())?, identify(source.dentry.directory())?);
    let destination: Identity = identify(target.dentry.directory())?;
    let has_victim: bool = target.dentry.inode().is_some();
    let victim: Identity = if has_victim { identify(target.dentry.inode())? } else { Identity::default() };

    if routine::rename(
        &sandbox.file(source.dentry, &file).within(&directory),
        new_name(sandbox, sandbox.place(&destination), target.dentry),
        has_victim.then_some(&sandbox.file(target.dentry, &victim).within(&destination)),
        exchange,
    ) {
        return Ok(());
    }

    let answer: RawVerdict = (sandbox.hold(Kind::RENAME, |slot| {
        slot.report.traits.set(Traits::EXCHANGE, exchange);
        slot.report.traits.set(Traits::VICTIM, has_victim);
        (slot.report.file, slot.report.directory) = (file, directory);
        (slot.report.destination, slot.report.victim) = (destination, victim);
        slot.path(Text::Path, source);
        slot.path(Text::Entry, target);
    })?)
    .answer;
    moves::note(source.dentry);
    if exchange {
        moves::note(target.dentry);
        marks::touched_by(sandbox.id, &victim);
        sandbox.set_marks(&victim, Marks::empty());
    }
    marks::touched_by(sandbox.id, &file);
    sandbox.set_marks(&file, answer.marks);
    sandbox.set_place(&directory, answer.source_place);
    sandbox.set_place(&destination, answer.entry_place);
    Ok(())
}

#[lsm(hook = "path_link")]
fn path_link(context: LsmContext) -> i32 {
    // The kernel has already checked that both names are on one mount.
    let source = || Path::within(pointer(&context, 1), pointer(&context, 0));
    hook(|sandbox| link(sandbox, &source(), &entry(&context, 1)), || named_outside(Dentry(pointer(&context, 0))))
}

#[inline(always)]
fn link(sandbox: &mut Sandbox, source: &Path, target: &Path) -> Outcome {
    let inode: Inode = source.dentry.inode().ok_or(EPERM)?;
    let (file, destination): (Identity, Identity) = (identify(Some(inode))?, identify(target.dentry.directory())?);
    let name = new_name(sandbox, sandbox.place(&destination), target.dentry);
    if routine::link(&sandbox.file(source.dentry, &file), name) {
        return Ok(());
    }
    let answer: RawVerdict = (sandbox.hold(Kind::LINK, |slot| {
        (slot.report.file, slot.report.destination) = (file, destination);
        slot.path(Text::Path, source);
        slot.path(Text::Entry, target);
    })?)
    .answer;
    marks::touched_by(sandbox.id, &file);
    sandbox.set_marks(&file, answer.marks);
    sandbox.set_place(&destination, answer.entry_place);
    Ok(())
}
