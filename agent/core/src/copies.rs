//! Settings files of which a sandbox gets a copy: one that holds a token, or one that programs outside replace.

use std::{
    ffi::OsString,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::untrusted;

const SIZE_LIMIT: u64 = 64 * 1024 * 1024;
/// A setting whose name has one of these, in any case, may be a credential.
const CREDENTIAL_WORDS: [&str; 10] =
    ["_auth", "oauth", "bearer", "authident", "token", "password", "passphrase", "authorization", "secret", "api_key"];
/// Maven's other places for one.
const CREDENTIAL_ELEMENTS: [&str; 2] = ["privatekey", "httpheaders"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingsFile {
    /// With its symlinks resolved.
    pub path: PathBuf,
    /// As the tool knows it.
    pub named: PathBuf,
    pub hides_tokens: bool,
    /// For a file that is all credentials: what the sandbox gets in its place.
    pub stand_in: Option<String>,
    /// It held one when the run began, so the sandbox must not reach the file itself.
    pub is_withheld: bool,
    /// Where no gate can hand a copy over, this leads the tool to one.
    pub pointer: Option<Pointer>,
    /// Lines that the copy has besides: those with a credential's placeholder.
    pub appendix: String,
}

/// A variable that tells a tool where its settings are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pointer {
    pub variable: OsString,
    /// `{file}` stands for the copy, `{directory}` for its directory and `{parent}` for the one above. `{value}` is what
    /// the variable held.
    pub template: String,
    /// Where the copy must lie. With none, it lies among the run's own files.
    pub place: Option<PathBuf>,
    /// Git stops reading this file of its own accord once the variable is set, so the copy includes it.
    pub git_include: Option<PathBuf>,
}

impl SettingsFile {
    /// One that is copied as it is.
    pub fn whole(path: PathBuf) -> Self {
        let (stand_in, pointer, appendix) = Default::default();
        Self { named: path.clone(), path, hides_tokens: false, stand_in, is_withheld: false, pointer, appendix }
    }

    /// What the sandbox may see of the file as it is now.
    pub fn content(&self) -> io::Result<Vec<u8>> {
        let bytes = untrusted::read(&self.named, SIZE_LIMIT)?;
        Ok(if self.hides_tokens { [self.without_tokens(&bytes), self.appendix.clone().into()].concat() } else { bytes })
    }

    fn without_tokens(&self, bytes: &[u8]) -> Vec<u8> {
        self.stand_in.clone().map_or_else(|| without_tokens(&self.named, bytes), String::into_bytes)
    }

    /// Whether there is something to hide, as the file is now.
    pub fn holds_token(&self) -> bool {
        self.hides_tokens
            && untrusted::read(&self.named, SIZE_LIMIT).is_ok_and(|bytes| self.without_tokens(&bytes) != bytes)
    }
}

fn without_tokens(path: &Path, bytes: &[u8]) -> Vec<u8> {
    let kept = match path.extension().map(OsStrExt::as_bytes) {
        Some(b"xml") => without_elements(bytes),
        Some(b"json") => without_keys(bytes),
        _ => without_lines(bytes),
    };
    without_logins(&kept)
}

fn is_credential(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name).to_lowercase();
    CREDENTIAL_WORDS.iter().any(|word| name.contains(word))
}

/// What cannot be parsed may hold anything.
fn without_keys(bytes: &[u8]) -> Vec<u8> {
    fn prune(value: &mut Value) {
        match value {
            Value::Object(members) => {
                members.retain(|name, _| !is_credential(name.as_bytes()));
                members.values_mut().for_each(prune);
            }
            Value::Array(items) => items.iter_mut().for_each(prune),
            _ => {}
        }
    }
    let Ok(whole) = serde_json::from_slice::<Value>(bytes) else { return b"{}".into() };
    let mut pruned = whole.clone();
    prune(&mut pruned);
    if pruned == whole { bytes.into() } else { pruned.to_string().into() }
}

/// For ini, TOML, YAML and properties. A value may go on in the lines that are indented further, a section may be all
/// tokens, and comments hold old ones.
fn without_lines(bytes: &[u8]) -> Vec<u8> {
    let (mut kept, mut dropped_indent, mut is_in_dropped_section) = (Vec::new(), None, false);
    for line in bytes.split_inclusive(|&byte| byte == b'\n') {
        let indent = line.len() - line.trim_ascii_start().len();
        dropped_indent = dropped_indent.filter(|dropped| indent > *dropped).or(is_credential(line).then_some(indent));
        if line.trim_ascii_start().starts_with(b"[") {
            is_in_dropped_section = is_credential(line);
        }
        if dropped_indent.is_none() && !is_in_dropped_section {
            kept.extend(line);
        }
    }
    kept
}

