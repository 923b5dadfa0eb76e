//! The programs of a guest whose architecture is not the host's: Debian's, on a disk that is laid over the host's `/usr`.
//! Accounts, settings and the checkout are still the host's.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::apt::Apt;
use crate::{
    arch::Arch,
    host::{self, PYTHON, Run, cached},
};

/// What the enforcement cases and the Debian package run. Any other program of the host's fails with "Exec format error".
const PACKAGES: &str = "\
    ?essential acl attr btrfs-progs busybox-static curl e2fsprogs gawk gcc git gnupg golang-go iproute2 jq kmod libc6-dev \
    make mawk mount musl-tools netcat-openbsd nodejs npm openssh-client openssl perl procps python3 ruby sqlite3 strace \
    systemd xfsprogs zsh";

pub struct Programs {
    pub disk: PathBuf,
    pub busybox: PathBuf,
}

impl Programs {
    pub fn get(arch: Arch) -> Result<Self> {
        let name = format!("programs-{arch}-{}", hex::encode(&Sha256::digest(PACKAGES)[..4]));
        let directory = cached(&name, &format!("Unpacking Debian for {arch}"), |into| pack(arch, into))?;
        Ok(Self { disk: directory.join("disk"), busybox: directory.join("busybox") })
    }
}

fn pack(arch: Arch, into: &Path) -> Result<()> {
    host::install(&["erofs-utils", "python3"])?;
    let root = tempfile::tempdir_in(into)?;
    let usr = root.path().join("usr");
    Apt::new(arch, None)?.unpack_with_dependencies(&Vec::from_iter(PACKAGES.split_whitespace()), root.path())?;
    // As the package's own script would. Bytecode is the same everywhere.
    let compile = ["-m", "compileall", "-q", "-d", "/usr/lib/python3.11"];
    Command::new(PYTHON).args(compile).arg(usr.join("lib/python3.11")).run()?;
    fs::copy(usr.join("bin/busybox"), into.join("busybox"))?;
    Command::new("mkfs.erofs").args(["--quiet", "--all-root"]).args([into.join("disk"), usr]).run()
}
