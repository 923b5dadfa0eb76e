//! Sockets for a gate that cannot copy a caller's descriptor, as under Docker's default profile. The gate makes each
//! socket itself, and keeps a copy for as long as an address can be given to it.
//!
//! A stream is let go once it is connected or listens, or its peer would never see it close. The kernel makes all
//! sends on streams, and another thread could swap the descriptor first. So the sandbox never has a datagram socket,
//! on which a send could go anywhere: it has a [stand-in](stand_in).

pub mod calls;
mod stand_in;
mod stderrs;
mod table;

use std::{
    io,
    os::fd::{AsFd, OwnedFd, RawFd},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use nix::{
    errno::Errno,
    sys::{
        epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
        stat::{self, SFlag},
    },
};
use syshold_sys::socket;

pub use self::{stand_in::StandIn, table::ReleasedSocket};
use self::{stderrs::Stderrs, table::Table};
use super::{caller::Caller, lock, sockets::Socket, syscall::Syscall};

/// So many sockets can be datagram sockets, or neither connected nor listening. The next gets `ENFILE`.
const LIMIT: usize = 4096;
/// No close is trapped, so this often the broker looks whether the sandbox still has its sockets.
const SWEEP_MILLIS: u8 = 250;

/// In place of an inode number: a process has ended.
const ENDED: u64 = 0;

pub struct Broker {
    table: Mutex<Table>,
    stderrs: Mutex<Stderrs>,
    /// For datagrams to pass on and for connects that end, by the inode number that the sandbox sees.
    events: Epoll,
    stopped: AtomicBool,
}

impl Broker {
    /// Every process of the sandbox descends from `keeper`.
    pub fn start(keeper: u32) -> anyhow::Result<Arc<Self>> {
        for stream in [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()] {
            ensure!(
                socket::option(stream, libc::SO_TYPE) != Ok(libc::SOCK_DGRAM),
                "stdin, stdout and stderr cannot be datagram sockets where `pidfd_getfd` is refused"
            );
        }
        let events = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let broker = Arc::new(Self {
            table: Mutex::new(Table::new(keeper)),
            stderrs: Mutex::default(),
            events,
            stopped: AtomicBool::new(false),
        });
        let attendant = Arc::clone(&broker);
        thread::Builder::new().spawn(move || attendant.attend()).context("cannot start the gate's thread")?;
        Ok(broker)
    }

    /// Sends what the sandbox wrote last, and closes all.
    pub fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        lock(&self.table).clear();
        *lock(&self.stderrs) = Stderrs::default();
    }

    fn attend(&self) {
        let (mut events, mut swept) = ([EpollEvent::empty(); 64], Instant::now());
        while !self.stopped.load(Ordering::SeqCst) {
            let count = self.events.wait(&mut events, SWEEP_MILLIS).unwrap_or(0);
            for inode in events[..count].iter().map(EpollEvent::data) {
                // Locked throughout, or a socket that a bind has just dropped could live on here and keep its address.
                let mut table = lock(&self.table);
                match table.get(inode).and_then(|socket| socket.stand_in) {
                    Some(stand_in) => stand_in.relay(),
                    None if inode == ENDED => lock(&self.stderrs).sweep(),
                    None => table.release_if_connected(inode, true),
                }
            }
            if swept.elapsed() >= Duration::from_millis(SWEEP_MILLIS.into()) {
                lock(&self.table).sweep();
                lock(&self.stderrs).sweep();
                swept = Instant::now();
            }
        }
    }

    /// Gives the caller a new socket. `kind` has the flags too.
    pub fn create(&self, syscall: &Syscall<'_>, domain: i32, kind: i32, protocol: i32) -> nix::Result<RawFd> {
        if lock(&self.table).len() >= LIMIT {
            lock(&self.table).drop_closed(|_| true);
        }
        if lock(&self.table).len() >= LIMIT {
            return Err(Errno::ENFILE);
        }
        let mut socket = Socket::new(socket::create(domain, kind, protocol)?)?;
        if socket.kind == libc::SOCK_DGRAM && domain != libc::AF_NETLINK {
            socket.stand_in = Some(Arc::new(StandIn::new(&socket)?));
        }
        let inode = stat::fstat(socket.as_given())?.st_ino;
        if let Some(stand_in) = &socket.stand_in {
            let event = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT | EpollFlags::EPOLLET, inode);
            stand_in.relayed().into_iter().try_for_each(|end| self.events.add(end, event))?;
        }
        let descriptor = syscall.install(socket.as_given(), kind & libc::SOCK_CLOEXEC != 0)?;
        lock(&self.table).insert(inode, socket, (syscall.caller(), descriptor));
        Ok(descriptor)
    }

    pub fn note_exec(&self, caller: Caller) {
        if let Some(pidfd) = lock(&self.stderrs).note_exec(caller) {
            let _ = self.events.add(pidfd, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, ENDED));
        }
    }

    pub fn copy_stderr(&self, process: Caller) -> Option<OwnedFd> {
        lock(&self.stderrs).copy(process)
    }

    /// The socket behind a descriptor if the gate has it, and else what is known of it.
    pub fn find(&self, caller: Caller, descriptor: RawFd) -> nix::Result<Result<Socket, ReleasedSocket>> {
        let file = caller.stat(descriptor)?;
        if file.st_mode & SFlag::S_IFMT.bits() != SFlag::S_IFSOCK.bits() {
            return Err(Errno::ENOTSOCK);
        }
        let found = lock(&self.table).find(file.st_ino);
        // What was written before this call goes first.
        found.iter().flat_map(|socket| &socket.stand_in).for_each(|stand_in| stand_in.relay());
        Ok(found)
    }

    /// A stream that is neither connected nor listening.
    pub fn stream(&self, inode: u64) -> Option<Socket> {
        lock(&self.table).get(inode)
    }

    /// Before a bind: frees the addresses of sockets that the sandbox has closed.
    pub fn free_addresses(&self) {
        lock(&self.table).drop_closed(Socket::is_bound);
    }

    /// After a connect, of which the caller may not know the end.
    pub fn note_connect(&self, socket: &Socket, is_under_way: bool) {
        if socket.stand_in.is_none() {
            if is_under_way {
                // If this fails, the next sweep lets it go.
                let _ = self
                    .events
                    .add(&socket.file, EpollEvent::new(EpollFlags::EPOLLOUT | EpollFlags::EPOLLET, socket.inode));
            }
            lock(&self.table).release_if_connected(socket.inode, is_under_way);
        }
    }

    pub fn note_listen(&self, socket: &Socket) {
        lock(&self.table).release_listener(socket.inode);
    }

    /// As in the kernel, the first connect after one that was under way succeeds.
    pub fn connect_again(&self, settled: &ReleasedSocket) -> nix::Result<()> {
        if lock(&self.table).take_unreported(settled.inode) { Ok(()) } else { Err(Errno::EISCONN) }
    }
}
