//! The TCP listeners on one port, from the kernel's `sock_diag`. To print `/proc/net/tcp`, it goes through every connection.

use std::{
    io,
    net::IpAddr,
    os::fd::{AsRawFd, OwnedFd},
};

use bytemuck::{Pod, Zeroable};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

/// The older request, which takes in both families at once.
const TCPDIAG_GETSOCK: u16 = 18;
const LISTENING: u32 = 1 << 10;
/// The most that the kernel sends at once.
const REPLY_SIZE: usize = 32 * 1024;

/// `struct nlmsghdr`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    numbers: [u32; 2],
}

/// How `struct inet_diag_req` and `struct inet_diag_msg` begin.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Subject {
    family: u8,
    other: [u8; 3],
    port: [u8; 2],
    peers_port: [u8; 2],
    address: [u8; 16],
    rest: [u32; 7],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Request {
    header: Header,
    subject: Subject,
    states: u32,
    tables: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Reply {
    subject: Subject,
    statistics: [u32; 4],
    inode: u32,
}

pub struct SockDiag {
    socket: OwnedFd,
    buffer: Vec<u8>,
}

impl SockDiag {
    pub fn open() -> io::Result<Self> {
        let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkSockDiag);
        let socket = socket::socket(family, SockType::Datagram, SockFlag::SOCK_CLOEXEC, protocol)?;
        Ok(Self { socket, buffer: vec![0; REPLY_SIZE] })
    }

    /// The address and the inode number of each. After an error, the socket may have the rest of a reply in it.
    pub fn listeners(&mut self, port: u16) -> io::Result<Vec<(IpAddr, u64)>> {
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
        let request = Request {
            header: Header { length: size_of::<Request>() as u32, kind: TCPDIAG_GETSOCK, flags, numbers: [0; 2] },
            subject: Subject { port: port.to_be_bytes(), ..Subject::zeroed() },
            states: LISTENING,
            tables: 0,
        };
        socket::send(self.socket.as_raw_fd(), bytemuck::bytes_of(&request), MsgFlags::empty())?;
        let mut found = Vec::new();
        loop {
            let length = socket::recv(self.socket.as_raw_fd(), &mut self.buffer, MsgFlags::MSG_DONTWAIT)?;
            let mut rest = &self.buffer[..length];
            while !rest.is_empty() {
                let Header { length, kind, .. } = read(rest)?;
                let body = rest.get(size_of::<Header>()..length as usize).ok_or(io::ErrorKind::InvalidData)?;
                rest = rest.get((length as usize).next_multiple_of(4)..).unwrap_or_default();
                match kind {
                    TCPDIAG_GETSOCK => found.extend(read::<Reply>(body)?.listener(port)),
                    _ if i32::from(kind) == libc::NLMSG_DONE && read::<i32>(body)? == 0 => return Ok(found),
                    _ => return Err(io::Error::from_raw_os_error(-read::<i32>(body)?)),
                }
            }
        }
    }
}

impl Reply {
    fn listener(self, port: u16) -> Option<(IpAddr, u64)> {
        let Subject { family, address, .. } = self.subject;
        let [a, b, c, d, ..] = address;
        let ip = if i32::from(family) == libc::AF_INET { IpAddr::from([a, b, c, d]) } else { IpAddr::from(address) };
        (self.subject.port == port.to_be_bytes()).then_some((ip, self.inode.into()))
    }
}

fn read<T: Pod>(bytes: &[u8]) -> io::Result<T> {
    bytes.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned).ok_or(io::ErrorKind::InvalidData.into())
}
