//! `connect`, `bind` and `listen`, made on a copy of the caller's descriptor, so that neither the socket nor the address
//! can be swapped.

use std::{
    ffi::OsString,
    net::SocketAddr,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
        unix::{ffi::OsStrExt, fs::FileTypeExt},
    },
    path::Path,
    sync::{Arc, Mutex},
};

use nix::{
    errno::Errno,
    fcntl::{self, AT_FDCWD, AtFlags, FcntlArg, OpenHow, ResolveFlag},
    sys::{
        socket::{SockaddrStorage, getsockname},
        stat,
    },
    unistd,
};
use syshold_sys::socket::{self, ADDRESS_LIMIT};

use super::{
    address::{self, Address},
    broker::{Broker, ReleasedSocket, StandIn},
    caller::Caller,
    fs_context,
    ledger::Identity,
    lock, names,
    node::{Found, HANDLE, Node, Spot},
    peers::{PeerKey, Peers, Repeat},
    resolve::Route,
    syscall::{DONE, Outcome, Return, Stop, Syscall},
};
use crate::call::{Call, Peer, Permit, Protocol, Shape};

#[derive(Clone)]
pub struct Socket {
    pub file: Arc<OwnedFd>,
    pub inode: u64,
    pub domain: i32,
    pub kind: i32,
    /// What the caller has, if not this very socket.
    pub stand_in: Option<Arc<StandIn>>,
}

impl Socket {
    pub fn new(file: OwnedFd) -> nix::Result<Self> {
        let [domain, kind] = [libc::SO_DOMAIN, libc::SO_TYPE].map(|name| socket::option(file.as_fd(), name));
        Ok(Self {
            inode: stat::fstat(&file)?.st_ino,
            domain: domain?,
            kind: kind?,
            file: Arc::new(file),
            stand_in: None,
        })
    }

    pub fn as_given(&self) -> BorrowedFd<'_> {
        self.stand_in.as_ref().map_or(self.file.as_fd(), |stand_in| stand_in.as_given())
    }

    /// Whether it keeps others from an address.
    pub fn is_bound(&self) -> bool {
        match socket::own_address(self.file.as_fd()).and_then(|own| Address::parse(&own, self.domain, false)) {
            Ok(Address::Internet(own)) => own.port() != 0,
            own => matches!(own, Ok(Address::Abstract(_))),
        }
    }

    pub fn protocol(&self) -> Protocol {
        match (self.domain, self.kind) {
            (libc::AF_UNIX, _) => Protocol::Unix,
            (_, libc::SOCK_STREAM) => Protocol::Tcp,
            _ => Protocol::Udp,
        }
    }

    pub fn blocks(&self) -> nix::Result<bool> {
        Ok(fcntl::fcntl(self.as_given(), FcntlArg::F_GETFL)? & libc::O_NONBLOCK == 0)
    }
}

/// An address that may be reached.
#[derive(Default)]
pub struct Destination {
    pub bytes: Vec<u8>,
    /// The address given, and its redirect.
    internet: Option<(SocketAddr, Option<SocketAddr>)>,
    /// The socket file that `bytes` leads to.
    _pinned: Option<Node>,
}

