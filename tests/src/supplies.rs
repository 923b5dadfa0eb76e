//! Other people's programs and projects, fetched once into a build directory, outside any sandbox.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// How to install and drive each real agent.
pub const AGENTS: &str = include_str!("../tests/agents/agents.toml");

#[derive(Deserialize)]
struct Recipe {
    install: String,
}

/// The directory with the corpus's toolchains and projects.
pub fn corpus(build: &Path) -> Result<PathBuf> {
    fill(build.join("corpus"), include_str!("../corpus/fetch.sh"))
}

/// The directory with the tools that `policies/tools` describes. It needs `micromamba`.
pub fn tools(build: &Path) -> Result<PathBuf> {
    fill(build.join("tools"), include_str!("../tools/fetch.sh"))
}

/// The directory with Gitea, Squid, sshd and a recent Python. It needs `micromamba`.
pub fn servers(build: &Path) -> Result<PathBuf> {
    fill(build.join("servers"), include_str!("../tests/requests/fetch.sh"))
}

/// The directory with etcd, Kubernetes' servers, kubectl, Helm and actionlint. It needs `micromamba`.
pub fn cluster(build: &Path) -> Result<PathBuf> {
    fill(build.join("cluster"), include_str!("../tests/cluster/fetch.sh"))
}

/// The directory with ntfy and Playwright. It needs `micromamba`.
pub fn review(build: &Path) -> Result<PathBuf> {
    fill(build.join("review"), include_str!("../tests/review/fetch.sh"))
}

/// The names of the real agents.
pub fn agents() -> Result<Vec<String>> {
    Ok(recipes()?.into_keys().collect())
}

/// The directory that has an agent's command in `bin`.
pub fn agent(build: &Path, name: &str) -> Result<PathBuf> {
    let recipe = recipes()?.remove(name).with_context(|| format!("there is no agent named {name}"))?;
    fill(build.join("agents").join(name), &recipe.install)
}

fn recipes() -> Result<BTreeMap<String, Recipe>> {
    Ok(toml::from_str(AGENTS)?)
}

/// A directory holds the script that filled it, so a changed or interrupted one runs again.
fn fill(directory: PathBuf, script: &str) -> Result<PathBuf> {
    let stamp = directory.join("fetch.sh");
    let is_filled = || fs::read_to_string(&stamp).is_ok_and(|earlier| earlier == script);
    if is_filled() {
        return Ok(directory);
    }
    fs::create_dir_all(&directory)?;
    let lock = File::create(directory.with_extension("lock"))?;
    lock.lock()?;
    if !is_filled() {
        eprintln!("Fetching from the package registries into {}", directory.display());
        fs::remove_dir_all(&directory)?;
        fs::create_dir(&directory)?;
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("umask 022\n{script}")]).current_dir(&directory).stdout(io::stderr());
        ensure!(shell.status()?.success(), "cannot fill {}", directory.display());
        fs::write(&stamp, script)?;
    }
    Ok(directory)
}
