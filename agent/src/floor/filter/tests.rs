use std::collections::BTreeSet;

use libc::*;
use nix::errno::Errno;
use syshold_sys::process;

use super::{compile, refusals};
use crate::floor::refusals::Test;

/// What a call gets when the floor lets it pass.
const PASSED: Errno = Errno::EDOTDOT;

fn outcome<const N: usize>(call: c_long, arguments: [u64; N]) -> Errno {
    let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    process::try_filter(&compile().unwrap(), call, arguments, PASSED).unwrap()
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
fn newer_calls_and_other_entry_points_do_not_exist() {
    const X32: c_long = 0x4000_0000;
    assert_eq!(outcome(refusals::NEWEST_CALL + 1, [0; 3]), Errno::ENOSYS);
    assert_eq!(outcome(refusals::UNASSIGNED.end - 1, [0; 3]), Errno::ENOSYS);
    assert_eq!(outcome(X32 | SYS_getpid, [0; 3]), Errno::ENOSYS);
    assert_eq!(process::getpid_32().cast_unsigned(), std::process::id());
    assert_eq!(process::under_filters(&[&compile().unwrap()], process::getpid_32), Ok(-ENOSYS));
}

const SYSCALLS: &str = include_str!("../../../../docs/syscalls.md");

fn section(title: &str) -> &'static str {
    SYSCALLS.split("\n## ").find(|section| section.starts_with(title)).unwrap()
}

/// The numbers that follow a name, and whether each has a dagger.
fn listed(text: &str) -> Vec<(c_long, bool)> {
    let words = text.split("` ").skip(1).filter_map(|rest| rest.split([',', ' ', '\n']).next());
    words.filter_map(|word| Some((word.trim_end_matches('†').parse().ok()?, word.ends_with('†')))).collect()
}

fn numbers(text: &str) -> BTreeSet<c_long> {
    listed(text).into_iter().map(|(number, _)| number).collect()
}

#[test]
fn the_docs_give_every_refusal() {
    for refusals::Refusal { what, errno, reason, .. } in refusals::all() {
        let row = format!("| {what} | `{errno:?}` | {reason} |");
        assert!(include_str!("../../../../docs/floor.md").contains(&row), "docs/floor.md lacks {row}");
    }
}

#[test]
fn the_docs_account_for_every_call_once() {
    let mut listed: Vec<c_long> = listed(SYSCALLS).into_iter().map(|(number, _)| number).collect();
    listed.sort();
    let known = (0..=refusals::NEWEST_CALL).filter(|number| !refusals::UNASSIGNED.contains(number));
    assert_eq!(listed, known.collect::<Vec<c_long>>());
}

#[test]
fn the_filter_refuses_what_the_docs_say_and_no_more() {
    // Newer kernels run this one without asking any filter, and it kills a caller that is not a probe.
    const URETPROBE: c_long = 335;
    let cases = refusals::all().into_iter().flat_map(|refusal| refusal.cases);
    let conditional: BTreeSet<c_long> = cases.filter(|(_, tests)| !tests.is_empty()).map(|(call, _)| call).collect();
    let refused = numbers(section("Refused"));
    for (call, has_dagger) in listed(SYSCALLS) {
        assert_eq!(has_dagger, conditional.contains(&call), "{call}");
        if !has_dagger && call != URETPROBE {
            assert_eq!(outcome(call, [0; 3]) != PASSED, refused.contains(&call), "{call}");
        }
    }
}
