//! The installed compiler, and its standard library for a target that it came without.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::host::{self, Run, step};

/// Where a sysroot keeps the source of the standard library.
const LIBRARY: &str = "lib/rustlib/src/rust/library";

pub fn version() -> Result<String> {
    Command::new("rustc").arg("--version").read()
}

pub fn sysroot() -> Result<PathBuf> {
    Ok(Command::new("rustc").args(["--print", "sysroot"]).read()?.into())
}

/// rustup's where it is installed, else conda-forge's, else rustup is asked for it.
pub fn library_source() -> Result<PathBuf> {
    let installed = sysroot()?.join(LIBRARY);
    if installed.exists() {
        return Ok(installed);
    }
    if Command::new("micromamba").arg("--version").output().is_err() {
        step("Installing with rustup: rust-src");
        return Command::new("rustup").args(["component", "add", "rust-src"]).run().map(|()| installed);
    }
    let version = version()?;
    let number = version.split(' ').nth(1).context("rustc names no version")?;
    Ok(host::from_conda_forge(&format!("rust-src={number}"))?.join(LIBRARY))
}

/// Has cargo build these crates of the standard library from `source`, which is an unstable feature.
pub fn build_library(cargo: &mut Command, source: &Path, crates: &str) {
    cargo.arg(format!("-Zbuild-std={crates}")).env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", source);
}
