//! The Debian package, which adds the daemon's service.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use super::{VERSION, copy, make_public};
use crate::{
    arch::Arch,
    cargo::target,
    cross::GLIBC,
    host::{Run, checkout},
};

pub fn pack(arch: Arch, prefix: &Path) -> Result<PathBuf> {
    let work = tempfile::tempdir()?;
    let tree = work.path();
    copy(prefix, &tree.join("usr"))?;
    copy(&checkout().join("packaging/debian"), &tree.join("DEBIAN"))?;
    copy(&checkout().join("packaging/syshold.service"), &tree.join("lib/systemd/system/syshold.service"))?;
    make_public(tree)?;

    let usage = Command::new("du").arg("-sk").arg(tree).read()?;
    let control = fs::read_to_string(tree.join("DEBIAN/control"))?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", &arch.to_string())
        .replace("@KIBIBYTES@", usage.split('\t').next().unwrap_or_default())
        .replace("@GLIBC@", GLIBC);
    fs::write(tree.join("DEBIAN/control"), control)?;

    let package = target().join(format!("syshold_{VERSION}_{arch}.deb"));
    Command::new("dpkg-deb").args(["--root-owner-group", "-Zgzip", "--build"]).args([tree, &package]).read()?;
    Ok(package)
}
