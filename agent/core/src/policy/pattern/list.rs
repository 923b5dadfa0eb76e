//! Values that take one item or a list of them.

use std::{ffi::OsStr, fmt, marker::PhantomData, str::FromStr};

use serde::{
    Deserialize, Deserializer,
    de::{self, IntoDeserializer, SeqAccess, Visitor, value::SeqAccessDeserializer},
};

use super::{Doubt, Glob};
use crate::policy::value;

/// One `T`, or a list that is not empty.
#[derive(Clone, Debug)]
pub struct Many<T>(pub Vec<T>);

impl<T> Default for Many<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Many<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items: Vec<T> = deserializer.deserialize_any(OneOrList(PhantomData))?;
        if items.is_empty() {
            return Err(de::Error::custom("this list is empty; name something, or leave the key out"));
        }
        Ok(Self(items))
    }
}

struct OneOrList<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrList<T> {
    type Value = Vec<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string or a list of strings")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        Ok(vec![T::deserialize(text.into_deserializer())?])
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Vec<T>, E> {
        Ok(vec![T::deserialize(number.into_deserializer())?])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items))
    }
}

/// Patterns, of which the last that matches decides. One that starts with `!` is an exception.
#[derive(Clone, Debug)]
pub struct List<T>(Vec<Entry<T>>);

#[derive(Clone, Debug)]
struct Entry<T> {
    is_exception: bool,
    pattern: T,
}

impl<T> List<T> {
    pub fn of(patterns: impl IntoIterator<Item = T>) -> Self {
        Self(patterns.into_iter().map(|pattern| Entry { is_exception: false, pattern }).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it opens with an exception. As a rule's matcher, such a list means "everything but".
    pub fn is_complement(&self) -> bool {
        self.0.first().is_some_and(|entry| entry.is_exception)
    }

    /// Reads the list as a rule's matcher.
    pub fn admits(&self, doubt: Doubt, test: impl Fn(&T, Doubt) -> bool) -> bool {
        let matches =
            |entry: &&Entry<T>| test(&entry.pattern, if entry.is_exception { doubt.reversed() } else { doubt });
        self.0.iter().rfind(matches).map_or(self.is_complement(), |entry| !entry.is_exception)
    }

    /// Reads the list as a setting, where an exception only takes back what was listed before it.
    pub fn lists(&self, test: impl Fn(&T) -> bool) -> bool {
        self.0.iter().rfind(|entry| test(&entry.pattern)).is_some_and(|entry| !entry.is_exception)
    }

    /// The patterns that are not exceptions.
    pub fn included(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter(|entry| !entry.is_exception).map(|entry| &entry.pattern)
    }

    /// The same, from after the last exception that `voids` what is before it.
    pub fn included_after(&self, voids: impl Fn(&T) -> bool) -> impl Iterator<Item = &T> {
        let start = self.0.iter().rposition(|entry| entry.is_exception && voids(&entry.pattern)).unwrap_or(0);
        self.0[start..].iter().filter(|entry| !entry.is_exception).map(|entry| &entry.pattern)
    }

    pub fn patterns_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(|entry| &mut entry.pattern)
    }

    pub fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    /// Adds what `later` includes, and none of its exceptions.
    pub fn widen(&mut self, later: Self) {
        self.0.extend(later.0.into_iter().filter(|entry| !entry.is_exception));
    }
}

impl List<Glob> {
    pub fn has(&self, name: impl AsRef<OsStr>) -> bool {
        self.lists(|glob| glob.matches(&name))
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: FromStr<Err = anyhow::Error>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OneOrList(PhantomData)).map(Self)
    }
}

impl<T: FromStr<Err = anyhow::Error>> FromStr for Entry<T> {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let pattern: &str = text.strip_prefix('!').unwrap_or(text);
        anyhow::ensure!(!pattern.trim().is_empty(), "this pattern is empty; write `*` for anything");
        Ok(Self { is_exception: pattern.len() < text.len(), pattern: pattern.parse()? })
    }
}

impl<'de, T: FromStr<Err = anyhow::Error>> Deserialize<'de> for Entry<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        value::parsed(deserializer, "a pattern in quotes", str::parse)
    }
}
