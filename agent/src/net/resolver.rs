//! The sandbox's DNS server: UDP and TCP on loopback, on a thread of its own.

use std::{
    io,
    net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    thread,
    time::Duration,
};

use hickory_proto::{
    op::{Message, Query, ResponseCode},
    rr::RecordType,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
    runtime::{self, Runtime},
    sync::{Semaphore, oneshot},
    time::{sleep, timeout},
};

use super::{
    address,
    answers::{Answers, DnsResponse, QUERY_LIMIT},
};
use crate::call::Protocol;

/// How many TCP clients, and how many queries upstream, are served at once. More are dropped.
const TASK_LIMIT: usize = 64;
/// A longer reply over UDP is marked as truncated, and the client comes back over TCP.
const DATAGRAM_LIMIT: usize = 512;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
const UPSTREAM_TIMEOUT: Duration = Duration::from_secs(2);
/// Out of descriptors, `accept` fails at once and again.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves until it is dropped.
pub struct Resolver {
    v4: Endpoint,
    /// None on a host without IPv6.
    v6: Option<Endpoint>,
    _running: oneshot::Sender<()>,
}

#[derive(Clone, Copy)]
struct Endpoint {
    udp: SocketAddr,
    tcp: SocketAddr,
}

impl Resolver {
    pub fn start(answers: Answers) -> io::Result<Self> {
        let runtime: Runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let answers: Arc<Answers> = Arc::new(answers);
        let v4: Endpoint = match open(&runtime, Ipv4Addr::LOCALHOST.into(), &answers) {
            Ok(endpoint) => endpoint,
            Err(error) => {
                // A plain drop would panic if the caller is itself in a runtime.
                runtime.shutdown_background();
                return Err(error);
            }
        };
        let v6: Option<Endpoint> = open(&runtime, Ipv6Addr::LOCALHOST.into(), &answers).ok();
        let (running, stopped): (oneshot::Sender<()>, oneshot::Receiver<()>) = oneshot::channel();
        thread::Builder::new().name("resolver".to_owned()).spawn(move || runtime.block_on(stopped))?;
        Ok(Self { v4, v6, _running: running })
    }

    /// Where to send what was meant for port 53 of `server`.
    pub fn address(&self, protocol: Protocol, server: IpAddr) -> SocketAddr {
        let endpoint: Endpoint = self.v6.filter(|_| server.to_canonical().is_ipv6()).unwrap_or(self.v4);
        if protocol == Protocol::Tcp { endpoint.tcp } else { endpoint.udp }
    }
}

fn open(runtime: &Runtime, ip: IpAddr, answers: &Arc<Answers>) -> io::Result<Endpoint> {
    let _context: runtime::EnterGuard<'_> = runtime.enter();
    let (udp, tcp): (net::UdpSocket, net::TcpListener) =
        (net::UdpSocket::bind((ip, 0))?, net::TcpListener::bind((ip, 0))?);
    let endpoint: Endpoint = Endpoint { udp: udp.local_addr()?, tcp: tcp.local_addr()? };
    udp.set_nonblocking(true)?;
    tcp.set_nonblocking(true)?;
    runtime.spawn(serve_datagrams(Arc::new(UdpSocket::from_std(udp)?), answers.clone()));
    runtime.spawn(serve_streams(TcpListener::from_std(tcp)?, answers.clone()));
    Ok(endpoint)
}

async fn serve_datagrams(socket: Arc<UdpSocket>, answers: Arc<Answers>) {
    let room: Arc<Semaphore> = Arc::new(Semaphore::new(TASK_LIMIT));
    let mut packet: [u8; QUERY_LIMIT + 1] = [0; _];
    loop {
        let Ok((size, client)) = socket.recv_from(&mut packet).await else { continue };
        match answers.reply(&packet[..size]) {
            DnsResponse::Drop => {}
            DnsResponse::Ready(reply) => send_datagram(&socket, &reply, client).await,
            DnsResponse::Upstream(reply) => {
                let Ok(permit) = room.clone().try_acquire_owned() else { continue };
                let (socket, answers): (Arc<UdpSocket>, Arc<Answers>) = (socket.clone(), answers.clone());
                tokio::spawn(async move {
                    send_datagram(&socket, &complete(reply, answers.servers()).await, client).await;
                    drop(permit);
                });
            }
        }
    }
}