impl Destination {
    /// For an address that the kernel will refuse or ignore.
    pub fn unjudged(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

/// The calls that need to know where each socket has been let to go.
pub struct Sockets {
    peers: Mutex<Peers>,
    /// Only where descriptors cannot be copied.
    broker: Option<Arc<Broker>>,
}

impl Sockets {
    pub fn new(broker: Option<Arc<Broker>>) -> Self {
        Self { peers: Mutex::default(), broker }
    }

    pub fn broker(&self) -> Option<&Broker> {
        self.broker.as_deref()
    }

    fn find(&self, syscall: &Syscall<'_>, descriptor: RawFd) -> nix::Result<Result<Socket, ReleasedSocket>> {
        match self.broker() {
            Some(broker) => broker.find(syscall.caller(), descriptor),
            None => Socket::new(syscall.caller().descriptor(descriptor)?).map(Ok),
        }
    }

    pub fn behind_stand_in(&self, syscall: &Syscall<'_>, descriptor: RawFd) -> Option<Socket> {
        self.broker()?.find(syscall.caller(), descriptor).ok()?.ok().filter(|socket| socket.stand_in.is_some())
    }

    /// The socket of a send, unless the kernel can be left to make it. A unix stream takes no address, so that the
    /// caller's memory does not matter, and nobody can swap the descriptor of a process that has one thread. With a
    /// broker, no descriptor of the sandbox takes an address but by Fast Open.
    pub fn sending(&self, syscall: &Syscall<'_>, descriptor: RawFd, flags: i32) -> nix::Result<Option<Socket>> {
        if self.broker.is_some() && flags & libc::MSG_FASTOPEN == 0 {
            return Ok(self.behind_stand_in(syscall, descriptor));
        }
        let is_alone = self.broker.is_none() && syscall.is_alone()?;
        let socket = self.find(syscall, descriptor)?.map_err(|_| Errno::EISCONN)?;
        Ok(Some(socket).filter(|it| !(is_alone && it.domain == libc::AF_UNIX && it.kind != libc::SOCK_DGRAM)))
    }

    /// Returns once this socket may connect or send to an address, with the one to give the kernel.
    pub fn permit_peer(
        &self,
        syscall: &mut Syscall<'_>,
        socket: &Socket,
        bytes: Vec<u8>,
        is_connect: bool,
    ) -> Result<Destination, Stop> {
        match Address::parse(&bytes, socket.domain, is_connect)? {
            Address::Nobody => Ok(Destination::unjudged(bytes)),
            Address::Internet(given) => {
                let redirect: Option<SocketAddr> =
                    self.reach(syscall, socket, PeerKey::Internet(given), |_| Ok(Peer::Address(given)))?;
                lock(&self.peers).note_route(socket.inode, given, redirect.unwrap_or(given));
                Ok(Destination {
                    bytes: redirect.map_or(bytes, address::internet),
                    internet: Some((given, redirect)),
                    _pinned: None,
                })
            }
            Address::Abstract(name) => {
                self.reach(syscall, socket, PeerKey::Abstract(name.clone()), |_| Ok(Peer::Abstract(name)))?;
                Ok(Destination::unjudged(bytes))
            }
            Address::Path(path) => {
                let found: Found = Route::new(syscall.caller(), libc::AT_FDCWD, path).find(AtFlags::empty())?;
                if !found.file.metadata.file_type().is_socket() {
                    return Err(Errno::ECONNREFUSED.into());
                }
                let peer = |syscall: &mut Syscall<'_>| Ok(Peer::Socket(syscall.object(&found.file, found.path()?)));
                self.reach(syscall, socket, PeerKey::File(Identity::of(&found.file)), peer)?;
                Ok(Destination {
                    bytes: address::unix(found.file.pinned().as_bytes()),
                    internet: None,
                    _pinned: Some(found.file),
                })
            }
        }
    }

    fn reach(
        &self,
        syscall: &mut Syscall<'_>,
        socket: &Socket,
        key: PeerKey,
        peer: impl FnOnce(&mut Syscall<'_>) -> nix::Result<Peer>,
    ) -> Result<Option<SocketAddr>, Stop> {
        let repeat: Repeat = (syscall.image(), socket.protocol(), key);
        if let Some(redirect) = lock(&self.peers).permit(socket.inode, &repeat) {
            return Ok(redirect);
        }
        let peer: Peer = peer(syscall)?;
        let permit: Permit = syscall.ask(Call::Connect { socket: socket.inode, protocol: socket.protocol(), peer })?;
        if permit.repeat {
            lock(&self.peers).allow_repeat(repeat, permit.redirect);
        }
        Ok(permit.redirect)
    }

    pub fn connect(&self, syscall: &mut Syscall<'_>, descriptor: RawFd, address: u64, length: u64) -> Outcome {
        let socket = match self.find(syscall, descriptor)? {
            Ok(socket) => socket,
            Err(settled) => return Ok(self.broker().ok_or(Errno::EISCONN)?.connect_again(&settled)?).and(DONE),
        };
        let to: Destination = self.permit_peer(syscall, &socket, read_address(syscall, address, length)?, true)?;
        let connect = || socket::connect(socket.file.as_fd(), &to.bytes);
        let may_block: bool = socket.kind != libc::SOCK_DGRAM && socket.blocks()?;
        let is_near = to.internet.is_some_and(|(given, real)| real.unwrap_or(given).ip().to_canonical().is_loopback());
        let result: Result<(), Stop> = match (may_block, is_near) {
            (false, _) => connect().map_err(Stop::from),
            (true, true) => syscall.seldom_blocking(connect),
            (true, false) => syscall.blocking(connect),
        };
        let is_under_way: bool =
            matches!(result, Err(Stop::Signalled | Stop::Fail(Errno::EINPROGRESS | Errno::EALREADY | Errno::EINTR)));
        lock(&self.peers).set_connecting(socket.inode, to.internet.filter(|_| is_under_way));
        self.broker().inspect(|broker| broker.note_connect(&socket, is_under_way));
        result.and(DONE)
    }

    /// The socket of a receive, if the gate has a redirect or a stand-in to hide from the caller.
    pub fn receiving(&self, syscall: &Syscall<'_>, descriptor: RawFd) -> Option<Socket> {
        if self.broker.is_some() || lock(&self.peers).is_empty() {
            return self.behind_stand_in(syscall, descriptor);
        }
        let socket = self.find(syscall, descriptor).ok()?.ok()?;
        (socket.protocol() == Protocol::Udp && lock(&self.peers).is_redirected(socket.inode)).then_some(socket)
    }

    pub fn peer_name(&self, syscall: &mut Syscall<'_>, descriptor: RawFd, address: u64, length: u64) -> Outcome {
        if self.broker.is_none() && lock(&self.peers).is_empty() {
            return Ok(Return::Continue);
        }
        let is_redirected = |inode| lock(&self.peers).is_redirected(inode);
        let apparent = match self.find(syscall, descriptor) {
            Ok(Ok(socket)) if socket.stand_in.is_some() || is_redirected(socket.inode) => {
                self.apparent(socket.inode, socket.domain, socket::peer_address(socket.file.as_fd())?)
            }
            Ok(Err(ReleasedSocket { inode, peer: Some((domain, real)), .. })) if is_redirected(inode) => {
                self.apparent(inode, domain, real)
            }
            _ => return Ok(Return::Continue),
        };
        write_sized(syscall, &apparent, address, length)?;
        DONE
    }

    /// A peer's address, as the caller knows it.
    pub fn apparent(&self, socket: u64, domain: i32, real: Vec<u8>) -> Vec<u8> {
        let apparent = match Address::parse(&real, domain, true) {
            Ok(Address::Internet(real)) => lock(&self.peers).apparent(socket, real),
            _ => None,
        };
        apparent.map_or(real, address::internet)
    }
}

/// Writes what fits to a buffer whose size is at `length`, and there the size of the whole.
pub fn write_sized(syscall: &Syscall<'_>, bytes: &[u8], buffer: u64, length: u64) -> nix::Result<()> {
    let room: usize = syscall.caller().value::<i32>(length)?.try_into().map_err(|_| Errno::EINVAL)?;
    syscall.ensure_waiting()?;
    syscall.caller().write(buffer, &bytes[..room.min(bytes.len())])?;
    syscall.caller().write(length, &(bytes.len() as u32).to_ne_bytes())
}

pub fn read_address(syscall: &Syscall<'_>, address: u64, length: u64) -> nix::Result<Vec<u8>> {
    let length: usize = length as u32 as usize;
    if length > ADDRESS_LIMIT { Err(Errno::EINVAL) } else { syscall.caller().bytes(address, length) }
}

pub fn bind(sockets: &Sockets, syscall: &mut Syscall<'_>, descriptor: RawFd, address: u64, length: u64) -> Outcome {
    let socket = sockets.find(syscall, descriptor)?.map_err(|_| Errno::EINVAL)?;
    let bytes: Vec<u8> = read_address(syscall, address, length)?;
    let address: Option<Peer> = match Address::parse(&bytes, socket.domain, false)? {
        Address::Path(path) => return bind_file(syscall, &socket, path),
        Address::Abstract(name) => Some(Peer::Abstract(name)),
        Address::Internet(address) if socket.protocol() == Protocol::Udp => Some(Peer::Address(address)),
        Address::Internet(_) | Address::Nobody => None,
    };
    if let Some(address) = address {
        syscall.ask(Call::Listen { socket: socket.inode, protocol: socket.protocol(), address })?;
    }
    sockets.broker().inspect(|broker| broker.free_addresses());
    socket::bind(socket.file.as_fd(), &bytes)?;
    DONE
}

fn bind_file(syscall: &mut Syscall<'_>, socket: &Socket, path: OsString) -> Outcome {
    let spot: Spot = Route::new(syscall.caller(), libc::AT_FDCWD, path.clone()).spot()?;
    let caller: Caller = syscall.caller();
    let bind = || {
        // `getsockname` repeats the path, so it stays as given wherever that leads to the judged directory.
        unistd::fchdir(caller.handle(libc::AT_FDCWD)?)?;
        let is_direct: bool = leads_to(Path::new(&path), &spot.directory);
        if !is_direct {
            unistd::fchdir(&spot.directory.handle)?;
        }
        let name: &OsString = if is_direct { &path } else { &spot.name };
        socket::bind(socket.file.as_fd(), &address::unix(name.as_bytes())).and(unistd::chdir("/"))
    };
    match names::create(syscall, &spot, Shape::File, || fs_context::privately(bind)) {
        Err(Stop::Fail(Errno::EEXIST)) => Err(Errno::EADDRINUSE.into()),
        outcome => outcome,
    }
}

pub fn listen(sockets: &Sockets, syscall: &mut Syscall<'_>, descriptor: RawFd, backlog: i32) -> Outcome {
    let socket = match sockets.find(syscall, descriptor)? {
        Ok(socket) => socket,
        Err(settled) => return if settled.is_listening { DONE } else { Err(Errno::EINVAL.into()) },
    };
    if socket.protocol() == Protocol::Tcp {
        let bound = || getsockname(socket.file.as_raw_fd()).and_then(internet);
        let address: SocketAddr = bound()?;
        syscall.ask(Call::Listen { socket: socket.inode, protocol: Protocol::Tcp, address: Peer::Address(address) })?;
        if bound()? != address {
            return Err(Stop::Again);
        }
    }
    socket::listen(socket.file.as_fd(), backlog)?;
    sockets.broker().inspect(|broker| broker.note_listen(&socket));
    DONE
}

fn internet(address: SockaddrStorage) -> nix::Result<SocketAddr> {
    let v4: Option<SocketAddr> = address.as_sockaddr_in().map(|&v4| v4.into());
    v4.or_else(|| address.as_sockaddr_in6().map(|&v6| v6.into())).ok_or(Errno::EAFNOSUPPORT)
}

/// Whether this thread, following `path`, would put its last name into `directory`.
fn leads_to(path: &Path, directory: &Node) -> bool {
    let how: OpenHow = OpenHow::new().flags(HANDLE).resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS);
    let parent =
        path.parent().map(|parent| fcntl::openat2(AT_FDCWD, &Path::new(".").join(parent), how).and_then(Node::new));
    parent.is_some_and(|parent| parent.is_ok_and(|parent| parent.is(&directory.metadata)))
}
