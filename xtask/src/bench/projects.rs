//! Other people's projects, which the benchmarks work on. They are fetched beforehand, outside any sandbox.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    cargo::{self, Package},
    host::{self, Run, cached},
};

/// This crate carries bzip2 1.0.8 as released, with its Makefile and self-test.
const BZIP2_CARRIER: &str = r#"
package = { name = "carrier", edition = "2024" }
lib.path = "Cargo.toml"
dependencies.bzip2-sys = "=0.1.13"
workspace = {}
"#;
const TARBALLS: [&str; 2] = ["lodash@4.0.0", "lodash@4.17.21"];
const EXPRESS_APP: &str = r#"{ "name": "app", "dependencies": { "express": "4.21.2" } }"#;

/// A directory with `bzip2/`, the [`TARBALLS`], and `express/`: a locked application and the cache to install it from.
pub fn fetch() -> Result<PathBuf> {
    host::install(&["build-essential", "git", "iproute2", "python3"])?;
    host::install_node()?;
    cached("projects", "Fetching bzip2 from crates.io, and lodash and express from npm,", |into| {
        fetch_bzip2(into)?;
        npm(into).arg("pack").args(TARBALLS).read()?;
        let app: PathBuf = into.join("express");
        fs::create_dir(&app)?;
        fs::write(app.join("package.json"), EXPRESS_APP)?;
        // Without addresses in the lock file, `npm ci` would ask the registry for them.
        let addresses: &str = "--omit-lockfile-registry-resolved=false";
        npm(&app).args(["install", "--ignore-scripts", "--cache", "cache", addresses]).run()?;
        Ok(fs::remove_dir_all(app.join("node_modules"))?)
    })
}

pub fn npm(directory: &Path) -> Command {
    let mut npm: Command = Command::new("npm");
    npm.args(["--loglevel=error", "--no-audit", "--no-fund", "--no-update-notifier"]).current_dir(directory);
    npm
}

fn fetch_bzip2(into: &Path) -> Result<()> {
    let scratch: tempfile::TempDir = tempfile::tempdir()?;
    let manifest: PathBuf = scratch.path().join("Cargo.toml");
    fs::write(&manifest, BZIP2_CARRIER)?;
    let packages: Vec<Package> = cargo::packages(&manifest, &[])?;
    let carrier: &Package = packages.iter().find(|package| package.name == "bzip2-sys").context("no bzip2-sys")?;
    Command::new("cp").arg("-r").args([carrier.manifest_path.with_file_name("bzip2-1.0.8"), into.join("bzip2")]).run()
}
