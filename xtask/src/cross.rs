//! Builds for either architecture and an old glibc. Zig is the C compiler and the linker, since it has the symbols of
//! every glibc.

use std::{path::PathBuf, process::Command};

use anyhow::Result;

use crate::{
    arch::Arch,
    cargo::{self, Profile, target},
    host::{self, Run},
    rustc,
};

/// The oldest that the binaries run on.
pub const GLIBC: &str = "2.28";
const TOOLS: [&str; 2] = ["cargo-zigbuild==0.24.1", "ziglang==0.15.2"];

#[derive(Clone, Copy)]
pub struct Cross {
    pub arch: Arch,
    pub profile: Profile,
}

impl Cross {
    /// What the packages for this machine have.
    pub const SHIPPED: Self = Self { arch: Arch::HOST, profile: Profile::Release };

    /// `cargo build`, which lacks only what to build.
    pub fn cargo(self) -> Result<Command> {
        let tools = host::from_pypi(&TOOLS)?;
        let mut build = cargo::in_checkout(tools.join("bin/cargo-zigbuild"));
        build.args(["zigbuild", "--locked", "--target", &format!("{}.{GLIBC}", self.arch.triple())]);
        build.env("CARGO_TARGET_DIR", self.top()).env("CARGO_ZIGBUILD_ZIG_PATH", tools.join("ziglang/zig"));
        if matches!(self.profile, Profile::Release) {
            build.arg("--release").env("CARGO_PROFILE_RELEASE_STRIP", "symbols");
        }
        if self.arch != Arch::HOST {
            // Not every toolchain can add a target.
            rustc::build_library(&mut build, &rustc::library_source()?, "std,panic_abort");
        }
        Ok(build)
    }

    /// Builds syshold, and returns the binary.
    pub fn build(self) -> Result<PathBuf> {
        self.cargo()?.args(["--package", "syshold"]).run().map(|()| self.syshold())
    }

    pub fn syshold(self) -> PathBuf {
        self.top().join(self.arch.triple()).join(self.profile.name()).join("syshold")
    }

    /// Cargo locks a directory while it builds, and would build its tools anew for each architecture's settings.
    fn top(self) -> PathBuf {
        target().join(self.arch.to_string())
    }
}
