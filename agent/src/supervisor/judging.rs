//! Puts cases to the model. It can only spare a person the question: anything but its yes goes on to the desk.

use std::{collections::VecDeque, path::PathBuf, sync::Arc};

use anyhow::Result;

use super::{Message, case::Case, options::Mode, workers::Workers};
use crate::{
    audit::{Claim, Decision},
    judge::{self, Panel},
    script::Scripts,
};

pub struct Judging {
    panel: Arc<Panel>,
    mode: Mode,
    workspace: PathBuf,
    workers: Workers,
    /// One case at a time, so that the budget is exact and one answer can settle those behind it.
    is_busy: bool,
    recent: VecDeque<Decision>,
}

impl Judging {
    pub fn new(panel: Panel, mode: Mode, workspace: PathBuf, workers: Workers) -> Self {
        Self { panel: Arc::new(panel), mode, workspace, workers, is_busy: false, recent: VecDeque::new() }
    }

    pub fn covers(&self, case: &Case) -> bool {
        self.mode == Mode::Auto && self.panel.covers(&outline(case))
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// The judgement comes as a message. Call [`Self::release`] then.
    pub fn consult(&mut self, case: &Case, scripts: &Scripts, claims: Vec<Claim>) -> Result<()> {
        let loaded = case.lineage.programs().flat_map(|program| &program.scripts);
        let evidence: judge::Case = judge::Case {
            workspace: self.workspace.clone(),
            lineage: case.lineage.clone(),
            scripts: loaded.filter_map(|script| Some((script.sha256, scripts.text(script)?.to_vec()))).collect(),
            details: case.details(),
            recent: self.recent.iter().cloned().collect(),
            claims,
            ..outline(case)
        };
        let (call, panel) = (case.id(), Arc::clone(&self.panel));
        self.is_busy = true;
        self.workers.run("judge", move || Message::Judged(call, panel.judge(&evidence)))
    }

    pub fn release(&mut self) {
        self.is_busy = false;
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
