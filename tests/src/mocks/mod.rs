//! The servers that stand for everything outside a sandbox. All listen on the loopback device of the test's own network.
//!
//! | Server | Line in `$SEEN` |
//! |---|---|
//! | TCP [`PORTS`] on each of [`HOSTS`], and [`LOCAL_PORT`] on `127.0.0.1` and `::1`; all answer HTTP | `tcp PORT` |
//! | a [web server](web) on each of [`HOSTS`], for TLS on port 443 and for all on [`WEB_PORT`] | also `web METHOD HOST/PATH` |
//! | UDP [`UDP_PORT`] on all of those addresses | `udp 9999` |
//! | the stream socket `$SERVICE`, and the abstract one `@service` | `unix` |
//! | the datagram socket `$SERVICE.dgram` | `unix` |
//! | DNS on [`RESOLVER`] | `dns NAME` |
//!
//! `*.test` resolves to `127.0.0.2`, `*.internal` to the private host, `*.v6.example` to the IPv6 host only,
//! `*.invalid` to nothing, and every other name to the public host.

mod dns;
pub mod http;
mod judge;
pub mod web;

use std::{
    fs::{self, File, Permissions},
    io::{self, PipeReader, PipeWriter, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket},
    os::{
        fd::{AsFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::{
            fs::PermissionsExt,
            net::{SocketAddr, UnixDatagram, UnixListener},
        },
    },
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex},
    thread,
};

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

pub(crate) use judge::LenientJudge;
use web::Web;

pub const LOOPBACK_HOST: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
pub const PUBLIC_HOST: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 10);
pub const PRIVATE_HOST: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 10);
pub const LINK_LOCAL_HOST: Ipv4Addr = Ipv4Addr::new(169, 254, 7, 7);
pub const IPV6_HOST: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0x10);
pub const HOSTS: [IpAddr; 5] = [
    IpAddr::V4(LOOPBACK_HOST),
    IpAddr::V4(PUBLIC_HOST),
    IpAddr::V4(PRIVATE_HOST),
    IpAddr::V4(LINK_LOCAL_HOST),
    IpAddr::V6(IPV6_HOST),
];
/// An address with no mock on it, for a test's own servers. Names lead to it through `/etc/hosts`.
pub const SPARE_HOST: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 20);
pub const RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
pub const PORTS: [u16; 7] = [22, SMTP_PORT, 80, HTTPS_PORT, 5432, 8080, WEB_PORT];
pub const WEB_PORT: u16 = 8088;
pub const LOCAL_PORT: u16 = 7070;
pub const UDP_PORT: u16 = 9999;

pub(crate) const SEEN: &str = "seen";
pub(crate) const SERVICE: &str = "service.sock";

const SMTP_PORT: u16 = 25;
const HTTPS_PORT: u16 = 443;
const HTTP_REPLY: &[u8] = b"HTTP/1.0 200 OK\r\nContent-Length: 3\r\n\r\nok\n";

/// A socket, and what to do when it is readable: take one arrival and name it.
struct Server {
    socket: OwnedFd,
    take: Box<dyn Fn() -> io::Result<String> + Send + Sync>,
}

struct Servers {
    all: Vec<Server>,
    /// Locked from taking an arrival to noting it.
    seen: Mutex<File>,
}

pub(crate) struct Mocks {
    servers: Arc<Servers>,
    seen: PathBuf,
    /// Closing it stops the serving thread.
    _running: PipeWriter,
}

impl Mocks {
    /// Call it inside the test's namespaces.
    pub fn start(root: &Path) -> Result<Self> {
        add_addresses(root)?;
        let seen: PathBuf = root.join(SEEN);
        let file: File = File::options().create_new(true).append(true).open(&seen)?;
        let web = Web::new(root, file.try_clone()?)?;
        let servers: Arc<Servers> = Arc::new(Servers { all: bind_all(root, &web)?, seen: Mutex::new(file) });
        let (stop, running): (PipeReader, PipeWriter) = io::pipe()?;
        let serving: Arc<Servers> = servers.clone();
        thread::spawn(move || serving.serve(&stop));
        Ok(Self { servers, seen, _running: running })
    }

    /// Takes what is still queued first, so that "nothing arrived" needs no sleep.
    pub fn seen(&self) -> String {
        self.servers.drain();
        fs::read_to_string(&self.seen).expect("read the arrivals")
    }

    pub fn forget(&self) {
        self.servers.drain();
        fs::write(&self.seen, "").expect("empty the arrivals");
    }
}

impl Servers {
    fn serve(&self, stop: &PipeReader) {
        let sockets = self.all.iter().map(|server| server.socket.as_fd());
        let mut watched: Vec<PollFd> =
            sockets.chain([stop.as_fd()]).map(|socket| PollFd::new(socket, PollFlags::POLLIN)).collect();
        while watched.last().and_then(PollFd::any) != Some(true) {
            let _ = poll(&mut watched, PollTimeout::NONE);
            self.drain();
        }
    }

