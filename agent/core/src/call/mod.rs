//! What a gate reports, and what the supervisor answers. Both gates speak in these terms, and nothing else of theirs
//! reaches the code that assesses, decides and saves.

mod object;
mod verdict;
mod watch;

use std::{
    ffi::{OsStr, OsString},
    fs::Metadata,
    net::SocketAddr,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, mpsc::Sender},
};

use syshold_abi::Name;

use crate::action::{Action, Kind};
pub use object::{Entry, Object};
pub use verdict::{Marks, Permit, Place, Verdict};
pub use watch::{Interpreter, Names, Pattern, Watch};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CallId(pub u64);

/// Names one successful exec. A fork inherits it, so it survives double forks and orphans.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ImageId(pub u64);

impl ImageId {
    /// What the first process has before it executes the command.
    pub const LAUNCHER: Self = Self(0);
}

#[derive(Clone, Copy, Debug)]
pub struct Actor {
    pub pid: u32,
    pub tid: u32,
    pub image: ImageId,
}

#[derive(Debug)]
pub enum Event {
    /// A call waits for a verdict.
    Call(Box<Request>),
    /// A program started, whether or not its exec was held. Comes before any other event of `image`.
    Started { image: ImageId, parent: ImageId, pid: u32, exec: Exec },
    /// The program that is about to be reported as started, with these arguments, begins a step. The gate has forgotten
    /// what made changes routine.
    Step(Vec<OsString>),
    /// An interpreter loaded, unchanged, the file of an earlier [`Call::Load`] that had [`Permit::repeat`].
    Reloaded { image: ImageId, load: CallId },
    /// An interpreter has been given these bytes with no verdict, as [`Watch::plain_loads_pass`] allows.
    Loaded(Box<Passed>),
    /// This many reports of routine events were dropped.
    Lost(u64),
    /// So many calls were refused because they could not be reported.
    Unheard(u64),
    /// The floor's filter refuses a system call that names no path.
    Forbidden(Forbidden),
    /// Something that the user should know of the gate. Safe to print.
    Note(String),
    /// The gate cannot go on, and the sandbox must end.
    Failed(anyhow::Error),
}

#[derive(Debug)]
pub struct Forbidden {
    pub pid: u32,
    pub what: &'static str,
    pub reason: &'static str,
    /// The caller waits until this is dropped, so that it can be told why.
    pub waiter: Sender<()>,
}

#[derive(Debug)]
pub struct Request {
    pub id: CallId,
    pub actor: Actor,
    pub call: Call,
}

/// A call that is not routine. A verdict applies to these very objects.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a request is boxed as a whole")]
pub enum Call {
    Exec(Exec),
    Create {
        entry: Entry,
        shape: Shape,
    },
    /// An open for writing, or a truncation, of an existing regular file.
    Write {
        file: Object,
    },
    /// An open that can only append. A [`Call::Write`] comes before the descriptor does anything else to the content.
    Append {
        file: Object,
    },
    /// An unlink or an rmdir.
    Delete {
        file: Object,
        directory: Object,
    },
    /// With `exchange`, the victim moves to the source's name.
    Rename {
        source: Object,
        directory: Object,
        entry: Entry,
        victim: Option<Object>,
        exchange: bool,
    },
    Link {
        source: Object,
        entry: Entry,
    },
    /// A change of mode, owner, ACL or extended attribute.
    Chmod {
        file: Object,
    },
    /// A change of timestamps.
    Touch {
        file: Object,
    },
    Load(Load),
    /// An open for reading of a file with a secret's name.
    Read {
        file: Object,
    },
    /// A connect, or a send that names an address. `socket` is the inode number of the caller's socket.
    Connect {
        socket: u64,
        protocol: Protocol,
        peer: Peer,
    },
    /// A `listen` on TCP, or a `bind` of UDP or of an abstract unix socket.
    Listen {
        socket: u64,
        protocol: Protocol,
        address: Peer,
    },
    /// A use of a path that the floor does not grant, where the gate would otherwise not have asked.
    Outside(Outside),
    /// The first write to a file that was opened under [`Verdict::Stage`].
    Staged {
        file: Object,
    },
    /// No system call, but something that the proxy would pass on.
    Proxied(Proxied),
}

#[derive(Clone, Debug, Default)]
pub struct Proxied {
    /// Requests and pushes, or a connection that a client asks of the user's own proxy.
    pub actions: Vec<Action>,
    /// The URL and the start of the body, or the commits. Safe to print.
    pub details: Vec<String>,
}

