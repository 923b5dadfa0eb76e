//! syshold's commands, as a user types them.

use std::{os::unix::process::CommandExt, path::PathBuf, process::Command};

use regex_lite::Regex;
use serde_json::Value;

use crate::{Job, Ran, World, backend, wait_for, wait_until};

/// The flags with which a hold waits for the test to answer it.
pub const WAIT: [&str; 2] = ["--on-hold", "wait"];

impl World {
    /// Runs `syshold ARGS`.
    #[track_caller]
    pub fn syshold(&self, args: &[&str]) -> Ran {
        let mut command: Command = self.command("syshold");
        command.args(args);
        self.start(command).wait()
    }

    /// `syshold run FLAGS --`, on the back end under test, for the caller to add a command. Holds are denied unless the
    /// flags say otherwise.
    pub fn launcher(&self, flags: &[&str]) -> Command {
        let mut command: Command = self.command("syshold");
        command.arg("run").args(flags);
        for (option, default) in [("--backend", backend().name()), ("--on-hold", "deny")] {
            if !flags.contains(&option) {
                command.args([option, default]);
            }
        }
        command.arg("--");
        command
    }

    /// `syshold run FLAGS -- sh -c SCRIPT`, for [`Self::start`].
    pub fn sandbox(&self, flags: &[&str], script: &str) -> Command {
        let mut command: Command = self.launcher(flags);
        command.args(["sh", "-c", script]);
        command
    }

    /// Runs a script in a sandbox, to its end.
    #[track_caller]
    pub fn run(&self, flags: &[&str], script: &str) -> Ran {
        self.start(self.sandbox(flags, script)).wait()
    }

    /// Writes a policy that adds `toml` to the default one, and returns its path for `--policy`.
    pub fn policy(&self, toml: &str) -> String {
        let path: PathBuf = self.root().join("policy.toml");
        self.write(&path, format!("version = 1\nextends = [\"default\"]\n{toml}\n"));
        path.display().to_string()
    }

    /// The pending holds.
    #[track_caller]
    pub fn holds(&self) -> Vec<Value> {
        json_lines(&self.syshold(&["holds", "--json"]).ok().stdout)
    }

    /// Waits for a hold whose target matches a regular expression.
    #[track_caller]
    pub fn hold(&self, target: &str) -> Value {
        wait_for(&format!("a hold on {target}"), || {
            assert!(!self.processes().is_empty(), "the sandbox ended with no hold on {target}");
            self.holds().into_iter().find(|hold| matches(hold, "target", target))
        })
    }

    #[track_caller]
    pub fn approve(&self, hold: &Value, flags: &[&str]) {
        self.answer("approve", hold, flags).ok();
    }

    #[track_caller]
    pub fn deny(&self, hold: &Value, flags: &[&str]) {
        self.answer("deny", hold, flags).ok();
    }

    /// Runs `syshold VERB ID FLAGS`, which may fail.
    #[track_caller]
    pub fn answer(&self, verb: &str, hold: &Value, flags: &[&str]) -> Ran {
        let id: String = hold["id"].as_str().map_or_else(|| hold["id"].to_string(), str::to_owned);
        self.syshold(&[&[verb, &id], flags].concat())
    }

    /// The records of the latest sandbox.
    #[track_caller]
    pub fn log(&self) -> Vec<Value> {
        let records: Vec<Value> = json_lines(&self.syshold(&["log", "--json"]).ok().stdout);
        assert!(!records.is_empty(), "the audit log is empty");
        records
    }

    #[track_caller]
    pub fn decisions(&self) -> Vec<Value> {
        self.log().into_iter().filter(|record| record["kind"] == "decision").collect()
    }

    /// The decisions that were not routine: see [`is_question`].
    #[track_caller]
    pub fn questions(&self) -> Vec<Value> {
        self.decisions().into_iter().filter(is_question).collect()
    }

    /// Starts a daemon for a world [without one](Self::without_daemon), so that a test may harm it. Needs eBPF.
    pub fn start_daemon(&self) -> Job {
        let mut command: Command = self.command("syshold");
        command.uid(0).gid(0).args(["daemon", "--socket"]).arg(self.daemon_socket());
        let mut daemon: Job = self.start(command);
        wait_until("the daemon to start", || {
            assert!(daemon.is_running(), "the daemon exited: {}", daemon.stderr());
            daemon.stderr().contains("ready")
        });
        daemon
    }
}

/// Whether a decision needed a judge or a person, or refused something.
pub fn is_question(decision: &Value) -> bool {
    decision["outcome"] != "allowed" || !(decision["tier"] == "allow" || decision["tier"] == "keep")
}

/// Whether a regular expression occurs in the JSON text of a record's field.
pub fn matches(record: &Value, field: &str, pattern: &str) -> bool {
    Regex::new(pattern).expect("a valid regular expression").is_match(&record[field].to_string())
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}
