//! A server for an API that takes JSON by POST, on the loopback device of a test's own network.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    os::fd::AsRawFd,
    sync::{Arc, Mutex},
    thread,
};

use nix::sys::socket::{Shutdown, shutdown};
use serde_json::Value;

use crate::World;

#[derive(Clone, Debug)]
pub struct Request {
    /// The request line and the headers.
    pub head: String,
    /// Null if it is not JSON.
    pub body: Value,
}

pub struct Response {
    pub status: u16,
    pub content_type: &'static str,
    pub body: String,
}

impl Response {
    pub fn json(body: &Value) -> Self {
        Self { status: 200, content_type: "application/json", body: body.to_string() }
    }

    pub fn status(status: u16) -> Self {
        Self { status, content_type: "text/plain", body: String::new() }
    }
}

pub struct HttpServer {
    listener: TcpListener,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl HttpServer {
    pub fn start(world: &World, respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let listener: TcpListener = world.inside(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).expect("bind a port");
        let serving: TcpListener = listener.try_clone().expect("copy a descriptor");
        let (requests, respond): (Arc<Mutex<Vec<Request>>>, Arc<_>) = (Arc::default(), Arc::new(respond));
        let kept: Arc<Mutex<Vec<Request>>> = requests.clone();
        thread::spawn(move || {
            for peer in serving.incoming().map_while(Result::ok) {
                let (kept, respond) = (kept.clone(), respond.clone());
                // A client may open a connection long before it uses it, or hang up at any time.
                thread::spawn(move || {
                    let request: Request = read(&peer)?;
                    kept.lock().expect("no mock panics").push(request.clone());
                    write(&peer, &respond(&request))
                });
            }
        });
        Self { listener, requests }
    }

    pub fn url(&self) -> String {
        let address: SocketAddr = self.listener.local_addr().expect("a bound socket");
        format!("http://{address}")
    }

    /// The same server, behind the [web server](super::web)'s TLS.
    pub fn tls_url(&self) -> String {
        format!("https://port-{}.test", self.listener.local_addr().expect("a bound socket").port())
    }

    /// All that have arrived, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().expect("no mock panics").clone()
    }
}

impl Drop for HttpServer {
    /// Fails the `accept` that the serving thread waits in.
    fn drop(&mut self) {
        let _ = shutdown(self.listener.as_raw_fd(), Shutdown::Both);
    }
}

fn read(peer: &TcpStream) -> io::Result<Request> {
    let mut reader: BufReader<&TcpStream> = BufReader::new(peer);
    let mut head: String = String::new();
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let length = |line: &str| line.to_lowercase().strip_prefix("content-length:")?.trim().parse::<u64>().ok();
    let mut body: Vec<u8> = Vec::new();
    reader.take(head.lines().find_map(length).unwrap_or(0)).read_to_end(&mut body)?;
    Ok(Request { head, body: serde_json::from_slice(&body).unwrap_or_default() })
}

fn write(mut peer: &TcpStream, Response { status, content_type, body }: &Response) -> io::Result<()> {
    let head: String = format!("Connection: close\r\nContent-Type: {content_type}\r\nContent-Length: {}", body.len());
    peer.write_all(format!("HTTP/1.1 {status} Mock\r\n{head}\r\n\r\n{body}").as_bytes())
}
