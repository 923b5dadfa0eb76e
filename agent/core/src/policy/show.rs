//! The merged policy, written out as one file.

use std::{fmt::Write, path::Path};

use anyhow::Result;
use toml::{Table, Value};

use super::{
    document::VERSION,
    layers::{HOST_POLICY, Layers, Sources, only_tightens},
    source::Part,
};
use crate::{state::Dirs, text::Escaped};

/// A list that would make a longer line gets a line for each item.
const WIDTH: usize = 100;

/// A rule's keys, in the order in which one reads it.
const RULE_KEYS: [&str; 19] = [
    "id",
    "action",
    "path",
    "host",
    "port",
    "method",
    "url_path",
    "ref",
    "mutation",
    "program",
    "args",
    "via",
    "when",
    "unless",
    "after_secret",
    "tier",
    "quiet",
    "defers_to",
    "reason",
];

/// Keys that a later file replaces as a whole. Other tables merge, and other lists add up.
const REPLACED: [&str; 3] = ["judge", "notify", "ntfy"];

/// The lists that may also be written as a single string.
const PATTERN_LISTS: [&str; 14] = [
    "disposable",
    "build_products",
    "secrets",
    "databases",
    "runs_programs",
    "shells",
    "interpreters",
    "code",
    "remove",
    "keep",
    "mirror_variables",
    "memory_files",
    "endpoint_variables",
    "model_hosts",
];

/// The user's own layer as TOML. The layers that are decided apart from it follow as comments.
pub fn show(sources: &Sources, dirs: &Dirs, workspace: &Path) -> Result<String> {
    show_with(sources, &[], dirs, workspace)
}

/// The same, with the presets that `--with` would name.
pub fn show_with(sources: &Sources, presets: &[String], dirs: &Dirs, workspace: &Path) -> Result<String> {
    Layers::read(sources, presets, dirs, &workspace.canonicalize()?, Path::new(HOST_POLICY))?.show()
}

impl Layers {
    pub(super) fn show(&self) -> Result<String> {
        let mut text: String = format!("version = {VERSION}\nextends = []\n{}", layer(&self.main, |_| true)?);
        let untrusted = self.untrusted.iter().map(|parts| ("The untrusted workspace's policy", parts));
        for (name, parts) in [("The host's policy", &self.host)].into_iter().chain(untrusted) {
            if !parts.is_empty() {
                write!(text, "\n# {name} is decided on its own, and the higher tier applies.\n")?;
                for line in layer(parts, only_tightens)?.lines() {
                    writeln!(text, "{}", format!("# {line}").trim_end())?;
                }
            }
        }
        Ok(text)
    }
}

/// `counts` says which keys have an effect in this layer.
fn layer(parts: &[Part], counts: fn(&str) -> bool) -> Result<String> {
    let (mut settings, mut rules): (Table, String) = Default::default();
    for part in parts {
        let mut table: Table = part.source.text.parse()?;
        for (rule, line) in table.get("rule").and_then(Value::as_array).into_iter().flatten().zip(part.rule_lines()) {
            write!(rules, "\n# {}:{line}\n[[rule]]\n", part.source.origin)?;
            rules.extend(RULE_KEYS.iter().filter_map(|key| Some(assignment(key, rule.get(key)?))));
        }
        table.retain(|key, value| match value {
            _ if ["version", "extends", "rule", "tool"].contains(&key) => false,
            Value::Table(inner) => {
                inner.retain(|name, _| counts(key) || counts(&format!("{key}.{name}")));
                !inner.is_empty()
            }
            _ => counts(key),
        });
        merge(&mut settings, table);
    }
    let plain = settings.iter().filter(|(_, value)| !value.is_table());
    let mut text: String = plain.map(|(key, value)| assignment(key, value)).collect();
    for (name, table) in settings.iter().filter_map(|(name, value)| Some((name, value.as_table()?))) {
        write!(text, "\n[{name}]\n")?;
        text.extend(table.iter().map(|(key, value)| assignment(key, value)));
    }
    Ok(text + &rules)
}

fn merge(earlier: &mut Table, later: Table) {
    for (key, value) in later {
        match (earlier.get_mut(&key).filter(|_| !REPLACED.contains(&key.as_str())), value) {
            (Some(Value::Table(table)), Value::Table(more)) => merge(table, more),
            (Some(known), more) if known.is_array() || PATTERN_LISTS.contains(&key.as_str()) => {
                *known = Value::Array([items(known.clone()), items(more)].concat());
            }
            (_, value) => drop(earlier.insert(key, value)),
        }
    }
}

fn items(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        item => vec![item],
    }
}

pub fn assignment(key: &str, value: &Value) -> String {
    let line: String = format!("{key} = {}\n", literal(value));
    match value {
        Value::Array(items) if line.len() > WIDTH => {
            format!(
                "{key} = [\n{}]\n",
                items.iter().map(|item| format!("    {},\n", literal(item))).collect::<String>()
            )
        }
        _ => line,
    }
}

/// One line, with nothing in it that a terminal would act on: the workspace's file is anyone's to write.
fn literal(value: &Value) -> String {
    match value {
        Value::String(string) => {
            let escape = |character: char| match character {
                '"' | '\\' => format!("\\{character}"),
                _ if Escaped::new(&character.to_string()).to_string().starts_with('\\') => {
                    format!("\\U{:08X}", u32::from(character))
                }
                _ => character.to_string(),
            };
            format!("\"{}\"", string.chars().map(escape).collect::<String>())
        }
        Value::Array(items) => format!("[{}]", items.iter().map(literal).collect::<Vec<String>>().join(", ")),
        _ => value.to_string(),
    }
}
