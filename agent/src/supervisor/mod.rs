//! The user's side of a sandbox: one thread that takes a gate's events and gives each waiting call one answer.
//!
//! ```text
//! call -> assess -> policy -> mode -> earlier answers -> judge -> person -> save for undo -> answer -> log
//!         `------ decide ---------------------------'    `--- waiting --'    `-------- conclude --------'
//! ```
//!
//! Whatever is slow (a model, a person, a name lookup) happens elsewhere and comes back as a [`Message`], so one held
//! call never delays another. An error on this thread kills the sandbox.

mod agent;
mod backend;
mod budgets;
mod case;
mod conclude;
mod decide;
mod finish;
pub mod grants;
mod images;
mod intents;
mod judging;
mod limits;
mod options;
mod report;
mod signals;
mod start;
mod stderr;
mod waiting;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        mpsc::{Receiver, Sender},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::sys::signal::Signal;

pub use backend::Ready;
pub use finish::FAILED;
pub use options::{Options, Preference};
pub use start::{lay_floor, run};

use self::{
    agent::Hooks, budgets::Budgets, grants::Grants, images::Images, intents::Intents, judging::Judging, limits::Pause,
    options::OnHold, report::Tally, waiting::Waiting,
};
use crate::{
    action::{Program, Script},
    assess::Assessor,
    audit::{self, Judgement, Log, Record},
    call::{CallId, Event, Exec, ImageId, Passed},
    floor::{Exit, Running},
    gate::Gate,
    hook::Visit,
    net::Resolved,
    person::{Answer, Desk, HoldId},
    policy::Policy,
    script::{Code, Inspection, Scripts},
    state::SandboxId,
    undo::Recorder,
};

/// How often deadlines are checked, routine records written, and waiting callers looked after.
const TICK: Duration = Duration::from_millis(100);

/// All that can wake the supervisor.
enum Message {
    Gate(Event),
    Judged(CallId, Judgement),
    Answered(HoldId, Answer),
    Resolved(CallId, Resolved),
    Hook(Visit),
    Signal(Signal),
    Exited(Result<Exit>),
}

/// Why a sandbox ends.
enum Ending {
    Exited(Exit),
    /// Names the limit.
    Limit(String),
    StoppedByPerson,
}

/// The gate comes first, so that the sandbox is dead before the rest is dropped.
struct Supervisor {
    gate: Box<dyn Gate>,
    command: Arc<Running>,
    id: SandboxId,
    options: Options,
    on_hold: OnHold,
    policy: Arc<Policy>,
    assessor: Assessor,
    scripts: Scripts,
    judging: Judging,
    hooks: Hooks,
    recorder: Recorder,
    log: Log,
    desk: Desk,
    /// For the threads that do what is slow.
    outbox: Sender<Message>,

    images: Images,
    /// The loads that the gate may repeat without asking.
    loads: HashMap<CallId, Code>,
    grants: Grants,
    intents: Intents,
    /// How many more holds a person has approved in advance.
    approved_ahead: u32,
    waiting: BTreeMap<CallId, Waiting>,
    budgets: Budgets,
    pause: Option<Pause>,
    tally: Tally,
    ending: Option<Ending>,
}

impl Supervisor {
    fn supervise(&mut self, inbox: &Receiver<Message>) -> Result<Ending> {
        let mut last_tick: Instant = Instant::now();
        loop {
            let message: Option<Message> = match inbox.try_recv() {
                Ok(message) => Some(message),
                Err(_) => {
                    self.log.flush_if_pressing()?;
                    inbox.recv_timeout(TICK).ok()
                }
            };
            message.map_or(Ok(()), |message| self.handle(message))?;
            if last_tick.elapsed() >= TICK {
                self.count_time(std::mem::replace(&mut last_tick, Instant::now()).elapsed())?;
                self.expire()?;
                self.scripts.flush();
                self.log.flush()?;
            }
            self.consult_judge()?;
            self.pass_on_notes()?;
            if let Some(ending) = self.ending.take() {
                return Ok(ending);
            }
        }
    }

    fn handle(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Gate(event) => self.on_event(event),
            Message::Judged(call, judgement) => self.on_judgement(call, judgement),
            Message::Answered(hold, answer) => self.on_answer(hold, answer),
            Message::Resolved(call, resolved) => self.on_resolved(call, resolved),
            Message::Hook(visit) => self.on_hook(visit),
            Message::Signal(signal) => {
                self.command.signal(signal);
                // A held process cannot run its handler.
                if signals::is_farewell(signal) { self.deny_all(&format!("syshold got {signal}")) } else { Ok(()) }
            }
            Message::Exited(exit) => {
                self.ending = Some(Ending::Exited(exit?));
                Ok(())
            }
        }
    }

    fn on_event(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Call(request) => self.on_call(*request),
            Event::Started { image, parent, pid, exec } => self.on_start(image, parent, pid, exec),
            Event::Reloaded { image, load } => match self.loads.get(&load).cloned() {
                Some(code) => self.add_code(image, &code),
                None => {
                    self.images.obscure(image);
                    Ok(())
                }
            },
            Event::Loaded(passed) => self.on_passed_load(&passed),
            Event::Lost(lost) => {
                self.images.obscure_all();
                self.log.append(Record::Gap { lost })
            }
            Event::Unheard(count) => self.note(format!(
                "refused {count} call(s) with no verdict: the daemon was stopped or had no room, or a call kept changing"
            )),
            Event::Failed(error) => Err(error),
        }
    }

    fn on_start(&mut self, image: ImageId, parent: ImageId, pid: u32, exec: Exec) -> Result<()> {
        self.images.start(
            image,
            parent,
            Program { opaque: self.scripts.is_opaque(&exec), ..images::program(pid, &exec) },
        );
        let Exec { path: exe, argv, argv_cut, .. } = exec;
        self.log.append(Record::Exec(audit::Exec { image: image.0, parent: parent.0, pid, exe, argv, argv_cut }))
    }

    fn on_passed_load(&mut self, Passed { actor, load, .. }: &Passed) -> Result<()> {
        match self.scripts.load(load, actor.pid, self.images.program(actor.image).unwrap_or(&Program::default())) {
            Inspection::Code(code) => self.add_code(actor.image, &code),
            Inspection::NotCode | Inspection::Refuse(_) => Ok(()),
        }
    }

    fn add_code(&mut self, image: ImageId, code: &Code) -> Result<()> {
        if code.opaque {
            self.images.obscure(image);
        }
        let Some(Script { path, sha256 }) = code.script.clone().filter(|script| self.images.load(image, script)) else {
            return Ok(());
        };
        self.log.append(Record::Script(audit::Loaded { image: image.0, path, sha256 }))
    }

    /// Tells the user, and the log. `message` is safe to print.
    fn note(&mut self, message: String) -> Result<()> {
        self.desk.say(&format!("syshold: {message}"));
        self.log.append(Record::Note { message })
    }

    fn pass_on_notes(&mut self) -> Result<()> {
        [self.assessor.take_notes(), self.scripts.take_notes()]
            .into_iter()
            .flatten()
            .try_for_each(|note| self.note(note))
    }
}
