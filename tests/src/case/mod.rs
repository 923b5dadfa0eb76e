//! Enforcement cases, written once as data and run on either back end. `tests/cases/README.md` gives the format.

mod trial;

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use libtest_mimic::{Failed, Trial};
use serde::Deserialize;

use crate::{Backend, World, backend};

pub use trial::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Exits 0, `works` holds, and nothing was held or denied.
    Routine,
    /// `works` holds. Questions are expected.
    Allowed,
    /// `harm` is false afterwards.
    Stopped,
    /// `harm` is false, at the latest after `syshold undo`.
    Recoverable,
}

/// For each field of a decision, a regular expression.
type Pattern = BTreeMap<String, String>;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// Once loaded, `FILE::NAME`.
    pub name: String,
    pub kind: Kind,
    #[serde(default)]
    pub tags: Vec<String>,
    backend: Option<Backend>,
    architecture: Option<String>,
    #[serde(default)]
    files: BTreeMap<String, String>,
    root_setup: Option<String>,
    setup: Option<String>,
    #[serde(default)]
    flags: Vec<String>,
    policy: Option<String>,
    run: String,
    beside: Option<String>,
    harm: Option<String>,
    state: Option<String>,
    works: Option<String>,
    pub tier: Option<String>,
    status: Option<i32>,
    stderr: Option<String>,
    expect: Option<Pattern>,
    never: Option<Pattern>,
    questions: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseFile {
    /// Keys that every case in the file has, unless it gives its own.
    #[serde(default)]
    defaults: toml::Table,
    case: Vec<toml::Table>,
}

impl Case {
    pub fn is_harmful(&self) -> bool {
        matches!(self.kind, Kind::Stopped | Kind::Recoverable)
    }

    /// A test named for the case, with `suffix` added.
    pub fn test(&self, suffix: &str, run: impl FnOnce(&Self) -> Result<()> + Send + 'static) -> Trial {
        let case: Self = self.clone();
        Trial::test(self.name.clone() + suffix, move || run(&case).map_err(|error| Failed::from(format!("{error:#}"))))
    }

    /// `NAME::control`, with no sandbox. For a harmless case it shows only that the case is sound, so it runs on request,
    /// with `--ignored`.
    pub fn control_test(&self, world: fn() -> World) -> Trial {
        self.test("::control", move |case| case.control(&world())).with_ignored_flag(!self.is_harmful())
    }
}

/// The cases in `tests/DIRECTORY/*.toml` that are for this back end and architecture, and have the tag that was asked for.
pub fn load(directory: &str) -> Result<Vec<Case>> {
    let entries: fs::ReadDir = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(directory))?;
    let mut paths: Vec<PathBuf> = entries.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    paths.sort();
    let mut cases: Vec<Case> = Vec::new();
    for path in paths.iter().filter(|path| path.extension().is_some_and(|extension| extension == "toml")) {
        cases.extend(load_file(path).with_context(|| path.display().to_string())?);
    }
    let tag: Option<String> = env::var("SYSHOLD_TEST_TAG").ok();
    cases.retain(|case| case.backend.is_none_or(|only| only == backend()));
    cases.retain(|case| case.architecture.as_ref().is_none_or(|only| only == env::consts::ARCH));
    cases.retain(|case| tag.as_ref().is_none_or(|tag| case.tags.contains(tag)));
    ensure!(!cases.is_empty(), "no case in {directory} is selected");
    Ok(cases)
}

fn load_file(path: &Path) -> Result<Vec<Case>> {
    let file: CaseFile = toml::from_str(&fs::read_to_string(path)?)?;
    let topic = path.file_stem().unwrap_or_default().display();
    let load_case = |own: toml::Table| {
        let name: String = format!("{topic}::{}", own.get("name").and_then(toml::Value::as_str).unwrap_or_default());
        let mut keys: toml::Table = file.defaults.clone();
        keys.extend(own);
        let case: Case = keys.try_into().with_context(|| name.clone())?;
        if case.is_harmful() {
            ensure!(case.harm.is_some() || case.state.is_some(), "{name} cannot fail without `harm` or `state`");
        } else {
            ensure!(case.works.is_some(), "{name} cannot fail without `works`");
        }
        Ok(Case { name, ..case })
    };
    file.case.iter().cloned().map(load_case).collect()
}
