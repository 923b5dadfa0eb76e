//! Compiles the table of refusals into one seccomp program.

use std::{collections::BTreeMap, env::consts::ARCH};

use anyhow::{Context, Result};
use libc::{BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_RET, sock_filter};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use syshold_sys::{
    arch::{AUDIT_ARCH, UNASSIGNED},
    cbpf::{LOAD_ARCH, LOAD_NUMBER, finish, jump, load_low},
    spawn::HANDOVER_FLAGS,
};

use super::refusals::{self, NEWEST_CALL, Refusal, Test};

const ALLOW: sock_filter = finish(libc::SECCOMP_RET_ALLOW);

/// One program and not one for each errno: the kernel compiles each filter, and runs them all on a call that any of them
/// must look into.
pub fn compile() -> Result<Vec<sock_filter>> {
    Ok([refusing(|_| true, None)?, vec![ALLOW]].concat())
}

/// The same in two filters: `traps` with the named refusals put before them, for a listener to answer, and the rest. If
/// the listener has gone, its calls fail too.
pub fn compile_around(traps: &[sock_filter]) -> Result<(Vec<sock_filter>, Vec<sock_filter>)> {
    let named = refusing(Refusal::is_named, Some(libc::SECCOMP_RET_USER_NOTIF))?;
    let silent = refusing(|refusal| !refusal.is_named(), None)?;
    Ok(([&named, traps, &[ALLOW]].concat(), [silent, vec![ALLOW]].concat()))
}

/// `program`, but with `action` for the kind of send by which a command hands over its listener.
pub fn on_handover(action: u32, program: &[sock_filter]) -> Vec<sock_filter> {
    let test = [
        LOAD_NUMBER,
        jump(BPF_JEQ, libc::SYS_sendmsg as u32, 0, 3),
        load_low(2),
        jump(BPF_JEQ, HANDOVER_FLAGS as u32, 0, 1),
        finish(action),
    ];
    [&test, program].concat()
}

/// Goes on past its end if it refuses nothing. `action` stands in for each errno.
fn refusing(is_wanted: fn(&Refusal) -> bool, action: Option<u32>) -> Result<Vec<sock_filter>> {
    let mut program: Vec<sock_filter> = known_calls_only();
    for refusal in refusals::all().into_iter().filter(is_wanted) {
        let part: BpfProgram =
            compile_one(&refusal).with_context(|| format!("cannot refuse {} ({})", refusal.what, refusal.reason))?;
        program.extend(falling_through(&part, action));
    }
    Ok(program)
}

/// `ENOSYS` for the 32-bit entry point, which seccompiler would answer by killing, and for numbers that Linux 6.12 does
/// not have, which a later kernel may use.
fn known_calls_only() -> Vec<sock_filter> {
    let unknown = finish(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    let mut program =
        vec![LOAD_ARCH, jump(BPF_JEQ, AUDIT_ARCH, 0, 2), LOAD_NUMBER, jump(BPF_JGT, NEWEST_CALL as u32, 0, 1), unknown];
    for gap in UNASSIGNED {
        program.extend([jump(BPF_JGE, gap.end as u32, 2, 0), jump(BPF_JGE, gap.start as u32, 0, 1), unknown]);
    }
    program
}

/// Where `part` would allow the call, goes on to whatever follows it.
fn falling_through(part: &BpfProgram, action: Option<u32>) -> impl Iterator<Item = sock_filter> {
    part.iter().zip((0..part.len() as u32).rev()).map(move |(instruction, remaining)| {
        let seccompiler::sock_filter { code, jt, jf, k } = *instruction;
        if (u32::from(code), k) == (BPF_RET, libc::SECCOMP_RET_ALLOW) {
            jump(BPF_JA, remaining, 0, 0)
        } else {
            sock_filter { code, jt, jf, k: action.filter(|_| u32::from(code) == BPF_RET).unwrap_or(k) }
        }
    })
}

fn compile_one(refusal: &Refusal) -> Result<BpfProgram, BackendError> {
    let mut calls: BTreeMap<i64, Vec<SeccompRule>> = BTreeMap::new();
    for (call, tests) in &refusal.cases {
        let rules: &mut Vec<SeccompRule> = calls.entry(*call).or_default();
        if !tests.is_empty() {
            rules.push(SeccompRule::new(tests.iter().map(condition).collect::<Result<_, _>>()?)?);
        }
    }
    let refuse: SeccompAction = SeccompAction::Errno(refusal.errno as u32);
    SeccompFilter::new(calls, SeccompAction::Allow, refuse, ARCH.try_into()?)?.try_into()
}

fn condition(test: &Test) -> Result<SeccompCondition, BackendError> {
    let bits = |value: i32| u64::from(value.cast_unsigned());
    let low = |index, operator, value| SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, bits(value));
    match *test {
        Test::Is(index, value) => low(index, SeccompCmpOp::Eq, value),
        Test::IsNot(index, value) => low(index, SeccompCmpOp::Ne, value),
        Test::Has(index, mask, value) => low(index, SeccompCmpOp::MaskedEq(bits(mask)), value),
        Test::NotNull(index) => SeccompCondition::new(index, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, 0),
    }
}

#[cfg(test)]
mod tests;
