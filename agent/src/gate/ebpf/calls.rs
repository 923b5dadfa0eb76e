//! From the report of a hold to the call that it is about.

use std::{
    ffi::{OsStr, OsString},
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::errno::Errno;
use syshold_abi::{
    Class, Identity, Kind, Marks, Report, Rights, Text, Traits,
    routine::{self, Known, Reading},
};

use super::{
    finder::{Finder, path_from_reversed},
    rings,
};
use crate::{
    action,
    call::{Call, Entry, Exec, Load, Names, Object, Outside, Peer, Protocol, Shape, Unreadable, Watch},
    floor::Standing,
};

/// A report with its texts.
pub struct Sighting<'a> {
    pub report: &'a Report,
    pub texts: &'a [u8],
}

#[derive(Clone)]
pub struct Executable {
    path: PathBuf,
    /// Whether it has a name.
    identified: bool,
}

/// Why the supervisor need not hear of a hold.
pub enum LocalAnswer {
    /// The hooks' filter of names is coarser than the patterns.
    Routine(Marks),
    /// Code of the system's, in a sandbox of root's.
    SystemFile,
    /// The path no longer leads to what the hook saw, or the hook has been told what it lacked.
    Moved,
    /// The name to be made exists. The kernel asks before it looks, for an open with `O_CREAT` of a name that is not cached.
    Exists,
    Fails(Errno),
}

