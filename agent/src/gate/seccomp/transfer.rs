//! Sends that may name an address, and receives that would show a redirect.
//!
//! Whether a `sendmsg` names an address is in the caller's memory, so the gate makes the call, and a receiver sees the
//! gate as the sender. A send that can reach only its socket's peer is left to the kernel.

use std::{
    mem::offset_of,
    os::fd::{AsFd, RawFd},
};

use nix::{errno::Errno, sys::signal::Signal};
use syshold_sys::{
    notify,
    socket::{self, ADDRESS_LIMIT, Received},
};

use super::{
    caller::Caller,
    message::{CONTROL_LIMIT, COUNT_LIMIT, Control, Header, Parts},
    sockets::{self, Destination, Socket, Sockets},
    syscall::{Outcome, Return, Stop, Syscall},
};
use crate::call::Protocol;

const DATAGRAM_LIMIT: usize = 16 * 1024 * 1024;
/// How much of a stream is copied at a time.
const CHUNK: usize = 256 * 1024;

pub fn send_to(
    sockets: &Sockets,
    syscall: &mut Syscall<'_>,
    [descriptor, data, length, flags, name, name_length]: [u64; 6],
) -> Outcome {
    let Some(socket) = sockets.sending(syscall, descriptor as RawFd, flags as i32)? else {
        return Ok(Return::Continue);
    };
    let (name, parts): (Vec<u8>, Parts) =
        (sockets::read_address(syscall, name, name_length)?, Parts(vec![[data, length]]));
    send(sockets, syscall, &socket, name, &parts, &Control::default(), flags as i32).map(count)
}

pub fn send_message(
    sockets: &Sockets,
    syscall: &mut Syscall<'_>,
    descriptor: RawFd,
    header: u64,
    flags: i32,
) -> Outcome {
    let Some(socket) = sockets.sending(syscall, descriptor, flags)? else { return Ok(Return::Continue) };
    send_described(sockets, syscall, &socket, header, flags).map(|(sent, _)| count(sent))
}

pub fn send_messages(
    sockets: &Sockets,
    syscall: &mut Syscall<'_>,
    descriptor: RawFd,
    headers: u64,
    messages: u32,
    flags: i32,
) -> Outcome {
    let Some(socket) = sockets.sending(syscall, descriptor, flags)? else { return Ok(Return::Continue) };
    let mut done: usize = 0;
    for index in 0..COUNT_LIMIT.min(messages.into()) {
        let header: u64 = headers.wrapping_add(index * size_of::<libc::mmsghdr>() as u64);
        let (sent, is_whole): (usize, bool) = match send_described(sockets, syscall, &socket, header, flags) {
            Err(_) if done > 0 => break,
            result => result?,
        };
        syscall.ensure_waiting()?;
        syscall.caller().write(header + size_of::<Header>() as u64, &(sent as u32).to_ne_bytes())?;
        done += 1;
        if !is_whole {
            break;
        }
    }
    Ok(count(done))
}

/// How much was sent, and whether that is all.
fn send_described(
    sockets: &Sockets,
    syscall: &mut Syscall<'_>,
    socket: &Socket,
    header: u64,
    flags: i32,
) -> Result<(usize, bool), Stop> {
    let header: Header = syscall.caller().value(header)?;
    let name_length: usize =
        if header.name == 0 { Ok(0) } else { usize::try_from(header.name_length) }.map_err(|_| Errno::EINVAL)?;
    let name: Vec<u8> = syscall.caller().bytes(header.name, name_length.min(ADDRESS_LIMIT))?;
    let (parts, control): (Parts, Control) =
        (Parts::read(syscall.caller(), &header)?, Control::read(syscall.caller(), &header)?);
    send(sockets, syscall, socket, name, &parts, &control, flags).map(|sent| (sent, sent == parts.length()))
}

fn send(
    sockets: &Sockets,
    syscall: &mut Syscall<'_>,
    socket: &Socket,
    name: Vec<u8>,
    parts: &Parts,
    control: &Control,
    flags: i32,
) -> Result<usize, Stop> {
    // The kernel would go on reading our buffer after we had freed it. Callers take this errno to mean "copy".
    if flags & libc::MSG_ZEROCOPY != 0 && socket::option(socket.file.as_fd(), libc::SO_ZEROCOPY) == Ok(1) {
        return Err(Errno::ENOBUFS.into());
    }
    if socket.kind != libc::SOCK_STREAM && parts.length() > DATAGRAM_LIMIT {
        return Err(Errno::EMSGSIZE.into());
    }
    let to: Destination = match socket.protocol() {
        _ if name.is_empty() => Destination::default(),
        Protocol::Tcp if flags & libc::MSG_FASTOPEN == 0 => Destination::default(),
        Protocol::Unix if socket.kind != libc::SOCK_DGRAM => Destination::unjudged(name),
        protocol => sockets.permit_peer(syscall, socket, name, protocol == Protocol::Tcp)?,
    };
    let result: Result<usize, Stop> =
        transmit(syscall, socket, &to.bytes, parts, &control.bytes, flags & !libc::MSG_ZEROCOPY);
    if result == Err(Errno::EPIPE.into()) && flags & libc::MSG_NOSIGNAL == 0 && socket.kind == libc::SOCK_STREAM {
        notify::signal_thread(syscall.caller().pid()?, syscall.caller().0, Signal::SIGPIPE)?;
    }
    result
}

