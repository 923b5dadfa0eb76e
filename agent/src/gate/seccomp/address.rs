//! Socket addresses, read as the kernel reads them. One that cannot be understood is refused, never passed on.

use std::{
    ffi::OsString,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6},
    os::unix::ffi::OsStringExt,
};

use libc::{AF_INET, AF_INET6, AF_UNIX, AF_UNSPEC};
use nix::{Result, errno::Errno};

const UNIX_LIMIT: usize = size_of::<libc::sockaddr_un>();

#[derive(Debug, PartialEq, Eq)]
pub enum Address {
    Internet(SocketAddr),
    Path(OsString),
    Abstract(OsString),
    /// It names no peer: it dissolves a connection, has the kernel choose a name, or is for netlink.
    Nobody,
}

impl Address {
    /// For a socket of this `domain`. A connect takes `AF_UNSPEC` to mean nobody, but to an IPv4 send or bind it is
    /// `AF_INET`.
    pub fn parse(bytes: &[u8], domain: i32, is_connect: bool) -> Result<Self> {
        if !matches!(domain, AF_INET | AF_INET6 | AF_UNIX) {
            return if domain == libc::AF_NETLINK { Ok(Self::Nobody) } else { Err(Errno::EAFNOSUPPORT) };
        }
        let (family, rest): (&[u8; 2], &[u8]) = bytes.split_first_chunk().ok_or(Errno::EINVAL)?;
        match (domain, i32::from(u16::from_ne_bytes(*family))) {
            (_, AF_UNSPEC) if is_connect || domain == AF_INET6 => Ok(Self::Nobody),
            (AF_UNIX, AF_UNIX) if bytes.len() <= UNIX_LIMIT => Ok(match rest {
                [] => Self::Nobody,
                [0, name @ ..] => Self::Abstract(OsString::from_vec(name.to_vec())),
                path => Self::Path(OsString::from_vec(path.iter().copied().take_while(|&byte| byte != 0).collect())),
            }),
            (AF_UNIX, _) => Err(Errno::EINVAL),
            (_, AF_INET | AF_UNSPEC) => {
                let [high, low, a, b, c, d, ..]: [u8; 14] = field(rest, 0)?;
                Ok(Self::Internet((Ipv4Addr::new(a, b, c, d), u16::from_be_bytes([high, low])).into()))
            }
            (AF_INET6, AF_INET6) => {
                let ip: Ipv6Addr = field::<16>(rest, 6)?.into();
                let (port, flow): (u16, u32) =
                    (u16::from_be_bytes(field(rest, 0)?), u32::from_ne_bytes(field(rest, 2)?));
                let scope: u32 = field(rest, 22).map_or(0, u32::from_ne_bytes);
                Ok(Self::Internet(SocketAddrV6::new(ip, port, flow, scope).into()))
            }
            _ => Err(Errno::EAFNOSUPPORT),
        }
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N]> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::EINVAL)
}

fn family(family: i32) -> [u8; 2] {
    (family as u16).to_ne_bytes()
}

pub fn internet(address: SocketAddr) -> Vec<u8> {
    let port: [u8; 2] = address.port().to_be_bytes();
    match address {
        SocketAddr::V4(v4) => [&family(AF_INET)[..], &port, &v4.ip().octets(), &[0; 8]].concat(),
        SocketAddr::V6(v6) => {
            let (flow, scope): ([u8; 4], [u8; 4]) = (v6.flowinfo().to_ne_bytes(), v6.scope_id().to_ne_bytes());
            [&family(AF_INET6)[..], &port, &flow, &v6.ip().octets(), &scope].concat()
        }
    }
}

pub fn unix(path: &[u8]) -> Vec<u8> {
    [&family(AF_UNIX), path].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_reads_back_and_a_short_one_is_refused() {
        for (text, domain, least) in [("192.0.2.1:80", AF_INET, 16), ("[2001:db8::1]:443", AF_INET6, 24)] {
            let bytes = internet(text.parse().unwrap());
            assert_eq!(Address::parse(&bytes[..least], domain, true), Ok(Address::Internet(text.parse().unwrap())));
            (0..least).for_each(|cut| assert_eq!(Address::parse(&bytes[..cut], domain, true), Err(Errno::EINVAL)));
        }
        assert_eq!(Address::parse(&unix(b"a\0b"), AF_UNIX, true), Ok(Address::Path("a".into())));
        assert_eq!(Address::parse(&unix(b"\0a\0b"), AF_UNIX, true), Ok(Address::Abstract("a\0b".into())));
        assert_eq!(Address::parse(&unix(&[b'a'; 109]), AF_UNIX, true), Err(Errno::EINVAL));
    }

    #[test]
    fn a_send_to_no_family_still_has_a_peer() {
        let peer = "192.0.2.1:53".parse().unwrap();
        let bytes = [&family(AF_UNSPEC), &internet(peer)[2..]].concat();
        assert_eq!(Address::parse(&bytes, AF_INET, false), Ok(Address::Internet(peer)));
        assert_eq!(Address::parse(&bytes, AF_INET, true), Ok(Address::Nobody));
    }
}
