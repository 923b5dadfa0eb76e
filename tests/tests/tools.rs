//! One real job for each tool under `policies/tools`, in a home that somebody lives in. The jobs are in `tests/tools`.

use std::{path::PathBuf, process::ExitCode, sync::LazyLock};

use anyhow::Result;
use libtest_mimic::Arguments;
use syshold_tests::{World, build_directory, case, supplies};

fn main() -> Result<ExitCode> {
    let cases = case::load("tools")?;
    let tests =
        cases.iter().flat_map(|case| [case.test("", |case| case.check(&world()).map(drop)), case.control_test(world)]);
    Ok(libtest_mimic::run(&Arguments::from_args(), tests.collect()).exit_code())
}

fn world() -> World {
    static SUPPLIES: LazyLock<Result<PathBuf>> = LazyLock::new(|| supplies::tools(&build_directory()));
    let supplies = SUPPLIES.as_ref().unwrap_or_else(|error| panic!("{error:#}"));
    let mut world = World::new().lived_in();
    let (home, tools) = (world.home(), world.home().join(".local/lib/tools"));
    for (source, target) in
        [("", tools.clone()), ("rust", home.join(".rustup/toolchains/mine")), ("conda", home.join("miniforge3"))]
    {
        world.write(target.join(".keep"), "");
        world.bind_directory(&supplies.join(source), &target);
    }
    for directory in [tools.join("bin"), home.join(".local/bin"), home.join(".cargo/bin"), home.join("prefix/bin")] {
        world.add_to_path(&directory);
    }
    world.export("TOOLS", &tools);
    // Its programs read files where they were installed, and what is on PATH is readable.
    world.add_to_path(&supplies.join("conda"));
    world
}
