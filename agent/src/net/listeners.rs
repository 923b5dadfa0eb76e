//! Whose socket is at an address of this host. The kernel's tables give inode numbers, and the gate has told us ours.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::File,
    io::{self, BufRead, BufReader},
    mem,
    net::{IpAddr, SocketAddr},
    os::unix::ffi::OsStrExt,
};

use super::sock_diag::SockDiag;
use crate::call::Protocol;

/// With this many sockets known, those that have closed are forgotten.
const PRUNE_AT: usize = 1 << 16;
const TCP_LISTEN: &[u8] = b"0A";
const UNIX_LISTENING: &[u8] = b"00010000";
const UNIX_DATAGRAM: &[u8] = b"0002";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listener {
    None,
    Own,
    /// At least one socket that could take the connection is not the sandbox's.
    Outside,
}

/// The sandbox's sockets, by inode number.
#[derive(Default)]
pub struct Sockets {
    settled: HashSet<u64>,
    /// Since the last pruning.
    recent: HashSet<u64>,
    sock_diag: Option<SockDiag>,
}

impl Sockets {
    pub fn adopt(&mut self, inode: u64) {
        if self.recent.len() >= PRUNE_AT {
            let mut known: HashSet<u64> = mem::take(&mut self.settled);
            known.extend(self.recent.drain());
            let tables = [("tcp", 9), ("tcp6", 9), ("udp", 9), ("udp6", 9), ("unix", 6)].into_iter();
            let open = tables.flat_map(|(table, column)| {
                rows(table).into_iter().flatten().flatten().filter_map(move |row| number(fields(&row).nth(column)?))
            });
            self.settled = open.filter(|inode| known.contains(inode)).collect();
        }
        self.recent.insert(inode);
    }

    pub fn at_address(&mut self, protocol: Protocol, peer: SocketAddr) -> io::Result<Listener> {
        // Not every kernel has `sock_diag`.
        let quickly = (protocol == Protocol::Tcp).then(|| self.ask_kernel(peer).ok()).flatten();
        quickly.map_or_else(|| self.search_tables(protocol, peer), Ok)
    }

    fn ask_kernel(&mut self, peer: SocketAddr) -> io::Result<Listener> {
        let mut sock_diag = self.sock_diag.take().map_or_else(SockDiag::open, Ok)?;
        let found = sock_diag.listeners(peer.port())?;
        self.sock_diag = Some(sock_diag);
        let takers = found.into_iter().filter(|&(ip, _)| (ip.is_ipv6() || peer.is_ipv4()) && takes(ip, peer.ip()));
        Ok(takers.map(|(_, inode)| self.owner(Some(inode))).max().unwrap_or(Listener::None))
    }

    fn search_tables(&self, protocol: Protocol, peer: SocketAddr) -> io::Result<Listener> {
        let is_tcp: bool = protocol == Protocol::Tcp;
        let tables: [&str; 2] = if is_tcp { ["tcp", "tcp6"] } else { ["udp", "udp6"] };
        let mut listener: Listener = Listener::None;
        for table in &tables[usize::from(peer.is_ipv6())..] {
            let rows = match rows(table) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && table.ends_with('6') => continue,
                rows => rows?,
            };
            for row in rows {
                let row: Vec<u8> = row?;
                let [_, local, _, state, _, _, _, _, _, inode, ..] = fields(&row).collect::<Vec<&[u8]>>()[..] else {
                    return Err(unreadable());
                };
                // Listeners come first, and the connections after them may be very many.
                if is_tcp && state != TCP_LISTEN {
                    break;
                }
                let local: SocketAddr = socket_address(local).ok_or_else(unreadable)?;
                if local.port() == peer.port() && takes(local.ip(), peer.ip()) {
                    listener = listener.max(self.owner(number(inode)));
                }
            }
        }
        Ok(listener)
    }

    /// The socket with an abstract name.
    pub fn at_name(&self, name: &OsStr) -> io::Result<Listener> {
        if name.as_bytes().contains(&b'\n') {
            return Ok(Listener::Outside);
        }
        let mut ending: Vec<u8> = b" @".to_vec();
        ending.extend(name.as_bytes().iter().map(|&byte| if byte == 0 { b'@' } else { byte }));
        let mut listener: Listener = Listener::None;
        for row in rows("unix")? {
            let row: Vec<u8> = row?;
            let head: Vec<&[u8]> = fields(row.strip_suffix(ending.as_slice()).unwrap_or_default()).collect();
            if let [_, _, _, UNIX_LISTENING, _, _, inode] | [_, _, _, _, UNIX_DATAGRAM, _, inode] = head[..] {
                listener = listener.max(self.owner(number(inode)));
            }
        }
        Ok(listener)
    }

    fn owner(&self, inode: Option<u64>) -> Listener {
        let is_own: bool = inode.is_some_and(|inode| self.recent.contains(&inode) || self.settled.contains(&inode));
        if is_own { Listener::Own } else { Listener::Outside }
    }
}

fn takes(bound: IpAddr, peer: IpAddr) -> bool {
    bound.to_canonical().is_unspecified() || bound.to_canonical() == peer
}

fn rows(table: &str) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>> + use<>> {
    Ok(BufReader::new(File::open(format!("/proc/thread-self/net/{table}"))?).split(b'\n').skip(1))
}

fn fields(row: &[u8]) -> impl Iterator<Item = &[u8]> {
    row.split(|&byte| byte == b' ').filter(|field| !field.is_empty())
}

fn number(field: &[u8]) -> Option<u64> {
    str::from_utf8(field).ok()?.parse().ok()
}

/// The kernel prints an address as 32-bit words in the host's byte order.
fn socket_address(field: &[u8]) -> Option<SocketAddr> {
    let (ip, port): (&str, &str) = str::from_utf8(field).ok()?.split_once(':')?;
    let printed: Vec<u8> = hex::decode(ip).ok()?;
    let bytes: Vec<u8> =
        printed.as_chunks().0.iter().flat_map(|word| u32::from_be_bytes(*word).to_ne_bytes()).collect();
    let ip: IpAddr = match <[u8; 4]>::try_from(bytes.as_slice()) {
        Ok(v4) => v4.into(),
        Err(_) => <[u8; 16]>::try_from(bytes).ok()?.into(),
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

fn unreadable() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a table in /proc/net has an unknown form")
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use nix::sys::stat::fstat;

    use super::*;

    #[test]
    fn both_ways_of_asking_the_kernel_agree() {
        let mut sockets = Sockets::default();
        let reached = [
            ("127.0.0.1", [true, false, false]),
            ("0.0.0.0", [true, true, false]),
            ("[::ffff:127.0.0.1]", [true, false, false]),
            ("[::]", [true, true, true]),
        ];
        for ((bound, reached), owner) in
            reached.into_iter().flat_map(|it| [(it, Listener::Outside), (it, Listener::Own)])
        {
            let server = TcpListener::bind(format!("{bound}:0")).unwrap();
            if owner == Listener::Own {
                sockets.adopt(fstat(&server).unwrap().st_ino);
            }
            for (peer, is_reached) in ["127.0.0.1", "127.0.0.2", "::1"].into_iter().zip(reached) {
                let peer = SocketAddr::new(peer.parse().unwrap(), server.local_addr().unwrap().port());
                let found = [sockets.ask_kernel(peer).unwrap(), sockets.search_tables(Protocol::Tcp, peer).unwrap()];
                assert_eq!(found, [if is_reached { owner } else { Listener::None }; 2], "{bound} from {peer}");
            }
        }
    }
}
