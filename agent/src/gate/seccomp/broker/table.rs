//! The sockets that the broker has, and what it remembers of those that it has let go.

use std::{
    collections::{BTreeMap, HashMap},
    os::fd::{AsFd, RawFd},
};

use nix::unistd::Pid;
use syshold_sys::socket;

use crate::gate::{
    loopback::sockets_of,
    seccomp::{caller::Caller, sockets::Socket},
};

/// Inode numbers of sockets rise, so the latest are remembered.
const SETTLED_LIMIT: usize = 16 * 1024;
/// A socket counts as closed after so many sweeps without it. One can miss a socket that is on its way to another process.
const SWEEPS: u8 = 4;

/// A socket that can be given no address any more: one that was let go, accepted, or made as one of a pair.
#[derive(Clone, Default)]
pub struct ReleasedSocket {
    pub inode: u64,
    pub is_listening: bool,
    /// Its domain and the real address of its peer, if the gate connected it.
    pub peer: Option<(i32, Vec<u8>)>,
    is_unreported: bool,
}

struct Held {
    socket: Socket,
    last_seen: (Caller, RawFd),
    misses: u8,
}

/// By the inode number that the sandbox sees.
pub struct Table {
    keeper: u32,
    held: HashMap<u64, Held>,
    settled: BTreeMap<u64, ReleasedSocket>,
}

impl Table {
    pub fn new(keeper: u32) -> Self {
        Self { keeper, held: HashMap::new(), settled: BTreeMap::new() }
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn insert(&mut self, inode: u64, socket: Socket, last_seen: (Caller, RawFd)) {
        self.held.insert(inode, Held { socket, last_seen, misses: 0 });
    }

    pub fn get(&self, inode: u64) -> Option<Socket> {
        self.held.get(&inode).map(|held| held.socket.clone())
    }

    pub fn find(&self, inode: u64) -> Result<Socket, ReleasedSocket> {
        self.get(inode).ok_or_else(|| {
            self.settled.get(&inode).cloned().unwrap_or(ReleasedSocket { inode, ..ReleasedSocket::default() })
        })
    }

    pub fn release_if_connected(&mut self, inode: u64, is_unreported: bool) {
        let stream = self.get(inode).filter(|it| it.stand_in.is_none() && it.domain != libc::AF_NETLINK);
        let peer = stream.and_then(|stream| Some((stream.domain, socket::peer_address(stream.file.as_fd()).ok()?)));
        if peer.is_some() {
            self.release(ReleasedSocket { inode, is_listening: false, peer, is_unreported });
        }
    }

    pub fn release_listener(&mut self, inode: u64) {
        self.release(ReleasedSocket { inode, is_listening: true, ..ReleasedSocket::default() });
    }

    fn release(&mut self, settled: ReleasedSocket) {
        self.held.remove(&settled.inode);
        if self.settled.len() == SETTLED_LIMIT {
            self.settled.pop_first();
        }
        self.settled.insert(settled.inode, settled);
    }

    pub fn take_unreported(&mut self, inode: u64) -> bool {
        self.settled.get_mut(&inode).is_some_and(|settled| std::mem::take(&mut settled.is_unreported))
    }

    pub fn sweep(&mut self) {
        for inode in Vec::from_iter(self.held.keys().copied()) {
            self.release_if_connected(inode, false);
        }
        self.count_misses(&|_| true);
        self.drop_where(|held| held.misses >= SWEEPS);
    }

    /// Drops at once those of some kind that the sandbox has closed. It looks twice, since a fork can slip past one look.
    pub fn drop_closed(&mut self, is_wanted: impl Fn(&Socket) -> bool) {
        if self.count_misses(&is_wanted) {
            self.count_misses(&is_wanted);
            self.drop_where(|held| held.misses >= 2 && is_wanted(&held.socket));
        }
    }

    pub fn clear(&mut self) {
        self.drop_where(|_| true);
    }

    fn drop_where(&mut self, is_gone: impl Fn(&Held) -> bool) {
        let gone = self.held.extract_if(|_, held| is_gone(held));
        gone.filter_map(|(_, held)| held.socket.stand_in).for_each(|stand_in| stand_in.relay());
    }

    /// Returns whether any was missed.
    fn count_misses(&mut self, is_wanted: &dyn Fn(&Socket) -> bool) -> bool {
        let (mut everywhere, mut has_missed) = (None, false);
        for (inode, held) in self.held.iter_mut().filter(|(_, held)| is_wanted(&held.socket)) {
            let (caller, descriptor) = held.last_seen;
            let place = if held.misses == 0 && caller.stat(descriptor).is_ok_and(|file| file.st_ino == *inode) {
                Some(held.last_seen)
            } else {
                everywhere.get_or_insert_with(|| all_sockets(self.keeper)).get(inode).copied()
            };
            (held.last_seen, held.misses) =
                place.map_or((held.last_seen, held.misses.saturating_add(1)), |place| (place, 0));
            has_missed |= place.is_none();
        }
        has_missed
    }
}

fn all_sockets(keeper: u32) -> HashMap<u64, (Caller, RawFd)> {
    let mut sockets = HashMap::new();
    for pid in syshold_sys::process::descendants(keeper) {
        let caller = Caller(Pid::from_raw(pid.cast_signed()));
        sockets.extend(sockets_of(pid).map(|(inode, descriptor)| (inode, (caller, descriptor))));
    }
    sockets
}
