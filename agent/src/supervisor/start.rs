//! From the command line to a running sandbox. Nothing here walks the workspace, and whatever can fail comes before
//! the command starts.

use std::{
    env,
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use syshold_proxy::Chain;

use super::{
    Ending, FAILED, Message,
    agent::Hooks,
    arbiter::Arbiter,
    backend::Ready,
    budgets::Budgets,
    disk::Disk,
    environment::{Environment, SANDBOX},
    event_loop::Supervisor,
    grants::Grants,
    judging::Judging,
    limits::Limits,
    lineages::Lineages,
    listeners::Listeners,
    options::{Extras, Mode, OnHold, Options, Reach},
    pause::Pauser,
    precedents::Precedents,
    refusals::Refusals,
    report,
    reporter::Reporter,
    rings,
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
    floor::{self, Beyond, Copies, Floor, Launch, Running},
    gate::{Sink, Started},
    hook,
    judge::Panel,
    opened::{self, Gates, Opener, Relays, Shared, Trust},
    person::{self, Desk},
    policy::{self, Policy, Settings, Sources},
    script::Scripts,
    state::{Dirs, SandboxId},
    text::{self, Escaped},
    workspace::Workspace,
};

/// Among a sandbox's state.
const GPG_HOME: &str = "gnupg";

/// Runs the command to its end, and returns the status to exit with.
pub fn run(options: Options) -> Result<u8> {
    run_with(options, Extras::default())
}

pub fn run_with(mut options: Options, extras: Extras) -> Result<u8> {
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
    ensure!(extras.expose.is_empty() || !sources.no_network, "`--network none` leaves nothing to `--expose`");
    let policy: Arc<Policy> =
        Arc::new(Policy::load_with(&sources, &extras.with, &dirs, workspace.root())?.exposing(&extras.expose));
    policy.add_agent_arguments(options.profile.as_deref(), &mut options.command);
    let mismatch = Ready::mismatch(ebpf.as_ref());
    let ready: Ready = Ready::choose(ebpf, named, policy.settings().backend)?;
    let on_hold: OnHold = on_hold(options.on_hold, policy.ntfy().is_some())?;
    let (places, environment) =
        (rings::flagged_places(&extras, &policy, &dirs)?, Environment::new(&policy, &extras.env)?);
    policy.create_caches();

    let id: SandboxId = dirs.create_sandbox()?;
    let (workers, inbox) = Workers::new();
    let plan = Plan {
        options: &options,
        presets: extras.with,
        on_hold,
        id: id.clone(),
        workspace,
        policy: policy.clone(),
        places,
        environment,
        ready,
        mismatch,
    };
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

fn on_hold(chosen: Option<OnHold>, has_phone: bool) -> Result<OnHold> {
    match (chosen, person::has_terminal()) {
        (Some(OnHold::Prompt), false) => bail!("`--on-hold prompt` needs a terminal; use `wait` or `deny`"),
        (Some(chosen), _) => Ok(chosen),
        (None, true) => Ok(OnHold::Prompt),
        (None, false) => Ok(if has_phone { OnHold::Wait } else { OnHold::Deny }),
    }
}

/// A run that has been found possible.
struct Plan<'a> {
    options: &'a Options,
    presets: Vec<String>,
    on_hold: OnHold,
    id: SandboxId,
    workspace: Workspace,
    policy: Arc<Policy>,
    /// Those that flags open, each with whether it may be written.
    places: Vec<(PathBuf, bool)>,
    environment: Environment,
    ready: Ready,
    /// Why a daemon that is running does not serve this run.
    mismatch: Option<String>,
}

impl Plan<'_> {
    fn start(self, dirs: &Dirs, workers: Workers) -> Result<Supervisor> {
        let (first_record, warnings): (audit::Start, Vec<String>) = (self.first_record(), self.warnings(&dirs.home));
        let start_line: String = self.start_line()?;
        let grants = Grants::new(dirs, self.workspace.root(), self.options.fresh);
        let trust = self.policy.opens_any().then(|| Trust::new(&self.policy, dirs, &self.id)).transpose();
        let trust = trust.context("cannot make the certificates for opened hosts")?;
        let chain = trust.as_ref().map(|_| Chain::from_env());
        let (floor, copies) = self.lay_floor(dirs, &grants, trust.as_ref())?;
        let can_ask = self.can_ask();
        let Self { options, presets, on_hold, id, workspace, policy, places, mut environment, ready, .. } = self;
        let (settings, root): (&Settings, PathBuf) = (policy.settings(), workspace.root().to_owned());

        let scripts: Scripts = Scripts::open(&options.pin, policy.clone(), floor.clone(), &root, &dirs.sandbox(&id))?;
        let mut log: Log = Log::create(dirs, &id)?;
        log.append(Record::Start(first_record))?;
        (!presets.is_empty()).then_some(Record::With { presets }).map_or(Ok(()), |record| log.append(record))?;
        let assessor: Assessor = Assessor::new(policy.clone(), workspace, floor.clone(), dirs);
        let triage = Arc::new(Triage::new(policy.clone(), assessor, dirs, &id, can_ask)?);
        places.iter().for_each(|(place, writes)| triage.open(place, *writes));
        let panel: Panel = Panel::new(settings, options.task.as_deref());
        let (events, past) = (workers.clone(), Arc::clone(&triage));
        let sink: Sink = Arc::new(move |event| events.send(Message::Gate(event)));
        let shared =
            Arc::new(Shared::new(policy.clone(), dirs.clone(), Box::new(move || past.history()), sink.clone()));
        let relays = Relays::start(&shared, &dirs.home, &dirs.sandbox(&id).join(GPG_HOME))?;

        // Said before the desk takes the terminal, and before the command can write anything.
        if !options.quiet {
            report::say(&start_line);
            settings.agent_note.iter().for_each(|note| report::say(&Escaped::new(note).to_string()));
            environment.notice().iter().for_each(|notice| report::say(notice));
        }
        environment.notice().map_or(Ok(()), |message| log.append(Record::Note { message }))?;
        let exposed_topic = policy.ntfy().and_then(|ntfy| ntfy.file.as_ref()).filter(|file| floor.may_read(file));
        let unsent = exposed_topic.map(Escaped::new).map(|file| {
            format!("no hold goes to ntfy: the sandbox can read the topic in {file}, and could answer with it")
        });
        for message in warnings
            .into_iter()
            .chain(unsent)
            .chain(chain.iter().flat_map(Chain::warning))
            .chain(panel.warnings().iter().cloned())
        {
            report::say(&message);
            log.append(Record::Note { message })?;
        }
        log.flush()?;

        let answers = workers.clone();
        let on_answer = move |hold, answer| answers.send(Message::Answered(hold, answer));
        let mut desk: Desk = Desk::open(dirs, &id, on_hold == OnHold::Prompt, on_answer)?;
        let budgets: Budgets = Budgets::new(&settings.limits, policy.agent_budget());
        desk.notify_with(settings.notify.clone());
        policy.ntfy().filter(|_| exposed_topic.is_none()).map_or(Ok(()), |ntfy| desk.send_to(ntfy.clone()))?;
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
        environment.set(copies.variables().chain(hooks.variable()).chain([(SANDBOX.into(), id.as_str().into())]));
        environment.set(trust.as_ref().map_or(Vec::new(), |trust| trust.variables(&environment.variables)));
        environment.set(relays.variables());
        let launch: Launch = Launch {
            argv: options.command.clone(),
            env: environment.variables,
            floor,
            terminal: desk.take_terminal(),
            limits: settings.limits.floor(),
        };
        let opener = trust.zip(chain).map(|(trust, chain)| Opener::new(trust, chain));
        let polls = ready.backend() == Backend::Seccomp;
        let Started { gate, tracker, command } = ready.launch(launch, &watch, &policy::agent_names(), sink)?;
        let command = Arc::new(command);
        triage.attach(Arc::clone(&tracker));
        desk.pause_with(Pauser::new(Arc::clone(&triage), Arc::clone(&command), workers.clone()));
        let precedents = Precedents::new(options.mode, options.dry_run, grants);
        Ok(Supervisor {
            gate: Gates::new(gate, opener, relays, shared),
            command,
            tracker,
            lineages: Lineages::new(scripts, &dirs.sandbox(&id)),
            arbiter: Arbiter::new(
                precedents,
                Judging::new(panel, options.mode, root, workers.clone()),
                policy.clone(),
                dirs.clone(),
            ),
            limits: Limits::new(budgets, policy.agent_budget().clone()),
            listeners: Listeners::new(policy.clone()),
            stages: Default::default(),
            hooks,
            reporter: Reporter::new(id, log, desk, on_hold, settings.hold_timeout),
            disk: Disk::new(Arc::clone(&triage), workers.clone()),
            triage,
            steps: Steps::new(Instant::now()),
            undo_pause: None,
            refusals: Refusals::new(Instant::now()),
            copies,
            workers,
            polls,
            lookups: Default::default(),
        })
    }

    /// Whether a person could open a place outside. If not, Landlock stays as narrow as the policy and the flags allow.
    fn can_ask(&self) -> bool {
        self.on_hold != OnHold::Deny && self.options.mode != Mode::Unsupervised
    }

    fn lay_floor(&self, dirs: &Dirs, grants: &Grants, trust: Option<&Trust>) -> Result<(Arc<Floor>, Copies)> {
        let Self { policy, workspace, .. } = self;
        let directory = dirs.sandbox(&self.id).join("copies");
        let copies = match self.ready.backend() {
            Backend::Ebpf => rings::make_copies(policy, workspace, &self.environment, directory.clone())?,
            Backend::Seccomp => Copies::default(),
        };
        let is_above = |file: &&PathBuf| file.parent().is_some_and(|parent| workspace.root().starts_with(parent));
        let hidden = copies.withheld().filter(is_above).cloned().collect();
        let outer = [policy.outer_ring(self.can_ask()), self.places.clone(), grants.places()].concat();
        let mut ours = Vec::from_iter([directory].into_iter().chain(trust.map(|trust| trust.directory().to_owned())));
        if policy.key_agents().gpg {
            let home = dirs.sandbox(&self.id).join(GPG_HOME);
            DirBuilder::new().mode(0o700).create(&home)?;
            ours.push(home);
        }
        let floor = rings::lay_rings(policy, workspace, dirs, Beyond { outer, hidden, ..Beyond::default() }, &ours)?;
        Ok((Arc::new(floor), copies))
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
        warnings.extend(opened::warnings(&self.policy));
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
