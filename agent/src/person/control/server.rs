//! The supervisor's end of the control socket.

use std::{
    fs::{self, File},
    os::{
        fd::AsRawFd,
        unix::net::{UnixListener, UnixStream},
    },
    path::PathBuf,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::socket::{self, Shutdown, UnixCredentials, sockopt},
    unistd,
};

use super::{LONGEST_REQUEST, Reply, Request, SUFFIX, receive, send, short_path};
use crate::{
    floor,
    person::board::Board,
    state::{self, Dirs, SandboxId},
    text::Escaped,
};

const MOST_CONNECTIONS: usize = 32;
/// The pause after a failed `accept`, which means that descriptors have run out.
const RETRY: Duration = Duration::from_millis(100);

pub struct Server {
    path: PathBuf,
    listener: Arc<UnixListener>,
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
        let listener: Arc<UnixListener> =
            Arc::new(listen().with_context(|| format!("cannot listen on {}", Escaped::new(&path)))?);
        let accepting: Arc<UnixListener> = Arc::clone(&listener);
        thread::Builder::new().name("control".into()).spawn(move || accept(&accepting, &board))?;
        Ok(Self { path, listener })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        let _ = socket::shutdown(self.listener.as_raw_fd(), Shutdown::Both);
    }
}

/// Serves each client on a thread of its own, so that a silent one delays nobody. Ends when the socket is shut down.
fn accept(listener: &UnixListener, board: &Arc<Board>) {
    let connections: Arc<()> = Arc::new(());
    for stream in listener.incoming() {
        match stream {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => return,
            Err(_) => thread::sleep(RETRY),
            Ok(stream) => match admit(&stream, Arc::strong_count(&connections) - 1) {
                Err(error) => drop(send(&stream, Reply::Refused(error.to_string()))),
                Ok(()) => {
                    let (board, counted): (Arc<Board>, Arc<()>) = (Arc::clone(board), Arc::clone(&connections));
                    let _ = thread::Builder::new().spawn(move || {
                        let reply: Reply =
                            serve(&stream, &board).unwrap_or_else(|error| Reply::Refused(error.to_string()));
                        let _ = send(&stream, reply);
                        drop(counted);
                    });
                }
            },
        }
    }
}

fn admit(stream: &UnixStream, connections: usize) -> Result<()> {
    let peer: UnixCredentials = socket::getsockopt(stream, sockopt::PeerCredentials)?;
    ensure!([unistd::getuid().as_raw(), 0].contains(&peer.uid()), "the sandbox is another user's");
    ensure!(!floor::is_sandboxed(peer.pid().cast_unsigned()), "holds cannot be seen or answered from inside a sandbox");
    ensure!(connections < MOST_CONNECTIONS, "more than {MOST_CONNECTIONS} clients are connected");
    Ok(())
}

fn serve(stream: &UnixStream, board: &Board) -> Result<Reply> {
    Ok(match receive(stream, LONGEST_REQUEST)? {
        Request::Show => Reply::Shown { status: board.status().clone(), holds: board.holds().clone() },
        Request::Answer { id, answer } => Reply::Answered { was_waiting: board.answer(id, answer) },
    })
}
