//! What the sandbox has in place of a datagram socket: one end of a `SOCK_SEQPACKET` pair, on which a send ignores its
//! address. Trapped calls act on the real socket. For the rest, such as `write` and `poll`, datagrams are relayed.

use std::{
    collections::VecDeque,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, Mutex},
};

use libc::{MSG_DONTWAIT, MSG_NOSIGNAL, MSG_PEEK, MSG_TRUNC};
use nix::{
    Result,
    errno::Errno,
    fcntl::{self, FcntlArg, OFlag},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::{AddressFamily, SockFlag, SockType, socketpair},
};
use syshold_sys::socket::{self, Received};

use crate::gate::seccomp::{lock, sockets::Socket};

/// More than a socket's default buffer lets a datagram be.
const DATAGRAM_LIMIT: usize = 256 * 1024;
const CONTROL_ROOM: usize = 1024;
/// More datagrams than the pair can hold.
const ARRIVAL_LIMIT: usize = 1024;

pub struct StandIn {
    real: Arc<OwnedFd>,
    control_room: usize,
    /// The end that the sandbox has.
    near: OwnedFd,
    far: OwnedFd,
    /// What came with each datagram that was put into the pair, oldest first. An error is an empty datagram there.
    arrivals: Mutex<VecDeque<Result<Received>>>,
}

impl StandIn {
    pub fn new(real: &Socket) -> Result<Self> {
        let flags = if real.blocks()? { SockFlag::empty() } else { SockFlag::SOCK_NONBLOCK };
        let (near, far) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, flags | SockFlag::SOCK_CLOEXEC)?;
        // Whether a call waits is up to the flags of the sandbox's end.
        fcntl::fcntl(&real.file, FcntlArg::F_SETFL(OFlag::empty()))?;
        let control_room = if real.domain == libc::AF_UNIX { 0 } else { CONTROL_ROOM };
        Ok(Self { real: Arc::clone(&real.file), control_room, near, far, arrivals: Mutex::default() })
    }

    pub fn as_given(&self) -> BorrowedFd<'_> {
        self.near.as_fd()
    }

    /// When one of these becomes ready, there may be something to relay.
    pub fn relayed(&self) -> [BorrowedFd<'_>; 2] {
        [self.real.as_fd(), self.far.as_fd()]
    }

    /// Moves datagrams both ways until it would have to wait. Under a flood it stops sooner, and the next event goes on.
    pub fn relay(&self) {
        let mut buffer = Vec::new();
        for _ in 0..ARRIVAL_LIMIT {
            if !(self.relay_out(&mut buffer) | self.relay_in(&mut buffer)) {
                break;
            }
        }
    }

    /// With no address, it can reach only a peer whose connect was allowed.
    fn relay_out(&self, buffer: &mut Vec<u8>) -> bool {
        let mut arrivals = lock(&self.arrivals);
        let Ok(Received { length, .. }) =
            socket::receive(self.far.as_fd(), &mut [], 0, MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT)
        else {
            return false;
        };
        if length == 0 && is_ready(&self.far, PollFlags::from_bits_retain(libc::POLLRDHUP)) {
            return false;
        }
        buffer.resize(length, 0);
        let sent = socket::receive(self.far.as_fd(), buffer, 0, MSG_PEEK | MSG_DONTWAIT)
            .and_then(|_| socket::send(self.real.as_fd(), &[], buffer, &[], MSG_DONTWAIT | MSG_NOSIGNAL));
        match sent {
            Err(Errno::EAGAIN) => return false,
            Err(Errno::ECONNREFUSED) => self.deliver(&mut arrivals, &[], Err(Errno::ECONNREFUSED)),
            _ => {}
        }
        socket::receive(self.far.as_fd(), &mut [], 0, MSG_DONTWAIT).is_ok()
    }

    fn relay_in(&self, buffer: &mut Vec<u8>) -> bool {
        let mut arrivals = lock(&self.arrivals);
        if !is_ready(&self.real, PollFlags::POLLIN) || !is_ready(&self.far, PollFlags::POLLOUT) {
            return false;
        }
        buffer.resize(DATAGRAM_LIMIT, 0);
        let arrival = socket::receive(self.real.as_fd(), buffer, self.control_room, MSG_DONTWAIT);
        if matches!(arrival, Err(Errno::EAGAIN)) {
            return false;
        }
        self.deliver(&mut arrivals, &buffer[..length_of(&arrival)], arrival);
        true
    }

    fn deliver(&self, arrivals: &mut VecDeque<Result<Received>>, data: &[u8], arrival: Result<Received>) {
        if socket::send(self.far.as_fd(), &[], data, &[], MSG_DONTWAIT | MSG_NOSIGNAL).is_ok() {
            arrivals.drain(..arrivals.len().saturating_sub(ARRIVAL_LIMIT));
            arrivals.push_back(arrival);
        }
    }

    /// As [`socket::receive`] on the real socket would.
    pub fn receive(&self, data: &mut [u8], control_room: usize, flags: i32) -> Result<Received> {
        if flags & libc::MSG_ERRQUEUE != 0 {
            return socket::receive(self.real.as_fd(), data, control_room.min(self.control_room), flags | MSG_DONTWAIT);
        }
        let mut received = loop {
            match self.take(data, flags & MSG_PEEK) {
                Err(Errno::EAGAIN) if flags & MSG_DONTWAIT == 0 => {
                    socket::receive(self.near.as_fd(), &mut [], 0, MSG_PEEK)?
                }
                taken => break taken?,
            };
        };
        if received.length > data.len() {
            received.flags |= MSG_TRUNC;
            received.length = if flags & MSG_TRUNC == 0 { data.len() } else { received.length };
        }
        if received.control.len() > control_room {
            (received.control, received.flags) = (Vec::new(), received.flags | libc::MSG_CTRUNC);
        }
        Ok(received)
    }

    fn take(&self, data: &mut [u8], peek: i32) -> Result<Received> {
        let mut arrivals = lock(&self.arrivals);
        let unread = socket::unread(self.near.as_fd())?;
        let taken = socket::receive(self.near.as_fd(), data, 0, peek | MSG_TRUNC | MSG_DONTWAIT)?;
        // Those that a plain `read` took are gone from the pair, and not yet from here.
        let mut listed: usize = arrivals.iter().map(length_of).sum();
        while let Some(stale) = arrivals.pop_front_if(|first| listed > unread || length_of(first) != taken.length) {
            listed -= length_of(&stale);
        }
        let arrival = if peek == 0 { arrivals.pop_front() } else { arrivals.front().cloned() };
        arrival.unwrap_or(Ok(Received { length: taken.length, ..Received::default() }))
    }
}

fn length_of(arrival: &Result<Received>) -> usize {
    arrival.as_ref().map_or(0, |received| received.length)
}

/// An error counts as ready.
fn is_ready(socket: &impl AsFd, event: PollFlags) -> bool {
    poll(&mut [PollFd::new(socket.as_fd(), event)], PollTimeout::ZERO) == Ok(1)
}
