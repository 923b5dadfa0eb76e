//! A question for a person, and what they can say to it.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    str::FromStr,
    time::SystemTime,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{
    action::{Facts, Kind, Lineage, Target, Tier, target_fields},
    state::SandboxId,
};

/// Short enough to type. It is random, so that an id from an old screen does not answer a new hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HoldId(u32);

impl HoldId {
    const DIGITS: usize = 8;

    pub fn random() -> Self {
        Self(RandomState::new().hash_one(()) as u32)
    }
}

impl fmt::Display for HoldId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&hex::encode(self.0.to_be_bytes()))
    }
}

impl FromStr for HoldId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes: Result<[u8; 4], hex::FromHexError> = hex::FromHex::from_hex(text);
        let mend = |_| format!("a hold's id is {} hexadecimal digits; `syshold holds` lists them", Self::DIGITS);
        bytes.map(u32::from_be_bytes).map(Self).map_err(mend)
    }
}

impl Serialize for HoldId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for HoldId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// A call that waits for a person. As JSON it is a line of `syshold holds --json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub id: HoldId,
    pub sandbox: SandboxId,
    pub action: Kind,
    #[serde(flatten, with = "target_fields")]
    pub target: Target,
    pub tier: Tier,
    pub rule: String,
    pub reason: String,
    pub lineage: Lineage,
    pub facts: Facts,
    #[serde(with = "rfc3339")]
    pub since: SystemTime,
    /// Lines that are already escaped: what would be lost, the script's lines, a diff.
    pub details: Vec<String>,
}

/// How far a yes reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// This call only
    Once,
    /// The same action until the sandbox ends
    Sandbox,
    /// The same action in this workspace, in later runs too
    Always,
    /// Also add a rule for it to your policy
    Rule,
}

impl Hold {
    /// How the lines of `details` begin that say what these answers are bound to.
    pub(crate) const REMEMBERED: &str = "[s] [a] ";
    pub(crate) const RULE: &str = "[r] ";

    /// The lines that the prompt shows below the action and its target. They are safe to print.
    pub fn describe(&self) -> Vec<String> {
        super::prompt::describe(self).into_iter().map(|(_, row)| row).collect()
    }

    /// Whether such an answer would be kept.
    pub fn offers(&self, scope: Scope) -> bool {
        let has_line = |start: &str| self.details.iter().any(|line| line.starts_with(start));
        match scope {
            Scope::Once => true,
            Scope::Sandbox | Scope::Always => has_line(Self::REMEMBERED),
            Scope::Rule => has_line(Self::RULE),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    Approve(Scope),
    /// Yes to this hold, and to so many more.
    Next(u32),
    Deny {
        /// For the agent to read.
        message: Option<String>,
    },
    /// No, and kill the sandbox.
    Stop,
}

impl Answer {
    pub const NO: Self = Self::Deny { message: None };
}

/// What happened to the hold, in the past tense.
impl fmt::Display for Answer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Approve(Scope::Once) => write!(formatter, "allowed once"),
            Self::Approve(Scope::Sandbox) => write!(formatter, "allowed for this sandbox"),
            Self::Approve(Scope::Always) => write!(formatter, "allowed here for 30 days"),
            Self::Approve(Scope::Rule) => write!(formatter, "allowed, and made a rule"),
            Self::Next(count) => write!(formatter, "allowed, with the next {count}"),
            Self::Deny { .. } => write!(formatter, "denied"),
            Self::Stop => write!(formatter, "denied, and the sandbox stopped"),
        }
    }
}

mod rfc3339 {
    use super::*;

    pub fn serialize<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_millis(*time))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
        humantime::parse_rfc3339(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

#[cfg(test)]
impl Hold {
    /// The committed fixture, under a new id.
    pub fn example() -> Self {
        Self { id: HoldId::random(), ..serde_json::from_str(include_str!("fixtures/hold.json")).unwrap() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_json_form_of_a_hold_stays_as_published() {
        let published: serde_json::Value = serde_json::from_str(include_str!("fixtures/hold.json")).unwrap();
        let hold: Hold = serde_json::from_value(published.clone()).unwrap();
        assert_eq!(serde_json::to_value(hold).unwrap(), published);
    }
}