fn transmit(
    syscall: &mut Syscall<'_>,
    socket: &Socket,
    mut to: &[u8],
    parts: &Parts,
    mut control: &[u8],
    flags: i32,
) -> Result<usize, Stop> {
    let (caller, total, mut flags): (Caller, usize, i32) =
        (syscall.caller(), parts.length(), flags | libc::MSG_NOSIGNAL);
    let blocks: bool = flags & libc::MSG_DONTWAIT == 0 && socket.blocks()?;
    let mut sent: usize = 0;
    loop {
        let mut data: Vec<u8> = vec![0; if socket.kind == libc::SOCK_STREAM { CHUNK.min(total - sent) } else { total }];
        let copied = parts.spread(sent, &mut data, |address, piece| caller.read(address, piece)).map_err(Stop::from);
        let send = |flags: i32| socket::send(socket.file.as_fd(), to, &data, control, flags);
        match copied.and_then(|()| exchange(syscall, blocks, flags, send)) {
            Ok(length) if sent + length == total || length == 0 || length < data.len() && !blocks => {
                return Ok(sent + length);
            }
            Ok(length) => sent += length,
            Err(_) if sent > 0 => return Ok(sent),
            Err(stop) => return Err(stop),
        }
        (to, control, flags) = (&[], &[], flags & !libc::MSG_FASTOPEN);
    }
}

/// Makes a send or a receive, and stops leading only if it has to wait.
fn exchange<T>(
    syscall: &mut Syscall<'_>,
    blocks: bool,
    flags: i32,
    mut call: impl FnMut(i32) -> nix::Result<T>,
) -> Result<T, Stop> {
    // A Fast Open that may not wait would start the connection and send nothing.
    let at_once: nix::Result<T> =
        if blocks && flags & libc::MSG_FASTOPEN != 0 { Err(Errno::EAGAIN) } else { call(flags | libc::MSG_DONTWAIT) };
    match at_once {
        Err(Errno::EAGAIN) if blocks => syscall.blocking(|| call(flags)),
        result => Ok(result?),
    }
}

fn receive(
    syscall: &mut Syscall<'_>,
    socket: &Socket,
    parts: &Parts,
    control_room: u64,
    flags: i32,
) -> Result<Received, Stop> {
    let (caller, mut data): (Caller, Vec<u8>) = (syscall.caller(), vec![0; parts.length().min(CHUNK)]);
    let blocks: bool = flags & libc::MSG_DONTWAIT == 0 && socket.blocks()?;
    let control_room = control_room.min(CONTROL_LIMIT) as usize;
    let receive = |flags: i32| match &socket.stand_in {
        Some(stand_in) => stand_in.receive(&mut data, control_room, flags),
        None => socket::receive(socket.file.as_fd(), &mut data, control_room, flags),
    };
    let received: Received = exchange(syscall, blocks, flags, receive)?;
    data.truncate(received.length);
    syscall.ensure_waiting()?;
    parts.spread(0, &mut data, |address, piece| caller.write(address, piece))?;
    Ok(received)
}

pub fn receive_from(
    sockets: &Sockets,
    syscall: &mut Syscall<'_>,
    [descriptor, data, length, flags, name, name_length]: [u64; 6],
) -> Outcome {
    let Some(socket) = sockets.receiving(syscall, descriptor as RawFd) else { return Ok(Return::Continue) };
    let received: Received = receive(syscall, &socket, &Parts(vec![[data, length]]), 0, flags as i32)?;
    sockets::write_sized(syscall, &sockets.apparent(socket.inode, socket.domain, received.address), name, name_length)?;
    Ok(count(received.length))
}

pub fn receive_message(
    sockets: &Sockets,
    syscall: &mut Syscall<'_>,
    descriptor: RawFd,
    address: u64,
    flags: i32,
) -> Outcome {
    let Some(socket) = sockets.receiving(syscall, descriptor) else { return Ok(Return::Continue) };
    receive_described(sockets, syscall, &socket, address, flags).map(count)
}

/// Receives one message, as this call may.
pub fn receive_messages(
    sockets: &Sockets,
    syscall: &mut Syscall<'_>,
    [descriptor, headers, messages, flags, ..]: [u64; 6],
) -> Outcome {
    let socket = sockets.receiving(syscall, descriptor as RawFd).filter(|_| messages as u32 > 0);
    let Some(socket) = socket else { return Ok(Return::Continue) };
    let length = receive_described(sockets, syscall, &socket, headers, flags as i32 & !libc::MSG_WAITFORONE)?;
    syscall.caller().write(headers + size_of::<Header>() as u64, &(length as u32).to_ne_bytes())?;
    Ok(count(1))
}

fn receive_described(
    sockets: &Sockets,
    syscall: &mut Syscall<'_>,
    socket: &Socket,
    address: u64,
    flags: i32,
) -> Result<usize, Stop> {
    let (header, field) = (syscall.caller().value::<Header>(address)?, |offset: usize| address + offset as u64);
    let received: Received =
        receive(syscall, socket, &Parts::read(syscall.caller(), &header)?, header.control_length, flags)?;
    if header.name != 0 {
        let sender = sockets.apparent(socket.inode, socket.domain, received.address);
        sockets::write_sized(syscall, &sender, header.name, field(offset_of!(Header, name_length)))?;
    }
    syscall.caller().write(header.control, &received.control)?;
    syscall.caller().write(field(offset_of!(Header, control_length)), &received.control.len().to_ne_bytes())?;
    syscall.caller().write(field(offset_of!(Header, flags)), &received.flags.to_ne_bytes())?;
    Ok(received.length)
}

fn count(count: usize) -> Return {
    Return::Value(count as i64)
}
