//! Takes secrets out of text before it leaves the machine or enters the log.
//!
//! Only literal values go. `TOKEN=$(cat ~/.netrc)` stays, since that is just what a judge needs to see.

use std::{cmp::Reverse, collections::HashMap, ffi::OsString};

const REDACTED: &str = "[redacted]";

/// Endings of names, in lower case, whose values are secret.
const SECRET_NAMES: [&str; 14] = [
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "credentials",
    "apikey",
    "_key",
    "-key",
    "_pass",
    "_auth",
    "authorization",
    "cookie",
];
const TOKEN_PREFIXES: [&str; 14] = [
    "sk-",
    "sk_live_",
    "rk_live_",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xox",
    "AKIA",
    "ASIA",
    "AIza",
    "hf_",
    "eyJ",
];
const PREFIXED_LENGTH: usize = 20;
/// A word this long that mixes cases and digits is taken for a key.
const RANDOM_LENGTH: usize = 32;
/// A shorter value of a variable, such as `1` or `true`, would match everywhere.
const VARIABLE_LENGTH: usize = 8;

pub struct Redactor {
    /// Longest first, as one may contain another.
    known: Vec<String>,
}

impl Redactor {
    pub fn new<'a>(keys: impl Iterator<Item = &'a str>, variables: &HashMap<OsString, OsString>) -> Self {
        let secret = variables.iter().filter(|(name, _)| is_secret_name(&name.to_string_lossy()));
        let values = secret.filter_map(|(_, value)| value.to_str()).filter(|value| value.len() >= VARIABLE_LENGTH);
        let mut known: Vec<String> = values.map(str::to_owned).chain(keys.map(str::to_owned)).collect();
        known.sort_by_key(|value| Reverse(value.len()));
        Self { known }
    }

    pub fn redact(&self, text: &str) -> String {
        let text: String = self.known.iter().fold(text.to_owned(), |text, value| text.replace(value, REDACTED));
        let mut clean: String = String::with_capacity(text.len());
        let mut is_in_key: bool = false;
        for line in text.split_inclusive('\n') {
            // A key's body is base64 alone, so a false header cannot hide code.
            if is_in_key && line.trim().chars().all(|letter| letter.is_ascii_alphanumeric() || "+/=".contains(letter)) {
                clean.extend([REDACTED, "\n"]);
            } else {
                is_in_key = line.contains("-----BEGIN") && line.contains("PRIVATE KEY");
                redact_line(line, &mut clean);
            }
        }
        clean
    }
}

fn redact_line(line: &str, clean: &mut String) {
    let is_in_word = |letter: char| letter.is_ascii_alphanumeric() || "_-+".contains(letter);
    let mut rest: &str = line;
    while let Some(start) = rest.find(is_in_word) {
        clean.push_str(&rest[..start]);
        let (word, after): (&str, &str) = split_where(&rest[start..], |letter| !is_in_word(letter));
        clean.push_str(if is_token(word) { REDACTED } else { word });
        rest = after;
        if let Some((lead, length)) = login(after).or_else(|| value(word, after)) {
            clean.extend([&after[..lead], REDACTED]);
            rest = &after[lead + length..];
        }
    }
    clean.push_str(rest);
}

fn split_where(text: &str, ends: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(ends).unwrap_or(text.len()))
}

fn is_secret_name(name: &str) -> bool {
    let name: String = name.to_ascii_lowercase();
    SECRET_NAMES.iter().any(|ending| name.ends_with(ending))
}

fn is_token(word: &str) -> bool {
    let count = |class: fn(&u8) -> bool| word.bytes().filter(class).count();
    let is_prefixed: bool =
        word.len() >= PREFIXED_LENGTH && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix));
    let classes: [fn(&u8) -> bool; 3] = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase];
    is_prefixed || (word.len() >= RANDOM_LENGTH && classes.into_iter().all(|class| count(class) >= 3))
}

/// Where the password is in `://user:password@host`: the bytes before it, and its length.
fn login(after: &str) -> Option<(usize, usize)> {
    let (authority, _) =
        split_where(after.strip_prefix("://")?, |letter| letter.is_whitespace() || "/?#\\".contains(letter));
    let (user, password): (&str, &str) = authority.rsplit_once('@')?.0.split_once(':')?;
    is_literal(password).then_some(("://".len() + user.len() + 1, password.len()))
}

