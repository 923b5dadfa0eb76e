//! Puts cases to the model. It can only spare a person the question: anything but its yes goes on to the desk.

use std::{collections::VecDeque, path::PathBuf, sync::Arc, thread};

use anyhow::Result;

use super::{
    Message, Supervisor,
    budgets::Resource,
    case::{Case, Finding},
    options::Mode,
    waiting::Wait,
};
use crate::{
    action::Decider,
    audit::{Decision, Judgement},
    call::CallId,
    judge::{self, Panel},
};

pub struct Judging {
    panel: Arc<Panel>,
    workspace: PathBuf,
    /// One case at a time, so that the budget is exact and one answer can settle those behind it.
    is_busy: bool,
    recent: VecDeque<Decision>,
}

impl Judging {
    pub fn new(panel: Panel, workspace: PathBuf) -> Self {
        Self { panel: Arc::new(panel), workspace, is_busy: false, recent: VecDeque::new() }
    }

    pub fn remember(&mut self, decision: Decision) {
        if self.recent.len() == judge::Case::RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(decision);
    }
}

/// Enough of a case to tell which models may see it.
fn outline(case: &Case) -> judge::Case {
    let actions = case.held().map(|ruled| (ruled.action.clone(), ruled.ruling.clone()));
    judge::Case { actions: actions.collect(), ..judge::Case::default() }
}

impl Supervisor {
    pub(super) fn is_for_judge(&self, case: &Case) -> bool {
        self.options.mode == Mode::Auto && self.judging.panel.covers(&outline(case))
    }

    /// Sends the oldest case that waits for the model, if the model is free.
    pub(super) fn consult_judge(&mut self) -> Result<()> {
        let mut queue = self.waiting.values().filter(|waiting| matches!(waiting.wait, Wait::Judge));
        let Some(case) = queue.next().filter(|_| !self.judging.is_busy).map(|waiting| &waiting.case) else {
            return Ok(());
        };
        let scripts = case.lineage.programs().flat_map(|program| &program.scripts);
        let evidence: judge::Case = judge::Case {
            workspace: self.judging.workspace.clone(),
            lineage: case.lineage.clone(),
            scripts: scripts.filter_map(|script| Some((script.sha256, self.scripts.text(script)?.to_vec()))).collect(),
            details: self.details(case),
            recent: self.judging.recent.iter().cloned().collect(),
            claims: self.hooks.claims(),
            ..outline(case)
        };
        let (call, panel, outbox) = (case.id(), Arc::clone(&self.judging.panel), self.outbox.clone());
        let consult = move || _ = outbox.send(Message::Judged(call, panel.judge(&evidence)));
        thread::Builder::new().name("judge".into()).spawn(consult)?;
        self.judging.is_busy = true;
        Ok(())
    }

    pub(super) fn on_judgement(&mut self, call: CallId, judgement: Judgement) -> Result<()> {
        self.judging.is_busy = false;
        self.spend(Resource::JudgeTokens, (judgement.input_tokens + judgement.output_tokens) as f64)?;
        self.spend(Resource::JudgeUsd, judgement.usd)?;
        let Some((case, _)) = self.take(call) else { return Ok(()) };
        let is_allowed: bool = judgement.allow;
        let case: Case = Case { judgement: Some(judgement), ..case };
        if is_allowed { self.answer(case, Finding::allowed(Decider::Judge)) } else { self.ask(case) }?;
        self.review()
    }
}