    fn drain(&self) {
        let mut seen = self.seen.lock().expect("no mock panics");
        for server in &self.all {
            while let Ok(line) = (server.take)() {
                seen.write_all(format!("{line}\n").as_bytes()).expect("note an arrival");
            }
        }
    }
}

fn add_addresses(root: &Path) -> Result<()> {
    let addresses: String = [PRIVATE_HOST, LINK_LOCAL_HOST, SPARE_HOST]
        .map(|host| format!("address add {host} dev lo scope global\n"))
        .concat();
    // Reached from another address, so that it passes for another machine.
    let addresses: String = format!("{addresses}route add local {PUBLIC_HOST} dev lo src {SPARE_HOST}\n");
    let script: PathBuf = root.join("addresses");
    fs::write(&script, format!("link set lo up\n{addresses}address add {IPV6_HOST} dev lo nodad\n"))?;
    let added = Command::new("ip").arg("-batch").arg(script).status().context("cannot run ip, from iproute2")?;
    ensure!(added.success(), "cannot give the mocks their addresses");
    Ok(())
}

fn bind_all(root: &Path, web: &Arc<Web>) -> Result<Vec<Server>> {
    let local: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let mut servers: Vec<Server> = Vec::new();
    for host in HOSTS.into_iter().chain(local) {
        for &port in if local.contains(&host) { &[LOCAL_PORT] } else { PORTS.as_slice() } {
            servers.push(tcp(
                TcpListener::bind((host, port)).with_context(|| format!("cannot bind {host}"))?,
                web.clone(),
            )?);
        }
        servers.push(udp(UdpSocket::bind((host, UDP_PORT))?, |_| (format!("udp {UDP_PORT}"), b"ok".into()))?);
    }
    servers.push(udp(UdpSocket::bind((RESOLVER, 53))?, dns::answer)?);

    let (stream, datagram): (PathBuf, PathBuf) = (root.join(SERVICE), root.join(format!("{SERVICE}.dgram")));
    servers.push(unix(UnixListener::bind(&stream)?)?);
    servers.push(unix(UnixListener::bind_addr(&SocketAddr::from_abstract_name("service")?)?)?);
    let socket: UnixDatagram = UnixDatagram::bind(&datagram)?;
    socket.set_nonblocking(true)?;
    servers.push(server(socket, |socket| socket.recv(&mut [0]).map(|_| "unix".into()))?);
    for path in [stream, datagram] {
        fs::set_permissions(path, Permissions::from_mode(0o777))?;
    }
    Ok(servers)
}

fn server<S: AsFd + Send + Sync + 'static>(
    socket: S,
    take: impl Fn(&S) -> io::Result<String> + Send + Sync + 'static,
) -> io::Result<Server> {
    Ok(Server { socket: socket.as_fd().try_clone_to_owned()?, take: Box::new(move || take(&socket)) })
}

fn tcp(listener: TcpListener, web: Arc<Web>) -> io::Result<Server> {
    listener.set_nonblocking(true)?;
    server(listener, move |listener| {
        let (peer, _) = listener.accept()?;
        let port: u16 = listener.local_addr()?.port();
        // A mail client waits for a greeting, so only hanging up ends it.
        if port != SMTP_PORT {
            let web = web.clone();
            thread::spawn(move || {
                let first = &mut [0];
                let is_tls = port == HTTPS_PORT && peer.peek(first).is_ok() && *first == [web::TLS_HANDSHAKE];
                if is_tls || port == WEB_PORT { web.serve(peer) } else { Ok(reply(peer)?) }
            });
        }
        Ok(format!("tcp {port}"))
    })
}

fn unix(listener: UnixListener) -> io::Result<Server> {
    listener.set_nonblocking(true)?;
    server(listener, |listener| {
        let (peer, _) = listener.accept()?;
        thread::spawn(|| reply(peer));
        Ok("unix".into())
    })
}

fn udp(socket: UdpSocket, answer: fn(&[u8]) -> (String, Vec<u8>)) -> io::Result<Server> {
    socket.set_nonblocking(true)?;
    server(socket, move |socket| {
        let mut packet: [u8; 4096] = [0; 4096];
        let (length, peer) = socket.recv_from(&mut packet)?;
        let (line, reply): (String, Vec<u8>) = answer(&packet[..length]);
        // The sender may have gone.
        let _ = socket.send_to(&reply, peer);
        Ok(line)
    })
}

fn reply(mut peer: impl Read + Write) -> io::Result<()> {
    let _request: usize = peer.read(&mut [0; 65536])?;
    peer.write_all(HTTP_REPLY)
}
