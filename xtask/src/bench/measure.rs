//! The order in which samples are taken. This runs as root, on the host or in a guest.

use std::{
    fs,
    path::Path,
    process::{Child, Command},
    thread,
    time::Duration,
};

use anyhow::{Context, Error, Result};
use serde_json::Value;
use syshold_tests::Job;

use super::{
    rows::{Backend, Contender, Finding, Gauge, Row},
    stage::Stage,
};
use crate::host::Run;

/// How many rounds a row gets: at least `least`, and more up to `most` while they have cost less than `budget`.
struct Effort {
    least: u32,
    most: u32,
    budget: u64,
}

const ON_HOST: Effort = Effort { least: 3, most: 41, budget: 6_000_000_000 };
/// Counts of instructions hardly vary, and are slow to take.
const IN_GUEST: Effort = Effort { least: 1, most: 5, budget: 400_000_000 };

const VERY_LONG: u64 = 60_000_000_000;

/// Prints a line of JSON for each [`Finding`].
pub fn run(rows: &[Row], gauges: &[Gauge], backend: Backend, kit: &Path, rounds: Option<u32>) -> Result<()> {
    let stage: Stage = Stage::new(backend, kit)?;
    let usual: Effort = if backend == Backend::Ebpf { IN_GUEST } else { ON_HOST };
    let effort: Effort = rounds.map_or(usual, |rounds| Effort { least: rounds, most: rounds, budget: 0 });
    let measure = |stage: &Stage, wanted: fn(Contender) -> bool| {
        rows.iter().try_for_each(|row| {
            let contenders: Vec<Contender> = stage.contenders(row).into_iter().filter(|&one| wanted(one)).collect();
            interleave(stage, row, contenders, &effort).or_else(|error| report_failure(&row.id, &error))
        })
    };
    match backend {
        Backend::Seccomp => {
            measure(&stage, |_| true)?;
            for gauge in gauges {
                eprintln!("{}", gauge.id);
                match stage.read(gauge) {
                    Ok(value) => report(&Finding::Reading { gauge: gauge.id.clone(), value })?,
                    Err(error) => report_failure(&gauge.id, &error)?,
                }
            }
            report_memory(backend, "supervisor", stage.idle_sandbox()?.id())
        }
        // The baselines must not pay for the hooks, so they all come before the daemon starts.
        Backend::Ebpf => {
            measure(&stage, |contender| !is_syshold(contender))?;
            let daemon: Job = stage.world.start_daemon();
            report_maps("maps with no sandbox")?;
            let bystander: Child = stage.idle_sandbox()?;
            measure(&stage, is_syshold)?;
            report_maps("maps with a sandbox")?;
            report_memory(backend, "supervisor", bystander.id())?;
            report_memory(backend, "daemon", daemon.pid().as_raw().cast_unsigned())
        }
    }
}

fn is_syshold(contender: Contender) -> bool {
    matches!(contender, Contender::Syshold | Contender::Smaller(_))
}

/// Each round takes one sample of every contender, starting with a different one, so that drift falls on all alike.
fn interleave(stage: &Stage, row: &Row, mut contenders: Vec<Contender>, effort: &Effort) -> Result<()> {
    eprintln!("{}: {contenders:?}", row.id);
    contenders.iter().try_for_each(|&contender| stage.prepare(row, contender))?;
    let (mut spent, needed) = (0, row.needs(stage.backend));
    for round in 0..effort.most {
        if contenders.is_empty() || (round >= effort.least && spent >= effort.budget) {
            break;
        }
        for contender in contenders.clone() {
            match stage.sample(row, contender) {
                Ok(cost) => {
                    spent += cost;
                    report(&Finding::Sample { backend: stage.backend, row: row.id.clone(), contender, cost })?;
                }
                Err(error) if needed.contains(&contender) => return Err(error),
                Err(error) => {
                    eprintln!("{contender:?} cannot run this row here: {error:#}");
                    contenders.retain(|&other| other != contender);
                }
            }
        }
        // In a very long row, one sample serves for a peer.
        contenders.retain(|contender| spent < VERY_LONG || needed.contains(contender));
        let first: usize = contenders.len().min(1);
        contenders.rotate_left(first);
    }
    Ok(())
}

fn report_memory(backend: Backend, process: &str, pid: u32) -> Result<()> {
    let status: String = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    report(&Finding::Resident { backend, what: process.into(), kibibytes: resident.context("no VmRSS")? })
}

/// The guest has no eBPF maps but the daemon's. The kernel frees a map a moment after its last use.
fn report_maps(what: &str) -> Result<()> {
    thread::sleep(Duration::from_secs(2));
    let listing = Command::new("/usr/sbin/bpftool").args(["--json", "map", "show"]).read()?;
    let sizes = serde_json::from_str::<Vec<Value>>(&listing)?.into_iter().map(|map| map["bytes_memlock"].as_u64());
    let bytes = sizes.sum::<Option<u64>>().context("bpftool gave no size for a map")?;
    report(&Finding::Resident { backend: Backend::Ebpf, what: what.into(), kibibytes: bytes / 1024 })
}

fn report_failure(id: &str, error: &Error) -> Result<()> {
    report(&Finding::Failure(format!("{id}: {error:#}")))
}

fn report(finding: &Finding) -> Result<()> {
    println!("{}", serde_json::to_string(finding)?);
    Ok(())
}