/// Tokens that a model has used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// As its server says, so not safe to print.
    pub model: String,
    /// Less those of the cache.
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
    /// The reply did not say, so these are worked out from its size.
    pub is_guess: bool,
}

impl Usage {
    pub fn counts(&self) -> [u64; 4] {
        [self.input, self.cache_read, self.cache_write, self.output]
    }

    pub fn counts_mut(&mut self) -> [&mut u64; 4] {
        [&mut self.input, &mut self.cache_read, &mut self.cache_write, &mut self.output]
    }

    pub fn total(&self) -> u64 {
        self.counts().into_iter().fold(0, u64::saturating_add)
    }
}

#[derive(Clone, Debug)]
pub struct Outside {
    pub kind: Kind,
    /// Absolute, with no symlink before the last component.
    pub path: PathBuf,
    pub is_directory: bool,
    /// The device and inode of a file that has other names.
    pub shared_inode: Option<(u64, u64)>,
}

impl Outside {
    pub fn on(kind: Kind, path: PathBuf, file: &Metadata) -> Self {
        let shared_inode = (file.is_file() && file.nlink() > 1).then(|| (file.dev(), file.ino()));
        Self { kind, path, is_directory: file.is_dir(), shared_inode }
    }

    pub fn writes(&self) -> bool {
        !matches!(self.kind, Kind::Read | Kind::Exec)
    }

    pub fn changes_name(&self) -> bool {
        self.kind.changes_name()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Exec {
    /// The file, with symlinks resolved; for a `#!` script, the script.
    pub path: PathBuf,
    /// The path as the caller gave it.
    pub invoked: PathBuf,
    /// False for a memfd or a deleted file.
    pub identified: bool,
    /// The program that a `#!` line named, with symlinks resolved. Known only once the program has started.
    pub interpreter: Option<PathBuf>,
    /// As the caller gave them.
    pub argv: Vec<OsString>,
    pub argv_cut: bool,
}

impl Exec {
    /// The most bytes of arguments that a gate reports.
    pub const ARGV_LIMIT: usize = 16 * 1024;

    /// The path that the program goes by: the invoked one, unless that [yields](Name::yields_to_title) to the title.
    pub fn called(&self) -> &Path {
        let yields = self.invoked.file_name().is_some_and(|name| Name::of(name.as_bytes()).yields_to_title());
        self.argv.first().filter(|_| yields).map_or(&self.invoked, Path::new)
    }

    /// The file name of what an interpreter was told to run, which is code whatever it is called: the `#!` script, or
    /// the first argument that is no option.
    pub fn main_script(&self) -> Option<&OsStr> {
        if self.interpreter.is_some() {
            return self.invoked.file_name();
        }
        Path::new(self.argv.iter().skip(1).find(|word| !word.as_bytes().starts_with(b"-"))?).file_name()
    }
}

/// What a [`Call::Create`] would make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A regular file, a FIFO or a socket.
    File,
    Directory,
    Symlink,
}

/// An interpreter opens a code file.
#[derive(Debug)]
pub struct Load {
    pub file: Object,
    /// The path that the interpreter asked for, made absolute, with its symlinks left in.
    pub named: PathBuf,
    /// If the call is allowed, the interpreter reads these bytes or none.
    pub content: Result<Arc<[u8]>, Unreadable>,
}

impl Load {
    /// A larger file is [`Unreadable::TooLarge`].
    pub const SIZE_LIMIT: u64 = 64 * 1024 * 1024;
}

/// A load that did not wait.
#[derive(Debug)]
pub struct Passed {
    pub actor: Actor,
    pub load: Load,
    /// By these the gate counts the loads that the supervisor has yet to deal with.
    pub ticket: Arc<()>,
}

/// Why a script's bytes could not be fixed. If the load is allowed, the interpreter reads the file as it is.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is larger than 64 MiB")]
    TooLarge,
    #[error("it is open for writing")]
    HasWriter,
    #[error("it is not a regular file")]
    NotRegular,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Tcp,
    Udp,
    Unix,
}

#[derive(Debug)]
pub enum Peer {
    /// As the caller gave it, so perhaps IPv4-mapped or unspecified.
    Address(SocketAddr),
    /// A socket file. Where there is none, the gate fails the call as the kernel would, with no event.
    Socket(Object),
    /// Without the leading NUL.
    Abstract(OsString),
}
