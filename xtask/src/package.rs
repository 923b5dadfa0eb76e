//! The Debian package.

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{
    cargo::{Profile, cargo, target},
    host::{self, Run, checkout, entries, step},
    vm::{Guest, Series},
};

/// What packing and trying the package take.
pub const PACKAGES: [&str; 3] = ["dpkg-dev", "jq", "systemd"];

/// From the checkout to the package.
const FILES: [(&str, &str); 7] = [
    ("packaging/debian", "DEBIAN"),
    ("packaging/syshold.service", "lib/systemd/system/syshold.service"),
    ("docs", "usr/share/doc/syshold"),
    ("README.md", "usr/share/doc/syshold/README.md"),
    ("LICENSE-MIT", "usr/share/doc/syshold/copyright"),
    ("LICENSE-APACHE", "usr/share/doc/syshold/LICENSE-APACHE"),
    ("packaging/host-policy.toml", "usr/share/doc/syshold/examples/host-policy.toml"),
];

#[derive(clap::Args)]
pub struct Options {
    /// Then install, use, upgrade and remove it in a guest with systemd
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    step("Building syshold");
    cargo(&["build", "--locked", "--release", "--package", "syshold", "--bins", "--examples"]).run()?;
    let package: PathBuf = pack(Profile::Release, &target())?;
    println!("{}", package.display());
    if options.check { check(&package) } else { Ok(()) }
}

/// Packs what has been built into `directory`, and returns the archive.
pub fn pack(profile: Profile, directory: &Path) -> Result<PathBuf> {
    host::install(&PACKAGES)?;
    step("Packing");
    let work: TempDir = tempfile::tempdir()?;
    let tree: PathBuf = work.path().join("debian/syshold");
    let files = FILES.map(|(from, to)| (checkout().join(from), to));
    for (from, to) in files.into_iter().chain([(profile.syshold(), "usr/bin/syshold")]) {
        fs::create_dir_all(tree.join(to).with_file_name(""))?;
        Command::new("cp").arg("-rT").args([from, tree.join(to)]).run()?;
    }
    Command::new("strip").arg(tree.join("usr/bin/syshold")).run()?;
    Command::new(profile.directory().join("examples/manuals")).arg(tree.join("usr/share")).run()?;
    Command::new("gzip").arg("-9n").args(entries(&tree.join("usr/share/man/man1"))?).run()?;
    Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(&tree).run()?;

    let version: &str = env!("CARGO_PKG_VERSION");
    let architecture: String = Command::new("dpkg").arg("--print-architecture").read()?;
    let usage: String = Command::new("du").arg("-sk").arg(&tree).read()?;
    let control: String = fs::read_to_string(tree.join("DEBIAN/control"))?
        .replace("@VERSION@", version)
        .replace("@ARCHITECTURE@", &architecture)
        .replace("@KIBIBYTES@", usage.split('\t').next().unwrap_or_default())
        .replace("@LIBRARIES@", &libraries(work.path())?);
    fs::write(tree.join("DEBIAN/control"), control)?;

    let package: PathBuf = directory.join(format!("syshold_{version}_{architecture}.deb"));
    // A debug build is packed only to be tried, and unpacking is slow under emulation.
    let compression = if matches!(profile, Profile::Debug) { "-Znone" } else { "-Zgzip" };
    Command::new("dpkg-deb").args(["--root-owner-group", compression, "--build"]).args([&tree, &package]).read()?;
    Ok(package)
}

/// The packages of the shared libraries that the binary needs, with their least versions.
fn libraries(work: &Path) -> Result<String> {
    // dpkg-shlibdeps expects a source package around it.
    fs::write(work.join("debian/control"), "")?;
    let found: String =
        Command::new("dpkg-shlibdeps").args(["-O", "debian/syshold/usr/bin/syshold"]).current_dir(work).read()?;
    Ok(found.strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps found no libraries")?.to_owned())
}

pub fn check(package: &Path) -> Result<()> {
    host::install(&PACKAGES)?;
    step("Trying the package in a guest with systemd");
    let guest: Guest = Guest { systemd: true, ..Guest::new(Series::V6_12) };
    let command: [OsString; 2] = [checkout().join("packaging/test.sh").into(), package.into()];
    ensure!(guest.run(&command, &mut io::stdout(), &mut io::stderr())? == 0, "the package failed its test");
    Ok(())
}
