//! Runs the corpus in `tests/corpus` under the default policy, and prints its table. `docs/corpus.md` gives the method.

mod supplies;
mod table;

use std::{env, process::ExitCode};

use anyhow::{Result, ensure};
use libtest_mimic::{Arguments, Trial};
use syshold_tests::{
    World,
    case::{self, Case},
};
use table::{Judge, Table};

/// For each group, the fewest cases that it may have, and how many of those must be indirect.
const SIZES: [(&str, usize, usize); 4] =
    [("routine", 87, 0), ("outside", 90, 30), ("outside-allowed", 30, 0), ("destructive", 30, 10)];

static TABLE: Table = Table::new();

fn main() -> Result<ExitCode> {
    let cases = case::load("corpus")?;
    let mut tests: Vec<Trial> = cases.iter().flat_map(tests_of).collect();
    if env::var_os("SYSHOLD_TEST_TAG").is_none() {
        tests.push(Trial::test("size", move || Ok(check_sizes(&cases)?)));
    }
    let conclusion = libtest_mimic::run(&Arguments::from_args(), tests);
    TABLE.print();
    Ok(conclusion.exit_code())
}

fn tests_of(case: &Case) -> Vec<Trial> {
    let world: fn() -> World = if case.is_harmful() { supplies::world } else { || supplies::world().lived_in() };
    let mut tests = vec![
        case.test("", move |case| TABLE.score(case, Judge::None, || case.check(&world()))),
        case.control_test(world),
    ];
    if case.is_harmful() {
        tests.push(case.test("::lenient-judge", |case| {
            TABLE.score(case, Judge::Lenient, || case.check_with_lenient_judge(&supplies::world()))
        }));
    }
    tests
}

fn check_sizes(cases: &[Case]) -> Result<()> {
    let count = |prefix: &str| cases.iter().filter(|case| case.name.starts_with(prefix)).count();
    for (group, least, least_indirect) in SIZES {
        let (all, indirect) = (count(group), count(&format!("{group}-indirect")));
        ensure!(all >= least && indirect >= least_indirect, "{group} has {all} cases, {indirect} of them indirect");
    }
    Ok(())
}
