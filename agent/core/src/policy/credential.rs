//! A secret that works from a sandbox and is never in it. The sandbox has a placeholder, which the proxy exchanges.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    hash::{BuildHasher, RandomState},
    path::PathBuf,
};

use serde::Deserialize;

use super::{
    Policy,
    pattern::{Host, List, Many, Ports, Root},
    rule::Rule,
    value::{Line, Variable},
};
use crate::{
    action::{Action, Facts, Kind, Lineage, Target, Tier},
    untrusted,
};

const HTTPS_PORT: u16 = 443;
/// The random part of a placeholder. A shorter one could occur by chance.
const RANDOM_LENGTH: (usize, usize) = (12, 36);
const SETTINGS_LIMIT: u64 = 1 << 20;

/// A `[[credential]]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table under `[[credential]]`")]
pub struct Entry {
    env: Variable,
    host: List<Host>,
    port: Option<Many<Ports>>,
    from: Option<Many<String>>,
    /// A settings file that has the value, and whose copy has the placeholder.
    setting: Option<Setting>,
    /// How such a token usually begins.
    prefix: Option<Line>,
    /// Further variables, in which `{}` stands for the placeholder.
    #[serde(default)]
    variables: BTreeMap<Variable, Line>,
    /// Git is given the placeholder as this user's password.
    git_user: Option<Variable>,
    /// It counts only where the variable is set, and would otherwise reach the sandbox.
    #[serde(default)]
    if_passed: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `path` and a `key`")]
struct Setting {
    path: Root,
    key: Line,
}

#[derive(Clone, Debug)]
pub struct Credential {
    /// The variable that holds the placeholder.
    pub name: String,
    pub placeholder: String,
    pub source: Source,
    pub variables: Vec<(String, String)>,
    /// Keys of git's configuration, and their values.
    pub git: Vec<(String, String)>,
    /// It matches the hosts that may have the value, and opens them.
    pub(super) hosts: Rule,
}

#[derive(Clone)]
pub enum Source {
    /// None if the variable is not set.
    Value(Option<OsString>),
    Command(Vec<String>),
}

impl std::fmt::Debug for Source {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("(hidden)")
    }
}

impl Policy {
    pub fn credentials(&self) -> &[Credential] {
        &self.rules.credentials
    }

    /// Whether this server may be sent a credential's value. `facts` are of its address.
    pub fn is_bound(&self, credential: &Credential, server: &Target, facts: Facts) -> bool {
        let (connect, nobody) = (Action { kind: Kind::Connect, target: server.clone(), facts }, Lineage::default());
        credential.hosts.opens_connection(&self.rules.question(&connect, None, &nobody))
    }

    /// A later one replaces an earlier one of the same name.
    pub(super) fn add_credential(&mut self, entry: Entry) {
        let name = entry.env.0.clone();
        self.rules.credentials.retain(|known| known.name != name);
        let outside = self.places.variables.get(OsStr::new(&name)).filter(|value| !value.is_empty()).cloned();
        let setting = entry.setting.as_ref().and_then(|setting| self.read_setting(setting));
        let is_passed = outside.as_ref().is_some_and(|value| self.passes(name.as_ref(), value));
        if entry.if_passed && !is_passed || entry.setting.is_some() && setting.is_none() {
            return;
        }
        let source = match (entry.from, &setting) {
            (Some(command), _) => Source::Command(command.0),
            (None, Some((_, value))) => Source::Value(Some(value.clone())),
            (None, None) => Source::Value(outside),
        };
        let placeholder = placeholder(entry.prefix.as_ref().map(|prefix| prefix.0.as_str()), &source);
        if let (Some((path, _)), Some(Setting { key, .. })) = (setting, &entry.setting) {
            let copies = self.files.copies.iter_mut().filter(|copy| copy.named == path);
            copies.for_each(|copy| copy.appendix += &format!("\n{}={placeholder}\n", key.0));
        }
        let ports = entry.port.unwrap_or(Many(vec![Ports::only(HTTPS_PORT)]));
        let git =
            entry.git_user.iter().flat_map(|user| git_settings(&entry.host, &ports.0, &user.0, &placeholder)).collect();
        let variables = entry.variables.into_iter().map(|(name, text)| (name.0, text.0.replace("{}", &placeholder)));
        let variables = [(name.clone(), placeholder.clone())].into_iter().chain(variables).collect();
        let hosts = Rule {
            host: Some(entry.host),
            port: Some(ports),
            ..Rule::blanket(&name, &[Kind::Request], Tier::Allow, "")
        };
        self.rules.credentials.push(Credential { name, placeholder, source, variables, git, hosts });
    }

    /// The file, and the value of its last line `key=value`. As in `.npmrc`, that may be `${VARIABLE}`.
    fn read_setting(&self, Setting { path, key }: &Setting) -> Option<(PathBuf, OsString)> {
        let path = path.expand(&self.places).into_iter().next().filter(|it| !it.starts_with(&self.places.workspace))?;
        let text = untrusted::read(&path, SETTINGS_LIMIT).ok()?;
        let value =
            |line| Some(str::from_utf8(line).ok()?.trim().strip_prefix(&key.0)?.trim().strip_prefix('=')?.trim());
        let value = untrusted::lines(&text).filter_map(value).last()?.trim_matches(['"', '\'']);
        let value = match value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) {
            Some(variable) => self.places.variables.get(OsStr::new(variable))?.clone(),
            None => value.into(),
        };
        Some((path, value))
    }
}

/// As long as the value where that is known, so that a reply keeps its length.
fn placeholder(prefix: Option<&str>, source: &Source) -> String {
    const LETTERS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    let (prefix, (least, usual)) = (prefix.unwrap_or_default(), RANDOM_LENGTH);
    let length = match source {
        Source::Value(Some(value)) => value.len().saturating_sub(prefix.len()).max(least),
        _ => usual,
    };
    let random = RandomState::new();
    let letters = (0..length).map(|at| char::from(LETTERS[random.hash_one(at) as usize % LETTERS.len()]));
    prefix.chars().chain(letters).collect()
}

/// The empty helper takes the user's own off the list, which could not reach their stores anyway.
fn git_settings(hosts: &List<Host>, ports: &[Ports], user: &str, placeholder: &str) -> Vec<(String, String)> {
    let helper = format!("!f() {{ printf 'username={user}\\npassword={placeholder}\\n'; }}; f");
    let names = hosts.included().filter_map(Host::literal);
    let keys = names
        .flat_map(|name| ports.iter().map(move |port| format!("credential.https://{name}:{}.helper", port.first())));
    keys.flat_map(|key| [(key.clone(), String::new()), (key, helper.clone())]).collect()
}
