//! Calls that make, remove or move a name.
//!
//! A call that is bound to fail is worth no question. Where the errno takes some working out, the kernel is left to
//! refuse it.

use std::{
    ffi::OsString,
    os::{fd::RawFd, unix::fs::MetadataExt},
    path::PathBuf,
};

use nix::{
    errno::Errno,
    fcntl::{self, AT_FDCWD, AtFlags, RenameFlags},
    sys::{
        stat::{self, Mode, SFlag},
        statfs::PROC_SUPER_MAGIC,
    },
    unistd::{self, UnlinkatFlags},
};

use syshold_abi::routine;

use super::{
    ledger::Ledger,
    node::{Found, Node, Spot},
    syscall::{DONE, Outcome, Stop, Syscall},
};
use crate::call::{Call, Entry, ImageId, Marks, Object, Permit, Place, Shape};

/// A directory's descriptor, and the address of a path that starts there.
pub type At = (RawFd, u64);

fn spot(syscall: &Syscall<'_>, (start, path): At) -> nix::Result<Spot> {
    syscall.route(start, path)?.spot()
}

/// Returns once a vacant name may be given to a new file, with that file's marks and place.
pub fn permit_create(syscall: &mut Syscall<'_>, spot: &Spot, shape: Shape) -> Result<(Marks, Place), Stop> {
    if routine::create(syscall.ledger().new_name(spot)) {
        return Ok((Marks::all(), syscall.ledger().place(&spot.directory)));
    }
    // As in a shell's `>/dev/fd/9` with that descriptor closed.
    if spot.directory.is_on(PROC_SUPER_MAGIC)? {
        return Err(Errno::ENOENT.into());
    }
    let entry: Entry = syscall.entry(spot)?;
    let permit: Permit = syscall.ask(Call::Create { entry: entry.clone(), shape })?;
    syscall.confirm(spot, &entry, None)?;
    syscall.ledger().add_place(&spot.directory, permit.entry_place);
    Ok((permit.created, permit.created_place))
}

fn ensure_vacant(syscall: &mut Syscall<'_>, spot: &Spot, shape: Shape) -> nix::Result<()> {
    syscall.lock_names();
    match spot.occupant()? {
        Some(_) => Err(Errno::EEXIST),
        None if spot.slash && shape != Shape::Directory || spot.directory.metadata.nlink() == 0 => Err(Errno::ENOENT),
        None => Ok(()),
    }
}

/// Has `make` give a vacant name to a new file, which becomes the sandbox's own.
pub fn create(syscall: &mut Syscall<'_>, spot: &Spot, shape: Shape, make: impl FnOnce() -> nix::Result<()>) -> Outcome {
    ensure_vacant(syscall, spot, shape)?;
    let (marks, place): (Marks, Place) = permit_create(syscall, spot, shape)?;
    syscall.with_umask(make)?;
    if let Ok(Some(file)) = spot.occupant() {
        syscall.ledger().adopt(&file, marks);
        if shape == Shape::Directory {
            syscall.ledger().add_place(&file, place);
        }
    }
    DONE
}

pub fn mkdir(syscall: &mut Syscall<'_>, at: At, mode: u64) -> Outcome {
    let (spot, mode): (Spot, Mode) = (spot(syscall, at)?, Mode::from_bits_truncate(mode as u32));
    create(syscall, &spot, Shape::Directory, || stat::mkdirat(&spot.directory.handle, &*spot.name, mode))
}

pub fn mknod(syscall: &mut Syscall<'_>, at: At, mode: u64, device: u64) -> Outcome {
    let kind: SFlag = SFlag::from_bits_retain(mode as u32 & libc::S_IFMT);
    match kind.bits() {
        0 | libc::S_IFREG | libc::S_IFIFO | libc::S_IFSOCK | libc::S_IFCHR | libc::S_IFBLK => {}
        libc::S_IFDIR => return Err(Errno::EPERM.into()),
        _ => return Err(Errno::EINVAL.into()),
    }
    let (spot, mode): (Spot, Mode) = (spot(syscall, at)?, Mode::from_bits_truncate(mode as u32));
    let device: u64 = (device as u32).into();
    create(syscall, &spot, Shape::File, || stat::mknodat(&spot.directory.handle, &*spot.name, kind, mode, device))
}

