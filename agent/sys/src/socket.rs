//! Socket calls on addresses and control messages as raw bytes, which the seccomp gate passes on for a caller.

use std::{
    ffi::c_int,
    io::IoSliceMut,
    mem,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
};

use nix::{
    Result,
    errno::Errno,
    sys::socket::{ControlMessageOwned, MsgFlags, recvmsg},
};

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

/// The values of these hold or make a pointer or a descriptor, which would be ours and not a caller's.
fn check_plain(level: c_int, name: c_int) -> Result<()> {
    const SO_PEERPIDFD: c_int = 77;
    let indirect = [
        libc::SO_ATTACH_FILTER,
        libc::SO_ATTACH_BPF,
        libc::SO_ATTACH_REUSEPORT_CBPF,
        libc::SO_ATTACH_REUSEPORT_EBPF,
        SO_PEERPIDFD,
    ];
    let is_indirect = level == libc::SOL_TCP || level == libc::SOL_SOCKET && indirect.contains(&name);
    if is_indirect { Err(Errno::ENOPROTOOPT) } else { Ok(()) }
}

/// An option of a datagram socket, in at most `room` bytes.
pub fn option_bytes(socket: BorrowedFd<'_>, level: c_int, name: c_int, room: u16) -> Result<Vec<u8>> {
    check_plain(level, name)?;
    let (mut value, mut length) = (vec![0; room.into()], libc::socklen_t::from(room));
    // SAFETY: `length` is the size of `value`. It is all zero, so an option that reads a count there finds none.
    Errno::result(unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, name, value.as_mut_ptr().cast(), &mut length)
    })?;
    value.truncate(length as usize);
    Ok(value)
}

pub fn set_option_bytes(socket: BorrowedFd<'_>, level: c_int, name: c_int, value: &[u8]) -> Result<()> {
    check_plain(level, name)?;
    // SAFETY: the length is the slice's own.
    Errno::result(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value.as_ptr().cast(), value.len() as _) })
        .map(drop)
}

/// Takes any numbers, as the kernel does and nix does not.
pub fn create(domain: c_int, kind: c_int, protocol: c_int) -> Result<OwnedFd> {
    // SAFETY: the call takes no pointer.
    let made = Errno::result(unsafe { libc::socket(domain, kind | libc::SOCK_CLOEXEC, protocol) })?;
    // SAFETY: the kernel has just made this descriptor for us.
    Ok(unsafe { OwnedFd::from_raw_fd(made) })
}

pub fn own_address(socket: BorrowedFd<'_>) -> Result<Vec<u8>> {
    address_by(libc::getsockname, socket)
}

pub fn peer_address(socket: BorrowedFd<'_>) -> Result<Vec<u8>> {
    address_by(libc::getpeername, socket)
}

type AddressCall = unsafe extern "C" fn(c_int, *mut libc::sockaddr, *mut libc::socklen_t) -> c_int;

fn address_by(call: AddressCall, socket: BorrowedFd<'_>) -> Result<Vec<u8>> {
    let (mut address, mut length) = (vec![0; ADDRESS_LIMIT], ADDRESS_LIMIT as libc::socklen_t);
    // SAFETY: `length` is the size of `address`.
    Errno::result(unsafe { call(socket.as_raw_fd(), address.as_mut_ptr().cast(), &mut length) })?;
    address.truncate(length as usize);
    Ok(address)
}

/// How many bytes wait to be received.
pub fn unread(socket: BorrowedFd<'_>) -> Result<usize> {
    let mut count: c_int = 0;
    // SAFETY: the request writes one int.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::FIONREAD, &mut count) }).map(|_| count as usize)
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

/// It does not allocate, so it serves between `fork` and `exec`.
pub fn send_descriptor(socket: BorrowedFd<'_>, data: &[u8], descriptor: BorrowedFd<'_>, flags: c_int) -> Result<()> {
    const LENGTH: usize = size_of::<libc::cmsghdr>() + size_of::<RawFd>();
    let [low, high]: [c_int; 2] = bytemuck::cast(LENGTH);
    let control = [low, high, libc::SOL_SOCKET, libc::SCM_RIGHTS, descriptor.as_raw_fd()];
    send(socket, &[], data, bytemuck::bytes_of(&control), flags).map(drop)
}

/// Fills `data` from one message on a unix stream, and returns the descriptor that came with it.
pub fn receive_exact(socket: BorrowedFd<'_>, data: &mut [u8]) -> Result<Option<OwnedFd>> {
    let (wanted, mut control) = (data.len(), nix::cmsg_space!(RawFd));
    let flags = MsgFlags::MSG_CMSG_CLOEXEC | MsgFlags::MSG_WAITALL;
    let mut parts = [IoSliceMut::new(data)];
    let message = match recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), flags) {
        Err(Errno::EINTR) => return receive_exact(socket, data),
        received => received?,
    };
    let mut descriptors = Vec::new();
    for part in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(received) = part {
            // SAFETY: the kernel has just made these descriptors for us.
            descriptors.extend(received.into_iter().map(|it| unsafe { OwnedFd::from_raw_fd(it) }));
        }
    }
    if message.bytes == wanted { Ok(descriptors.pop()) } else { Err(Errno::EPIPE) }
}

#[derive(Clone, Default)]
pub struct Received {
    /// With `MSG_TRUNC`, perhaps more than there was room for.
    pub length: usize,
    pub address: Vec<u8>,
    pub control: Vec<u8>,
    pub flags: c_int,
}

/// A unix socket must get no `control_room`, since it could bring descriptors that nobody would close.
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
