//! CPython's own tests of files and processes end the same in an unsupervised sandbox as in none.

use std::collections::BTreeMap;

use regex_lite::Regex;
use syshold_tests::World;

/// A test may end otherwise only if a table row there names it.
const PAGE: &str = include_str!("../../docs/back-ends.md");

/// Each test's name, and its report unless it passed.
fn outcomes(junit: &str) -> BTreeMap<&str, (&str, &str)> {
    let case = Regex::new(r#"(?s)^name="test\.([^"]+)".*?(?:<(skipped|failure|error)\b(.*))?$"#).unwrap();
    let outcome = |text| {
        let found = case.captures(text)?;
        let [name, outcome, report] = [1, 2, 3].map(|group| found.get(group).map(|part| part.as_str()));
        Some((name?, (outcome.unwrap_or("passed"), report.unwrap_or_default())))
    };
    junit.split("<testcase ").filter_map(outcome).collect()
}

fn compare(suite: &str, least_passes: usize) {
    let [outside, inside] = [(); 2].map(|()| World::new());
    let script = format!("python3 -m test --junit-xml results.xml {suite}");
    let jobs =
        [outside.start(outside.shell(&script)), inside.start(inside.sandbox(&["--mode", "unsupervised"], &script))];
    let [_, ran] = jobs.map(|job| job.wait());
    assert!(inside.exists("results.xml"), "{ran}");

    let [bare, held] = [&outside, &inside].map(|world| world.read("results.xml"));
    let [bare, held] = [outcomes(&bare), outcomes(&held)];
    let passes = bare.values().filter(|(outcome, _)| *outcome == "passed").count();
    assert!(passes >= least_passes, "only {passes} tests pass with no sandbox");
    assert!(bare.keys().eq(held.keys()), "other tests ran: {ran}");

    let mut surprises = Vec::new();
    for ((name, (expected, _)), (outcome, report)) in bare.iter().zip(held.values()) {
        if (outcome != expected) != PAGE.contains(&format!("| `{name}` |")) {
            surprises.push(format!("{name}: {expected} outside, {outcome} inside {report}"));
        }
    }
    assert!(surprises.is_empty(), "docs/back-ends.md says otherwise:\n{}", surprises.join("\n\n"));
    println!("{suite}: {} tests, {passes} pass outside", bare.len());
}

#[test]
fn test_os() {
    compare("test_os", 200);
}

#[test]
fn test_shutil() {
    compare("test_shutil", 100);
}

#[test]
fn test_tempfile() {
    compare("test_tempfile", 80);
}

#[test]
fn test_pathlib() {
    compare("test_pathlib", 250);
}

#[test]
fn test_subprocess() {
    compare("test_subprocess", 250);
}