pub fn symlink(syscall: &mut Syscall<'_>, target: u64, at: At) -> Outcome {
    let target: OsString = Some(syscall.caller().path(target)?).filter(|text| !text.is_empty()).ok_or(Errno::ENOENT)?;
    let spot: Spot = spot(syscall, at)?;
    create(syscall, &spot, Shape::Symlink, || unistd::symlinkat(&*target, &spot.directory.handle, &*spot.name))
}

pub fn unlink(syscall: &mut Syscall<'_>, at: At, flags: i32) -> Outcome {
    let how: UnlinkatFlags = match flags {
        0 => UnlinkatFlags::NoRemoveDir,
        libc::AT_REMOVEDIR => UnlinkatFlags::RemoveDir,
        _ => return Err(Errno::EINVAL.into()),
    };
    let (spot, image): (Spot, ImageId) = (spot(syscall, at)?, syscall.image());
    syscall.lock_names();
    let file: Node = spot.occupant()?.ok_or(Errno::ENOENT)?;
    let is_dir: bool = file.metadata.is_dir();
    let is_doomed: bool = spot.is_fixed() || is_dir != (flags != 0) || spot.slash && !is_dir;
    if !is_doomed && !routine::delete(&syscall.facts(&file, Some(&spot.directory))) {
        let entry: Entry = syscall.entry(&spot)?;
        let object: Object = syscall.object(&file, entry.path());
        let permit: Permit = syscall.ask(Call::Delete { file: object, directory: entry.directory.clone() })?;
        syscall.confirm(&spot, &entry, Some(&file))?;
        syscall.ledger().add_marks(&file, permit.marks, image);
        syscall.ledger().add_place(&spot.directory, permit.source_place);
    }
    unistd::unlinkat(&spot.directory.handle, &*spot.spelled(), how)?;
    syscall.ledger().unlinked(&file);
    DONE
}

pub fn link(syscall: &mut Syscall<'_>, (start, path): At, to: At, flags: i32) -> Outcome {
    if flags & !(libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH) != 0 {
        return Err(Errno::EINVAL.into());
    }
    let mut lookup: AtFlags = AtFlags::from_bits_retain(flags & libc::AT_EMPTY_PATH);
    lookup.set(AtFlags::AT_SYMLINK_NOFOLLOW, flags & libc::AT_SYMLINK_FOLLOW == 0);
    let source: Found = syscall.route(start, path)?.find(lookup)?;
    let (spot, image) = (spot(syscall, to)?, syscall.image());
    ensure_vacant(syscall, &spot, Shape::File)?;
    let is_routine: bool =
        routine::link(&syscall.facts(&source.file, source.directory()), syscall.ledger().new_name(&spot));
    if !is_routine && !source.file.metadata.is_dir() {
        let (entry, path): (Entry, PathBuf) = (syscall.entry(&spot)?, source.path()?);
        let object: Object = syscall.object(&source.file, path.clone());
        let permit: Permit = syscall.ask(Call::Link { source: object, entry: entry.clone() })?;
        syscall.confirm(&spot, &entry, None)?;
        syscall.confirm_found(&source, &path)?;
        syscall.ledger().set_marks(&source.file, permit.marks, image);
        syscall.ledger().add_place(&spot.directory, permit.entry_place);
    }
    let pinned: String = source.file.pinned();
    unistd::linkat(AT_FDCWD, pinned.as_str(), &spot.directory.handle, &*spot.name, AtFlags::AT_SYMLINK_FOLLOW)?;
    syscall.ledger().changed(&source.file);
    DONE
}

