//! The connection to the real server. Each client's connection has one of its own, in the same protocol, which is made
//! again if the server closes it.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hyper::{
    Request, Response, Uri, Version,
    body::Incoming,
    client::conn::{TrySendError, http1, http2},
    header::{HOST, PROXY_AUTHORIZATION},
    http::request::Parts,
    upgrade,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{CertificateError, pki_types::ServerName};
use syshold_core::{action::Target, text::Escaped};
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    net::TcpStream,
    sync::Mutex,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::{
    body::Spool,
    chain::Hop,
    head::Head,
    listener::Shared,
    refusal::{Refusal, Stop},
};

pub const H2: &[u8] = b"h2";
pub const H1: &[u8] = b"http/1.1";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
/// rustls reads 4 KiB at a time.
const READ_BUFFER: usize = 256 * 1024;
const MOST_HEADERS: usize = 512;
const REPLY_HEAD_LIMIT: u32 = 256 * 1024;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

#[derive(Clone)]
pub enum Way {
    Direct(SocketAddr),
    /// The user's proxy passes plain HTTP/1 on itself, and the rest through a tunnel.
    Through(Hop),
    /// The same, where the client has asked for a tunnel.
    Tunnel(Hop),
}

pub struct Upstream {
    shared: Arc<Shared>,
    /// The name that its certificate must have.
    server: Target,
    way: Way,
    pub is_tls: bool,
    pub is_h2: bool,
    sender: Mutex<Option<Sender>>,
}

enum Sender {
    H1(http1::SendRequest<Spool>),
    H2(http2::SendRequest<Spool>),
}

impl Upstream {
    pub fn new(shared: &Arc<Shared>, server: Target, way: Way, is_tls: bool, is_h2: bool) -> Self {
        Self { shared: Arc::clone(shared), server, way, is_tls, is_h2, sender: Mutex::default() }
    }

    /// Connects now, and lets the server choose among the client's protocols.
    pub async fn negotiate(&mut self, offers: Vec<Vec<u8>>) -> Result<(), Refusal> {
        let sender = self.connect(offers, false).await?;
        self.is_h2 = matches!(sender, Sender::H2(_));
        *self.sender.get_mut() = Some(sender);
        Ok(())
    }

    pub async fn send(&self, head: &Head, mut parts: Parts, body: Spool) -> Result<Response<Incoming>, Stop> {
        let relay = self.relay(head.is_websocket);
        self.address(head, &mut parts, relay).map_err(|error| Stop::Refused(Refusal::ambiguous(error.to_string())))?;
        let mut request = Request::from_parts(parts, body);
        // An idle connection to the user's proxy is no tunnel.
        let mut may_reuse = !head.is_websocket || self.relay(false).is_none();
        loop {
            let mut slot = self.sender.lock().await;
            let is_reused = may_reuse && Sender::is_ready(&mut slot).await;
            let sender = match &mut *slot {
                Some(sender) if is_reused => sender,
                slot => {
                    let offers = vec![if self.is_h2 { H2 } else { H1 }.to_vec()];
                    slot.insert(self.connect(offers, head.is_websocket).await.map_err(Stop::Refused)?)
                }
            };
            let reply = sender.send(request);
            drop(slot);
            match reply.await {
                Ok(reply) => return Ok(reply),
                Err(mut error) => match error.take_message().filter(|_| is_reused) {
                    Some(unsent) => (request, may_reuse) = (unsent, false),
                    None => return Err(Stop::Broken(error.into_error())),
                },
            }
        }
    }

    /// Writes the URL in the form that the next hop takes.
    fn address(&self, head: &Head, parts: &mut Parts, relay: Option<&Hop>) -> Result<()> {
        let mut url = Uri::builder().path_and_query(head.path_and_query());
        if self.is_h2 || relay.is_some() {
            url = url.scheme(if self.is_tls { "https" } else { "http" }).authority(head.authority.clone());
        }
        (parts.uri, parts.version) = (url.build()?, if self.is_h2 { Version::HTTP_2 } else { Version::HTTP_11 });
        if self.is_h2 {
            parts.headers.remove(HOST);
        } else {
            parts.headers.insert(HOST, head.authority.as_str().parse()?);
        }
        parts.headers.extend(relay.and_then(|hop| hop.login.clone()).map(|login| (PROXY_AUTHORIZATION, login)));
        Ok(())
    }