async fn send_datagram(socket: &UdpSocket, reply: &Message, client: SocketAddr) {
    let whole: Option<Vec<u8>> = reply.to_vec().ok().filter(|bytes| bytes.len() <= DATAGRAM_LIMIT);
    if let Some(bytes) = whole.or_else(|| reply.truncate().to_vec().ok()) {
        // A client that misses a reply asks again.
        let _ = socket.send_to(&bytes, client).await;
    }
}

async fn serve_streams(listener: TcpListener, answers: Arc<Answers>) {
    let room: Arc<Semaphore> = Arc::new(Semaphore::new(TASK_LIMIT));
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let Ok(permit) = room.clone().try_acquire_owned() else { continue };
        let answers: Arc<Answers> = answers.clone();
        tokio::spawn(async move {
            while let Ok(Ok(())) = timeout(CLIENT_TIMEOUT, serve_query(&mut stream, &answers)).await {}
            drop(permit);
        });
    }
}

async fn serve_query(stream: &mut TcpStream, answers: &Answers) -> io::Result<()> {
    let reply: Message = match answers.reply(&read_frame(stream).await?) {
        DnsResponse::Drop => return Err(io::ErrorKind::InvalidData.into()),
        DnsResponse::Ready(reply) => reply,
        DnsResponse::Upstream(reply) => complete(reply, answers.servers()).await,
    };
    write_frame(stream, &reply).await
}

/// Fills a reply in from the first of the host's servers that answers.
async fn complete(mut reply: Message, servers: &[SocketAddr]) -> Message {
    // Made afresh, so that only the name and the type leave: no options, no id, no pattern of capitals.
    let mut request: Message = Message::query();
    request.metadata.recursion_desired = true;
    request.add_queries(reply.queries.iter().map(|query| Query::query(query.name.to_lowercase(), query.query_type)));
    reply.metadata.response_code = ResponseCode::ServFail;
    for &server in servers {
        if let Ok(Ok(mut answer)) = timeout(UPSTREAM_TIMEOUT, ask(server, &request)).await {
            answer.answers.retain(|record| !matches!(record.record_type(), RecordType::A | RecordType::AAAA));
            (reply.metadata.response_code, reply.answers) = (answer.metadata.response_code, answer.answers);
            break;
        }
    }
    reply
}

async fn ask(server: SocketAddr, request: &Message) -> io::Result<Message> {
    let socket: UdpSocket = UdpSocket::bind((address::any(server.ip()), 0)).await?;
    socket.connect(server).await?;
    socket.send(&request.to_vec().map_err(io::Error::other)?).await?;
    let mut packet: [u8; DATAGRAM_LIMIT] = [0; _];
    let size: usize = socket.recv(&mut packet).await?;
    let answer: Message = match Message::from_vec(&packet[..size]) {
        Ok(answer) if !answer.metadata.truncation => answer,
        _ => {
            let mut stream: TcpStream = TcpStream::connect(server).await?;
            write_frame(&mut stream, request).await?;
            Message::from_vec(&read_frame(&mut stream).await?).map_err(io::Error::other)?
        }
    };
    if answer.metadata.id == request.metadata.id { Ok(answer) } else { Err(io::ErrorKind::InvalidData.into()) }
}

async fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut packet: Vec<u8> = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut packet).await?;
    Ok(packet)
}

async fn write_frame(stream: &mut TcpStream, message: &Message) -> io::Result<()> {
    let packet: Vec<u8> = message.to_vec().map_err(io::Error::other)?;
    let size: u16 = packet.len().try_into().map_err(io::Error::other)?;
    stream.write_all(&[&size.to_be_bytes(), packet.as_slice()].concat()).await
}
