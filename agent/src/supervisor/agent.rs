//! What a coding agent's hooks add to a run: claims for the log and the judge, steps, and refusals for the model.

use std::{ffi::OsString, mem, sync::mpsc::Sender};

use anyhow::Result;

use super::{Message, Supervisor, budgets::Resource};
use crate::{
    action::{Action, Facts, Kind, Lineage, Target},
    audit::{Claim, ClaimKind, Record},
    call::Call,
    hook::{self, Moment, Server, Visit},
    text::Escaped,
};

/// How many refusals the model is told of after one tool call. The latest are the likeliest to have ended it.
const MOST_REFUSALS: usize = 10;

#[derive(Default)]
pub struct Hooks {
    /// Only a run with a profile has one.
    server: Option<Server>,
    /// Who last connected to it.
    caller: Lineage,
    request: Option<Claim>,
    tool: Option<Claim>,
    /// The tool call has been counted as a step, so the command that carries it out is not.
    is_step_paid: bool,
    refusals: Vec<String>,
    /// The hook whose tool call is past the limit. The agent waits for as long as it does.
    stalled: Option<Sender<Vec<String>>>,
}

impl Hooks {
    pub fn listen(outbox: Sender<Message>) -> Result<Self> {
        let server: Server = Server::start(move |visit| _ = outbox.send(Message::Hook(visit)))?;
        Ok(Self { server: Some(server), ..Self::default() })
    }

    /// Tells the sandbox where to report.
    pub fn variable(&self) -> Option<(OsString, OsString)> {
        self.server.as_ref().map(|server| (hook::VARIABLE.into(), server.name().to_owned()))
    }

    /// Whether a call is a hook's connection, which needs no rule.
    pub fn admit(&mut self, call: &Call, lineage: &Lineage) -> bool {
        let is_ours: bool = self.server.as_ref().is_some_and(|server| server.is_reached_by(call));
        if is_ours {
            self.caller = lineage.clone();
        }
        is_ours
    }

    pub fn claims(&self) -> Vec<Claim> {
        self.request.iter().chain(&self.tool).cloned().collect()
    }

    pub fn is_step_paid(&self) -> bool {
        self.is_step_paid
    }

    pub fn take_paid_step(&mut self) -> bool {
        mem::take(&mut self.is_step_paid)
    }

    /// Keeps a refusal for the next hook: the command's own stderr may go nowhere.
    pub fn pass_on(&mut self, refusal: impl FnOnce() -> String) {
        if self.server.is_some() {
            let line: String = format!("syshold: {}", refusal());
            self.refusals.retain(|earlier| *earlier != line);
            self.refusals.push(line);
            self.refusals.drain(..self.refusals.len().saturating_sub(MOST_REFUSALS));
        }
    }

    pub fn resume(&mut self) {
        self.stalled.take().into_iter().for_each(|hook| _ = hook.send(Vec::new()));
    }
}

impl Supervisor {
    pub(super) fn on_hook(&mut self, Visit { claim, reply }: Visit) -> Result<()> {
        let (moment, text): (Moment, String) = (claim.moment, Escaped::new(&claim.text).to_string());
        let mut lines: Vec<String> = Vec::new();
        match moment {
            Moment::Request => self.hooks.request = Some(self.log_claim(ClaimKind::Request, text)?),
            Moment::BeforeTool => {
                self.hooks.tool = Some(self.log_claim(ClaimKind::Tool, text)?);
                self.count_tool_call()?;
            }
            Moment::AfterTool => {
                // The agent may have given up on a command that was held.
                self.expire()?;
                (self.hooks.tool, self.hooks.is_step_paid) = (None, false);
                lines = mem::take(&mut self.hooks.refusals);
            }
            Moment::Unreadable => drop(self.log_claim(ClaimKind::Unreadable, text)?),
        }
        if moment == Moment::BeforeTool && (self.pause.is_some() || self.ending.is_some()) {
            self.hooks.stalled = Some(reply);
        } else {
            let _ = reply.send(lines);
        }
        Ok(())
    }

    fn log_claim(&mut self, what: ClaimKind, text: String) -> Result<Claim> {
        let claim: Claim = Claim { what, text };
        self.log.append(Record::Claim(claim.clone())).map(|()| claim)
    }

    /// An agent that keeps one shell open starts no command of its own, so its tool calls are its steps.
    fn count_tool_call(&mut self) -> Result<()> {
        if self.budgets.is_spent(Resource::Steps) {
            let lineage: Lineage = self.hooks.caller.clone();
            let agent: Target = Target::Path(lineage.0.first().map(|first| first.exe.clone()).unwrap_or_default());
            self.reach(Resource::Steps, Action { kind: Kind::Exec, target: agent, facts: Facts::empty() }, &lineage);
        }
        self.hooks.is_step_paid = true;
        self.spend(Resource::Steps, 1.0)
    }
}
