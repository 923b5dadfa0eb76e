//! What a sandbox costs, as ratios: wall time on the host for seccomp, and instructions in a guest for eBPF.

mod chart;
mod measure;
mod projects;
mod report;
mod rows;
mod stage;

use std::{
    env,
    ffi::OsString,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    thread::{self, ScopedJoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use report::Report;
use rows::{Backend, Finding, Selection};
use tempfile::TempDir;

use crate::{
    cargo::{self, Profile, cargo, target},
    host::{self, Run, as_root, cached, checkout, step},
    vm::{Guest, Series},
};

const KERNEL: Series = Series::V6_12;
/// Dependencies of ours that have none themselves, for the row that runs cargo.
const CRATES: [&str; 4] = ["fastrand", "hex", "humantime", "percent-encoding"];
const MARKERS: [&str; 2] = ["<!-- cargo xtask bench -->\n", "<!-- end -->\n"];

#[derive(clap::Args)]
pub struct Options {
    /// Ids from xtask/bench.toml [default: all but the slow ones]
    rows: Vec<String>,
    #[arg(long, default_values = ["ebpf", "seccomp"])]
    backend: Vec<Backend>,
    /// Take this many samples of each [default: more for quicker rows]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Also run sandlock and sandbox-runtime on the host
    #[arg(long)]
    peers: bool,
    /// Put the tables into docs/performance.md, and draw its chart
    #[arg(long, conflicts_with = "debug")]
    write: bool,
    /// Use a debug build of syshold, to try a row quickly
    #[arg(long)]
    debug: bool,
    /// Measure here, with the files in this directory
    #[arg(long, hide = true)]
    measure: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let Selection { rows, gauges } = rows::select(&options.rows)?;
    if let Some(kit) = &options.measure {
        return measure::run(&rows, &gauges, options.backend[0], kit, options.rounds);
    }
    let kit: TempDir = assemble_kit(options)?;
    let mut lines: String = String::new();
    for &backend in &options.backend {
        let mut ids: Vec<&str> =
            rows.iter().filter(|row| row.goal.contains_key(&backend)).map(|row| &*row.id).collect();
        ids.extend(gauges.iter().filter(|_| backend == Backend::Seccomp).map(|gauge| &*gauge.id));
        lines += &match backend {
            _ if ids.is_empty() => continue,
            Backend::Ebpf => in_guests(&measurer(options, backend, kit.path())?, &ids)?,
            Backend::Seccomp => on_host(&measurer(options, backend, kit.path())?, &ids)?,
        };
        fs::write(target().join("bench.jsonl"), &lines)?;
    }
    let findings: Vec<Finding> = lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let report: Report = Report { rows, gauges, findings };
    let tables: String = format!("{}\n{}\n", report.tables(), describe_machine()?);
    print!("{tables}");
    if options.write {
        write_docs(&tables, &chart::draw(&report))?;
    }
    report.findings.iter().try_for_each(|finding| match finding {
        Finding::Failure(cause) => bail!("not measured: {cause}"),
        _ => Ok(()),
    })
}

/// Gathers `projects/`, `bin/`, a link `rust` to the toolchain, and the peers if they are wanted.
fn assemble_kit(options: &Options) -> Result<TempDir> {
    host::install(&["bpftool", "bubblewrap", "python3-pytest", "ripgrep", "sqlite3"])?;
    let projects: PathBuf = projects::fetch()?;
    step("Building syshold");
    let profile = if options.debug { Profile::Debug } else { Profile::Release };
    profile.build_packages(&["syshold", "syshold-baseline"])?;
    let kit: TempDir = tempfile::Builder::new().prefix("bench-").tempdir_in(target())?;
    let bin: PathBuf = kit.path().join("bin");
    let copy = |from: &Path, to: &Path| Command::new("cp").arg("-a").args([from, to]).run();
    fs::create_dir(&bin)?;
    copy(&projects, kit.path())?;
    copy(&profile.syshold(), kit.path())?;
    copy(&profile.directory().join("syshold-baseline"), &bin)?;
    symlink(Command::new("rustc").arg("--print=sysroot").read()?, kit.path().join("rust"))?;
    let crates = kit.path().join("projects/crates");
    fs::create_dir(&crates)?;
    for package in cargo::packages(&checkout().join("Cargo.toml"), &[])?.iter().filter(|it| CRATES.contains(&&*it.name))
    {
        copy(&package.manifest_path.with_file_name(""), &crates.join(&package.name))?;
    }
    let source: PathBuf = checkout().join("xtask/examples/load.rs");
    Command::new("rustc").args(["--edition=2024", "-O", "--out-dir"]).args([&bin, &source]).run()?;
    // Unpacked and not installed, which would start it as a service.
    let nginx = cached("nginx", "Fetching nginx", |root| {
        Command::new("sh")
            .args(["-ec", "apt-get download -qq nginx; dpkg-deb -x nginx_*.deb ."])
            .current_dir(root)
            .run()
    })?;
    [nginx.join("usr/sbin/nginx"), checkout().join("xtask/serve-https.sh")].iter().try_for_each(|it| copy(it, &bin))?;
    if options.peers {
        host::install(&["socat"])?;
        let sandlock: PathBuf = cached("sandlock-0.9.0", "Building sandlock", |root| {
            cargo(&["install", "sandlock-cli@0.9.0", "--locked", "--no-default-features", "--root"]).arg(root).run()
        })?;
        let runtime: PathBuf = cached("sandbox-runtime-0.0.78", "Fetching sandbox-runtime", |root| {
            let package: &str = "@anthropic-ai/sandbox-runtime@0.0.78";
            projects::npm(root).args(["install", "--ignore-scripts", "--prefix", ".", package]).run()
        })?;
        copy(&sandlock.join("bin/sandlock"), &bin)?;
        copy(&runtime.join("node_modules"), kit.path())?;
    }
    Ok(kit)
}

/// The command that measures one back end, less the rows' ids.
fn measurer(options: &Options, backend: Backend, kit: &Path) -> Result<Vec<OsString>> {
    let mut command: Vec<OsString> = vec!["env".into(), format!("SYSHOLD={}/syshold", kit.display()).into()];
    command.extend([env::current_exe()?.into(), "bench".into(), "--measure".into(), kit.into()]);
    command.extend(["--backend".into(), backend.name().into()]);
    command.extend(options.rounds.map(|rounds| format!("--rounds={rounds}").into()));
    Ok(command)
}

fn on_host(measurer: &[OsString], ids: &[&str]) -> Result<String> {
    step("Timing the seccomp back end. Leave the machine idle");
    Ok(as_root(&measurer[0]).args(&measurer[1..]).args(ids).read()? + "\n")
}

/// A count of instructions does not depend on the host's load, so the rows are shared among a guest for each core.
fn in_guests(measurer: &[OsString], ids: &[&str]) -> Result<String> {
    step("Counting the eBPF back end's instructions");
    let guests: usize = thread::available_parallelism()?.get().min(ids.len()).min(4);
    let measure_share = |share: usize| -> Result<String> {
        let mut command: Vec<OsString> = measurer.to_vec();
        command.extend(ids.iter().skip(share).step_by(guests).map(OsString::from));
        let guest: Guest = Guest { count_instructions: true, timeout: Duration::from_hours(2), ..Guest::new(KERNEL) };
        let mut lines: Vec<u8> = Vec::new();
        ensure!(guest.run(&command, &mut lines, &mut io::stderr())? == 0, "measuring failed in a guest");
        Ok(String::from_utf8(lines)?)
    };
    thread::scope(|scope| {
        let shares: Vec<ScopedJoinHandle<Result<String>>> =
            (0..guests).map(|share| scope.spawn(move || measure_share(share))).collect();
        shares.into_iter().map(|share| share.join().expect("a guest's thread does not panic")).collect()
    })
}

fn describe_machine() -> Result<String> {
    let cpus: String = fs::read_to_string("/proc/cpuinfo")?;
    let model: Option<&str> = cpus.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
    let release: String = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(format!(
        "Host: {} cores of {}, Linux {}, {}. Guest: Linux {KERNEL}, ext4.",
        thread::available_parallelism()?,
        model.unwrap_or("an unknown CPU"),
        release.trim().split('-').next().unwrap_or_default(),
        Command::new("bwrap").arg("--version").read()?,
    ))
}

fn write_docs(tables: &str, chart: &str) -> Result<()> {
    let [start, end] = MARKERS;
    let page: PathBuf = checkout().join("docs/performance.md");
    let old: String = fs::read_to_string(&page)?;
    let split = || Some((old.split_once(start)?.0, old.split_once(end)?.1));
    let (head, tail): (&str, &str) = split().with_context(|| format!("{} lacks {MARKERS:?}", page.display()))?;
    fs::write(&page, format!("{head}{start}![The first table as a chart](performance.svg)\n\n{tables}{end}{tail}"))?;
    Ok(fs::write(page.with_extension("svg"), chart)?)
}
