//! Connecting, sending to an address, and listening.

use aya_ebpf::{
    macros::{btf_map, lsm},
    programs::LsmContext,
};
use syshold_abi::{Address, Hold, Kind, Ruling, Text, Traits};

use super::{
    pointer,
    routes::{self, Keyed},
};
use crate::{
    kernel::{
        self, Array, Cache, Inode, Message, Slot, Sock, SockAddr, Socket, Task,
        errno::{EACCES, EPERM},
    },
    sandbox::{Outcome, Sandbox, hook},
};

const PORTS: usize = 1 << 16;

#[repr(C)]
struct Repeat {
    real: Address,
    /// The serial of its hold, which began before the supervisor looked who listens there.
    since: u64,
}

/// By image and by address with its protocol: where a connect that may be repeated really goes.
#[btf_map]
static PEERS: Cache<Keyed, Repeat, { 1 << 13 }> = Cache::new();
/// By port: a serial from when anybody on the host last listened there. Zero stands for a port that the kernel chose.
#[btf_map]
static LISTENS: Array<u64, PORTS> = Array::new();
/// A sandbox, the inode number of one of its sockets, and the socket file which that one may reach.
#[btf_map]
static ADMITTED: Cache<[u64; 4], u64, { 1 << 12 }> = Cache::new();

#[inline(always)]
fn given(context: &LsmContext) -> SockAddr {
    SockAddr { start: pointer(context, 1), length: context.arg(2) }
}

#[lsm(hook = "socket_connect")]
fn socket_connect(context: LsmContext) -> i32 {
    let inside = |sandbox: &mut Sandbox| match given(&context).family() {
        // That disconnects.
        SockAddr::UNSPECIFIED => Ok(()),
        _ => reach(sandbox, Socket(pointer(&context, 0)), &given(&context)),
    };
    hook(inside, || ())
}

#[lsm(hook = "socket_sendmsg")]
fn socket_sendmsg(context: LsmContext) -> i32 {
    let (socket, message): (Socket, Message) = (Socket(pointer(&context, 0)), Message(pointer(&context, 1)));
    if socket.is_datagram() && message.has_control() && Task::sandbox().is_some() && message.may_reroute() {
        return kernel::status(Err(EPERM));
    }
    match message.destination() {
        Some(to) if socket.is_datagram() || message.connects() => hook(|sandbox| reach(sandbox, socket, &to), || ()),
        _ => 0,
    }
}

/// How the kernel will read this address: `UNIX`, `IPV4`, or nothing for IPv6. `None` if it will not use it.
#[inline(always)]
fn form(sock: Sock, address: &SockAddr) -> Option<Traits> {
    match (sock.family(), address.family()) {
        (SockAddr::UNIX, SockAddr::UNIX) if address.length > 2 => Some(Traits::UNIX),
        // IPv4 takes an address with no family for one of its own.
        (SockAddr::INET, SockAddr::INET | SockAddr::UNSPECIFIED) | (SockAddr::INET6, SockAddr::INET) => {
            (address.length >= 16).then_some(Traits::IPV4)
        }
        (SockAddr::INET6, SockAddr::INET6) => (address.length >= 24).then_some(Traits::empty()),
        _ => None,
    }
}

#[inline(always)]
fn describe(slot: &mut Slot, socket: Socket, form: Traits, address: &SockAddr) {
    (slot.report.number, slot.report.traits) = (socket.inode_number(), form);
    slot.report.traits.set(Traits::DATAGRAM, socket.is_datagram());
    if form.contains(Traits::UNIX) {
        slot.text(Text::Named, Traits::empty(), |slot| slot.push_bytes(address.start, address.length));
    } else {
        slot.report.address = address.address(form.contains(Traits::IPV4));
    }
}

