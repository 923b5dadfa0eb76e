//! What a supervisor tells `syshold watch` about its sandbox. All text is already escaped.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

const RECENT_LINES: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub command: String,
    pub workspace: String,
    pub budgets: Vec<Budget>,
    /// The latest decisions, oldest first.
    pub recent: VecDeque<String>,
}

impl Status {
    pub fn note(&mut self, line: String) {
        if self.recent.len() == RECENT_LINES {
            self.recent.pop_front();
        }
        self.recent.push_back(line);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub name: String,
    pub used: f64,
    pub limit: Option<f64>,
}
