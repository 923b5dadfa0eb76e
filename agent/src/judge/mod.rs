//! A model that may spare a person a question.
//!
//! It is shown `evidence`, with secrets taken out by `redact`, over one of two `api`s at an `endpoint`. Only a whole,
//! well-formed "allow" allows. Everything else, and every failure, means that a person is asked.

mod api;
mod endpoint;
mod evidence;
mod redact;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    env,
    ffi::OsString,
    path::PathBuf,
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use self::{
    api::{Completion, Opinion, Prompt},
    endpoint::Endpoint,
    redact::Redactor,
};
use crate::{
    action::{Action, Digest, Lineage, Ruling, Tier},
    audit::{Claim, Decision, Judgement},
    policy::{Limits, Settings},
    sync::lock,
    text::Escaped,
};

/// How much of what a model or its server says is kept, in bytes.
const REASON_LIMIT: usize = 500;

/// One held call. Nothing in it needs to be trusted, short or free of secrets.
#[derive(Clone, Debug, Default)]
pub struct Case {
    pub workspace: PathBuf,
    /// Those of the call's actions that are held.
    pub actions: Vec<(Action, Ruling)>,
    pub lineage: Lineage,
    /// The bytes of the lineage's scripts, as far as they may be shown.
    pub scripts: HashMap<Digest, Vec<u8>>,
    /// What would be lost, and whatever else a person would be told.
    pub details: Vec<String>,
    /// Earlier holds, oldest first.
    pub recent: Vec<Decision>,
    /// The latest request and tool call that the agent's hooks have reported.
    pub claims: Vec<Claim>,
}

impl Case {
    /// How many earlier holds a model is told of.
    pub const RECENT: usize = 10;
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spent {
    pub tokens: u64,
    pub usd: f64,
}

/// The models of one sandbox, in the order in which they are tried.
pub struct Panel {
    endpoints: Vec<Endpoint>,
    instructions: String,
    redactor: Redactor,
    limits: Limits,
    spent: Mutex<Spent>,
    warnings: Vec<String>,
}

impl Panel {
    pub fn new(settings: &Settings, task: Option<&str>) -> Self {
        Self::with_variables(settings, task, &env::vars_os().collect())
    }

    fn with_variables(settings: &Settings, task: Option<&str>, variables: &HashMap<OsString, OsString>) -> Self {
        let endpoints: Vec<Endpoint> = settings.judges.iter().map(|judge| Endpoint::new(judge, variables)).collect();
        let redactor: Redactor = Redactor::new(endpoints.iter().filter_map(Endpoint::key), variables);
        Self {
            warnings: endpoints.iter().filter_map(Endpoint::warning).collect(),
            instructions: evidence::instructions(task, &settings.constraints, &redactor),
            endpoints,
            redactor,
            limits: settings.limits,
            spent: Mutex::default(),
        }
    }

    /// What the user should hear before the command starts. Safe to print.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn spent(&self) -> Spent {
        *lock(&self.spent)
    }

    /// Whether any model may see this case.
    pub fn covers(&self, case: &Case) -> bool {
        self.competent(case).next().is_some()
    }

    fn competent(&self, case: &Case) -> impl Iterator<Item = &Endpoint> {
        let held = || case.actions.iter().map(|(_, ruling)| ruling).filter(|ruling| ruling.tier >= Tier::Judge);
        let is_for_a_model: bool = held().map(|ruling| ruling.tier).max() == Some(Tier::Judge);
        self.endpoints.iter().filter(move |endpoint| is_for_a_model && held().all(|ruling| endpoint.may_judge(ruling)))
    }

    /// Blocks for at most the sum of the models' timeouts. A model that says "ask", or declines to say, is final:
    /// trying the next would be shopping for a yes.
    pub fn judge(&self, case: &Case) -> Judgement {
        let start: Instant = Instant::now();
        let prompt: Prompt<'_> = Prompt { system: &self.instructions, user: &evidence::present(case, &self.redactor) };
        let mut judgement: Judgement = Judgement::default();
        for endpoint in self.competent(case) {
            if let Some(limit) = self.reached_limit() {
                judgement.failures.push(format!("the limit `{limit}` is spent"));
                break;
            }
            match endpoint.ask(&prompt).and_then(|reply| self.charge(endpoint, reply, &mut judgement)) {
                Ok(Opinion { allow, reason }) => {
                    (judgement.allow, judgement.reason) = (allow, self.quote(&reason));
                    judgement.model = Some(endpoint.model().to_owned());
                    break;
                }
                Err(error) => judgement.failures.push(self.quote(&format!("{}: {error:#}", endpoint.model()))),
            }
        }
        if judgement.model.is_none() {
            judgement.reason = judgement.failures.pop().unwrap_or_else(|| "no model may judge this".to_owned());
        }
        judgement.milliseconds = u64::try_from(start.elapsed().as_millis()).unwrap_or(u64::MAX);
        judgement
    }

    fn reached_limit(&self) -> Option<&'static str> {
        let Spent { tokens, usd } = self.spent();
        let by_tokens = self.limits.judge_tokens.filter(|limit| tokens >= *limit).map(|_| "judge_tokens");
        by_tokens.or(self.limits.judge_usd.filter(|limit| usd >= *limit).map(|_| "judge_usd"))
    }

    /// A reply costs the same whether or not it is of any use.
    fn charge(&self, endpoint: &Endpoint, reply: Completion, judgement: &mut Judgement) -> anyhow::Result<Opinion> {
        let Completion { answer, input_tokens, output_tokens } = reply;
        let usd: f64 = endpoint.price(input_tokens, output_tokens);
        judgement.input_tokens += u64::from(input_tokens);
        judgement.output_tokens += u64::from(output_tokens);
        judgement.usd += usd;
        let mut spent: MutexGuard<'_, Spent> = lock(&self.spent);
        spent.tokens += u64::from(input_tokens) + u64::from(output_tokens);
        spent.usd += usd;
        answer
    }

    /// A server may echo the key, and a model whatever a script told it to.
    fn quote(&self, text: &str) -> String {
        let text: String = self.redactor.redact(text.trim());
        let kept: &str = &text[..text.floor_char_boundary(REASON_LIMIT)];
        format!("{}{}", Escaped::new(kept), if kept.len() < text.len() { "..." } else { "" })
    }
}
