//! The protocol of gpg's agent, Assuan: one command on a line, then lines up to an `OK` or an `ERR`.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader, Read, Write},
    os::unix::{ffi::OsStrExt, net::UnixStream},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{Agent, Visit};
use crate::{
    action::{Facts, Target},
    opened::helper,
    policy::Policy,
    text::Escaped,
};

pub const VARIABLE: &str = "GNUPGHOME";
const NO_AGENT: &str = "gpg's agent does not answer; start it outside with `gpgconf --launch gpg-agent`";
/// For a home that cannot be written.
const SETTINGS: &str = "no-autostart\nlock-never\nno-auto-check-trustdb\nno-random-seed-file\n";

/// Assuan's own limit, with a line's end.
const LINE_LIMIT: u64 = 1002;
const FORBIDDEN: &[u8] = b"ERR 67109115 Forbidden <syshold>\n";
/// How the commands begin that change nothing and give nothing secret.
const HARMLESS: [&str; 10] = [
    "RESET",
    "NOP",
    "BYE",
    "GETINFO ",
    "HAVEKEY ",
    "KEYINFO ",
    "SETHASH ",
    "SCD SERIALNO",
    "SCD GETATTR ",
    "SCD KEYINFO ",
];
/// These would steer the window that asks for a passphrase, outside the sandbox. They succeed and do nothing.
const IGNORED: [&str; 2] = ["OPTION ", "SETKEYDESC "];

pub struct Gpg {
    socket: PathBuf,
    /// The keygrips of the keys that are for signing, and not for logging in.
    signing_keys: HashSet<String>,
}

impl Gpg {
    /// This also starts the agent, as any use of gpg would.
    pub fn new(policy: &Policy) -> Result<Self> {
        let listing = helper::output(policy, &["gpg", "--batch", "-K", "--with-colons", "--with-keygrip"])?;
        let socket = line(&helper::output(policy, &["gpgconf", "--list-dirs", "agent-socket"])?);
        Ok(Self { socket, signing_keys: signing_keys(&String::from_utf8_lossy(&listing)) })
    }

    fn may_sign(&self, visit: &Visit, key: &str) -> bool {
        let facts = if self.signing_keys.contains(key) { Facts::empty() } else { Facts::UNREAD };
        let detail = format!("a signature with the key whose keygrip is {:.40}", Escaped::new(key).to_string());
        visit.may_sign(Target::Path(self.socket.clone()), facts, detail)
    }
}

impl Agent for Gpg {
    fn serve(&self, visit: &Visit) -> Result<()> {
        let mut agent = BufReader::new(UnixStream::connect(&self.socket).context(NO_AGENT)?);
        let (mut client, mut key) = (BufReader::new(&*visit.client), String::new());
        let mut reply = read_reply(&mut agent)?;
        while let Some(line) = client.get_mut().write_all(&reply).ok().and_then(|()| read_line(&mut client)) {
            let command = str::from_utf8(&line).unwrap_or_default().trim_end();
            let is_among = |starts: &[&str]| starts.iter().any(|start| command.starts_with(start));
            let is_signing = command == "PKSIGN" || command.starts_with("PKSIGN ");
            let chosen = command.strip_prefix("SIGKEY ").filter(|grip| grip.bytes().all(|it| it.is_ascii_hexdigit()));
            reply = if is_among(&IGNORED) {
                b"OK\n".to_vec()
            } else if is_among(&HARMLESS) || chosen.is_some() || is_signing && self.may_sign(visit, &key) {
                agent.get_mut().write_all(&line).context(NO_AGENT)?;
                read_reply(&mut agent)?
            } else {
                if !is_signing && command != "AGENT_ID" {
                    let verb = Escaped::new(command.split(' ').next().unwrap_or_default()).to_string();
                    visit.shared.note(format!("refused `{verb:.40}` to gpg's agent: it only lists keys and signs"));
                }
                FORBIDDEN.to_vec()
            };
            if let Some(chosen) = chosen {
                // After a failure, nobody can say which key the agent has in hand.
                key = if reply.starts_with(b"OK") { chosen.to_owned() } else { String::new() };
            }
        }
        Ok(())
    }
}

/// Gives `home` the user's public keys. Returns the path at which gpg there will look for its agent.
pub fn copy_public_keys(policy: &Policy, home: &Path, sockets: &Path) -> Result<PathBuf> {
    let exported = |what: &str| helper::output(policy, &["gpg", "--batch", what]);
    let at_home = |program: &str, rest: &[&OsStr]| {
        helper::output(policy, &[&[program.as_ref(), "--homedir".as_ref(), home.as_os_str()], rest].concat())
    };
    let trust = home.join("trust");
    fs::write(home.join("gpg.conf"), SETTINGS)?;
    fs::write(home.join("pubring.gpg"), exported("--export")?)?;
    fs::write(&trust, exported("--export-ownertrust")?)?;
    at_home("gpg", &["--batch".as_ref(), "--import-ownertrust".as_ref(), trust.as_ref()])?;
    at_home("gpg", &["--batch".as_ref(), "--check-trustdb".as_ref()])?;
    let expected = line(&at_home("gpgconf", &["--list-dirs".as_ref(), "agent-socket".as_ref()])?);
    if expected.parent() != Some(home) {
        return Ok(expected);
    }
    let socket = sockets.join("gpg");
    fs::write(expected, [b"%Assuan%\nsocket=", socket.as_os_str().as_bytes(), b"\n"].concat())?;
    Ok(socket)
}

fn line(output: &[u8]) -> PathBuf {
    OsStr::from_bytes(output.trim_ascii_end()).into()
}

/// From `--with-colons`, where a key's record has its uses in field 12, and a `grp` record follows it.
fn signing_keys(listing: &str) -> HashSet<String> {
    let (mut keys, mut uses) = (HashSet::new(), "");
    for mut fields in listing.lines().map(|line| line.split(':')) {
        match fields.next() {
            Some("sec" | "ssb") => uses = fields.nth(10).unwrap_or_default(),
            Some("grp") if uses.contains('s') && !uses.contains('a') => keys.extend(fields.nth(8).map(str::to_owned)),
            _ => {}
        }
    }
    keys
}

fn read_line(peer: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    peer.take(LINE_LIMIT).read_until(b'\n', &mut line).ok()?;
    line.ends_with(b"\n").then_some(line)
}

/// The agent's questions are cancelled, so nothing reaches it from the sandbox but the commands that were read.
fn read_reply(agent: &mut BufReader<UnixStream>) -> Result<Vec<u8>> {
    let mut reply = Vec::new();
    loop {
        let line = read_line(agent).context(NO_AGENT)?;
        if line.starts_with(b"INQUIRE") {
            agent.get_mut().write_all(b"CAN\n").context(NO_AGENT)?;
            continue;
        }
        reply.extend(&line);
        if line.starts_with(b"OK") || line.starts_with(b"ERR") {
            return Ok(reply);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_can_log_in_is_no_signing_key() {
        let key = |kind, uses, grip| format!("{kind}:u:255:22:ID:1:::u:::{uses}:::+:\ngrp:::::::::{grip}:\n");
        let listing = [key("sec", "scESCA", "MAIN"), key("ssb", "e", "SECRET"), key("ssb", "sa", "LOGIN")].concat();
        assert_eq!(signing_keys(&listing), HashSet::from(["MAIN".to_owned()]));
    }
}
