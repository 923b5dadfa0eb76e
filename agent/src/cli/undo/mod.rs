//! Commands that show and take back a sandbox's changes.

mod revert;
pub(super) mod select;

use std::{
    env, fs,
    io::{self, BufWriter, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use serde_json::json;

use crate::{
    audit, floor,
    policy::{Policy, Sources},
    state::Dirs,
    undo::{self, Collected, Comparison, Journal, Limits, Progress, Timeline},
};
use revert::Request;
use select::{Selection, Subject};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a sandbox's steps, with what each changed
    Steps {
        /// A sandbox's id or the end of it [default: the latest of this workspace]
        sandbox: Option<String>,
        /// One JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Show what a sandbox changed
    Diff {
        #[command(flatten)]
        selection: Selection,
        /// Only what this step changed
        #[arg(long)]
        step: Option<u32>,
        /// List the paths, without their content
        #[arg(long)]
        names: bool,
    },
    /// Put back what a sandbox changed
    Undo {
        #[command(flatten)]
        selection: Selection,
        /// Go back to when this step began [default: to before the run]
        #[arg(long, value_name = "STEP")]
        to: Option<u32>,
        /// Do not ask before going ahead
        #[arg(long, short)]
        yes: bool,
        /// Also overwrite what others have changed; it is saved first, unless the disk is full
        #[arg(long)]
        force: bool,
        /// Show the plan and stop
        #[arg(long, conflicts_with = "yes")]
        dry_run: bool,
    },
    /// Forget the saved content of old runs, which then cannot be undone
    Gc {
        /// Forget runs older than this, such as `7d`; `0s` forgets all [default: the policy's `undo.max_age`]
        #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
        max_age: Option<Duration>,
        /// Keep the latest runs that fit in this, such as `1GiB` [default: the policy's `undo.max_size`]
        #[arg(long, value_name = "SIZE")]
        max_size: Option<ByteSize>,
        /// Also delete the audit logs of all forgotten runs
        #[arg(long)]
        logs: bool,
    },
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        floor::become_invoking_user()?;
        let dirs = Dirs::from_env()?;
        match self {
            Self::Steps { sandbox, json } => {
                steps(&Timeline::read(&dirs, &select::run(&dirs, sandbox.as_deref())?)?, json)
            }
            Self::Diff { selection, step, names } => {
                let timeline = Timeline::read(&dirs, &selection.run(&dirs)?)?;
                diff(&selection.select(&dirs, timeline)?, step, names)
            }
            Self::Undo { selection, to, yes, force, dry_run } => {
                Request { to, yes, force, dry_run }.run(&dirs, &selection)
            }
            Self::Gc { max_age, max_size, logs } => gc(&dirs, max_age, max_size, logs),
        }
    }
}

fn steps(timeline: &Timeline, as_json: bool) -> Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout().lock());
    let summaries = timeline.summaries();
    for boundary in &timeline.steps {
        let (step, time, command) = (boundary.step, &boundary.time, boundary.shown_command());
        let changes = summaries.get(&step).filter(|summary| !summary.is_empty()).map(ToString::to_string);
        let through = Some(timeline.thinned).filter(|thinned| step == 1 && *thinned > 1);
        if as_json {
            let through = through.unwrap_or(step);
            writeln!(
                out,
                "{}",
                json!({ "step": step, "through": through, "time": time, "command": command, "changes": changes })
            )?;
        } else {
            let clock = time.get(11..19).filter(|clock| !clock.contains(char::is_control)).unwrap_or_default();
            let others = through.map(|through| format!(", and all up to step {through}")).unwrap_or_default();
            writeln!(out, "{step:>4}  {clock}  {command}{others}")?;
            changes.map_or(Ok(()), |changes| writeln!(out, "{:18}{changes}", ""))?;
        }
    }
    out.flush()?;
    if timeline.steps.is_empty() {
        eprintln!("syshold: sandbox {} has no steps", timeline.id);
    }
    Ok(report_damage(timeline))
}

fn diff(Subject { start, timeline, only }: &Subject, step: Option<u32>, names_only: bool) -> Result<ExitCode> {
    step.map_or(Ok(()), |step| timeline.check_step(step))?;
    let mut out = BufWriter::new(io::stdout().lock());
    let comparison = Comparison { timeline, base: &start.workspace, only, step, names_only };
    let has_changes = comparison.write(&mut out, &Progress::on_terminal())?;
    out.flush()?;
    let id = &timeline.id;
    if !timeline.has_ended {
        eprintln!("syshold: sandbox {id} has not recorded its end, so files that it created may be missing here");
    } else if !has_changes {
        eprintln!(
            "syshold: {}sandbox {id} changed nothing",
            step.map(|step| format!("step {step} of ")).unwrap_or_default()
        );
    }
    Ok(report_damage(timeline))
}

fn report_damage(timeline: &Timeline) -> ExitCode {
    timeline.damaged.iter().for_each(|line| eprintln!("syshold: line {line} of the undo journal is damaged"));
    if timeline.damaged.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn gc(dirs: &Dirs, max_age: Option<Duration>, max_size: Option<ByteSize>, logs: bool) -> Result<ExitCode> {
    let policy: Policy = Policy::load(&Sources::default(), dirs, &env::current_dir()?)?;
    let limits: Limits = Limits {
        size: max_size.map_or(policy.settings().undo_size, |size| size.0),
        age: max_age.unwrap_or(policy.settings().undo_age),
    };
    let Collected { forgotten, freed, left } =
        undo::collect_showing(dirs, limits, Duration::ZERO, &Progress::on_terminal())?;
    let (count, freed, left) = (forgotten.len(), ByteSize(freed), ByteSize(left));
    for id in dirs.sandboxes()?.into_iter().filter(|id| logs && !Journal::exists(dirs, id)) {
        // A run that is just starting has no journal yet either.
        if audit::start(dirs, &id).is_some() && !audit::is_being_written(&audit::path(dirs, &id))? {
            fs::remove_dir_all(dirs.sandbox(&id)).with_context(|| format!("cannot delete the log of {id}"))?;
        }
    }
    let runs: &str = if count == 1 { "run" } else { "runs" };
    writeln!(io::stdout(), "forgot {count} {runs} and freed {freed}; the store holds {left}")?;
    Ok(ExitCode::SUCCESS)
}