pub fn rename(syscall: &mut Syscall<'_>, from: At, to: At, flags: u32) -> Outcome {
    // A whiteout would be a second new file, which only overlayfs has a use for.
    if !matches!(flags, 0 | libc::RENAME_NOREPLACE | libc::RENAME_EXCHANGE) {
        return Err(Errno::EINVAL.into());
    }
    let (from, to, flags): (Spot, Spot, RenameFlags) =
        (spot(syscall, from)?, spot(syscall, to)?, RenameFlags::from_bits_retain(flags));
    let perform =
        || fcntl::renameat2(&from.directory.handle, &*from.spelled(), &to.directory.handle, &*to.spelled(), flags);
    syscall.lock_names();
    let source: Option<Node> = if from.is_fixed() || to.is_fixed() { None } else { from.occupant()? };
    let Some(source) = source else { return perform().map_err(Stop::from).and(DONE) };
    let moving: Move<'_> = Move { from: &from, to: &to, victim: to.occupant()?, source, flags };
    if moving.changes_nothing() {
        return perform().map_err(Stop::from).and(DONE);
    }
    permit_move(syscall, &moving)?;
    perform()?;
    syscall.ledger().changed(&moving.source);
    match &moving.victim {
        Some(victim) if moving.is_exchange() => syscall.ledger().changed(victim),
        Some(victim) => syscall.ledger().unlinked(victim),
        None => {}
    }
    DONE
}

fn permit_move(syscall: &mut Syscall<'_>, moving: &Move<'_>) -> Result<(), Stop> {
    let (Move { from, to, source, victim, .. }, image) = (moving, syscall.image());
    let moved = syscall.facts(source, Some(&from.directory));
    let replaced = victim.as_ref().map(|victim| syscall.facts(victim, Some(&to.directory)));
    if routine::rename(&moved, syscall.ledger().new_name(to), replaced.as_ref(), moving.is_exchange()) {
        return Ok(());
    }
    let (old, new): (Entry, Entry) = (syscall.entry(from)?, syscall.entry(to)?);
    let call: Call = Call::Rename {
        source: syscall.object(source, old.path()),
        directory: old.directory.clone(),
        entry: new.clone(),
        victim: victim.as_ref().map(|victim| syscall.object(victim, new.path())),
        exchange: moving.is_exchange(),
    };
    let permit: Permit = syscall.ask(call)?;
    syscall.confirm(from, &old, Some(source))?;
    syscall.confirm(to, &new, victim.as_ref())?;

    let ledger: &mut Ledger = syscall.ledger();
    let exchanged: Option<&Node> = victim.as_ref().filter(|_| moving.is_exchange());
    if exchanged.into_iter().chain([source]).any(|moved| moved.metadata.is_dir()) {
        ledger.forget();
    } else {
        ledger.add_place(&from.directory, permit.source_place);
        ledger.add_place(&to.directory, permit.entry_place);
    }
    ledger.set_marks(source, permit.marks, image);
    exchanged.inspect(|victim| ledger.set_marks(victim, Marks::empty(), image));
    Ok(())
}

struct Move<'a> {
    from: &'a Spot,
    to: &'a Spot,
    source: Node,
    victim: Option<Node>,
    flags: RenameFlags,
}

impl Move<'_> {
    fn is_exchange(&self) -> bool {
        self.flags == RenameFlags::RENAME_EXCHANGE
    }

    /// The kernel will refuse it, or find that both names are of one file.
    fn changes_nothing(&self) -> bool {
        let is_dir: bool = self.source.metadata.is_dir();
        let has_stray_slash: bool = !is_dir && (self.from.slash || self.to.slash && !self.is_exchange());
        has_stray_slash
            || self.victim.as_ref().map_or(self.is_exchange(), |victim| {
                victim.is(&self.source.metadata)
                    || self.flags == RenameFlags::RENAME_NOREPLACE
                    || !self.is_exchange() && victim.metadata.is_dir() != is_dir
            })
    }
}
