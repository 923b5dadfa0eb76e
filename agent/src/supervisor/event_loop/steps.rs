//! Where steps begin: at a command, at an agent's tool call, and after an undo.

use std::{ffi::OsString, time::Instant};

use anyhow::Result;

use super::Supervisor;
use crate::{
    call::{Event, Verdict},
    gate::Gate,
    hook::{Moment, Visit},
    supervisor::{Ending, Message, pause::UndoPause},
    text::Escaped,
};

impl Supervisor {
    pub(super) fn on_hook(&mut self, Visit { claim, reply }: Visit) -> Result<()> {
        self.hooks.hear(&claim, &mut self.reporter)?;
        match claim.moment {
            Moment::BeforeTool => {
                self.limits.count_tool_call(self.hooks.caller(), &mut self.reporter)?;
                let step = self.steps.on_tool_call(Escaped::new(&claim.text).to_string(), Instant::now());
                step.into_iter().for_each(|step| self.begin_step(step));
                self.tracker.begin_step();
            }
            Moment::AfterTool => {
                // The agent may have given up on a command that was held.
                self.expire()?;
                self.limits.end_tool_call();
                self.steps.end_tool_call();
            }
            Moment::Request | Moment::Unreadable => {}
        }
        self.hooks.reply(claim.moment, reply, self.limits.is_halted());
        Ok(())
    }

    pub(super) fn on_command(&mut self, argv: &[OsString]) {
        if let Some(step) = self.steps.on_command(argv, Instant::now()) {
            self.begin_step(step);
        }
    }

    pub(super) fn begin_step(&mut self, command: String) {
        self.arbiter.begin_step();
        self.triage.begin_step(command);
        if self.steps.needs_checkpoint() {
            self.disk.checkpoint();
        }
    }

    /// An undo is over.
    pub(super) fn resume(&mut self, news: Option<String>) -> Result<Option<Ending>> {
        self.triage.begin_step(self.steps.carry_on(Instant::now()));
        self.tracker.begin_step();
        self.tracker.forget();
        if let Some(news) = news {
            self.hooks.tell(&news);
            self.reporter.note(news)?;
        }
        for message in self.undo_pause.take().map(UndoPause::end).unwrap_or_default() {
            match message {
                // Its files may have been replaced meanwhile.
                Message::Gate(Event::Call(request)) => self.gate.answer(request.id, Verdict::Again),
                message => {
                    if let Some(ending) = self.handle(message)? {
                        return Ok(Some(ending));
                    }
                }
            }
        }
        Ok(None)
    }
}
