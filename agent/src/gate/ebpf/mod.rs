//! The eBPF gate, as a supervisor sees it: reports come from the daemon and become events, and verdicts go back.

mod calls;
mod finder;
mod link;
mod listener;
mod reader;
mod rings;

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc,
        mpsc::{self, Receiver},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use bytemuck::Zeroable;
use syshold_abi::{Class, Filter};
use syshold_daemon::wire::{Ending, Order, Pass, Start};
use syshold_sys::{bpf, notify::Listener};

use super::{Gate, Sink, Started, Tracker};
use crate::{
    call::{CallId, Event, Names, Pattern, Verdict, Watch},
    floor::{Killed, Killer, Launch, Paused},
};
pub use calls::Sighting;
use finder::Finder;
pub use link::Daemon;
use link::Link;
pub(crate) use link::Unwelcome;
use reader::Reader;

/// How long the daemon's last reports are waited for.
const LAST_REPORTS: Duration = Duration::from_secs(30);

impl Daemon {
    /// `agents` are the programs whose commands begin steps, besides the first.
    pub(crate) fn launch(mut self, launch: Launch, watch: &Watch, agents: &Names, sink: Sink) -> Result<Started> {
        let paused = spawn(&launch, &sink)?;
        // A held call restarts in a loop, and on a busy CPU that loop would keep its answer waiting.
        let _ = bpf::run_briefly();
        let pass: Pass = self.enrol(Start::new(paused.pid(), launch.limits, filter(watch, agents)))?;
        let (link, notices) = self.into_link(pass)?;
        if let Some(terminal) = &launch.terminal {
            link.adopt(terminal.pty.as_fd()).context("the hooks do not answer")?;
        }
        rings::grant_roots(&link, &launch.floor);
        let reader: Reader = Reader::new(Finder::new(Arc::clone(&link), launch.floor), watch.clone(), sink);
        let (sender, ending) = mpsc::channel::<Ending>();
        let killer: Killer = paused.killer();
        thread::Builder::new().name("reports".into()).spawn(move || {
            match reader.run(notices) {
                Some(ending) => _ = sender.send(ending),
                // With no daemon, nothing else would end the sandbox.
                None => killer.kill_all(),
            }
        })?;
        let tracker = Arc::clone(&link);
        let gate: EbpfGate = EbpfGate { link, killer: paused.killer(), ending: Some(ending), memory_kills: 0 };
        Ok(Started { gate: Box::new(gate), tracker, command: paused.release()? })
    }
}

/// A host that lets us have no seccomp listener loses only the messages: the filter then refuses by itself.
fn spawn(launch: &Launch, sink: &Sink) -> Result<Paused> {
    let named = launch.floor.is_watched().then(|| launch.spawn_naming(&listener::traps(&launch.floor)));
    // That is no fault of the host's, and no reason to try again with less.
    ensure!(!named.as_ref().is_some_and(|named| named.as_ref().is_err_and(anyhow::Error::is::<Killed>)), Killed);
    let Some(Ok(mut paused)) = named else {
        let note = |error: anyhow::Error| format!("refused system calls will not be named: {error:#}");
        let paused = launch.spawn(None)?;
        named.and_then(Result::err).into_iter().for_each(|error| sink(Event::Note(note(error))));
        return Ok(paused);
    };
    let listener = Listener::new(paused.take_listener().context("the launch made no seccomp listener")?);
    let (floor, sink) = (Arc::clone(&launch.floor), Arc::clone(sink));
    thread::Builder::new().name("listener".into()).spawn(move || listener::serve(&listener, &floor, &sink))?;
    Ok(paused)
}

fn filter(watch: &Watch, agents: &Names) -> Filter {
    let lists = [(&watch.create, Class::CREATE), (&watch.exec, Class::EXEC), (&watch.code, Class::CODE)]
        .into_iter()
        .chain([(&watch.pinned, Class::PINNED), (&watch.secrets, Class::SECRET), (agents, Class::AGENT)])
        .flat_map(|(names, class)| names.0.iter().map(move |pattern| (pattern, class)));
    let interpreters = watch.interpreters.iter().map(|interpreter| (&interpreter.name, interpreter.class()));
    let mut filter: Filter = Filter::zeroed();
    for (pattern, class) in lists.chain(interpreters) {
        match pattern {
            Pattern::Exact(name) => filter.add_exact(name, class),
            Pattern::Around { head, tail } => filter.add_around(head, tail, class),
        }
    }
    filter
}

struct EbpfGate {
    link: Arc<Link>,
    killer: Killer,
    /// `None` once the sandbox has been killed.
    ending: Option<Receiver<Ending>>,
    memory_kills: u64,
}

impl Gate for EbpfGate {
    fn answer(&mut self, call: CallId, verdict: Verdict) {
        self.link.answer(call, verdict);
    }

    fn park(&mut self, call: CallId) {
        self.link.park(call);
    }

    fn is_waiting(&self, call: CallId) -> bool {
        self.link.is_waiting(call)
    }

    fn is_own(&self, file: BorrowedFd<'_>) -> bool {
        self.link.is_own(file)
    }

    fn kill(&mut self) {
        if let Some(ending) = self.ending.take() {
            self.link.send(&Order::Kill);
            self.killer.kill_all();
            self.memory_kills = ending.recv_timeout(LAST_REPORTS).unwrap_or_default().memory_kills;
        }
    }

    fn copy_stderr(&self, pid: u32) -> Option<OwnedFd> {
        self.link.copy_socket(pid, libc::STDERR_FILENO)
    }

    fn ran_out_of_memory(&self) -> bool {
        self.memory_kills > 0
    }
}

impl Drop for EbpfGate {
    fn drop(&mut self) {
        self.kill();
        self.link.close();
    }
}
