//! Which files make up a policy, and how much say each has.

use std::path::{Path, PathBuf};

use anyhow::Result;
use toml::{Table, Value};

use super::{
    agent::{self, NO_PROFILE},
    builtin, requests,
    source::{Origin, Part, Reach, Source, Stack},
    trust::{self, WORKSPACE_POLICY},
};
use crate::{repository, state::Dirs, text::Escaped};

pub const HOST_POLICY: &str = "/etc/syshold/policy.toml";

/// The keys that count in a file that may only tighten.
const TIGHTENING_KEYS: [&str; 9] = [
    "version",
    "extends",
    "rule",
    "limits",
    "backend",
    "files.secrets",
    "files.databases",
    "files.closed",
    "environment.remove",
];

/// What the command line adds to the policies that are always read.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// A file, or the name of a built-in policy.
    pub file: Option<PathBuf>,
    pub profile: Option<String>,
    /// Leave the sandbox only its own listeners.
    pub no_network: bool,
}

#[derive(Debug, Default)]
pub struct Layers {
    /// The user's policy, a trusted workspace's and the one that was named. A later file overrides an earlier one.
    pub main: Vec<Part>,
    /// Decided on its own.
    pub host: Vec<Part>,
    /// The policies of the workspace and of its repository that the user has not trusted. Each is decided on its own.
    pub untrusted: Vec<Vec<Part>>,
    pub warnings: Vec<String>,
    /// How the places of rules begin that the end of the user's own policy overrides.
    pub earlier_files: Vec<String>,
}

impl Layers {
    pub fn read(
        sources: &Sources,
        presets: &[String],
        dirs: &Dirs,
        workspace: &Path,
        host_policy: &Path,
    ) -> Result<Self> {
        let mut layers: Self = Self::default();
        let named: Option<Source> = sources.file.as_deref().map(Source::named).transpose()?;
        let mut main: Stack<'_> = Stack::new(&dirs.home, Reach::Implied);
        match Source::read(&dirs.config.join("policy.toml"))? {
            Some(user) => main.push(user)?,
            None if named.is_none() => main.push(Source::named(Path::new(builtin::DEFAULT))?)?,
            None => {}
        }

        layers.earlier_files = main.parts.iter().map(|part| format!("{}:", part.source.origin)).collect();
        layers.earlier_files.extend(["built in".to_owned(), "built-in ".to_owned()]);

        let mut untrusted = Vec::new();
        let top = repository::top(workspace, &dirs.home.canonicalize().unwrap_or_default());
        for directory in top.filter(|top| *top != workspace).into_iter().chain([workspace]) {
            let base = (directory != workspace).then(|| directory.to_owned());
            // To name the workspace's own file with `--policy` is to trust it for this run.
            let planted = Source::read_planted(&directory.join(WORKSPACE_POLICY))?
                .filter(|planted| named.as_ref().is_none_or(|named| named.origin != planted.origin));
            let Some(planted) = planted else { continue };
            match trust::vouched(dirs, directory, &planted)? {
                Some(parts) => main.adopt(rebased(parts, &base)),
                None => untrusted.push((planted, base)),
            }
        }
        if let Some(named) = named {
            main.push(named)?;
        }
        if let Some(name) = sources.profile.as_deref().filter(|name| *name != NO_PROFILE) {
            main.push_over_builtins(agent::profile(name)?)?;
        }
        presets.iter().try_for_each(|name| main.push_over_builtins(requests::preset(name)?))?;
        requests::defer_pushes(&mut main)?;
        for (source, base) in untrusted {
            layers.add_untrusted(source, base, &main, dirs)?;
        }
        if let Some(source) = Source::read(host_policy)? {
            layers.add_host(source, dirs)?;
        }
        requests::open_models(&mut main, layers.host.iter())?;
        layers.main = main.parts;
        Ok(layers)
    }

    /// One file and what it extends, with no other layer.
    pub fn alone(name: &Path, dirs: &Dirs) -> Result<Self> {
        let mut main: Stack<'_> = Stack::new(&dirs.home, Reach::Implied);
        main.push(Source::named(name)?)?;
        requests::defer_pushes(&mut main)?;
        Ok(Self { main: main.parts, ..Self::default() })
    }

    fn add_untrusted(&mut self, source: Source, base: Option<PathBuf>, main: &Stack<'_>, dirs: &Dirs) -> Result<()> {
        let origin: Origin = source.origin.clone();
        let mut stack: Stack<'_> = Stack::new(&dirs.home, Reach::Builtins);
        stack.push(source)?;
        // Deciding the default policy again on its own would take back every exception that the user has made to it.
        stack.parts.retain(|part| !main.has(&part.source.origin));
        let ignored: Vec<String> =
            stack.parts.iter().filter(|part| part.source.origin == origin).flat_map(ignored_until_trusted).collect();
        self.untrusted.push(rebased(stack.parts, &base));
        if !ignored.is_empty() {
            self.warnings.push(format!(
                "{origin} is not trusted, so it can only tighten; ignored: {}. Read it, then run `syshold policy trust` in its directory",
                Escaped::new(&ignored.join(", "))
            ));
        }
        Ok(())
    }

    fn add_host(&mut self, source: Source, dirs: &Dirs) -> Result<()> {
        let mut stack: Stack<'_> = Stack::new(&dirs.home, Reach::Named);
        stack.push(source)?;
        for part in stack.parts.iter().filter(|part| part.source.path().is_some()) {
            let ignored: Vec<String> = loosening_keys(part).into_iter().filter(|key| key != "constraints").collect();
            if !ignored.is_empty() {
                let origin: &Origin = &part.source.origin;
                self.warnings
                    .push(format!("{origin} is the host's, so it can only tighten; ignored: {}", ignored.join(", ")));
            }
        }
        self.host = stack.parts;
        Ok(())
    }
}

fn rebased(parts: Vec<Part>, base: &Option<PathBuf>) -> Vec<Part> {
    parts.into_iter().map(|part| Part { base: base.clone().filter(|_| part.source.path().is_some()), ..part }).collect()
}

/// All that an untrusted file says to no effect.
fn ignored_until_trusted(part: &Part) -> Vec<String> {
    let bases = part.document.extends.iter().flatten().map(|name| name.get_ref());
    let files = bases.filter(|name| builtin::find(name).is_none()).map(|name| format!("extends `{name}`"));
    let rules = part.document.rule.iter().map(|rule| rule.get_ref()).filter(|rule| !rule.holds());
    let allowances = rules.map(|rule| format!("what rule `{}` allows", rule.id.0));
    loosening_keys(part).into_iter().chain(files).chain(allowances).collect()
}

/// The keys that a file sets and that do more than tighten.
fn loosening_keys(part: &Part) -> Vec<String> {
    let table: Table = part.source.text.parse().unwrap_or_default();
    let keys = table.into_iter().flat_map(|(key, value)| match value {
        Value::Table(inner) if key == "files" || key == "environment" => {
            inner.keys().map(|name| format!("{key}.{name}")).collect()
        }
        Value::Table(keys) if key == "keys" && keys.values().all(|lent| lent.as_bool() == Some(false)) => Vec::new(),
        Value::String(backend) if key == "backend" && backend != "ebpf" => vec![format!("backend `{backend}`")],
        _ => vec![key],
    });
    keys.filter(|key| !only_tightens(key)).collect()
}

/// Whether a key, written `table.name` or as a whole table, counts in a file that may only tighten.
pub fn only_tightens(key: &str) -> bool {
    TIGHTENING_KEYS.contains(&key)
}
