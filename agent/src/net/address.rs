//! What an IP address says about where it leads.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use crate::{action::Facts, web::REVIEW_PORTS};

/// Amazon's metadata service is link-local over IPv4, and here over IPv6.
const METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

/// The facts that follow from an address's range.
pub fn facts(ip: IpAddr) -> Facts {
    match ip.to_canonical() {
        ip if ip.is_loopback() => Facts::LOOPBACK,
        ip if ip.is_multicast() => Facts::PRIVATE,
        IpAddr::V4(ip) if ip.is_link_local() => Facts::LINK_LOCAL,
        IpAddr::V4(ip) if ip.is_private() || ip.is_broadcast() => Facts::PRIVATE,
        // Carrier-grade NAT, which overlay networks use.
        IpAddr::V4(ip) if matches!(ip.octets(), [100, 64..128, ..]) => Facts::PRIVATE,
        IpAddr::V6(ip) if ip.is_unicast_link_local() || ip == METADATA => Facts::LINK_LOCAL,
        IpAddr::V6(ip) if ip.is_unique_local() => Facts::PRIVATE,
        // NAT64 carries an IPv4 address in the last 32 bits.
        IpAddr::V6(ip) if matches!(ip.segments(), [0x64, 0xff9b, ..]) => {
            facts(Ipv4Addr::from_bits(ip.to_bits() as u32).into())
        }
        _ => Facts::empty(),
    }
}

/// As [`facts`], and this host is private by whichever address it is reached.
pub fn peer_facts(ip: IpAddr) -> Facts {
    let facts: Facts = facts(ip);
    if facts.is_empty() && is_local(ip) { Facts::PRIVATE } else { facts }
}

/// Whether the address is one of this host's.
pub fn is_local(ip: IpAddr) -> bool {
    // The kernel picks a destination as its own source only if it is local. This sends nothing.
    let source = || {
        let socket: UdpSocket = UdpSocket::bind((any(ip), 0))?;
        socket.connect((ip, 1))?;
        socket.local_addr()
    };
    ip.is_loopback() || source().is_ok_and(|source| source.ip() == ip)
}

/// Whether `syshold review` may be listening there.
pub fn is_review(peer: SocketAddr) -> bool {
    REVIEW_PORTS.contains(&peer.port()) && is_local(destination(peer.ip()))
}

/// The unspecified address of the same family.
pub fn any(ip: IpAddr) -> IpAddr {
    if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

/// Where a connection to this address goes.
pub fn destination(ip: IpAddr) -> IpAddr {
    match ip.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    }
}

/// `real`, written as the socket that was given `given` needs it.
pub fn in_family_of(given: SocketAddr, real: SocketAddr) -> SocketAddr {
    match (given, real) {
        (SocketAddr::V6(_), SocketAddr::V4(real)) => SocketAddr::new(real.ip().to_ipv6_mapped().into(), real.port()),
        _ => real,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_known_however_it_is_written() {
        for (expected, addresses) in [
            (Facts::LOOPBACK, "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.2"),
            (
                Facts::PRIVATE,
                "10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 100.127.0.1 fd00::1 224.0.0.251 64:ff9b::a00:1",
            ),
            (Facts::LINK_LOCAL, "169.254.7.7 ::ffff:169.254.7.7 fe80::1 64:ff9b::a9fe:707"),
            (Facts::empty(), "192.0.2.1 172.32.0.1 100.128.0.1 2001:db8::1 0.0.0.0 ::"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(facts(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
