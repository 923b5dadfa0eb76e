//! The privileged side. It loads the hooks, owns the cgroups, parks and releases threads, and relays reports to each
//! sandbox's supervisor. It knows no policy, opens no file of a sandbox, and serves all sandboxes from one thread.

#![forbid(unsafe_code)]

mod admission;
pub mod btf;
mod caches;
mod cgroup;
mod connection;
mod holds;
mod hooks;
mod hub;
mod instance;
mod journal;
mod listener;
mod metrics;
mod outbox;
mod placement;
mod programs;
mod proof;
mod trampoline;
pub mod wire;

use std::{
    cell::RefCell,
    convert::Infallible,
    io::Write,
    net::SocketAddr,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::Path,
    rc::Rc,
    time::Duration,
};

use anyhow::{Result, ensure};
use nix::unistd;
use tokio::{
    io::unix::AsyncFd,
    signal::unix::{SignalKind, signal},
    sync::Notify,
    task::LocalSet,
};

use caches::Size;
use cgroup::Cgroup;
use hooks::Hooks;
use hub::{Hub, Terms};
use instance::Instance;
use listener::Listener;
use outbox::Outbox;
use placement::Placement;
pub use programs::check_host;
use syshold_sys::bpf;
use wire::{Notice, Pass};

pub const DEFAULT_SOCKET: &str = "/run/syshold/daemon.sock";

const TICK: Duration = Duration::from_millis(250);
/// How long the caches keep their full size after the last sandbox, so that a series of short runs grows them once.
const LINGER: Duration = Duration::from_secs(30);

/// Serves every user until it is told to end, and then kills their sandboxes.
pub fn serve(socket: &Path, metrics: Option<SocketAddr>) -> Result<()> {
    journal::start()?;
    run(async |shared| {
        if let Some(address) = metrics {
            tokio::task::spawn_local(metrics::serve(metrics::bind(address).await?, Rc::clone(&shared)));
        }
        match Listener::bind(socket)?.serve(shared).await {}
    })
}

/// Serves the one supervisor that started it, and tells that one if it cannot.
pub fn serve_one(stream: UnixStream) -> Result<()> {
    let connected: UnixStream = stream.try_clone()?;
    let serve = async |shared: Rc<Shared>| {
        connected.set_nonblocking(true)?;
        let (stream, client) = listener::identify(tokio::net::UnixStream::from_std(connected)?)?;
        connection::serve(shared, stream, client).await;
        Ok(())
    };
    run(serve).inspect_err(|error| {
        let mut frame: Vec<u8> = Vec::new();
        Notice::Failed(format!("{error:#}")).write(&mut frame);
        let _ = (&stream).write_all(&frame);
    })
}

/// Kills the sandboxes of daemons that have died, and unpins their hooks.
pub fn clean() -> Result<()> {
    journal::start()?;
    block_on(Instance::clean())
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    ensure!(unistd::geteuid().is_root(), "the daemon needs root; start it with `sudo syshold daemon`");
    LocalSet::new().block_on(&tokio::runtime::Builder::new_current_thread().enable_all().build()?, work)
}

fn run(serve: impl AsyncFnOnce(Rc<Shared>) -> Result<()>) -> Result<()> {
    block_on(async {
        check_host()?;
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let instance: Rc<Instance> = Rc::new(Instance::create().await?);
        let work = async {
            let hub: Hub = Hub::new(Hooks::load(&instance)?, Rc::clone(&instance));
            let shared: Rc<Shared> = Rc::new(Shared { hub: RefCell::new(hub), busy: Notify::new() });
            // A held call restarts in a loop until the daemon has run. Where this is refused, answers only take longer.
            let _ = bpf::run_promptly();
            let outcome: Result<()> = tokio::select! {
                Err(error) = shared.relay() => Err(error),
                Err(error) = shared.tick() => Err(error),
                outcome = async { proof::prove(&shared).await?; serve(Rc::clone(&shared)).await } => outcome,
                _ = terminate.recv() => Ok(()),
                _ = interrupt.recv() => Ok(()),
            };
            shared.hub.borrow().tell_all("the daemon is ending, and its sandboxes end with it");
            outcome
        };
        let outcome: Result<()> = work.await;
        outcome.and(instance.destroy().await)
    })
}

/// What the daemon's tasks share. None keeps the hub borrowed while it waits.
struct Shared {
    hub: RefCell<Hub>,
    /// Wakes the clock, which stands still while there is no sandbox.
    busy: Notify,
}

impl Shared {
    fn open(&self, terms: &Terms, placement: &Placement, outbox: &Rc<Outbox>) -> Result<(Pass, Cgroup)> {
        self.busy.notify_one();
        self.hub.borrow_mut().open(terms, placement, Rc::clone(outbox))
    }

    async fn close(&self, sandbox: u64, cgroup: &Cgroup) {
        let is_gone = cgroup.destroy().await.inspect_err(|error| log::warn!("{error:#}")).is_ok();
        self.hub.borrow_mut().close(sandbox, is_gone);
    }

    async fn relay(&self) -> Result<Infallible> {
        let ring: AsyncFd<OwnedFd> = bpf::readiness(self.hub.borrow().hooks.reports.as_fd())?;
        loop {
            ring.readable().await?.clear_ready();
            while self.hub.borrow_mut().relay() {
                tokio::task::yield_now().await;
            }
        }
    }

    async fn tick(&self) -> Result<Infallible> {
        loop {
            if tokio::time::timeout(LINGER, self.busy.notified()).await.is_err() {
                if self.hub.borrow().is_idle() {
                    let shrunk = self.hub.borrow_mut().hooks.caches.resize(Size::Small);
                    shrunk.unwrap_or_else(|error| log::warn!("{error:#}"));
                }
                self.busy.notified().await;
            }
            while !self.hub.borrow().is_idle() {
                tokio::time::sleep(TICK).await;
                self.hub.borrow_mut().tick()?;
            }
        }
    }
}
