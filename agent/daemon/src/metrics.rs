//! Counts for Prometheus. They name no user, path or host, so whoever can reach the address may read them.

use std::{convert::Infallible, fmt::Write, io, net::SocketAddr, rc::Rc, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

use super::{Shared, hub::Hub};

/// Requests are served one at a time, each within these limits.
const REQUEST_TIME: Duration = Duration::from_secs(2);
const REQUEST_BYTES: u64 = 8192;

/// Since the daemon started, its own proof included.
#[derive(Default)]
pub struct Counts {
    pub sandboxes: u64,
    pub holds: u64,
    pub unheard: u64,
    pub dropped: u64,
}

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot serve metrics on {address}"))
}

pub async fn serve(listener: TcpListener, shared: Rc<Shared>) -> Infallible {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => _ = timeout(REQUEST_TIME, reply(stream, &shared)).await,
            Err(_) => sleep(REQUEST_TIME).await,
        }
    }
}

/// Whatever the path.
async fn reply(mut stream: TcpStream, shared: &Shared) -> io::Result<()> {
    let mut headers = BufReader::new((&mut stream).take(REQUEST_BYTES)).lines();
    while headers.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    let body: String = page(&shared.hub.borrow());
    let head: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\nConnection: close";
    stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await
}

fn page(hub: &Hub) -> String {
    let (&Counts { sandboxes, holds, unheard, dropped }, (running, waiting)) = (&hub.counts, hub.load());
    let mut page: String = String::new();
    for (name, value, help) in [
        ("sandboxes", running as u64, "Sandboxes that are running."),
        ("waiting_calls", waiting as u64, "Calls that wait for a verdict."),
        ("sandboxes_total", sandboxes, "Sandboxes started."),
        ("calls_total", holds, "Calls passed to a supervisor for a verdict."),
        ("unheard_calls_total", unheard, "Calls refused with no verdict, for lack of room or time."),
        ("dropped_events_total", dropped, "Events dropped because a supervisor did not keep up."),
    ] {
        let kind: &str = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(page, "# HELP syshold_{name} {help}\n# TYPE syshold_{name} {kind}\nsyshold_{name} {value}");
    }
    page
}
