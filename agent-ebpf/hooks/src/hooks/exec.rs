//! Forks and execs: the lineage, and holds on the programs that a rule concerns.

use aya_ebpf::{
    macros::{btf_tracepoint, lsm},
    programs::{BtfTracePointContext, LsmContext},
};
use aya_log_ebpf::warn;
use syshold_abi::{Class, Kind, Name, Text, Traits};

use super::pointer;
use crate::{
    kernel::{
        self, Binprm, File, Pointer, Slot, Task,
        errno::{EACCES, ENOMEM, EPERM, UNHEARD},
    },
    sandbox::{Outcome, Sandbox, THREADS, Thread, hook},
};

#[lsm(hook = "task_alloc")]
fn task_alloc(context: LsmContext) -> i32 {
    let inherit = |sandbox: &mut Sandbox| {
        THREADS.of(Task(pointer(&context, 0)), true).ok_or(ENOMEM)?.heritage = sandbox.thread()?.heritage;
        Ok(())
    };
    hook(inherit, || ())
}

#[lsm(hook = "bprm_check_security")]
fn bprm_check_security(context: LsmContext) -> i32 {
    hook(|sandbox| exec(sandbox, Binprm(pointer(&context, 0))), || ())
}

#[inline(always)]
fn exec(sandbox: &mut Sandbox, binprm: Binprm) -> Outcome {
    let file: File = binprm.file().ok_or(EPERM)?;
    let is_unlinked: bool = file.inode().ok_or(EPERM)?.links() == 0;
    // The hook runs again for the program in a `#!` line. One call has one hold, and that was the script's.
    if binprm.interpreter().is_some() {
        return if is_unlinked { Err(EACCES) } else { Ok(()) };
    }
    let thread: &mut Thread = sandbox.thread()?;
    (thread.exec.argument_count, thread.exec.was_held) = (binprm.argument_count(), 0);

    let slot: &mut Slot = Slot::take().ok_or(UNHEARD)?;
    let invoked: Name = slot.string(Text::Named, binprm.invoked());
    slot.give_back();
    if is_unlinked || classify(sandbox, file, &invoked).contains(Class::EXEC) {
        sandbox.hold(Kind::EXEC, |slot| {
            let list: u64 = Task::current().given_arguments();
            describe(slot, file);
            slot.string(Text::Named, binprm.invoked());
            let start: u64 = slot.title(list);
            thread.exec.judged[0] = slot.digest(start, 0);
            let start: u64 = slot.arguments(list, 1, binprm.argument_count());
            thread.exec.judged[1] = slot.digest(start, 0);
        })?;
        thread.exec.was_held = 1;
    }
    if !binprm.is_elf() {
        sandbox.note(Kind::SCRIPT, |slot| describe(slot, file));
    }
    Ok(())
}

#[inline(never)]
fn classify(sandbox: &Sandbox, file: File, named: &Name) -> Class {
    sandbox.classify(file.path().dentry.name()) | sandbox.classify(*named)
}

#[inline(always)]
fn describe(slot: &mut Slot, file: File) {
    slot.report.traits.set(Traits::UNLINKED, file.inode().is_none_or(|inode| inode.links() == 0));
    slot.path(Text::Path, &file.path());
}

/// The new program is in place and has not run an instruction.
#[btf_tracepoint(function = "sched_process_exec")]
fn sched_process_exec(context: BtfTracePointContext) -> i32 {
    if hook(|sandbox| started(sandbox, Binprm(Pointer::new(context.arg(2)))), || ()) != 0 {
        Task::kill();
        warn!(&context, "killed process {}: it could not be shown to start with the arguments that were judged", Task::ids().0);
    }
    0
}

#[inline(always)]
fn started(sandbox: &mut Sandbox, binprm: Binprm) -> Outcome {
    let (thread, file): (&mut Thread, File) = (sandbox.thread()?, binprm.file().ok_or(EPERM)?);
    let parent: u64 = thread.heritage.image;
    (thread.heritage.sandbox, thread.heritage.image) = (sandbox.id, kernel::unique());
    let slot: &mut Slot = sandbox.draft(Kind::STARTED).ok_or(UNHEARD)?;
    slot.report.number = parent;
    describe(slot, file);

    let list: u64 = Task::current().received_arguments();
    let mut program: Name = slot.string(Text::Named, binprm.invoked());
    let mut is_as_judged: bool = true;
    thread.heritage.main_script = program.signature();
    match binprm.interpreter() {
        // The kernel has put the interpreter and the script where the first argument was.
        Some(interpreter) => {
            slot.report.traits |= Traits::INTERPRETED;
            program = slot.string(Text::Interpreter, interpreter);
        }
        None => {
            let start: u64 = slot.title(list);
            is_as_judged = thread.exec.was_held == 0 || slot.digest(start, 0) == thread.exec.judged[0];
        }
    }
    thread.heritage.class = classify(sandbox, file, &program) & (Class::SHELL | Class::INTERPRETER);
    let count: u32 = binprm.argument_count();
    let start: u64 = slot.arguments(list, count + 1 - thread.exec.argument_count, count);
    if binprm.interpreter().is_none() {
        thread.heritage.main_script = slot.file_name(slot.registers[0], slot.registers[1]).signature();
    }

    // Arguments are judged in the caller's memory, where another thread can swap them.
    let is_swapped: bool =
        thread.exec.was_held != 0 && !(is_as_judged && slot.digest(start, 0) == thread.exec.judged[1]);
    if !is_swapped && !slot.send(false) {
        kernel::add(&mut sandbox.state.lost, 1);
    }
    slot.give_back();
    if is_swapped { Err(EPERM) } else { Ok(()) }
}
