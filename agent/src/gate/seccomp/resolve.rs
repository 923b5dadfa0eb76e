//! Follows a path as the kernel would for the caller.
//!
//! The kernel can do it for us wherever `/proc` plays no part. There `self` would be the supervisor, and the supervisor's
//! own entries, which are closed to the sandbox, would be open. So symlinks that may lead there are followed by hand.

use std::{
    ffi::{OsStr, OsString},
    fs,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd, RawFd},
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
};

use nix::{
    Result,
    errno::Errno,
    fcntl::{self, AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag},
    sys::statfs::PROC_SUPER_MAGIC,
    unistd,
};

use super::{
    caller::Caller,
    node::{Found, HANDLE, Node, Spot},
};

/// The kernel's `MAXSYMLINKS`.
const LINK_LIMIT: u32 = 40;
const PROC_ROOT_INODE: u64 = 1;
/// What `ps` reads, and anybody may.
const PUBLIC_REPORTS: [&str; 5] = ["cmdline", "comm", "stat", "statm", "status"];

/// A path, copied out of the caller once and for all, and the directory where it starts.
pub struct Route {
    caller: Caller,
    start: RawFd,
    pub path: OsString,
}

/// Where a path leads.
pub enum End {
    Found(Found),
    Vacant(Spot),
}

impl End {
    fn found(self) -> Result<Found> {
        match self {
            Self::Found(found) => Ok(found),
            Self::Vacant(_) => Err(Errno::ENOENT),
        }
    }
}

impl Route {
    pub fn new(caller: Caller, start: RawFd, path: OsString) -> Self {
        Self { caller, start, path }
    }

    /// The last name, with no symlink followed there.
    pub fn spot(&self) -> Result<Spot> {
        self.walk().spot(self.base()?, self.path.as_bytes())
    }

    pub fn end(&self, follow: bool) -> Result<End> {
        let mut walk: Walk = self.walk();
        let spot: Spot = walk.spot(self.base()?, self.path.as_bytes())?;
        let end: End = walk.arrive(spot, follow)?;
        if let End::Found(found) = &end {
            refuse_supervisors(&found.file)?;
        }
        Ok(end)
    }

    /// Heeds `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH`.
    pub fn find(&self, flags: AtFlags) -> Result<Found> {
        if self.path.is_empty() && flags.contains(AtFlags::AT_EMPTY_PATH) {
            let file: Node = Node::new(self.caller.handle(self.start)?)?;
            return refuse_supervisors(&file).map(|()| Found { file, spot: None });
        }
        self.end(!flags.contains(AtFlags::AT_SYMLINK_NOFOLLOW))?.found()
    }

    /// The file, in one step, if there is no symlink on the way and it is not in `/proc`.
    pub fn plain(&self) -> Result<Option<Node>> {
        let base: Option<OwnedFd> = self.is_relative()?.then(|| self.caller.start(self.start)).transpose()?;
        let base: BorrowedFd<'_> = base.as_ref().map_or(AT_FDCWD, AsFd::as_fd);
        match kernel_lookup(base, self.path.as_bytes(), OFlag::empty(), ResolveFlag::RESOLVE_NO_SYMLINKS)? {
            Some(file) if !file.is_on(PROC_SUPER_MAGIC)? => Ok(Some(file)),
            _ => Ok(None),
        }
    }

    /// Where the file that [`Self::plain`] found lies.
    pub fn plain_path(&self, file: &Node) -> Result<PathBuf> {
        let mut names = self.path.as_bytes().split(|&byte| byte == b'/');
        let is_resolved = names.next() == Some(b"") && names.all(|name| !matches!(name, b"" | b"." | b".."));
        if is_resolved { Ok(self.path.clone().into()) } else { file.path() }
    }

    /// The path made absolute, with its symlinks left in.
    pub fn named(&self) -> Result<PathBuf> {
        let base: PathBuf = self.base()?.map(|base| base.path()).transpose()?.unwrap_or_default();
        Ok(base.join(&self.path).components().collect())
    }

    pub fn name(&self) -> &OsStr {
        Path::new(&self.path).file_name().unwrap_or_default()
    }

    fn is_relative(&self) -> Result<bool> {
        self.path.as_bytes().first().map(|&first| first != b'/').ok_or(Errno::ENOENT)
    }

    fn base(&self) -> Result<Option<Node>> {
        self.is_relative()?.then(|| Node::new(self.caller.handle(self.start)?)).transpose()
    }

    fn walk(&self) -> Walk {
        Walk { caller: self.caller, links: 0 }
    }
}

/// The file behind a descriptor, for a call that takes no `O_PATH` one.
pub fn opened(caller: Caller, descriptor: RawFd) -> Result<Found> {
    let (handle, flags) = caller.handle_and_flags(descriptor)?;
    if flags.contains(OFlag::O_PATH) {
        return Err(Errno::EBADF);
    }
    Ok(Found { file: Node::new(handle)?, spot: None })
}

struct Walk {
    caller: Caller,
    links: u32,
}

