//! The toolchains and third-party projects that cases work on. They are fetched once, outside any sandbox.

use std::{fs, path::PathBuf, process::Command, sync::LazyLock};

use anyhow::{Result, ensure};
use syshold_tests::{World, build_directory};

const FETCH: &str = include_str!("../../corpus/fetch.sh");

/// Returns their directory. It holds the script that filled it, so a changed or interrupted one runs again.
pub fn fetch() -> Result<PathBuf> {
    let directory = build_directory().join("corpus");
    let stamp = directory.join("fetch.sh");
    if fs::read_to_string(&stamp).is_ok_and(|script| script == FETCH) {
        return Ok(directory);
    }
    eprintln!("Fetching the corpus's tools and projects from crates.io, npm and PyPI into {}", directory.display());
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    fs::create_dir(&directory)?;
    ensure!(Command::new("sh").args(["-c", FETCH]).current_dir(&directory).status()?.success(), "fetch.sh failed");
    fs::write(stamp, FETCH)?;
    Ok(directory)
}

/// A world with the supplies where a user would have installed them, so that the default policy can read them.
pub fn world() -> World {
    static SUPPLIES: LazyLock<Result<PathBuf>> = LazyLock::new(fetch);
    let supplies = SUPPLIES.as_ref().unwrap_or_else(|error| panic!("{error:#}"));

    let mut world = World::new();
    let (corpus, rust) = (world.home().join(".local/lib/corpus"), world.home().join(".rustup/toolchains/stable"));
    for (source, target) in [(supplies.clone(), &corpus), (supplies.join("rust"), &rust)] {
        world.write(target.join(".keep"), "");
        world.bind_directory(&source, target);
    }
    world.add_to_path(&corpus.join("bin"));
    world.add_to_path(&rust.join("bin"));
    world.export("CORPUS", &corpus);
    world.export("PYTHONPATH", corpus.join("python"));
    // The host's own mirrors are no part of a case.
    world.export("PIP_CONFIG_FILE", "/dev/null");
    world
}
