//! Every check that CI makes.

mod guests;
mod licences;

use std::{path::PathBuf, process::Command};

use anyhow::{Result, ensure};
use clap::ValueEnum;
pub use guests::Choice;
use guests::{Plan, binary};

use crate::{
    cargo::{self, Profile, cargo},
    ebpf,
    host::{self, Run, step},
    package,
};

/// The programs that tests run.
const PACKAGES: &str = "\
    acl attr btrfs-progs bubblewrap build-essential busybox-static ccache cmake curl default-jdk-headless e2fsprogs \
    gh git \
    golang-go iproute2 jq libpython3.11-testsuite maven musl-tools netcat-openbsd openssh-client openssl perl \
    postgresql-client procps python3 python3-jsonschema python3-pip python3-venv rsync ruby socat sqlite3 strace \
    sudo tmux unzip vim wget xfsprogs zip zsh zstd";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Stage {
    /// rustfmt, clippy, ShellCheck and licences
    Lint,
    /// `cargo xtask ebpf --check`
    Ebpf,
    /// Unit tests, and black-box tests on the seccomp back end
    Host,
    /// xtask/guest-tests.toml
    Guests,
    /// The Debian package of a debug build, in a guest with systemd
    Package,
}

#[derive(clap::Args)]
pub struct Options {
    /// The stages to run [default: all]
    stages: Vec<Stage>,
    #[command(flatten)]
    guests: Choice,
}

#[derive(clap::Args)]
pub struct Faults {
    /// How many rounds each back end gets, shared among the victims and signals
    #[arg(long, default_value_t = 200)]
    rounds: u32,
    /// The seed of each victim's first round
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Leave out the guests, and so the eBPF back end
    #[arg(long)]
    host_only: bool,
    #[command(flatten)]
    guests: Choice,
}

/// Runs every stage, even after one has failed, so that one run shows all that is wrong.
pub fn run(options: &Options) -> Result<()> {
    let stages: &[Stage] = if options.stages.is_empty() { Stage::value_variants() } else { &options.stages };
    let mut failures: Vec<String> = Vec::new();
    for stage in stages {
        let outcome: Result<()> = match stage {
            Stage::Lint => lint(),
            Stage::Ebpf => ebpf::run(&ebpf::Options { check: true }),
            Stage::Host => on_host(&["--no-fail-fast"], &[]),
            Stage::Package => try_package(),
            Stage::Guests => Plan::committed().and_then(|plan| in_guests(&plan, &options.guests)),
        };
        failures.extend(outcome.err().map(|error| format!("{error:#}")));
    }
    ensure!(failures.is_empty(), "{}", failures.join("\nxtask: "));
    step("All passed");
    Ok(())
}

/// Runs the whole corpus on both back ends. Each run prints its own table.
pub fn corpus(guests: &Choice) -> Result<()> {
    on_host(&["--test", "corpus"], &[])?;
    in_guests(&Plan::whole_corpus(), guests)
}

/// The supervisor and the keeper each get two signals, and under eBPF so does the daemon.
pub fn faults(&Faults { rounds, seed, host_only, ref guests }: &Faults) -> Result<()> {
    let settings = |series: u32| {
        [("SYSHOLD_TEST_ROUNDS", rounds.div_ceil(series).to_string()), ("SYSHOLD_TEST_SEED", seed.to_string())]
    };
    on_host(&["--test", "faults", "signals::"], &settings(4))?;
    if host_only {
        return Ok(());
    }
    let env: [String; 2] = settings(6).map(|(name, value)| format!("{name}={value}"));
    in_guests(&Plan::signals(&env, rounds), guests)
}

fn lint() -> Result<()> {
    step("Checking format, licences and lints");
    cargo(&["fmt", "--all", "--check"]).run()?;
    licences::check()?;
    check_shell()?;
    cargo(&["clippy", "--locked", "--workspace", "--all-targets", "--", "--deny", "warnings"]).run()?;
    // The first leaves out the tests that need a guest.
    cargo(&["clippy", "--locked", "--workspace", "--test", "*", "--", "--deny", "warnings"]).run()
}

/// The scripts that are shipped, or that tasks run. Those under `tests/` are checked by running them.
fn check_shell() -> Result<()> {
    host::install(&["shellcheck"])?;
    let scripts: &str = ".ci/run examples/*/*.sh packaging/*.sh packaging/debian/{post,pre}* xtask/src/*/*.sh";
    Command::new("bash").args(["-c", &format!("shellcheck {scripts}")]).current_dir(host::checkout()).run()
}

/// Builds all at once, since cargo would build the dependencies again for each package's own set of features.
fn build() -> Result<Vec<(String, PathBuf)>> {
    host::install(&PACKAGES.split_whitespace().collect::<Vec<&str>>())?;
    host::install_node()?;
    step("Building syshold and its tests");
    cargo::test_binaries(&["--locked", "--workspace", "--lib", "--bins", "--examples", "--test", "*"])
}

fn on_host(arguments: &[&str], variables: &[(&str, String)]) -> Result<()> {
    build()?;
    step("Testing on the host");
    let mut tests: Command = cargo(&["test", "--locked", "--workspace"]);
    if !host::is_root() {
        step("The tests make namespaces and change user, so they run through sudo");
        tests.args(["--config", "target.'cfg(unix)'.runner = 'sudo --preserve-env'"]);
    }
    tests.args(arguments).envs(variables.iter().cloned()).show()
}

fn in_guests(plan: &Plan, guests: &Choice) -> Result<()> {
    let binaries: Vec<(String, PathBuf)> = build()?;
    // A guest has no network.
    binary(&binaries, "corpus").and_then(|corpus| Command::new(corpus).arg("--fetch").run())?;
    plan.run(guests, &binaries, &Profile::Debug.syshold())
}

fn try_package() -> Result<()> {
    build()?;
    package::check(&package::pack(Profile::Debug, &Profile::Debug.directory())?)
}
