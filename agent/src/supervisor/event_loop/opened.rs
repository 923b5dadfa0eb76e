//! Sends connections to the proxy: those to an opened host, and those to the user's own proxy.

use std::net::SocketAddr;

use anyhow::Result;
use syshold_proxy::{Destination, Names};

use super::Supervisor;
use crate::{
    action::{Action, Decider, Facts, Kind},
    audit::{CredentialUse, Record},
    call::{Call, CallId, Peer, Permit, Protocol, Proxied, Request, Verdict},
    gate::Gate,
    net,
    opened::{News, Origin},
    supervisor::{
        REFUSAL,
        case::{Case, Finding, Ruled},
    },
};

/// A TCP connect that leaves the sandbox.
struct Connect<'a> {
    socket: u64,
    given: SocketAddr,
    action: &'a Action,
}

impl Supervisor {
    /// Gives a case back unless it is a connect to the user's proxy. That is decided once it is known what for.
    pub(super) fn defer_users_proxy(&mut self, case: Case) -> Result<Option<Case>> {
        let Some(connect) = self.connect(&case) else { return Ok(Some(case)) };
        let mut names = self.triage.names_of(connect.given).into_iter();
        let Some(server) = names.find(|name| self.gate.is_users_proxy(name)) else { return Ok(Some(case)) };
        let action = Action { facts: connect.action.facts | Facts::PROXY, ..connect.action.clone() };
        let verdict = self.divert(&case, &connect, Destination::UsersProxy { server, connect: action })?;
        self.gate.answer(case.id(), verdict);
        Ok(None)
    }

    /// Whether a connection goes through the user's proxy, which then looks its name up.
    pub(super) fn is_chained(&self, case: &Case) -> bool {
        self.opened(case).is_some_and(|(connect, names)| {
            !connect.given.ip().to_canonical().is_loopback() && self.gate.is_chained(&names.opened[0])
        })
    }

    /// What releases an allowed call.
    pub(super) fn verdict(&mut self, case: &Case) -> Result<Verdict> {
        case.actions.iter().for_each(|ruled| self.gate.relays.follow(&ruled.action, &case.lineage));
        let Some((connect, names)) = self.opened(case) else { return Ok(Verdict::Allow(case.permit.clone())) };
        let mut real = case.permit.redirect.unwrap_or(connect.given);
        real.set_ip(real.ip().to_canonical());
        self.divert(case, &connect, Destination::Server { names, address: (!self.is_chained(case)).then_some(real) })
    }

    /// Catches up with what the proxy has done by itself.
    pub(super) fn follow_proxy(&mut self) -> Result<()> {
        self.gate.take_news().into_iter().try_for_each(|news| match news {
            News::Passed(actor, rulings) => {
                let request = Request { id: CallId(0), actor, call: Call::Proxied(Proxied::default()) };
                let actions = rulings.into_iter().map(|(action, ruling)| Ruled { action, ruling }).collect();
                let lineage = self.lineages.of(&request);
                let case = Case::new(request, lineage, actions, Vec::new(), Permit::default());
                self.record(&case, &Finding::allowed(Decider::Policy))
            }
            News::Used { name, server, image, is_sent } => self.reporter.log(Record::Credential(CredentialUse {
                name,
                target: server,
                image: image.0,
                sent: is_sent,
            })),
            News::Spent(usage) => self.limits.count_usage(&usage, &mut self.reporter),
            News::Note(note) => {
                self.hooks.pass_on(|| note.clone());
                self.reporter.note(note)
            }
        })
    }

    /// No permit repeats, since the proxy must be told of each socket.
    fn divert(&mut self, case: &Case, connect: &Connect<'_>, destination: Destination) -> Result<Verdict> {
        let facts = match destination {
            Destination::Server { address: Some(address), .. } => net::peer_facts(address.ip()),
            _ => Facts::empty(),
        };
        let origin = Origin { actor: case.request.actor, socket: connect.socket, lineage: case.lineage.clone(), facts };
        match self.gate.divert(origin, connect.given, destination) {
            Ok(proxy) => Ok(Verdict::Allow(Permit { redirect: Some(proxy), ..Permit::default() })),
            Err(error) => {
                let note =
                    format!("refused a connection to {}: the proxy cannot start: {error:#}", connect.action.target);
                self.reporter.note(note).map(|()| Verdict::Refuse(REFUSAL))
            }
        }
    }

    fn opened<'a>(&self, case: &'a Case) -> Option<(Connect<'a>, Names)> {
        let connect = self.connect(case)?;
        self.triage.opened(connect.given).map(|names| (connect, names))
    }

    fn connect<'a>(&self, case: &'a Case) -> Option<Connect<'a>> {
        let Call::Connect { socket, protocol: Protocol::Tcp, peer: Peer::Address(given) } = case.request.call else {
            return None;
        };
        let action = case.actions.iter().map(|ruled| &ruled.action).find(|action| action.kind == Kind::Connect)?;
        self.gate.opens_any().then_some(Connect { socket, given, action })
    }
}
