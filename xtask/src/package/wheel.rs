//! The wheel, for `pipx` and `uv tool`. It has the binary as its one script, and no Python.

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
    host::{self, PYTHON, Run, checkout},
};

const LICENCES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];

pub fn pack(arch: Arch, binary: &Path) -> Result<PathBuf> {
    let work = tempfile::tempdir()?;
    let [data, info] = ["data", "dist-info"].map(|part| work.path().join(format!("syshold-{VERSION}.{part}")));
    copy(binary, &data.join("scripts/syshold"))?;
    LICENCES.iter().try_for_each(|name| copy(&checkout().join(name), &info.join("licenses").join(name)))?;

    let tag = format!("py3-none-manylinux_{}_{}", GLIBC.replace('.', "_"), arch.machine());
    fs::write(
        info.join("WHEEL"),
        format!("Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: {tag}\n"),
    )?;
    let metadata = format!(
        "Metadata-Version: 2.4\nName: syshold\nVersion: {VERSION}\n\
         Summary: A sandbox that holds risky system calls for a decision\n\
         License-Expression: {}\n{}Description-Content-Type: text/markdown\n\n{}",
        env!("CARGO_PKG_LICENSE"),
        LICENCES.map(|name| format!("License-File: {name}\n")).concat(),
        fs::read_to_string(checkout().join("README.md"))?,
    );
    fs::write(info.join("METADATA"), metadata)?;
    make_public(work.path())?;

    let mut wheel = Command::new(PYTHON);
    wheel.args(["-m", "wheel", "pack", "--dest-dir"]).arg(target()).arg(work.path());
    wheel.env("PYTHONPATH", host::from_pypi(&["wheel==0.45.1"])?).read()?;
    Ok(target().join(format!("syshold-{VERSION}-{tag}.whl")))
}
