//! Stands between a sandbox and the user's key agents. Keys are listed, each signature is an action, and the rest is
//! refused.

mod gpg;
mod ssh;

use std::{
    collections::{HashSet, VecDeque},
    ffi::OsString,
    fs::{self, Metadata, Permissions},
    os::{
        fd::AsFd,
        unix::{
            fs::PermissionsExt,
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
};

use anyhow::{Context, Result, ensure};
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::stat::fstat,
};
use syshold_core::paths::is_same_file;
use tempfile::TempDir;

use super::caller::{Asker, Shared};
use crate::{
    acceptor::Acceptor,
    action::{Action, Facts, Kind, Lineage, Target},
    call::{Actor, Call, Peer, Proxied, Request},
    sync::lock,
};

/// Connections at one time, to both agents.
const MOST_CONNECTIONS: usize = 64;
/// How many of the servers that ssh has reached are tried as the owner of a host key.
const MOST_SERVERS: usize = 16;

#[derive(Default)]
pub struct Relays {
    sockets: Vec<Socket>,
    variables: Vec<(OsString, OsString)>,
    memory: Arc<Mutex<Memory>>,
    directory: Option<TempDir>,
}

struct Socket {
    path: PathBuf,
    file: Metadata,
    _acceptor: Acceptor,
}

impl Socket {
    /// The sandbox can put another socket at its path.
    fn is(&self, other: &Metadata) -> bool {
        is_same_file(&self.file, other)
    }
}

impl Drop for Socket {
    /// Gpg may have chosen a directory of its own for it.
    fn drop(&mut self) {
        if self.path.symlink_metadata().is_ok_and(|found| self.is(&found)) {
            let _ = fs::remove_file(&self.path).map(|()| self.path.parent().map(fs::remove_dir));
        }
    }
}

#[derive(Default)]
struct Memory {
    /// The sockets that the gate has let connect, by their inode numbers. No other is served.
    expected: VecDeque<(u64, Actor)>,
    /// Latest first.
    servers: VecDeque<Target>,
    logins: HashSet<Target>,
}

/// A client's connection.
struct Visit {
    client: Arc<UnixStream>,
    socket: u64,
    actor: Actor,
    shared: Arc<Shared>,
    memory: Arc<Mutex<Memory>>,
}

trait Agent: Send + Sync + 'static {
    /// An error is for the user, and safe to print.
    fn serve(&self, visit: &Visit) -> Result<()>;
}

impl Relays {
    /// `gpg_home` is an empty directory that the sandbox can only read.
    pub fn start(shared: &Arc<Shared>, home: &Path, gpg_home: &Path) -> Result<Self> {
        let (mut relays, wanted) = (Self::default(), shared.policy.key_agents());
        if !wanted.ssh && !wanted.gpg {
            return Ok(relays);
        }
        // Not among the sandbox's state, whose path can be too long for a socket.
        let mut private = tempfile::Builder::new();
        let made = private.prefix("syshold-keys-").permissions(Permissions::from_mode(0o700)).tempdir_in("/tmp")?;
        let directory = relays.directory.insert(made).path().to_owned();
        if wanted.ssh {
            let socket = directory.join("ssh");
            relays.variables.push((ssh::VARIABLE.into(), socket.clone().into()));
            relays.listen(socket, ssh::Ssh::new(home), shared).context("cannot relay to the ssh agent")?;
        }
        if wanted.gpg {
            let agent = gpg::Gpg::new(&shared.policy).context("cannot relay to gpg's agent")?;
            let socket =
                gpg::copy_public_keys(&shared.policy, gpg_home, &directory).context("cannot copy gpg's public keys")?;
            relays.variables.push((gpg::VARIABLE.into(), gpg_home.into()));
            relays.listen(socket, agent, shared).context("cannot relay to gpg's agent")?;
        }
        Ok(relays)
    }

    fn listen(&mut self, path: PathBuf, agent: impl Agent, shared: &Arc<Shared>) -> Result<()> {
        let (agent, shared, memory) = (Arc::new(agent), Arc::clone(shared), Arc::clone(&self.memory));
        let accept = move |client: UnixStream| {
            let started = Visit::new(client, &shared, &memory).and_then(|visit| {
                ensure!(Arc::strong_count(&agent) <= MOST_CONNECTIONS, "{MOST_CONNECTIONS} connections are open");
                let agent = Arc::clone(&agent);
                let serve =
                    move || visit.map(|it| agent.serve(&it).map_err(|error| it.shared.note(format!("{error:#}"))));
                Ok(thread::Builder::new().name("relay".into()).spawn(serve)?)
            });
            started.err().inspect(|error| shared.note(format!("refused a connection to a key agent: {error:#}")));
        };
        let acceptor = Acceptor::start("keys", UnixListener::bind(&path)?, accept)?;
        self.sockets.push(Socket { file: path.symlink_metadata()?, path, _acceptor: acceptor });
        Ok(())
    }

    pub fn variables(&self) -> Vec<(OsString, OsString)> {
        self.variables.clone()
    }

    /// Whether a call connects to a relay, which needs no rule.
    pub fn admit(&self, request: &Request) -> bool {
        let Call::Connect { socket, peer: Peer::Socket(file), .. } = &request.call else { return false };
        let is_ours = self.sockets.iter().any(|socket| socket.is(&file.metadata));
        if is_ours {
            let expected = &mut lock(&self.memory).expected;
            expected.push_front((*socket, request.actor));
            expected.truncate(MOST_CONNECTIONS);
        }
        is_ours
    }

    /// Takes note of an allowed action.
    pub fn follow(&self, action: &Action, lineage: &Lineage) {
        if action.kind == Kind::Connect && lineage.actor().is_some_and(|actor| actor.exe.ends_with("ssh")) {
            let servers = &mut lock(&self.memory).servers;
            servers.retain(|known| *known != action.target);
            servers.push_front(action.target.clone());
            servers.truncate(MOST_SERVERS);
        }
    }
}

impl Visit {
    /// None if the client is not of this sandbox, or has left.
    fn new(client: UnixStream, shared: &Arc<Shared>, memory: &Arc<Mutex<Memory>>) -> Result<Option<Self>> {
        let peer = syshold_proxy::unix_peer(fstat(&client)?.st_ino)?;
        let expected = &mut lock(memory).expected;
        let found = expected.iter().position(|(socket, _)| Some(*socket) == peer).and_then(|at| expected.remove(at));
        let (client, shared, memory) = (Arc::new(client), Arc::clone(shared), Arc::clone(memory));
        Ok(found.map(|(socket, actor)| Self { client, socket, actor, shared, memory }))
    }

    /// Waits for the verdict. `detail` is safe to print.
    fn may_sign(&self, target: Target, mut facts: Facts, detail: String) -> bool {
        let is_named_login = facts == Facts::LOGIN;
        facts.set(Facts::KNOWN, lock(&self.memory).logins.contains(&target));
        let actions = vec![Action { kind: Kind::Sign, target: target.clone(), facts }];
        let client = Arc::clone(&self.client);
        // With no events asked for, only a hang-up is reported.
        let is_there = move || poll(&mut [PollFd::new(client.as_fd(), PollFlags::empty())], PollTimeout::ZERO) != Ok(1);
        let asker = Asker { socket: self.socket, is_there: Box::new(is_there) };
        let verdict = self.shared.ask(self.actor, Proxied { actions, details: vec![detail] }, asker).blocking_recv();
        let is_allowed = verdict == Ok(Ok(()));
        lock(&self.memory).logins.extend((is_allowed && is_named_login).then_some(target));
        is_allowed
    }
}
