//! The `fcntl` hook. It answers a supervisor's [`Query`], and passes `F_SETFL` to `attributes` and `F_SETOWN` to `signals`.

use aya_ebpf::{macros::lsm, programs::LsmContext};
use syshold_abi::{Finding, Identity, Marks, Query, Rights};

use super::{attributes, floor, net, pointer, signals};
use crate::{
    kernel::{self, CONFIG, File, Inode, Task},
    marks,
    sandbox::{SANDBOXES, Sandbox, hook},
};

#[lsm(hook = "file_fcntl")]
fn file_fcntl(context: LsmContext) -> i32 {
    const F_GETFD: u32 = 1;
    const F_SETFL: u32 = 4;
    const O_APPEND: u64 = 0o2000;
    let (command, argument): (u32, u64) = (context.arg(1), context.arg(2));
    if command == F_GETFD
        && argument & Query::TAG_MASK == Query::TAG
        && Task::sandbox().is_none()
        && let reply @ 1.. = reply(File(pointer(&context, 0)), argument & !Query::TAG_MASK)
    {
        return kernel::status(Err(-reply));
    }
    if command == F_SETFL && argument & O_APPEND == 0 {
        return attributes::beyond_append(File(pointer(&context, 0)));
    }
    if kernel::fresh(&CONFIG.unscoped) == 0 {
        0
    } else {
        hook(|sandbox| signals::set_owner(sandbox, command, argument), || ())
    }
}

/// Zero for no answer. In a frame of its own, so that a hold has the stack to itself.
#[inline(never)]
fn reply(file: File, address: u64) -> i32 {
    answer(file, address).map_or(0, |finding| Query::REPLY + i32::from(finding.bits()))
}

/// `None` for anybody but the sandbox's supervisor.
#[inline(always)]
fn answer(file: File, address: u64) -> Option<Finding> {
    let mut query: Query = Query {
        sandbox: 0,
        token: 0,
        expected: Identity::default(),
        admit: 0,
        adopt: 0,
        begin_step: 0,
        forget: 0,
        rights: 0,
    };
    kernel::read_user(address, &mut query);
    let state = SANDBOXES.get(&query.sandbox).filter(|state| state.token == query.token)?;
    if query.begin_step != 0 {
        kernel::add(&mut state.step, 1);
    }
    if query.forget != 0 {
        kernel::add(&mut state.epoch, 1);
    }
    let sandbox: Sandbox = Sandbox { id: query.sandbox, state };
    let inode: Inode = file.inode()?;
    let identity: Identity = inode.identity(true)?;
    if query.admit != 0 {
        net::admit(sandbox.id, query.admit, inode);
    }
    if query.adopt != 0 && inode.is_terminal() {
        sandbox.adopt(&identity, Marks::empty());
    }
    if query.rights != 0 {
        floor::grant(sandbox.id, &identity, Rights::from_bits_retain(query.rights as u32));
    }
    let mut finding: Finding = Finding::empty();
    finding.set(Finding::EXPECTED, identity == query.expected);
    finding.set(Finding::OWN, marks::is_own(sandbox.id, &identity));
    finding.set(Finding::UNDISTURBED, sandbox.has_written(&identity));
    Some(finding)
}
