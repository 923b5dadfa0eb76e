//! One supervisor, from its greeting to the end of its sandbox. Whatever goes wrong ends this connection and no other.

use std::{
    convert::Infallible,
    io,
    os::fd::{AsFd, OwnedFd},
    rc::Rc,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use syshold_sys::{mark, socket};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::timeout,
};

use super::{
    Shared,
    admission::{Candidate, Client},
    caches::Size,
    cgroup::Cgroup,
    hub::Terms,
    outbox::Outbox,
    placement::Placement,
    wire::{self, Notice, Order, Start},
};

/// How long a client has to greet the daemon, and to take its last words.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

struct Connection {
    shared: Rc<Shared>,
    client: Client,
    outbox: Rc<Outbox>,
    sandbox: Option<(u64, Cgroup)>,
    placement: Option<Placement>,
    lent: Option<OwnedFd>,
}

pub async fn serve(shared: Rc<Shared>, mut stream: UnixStream, client: Client) {
    let outbox: Rc<Outbox> = Rc::default();
    let mut connection: Connection =
        Connection { shared, client, outbox: Rc::clone(&outbox), sandbox: None, placement: None, lent: None };
    let (reader, mut writer) = stream.split();
    let outcome: Result<()> = tokio::select! {
        outcome = connection.obey(BufReader::new(reader)) => outcome,
        Err(_) = deliver(&outbox, &mut writer) => Ok(()),
    };
    if let Some(lent) = connection.lent.take() {
        let _ = socket::send_descriptor(writer.as_ref().as_fd(), &[0], lent.as_fd(), nix::libc::MSG_NOSIGNAL);
    }
    connection.close().await;
    if let Err(error) = outcome {
        log::warn!("dropped process {} of user {}: {error:#}", client.pid, client.uid);
        outbox.push(&Notice::Failed(format!("{error:#}")));
        let _ = timeout(CLIENT_TIMEOUT, writer.write_all(&outbox.take())).await;
    }
}

async fn deliver(outbox: &Outbox, writer: &mut (impl AsyncWrite + Unpin)) -> io::Result<Infallible> {
    loop {
        writer.write_all(&outbox.next().await).await?;
    }
}

/// `None` once the client has closed.
async fn receive(reader: &mut (impl AsyncRead + Unpin)) -> Result<Option<Order>> {
    let mut header: [u8; wire::HEADER] = [0; wire::HEADER];
    if reader.read_exact(&mut header).await.is_err() {
        return Ok(None);
    }
    let (tag, length): (u32, usize) = wire::parse_header(header)?;
    let mut body: Vec<u8> = vec![0; length];
    reader.read_exact(&mut body).await?;
    Order::parse(tag, &body).map(Some)
}

impl Connection {
    async fn obey(&mut self, mut reader: impl AsyncRead + Unpin) -> Result<()> {
        match timeout(CLIENT_TIMEOUT, receive(&mut reader)).await?? {
            Some(Order::Hello(version)) => self.greet(&version)?,
            Some(_) => bail!("a message before the greeting"),
            None => return Ok(()),
        }
        let mut is_killed: bool = false;
        while let Some(order) = receive(&mut reader).await? {
            match (order, &self.sandbox) {
                (Order::Start(start), None) => self.start(&start)?,
                (Order::Borrow(loan), None) => {
                    self.lent = self.shared.hub.borrow().lend(loan);
                    break;
                }
                (Order::Answer(ticket, answer), Some((id, _))) => {
                    self.shared.hub.borrow_mut().answer(*id, ticket, answer)
                }
                (Order::Park(ticket), Some((id, _))) => self.shared.hub.borrow_mut().park(*id, ticket),
                (Order::Kill, Some((id, cgroup))) if !is_killed => {
                    is_killed = true;
                    cgroup.empty().await?;
                    self.shared.hub.borrow_mut().end(*id);
                }
                _ => bail!("a message out of turn"),
            }
        }
        Ok(())
    }

    fn greet(&self, version: &str) -> Result<()> {
        ensure!(!mark::is_sandboxed(self.client.pid), "a process in a sandbox cannot use the daemon");
        wire::check_version(version)?;
        self.outbox.push(&Notice::Welcome(self.shared.hub.borrow().hooks.programs.attach_mode.to_string()));
        Ok(())
    }

    fn start(&mut self, start: &Start) -> Result<()> {
        let candidate: Candidate = Candidate::check(start.pid, self.client)?;
        let placement =
            self.placement.insert(Placement::choose(&candidate.cgroup()?, &candidate.family, start.limits())?);
        let terms = Terms { uid: candidate.uid, pid_namespace: candidate.pid_namespace()?, filter: start.filter };
        self.shared.hub.borrow_mut().hooks.caches.resize(Size::Full)?;
        let (pass, cgroup) = self.shared.open(&terms, placement, &self.outbox)?;
        candidate.enter(&self.sandbox.insert((pass.sandbox, cgroup)).1)?;
        self.outbox.push(&Notice::Started(pass));
        Ok(())
    }

    async fn close(self) {
        if let Some((id, cgroup)) = self.sandbox {
            self.shared.close(id, &cgroup).await;
        }
        if let Some(placement) = self.placement {
            placement.restore().await;
        }
    }
}
