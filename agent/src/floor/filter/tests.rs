use std::{collections::BTreeSet, env::consts::ARCH};

use libc::*;
use nix::errno::Errno;
use syshold_sys::{arch::ABSENT, filter_trial};

use super::{compile, refusals};
use crate::floor::{
    account::{self, Listed},
    refusals::Test,
};

/// What a call gets when the floor lets it pass.
const PASSED: Errno = Errno::EDOTDOT;

fn outcome<const N: usize>(call: c_long, arguments: [u64; N]) -> Errno {
    let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    filter_trial::try_filter(&compile().unwrap(), call, arguments, PASSED).unwrap()
}

/// Arguments that pass the tests, with noise in the high half, which the kernel ignores and so must we.
fn arguments_passing(tests: &[Test]) -> [u64; 6] {
    const NOISE: u64 = 1 << 32;
    let mut arguments = [0; 6];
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
            assert_eq!(outcome(*call, arguments_passing(tests)), refusal.errno, "{}: {call} {tests:?}", refusal.what);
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
fn numbers_that_linux_6_12_lacks_do_not_exist() {
    let known = BTreeSet::from_iter(account::table(ARCH).into_iter().map(|call| call.1));
    // Newer kernels run this one of x86-64 without asking any filter.
    const UPROBE: c_long = 336;
    for number in (0..refusals::NEWEST_CALL + 9).chain([ABSENT]).filter(|it| !known.contains(it) && *it != UPROBE) {
        assert_eq!(outcome(number, [0; 3]), Errno::ENOSYS, "{number}");
    }
}

/// On arm64 only a 32-bit program has such a way in, which the case `deleting::32-bit-arm-program` tries.
#[test]
#[cfg(target_arch = "x86_64")]
fn other_entry_points_do_not_exist() {
    const X32: c_long = 0x4000_0000;
    assert_eq!(outcome(X32 | SYS_getpid, [0; 3]), Errno::ENOSYS);
    assert_eq!(filter_trial::getpid_32().cast_unsigned(), std::process::id());
    assert_eq!(filter_trial::under_filters(&[&compile().unwrap()], filter_trial::getpid_32), Ok(-ENOSYS));
}

#[test]
fn the_docs_give_every_refusal() {
    for refusals::Refusal { what, errno, reason, .. } in refusals::all() {
        let row = format!("| {what} | `{errno:?}` | {reason} |");
        assert!(include_str!("../../../../docs/floor.md").contains(&row), "docs/floor.md lacks {row}");
    }
}

#[test]
fn the_filter_refuses_what_the_docs_say_and_no_more() {
    let cases = refusals::all().into_iter().flat_map(|refusal| refusal.cases);
    let conditional: BTreeSet<c_long> = cases.filter(|(_, tests)| !tests.is_empty()).map(|(call, _)| call).collect();
    let refused = account::section("Refused");
    for Listed { name, has_dagger, .. } in account::listed(account::PAGE) {
        let Some(call) = account::number(name) else { continue };
        assert_eq!(has_dagger, conditional.contains(&call), "{name}");
        // Newer kernels run this one without asking any filter, and it kills a caller that is not a probe.
        if !has_dagger && name != "uretprobe" {
            assert_eq!(outcome(call, [0; 3]) != PASSED, refused.contains(&call), "{name}");
        }
    }
}
