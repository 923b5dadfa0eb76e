//! Tests of the engine and of the built-in policies, in a throwaway home with no variables but those that a test sets.

mod agents;
mod bad_input;
mod default_policy;
mod format;
mod layers;
mod learn;
mod matchers;
mod requests;
mod tools;

use std::{
    collections::HashMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use clap::ValueEnum;
use tempfile::TempDir;

use super::{Places, Policy, Sources};
use crate::{
    action::{Action, Facts, Http, Kind, Lineage, Program, Target},
    state::Dirs,
};

pub struct Site {
    _top: TempDir,
    pub root: PathBuf,
    pub dirs: Dirs,
    pub workspace: PathBuf,
    pub variables: HashMap<OsString, OsString>,
}

impl Site {
    pub fn new() -> Self {
        let top = tempfile::tempdir().unwrap();
        let root = top.path().canonicalize().unwrap();
        let workspace = root.join("home/project");
        fs::create_dir_all(&workspace).unwrap();
        Self { _top: top, dirs: Dirs::under(&root.join("home")), root, workspace, variables: HashMap::new() }
    }

    /// Writes a file, from the workspace unless the path is absolute.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn user(&self, toml: &str) {
        self.write(self.dirs.config.join("policy.toml"), format!("version = 1\n{toml}"));
    }

    pub fn host(&self, toml: &str) {
        self.write(self.root.join("host.toml"), format!("version = 1\n{toml}"));
    }

    pub fn planted(&self, toml: &str) {
        self.write(".syshold.toml", format!("version = 1\n{toml}"));
    }

    pub fn load_from(&self, sources: &Sources) -> Result<Policy> {
        let (home, workspace, variables) = (self.dirs.home.clone(), self.workspace.clone(), self.variables.clone());
        Policy::load_in(
            sources,
            &[],
            &self.dirs,
            Places { home, workspace, variables, annexes: Default::default() },
            &self.root.join("host.toml"),
        )
    }

    pub fn load(&self) -> Policy {
        self.load_from(&Sources::default()).unwrap()
    }

    /// Loads a file or a built-in policy as `--policy` does.
    pub fn load_named(&self, name: impl Into<PathBuf>) -> Result<Policy> {
        self.load_from(&Sources { file: Some(name.into()), ..Sources::default() })
    }

    /// Reads `KIND TARGET FACT... [by COMMAND [> COMMAND]...]`. A path may start from the workspace or from `~`. The
    /// target of a request is `METHOD HOST:PORT/PATH`, and `#NAME` after it is a ref or a mutation.
    pub fn case(&self, text: &str) -> (Action, Lineage) {
        let (action, commands) = text.split_once(" by ").unwrap_or((text, "tool"));
        let mut words: Vec<&str> = action.split_whitespace().collect();
        let http = words.get(2).and_then(|url| url.split_at_checked(url.find('/')?)).map(|(server, path)| {
            let (path, name) = path.split_once('#').map_or((path, None), |(path, name)| (path, Some(name)));
            let http = Http::new(server.parse().unwrap(), words[1], path);
            if words[0] == "push" {
                Http { reference: name.map(Into::into), ..http }
            } else {
                Http { mutation: name.map(Into::into), ..http }
            }
        });
        http.as_ref().inspect(|_| _ = words.remove(2));
        let path = words[1].strip_prefix("~/").map_or(self.workspace.join(words[1]), |rest| self.dirs.home.join(rest));
        let target = http.map_or_else(|| words[1].parse().unwrap_or(Target::Path(path)), Target::from);
        let facts = words[2..].iter().map(|name| Facts::named(name).expect(name)).collect();
        (Action { kind: Kind::from_str(words[0], false).unwrap(), target, facts }, lineage(commands))
    }

    /// Checks lines of `TIER[:RULE] CASE`, and reports all that are wrong.
    #[track_caller]
    pub fn check(&self, policy: &Policy, table: &str) {
        let rows = table.lines().map(str::trim).filter(|row| !row.is_empty() && !row.starts_with('#'));
        let wrong: Vec<String> = rows
            .filter_map(|row| {
                let (expected, case) = row.split_once(' ').unwrap();
                let (action, lineage) = self.case(case.trim());
                let ruling = policy.decide(&action, &lineage);
                let got = format!("{}:{}", ruling.tier, ruling.rule);
                (got != expected && ruling.tier.to_string() != expected).then(|| format!("{row}  => {got}"))
            })
            .collect();
        assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
    }
}

/// Reads `make test > sh -c x`. A last word `...` marks arguments that were cut short.
pub fn lineage(commands: &str) -> Lineage {
    let program = |command: &str| {
        let argv: Vec<OsString> = command.trim_end_matches("...").split_whitespace().map(OsString::from).collect();
        let exe = Path::new("/usr/bin").join(&argv[0]);
        let names = vec![exe.file_name().unwrap().to_owned()];
        Arc::new(Program { exe, names, argv, argv_cut: command.ends_with("..."), ..Program::default() })
    };
    Lineage(commands.split(" > ").map(program).collect())
}

/// A `[[rule]]` with these other lines.
pub fn rule(id: &str, action: &str, tier: &str, matchers: &str) -> String {
    format!("[[rule]]\nid = '{id}'\naction = '{action}'\ntier = '{tier}'\n{matchers}\n")
}
