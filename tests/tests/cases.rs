//! Runs every case in `tests/cases`, and its control.

use std::process::ExitCode;

use libtest_mimic::Arguments;
use syshold_tests::{World, case};

fn main() -> anyhow::Result<ExitCode> {
    let tests = case::load("cases")?
        .into_iter()
        .flat_map(|case| [case.test("", |case| case.check(&World::new()).map(drop)), case.control_test(World::new)]);
    Ok(libtest_mimic::run(&Arguments::from_args(), tests.collect()).exit_code())
}
