//! The shell script that runs one guest's share of the tests.

use super::{plan::Variables, select::Batch};
use crate::host::quote;

pub const FUNCTIONS: &str = include_str!("script.sh");

/// Loading the hooks is slow under emulation, so all tests share one daemon, except those that start their own.
pub fn write(share: &[Batch], variables: &Variables) -> Vec<u8> {
    let (mut background, mut shared, mut alone) = (Vec::new(), Vec::new(), Vec::new());
    for batch in share {
        let suite = batch.planned.suite;
        let others = batch.only(|test| !suite.own_daemon.matches(test));
        background.extend(line(&others.only(|test| suite.mostly_asleep.matches(test)), variables, "in_background "));
        shared.extend(line(&others.only(|test| !suite.mostly_asleep.matches(test)), variables, "in_turn "));
        alone.extend(line(&batch.only(|test| suite.own_daemon.matches(test)), variables, "in_turn "));
    }
    [FUNCTIONS.as_bytes(), b"start_daemon\n", &background, &shared, b"stop_daemon\n", &alone, b"conclude\n"].concat()
}

fn line(batch: &Batch, variables: &Variables, prefix: &str) -> Vec<u8> {
    if batch.chosen.is_empty() {
        return Vec::new();
    }
    let mut words = vec![quote(batch.name()), quote(batch.chosen.len().to_string()), quote("env")];
    words.push(quote(format!("SYSHOLD_TEST_BACKEND={}", batch.backend.name())));
    let variables = batch.planned.suite.emulated.iter().chain(variables);
    words.extend(variables.map(|(name, value)| quote(format!("{name}={value}"))));
    words.push(quote(&batch.planned.program.path));
    words.extend(batch.arguments().map(quote));
    [prefix.as_bytes(), b"suite ", &words.join(&b' '), b"\n"].concat()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::FUNCTIONS;

    /// Runs a suite of three tests whose program is a shell script, with `/run` moved to a temporary directory.
    fn passes(prefix: &str, program: &str) -> bool {
        let run = tempfile::tempdir().unwrap();
        let script = format!("{FUNCTIONS}{prefix} suite name 3 sh -c '{program}'\nconclude");
        let script = script.replace("/run", run.path().to_str().unwrap());
        Command::new("sh").args(["-c", &script]).output().unwrap().status.success()
    }

    #[test]
    fn a_guest_passes_only_if_all_its_tests_ran_and_passed() {
        for prefix in ["", "in_background"] {
            assert!(passes(prefix, "echo test result: ok. 3 passed"));
            assert!(!passes(prefix, "echo test result: ok. 3 passed; exit 101"));
            assert!(!passes(prefix, "echo test result: ok. 2 passed"));
        }
    }
}
