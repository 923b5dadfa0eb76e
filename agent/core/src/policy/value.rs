//! The plain values of a policy file. Each is checked as it is read, so that an error points at it.
//!
//! A message reads "what is wrong; how to mend it".

use std::{fmt, time::Duration};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::{
    Deserialize, Deserializer,
    de::{self, Visitor},
};

use super::diagnostic;
use crate::{
    action::Facts,
    text::{is_invisible, joins_emoji},
};

/// The longest duration. Deadlines are sums, and this keeps them far from overflow.
const DURATION_LIMIT: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
/// The longest string in a value.
pub const TEXT_LIMIT: usize = 4096;

/// Reads a string and parses it while the deserializer still knows where it stands.
pub fn parsed<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    expected: &'static str,
    parse: fn(&str) -> Result<T>,
) -> Result<T, D::Error> {
    deserializer.deserialize_any(Parser { expected, parse, takes_numbers: false })
}

struct Parser<T> {
    expected: &'static str,
    parse: fn(&str) -> Result<T>,
    /// A number is parsed as its digits.
    takes_numbers: bool,
}

impl<T> Visitor<'_> for Parser<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.expected)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        if text.len() > TEXT_LIMIT {
            return Err(E::custom(format_args!("this is longer than {TEXT_LIMIT} bytes; shorten it")));
        }
        (self.parse)(text).map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        if !self.takes_numbers {
            return Err(E::invalid_type(de::Unexpected::Signed(number), &self));
        }
        self.visit_str(&number.to_string())
    }
}

/// Defines a wrapper that is read by parsing a string, or with `numbers` an integer too.
macro_rules! parsed_value {
    ($(#[$doc:meta])* $name:ident($inner:ty), $expected:literal, numbers: $numbers:literal, $parse:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name(pub $inner);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let parser: Parser<$inner> = Parser { expected: $expected, parse: $parse, takes_numbers: $numbers };
                deserializer.deserialize_any(parser).map(Self)
            }
        }
    };
}

parsed_value!(Size(u64), "a size like \"512MiB\"", numbers: true, size);
parsed_value!(Span(Duration), "a duration like \"90s\" or \"2h\"", numbers: true, duration);
parsed_value!(Timeout(Option<Duration>), "a duration like \"5m\", or \"none\"", numbers: true, timeout);
parsed_value!(Count(u64), "a whole number", numbers: true, count);
parsed_value!(Fact(Facts), "the name of a fact", numbers: false, fact);
parsed_value!(Url(String), "a URL in quotes", numbers: false, url);
parsed_value!(
    /// One line that is safe to print.
    Line(String), "text in quotes", numbers: false, line
);

fn size(text: &str) -> Result<u64> {
    let size: ByteSize = text.parse().ok().context("this is no size; write it like \"512MiB\" or \"4GB\"")?;
    ensure!(size.as_u64() > 0, "a size of zero leaves no room; leave the key out for the default");
    Ok(size.as_u64())
}

/// A bare number counts seconds.
fn duration(text: &str) -> Result<Duration> {
    let duration: Duration = (text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text)).ok())
        .context("this is no duration; write it like \"90s\", \"10m\" or \"2h\"")?;
    ensure!(!duration.is_zero(), "a duration of zero leaves no time; write at least \"1ms\"");
    ensure!(duration <= DURATION_LIMIT, "this is more than 100 years; write a shorter one");
    Ok(duration)
}

fn timeout(text: &str) -> Result<Option<Duration>> {
    (text != "none").then(|| duration(text)).transpose()
}

fn count(text: &str) -> Result<u64> {
    text.parse().ok().filter(|count| *count > 0).context("this is no count; write a whole number from 1 up")
}

pub fn fact(text: &str) -> Result<Facts> {
    Facts::named(text).with_context(|| {
        let known: Vec<String> = Facts::all().names().collect();
        format!("unknown fact `{text}`; {}", diagnostic::suggest(text, &known))
    })
}

pub fn url(text: &str) -> Result<String> {
    let rest: Option<&str> = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://"));
    ensure!(rest.is_some_and(|rest| !rest.is_empty()), "this is no URL; start it with `https://` or `http://`");
    Ok(text.to_owned())
}

fn line(text: &str) -> Result<String> {
    let line: String = text.split_whitespace().collect::<Vec<&str>>().join(" ");
    ensure!(!line.is_empty(), "this is empty; write some text");
    let is_visible = line.match_indices(is_invisible).all(|(at, _)| joins_emoji(&line, at));
    ensure!(is_visible, "this has a control character; take it out");
    Ok(line)
}

/// A finite number that is not negative.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub struct Amount(pub f64);

impl TryFrom<f64> for Amount {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        (number.is_finite() && number >= 0.0).then_some(Self(number)).ok_or("this is no amount; write 0 or more")
    }
}

/// A share of the processors.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub struct Cpus(pub f64);

impl TryFrom<f64> for Cpus {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        // The kernel's least quota is 1 ms in 100.
        (number.is_finite() && number >= 0.01)
            .then_some(Self(number))
            .ok_or("this is no share of CPUs; write 0.01 or more")
    }
}

/// The name of an environment variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Variable(pub String);

impl TryFrom<String> for Variable {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_plain: bool = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        is_plain.then_some(Self(name)).ok_or("this is no variable's name; use letters, digits and `_`")
    }
}
