//! Commands that show and take back a sandbox's changes.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs,
    io::{self, BufWriter, IsTerminal, Write},
    path::{Component, Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;

use crate::{
    audit::{self, Start},
    floor,
    policy::{Policy, Sources},
    state::{Dirs, SandboxId},
    text::{Escaped, command_line},
    undo::{self, Caveat, Collected, Diff, Journal, Limits, Plan, Report, shorten},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what a sandbox changed
    Diff {
        #[command(flatten)]
        selection: Selection,
        /// List the paths, without their content
        #[arg(long)]
        names: bool,
    },
    /// Put back what a sandbox changed
    Undo {
        #[command(flatten)]
        selection: Selection,
        /// Do not ask before going ahead
        #[arg(long, short)]
        yes: bool,
        /// Also overwrite what has changed since the run; it is saved first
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

#[derive(clap::Args)]
pub struct Selection {
    /// A sandbox's id or the end of it [default: the latest], then paths [default: all]
    #[arg(value_name = "SANDBOX|PATH")]
    words: Vec<OsString>,
}

/// A run, and the part of it that was asked for.
struct Subject {
    id: SandboxId,
    start: Start,
    journal: Journal,
    only: Vec<PathBuf>,
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        floor::become_invoking_user()?;
        let dirs: Dirs = Dirs::from_env()?;
        match self {
            Self::Diff { selection, names } => diff(&dirs, &selection.resolve(&dirs)?, names),
            Self::Undo { selection, yes, force, dry_run } => {
                let subject: Subject = selection.resolve(&dirs)?;
                let plan: Plan = plan(&subject, force)?;
                if dry_run || plan.steps.iter().all(|step| step.is_skipped) {
                    Ok(conclude(&plan, &[]))
                } else {
                    ensure!(yes || confirm()?, "nothing was changed");
                    apply(&dirs, &subject, &plan)
                }
            }
            Self::Gc { max_age, max_size, logs } => gc(&dirs, max_age, max_size, logs),
        }
    }
}

impl Selection {
    /// A first word made of digits and dashes is a sandbox. A file with such a name is written `./2024`.
    fn resolve(&self, dirs: &Dirs) -> Result<Subject> {
        let is_id = |word: &&str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        let name: Option<&str> = self.words.first().and_then(|word| word.to_str()).filter(is_id);
        let id: SandboxId = audit::find(dirs, name)?;
        let journal: Journal = Journal::read(dirs, &id)?;
        let paths = self.words.iter().skip(usize::from(name.is_some()));
        let only: Vec<PathBuf> = paths.map(|path| locate(Path::new(path), &journal)).collect::<Result<_>>()?;
        Ok(Subject { start: audit::start(dirs, &id).unwrap_or_default(), id, journal, only })
    }
}

/// A path as the journal spells it. Symlinks on the way are followed, unless the run had a hand in them.
fn locate(path: &Path, journal: &Journal) -> Result<PathBuf> {
    let absolute: PathBuf =
        std::path::absolute(path).with_context(|| format!("cannot find `{}`", Escaped::new(path)))?;
    let mut located: PathBuf = PathBuf::new();
    for component in absolute.components() {
        if !journal.paths.contains_key(&located) {
            located = located.canonicalize().unwrap_or(located);
        }
        if component == Component::ParentDir {
            located.pop();
        } else {
            located.push(component);
        }
    }
    let is_known: bool = journal.paths.keys().any(|known| known.starts_with(&located));
    Ok(if is_known { located } else { located.canonicalize().unwrap_or(located) })
}

fn diff(dirs: &Dirs, Subject { id, start, journal, only }: &Subject, names_only: bool) -> Result<ExitCode> {
    let mut out: BufWriter<io::StdoutLock<'_>> = BufWriter::new(io::stdout().lock());
    let has_changes: bool = Diff { journal, base: &start.workspace, only, names_only }.write(dirs, &mut out)?;
    out.flush()?;
    if !journal.has_ended {
        eprintln!("syshold: sandbox {id} has not recorded its end, so files that it created may be missing here");
    } else if !has_changes {
        eprintln!("syshold: sandbox {id} changed nothing");
    }
    journal.damaged.iter().for_each(|line| eprintln!("syshold: line {line} of the undo journal is damaged"));
    Ok(if journal.damaged.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Makes the plan and shows it.
fn plan(Subject { id, start, journal, only }: &Subject, force: bool) -> Result<Plan> {
    ensure!(!journal.is_running, "sandbox {id} is still running; it can be undone once it has ended");
    let plan: Plan = Plan::new(journal, only, force)?;
    let mut text: String = format!("{id} ran `{}` in {}\n", command_line(&start.argv), Escaped::new(&start.workspace));
    if !journal.has_ended {
        text += "It was cut off: changes made since cannot be told from its own, and files that it created may stay.\n";
    }
    let why = |caveat: Option<Caveat>| caveat.map(|caveat| format!(": {caveat}")).unwrap_or_default();
    let mut in_git: BTreeMap<(&Path, bool, String), usize> = BTreeMap::new();
    for step in &plan.steps {
        match step.git_dir().filter(|_| step.caveat.is_none_or(|caveat| caveat == Caveat::RepositoryMovedOn)) {
            Some(git_dir) => *in_git.entry((git_dir, step.is_skipped, why(step.caveat))).or_default() += 1,
            None => {
                let name: String = shorten(&step.path, &start.workspace, step.is_directory());
                text += &format!("  {:<8} {name}{}\n", step.verb(), why(step.caveat));
            }
        }
    }
    for ((git_dir, is_skipped, why), count) in in_git {
        let verb: &str = if is_skipped { "leave" } else { "revert" };
        text += &format!("  {verb:<8} {count} in {}{why}\n", shorten(git_dir, &start.workspace, true));
    }
    if plan.steps.is_empty() {
        text += "There is nothing to undo.\n";
    }
    // A closed pipe counts as success elsewhere. Here it would hide that nothing was put back.
    io::stdout().write_all(text.as_bytes()).map_err(|error| anyhow!("cannot show the plan: {error}"))?;
    Ok(plan)
}

fn confirm() -> Result<bool> {
    ensure!(io::stdin().is_terminal(), "nothing was changed: there is no terminal to ask at, so give --yes");
    eprint!("Go ahead? [y/N] ");
    let mut answer: String = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes)))
}

fn apply(dirs: &Dirs, subject: &Subject, plan: &Plan) -> Result<ExitCode> {
    let (id, Report { done, occupied, failures }) = plan.reverse(dirs, &subject.id, &subject.only)?;
    for directory in occupied {
        let name: String = shorten(&directory, &subject.start.workspace, true);
        eprintln!("syshold: {name} stays, since it holds files that are not undo's to remove");
    }
    let status: ExitCode = conclude(plan, &failures);
    if done > 0 {
        eprintln!("syshold: put back {done} of {} paths; `syshold undo {id}` reverses this", plan.steps.len());
    }
    Ok(status)
}

/// Succeeds only if everything that was asked for is as it was before the run.
fn conclude(plan: &Plan, failures: &[String]) -> ExitCode {
    plan.problems.iter().chain(failures).for_each(|problem| eprintln!("syshold: {problem}"));
    if plan.steps.iter().any(|step| step.is_skipped && step.caveat.is_some_and(Caveat::is_conflict)) {
        eprintln!("syshold: what has changed since is left as it is; --force saves it and then overwrites it");
    }
    if plan.is_whole() && failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn gc(dirs: &Dirs, max_age: Option<Duration>, max_size: Option<ByteSize>, logs: bool) -> Result<ExitCode> {
    let policy: Policy = Policy::load(&Sources::default(), dirs, &env::current_dir()?)?;
    let limits: Limits = Limits {
        size: max_size.map_or(policy.settings().undo_size, |size| size.0),
        age: max_age.unwrap_or(policy.settings().undo_age),
    };
    let Collected { forgotten, freed, left } = undo::collect(dirs, limits, Duration::ZERO)?;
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
