//! What a release is made of: for each architecture one binary, as a Debian package, a tarball and a wheel.

mod check;
mod deb;
mod wheel;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
};

use anyhow::Result;
pub use check::{PACKAGES, check};

use crate::{
    arch::Arch,
    cargo::{Profile, cargo, target},
    cross::Cross,
    host::{Run, checkout, entries, step},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// From the checkout to `share/doc/syshold`.
const DOCUMENTS: [(&str, &str); 6] = [
    ("docs", "docs"),
    ("LICENSE-MIT", "LICENSE-MIT"),
    ("README.md", "README.md"),
    ("LICENSE-MIT", "copyright"),
    ("LICENSE-APACHE", "LICENSE-APACHE"),
    ("packaging/host-policy.toml", "examples/host-policy.toml"),
];

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = Arch::HOST)]
    arch: Arch,
    /// Then install each one and run its demo; also upgrade to the Debian package, and remove it
    #[arg(long)]
    check: bool,
}

pub struct Packages {
    pub arch: Arch,
    pub deb: PathBuf,
    pub tarball: PathBuf,
    pub wheel: PathBuf,
    /// Of all the packages of this version that lie beside it.
    pub checksums: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let packages = build(options.arch)?;
    for file in [&packages.deb, &packages.tarball, &packages.wheel, &packages.checksums] {
        println!("{}", file.display());
    }
    if options.check { check(&packages) } else { Ok(()) }
}

pub fn build(arch: Arch) -> Result<Packages> {
    step(&format!("Building syshold for {arch}"));
    let binary = Cross { arch, profile: Profile::Release }.build()?;
    // The checksums are of both architectures' packages.
    static PACKING: Mutex<()> = Mutex::new(());
    let _turn = PACKING.lock();
    step("Packing");
    let work = tempfile::tempdir()?;
    let name = format!("syshold-{VERSION}-{}-linux", arch.machine());
    let prefix = work.path().join(&name);
    install(&binary, &prefix)?;

    let tarball = target().join(format!("{name}.tar.gz"));
    let tar = ["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--file"];
    Command::new("tar").args(tar).arg(&tarball).arg(name).current_dir(&work).run()?;
    let (deb, wheel) = (deb::pack(arch, &prefix)?, wheel::pack(arch, &binary)?);
    Ok(Packages { arch, deb, tarball, wheel, checksums: write_checksums()? })
}

/// Lays out `bin` and `share`, as they would be under `/usr`.
fn install(binary: &Path, prefix: &Path) -> Result<()> {
    let share = prefix.join("share");
    copy(binary, &prefix.join("bin/syshold"))?;
    for (from, to) in DOCUMENTS {
        copy(&checkout().join(from), &share.join("doc/syshold").join(to))?;
    }
    cargo(&["run", "--quiet", "--locked", "--package", "syshold", "--example", "manuals"]).arg(&share).run()?;
    Command::new("gzip").arg("-9n").args(entries(&share.join("man/man1"))?).run()?;
    make_public(prefix)
}

/// Copies a file or a tree, and makes its parents.
fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.with_file_name(""))?;
    Command::new("cp").arg("-rT").args([from, to]).run()
}

fn make_public(tree: &Path) -> Result<()> {
    Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(tree).run()
}

fn write_checksums() -> Result<PathBuf> {
    let files = entries(&target())?;
    let names = files.iter().filter_map(|file| file.file_name()?.to_str());
    let starts = [format!("syshold-{VERSION}-"), format!("syshold_{VERSION}_")];
    let packages = names.filter(|name| starts.iter().any(|start| name.starts_with(start)));
    let sums = Command::new("sha256sum").args(packages).current_dir(target()).read()?;
    let file = target().join("SHA256SUMS");
    fs::write(&file, sums + "\n")?;
    Ok(file)
}
