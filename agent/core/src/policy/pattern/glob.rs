//! A glob over one name, one argument or one host: `*`, `?`, `[a-z]`, `{a,b}` and `\`. It matches bytes.

use std::{ffi::OsStr, ops::RangeInclusive, os::unix::ffi::OsStrExt, str::FromStr};

use anyhow::{Context, Result, bail, ensure};

use crate::call::Pattern;

/// The most spellings that the braces of one glob may stand for.
const SPELLING_LIMIT: usize = 64;

#[derive(Clone, Debug)]
pub struct Glob {
    /// One for each choice of its braces.
    spellings: Vec<Vec<Token>>,
}

#[derive(Clone, Debug)]
enum Token {
    Byte(u8),
    One,
    Star,
    Class(Box<Class>),
}

#[derive(Clone, Debug)]
struct Class {
    negated: bool,
    ranges: Vec<RangeInclusive<u8>>,
}

impl Glob {
    /// Matches this name and no other, whatever characters it has.
    pub fn exact(name: &OsStr) -> Self {
        Self { spellings: vec![name.as_bytes().iter().copied().map(Token::Byte).collect()] }
    }

    pub fn matches(&self, name: impl AsRef<OsStr>) -> bool {
        self.spellings.iter().any(|tokens| matches(tokens, name.as_ref().as_bytes()))
    }

    /// Whether it matches without the help of a wildcard.
    pub fn spells_out(&self, name: impl AsRef<OsStr>) -> bool {
        self.spellings.iter().any(|tokens| is_literal(tokens) && matches(tokens, name.as_ref().as_bytes()))
    }

    /// The one name that it matches, if there is only one.
    pub fn literal(&self) -> Option<Vec<u8>> {
        match self.spellings.as_slice() {
            [tokens] if is_literal(tokens) => Some(tokens.iter().filter_map(Token::byte).collect()),
            _ => None,
        }
    }

    /// Patterns that a gate understands, which between them match at least what this does.
    pub fn coarse(&self) -> impl Iterator<Item = Pattern> {
        self.spellings.iter().map(|tokens| {
            let head: Vec<u8> = tokens.iter().map_while(Token::byte).collect();
            if head.len() == tokens.len() {
                return Pattern::Exact(head);
            }
            let mut tail: Vec<u8> = tokens.iter().rev().map_while(Token::byte).collect();
            tail.reverse();
            Pattern::Around { head, tail }
        })
    }

    /// Whether [`Glob::coarse`] leaves any name out.
    pub fn is_selective(&self) -> bool {
        let is_fixed = |token: Option<&Token>| token.is_none_or(|token| token.byte().is_some());
        self.spellings.iter().all(|tokens| is_fixed(tokens.first()) || is_fixed(tokens.last()))
    }
}

impl Token {
    fn byte(&self) -> Option<u8> {
        match self {
            Self::Byte(byte) => Some(*byte),
            _ => None,
        }
    }

    fn accepts(&self, byte: u8) -> bool {
        match self {
            Self::Byte(own) => *own == byte,
            Self::One | Self::Star => true,
            Self::Class(class) => class.ranges.iter().any(|range| range.contains(&byte)) != class.negated,
        }
    }
}

fn is_literal(tokens: &[Token]) -> bool {
    tokens.iter().all(|token| token.byte().is_some())
}

fn matches(tokens: &[Token], name: &[u8]) -> bool {
    match_with_stars(tokens, name, |token| matches!(token, Token::Star), |token, byte| token.accepts(*byte))
}

/// Matches a sequence against a pattern whose stars stand for any number of items and whose other parts for one.
///
/// Only the latest star is ever retried, so the time is at worst the product of the two lengths.
pub(super) fn match_with_stars<P, T>(
    pattern: &[P],
    items: &[T],
    is_star: impl Fn(&P) -> bool,
    accepts: impl Fn(&P, &T) -> bool,
) -> bool {
    let (mut part, mut item): (usize, usize) = (0, 0);
    let mut retry: Option<(usize, usize)> = None;
    while item < items.len() {
        match (pattern.get(part), retry) {
            (Some(next), _) if is_star(next) => {
                part += 1;
                retry = Some((part, item));
            }
            (Some(next), _) if accepts(next, &items[item]) => (part, item) = (part + 1, item + 1),
            (_, Some((after_star, from))) => {
                (part, item) = (after_star, from + 1);
                retry = Some((part, item));
            }
            (_, None) => return false,
        }
    }
    pattern[part..].iter().all(is_star)
}

impl FromStr for Glob {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut rest: &[u8] = text.as_bytes();
        let mut spellings: Vec<Vec<Token>> = vec![take_tokens(&mut rest, b"{")?];
        while rest.split_off_first().is_some() {
            let choices: Vec<Vec<Token>> = take_choices(&mut rest)?;
            let after: Vec<Token> = take_tokens(&mut rest, b"{")?;
            ensure!(
                spellings.len() * choices.len() <= SPELLING_LIMIT,
                "its braces stand for more than {SPELLING_LIMIT} spellings; split it into a list"
            );
            spellings = spellings
                .iter()
                .flat_map(|before| choices.iter().map(|choice| [&before[..], choice, &after].concat()))
                .collect();
        }
        Ok(Self { spellings })
    }
}

/// Reads up to, and not including, any of `stops`.
fn take_tokens(rest: &mut &[u8], stops: &[u8]) -> Result<Vec<Token>> {
    let mut tokens: Vec<Token> = Vec::with_capacity(rest.iter().take_while(|byte| !stops.contains(byte)).count());
    while let Some((byte, after)) = rest.split_first().filter(|(byte, _)| !stops.contains(byte)) {
        *rest = after;
        tokens.push(match byte {
            b'*' => Token::Star,
            b'?' => Token::One,
            b'[' => Token::Class(Box::new(take_class(rest)?)),
            b'\\' => Token::Byte(*rest.split_off_first().context("it ends in a backslash; write two for one")?),
            _ => Token::Byte(*byte),
        });
    }
    Ok(tokens)
}

/// Reads `a,b}`.
fn take_choices(rest: &mut &[u8]) -> Result<Vec<Vec<Token>>> {
    let mut choices: Vec<Vec<Token>> = Vec::new();
    loop {
        choices.push(take_tokens(rest, b"{,}")?);
        match rest.split_off_first() {
            Some(b',') => {}
            Some(b'}') => return Ok(choices),
            Some(_) => bail!("braces do not nest; split it into a list"),
            None => bail!("a `{{` is not closed; close it before the next `/` or space"),
        }
    }
}

/// Reads `a-z]`.
fn take_class(rest: &mut &[u8]) -> Result<Class> {
    let end: usize = rest.iter().position(|byte| *byte == b']').context("a `[` is not closed; add the `]`")?;
    let negated: bool = matches!(rest[0], b'!' | b'^');
    let mut members: &[u8] = &rest[usize::from(negated)..end];
    *rest = &rest[end + 1..];
    ensure!(!members.is_empty() && members.is_ascii(), "a class takes ASCII characters; write it like `[a-z]`");
    let mut ranges: Vec<RangeInclusive<u8>> = Vec::new();
    loop {
        let (range, after): (RangeInclusive<u8>, &[u8]) = match members {
            [low, b'-', high, after @ ..] => (*low..=*high, after),
            [single, after @ ..] => (*single..=*single, after),
            [] => return Ok(Class { negated, ranges }),
        };
        ensure!(!range.is_empty(), "a range runs backwards; swap its ends");
        ranges.push(range);
        members = after;
    }
}
