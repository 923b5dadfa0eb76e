//! Runs test binaries in guests, one boot for each.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    io::{self, BufRead, BufReader, PipeReader, PipeWriter},
    iter,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    slice,
    sync::Mutex,
    thread::{self, ScopedJoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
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

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Deserialize)]
pub enum Machine {
    #[value(name = "6.1")]
    #[serde(rename = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    #[serde(rename = "6.12")]
    V6_12,
    /// Linux 6.12 without `bpf` in `lsm=`, as Ubuntu and WSL2 boot
    #[value(name = "fmod_ret")]
    #[serde(rename = "fmod_ret")]
    FmodRet,
    #[serde(rename = "newest")]
    Newest,
}

impl Machine {
    fn guest(self) -> Guest {
        match self {
            Self::V6_1 => Guest::new(Series::V6_1),
            Self::V6_12 => Guest::new(Series::V6_12),
            Self::FmodRet => Guest { append: "lsm=landlock".into(), ..Guest::new(Series::V6_12) },
            Self::Newest => Guest::new(Series::Newest),
        }
    }

    fn name(self) -> String {
        self.to_possible_value().expect("none is skipped").get_name().to_owned()
    }
}

#[derive(clap::Args)]
pub struct Choice {
    /// The guests to boot [default: all]
    #[arg(long)]
    guest: Vec<Machine>,
    /// Run every suite whole in each guest, which takes hours without KVM
    #[arg(long)]
    whole: bool,
}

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
    spread: bool,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: Vec<String>,
    on: Option<Vec<Machine>>,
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
        Self::whole(["corpus".to_owned()])
    }

    /// The signal tests, with these variables. The daemon's are apart, since they need a machine with no other daemon.
    pub fn signals(env: &[String], rounds: u32) -> Self {
        let suite = |args: &[&str]| Suite {
            test: "faults".into(),
            args: args.iter().copied().map(String::from).collect(),
            env: env.to_vec(),
            ..Suite::default()
        };
        // Emulated, a round takes about a quarter of the minute that it gets.
        let timeout: Duration = Guest::TIMEOUT + Duration::from_mins(rounds.into());
        Self { suites: vec![suite(&["signals::"]), suite(&["signals::", "--ignored"])], timeout: Some(timeout) }
    }

    /// Controls use no sandbox, so the host's run of them serves.
    fn whole(tests: impl IntoIterator<Item = String>) -> Self {
        let suite = |test: String| Suite { test, args: vec!["--skip".into(), "::control".into()], ..Suite::default() };
        Self { suites: tests.into_iter().map(suite).collect(), timeout: Some(Duration::from_hours(4)) }
    }

    pub fn run(&self, choice: &Choice, binaries: &[(String, PathBuf)], syshold: &Path) -> Result<()> {
        step("Testing in guests");
        let whole: Self = Self::whole(self.suites.iter().map(|suite| suite.test.clone()).collect::<BTreeSet<String>>());
        let plan: &Self = if choice.whole { &whole } else { self };
        let machines: &[Machine] = if choice.guest.is_empty() { Machine::value_variants() } else { &choice.guest };
        let cores: usize = thread::available_parallelism()?.get();
        let test_on = |machine: Machine| -> Result<()> {
            let usual: Guest = machine.guest();
            let guest: Guest = Guest {
                syshold: Some(syshold.to_owned()),
                // The races need two CPUs, however few the host has.
                cpus: (cores / machines.len()).clamp(2, 8).try_into()?,
                timeout: plan.timeout.unwrap_or(usual.timeout),
                ..usual
            };
            let status: u8 = run_labelled(&guest, &machine.name(), &plan.script(machine, binaries)?)?;
            ensure!(status == 0, "tests failed in the {} guest", machine.name());
            Ok(())
        };
        // A core for each guest at a time.
        let waiting: Mutex<slice::Iter<'_, Machine>> = Mutex::new(machines.iter());
        let next = || waiting.lock().expect("nothing panics under this lock").next().copied();
        let failures: Vec<String> = thread::scope(|scope| {
            let work = || iter::from_fn(next).filter_map(|machine| test_on(machine).err()).collect();
            let workers: Vec<ScopedJoinHandle<Vec<anyhow::Error>>> = (0..cores).map(|_| scope.spawn(work)).collect();
            let errors = workers.into_iter().flat_map(|worker| worker.join().expect("a guest's thread does not panic"));
            errors.map(|error| format!("{error:#}")).collect()
        });
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(())
    }

    fn script(&self, machine: Machine, binaries: &[(String, PathBuf)]) -> Result<Vec<u8>> {
        let mut script: Vec<u8> = PRELUDE.into();
        for suite in self.suites.iter().filter(|suite| suite.on.as_ref().is_none_or(|only| only.contains(&machine))) {
            let backend: &str = suite.backend.as_deref().unwrap_or("ebpf");
            let mut words: Vec<Vec<u8>> = vec![quote(format!("{} on {backend}", suite.test)), quote("env")];
            words.push(quote(format!("SYSHOLD_TEST_BACKEND={backend}")));
            words.extend(suite.tag.iter().map(|tag| quote(format!("SYSHOLD_TEST_TAG={tag}"))));
            let share: String = format!("SYSHOLD_TEST_SHARE={}/{}", machine as usize, Machine::value_variants().len());
            words.extend(suite.spread.then(|| quote(share)));
            words.extend(suite.env.iter().map(quote));
            words.extend([quote("SYSHOLD=/usr/local/bin/syshold"), quote(binary(binaries, &suite.test)?)]);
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

pub fn binary<'a>(binaries: &'a [(String, PathBuf)], test: &str) -> Result<&'a Path> {
    let found: Option<&(String, PathBuf)> = binaries.iter().find(|(name, _)| name == test);
    found.map(|(_, path)| path.as_path()).with_context(|| format!("there is no test binary named {test}"))
}

/// Runs a script, and prints each line of its output with a label.
fn run_labelled(guest: &Guest, label: &str, script: &[u8]) -> Result<u8> {
    let (output, mut stdout): (PipeReader, PipeWriter) = io::pipe()?;
    let mut stderr: PipeWriter = stdout.try_clone()?;
    thread::scope(move |scope| {
        scope.spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                step(&format!("{label:>8} | {}", String::from_utf8_lossy(&line)));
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
        let script = plan.script(Machine::V6_1, &[("sh".into(), "/bin/sh".into())]).unwrap();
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
