//! Who is at the other end of a socket.
//!
//! Port 53 leads to the sandbox's own resolver, which gives each name a placeholder address and asks nobody. A connect
//! to a placeholder is an action on the name, and only once that is allowed does a [`Lookup`] learn the real address.

mod address;
mod answers;
mod listeners;
mod lookup;
mod names;
mod resolver;
mod sock_diag;
mod system;
#[cfg(test)]
mod tests;
mod unix;

use std::{
    collections::HashSet,
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket},
    sync::Arc,
};

use nix::errno::Errno;

pub use address::{facts, peer_facts};
pub use lookup::Lookup;
pub(crate) use lookup::Resolution;

pub use crate::released::Resolved;

use crate::{
    action::{Action, Facts, Kind, Lineage, Ruling, Target, Tier},
    call::{Peer, Permit, Protocol},
    policy::Policy,
    web::REVIEW_PORTS,
};
use listeners::{Listener, Sockets};
use names::Names;
use resolver::Resolver;

const DNS_PORT: u16 = 53;

/// What becomes of a call on a socket.
#[must_use]
#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    /// It stays inside the sandbox.
    Free(Permit),
    /// It would fail anyway, or is refused without a word.
    Refuse(Errno),
    Gated(Action, Permit),
}

pub struct Network {
    policy: Arc<Policy>,
    names: Arc<Names>,
    sockets: Sockets,
    /// Started by the first query.
    resolver: Option<Resolver>,
    /// Keeps a UDP port closed.
    dead_end: Option<UdpSocket>,
    notes: Vec<String>,
    /// The opened hosts that have been refused a datagram.
    refused_quic: HashSet<Target>,
    refused_ports: HashSet<u16>,
    /// The gate ends a repeat when anybody on this host listens on its port.
    pub(crate) gate_sees_listens: bool,
}

/// Who makes a call, and what the sandbox has done before.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    /// The inode number of the caller's socket.
    pub socket: u64,
    pub protocol: Protocol,
    pub lineage: &'a Lineage,
    pub history: Facts,
}

impl Network {
    pub fn new(policy: Arc<Policy>) -> Self {
        let (names, sockets): (Arc<Names>, Sockets) = Default::default();
        Self {
            policy,
            names,
            sockets,
            resolver: None,
            dead_end: None,
            notes: Vec::new(),
            refused_quic: HashSet::new(),
            refused_ports: HashSet::new(),
            gate_sees_listens: false,
        }
    }

    /// A connect, or a send that names an address.
    pub fn connect(&mut self, peer: &Peer, origin: Origin<'_>) -> Route {
        if origin.protocol != Protocol::Tcp {
            // A datagram socket gets an address when it first sends, and can then be answered.
            self.sockets.adopt(origin.socket);
        }
        let route: io::Result<Route> = match peer {
            Peer::Address(given) => self.connect_address(*given, origin),
            Peer::Socket(file) => Ok(self.connect_file(file, origin)),
            Peer::Abstract(name) => self.connect_abstract(name, origin),
        };
        let route = route.map(|route| match (peer, origin.protocol, &route) {
            (&Peer::Address(given), Protocol::Udp, Route::Gated(..)) => self.refuse_quic(given).unwrap_or(route),
            _ => route,
        });
        route.unwrap_or_else(|error| {
            self.notes.push(format!("refused a connection, since its peer cannot be determined: {error}"));
            Route::Refuse(Errno::EACCES)
        })
    }

    pub fn listen(&mut self, address: &Peer, origin: Origin<'_>) -> Route {
        self.sockets.adopt(origin.socket);
        let (target, facts): (Target, Facts) = match address {
            // Clients do this, and get no more than their first send would give them.
            Peer::Address(given) if origin.protocol == Protocol::Udp && given.port() == 0 => {
                return Route::Free(Permit::default());
            }
            // Else its verdict on a listener of its own could come to be used on the page.
            Peer::Address(given) if origin.protocol == Protocol::Tcp && REVIEW_PORTS.contains(&given.port()) => {
                return self.refuse_review(given.port());
            }
            Peer::Address(given) => {
                let ip: IpAddr = given.ip().to_canonical();
                let udp = if origin.protocol == Protocol::Udp { Facts::UDP } else { Facts::empty() };
                (Target::Address(SocketAddr::new(ip, given.port())), address::facts(ip) | udp)
            }
            Peer::Socket(file) => (Target::Path(file.path.clone()), Facts::UNIX),
            Peer::Abstract(name) => (Target::Abstract(name.clone()), Facts::UNIX),
        };
        let action: Action = Action { kind: Kind::Listen, target, facts: facts | origin.history };
        if facts.intersects(Facts::LOOPBACK | Facts::UNIX) && !self.holds(&action, origin) {
            return Route::Free(Permit::default());
        }
        Route::Gated(action, Permit::default())
    }

