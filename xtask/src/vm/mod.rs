//! QEMU guests, where eBPF can be loaded whatever the host allows.
//!
//! A guest's root is the host's, read-only under a tmpfs overlay, so it has the host's programs and cannot change the
//! host's files. It has no network device.

mod affinity;
mod apt;
mod guest;
mod kernel;
mod programs;
mod qemu;
mod share;

use std::{ffi::OsString, io, time::Duration};

use anyhow::Result;
pub use guest::Guest;
pub use kernel::{PACKAGES, Series};

use crate::{arch::Arch, cargo::Profile, cross::Cross};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value = "6.12")]
    kernel: Series,
    #[arg(long, default_value_t = Arch::HOST)]
    arch: Arch,
    /// Make the guest's clock count instructions, one a nanosecond, on one CPU
    #[arg(long, conflicts_with_all = ["cpus", "arch"])]
    count_instructions: bool,
    /// Boot systemd, and run the command as a service
    #[arg(long, conflicts_with = "arch")]
    systemd: bool,
    /// Use a debug build of syshold
    #[arg(long)]
    debug: bool,
    /// Use the syshold that was last built, if any
    #[arg(long)]
    no_build: bool,
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    cpus: u8,
    /// Stop the guest after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    timeout: u64,
    /// Add to the kernel's command line
    #[arg(long, value_name = "PARAMETERS", default_value = "")]
    append: String,
    /// The program and its arguments; use `sh -c` for a script
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Returns the command's status.
pub fn run(options: Options) -> Result<u8> {
    let profile: Profile = if options.debug { Profile::Debug } else { Profile::Release };
    let cross = Cross { arch: options.arch, profile };
    let syshold = match (options.arch == Arch::HOST, options.no_build) {
        (true, true) => profile.syshold(),
        (true, false) => profile.build()?,
        (false, true) => cross.syshold(),
        (false, false) => cross.build()?,
    };
    let guest: Guest = Guest {
        syshold: syshold.exists().then_some(syshold),
        arch: options.arch,
        count_instructions: options.count_instructions,
        systemd: options.systemd,
        cpus: options.cpus,
        timeout: Duration::from_secs(options.timeout),
        append: options.append,
        ..Guest::new(options.kernel)
    };
    guest.run(&options.command, &mut io::stdout(), &mut io::stderr())
}
