//! The supervisor's end of the control socket.

use std::{
    fs::{self, File},
    os::unix::net::{UnixListener, UnixStream},
    path::PathBuf,
    sync::Arc,
    thread,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::socket::{self, UnixCredentials, sockopt},
    unistd,
};

use super::{LONGEST_REQUEST, Request, Response, SUFFIX, pause, receive, send, short_path};
use crate::{
    acceptor::Acceptor,
    floor,
    person::board::Board,
    state::{self, Dirs, SandboxId},
    text::Escaped,
};

const MOST_CONNECTIONS: usize = 32;

pub struct Server {
    path: PathBuf,
    _acceptor: Acceptor,
}

impl Server {
    pub fn start(dirs: &Dirs, sandbox: &SandboxId, board: Arc<Board>) -> Result<Self> {
        state::create_private(&dirs.runtime)?;
        let path: PathBuf = dirs.runtime.join(format!("{sandbox}{SUFFIX}"));
        let listen = || -> Result<UnixListener> {
            // Clients remove a socket that refuses them, so it gets its name only once it listens.
            let directory: File = File::open(&dirs.runtime)?;
            let unnamed: PathBuf = short_path(&directory, sandbox.as_str());
            let listener: UnixListener = UnixListener::bind(&unnamed)?;
            fs::rename(&unnamed, &path)?;
            Ok(listener)
        };
        let listener: UnixListener = listen().with_context(|| format!("cannot listen on {}", Escaped::new(&path)))?;
        let connections: Arc<()> = Arc::new(());
        let acceptor: Acceptor =
            Acceptor::start("control", listener, move |stream| greet(stream, &board, &connections))?;
        Ok(Self { path, _acceptor: acceptor })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Serves each client on a thread of its own, so that a silent one delays nobody. Each holds a count of `connections`.
fn greet(stream: UnixStream, board: &Arc<Board>, connections: &Arc<()>) {
    if let Err(error) = admit(&stream, Arc::strong_count(connections) - 1) {
        return drop(send(&stream, Response::Refused(error.to_string())));
    }
    let (board, counted): (Arc<Board>, Arc<()>) = (Arc::clone(board), Arc::clone(connections));
    let _ = thread::Builder::new().spawn(move || {
        let _ = serve(&stream, &board).or_else(|error| send(&stream, Response::Refused(format!("{error:#}"))));
        drop(counted);
    });
}

fn admit(stream: &UnixStream, connections: usize) -> Result<()> {
    let peer: UnixCredentials = socket::getsockopt(stream, sockopt::PeerCredentials)?;
    ensure!([unistd::getuid().as_raw(), 0].contains(&peer.uid()), "the sandbox is another user's");
    ensure!(!floor::is_sandboxed(peer.pid().cast_unsigned()), "holds cannot be seen or answered from inside a sandbox");
    ensure!(connections < MOST_CONNECTIONS, "more than {MOST_CONNECTIONS} clients are connected");
    Ok(())
}

fn serve(stream: &UnixStream, board: &Board) -> Result<()> {
    match receive(stream, LONGEST_REQUEST)? {
        Request::Show => {
            let (status, holds) = (board.status().clone(), board.holds().clone());
            send(stream, Response::Shown { status, holds })
        }
        Request::Answer { id, answer, by } => {
            let rule = board.commit(id, &answer)?;
            // The client hears first, since the answer may end the run and this process with it.
            let was_waiting = board.withdraw(id);
            let told = send(stream, Response::Answered { was_waiting, rule });
            if was_waiting {
                board.answerers().extend(by.map(|name| (id, name)));
                board.deliver(id, answer);
            }
            told
        }
        Request::Pause => pause::serve(stream, board.pausable().context("it is still starting")?),
        Request::Resume => bail!("it is not paused"),
    }
}
