//! apt with lists of its own, for packages that are unpacked and never installed.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use tempfile::TempDir;

use crate::{
    arch::Arch,
    host::{Run, entries},
};

pub struct Apt {
    state: TempDir,
    options: Vec<String>,
}

impl Apt {
    /// Fetches the lists of `source`, a line of `sources.list`, or else those of the host's sources.
    pub fn new(arch: Arch, source: Option<&str>) -> Result<Self> {
        let state = tempfile::tempdir()?;
        let place = state.path().display();
        for directory in ["lists/partial", "archives/partial"] {
            fs::create_dir_all(state.path().join(directory))?;
        }
        let mut options = vec![
            format!("-oAPT::Architecture={arch}"),
            format!("-oAPT::Architectures={arch}"),
            format!("-oDir::State::Lists={place}/lists"),
            format!("-oDir::Cache={place}"),
            "-oDir::State::status=/dev/null".into(),
            "-oDebug::NoLocking=true".into(),
            "-oAPT::Sandbox::User=root".into(),
        ];
        if let Some(source) = source {
            fs::write(state.path().join("sources.list"), source)?;
            options.push(format!("-oDir::Etc::SourceList={place}/sources.list"));
            options.push("-oDir::Etc::SourceParts=/dev/null".into());
        }
        let apt = Self { state, options };
        apt.command("apt-get").args(["update", "-qq"]).run().map(|()| apt)
    }

    /// The packages that these depend on directly.
    pub fn dependencies(&self, packages: &[String]) -> Result<Vec<String>> {
        let listing = self.command("apt-cache").args(["depends", "--important"]).args(packages).read()?;
        Ok(listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: ")).map(Into::into).collect())
    }

    pub fn unpack(&self, packages: &[String], root: &Path) -> Result<()> {
        self.command("apt-get").args(["download", "-qq"]).args(packages).current_dir(self.archives()).run()?;
        self.extract(root)
    }

    pub fn unpack_with_dependencies(&self, packages: &[&str], root: &Path) -> Result<()> {
        let install = ["install", "-qq", "--download-only", "--no-install-recommends"];
        self.command("apt-get").args(install).args(packages).run()?;
        self.extract(root)
    }

    /// As on an installed system, all ends up under `usr`.
    fn extract(&self, root: &Path) -> Result<()> {
        for name in ["bin", "sbin", "lib"] {
            fs::create_dir_all(root.join("usr").join(name))?;
            std::os::unix::fs::symlink(Path::new("usr").join(name), root.join(name))?;
        }
        for archive in entries(&self.archives())?.iter().filter(|file| file.extension() == Some("deb".as_ref())) {
            let script = r#"set -o pipefail; dpkg-deb --fsys-tarfile "$0" | tar -x --keep-directory-symlink -C "$1""#;
            Command::new("bash").args(["-c", script]).args([archive, root]).run()?;
        }
        Ok(())
    }

    fn archives(&self) -> PathBuf {
        self.state.path().join("archives")
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.args(&self.options);
        command
    }
}
