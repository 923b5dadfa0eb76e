//! The calls that are trapped only for the broker's sake.

use std::os::fd::{AsFd, RawFd};

use nix::{errno::Errno, sys::socket::SockFlag};
use syshold_sys::socket;

use super::stand_in;
use crate::gate::seccomp::{
    sockets::{self, Sockets},
    syscall::{DONE, Outcome, Return, Syscall},
};

const OPTION_LIMIT: u16 = 4096;

pub fn create(sockets: &Sockets, syscall: &Syscall<'_>, [domain, kind, protocol, ..]: [u64; 6]) -> Outcome {
    let broker = sockets.broker().ok_or(Errno::ENOSYS)?;
    Ok(Return::Value(broker.create(syscall, domain as i32, kind as i32, protocol as i32)?.into()))
}

/// Either of a pair of datagram sockets could send to any address, so the caller gets the nearest kind that cannot.
pub fn create_pair(syscall: &Syscall<'_>, kind: i32, numbers: u64) -> Outcome {
    let flags = SockFlag::from_bits_truncate(kind);
    if ![libc::SOCK_DGRAM, libc::SOCK_RAW].contains(&(kind & !flags.bits())) {
        return Ok(Return::Continue);
    }
    syscall.caller().value::<[RawFd; 2]>(numbers)?;
    let ((first, second), close_on_exec) = (stand_in::pair(flags)?, flags.contains(SockFlag::SOCK_CLOEXEC));
    let installed = [syscall.install(first, close_on_exec)?, syscall.install(second, close_on_exec)?];
    syscall.caller().write(numbers, bytemuck::bytes_of(&installed))?;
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