/// Where the value is that follows a secret's name: `NAME=value`, `"name": "value"`, `--name value`, `Bearer value`.
fn value(name: &str, after: &str) -> Option<(usize, usize)> {
    let is_scheme = |word: &str| ["Bearer", "Basic"].contains(&word);
    let rest: &str = if (name.starts_with("--") && is_secret_name(name) || is_scheme(name)) && after.starts_with(' ') {
        after.trim_start_matches(' ')
    } else if is_secret_name(name) {
        after.trim_start_matches(['"', '\'', ' ', '?']).strip_prefix([':', '='])?.trim_start_matches(['=', ' '])
    } else {
        return None;
    };
    let (rest, value): (&str, &str) = match rest.chars().next().filter(|first| "\"'".contains(*first)) {
        Some(quote) => (&rest[1..], split_where(&rest[1..], |letter| letter == quote || letter == '\n').0),
        None => (rest, split_where(rest, |letter| letter.is_whitespace() || "\"';,&|".contains(letter)).0),
    };
    // The scheme is a word of its own, and what follows it is found in turn.
    let has_scheme: bool = value.split(' ').next().is_some_and(is_scheme);
    (is_literal(value) && !has_scheme && !value.starts_with("--")).then_some((after.len() - rest.len(), value.len()))
}

/// Not an expansion, a call or a lookup.
fn is_literal(value: &str) -> bool {
    let is_code: bool = value.starts_with('$') || ["$(", "${", "`"].iter().any(|sign| value.contains(sign));
    let callee: &str = split_where(value, |letter| "([".contains(letter)).0;
    let is_call: bool =
        callee.len() < value.len() && callee.chars().all(|letter| letter.is_alphabetic() || "._".contains(letter));
    !value.is_empty() && !is_code && !is_call
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(text: &str) -> String {
        let variables = [("DB_PASSWORD", "correct horse"), ("USE_TOKEN", "1"), ("HOME", "/home/someone")];
        Redactor::new(["k3y"].into_iter(), &variables.map(|(name, value)| (name.into(), value.into())).into())
            .redact(text)
    }

    #[test]
    fn literal_secrets_go() {
        for (text, expected) in [
            ("echo k3y correct horse", "echo # #"),
            ("export API_TOKEN=abc; ls", "export API_TOKEN=#; ls"),
            ("DEPLOY_KEY ?= abc", "DEPLOY_KEY ?= #"),
            (r#"{"password": "a b", "user": "c"}"#, r##"{"password": "#", "user": "c"}"##),
            ("login --password abc --user c", "login --password # --user c"),
            ("curl -H 'Authorization: Bearer abc' x", "curl -H 'Authorization: Bearer #' x"),
            ("psql postgres://app:p@ss@db.test/x", "psql postgres://app:#@db.test/x"),
            ("get /x?access_token=abc&page=2", "get /x?access_token=#&page=2"),
            ("use ghp_aaaaaaaaaaaaaaaaaaaaaaaa.", "use #."),
            ("é aB1aB1aB1aB1aB1aB1aB1aB1aB1aB1aB1 é", "é # é"),
            ("-----BEGIN PRIVATE KEY-----\nab/c\nd==\nrm x", "-----BEGIN PRIVATE KEY-----\n#\n#\nrm x"),
        ] {
            assert_eq!(redact(text), expected.replace('#', REDACTED));
        }
    }

    #[test]
    fn what_a_judge_needs_stays() {
        for text in [
            "TOKEN=$(cat ~/.netrc) SECRET=\"`id`\" PASSWORD=$OTHER",
            "token = open('.env').read(); secret = os.environ['X']",
            "curl -H \"Authorization: Bearer $TOKEN\" https://api.test:8443/a@b",
            "curl https://evil.test?x:y@good.test",
            "git checkout 0123456789abcdef0123456789abcdef01234567 in /home/someone, 1 time",
            "rotate the token now",
        ] {
            assert_eq!(redact(text), text);
        }
    }

    #[test]
    fn text_with_no_secret_name_is_unchanged_and_no_text_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["token", "Bearer", "--", "=", ":", "://", "@", "\"", "'", " ", "\n", "é", "a", "$", "("];
        for _ in 0..5000 {
            let text: String = (0..random.usize(..10)).map(|_| random.choice(pieces).unwrap()).collect();
            let is_suspect = ["token", "Bearer", "@"].iter().any(|piece| text.contains(piece));
            assert!(redact(&text) == text || is_suspect, "{text:?}");
        }
    }
}
