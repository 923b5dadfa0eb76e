//! Keeps the values of a sandbox's credentials, in memory, and fetches each when it is first needed.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use super::helper;
use crate::{
    policy::{Credential, Policy, Source},
    sync::lock,
};

const GIT_COUNT: &str = "GIT_CONFIG_COUNT";

pub struct Slot {
    pub credential: Credential,
    value: Mutex<Option<Vec<u8>>>,
    /// Held while its command runs, so that requests at the same time share one run.
    fetching: Mutex<()>,
    /// A server has refused the value, and has accepted none since.
    was_refused: AtomicBool,
}

impl Slot {
    pub fn new(credential: &Credential) -> Self {
        let value = match &credential.source {
            Source::Value(value) => value.clone().and_then(|value| sound(value.into_vec()).ok()),
            Source::Command(_) => None,
        };
        Self {
            credential: credential.clone(),
            value: value.into(),
            fetching: Mutex::default(),
            was_refused: false.into(),
        }
    }

    pub fn known(&self) -> Option<Vec<u8>> {
        lock(&self.value).clone()
    }

    /// It may block. The error names the credential, and is safe to print.
    pub fn get(&self, policy: &Policy) -> Result<Vec<u8>, String> {
        let _alone = lock(&self.fetching);
        self.known().map_or_else(|| self.fetch(policy), Ok)
    }

    /// After the first of a row of refusals, fetches the value again and says whether it has changed.
    pub fn renew(&self, policy: &Policy, was_refused: bool) -> bool {
        let is_first = !self.was_refused.swap(was_refused, Ordering::SeqCst) && was_refused;
        let (_alone, old) = (is_first.then(|| lock(&self.fetching)), self.known());
        is_first && self.fetch(policy).is_ok_and(|new| Some(new) != old)
    }

    fn fetch(&self, policy: &Policy) -> Result<Vec<u8>, String> {
        let value = match &self.credential.source {
            Source::Value(None) => Err("that variable is not set outside the sandbox".to_owned()),
            Source::Value(Some(value)) => sound(value.as_bytes().to_vec()),
            Source::Command(words) => {
                helper::output(policy, words).map_err(|error| format!("{error:#}")).and_then(sound)
            }
        };
        let name = &self.credential.name;
        let value =
            value.map_err(|cause| format!("sent no request, since the credential {name} cannot be had: {cause}"))?;
        Ok(lock(&self.value).insert(value).clone())
    }
}

fn sound(text: Vec<u8>) -> Result<Vec<u8>, String> {
    match text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).trim_ascii() {
        [] => Err("its value is empty".into()),
        value if value.iter().any(u8::is_ascii_control) => {
            Err("its value has several lines, or a control character".into())
        }
        value => Ok(value.to_vec()),
    }
}

/// Sets the placeholders, and takes out any other variable that holds a value.
pub fn put_placeholders(policy: &Policy, variables: &mut Vec<(OsString, OsString)>) {
    let is_secret = |text: &OsString| {
        policy.credentials().iter().any(|it| matches!(&it.source, Source::Value(Some(value)) if value == text))
    };
    variables.retain(|(_, value)| !is_secret(value));
    let given =
        variables.iter().find(|(name, _)| name == GIT_COUNT).and_then(|(_, count)| count.to_str()?.parse().ok());
    let git = (given.unwrap_or(0_usize)..).zip(policy.credentials().iter().flat_map(|credential| &credential.git));
    let git = git.flat_map(|(at, (key, value))| {
        let count = (GIT_COUNT.to_owned(), (at + 1).to_string());
        [(format!("GIT_CONFIG_KEY_{at}"), key.clone()), (format!("GIT_CONFIG_VALUE_{at}"), value.clone()), count]
    });
    for (name, value) in policy.credentials().iter().flat_map(|credential| credential.variables.clone()).chain(git) {
        variables.retain(|(known, _)| *known != *name);
        variables.push((name.into(), value.into()));
    }
}

/// What the user should hear before the command starts. Safe to print.
pub fn warnings(policy: &Policy) -> impl Iterator<Item = String> {
    let missing = policy.credentials().iter().filter(|credential| matches!(credential.source, Source::Value(None)));
    missing
        .map(|it| format!("the credential {0} has no value, since {0} is not set; no request with it is sent", it.name))
}
