//! `[ntfy]`: where holds are sent to be answered from a phone.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::Policy;

/// ntfy takes 64 characters, and the topic for answers has more after this.
const TOPIC_LIMIT: usize = 48;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Ntfy {
    /// With no slash at its end.
    pub server: String,
    pub topic: String,
    /// A message also has all that the prompt shows, which can include a file's content.
    pub details: bool,
    /// The file that names the topic.
    pub file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table under `[ntfy]`")]
struct Written {
    server: String,
    topic: String,
    #[serde(default)]
    details: bool,
}

impl TryFrom<Written> for Ntfy {
    type Error = anyhow::Error;

    fn try_from(Written { server, topic, details }: Written) -> Result<Self> {
        Ok(Self { details, ..Self::new(&server, &topic)? })
    }
}

impl Ntfy {
    pub const PUBLIC_SERVER: &str = "https://ntfy.sh";

    pub fn new(server: &str, topic: &str) -> Result<Self> {
        let server = super::value::url(server.trim_end_matches('/'))?;
        ensure!(
            server.bytes().all(|byte| byte.is_ascii_graphic() && !br#""\?#"#.contains(&byte)),
            "ntfy's server is a URL like {}",
            Self::PUBLIC_SERVER
        );
        let is_plain = topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        ensure!(
            is_plain && (1..=TOPIC_LIMIT).contains(&topic.len()),
            "a topic is 1 to {TOPIC_LIMIT} letters, digits, `-` and `_`; `syshold ntfy` makes one"
        );
        Ok(Self { server, topic: topic.into(), details: false, file: None })
    }

    /// What subscribes the phone's app to the topic.
    pub fn app_link(&self) -> String {
        let (scheme, place) = self.server.split_once("://").unwrap_or_default();
        format!("ntfy://{place}/{}{}", self.topic, if scheme == "http" { "?secure=false" } else { "" })
    }
}

impl Policy {
    pub fn ntfy(&self) -> Option<&Ntfy> {
        self.ntfy.as_ref()
    }
}
