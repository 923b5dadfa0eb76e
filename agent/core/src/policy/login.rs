//! The files that the user's login files source. They are found by reading, since to run them could do anything.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use super::{Policy, files, pattern::Glob};
use crate::untrusted;

const SIZE_LIMIT: u64 = 256 * 1024;
/// The most files that are found. It also ends a cycle.
const FILE_LIMIT: usize = 256;
/// What may stand before a command.
const PREAMBLE: [&str; 10] = ["then", "else", "do", "if", "!", "{", "builtin", "command", "export", "readonly"];

impl Policy {
    pub(super) fn follow_login_files(&mut self) {
        let mut shell = Shell { policy: self, variables: HashMap::new(), sourced: Vec::new() };
        for login in &self.files.login {
            shell.read(login);
        }
        let sourced = shell.sourced;
        files::add(&mut self.files.read, sourced);
    }
}

struct Shell<'a> {
    policy: &'a Policy,
    /// Those that the files set. A loop's variable has all its values at once.
    variables: HashMap<String, Vec<String>>,
    sourced: Vec<PathBuf>,
}

impl Shell<'_> {
    /// Returns whether the file may be shown: one that sets a secret would give back what the environment leaves out.
    fn read(&mut self, path: &Path) -> bool {
        let is_users = path.canonicalize().is_ok_and(|path| !path.starts_with(&self.policy.places.workspace));
        let Some(Ok(bytes)) = is_users.then(|| untrusted::read(path, SIZE_LIMIT)) else { return false };
        let mut has_secret = false;
        for line in untrusted::lines(&bytes).map(String::from_utf8_lossy) {
            for command in line.split([';', '&', '|']).filter(|_| !line.trim_start().starts_with('#')) {
                let words = shlex::split(command).unwrap_or_default();
                let words = words.iter().map(String::as_str).skip_while(|word| PREAMBLE.contains(word));
                has_secret |= self.run(&words.collect::<Vec<_>>());
            }
        }
        !has_secret
    }

    /// Returns whether the command sets a secret.
    fn run(&mut self, words: &[&str]) -> bool {
        match words {
            ["." | "source", file, ..] => self.expand(file).into_iter().for_each(|file| self.source(file.into())),
            ["for", name, "in", values @ ..] => {
                let values = values.iter().flat_map(|value| self.expand(value)).flat_map(matching).collect();
                self.variables.insert((*name).to_owned(), values);
            }
            [word, ..] => {
                let Some((name, value)) = word.split_once('=') else { return false };
                self.variables.insert(name.to_owned(), self.expand(value));
                let is_literal = !value.is_empty() && !value.starts_with('$') && name == name.to_uppercase();
                return is_literal && !self.policy.passes(name.as_ref(), value.as_ref());
            }
            [] => {}
        }
        false
    }

    fn source(&mut self, file: PathBuf) {
        let Some(real) = file.canonicalize().ok().filter(|_| file.is_absolute()) else { return };
        let files = &self.policy.files;
        let is_settled = files.read.iter().chain(&files.closed).chain(&self.sourced).any(|it| real.starts_with(it));
        if !is_settled && !self.sourced.contains(&file) && self.sourced.len() < FILE_LIMIT {
            self.sourced.push(file.clone());
            if !self.read(&file) {
                self.sourced.retain(|known| *known != file);
            }
        }
    }

    /// Each value that a word can have. None, if that takes a command or an unknown variable.
    fn expand(&self, word: &str) -> Vec<String> {
        if let Some(rest) = word.strip_prefix("~/") {
            return self.expand(&format!("$HOME/{rest}"));
        }
        let Some((head, rest)) = word.split_once('$') else { return vec![word.to_owned()] };
        let (inside, tail) = match rest.strip_prefix('{') {
            Some(braced) => braced.split_once('}').unwrap_or_default(),
            None => rest.split_at(rest.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(rest.len())),
        };
        let (name, default) = inside.split_once('-').map_or((inside, None), |(name, default)| (name, Some(default)));
        let values = self.values(name.trim_end_matches(':')).or_else(|| Some(self.expand(default?)));
        let tails = self.expand(tail);
        let joined =
            values.iter().flatten().flat_map(|value| tails.iter().map(move |tail| format!("{head}{value}{tail}")));
        joined.take(FILE_LIMIT).collect()
    }

    fn values(&self, name: &str) -> Option<Vec<String>> {
        let places = &self.policy.places;
        let given = if name == "HOME" {
            Some(places.home.as_os_str())
        } else {
            places.variables.get(OsStr::new(name)).map(AsRef::as_ref)
        };
        let known = self.variables.get(name).filter(|values| !values.is_empty()).cloned();
        known.or_else(|| Some(vec![given?.to_str()?.to_owned()]))
    }
}

/// The paths that match a wildcard in the last component, or else the word itself.
fn matching(word: String) -> Vec<String> {
    let Some((directory, name)) = word.rsplit_once('/').filter(|(_, name)| name.contains(['*', '{'])) else {
        return vec![word];
    };
    let (Ok(glob), Ok(entries)) = (name.parse::<Glob>(), fs::read_dir(directory)) else { return Vec::new() };
    let found = entries.flatten().filter(|entry| glob.matches(entry.file_name()));
    found.filter_map(|entry| entry.path().into_os_string().into_string().ok()).take(FILE_LIMIT).collect()
}
