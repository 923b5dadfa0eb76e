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

use super::{
    ledger::Ledger,
    node::{Found, Node, Spot},
    turn::{DONE, Outcome, Stop, Turn},
};
use crate::call::{Call, Entry, ImageId, Marks, Object, Permit, Place, Shape};

/// A directory's descriptor, and the address of a path that starts there.
pub type At = (RawFd, u64);

impl Turn<'_> {
    fn spot(&self, (start, path): At) -> nix::Result<Spot> {
        self.route(start, path)?.spot()
    }

    /// Returns once a vacant name may be given to a new file, with that file's marks and place.
    pub fn permit_create(&mut self, spot: &Spot, shape: Shape) -> Result<(Marks, Place), Stop> {
        let shared = self.shared;
        if self.ledger().may_create(spot, &shared.watch.create) {
            return Ok((Marks::all(), self.ledger().place(&spot.directory)));
        }
        // As in a shell's `>/dev/fd/9` with that descriptor closed.
        if spot.directory.is_on(PROC_SUPER_MAGIC)? {
            return Err(Errno::ENOENT.into());
        }
        let entry: Entry = self.entry(spot)?;
        let permit: Permit = self.ask(Call::Create { entry: entry.clone(), shape })?;
        self.confirm(spot, &entry, None)?;
        self.ledger().add_place(&spot.directory, permit.entry_place);
        Ok((permit.created, permit.created_place))
    }

    fn ensure_vacant(&mut self, spot: &Spot, shape: Shape) -> nix::Result<()> {
        self.ledger();
        match spot.occupant()? {
            Some(_) => Err(Errno::EEXIST),
            None if spot.slash && shape != Shape::Directory || spot.directory.metadata.nlink() == 0 => {
                Err(Errno::ENOENT)
            }
            None => Ok(()),
        }
    }

    /// Has `make` give a vacant name to a new file, which becomes the sandbox's own.
    pub fn create(&mut self, spot: &Spot, shape: Shape, make: impl FnOnce() -> nix::Result<()>) -> Outcome {
        self.ensure_vacant(spot, shape)?;
        let (marks, place): (Marks, Place) = self.permit_create(spot, shape)?;
        self.adopt_umask()?;
        make()?;
        if let Ok(Some(file)) = spot.occupant() {
            self.ledger().adopt(&file, marks);
            if shape == Shape::Directory {
                self.ledger().add_place(&file, place);
            }
        }
        DONE
    }

    pub fn mkdir(&mut self, at: At, mode: u64) -> Outcome {
        let (spot, mode): (Spot, Mode) = (self.spot(at)?, Mode::from_bits_truncate(mode as u32));
        self.create(&spot, Shape::Directory, || stat::mkdirat(&spot.directory.handle, &*spot.name, mode))
    }

    pub fn mknod(&mut self, at: At, mode: u64, device: u64) -> Outcome {
        let kind: SFlag = SFlag::from_bits_retain(mode as u32 & libc::S_IFMT);
        match kind.bits() {
            0 | libc::S_IFREG | libc::S_IFIFO | libc::S_IFSOCK | libc::S_IFCHR | libc::S_IFBLK => {}
            libc::S_IFDIR => return Err(Errno::EPERM.into()),
            _ => return Err(Errno::EINVAL.into()),
        }
        let (spot, mode): (Spot, Mode) = (self.spot(at)?, Mode::from_bits_truncate(mode as u32));
        let device: u64 = (device as u32).into();
        self.create(&spot, Shape::File, || stat::mknodat(&spot.directory.handle, &*spot.name, kind, mode, device))
    }

    pub fn symlink(&mut self, target: u64, at: At) -> Outcome {
        let target: OsString = Some(self.caller.path(target)?).filter(|text| !text.is_empty()).ok_or(Errno::ENOENT)?;
        let spot: Spot = self.spot(at)?;
        self.create(&spot, Shape::Symlink, || unistd::symlinkat(&*target, &spot.directory.handle, &*spot.name))
    }

    pub fn unlink(&mut self, at: At, flags: i32) -> Outcome {
        let how: UnlinkatFlags = match flags {
            0 => UnlinkatFlags::NoRemoveDir,
            libc::AT_REMOVEDIR => UnlinkatFlags::RemoveDir,
            _ => return Err(Errno::EINVAL.into()),
        };
        let (spot, image): (Spot, ImageId) = (self.spot(at)?, self.image);
        self.ledger();
        let file: Node = spot.occupant()?.ok_or(Errno::ENOENT)?;
        let is_dir: bool = file.metadata.is_dir();
        let is_doomed: bool = spot.is_fixed() || is_dir != (flags != 0) || spot.slash && !is_dir;
        if !is_doomed && !self.ledger().may_delete(&spot, &file, image) {
            let entry: Entry = self.entry(&spot)?;
            let object: Object = self.object(&file, entry.path());
            let permit: Permit = self.ask(Call::Delete { file: object, directory: entry.directory.clone() })?;
            self.confirm(&spot, &entry, Some(&file))?;
            self.ledger().add_marks(&file, permit.marks, image);
            self.ledger().add_place(&spot.directory, permit.source_place);
        }
        unistd::unlinkat(&spot.directory.handle, &*spot.spelled(), how)?;
        self.ledger().unlinked(&file);
        DONE
    }

    pub fn link(&mut self, (start, path): At, to: At, flags: i32) -> Outcome {
        if flags & !(libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH) != 0 {
            return Err(Errno::EINVAL.into());
        }
        let mut lookup: AtFlags = AtFlags::from_bits_retain(flags & libc::AT_EMPTY_PATH);
        lookup.set(AtFlags::AT_SYMLINK_NOFOLLOW, flags & libc::AT_SYMLINK_FOLLOW == 0);
        let source: Found = self.route(start, path)?.find(lookup)?;
        let (spot, image, shared) = (self.spot(to)?, self.image, self.shared);
        self.ensure_vacant(&spot, Shape::File)?;
        let is_routine: bool = self.ledger().may_change(&source, Marks::WRITE, image)
            && self.ledger().may_create(&spot, &shared.watch.create);
        if !is_routine && !source.file.metadata.is_dir() {
            let (entry, path): (Entry, PathBuf) = (self.entry(&spot)?, source.path()?);
            let object: Object = self.object(&source.file, path.clone());
            let permit: Permit = self.ask(Call::Link { source: object, entry: entry.clone() })?;
            self.confirm(&spot, &entry, None)?;
            self.confirm_found(&source, &path)?;
            self.ledger().set_marks(&source.file, permit.marks, image);
            self.ledger().add_place(&spot.directory, permit.entry_place);
        }
        let pinned: String = source.file.pinned();
        unistd::linkat(AT_FDCWD, pinned.as_str(), &spot.directory.handle, &*spot.name, AtFlags::AT_SYMLINK_FOLLOW)?;
        self.ledger().changed(&source.file);
        DONE
    }

    pub fn rename(&mut self, from: At, to: At, flags: u32) -> Outcome {
        // A whiteout would be a second new file, which only overlayfs has a use for.
        if !matches!(flags, 0 | libc::RENAME_NOREPLACE | libc::RENAME_EXCHANGE) {
            return Err(Errno::EINVAL.into());
        }
        let (from, to, flags): (Spot, Spot, RenameFlags) =
            (self.spot(from)?, self.spot(to)?, RenameFlags::from_bits_retain(flags));
        let perform =
            || fcntl::renameat2(&from.directory.handle, &*from.spelled(), &to.directory.handle, &*to.spelled(), flags);
        self.ledger();
        let source: Option<Node> = if from.is_fixed() || to.is_fixed() { None } else { from.occupant()? };
        let Some(source) = source else { return perform().map_err(Stop::from).and(DONE) };
        let moving: Move<'_> = Move { from: &from, to: &to, victim: to.occupant()?, source, flags };
        if moving.changes_nothing() {
            return perform().map_err(Stop::from).and(DONE);
        }
        self.permit_move(&moving)?;
        perform()?;
        self.ledger().changed(&moving.source);
        match &moving.victim {
            Some(victim) if moving.is_exchange() => self.ledger().changed(victim),
            Some(victim) => self.ledger().unlinked(victim),
            None => {}
        }
        DONE
    }

    fn permit_move(&mut self, moving: &Move<'_>) -> Result<(), Stop> {
        let (Move { from, to, source, victim, .. }, image, shared) = (moving, self.image, self.shared);
        let ledger: &mut Ledger = self.ledger();
        let is_own_file: bool = ledger.is_own(source) && !source.metadata.is_dir();
        let may_replace: bool = victim.as_ref().is_none_or(|victim| ledger.may_delete(to, victim, image));
        if ledger.is_disposable(&from.directory) && ledger.is_disposable(&to.directory)
            || is_own_file
                && may_replace
                && !moving.is_exchange()
                && ledger.marks(source, image).contains(Marks::RENAME)
                && ledger.may_create(to, &shared.watch.create)
        {
            return Ok(());
        }
        let (old, new): (Entry, Entry) = (self.entry(from)?, self.entry(to)?);
        let call: Call = Call::Rename {
            source: self.object(source, old.path()),
            directory: old.directory.clone(),
            entry: new.clone(),
            victim: victim.as_ref().map(|victim| self.object(victim, new.path())),
            exchange: moving.is_exchange(),
        };
        let permit: Permit = self.ask(call)?;
        self.confirm(from, &old, Some(source))?;
        self.confirm(to, &new, victim.as_ref())?;

        let ledger: &mut Ledger = self.ledger();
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
