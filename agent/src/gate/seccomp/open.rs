//! Opens. Even one for reading is made by the gate: were the kernel to look at the path again, another thread could have
//! turned it to a secret or a script.

use std::{
    fs::FileType,
    os::{
        fd::OwnedFd,
        unix::fs::{FileTypeExt, MetadataExt},
    },
    sync::Arc,
};

use nix::{
    errno::Errno,
    fcntl::{self, AT_FDCWD, AtFlags, OFlag},
    sys::stat::{self, FchmodatFlags, Mode},
    unistd::{self, AccessFlags},
};

use syshold_abi::routine;

use super::{
    attributes,
    devices::Terminals,
    load::Loader,
    names::{self, At},
    node::{Found, Node, Spot},
    resolve::{self, End, Route},
    rings::Rings,
    syscall::{Outcome, Return, Staging, Stop, Syscall},
};
use crate::{
    action::Kind,
    call::{Call, ImageId, Marks, Names, Object, Permit, Shape},
};

/// `O_TMPFILE` without the `O_DIRECTORY` that it includes.
const UNNAMED: OFlag = OFlag::O_TMPFILE.difference(OFlag::O_DIRECTORY);
const OURS: OFlag = OFlag::O_CLOEXEC.union(OFlag::O_NOCTTY);
const WRITING: OFlag = OFlag::O_ACCMODE.union(OFlag::O_TRUNC);

pub struct Opener {
    secrets: Names,
    loader: Loader,
    terminals: Terminals,
    rings: Arc<Rings>,
}

impl Opener {
    pub fn new(secrets: Names, loader: Loader, terminals: Terminals, rings: Arc<Rings>) -> Self {
        Self { secrets, loader, terminals, rings }
    }

    pub fn open(&self, syscall: &mut Syscall<'_>, (start, path): At, flags: i32, mode: u64) -> Outcome {
        let (flags, mode): (OFlag, Mode) = (OFlag::from_bits_retain(flags), Mode::from_bits_truncate(mode as u32));
        let is_bad_unnamed: bool =
            flags.contains(UNNAMED) && !(flags.contains(OFlag::O_DIRECTORY) && flags.intersects(OFlag::O_ACCMODE));
        if is_bad_unnamed || flags.contains(OFlag::O_CREAT | OFlag::O_DIRECTORY) {
            return Err(Errno::EINVAL.into());
        }
        let route: Route = syscall.route(start, path)?;
        syscall.staging = Staging::Possible;
        let file: OwnedFd = if flags.contains(UNNAMED) {
            open_unnamed(syscall, &route, flags, mode)?
        } else if let Some(file) = self.open_plainly(syscall, &route, flags)? {
            file
        } else {
            self.open_named(syscall, &route, flags, mode)?
        };
        if syscall.staging == Staging::Ordered {
            report_staged(syscall, &Node::behind(&file)?)?;
        }
        Ok(Return::Descriptor { file, close_on_exec: flags.contains(OFlag::O_CLOEXEC) })
    }

    /// The short way for most opens: to read a directory, or a regular file that is no secret, with no symlink on the way.
    fn open_plainly(&self, syscall: &mut Syscall<'_>, route: &Route, flags: OFlag) -> Result<Option<OwnedFd>, Stop> {
        if flags.intersects(WRITING | OFlag::O_CREAT) || self.secrets.matches(route.name()) {
            return Ok(None);
        }
        let is_plain =
            |file: &Node| file.metadata.is_dir() || file.metadata.is_file() && !flags.contains(OFlag::O_DIRECTORY);
        let Some(file) = route.plain()?.filter(is_plain) else { return Ok(None) };
        let found: Found = Found { file, spot: None };
        match self.read_plainly(syscall, route, &found, flags) {
            // A file's path can be read back only up to `PATH_MAX`; past that, only through its directory.
            Err(Stop::Fail(Errno::ENAMETOOLONG)) => Ok(None),
            opened => opened,
        }
    }

