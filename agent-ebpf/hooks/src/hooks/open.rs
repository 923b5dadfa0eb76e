//! Opening a file, or being passed one that is open.

use aya_ebpf::{macros::lsm, programs::LsmContext};
use syshold_abi::{Class, Identity, Kind, Marks, Name, RawVerdict, Text, Traits, routine};

use super::{
    attributes::{change, written_by},
    floor, pointer, scripts, staging,
};
use crate::{
    kernel::{
        File, Inode, Lookup, Slot, Task,
        errno::{EACCES, EPERM, UNHEARD},
    },
    marks::{self, identify},
    sandbox::{Outcome, Sandbox, Thread, hook},
};

#[lsm(hook = "file_open")]
fn file_open(context: LsmContext) -> i32 {
    let file: File = File(pointer(&context, 0));
    let outside = || {
        if file.writes()
            && !file.was_created()
            && let Some(file) = file.inode().and_then(|inode| inode.identity(false))
        {
            written_by(0, &file);
        }
    };
    let inside = |sandbox: &mut Sandbox| match Task::current().is_borrowed() {
        true => Ok(()),
        false => outcome(check_floor(sandbox, file)).and_then(|()| open(sandbox, file)),
    };
    hook(inside, outside)
}

// Each has a frame of its own, since together they are too deep for the stack. A call can return only a number.

#[inline(never)]
fn check_floor(sandbox: &mut Sandbox, file: File) -> i32 {
    floor::open(sandbox, file).err().unwrap_or(0)
}

#[inline(never)]
fn adopt(sandbox: &mut Sandbox, file: File) -> i32 {
    created(sandbox, file).err().unwrap_or(0)
}

#[inline(never)]
fn check_terminal(sandbox: &Sandbox, inode: Inode) -> i32 {
    // The user's other terminals are where questions are answered.
    identify(Some(inode)).map_or(EPERM, |terminal| if marks::is_own(sandbox.id, &terminal) { 0 } else { EACCES })
}

#[inline(never)]
fn judge_read(sandbox: &mut Sandbox, file: File, inode: Inode) -> i32 {
    read(sandbox, file, inode).err().unwrap_or(0)
}

#[inline(never)]
fn judge_write(sandbox: &mut Sandbox, file: File) -> i32 {
    let (mark, traits) =
        if file.only_appends() { (Marks::APPEND, Traits::APPEND) } else { (Marks::WRITE, Traits::empty()) };
    change(sandbox, &file.path(), Kind::WRITE, mark, traits).err().unwrap_or(0)
}

#[inline(always)]
fn outcome(errno: i32) -> Outcome {
    if errno == 0 { Ok(()) } else { Err(errno) }
}

#[inline(always)]
fn open(sandbox: &mut Sandbox, file: File) -> Outcome {
    let inode: Inode = file.inode().ok_or(EPERM)?;
    if inode.is_directory() || file.is_program() {
        return Ok(());
    }
    if file.was_created() || file.is_temporary() {
        return outcome(adopt(sandbox, file));
    }
    if inode.is_terminal() {
        return outcome(check_terminal(sandbox, inode));
    }
    // Its user may own the cgroup above, and whoever leaves the sandbox's cgroup leaves the hooks.
    if file.writes() && inode.is_of_cgroups() {
        return Err(EACCES);
    }
    if file.reads() {
        outcome(judge_read(sandbox, file, inode))?;
    }
    if file.writes() && inode.is_regular() { outcome(judge_write(sandbox, file)) } else { Ok(()) }
}

#[inline(always)]
fn created(sandbox: &mut Sandbox, file: File) -> Outcome {
    let inode: Inode = file.inode().ok_or(EPERM)?;
    let creation = sandbox.thread()?.creation.take(file.path().dentry);
    sandbox.adopt(&identify(Some(inode))?, creation.map_or(Marks::all(), |creation| creation.marks));
    if creation.is_some_and(|creation| creation.is_staged != 0) { staging::begin(sandbox, inode) } else { Ok(()) }
}

#[inline(always)]
fn read(sandbox: &mut Sandbox, file: File, inode: Inode) -> Outcome {
    let thread: &mut Thread = sandbox.thread()?;
    let mut class: Class = classify(sandbox, thread, &file.path().dentry.name());
    if let Some(lookup) = symlinked() {
        let slot: &mut Slot = Slot::take().ok_or(UNHEARD)?;
        let named: Name = slot.string(Text::Named, lookup.text());
        slot.give_back();
        class |= classify(sandbox, thread, &named);
    }
    if class.contains(Class::SECRET) && inode.is_regular() {
        read_secret(sandbox, thread, file, inode)?;
    }
    if !file.writes() && scripts::is_code(sandbox, thread, class, inode) {
        scripts::load(sandbox, file, inode, class.contains(Class::PINNED))?;
    }
    Ok(())
}

#[inline(never)]
fn classify(sandbox: &Sandbox, thread: &Thread, name: &Name) -> Class {
    let main: Class = if name.signature() == thread.heritage.main_script { Class::CODE } else { Class::empty() };
    sandbox.classify(*name) | main
}

/// The lookup that led here, if the caller may know the file by another name than its own.
#[inline(always)]
fn symlinked() -> Option<Lookup> {
    Task::current().lookup().filter(|lookup| lookup.followed_symlinks())
}

/// Writes the path of a file that is being opened, and the one that the caller gave if that differs.
#[inline(never)]
pub fn describe(slot: &mut Slot, file: File, identity: &Identity) {
    slot.report.file = *identity;
    slot.path(Text::Path, &file.path());
    if let Some(lookup) = symlinked() {
        slot.report.base = lookup.base().into();
        slot.text(Text::Named, Traits::PATH_CUT, |slot| _ = slot.push_kernel_string(lookup.text()));
    }
}

#[inline(always)]
fn read_secret(sandbox: &mut Sandbox, thread: &mut Thread, file: File, inode: Inode) -> Outcome {
    let secret: Identity = identify(Some(inode))?;
    if thread.secret != secret && !routine::read(true, &sandbox.file(file.path().dentry, &secret)) {
        let answer: RawVerdict = sandbox.hold(Kind::READ, |slot| describe(slot, file, &secret))?.answer;
        sandbox.add_marks(&secret, answer.marks);
        thread.secret = secret;
    }
    Ok(())
}

/// A descriptor arrives over a unix socket. The message is gone by now, so the call cannot be held, only refused.
#[lsm(hook = "file_receive")]
fn file_receive(context: LsmContext) -> i32 {
    let inside = |sandbox: &mut Sandbox| {
        let file: File = File(pointer(&context, 0));
        let inode: Inode = file.inode().ok_or(EPERM)?;
        if !file.writes() || !inode.is_regular() {
            return Ok(());
        }
        let identity: Identity = identify(Some(inode))?;
        let is_routine: bool = sandbox.has_written(&identity)
            || routine::change(&sandbox.file(file.path().dentry, &identity), Marks::WRITE);
        is_routine.then_some(()).ok_or(EPERM)
    };
    hook(inside, || ())
}
