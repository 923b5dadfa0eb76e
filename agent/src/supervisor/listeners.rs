//! What becomes of a listener that other machines could reach, and that no rule, mode or grant allows.

use std::{
    collections::HashSet,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use super::case::{Case, Ruled};
use crate::{
    action::{Action, Facts, Target},
    call::{Call, Protocol},
    gate::Tracker,
    policy::Policy,
};

/// So many ports get a line. Test suites listen on thousands.
const MOST_NAMED: usize = 3;

pub struct Listeners {
    policy: Arc<Policy>,
    named: HashSet<u16>,
}

impl Listeners {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self { policy, named: HashSet::new() }
    }

    /// Turns a TCP listener on every address into one on loopback, if that needs no question. Returns its port.
    pub fn pin(&self, case: &mut Case, tracker: &dyn Tracker) -> Option<u16> {
        let Call::Listen { socket, protocol: Protocol::Tcp, .. } = case.request.call else { return None };
        let wide = &case.main().action;
        let near: SocketAddr = match wide.target {
            Target::Address(given) if !given.ip().is_unspecified() => return None,
            Target::Address(SocketAddr::V4(given)) => (Ipv4Addr::LOCALHOST, given.port()).into(),
            Target::Address(SocketAddr::V6(given)) => (Ipv6Addr::LOCALHOST, given.port()).into(),
            _ => return None,
        };
        let facts = (wide.facts & Facts::AFTER_SECRET) | crate::net::facts(near.ip());
        let action = Action { kind: wide.kind, target: Target::Address(near), facts };
        let ruled = Ruled { ruling: self.policy.decide(&action, &case.lineage), action };
        (!ruled.is_held() && tracker.pin_to_loopback(case.request.actor, socket)).then(|| {
            case.set_actions(vec![ruled]);
            near.port()
        })
    }

    /// What to say of a pinned port, if it is news.
    pub fn notice(&mut self, port: u16) -> Option<String> {
        let flag = if port == 0 { "a fixed port and `--expose`".to_owned() } else { format!("`--expose {port}`") };
        (self.named.len() < MOST_NAMED && self.named.insert(port))
            .then(|| format!("port {port} can be reached only from this machine; {flag} opens it to others"))
    }
}
