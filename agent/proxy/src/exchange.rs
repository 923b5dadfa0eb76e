//! One request to an opened host, from its head to its reply.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use hyper::{
    HeaderMap, Request, StatusCode,
    body::{Body, Incoming},
    header::{self, HeaderValue},
    upgrade,
};
use syshold_core::{
    action::{Action, Facts, Tier},
    call::Proxied,
};

use crate::{
    Names,
    body::Spool,
    delivery::Delivery,
    graphql,
    head::Head,
    listener::Session,
    preview,
    push::{COMMANDS_LIMIT, Fault, History, Push},
    refusal::{self, Refusal, Reply, Stop},
    upstream::Upstream,
    usage,
};

/// A client's connection, joined to its server's.
pub struct Link {
    session: Arc<Session>,
    names: Names,
    pub upstream: Upstream,
    /// Why no request can be sent, so that none is worth a question.
    failure: Option<Refusal>,
    pub was_used: AtomicBool,
}

impl Link {
    pub fn new(session: &Arc<Session>, names: Names, upstream: Upstream, failure: Option<Refusal>) -> Arc<Self> {
        Arc::new(Self { session: Arc::clone(session), names, upstream, failure, was_used: false.into() })
    }

    pub async fn handle(self: Arc<Self>, mut request: Request<Incoming>) -> hyper::Result<Reply> {
        self.was_used.store(true, Ordering::Relaxed);
        let (client_upgrade, version) = (upgrade::on(&mut request), request.version());
        let (mut parts, body) = request.into_parts();
        let mut body = Spool::new(body);
        let admitted = async {
            self.failure.clone().map_or(Ok(()), Err)?;
            let head = Head::read(&mut parts, &self.names)?;
            self.judge(&head, &parts.headers, &mut body).await.map(|()| head)
        };
        let sent = match admitted.await {
            Ok(head) => {
                let Self { session, upstream, .. } = &*self;
                Delivery { session, upstream, head: &head, is_metered: self.is_metered(&head) }
                    .send(parts, body, client_upgrade)
                    .await
            }
            Err(stop) => {
                tokio::spawn(body.discard());
                Err(stop)
            }
        };
        let mut reply = match sent {
            Ok(reply) => reply,
            Err(Stop::Denied(reply)) => *reply,
            Err(Stop::Refused(refusal)) => {
                let (overseer, server) = (&self.session.overseer, &self.names.opened[0]);
                overseer.note(format!("{} (from {} to {server})", refusal.reason, overseer.program()));
                let mut reply = refusal.reply();
                let closes = (!self.upstream.is_h2).then_some((header::CONNECTION, HeaderValue::from_static("close")));
                reply.headers_mut().extend(closes);
                reply
            }
            Err(Stop::Broken(error)) => return Err(error),
        };
        *reply.version_mut() = version;
        Ok(reply)
    }

    fn is_metered(&self, head: &Head) -> bool {
        (head.is_websocket || !head.is_safe())
            && usage::is_billed(&head.last_segment())
            && self.session.overseer.meters(&head.server)
    }

    async fn judge(&self, head: &Head, headers: &HeaderMap, body: &mut Spool) -> Result<(), Stop> {
        let is_safe = head.is_safe() && body.is_end_stream();
        let is_plain_post = head.methods == ["POST"] && head.query.is_none();
        let mut actions = match head.last_segment().as_slice() {
            b"git-receive-pack" if !is_safe => match read_push(headers, body).await? {
                Some(push) => return self.judge_push(head, push, body).await,
                None => head.actions(Facts::READ_ONLY, None).collect(),
            },
            b"git-upload-pack" if is_plain_post && is_fetch(headers) => head.actions(Facts::READ_ONLY, None).collect(),
            b"graphql" | b"graphql.json" if !is_safe || head.parameters("query").next().is_some() => {
                read_graphql(head, headers, body).await?
            }
            _ => Vec::from_iter(head.actions(if is_safe { Facts::READ_ONLY } else { Facts::empty() }, None)),
        };
        if self.is_metered(head) {
            actions.iter_mut().for_each(|action| action.facts |= Facts::METERED);
            if head.is_websocket {
                // On this status, a client goes back to plain requests.
                let refusal = Refusal::ambiguous("what a WebSocket spends cannot be counted");
                return Err(Refusal { status: StatusCode::UPGRADE_REQUIRED, ..refusal }.into());
            }
        }
        let mut details = vec![preview::url(head, self.upstream.is_tls)];
        match self.session.overseer.screen(&actions) {
            Tier::Allow | Tier::Keep => return Ok(()),
            Tier::Deny => {}
            Tier::Judge | Tier::Ask => {
                body.fill().await?;
                let is_unclear = body.is_whole() && actions.iter().any(|action| action.facts.contains(Facts::UNREAD));
                details.extend(is_unclear.then(|| "its GraphQL was not read, since it could be read two ways".into()));
                actions.iter_mut().filter(|_| !body.is_whole()).for_each(|action| action.facts |= Facts::UNREAD);
                details.extend(preview::body(headers, body.start(), body.is_whole()));
            }
        }
        self.session.ask(Proxied { actions, details }).await.map_err(|refusal| Stop::Denied(refusal.reply().into()))
    }