    fn read_plainly(
        &self,
        syscall: &mut Syscall<'_>,
        route: &Route,
        found: &Found,
        flags: OFlag,
    ) -> Result<Option<OwnedFd>, Stop> {
        if self.rings.permit(syscall, Kind::Read, &found.file, route.plain_path(&found.file)?)?.is_some() {
            return Ok(None);
        }
        if self.loader.is_code(syscall, &found.file, &[route.name()], || found.path())?
            && let Some(copy) = self.loader.load(syscall, route, found, flags)?
        {
            return Ok(Some(copy));
        }
        match found.file.open(flags) {
            Err(Errno::EACCES) => Err(self.rings.explain(syscall, &found.file)),
            opened => Ok(Some(opened?)),
        }
    }

    fn open_named(&self, syscall: &mut Syscall<'_>, route: &Route, flags: OFlag, mode: Mode) -> Result<OwnedFd, Stop> {
        let creates: bool = flags.contains(OFlag::O_CREAT);
        let is_exclusive: bool = creates && flags.contains(OFlag::O_EXCL);
        if creates && route.path.as_encoded_bytes().ends_with(b"/") && !route.spot()?.is_fixed() {
            return Err(Errno::EISDIR.into());
        }
        let errno: Errno = match route.end(!is_exclusive && !flags.contains(OFlag::O_NOFOLLOW))? {
            End::Vacant(_) if !creates => Errno::ENOENT,
            End::Vacant(spot) if spot.slash => Errno::EISDIR,
            End::Vacant(spot) => return open_new(syscall, &spot, flags, mode),
            End::Found(_) if is_exclusive => Errno::EEXIST,
            End::Found(found) if creates && found.file.metadata.is_dir() => Errno::EISDIR,
            End::Found(found) => return self.open_existing(syscall, route, &found, flags),
        };
        Err(errno.into())
    }

    fn open_existing(
        &self,
        syscall: &mut Syscall<'_>,
        route: &Route,
        found: &Found,
        flags: OFlag,
    ) -> Result<OwnedFd, Stop> {
        let (file, kind): (&Node, FileType) = (&found.file, found.file.metadata.file_type());
        let writes: bool = flags.intersects(WRITING);
        if flags.contains(OFlag::O_DIRECTORY) && !kind.is_dir() {
            return Err(Errno::ENOTDIR.into());
        } else if kind.is_symlink() {
            return Err(Errno::ELOOP.into());
        } else if kind.is_dir() && writes {
            return Err(Errno::EISDIR.into());
        }
        if let Some(directory) = found.directory().filter(|_| flags.contains(OFlag::O_CREAT)) {
            resolve::refuse_planted(directory, file, if kind.is_fifo() { "fifos" } else { "regular" })?;
        }
        let action = if writes { Kind::Overwrite } else { Kind::Read };
        let copy = self.rings.permit(syscall, action, file, found.path()?)?;
        let served = copy.map(|file| Found { file, spot: found.spot.clone() });
        let found = served.as_ref().unwrap_or(found);
        let file = &found.file;
        if !writes
            && self.loader.is_code(syscall, file, &[route.name(), &found.name()?], || found.path())?
            && let Some(copy) = self.loader.load(syscall, route, found, flags)?
        {
            return Ok(copy);
        }
        if kind.is_char_device() {
            return self.terminals.open_device(syscall, file, flags);
        }
        if kind.is_fifo() {
            // An open whose caller was killed must not pass for the other end.
            syscall.end_deserted_calls();
        }
        if kind.is_fifo() && !flags.contains(OFlag::O_NONBLOCK) {
            return syscall.blocking(|| file.open(flags));
        }
        if !kind.is_file() {
            return Ok(file.open(flags)?);
        }
        if flags & OFlag::O_ACCMODE != OFlag::O_WRONLY && self.is_unread_secret(syscall, route, found)? {
            permit_read(syscall, found)?;
        }
        if !writes {
            return Ok(file.open(flags)?);
        }
        unistd::faccessat(AT_FDCWD, file.pinned().as_str(), AccessFlags::W_OK, AtFlags::AT_EACCESS)?;
        let appends = routine::only_appends(flags.bits().cast_unsigned()) && syscall.ledger().tells_appends();
        attributes::permit_change(syscall, found, if appends { Marks::APPEND } else { Marks::WRITE })?;
        if appends && !syscall.ledger().tells_appends() {
            return Err(Stop::Again);
        }
        let (opened, image) = (file.open(flags)?, syscall.image());
        syscall.ledger().opened(file, appends, image);
        follow_unreadable(syscall, file)?;
        Ok(opened)
    }

