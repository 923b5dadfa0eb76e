//! The only test in its program, so that no other thread is at work when it forks.

use std::fs::File;

use nix::{
    sys::wait::{WaitStatus, waitpid},
    unistd::{ForkResult, dup2, fork},
};
use syshold_core::descriptors;

#[test]
#[expect(unsafe_code, reason = "the fork is the point")]
fn a_child_of_fork_finds_its_own_descriptors() {
    let mut shared = File::open("/dev/null").unwrap().into();
    assert_eq!(descriptors::path(&shared).unwrap(), "/dev/null");
    let other = File::open("/dev/zero").unwrap();

    // SAFETY: the harness's thread only waits, so it holds no lock.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        let is_own = dup2(&other, &mut shared).is_ok() && descriptors::path(&shared) == Ok("/dev/zero".into());
        // SAFETY: it ends the child without returning to the harness.
        unsafe { libc::_exit(i32::from(!is_own)) }
    };
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
}
