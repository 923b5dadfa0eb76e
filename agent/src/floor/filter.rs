//! Compiles the table of refusals into one seccomp program.

use std::{collections::BTreeMap, mem::offset_of};

use anyhow::{Context, Result};
use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data, sock_filter};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

use super::refusals::{self, NEWEST_CALL, Refusal, Test};

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

/// One program and not one for each errno: the kernel compiles each filter, and runs them all on a call that any of them
/// must look into.
pub fn compile() -> Result<Vec<sock_filter>> {
    let mut program: Vec<sock_filter> = known_calls_only().to_vec();
    for refusal in refusals::all() {
        let part: BpfProgram =
            compile_one(&refusal).with_context(|| format!("cannot refuse {} ({})", refusal.what, refusal.reason))?;
        program.extend(falling_through(&part));
    }
    program.push(statement(BPF_RET, libc::SECCOMP_RET_ALLOW));
    Ok(program)
}

/// `ENOSYS` for the 32-bit entry point, which seccompiler would answer by killing, and for numbers past our table,
/// which include all of x32.
fn known_calls_only() -> [sock_filter; 5] {
    [
        statement(BPF_LD | BPF_W | BPF_ABS, offset_of!(seccomp_data, arch) as u32),
        sock_filter { jf: 2, ..statement(BPF_JMP | BPF_JEQ, AUDIT_ARCH_X86_64) },
        statement(BPF_LD | BPF_W | BPF_ABS, offset_of!(seccomp_data, nr) as u32),
        sock_filter { jf: 1, ..statement(BPF_JMP | BPF_JGT, NEWEST_CALL as u32) },
        statement(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ]
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Where `part` would allow the call, goes on to whatever follows it.
fn falling_through(part: &BpfProgram) -> impl Iterator<Item = sock_filter> {
    part.iter().zip((0..part.len() as u32).rev()).map(|(instruction, remaining)| {
        let seccompiler::sock_filter { code, jt, jf, k } = *instruction;
        if (u32::from(code), k) == (BPF_RET, libc::SECCOMP_RET_ALLOW) {
            statement(BPF_JMP | BPF_JA, remaining)
        } else {
            sock_filter { code, jt, jf, k }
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
    SeccompFilter::new(calls, SeccompAction::Allow, refuse, TargetArch::x86_64)?.try_into()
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
mod tests {
    use libc::*;
    use nix::{errno::Errno, sys::prctl};

    use super::{compile, refusals, sock_filter, statement};
    use crate::{floor::refusals::Test, sys::process};

    /// What a call gets when the floor lets it pass.
    const PASSED: Errno = Errno::EDOTDOT;

    /// Makes the call under the floor's filter. An older filter answers it with [`PASSED`]; of two errnos the newer
    /// filter's wins, so the kernel's own filter engine decides and the call itself never runs.
    fn outcome(call: c_long, [a, b, c]: [u64; 3]) -> Errno {
        let backstop = [
            statement(BPF_LD | BPF_W | BPF_ABS, 0),
            sock_filter { jf: 3, ..statement(BPF_JMP | BPF_JEQ, call as u32) },
            // The low half of the fourth argument tells the call under test from the test's own.
            statement(BPF_LD | BPF_W | BPF_ABS, 40),
            sock_filter { jf: 1, ..statement(BPF_JMP | BPF_JEQ, 0x5eed) },
            statement(BPF_RET, SECCOMP_RET_ERRNO | PASSED as u32),
            statement(BPF_RET, SECCOMP_RET_ALLOW),
        ];
        under(&[&backstop, &compile().unwrap()], || process::filtered_call(call, [a, b, c, 0x5eed]))
    }

    fn under<T: Send>(filters: &[&[sock_filter]], work: impl FnOnce() -> T + Send) -> T {
        let filtered = || {
            prctl::set_no_new_privs().unwrap();
            filters.iter().for_each(|filter| process::install_filter(filter).unwrap());
            work()
        };
        std::thread::scope(|scope| scope.spawn(filtered).join().unwrap())
    }

    /// Arguments that pass the tests, with noise in the high half, which the kernel ignores and so must we.
    fn arguments_passing(tests: &[Test]) -> [u64; 3] {
        const NOISE: u64 = 1 << 32;
        let mut arguments = [0; 3];
        for test in tests {
            let (index, value) = match *test {
                Test::Is(index, value) | Test::Has(index, _, value) => (index, value.cast_unsigned()),
                Test::IsNot(index, _) => (index, 99),
                Test::NotNull(index) => (index, 0),
            };
            arguments[usize::from(index)] = NOISE | u64::from(value);
        }
        arguments
    }

    #[test]
    fn every_case_in_the_table_gets_its_errno() {
        for refusal in refusals::all() {
            for (call, tests) in &refusal.cases {
                assert_eq!(
                    outcome(*call, arguments_passing(tests)),
                    refusal.errno,
                    "{}: {call} {tests:?}",
                    refusal.what
                );
            }
        }
    }

    #[test]
    fn everyday_forms_of_the_same_calls_pass() {
        for (call, arguments) in [
            (SYS_socket, [AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0]),
            (SYS_socket, [AF_INET6, SOCK_DGRAM, IPPROTO_UDP]),
            (SYS_socket, [AF_UNIX, SOCK_SEQPACKET, 0]),
            (SYS_socket, [AF_NETLINK, SOCK_RAW, NETLINK_ROUTE]),
            (SYS_socketpair, [AF_UNIX, SOCK_STREAM, 0]),
            (SYS_setsockopt, [3, IPPROTO_TCP, TCP_NODELAY]),
            (SYS_clone, [CLONE_VM | CLONE_VFORK | SIGCHLD, 0, 0]),
            (SYS_unshare, [CLONE_FS, 0, 0]),
            (SYS_ioctl, [0, TCGETS as c_int, 0]),
            (SYS_seccomp, [SECCOMP_SET_MODE_FILTER as c_int, 0, 0]),
            (SYS_prlimit64, [0, RLIMIT_NOFILE as c_int, 1]),
            (SYS_prlimit64, [1, RLIMIT_RTTIME as c_int, 0]),
            (refusals::NEWEST_CALL, [0, 0, 0]),
        ] {
            assert_eq!(outcome(call, arguments.map(|argument| argument as u64)), PASSED, "{call} {arguments:?}");
        }
    }

    #[test]
    fn newer_calls_and_other_entry_points_do_not_exist() {
        const X32: c_long = 0x4000_0000;
        assert_eq!(outcome(refusals::NEWEST_CALL + 1, [0; 3]), Errno::ENOSYS);
        assert_eq!(outcome(X32 | SYS_getpid, [0; 3]), Errno::ENOSYS);
        assert_eq!(process::getpid_32().cast_unsigned(), std::process::id());
        assert_eq!(under(&[&compile().unwrap()], process::getpid_32), -ENOSYS);
    }
}
