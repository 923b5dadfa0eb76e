//! The supervisor's connection to the daemon, and its questions to the hooks.

use std::{
    collections::HashMap,
    env, fs,
    io::{BufReader, Read, Write},
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd, RawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use bytemuck::Zeroable;
use nix::{
    sys::socket::{self, sockopt},
    unistd,
};
use syshold_abi::{Finding, Identity, Query, RawVerdict, Rights, Ruling};
use syshold_daemon::{
    DEFAULT_SOCKET,
    wire::{self, Loan, Notice, Order, Pass, Start, Ticket},
};
use syshold_sys::bpf;

use crate::{
    call::{Actor, CallId, Object, Permit, Verdict},
    floor::container,
    gate::{Tracker, copy_descriptor, loopback},
    sync::lock,
    text::Escaped,
};

/// How long the daemon may take to reply, or to read. A private one loads the hooks first.
const PATIENCE: Duration = Duration::from_secs(120);

/// A daemon that has greeted us.
pub struct Daemon {
    /// How its hooks are attached, for the start-up line.
    pub manner: String,
    notices: Notices,
}

impl Daemon {
    /// The daemon that is running; or else, for root, one of our own that ends when we do.
    pub fn connect() -> Result<Self> {
        match UnixStream::connect(socket_path()) {
            Ok(stream) => Self::greet(stream).context(Unwelcome),
            Err(_) if unistd::geteuid().is_root() => Self::greet(start_private()?),
            Err(error) => bail!(
                "no daemon answers at {} ({error}); start one with `sudo syshold daemon`, or use `sudo syshold run`",
                Escaped::new(&socket_path())
            ),
        }
    }

    fn greet(stream: UnixStream) -> Result<Self> {
        ensure!(
            socket::getsockopt(&stream, sockopt::PeerCredentials)?.uid() == 0,
            "what answers as the daemon is not root"
        );
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        // A daemon that cannot start closes at once, and has left its reason to be read.
        let _ = send(&stream, &Order::Hello(wire::VERSION.into()));
        let mut notices: Notices = Notices { stream: BufReader::with_capacity(1 << 16, stream), body: Vec::new() };
        let Notice::Welcome(manner) = notices.next()? else { bail!("the daemon did not greet us") };
        Ok(Self { manner, notices })
    }

    pub(super) fn enrol(&mut self, start: Start) -> Result<Pass> {
        send(self.notices.stream.get_ref(), &Order::Start(Box::new(start))).context("the daemon has gone")?;
        match self.notices.next()? {
            Notice::Started(pass) => Ok(pass),
            _ => bail!("the daemon did not start the sandbox"),
        }
    }

    pub(super) fn into_link(self, pass: Pass) -> Result<(Arc<Link>, Notices)> {
        let stream: UnixStream = self.notices.stream.get_ref().try_clone()?;
        stream.set_read_timeout(None)?;
        Ok((Arc::new(Link { stream: Mutex::new(stream), pass, calls: Mutex::default() }), self.notices))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the daemon at {} does not serve us", Escaped::new(&socket_path()))]
pub struct Unwelcome;

fn socket_path() -> PathBuf {
    env::var_os("SYSHOLD_DAEMON").map_or(DEFAULT_SOCKET.into(), PathBuf::from)
}

fn start_private() -> Result<UnixStream> {
    syshold_daemon::check_host()?;
    let (ours, theirs): (UnixStream, UnixStream) = UnixStream::pair()?;
    let mut command: Command = Command::new("/proc/self/exe");
    command.arg0("syshold").args(["daemon", "--private"]).current_dir("/").env_clear();
    // In a group of its own, so that Ctrl-C is the sandbox's.
    command.process_group(0).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
    command.spawn().context("cannot start a private daemon")?;
    Ok(ours)
}

fn send(mut stream: &UnixStream, order: &Order) -> std::io::Result<()> {
    let mut frame: Vec<u8> = Vec::new();
    order.write(&mut frame);
    stream.write_all(&frame)
}

pub struct Notices {
    stream: BufReader<UnixStream>,
    body: Vec<u8>,
}

impl Notices {
    /// The daemon's failure is an error here.
    pub fn next(&mut self) -> Result<Notice<'_>> {
        let mut header: [u8; wire::HEADER] = [0; wire::HEADER];
        self.stream.read_exact(&mut header).ok().context("the daemon has gone")?;
        let (tag, length): (u32, usize) = wire::parse_header(header)?;
        self.body.resize(length, 0);
        self.stream.read_exact(&mut self.body).ok().context("the daemon has gone")?;
        match Notice::parse(tag, &self.body)? {
            Notice::Failed(cause) => bail!("{cause}"),
            notice => Ok(notice),
        }
    }
}

pub struct Link {
    stream: Mutex<UnixStream>,
    pass: Pass,
    calls: Mutex<HashMap<CallId, Pending>>,
}

/// What is needed to answer a call.
pub struct Pending {
    pub ticket: Ticket,
    pub tid: u32,
    /// The inode number of a socket, and the socket file that it is about to reach.
    pub admit: Option<(u64, Object)>,
    /// A load whose bytes could not be fixed.
    pub is_unsealed: bool,
}

impl Link {
    /// If it cannot be sent, the connection is closed, and that ends the sandbox.
    pub fn send(&self, order: &Order) {
        let stream: MutexGuard<'_, UnixStream> = lock(&self.stream);
        if send(&stream, order).is_err() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    pub fn close(&self) {
        let _ = lock(&self.stream).shutdown(Shutdown::Both);
    }

    fn calls(&self) -> MutexGuard<'_, HashMap<CallId, Pending>> {
        lock(&self.calls)
    }

    pub fn expect_answer(&self, pending: Pending) -> CallId {
        let call: CallId = CallId(pending.ticket.serial);
        self.calls().insert(call, pending);
        call
    }

    pub fn answer(&self, call: CallId, verdict: Verdict) {
        let Some(pending) = self.calls().remove(&call) else { return };
        if let (Verdict::Allow(_), Some((socket, file))) = (&verdict, &pending.admit) {
            self.ask(file.handle.as_fd(), Query { admit: *socket, ..Query::zeroed() });
        }
        let mut answer: RawVerdict = encode(&verdict);
        if pending.is_unsealed && answer.ruling.contains(Ruling::ALLOW) {
            answer.ruling = answer.ruling.union(Ruling::UNSEALED).difference(Ruling::REPEAT);
        }
        self.send(&Order::Answer(pending.ticket, answer));
    }

    pub fn park(&self, call: CallId) {
        let ticket: Option<Ticket> = self.calls().get(&call).map(|pending| pending.ticket);
        if let Some(ticket) = ticket {
            self.send(&Order::Park(ticket));
        }
    }

    pub fn is_waiting(&self, call: CallId) -> bool {
        // A thread that has ended has no memory, even before it is reaped.
        let is_alive = |tid: u32| fs::read(format!("/proc/{tid}/statm")).is_ok_and(|sizes| !sizes.starts_with(b"0 "));
        self.calls().get(&call).is_some_and(|pending| is_alive(pending.tid))
    }

    /// Whether the file is the sandbox's own, if it is the one that a hook saw.
    pub fn confirm(&self, file: BorrowedFd<'_>, expected: Identity) -> Option<bool> {
        let finding: Finding = self.ask(file, Query { expected, ..Query::zeroed() })?;
        finding.contains(Finding::EXPECTED).then(|| finding.contains(Finding::OWN))
    }

    /// Returns whether the hooks took them.
    pub fn grant(&self, file: BorrowedFd<'_>, rights: Rights) -> bool {
        self.ask(file, Query { rights: rights.bits().into(), ..Query::zeroed() }).is_some()
    }

    /// Lets the sandbox open this terminal by its name.
    pub fn adopt(&self, terminal: BorrowedFd<'_>) -> Option<Finding> {
        self.ask(terminal, Query { adopt: 1, ..Query::zeroed() })
    }

    /// Where a container does not let us take it, the daemon does.
    pub fn copy_socket(&self, pid: u32, descriptor: RawFd) -> Option<OwnedFd> {
        if container::can_copy_descriptors() {
            return copy_descriptor(pid, descriptor);
        }
        let daemon = Daemon::greet(UnixStream::connect(socket_path()).ok()?).ok()?;
        let stream = daemon.notices.stream.get_ref();
        send(stream, &Order::Borrow(Loan { pass: self.pass, pid, descriptor })).ok()?;
        syshold_sys::socket::receive_exact(stream.as_fd(), &mut [0]).ok()?
    }

    fn ask(&self, file: BorrowedFd<'_>, query: Query) -> Option<Finding> {
        bpf::query(file, &Query { sandbox: self.pass.sandbox, token: self.pass.token, ..query })
    }
}

impl Tracker for Link {
    fn is_own(&self, file: BorrowedFd<'_>) -> bool {
        self.ask(file, Query::zeroed()).is_some_and(|finding| finding.contains(Finding::OWN))
    }

    fn is_undisturbed(&self, file: BorrowedFd<'_>) -> bool {
        self.ask(file, Query::zeroed()).is_some_and(|finding| finding.contains(Finding::UNDISTURBED))
    }

    // Any descriptor serves for these two. If the hooks do not know the sandbox any more, they refuse it everything.

    fn begin_step(&self) {
        self.ask(lock(&self.stream).as_fd(), Query { begin_step: 1, ..Query::zeroed() });
    }

    fn forget(&self) {
        self.ask(lock(&self.stream).as_fd(), Query { forget: 1, ..Query::zeroed() });
    }

    fn sees_listens(&self) -> bool {
        true
    }

    fn pin_to_loopback(&self, caller: Actor, socket: u64) -> bool {
        loopback::copy_socket(caller, socket, |pid, descriptor| self.copy_socket(pid, descriptor))
            .is_some_and(|socket| loopback::pin(socket.as_fd()))
    }
}

pub fn encode(verdict: &Verdict) -> RawVerdict {
    match verdict {
        Verdict::Again => RawVerdict::default(),
        Verdict::Stage => RawVerdict { ruling: Ruling::ALLOW | Ruling::STAGE, ..RawVerdict::default() },
        Verdict::Refuse(errno) => RawVerdict::refusal(*errno as u16),
        &Verdict::Allow(Permit {
            marks,
            created,
            created_place,
            source_place,
            entry_place,
            repeat,
            forget,
            redirect,
        }) => {
            let mut ruling: Ruling = Ruling::ALLOW;
            ruling.set(Ruling::REPEAT, repeat);
            ruling.set(Ruling::FORGET, forget);
            ruling.set(Ruling::REDIRECT, redirect.is_some());
            let redirect: syshold_abi::Address = redirect.map(Into::into).unwrap_or_default();
            RawVerdict { ruling, marks, created, created_place, source_place, entry_place, errno: 0, redirect }
        }
    }
}
