//! Socket calls on addresses and control messages as raw bytes, which the seccomp gate passes on for a caller.

use std::{
    ffi::c_int,
    mem,
    os::fd::{AsRawFd, BorrowedFd},
};

use nix::{Result, errno::Errno};

/// The size of a `sockaddr_storage`.
pub const ADDRESS_LIMIT: usize = 128;

/// An integer option at the socket level.
pub fn option(socket: BorrowedFd<'_>, name: c_int) -> Result<c_int> {
    let (mut value, mut length): (c_int, libc::socklen_t) = (0, size_of::<c_int>() as _);
    // SAFETY: `length` is the size of `value`.
    let result =
        unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, (&raw mut value).cast(), &mut length) };
    Errno::result(result).map(|_| value)
}

pub fn connect(socket: BorrowedFd<'_>, address: &[u8]) -> Result<()> {
    // SAFETY: the length is the slice's own.
    Errno::result(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as _) }).map(drop)
}

pub fn bind(socket: BorrowedFd<'_>, address: &[u8]) -> Result<()> {
    // SAFETY: the length is the slice's own.
    Errno::result(unsafe { libc::bind(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as _) }).map(drop)
}

/// Takes any backlog, as the kernel does and nix does not.
pub fn listen(socket: BorrowedFd<'_>, backlog: c_int) -> Result<()> {
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::listen(socket.as_raw_fd(), backlog) }).map(drop)
}

fn header(address: *mut [u8], data: &mut libc::iovec, control: *mut [u8]) -> libc::msghdr {
    // SAFETY: a `msghdr` is pointers and integers, for which zero is a value.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    if !address.is_empty() {
        (header.msg_name, header.msg_namelen) = (address.cast(), address.len() as _);
    }
    (header.msg_iov, header.msg_iovlen) = (data, 1);
    (header.msg_control, header.msg_controllen) = (control.cast(), control.len() as _);
    header
}

/// An empty address is none. Any descriptor in `control` must be one that the caller means to give away.
pub fn send(socket: BorrowedFd<'_>, address: &[u8], data: &[u8], control: &[u8], flags: c_int) -> Result<usize> {
    let mut data = libc::iovec { iov_base: data.as_ptr().cast_mut().cast(), iov_len: data.len() };
    let header: libc::msghdr = header((&raw const *address).cast_mut(), &mut data, (&raw const *control).cast_mut());
    // SAFETY: the header describes three live slices, which the kernel only reads.
    Errno::result(unsafe { libc::sendmsg(socket.as_raw_fd(), &header, flags) }).map(isize::cast_unsigned)
}

pub struct Received {
    /// With `MSG_TRUNC`, perhaps more than there was room for.
    pub length: usize,
    pub address: Vec<u8>,
    pub control: Vec<u8>,
    pub flags: c_int,
}

/// Not for a unix socket, whose control messages could bring descriptors that nobody would close.
pub fn receive(socket: BorrowedFd<'_>, data: &mut [u8], control_room: usize, flags: c_int) -> Result<Received> {
    let (mut address, mut control): (Vec<u8>, Vec<u8>) = (vec![0; ADDRESS_LIMIT], vec![0; control_room]);
    let mut data = libc::iovec { iov_base: data.as_mut_ptr().cast(), iov_len: data.len() };
    let mut header: libc::msghdr = header(address.as_mut_slice(), &mut data, control.as_mut_slice());
    // SAFETY: the header describes three live slices that nothing else refers to.
    let length: isize = Errno::result(unsafe { libc::recvmsg(socket.as_raw_fd(), &mut header, flags) })?;
    address.truncate(header.msg_namelen as _);
    control.truncate(header.msg_controllen as _);
    Ok(Received { length: length.cast_unsigned(), address, control, flags: header.msg_flags })
}