impl Sighting<'_> {
    pub fn call(&self, finder: &mut Finder, watch: &Watch, script: Option<&Executable>) -> Result<Call, LocalAnswer> {
        if self.has(Traits::PATH_CUT) {
            return Err(LocalAnswer::Fails(Errno::ENAMETOOLONG));
        }
        let (report, path): (&Report, PathBuf) = (self.report, self.path());
        let socket: u64 = report.number;
        Ok(match report.kind {
            Kind::EXEC if routine::exec(!self.has(Traits::UNLINKED), || self.is_named(&watch.exec)) => {
                return Err(LocalAnswer::Routine(Marks::empty()));
            }
            Kind::EXEC => Call::Exec(self.exec(script)),
            Kind::CREATE => {
                let entry = self.entry(finder)?;
                ensure_free(&entry.directory, &entry.name)?;
                Call::Create { entry, shape: self.shape() }
            }
            Kind::WRITE if self.has(Traits::STAGED) => Call::Staged { file: self.file(finder)? },
            Kind::WRITE if self.has(Traits::APPEND) => Call::Append { file: self.file(finder)? },
            // The user opened it, as with `>>log`, and it was never the sandbox's to undo.
            Kind::WRITE if self.has(Traits::BEYOND_APPEND) && !finder.floor.may_write(&path) => {
                return Err(LocalAnswer::Routine(Marks::empty()));
            }
            Kind::WRITE => Call::Write { file: self.file(finder)? },
            Kind::DELETE => {
                Call::Delete { file: self.file(finder)?, directory: parent(finder, &path, report.directory)? }
            }
            Kind::RENAME => {
                let entry: Entry = self.entry(finder)?;
                let victim = || finder.find(&entry.path(), report.victim).ok_or(LocalAnswer::Moved);
                Call::Rename {
                    victim: self.has(Traits::VICTIM).then(victim).transpose()?,
                    source: self.file(finder)?,
                    directory: parent(finder, &path, report.directory)?,
                    entry,
                    exchange: self.has(Traits::EXCHANGE),
                }
            }
            Kind::LINK => Call::Link { source: self.file(finder)?, entry: self.entry(finder)? },
            Kind::CHMOD => Call::Chmod { file: self.file(finder)? },
            Kind::TOUCH => Call::Touch { file: self.file(finder)? },
            Kind::LOAD => Call::Load(self.load(finder, watch)?),
            Kind::READ => match self.file(finder)? {
                file if routine::read(
                    self.is_named(&watch.secrets),
                    &Known { is_own: file.own, ..Known::default() },
                ) =>
                {
                    return Err(LocalAnswer::Routine(if file.own { Marks::READ } else { Marks::empty() }));
                }
                file => Call::Read { file },
            },
            Kind::CONNECT => Call::Connect { socket, protocol: self.protocol(), peer: self.peer(finder)? },
            Kind::LISTEN => Call::Listen { socket, protocol: self.protocol(), address: self.peer(finder)? },
            Kind::OUTSIDE => Call::Outside(self.outside(finder)?),
            _ => return Err(LocalAnswer::Fails(Errno::EPERM)),
        })
    }

    fn outside(&self, finder: &mut Finder) -> Result<Outside, LocalAnswer> {
        let (path, needed) = (self.path(), Rights::from_bits_truncate(self.report.number as u32));
        let (subject, reach) = if self.has(Traits::ADDS_NAME) || self.has(Traits::REMOVES_NAME) {
            let kind = if self.has(Traits::ADDS_NAME) { action::Kind::Create } else { action::Kind::Delete };
            let directory = parent(finder, &path, self.report.file)?;
            if self.has(Traits::ADDS_NAME) && !self.has(Traits::VICTIM) {
                ensure_free(&directory, path.file_name().unwrap_or_default())?;
            }
            (directory, Outside { kind, path, is_directory: self.has(Traits::DIRECTORY), shared_inode: None })
        } else {
            let kind = match needed.intersects(Rights::WRITE | Rights::CHANGE) {
                true => action::Kind::Overwrite,
                false if self.has(Traits::PROGRAM) => action::Kind::Exec,
                false => action::Kind::Read,
            };
            let file = self.file(finder)?;
            let reach = Outside::on(kind, path, &file.metadata);
            (file, reach)
        };
        let floor = &finder.floor;
        let is_granted = || {
            let is_listing = reach.is_directory && !reach.writes();
            floor.standing(&reach) == Standing::Granted
                && (is_listing || floor.landlock_cover(&subject.path, reach.writes()).is_some())
        };
        if rings::supply(&finder.link, floor, &subject.path, needed) {
            Err(LocalAnswer::Moved)
        } else if !floor.is_watched() || is_granted() {
            Err(LocalAnswer::Routine(Marks::empty()))
        } else {
            Ok(reach)
        }
    }

    pub fn has(&self, traits: Traits) -> bool {
        self.report.traits.contains(traits)
    }

    fn text(&self, which: Text) -> &OsStr {
        OsStr::from_bytes(self.report.text(self.texts, which).unwrap_or_default())
    }

    pub fn path(&self) -> PathBuf {
        path_from_reversed(self.text(Text::Path).as_bytes())
    }

    fn is_named(&self, names: &Names) -> bool {
        [&self.path(), Path::new(self.text(Text::Named)), Path::new(self.text(Text::Interpreter))]
            .iter()
            .filter_map(|path| path.file_name())
            .any(|name| names.matches(name))
    }

    pub fn executable(&self) -> Executable {
        Executable { path: self.path(), identified: !self.has(Traits::UNLINKED) }
    }

    /// `script` is the last that the process was seen to execute.
    pub fn exec(&self, script: Option<&Executable>) -> Exec {
        let words = |which: Text| {
            let words = self.text(which).as_bytes().split_inclusive(|&byte| byte == 0);
            words.map(|word| OsStr::from_bytes(word.strip_suffix(b"\0").unwrap_or(word)).to_owned())
        };
        let invoked: &OsStr = self.text(Text::Named);
        // The kernel drops the first argument of a `#!` script.
        let title: OsString = words(Text::Title).next().unwrap_or_else(|| invoked.to_owned());
        let Executable { path, identified }: Executable = match script {
            _ if !self.has(Traits::INTERPRETED) => self.executable(),
            Some(script) => script.clone(),
            None => Executable { path: invoked.into(), identified: true },
        };
        Exec {
            path,
            invoked: invoked.into(),
            identified,
            interpreter: self.has(Traits::INTERPRETED).then(|| self.path()),
            argv: std::iter::once(title).chain(words(Text::Arguments)).collect(),
            argv_cut: self.has(Traits::ARGUMENTS_CUT),
        }
    }

    fn file(&self, finder: &mut Finder) -> Result<Object, LocalAnswer> {
        let (path, identity): (PathBuf, Identity) = (self.path(), self.report.file);
        let found: Option<Object> = if self.has(Traits::UNMOUNTED) {
            finder.find_unmounted(&path, identity)
        } else {
            finder.find(&path, identity)
        };
        found.or_else(|| finder.find_unlinked(&path, identity, self.report.tid)).ok_or(LocalAnswer::Moved)
    }

    fn entry(&self, finder: &Finder) -> Result<Entry, LocalAnswer> {
        let path: PathBuf = path_from_reversed(self.text(Text::Entry).as_bytes());
        let name: OsString = path.file_name().ok_or(LocalAnswer::Moved)?.to_owned();
        Ok(Entry { directory: parent(finder, &path, self.report.destination)?, name })
    }

    fn shape(&self) -> Shape {
        match (self.has(Traits::DIRECTORY), self.has(Traits::SYMLINK)) {
            (true, _) => Shape::Directory,
            (_, true) => Shape::Symlink,
            _ => Shape::File,
        }
    }

    fn load(&self, finder: &mut Finder, watch: &Watch) -> Result<Load, LocalAnswer> {
        let file: Object = self.file(finder)?;
        // The hook has found that the caller may load this as code. Only a pin needs a second look at the name.
        let name = if self.is_named(&watch.pinned) { Class::PINNED } else { Class::CODE };
        let is_system =
            || routine::is_system(file.metadata.uid(), file.metadata.mode(), || finder.floor.may_write(&file.path));
        match routine::reading(Class::INTERPRETER, name, file.metadata.is_file()) {
            Reading::Data => return Err(LocalAnswer::Routine(Marks::empty())),
            Reading::CodeUnlessSystem if is_system() => return Err(LocalAnswer::SystemFile),
            Reading::CodeUnlessSystem | Reading::Code => {}
        }
        let named: &Path = Path::new(self.text(Text::Named));
        let base = || match self.report.base as i32 {
            libc::AT_FDCWD => fs::read_link(format!("/proc/{}/cwd", self.report.tid)),
            descriptor => fs::read_link(format!("/proc/{}/fd/{descriptor}", self.report.tid)),
        };
        let named: PathBuf = match named {
            // No symlink was followed.
            _ if named.as_os_str().is_empty() => file.path.clone(),
            _ if named.is_absolute() => named.to_owned(),
            _ => base().map_err(|_| LocalAnswer::Moved)?.join(named),
        };
        Ok(Load { content: self.content(&file), file, named })
    }

    /// The hook sealed the file before this read, and lets the call pass only if the seal is still whole.
    fn content(&self, file: &Object) -> Result<Arc<[u8]>, Unreadable> {
        match file.metadata.len() {
            _ if !file.metadata.is_file() => Err(Unreadable::NotRegular),
            size if size > Load::SIZE_LIMIT => Err(Unreadable::TooLarge),
            _ if self.report.number == 0 => Err(Unreadable::HasWriter),
            size => crate::gate::code::read(file.read()?, size),
        }
    }

    fn protocol(&self) -> Protocol {
        match (self.has(Traits::UNIX), self.has(Traits::DATAGRAM)) {
            (true, _) => Protocol::Unix,
            (_, true) => Protocol::Udp,
            _ => Protocol::Tcp,
        }
    }

    fn peer(&self, finder: &Finder) -> Result<Peer, LocalAnswer> {
        if !self.has(Traits::UNIX) {
            return Ok(Peer::Address(self.report.address.to_socket(self.has(Traits::IPV4))));
        }
        match self.text(Text::Named).as_bytes() {
            [_, _, 0, name @ ..] => Ok(Peer::Abstract(OsStr::from_bytes(name).to_owned())),
            [_, _, path @ ..] => {
                let path: &OsStr = OsStr::from_bytes(path.split(|&byte| byte == 0).next().unwrap_or(path));
                finder.find_socket(path.as_ref(), self.report.tid).map(Peer::Socket).map_err(LocalAnswer::Fails)
            }
            _ => Err(LocalAnswer::Fails(Errno::EINVAL)),
        }
    }
}

fn ensure_free(directory: &Object, name: &OsStr) -> Result<(), LocalAnswer> {
    if directory.child(name).is_ok() { Err(LocalAnswer::Exists) } else { Ok(()) }
}

fn parent(finder: &Finder, path: &Path, identity: Identity) -> Result<Object, LocalAnswer> {
    path.parent().and_then(|directory| finder.find(directory, identity)).ok_or(LocalAnswer::Moved)
}
