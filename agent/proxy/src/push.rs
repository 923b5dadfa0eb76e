//! The commands at the start of a push, as `gitprotocol-pack(5)` gives them. The pack after them is not looked at.

use std::{ffi::OsString, os::unix::ffi::OsStringExt};

use syshold_core::{
    action::{Action, Facts, Http, Kind},
    text::Escaped,
};

/// Room for about ten thousand refs.
pub const COMMANDS_LIMIT: usize = 1 << 20;
const FLUSH: &[u8] = b"0000";
/// The most that a packet carries, less its length and a band's number.
const PACKET_ROOM: usize = 65515;
const REFS_SHOWN: usize = 10;
const REASON_LIMIT: usize = 1000;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Push {
    pub updates: Vec<Update>,
    /// As in `git push -o`. Some forges open or merge a request for one.
    pub options: Vec<Vec<u8>>,
    capabilities: Vec<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Update {
    /// In lower-case hexadecimal. None for a ref that is new, or that is deleted.
    pub old: Option<String>,
    pub new: Option<String>,
    pub name: Vec<u8>,
}

/// What objects that hash to their names show of an update.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub is_fast_forward: bool,
    /// The newest commits, each with its subject. Safe to print.
    pub commits: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    /// More of the body is needed.
    Short,
    Malformed(&'static str),
}

impl Push {
    pub fn parse(mut body: &[u8]) -> Result<Self, Fault> {
        let mut push = Self::default();
        while let Some(packet) = packet(&mut body)? {
            let mut parts = chomp(packet).split(|byte| *byte == 0);
            let line = parts.next().unwrap_or_default();
            push.capabilities.extend(parts.flat_map(|list| list.split(u8::is_ascii_whitespace)).map(<[u8]>::to_vec));
            if line == b"push-cert" {
                push.updates.extend(certified(&mut body)?);
            } else if !line.strip_prefix(b"shallow ").is_some_and(is_id) {
                push.updates.push(Update::parse(line)?);
            }
        }
        if push.capabilities.iter().any(|capability| capability.starts_with(b"push-options")) {
            while let Some(option) = packet(&mut body)? {
                push.options.push(chomp(option).to_vec());
            }
        }
        Ok(push)
    }

    /// A push for each ref. Options make it a request besides.
    pub(crate) fn actions(&self, request: &Http, histories: &[History]) -> Vec<Action> {
        let pushes = self.updates.iter().zip(histories).map(|(update, history)| {
            let http = Http { reference: Some(OsString::from_vec(update.name.clone())), ..request.clone() };
            Action { kind: Kind::Push, target: http.into(), facts: update.facts(history) }
        });
        let options = Action { kind: Kind::Request, target: request.clone().into(), facts: Facts::empty() };
        pushes.chain((!self.options.is_empty()).then_some(options)).collect()
    }

    /// Safe to print. What would lose commits comes first.
    pub(crate) fn details(&self, histories: &[History]) -> Vec<String> {
        let mut updates = Vec::from_iter(self.updates.iter().zip(histories));
        updates.sort_by_key(|(update, history)| update.facts(history).is_empty());
        let mut lines =
            Vec::from_iter(self.options.iter().take(REFS_SHOWN).map(|it| format!("option {}", Escaped(it))));
        for (update, history) in updates.iter().take(REFS_SHOWN) {
            let what = match (&update.old, &update.new) {
                (Some(old), Some(_)) if update.facts(history).is_empty() => format!("moves on from {old:.12}"),
                (Some(old), Some(_)) => format!("FORCED: not shown to keep {old:.12}"),
                (_, None) => "DELETED".to_owned(),
                (None, Some(_)) => "new".to_owned(),
            };
            lines.push(format!("{}: {what}", Escaped(&update.name)));
            lines.extend(history.commits.iter().map(|commit| format!("  {commit}")));
        }
        lines.extend(
            updates.get(REFS_SHOWN..).filter(|rest| !rest.is_empty()).map(|it| format!("and {} more", it.len())),
        );
        lines
    }

    /// A server's report that it rejects every ref, if the client reads reports. Git shows no body of a 403.
    pub(crate) fn rejection(&self, reason: &str) -> Option<Vec<u8>> {
        let has = |wanted: &str| self.capabilities.iter().any(|capability| capability == wanted.as_bytes());
        let reason = format!(" syshold: {}\n", &reason[..reason.floor_char_boundary(REASON_LIMIT)]);
        let refs = self.updates.iter().map(|update| framed(&[b"ng ", &update.name, reason.as_bytes()]));
        let report = [framed(&[b"unpack ok\n"]), refs.flatten().collect(), FLUSH.to_vec()].concat();
        let banded = || report.chunks(PACKET_ROOM).flat_map(|part| framed(&[b"\x01", part])).chain(FLUSH.to_vec());
        let report = if has("side-band-64k") { banded().collect() } else { report.clone() };
        (has("report-status") || has("report-status-v2")).then_some(report)
    }
}

impl Update {
    fn parse(line: &[u8]) -> Result<Self, Fault> {
        let [old, new, name] = Vec::from_iter(line.splitn(3, |byte| *byte == b' '))[..] else {
            return Err(Fault::Malformed("a line is no command"));
        };
        if !is_id(old) || !is_id(new) || old.len() != new.len() {
            return Err(Fault::Malformed("a command has no object ids"));
        }
        let is_plain = |part: &[u8]| !part.is_empty() && !part.starts_with(b".");
        let is_sound = name.starts_with(b"refs/")
            && name.len() < REASON_LIMIT
            && name.split(|byte| *byte == b'/').all(is_plain)
            && !name.iter().any(|byte| byte.is_ascii_control() || b" \\".contains(byte));
        let id =
            |id: &[u8]| id.iter().any(|digit| *digit != b'0').then(|| Escaped(id).to_string().to_ascii_lowercase());
        let update = Self { old: id(old), new: id(new), name: name.to_vec() };
        is_sound.then_some(update).ok_or(Fault::Malformed("a ref has a name that git does not allow"))
    }

    /// Git itself moves no tag without force.
    fn facts(&self, history: &History) -> Facts {
        match (&self.old, &self.new) {
            (_, None) => Facts::DELETES_REF,
            (Some(_), _) if !history.is_fast_forward || self.name.starts_with(b"refs/tags/") => Facts::FORCED,
            _ => Facts::empty(),
        }
    }
}

/// The commands in the certificate of a signed push. Any line that could be one counts, wherever it stands.
fn certified(body: &mut &[u8]) -> Result<Vec<Update>, Fault> {
    let mut text = Vec::new();
    loop {
        match packet(body)? {
            Some(b"push-cert-end\n") => break,
            Some(part) if !part.contains(&0) => text.extend(part),
            _ => return Err(Fault::Malformed("its certificate does not end")),
        }
    }
    let could_be_command =
        |line: &&[u8]| line.split(|byte| *byte == b' ').next().is_some_and(is_id) && line.contains(&b' ');
    text.split(|byte| *byte == b'\n').filter(could_be_command).map(Update::parse).collect()
}

/// None is a flush.
fn packet<'a>(body: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Fault> {
    let digits = body.split_off(..FLUSH.len()).ok_or(Fault::Short)?;
    let length =
        digits.iter().try_fold(0, |length, digit| Some(length * 16 + char::from(*digit).to_digit(16)? as usize));
    match length {
        Some(0) => Ok(None),
        Some(length @ 5..) => body.split_off(..length - FLUSH.len()).map(Some).ok_or(Fault::Short),
        _ => Err(Fault::Malformed("a packet has no sound length")),
    }
}

