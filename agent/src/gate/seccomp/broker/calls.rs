//! The calls that are trapped only for the broker's sake.

use std::os::fd::{AsFd, RawFd};

use nix::{
    errno::Errno,
    sys::socket::{AddressFamily, SockFlag, SockType, socketpair},
};
use syshold_sys::socket;

use crate::gate::seccomp::{
    lock,
    sockets::{self, Sockets},
    syscall::{DONE, Outcome, Return, Syscall},
};

const OPTION_LIMIT: u16 = 4096;

pub fn create(sockets: &Sockets, syscall: &Syscall<'_>, [domain, kind, protocol, ..]: [u64; 6]) -> Outcome {
    let broker = sockets.broker().ok_or(Errno::ENOSYS)?;
    Ok(Return::Value(broker.create(syscall, domain as i32, kind as i32, protocol as i32)?.into()))
}

pub fn create_pair(sockets: &Sockets, syscall: &Syscall<'_>, [_, kind, protocol, numbers, ..]: [u64; 6]) -> Outcome {
    let flags = SockFlag::from_bits_truncate(kind as i32);
    let kind = match kind as i32 & !flags.bits() {
        libc::SOCK_STREAM if protocol as i32 == 0 => SockType::Stream,
        // Either end could send to any address, so the caller gets the nearest kind that cannot.
        libc::SOCK_DGRAM | libc::SOCK_RAW => SockType::SeqPacket,
        _ => return Ok(Return::Continue),
    };
    syscall.caller().value::<[RawFd; 2]>(numbers)?;
    let (first, second) = socketpair(AddressFamily::Unix, kind, None, flags | SockFlag::SOCK_CLOEXEC)?;
    let install = |end| syscall.install(end, flags.contains(SockFlag::SOCK_CLOEXEC));
    syscall.caller().write(numbers, bytemuck::bytes_of(&[install(&first)?, install(&second)?]))?;
    if let Some(broker) = sockets.broker().filter(|_| kind == SockType::Stream) {
        lock(&broker.stderrs).note_pair([first, second], syscall.caller().pid()?);
    }
    DONE
}

pub fn own_name(sockets: &Sockets, syscall: &Syscall<'_>, [descriptor, address, length, ..]: [u64; 6]) -> Outcome {
    let Some(socket) = sockets.behind_stand_in(syscall, descriptor as RawFd) else { return Ok(Return::Continue) };
    sockets::write_sized(syscall, &socket::own_address(socket.file.as_fd())?, address, length)?;
    DONE
}

pub fn option(
    sockets: &Sockets,
    syscall: &Syscall<'_>,
    [descriptor, level, name, value, length, _]: [u64; 6],
) -> Outcome {
    let Some(socket) = sockets.behind_stand_in(syscall, descriptor as RawFd) else { return Ok(Return::Continue) };
    let room = u32::try_from(syscall.caller().value::<i32>(length)?).map_err(|_| Errno::EINVAL)?;
    let room = room.min(OPTION_LIMIT.into()) as u16;
    let bytes = socket::option_bytes(socket.file.as_fd(), level as i32, name as i32, room)?;
    sockets::write_sized(syscall, &bytes, value, length)?;
    DONE
}

pub fn set_option(
    sockets: &Sockets,
    syscall: &Syscall<'_>,
    [descriptor, level, name, value, length, _]: [u64; 6],
) -> Outcome {
    let Some(socket) = sockets.behind_stand_in(syscall, descriptor as RawFd) else { return Ok(Return::Continue) };
    let length = u16::try_from(length as u32).ok().filter(|&length| length <= OPTION_LIMIT).ok_or(Errno::EINVAL)?;
    let (level, name) = (level as i32, name as i32);
    socket::set_option_bytes(socket.file.as_fd(), level, name, &syscall.caller().bytes(value, length.into())?)?;
    // A call waits on either socket, so both get its time limit.
    let is_timeout = level == libc::SOL_SOCKET && [libc::SO_RCVTIMEO, libc::SO_SNDTIMEO].contains(&name);
    if is_timeout { Ok(Return::Continue) } else { DONE }
}
