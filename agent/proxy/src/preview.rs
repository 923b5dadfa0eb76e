//! A request as a person reads it: its URL and the start of its body. No header is shown, so none can give away a
//! credential. Every line is safe to print.

use std::fmt;

use bytesize::ByteSize;
use hyper::{HeaderMap, header};
use serde::{
    Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;
use syshold_core::text::Escaped;

use crate::{body::BODY_LIMIT, head::Head};

const LINES_SHOWN: usize = 12;
/// In bytes, before they are escaped.
const LINE_LIMIT: usize = 400;
/// A query's or a form's field with one of these in its name.
const SECRET_WORDS: [&str; 6] = ["token", "secret", "password", "signature", "apikey", "api_key"];

pub fn url(head: &Head, is_tls: bool) -> String {
    let pair = |pair: &str| match pair.split_once('=') {
        Some((name, value)) if is_secret(name) => format!("{name}={}", hidden(value)),
        _ => pair.to_owned(),
    };
    let query = head.query.iter().flat_map(|query| query.split('&')).map(pair).collect::<Vec<_>>().join("&");
    let (scheme, mark) = (if is_tls { "https" } else { "http" }, if query.is_empty() { "" } else { "?" });
    let url = format!("{} {scheme}://{}{}{mark}{query}", head.methods.join(" as "), head.authority, head.path);
    shorten(url.as_bytes(), 4 * LINE_LIMIT)
}

/// The media type, in lower case and with no parameter.
pub fn media_type(headers: &HeaderMap) -> String {
    let value = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub fn body(headers: &HeaderMap, start: &[u8], is_whole: bool) -> Vec<String> {
    let size = ByteSize(start.len() as u64);
    let title = match is_whole {
        true if start.is_empty() => return Vec::new(),
        true => format!("the body, {size}:"),
        false if start.len() > BODY_LIMIT => {
            format!("the body is larger than {} and was not read; a yes sends all of it:", ByteSize(BODY_LIMIT as u64))
        }
        false => format!("the body goes on after {size} and was not read; a yes sends all of it:"),
    };
    let is_form = media_type(headers) == "application/x-www-form-urlencoded" && start.contains(&b'=');
    let lines: Vec<Vec<u8>> = if let Some(members) = json_members(start) {
        members
    } else if headers.contains_key(header::CONTENT_ENCODING) || start.iter().take(LINE_LIMIT).any(|byte| *byte == 0) {
        vec![[b"(no text) ", start].concat()]
    } else if is_form {
        let field = |(name, value): (std::borrow::Cow<'_, str>, std::borrow::Cow<'_, str>)| {
            format!("{name} = {}", if is_secret(&name) { hidden(&value) } else { value.into_owned() }).into_bytes()
        };
        form_urlencoded::parse(start).take(LINES_SHOWN + 1).map(field).collect()
    } else {
        start.trim_ascii_end().split(|byte| *byte == b'\n').take(LINES_SHOWN + 1).map(<[u8]>::to_vec).collect()
    };
    let shown = lines.iter().take(LINES_SHOWN).map(|line| format!("| {}", shorten(line, LINE_LIMIT)));
    let more = (lines.len() > LINES_SHOWN).then(|| "and more, which is not shown".to_owned());
    [title].into_iter().chain(shown).chain(more).collect()
}

/// A line for each member of an object, in the order of the text. A key that comes twice is shown twice.
fn json_members(text: &[u8]) -> Option<Vec<Vec<u8>>> {
    struct Members;

    impl<'de> Visitor<'de> for Members {
        type Value = Vec<Vec<u8>>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut lines = Vec::new();
            while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
                let text = || serde_json::from_str(value.get()).map(|text: String| quoted(&key, &text));
                let line =
                    || format!("{key}: {}", text().unwrap_or_else(|_| value.get().lines().map(str::trim).collect()));
                lines.extend((lines.len() <= LINES_SHOWN).then(line).map(String::into_bytes));
            }
            Ok(lines)
        }
    }

    let mut json = serde_json::Deserializer::from_slice(text);
    json.deserialize_map(Members).ok().filter(|_| json.end().is_ok())
}

fn quoted(key: &str, text: &str) -> String {
    if is_secret(key) { hidden(text) } else { format!("\"{text}\"") }
}

fn is_secret(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.to_ascii_lowercase().contains(word))
}

fn hidden(value: &str) -> String {
    format!("({} bytes, hidden)", value.len())
}

fn shorten(text: &[u8], limit: usize) -> String {
    match text.split_at_checked(limit).filter(|(_, rest)| !rest.is_empty()) {
        Some((start, rest)) => format!("{}… ({} more bytes, not shown)", Escaped(start), rest.len()),
        None => Escaped(text).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(content_type: &str, text: &str) -> Vec<String> {
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, content_type.parse().unwrap())]);
        body(&headers, text.as_bytes(), true).split_off(1)
    }

    #[test]
    fn json_and_forms_are_decoded_and_stay_text() {
        let json = "{\"to\": \"\\u0061da\", \"to\": \"\\u001b[2J\", \"n\": [\n  1\n]}";
        assert_eq!(shown("text/plain", json), [r#"| to: "ada""#, r#"| to: "\x1b[2J""#, "| n: [1]"]);
        assert_eq!(shown("text/plain", r#"{"password": "made-up"}"#), ["| password: (7 bytes, hidden)"]);
        let form = shown("application/x-www-form-urlencoded", "text=42+apples%0A&Access_Token=made-up");
        assert_eq!(form, [r"| text = 42 apples\n", "| Access_Token = (7 bytes, hidden)"]);
    }

    #[test]
    fn what_is_left_out_is_said() {
        assert!(shown("text/plain", &"a".repeat(LINE_LIMIT + 7))[0].ends_with("(7 more bytes, not shown)"));
        assert_eq!(shown("text/plain", &"a\n".repeat(99)).last().unwrap(), "and more, which is not shown");
    }
}
