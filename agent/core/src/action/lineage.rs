//! Who acts: the chain of programs from the sandbox's first one, and the script bytes that they loaded.

use std::{ffi::OsString, fmt, path::PathBuf, str::FromStr, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest as _, Sha256};

use crate::text;

/// From the sandbox's first program to the actor. For an `exec`, the last entry is the new program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Lineage(pub Vec<Arc<Program>>);

impl Lineage {
    pub fn actor(&self) -> Option<&Program> {
        self.0.last().map(Arc::as_ref)
    }

    pub fn programs(&self) -> impl DoubleEndedIterator<Item = &Program> {
        self.0.iter().map(Arc::as_ref)
    }

    pub fn is_opaque(&self) -> bool {
        self.programs().any(|program| program.opaque)
    }
}

/// One successful exec. A process that replaces itself has one for each program; a fork shares its parent's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    pub pid: u32,
    /// The file that was executed, with symlinks resolved. For a `#!` script, the script.
    #[serde(with = "text::field")]
    pub exe: PathBuf,
    /// What a rule's `program` and `via` match: the name it was run by, the name of `exe`, a `#!` line's interpreter.
    #[serde(default, with = "text::list")]
    pub names: Vec<OsString>,
    #[serde(with = "text::list")]
    pub argv: Vec<OsString>,
    /// `argv` is cut short, so no rule may allow on the strength of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub argv_cut: bool,
    pub scripts: Vec<Script>,
    /// It runs code that `scripts` does not show: from a pipe or `eval`, or loaded while events were lost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub opaque: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Script {
    #[serde(with = "text::field")]
    pub path: PathBuf,
    pub sha256: Digest,
}

/// A SHA-256, written in hexadecimal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Each line of the log has a digest or two, and `hex::encode` builds its text a character at a time.
        let mut digits: [u8; 64] = [0; 64];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        formatter.pad(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for Digest {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
