//! Code that an interpreter loads: its digest, whether it is what was expected there, and what a person should see of it.
//!
//! A gate fixes the bytes before they come here, so what is hashed is what runs. Nothing here decides.

mod diff;
mod excerpt;
mod expected;
mod opaque;
mod pin;
mod store;
#[cfg(test)]
mod tests;

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use nix::errno::Errno;

pub(crate) use diff::lines as diff;
pub use pin::Pin;
pub use store::stored;

use crate::{
    action::{Action, Digest, Facts, Kind, Lineage, Program, Script, Target},
    call::{Call, Exec, Interpreter, Load, Object, Request, Unreadable, Watch},
    floor::Floor,
    policy::Policy,
    text::Escaped,
};
use expected::Expected;
use pin::Pins;
use store::Store;

const NULL_DEVICE: u64 = libc::makedev(1, 3);
/// How the names of shell scripts and makefiles end.
const SHELL_CODE: [&[u8]; 7] = [b".sh", b".bash", b".zsh", b".ksh", b"rc", b".mk", b"makefile"];

#[must_use]
#[derive(Debug)]
pub enum Inspection {
    NotCode,
    /// The interpreter can do without this file, and must. It is worth neither a question nor a record.
    Refuse(Errno),
    Code(Code),
}

#[derive(Clone, Debug)]
pub struct Code {
    pub action: Action,
    /// What joins the lineage, if the bytes are known.
    pub script: Option<Script>,
    /// The program will run code that its lineage does not show.
    pub opaque: bool,
    /// Nothing here needs to see the next load of this file, while it stays unchanged.
    pub repeat: bool,
    /// A diff, or why there are no bytes. Safe to print.
    pub details: Vec<String>,
}

pub struct Scripts {
    policy: Arc<Policy>,
    floor: Arc<Floor>,
    workspace: PathBuf,
    watch: Watch,
    pins: Pins,
    login: Vec<Expected>,
    store: Store,
    /// Whether a second load of an unchanged file is sure to be decided as the first was.
    may_repeat: bool,
    /// Unexpected bytes that a process was allowed. Python opens its script twice, and `#!` is an exec and then a load.
    approved: HashSet<(u32, Target, Digest)>,
}

impl Scripts {
    /// Reads the pinned files and the login files, so it must come before the sandbox starts.
    pub fn open(
        pins: &[Pin],
        policy: Arc<Policy>,
        floor: Arc<Floor>,
        workspace: &Path,
        sandbox: &Path,
    ) -> Result<Self> {
        let pins: Pins = Pins::read(pins, workspace)?;
        let login: Vec<Expected> = policy.login_files().iter().map(|path| Expected::login(path)).collect();
        let mut watch: Watch = policy.watch();
        pins.widen(&mut watch);
        // With a pin, any file may come to stand in its place, and node opens that file by its real name.
        watch.plain_loads_pass &= pins.is_empty();
        let may_repeat: bool = pins.is_empty() && policy.scripts_are_uniform();
        let (workspace, store): (PathBuf, Store) = (workspace.to_owned(), Store::new(sandbox));
        Ok(Self { policy, floor, workspace, watch, pins, login, store, may_repeat, approved: HashSet::new() })
    }

    /// The policy's watch, and what the pins add to it.
    pub fn watch(&self) -> &Watch {
        &self.watch
    }

    /// The floor must allow the call's file to be read. For an exec, `lineage` ends with the new program.
    pub fn inspect(&mut self, request: &Request, lineage: &Lineage) -> Inspection {
        match (&request.call, lineage.actor()) {
            (Call::Load(load), _) if self.pins.is_cached_bytecode(load) => Inspection::Refuse(Errno::ENOENT),
            (Call::Load(load), actor) => self.load(load, request.actor.pid, actor.unwrap_or(&Program::default())),
            (Call::Exec(exec), _) => self.exec(exec, request.actor.pid),
            _ => Inspection::NotCode,
        }
    }

    /// Takes note of code that is about to be released.
    pub fn allowed(&mut self, request: &Request, code: &Code) {
        let was_unexpected: bool = code.action.facts.intersects(Facts::PIN_CHANGED | Facts::LOGIN_CHANGED);
        if let Some(script) = code.script.as_ref().filter(|_| was_unexpected) {
            self.approved.insert((request.actor.pid, code.action.target.clone(), script.sha256));
        }
    }

    /// Whether a program that has started takes its code from somewhere that no load will show.
    pub fn is_opaque(&self, exec: &Exec) -> bool {
        self.watch.interpreter(exec).is_some_and(|interpreter| opaque::is_started_blind(exec, interpreter))
    }

    /// The lines of the lineage's scripts that most likely cause the action. Safe to print.
    pub fn excerpts(&self, action: &Action, lineage: &Lineage) -> Vec<String> {
        excerpt::lines(action, lineage, &self.workspace, |script| self.text(script))
    }

    /// The bytes that were judged, unless they are a secret's, or were not kept and have changed since.
    pub fn text(&self, script: &Script) -> Option<Arc<[u8]>> {
        if self.is_secret(&script.path) {
            return None;
        }
        let from_disk = || self.read(&script.path).ok().filter(|bytes| Digest::of(bytes) == script.sha256);
        self.store.get(script.sha256).or_else(from_disk)
    }

    /// What the user should hear of, since the last call. The lines are safe to print.
    pub fn take_notes(&mut self) -> Vec<String> {
        self.store.take_notes()
    }

    /// Writes the judged bytes that are still in memory.
    pub fn flush(&mut self) {
        self.store.flush();
    }

