//! Puts a credential's value in the place of its placeholder, and takes it out of replies again.

use std::sync::Arc;

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD},
};
use hyper::{
    HeaderMap,
    header::{self, HeaderValue},
};
use memchr::memmem;

/// Servers keep these in their logs.
const NEVER_IN: [header::HeaderName; 3] = [header::HOST, header::USER_AGENT, header::REFERER];
/// Part of a value's encoding that is shorter could occur by chance.
const SHORTEST_FORM: usize = 8;

/// A credential, as one server's connection sees it.
pub trait Secret: Send + Sync {
    fn placeholder(&self) -> &str;

    /// The value, if this server may have it and it has been fetched.
    fn known(&self) -> Option<Vec<u8>>;

    /// A request has the placeholder. None means that it goes as it is, and an error that the request does not go. It may
    /// block.
    fn use_for(&self, is_tls: bool) -> Result<Option<Vec<u8>>, String>;

    /// Takes note of a server's answer, and says whether there is now another value to try. It may block.
    fn renew(&self, was_refused: bool) -> bool;
}

/// Pairs of a text and what stands in its place.
#[derive(Clone, Default)]
pub struct Swaps(Vec<(Vec<u8>, Vec<u8>)>);

impl Swaps {
    /// Each form in which a server might send a value back.
    pub fn hide(&mut self, value: &[u8], placeholder: &[u8]) {
        let in_url = |text: &[u8]| form_urlencoded::byte_serialize(text).collect::<String>().into_bytes();
        let in_json = |text: &[u8]| text.split(|byte| *byte == b'/').collect::<Vec<_>>().join(br"\/".as_slice());
        self.add(value.to_vec(), placeholder.to_vec());
        [in_url(value), in_json(value)].into_iter().for_each(|form| self.add(form, placeholder.to_vec()));
        for (engine, offset) in
            [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD].iter().flat_map(|it| [0, 1, 2].map(|at| (it, at)))
        {
            // The digits that depend on the value alone, wherever in a longer text it starts.
            let core = |text: &[u8]| {
                let digits = engine.encode([&vec![0; offset], text].concat()).into_bytes();
                digits.get((offset * 8).div_ceil(6)..(offset + text.len()) * 8 / 6).unwrap_or_default().to_vec()
            };
            let (form, stand_in) = (core(value), core(placeholder));
            if form.len() >= SHORTEST_FORM {
                self.add(form.clone(), stand_in.into_iter().cycle().take(form.len()).collect());
            }
        }
    }

    fn add(&mut self, text: Vec<u8>, stand_in: Vec<u8>) {
        if !text.is_empty() && self.0.iter().all(|(known, _)| *known != text) {
            self.0.push((text, stand_in));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keep_length(&self) -> bool {
        self.0.iter().all(|(text, stand_in)| text.len() == stand_in.len())
    }

    /// For a stream whose frames give their own lengths.
    pub fn padded(self) -> Self {
        let pad =
            |(text, stand_in): (Vec<u8>, Vec<u8>)| (stand_in.into_iter().cycle().take(text.len()).collect(), text);
        Self(self.0.into_iter().map(pad).map(|(stand_in, text)| (text, stand_in)).collect())
    }

    pub fn apply(&self, text: Vec<u8>) -> Vec<u8> {
        self.0.iter().fold(text, |text, (from, to)| replace(&text, from, to).unwrap_or(text))
    }

    /// How much of the end of a text could be the start of something to swap.
    pub fn undecided(&self, text: &[u8]) -> usize {
        let longest =
            |(from, _): &(Vec<u8>, Vec<u8>)| (1..from.len()).rev().find(|length| text.ends_with(&from[..*length]));
        self.0.iter().filter_map(longest).max().unwrap_or(0)
    }

    pub fn apply_to(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            *value =
                HeaderValue::from_bytes(&self.apply(value.as_bytes().to_vec())).unwrap_or(HeaderValue::from_static(""));
        }
    }
}

/// Those whose placeholder is in these headers.
pub fn mentioned(secrets: &[Arc<dyn Secret>], headers: &HeaderMap) -> Vec<Arc<dyn Secret>> {
    let is_in = |secret: &&Arc<dyn Secret>| exchange(&mut headers.clone(), secret.placeholder(), b"");
    secrets.iter().filter(is_in).cloned().collect()
}

/// Says whether the placeholder was there, as it is or in Basic authentication.
pub fn exchange(headers: &mut HeaderMap, placeholder: &str, value: &[u8]) -> bool {
    let mut was_there = false;
    for (_, header) in headers.iter_mut().filter(|(name, _)| !NEVER_IN.contains(name)) {
        let in_basic = || {
            let (scheme, digits) = header.as_bytes().split_at_checked("Basic ".len())?;
            let login =
                BASE64_STANDARD.decode(digits.trim_ascii()).ok().filter(|_| scheme.eq_ignore_ascii_case(b"Basic "))?;
            Some([scheme, BASE64_STANDARD.encode(replace(&login, placeholder.as_bytes(), value)?).as_bytes()].concat())
        };
        let exchanged = replace(header.as_bytes(), placeholder.as_bytes(), value).or_else(in_basic);
        if let Some(mut exchanged) = exchanged.and_then(|text| HeaderValue::from_bytes(&text).ok()) {
            exchanged.set_sensitive(true);
            (*header, was_there) = (exchanged, true);
        }
    }
    was_there
}

/// None if there is nothing to replace.
fn replace(text: &[u8], from: &[u8], to: &[u8]) -> Option<Vec<u8>> {
    let (mut replaced, mut copied) = (Vec::new(), 0);
    for at in memmem::find_iter(text, from) {
        replaced.extend([&text[copied..at], to].concat());
        copied = at + from.len();
    }
    (copied > 0).then(|| [&replaced, &text[copied..]].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALUE: &str = "made/up+token??~~value";

    #[test]
    fn no_encoding_of_a_value_is_left() {
        let mut swaps = Swaps::default();
        swaps.hide(VALUE.as_bytes(), b"PLACEHOLDER");
        let shown = |text: &str| String::from_utf8(swaps.apply(text.into())).unwrap();
        for form in [VALUE, "made%2Fup%2Btoken%3F%3F%7E%7Evalue", r"made\/up+token??~~value"] {
            assert_eq!(shown(&format!("a {form} b")), "a PLACEHOLDER b");
        }
        for (engine, user) in [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD]
            .iter()
            .flat_map(|it| ["a:", "ab:", "abc:"].map(|user| (it, user)))
        {
            let decoded = engine.decode(shown(&engine.encode(format!("{user}{VALUE}\n\n\n")))).unwrap();
            assert!(decoded.starts_with(user.as_bytes()) && memmem::find(&decoded, b"token").is_none());
        }
        assert_eq!([&b"data: x\n\n"[..], b"so made/u"].map(|text| swaps.undecided(text)), [0, 6]);
    }

    #[test]
    fn a_value_goes_into_headers_and_basic_logins_but_not_where_it_would_be_logged() {
        let basic = |login: &str| format!("Basic {}", BASE64_STANDARD.encode(login));
        let given =
            [("x-key", "a FAKE".to_owned()), ("authorization", basic("ada:FAKE")), ("user-agent", "FAKE".into())];
        let mut headers =
            HeaderMap::from_iter(given.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())));
        assert!(exchange(&mut headers, "FAKE", b"real") && !exchange(&mut headers, "FAKE", b"real"));
        assert_eq!(Vec::from_iter(headers.values()), ["a real", &basic("ada:real"), "FAKE"]);
    }
}
