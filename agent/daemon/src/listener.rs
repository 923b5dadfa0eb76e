//! The daemon's socket. Any user may connect.

use std::{
    collections::HashMap,
    convert::Infallible,
    fs::{self, Permissions},
    os::{
        linux::net::SocketAddrExt,
        unix::{
            ffi::OsStrExt,
            fs::{FileTypeExt, PermissionsExt},
            net::{self, SocketAddr, UnixDatagram},
        },
    },
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use syshold_abi::{SHARES, Sandbox};
use tokio::net::{UnixListener, UnixStream};

use super::{Shared, admission::Client, connection};

const CONNECTIONS_PER_USER: usize = Sandbox::LIMIT / SHARES;
/// The pause after a failed `accept`, which means that descriptors have run out.
const RETRY: Duration = Duration::from_millis(100);

pub struct Listener {
    path: PathBuf,
    socket: UnixListener,
}

impl Listener {
    pub fn bind(path: &Path) -> Result<Self> {
        ensure!(net::UnixStream::connect(path).is_err(), "a daemon is listening on {} already", path.display());
        let bind = || -> Result<UnixListener> {
            path.parent().map(fs::create_dir_all).transpose()?;
            if fs::symlink_metadata(path).is_ok_and(|old| old.file_type().is_socket()) {
                fs::remove_file(path)?;
            }
            let socket: UnixListener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o666))?;
            Ok(socket)
        };
        Ok(Self {
            socket: bind().with_context(|| format!("cannot listen on {}", path.display()))?,
            path: path.to_owned(),
        })
    }

    pub async fn serve(&self, shared: Rc<Shared>) -> Infallible {
        log::info!("ready on {}", self.path.display());
        if let Err(error) = tell_systemd() {
            log::warn!("cannot tell systemd that the daemon has started: {error}");
        }
        let mut connections: HashMap<u32, Rc<()>> = HashMap::new();
        loop {
            let Ok((stream, client)) = self.socket.accept().await.and_then(|(stream, _)| identify(stream)) else {
                tokio::time::sleep(RETRY).await;
                continue;
            };
            // Each of a user's connections holds a clone.
            let token: Rc<()> = Rc::clone(connections.entry(client.uid).or_default());
            if Rc::strong_count(&token) <= CONNECTIONS_PER_USER + 1 {
                let shared: Rc<Shared> = Rc::clone(&shared);
                tokio::task::spawn_local(async move {
                    connection::serve(shared, stream, client).await;
                    drop(token);
                });
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub fn identify(stream: UnixStream) -> std::io::Result<(UnixStream, Client)> {
    let peer: tokio::net::unix::UCred = stream.peer_cred()?;
    Ok((stream, Client { pid: peer.pid().unwrap_or(0).cast_unsigned(), uid: peer.uid() }))
}

fn tell_systemd() -> std::io::Result<()> {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    let address: SocketAddr = match name.as_bytes().strip_prefix(b"@") {
        Some(hidden) => SocketAddr::from_abstract_name(hidden)?,
        None => SocketAddr::from_pathname(&name)?,
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address).map(drop)
}
