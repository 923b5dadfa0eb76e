//! Installs each package away from the checkout, and has it run its demo.

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::Packages;
use crate::{
    arch::Arch,
    cargo::cargo,
    cross::GLIBC,
    host::{self, PYTHON, Run, cached, checkout, step},
    vm::{Guest, Series},
};

/// What trying the packages takes.
pub const PACKAGES: [&str; 6] = ["dpkg-dev", "git", "jq", "python3-pip", "python3-venv", "systemd"];

/// Its users' files must open in every later release.
const FIRST_RELEASE: &str = "431c11a";

pub fn check(packages: &Packages) -> Result<()> {
    host::install(&PACKAGES)?;
    let Packages { arch, deb, tarball, wheel, checksums } = packages;
    step(&format!("Trying the {arch} packages in a guest"));
    let guest = Guest { arch: *arch, timeout: 4 * Guest::TIMEOUT, ..Guest::new(Series::V6_12) };
    run_script(&guest, "installs.sh", &[checksums, tarball, wheel, deb, &old_glibc(*arch)?])?;
    if *arch == Arch::HOST {
        step("Trying the Debian package in a guest with systemd");
        run_script(&Guest { systemd: true, ..guest }, "service.sh", &[deb, &first_release()?])?;
        check_installers(wheel)?;
    }
    Ok(())
}

fn run_script(guest: &Guest, script: &str, files: &[&PathBuf]) -> Result<()> {
    let script = checkout().join("packaging/tests").join(script);
    let command = Vec::from_iter([&script].into_iter().chain(files.iter().copied()));
    ensure!(guest.run(&command, &mut io::stdout(), &mut io::stderr())? == 0, "{} failed", script.display());
    Ok(())
}

/// A root with that glibc, as AlmaLinux 8 builds it.
fn old_glibc(arch: Arch) -> Result<PathBuf> {
    let platform = if arch == Arch::Amd64 { "64" } else { arch.machine() };
    let prefix = host::from_conda_forge(&format!("sysroot_linux-{platform}={GLIBC}"))?;
    Ok(prefix.join(format!("{}-conda-linux-gnu/sysroot", arch.machine())))
}

/// Its Debian package, as its own xtask makes it, but unoptimised.
fn first_release() -> Result<PathBuf> {
    let name = format!("syshold_0.1.0_{}.deb", Arch::HOST);
    let directory = cached(&format!("release-{FIRST_RELEASE}"), "Building the first release", |into| {
        let source = tempfile::tempdir_in(into)?;
        let mut export = Command::new("bash");
        export.args(["-o", "pipefail", "-c", r#"git archive "$0" | tar -x -C "$1""#, FIRST_RELEASE]).arg(source.path());
        export.current_dir(checkout()).run().context("it takes a clone with the whole history")?;
        let mut package = cargo(&["xtask", "package"]);
        package.envs([("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0"), ("CARGO_PROFILE_RELEASE_LTO", "off")]);
        package.current_dir(&source).env_remove("CARGO_TARGET_DIR").run()?;
        Ok(std::fs::rename(source.path().join("target").join(&name), into.join(&name))?)
    })?;
    Ok(directory.join(name))
}

/// These change only the directories that they are given, so they need no guest.
fn check_installers(wheel: &Path) -> Result<()> {
    let tools = host::from_pypi(&["pipx==1.7.1", "uv==0.8.22"])?;
    try_installer("pipx", |root| {
        let mut pipx = Command::new(PYTHON);
        pipx.args(["-m", "pipx", "install", "--quiet"]).arg(wheel).env("PYTHONPATH", &tools);
        pipx.env("PIPX_HOME", root).env("PIPX_BIN_DIR", root.join("bin")).env("PIPX_MAN_DIR", root.join("man"));
        pipx
    })?;
    try_installer("uv", |root| {
        let mut uv = Command::new(tools.join("bin/uv"));
        uv.args(["tool", "install", "--quiet", "--offline", "--no-cache", "--python", PYTHON]).arg(wheel);
        uv.env("UV_TOOL_DIR", root.join("tools")).env("UV_TOOL_BIN_DIR", root.join("bin"));
        uv
    })?;
    try_installer("cargo, from the last commit", |root| {
        let mut url = OsString::from("file://");
        url.push(checkout());
        let mut install = cargo(&["install", "--quiet", "--locked", "--debug", "syshold", "--git"]);
        // In a target directory that is kept, cargo takes an older commit's build for this one's: rust-lang/cargo#13259.
        install.arg(url).arg("--root").arg(root).arg("--target-dir").arg(root.join("target")).current_dir(root);
        install
    })
}

fn try_installer(name: &str, install: impl FnOnce(&Path) -> Command) -> Result<()> {
    step(&format!("Installing with {name}"));
    let root = tempfile::tempdir()?;
    install(root.path()).run()?;
    Command::new(root.path().join("bin/syshold"))
        .args(["demo", "--backend", "seccomp"])
        .current_dir(&root)
        .read()
        .map(drop)
}
