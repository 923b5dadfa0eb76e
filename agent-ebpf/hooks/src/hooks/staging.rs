//! Files whose first write is held, so that the supervisor can take their name away until it has seen their bytes.

use aya_ebpf::macros::btf_map;
use syshold_abi::{Kind, RawVerdict, Ruling, Text, Traits};

use crate::{
    kernel::{
        CALLS, File, Inode, Table, Task,
        errno::{EPERM, UNHEARD},
    },
    marks::identify,
    sandbox::{Outcome, Sandbox, hook},
    shares::Share,
};

/// From an inode's address to an account. Unlike a mark, an entry forbids, so none is ever dropped to make room.
#[btf_map]
static STAGED: Table<u64, u32, { Share::Staged.capacity() }> = Table::new();

/// Whether a verdict orders staging. It is then for an open and no other call.
#[inline(always)]
pub fn is_ordered(answer: &RawVerdict) -> Result<bool, i32> {
    match answer.ruling.contains(Ruling::STAGE) {
        true if !is_in_open() => Err(EPERM),
        is_ordered => Ok(is_ordered),
    }
}

#[inline(always)]
fn is_in_open() -> bool {
    let call = Task::current().call();
    call.is(&CALLS.openat) || call.is(&CALLS.open) || call.is(&CALLS.creat) || call.is(&CALLS.openat2)
}

#[inline(always)]
pub fn begin(sandbox: &Sandbox, inode: Inode) -> Outcome {
    let insert = || STAGED.insert_new(&inode.0.address(), &sandbox.state.account);
    (Share::Staged.admit(sandbox.state.account, insert) || is_staged(inode)).then_some(()).ok_or(UNHEARD)
}

#[inline(always)]
pub fn end(inode: Inode) {
    let address = inode.0.address();
    if let Some(account) = STAGED.get(&address).map(|account| *account)
        && STAGED.take(&address)
    {
        Share::Staged.release(account);
    }
}

#[inline(always)]
pub fn is_staged(inode: Inode) -> bool {
    STAGED.get(&inode.0.address()).is_some()
}

/// A staged file is empty, so a mapping of it can write nothing before this.
#[inline(always)]
pub fn first_write(file: File) -> i32 {
    let inside = |sandbox: &mut Sandbox| {
        let inode = file.inode().ok_or(EPERM)?;
        let identity = identify(Some(inode))?;
        sandbox.hold(Kind::WRITE, |slot| {
            (slot.report.traits, slot.report.file) = (Traits::STAGED, identity);
            slot.path(Text::Path, &file.path());
        })?;
        end(inode);
        Ok(())
    };
    hook(inside, || ())
}
