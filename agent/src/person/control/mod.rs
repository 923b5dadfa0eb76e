//! The socket on which a supervisor lists its holds and takes answers. A connection carries one line of JSON each way,
//! except that of a [`pause`].

mod client;
mod pause;
mod server;

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub(crate) use client::answer_and_hear;
pub use client::{Sandbox, Survey, answer, answer_for, survey};
pub(crate) use pause::{Pausable, Resume, pause};
pub(super) use server::Server;

use super::{Answer, Hold, HoldId, Status};

const VERSION: u32 = 1;
const LONGEST_REQUEST: u64 = 64 << 10;
const LONGEST_RESPONSE: u64 = 64 << 20;
/// How long either side waits for the other.
const PATIENCE: Duration = Duration::from_secs(10);
const SUFFIX: &str = ".sock";

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    body: T,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Request {
    Show,
    Answer {
        id: HoldId,
        answer: Answer,
        /// Whom the client says that it answers for.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
    },
    Pause,
    Resume,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Response {
    Shown {
        status: Status,
        holds: Vec<Hold>,
    },
    Answered {
        was_waiting: bool,
        /// The rule that the answer made. Safe to print.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rule: Option<String>,
    },
    Done,
    Refused(String),
}

/// A path to `name` in `directory` that fits in a socket address, however long the home's path is.
fn short_path(directory: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", directory.as_raw_fd()).into()
}

fn send(mut stream: &UnixStream, body: impl Serialize) -> Result<()> {
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream.write_all((serde_json::to_string(&Envelope { version: VERSION, body })? + "\n").as_bytes())?)
}

fn receive<T: DeserializeOwned>(stream: &UnixStream, longest: u64) -> Result<T> {
    stream.set_read_timeout(Some(PATIENCE))?;
    read(stream, longest)
}

fn read<T: DeserializeOwned>(stream: &UnixStream, longest: u64) -> Result<T> {
    let mut line: Vec<u8> = Vec::new();
    BufReader::new(stream.take(longest)).read_until(b'\n', &mut line)?;
    ensure!(line.ends_with(b"\n"), "the message is cut short, or longer than {longest} bytes");
    let Envelope { version, body } = serde_json::from_slice::<Envelope<serde_json::Value>>(&line)?;
    ensure!(version == VERSION, "the message has version {version}, and this syshold speaks version {VERSION}");
    Ok(serde_json::from_value(body)?)
}

#[cfg(test)]
mod tests;
