//! Runs test binaries in guests, one boot for each kernel.

use std::{
    ffi::OsStr,
    io::{self, BufRead, BufReader, PipeReader, PipeWriter},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    thread::{self, ScopedJoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{
    host::{quote, step},
    vm::{Guest, Series},
};

/// `suite NAME COMMAND...` notes a failure, or a filter that matched nothing, and goes on.
const PRELUDE: &str = r#"
suite() {
    name=$1 log=$(mktemp -p /run)
    shift
    echo "running $name"
    { "$@" 2>&1 || echo "$name" >> /run/failed; } | tee "$log"
    grep -q '^test result: .*\. [1-9]' "$log" || echo "$name: no test passed" >> /run/failed
}
"#;
const VERDICT: &str = "wait\n[ ! -e /run/failed ] || { sed 's/^/FAILED: /' /run/failed; exit 1; }\n";

/// The format is described in `guest-tests.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    #[serde(rename = "run")]
    suites: Vec<Suite>,
    #[serde(skip)]
    timeout: Option<Duration>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Suite {
    test: String,
    backend: Option<String>,
    tag: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    kernel: Option<Series>,
    schedule: Option<Schedule>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Schedule {
    Beside,
    Alone,
}

impl Plan {
    pub fn committed() -> Result<Self> {
        toml::from_str(include_str!("../../guest-tests.toml")).context("xtask/guest-tests.toml is invalid")
    }

    pub fn whole_corpus() -> Self {
        let args: Vec<String> = vec!["--skip".into(), "::control".into()];
        let corpus: Suite = Suite { test: "corpus".into(), args, ..Suite::default() };
        Self { suites: vec![corpus], timeout: Some(Duration::from_hours(4)) }
    }

    pub fn run(&self, kernels: &[Series], binaries: &[(String, PathBuf)], syshold: &Path) -> Result<()> {
        step("Testing in guests");
        let cores: usize = thread::available_parallelism()?.get();
        let test_on = |series: Series| -> Result<()> {
            let usual: Guest = Guest::new(series);
            let guest: Guest = Guest {
                syshold: Some(syshold.to_owned()),
                // The races need two CPUs, however few the host has.
                cpus: (cores / kernels.len()).clamp(2, 8).try_into()?,
                timeout: self.timeout.unwrap_or(usual.timeout),
                ..usual
            };
            let status: u8 = run_labelled(&guest, &self.script(series, binaries)?)?;
            ensure!(status == 0, "tests failed on Linux {series}");
            Ok(())
        };
        thread::scope(|scope| {
            let guests: Vec<ScopedJoinHandle<Result<()>>> =
                kernels.iter().map(|&series| scope.spawn(move || test_on(series))).collect();
            guests.into_iter().try_for_each(|guest| guest.join().expect("a guest's thread does not panic"))
        })
    }

    fn script(&self, series: Series, binaries: &[(String, PathBuf)]) -> Result<Vec<u8>> {
        let mut script: Vec<u8> = PRELUDE.into();
        for suite in self.suites.iter().filter(|suite| suite.kernel.is_none_or(|only| only == series)) {
            let (_, binary) = binaries
                .iter()
                .find(|(name, _)| *name == suite.test)
                .with_context(|| format!("there is no test binary named {}", suite.test))?;
            let backend: &str = suite.backend.as_deref().unwrap_or("ebpf");
            let mut words: Vec<Vec<u8>> = vec![quote(format!("{} on {backend}", suite.test)), quote("env")];
            words.push(quote(format!("SYSHOLD_TEST_BACKEND={backend}")));
            words.extend(suite.tag.iter().map(|tag| quote(format!("SYSHOLD_TEST_TAG={tag}"))));
            words.extend([quote("SYSHOLD=/usr/local/bin/syshold"), quote(binary)]);
            words.extend(suite.args.iter().map(quote));
            let (before, after): (&str, &str) = match suite.schedule {
                None => ("", "\n"),
                Some(Schedule::Beside) => ("", " &\n"),
                Some(Schedule::Alone) => ("wait\n", "\n"),
            };
            script.extend([before.as_bytes(), b"suite ", &words.join(&b' '), after.as_bytes()].concat());
        }
        script.extend(VERDICT.bytes());
        Ok(script)
    }
}

/// Runs a script, and prints each line of its output with the kernel's name.
fn run_labelled(guest: &Guest, script: &[u8]) -> Result<u8> {
    let (output, mut stdout): (PipeReader, PipeWriter) = io::pipe()?;
    let mut stderr: PipeWriter = stdout.try_clone()?;
    thread::scope(move |scope| {
        scope.spawn(|| {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                step(&format!("{:>4} | {}", guest.series.to_string(), String::from_utf8_lossy(&line)));
            }
        });
        let command: [&OsStr; 3] = ["sh".as_ref(), "-c".as_ref(), OsStr::from_bytes(script)];
        let status: Result<u8> = guest.run(&command, &mut stdout, &mut stderr);
        drop((stdout, stderr));
        status
    })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Runs a plan of one suite, whose test binary is a shell script, with `/run` moved to a temporary directory.
    fn passes(test: &str, schedule: &str) -> bool {
        let plan = format!("[[run]]\ntest = 'sh'\nargs = ['-c', '{test}']\nschedule = '{schedule}'");
        let plan: Plan = toml::from_str(&plan).unwrap();
        let script = plan.script(Series::V6_1, &[("sh".into(), "/bin/sh".into())]).unwrap();
        let run = tempfile::tempdir().unwrap();
        let script = String::from_utf8(script).unwrap().replace("/run", run.path().to_str().unwrap());
        Command::new("sh").args(["-c", &script]).output().unwrap().status.success()
    }

    #[test]
    fn a_guest_passes_only_if_tests_ran_and_passed() {
        for schedule in ["beside", "alone"] {
            assert!(passes("echo test result: ok. 3 passed", schedule));
            assert!(!passes("echo test result: FAILED. 3 passed; exit 101", schedule));
            assert!(!passes("echo test result: ok. 0 passed", schedule));
        }
    }

    #[test]
    fn the_committed_plan_is_valid() {
        assert!(!Plan::committed().unwrap().suites.is_empty());
    }
}
