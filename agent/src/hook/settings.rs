//! Adds our hooks to an agent's settings, or takes them out. The rest of the file keeps its layout and its comments.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jsonc_parser::{
    ParseOptions,
    cst::{CstArray, CstNode, CstObject, CstRootNode},
    json,
};
use tempfile::NamedTempFile;

use super::Agent;
use crate::{policy::resolve_existing, text::Escaped};

/// Whether [`install`] would find nothing to add.
pub fn is_installed(agent: Agent, file: &Path) -> bool {
    edited(file, |settings| add(agent, settings)).is_ok_and(|text| text.is_none())
}

/// Under `hooks`, each event has a list of groups, each with a list of `hooks`.
fn add(agent: Agent, settings: &CstObject) -> Result<()> {
    let hooks = settings.object_value_or_create("hooks").context("`hooks` is no object")?;
    for (event, _) in agent.events() {
        let groups = hooks.array_value_or_create(event).with_context(|| format!("`{event}` is no list"))?;
        let mut present = groups.elements().into_iter().filter_map(handlers).flat_map(|list| list.elements());
        if !present.any(|handler| is_ours(&handler, agent)) {
            let command = agent.command();
            groups.append(json!({ "hooks": [{ "type": "command", "command": command }] }));
        }
    }
    Ok(())
}

/// Returns whether the file changed.
pub fn install(agent: Agent, file: &Path) -> Result<bool> {
    edit(file, |settings| add(agent, settings)).with_context(|| {
        let events: Vec<&str> = agent.events().iter().map(|(event, _)| *event).collect();
        let (file, command): (Escaped<'_>, &str) = (Escaped::new(file), agent.command());
        format!("{file} is unchanged; mend it, or add `{command}` as a hook for {} by hand", events.join(", "))
    })
}

/// Returns whether the file changed.
pub fn remove(agent: Agent, file: &Path) -> Result<bool> {
    let is_only_ours = |group: &CstNode| handlers(group.clone()).is_some_and(|it| prune(&it, |it| is_ours(it, agent)));
    let take_out = |settings: &CstObject| {
        for event in settings.object_value("hooks").iter().flat_map(CstObject::properties) {
            if event.array_value().is_some_and(|groups| prune(&groups, is_only_ours)) {
                event.remove();
            }
        }
        Ok(())
    };
    edit(file, take_out).with_context(|| format!("{} is unchanged", Escaped::new(file)))
}

fn handlers(group: CstNode) -> Option<CstArray> {
    group.as_object()?.array_value("hooks")
}

fn is_ours(handler: &CstNode, agent: Agent) -> bool {
    handler.to_serde_value().is_some_and(|handler| handler["command"] == agent.command())
}

/// Removes items, and says whether that has emptied the list.
fn prune(list: &CstArray, goes: impl Fn(&CstNode) -> bool) -> bool {
    let had_any = !list.elements().is_empty();
    list.elements().into_iter().filter(goes).for_each(CstNode::remove);
    had_any && list.elements().is_empty()
}

fn edit(file: &Path, change: impl FnOnce(&CstObject) -> Result<()>) -> Result<bool> {
    // A settings file is often a link into a repository of dotfiles, and must stay one.
    let file: PathBuf = resolve_existing(file).context("cannot resolve it")?;
    edited(&file, change)?.map_or(Ok(false), |text| replace(&file, &text).map(|()| true))
}

/// The file's text after a change, unless that changes nothing.
fn edited(file: &Path, change: impl FnOnce(&CstObject) -> Result<()>) -> Result<Option<String>> {
    let text: String = match fs::read_to_string(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        text => text?,
    };
    let (mark, body) = text.split_at(text.len() - text.trim_start_matches('\u{feff}').len());
    let root = CstRootNode::parse(body, &ParseOptions::default()).context("it is not JSON")?;
    let settings = root.object_value_or_create().context("it is no JSON object")?;
    let before = root.to_string();
    change(&settings)?;
    Ok((root.to_string() != before).then(|| format!("{mark}{root}")))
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

    use serde_json::Value;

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
    fn comments_stay_where_they_are() {
        let file = NamedTempFile::new().unwrap();
        let text = "// mine\n{\n  \"hooks\": {\n    /* lint */\n    \"Stop\": [] // none yet\n  }\n}\n";
        fs::write(&file, text).unwrap();
        assert!(install(Agent::Gemini, file.path()).unwrap());
        let installed = fs::read_to_string(&file).unwrap();
        assert!(["// mine", "/* lint */", "// none yet", "hook gemini"].iter().all(|part| installed.contains(part)));
        assert!(remove(Agent::Gemini, file.path()).unwrap());
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }

    #[test]
    fn a_file_that_is_not_understood_is_left_alone() {
        let file = NamedTempFile::new().unwrap();
        for text in ["{ \"cut\": ", "[]", "{\"hooks\": []}", "{\"hooks\": {\"AfterTool\": 1}}"] {
            fs::write(&file, text).unwrap();
            assert!(install(Agent::Gemini, file.path()).unwrap_err().to_string().contains("by hand"));
            assert_eq!(fs::read_to_string(&file).unwrap(), text);
        }
    }
}
