//! Calls to cargo.

use std::{env, path::PathBuf, process::Command};

use anyhow::Result;

use crate::host::{Run, checkout};

#[derive(Clone, Copy)]
pub enum Profile {
    Debug,
    Release,
}

impl Profile {
    pub fn directory(self) -> PathBuf {
        target().join(match self {
            Self::Debug => "debug",
            Self::Release => "release",
        })
    }

    pub fn syshold(self) -> PathBuf {
        self.directory().join("syshold")
    }

    /// Builds syshold, and returns the binary.
    pub fn build(self) -> Result<PathBuf> {
        match self {
            Self::Debug => cargo(&["build", "--package", "syshold"]).run()?,
            Self::Release => cargo(&["build", "--package", "syshold", "--release"]).run()?,
        }
        Ok(self.syshold())
    }
}

pub fn target() -> PathBuf {
    checkout().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Cargo, in the checkout.
pub fn cargo(arguments: &[&str]) -> Command {
    let mut cargo: Command = Command::new("cargo");
    cargo.args(arguments).current_dir(checkout());
    // `cargo run` describes xtask in these. Build scripts that watch them, as ring's does, would run again.
    for (name, _) in env::vars_os() {
        if [&b"CARGO_PKG_"[..], b"CARGO_MANIFEST_"].iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}