    /// What [`Self::inspect`] does with a load.
    pub fn load(&mut self, load: &Load, pid: u32, actor: &Program) -> Inspection {
        let Load { file, named, content } = load;
        let is_shell: bool = self.is_shell(actor);
        let login = self.login.iter().filter(|login| is_shell && login.shares_name(load) && login.is_source_of(load));
        let expected: Vec<&Expected> = self.pins.concerning(load, pid, actor).chain(login).collect();
        let nothing: Arc<[u8]> = Arc::default();
        let is_null: bool = file.metadata.file_type().is_char_device() && file.metadata.rdev() == NULL_DEVICE;
        let content: Result<&Arc<[u8]>, &Unreadable> = if is_null { Ok(&nothing) } else { content.as_ref() };
        if expected.is_empty() && (is_null || file.metadata.is_dir()) {
            return Inspection::NotCode;
        }

        let mut code: Code = self.compare(&file.path, content, &expected, pid);
        code.action.facts.set(Facts::OWN, file.own);
        code.repeat = code.script.is_some() && expected.is_empty() && self.may_repeat;
        let is_main: bool = actor.argv.iter().any(|word| Path::new(word).file_name() == named.file_name());
        match content {
            Ok(bytes) => {
                // What a script of the user's own evaluates is as much theirs as the system's scripts are the system's.
                code.opaque = self.floor.may_write(&file.path)
                    && if is_shell { opaque::shell_evaluates(bytes) } else { is_main && opaque::evaluates(bytes) };
                self.keep(&code, bytes);
            }
            // No worse than code from a pipe, so it is opaque and no more.
            Err(_) if expected.is_empty() && (is_pipe(file) || is_shell && !is_main && self.may_be_data(load)) => {
                code.action.target = Target::Path(named.clone());
                code.action.facts.remove(Facts::UNREADABLE);
            }
            Err(_) => {}
        }
        Inspection::Code(code)
    }

    /// A pinned file may have become a binary, or have gained a `#!` line that names no interpreter of ours.
    fn exec(&mut self, exec: &Exec, pid: u32) -> Inspection {
        let Some((pin, path)) = self.pins.run_by(exec, pid) else { return Inspection::NotCode };
        let content: Result<Arc<[u8]>, Unreadable> = self.read(&path);
        let code: Code = self.compare(&path, content.as_ref(), &[pin], pid);
        if !code.action.facts.contains(Facts::PIN_CHANGED) {
            return Inspection::NotCode;
        }
        content.iter().for_each(|bytes| self.keep(&code, bytes));
        Inspection::Code(code)
    }

    fn compare(&self, path: &Path, content: Result<&Arc<[u8]>, &Unreadable>, expected: &[&Expected], pid: u32) -> Code {
        let sha256: Option<Digest> = content.ok().map(|bytes| Digest::of(bytes));
        let mut action: Action =
            Action { kind: Kind::Script, target: Target::Path(path.into()), facts: Facts::empty() };
        let mut details: Vec<String> = Vec::new();
        if let Err(why) = content {
            action.facts |= Facts::UNREADABLE;
            details.push(format!("{} cannot be read: {why}", Escaped::new(path)));
        }
        let is_approved = |one: &Expected| sha256.is_some_and(|it| self.approved.contains(&(pid, one.target(), it)));
        for (index, broken) in expected.iter().filter(|one| !one.is_met_by(sha256) && !is_approved(one)).enumerate() {
            action.facts |= broken.fact;
            if index == 0 {
                action.target = broken.target();
                let is_secret: bool = self.is_secret(path) || self.is_secret(&broken.named);
                details.extend(broken.explain(path, sha256, content.ok().filter(|_| !is_secret)));
            }
        }
        action.facts.set(Facts::WORKSPACE, action.target.path().is_some_and(|it| it.starts_with(&self.workspace)));
        let script: Option<Script> = sha256.map(|sha256| Script { path: path.to_owned(), sha256 });
        Code { action, opaque: script.is_none(), script, repeat: false, details }
    }

    fn keep(&mut self, code: &Code, bytes: &[u8]) {
        if let Some(script) = code.script.as_ref().filter(|script| !self.is_secret(&script.path)) {
            self.store.put(script.sha256, bytes);
        }
    }

    /// Reads a path that the sandbox chose, if the sandbox could read it too.
    fn read(&self, path: &Path) -> Result<Arc<[u8]>, Unreadable> {
        let file: Object = Object::at(path, false)?;
        if !self.floor.may_read(&fs::read_link(file.pinned_path())?) {
            return Err(Unreadable::Io(Errno::EACCES.into()));
        }
        expected::read(&file)
    }

    /// A shell also opens what it redirects: a growing log, a huge table, the file behind a here-document.
    fn may_be_data(&self, Load { file, named, .. }: &Load) -> bool {
        let is_code = |name: &OsStr| {
            let lower: Vec<u8> = name.as_bytes().to_ascii_lowercase();
            self.watch.code.matches(name) || SHELL_CODE.iter().any(|ending| lower.ends_with(ending))
        };
        file.metadata.is_file()
            && file.metadata.mode() & 0o111 == 0
            && ![named, &file.path].iter().filter_map(|path| path.file_name()).any(is_code)
    }

    fn is_secret(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| self.policy.is_secret(name))
    }

    fn is_shell(&self, program: &Program) -> bool {
        let runs = |shell: &Interpreter| program.names.iter().any(|name| shell.name.matches(name));
        self.watch.interpreters.iter().any(|interpreter| interpreter.opens_only_code && runs(interpreter))
    }
}

/// A pipe with no name, as in `bash <(curl …)`. A FIFO on disk stands where a script was expected.
fn is_pipe(file: &Object) -> bool {
    file.metadata.file_type().is_fifo() && fs::read_link(file.pinned_path()).is_ok_and(|name| name.is_relative())
}
