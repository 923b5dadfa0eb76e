//! Which socket is at the other end of a connection on this host. The kernel says so through `sock_diag(7)`.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    os::fd::AsRawFd,
};

use nix::{
    errno::Errno,
    libc,
    sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType},
};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const HEADER_SIZE: usize = 16;
/// In a reply, of `inet_diag_msg::idiag_inode`.
const INODE_OFFSET: usize = HEADER_SIZE + 68;
const UDIAG_SHOW_PEER: u32 = 4;
/// Of the first attribute after a `unix_diag_msg`.
const ATTRIBUTE_OFFSET: usize = HEADER_SIZE + 16;
const UNIX_DIAG_PEER: u16 = 2;

type Reply = [u8; 256];

#[derive(Clone, Copy, Debug)]
pub struct Client {
    address: SocketAddr,
    proxy: SocketAddr,
    /// The inode number of its socket.
    pub socket: u64,
}

impl Client {
    /// None if it has closed its socket already.
    pub(crate) fn at(address: SocketAddr, proxy: SocketAddr) -> io::Result<Option<Self>> {
        Ok(inode(address, proxy)?.map(|socket| Self { address, proxy, socket }))
    }

    /// Whether any process still has the socket. The end of its stream may wait behind a body that nobody is reading.
    pub fn is_there(&self) -> bool {
        inode(self.address, self.proxy).map_or(true, |found| found == Some(self.socket))
    }
}

fn inode(from: SocketAddr, to: SocketAddr) -> io::Result<Option<u64>> {
    let padded = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let family = if from.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let (every_state, any_device, any_cookie) = ([0xff; 4], [0; 4], [0xff; 8]);
    let query = [
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0][..],
        &every_state,
        &from.port().to_be_bytes(),
        &to.port().to_be_bytes(),
        &padded(from),
        &padded(to),
        &any_device,
        &any_cookie,
    ]
    .concat();
    Ok(ask(query)?.and_then(|reply| inode_at(&reply, INODE_OFFSET)))
}

/// The inode number of the socket that a unix socket, given by its own, is connected to.
pub fn unix_peer(socket: u64) -> io::Result<Option<u64>> {
    let (every_state, any_cookie, socket) = ([0xff; 4], [0xff; 8], u32::try_from(socket).map_err(io::Error::other)?);
    let query = [
        &[libc::AF_UNIX as u8, 0, 0, 0][..],
        &every_state,
        &socket.to_ne_bytes(),
        &UDIAG_SHOW_PEER.to_ne_bytes(),
        &any_cookie,
    ];
    let reply = ask(query.concat())?.ok_or_else(|| io::Error::other("the kernel lacks `CONFIG_UNIX_DIAG`"))?;
    let has_peer = reply[ATTRIBUTE_OFFSET + 2..].starts_with(&UNIX_DIAG_PEER.to_ne_bytes());
    Ok(inode_at(&reply, ATTRIBUTE_OFFSET + 4).filter(|_| has_peer))
}

fn inode_at(reply: &Reply, offset: usize) -> Option<u64> {
    Some(u32::from_ne_bytes(reply.as_chunks::<4>().0[offset / 4]).into()).filter(|inode| *inode != 0)
}

/// None if there is no such socket.
fn ask(query: Vec<u8>) -> io::Result<Option<Reply>> {
    let (length, flags) = ((HEADER_SIZE + query.len()) as u32, libc::NLM_F_REQUEST as u16);
    let header = [&length.to_ne_bytes()[..], &SOCK_DIAG_BY_FAMILY.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8]];

    let kernel = socket::socket(
        AddressFamily::Netlink,
        SockType::Datagram,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkSockDiag,
    )?;
    socket::send(kernel.as_raw_fd(), &[header.concat(), query].concat(), MsgFlags::empty())?;
    let mut reply = [0; 256];
    socket::recv(kernel.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT)?;
    let word = |offset: usize| reply.as_chunks::<4>().0[offset / 4];
    if u16::from_ne_bytes([reply[4], reply[5]]) == SOCK_DIAG_BY_FAMILY {
        return Ok(Some(reply));
    }
    match Errno::from_raw(-i32::from_ne_bytes(word(HEADER_SIZE))) {
        Errno::ENOENT => Ok(None),
        errno => Err(errno.into()),
    }
}

/// A kernel with no `tcp_diag` finds no socket at all, and must not pass for a client that has left.
pub(crate) fn check(listener: SocketAddr) -> io::Result<()> {
    let nobody = SocketAddr::new(listener.ip(), 0);
    inode(listener, nobody)?.map(drop).ok_or_else(|| io::Error::other("the kernel lacks `CONFIG_INET_TCP_DIAG`"))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_client_is_known_by_its_socket_until_it_closes_it() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        check(listener.local_addr().unwrap()).unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (accepted, address) = listener.accept().unwrap();
        let client = Client::at(address, accepted.local_addr().unwrap()).unwrap().unwrap();
        assert_eq!(client.socket, nix::sys::stat::fstat(&stream).unwrap().st_ino);
        assert!(client.is_there());
        drop(stream);
        assert!(!client.is_there());
    }
}