    async fn judge_push(&self, head: &Head, push: Push, body: &mut Spool) -> Result<(), Stop> {
        let (overseer, updates) = (Arc::clone(&self.session.overseer), push.updates.clone());
        let mut histories = tokio::task::spawn_blocking(move || overseer.history(&updates)).await.unwrap_or_default();
        histories.resize(push.updates.len(), History::default());
        let actions = push.actions(&head.http(), &histories);
        if self.session.overseer.screen(&actions) < Tier::Judge {
            return Ok(());
        }
        let Err(refusal) = self.session.ask(Proxied { actions, details: push.details(&histories) }).await else {
            return Ok(());
        };
        std::mem::take(body).discard().await;
        let report = push.rejection(&refusal.reason);
        let report = report.map(|report| refusal::own("application/x-git-receive-pack-result", report.into()));
        Err(Stop::Denied(report.unwrap_or_else(|| refusal.reply()).into()))
    }
}

impl Session {
    pub async fn ask(&self, question: Proxied) -> Result<(), Refusal> {
        let verdict = self.overseer.ask(question, self.client).await;
        verdict.unwrap_or_else(|_| Err("the sandbox is ending".into())).map_err(Refusal::denied)
    }
}

fn is_fetch(headers: &HeaderMap) -> bool {
    preview::media_type(headers) == "application/x-git-upload-pack-request"
}

/// None for the empty request with which git probes a server before a large push.
async fn read_push(headers: &HeaderMap, body: &mut Spool) -> Result<Option<Push>, Stop> {
    let unreadable = |cause: &str| Refusal::ambiguous(format!("it is a push that cannot be read: {cause}")).into();
    if headers.contains_key(header::CONTENT_ENCODING) {
        return Err(unreadable("it is compressed"));
    }
    loop {
        match Push::parse(&body.start()[..body.start().len().min(COMMANDS_LIMIT)]) {
            Ok(push) if !push.updates.is_empty() => return Ok(Some(push)),
            Ok(_) => {
                body.fill().await?;
                return if body.is_whole() && body.start() == b"0000" {
                    Ok(None)
                } else {
                    Err(unreadable("it has no ref"))
                };
            }
            Err(Fault::Malformed(cause)) => return Err(unreadable(cause)),
            Err(Fault::Short) if body.start().len() >= COMMANDS_LIMIT => {
                return Err(unreadable("it has over 1 MiB of refs"));
            }
            Err(Fault::Short) if body.read_more().await? => {}
            Err(Fault::Short) => return Err(unreadable("it is cut short")),
        }
    }
}

/// An action for each mutation, or one that only reads.
async fn read_graphql(head: &Head, headers: &HeaderMap, body: &mut Spool) -> Result<Vec<Action>, Stop> {
    body.fill().await?;
    let text = body.start();
    // A server may take the query from the URL, or read any body as a form.
    let is_clear = head.methods == ["POST"]
        && head.query.is_none()
        && headers.get_all(header::CONTENT_TYPE).iter().count() <= 1
        && !headers.contains_key(header::CONTENT_ENCODING);
    let mutations = match preview::media_type(headers).as_str() {
        _ if !body.is_whole() => None,
        _ if text.is_empty() && head.is_safe() => {
            graphql::in_documents(Vec::from_iter(head.parameters("query")).iter().map(String::as_str))
        }
        _ if !is_clear => None,
        "application/json" => graphql::in_json(text),
        "application/graphql" => str::from_utf8(text).ok().and_then(|document| graphql::in_documents([document])),
        // What `curl -d` sends.
        "application/x-www-form-urlencoded" if !text.iter().any(|byte| b"&;".contains(byte)) => graphql::in_json(text),
        _ => None,
    };
    Ok(match mutations {
        None => head.actions(Facts::UNREAD, None).collect(),
        Some(names) if names.is_empty() => head.actions(Facts::READ_ONLY, None).collect(),
        Some(names) => names.iter().flat_map(|name| head.actions(Facts::empty(), Some(name))).collect(),
    })
}
