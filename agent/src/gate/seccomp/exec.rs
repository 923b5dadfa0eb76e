//! Execs, and the images that they start.
//!
//! A process carries the number of its image in its soft `RLIMIT_RTTIME`, which a fork inherits and the floor keeps it
//! from setting. An exec cannot be made for a caller, and the gate never hears its result. So it gives the process a new
//! number and lets the kernel go on. At the next trapped call it sees whether the process has a new program, and which.

use std::{
    ffi::{OsStr, OsString},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, AtFlags, OFlag},
    sys::signal::{self, Signal},
    unistd::{self, AccessFlags, Pid},
};
use syshold_abi::{routine, steps::Driver};
use syshold_sys::notify;

use super::{
    caller::{Caller, Pages},
    images::{Image, Reader, Table, image_of},
    ledger::Identity,
    lock,
    names::At,
    node::{Found, Node},
    resolve::Route,
    rings::Rings,
    syscall::{Outcome, Return, Stop, Syscall},
};
use crate::{
    action::Kind,
    call::{Call, Event, Exec, ImageId, Names, Watch},
    floor::Floor,
    gate::Sink,
};

/// Room for what a `#!` line puts before the arguments.
const INTERPRETER_ROOM: usize = 2 * libc::PATH_MAX as usize;

/// The auxiliary vector and the random bytes that the kernel makes for each exec. A fork has the same.
#[derive(Clone, PartialEq, Eq)]
pub struct Fingerprint(Vec<u8>);

impl Fingerprint {
    fn of(caller: Caller) -> nix::Result<Self> {
        let mut vector: Vec<u8> = caller.report("auxv", 1024)?;
        let mut entries = vector.chunks_exact(16).map(bytemuck::pod_read_unaligned::<[u64; 2]>);
        let random: Option<u64> = entries.find_map(|[key, value]| (key == libc::AT_RANDOM).then_some(value));
        vector.extend(random.and_then(|address| caller.value::<[u8; 16]>(address).ok()).unwrap_or_default());
        Ok(Self(vector))
    }
}

/// An exec that the kernel was told to go on with.
pub struct Attempt {
    exec: Exec,
    program: Identity,
    /// Another thread could fork before the exec ends, and its child would carry the new number with the old program.
    had_other_threads: bool,
}

pub struct Images {
    watch: Arc<Watch>,
    agents: Names,
    sink: Sink,
    floor: Arc<Floor>,
    /// Locked after the ledger, where both are.
    known: Mutex<Table>,
}

impl Images {
    pub fn new(watch: Arc<Watch>, agents: Names, sink: Sink, floor: Arc<Floor>, keeper: i32) -> Self {
        Self { watch, agents, sink, floor, known: Mutex::new(Table::new(keeper.cast_unsigned())) }
    }

    /// Finds the caller's image, and reports its start if this is its first call.
    pub fn identify(&self, syscall: &mut Syscall<'_>) -> Result<(), Stop> {
        let id: ImageId = image_of(syscall.caller().0)?;
        self.enter(syscall, id);
        let is_unsettled = |image: &&mut Image| image.before.is_some() || image.attempt.is_some();
        let Some(image) = lock(&self.known).get(id).filter(is_unsettled).cloned() else { return Ok(()) };
        if let Some(before) = &image.before
            && *before == Fingerprint::of(syscall.caller())?
        {
            self.enter(syscall, image.parent);
        } else if let Some(attempt) = &image.attempt {
            self.enter(syscall, image.parent);
            self.start(syscall, id, attempt)?;
            self.enter(syscall, id);
        }
        Ok(())
    }

    fn enter(&self, syscall: &mut Syscall<'_>, id: ImageId) {
        syscall.attribute_to(id, lock(&self.known).reader(id));
    }

