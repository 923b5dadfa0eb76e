//! Sockets and their addresses.

use aya_ebpf::{bindings::bpf_sock_addr, helpers::generated as bpf, programs::SockAddrContext};
use syshold_abi::{Address, Field, routine};

use super::{File, Pointer, fresh, repeat};

#[derive(Clone, Copy)]
pub struct Socket(pub Pointer);

impl Socket {
    /// Zero for one that the kernel keeps for itself, as NFS does.
    #[inline(always)]
    pub fn inode_number(self) -> u64 {
        self.0.follow(Field::SocketFile).and_then(|file| File(file).inode()).map_or(0, |inode| inode.number())
    }

    #[inline(always)]
    pub fn is_datagram(self) -> bool {
        const SOCK_DGRAM: u16 = 2;
        self.0.load::<u16>(Field::SocketType) == SOCK_DGRAM
    }

    #[inline(always)]
    pub fn sock(self) -> Option<Sock> {
        self.0.follow(Field::SocketSock).map(Sock)
    }
}

#[derive(Clone, Copy)]
pub struct Sock(pub Pointer);

impl Sock {
    #[inline(always)]
    pub fn socket(self) -> Option<Socket> {
        self.0.follow(Field::SockSocket).map(Socket)
    }

    #[inline(always)]
    pub fn family(self) -> u16 {
        self.0.load(Field::SockFamily)
    }

    /// Of a TCP socket: neither connecting nor connected.
    #[inline(always)]
    pub fn is_closed(self) -> bool {
        const TCP_CLOSE: u8 = 7;
        self.0.load::<u8>(Field::SockState) == TCP_CLOSE
    }

    #[inline(always)]
    pub fn cookie(self) -> u64 {
        // SAFETY: see the parent module.
        unsafe { bpf::bpf_get_socket_cookie(self.0.0.cast_mut().cast()) }
    }

    /// What `getsockname` would give for an IP socket.
    #[inline(always)]
    pub fn local_address(self) -> Address {
        let port: u32 = self.0.load::<u16>(Field::SockPort).to_be().into();
        match self.family() {
            SockAddr::INET => Address::v4(self.0.load(Field::SockAddress4), port),
            _ => Address { host: self.0.probe(Field::SockAddress6), port, tag: 0 },
        }
    }

    /// The address and the number of the inode that a unix socket is bound to, if it is bound to a path.
    #[inline(always)]
    pub fn unix_file(self) -> Option<[u64; 2]> {
        let dentry: u64 = self.0.probe(Field::UnixDentry);
        let inode: u64 = Pointer::new(Some(dentry).filter(|&dentry| dentry != 0)?).probe(Field::DentryInode);
        Some([inode, Pointer::new(inode).probe(Field::InodeNumber)])
    }

    #[inline(always)]
    pub fn is_connected_to(self, other: Self) -> bool {
        self.0.probe::<u64>(Field::UnixPeer) == other.0.address()
    }
}

/// The kernel's copy of an address that a caller gave.
#[derive(Clone, Copy)]
pub struct SockAddr {
    pub start: Pointer,
    pub length: u32,
}

impl SockAddr {
    pub const UNSPECIFIED: u16 = 0;
    pub const UNIX: u16 = 1;
    pub const INET: u16 = 2;
    pub const INET6: u16 = 10;

    #[inline(always)]
    pub fn family(&self) -> u16 {
        self.start.probe_here()
    }

    /// The first byte of `sun_path` is NUL.
    #[inline(always)]
    pub fn is_abstract(&self) -> bool {
        self.start.probe_here::<[u8; 3]>()[2] == 0
    }

    /// Read as a `sockaddr_in` if `narrow`, else as a `sockaddr_in6`.
    #[inline(always)]
    pub fn address(&self, narrow: bool) -> Address {
        let [head, host4, host6 @ ..]: [u32; 6] = self.start.probe_here();
        if narrow { Address::v4(host4, head >> 16) } else { Address { host: host6, port: head >> 16, tag: 0 } }
    }
}

/// A `struct msghdr`.
#[derive(Clone, Copy)]
pub struct Message(pub Pointer);

impl Message {
    #[inline(always)]
    pub fn destination(self) -> Option<SockAddr> {
        let length: u32 = self.0.load(Field::MessageNameLength);
        Some(SockAddr { start: self.0.follow(Field::MessageName)?, length }).filter(|_| length != 0)
    }

    #[inline(always)]
    pub fn has_control(self) -> bool {
        self.0.load::<u64>(Field::MessageControlLength) != 0
    }

    /// Whether one of its control messages [reroutes](routine::reroutes) it, or there are too many to tell.
    #[inline(always)]
    pub fn may_reroute(self) -> bool {
        const HEADER: u64 = 16;
        const MOST_MESSAGES: u32 = 64;
        let mut next: u64 = self.0.probe(Field::MessageControl);
        let end = next + self.0.load::<u64>(Field::MessageControlLength);
        repeat(MOST_MESSAGES, |_| {
            let [length, _, level, kind]: [i32; 4] = Pointer::new(next).probe_here();
            let goes_on = next + HEADER <= end && !routine::reroutes([level, kind]);
            if goes_on {
                next += (u64::from(length.cast_unsigned()) + 7) & !7;
            }
            goes_on
        });
        next + HEADER <= end
    }

    /// TCP Fast Open, which connects with no `connect`.
    #[inline(always)]
    pub fn connects(self) -> bool {
        const MSG_FASTOPEN: u32 = 0x2000_0000;
        self.0.load::<u32>(Field::MessageFlags) & MSG_FASTOPEN != 0
    }
}

/// The address that a cgroup program may rewrite. `WIDE` is for IPv6.
pub struct Routed<const WIDE: bool>(&'static mut bpf_sock_addr);

impl<const WIDE: bool> Routed<WIDE> {
    #[inline(always)]
    pub fn new(context: SockAddrContext) -> Self {
        // SAFETY: see the parent module.
        Self(unsafe { &mut *context.sock_addr })
    }

    #[inline(always)]
    pub fn cookie(&mut self) -> u64 {
        // SAFETY: see the parent module.
        unsafe { bpf::bpf_get_socket_cookie((&raw mut *self.0).cast()) }
    }

    #[inline(always)]
    pub fn address(&self) -> Address {
        let (port, [a, b, c, d]): (u32, &[u32; 4]) = (fresh(&self.0.user_port), &self.0.user_ip6);
        match WIDE {
            true => Address { host: [fresh(a), fresh(b), fresh(c), fresh(d)], port, tag: 0 },
            false => Address::v4(fresh(&self.0.user_ip4), port),
        }
    }

    #[inline(always)]
    pub fn set(&mut self, address: &Address) {
        // SAFETY: it is a reference. Word by word, since the verifier allows no other width.
        let store = |field: &mut u32, value: u32| unsafe { core::ptr::write_volatile(field, value) };
        store(&mut self.0.user_port, address.port);
        match WIDE {
            true => (0..4).for_each(|word| store(&mut self.0.user_ip6[word], address.host[word])),
            false => store(&mut self.0.user_ip4, address.host[3]),
        }
    }
}
