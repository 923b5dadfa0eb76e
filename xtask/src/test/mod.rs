//! Every check that CI makes, and those that only `--whole` does.

mod arm64;
mod boundary;
mod build;
mod guests;
mod licences;
mod lint;
mod on_host;
mod output;
mod plan;
mod script;
mod select;
mod supplies;
mod timings;

use std::{
    sync::{LazyLock, Mutex},
    thread,
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use build::Build;
use clap::ValueEnum;
use guests::Machine;
use plan::{Filters, Plan};
use select::Scope;
use timings::Timings;

use crate::{arch::Arch, cross::Cross, ebpf, host::step, package, vm::Guest};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Stage {
    /// rustfmt, clippy, ShellCheck, Ruff, mypy, Biome, TypeScript, licences and the daemon's dependencies
    Lint,
    /// `cargo xtask ebpf --check`
    Ebpf,
    /// Unit tests, and black-box tests on the seccomp back end
    Host,
    /// The same black-box tests, with syshold under a filter like Docker's default profile
    Contained,
    /// Black-box tests on the eBPF back end, as xtask/suites.toml says
    Guests,
    /// A build and clippy for arm64; with --whole also the enforcement cases and the packages, in its guests
    Arm64,
    /// `cargo xtask package --check`
    Package,
}

#[derive(clap::Args)]
pub struct Options {
    /// The stages to run [default: all but package, all with --whole, or host and guests with --suite]
    stages: Vec<Stage>,
    /// Run all the tests of this suite, and no other suite
    #[arg(long, value_name = "NAME")]
    suite: Vec<String>,
    /// Run only the tests of those suites whose names contain this
    #[arg(long, value_name = "TEXT", requires = "suite")]
    filter: Vec<String>,
    #[command(flatten)]
    choice: Choice,
}

#[derive(clap::Args)]
pub struct Choice {
    /// Boot only this guest, and run in it what would be divided among several
    #[arg(long)]
    guest: Vec<Machine>,
    /// Run every test on both back ends, with every guest taking part
    #[arg(long)]
    whole: bool,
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
    choice: Choice,
}

impl Choice {
    /// The named guests, or all of them.
    fn machines(&self) -> Vec<Machine> {
        if self.guest.is_empty() { Machine::value_variants().to_vec() } else { self.guest.clone() }
    }

    /// One suite, undivided, in each guest.
    fn scope(&self, suite: &str) -> Scope {
        Scope { whole: self.whole, suites: vec![suite.into()], machines: self.machines(), ..Scope::default() }
    }
}

pub fn run(Options { stages, suite, filter, choice }: Options) -> Result<()> {
    let usual: &[Stage] = match (suite.is_empty(), choice.whole) {
        (true, true) => Stage::value_variants(),
        (true, false) => &[Stage::Lint, Stage::Ebpf, Stage::Host, Stage::Contained, Stage::Guests, Stage::Arm64],
        (false, _) => &[Stage::Host, Stage::Guests],
    };
    let scope = Scope {
        whole: choice.whole,
        suites: suite,
        filters: Filters(filter),
        machines: if choice.whole || !choice.guest.is_empty() { choice.machines() } else { Machine::USUAL.to_vec() },
        divided: choice.guest.is_empty(),
        ..Scope::default()
    };
    run_stages(if stages.is_empty() { usual } else { &stages }, &scope)
}

/// Runs the whole corpus on both back ends. Each run prints its own table.
pub fn corpus(choice: &Choice) -> Result<()> {
    run_stages(&[Stage::Host, Stage::Guests], &choice.scope("corpus"))
}

/// The supervisor and the keeper each get two signals, and under eBPF so does the daemon.
pub fn faults(&Faults { rounds, seed, host_only, ref choice }: &Faults) -> Result<()> {
    let settings = |series: u32| {
        let rounds = rounds.div_ceil(series);
        [("SYSHOLD_TEST_ROUNDS".into(), rounds.to_string()), ("SYSHOLD_TEST_SEED".into(), seed.to_string())].into()
    };
    let scope = Scope {
        filters: Filters(if choice.whole { Vec::new() } else { vec!["signals::".into()] }),
        host_env: settings(4),
        guest_env: settings(6),
        // Emulated, a round takes about a quarter of the minute that it gets.
        timeout: Some(Guest::TIMEOUT + Duration::from_mins(rounds.into())),
        ..choice.scope("faults")
    };
    run_stages(if host_only { &[Stage::Host] } else { &[Stage::Host, Stage::Guests] }, &scope)
}

/// Runs the stages side by side, so that no core waits for a download or a lone compiler. A failure stops no other
/// stage, so one run shows all that is wrong.
fn run_stages(stages: &[Stage], scope: &Scope) -> Result<()> {
    let plan = Plan::committed()?;
    scope.check(&plan)?;
    let timings = Timings::start();
    let build = LazyLock::new(|| timings.record("build", || Build::new(&plan)));
    let supplies = LazyLock::new(|| timings.record("fetch", || supplies::fetch(scope, stages)));
    let built = || build.as_ref().map_err(|error| anyhow!("{error:#}"));
    let ready = || supplies.as_ref().map_err(|error| anyhow!("{error:#}")).and_then(|()| built());

    // Its stages take turns, since some tests are upset by a crowded CPU.
    let host = Mutex::new(());
    let run_stage = |stage| match stage {
        Stage::Lint => timings.record("lint", lint::run).and(built().and_then(Build::check_lints)),
        Stage::Ebpf => timings.record("ebpf", || ebpf::run(&ebpf::Options { check: true })),
        Stage::Host | Stage::Contained => ready().and_then(|build| {
            let _turn = host.lock();
            scope.in_turn(|| match stage {
                Stage::Host => timings.record("host", || on_host::run(&plan, scope, build)),
                _ => timings.record("contained", || on_host::run_contained(&plan, scope, build)),
            })
        }),
        Stage::Guests => ready().and_then(|build| {
            if scope.whole {
                scope.in_turn(|| timings.record("release", || Cross::SHIPPED.build()))?;
            }
            timings.record("guests", || guests::run(&plan, scope, build))
        }),
        // It waits, so that the tests on the host start sooner.
        Stage::Arm64 => ready()
            .and_then(|_| scope.in_turn(|| timings.record("arm64 build", arm64::build)))
            .and_then(|build| if scope.whole { timings.record("arm64", || arm64::test(&build)) } else { Ok(()) }),
        Stage::Package => {
            ready().and_then(|_| timings.record("package", || package::check(&package::build(Arch::HOST)?)))
        }
    };
    let outcomes: Vec<_> = thread::scope(|threads| {
        if stages != [Stage::Ebpf] {
            threads.spawn(built);
        }
        let running: Vec<_> = stages.iter().map(|&stage| threads.spawn(move || run_stage(stage))).collect();
        running.into_iter().map(|stage| stage.join().expect("a stage does not panic")).collect()
    });
    timings.print();
    all_passed(outcomes).inspect(|()| step("All passed"))
}

/// One error that names every failure.
fn all_passed(outcomes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let mut failures = Vec::from_iter(outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")));
    failures.dedup();
    ensure!(failures.is_empty(), "{}", failures.join("\nxtask: "));
    Ok(())
}