    /// The proxy that is sent the requests themselves.
    fn relay(&self, is_websocket: bool) -> Option<&Hop> {
        match &self.way {
            Way::Through(hop) if !self.is_tls && !self.is_h2 && !is_websocket => Some(hop),
            _ => None,
        }
    }

    async fn connect(&self, offers: Vec<Vec<u8>>, is_websocket: bool) -> Result<Sender, Refusal> {
        let connect = async {
            let stream: Box<dyn Stream> = match (self.relay(is_websocket), &self.way) {
                (Some(hop), _) => Box::new(dial(hop).await?),
                (None, Way::Direct(address)) => Box::new(without_delay(TcpStream::connect(address).await?)),
                (None, Way::Through(hop) | Way::Tunnel(hop)) => Box::new(tunnel(hop, &self.server).await?),
            };
            if !self.is_tls {
                return Sender::new(stream, self.is_h2).await;
            }
            let mut config = self.shared.tls.clone().map_err(|cause| anyhow!(cause))?;
            config.alpn_protocols = offers;
            let name = ServerName::try_from(self.server.host_and_port().context("it has no name")?.0)?;
            let stream = BufReader::with_capacity(READ_BUFFER, stream);
            let stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await.map_err(explain)?;
            let is_h2 = stream.get_ref().1.alpn_protocol() == Some(H2);
            Sender::new(stream, is_h2).await
        };
        let connected = timeout(CONNECT_TIMEOUT, connect).await.context("it does not answer").flatten();
        connected.map_err(|error| unreachable(&self.server, &error))
    }
}

impl Sender {
    async fn new(stream: impl Stream, is_h2: bool) -> Result<Self> {
        if !is_h2 {
            return handshake(stream).await.map(Self::H1);
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let (sender, connection) =
            builder.max_header_list_size(REPLY_HEAD_LIMIT).handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self::H2(sender))
    }

    async fn is_ready(sender: &mut Option<Self>) -> bool {
        match sender {
            Some(Self::H1(sender)) => sender.ready().await.is_ok(),
            Some(Self::H2(sender)) => sender.ready().await.is_ok(),
            None => false,
        }
    }

    fn send(
        &mut self,
        request: Request<Spool>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Spool>>>> + use<> {
        let (h1, h2) = match self {
            Self::H1(sender) => (Some(sender.try_send_request(request)), None),
            Self::H2(sender) => (None, Some(sender.try_send_request(request))),
        };
        async move {
            match (h1, h2) {
                (Some(reply), _) => reply.await,
                (_, reply) => reply.expect("it is one or the other").await,
            }
        }
    }
}

pub async fn handshake(stream: impl Stream) -> Result<http1::SendRequest<Spool>> {
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true).max_headers(MOST_HEADERS);
    let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

pub async fn dial(hop: &Hop) -> Result<TcpStream> {
    ensure!(hop.is_http(), "your proxy is no http:// proxy; name the host in NO_PROXY to go round it");
    let stream = TcpStream::connect(hop.server.host_and_port().context("your proxy has no name")?).await;
    stream.map(without_delay).with_context(|| format!("your proxy {} cannot be reached", hop.server))
}

async fn tunnel(hop: &Hop, server: &Target) -> Result<impl Stream> {
    let mut request = Request::connect(server.to_string()).header(HOST, server.to_string()).body(Spool::default())?;
    request.headers_mut().extend(hop.login.clone().map(|login| (PROXY_AUTHORIZATION, login)));
    let reply = handshake(dial(hop).await?).await?.send_request(request).await?;
    if !reply.status().is_success() {
        bail!("your proxy {} says {}", hop.server, reply.status());
    }
    Ok(TokioIo::new(upgrade::on(reply).await?))
}

pub fn unreachable(server: &Target, error: &anyhow::Error) -> Refusal {
    Refusal::unreachable(format!("sent nothing to {server}: {}", Escaped::new(&format!("{error:#}"))))
}

fn without_delay(stream: TcpStream) -> TcpStream {
    let _ = stream.set_nodelay(true);
    stream
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_))) => {
            anyhow!("its certificate is from no authority that you trust; name that one in SSL_CERT_FILE, outside")
        }
        Some(rustls::Error::InvalidCertificate(fault)) => anyhow!("its certificate cannot be trusted: {fault}"),
        _ => anyhow!("TLS failed: {error}"),
    }
}
