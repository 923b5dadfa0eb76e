//! The ssh agent's protocol. OpenSSH describes it in `PROTOCOL.agent`, and signatures of files in `PROTOCOL.sshsig`.

use std::{
    env,
    ffi::OsStr,
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use sha2::{Digest, Sha256};

use super::{Agent, Visit};
use crate::{
    action::{Facts, Target},
    opened::helper,
    sync::lock,
    text::Escaped,
};

pub const VARIABLE: &str = "SSH_AUTH_SOCK";
const NO_AGENT: &str = "no ssh agent answers; start one outside with `eval $(ssh-agent); ssh-add`, then run again";

const FAILURE: u8 = 5;
const SUCCESS: u8 = 6;
const LIST: u8 = 11;
const SIGN: u8 = 13;
const EXTENSION: u8 = 27;
const USERAUTH_REQUEST: u8 = 50;
const BIND: &[u8] = b"session-bind@openssh.com";
/// As OpenSSH's own agent has it.
const MESSAGE_LIMIT: u32 = 256 * 1024;
/// A signature in another namespace may be a login to a web service.
const DOCUMENTS: [&[u8]; 2] = [b"git", b"file"];

pub struct Ssh {
    socket: PathBuf,
    known_hosts: [PathBuf; 3],
}

/// A server has signed this session's id, and the user's agent has checked that.
struct Binding {
    host_key: Vec<u8>,
    session: Vec<u8>,
}

#[derive(Debug, PartialEq)]
enum Purpose<'a> {
    Document { namespace: &'a [u8] },
    Login { session: &'a [u8], user: &'a [u8] },
    Unknown,
}

impl Ssh {
    pub fn new(home: &Path) -> Self {
        let known_hosts = [".ssh/known_hosts", ".ssh/known_hosts2", "/etc/ssh/ssh_known_hosts"].map(|it| home.join(it));
        Self { socket: env::var_os(VARIABLE).unwrap_or_default().into(), known_hosts }
    }

    fn may_sign(&self, visit: &Visit, mut fields: &[u8], binding: Option<&Binding>) -> bool {
        let Some((key, data)) = take(&mut fields).zip(take(&mut fields)) else { return false };
        let agent = Target::Path(self.socket.clone());
        let (target, facts, what) = match purpose(data) {
            Purpose::Document { namespace } => {
                let facts = if DOCUMENTS.contains(&namespace) { Facts::empty() } else { Facts::UNREAD };
                (agent, facts, format!("a signature for `{:.80}`", Escaped(namespace).to_string()))
            }
            Purpose::Login { session, user } => {
                let host_key = binding.filter(|it| it.session == session).map(|it| it.host_key.as_slice());
                let login = format!("a login as {:.80}", Escaped(user).to_string());
                match (host_key, host_key.and_then(|key| self.owner(visit, key))) {
                    (_, Some(server)) => (server, Facts::LOGIN, login),
                    (Some(key), None) => {
                        (agent, Facts::LOGIN | Facts::UNREAD, format!("{login} to the host key {}", fingerprint(key)))
                    }
                    (None, _) => (agent, Facts::LOGIN | Facts::UNREAD, format!("{login} to a host that is not proved")),
                }
            }
            Purpose::Unknown => (agent, Facts::UNREAD, "a signature of unknown data".into()),
        };
        visit.may_sign(target, facts, format!("{what}, with the key {}", fingerprint(key)))
    }

    /// Names in `known_hosts` may be hashed, so each server that ssh has reached is looked up.
    fn owner(&self, visit: &Visit, host_key: &[u8]) -> Option<Target> {
        let (servers, digits) = (lock(&visit.memory).servers.clone(), BASE64_STANDARD.encode(host_key));
        let has_key = |name: &str, file: &Path| {
            let words: [&OsStr; 5] =
                ["ssh-keygen".as_ref(), "-F".as_ref(), name.as_ref(), "-f".as_ref(), file.as_ref()];
            let lines = helper::output(&visit.shared.policy, &words).unwrap_or_default();
            // A marker such as `@revoked` moves the key to the fourth field.
            String::from_utf8_lossy(&lines).lines().any(|line| line.split_whitespace().nth(2) == Some(&digits))
        };
        servers.into_iter().find(|server| {
            server.host_and_port().is_some_and(|(host, port)| {
                let name = if port == 22 { host } else { format!("[{host}]:{port}") };
                self.known_hosts.iter().any(|file| file.exists() && has_key(&name, file))
            })
        })
    }
}

impl Agent for Ssh {
    fn serve(&self, visit: &Visit) -> Result<()> {
        let (agent, mut binding) = (UnixStream::connect(&self.socket).context(NO_AGENT)?, None);
        let relay = |message: &[u8]| send(&agent, message).and_then(|()| receive(&agent)).context(NO_AGENT);
        while let Ok(message) = receive(&visit.client) {
            let reply = match message.split_first() {
                Some((&LIST, _)) => relay(&message)?,
                Some((&SIGN, fields)) if self.may_sign(visit, fields, binding.as_ref()) => relay(&message)?,
                Some((&EXTENSION, mut fields)) if take(&mut { fields }) == Some(BIND) => {
                    let (reply, _name) = (relay(&message)?, take(&mut fields));
                    let claimed = take(&mut fields).zip(take(&mut fields)).filter(|_| reply == [SUCCESS]);
                    binding = claimed.map(|(key, session)| Binding { host_key: key.into(), session: session.into() });
                    reply
                }
                Some((&(SIGN | EXTENSION), _)) => vec![FAILURE],
                _ => {
                    visit.shared.note("refused to change the ssh agent: it only lists keys and signs".into());
                    vec![FAILURE]
                }
            };
            if send(&visit.client, &reply).is_err() {
                break;
            }
        }
        Ok(())
    }
}

fn purpose(mut data: &[u8]) -> Purpose<'_> {
    if let Some(mut rest) = data.strip_prefix(b"SSHSIG") {
        return take(&mut rest).map_or(Purpose::Unknown, |namespace| Purpose::Document { namespace });
    }
    let session = take(&mut data);
    let user = data.strip_prefix(&[USERAUTH_REQUEST]).and_then(|mut rest| take(&mut rest));
    session.zip(user).map_or(Purpose::Unknown, |(session, user)| Purpose::Login { session, user })
}

/// A string, which follows its length.
fn take<'a>(fields: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = fields.split_first_chunk()?;
    let (string, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    *fields = rest;
    Some(string)
}

fn fingerprint(key: &[u8]) -> String {
    format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(key)))
}

fn receive(mut peer: &UnixStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    peer.read_exact(&mut length)?;
    let length = Some(u32::from_be_bytes(length)).filter(|length| *length <= MESSAGE_LIMIT);
    let mut message = vec![0; length.ok_or(io::ErrorKind::InvalidData)? as usize];
    peer.read_exact(&mut message).map(|()| message)
}

fn send(mut peer: &UnixStream, message: &[u8]) -> io::Result<()> {
    peer.write_all(&[&(message.len() as u32).to_be_bytes(), message].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_that_is_cut_short_has_no_purpose() {
        let login = b"\0\0\0\x02id\x32\0\0\0\x03ada";
        assert_eq!(purpose(login), Purpose::Login { session: b"id", user: b"ada" });
        assert_eq!(purpose(b"SSHSIG\0\0\0\x03git"), Purpose::Document { namespace: b"git" });
        assert!((0..login.len()).all(|length| purpose(&login[..length]) == Purpose::Unknown));
        assert_eq!(purpose(b"SSHSIG\xff\xff\xff\xffgit"), Purpose::Unknown);
    }
}
