//! From the command line to a running sandbox. Nothing here walks the workspace, and whatever can fail comes before
//! the command starts.

use std::{
    env,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use anyhow::{Context, Result, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::{
    Ending, FAILED, Message,
    agent::Hooks,
    arbiter::Arbiter,
    backend::Ready,
    budgets::Budgets,
    disk::Disk,
    event_loop::Supervisor,
    grants::Grants,
    judging::Judging,
    limits::Limits,
    lineages::Lineages,
    options::{OnHold, Options, Reach},
    pause::Pauser,
    precedents::Precedents,
    report,
    reporter::Reporter,
    signals::Signals,
    steps::Steps,
    triage::Triage,
    workers::Workers,
};
use crate::{
    action::Backend,
    assess::Assessor,
    audit::{self, Log, Record},
    call::{Pattern, Watch},
    floor::{self, Floor, Launch, Running},
    gate::Started,
    hook,
    judge::Panel,
    person::{self, Desk},
    policy::{self, Policy, Settings, Sources},
    script::Scripts,
    state::{Dirs, SandboxId},
    text::{self, Escaped},
    workspace::Workspace,
};

/// Runs the command to its end, and returns the status to exit with.
pub fn run(mut options: Options) -> Result<u8> {
    // Only a daemon is started as root. The policy is the user's, and is read as the user.
    let named: Option<Backend> = options.backend.named();
    let ebpf: Option<Result<Ready>> = (named != Some(Backend::Seccomp)).then(Ready::ebpf);
    floor::become_invoking_user()?;
    let signals: Signals = Signals::block()?;

    let dirs: Dirs = Dirs::from_env()?;
    let workspace: Workspace = Workspace::discover(&env::current_dir().context("the current directory is gone")?)?;
    options.profile = policy::choose_profile(options.profile, &options.command[0]);
    let (file, profile) = (options.policy.clone(), options.profile.clone());
    let sources: Sources = Sources { file, profile, no_network: options.network == Reach::None };
    let policy: Arc<Policy> = Arc::new(Policy::load(&sources, &dirs, workspace.root())?);
    let mismatch = Ready::mismatch(ebpf.as_ref());
    let ready: Ready = Ready::choose(ebpf, named, policy.settings().backend)?;
    let on_hold: OnHold = on_hold(options.on_hold)?;
    policy.create_caches();
    let floor: Arc<Floor> = Arc::new(lay_floor(&policy, &workspace)?);

    let id: SandboxId = dirs.create_sandbox()?;
    let (workers, inbox) = Workers::new();
    let plan =
        Plan { options: &options, on_hold, id: id.clone(), workspace, policy: policy.clone(), floor, ready, mismatch };
    // A run that never began must not become the latest one, which `syshold undo` would take.
    let mut supervisor: Supervisor = plan.start(&dirs, workers.clone()).inspect_err(|_| dirs.discard_sandbox(&id))?;
    let listening = listen(Arc::clone(&supervisor.command), signals, workers);
    let ending: Result<Ending> = listening.and_then(|()| supervisor.supervise(&inbox));
    let status: Result<u8> = supervisor.stop(ending, &inbox).finish(&id, &options);
    let forgotten: Result<()> = hook::forget(&policy, &dirs, &id, report::say).context("cannot put the memory back");
    Ok(status.and_then(|status| forgotten.map(|()| status)).unwrap_or_else(|error| {
        report::say(&format!("{error:#}"));
        FAILED
    }))
}

fn on_hold(chosen: Option<OnHold>) -> Result<OnHold> {
    match (chosen, person::has_terminal()) {
        (Some(OnHold::Prompt), false) => bail!("`--on-hold prompt` needs a terminal; use `wait` or `deny`"),
        (Some(chosen), _) => Ok(chosen),
        (None, true) => Ok(OnHold::Prompt),
        (None, false) => Ok(OnHold::Deny),
    }
}

/// The policy's roots, and what git needs of the workspace's repository.
pub fn lay_floor(policy: &Policy, workspace: &Workspace) -> Result<Floor> {
    let git_dirs: Vec<PathBuf> = workspace.git_dirs();
    let read: Vec<PathBuf> = [policy.read_roots(), &git_dirs, &[workspace.top().to_owned()]].concat();
    let is_writable: bool = policy.write_roots().iter().any(|root| workspace.root().starts_with(root));
    Floor::new(&read, &[policy.write_roots(), if is_writable { &git_dirs } else { &[] }].concat())
}

/// A run that has been found possible.
struct Plan<'a> {
    options: &'a Options,
    on_hold: OnHold,
    id: SandboxId,
    workspace: Workspace,
    policy: Arc<Policy>,
    floor: Arc<Floor>,
    ready: Ready,
    /// Why a daemon that is running does not serve this run.
    mismatch: Option<String>,
}

impl Plan<'_> {
    fn start(self, dirs: &Dirs, workers: Workers) -> Result<Supervisor> {
        let (first_record, warnings): (audit::Start, Vec<String>) = (self.first_record(), self.warnings(&dirs.home));
        let start_line: String = self.start_line()?;
        let Self { options, on_hold, id, workspace, policy, floor, ready, .. } = self;
        let (settings, root): (&Settings, PathBuf) = (policy.settings(), workspace.root().to_owned());

        let scripts: Scripts = Scripts::open(&options.pin, policy.clone(), floor.clone(), &root, &dirs.sandbox(&id))?;
        let mut log: Log = Log::create(dirs, &id)?;
        log.append(Record::Start(first_record))?;
        let assessor: Assessor = Assessor::new(policy.clone(), workspace, floor.clone(), dirs);
        let triage = Arc::new(Triage::new(policy.clone(), assessor, dirs, &id)?);
        let panel: Panel = Panel::new(settings, options.task.as_deref());

        // Said before the desk takes the terminal, and before the command can write anything.
        if !options.quiet {
            report::say(&start_line);
            settings.agent_note.iter().for_each(|note| report::say(&Escaped::new(note).to_string()));
        }
        for message in warnings.into_iter().chain(panel.warnings().iter().cloned()) {
            report::say(&message);
            log.append(Record::Note { message })?;
        }
        log.flush()?;

        let (answers, events) = (workers.clone(), workers.clone());
        let on_answer = move |hold, answer| answers.send(Message::Answered(hold, answer));
        let mut desk: Desk = Desk::open(dirs, &id, on_hold == OnHold::Prompt, on_answer)?;
        let budgets: Budgets = Budgets::new(&settings.limits);
        desk.notify_with(settings.notify.clone());
        desk.update(|status| {
            status.command = text::command_line(&options.command);
            status.workspace = Escaped::new(&root).to_string();
            status.budgets = budgets.status();
        });

        let mut watch: Watch = scripts.watch().clone();
        if settings.limits.steps.is_some() {
            // The step past the limit must wait, whatever program it is.
            watch.exec.0 = vec![Pattern::Around { head: Vec::new(), tail: Vec::new() }];
        }
        let hooks: Hooks =
            options.profile.as_ref().map_or(Ok(Hooks::default()), |profile| Hooks::listen(profile, workers.clone()))?;
        let launch: Launch = Launch {
            argv: options.command.clone(),
            env: policy.environment(env::vars_os()).into_iter().chain(hooks.variable()).collect(),
            floor,
            terminal: desk.take_terminal(),
            limits: settings.limits.floor(),
        };
        let sink = Arc::new(move |event| events.send(Message::Gate(event)));
        let Started { gate, tracker, command } = ready.launch(launch, &watch, &policy::agent_names(), sink)?;
        let command = Arc::new(command);
        triage.attach(Arc::clone(&tracker));
        desk.pause_with(Pauser::new(Arc::clone(&triage), Arc::clone(&command), workers.clone()));
        let precedents = Precedents::new(options.mode, options.dry_run, Grants::new(dirs, &root, options.fresh));
        Ok(Supervisor {
            gate,
            command,
            tracker,
            lineages: Lineages::new(scripts, &dirs.sandbox(&id)),
            arbiter: Arbiter::new(precedents, Judging::new(panel, options.mode, root, workers.clone())),
            limits: Limits::new(budgets),
            hooks,
            reporter: Reporter::new(id, log, desk, on_hold, settings.hold_timeout),
            disk: Disk::new(Arc::clone(&triage), workers.clone()),
            triage,
            steps: Steps::new(Instant::now()),
            lull: None,
            workers,
            lookups: Default::default(),
        })
    }

    fn first_record(&self) -> audit::Start {
        audit::Start {
            argv: self.options.command.clone(),
            workspace: self.workspace.root().to_owned(),
            backend: Some(self.ready.backend()),
            mode: self.options.mode.to_string(),
            dry_run: self.options.dry_run,
            profile: self.options.profile.clone(),
            task: self.options.task.clone(),
        }
    }

    /// What is really enforced.
    fn start_line(&self) -> Result<String> {
        let (id, backend, abi) = (&self.id, self.ready.backend(), floor::landlock_abi()?);
        let dry_run: &str = if self.options.dry_run { ", dry run: holds pass" } else { "" };
        let (mode, weaker) = (self.options.mode, self.ready.weaker_points());
        let profile: String = self.options.profile.iter().map(|name| format!(", profile {name}")).collect();
        Ok(format!("sandbox {id}{profile}, mode {mode}{dry_run}, Landlock ABI {abi}, {backend} back end ({weaker})"))
    }

    fn warnings(&self, home: &Path) -> Vec<String> {
        let mut warnings: Vec<String> = self.policy.warnings().iter().chain(&self.mismatch).cloned().collect();
        if home.canonicalize().is_ok_and(|home| home.starts_with(self.workspace.root())) {
            warnings.push("the workspace holds your home directory, so the sandbox can read all of it".into());
        }
        warnings
    }
}

/// Has the command's end and our own signals arrive as messages.
fn listen(command: Arc<Running>, signals: Signals, workers: Workers) -> Result<()> {
    // Each waiting call keeps descriptors open. The command has been forked, so it keeps the user's own limit.
    let (_, most): (u64, u64) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    workers.run("command", move || Message::Exited(command.wait()))?;
    signals.forward(move |signal| workers.send(Message::Signal(signal)))
}