#[inline(always)]
fn reach(sandbox: &mut Sandbox, socket: Socket, to: &SockAddr) -> Outcome {
    let sock: Sock = socket.sock().ok_or(EPERM)?;
    let Some(form) = form(sock, to).filter(|_| socket.inode_number() != 0) else { return Ok(()) };
    let is_unix: bool = form.contains(Traits::UNIX);
    let address: Address = to.address(form.contains(Traits::IPV4));
    let peer: Keyed = Keyed {
        owner: sandbox.thread()?.heritage.image,
        address: Address { tag: socket.is_datagram().into(), ..address },
    };
    if !is_unix {
        // A second `connect` on TCP only asks how the first one went.
        if !socket.is_datagram() && !sock.is_closed() && routes::exists(sock, &address) {
            return Ok(());
        }
        if let Some(repeat) = PEERS.get(&peer).filter(|repeat| last_listen(&repeat.real) < repeat.since) {
            return routes::add(sock, &address, &repeat.real);
        }
    }
    let Hold { answer, serial, .. } = sandbox.hold(Kind::CONNECT, |slot| describe(slot, socket, form, to))?;
    if is_unix {
        return Ok(());
    }
    let real: Address = if answer.ruling.contains(Ruling::REDIRECT) { answer.redirect } else { address };
    if answer.ruling.contains(Ruling::REPEAT) {
        PEERS.insert(&peer, &Repeat { real, since: serial });
    }
    routes::add(sock, &address, &real)
}

#[inline(never)]
fn last_listen(address: &Address) -> u64 {
    let at = |port: u32| LISTENS.get(&port).map_or(u64::MAX, |time| *time);
    at(0).max(at(address.port))
}

/// The sandbox that had this port to itself may have it no longer.
#[inline(never)]
fn note_listen(sock: Sock) {
    if matches!(sock.family(), SockAddr::INET | SockAddr::INET6)
        && let Some(time) = LISTENS.get(&sock.local_address().port)
    {
        *time = kernel::unique();
    }
}

#[lsm(hook = "socket_bind")]
fn socket_bind(context: LsmContext) -> i32 {
    let inside = |sandbox: &mut Sandbox| {
        let (socket, address): (Socket, SockAddr) = (Socket(pointer(&context, 0)), given(&context));
        let Some(form) = form(socket.sock().ok_or(EPERM)?, &address) else { return Ok(()) };
        // A path is judged as a new file, and TCP when it listens.
        let listens: bool = if form.contains(Traits::UNIX) { address.is_abstract() } else { socket.is_datagram() };
        if listens && socket.inode_number() != 0 {
            sandbox.hold(Kind::LISTEN, |slot| describe(slot, socket, form, &address))?;
        }
        Ok(())
    };
    hook(inside, || ())
}

#[lsm(hook = "socket_listen")]
fn socket_listen(context: LsmContext) -> i32 {
    let inside = |sandbox: &mut Sandbox| {
        let socket: Socket = Socket(pointer(&context, 0));
        let sock: Sock = socket.sock().ok_or(EPERM)?;
        if matches!(sock.family(), SockAddr::INET | SockAddr::INET6) && !socket.is_datagram() {
            sandbox.hold(Kind::LISTEN, |slot| {
                slot.report.traits.set(Traits::IPV4, sock.family() == SockAddr::INET);
                (slot.report.number, slot.report.address) = (socket.inode_number(), sock.local_address());
            })?;
        }
        Ok(())
    };
    let status = hook(inside, || ());
    if let Some(sock) = Socket(pointer(&context, 0)).sock() {
        note_listen(sock);
    }
    status
}

#[inline(always)]
pub fn admit(sandbox: u64, socket: u64, file: Inode) {
    ADMITTED.insert(&[sandbox, socket, file.0.address(), file.number()], &0);
}

/// A path was judged before the kernel looked it up, so check where it led. These two hooks run under a spinlock, where
/// a call cannot be held. An abstract name means the same socket at both times, and needs no check.
#[inline(always)]
fn verify(sandbox: &Sandbox, socket: Socket, peer: Sock) -> Outcome {
    let Some([inode, number]) = peer.unix_file() else { return Ok(()) };
    ADMITTED.get(&[sandbox.id, socket.inode_number(), inode, number]).map(drop).ok_or(EACCES)
}

#[lsm(hook = "unix_stream_connect")]
fn unix_stream_connect(context: LsmContext) -> i32 {
    hook(
        |sandbox| verify(sandbox, Sock(pointer(&context, 0)).socket().ok_or(EPERM)?, Sock(pointer(&context, 1))),
        || (),
    )
}

#[lsm(hook = "unix_may_send")]
fn unix_may_send(context: LsmContext) -> i32 {
    let inside = |sandbox: &mut Sandbox| {
        let socket: Socket = Socket(pointer(&context, 0));
        let peer: Sock = Socket(pointer(&context, 1)).sock().ok_or(EPERM)?;
        if socket.sock().ok_or(EPERM)?.is_connected_to(peer) { Ok(()) } else { verify(sandbox, socket, peer) }
    };
    hook(inside, || ())
}
