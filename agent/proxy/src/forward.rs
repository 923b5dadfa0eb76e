//! Stands in for the user's own proxy, so that a client which uses that meets the same rules. What is for an opened
//! host is inspected. The rest is a connection to that proxy, and passes untouched if one is allowed.

use std::sync::Arc;

use http_body_util::Either;
use hyper::{Method, Request, StatusCode, body::Incoming, header::PROXY_AUTHORIZATION, service::service_fn, upgrade};
use hyper_util::rt::TokioIo;
use syshold_core::{
    action::{Action, Facts, Kind, Target},
    call::Proxied,
};
use tokio::sync::Mutex;

use crate::{
    Names,
    body::Spool,
    chain::Hop,
    connection,
    exchange::Link,
    listener::Session,
    refusal::{Refusal, Reply},
    reply::Relayed,
    upstream::{self, Stream, Upstream, Way},
};

struct Forwarder {
    session: Arc<Session>,
    hop: Hop,
    /// To the proxy itself.
    connect: Action,
    /// The latest connect that was allowed, which the requests after it share.
    allowed: Mutex<Option<Action>>,
}

pub async fn serve(session: Arc<Session>, stream: impl Stream, hop: Hop, connect: Action) {
    let forwarder = Arc::new(Forwarder { session, hop, connect, allowed: Mutex::default() });
    let service = service_fn(move |request| Arc::clone(&forwarder).handle(request));
    let _ = connection::http1_server().serve_connection(TokioIo::new(stream), service).with_upgrades().await;
}

impl Forwarder {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> hyper::Result<Reply> {
        let is_tls = request.uri().scheme_str() == Some("https");
        let Some(server) = server(&request, if is_tls { 443 } else { 80 }) else {
            return Ok(Refusal::ambiguous("it is sent to a proxy and names no sound host").reply());
        };
        let is_opened = self.session.overseer.opens(&server);
        let to_server = || Action { kind: Kind::Connect, target: server.clone(), facts: Facts::empty() };
        if let Err(refusal) = self.admit(if is_opened { to_server() } else { self.connect.clone() }, &server).await {
            return Ok(refusal.reply());
        } else if !is_opened {
            return Ok(self
                .relay(request)
                .await
                .unwrap_or_else(|error| upstream::unreachable(&server, &error).reply()));
        }
        let login = request.headers().get(PROXY_AUTHORIZATION).or(self.hop.login.as_ref()).cloned();
        let (hop, names) = (Hop { login, ..self.hop.clone() }, Names { opened: vec![server.clone()], alias: None });
        if request.method() != Method::CONNECT {
            let upstream = Upstream::new(&self.session.shared, server, Way::Through(hop), is_tls, false);
            return Link::new(&self.session, names, upstream, None).handle(request).await;
        }
        let session = Arc::clone(&self.session);
        tokio::spawn(async move {
            if let Ok(tunnel) = upgrade::on(request).await {
                connection::serve_opened(session, TokioIo::new(tunnel), names, Way::Tunnel(hop)).await;
            }
        });
        Ok(Reply::new(Either::Right(Default::default())))
    }

    async fn admit(&self, connect: Action, server: &Target) -> Result<(), Refusal> {
        let mut allowed = self.allowed.lock().await;
        if allowed.as_ref() != Some(&connect) {
            let details = vec![format!("it asks your proxy for {server}")];
            self.session.ask(Proxied { actions: vec![connect.clone()], details }).await?;
            *allowed = Some(connect);
        }
        Ok(())
    }

    async fn relay(&self, mut request: Request<Incoming>) -> anyhow::Result<Reply> {
        let (client, is_tunnel) = (upgrade::on(&mut request), request.method() == Method::CONNECT);
        let mut proxy = upstream::handshake(upstream::dial(&self.hop).await?).await?;
        let mut reply = proxy.send_request(request.map(Spool::new)).await?;
        if is_tunnel && reply.status().is_success() || reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            self.session.splice(client, upgrade::on(&mut reply), Default::default());
        }
        Ok(reply.map(Relayed::whole).map(Either::Left))
    }
}

/// None for a spelling that the proxy could take for another host.
fn server(request: &Request<Incoming>, usual_port: u16) -> Option<Target> {
    let authority = request.uri().authority()?;
    let is_plain = authority.as_str().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte));
    let port = authority.port_u16().or((authority.as_str() == authority.host()).then_some(usual_port));
    Some(Target::at(authority.host(), port.filter(|_| is_plain)?))
}