    fn is_unread_secret(&self, syscall: &mut Syscall<'_>, route: &Route, found: &Found) -> nix::Result<bool> {
        let is_secret = self.secrets.matches(route.name()) || self.secrets.matches(&found.name()?);
        // Most reads then need no lock.
        let facts = if is_secret { syscall.facts(&found.file, None) } else { routine::Known::default() };
        Ok(!routine::read(is_secret, &facts))
    }
}

fn open_new(syscall: &mut Syscall<'_>, spot: &Spot, flags: OFlag, mode: Mode) -> Result<OwnedFd, Stop> {
    let (marks, _) = names::permit_create(syscall, spot, Shape::File)?;
    // Exclusive, since a permit to create is none to write to a file that has come meanwhile.
    let create = || fcntl::openat(&spot.directory.handle, &*spot.name, flags | OURS | OFlag::O_EXCL, mode);
    let file: OwnedFd = match syscall.with_umask(create) {
        Err(Errno::EEXIST) => return Err(Stop::Again),
        opened => opened?,
    };
    adopt_open(syscall, file, flags, marks)
}

fn open_unnamed(syscall: &mut Syscall<'_>, route: &Route, flags: OFlag, mode: Mode) -> Result<OwnedFd, Stop> {
    let lookup: AtFlags =
        if flags.contains(OFlag::O_NOFOLLOW) { AtFlags::AT_SYMLINK_NOFOLLOW } else { AtFlags::empty() };
    let directory: Node = route.find(lookup)?.file;
    let file: OwnedFd = syscall.with_umask(|| fcntl::openat(&directory.handle, ".", flags | OURS, mode))?;
    adopt_open(syscall, file, flags, Marks::all())
}

fn adopt_open(syscall: &mut Syscall<'_>, file: OwnedFd, flags: OFlag, marks: Marks) -> Result<OwnedFd, Stop> {
    let node: Node = Node::behind(&file)?;
    // In a later step, undo may have only the length of this file too.
    let appends = flags.contains(OFlag::O_APPEND);
    syscall.ledger().adopt(&node, marks);
    let image = syscall.image();
    syscall.ledger().opened(&node, appends, image);
    follow_unreadable(syscall, &node)?;
    Ok(file)
}

/// To follow a file takes the right to read it. One of the sandbox's own that lacks that is given it for a moment.
fn follow_unreadable(syscall: &mut Syscall<'_>, file: &Node) -> nix::Result<()> {
    let mode = Mode::from_bits_truncate(file.metadata.mode());
    let set_mode = |mode| stat::fchmodat(AT_FDCWD, file.pinned().as_str(), mode, FchmodatFlags::FollowSymlink);
    if !mode.contains(Mode::S_IRUSR) && syscall.ledger().is_own(file) && set_mode(mode | Mode::S_IRUSR).is_ok() {
        syscall.ledger().look_while_readable(file);
        set_mode(mode)?;
        syscall.ledger().changed(file);
    }
    Ok(())
}

/// No write is trapped, so this comes before the caller has its descriptor.
fn report_staged(syscall: &mut Syscall<'_>, file: &Node) -> Result<(), Stop> {
    loop {
        let file = syscall.object(file, file.path()?);
        match syscall.ask(Call::Staged { file }) {
            Err(Stop::Again) => {}
            answer => return answer.map(drop),
        }
    }
}

fn permit_read(syscall: &mut Syscall<'_>, found: &Found) -> Result<(), Stop> {
    // What the floor or the file's mode refuses is worth no question.
    found.file.open(OFlag::O_NONBLOCK)?;
    let (file, image): (Object, ImageId) = (syscall.object(&found.file, found.path()?), syscall.image());
    let permit: Permit = syscall.ask(Call::Read { file })?;
    syscall.ledger().add_marks(&found.file, permit.marks, image);
    Ok(())
}
