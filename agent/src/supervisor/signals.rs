//! Signals that are sent to syshold and meant for the command.

use std::{fs, thread};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};

const PASSED_ON: [Signal; 6] =
    [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2];

pub struct Signals(SigSet);

impl Signals {
    /// Call it before any thread is started, so that all inherit the mask.
    pub fn block() -> Result<Self> {
        // What we were started to ignore, as by nohup, is not passed on.
        let status: String = fs::read_to_string("/proc/self/status")?;
        let mask: Option<&str> = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        let ignored: u64 = u64::from_str_radix(mask.unwrap_or("0").trim(), 16)?;
        let set: SigSet = PASSED_ON.into_iter().filter(|&signal| ignored >> (signal as u32 - 1) & 1 == 0).collect();
        set.thread_block()?;
        Ok(Self(set))
    }

    /// Calls `deliver` for each, from a thread that lasts as long as the process.
    pub fn forward(self, deliver: impl Fn(Signal) + Send + 'static) -> Result<()> {
        thread::Builder::new().name("signals".into()).spawn(move || {
            while let Ok(signal) = self.0.wait() {
                deliver(signal);
            }
        })?;
        Ok(())
    }
}

/// Whether the sender wants the command to end.
pub fn is_terminating(signal: Signal) -> bool {
    !matches!(signal, Signal::SIGUSR1 | Signal::SIGUSR2)
}
