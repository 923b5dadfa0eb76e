//! `cargo xtask`: builds, tests, demonstrates and measures syshold.

mod arch;
mod bench;
mod cargo;
mod cores;
mod cross;
mod demo;
mod ebpf;
mod eval;
mod host;
mod package;
mod rustc;
mod stamp;
mod test;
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
    /// Show syshold at work, with no root
    Demo(demo::Options),
    /// Run the lints and the tests, on the host and in guests
    Test(test::Options),
    /// Run the whole corpus on both back ends, and print its tables
    Corpus(test::Choice),
    /// Kill and stop each part of syshold at random moments, on both back ends
    Faults(test::Faults),
    /// Measure what a sandbox costs
    Bench(bench::Options),
    /// Build a Debian package, a tarball and a wheel under target/
    Package(package::Options),
    /// Measure a model as a judge
    Eval(eval::Options),
    /// Build the eBPF hooks into agent-ebpf/hooks.o
    Ebpf(ebpf::Options),
    /// Run a command as root in a QEMU guest
    Vm(vm::Options),
}

fn main() -> ExitCode {
    let outcome: Result<u8> = match Task::parse() {
        Task::Demo(options) => demo::run(&options).map(|()| 0),
        Task::Test(options) => test::run(options).map(|()| 0),
        Task::Corpus(guests) => test::corpus(&guests).map(|()| 0),
        Task::Faults(options) => test::faults(&options).map(|()| 0),
        Task::Bench(options) => bench::run(&options).map(|()| 0),
        Task::Package(options) => package::run(&options).map(|()| 0),
        Task::Eval(options) => eval::run(&options).map(|()| 0),
        Task::Ebpf(options) => ebpf::run(&options).map(|()| 0),
        Task::Vm(options) => vm::run(options),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        FAILED
    }))
}
