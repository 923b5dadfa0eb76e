//! The names that a gate must report. They are a coarse net drawn from the policy: a match only costs a question.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use syshold_abi::Class;

use super::Exec;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Watch {
    /// File names whose creation matters even in an open directory.
    pub create: Names,
    /// Program names, as invoked or as resolved, whose exec a rule may hold.
    pub exec: Names,
    /// Programs whose opens for reading load code, except those of files that only root can write.
    pub interpreters: Vec<Interpreter>,
    /// Names that are code to an interpreter which also reads data. So is its [`super::Exec::main_script`].
    pub code: Names,
    /// Names that are code to every interpreter, whoever owns the file, whatever its type: pins and login files.
    pub pinned: Names,
    pub secrets: Names,
    /// No rule can hold the load of a readable file whose names are neither pinned nor a secret's.
    pub plain_loads_pass: bool,
}

impl Watch {
    /// The interpreter that this exec starts, if it starts one.
    pub fn interpreter(&self, exec: &Exec) -> Option<&Interpreter> {
        let programs: Vec<&Path> =
            exec.interpreter.as_deref().map_or(vec![&exec.path, exec.called()], |path| vec![path]);
        let names = || programs.iter().filter_map(|path| path.file_name());
        self.interpreters.iter().find(|interpreter| names().any(|name| interpreter.name.matches(name)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interpreter {
    /// Matched against the invoked and the resolved name of the program that ends up running.
    pub name: Pattern,
    /// True of shells and make. The others open data too, and load only what [`Watch::code`] matches.
    pub opens_only_code: bool,
}

impl Interpreter {
    pub fn class(&self) -> Class {
        if self.opens_only_code { Class::SHELL } else { Class::INTERPRETER }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names(pub Vec<Pattern>);

impl Names {
    pub fn matches(&self, name: &OsStr) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }
}

/// One component of a path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Pattern {
    Exact(Vec<u8>),
    /// Any name that starts with `head` and ends with `tail`. Both may be empty.
    Around {
        head: Vec<u8>,
        tail: Vec<u8>,
    },
}

impl Pattern {
    pub fn matches(&self, name: &OsStr) -> bool {
        match self {
            Self::Exact(exact) => name.as_bytes() == exact,
            Self::Around { head, tail } => name.as_bytes().starts_with(head) && name.as_bytes().ends_with(tail),
        }
    }
}
