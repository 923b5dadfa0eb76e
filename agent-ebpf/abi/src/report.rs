//! What the hooks send to user space: a fixed header, then its texts back to back.

use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytemuck::{Pod, Zeroable};

/// One file for as long as it exists. Only the hooks compute it; user space hands it back in a [`crate::Query`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Identity {
    pub number: u64,
    /// A btrfs subvolume; or, where the file system has no generations, a serial that lasts while the inode is cached.
    pub volume: u64,
    pub device: u32,
    pub generation: u32,
}

impl PartialEq for Identity {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        // With no branch, which spares the verifier.
        let narrow: u32 = (self.device ^ other.device) | (self.generation ^ other.generation);
        (self.number ^ other.number) | (self.volume ^ other.volume) | u64::from(narrow) == 0
    }
}

/// An IPv6 address or a mapped IPv4 one, and a port, all in network order.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Address {
    pub host: [u32; 4],
    pub port: u32,
    /// Not part of the address: room for the rest of a map's key.
    pub tag: u32,
}

impl Address {
    /// The third word of a mapped IPv4 address.
    const MAPPED: u32 = 0xffff_u32.to_be();

    #[inline(always)]
    pub fn v4(host: u32, port: u32) -> Self {
        Self { host: [0, 0, Self::MAPPED, host], port, tag: 0 }
    }

    #[inline(always)]
    pub fn is_mapped(&self) -> bool {
        self.host[0] | self.host[1] | (self.host[2] ^ Self::MAPPED) == 0
    }

    /// `narrow` says that the caller gave an IPv4 address and not a mapped one.
    pub fn to_socket(self, narrow: bool) -> SocketAddr {
        let host: IpAddr = Ipv6Addr::from(bytemuck::cast::<[u32; 4], [u8; 16]>(self.host)).into();
        SocketAddr::new(if narrow { host.to_canonical() } else { host }, u16::from_be(self.port as u16))
    }
}

impl PartialEq for Address {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (0..4).fold(self.port ^ other.port, |bits, word| bits | (self.host[word] ^ other.host[word])) == 0
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let host: Ipv6Addr = match address.ip() {
            IpAddr::V4(host) => host.to_ipv6_mapped(),
            IpAddr::V6(host) => host,
        };
        Self { host: bytemuck::cast(host.octets()), port: address.port().to_be().into(), tag: 0 }
    }
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Kind(u32);

/// Those up to `LISTEN`, and `OUTSIDE`, are holds, named as the gate's calls are. The rest are notes, for which nothing waits.
impl Kind {
    pub const EXEC: Self = Self(1);
    pub const CREATE: Self = Self(2);
    pub const WRITE: Self = Self(3);
    pub const DELETE: Self = Self(4);
    pub const RENAME: Self = Self(5);
    pub const LINK: Self = Self(6);
    pub const CHMOD: Self = Self(7);
    pub const TOUCH: Self = Self(8);
    pub const LOAD: Self = Self(9);
    pub const READ: Self = Self(10);
    pub const CONNECT: Self = Self(11);
    pub const LISTEN: Self = Self(12);
    /// An exec has found a `#!` script. If it succeeds, `STARTED` has the interpreter's path.
    pub const SCRIPT: Self = Self(13);
    pub const STARTED: Self = Self(14);
    pub const RELOADED: Self = Self(15);
    /// For the daemon: a hook stopped this process and could not continue it.
    pub const STOPPED: Self = Self(16);
    pub const OUTSIDE: Self = Self(17);

    pub fn is_hold(self) -> bool {
        self.0 <= Self::LISTEN.0 || self == Self::OUTSIDE
    }
}

bitflags::bitflags! {
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
    pub struct Traits: u32 {
        const DIRECTORY = 1 << 0;
        const SYMLINK = 1 << 1;
        const EXCHANGE = 1 << 2;
        /// A rename replaces a file, or in a report of [`Kind::OUTSIDE`] may do so.
        const VICTIM = 1 << 3;
        /// The hook was given no mount, so the path starts at the root of its file system.
        const UNMOUNTED = 1 << 4;
        /// A path did not fit.
        const PATH_CUT = 1 << 5;
        const ARGUMENTS_CUT = 1 << 6;
        /// A memfd or a deleted file.
        const UNLINKED = 1 << 7;
        const INTERPRETED = 1 << 8;
        const DATAGRAM = 1 << 9;
        const IPV4 = 1 << 10;
        const UNIX = 1 << 11;
        /// The exec begins a step.
        const STEP = 1 << 12;
        /// The open can only append.
        const APPEND = 1 << 13;
        /// The call would do more than append, through a descriptor that could only do that.
        const BEYOND_APPEND = 1 << 14;
        /// The open is the kernel's, for an exec.
        const PROGRAM = 1 << 15;
        /// The call would add this name, or take it away. The report's file is the directory.
        const ADDS_NAME = 1 << 16;
        const REMOVES_NAME = 1 << 17;
        /// The first write to a staged file.
        const STAGED = 1 << 18;
    }
}

/// The texts of a report, in their order. Any may be empty.
#[derive(Clone, Copy)]
pub enum Text {
    /// Of the file. Each component ends with a slash, and the last comes first.
    Path,
    /// Of a name that the call would add, in the same form.
    Entry,
    /// A path or a unix address as the caller gave it.
    Named,
    /// The path in a `#!` line.
    Interpreter,
    /// The first argument.
    Title,
    /// The other arguments, each with its NUL.
    Arguments,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Report {
    pub sandbox: u64,
    /// How many of its notes have been dropped so far.
    pub lost: u64,
    /// Of a hold: unique, and rising.
    pub serial: u64,
    /// Of a hold: covers everything from `kind` on, the texts too.
    pub digest: u64,
    /// `LOAD`: the seal, or zero if the file has a writer. `CONNECT` and `LISTEN`: the socket's inode. `STARTED`: the old
    /// image. `RELOADED`: the load's serial. `OUTSIDE`: the rights that the call needs.
    pub number: u64,
    /// For the daemon: the thread in the host's pid namespace, and its sandbox's account.
    pub host_tid: u32,
    pub account: u32,
    pub kind: Kind,
    pub traits: Traits,
    pub pid: u32,
    pub tid: u32,
    pub image: u64,
    /// The descriptor that a relative [`Text::Named`] starts from.
    pub base: i64,
    pub file: Identity,
    /// Where the file is.
    pub directory: Identity,
    /// Where the new name would be.
    pub destination: Identity,
    pub victim: Identity,
    pub address: Address,
    /// By [`Text`].
    pub lengths: [u32; 6],
}

impl Report {
    /// Of all texts together.
    pub const TEXT_LIMIT: usize = 48 * 1024;
    pub const ARGUMENTS_LIMIT: usize = 16 * 1024;

    /// One of the texts that follow this header, or nothing if the lengths do not fit them.
    pub fn text<'a>(&self, texts: &'a [u8], which: Text) -> Option<&'a [u8]> {
        let start: usize = self.lengths[..which as usize].iter().map(|&length| length as usize).sum();
        texts.get(start..)?.get(..self.lengths[which as usize] as usize)
    }
}
