//! What the agent has spent on its model.

use crate::{call::Usage, policy::AgentBudget, text::Escaped};

#[derive(Default)]
pub struct Spend {
    budget: AgentBudget,
    tokens: u64,
    usd: f64,
    /// How many replies did not say what they used.
    unknown: u64,
    has_met_unpriced: bool,
}

impl Spend {
    pub fn new(budget: AgentBudget) -> Self {
        Self { budget, ..Self::default() }
    }

    /// Returns its cost, and the first of each kind of doubt about that.
    pub fn add(&mut self, usage: &Usage) -> (f64, Option<String>) {
        let cost = self.budget.cost(usage);
        let (Ok(usd) | Err(usd)) = cost;
        (self.tokens, self.usd) = (self.tokens.saturating_add(usage.total()), self.usd + usd);
        self.unknown += u64::from(usage.is_guess);
        let note = if usage.is_guess && self.unknown == 1 {
            Some("a model's reply has unknown usage, so it and its like count as a token for every three bytes".into())
        } else if cost.is_err() && self.budget.usd.is_some() && !std::mem::replace(&mut self.has_met_unpriced, true) {
            Some(format!(
                "no `[[price]]` names the model `{:.80}`, so it counts at the highest",
                Escaped::new(&usage.model).to_string()
            ))
        } else {
            None
        };
        (usd, note)
    }

    pub fn summary(&self) -> Option<String> {
        let usd = if self.usd > 0.0 { format!(", ${:.2}", self.usd) } else { String::new() };
        let unknown = if self.unknown > 0 {
            format!("; unknown usage in {} of its replies", self.unknown)
        } else {
            String::new()
        };
        self.budget.is_set().then(|| format!("the agent used {} tokens{usd}{unknown}", self.tokens))
    }
}
