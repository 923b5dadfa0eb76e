//! Each test has a daemon of its own. A starting daemon kills orphans, so these run one at a time, and alone.

mod life;
mod maps;
mod service;

use std::sync::{Mutex, PoisonError};

use nix::sys::signal::Signal;
use syshold_tests::{Job, USER, World};
use syshold_vm_tests::require_ebpf;

fn alone(test: impl FnOnce(&World)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    require_ebpf();
    test(&World::without_daemon(USER));
}

fn stop(daemon: Job) {
    daemon.signal(Signal::SIGTERM);
    daemon.wait().ok();
}
