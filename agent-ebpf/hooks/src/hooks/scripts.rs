//! An interpreter opens code, reads it and closes it.

use aya_ebpf::{
    macros::{fexit, lsm},
    programs::{FExitContext, LsmContext},
};
use syshold_abi::{
    Class, Hold, Identity, Kind, Ruling,
    routine::{self, Reading},
};

use super::{attributes, open::describe, pointer};
use crate::{
    kernel::{self, File, Inode, Pointer, Task, errno::EACCES},
    marks::identify,
    sandbox::{Outcome, Sandbox, Thread},
    seals,
};

#[inline(always)]
pub fn is_code(sandbox: &Sandbox, thread: &Thread, name: Class, inode: Inode) -> bool {
    match routine::reading(thread.heritage.class, name, inode.is_regular()) {
        Reading::Data => false,
        Reading::Code => true,
        // A hook does not know the floor, so for a sandbox of root's the gate looks again.
        Reading::CodeUnlessSystem => {
            !inode.is_synthetic() && !routine::is_system(inode.owner(), inode.mode().into(), || sandbox.state.uid == 0)
        }
    }
}

#[inline(always)]
pub fn load(sandbox: &mut Sandbox, file: File, inode: Inode, is_pinned: bool) -> Outcome {
    let script: Identity = identify(Some(inode))?;
    let seal: u64 = seals::seal(inode, &script);
    let serial: u64 = match sandbox.last_load(&script).filter(|last| last.seal == seal && last.repeat != 0) {
        Some(last) if !is_pinned => {
            let serial: u64 = last.serial;
            if serial != 0 {
                sandbox.note(Kind::RELOADED, |slot| slot.report.number = serial);
            }
            serial
        }
        _ => {
            let hold: Hold = sandbox.hold(Kind::LOAD, |slot| {
                slot.report.number = seal;
                describe(slot, file, &script);
            })?;
            if seal == 0 {
                return Ok(());
            }
            let serial: u64 = if hold.answer.ruling.contains(Ruling::UNSEALED) { 0 } else { hold.serial };
            sandbox.remember_load(&script, seal, serial, hold.answer.ruling.contains(Ruling::REPEAT));
            serial
        }
    };
    if serial == 0 { Ok(()) } else { sandbox.guard_script(file, &script, seal) }
}

#[inline(always)]
fn reads_stale_script(file: Pointer) -> bool {
    seals::is_stale(File(file)) && Task::sandbox().is_some()
}

/// Before every read and write. A writer outside the sandbox is never refused, so the reader is.
#[lsm(hook = "file_permission")]
fn file_permission(context: LsmContext) -> i32 {
    const MAY_WRITE: u32 = 2;
    if context.arg::<u32>(1) & MAY_WRITE != 0 {
        return attributes::before_write(File(pointer(&context, 0)));
    }
    kernel::status(if reads_stale_script(pointer(&context, 0)) { Err(EACCES) } else { Ok(()) })
}

/// After it. If the writer came between the check and the copy, the bytes are in the reader's memory already.
#[fexit(function = "vfs_read")]
fn vfs_read(context: FExitContext) -> i32 {
    if context.arg::<i64>(4) > 0 && reads_stale_script(Pointer::new(context.arg(0))) {
        Task::kill();
    }
    0
}

#[lsm(hook = "file_free_security")]
fn file_free_security(context: LsmContext) -> i32 {
    seals::closed(File(pointer(&context, 0)));
    0
}
