//! The vocabulary that every layer shares: what is about to happen, who causes it, and how much it matters.

mod decision;
mod facts;
mod http;
mod lineage;
mod target;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use decision::{Decision, Judgement};
pub use facts::Facts;
pub use http::{Http, target_fields};
pub use lineage::{Digest, Lineage, Program, Script};
pub use target::Target;

/// One effect of a system call. A call may be several: a rename over a file also overwrites it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Action {
    pub kind: Kind,
    pub target: Target,
    pub facts: Facts,
}

/// What a rule's `action` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Exec,
    Script,
    Create,
    Overwrite,
    Delete,
    Rename,
    Chmod,
    Read,
    Connect,
    Listen,
    Request,
    Push,
    Sign,
}

/// How much stands between an action and its effect, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Allow,
    /// Save the old content, then allow.
    Keep,
    /// A model may spare a person the question.
    Judge,
    Ask,
    Deny,
}

/// What the policy says of one action.
#[must_use]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ruling {
    pub tier: Tier,
    /// The id of the rule that decided.
    pub rule: String,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Allowed,
    Denied,
}

/// Who had the last word on an action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decider {
    Policy,
    Grant,
    Judge,
    Person,
    Mode,
    Timeout,
    Unattended,
}

/// How a sandbox's calls are stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Ebpf,
    Seccomp,
}

/// Displays a unit enum as the word that policies and logs use for it.
macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(formatter)
            }
        }
    )*};
}

impl Kind {
    /// Whether it adds a name to a directory or takes one away.
    pub fn changes_name(self) -> bool {
        matches!(self, Self::Create | Self::Delete | Self::Rename)
    }
}

display_as_serialized!(Kind, Tier, Outcome, Decider, Backend);
