//! Pins, and the ways in which an interpreter can be led to run something else in a pinned file's place.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::expected::Expected;
use crate::{
    action::{Digest, Program},
    call::{Exec, Load, Pattern, Watch},
    text::Escaped,
};

/// A gate's tables of names are small.
const PIN_LIMIT: usize = 100;
const WILDCARD_LIMIT: usize = 16;

/// These resolve a script's symlinks themselves, so no open names the path that they were given.
const RESOLVERS: [&str; 2] = ["node", "nodejs"];

/// `PATH` or `PATH=SHA256`: an upstream gate inspected these bytes at this path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    pub path: PathBuf,
    /// None for whatever is there when the sandbox begins.
    pub sha256: Option<Digest>,
}

impl From<OsString> for Pin {
    fn from(text: OsString) -> Self {
        let split = || {
            let mut parts = text.as_bytes().rsplitn(2, |byte| *byte == b'=');
            let sha256: Digest = str::from_utf8(parts.next()?).ok()?.parse().ok()?;
            Some(Self { path: OsStr::from_bytes(parts.next()?).into(), sha256: Some(sha256) })
        };
        split().unwrap_or_else(|| Self { path: text.into(), sha256: None })
    }
}

pub struct Pins(Vec<Expected>);

impl Pins {
    pub fn read(pins: &[Pin], workspace: &Path) -> Result<Self> {
        ensure!(pins.len() <= PIN_LIMIT, "{} files are pinned, and the most is {PIN_LIMIT}", pins.len());
        let read = |Pin { path, sha256 }: &Pin| {
            let is_mistyped: bool = sha256.is_none() && path.as_os_str().as_bytes().contains(&b'=');
            let hint: &str = if is_mistyped { " (a SHA-256 is 64 hexadecimal digits)" } else { "" };
            let failure = || format!("cannot pin `{}`{hint}", Escaped::new(path));
            ensure!(!workspace.join(path).is_dir(), "{}: it is a directory", failure());
            Expected::pin(&workspace.join(path), *sha256).with_context(failure)
        };
        pins.iter().map(read).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the names under which a pinned file, or something in its place, is opened or executed.
    pub fn widen(&self, watch: &mut Watch) {
        let exact = |name: &OsStr| Pattern::Exact(name.as_bytes().to_vec());
        let bytecode = |head: Vec<u8>| Pattern::Around { head, tail: b".pyc".to_vec() };
        let names: BTreeSet<Pattern> = self.paths().filter_map(Path::file_name).map(exact).collect();
        let mut caches: BTreeSet<Pattern> =
            self.paths().filter_map(module_prefix).map(Vec::from).map(bytecode).collect();
        if caches.len() > WILDCARD_LIMIT {
            caches = BTreeSet::from([bytecode(Vec::new())]);
        }
        if !self.is_empty() {
            watch.exec.0.extend(RESOLVERS.map(OsStr::new).map(exact).into_iter().chain(names.clone()));
            watch.pinned.0.extend(names.into_iter().chain(caches));
        }
    }

    /// Whether this is `NAME.TAG.pyc` for a pinned `NAME.py`. Python trusts such a file on the strength of a timestamp,
    /// and compiles the source if it cannot open it. Any directory counts, since `PYTHONPYCACHEPREFIX` moves the cache.
    pub fn is_cached_bytecode(&self, load: &Load) -> bool {
        let name: &[u8] = load.named.file_name().unwrap_or_default().as_bytes();
        let mut rests = self.paths().filter_map(module_prefix).filter_map(|prefix| name.strip_prefix(prefix));
        rests.any(|rest| rest.ends_with(b".pyc"))
    }

    /// The pins whose bytes this load should have.
    pub fn concerning<'a>(&'a self, load: &Load, pid: u32, actor: &Program) -> impl Iterator<Item = &'a Expected> {
        // With the source gone, Python imports `NAME.pyc` from beside it.
        let source: Option<PathBuf> =
            load.named.extension().filter(|it| *it == "pyc").map(|_| load.named.with_extension("py"));
        // The first code that node loads is its main script, wherever a symlink led at the moment when it looked.
        let is_manifest = |path: &Path| path.ends_with("package.json");
        let is_first: bool = !is_manifest(&load.named) && actor.scripts.iter().all(|script| is_manifest(&script.path));
        let is_main: bool = is_first && !self.is_empty() && actor.names.iter().any(|name| is_resolver(name));
        let main: Option<PathBuf> = actor.argv.get(1).filter(|_| is_main).and_then(|word| as_seen_by(pid, word));
        let others: Vec<PathBuf> = source.into_iter().chain(main).collect();
        self.0.iter().filter(move |pin| pin.is_source_of(load) || others.iter().any(|path| pin.is_named_by(path)))
    }

    /// The pin that an exec runs, itself or as node's script, and the file that is in its place now.
    pub fn run_by(&self, exec: &Exec, pid: u32) -> Option<(&Expected, PathBuf)> {
        self.0.iter().find_map(|pin| {
            let names = |word: &OsStr| as_seen_by(pid, word).is_some_and(|path| pin.is_named_by(&path));
            let now: Option<PathBuf> = pin.named.canonicalize().ok();
            if now.as_ref() == Some(&exec.path) || pin.is_named_by(&exec.path) || names(exec.invoked.as_os_str()) {
                return Some((pin, exec.path.clone()));
            }
            let is_node: bool = [&exec.path, &exec.invoked].iter().filter_map(|it| it.file_name()).any(is_resolver);
            let script: &OsString = exec.argv.iter().skip(1).find(|word| !word.as_bytes().starts_with(b"-"))?;
            now.filter(|_| is_node && names(script)).map(|now| (pin, now))
        })
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().flat_map(Expected::paths)
    }
}

fn is_resolver(name: &OsStr) -> bool {
    RESOLVERS.iter().any(|resolver| name == *resolver)
}

/// `NAME.` of `NAME.py`.
fn module_prefix(path: &Path) -> Option<&[u8]> {
    path.file_name()?.as_bytes().strip_suffix(b"py").filter(|prefix| prefix.ends_with(b"."))
}

fn as_seen_by(pid: u32, path: &OsStr) -> Option<PathBuf> {
    Some(fs::read_link(format!("/proc/{pid}/cwd")).ok()?.join(path))
}
