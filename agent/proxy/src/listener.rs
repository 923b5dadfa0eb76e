//! Takes connections on loopback, on a thread of its own, and only from sockets that it has been told to expect.

use std::{
    collections::BTreeMap,
    io,
    net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustls::ClientConfig;
use tokio::{
    net::{TcpListener, TcpSocket},
    runtime,
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    time::sleep,
};

use crate::{Authority, Chain, Client, Overseer, Roots, Route, client, connection};

const MOST_CONNECTIONS: usize = 1024;
/// A connect that was allowed may never be made. Past this many, the oldest are forgotten.
const MOST_EXPECTED: usize = 4096;
/// Out of descriptors, `accept` fails at once and again.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const DRAIN_TIME: Duration = Duration::from_millis(500);

/// Serves until it is dropped.
pub struct Proxy {
    shared: Arc<Shared>,
    v4: SocketAddr,
    /// None on a host without IPv6.
    v6: Option<SocketAddr>,
    _running: oneshot::Sender<()>,
}

pub(crate) struct Shared {
    pub authority: Arc<Authority>,
    /// The error says why no server can be trusted.
    pub tls: Result<ClientConfig, String>,
    pub chain: Arc<Chain>,
    /// By the inode number of a socket, and those rise.
    expected: Mutex<BTreeMap<u64, Route>>,
    room: Arc<Semaphore>,
}

/// One connection of a client's, for as long as anything still goes over it.
pub(crate) struct Session {
    pub shared: Arc<Shared>,
    pub overseer: Arc<dyn Overseer>,
    pub client: Client,
    _room: OwnedSemaphorePermit,
}

impl Proxy {
    pub fn start(authority: Arc<Authority>, roots: Roots, chain: Arc<Chain>) -> Result<Self> {
        let (tls, room) = (roots.client().map_err(|error| error.to_string()), Semaphore::new(MOST_CONNECTIONS).into());
        let shared = Arc::new(Shared { authority, tls, chain, expected: Mutex::default(), room });
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let open = |ip: IpAddr| {
            let _context = runtime.enter();
            let socket = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.bind(net::SocketAddr::new(ip, 0))?;
            let listener = socket.listen(MOST_CONNECTIONS as u32)?;
            let address = listener.local_addr()?;
            client::check(address)?;
            runtime.spawn(accept(listener, address, Arc::clone(&shared)));
            io::Result::Ok(address)
        };
        let (v4, v6) = (open(Ipv4Addr::LOCALHOST.into()), open(Ipv6Addr::LOCALHOST.into()).ok());
        let (running, stopped) = oneshot::channel();
        thread::Builder::new().name("proxy".into()).spawn(move || runtime.block_on(stopped))?;
        Ok(Self { shared, v4: v4.context("cannot listen on loopback")?, v6, _running: running })
    }

    /// Returns where to send a socket that was given this address.
    pub fn expect(&self, socket: u64, given: SocketAddr, route: Route) -> SocketAddr {
        let mut expected = self.shared.expected();
        if expected.len() == MOST_EXPECTED {
            expected.pop_first();
        }
        expected.insert(socket, route);
        match (given, self.v6.filter(|_| given.ip().to_canonical().is_ipv6())) {
            (_, Some(v6)) => v6,
            (SocketAddr::V4(_), None) => self.v4,
            (SocketAddr::V6(_), None) => (Ipv4Addr::LOCALHOST.to_ipv6_mapped(), self.v4.port()).into(),
        }
    }

    /// Once the clients are dead, gives their connections a moment to end and to say what they have to.
    pub fn drain(&self) {
        let start = Instant::now();
        while self.shared.room.available_permits() < MOST_CONNECTIONS && start.elapsed() < DRAIN_TIME {
            thread::sleep(Duration::from_micros(200));
        }
    }
}

impl Shared {
    fn expected(&self) -> MutexGuard<'_, BTreeMap<u64, Route>> {
        self.expected.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn accept(listener: TcpListener, address: SocketAddr, shared: Arc<Shared>) {
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        // Any program on this host can find the port.
        let Ok(Some(client)) = Client::at(peer, address) else { continue };
        let Some(Route { destination, overseer }) = shared.expected().remove(&client.socket) else { continue };
        let Ok(room) = Arc::clone(&shared.room).try_acquire_owned() else {
            overseer.note(format!("closed a connection, since {MOST_CONNECTIONS} are open to opened hosts already"));
            continue;
        };
        let _ = stream.set_nodelay(true);
        let session = Session { shared: Arc::clone(&shared), overseer, client, _room: room };
        tokio::spawn(connection::serve(Arc::new(session), stream, destination));
    }
}
