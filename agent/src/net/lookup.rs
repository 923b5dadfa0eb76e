//! From an allowed name to the address that the connection goes to. This is the first that the network hears of it.

use std::{
    net::{SocketAddr, TcpStream, ToSocketAddrs, UdpSocket},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use nix::errno::Errno;

use super::{address, connection, names::Names};
use crate::{
    action::{Action, Facts, Lineage, Ruling, Target, Tier},
    call::{Permit, Protocol},
    policy::Policy,
};

/// How many of a host's addresses are tried.
const ADDRESS_LIMIT: usize = 8;
/// The head start that each address has on the next (RFC 8305).
const STAGGER: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Lookup {
    pub(super) policy: Arc<Policy>,
    pub(super) names: Arc<Names>,
    pub(super) lineage: Lineage,
    pub(super) protocol: Protocol,
    pub(super) history: Facts,
    pub(super) name: String,
    /// The placeholder and the port.
    pub(super) given: SocketAddr,
}

#[must_use]
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Resolution {
    Reached(Permit),
    /// The note is safe to print.
    Failed {
        errno: Errno,
        note: String,
    },
    /// The name leads only to where the verdict on it does not reach. The permit is for if this ruling is overcome too.
    Held {
        action: Action,
        ruling: Ruling,
        permit: Permit,
    },
}

/// One of a name's addresses, and what the policy says of the name now that it leads there.
struct Candidate {
    address: SocketAddr,
    action: Action,
    ruling: Ruling,
}

impl Lookup {
    /// Blocks for as long as the host's resolver takes.
    pub(crate) fn resolve(self) -> Resolution {
        match (self.name.as_str(), self.given.port()).to_socket_addrs() {
            Ok(addresses) => self.choose(addresses.collect()),
            Err(error) => self.fail(Errno::EHOSTUNREACH, &error.to_string()),
        }
    }

    pub(super) fn choose(&self, addresses: Vec<SocketAddr>) -> Resolution {
        if self.protocol == Protocol::Tcp && addresses.iter().copied().any(address::is_review) {
            return self.fail(Errno::EACCES, "that port of this host is kept for `syshold review`");
        }
        // An IPv6 socket reaches both families.
        let takes_v6: bool = self.given.ip().to_canonical().is_ipv6();
        let weighed = addresses.into_iter().map(|address| self.weigh(address));
        let usable = weighed.filter(|answer| takes_v6 || answer.address.is_ipv4());
        let allowed: Tier = self.policy.decide(&self.action(Facts::empty()), &self.lineage).tier.max(Tier::Keep);
        let (covered, beyond): (Vec<Candidate>, Vec<Candidate>) =
            usable.partition(|answer| answer.ruling.tier <= allowed);
        let candidates: Vec<SocketAddr> = covered.iter().take(ADDRESS_LIMIT).map(|answer| answer.address).collect();
        if let Some(answer) = covered.get(first_alive(&candidates, self.protocol)) {
            self.names.allow(&self.name);
            return Resolution::Reached(self.permit(answer));
        }
        match beyond.into_iter().min_by_key(|answer| answer.ruling.tier) {
            Some(answer) => {
                Resolution::Held { permit: self.permit(&answer), action: answer.action, ruling: answer.ruling }
            }
            None => self.fail(Errno::ENETUNREACH, "it has no IPv4 address"),
        }
    }

    fn weigh(&self, mut address: SocketAddr) -> Candidate {
        address.set_ip(address::destination(address.ip()));
        let action: Action = self.action(address::peer_facts(address.ip()));
        Candidate { address, ruling: self.policy.decide_resolved(&action, address.ip(), &self.lineage), action }
    }

    fn action(&self, facts: Facts) -> Action {
        connection(Target::Host { name: self.name.clone(), port: self.given.port() }, facts | self.history)
    }

    fn permit(&self, answer: &Candidate) -> Permit {
        let repeat: bool = !self.policy.may_hold(&self.action(Facts::empty()), None, &self.lineage)
            && !self.policy.may_hold(&answer.action, Some(answer.address.ip()), &self.lineage);
        Permit { repeat, redirect: Some(address::in_family_of(self.given, answer.address)), ..Permit::default() }
    }

    fn fail(&self, errno: Errno, cause: &str) -> Resolution {
        Resolution::Failed { errno, note: format!("{} is allowed but cannot be reached: {cause}", self.name) }
    }
}

/// The sandbox sees one address where the host may have several, so it cannot move on from a dead one itself.
///
/// Returns a position; with none alive, the first, so that the caller's own connect reports why.
fn first_alive(addresses: &[SocketAddr], protocol: Protocol) -> usize {
    if addresses.len() < 2 {
        return 0;
    } else if protocol != Protocol::Tcp {
        let has_route = |to: &SocketAddr| UdpSocket::bind((address::any(to.ip()), 0))?.connect(to);
        return addresses.iter().position(|address| has_route(address).is_ok()).unwrap_or(0);
    }
    let (sender, results): (mpsc::Sender<Option<usize>>, mpsc::Receiver<Option<usize>>) = mpsc::channel();
    for (position, &address) in addresses.iter().enumerate() {
        let sender: mpsc::Sender<Option<usize>> = sender.clone();
        let attempt = move || sender.send(TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).ok().map(|_| position));
        if thread::Builder::new().spawn(attempt).is_ok()
            && let Ok(Some(position)) = results.recv_timeout(STAGGER)
        {
            return position;
        }
    }
    drop(sender);
    results.iter().flatten().next().unwrap_or(0)
}
