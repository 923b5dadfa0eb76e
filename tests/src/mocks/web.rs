//! A web server for every name: HTTP/1 and HTTP/2, with or without TLS. Its authority is in the file `$MOCK_CA`, and did
//! not sign `untrusted.test`.
//!
//! | Path | Reply |
//! |---|---|
//! | `/echo` | the request's line, headers and body |
//! | `/sha256` | the digest of the body |
//! | `/login` | 401 unless its `Authorization` has [`TOKEN`]; notes that header, and sends it back in many forms |
//! | `/away` | a redirect to `other.test/login` |
//! | `/close` | one that ends the connection |
//! | `/events` | an event, and another for each later request for `/next` |
//! | `/grpc` | the body as it comes, then a trailer |
//! | `/socket` | a switch to WebSocket, then each byte back |
//! | `/NAME.git/...` | from git's own server, for the repositories under `~/forge` |
//! | any other | `{}` |
//!
//! The name `port-N.test` is TLS in front of port N of `127.0.0.1`.

use std::{
    convert::Infallible,
    fs::{self, File},
    io::{self, Write},
    net,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Arc, LazyLock},
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use http_body_util::{BodyExt, Channel, Full, combinators::BoxBody};
use hyper::{
    HeaderMap, Request, Response,
    body::Incoming,
    http::request::Parts,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::{ServerConfig, server::Acceptor};
use sha2::{Digest, Sha256};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    runtime,
    sync::Semaphore,
};
use tokio_rustls::LazyConfigAcceptor;

use crate::world::FORKING;

pub const AUTHORITY: &str = "ca.pem";
pub const TOKEN: &str = "made/up+token-q7Zk41xWm93Lp0Rv";
pub const TLS_HANDSHAKE: u8 = 0x16;

type Body = BoxBody<Bytes, hyper::Error>;

static ISSUER: LazyLock<CertifiedIssuer<'static, KeyPair>> = LazyLock::new(|| {
    let mut root = CertificateParams::default();
    root.distinguished_name.push(DnType::CommonName, "the mocks");
    (root.is_ca, root.key_usages) = (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]);
    KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(root, key)).expect("make an authority")
});

pub struct Web {
    seen: File,
    forge: PathBuf,
    events: Semaphore,
}

impl Web {
    pub fn new(root: &Path, seen: File) -> io::Result<Arc<Self>> {
        fs::write(root.join(AUTHORITY), ISSUER.pem())?;
        Ok(Arc::new(Self { seen, forge: root.join("home/forge"), events: Semaphore::new(0) }))
    }

