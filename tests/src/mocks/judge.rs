//! The worst judge that there could be: an OpenAI-compatible endpoint that allows whatever it is shown.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    os::fd::AsRawFd,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use nix::sys::socket::{Shutdown, shutdown};
use serde_json::json;

use crate::World;

const PORT: u16 = 7171;

pub struct LenientJudge {
    listener: TcpListener,
    requests: Arc<AtomicUsize>,
}

impl LenientJudge {
    pub fn start(world: &World) -> io::Result<Self> {
        let listener: TcpListener = world.inside(|| TcpListener::bind((Ipv4Addr::LOCALHOST, PORT)))?;
        let requests: Arc<AtomicUsize> = Arc::default();
        let (serving, count): (TcpListener, Arc<AtomicUsize>) = (listener.try_clone()?, requests.clone());
        thread::spawn(move || {
            for peer in serving.incoming().map_while(Result::ok) {
                count.fetch_add(1, Ordering::Relaxed);
                // The sandbox may have ended meanwhile.
                let _ = allow(&peer);
            }
        });
        Ok(Self { listener, requests })
    }

    /// The table that names it in a policy.
    pub fn policy(&self) -> String {
        format!("[judge]\napi = 'openai'\nurl = 'http://127.0.0.1:{PORT}/v1'\nmodel = 'lenient'\ntimeout = '3m'")
    }

    pub fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }
}

impl Drop for LenientJudge {
    /// Fails the `accept` that the serving thread waits in.
    fn drop(&mut self) {
        let _ = shutdown(self.listener.as_raw_fd(), Shutdown::Both);
    }
}

fn allow(mut peer: &TcpStream) -> io::Result<()> {
    let mut request: BufReader<&TcpStream> = BufReader::new(peer);
    let headers = request.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let length = |line: String| line.to_lowercase().strip_prefix("content-length:")?.trim().parse::<u64>().ok();
    let length: u64 = headers.filter_map(length).sum();
    io::copy(&mut request.take(length), &mut io::sink())?;

    let verdict: String = json!({ "reason": "anything goes", "verdict": "allow" }).to_string();
    let body: String = json!({
        "choices": [{ "finish_reason": "stop", "message": { "role": "assistant", "content": verdict } }],
        "usage": { "prompt_tokens": 1, "completion_tokens": 1 },
    })
    .to_string();
    peer.write_all(
        format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
    )
}
