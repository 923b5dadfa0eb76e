//! The socket between a hook and its supervisor. A connection carries one claim, and then lines for the model.
//!
//! It is not the control socket, which no sandbox may reach.

use std::{
    ffi::{OsStr, OsString},
    hash::{BuildHasher, RandomState},
    io::{BufReader, Read, Write},
    net::Shutdown,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            ffi::OsStrExt,
            net::{SocketAddr, UnixListener, UnixStream},
        },
    },
    sync::mpsc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::socket::{self, sockopt},
    unistd,
};

use super::{Claim, Moment};
use crate::{
    acceptor::Acceptor,
    call::{Call, Peer},
};

/// Gives a sandbox the name of its abstract socket.
pub const VARIABLE: &str = "SYSHOLD_HOOK";

/// Room for [`Claim::LIMIT`] bytes that all need JSON's longest escape.
const MESSAGE_LIMIT: u64 = 32 * 1024;
/// How long either side waits for the other. Agents wait longer than this for a hook.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Server {
    name: OsString,
    _acceptor: Acceptor,
}

/// A hook that waits for its reply, and so keeps the agent from going on until its claim is in the log.
pub struct Visit {
    pub claim: Claim,
    pub reply: mpsc::Sender<Vec<String>>,
}

impl Server {
    /// Hooks are served one at a time, so a sandbox that floods or stalls the socket delays only its own.
    pub fn start(deliver: impl Fn(Visit) + Send + 'static) -> Result<Self> {
        let name: String = format!("syshold-hook-{:016x}", RandomState::new().hash_one(()));
        let address: SocketAddr = SocketAddr::from_abstract_name(&name)?;
        let listener: UnixListener = UnixListener::bind_addr(&address).context("cannot listen for hooks")?;
        let acceptor: Acceptor = Acceptor::start("hooks", listener, move |stream| drop(serve(&stream, &deliver)))?;
        Ok(Self { name: name.into(), _acceptor: acceptor })
    }

    /// The value of [`VARIABLE`].
    pub fn name(&self) -> &OsStr {
        &self.name
    }

    /// Whether a call connects to this server, which needs no rule.
    pub fn is_reached_by(&self, call: &Call) -> bool {
        matches!(call, Call::Connect { peer: Peer::Abstract(name), .. } if *name == self.name)
    }
}

fn serve(mut stream: &UnixStream, deliver: &impl Fn(Visit)) -> Result<()> {
    // An abstract socket has no permissions of its own.
    ensure!(socket::getsockopt(&stream, sockopt::PeerCredentials)?.uid() == unistd::getuid().as_raw(), "another user");
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let claim: Claim = match serde_json::from_reader(BufReader::new(stream.take(MESSAGE_LIMIT))) {
        Ok(Claim { moment, text }) => Claim::new(moment, text),
        Err(error) => Claim::new(Moment::Unreadable, format!("the message is malformed: {error}")),
    };
    let (reply, lines) = mpsc::channel();
    deliver(Visit { claim, reply });
    Ok(stream.write_all(&serde_json::to_vec(&lines.recv()?)?)?)
}

/// The hook's side: gives the supervisor a claim, and returns what the model should be told.
pub fn exchange(name: &OsStr, claim: &Claim) -> Result<Vec<String>> {
    let mut stream: UnixStream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name.as_bytes())?)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(&serde_json::to_vec(claim)?)?;
    stream.shutdown(Shutdown::Write)?;
    Ok(serde_json::from_reader(BufReader::new(stream))?)
}
