//! Adds our hooks to an agent's settings, or takes them out. Outside the value of `hooks`, no byte of the file changes.

use std::{
    fs,
    io::{self, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Deserializer, Map, Value, json};
use tempfile::NamedTempFile;

use super::Agent;
use crate::{policy::resolve_existing, text::Escaped};

/// For each event, a list of groups, each with a list of `hooks`.
type Hooks = Map<String, Value>;

/// Returns whether the file changed.
pub fn install(agent: Agent, file: &Path) -> Result<bool> {
    let add = |hooks: &mut Hooks| {
        for (event, _) in agent.events() {
            let groups: &mut Vec<Value> = hooks
                .entry(*event)
                .or_insert(json!([]))
                .as_array_mut()
                .with_context(|| format!("`{event}` is no list"))?;
            let mut handlers = groups.iter().filter_map(|group| group["hooks"].as_array()).flatten();
            if !handlers.any(|handler| handler["command"] == agent.command()) {
                groups.push(json!({ "hooks": [{ "type": "command", "command": agent.command() }] }));
            }
        }
        Ok(())
    };
    edit(file, add).with_context(|| {
        let events: Vec<&str> = agent.events().iter().map(|(event, _)| *event).collect();
        let (file, command): (Escaped<'_>, &str) = (Escaped::new(file), agent.command());
        format!("{file} is unchanged; mend it, or add `{command}` as a hook for {} by hand", events.join(", "))
    })
}

/// Returns whether the file changed.
pub fn remove(agent: Agent, file: &Path) -> Result<bool> {
    // Only what held nothing but our hook goes with it.
    let prune = |list: &mut Value, keep: &dyn Fn(&mut Value) -> bool| match list.as_array_mut() {
        Some(items) if !items.is_empty() => {
            items.retain_mut(keep);
            !items.is_empty()
        }
        _ => true,
    };
    let is_other = |handler: &mut Value| handler["command"] != agent.command();
    let has_others = |group: &mut Value| group.get_mut("hooks").is_none_or(|handlers| prune(handlers, &is_other));
    let take_out = |hooks: &mut Hooks| {
        hooks.retain(|_, groups| prune(groups, &has_others));
        Ok(())
    };
    edit(file, take_out).with_context(|| format!("{} is unchanged", Escaped::new(file)))
}

fn edit(file: &Path, change: impl FnOnce(&mut Hooks) -> Result<()>) -> Result<bool> {
    // A settings file is often a link into a repository of dotfiles, and must stay one.
    let file: PathBuf = resolve_existing(file).context("cannot resolve it")?;
    let mut text: String = match fs::read_to_string(&file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        text => text?,
    };
    if text.trim().is_empty() {
        text = "{}\n".to_owned();
    }
    let settings: Map<String, Value> =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).context("it is no JSON object")?;
    let before: Hooks = settings
        .get("hooks")
        .map_or(Some(Hooks::new()), |hooks| hooks.as_object().cloned())
        .context("`hooks` is no object")?;
    let mut after: Hooks = before.clone();
    change(&mut after)?;
    if after == before {
        return Ok(false);
    }
    let newline: &str = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let value: String = serde_json::to_string_pretty(&after)?.replace('\n', &format!("{newline}  "));
    let opening: usize = 1 + text.find('{').context("it is no JSON object")?;
    match span_of_hooks(&text, opening) {
        Some(span) => text.replace_range(span, &value),
        None => {
            let separator: &str = if settings.is_empty() { newline } else { "," };
            text.insert_str(opening, &format!("{newline}  \"hooks\": {value}{separator}"));
        }
    }
    replace(&file, &text).map(|()| true)
}

/// Where the value of `hooks` is, in a valid JSON object whose members start at `at`. Of several, the last counts.
fn span_of_hooks(text: &str, mut at: usize) -> Option<Range<usize>> {
    let mut found: Option<Range<usize>> = None;
    while let Some((key, _)) = next::<String>(text, &mut at) {
        let (IgnoredAny, span) = next(text, &mut at)?;
        found = (key == "hooks").then_some(span).or(found);
    }
    found
}

/// Reads the key or value that follows any punctuation.
fn next<T: DeserializeOwned>(text: &str, at: &mut usize) -> Option<(T, Range<usize>)> {
    let start: usize = *at + text[*at..].find(|letter: char| !letter.is_whitespace() && !",:".contains(letter))?;
    let mut values = Deserializer::from_str(&text[start..]).into_iter::<T>();
    let value: T = values.next()?.ok()?;
    *at = start + values.byte_offset();
    Some((value, start..*at))
}

fn replace(file: &Path, text: &str) -> Result<()> {
    let directory: &Path = file.parent().context("it has no directory")?;
    fs::create_dir_all(directory)?;
    let mut new: NamedTempFile = NamedTempFile::new_in(directory)?;
    new.write_all(text.as_bytes())?;
    if let Ok(old) = fs::metadata(file) {
        new.as_file().set_permissions(old.permissions())?;
    }
    new.as_file().sync_all()?;
    new.persist(file)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    const THEIRS: &str = r#"{"Stop": [], "PreToolUse": [{"matcher": "Bash", "hooks": [{"command": "lint"}]}]}"#;

    fn hooks(file: &Path) -> Value {
        serde_json::from_str::<Value>(fs::read_to_string(file).unwrap().trim_start_matches('\u{feff}')).unwrap()["hooks"].take()
    }

    #[test]
    fn the_rest_of_the_file_keeps_its_bytes_its_mode_and_its_link() {
        let directory = tempfile::tempdir().unwrap();
        let (real, link) = (directory.path().join("real"), directory.path().join("link"));
        let (head, tail) =
            ("\u{feff}{ \"z\":1.50,\"x\": {\"hooks\": 1},\r\n\t\"hooks\" : ", ", \"a\": \"\\u00e9\" }\r\n");
        fs::write(&real, format!("{head}{THEIRS}{tail}")).unwrap();
        fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
        symlink(&real, &link).unwrap();

        assert!(install(Agent::Claude, &link).unwrap());
        assert!(!install(Agent::Claude, &link).unwrap(), "a second time changes nothing");
        let text = fs::read_to_string(&real).unwrap();
        assert!(text.starts_with(head) && text.ends_with(tail), "{text}");
        assert_eq!(text.matches("syshold hook claude").count(), 4);
        assert_eq!(hooks(&real)["PreToolUse"][0]["hooks"][0]["command"], "lint");
        assert!(link.is_symlink() && real.metadata().unwrap().permissions().mode() & 0o777 == 0o640);

        assert!(remove(Agent::Claude, &link).unwrap());
        assert_eq!(hooks(&real), serde_json::from_str::<Value>(THEIRS).unwrap());
    }

    #[test]
    fn a_file_that_is_missing_or_has_no_hooks_gains_them() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("new/settings.json");
        assert!(!remove(Agent::Gemini, &file).unwrap() && !file.exists());
        for next in ["{ }", "{\"theme\": \"dark\"}", ""] {
            assert!(install(Agent::Gemini, &file).unwrap());
            assert_eq!(hooks(&file)["AfterTool"][0]["hooks"][0]["command"], "syshold hook gemini");
            fs::write(&file, next).unwrap();
        }
    }

    #[test]
    fn a_file_that_is_not_understood_is_left_alone() {
        let file = NamedTempFile::new().unwrap();
        for text in ["{ // a comment\n}", "[]", "{\"hooks\": []}", "{\"hooks\": {\"AfterTool\": 1}}"] {
            fs::write(&file, text).unwrap();
            assert!(install(Agent::Gemini, file.path()).unwrap_err().to_string().contains("by hand"));
            assert_eq!(fs::read_to_string(&file).unwrap(), text);
        }
    }
}
