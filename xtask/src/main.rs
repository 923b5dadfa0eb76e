//! `cargo xtask`: builds, tests, demonstrates and measures syshold.

mod cargo;
mod ebpf;
mod host;
mod stamp;
mod vm;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// The status for a failure of xtask itself, which `vm` must keep apart from those of its command.
const FAILED: u8 = 125;

/// Each task installs what it lacks, says so first, and caches it under ~/.cache/syshold-xtask.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the eBPF hooks into agent-ebpf/hooks.o
    Ebpf(ebpf::Options),
    /// Run a command as root in a QEMU guest
    Vm(vm::Options),
}

fn main() -> ExitCode {
    let outcome: Result<u8> = match Task::parse() {
        Task::Ebpf(options) => ebpf::run(&options).map(|()| 0),
        Task::Vm(options) => vm::run(options),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        FAILED
    }))
}
