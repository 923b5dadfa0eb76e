//! Forks and execs: the lineage, and holds on the programs that a rule concerns.

use aya_ebpf::{macros::lsm, programs::LsmContext};
use aya_log_ebpf::warn;
use syshold_abi::{Class, Kind, Name, Text, Traits, routine};

use super::pointer;
use crate::{
    kernel::{
        self, Binprm, File, Slot, Task,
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
    let thread: &mut Thread = sandbox.thread()?;
    // The hook runs again for the program in a `#!` line.
    let interpreter: Option<u64> = binprm.interpreter();
    if interpreter.is_none() {
        (thread.exec.argument_count, thread.exec.was_held) = (binprm.argument_count().saturating_sub(1), 0);
    } else if is_unlinked {
        return Err(EACCES);
    } else if thread.exec.was_held != 0 {
        // One call has one hold, and that was the script's.
        return Ok(());
    }

    let slot: &mut Slot = Slot::take().ok_or(UNHEARD)?;
    let named: Name = slot.string(Text::Named, interpreter.unwrap_or(binprm.invoked()));
    slot.give_back();
    if !routine::exec(!is_unlinked, || classify(sandbox, file, &named).contains(Class::EXEC)) {
        sandbox.hold(Kind::EXEC, |slot| {
            let list: u64 = Task::current().given_arguments();
            describe(slot, file);
            slot.string(Text::Named, binprm.invoked());
            interpreted(slot, binprm);
            let start: u64 = slot.title(Task::argument(list));
            thread.exec.judged[0] = slot.digest(start, 0);
            let start: u64 = slot.arguments(list + 8, thread.exec.argument_count, true);
            thread.exec.judged[1] = slot.digest(start, 0);
        })?;
        thread.exec.was_held = 1;
    }
    if interpreter.is_none() && !binprm.is_elf() {
        sandbox.note(Kind::SCRIPT, |slot| describe(slot, file));
    }
    Ok(())
}

#[inline(never)]
fn classify(sandbox: &Sandbox, file: File, named: &Name) -> Class {
    sandbox.classify(file.path().dentry.name()) | sandbox.classify(*named)
}

#[inline(never)]
fn is_agent(sandbox: &Sandbox, invoked: &Name) -> bool {
    sandbox.classify(*invoked).contains(Class::AGENT)
}

#[inline(always)]
fn describe(slot: &mut Slot, file: File) {
    slot.report.traits.set(Traits::UNLINKED, file.inode().is_none_or(|inode| inode.links() == 0));
    slot.path(Text::Path, &file.path());
}

/// Writes the path in the `#!` line, if one has been followed, and gives its name.
#[inline(always)]
fn interpreted(slot: &mut Slot, binprm: Binprm) -> Option<Name> {
    let interpreter: u64 = binprm.interpreter()?;
    slot.report.traits |= Traits::INTERPRETED;
    Some(slot.string(Text::Interpreter, interpreter))
}

/// The exec can no longer fail, and the new program has not run an instruction. The tracepoint after an exec will not do:
/// a recent kernel can preempt it, and then skips it.
#[lsm(hook = "bprm_committed_creds")]
fn bprm_committed_creds(context: LsmContext) -> i32 {
    if hook(|sandbox| started(sandbox, Binprm(pointer(&context, 0))), || ()) != 0 {
        Task::kill();
        warn!(
            &context,
            "killed process {}: it could not be shown to start with the arguments that were judged",
            Task::ids().0
        );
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

    let received: u64 = binprm.received_arguments();
    let mut program: Name = slot.string(Text::Named, binprm.invoked());
    let is_agent = is_agent(sandbox, &program);
    let begins_step = thread.heritage.driver.exec(slot.report.pid, parent == 0, is_agent);
    slot.report.traits.set(Traits::STEP, begins_step);
    let mut is_as_judged: bool = true;
    thread.heritage.main_script = program.signature();
    match interpreted(slot, binprm) {
        // The kernel has put the interpreter and the script where the first argument was.
        Some(interpreter) => program = interpreter,
        None => {
            let start: u64 = slot.title(received);
            is_as_judged = thread.exec.was_held == 0 || slot.digest(start, 0) == thread.exec.judged[0];
            if program.yields_to_title() && slot.end > start {
                program = slot.file_name(start, slot.end - 1);
            }
        }
    }
    thread.heritage.class = classify(sandbox, file, &program) & (Class::SHELL | Class::INTERPRETER);
    let rest: u64 = slot.skip_user_strings(received, binprm.argument_count() - thread.exec.argument_count);
    let start: u64 = slot.arguments(rest, thread.exec.argument_count, false);
    if binprm.interpreter().is_none() {
        thread.heritage.main_script = slot.file_name(slot.registers[0], slot.registers[1]).signature();
    }

    // Arguments are judged in the caller's memory, where another thread can swap them.
    let is_swapped: bool =
        thread.exec.was_held != 0 && !(is_as_judged && slot.digest(start, 0) == thread.exec.judged[1]);
    if !is_swapped && !slot.send(false) {
        kernel::add(&mut sandbox.state.lost, 1);
    }
    // After the report, so that the supervisor hears of the step before any call that is held in it.
    if slot.report.traits.contains(Traits::STEP) {
        kernel::add(&mut sandbox.state.step, 1);
    }
    slot.give_back();
    if is_swapped { Err(EPERM) } else { Ok(()) }
}
