//! `syshold demo`, from the checkout. Unless eBPF is asked for, it needs only Rust: no root, no Debian and no guest.

use std::{io, path::Path, process::Command};

use anyhow::{Result, ensure};

use crate::{
    cargo::Profile,
    host::{Run, as_root, step},
    vm::{Guest, Series},
};

#[derive(clap::Args)]
pub struct Options {
    /// `ebpf` takes sudo, and a guest if the host cannot load it [default: eBPF if a daemon runs, else seccomp]
    #[arg(long, value_parser = ["ebpf", "seccomp"])]
    backend: Option<String>,
    /// Use a guest, and there eBPF, without asking whether the host can load it
    #[arg(long)]
    guest: bool,
}

pub fn run(options: &Options) -> Result<()> {
    step("Building syshold");
    let syshold = Profile::Debug.build()?;
    let backend = options.backend.as_deref().unwrap_or(if options.guest { "ebpf" } else { "auto" });
    let demo = ["demo", "--backend", backend];
    if !options.guest && backend != "ebpf" {
        return Command::new(syshold).args(demo).arg("--cargo").show();
    }
    if !options.guest && host_loads_ebpf(&syshold)? {
        return as_root(syshold).args(demo).show();
    }
    step("Booting a guest. Without KVM, all in it runs about twenty times slower");
    let guest = Guest { syshold: Some(syshold), ..Guest::new(Series::V6_12) };
    let status = guest.run(&[&["syshold"], &demo[..]].concat(), &mut io::stdout(), &mut io::stderr())?;
    ensure!(status == 0, "the demo failed");
    Ok(())
}

fn host_loads_ebpf(syshold: &Path) -> Result<bool> {
    step("Asking `syshold doctor`, as root, whether this host can load eBPF");
    Ok(as_root(syshold).args(["doctor", "--backend", "ebpf"]).stdout(io::stderr()).status()?.success())
}