    /// The slow step that is left of an allowed connection, if it is to a name.
    pub fn lookup(&self, peer: &Peer, origin: Origin<'_>) -> Option<Lookup> {
        let &Peer::Address(given) = peer else { return None };
        let name: String = self.names.name_of(given.ip())?;
        Some(Lookup {
            policy: self.policy.clone(),
            names: self.names.clone(),
            lineage: origin.lineage.clone(),
            protocol: origin.protocol,
            history: origin.history,
            name,
            given,
        })
    }

    /// All that the sandbox may mean by an address: a placeholder's name, or else the names in `/etc/hosts` and itself.
    pub(crate) fn names_of(&self, given: SocketAddr) -> Vec<Target> {
        let (ip, port) = (address::destination(given.ip()), given.port());
        let host = |name: String| Target::Host { name, port };
        match self.names.name_of(given.ip()) {
            Some(name) => vec![host(name)],
            None => {
                system::names_in_hosts(ip).into_iter().map(host).chain([Target::Address((ip, port).into())]).collect()
            }
        }
    }

    /// None unless connections to this address are opened.
    pub(crate) fn opened(&self, given: SocketAddr) -> Option<syshold_proxy::Names> {
        let names = self.policy.opens_any().then(|| self.names_of(given))?;
        let (opened, others): (Vec<Target>, Vec<Target>) = names.into_iter().partition(|name| self.policy.opens(name));
        let alias = others.into_iter().find(|name| matches!(name, Target::Address(_)));
        (!opened.is_empty()).then_some(syshold_proxy::Names { opened, alias })
    }

    /// What the user should hear of, since the last call. The lines are safe to print.
    pub fn take_notes(&mut self) -> Vec<String> {
        self.notes.extend(self.names.take_note());
        std::mem::take(&mut self.notes)
    }

    fn connect_address(&mut self, given: SocketAddr, origin: Origin<'_>) -> io::Result<Route> {
        let (is_udp, port): (bool, u16) = (origin.protocol == Protocol::Udp, given.port());
        if let Some(name) = self.names.name_of(given.ip()) {
            if is_udp && (self.names.take_probe(given.ip()) || port == 0) {
                // Sorts the IPv4 placeholder first, as most hosts would have their real addresses sorted.
                let is_v4: bool = given.ip().to_canonical().is_ipv4();
                return if is_v4 { self.dead_end(given) } else { Ok(Route::Refuse(Errno::ENETUNREACH)) };
            } else if port != DNS_PORT {
                return Ok(Route::Gated(connection(Target::Host { name, port }, origin.history), Permit::default()));
            }
        } else if names::is_placeholder(given.ip()) && port != DNS_PORT {
            // It could be given to a name while a person thinks about the address.
            return Ok(Route::Refuse(Errno::ENETUNREACH));
        }
        if !is_udp && address::is_review(given) {
            return Ok(self.refuse_review(port));
        }
        if port == DNS_PORT {
            return self.own_resolver(given, origin.protocol);
        } else if is_udp && port == 0 {
            return self.dead_end(given);
        }

        let peer: SocketAddr = SocketAddr::new(address::destination(given.ip()), port);
        // The kernel would send an unspecified address to wherever the socket is bound.
        let redirect: Option<SocketAddr> =
            (peer.ip() != given.ip().to_canonical()).then(|| address::in_family_of(given, peer));
        let listener: Listener = if address::is_local(peer.ip()) {
            self.sockets.at_address(origin.protocol, peer)?
        } else {
            Listener::Outside
        };
        if listener == Listener::Own {
            // The port may pass to a service outside, and an address other than loopback to another host.
            let repeat = self.gate_sees_listens && !is_udp && peer.ip().is_loopback();
            return Ok(Route::Free(Permit { repeat, redirect, ..Permit::default() }));
        }
        let action: Action = self.name_from_hosts(peer, origin);
        match listener {
            // An allowed port is tried all the same, since a firewall rule may forward it.
            Listener::None if self.holds(&action, origin) && is_udp => self.dead_end(given),
            Listener::None if self.holds(&action, origin) => Ok(Route::Refuse(Errno::ECONNREFUSED)),
            _ => {
                let repeat: bool = !self.policy.may_hold(&action, Some(peer.ip()), origin.lineage);
                Ok(Route::Gated(action, Permit { repeat, redirect, ..Permit::default() }))
            }
        }
    }

