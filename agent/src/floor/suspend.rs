//! Stops every process of a sandbox for a while, in an order in which no parent sees its child stopped.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::{
    sys::signal::{self, Signal},
    unistd::Pid,
};

use super::children;

const PATIENCE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(5);

/// Dropping it lets them go on. One that was stopped before stays so.
pub struct Suspension {
    /// Parents first.
    stopped: Vec<u32>,
}

impl Suspension {
    pub(super) fn below(keeper: u32) -> Result<Self> {
        let (mut suspension, start) = (Self { stopped: Vec::new() }, Instant::now());
        // Twice in a row, since a fork that was under way shows only afterwards.
        let mut quiet_rounds = 0;
        while quiet_rounds < 2 {
            ensure!(start.elapsed() < PATIENCE, "the sandbox's processes do not stop");
            quiet_rounds = if suspension.stop_children(keeper) { quiet_rounds + 1 } else { 0 };
            thread::sleep(POLL);
        }
        Ok(suspension)
    }

    /// Whether all were at rest already. A child is stopped only once its parent is, or a shell would report it.
    fn stop_children(&mut self, keeper: u32) -> bool {
        let (mut is_quiet, mut pids) = (true, Vec::from_iter(children(keeper)));
        while let Some(pid) = pids.pop() {
            let states = thread_states(pid);
            let is_new = !self.stopped.contains(&pid) && !states.iter().all(|state| b"TtZ".contains(state));
            self.stopped.extend(is_new.then_some(pid));
            // Again for one that runs: a call that the eBPF hooks hold continues its process at each restart.
            if is_new || states.contains(&b'R') {
                send(pid, Signal::SIGSTOP);
                is_quiet = false;
            } else {
                pids.extend(children(pid));
            }
        }
        is_quiet
    }
}

impl Drop for Suspension {
    fn drop(&mut self) {
        self.stopped.iter().rev().for_each(|&pid| send(pid, Signal::SIGCONT));
    }
}

fn send(pid: u32, signal: Signal) {
    let _ = signal::kill(Pid::from_raw(pid.cast_signed()), signal);
}

fn thread_states(pid: u32) -> Vec<u8> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let state = |stat: Vec<u8>| stat.get(stat.iter().rposition(|&byte| byte == b')')? + 2).copied();
    threads.filter_map(|thread| state(fs::read(thread.path().join("stat")).ok()?)).collect()
}
