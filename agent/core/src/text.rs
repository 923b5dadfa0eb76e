//! Bytes from a sandbox as text that a terminal, a log or a prompt cannot mistake for anything else.
//!
//! Printable UTF-8 stands for itself. A backslash is doubled, a newline, return or tab is `\n`, `\r` or `\t`, and every
//! byte of an invalid sequence or an invisible character is `\xNN`. The form is reversible, so stored paths use it too.

use std::{
    ffi::{OsStr, OsString},
    fmt,
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Clone, Copy)]
pub struct Escaped<'a>(pub &'a [u8]);

impl<'a> Escaped<'a> {
    pub fn new(text: &'a (impl AsRef<OsStr> + ?Sized)) -> Self {
        Self(text.as_ref().as_bytes())
    }
}

/// Control characters, and those that take no room or reorder what is around them.
pub fn is_invisible(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(character, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

/// Whether the character at this offset is the joiner that makes one emoji of two.
pub(crate) fn joins_emoji(text: &str, at: usize) -> bool {
    let is_emoji = |character| matches!(character, '\u{2190}'..='\u{2bff}' | '\u{fe0f}' | '\u{1f000}'..='\u{1faff}');
    text[..at].ends_with(is_emoji) && text[at..].strip_prefix('\u{200d}').is_some_and(|rest| rest.starts_with(is_emoji))
}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            let (text, mut written): (&str, usize) = (chunk.valid(), 0);
            let special = text.match_indices(|character| character == '\\' || is_invisible(character));
            for (at, found) in special.filter(|(at, _)| !joins_emoji(text, *at)) {
                write!(formatter, "{}{}", &text[written..at], found.as_bytes().escape_ascii())?;
                written = at + found.len();
            }
            write!(formatter, "{}{}", &text[written..], chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

impl Serialize for Escaped<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Words on one line, with the quotes that show where each ends.
pub fn command_line(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let needs_quotes = |character: char| character.is_whitespace() || "'\"".contains(character);
    let quote = |word: String| {
        if word.is_empty() || word.contains(needs_quotes) { format!("'{}'", word.replace('\'', r"'\''")) } else { word }
    };
    words.into_iter().map(|word| quote(Escaped::new(&word).to_string())).collect::<Vec<String>>().join(" ")
}

/// The bytes that [`Escaped`] wrote as `text`.
pub fn unescape(text: &str) -> Result<OsString> {
    let mut bytes: Vec<u8> = Vec::with_capacity(text.len());
    let mut rest: &str = text;
    while let Some((plain, escape)) = rest.split_once('\\') {
        let (byte, length): (u8, usize) = match escape.as_bytes() {
            [b'\\', ..] => (b'\\', 1),
            [b'n', ..] => (b'\n', 1),
            [b'r', ..] => (b'\r', 1),
            [b't', ..] => (b'\t', 1),
            [b'x', high, low, ..] => (hex::decode([*high, *low]).context("a bad `\\x` escape")?[0], 3),
            _ => bail!("a backslash that starts no escape; write `\\\\` for one"),
        };
        bytes.extend_from_slice(plain.as_bytes());
        bytes.push(byte);
        rest = &escape[length..];
    }
    bytes.extend_from_slice(rest.as_bytes());
    Ok(OsString::from_vec(bytes))
}

/// `#[serde(with = "text::field")]` for a `PathBuf` or an `OsString`.
pub mod field {
    use super::*;

    pub fn serialize<S: Serializer>(value: &impl AsRef<OsStr>, serializer: S) -> Result<S::Ok, S::Error> {
        Escaped::new(value).serialize(serializer)
    }

    pub fn deserialize<'de, T: From<OsString>, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        unescape(&String::deserialize(deserializer)?).map(T::from).map_err(de::Error::custom)
    }
}

/// `#[serde(with = "text::list")]` for a `Vec` of them.
pub mod list {
    use super::*;

    pub fn serialize<S: Serializer>(values: &[impl AsRef<OsStr>], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(values.iter().map(Escaped::new))
    }

    pub fn deserialize<'de, T: From<OsString>, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
        let texts: Vec<String> = Vec::deserialize(deserializer)?;
        texts.iter().map(|text| unescape(text).map(T::from).map_err(de::Error::custom)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_bytes_become_plain_text() {
        assert_eq!(Escaped(b"a\nb\x1b[2J\xff\\").to_string(), r"a\nb\x1b[2J\xff\\");
        assert_eq!(Escaped::new("é 'q' \u{202e}\u{9b}").to_string(), r"é 'q' \xe2\x80\xae\xc2\x9b");
    }

    #[test]
    fn one_word_cannot_pass_for_two() {
        assert_eq!(command_line(["rm", "a b", ""]), "rm 'a b' ''");
        assert_ne!(command_line(["a b' 'c d"]), command_line(["a b", "c d"]));
        assert_eq!(command_line(["a\u{a0}b"]), "'a\u{a0}b'");
    }

    #[test]
    fn any_bytes_read_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bytes: Vec<u8> =
                (0..random.usize(..12)).map(|_| random.choice(*b"\\nx1f\n\t\x1b\xc2\x9b\xff\"").unwrap()).collect();
            assert_eq!(unescape(&Escaped(&bytes).to_string()).unwrap().as_bytes(), bytes);
        }
    }

    #[test]
    fn a_broken_escape_is_an_error() {
        for text in [r"a\", r"\q", r"\x1", r"\xzz", "\\xé"] {
            assert!(unescape(text).is_err(), "{text}");
        }
    }
}
