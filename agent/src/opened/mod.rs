//! Opened hosts. A connect to one is sent to the proxy, which then reports each request as a gate reports a call.
//! The relays to the user's key agents report signatures in the same way.

mod ancestry;
mod caller;
mod helper;
mod relay;
mod trust;
mod vault;

use std::{
    net::SocketAddr,
    os::fd::{BorrowedFd, OwnedFd},
    sync::Arc,
};

use anyhow::{Context, Result};
use syshold_proxy::{Chain, Destination, Proxy, Route};

pub use caller::{News, Origin, Shared};
pub use relay::Relays;
pub use trust::Trust;
pub use vault::{put_placeholders, warnings};

use self::caller::Caller;
use crate::{
    action::Target,
    call::{CallId, Request, Verdict},
    gate::{self, Gate},
};

/// The gate for system calls and the proxy, as one. Dropping it kills the sandbox first.
pub struct Gates {
    calls: Box<dyn Gate>,
    /// None unless the policy opens a host.
    opener: Option<Opener>,
    pub relays: Relays,
    shared: Arc<Shared>,
}

pub struct Opener {
    trust: Trust,
    chain: Arc<Chain>,
    /// Started by the first connect.
    proxy: Option<Proxy>,
}

impl Opener {
    pub fn new(trust: Trust, chain: Chain) -> Self {
        Self { trust, chain: chain.into(), proxy: None }
    }
}

impl Gates {
    pub fn new(calls: Box<dyn Gate>, opener: Option<Opener>, relays: Relays, shared: Arc<Shared>) -> Self {
        Self { calls, opener, relays, shared }
    }

    pub fn opens_any(&self) -> bool {
        self.opener.is_some()
    }

    pub fn is_users_proxy(&self, server: &Target) -> bool {
        self.opener.as_ref().is_some_and(|opener| opener.chain.is_proxy(server))
    }

    /// Whether an opened host is reached through the user's proxy.
    pub fn is_chained(&self, server: &Target) -> bool {
        self.opener.as_ref().is_some_and(|opener| opener.chain.covers(server))
    }

    /// Has the proxy expect a socket that was given this address, and returns where it is to go.
    pub fn divert(&mut self, origin: Origin, given: SocketAddr, destination: Destination) -> Result<SocketAddr> {
        let Opener { trust, chain, proxy } = self.opener.as_mut().context("no host is opened")?;
        let proxy = match proxy {
            Some(proxy) => proxy,
            none => none.insert(Proxy::start(Arc::clone(&trust.authority), trust.roots.clone(), Arc::clone(chain))?),
        };
        let socket = origin.socket;
        Ok(proxy.expect(socket, given, Route { destination, overseer: Arc::new(Caller::new(origin, &self.shared)) }))
    }

    /// Since the last call, oldest first.
    pub fn take_news(&self) -> Vec<News> {
        self.shared.take_news()
    }

    /// Gives the reason that goes with a request's refusal.
    pub fn explain(&self, call: CallId, reason: impl FnOnce() -> String) {
        self.proxied(call).inspect(|shared| shared.explain(call, reason()));
    }

    /// Writes a line to a caller's stderr. Whoever made a connection may have handed it on and ended.
    pub fn tell(&self, request: &Request, line: &str) {
        let socket = self.proxied(request.id).map(|shared| shared.socket(request.id));
        if socket.is_none_or(|socket| socket.is_some_and(|socket| gate::has_socket(request.actor, socket))) {
            gate::tell_caller(self, request, line);
        }
    }

    fn proxied(&self, call: CallId) -> Option<&Shared> {
        Shared::has_made(call).then_some(&self.shared)
    }
}

impl Gate for Gates {
    fn answer(&mut self, call: CallId, verdict: Verdict) {
        match self.proxied(call) {
            Some(shared) => shared.answer(call, &verdict),
            None => self.calls.answer(call, verdict),
        }
    }

    fn copy_stderr(&self, pid: u32) -> Option<OwnedFd> {
        self.calls.copy_stderr(pid)
    }

    fn park(&mut self, call: CallId) {
        if self.proxied(call).is_none() {
            self.calls.park(call);
        }
    }

    fn is_waiting(&self, call: CallId) -> bool {
        self.proxied(call).map_or_else(|| self.calls.is_waiting(call), |shared| shared.is_waiting(call))
    }

    fn is_own(&self, file: BorrowedFd<'_>) -> bool {
        self.calls.is_own(file)
    }

    fn kill(&mut self) {
        self.calls.kill();
        self.shared.close();
        self.opener.as_mut().and_then(|opener| opener.proxy.take()).inspect(Proxy::drain);
    }

    fn ran_out_of_memory(&self) -> bool {
        self.calls.ran_out_of_memory()
    }
}
