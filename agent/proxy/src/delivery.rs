//! Sends a request that has been allowed, with its credentials, and brings the reply back without them.

use std::sync::Arc;

use http_body_util::Either;
use hyper::{
    HeaderMap, Response, StatusCode,
    body::{Body, Incoming},
    header,
    http::request::Parts,
    upgrade::{self, OnUpgrade},
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    task::spawn_blocking,
};

use crate::{
    body::Spool,
    head::{self, Head},
    listener::Session,
    preview,
    refusal::{Refusal, Reply, Stop},
    reply::{self, Relayed},
    secret::{self, Secret, Swaps},
    upstream::Upstream,
    usage::Meter,
};

/// A body up to this size is kept, so that its request can be sent again with a new value.
const RESEND_LIMIT: u64 = 1 << 20;
const SPLICE_BUFFER: usize = 64 * 1024;

pub struct Delivery<'a> {
    pub session: &'a Arc<Session>,
    pub upstream: &'a Upstream,
    pub head: &'a Head,
    /// Its reply says what it has cost, and that is to be counted.
    pub is_metered: bool,
}

impl Delivery<'_> {
    pub async fn send(&self, mut parts: Parts, body: Spool, client: OnUpgrade) -> Result<Reply, Stop> {
        let (secrets, size) = (self.session.overseer.secrets(&self.head.server), body.size_hint().lower());
        let used = secret::mentioned(&secrets, &parts.headers);
        if self.is_metered || !used.is_empty() || secrets.iter().any(|secret| secret.known().is_some()) {
            reply::ask_readable(&mut parts.headers);
        }
        let mut swaps = Swaps::default();
        let reply = self.send_with(&used, parts, body, &mut swaps).await?;
        for secret in &secrets {
            secret.known().inspect(|value| swaps.hide(value, secret.placeholder().as_bytes()));
        }
        let meter = (self.is_metered && reply.status().is_success()).then(|| {
            let (overseer, is_stream) =
                (Arc::clone(&self.session.overseer), preview::media_type(reply.headers()) == "text/event-stream");
            Meter::new(Box::new(move |usage| overseer.count(usage)), is_stream, size)
        });
        self.pass_back(reply, swaps, meter, client)
    }

    async fn send_with(
        &self,
        used: &[Arc<dyn Secret>],
        parts: Parts,
        mut body: Spool,
        swaps: &mut Swaps,
    ) -> Result<Response<Incoming>, Stop> {
        if used.is_empty() {
            return self.upstream.send(self.head, parts, body).await;
        } else if body.size_hint().exact().is_some_and(|size| size <= RESEND_LIMIT) {
            body.fill().await?;
        }
        let (mut first, spare) = (parts.clone(), body.copy());
        self.exchange(used, &mut first.headers, swaps).await?;
        let reply = self.upstream.send(self.head, first, body).await?;
        let (secrets, was_refused) = (used.to_vec(), reply.status() == StatusCode::UNAUTHORIZED);
        let renewed = spawn_blocking(move || secrets.iter().filter(|secret| secret.renew(was_refused)).count());
        let (Ok(1..), Some(body), mut second) = (renewed.await, spare, parts) else { return Ok(reply) };
        drop(reply);
        self.exchange(used, &mut second.headers, swaps).await?;
        self.upstream.send(self.head, second, body).await
    }

    async fn exchange(
        &self,
        used: &[Arc<dyn Secret>],
        headers: &mut HeaderMap,
        swaps: &mut Swaps,
    ) -> Result<(), Refusal> {
        for secret in used {
            let (fetching, is_tls) = (Arc::clone(secret), self.upstream.is_tls);
            let value =
                spawn_blocking(move || fetching.use_for(is_tls)).await.unwrap_or_else(|error| Err(error.to_string()));
            if let Some(value) = value.map_err(Refusal::unreachable)? {
                secret::exchange(headers, secret.placeholder(), &value);
                swaps.hide(&value, secret.placeholder().as_bytes());
            }
        }
        Ok(())
    }

    fn pass_back(
        &self,
        mut reply: Response<Incoming>,
        swaps: Swaps,
        meter: Option<Meter>,
        client: OnUpgrade,
    ) -> Result<Reply, Stop> {
        let withheld = |cause: &str| Refusal::unreachable(format!("withheld a reply of {}: {cause}", self.head.server));
        let is_websocket = self.head.is_websocket && head::upgrades(reply.headers());
        head::strip_hop_by_hop(reply.headers_mut());
        // It would have the client try QUIC.
        reply.headers_mut().remove(header::ALT_SVC);
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            is_websocket.then_some(()).ok_or_else(|| withheld("it switches to another protocol"))?;
            head::ask_upgrade(reply.headers_mut());
            self.session.splice(client, upgrade::on(&mut reply), swaps.clone().padded());
        }
        let reply = match swaps.is_empty() && meter.is_none() {
            true => reply.map(Relayed::whole),
            false => {
                Relayed::read(reply, swaps, meter).ok_or_else(|| withheld("it has an encoding that cannot be read"))?
            }
        };
        Ok(reply.map(Either::Left))
    }
}

impl Session {
    /// Copies bytes both ways, once both sides have left HTTP.
    pub fn splice(self: &Arc<Self>, client: OnUpgrade, server: OnUpgrade, swaps: Swaps) {
        let session = Arc::clone(self);
        tokio::spawn(async move {
            let Ok((client, server)) = tokio::try_join!(client, server) else { return };
            let [(mut from_client, mut to_client), (mut from_server, mut to_server)] =
                [client, server].map(|side| io::split(TokioIo::new(side)));
            let up = async { io::copy(&mut from_client, &mut to_server).await.and(to_server.shutdown().await) };
            let down = async {
                let mut text = Vec::with_capacity(SPLICE_BUFFER);
                while from_server.read_buf(&mut text).await? > 0 {
                    text = swaps.apply(text);
                    // A message may end as a value begins, and no reply come until it is through.
                    let held_back = Some(swaps.undecided(&text)).filter(|length| *length > 3).unwrap_or(0);
                    to_client.write_all(text.drain(..text.len() - held_back).as_slice()).await?;
                    to_client.flush().await?;
                    text.reserve(SPLICE_BUFFER);
                }
                to_client.write_all(&text).await.and(to_client.shutdown().await)
            };
            let _ = tokio::try_join!(up, down);
            drop(session);
        });
    }
}