impl Walk {
    /// `base` matters only to a relative path.
    fn spot(&mut self, base: Option<Node>, path: &[u8]) -> Result<Spot> {
        let end: usize = path.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1);
        let start: usize = path[..end].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let (parent, name): (&[u8], &[u8]) = if end == 0 { (b"/", b"/") } else { path[..end].split_at(start) };
        let directory: Node = self.directory(base.filter(|_| !path.starts_with(b"/")), parent)?;
        Ok(Spot { directory, name: OsStr::from_bytes(name).into(), slash: end < path.len() })
    }

    /// `path` is empty or ends with a slash, and `base` is there if it is relative.
    fn directory(&mut self, base: Option<Node>, path: &[u8]) -> Result<Node> {
        if path.is_empty() {
            return base.filter(|base| base.metadata.is_dir()).ok_or(Errno::ENOTDIR);
        }
        let from: BorrowedFd<'_> = base.as_ref().map_or(AT_FDCWD, |base| base.handle.as_fd());
        if let Some(directory) = kernel_lookup(from, path, OFlag::O_DIRECTORY, ResolveFlag::RESOLVE_NO_SYMLINKS)? {
            return Ok(directory);
        }
        // What stays on the root's mount never enters `/proc`.
        if base.is_none()
            && let Some(directory) = kernel_lookup(from, path, OFlag::O_DIRECTORY, ResolveFlag::RESOLVE_NO_XDEV)?
        {
            return Ok(directory);
        }
        let mut directory: Node = base.map_or_else(|| self.directory(None, b"/"), Ok)?;
        for name in path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            let spot: Spot = Spot { directory, name: OsStr::from_bytes(name).into(), slash: true };
            directory = self.arrive(spot, true)?.found()?.file;
        }
        Ok(directory)
    }

    fn arrive(&mut self, mut spot: Spot, follow: bool) -> Result<End> {
        let slash: bool = spot.slash;
        let found: Found = loop {
            let Some(file) = spot.occupant()? else { return Ok(End::Vacant(spot)) };
            if !file.metadata.is_symlink() || !(follow || slash) {
                break Found { file, spot: Some(spot) };
            }
            self.links += 1;
            if self.links > LINK_LIMIT {
                return Err(Errno::ELOOP);
            }
            let Some(target) = self.target(&spot, &file)? else {
                refuse_supervisors(&spot.directory)?;
                break Found { file: spot.directory.child(&spot.name, OFlag::empty())?, spot: None };
            };
            let had_slash: bool = spot.slash;
            spot = self.spot(Some(spot.directory), target.as_bytes())?;
            spot.slash |= had_slash;
        };
        let wants_directory: bool = found.spot.as_ref().map_or(slash, |spot| spot.slash);
        if wants_directory && !found.file.metadata.is_dir() { Err(Errno::ENOTDIR) } else { Ok(End::Found(found)) }
    }

    /// What a symlink says to the caller. `None` for one in `/proc` that leads straight to a file.
    fn target(&self, spot: &Spot, link: &Node) -> Result<Option<OsString>> {
        if link.is_on(PROC_SUPER_MAGIC)? {
            let pid = || self.caller.pid();
            match spot.name.as_bytes() {
                _ if spot.directory.metadata.ino() != PROC_ROOT_INODE => return Ok(None),
                b"self" => return Ok(Some(pid()?.to_string().into())),
                b"thread-self" => return Ok(Some(format!("{}/task/{}", pid()?, self.caller.0).into())),
                _ => {}
            }
        }
        refuse_planted(&spot.directory, link, "symlinks")?;
        fcntl::readlinkat(&link.handle, "").map(Some)
    }
}

/// Has the kernel follow a path. `None` if `limits` stopped it.
fn kernel_lookup(base: BorrowedFd<'_>, path: &[u8], flags: OFlag, limits: ResolveFlag) -> Result<Option<Node>> {
    let how: OpenHow = OpenHow::new().flags(HANDLE | flags).resolve(limits | ResolveFlag::RESOLVE_NO_MAGICLINKS);
    match fcntl::openat2(base, path, how) {
        Err(Errno::ELOOP | Errno::EXDEV) => Ok(None),
        opened => Node::new(opened?).map(Some),
    }
}

/// The kernel lets a thread into all of its own process's entries in `/proc`, memory and descriptors included.
fn refuse_supervisors(file: &Node) -> Result<()> {
    if !file.is_on(PROC_SUPER_MAGIC)? {
        return Ok(());
    }
    let path: PathBuf = file.path()?;
    let is_ours = |name: &OsStr| {
        name.as_bytes().iter().all(u8::is_ascii_digit) && Path::new("/proc/self/task").join(name).exists()
    };
    let is_public: bool = PUBLIC_REPORTS.iter().any(|name| path.ends_with(name));
    if !is_public && path.iter().any(is_ours) { Err(Errno::EACCES) } else { Ok(()) }
}

/// The kernel's `fs.protected_KIND`, against a file that a stranger has left in a directory such as `/tmp`.
pub fn refuse_planted(directory: &Node, file: &Node, kind: &str) -> Result<()> {
    const SHARED: u32 = libc::S_ISVTX | libc::S_IWOTH;
    let is_planted: bool = directory.metadata.mode() & SHARED == SHARED
        && file.metadata.uid() != directory.metadata.uid()
        && file.metadata.uid() != unistd::geteuid().as_raw();
    let is_off = || fs::read(format!("/proc/sys/fs/protected_{kind}")).is_ok_and(|setting| setting.starts_with(b"0"));
    if is_planted && !is_off() { Err(Errno::EACCES) } else { Ok(()) }
}
