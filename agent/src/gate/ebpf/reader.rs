//! The thread that turns the daemon's reports into events.

use std::collections::HashMap;

use anyhow::{Result, bail};
use nix::errno::Errno;
use syshold_abi::{Kind, RawVerdict, Report, Ruling, Traits};
use syshold_daemon::wire::{Ending, Notice, Order};

use super::{
    calls::{Executable, LocalAnswer, Sighting},
    finder::Finder,
    link::{Notices, Pending},
};
use crate::{
    call::{Actor, Call, CallId, Event, Exec, ImageId, Load, Object, Peer, Request, Watch},
    gate::Sink,
    text::Escaped,
};

/// A call whose paths have changed this many times in a row, or that we cannot follow, is refused.
const ATTEMPTS: u32 = 32;
const MOST_NAMED: u64 = 10;

pub struct Reader {
    finder: Finder,
    watch: Watch,
    sink: Sink,
    lost: u64,
    /// By process: the `#!` script of an exec that is under way.
    scripts: HashMap<u32, Executable>,
    /// By thread.
    attempts: HashMap<u32, u32>,
    /// How many calls were refused after that many attempts.
    unfound: u64,
}

impl Reader {
    pub fn new(finder: Finder, watch: Watch, sink: Sink) -> Self {
        Self { finder, watch, sink, lost: 0, scripts: HashMap::new(), attempts: HashMap::new(), unfound: 0 }
    }

    /// Returns when the sandbox has ended, or with `None` when the daemon has.
    pub fn run(mut self, mut notices: Notices) -> Option<Ending> {
        self.read(&mut notices).map_err(|error| (self.sink)(Event::Failed(error))).ok()
    }

    fn read(&mut self, notices: &mut Notices) -> Result<Ending> {
        loop {
            match notices.next()? {
                Notice::Report(report, texts) => {
                    self.count_lost(report.lost);
                    let sighting: Sighting<'_> = Sighting { report: &report, texts };
                    if report.kind.is_hold() { self.hold(&sighting) } else { self.note(&sighting) }
                }
                Notice::Unheard(count) => (self.sink)(Event::Unheard(count)),
                Notice::Ended(ending) => {
                    self.count_lost(ending.lost);
                    return Ok(ending);
                }
                _ => bail!("the daemon spoke out of turn"),
            }
        }
    }

    fn count_lost(&mut self, total: u64) {
        if total > self.lost {
            (self.sink)(Event::Lost(total - self.lost));
            self.lost = total;
        }
    }

    fn note(&mut self, sighting: &Sighting<'_>) {
        let &Report { kind, pid, image, number, .. } = sighting.report;
        match kind {
            Kind::SCRIPT => _ = self.scripts.insert(pid, sighting.executable()),
            Kind::RELOADED => (self.sink)(Event::Reloaded { image: ImageId(image), load: CallId(number) }),
            Kind::STARTED => {
                let exec: Exec = sighting.exec(self.scripts.remove(&pid).as_ref());
                if sighting.has(Traits::STEP) {
                    (self.sink)(Event::Step(exec.argv.clone()));
                }
                (self.sink)(Event::Started { image: ImageId(image), parent: ImageId(number), pid, exec });
            }
            _ => {}
        }
    }

    fn hold(&mut self, sighting: &Sighting<'_>) {
        let report: &Report = sighting.report;
        let attempts: u32 = self.attempts.remove(&report.tid).unwrap_or(0);
        let allow =
            |ruling: Ruling| RawVerdict { ruling: Ruling::ALLOW | Ruling::UNSEALED | ruling, ..RawVerdict::default() };
        let answer: RawVerdict = match sighting.call(&mut self.finder, &self.watch, self.scripts.get(&report.pid)) {
            Ok(call) => return self.raise(report, call),
            Err(LocalAnswer::Routine(marks)) => RawVerdict { marks, ..allow(Ruling::empty()) },
            Err(LocalAnswer::SystemFile) => allow(Ruling::REPEAT),
            Err(LocalAnswer::Fails(errno)) => RawVerdict::refusal(errno as u16),
            // If the call starts again at all, it finds the file.
            Err(LocalAnswer::Exists) => RawVerdict::default(),
            Err(LocalAnswer::Moved) if attempts >= ATTEMPTS => {
                self.name_unfound(sighting);
                RawVerdict::refusal(Errno::EACCES as u16)
            }
            Err(LocalAnswer::Moved) => {
                self.attempts.insert(report.tid, attempts + 1);
                RawVerdict::default()
            }
        };
        self.finder.link.send(&Order::Answer(report.into(), answer));
    }

    fn name_unfound(&mut self, sighting: &Sighting<'_>) {
        self.unfound += 1;
        if self.unfound <= MOST_NAMED {
            let path = sighting.path();
            let cause = Object::at(&path, false).err().map_or("it keeps changing".into(), |error| error.to_string());
            (self.sink)(Event::Note(format!(
                "refused a call, since {} cannot be examined: {cause}",
                Escaped::new(&path)
            )));
        } else if self.unfound.is_power_of_two() {
            (self.sink)(Event::Note(format!("refused {} calls so far whose files cannot be examined", self.unfound)));
        }
    }

    fn raise(&self, report: &Report, call: Call) {
        let id: CallId = self.finder.link.expect_answer(Pending {
            ticket: report.into(),
            tid: report.tid,
            admit: match &call {
                Call::Connect { socket, peer: Peer::Socket(file), .. } => Some((*socket, file.clone())),
                _ => None,
            },
            is_unsealed: matches!(call, Call::Load(Load { content: Err(_), .. })),
        });
        let actor: Actor = Actor { pid: report.pid, tid: report.tid, image: ImageId(report.image) };
        (self.sink)(Event::Call(Box::new(Request { id, actor, call })));
    }
}
