//! `syshold doctor`: finds out what this host enforces by trying it.

use std::{
    env,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use serde::Serialize;

use crate::{
    action::Backend,
    call::{Event, Pattern, Verdict, Watch},
    floor::{self, DelegatedCgroup, Exit, Floor, Launch, Limits},
    policy::{Policy, Sources},
    state::{self, Dirs},
    supervisor::{Preference, Ready},
    text::Escaped,
};

/// How long a trial hold may take to arrive.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Doctor {
    /// Succeed only if a sandbox could run with this back end
    #[arg(long, default_value = "auto")]
    backend: Preference,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    /// The one that `syshold run` would use.
    backend: Option<Backend>,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: String,
    ok: bool,
    /// What was found, or the cause and its mend.
    detail: String,
}

impl Check {
    fn new(name: impl ToString, found: &Result<String>) -> Self {
        let detail: String = found.as_ref().map_or_else(|error| format!("{error:#}"), Clone::clone);
        Self { name: name.to_string(), ok: found.is_ok(), detail }
    }
}

impl Doctor {
    pub fn run(self) -> Result<ExitCode> {
        let report: Report = examine(self.backend.named())?;
        let mut out: io::StdoutLock<'_> = io::stdout().lock();
        if self.json {
            writeln!(out, "{}", serde_json::to_string(&report)?)?;
        } else {
            for Check { name, ok, detail } in &report.checks {
                writeln!(out, "{:4} {name:9} {detail}", if *ok { "ok" } else { "no" })?;
            }
            match report.backend {
                Some(backend) => writeln!(out, "\nA sandbox can run here, with the {backend} back end.")?,
                None => writeln!(out, "\nNo such sandbox can run here.")?,
            }
        }
        Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn examine(named: Option<Backend>) -> Result<Report> {
    let ebpf: Option<Result<Ready>> = (named != Some(Backend::Seccomp)).then(Ready::ebpf);
    floor::become_invoking_user()?;
    let dirs: Dirs = Dirs::from_env()?;
    let policy: Result<Policy> = Policy::load(&Sources::default(), &dirs, &env::current_dir()?);
    let (required, limits): (Option<Backend>, Limits) =
        policy.as_ref().map(|policy| (policy.settings().backend, policy.settings().limits.floor())).unwrap_or_default();
    let mut checks: Vec<Check> = vec![
        Check::new("landlock", &floor::landlock_abi().map(|abi| format!("ABI {abi}"))),
        Check::new("state", &try_state(&dirs)),
        Check::new("policy", &policy.map(|policy| describe(&policy))),
    ];
    checks.extend(describe_container().map(|found| Check::new("container", &Ok(found))));
    let has_basics: bool = checks.iter().all(|check| check.ok);

    let seccomp: Option<Result<Ready>> = (named != Some(Backend::Ebpf)).then(Ready::seccomp);
    let mut working: Vec<Backend> = Vec::new();
    for (backend, ready) in [(Backend::Ebpf, ebpf), (Backend::Seccomp, seccomp)] {
        let Some(ready) = ready else { continue };
        let found: Result<String> = ready.and_then(|ready| try_hold(ready, limits));
        working.extend(found.is_ok().then_some(backend));
        checks.push(Check::new(backend, &found));
    }
    let backend: Option<Backend> =
        working.into_iter().find(|backend| has_basics && required.is_none_or(|required| required == *backend));
    if backend == Some(Backend::Seccomp) {
        checks.push(Check::new("limits", &try_limits()));
    }
    Ok(Report { ok: backend.is_some(), backend, checks })
}

fn describe(policy: &Policy) -> String {
    let required = policy.settings().backend.map(|backend| format!("it requires the {backend} back end"));
    let remarks = required.into_iter().chain(policy.warnings().iter().cloned());
    remarks.fold("valid".to_owned(), |text, remark| format!("{text}; {remark}"))
}

fn describe_container() -> Option<String> {
    let place = floor::container::runtime().map(|runtime| format!("in {}", Escaped::new(&runtime)));
    let brokered = "`pidfd_getfd` is refused, so the seccomp back end makes the sandbox's sockets itself";
    let remarks = place.into_iter().chain((!floor::container::can_copy_descriptors()).then(|| brokered.to_owned()));
    remarks.reduce(|first, second| format!("{first}; {second}"))
}

fn try_state(dirs: &Dirs) -> Result<String> {
    let mend = || format!("cannot write in {}; set XDG_STATE_HOME to another place", Escaped::new(&dirs.state));
    state::create_private(&dirs.state).and_then(|()| Ok(tempfile::tempfile_in(&dirs.state)?)).with_context(mend)?;
    Ok(Escaped::new(&dirs.state).to_string())
}

/// Starts a sandbox, holds the exec of its command, refuses it, and sees the refusal arrive.
fn try_hold(ready: Ready, limits: Limits) -> Result<String> {
    let weaker: String = ready.weaker_points();
    let floor: Arc<Floor> = Arc::new(Floor::new(&[PathBuf::from("/")], &[])?);
    let launch: Launch = Launch { argv: vec!["/bin/sh".into()], env: Vec::new(), floor, terminal: None, limits };
    let mut watch: Watch = Watch::default();
    watch.exec.0.push(Pattern::Exact(b"sh".to_vec()));
    let (sender, events): (Sender<Event>, Receiver<Event>) = mpsc::channel();
    let (mut gate, command) = ready.start(launch, &watch, Arc::new(move |event| _ = sender.send(event)))?;
    match events.recv_timeout(PATIENCE) {
        Ok(Event::Call(request)) => gate.answer(request.id, Verdict::Refuse(Errno::EACCES)),
        Ok(Event::Failed(error)) => return Err(error),
        _ => bail!("a trial call was not held"),
    }
    ensure!(command.wait()? == Exit::NotStarted(Errno::EACCES), "a trial call was refused, and yet did not fail");
    Ok(format!("held and refused a trial call; {weaker}"))
}

fn try_limits() -> Result<String> {
    DelegatedCgroup::create(&Limits { memory: Some(1 << 30), cpus: Some(1.0), processes: Some(1) })?;
    Ok("memory, cpus and processes can be limited".into())
}
