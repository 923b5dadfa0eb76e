//! An action once it has been decided, as the log records it and as rules are learnt from it.

use serde::{Deserialize, Serialize};

use super::{Action, Decider, Facts, Kind, Lineage, Outcome, Ruling, Target, Tier, target_fields};

/// One action, with all that the policy saw of it, and what became of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision<L = Lineage> {
    pub action: Kind,
    #[serde(flatten, with = "target_fields")]
    pub target: Target,
    pub facts: Facts,
    pub tier: Tier,
    pub rule: String,
    pub reason: String,
    pub outcome: Outcome,
    pub by: Decider,
    /// The `image` of the record of the actor's exec.
    pub image: u64,
    /// What a person said when denying, or why the action cannot be undone. Already escaped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judge: Option<Judgement>,
    pub lineage: L,
}

impl Decision {
    /// How the message begins of a decision that only repeats an earlier answer.
    pub const ECHO: &str = "follows from the answer about";

    pub fn new(action: &Action, ruling: &Ruling, outcome: Outcome, by: Decider, image: u64, lineage: Lineage) -> Self {
        Self {
            action: action.kind,
            target: action.target.clone(),
            facts: action.facts,
            tier: ruling.tier,
            rule: ruling.rule.clone(),
            reason: ruling.reason.clone(),
            outcome,
            by,
            image,
            message: None,
            judge: None,
            lineage,
        }
    }

    /// Whether it was settled by the answer to an earlier call, and so was never a question.
    pub fn is_echo(&self) -> bool {
        self.message.as_ref().is_some_and(|message| message.starts_with(Self::ECHO))
    }

    /// The action as the policy saw it, to decide it again.
    pub fn to_action(&self) -> Action {
        Action { kind: self.action, target: self.target.clone(), facts: self.facts }
    }
}

/// What the judge made of an action.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Judgement {
    /// The model that answered; None if none did.
    pub model: Option<String>,
    /// False means that a person is asked.
    pub allow: bool,
    /// The model's reason, or why there is no answer. Already escaped.
    pub reason: String,
    /// Why each model before this one gave no answer. Already escaped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<String>,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub usd: f64,
    pub milliseconds: u64,
}
