//! One connection to an opened host: finds out what it speaks, ends its TLS, and serves its requests.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::server::Acceptor;
use syshold_core::{action::Target, text::Escaped};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::timeout,
};
use tokio_rustls::LazyConfigAcceptor;

use crate::{
    Destination, Names,
    exchange::Link,
    forward,
    head::HEAD_LIMIT,
    listener::Session,
    upstream::{H1, H2, Stream, Upstream, Way},
};

const TLS_HANDSHAKE: u8 = 0x16;
const H2_PREFACE: &[u8] = b"PRI ";
const MOST_STREAMS: u32 = 128;
/// In some protocols the server speaks first, and here it never will.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(30);
const READ_BUFFER: usize = 32 * 1024;
/// Each write wakes the client, so a download goes in few.
const WRITE_BUFFER: usize = 512 * 1024;
const NO_HTTP: &str = "it carries no sound HTTP; if this port is for another protocol, give the host's rules a `port`";

pub async fn serve(session: Arc<Session>, stream: impl Stream, destination: Destination) {
    let chain = &session.shared.chain;
    match destination {
        Destination::Server { names, address } => {
            let Some(way) = address.map(Way::Direct).or_else(|| chain.hop_to(&names.opened[0]).map(Way::Through))
            else {
                return;
            };
            serve_opened(session, stream, names, way).await;
        }
        Destination::UsersProxy { server, connect } => {
            let Some(hop) = chain.hop_at(&server) else { return };
            forward::serve(session, stream, hop, connect).await;
        }
    }
}

pub async fn serve_opened(session: Arc<Session>, stream: impl Stream, names: Names, way: Way) {
    let (server, stream) = (names.opened[0].clone(), BufReader::with_capacity(READ_BUFFER, stream));
    if let Err(error) = inspect(&session, stream, names, way).await {
        session.overseer.note(format!("closed a connection of {} to {server}: {error}", session.overseer.program()));
    }
}

/// An error is safe to print. A client that just leaves is none.
async fn inspect(session: &Arc<Session>, mut stream: BufReader<impl Stream>, names: Names, way: Way) -> Result<()> {
    let start = timeout(FIRST_BYTE_TIMEOUT, stream.fill_buf()).await.context(NO_HTTP)?.unwrap_or_default();
    match start.first() {
        None => Ok(()),
        Some(&TLS_HANDSHAKE) => open_tls(session, stream, names, way).await,
        Some(_) => {
            let upstream =
                Upstream::new(&session.shared, names.opened[0].clone(), way, false, start.starts_with(H2_PREFACE));
            serve_requests(Link::new(session, names, upstream, None), stream).await.map(drop)
        }
    }
}

async fn open_tls(session: &Arc<Session>, stream: impl Stream, names: Names, way: Way) -> Result<()> {
    let handshake = LazyConfigAcceptor::new(Acceptor::default(), stream).await.context(NO_HTTP)?;
    let hello = handshake.client_hello();
    let names = match hello.server_name() {
        Some(name) => {
            let server = names.find(name, None).with_context(|| format!("it asks for {}", Escaped::new(name)))?;
            Names { opened: vec![server.clone()], alias: None }
        }
        None => Names { opened: vec![names.opened[0].clone()], ..names },
    };
    let asked = Vec::from_iter(hello.alpn().into_iter().flatten());
    let offers = Vec::from_iter([H2, H1].into_iter().filter(|known| asked.contains(known)).map(<[u8]>::to_vec));
    ensure!(asked.is_empty() || !offers.is_empty() || asked.contains(&b"http/1.0".as_slice()), NO_HTTP);

    let server: Target = names.alias.as_ref().unwrap_or(&names.opened[0]).clone();
    let mut config = session.shared.authority.server(&server.host_and_port().context("it has no host")?.0)?;
    let mut upstream = Upstream::new(&session.shared, server.clone(), way, true, offers == [H2]);
    // The client learns of a failure from the reply to its first request, where there is room for a reason.
    let failure = upstream.negotiate(offers.clone()).await.err();
    config.alpn_protocols = offers.into_iter().filter(|offer| (offer == H2) == upstream.is_h2).collect();
    let was_used =
        match handshake.into_stream_with(Arc::new(config), |tls| tls.set_buffer_limit(Some(WRITE_BUFFER))).await {
            Ok(stream) => serve_requests(Link::new(session, names, upstream, failure), stream).await?,
            Err(_) => false,
        };
    if !was_used {
        session.overseer.note_distrust(&server);
    }
    Ok(())
}

/// Says whether there were any.
async fn serve_requests(link: Arc<Link>, stream: impl Stream) -> Result<bool> {
    let (serving, stream) = (Arc::clone(&link), TokioIo::new(stream));
    let service = service_fn(move |request| Arc::clone(&serving).handle(request));
    let ending = if link.upstream.is_h2 {
        let mut server = http2::Builder::new(TokioExecutor::new());
        server.auto_date_header(false).max_concurrent_streams(MOST_STREAMS).max_header_list_size(2 * HEAD_LIMIT as u32);
        server.serve_connection(stream, service).await
    } else {
        http1_server().serve_connection(stream, service).with_upgrades().await
    };
    match ending {
        Err(error) if error.is_parse_too_large() => bail!("a request's head is too large, or has over 100 headers"),
        Err(error) if error.is_parse() => bail!("{NO_HTTP} ({error})"),
        _ => Ok(link.was_used.load(Ordering::Relaxed)),
    }
}

pub fn http1_server() -> http1::Builder {
    let mut server = http1::Builder::new();
    server.preserve_header_case(true).auto_date_header(false).header_read_timeout(None);
    server
}
