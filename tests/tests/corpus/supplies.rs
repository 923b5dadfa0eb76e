//! A world with the toolchains and third-party projects that cases work on.

use std::{path::PathBuf, sync::LazyLock};

use anyhow::Result;
use syshold_tests::{World, build_directory, supplies};

/// A world with the supplies where a user would have installed them, so that the default policy can read them.
pub fn world() -> World {
    static SUPPLIES: LazyLock<Result<PathBuf>> = LazyLock::new(|| supplies::corpus(&build_directory()));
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
