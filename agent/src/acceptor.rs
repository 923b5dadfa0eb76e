//! A thread that takes the connections to a unix socket.

use std::{
    io,
    os::{
        fd::AsRawFd,
        unix::net::{UnixListener, UnixStream},
    },
    sync::Arc,
    thread,
    time::Duration,
};

use nix::sys::socket::{Shutdown, shutdown};

/// The pause after a failed `accept`, which means that descriptors have run out.
const RETRY: Duration = Duration::from_millis(100);

/// Dropping it ends the thread.
pub struct Acceptor(Arc<UnixListener>);

impl Acceptor {
    pub fn start(name: &str, listener: UnixListener, serve: impl Fn(UnixStream) + Send + 'static) -> io::Result<Self> {
        let listener: Arc<UnixListener> = Arc::new(listener);
        let accepting: Arc<UnixListener> = Arc::clone(&listener);
        thread::Builder::new().name(name.into()).spawn(move || {
            for stream in accepting.incoming() {
                match stream {
                    Ok(stream) => serve(stream),
                    // The socket has been shut down.
                    Err(error) if error.raw_os_error() == Some(libc::EINVAL) => return,
                    Err(_) => thread::sleep(RETRY),
                }
            }
        })?;
        Ok(Self(listener))
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        let _ = shutdown(self.0.as_raw_fd(), Shutdown::Both);
    }
}