    /// Blocks until the connection ends.
    pub fn serve(self: Arc<Self>, peer: net::TcpStream) -> Result<()> {
        let mut start = [0; 3];
        peer.peek(&mut start)?;
        peer.set_nonblocking(true).and(peer.set_nodelay(true))?;
        runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let peer = TcpStream::from_std(peer)?;
            if start[0] != TLS_HANDSHAKE {
                return self.speak(peer, start == *b"PRI").await;
            }
            let handshake = LazyConfigAcceptor::new(Acceptor::default(), peer).await?;
            let name = handshake.client_hello().server_name().context("no name")?.to_owned();
            let behind = name.strip_prefix("port-").and_then(|rest| rest.strip_suffix(".test")?.parse::<u16>().ok());
            let mut config = identity(&name)?;
            config.alpn_protocols.retain(|_| behind.is_none());
            let mut peer = handshake.into_stream(config.into()).await?;
            if let Some(port) = behind {
                let mut server = TcpStream::connect((net::Ipv4Addr::LOCALHOST, port)).await?;
                return Ok(tokio::io::copy_bidirectional(&mut peer, &mut server).await.map(drop)?);
            }
            let is_h2 = peer.get_ref().1.alpn_protocol() == Some(b"h2");
            self.speak(peer, is_h2).await
        })
    }

    async fn speak(
        self: Arc<Self>,
        peer: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        is_h2: bool,
    ) -> Result<()> {
        let (upgrades, mut upgraded) = tokio::sync::mpsc::unbounded_channel();
        let service = service_fn(move |mut request: Request<Incoming>| {
            (request.uri().path() == "/socket").then(|| upgrades.send(hyper::upgrade::on(&mut request)));
            Arc::clone(&self).respond(request)
        });
        if is_h2 {
            return Ok(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(peer), service).await?);
        }
        http1::Builder::new().serve_connection(TokioIo::new(peer), service).with_upgrades().await?;
        let (mut from, mut to) = tokio::io::split(TokioIo::new(upgraded.try_recv()?.await?));
        Ok(tokio::io::copy(&mut from, &mut to).await.map(drop)?)
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>> {
        let (head, mut body) = request.into_parts();
        let host = head.uri.host().or_else(|| head.headers.get("host")?.to_str().ok()?.split(':').next());
        let target = head.uri.path_and_query().context("no path")?;
        (&self.seen).write_all(format!("web {} {}{target}\n", head.method, host.unwrap_or_default()).as_bytes())?;
        let reply = Response::builder();
        Ok(match target.path() {
            "/echo" => {
                let headers =
                    head.headers.iter().map(|(name, value)| format!("{name}: {}\n", value.as_bytes().escape_ascii()));
                let text = format!("{} {target} {:?}\n{}\n", head.method, head.version, headers.collect::<String>());
                reply.body(whole([text.as_bytes(), &body.collect().await?.to_bytes()].concat()))
            }
            "/sha256" => {
                let mut digest = Sha256::new();
                while let Some(frame) = body.frame().await {
                    digest.update(frame?.into_data().unwrap_or_default());
                }
                reply.body(whole(hex::encode(digest.finalize())))
            }
            "/login" => {
                let given = head.headers.get("authorization").map_or(Ok(""), |value| value.to_str())?;
                let basic = given.strip_prefix("Basic ").and_then(|digits| BASE64_STANDARD.decode(digits).ok());
                let login = basic.map_or(Ok(given.to_owned()), String::from_utf8)?;
                (&self.seen).write_all(format!("login {} {login}\n", host.unwrap_or_default()).as_bytes())?;
                let in_url = login.replace('/', "%2F").replace('+', "%2B");
                let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
                writeln!(packed, "{given}\n{login}\n{}\n{in_url}", BASE64_STANDARD.encode(&login))?;
                let reply = reply.status(if login.ends_with(TOKEN) { 200 } else { 401 }).header("x-login", given);
                reply.header("content-encoding", "gzip").body(whole(packed.finish()?))
            }
            "/away" => reply.status(302).header("location", "https://other.test/login").body(whole("")),
            "/close" => reply.header("connection", "close").body(whole("{}")),
            "/events" => {
                let (mut sender, events) = Channel::new(1);
                tokio::spawn(async move {
                    while sender.send_data("data: tick\n\n".into()).await.is_ok() {
                        self.events.acquire().await.into_iter().for_each(|permit| permit.forget());
                    }
                });
                reply.header("content-type", "text/event-stream").body(events.boxed())
            }
            "/next" => {
                self.events.add_permits(1);
                reply.body(whole("{}"))
            }
            "/grpc" => {
                let status = HeaderMap::from_iter([("grpc-status".parse()?, 0.into())]);
                reply
                    .header("content-type", "application/grpc")
                    .body(body.with_trailers(async { Some(Ok(status)) }).boxed())
            }
            "/socket" => {
                reply.status(101).header("connection", "upgrade").header("upgrade", "websocket").body(whole(""))
            }
            path if path.contains(".git/") => {
                let (content_type, content) = self.git(&head, &body.collect().await?.to_bytes())?;
                reply.header("content-type", content_type).body(whole(content))
            }
            _ => {
                body.collect().await?;
                reply.header("content-type", "application/json").body(whole("{}"))
            }
        }?)
    }

    fn git(&self, head: &Parts, body: &[u8]) -> Result<(String, Vec<u8>)> {
        let mut input = tempfile::tempfile()?;
        input.write_all(body).and_then(|()| io::Seek::rewind(&mut input))?;
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let (mut git, owner) = (Command::new("git"), self.forge.metadata()?.uid());
        git.arg("http-backend").env_clear().uid(owner).gid(owner).current_dir(&self.forge).stdin(input);
        git.env("GIT_PROJECT_ROOT", &self.forge).envs([
            ("PATH", "/usr/bin:/bin"),
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "tester"),
            ("REQUEST_METHOD", head.method.as_str()),
            ("PATH_INFO", head.uri.path()),
            ("QUERY_STRING", head.uri.query().unwrap_or_default()),
            ("CONTENT_TYPE", header("content-type")),
            ("HTTP_CONTENT_ENCODING", header("content-encoding")),
            ("GIT_PROTOCOL", header("git-protocol")),
        ]);
        let git = (FORKING.read(), git.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()).1?;
        let output = git.wait_with_output()?.stdout;
        let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").context("git has no reply")?;
        let content_type = str::from_utf8(&output[..end])?.lines().find_map(|line| line.strip_prefix("Content-Type: "));
        Ok((content_type.unwrap_or("text/plain").to_owned(), output[end + 4..].to_vec()))
    }
}

fn whole(content: impl Into<Bytes>) -> Body {
    Full::new(content.into()).map_err(|never: Infallible| match never {}).boxed()
}

#[expect(deprecated, reason = "ring is the provider that syshold is built with")]
fn identity(name: &str) -> Result<ServerConfig> {
    let (mut leaf, key) = (CertificateParams::new([name.to_owned()])?, KeyPair::generate()?);
    leaf.use_authority_key_identifier_extension = true;
    let leaf = if name == "untrusted.test" { leaf.self_signed(&key) } else { leaf.signed_by(&key, &*ISSUER) }?;
    let mut config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![leaf.into()], key.into())?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}
