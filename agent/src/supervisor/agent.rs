//! What a coding agent's hooks add to a run: claims for the log and the judge, and refusals for the model.

use std::{ffi::OsString, mem, sync::mpsc::Sender};

use anyhow::Result;

use super::{Message, reporter::Reporter, workers::Workers};
use crate::{
    action::Lineage,
    audit::{Claim, ClaimKind, Record},
    call::Call,
    hook::{self, Moment, Server},
    text::Escaped,
};

/// How many refusals the model is told of after one tool call. The latest are the likeliest to have ended it.
const MOST_REFUSALS: usize = 10;

#[derive(Default)]
pub struct Hooks {
    /// Only a run with a profile has one.
    server: Option<Server>,
    /// Gemini CLI shows its model nothing that a hook says before a tool call.
    is_gemini: bool,
    /// Who last connected to it.
    caller: Lineage,
    request: Option<Claim>,
    tool: Option<Claim>,

    refusals: Vec<String>,
    /// What an undo has taken back. The very next hook gets it, so that the model does not build on what is gone.
    news: Vec<String>,
    /// The hook whose tool call is past the limit. The agent waits for as long as it does.
    stalled: Option<Sender<Vec<String>>>,
}

impl Hooks {
    pub fn listen(profile: &str, workers: Workers) -> Result<Self> {
        let server: Server = Server::start(move |visit| workers.send(Message::Hook(visit)))?;
        Ok(Self { server: Some(server), is_gemini: profile == "gemini", ..Self::default() })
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

    pub fn caller(&self) -> &Lineage {
        &self.caller
    }

    pub fn hear(&mut self, claim: &hook::Claim, reporter: &mut Reporter) -> Result<()> {
        let mut log = |what| {
            let claim = Claim { what, text: Escaped::new(&claim.text).to_string() };
            reporter.log(Record::Claim(claim.clone())).map(|()| claim)
        };
        match claim.moment {
            Moment::Request => self.request = Some(log(ClaimKind::Request)?),
            Moment::BeforeTool => self.tool = Some(log(ClaimKind::Tool)?),
            Moment::AfterTool => self.tool = None,
            Moment::Unreadable => drop(log(ClaimKind::Unreadable)?),
        }
        Ok(())
    }

    /// Lets a hook end, unless its tool call must wait at a limit.
    pub fn reply(&mut self, moment: Moment, hook: Sender<Vec<String>>, is_halted: bool) {
        match moment {
            Moment::BeforeTool if is_halted => self.stalled = Some(hook),
            Moment::AfterTool => _ = hook.send([mem::take(&mut self.news), mem::take(&mut self.refusals)].concat()),
            Moment::BeforeTool if self.is_gemini => _ = hook.send(Vec::new()),
            Moment::Request | Moment::BeforeTool => _ = hook.send(mem::take(&mut self.news)),
            Moment::Unreadable => _ = hook.send(Vec::new()),
        }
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

    pub fn tell(&mut self, news: &str) {
        self.news.extend(self.server.is_some().then(|| format!("syshold: {news}")));
        self.news.drain(..self.news.len().saturating_sub(MOST_REFUSALS));
    }

    pub fn resume(&mut self) {
        self.stalled.take().into_iter().for_each(|hook| _ = hook.send(Vec::new()));
    }
}
