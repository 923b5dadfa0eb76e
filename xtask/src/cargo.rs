//! Calls to cargo.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use crate::host::{Run, checkout};

#[derive(Clone, Copy)]
pub enum Profile {
    Debug,
    Release,
}

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Debug => "debug",
            Self::Release => "release",
        }
    }

    pub fn directory(self) -> PathBuf {
        target().join(self.name())
    }

    pub fn syshold(self) -> PathBuf {
        self.directory().join("syshold")
    }

    /// Builds syshold, and returns the binary.
    pub fn build(self) -> Result<PathBuf> {
        self.build_packages(&["syshold"]).map(|()| self.syshold())
    }

    pub fn build_packages(self, packages: &[&str]) -> Result<()> {
        let mut build = cargo(&["build"]);
        build.args(packages.iter().flat_map(|package| ["--package", package]));
        build.args(matches!(self, Self::Release).then_some("--release")).run()
    }
}

pub fn target() -> PathBuf {
    checkout().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Cargo, in the checkout.
pub fn cargo(arguments: &[&str]) -> Command {
    let mut cargo = in_checkout("cargo");
    cargo.args(arguments);
    cargo
}

/// Cargo, or a program that calls it.
pub fn in_checkout(program: impl AsRef<OsStr>) -> Command {
    let mut cargo = Command::new(program);
    cargo.current_dir(checkout());
    // `cargo run` describes xtask in these. Build scripts that watch them, as ring's does, would run again.
    for (name, _) in env::vars_os() {
        if [&b"CARGO_PKG_"[..], b"CARGO_MANIFEST_"].iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

#[derive(Deserialize)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub license: Option<String>,
    pub manifest_path: PathBuf,
}

/// All the crates that a manifest needs, which cargo downloads for this.
pub fn packages(manifest: &Path, flags: &[&str]) -> Result<Vec<Package>> {
    let mut metadata: Command = cargo(&["metadata", "--quiet", "--format-version=1", "--manifest-path"]);
    let mut metadata: Value = serde_json::from_str(&metadata.arg(manifest).args(flags).read()?)?;
    Ok(serde_json::from_value(metadata["packages"].take())?)
}
