//! What the gate remembers about the network: peers that an image may reach again, and where sockets were redirected.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    net::SocketAddr,
};

use super::ledger::Identity;
use crate::call::{ImageId, Protocol};

/// No close is trapped, so only the latest sockets are remembered. Inode numbers of sockets rise.
const SOCKET_LIMIT: usize = 16 * 1024;
const REPEAT_LIMIT: usize = 64 * 1024;
const REDIRECTS_PER_SOCKET: usize = 64;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum PeerKey {
    Internet(SocketAddr),
    File(Identity),
    Abstract(OsString),
}

pub type Repeat = (ImageId, Protocol, PeerKey);

#[derive(Default)]
struct Socket {
    /// Real addresses and those that the caller gave, oldest first.
    redirects: Vec<(SocketAddr, SocketAddr)>,
    /// A connect that was allowed and is under way, with its redirect.
    connecting: Option<(SocketAddr, Option<SocketAddr>)>,
}

#[derive(Default)]
pub struct Peers {
    repeats: HashMap<Repeat, Option<SocketAddr>>,
    sockets: BTreeMap<u64, Socket>,
}

impl Peers {
    /// The redirect, if any, of an earlier permit that covers this call.
    pub fn permit(&self, socket: u64, repeat: &Repeat) -> Option<Option<SocketAddr>> {
        match self.sockets.get(&socket).and_then(|socket| socket.connecting) {
            Some((given, redirect)) if repeat.2 == PeerKey::Internet(given) => Some(redirect),
            _ => self.repeats.get(repeat).copied(),
        }
    }

    pub fn allow_repeat(&mut self, repeat: Repeat, redirect: Option<SocketAddr>) {
        if self.repeats.len() == REPEAT_LIMIT {
            self.repeats.clear();
        }
        self.repeats.insert(repeat, redirect);
    }

    /// Calling `connect` again, to learn the result or after a signal, is not a second request.
    pub fn set_connecting(&mut self, socket: u64, connecting: Option<(SocketAddr, Option<SocketAddr>)>) {
        if connecting.is_some() || self.sockets.contains_key(&socket) {
            self.socket(socket).connecting = connecting;
        }
    }

    pub fn note_route(&mut self, socket: u64, given: SocketAddr, real: SocketAddr) {
        if given != real || self.is_redirected(socket) {
            let redirects: &mut Vec<(SocketAddr, SocketAddr)> = &mut self.socket(socket).redirects;
            redirects.retain(|(earlier, _)| *earlier != real);
            redirects.drain(..redirects.len().saturating_sub(REDIRECTS_PER_SOCKET - 1));
            redirects.push((real, given));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sockets.is_empty()
    }

    pub fn is_redirected(&self, socket: u64) -> bool {
        self.sockets.get(&socket).is_some_and(|socket| !socket.redirects.is_empty())
    }

    /// What the caller takes this peer's address to be.
    pub fn apparent(&self, socket: u64, real: SocketAddr) -> Option<SocketAddr> {
        let is_real =
            |known: &SocketAddr| (known.ip().to_canonical(), known.port()) == (real.ip().to_canonical(), real.port());
        let (_, given) = self.sockets.get(&socket)?.redirects.iter().rfind(|(known, _)| is_real(known))?;
        // An IPv6 socket can be given an IPv4 address, and reports it mapped.
        Some(match (given, real) {
            (SocketAddr::V4(given), SocketAddr::V6(_)) => (given.ip().to_ipv6_mapped(), given.port()).into(),
            _ => *given,
        })
    }

    fn socket(&mut self, socket: u64) -> &mut Socket {
        if self.sockets.len() == SOCKET_LIMIT && !self.sockets.contains_key(&socket) {
            self.sockets.pop_first();
        }
        self.sockets.entry(socket).or_default()
    }
}