/// Empties each element that is named as a credential is, also in a comment. One that is not closed takes the rest.
fn without_elements(bytes: &[u8]) -> Vec<u8> {
    let (mut kept, mut inside): (Vec<u8>, Option<Vec<u8>>) = Default::default();
    for (index, piece) in bytes.split(|&byte| byte == b'<').enumerate() {
        let end = piece.iter().position(|&byte| byte == b'>').map_or(piece.len(), |at| at + 1);
        let name = piece.split(|byte| b"> \t\r\n".contains(byte)).next().unwrap_or_default().to_ascii_lowercase();
        if inside.as_ref().is_some_and(|open| name.strip_prefix(b"/") != Some(open)) {
            continue;
        }
        let opens = name.first().is_some_and(u8::is_ascii_alphabetic) && !piece[..end].ends_with(b"/>");
        let is_secret = is_credential(&name) || CREDENTIAL_ELEMENTS.iter().any(|element| element.as_bytes() == name);
        inside = (index > 0 && opens && is_secret).then_some(name);
        kept.extend((index > 0).then_some(b'<'));
        kept.extend(if inside.is_some() { &piece[..end] } else { piece });
    }
    kept
}

/// Makes `https://user:password@host` into `https://host`.
fn without_logins(bytes: &[u8]) -> Vec<u8> {
    let (mut kept, mut rest) = (Vec::new(), bytes);
    while let Some(at) = rest.windows(3).position(|window| window == b"://") {
        let (head, tail) = rest.split_at(at + 3);
        let authority = tail.split(|byte| b"/\"<".contains(byte) || byte.is_ascii_whitespace()).next().unwrap_or(tail);
        // Over HTTP, a name with no password is a token. Elsewhere it is an account, as in `ssh://git@host`.
        let is_http = head.ends_with(b"http://") || head.ends_with(b"https://");
        let login = authority.iter().rposition(|&byte| byte == b'@');
        kept.extend(head);
        rest = &tail[login.filter(|&end| is_http || authority[..end].contains(&b':')).map_or(0, |end| end + 1)..];
    }
    [kept.as_slice(), rest].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(name: &str, text: &str) -> String {
        String::from_utf8(without_tokens(name.as_ref(), text.as_bytes())).unwrap()
    }

    #[test]
    fn a_token_takes_only_its_own_setting_with_it() {
        for (name, text, expected) in [
            (".npmrc", "registry=https://m/\r\n//m/:_authToken=x\r\n;//m/:_password=x\r\n", "registry=https://m/\r\n"),
            ("pip.conf", "[global]\nindex-url = https://me:x@y@m/simple\n", "[global]\nindex-url = https://m/simple\n"),
            (".yarnrc.yml", "a:\n  npmAuthToken: >-\n    x\n  b: 1\nc: 2", "a:\n  b: 1\nc: 2"),
            ("config.toml", "index = \"ssh://git@m/i\"\ntoken = \"x\"\n", "index = \"ssh://git@m/i\"\n"),
            ("a.toml", "[pypi-token]\npypi = 'x'\n[b]\nc = 1\n", "[b]\nc = 1\n"),
            ("c.json", r#"{"a": [{"github-oauth": {"h": "x"}, "b": 1}]}"#, r#"{"a":[{"b":1}]}"#),
            ("s.xml", "<s><id>a</id><Password>x</Password></s>", "<s><id>a</id><Password></Password></s>"),
            ("s.xml", "<password>\n<![CDATA[<x>]]>\n</password >\n<b/>", "<password></password >\n<b/>"),
            ("s.xml", "<httpHeaders><p><value>x</value></p></httpHeaders>", "<httpHeaders></httpHeaders>"),
            ("s.xml", "<a><password/>b<!-- <password>x", "<a><password/>b<!-- <password>"),
        ] {
            assert_eq!(shown(name, text), expected);
        }
    }

    #[test]
    fn a_file_without_one_keeps_its_bytes() {
        for (name, text) in [(".npmrc", "\u{feff}a=b\r\n\n  c=http://d"), ("s.xml", "x<a b='c'>\n<!-- d --></a>")] {
            assert_eq!(shown(name, text), text);
        }
    }
}
