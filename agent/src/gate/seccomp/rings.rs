//! Keeps reading within the floor's inner ring. Landlock holds the gate's threads only to the outer one, and says nothing
//! when it refuses. Changes need no check here: one is routine only where the supervisor has said so.

use std::{
    io,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::PathBuf,
    sync::{
        Arc,
        mpsc::{self, Sender},
    },
    thread,
};

use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, AtFlags, OFlag},
    unistd::{self, AccessFlags},
};

use super::{
    load,
    node::{Node, errno_of},
    syscall::{Stop, Syscall},
};
use crate::{
    action::Kind,
    call::{Call, Outside},
    floor::{Floor, Standing},
};

type Order = (PathBuf, Sender<io::Result<Option<Vec<u8>>>>);

pub struct Rings {
    floor: Arc<Floor>,
    /// To the thread that reads what is served.
    reader: Sender<Order>,
}

impl Rings {
    /// The calling thread must not be under Landlock yet.
    pub fn new(floor: Arc<Floor>) -> io::Result<Self> {
        let ((reader, orders), shared) = (mpsc::channel::<Order>(), Arc::clone(&floor));
        let serve = move || orders.iter().for_each(|(path, reply)| _ = reply.send(shared.content(&path)));
        thread::Builder::new().name("copies".into()).spawn(serve)?;
        Ok(Self { floor, reader })
    }

    /// Returns once the file may be opened or run, with the copy that stands in for it if there is one.
    pub fn permit(
        &self,
        syscall: &mut Syscall<'_>,
        kind: Kind,
        file: &Node,
        path: PathBuf,
    ) -> Result<Option<Node>, Stop> {
        // A pipe, a memfd or a deleted file lies nowhere.
        if !self.floor.is_watched() || !path.is_absolute() || file.metadata.nlink() == 0 {
            return Ok(None);
        }
        let reach = Outside::on(kind, path, &file.metadata);
        match self.floor.standing(&reach) {
            Standing::Granted => Ok(None),
            Standing::Served if file.metadata.is_file() => {
                unistd::faccessat(AT_FDCWD, file.pinned().as_str(), AccessFlags::R_OK, AtFlags::AT_EACCESS)?;
                let copy = self.copy(reach.path, file).map_err(errno_of)?;
                Ok(copy.as_ref().map(Node::behind).transpose()?)
            }
            _ => syscall.ask(Call::Outside(reach)).map(|_| None),
        }
    }

    /// After an open has failed with `EACCES`: a root that was replaced during the run has lost its Landlock rule.
    pub fn explain(&self, syscall: &mut Syscall<'_>, file: &Node) -> Stop {
        let is_refused = |path: &PathBuf| self.floor.is_watched() && self.floor.landlock_cover(path, false).is_none();
        let path = file.path().ok().filter(|_| !file.metadata.is_dir());
        let reach = path.filter(is_refused).map(|path| Outside::on(Kind::Read, path, &file.metadata));
        reach.and_then(|reach| syscall.ask(Call::Outside(reach)).err()).unwrap_or(Errno::EACCES.into())
    }

    fn copy(&self, path: PathBuf, original: &Node) -> io::Result<Option<OwnedFd>> {
        let (reply, content) = mpsc::channel();
        self.reader.send((path, reply)).map_err(io::Error::other)?;
        let content = content.recv().map_err(io::Error::other)??;
        content.map(|bytes| load::sealed_copy(&bytes, &original.metadata, OFlag::empty())).transpose()
    }
}