    fn refuse_review(&mut self, port: u16) -> Route {
        if self.refused_ports.insert(port) {
            self.notes
                .push(format!("refused port {port}: it is kept for `syshold review`, and no flag or rule allows it"));
        }
        Route::Refuse(Errno::EACCES)
    }

    /// Clients then fall back to TCP.
    fn refuse_quic(&mut self, given: SocketAddr) -> Option<Route> {
        const MOST_NAMED: usize = 16;
        let server = self.opened(given)?.opened.swap_remove(0);
        if self.refused_quic.len() < MOST_NAMED && self.refused_quic.insert(server.clone()) {
            self.notes.push(format!("refused UDP to {server}: that host is opened, and QUIC cannot be inspected"));
        }
        Some(Route::Refuse(Errno::EACCES))
    }

    /// The sandbox reads `/etc/hosts` for itself, so a rule on a name there must be found from the address.
    fn name_from_hosts(&self, peer: SocketAddr, origin: Origin<'_>) -> Action {
        let facts: Facts = address::peer_facts(peer.ip()) | origin.history;
        let plain: Action = connection(Target::Address(peer), facts);
        let as_address: Ruling = self.policy.decide(&plain, origin.lineage);
        let called = |name: String| connection(Target::Host { name, port: peer.port() }, facts);
        let as_any_name: Ruling = self.policy.decide(&called(String::new()), origin.lineage);
        let named = system::names_in_hosts(peer.ip()).into_iter().map(called).filter_map(|action| {
            let ruling: Ruling = self.policy.decide_resolved(&action, peer.ip(), origin.lineage);
            let is_by_name: bool =
                ruling != as_address && ruling != as_any_name && ruling == self.policy.decide(&action, origin.lineage);
            is_by_name.then_some((ruling.tier, action))
        });
        named.max_by_key(|(tier, _)| *tier).map_or(plain, |(_, action)| action)
    }

    fn own_resolver(&mut self, given: SocketAddr, protocol: Protocol) -> io::Result<Route> {
        let resolver: &Resolver = match &mut self.resolver {
            Some(resolver) => resolver,
            empty => empty.insert(Resolver::start(answers::Answers::new(self.policy.clone(), self.names.clone()))?),
        };
        let redirect: SocketAddr = address::in_family_of(given, resolver.address(protocol, given.ip()));
        // A placeholder may be probed again, and each probe has to be counted.
        let repeat: bool = self.names.name_of(given.ip()).is_none();
        Ok(Route::Free(Permit { repeat, redirect: Some(redirect), ..Permit::default() }))
    }

    /// Sends datagrams to a port that answers as a closed one does, and that no service can come to own.
    fn dead_end(&mut self, given: SocketAddr) -> io::Result<Route> {
        let socket: &UdpSocket = match &mut self.dead_end {
            Some(socket) => socket,
            empty => {
                let socket: UdpSocket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
                socket.connect(socket.local_addr()?)?;
                empty.insert(socket)
            }
        };
        let redirect: SocketAddr = address::in_family_of(given, socket.local_addr()?);
        Ok(Route::Free(Permit { redirect: Some(redirect), ..Permit::default() }))
    }

    fn holds(&self, action: &Action, origin: Origin<'_>) -> bool {
        self.policy.decide(action, origin.lineage).tier >= Tier::Judge
    }
}

fn connection(target: Target, facts: Facts) -> Action {
    Action { kind: Kind::Connect, target, facts }
}