fn framed(parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    [format!("{:04x}", content.len() + FLUSH.len()).into_bytes(), content].concat()
}

fn chomp(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").unwrap_or(line)
}

/// Of SHA-1 or SHA-256.
fn is_id(text: &[u8]) -> bool {
    matches!(text.len(), 40 | 64) && text.iter().all(u8::is_ascii_hexdigit)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An empty line is a flush. `A`, `B` and `0` in front stand for ids.
    fn body(lines: &[&str]) -> Vec<u8> {
        let spelt = |word: &str| if word.len() == 1 { word.repeat(40) } else { word.to_owned() };
        let line = |line: &&str| match Vec::from_iter(line.split(' ').map(spelt)).join(" ") {
            line if line.is_empty() => FLUSH.to_vec(),
            line => framed(&[line.as_bytes()]),
        };
        lines.iter().flat_map(line).collect()
    }

    fn facts(lines: &[&str], is_fast_forward: bool) -> Vec<Facts> {
        let history = History { is_fast_forward, ..History::default() };
        Push::parse(&body(lines)).unwrap().updates.iter().map(|update| update.facts(&history)).collect()
    }

    #[test]
    fn each_ref_has_its_facts() {
        let lines = [
            "shallow A",
            "0 B refs/heads/a\0 report-status",
            "A B refs/heads/b\n",
            "A B refs/tags/c",
            "A 0 refs/d",
            "",
        ];
        assert_eq!(facts(&lines, true), [Facts::empty(), Facts::empty(), Facts::FORCED, Facts::DELETES_REF]);
        assert_eq!(facts(&lines, false)[..2], [Facts::empty(), Facts::FORCED]);
    }

    #[test]
    fn a_signed_push_has_its_commands_in_the_certificate_however_that_is_cut_up() {
        let lines =
            ["push-cert\0atomic", "certificate version 0.1\n\n", "A 0 refs/he", "ads/main\n", "push-cert-end\n", ""];
        assert_eq!(Push::parse(&body(&lines)).unwrap().updates[0].name, b"refs/heads/main");
    }

    #[test]
    fn no_start_of_a_push_passes_for_the_whole() {
        let whole = body(&["0 B refs/heads/a\0push-options", "A B refs/heads/main", "", "merge_request.create", ""]);
        assert!((0..whole.len()).all(|end| Push::parse(&whole[..end]) == Err(Fault::Short)));
        assert_eq!(Push::parse(&[&whole[..], b"PACK"].concat()).unwrap().options, [b"merge_request.create"]);
    }

    #[test]
    fn what_a_server_could_read_otherwise_is_malformed() {
        for line in [
            "A B refs/heads/agent/../main",
            "A B refs/heads//main",
            "A B main",
            "A B refs/a\nb",
            "A refs/a",
            "push-cert",
        ] {
            assert!(matches!(Push::parse(&body(&[line, ""])), Err(Fault::Malformed(_))), "{line}");
        }
        assert!(
            ["0001", "0004", "+005a"].iter().all(|it| matches!(Push::parse(it.as_bytes()), Err(Fault::Malformed(_))))
        );
    }
}