    fn start(&self, syscall: &mut Syscall<'_>, id: ImageId, attempt: &Attempt) -> Result<(), Stop> {
        let pid: Pid = syscall.caller().pid()?;
        let (exec, is_as_judged): (Exec, bool) = observe(syscall, attempt)?;
        let has_watched_interpreter: bool = exec.interpreter.as_ref().is_some_and(|path| is_named(&self.watch, path));
        // It is too late for an errno, but the program has not yet made a call that matters.
        let is_swapped = !is_as_judged && (is_watched(&self.watch, &exec) || !self.floor.may_read(&exec.path));
        let has_foreign_interpreter = exec.interpreter.as_ref().is_some_and(|path| !self.floor.may_read(path));
        if (has_watched_interpreter || has_foreign_interpreter || is_swapped)
            && let Err(stop) = syscall.ask(Call::Exec(exec.clone()))
        {
            if stop != Stop::Again && syscall.ensure_waiting().is_ok() {
                signal::kill(pid, Signal::SIGKILL)?;
            }
            return Err(stop);
        }
        // Both are locked until the events are sent, so that no other event of this image or of its step comes first.
        let ledger = syscall.ledger();
        let mut images = lock(&self.known);
        if let Some(image) = images.get(id).filter(|image| image.attempt.is_some()) {
            let is_agent = exec.invoked.file_name().is_some_and(|name| self.agents.matches(name));
            if image.driver.exec(pid.as_raw().cast_unsigned(), image.parent == ImageId::LAUNCHER, is_agent) {
                ledger.begin_step();
                (self.sink)(Event::Step(exec.argv.clone()));
            }
            image.attempt = None;
            image.before.take_if(|_| !attempt.had_other_threads);
            image.reader = self.watch.interpreter(&exec).map(|interpreter| {
                let main_script: Option<OsString> = exec.main_script().map(OsStr::to_owned);
                Arc::new(Reader { class: interpreter.class(), main_script })
            });
            (self.sink)(Event::Started { image: id, parent: image.parent, pid: pid.as_raw().cast_unsigned(), exec });
        }
        Ok(())
    }

    pub fn exec(&self, syscall: &mut Syscall<'_>, rings: &Rings, (start, path): At, argv: u64, flags: i32) -> Outcome {
        let route: Route = syscall.route(start, path)?;
        // Most execs fail here, in a search of PATH.
        let found: Found = route.find(AtFlags::from_bits_truncate(flags))?;
        if !found.file.metadata.is_file() {
            return Err(if found.file.metadata.is_symlink() { Errno::ELOOP } else { Errno::EACCES }.into());
        }
        unistd::faccessat(AT_FDCWD, found.file.pinned().as_str(), AccessFlags::X_OK, AtFlags::AT_EACCESS)?;
        let (argv, argv_cut): (Vec<OsString>, bool) = arguments(syscall, argv)?;
        let (path, identified): (PathBuf, bool) = (found.path()?, found.file.metadata.nlink() > 0);
        rings.permit(syscall, Kind::Exec, &found.file, path.clone())?;
        let invoked: PathBuf = if route.path.is_empty() { path.clone() } else { route.path.into() };
        let exec: Exec = Exec { path, invoked, identified, interpreter: None, argv, argv_cut };
        if is_watched(&self.watch, &exec) {
            syscall.ask(Call::Exec(exec.clone()))?;
        }
        // What one command has written is stamped before the next one can tell anybody of it.
        syscall.ledger().stamp_closed_files();
        let had_other_threads: bool = syscall.caller().status()?.has_other_threads()?;
        self.renumber(syscall, Attempt { exec, program: Identity::of(&found.file), had_other_threads })?;
        Ok(Return::Continue)
    }

    fn renumber(&self, syscall: &Syscall<'_>, attempt: Attempt) -> nix::Result<()> {
        let before: Option<Fingerprint> = Some(Fingerprint::of(syscall.caller())?);
        let [_, hard]: [u64; 2] = notify::realtime_limit(syscall.caller().0, None)?;
        let mut images = lock(&self.known);
        let parent = syscall.image();
        let driver: Driver = images.get(parent).map(|parent| parent.driver).unwrap_or_default();
        let id = images.add(Image { parent, before, attempt: Some(Arc::new(attempt)), reader: None, driver });
        let soft: u64 = hard.checked_sub(id.0).ok_or(Errno::EAGAIN)?;
        syscall.ensure_waiting()?;
        notify::realtime_limit(syscall.caller().0, Some([soft, hard])).map(drop)
    }
}

