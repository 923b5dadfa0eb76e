//! Patterns for a program and its arguments.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
    str::FromStr,
};

use anyhow::{Result, ensure};

use super::{Doubt, Glob};
use crate::action::Program;

/// A program's name or path, and perhaps words among its arguments: `git`, `/usr/bin/*`, `python* ^-m pip`.
#[derive(Clone, Debug)]
pub struct Command {
    program: Glob,
    /// The glob is for the resolved path, not for a name.
    is_path: bool,
    arguments: Option<Arguments>,
}

impl Command {
    pub fn matches(&self, program: &Program, doubt: Doubt) -> bool {
        let is_named: bool = if self.is_path {
            self.program.matches(&program.exe)
        } else {
            program.names.iter().any(|name| self.program.matches(name))
        };
        is_named && self.arguments.as_ref().is_none_or(|arguments| arguments.matches(program, doubt))
    }

    /// A glob that one of the program's names must match, if that is known.
    pub fn name(&self) -> Option<&Glob> {
        (!self.is_path).then_some(&self.program)
    }
}

impl FromStr for Command {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (program, words): (&str, Option<&str>) =
            text.trim().split_once(' ').map_or((text.trim(), None), |(program, words)| (program, Some(words)));
        let is_path: bool = program.starts_with('/');
        ensure!(is_path || !program.contains('/'), "a program is a name or an absolute path; drop the directory");
        Ok(Self { program: program.parse()?, is_path, arguments: words.map(str::parse).transpose()? })
    }
}

/// Words that must be among the arguments, in this order.
///
/// Those before the first that starts with `-` are the subcommand if the pattern starts with `^`: only options may
/// stand before or between them. If it also ends with the word `$`, the words are all the arguments.
#[derive(Clone, Debug)]
pub struct Arguments {
    leading: Vec<Glob>,
    anywhere: Vec<Glob>,
    /// `leading` has one word for each argument.
    is_whole: bool,
}

impl Arguments {
    pub fn matches(&self, program: &Program, doubt: Doubt) -> bool {
        let is_cut: bool = program.argv_cut || program.argv.is_empty();
        if is_cut && doubt == Doubt::Misses {
            return false;
        }
        let mut arguments: &[OsString] = own_arguments(program);
        if is_cut {
            // The cut may have fallen inside the last one.
            arguments.split_off_last();
        }
        if self.is_whole {
            let has_room: bool =
                arguments.len() == self.leading.len() || is_cut && arguments.len() < self.leading.len();
            return has_room && self.leading.iter().zip(arguments).all(|(word, argument)| word.matches(argument));
        }
        // Which options take a value is not known, so every reading is followed. These are where each has got to.
        let mut places: Vec<usize> = vec![0];
        for word in &self.leading {
            let operands: Vec<usize> = next_operands(arguments, &places);
            if is_cut && operands.last() == Some(&arguments.len()) {
                return true;
            }
            let is_word = |place: &usize| arguments.get(*place).is_some_and(|argument| word.matches(argument));
            places = operands.into_iter().filter(is_word).map(|place| place + 1).collect();
        }
        places.first().is_some_and(|place| {
            let mut rest: std::slice::Iter<'_, OsString> = arguments[*place..].iter();
            is_cut || self.anywhere.iter().all(|word| rest.any(|argument| word.matches(argument)))
        })
    }
}

/// What follows the program's name; for an interpreter that a `#!` line led to, what follows the script's.
pub fn own_arguments(program: &Program) -> &[OsString] {
    let is_own_name = |argument: &OsString| {
        argument.as_bytes().contains(&b'/')
            && Path::new(argument).file_name().is_some_and(|name| program.names.iter().any(|own| own == name))
    };
    match program.argv.as_slice() {
        [first, script, rest @ ..]
            if is_own_name(script) && Path::new(script).file_name() != Path::new(first).file_name() =>
        {
            rest
        }
        [_, rest @ ..] => rest,
        [] => &[],
    }
}

/// The places that can be reached from any of `starts` by passing over options and their values, in order.
fn next_operands(arguments: &[OsString], starts: &[usize]) -> Vec<usize> {
    let mut reached: Vec<bool> = vec![false; arguments.len() + 2];
    starts.iter().for_each(|start| reached[*start] = true);
    for (place, argument) in arguments.iter().enumerate() {
        if reached[place] && is_option(argument) {
            reached[place + 1] = true;
            reached[place + 2] |= !argument.as_bytes().contains(&b'=');
        }
    }
    (0..=arguments.len()).filter(|place| reached[*place]).collect()
}

/// `+` is for `cargo +nightly`.
fn is_option(argument: &OsStr) -> bool {
    matches!(argument.as_bytes(), [b'-' | b'+', ..])
}

impl FromStr for Arguments {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let anchored: Option<&str> = text.trim_start().strip_prefix('^');
        let mut words: Vec<&str> = anchored.unwrap_or(text).split_whitespace().collect();
        ensure!(!words.is_empty(), "no word follows the `^`; add a subcommand, as in `^push`");
        let is_whole: bool = anchored.is_some() && words.pop_if(|word| *word == "$").is_some();
        let leading: usize = match anchored {
            Some(_) if is_whole => words.len(),
            Some(_) => 1 + words[1..].iter().take_while(|word| !word.starts_with('-')).count(),
            None => 0,
        };
        let parse = |words: &[&str]| words.iter().map(|word| word.parse()).collect::<Result<Vec<Glob>>>();
        Ok(Self { leading: parse(&words[..leading])?, anywhere: parse(&words[leading..])?, is_whole })
    }
}
