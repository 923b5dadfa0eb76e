//! What a log says.

use std::{ffi::OsString, fmt, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    action::{Backend, Decision, Digest, Lineage, Target},
    text,
};

/// A record with its place in the log, as `syshold log --json` prints it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry<L = Lineage> {
    pub v: u32,
    pub seq: u64,
    /// RFC 3339, in UTC. The clock can step, so only `seq` gives the order.
    pub time: String,
    #[serde(flatten)]
    pub record: Record<L>,
}

/// `L` is the form of a decision's lineage, which is abridged on disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Record<L = Lineage> {
    Start(Start),
    /// The presets that `--with` named.
    With {
        presets: Vec<String>,
    },
    Exec(Exec),
    Script(Loaded),
    Decision(Decision<L>),
    /// Who answered a hold from elsewhere. Its decision follows. `by` is already escaped.
    Answer {
        hold: String,
        answer: String,
        by: String,
    },
    Claim(Claim),
    Refusal(Refusal),
    Credential(CredentialUse),
    /// This many reports of routine events were dropped.
    Gap {
        lost: u64,
    },
    /// `message` is already escaped.
    Note {
        message: String,
    },
    End(End),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Start {
    #[serde(with = "text::list")]
    pub argv: Vec<OsString>,
    #[serde(with = "text::field")]
    pub workspace: PathBuf,
    /// None for an undo, which is recorded as a run but has no sandbox.
    pub backend: Option<Backend>,
    pub mode: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
}

/// A program started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exec {
    /// Names this exec within the log.
    pub image: u64,
    /// The `image` of the program that caused it; 0 for the command itself.
    pub parent: u64,
    pub pid: u32,
    #[serde(with = "text::field")]
    pub exe: PathBuf,
    #[serde(with = "text::list")]
    pub argv: Vec<OsString>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub argv_cut: bool,
}

/// An interpreter loaded a script.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loaded {
    pub image: u64,
    #[serde(with = "text::field")]
    pub path: PathBuf,
    pub sha256: Digest,
}

/// The floor refused something that is no decision: a path that tools only try, or a system call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub pid: u32,
    /// An action and its path, or a kind of system call. Already escaped, as `reason` is.
    pub what: String,
    pub reason: String,
}

/// A request had a credential's placeholder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CredentialUse {
    pub name: String,
    pub target: Target,
    pub image: u64,
    /// False if the placeholder went as it was.
    pub sent: bool,
}

/// What an agent's hook says of the agent. It comes from inside the sandbox, so it may be false.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub what: ClaimKind,
    /// Already escaped.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClaimKind {
    /// What the user asked of the agent.
    Request,
    /// The tool call that the agent is about to make.
    Tool,
    /// Why a hook's input could not be understood.
    Unreadable,
}

impl fmt::Display for Claim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.what.serialize(&mut *formatter)?;
        write!(formatter, ": {}", self.text)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct End {
    /// The status with which syshold exits.
    pub status: u8,
}

impl<L> Record<L> {
    /// The same record with its lineage, if it has one, in another form.
    pub(super) fn convert<M, E>(self, convert: impl FnOnce(L) -> Result<M, E>) -> Result<Record<M>, E> {
        Ok(match self {
            Self::Start(start) => Record::Start(start),
            Self::With { presets } => Record::With { presets },
            Self::Exec(exec) => Record::Exec(exec),
            Self::Script(script) => Record::Script(script),
            Self::Answer { hold, answer, by } => Record::Answer { hold, answer, by },
            Self::Claim(claim) => Record::Claim(claim),
            Self::Refusal(refusal) => Record::Refusal(refusal),
            Self::Credential(used) => Record::Credential(used),
            Self::Gap { lost } => Record::Gap { lost },
            Self::Note { message } => Record::Note { message },
            Self::End(end) => Record::End(end),
            Self::Decision(decision) => Record::Decision(Decision {
                action: decision.action,
                target: decision.target,
                facts: decision.facts,
                tier: decision.tier,
                rule: decision.rule,
                reason: decision.reason,
                outcome: decision.outcome,
                by: decision.by,
                image: decision.image,
                message: decision.message,
                judge: decision.judge,
                lineage: convert(decision.lineage)?,
            }),
        })
    }
}
