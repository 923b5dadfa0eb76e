//! Which gate a run gets. Falling back is never silent, and never overrides what was asked for.

use std::sync::Arc;

use anyhow::{Result, bail};

use crate::{
    action::Backend,
    call::{Call, Event, Names, Watch},
    floor::{Launch, Running},
    gate::{
        Gate, Sink, Started,
        ebpf::{Daemon, Unwelcome},
        seccomp,
    },
};

/// A back end that is ready to start a sandbox.
pub enum Ready {
    Ebpf(Daemon),
    Seccomp,
}

impl Ready {
    /// Call it while still root, and before any thread is started.
    pub fn ebpf() -> Result<Self> {
        Daemon::connect().map(Self::Ebpf)
    }

    pub fn seccomp() -> Result<Self> {
        seccomp::probe().map(|()| Self::Seccomp)
    }

    /// A warning, if a daemon is running and has turned us away. That there is none is no news.
    pub(super) fn mismatch(ebpf: Option<&Result<Self>>) -> Option<String> {
        let error = ebpf?.as_ref().err().filter(|error| error.is::<Unwelcome>())?;
        Some(format!("not using the eBPF back end: {error:#}"))
    }

    /// `ebpf` is what [`Self::ebpf`] gave, unless the user named seccomp.
    pub fn choose(ebpf: Option<Result<Self>>, named: Option<Backend>, required: Option<Backend>) -> Result<Self> {
        if let (Some(named), Some(required)) = (named, required)
            && named != required
        {
            bail!("the policy requires the {required} back end, so `--backend {named}` cannot be used");
        }
        match (ebpf, named.or(required)) {
            (None, _) | (_, Some(Backend::Seccomp)) | (Some(Err(_)), None) => Self::seccomp(),
            (Some(ebpf), _) if named.is_some() => ebpf,
            (Some(ebpf), _) => ebpf.map_err(|error| error.context("the policy requires the ebpf back end")),
        }
    }

    pub fn backend(&self) -> Backend {
        match self {
            Self::Ebpf(_) => Backend::Ebpf,
            Self::Seccomp => Backend::Seccomp,
        }
    }

    pub fn weaker_points(&self) -> String {
        match self {
            Self::Ebpf(daemon) => daemon.manner.clone(),
            Self::Seccomp => seccomp::WEAKER_POINTS.join("; "),
        }
    }

    pub fn start(self, launch: Launch, watch: &Watch, sink: Sink) -> Result<(Box<dyn Gate>, Running)> {
        // Its callers know nothing of steps or appends.
        let sink = Arc::new(move |event| match event {
            Event::Step(_) => {}
            Event::Call(mut request) => {
                if let Call::Append { file } = &request.call {
                    request.call = Call::Write { file: file.clone() };
                }
                sink(Event::Call(request));
            }
            event => sink(event),
        });
        self.launch(launch, watch, &Names::default(), sink).map(|Started { gate, command, .. }| (gate, command))
    }

    /// `agents` are the programs whose commands begin steps, besides the first.
    pub(super) fn launch(self, launch: Launch, watch: &Watch, agents: &Names, sink: Sink) -> Result<Started> {
        match self {
            Self::Ebpf(daemon) => daemon.launch(launch, watch, agents, sink),
            Self::Seccomp => seccomp::launch(launch, watch, agents, sink),
        }
    }
}