/// What really runs, and whether it is what the gate saw before the exec.
fn observe(syscall: &Syscall<'_>, Attempt { exec, program, .. }: &Attempt) -> nix::Result<(Exec, bool)> {
    let running: Node = Node::new(syscall.caller().open("exe", OFlag::O_PATH)?)?;
    let line: Vec<u8> = syscall.caller().report("cmdline", Exec::ARGV_LIMIT + INTERPRETER_ROOM)?;
    let words: Vec<&[u8]> = line.strip_suffix(b"\0").unwrap_or(&line).split(|&byte| byte == 0).collect();
    let arguments = |skipped: usize| cut(words.iter().skip(skipped).map(|word| Ok(word.to_vec())));
    let (argv, argv_cut): (Vec<OsString>, bool) = arguments(0)?;
    let is_same_file: bool = Identity::of(&running) == *program;
    if is_same_file && (&argv, argv_cut) == (&exec.argv, exec.argv_cut) {
        return Ok((exec.clone(), true));
    }
    // For a script the kernel puts interpreters, their options and the script's path in place of the first word.
    let is_script = |word: &&[u8]| word.ends_with(exec.invoked.as_os_str().as_bytes()) || word.starts_with(b"/dev/fd/");
    for (index, _) in words.iter().enumerate().skip(1).filter(|(_, word)| !is_same_file && is_script(word)) {
        let first: Vec<u8> = exec.argv.first().map(|word| word.as_bytes().to_vec()).unwrap_or_default();
        let given = [first].into_iter().chain(words[index + 1..].iter().map(|word| word.to_vec()));
        if cut(given.map(Ok))? == (exec.argv.clone(), exec.argv_cut) {
            return Ok((Exec { interpreter: Some(running.path()?), ..exec.clone() }, true));
        }
    }
    let (path, identified): (PathBuf, bool) = (running.path()?, running.metadata.nlink() > 0);
    let invoked: PathBuf = if is_same_file { exec.invoked.clone() } else { path.clone() };
    Ok((Exec { path, invoked, identified, interpreter: None, argv, argv_cut }, false))
}

fn arguments(syscall: &Syscall<'_>, array: u64) -> nix::Result<(Vec<OsString>, bool)> {
    let [mut list, mut texts] = [syscall.caller(); 2].map(Pages::new);
    let pointers = (0..).map(|index: u64| if array == 0 { Ok(0) } else { list.word(array.wrapping_add(8 * index)) });
    let words = pointers.take_while(|pointer| *pointer != Ok(0)).map(|word| texts.string(word?, Exec::ARGV_LIMIT));
    let (argv, is_cut): (Vec<OsString>, bool) = cut(words)?;
    // The kernel gives a program with no arguments an empty one.
    Ok((if argv.is_empty() { vec![OsString::new()] } else { argv }, is_cut))
}

fn is_named(watch: &Watch, program: &Path) -> bool {
    program.file_name().is_some_and(|name| watch.exec.matches(name))
}

fn is_watched(watch: &Watch, exec: &Exec) -> bool {
    !routine::exec(exec.identified, || is_named(watch, &exec.path) || is_named(watch, &exec.invoked))
}

/// As many words as fit in [`Exec::ARGV_LIMIT`] with a NUL after each, and whether anything was left out.
fn cut(words: impl Iterator<Item = nix::Result<Vec<u8>>>) -> nix::Result<(Vec<OsString>, bool)> {
    let (mut kept, mut room): (Vec<OsString>, usize) = (Vec::new(), Exec::ARGV_LIMIT);
    for word in words {
        let mut word: Vec<u8> = word?;
        let fits: bool = word.len() < room;
        word.truncate(room);
        room = room.saturating_sub(word.len() + 1);
        kept.push(OsString::from_vec(word));
        if !fits {
            return Ok((kept, true));
        }
    }
    Ok((kept, false))
}
